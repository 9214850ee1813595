//! Matrix factorizations, triangular solves and Fourier transforms, as opaque operations over
//! leading batch axes, in single and double precision, real and complex.
//!
//! This crate knows no Python, no backend and no cache: what it needs of them, it gets as a
//! [`Host`](ferrax_ir::host::Host). Signs and orders follow LAPACK's, long work can be stopped, and
//! results do not depend on the number of threads.
//!
//! ```
//! use ferrax_ir::host::Alone;
//! use ferrax_ir::{Cx, DType, Label, Shape, Type, trace};
//! use ferrax_linalg::Factorization;
//!
//! let matrices = Type::new(DType::C64, Shape::of(&[10, 4, 3]));
//! let traced = trace(&Cx::detached(), Label::internal(), &[matrices], |cx, a| {
//!     Factorization::Svdvals.bind(cx, &Alone, &a)
//! })?;
//! assert_eq!(traced.program.output_types()[0].to_string(), "float32[10,3]");
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod conquer;
mod dense;
mod elimination;
mod factorization;
mod fft;
mod fourier;
mod general;
mod hermitian;
mod householder;
mod product;
mod reduction;
mod rotation;
mod scalar;
mod schur;
mod secular;
mod simd;
mod singular;
mod small;
mod solve;
mod stack;
mod watch;

use std::sync::Arc;

pub use factorization::{Factorization, Factorize};
use ferrax_ir::primitives::{Callback, CallbackBatching, Code, Opaque};
use ferrax_ir::{Array, Cx, DType, Dim, Result, Type, bail, ensure};
pub use fourier::{Fourier, Signal};
pub use solve::TriangularSolve;

fn bind(
    cx: &Cx,
    code: Arc<dyn Opaque>,
    results: Vec<Type>,
    operands: &[Array],
) -> Result<Vec<Array>> {
    let batching = CallbackBatching::BroadcastAll;
    cx.bind_all(Callback { function: Code::new(code), results, effects: false, batching }, operands)
}

/// The batch axes, rows and columns of a stack of matrices.
fn matrix_shape<'a>(name: &str, ty: &'a Type) -> Result<(&'a [Dim], &'a Dim, &'a Dim)> {
    let [batch @ .., rows, columns] = &ty.shape[..] else {
        bail!(Value, "{name} needs an array with at least two axes, but got {ty}.")
    };
    ensure!(
        matches!(ty.dtype, DType::F32 | DType::F64 | DType::C64 | DType::C128),
        Unsupported,
        "{name} needs single or double precision, but got {ty}.\nFix: convert with .astype(\"float32\")."
    );
    Ok((batch, rows, columns))
}

/// The instance of a generic function for a dtype that has passed [`matrix_shape`].
macro_rules! by_dtype {
    ($dtype:expr, $function:ident) => {
        match $dtype {
            DType::F32 => $function::<f32>,
            DType::F64 => $function::<f64>,
            DType::C64 => $function::<num_complex::Complex32>,
            _ => $function::<num_complex::Complex64>,
        }
    };
}

use by_dtype;
