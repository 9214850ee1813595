//! Linear algebra on stacks of matrices, in single and double precision, real and complex.
//!
//! The factorizations and `triangular_solve` run on the host, unless the compiler makes kernels of
//! small ones, and the others decompose into them. A routine that fails on a matrix gives NaN for that matrix. Reflections are packed below a
//! diagonal, with factors `taus`, as in LAPACK.

mod cholesky;
mod determinant;
mod eig;
mod eigh;
mod linear_solve;
mod lu;
mod matrix;
mod pinv;
mod qr;
mod schur;
mod stack;
mod svd;
mod triangular_solve;

pub use cholesky::Cholesky;
pub use determinant::{Det, Slogdet};
pub use eig::Eig;
pub use eigh::Eigh;
pub use linear_solve::{Factors, LinearSolve};
pub use lu::{Lu, LuPivotsToPermutation};
pub use pinv::Pinv;
pub use qr::{Geqrf, Ormqr, Qr};
pub use schur::{Hessenberg, Schur, Tridiagonal};
pub use svd::Svd;
pub use triangular_solve::TriangularSolve;
