//! Scaled dot-product attention, and its derivatives of every order.
//!
//! A query's result depends on no other query. So the decomposition applies the plain [`formula`] to
//! one block of queries at a time ([`blocks`]), and a [`derivative`] is that of the formula, in the
//! same blocks. The scores of a block are computed again where they are needed, and never kept.
//! A backend may have a routine for the first of these instead ([`claimed`]), which then also serves
//! Programs in which attention is [`spelled`] out.

mod blocks;
mod claimed;
mod derivative;
mod formula;
mod spelled;
mod tiling;

use ferrax_ir::primitives::{check_kind, check_same_dtype};
use ferrax_ir::transform::{Axis, Batched, Dual, Operand, picked, placed};
use ferrax_ir::{
    Array, Cx, Dim, Kinds, Op, Precision, Primitive, Result, Tangent, Target, Type, bail, ensure,
    joined, not_linear, primitive,
};

use self::derivative::signature;
pub use self::derivative::{Derivative, Mode};
pub(crate) use self::spelled::recognize;

/// The places of the operands that are always there.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const SCALE: usize = 3;

/// Each derivative at least doubles the decomposition, so more would never finish compiling.
const MOST_DERIVATIVES: usize = 12;

primitive! {
    /// `softmax(scale * query keyᵀ + biases) value` for each head.
    ///
    /// Operands: a query `[batch.., T, N, H]`; a key and a value `[batch.., S, K, H]`, each head of
    /// which serves `N / K` adjacent heads of the query; a scale; then any number of biases, and of
    /// masks, which are bools. From the scale on they broadcast to `[batch.., N, T, S]`. All have one
    /// rank, and a batch axis of any but the query may have size 1.
    ///
    /// A masked score is a very low number, so a query that sees no key gets the mean of all values.
    Attention("attention") {
        /// Whether keys at later positions than the query are masked.
        is_causal: bool = false,
        /// How far before and after its own position a query sees.
        local_window_size: Option<[Dim; 2]> = None,
        precision: Option<Precision> = None,
        /// Adds a result `[batch.., T, N]`, which has no derivative: the logarithm of each softmax's
        /// denominator.
        return_residual: bool = false,
        /// Adds an operand after the biases and masks, with one float for each head at most: the score of a masked key.
        takes_fill: bool = false,
        /// Taken in turn. Each adds operands, and replaces the results.
        derivatives: Vec<Derivative> = Vec::new(),
    }
}

impl Attention {
    /// How many of the `operands` are not those of a derivative.
    fn primals(&self, operands: usize) -> usize {
        self.derivatives.first().map_or(operands, |first| first.varying.len())
    }

    fn with_derivatives(&self, earlier: &[Derivative], last: Option<Derivative>) -> Self {
        Self {
            local_window_size: self.local_window_size.clone(),
            return_residual: false,
            derivatives: earlier.iter().cloned().chain(last).collect(),
            ..*self
        }
    }
}

fn check_primals(operands: &[&Type]) -> Result<()> {
    let [query, key, value, scale, others @ ..] = operands else {
        bail!(Type, "attention needs a query, a key, a value and a scale.");
    };
    check_kind(Attention::NAME, query, Kinds::FLOAT)?;
    check_same_dtype(Attention::NAME, &operands[..=VALUE])?;
    check_kind("the scale of attention", scale, Kinds::REAL)?;
    let mismatch = || format!("attention cannot match query {query}, key {key} and value {value}.");
    let [batch @ .., queries, heads, features] = &query.shape[..] else {
        bail!(Value, "{}", mismatch());
    };
    let spreads = |own: &[Dim], whole: &[Dim]| {
        own.len() == whole.len() && own.iter().zip(whole).all(|(a, b)| a == b || *a == Dim::ONE)
    };
    let rank = batch.len();
    let fits = |x: &&&Type| {
        x.rank() == query.rank()
            && spreads(&x.shape[..rank], batch)
            && x.shape[rank + 2] == *features
    };
    ensure!(
        [key, value].iter().all(fits)
            && key.shape[rank..] == value.shape[rank..]
            && heads.divide(&key.shape[rank + 1]).is_some(),
        Value,
        "{}",
        mismatch()
    );
    let scores = [batch, &[heads.clone(), queries.clone(), key.shape[rank].clone()]].concat();
    let scores = Type::new(query.dtype.arithmetic(), scores);
    scores.shape.check()?;
    for x in others.iter().chain([scale]) {
        check_kind("a bias or mask of attention", x, Kinds::REAL.or(Kinds::BOOL))?;
        ensure!(
            spreads(&x.shape, &scores.shape),
            Value,
            "attention cannot broadcast {x} to its scores, {scores}.\n\
             Fix: give a bias or a mask the axes (batch, head, query, key), or a size of 1 for any."
        );
    }
    Ok(())
}

impl Primitive for Attention {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        let primals = operands.get(..self.primals(operands.len())).unwrap_or_default();
        check_primals(primals)?;
        let is_fill =
            |x: &&Type| x.dtype.is(Kinds::FLOAT) && x.shape.ends_with(&[Dim::ONE, Dim::ONE]);
        ensure!(
            !self.takes_fill || primals[SCALE + 1..].last().is_some_and(is_fill),
            Type,
            "attention needs at most one float for each head as the score of a masked key."
        );
        ensure!(
            self.derivatives.len() <= MOST_DERIVATIVES,
            Unsupported,
            "attention has derivatives up to the order {MOST_DERIVATIVES}."
        );
        let (expected, results) = signature(&self.derivatives, primals.to_vec())?;
        let varies = |x: &&Type| x.dtype.is(Kinds::FLOAT);
        ensure!(
            expected.len() == operands.len()
                && expected.iter().zip(operands).all(|(a, b)| a.matches(b))
                && self.derivatives.iter().all(|x| picked(operands, &x.varying).iter().all(varies))
                && (self.derivatives.is_empty() || !self.return_residual),
            Type,
            "attention has no such derivative of ({}).",
            joined(operands, ", ")
        );
        let query = operands[QUERY];
        let residual =
            self.return_residual.then(|| query.with_shape(&query.shape[..query.rank() - 1]));
        Ok(results.into_iter().cloned().chain(residual).collect())
    }

    fn decompose(&self, cx: &Cx, target: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        let claimed = self.bind_claimed(cx, target, operands)?;
        claimed.map_or_else(|| blocks::decompose(self, cx, target.working_bytes, operands), Ok)
    }

    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let mut arrays: Vec<_> = operands.iter().map(|x| x.primal.clone()).collect();
        let results = cx.bind_all(op.clone(), &arrays)?;
        arrays.extend(operands.iter().filter_map(|x| x.tangent.clone()));
        let varying = operands.iter().map(|x| x.tangent.is_some()).collect();
        let forward = Derivative { mode: Mode::Forward, varying };
        let forward = self.with_derivatives(&self.derivatives, Some(forward));
        let mut tangents = cx.deriving(Self::NAME).bind_all(forward, &arrays)?.into_iter();
        Ok(results.into_iter().map(|primal| Dual { primal, tangent: tangents.next() }).collect())
    }

    /// The last derivative is linear in what it added, and its transpose is that of the other mode.
    /// Attention itself is linear in its value.
    fn transpose(
        &self,
        cx: &Cx,
        _: &Op,
        operands: &[Operand],
        cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        let linear: Vec<_> = operands.iter().map(Operand::is_linear).collect();
        let (earlier, last, first) = match self.derivatives.split_last() {
            Some((last, earlier)) if !linear[..last.varying.len()].contains(&true) => {
                (earlier, last.clone(), last.varying.len())
            }
            None if linear.iter().enumerate().all(|(at, linear)| *linear == (at == VALUE)) => {
                (&[][..], Derivative { mode: Mode::Forward, varying: linear.clone() }, linear.len())
            }
            _ => return not_linear(Self::NAME),
        };
        let types: Vec<_> = operands.iter().map(Operand::ty).collect();
        let (_, results) =
            signature(&self.derivatives, types[..self.primals(types.len())].to_vec())?;
        let given = operands[..first].iter().map(|x| cx.or_zeros(&x.known().cloned(), x.ty()));
        let pulled = cotangents.iter().zip(results).map(|(x, ty)| cx.or_zeros(x, ty));
        let arrays = given.chain(pulled).collect::<Result<Vec<_>>>()?;
        let pulled =
            cx.bind_all(self.with_derivatives(earlier, Some(last.transposed())), &arrays)?;
        let added: Vec<_> = (0..linear.len()).map(|at| at >= first || linear[at]).collect();
        Ok(placed(&added, pulled))
    }

    /// The examples are one more batch axis, of size 1 where they share an operand.
    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>> {
        // Each operand and result has the shape of one of the primals, and must go on doing so.
        let count = self.primals(operands.len());
        let (partners, _) = signature(&self.derivatives, (0..count).collect())?;
        let mut is_spread: Vec<_> = (0..count).map(|at| at == QUERY).collect();
        operands.iter().zip(&partners).for_each(|(x, partner)| is_spread[*partner] |= x.mapped);
        // Otherwise the examples' cotangents would be summed.
        for reverse in self.derivatives.iter().filter(|x| x.mode == Mode::Reverse) {
            picked(&partners, &reverse.varying).iter().for_each(|at| is_spread[*at] = true);
        }
        let widened = |(x, partner): (&Batched, &usize)| match is_spread[*partner] {
            true => x.spread(cx, axis),
            false => cx.expand(&x.array, 0),
        };
        let arrays = operands.iter().zip(&partners).map(widened).collect::<Result<Vec<_>>>()?;
        Ok(cx.bind_all(op.clone(), &arrays)?.into_iter().map(Batched::mapped).collect())
    }
}

#[cfg(test)]
mod tests {
    use ferrax_ir::{DType, Shape};

    use super::*;

    #[test]
    fn a_derivative_must_fit_its_operands() {
        let [query, key, scale] =
            [[5, 2, 3], [4, 1, 3], [1, 1, 1]].map(|sizes| Type::new(DType::F32, Shape::of(&sizes)));
        let mask = Type::new(DType::Bool, scale.shape.clone());
        let infer = |mode, varying: &[u8], added: &[&Type]| {
            let varying = varying.iter().map(|flag| *flag == 1).collect();
            let op = Attention {
                is_causal: false,
                local_window_size: None,
                precision: None,
                return_residual: false,
                takes_fill: false,
                derivatives: vec![Derivative { mode, varying }],
            };
            op.infer(&[&[&query, &key, &key, &scale, &mask], added].concat()).ok()
        };
        assert_eq!(infer(Mode::Forward, &[0, 1, 0, 0, 0], &[&key]), Some(vec![query.clone()]));
        assert_eq!(infer(Mode::Reverse, &[0, 1, 0, 0, 0], &[&query]), Some(vec![key.clone()]));
        assert_eq!(infer(Mode::Reverse, &[0, 1, 0, 0, 0], &[&key]), None);
        assert_eq!(infer(Mode::Forward, &[0, 1, 0, 0, 0], &[]), None);
        assert_eq!(infer(Mode::Forward, &[0, 0, 0, 0, 0], &[]), None);
        assert_eq!(infer(Mode::Forward, &[0, 0, 0, 0, 1], &[&mask]), None);
        assert_eq!(infer(Mode::Forward, &[1; 9], &[&query]), None);
    }
}
