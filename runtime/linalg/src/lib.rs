//! Matrix factorizations, triangular solves and Fourier transforms over leading batch axes, in
//! single and double precision, real and complex.
//!
//! This crate is numerics only. It knows no Programs, no derivatives, no backend and no cache, and
//! gets memory, threads and Stop from a [`Host`](ferrax_ir::host::Host). Its callers have checked
//! the types. Signs and orders follow LAPACK's, long work can be stopped, and results do not depend
//! on the number of threads.
//!
//! ```
//! use ferrax_ir::host::Alone;
//! use ferrax_ir::{DType, Shape, Type, Value};
//! use ferrax_linalg::Factorization;
//!
//! let ty = Type::new(DType::F32, Shape::of(&[2, 2]));
//! let a = Value::from_bytes(ty.clone(), bytemuck::cast_slice(&[4f32, 2.0, 2.0, 10.0]))?;
//! let results = Factorization::Cholesky.run(&Alone, vec![a], &[ty])?;
//! assert_eq!(results[0].as_bytes().map(bytemuck::cast_slice), Some(&[2f32, 0.0, 1.0, 3.0][..]));
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod bidiagonal;
mod cholesky;
mod dense;
mod divide_and_conquer;
mod eig;
mod eigh;
mod factorization;
mod fft;
mod fourier;
mod givens;
mod hessenberg;
mod householder;
mod lu;
mod passes;
mod product;
mod qr;
mod scalar;
mod schur;
mod secular;
mod simd;
mod small;
mod sparse;
mod stack;
mod svd;
mod triangular;
mod triangular_solve;
mod tridiagonal;
mod watch;

pub use factorization::Factorization;
pub use fourier::{Fourier, Signal};
pub use lu::row_orders;
pub use sparse::{SparseFormat, sparse_product};
pub use svd::Vectors;
pub use triangular::Triangle;
pub use triangular_solve::triangular_solve;

/// The instance of a generic function for one of the four dtypes.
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
