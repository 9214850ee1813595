//! The named operations. Each keeps its rules together with its decomposition into simpler
//! primitives, or with its code for the host.
//!
//! This crate knows no Python, no backend and no cache. Transformations and saved models see these
//! operations whole; [`ferrax_ir::lower`] takes them apart once the target is known.

mod attention;
mod conv;
mod dot_general;
mod fft;
mod forest;
pub mod linalg;
mod patches;
mod reduce_window;
mod repeated;
mod small_factor;
mod sparse_matmul;
mod top_k;
mod views;
mod window;

pub use attention::{Attention, Derivative, Mode};
pub use conv::Conv;
pub use dot_general::{DotDimensions, DotGeneral};
pub use ferrax_linalg::Signal;
pub use fft::Fft;
pub use forest::ForestPrediction;
pub use reduce_window::{ArgReduceWindow, ReduceWindow, Reducer, slide};
pub use sparse_matmul::SparseMatmul;
pub use top_k::TopK;
pub use window::Window;
