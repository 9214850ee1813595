//! A dimension: a number, or a polynomial in named sizes that are each at least 1.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use crate::{Result, bail};

/// Coefficients by monomial. A monomial is a sorted list of names; no coefficient is zero.
type Terms = BTreeMap<Vec<Arc<str>>, i64>;

/// What named sizes stand for in one call.
pub type Sizes = BTreeMap<Arc<str>, Dim>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Dim {
    /// Negative only in the middle of a calculation, never in a shape.
    Fixed(i64),
    Named(Arc<Terms>),
}

impl Dim {
    pub const ZERO: Self = Self::Fixed(0);
    pub const ONE: Self = Self::Fixed(1);

    pub fn named(name: &str) -> Self {
        Self::Named(Arc::new(Terms::from([(vec![name.into()], 1)])))
    }

    pub fn fixed(&self) -> Option<usize> {
        match self {
            Self::Fixed(size) => usize::try_from(*size).ok(),
            Self::Named(_) => None,
        }
    }

    /// The number, for an operation that cannot work with a named size.
    pub fn require_fixed(&self, operation: &str) -> Result<usize> {
        match self.fixed() {
            Some(size) => Ok(size),
            None => bail!(Unsupported, "{operation} needs a fixed size, but got `{self}`."),
        }
    }

    /// The name, if this is one name and nothing more.
    pub fn name(&self) -> Option<&Arc<str>> {
        let Self::Named(terms) = self else { return None };
        match terms.first_key_value() {
            Some((names, 1)) if terms.len() == 1 && names.len() == 1 => names.first(),
            _ => None,
        }
    }

    /// Whether `self <= other` whatever the names stand for. False also means "cannot tell".
    pub fn at_most(&self, other: &Self) -> bool {
        match other - self {
            Self::Fixed(gap) => gap >= 0,
            Self::Named(terms) => {
                let grows = terms.iter().all(|(names, factor)| names.is_empty() || *factor > 0);
                grows && terms.values().fold(0i64, |sum, factor| sum.saturating_add(*factor)) >= 0
            }
        }
    }

    /// The quotient, if the division leaves no remainder whatever the names stand for.
    pub fn divide(&self, divisor: &Self) -> Option<Self> {
        let leading = |terms: &Terms| {
            let term = terms.iter().max_by_key(|(names, _)| (names.len(), *names));
            term.map(|(names, factor)| (names.clone(), *factor))
        };
        let (divisor_names, divisor_factor) = leading(&divisor.terms())?;
        let (mut quotient, mut rest) = (Self::ZERO, self.clone());
        while let Some((mut names, factor)) = leading(&rest.terms()) {
            for name in &divisor_names {
                names.remove(names.iter().position(|other| other == name)?);
            }
            if factor.checked_rem(divisor_factor)? != 0 {
                return None;
            }
            let term = Self::from_terms(Terms::from([(names, factor / divisor_factor)]));
            rest = &rest - &(&term * divisor);
            quotient = &quotient + &term;
        }
        Some(quotient)
    }

    /// Replaces the names that `sizes` holds.
    pub fn substitute(&self, sizes: &Sizes) -> Self {
        let Self::Named(terms) = self else { return self.clone() };
        let size = |name: &Arc<str>| sizes.get(name).cloned().unwrap_or_else(|| Self::named(name));
        terms.iter().fold(Self::ZERO, |sum, (names, factor)| {
            &sum + &names.iter().fold(Self::Fixed(*factor), |term, name| &term * &size(name))
        })
    }

    fn terms(&self) -> Terms {
        match self {
            Self::Fixed(0) => Terms::new(),
            Self::Fixed(size) => Terms::from([(Vec::new(), *size)]),
            Self::Named(terms) => Terms::clone(terms),
        }
    }

    fn from_terms(mut terms: Terms) -> Self {
        terms.retain(|_, factor| *factor != 0);
        if terms.keys().all(Vec::is_empty) {
            Self::Fixed(terms.into_values().sum())
        } else {
            Self::Named(Arc::new(terms))
        }
    }
}

// Arithmetic saturates, so that an absurd shape is refused as too large and never wraps around.
impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: Self) -> Dim {
        if let (Dim::Fixed(a), Dim::Fixed(b)) = (self, other) {
            return Dim::Fixed(a.saturating_add(*b));
        }
        let mut terms = self.terms();
        for (names, factor) in other.terms() {
            let sum = terms.entry(names).or_default();
            *sum = sum.saturating_add(factor);
        }
        Dim::from_terms(terms)
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: Self) -> Dim {
        self + &(other * &Dim::Fixed(-1))
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: Self) -> Dim {
        if let (Dim::Fixed(a), Dim::Fixed(b)) = (self, other) {
            return Dim::Fixed(a.saturating_mul(*b));
        }
        let mut terms = Terms::new();
        for (left, a) in self.terms() {
            for (right, b) in other.terms() {
                let mut names = [left.clone(), right].concat();
                names.sort();
                let sum = terms.entry(names).or_default();
                *sum = sum.saturating_add(a.saturating_mul(b));
            }
        }
        Dim::from_terms(terms)
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(i64::try_from(size).unwrap_or(i64::MAX))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = match self {
            Self::Fixed(size) => return write!(f, "{size}"),
            Self::Named(terms) => terms,
        };
        for (position, (names, factor)) in terms.iter().rev().enumerate() {
            f.write_str(match (position, *factor < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            match (factor.unsigned_abs(), names.join("*")) {
                (factor, names) if names.is_empty() => write!(f, "{factor}")?,
                (1, names) => f.write_str(&names)?,
                (factor, names) => write!(f, "{factor}*{names}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_is_exact() {
        let (b, n) = (Dim::named("b"), Dim::named("n"));
        let product = &(&b + &Dim::ONE) * &(&n * &Dim::Fixed(3));
        assert_eq!(product.to_string(), "3*n + 3*b*n");
        assert_eq!(product.divide(&(&b + &Dim::ONE)), Some(&n * &Dim::Fixed(3)));
        assert_eq!(product.divide(&b), None);
        assert_eq!(&product - &product, Dim::ZERO);
        let sizes = Sizes::from([("b".into(), Dim::Fixed(4)), ("n".into(), Dim::Fixed(2))]);
        assert_eq!(product.substitute(&sizes), Dim::Fixed(30));
    }

    #[test]
    fn names_are_at_least_one() {
        let b = Dim::named("b");
        assert!(Dim::ONE.at_most(&b));
        assert!(!Dim::Fixed(2).at_most(&b));
        assert!(!b.at_most(&Dim::Fixed(1000)));
    }
}
