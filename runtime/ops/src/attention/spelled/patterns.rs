//! The equations of a softmax of scores, and of its reverse derivative.

use ferrax_ir::primitives::{ADD, DIV, EXP, MAX, MUL, NEG, SUB, StopGradient};
use ferrax_ir::{Atom, Combine};

use crate::views::{Makers, Named};

/// The name of the features' axis. Those of the scores are less.
pub const FEATURES: usize = 127;
/// How many scales and biases are looked through. Each bias doubles the search.
const MOST_TERMS: usize = 4;

#[derive(Clone, PartialEq)]
pub struct Factor {
    pub scalar: Named,
    pub divides: bool,
}

#[derive(Clone, PartialEq)]
pub struct Mask {
    pub flags: Named,
    /// Whether a set flag hides its key.
    pub hides: bool,
}

/// `late * select(mask, factors * query keyᵀ ± biases, fill)`
pub struct Scores {
    /// The position of the product.
    pub product: usize,
    pub query: Named,
    pub key: Named,
    /// In the order that they are applied, with the late ones last.
    pub factors: Vec<Factor>,
    /// Those that the biases and the fill are multiplied by too.
    pub late: Vec<Factor>,
    /// Each with whether it is subtracted.
    pub biases: Vec<(Named, bool)>,
    pub masking: Option<(Mask, Named)>,
}

/// `exp(..) / sum(exp(..))`
#[derive(PartialEq)]
pub struct Weights {
    pub powers: Named,
    /// The name of the axis of the sum.
    pub keys: usize,
}

/// The cotangent of the product in some [`Scores`], from that of `weights @ value`.
pub struct Pulled {
    pub weights: Weights,
    pub factors: Vec<Factor>,
    pub mask: Option<Mask>,
    /// The cotangent of the softmax's operand with the mask applied, if there is such an array.
    pub biased: Option<Named>,
    pub cotangent: Named,
    pub value: Named,
}

impl Makers<'_> {
    /// The factors of a product that is shaped like the scores, with the one that has the `keys` last.
    fn pair(&self, x: &Named, keys: usize) -> Option<[Named; 2]> {
        let mut pair = self.factors(x, FEATURES)?;
        pair.sort_by_key(|factor| factor.axes.contains(&Some(keys)));
        (pair[0].names() ^ 1 << keys ^ 1 << FEATURES == x.names()).then_some(pair)
    }

    /// Takes the scalar factors off `x`, last first.
    fn unscaled(&self, mut x: Named) -> (Named, Vec<Factor>) {
        let mut factors = Vec::new();
        let split = |x: &Named, scalar: &Named, divides| {
            (scalar.names() == 0).then(|| (x.clone(), Factor { scalar: scalar.clone(), divides }))
        };
        while factors.len() < MOST_TERMS
            && let Some((rest, factor)) = (self
                .either(&x, &MUL, |x, scalar| split(x, scalar, false)))
            .or_else(|| self.operands(&x, &DIV).and_then(|[x, scalar]| split(&x, &scalar, true)))
        {
            factors.push(factor);
            x = rest;
        }
        (x, factors)
    }

    /// Takes a choice between an array and a scalar off `x`.
    fn unmasked(&self, x: Named) -> (Named, Option<(Mask, Named)>) {
        match self.operands_of(&x, "select") {
            Some([flags, x, fill]) if fill.names() == 0 => {
                (x, Some((Mask { flags, hides: false }, fill)))
            }
            Some([flags, fill, x]) if fill.names() == 0 => {
                (x, Some((Mask { flags, hides: true }, fill)))
            }
            _ => (x, None),
        }
    }

    fn biased(&self, x: &Named, weights: &Weights, room: usize) -> Option<Scores> {
        let (product, mut factors) = self.unscaled(x.clone());
        if product.names() != weights.powers.names() {
            return None;
        }
        if let Some([query, key]) = self.pair(&product, weights.keys) {
            factors.reverse();
            let product = self.position(&product.atom)?;
            return Some(Scores {
                product,
                query,
                key,
                factors,
                late: Vec::new(),
                biases: Vec::new(),
                masking: None,
            });
        }
        let with = |x: &Named, bias: &Named, is_subtracted| {
            let mut scores = self.biased(x, weights, room.checked_sub(1)?)?;
            scores.biases.push((bias.clone(), is_subtracted));
            Some(scores)
        };
        (self.either(x, &ADD, |x, bias| with(x, bias, false)))
            .or_else(|| self.operands(x, &SUB).and_then(|[x, bias]| with(&x, &bias, true)))
    }

    /// What `weights` are the softmax of.
    pub fn scores(&self, weights: &Weights) -> Option<Scores> {
        let [shifted] = self.operands(&weights.powers, &EXP)?;
        let [scores, peak] = self.operands(&shifted, &SUB)?;
        let peak = self.operands_of(&peak, StopGradient::NAME).map_or(peak, |[peak]| peak);
        // A maximum may start from a number. No shift changes a softmax.
        let started =
            self.either(&peak, &MAX, |peak, least| (least.names() == 0).then(|| peak.clone()));
        if self.reduced(&started.unwrap_or(peak), Combine::Max, weights.keys)? != scores {
            return None;
        }
        let (masked, mut late) = self.unscaled(scores);
        late.reverse();
        let (biased, masking) = self.unmasked(masked);
        let mut scores = self.biased(&biased, weights, MOST_TERMS)?;
        scores.factors.extend(late.iter().cloned());
        Some(Scores { late, masking, ..scores })
    }

    pub fn weights(&self, x: &Named) -> Option<Weights> {
        let [powers, total] = self.operands(x, &DIV)?;
        let keys = (x.names() ^ total.names()).checked_ilog2()? as usize;
        (powers.names() == x.names() && self.reduced(&total, Combine::Add, keys)? == powers)
            .then_some(Weights { powers, keys })
    }

    /// The rules of `exp`, the sum and the quotient give, for a cotangent `c` of the weights:
    /// `(c / total + sum(c * (-weights / total))) * powers`.
    pub fn pulled(&self, x: &Named) -> Option<Pulled> {
        let (biased, mut factors) = self.unscaled(x.clone());
        let (x, masking) = self.unmasked(biased.clone());
        let (x, late) = self.unscaled(x);
        let biased = late.is_empty().then_some(biased);
        factors.extend(late);
        let is_zero =
            |fill: &Named| matches!(&fill.atom, Atom::Literal(x) if !x.number().is_nonzero());
        if masking.as_ref().is_some_and(|(_, fill)| !is_zero(fill)) {
            return None;
        }
        let (weights, [cotangent, value]) = self.either(&x, &MUL, |sum, powers| {
            self.either(sum, &ADD, |direct, shared| {
                let [given, total] = self.operands(direct, &DIV)?;
                let keys = (powers.names() ^ total.names()).checked_ilog2()? as usize;
                let terms = self.reduced(shared, Combine::Add, keys)?;
                let slope = self.either(&terms, &MUL, |a, b| (*a == given).then(|| b.clone()))?;
                let [negated, again] = self.operands(&slope, &DIV)?;
                let [quotient] = self.operands(&negated, &NEG)?;
                let weights = self.weights(&quotient)?;
                let is_same = again == total
                    && self.operands(&quotient, &DIV)? == [powers.clone(), total]
                    && given.names() == powers.names();
                is_same.then_some((weights, self.pair(&given, keys)?))
            })
        })?;
        Some(Pulled { weights, factors, mask: masking.map(|x| x.0), biased, cotangent, value })
    }
}
