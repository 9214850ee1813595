//! The Schur form and the reductions that precede eigenvalues. None has a derivative.

use ferrax_ir::transform::Dual;
use ferrax_ir::{Cx, Dim, Op, Primitive, Result, Type, primitive};
use ferrax_linalg::Factorization;

use super::stack::{StackType, no_derivative, runs_as};

const FIX: &str = "use eigh or eigvals, or pass the matrix through stop_gradient";

primitive! {
    /// The form and the vectors. A real form has a 2 by 2 block for each complex pair.
    Schur("schur") {}
}

impl Primitive for Schur {
    runs_as!(|_| Factorization::Schur);

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![StackType::only(Self::NAME, operands)?.square()?.whole(); 2])
    }

    fn jvp(&self, _: &Cx, _: &Op, _: &[Dual]) -> Result<Vec<Dual>> {
        no_derivative(Self::NAME, FIX)
    }
}

/// A packed form, and `taus` for all columns but the last.
fn reduced(name: &str, operands: &[&Type]) -> Result<Vec<Type>> {
    let a = StackType::only(name, operands)?.square()?;
    let count = if *a.rows == Dim::ZERO { Dim::ZERO } else { a.rows - &Dim::ONE };
    Ok(vec![a.whole(), a.own(&[&count])?])
}

primitive! {
    /// The upper Hessenberg form with the reflections packed below it, and `taus`.
    Hessenberg("hessenberg") {}
}

impl Primitive for Hessenberg {
    runs_as!(|_| Factorization::Hessenberg);

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        reduced(Self::NAME, operands)
    }

    fn jvp(&self, _: &Cx, _: &Op, _: &[Dual]) -> Result<Vec<Dual>> {
        no_derivative(Self::NAME, FIX)
    }
}

primitive! {
    /// Likewise for Hermitian matrices, from the lower triangle.
    Tridiagonal("tridiagonal") {}
}

impl Primitive for Tridiagonal {
    runs_as!(|_| Factorization::Tridiagonal);

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        reduced(Self::NAME, operands)
    }

    fn jvp(&self, _: &Cx, _: &Op, _: &[Dual]) -> Result<Vec<Dual>> {
        no_derivative(Self::NAME, FIX)
    }
}
