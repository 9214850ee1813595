//! A dimension: a number, or a polynomial in named sizes, which are each at least 1, and in
//! rounded quotients of such polynomials.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use crate::{Result, bail, joined};

/// Coefficients by monomial. A monomial is a sorted list of factors; no coefficient is zero.
type Terms = BTreeMap<Vec<Factor>, i64>;

/// Never negative, and never smaller when a name stands for more.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Factor {
    Name(Arc<str>),
    /// A name and its least value. It serves to infer shapes, and no call gives it a value.
    Variable(Arc<str>, u32),
    /// Rounded down. The coefficients of the dividend are positive, and less than the divisor.
    Quotient(Dim, i64),
}

/// What named sizes stand for in one call.
pub type Sizes = BTreeMap<Arc<str>, Dim>;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dim {
    /// Negative only in the middle of a calculation, never in a shape.
    Fixed(i64),
    Named(Arc<Terms>),
}

impl Dim {
    pub const ZERO: Self = Self::Fixed(0);
    pub const ONE: Self = Self::Fixed(1);

    pub fn named(name: &str) -> Self {
        Self::of_factor(Factor::Name(name.into()))
    }

    pub fn variable(name: &str, least: u32) -> Self {
        Self::of_factor(Factor::Variable(name.into(), least))
    }

    pub fn has_variable(&self) -> bool {
        let Self::Named(terms) = self else { return false };
        terms.keys().flatten().any(|factor| match factor {
            Factor::Name(_) => false,
            Factor::Variable(..) => true,
            Factor::Quotient(dividend, _) => dividend.has_variable(),
        })
    }

    fn of_factor(factor: Factor) -> Self {
        Self::Named(Arc::new(Terms::from([(vec![factor], 1)])))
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
        match terms.first_key_value().map(|(factors, times)| (&factors[..], times)) {
            Some(([Factor::Name(name)], 1)) if terms.len() == 1 => Some(name),
            _ => None,
        }
    }

    /// Adds the names in this size to `names`.
    pub fn collect_names(&self, names: &mut BTreeSet<Arc<str>>) {
        let Self::Named(terms) = self else { return };
        for factor in terms.keys().flatten() {
            match factor {
                Factor::Name(name) | Factor::Variable(name, _) => drop(names.insert(name.clone())),
                Factor::Quotient(dividend, _) => dividend.collect_names(names),
            }
        }
    }

    /// Whether `self <= other` whatever the names stand for. False also means "cannot tell".
    pub fn at_most(&self, other: &Self) -> bool {
        match other - self {
            Self::Fixed(gap) => gap >= 0,
            Self::Named(terms) => {
                let grows = terms.iter().all(|(names, factor)| names.is_empty() || *factor > 0);
                let least = |factor: &Factor| match factor {
                    Factor::Variable(_, least) => Some(Self::Fixed(i64::from(*least))),
                    _ => Some(Self::ONE),
                };
                grows && matches!(Self::Named(terms).replace(&least), Self::Fixed(0..))
            }
        }
    }

    /// False only if `self > other` whatever the names stand for. An operation may pass its checks
    /// on this much, since they are made again once the sizes are known.
    pub fn may_be_at_most(&self, other: &Self) -> bool {
        match other - self {
            Self::Fixed(gap) => gap >= 0,
            gap => !gap.at_most(&Self::Fixed(-1)),
        }
    }

    /// The quotient rounded down, if the division is exact or the divisor is a positive number.
    pub fn floor_divide(&self, divisor: &Self) -> Option<Self> {
        let Self::Fixed(divisor @ 1..) = *divisor else { return self.divide(divisor) };
        let part = |take: &dyn Fn(i64) -> i64| {
            Self::from_terms(self.terms().into_iter().map(|(key, n)| (key, take(n))).collect())
        };
        let whole = part(&|n| n.div_euclid(divisor));
        let Self::Named(rest) = part(&|n| n.rem_euclid(divisor)) else { return Some(whole) };
        // In lowest terms, so that equal quotients are spelled alike.
        let varying = rest.iter().filter(|(factors, _)| !factors.is_empty());
        let common = varying.fold(divisor, |common, (_, n)| greatest_common_divisor(common, *n));
        let rest = part(&|n| n.rem_euclid(divisor) / common);
        Some(&whole + &Self::of_factor(Factor::Quotient(rest, divisor / common)))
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
        self.replace(&|factor| match factor {
            Factor::Name(name) => sizes.get(name).cloned(),
            _ => None,
        })
    }

    /// `size_of` is asked about each name and variable. None leaves it as it is.
    fn replace(&self, size_of: &dyn Fn(&Factor) -> Option<Self>) -> Self {
        let Self::Named(terms) = self else { return self.clone() };
        let size = |factor: &Factor| match factor {
            Factor::Name(_) | Factor::Variable(..) => {
                size_of(factor).unwrap_or_else(|| Self::of_factor(factor.clone()))
            }
            Factor::Quotient(dividend, divisor) => {
                let quotient = dividend.replace(size_of).floor_divide(&Self::Fixed(*divisor));
                quotient.expect("a positive divisor")
            }
        };
        terms.iter().fold(Self::ZERO, |sum, (names, factor)| {
            &sum + &names.iter().fold(Self::Fixed(*factor), |term, name| &term * &size(name))
        })
    }

    /// The coefficient of each product of factors.
    pub fn terms(&self) -> Terms {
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

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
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
            match (factor.unsigned_abs(), joined(names, "*")) {
                (factor, names) if names.is_empty() => write!(f, "{factor}")?,
                (1, names) => f.write_str(&names)?,
                (factor, names) => write!(f, "{factor}*{names}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) | Self::Variable(name, _) => f.write_str(name),
            Self::Quotient(dividend, divisor) => write!(f, "floordiv({dividend}, {divisor})"),
        }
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
        assert!(b.may_be_at_most(&Dim::Fixed(1000)) && Dim::Fixed(2).may_be_at_most(&b));
        assert!(!b.may_be_at_most(&Dim::ZERO));
    }

    #[test]
    fn quotients_agree_with_integers() {
        let b = Dim::named("b");
        for (times, plus, divisor) in (0..1000).map(|n| (n % 10 - 3, n / 10 % 10 - 5, n / 100 + 1))
        {
            let dividend = &(&b * &Dim::Fixed(times)) + &Dim::Fixed(plus);
            let once = dividend.floor_divide(&Dim::Fixed(divisor)).unwrap();
            let twice = (&once * &b).floor_divide(&Dim::Fixed(3)).unwrap();
            for size in 1..20 {
                let sizes = Sizes::from([("b".into(), Dim::Fixed(size))]);
                let expected = ((times * size + plus).div_euclid(divisor) * size).div_euclid(3);
                assert_eq!(twice.substitute(&sizes), Dim::Fixed(expected));
                assert!(expected >= 1 || !Dim::ONE.at_most(&twice));
                assert!(expected > 1 || twice.may_be_at_most(&Dim::ONE));
            }
        }
    }
}
