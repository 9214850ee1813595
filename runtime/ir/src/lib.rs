//! Types, Programs, primitives and the transformations over them.
//!
//! This crate knows no Python, no device and no machine code. Every operation goes through
//! [`Cx::bind`], which hands it down a stack of transformations to an [`Evaluator`].
//!
//! ```
//! use ferrax_ir::{Cx, DType, Label, Shape, Type, primitives::TANH, trace};
//!
//! let ty = Type::new(DType::F32, Shape::of(&[3]));
//! let traced = trace(&Cx::detached(), Label::internal(), &[ty], |cx, x| {
//!     Ok(vec![cx.mul(&x[0], &cx.apply(&TANH, &[&x[0]])?)?])
//! })?;
//! assert!(traced.program.to_string().contains("c: f32[3] = mul(a, b)"));
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod array;
pub mod backend;
mod buffer;
pub mod checkify;
mod context;
mod dim;
mod dtype;
mod error;
mod fingerprint;
mod float8;
mod form;
mod frame_id;
pub mod host;
mod invariant;
mod lanes;
mod literal;
mod lower;
mod lru;
mod masked_updates;
mod memo;
mod normalize;
pub mod observe;
mod op;
mod param;
pub mod placement;
pub mod primitives;
mod print;
mod program;
mod promotion;
mod prune;
mod real_branches;
mod recognize;
pub mod refs;
pub mod registry;
pub mod scalar;
mod sparse_sums;
mod specialize;
mod splice;
pub mod stack;
pub mod stop;
mod target;
pub mod transform;
mod types;
mod value;
mod varying;
pub mod verify;

pub use array::{Array, Symbol, Tangent};
pub use buffer::{Buffer, Device, Release, UninitBuffer, live_bytes, release_heap};
pub use context::{Cx, Evaluator, Label, Subject};
pub use dim::{Dim, Factor, Sizes};
pub use dtype::{DType, Kinds};
pub use error::{Error, Result};
pub use fingerprint::{Fingerprint, KeyBytes};
pub use float8::Float8;
pub use form::{Combine, Form, MatrixRoutine, Precision};
pub use frame_id::FrameId;
pub use literal::{Literal, Number};
pub use lower::lower;
pub use lru::Lru;
pub use normalize::{Normalized, inline_bodies, inline_calls, normalize};
pub use op::{Described, Inline, Op, Primitive, Pruned, not_linear};
pub use param::{Field, Param, Params, field};
pub use program::{Atom, Equation, Pass, Program, Site, Source, Var};
pub use promotion::{default_dtype, promote};
pub use recognize::Recognizer;
pub use specialize::specialize;
pub use target::Target;
pub use transform::{Closed, Graph, replay, trace};
pub use types::{MAX_RANK, Shape, Type, joined};
pub use value::{Layout, Strides, Value, extent, row_major};
pub use varying::Varying;
