//! Takes attention through its scores block by block.
//!
//! ```text
//! for each block of heads:
//!     for each block of queries:
//!         results[block] += formula(operands[block])
//! ```
//!
//! The heads are split into two axes, those of the key and those that share one. So the scores are
//! `[batch.., K, N / K, T, S]`, and every array has that rank.

use ferrax_ir::primitives::{GE, Gather, Iota, LE, MAX, MIN, Scan, Scatter, index_dtype};
use ferrax_ir::{Array, Combine, Cx, DType, Dim, Label, Primitive, Result, Shape, Type, trace};

use super::derivative::{Derivative, evaluate, signature};
use super::formula::Formula;
use super::tiling::{BlockRun, KeyRange, tiling};
use super::{Attention, KEY, QUERY, VALUE};

/// Which operand an array is shaped like.
#[derive(Clone, Copy, PartialEq)]
enum ShapedLike {
    Query,
    Key,
    Value,
    /// The mean of a value over all keys.
    Mean,
    Scores,
}

impl ShapedLike {
    /// Splits the axis of the heads in two.
    fn grouped(self, shape: &Shape, key_heads: usize) -> Shape {
        let axis = shape.len() - if self == Self::Scores { 3 } else { 2 };
        let heads = shape.sizes()[axis];
        let groups = if heads == 1 { 1 } else { key_heads };
        shape.replaced(axis, (heads / groups).into()).inserted(axis, groups.into())
    }

    /// Where a grouped array of this `rank` has each axis of the scores, if it has it.
    fn axis_for(self, axis: usize, rank: usize) -> Option<usize> {
        let (positions, own) = (rank - 4, if self == Self::Query { rank - 2 } else { rank - 1 });
        match axis {
            _ if self == Self::Scores || axis < positions => Some(axis),
            _ if axis < rank - 2 => Some(axis + 1),
            _ => (axis == own).then_some(positions),
        }
    }

    /// Moves positions behind the heads, as the formula has them, or `back` again.
    fn arranged(self, cx: &Cx, x: &Array, back: bool) -> Result<Array> {
        let (given, wanted) = (x.rank() - 4, x.rank() - 2);
        match self {
            Self::Scores => Ok(x.clone()),
            _ if back => cx.move_axis(x, wanted, given),
            _ => cx.move_axis(x, given, wanted),
        }
    }
}

/// Where a block starts along one axis of the scores, and its size.
type Span = (Array, usize);

struct Blocks<'a> {
    attention: &'a Attention,
    derivatives: Vec<Derivative>,
    operands: Vec<(ShapedLike, Array)>,
    results: Vec<ShapedLike>,
    scores: Vec<usize>,
    band: KeyRange,
    index: DType,
    /// Whether there is more than one block. A lone one has the same formula in a result and in its
    /// derivatives, so that they can share its scores.
    is_cut: bool,
}

/// Whether the scores take at most `quarters` of the room that the query, key and value do.
fn scores_fit(operands: &[Array], quarters: usize) -> bool {
    let (query, key) = (operands[QUERY].shape(), operands[KEY].shape());
    let scores = query.replaced(query.len() - 1, key[key.len() - 3].clone());
    let own = operands[..=VALUE].iter().map(|x| x.ty().elements());
    operands.iter().all(|x| x.shape().is_fixed())
        && scores.elements().at_most(&(own.sum::<usize>().saturating_mul(quarters) / 4).into())
}

/// Whether the scores take little more room than the operands do, however many examples a `vmap`
/// adds. Keeping such scores is quicker than copying blocks of the operands and computing twice.
fn is_short(operands: &[Array]) -> bool {
    let (query, key) = (operands[QUERY].shape(), operands[KEY].shape());
    // Examples may share the key and the value, so the scores must also be near the result's size.
    // For a sequence that attends to itself, the two bounds are the same.
    let most_keys = &query[query.len() - 1] * &6.into();
    scores_fit(operands, 8) && key[key.len() - 3].at_most(&most_keys)
}

/// With no more than about `working_bytes` of scores at a time, unless they are small beside the
/// operands.
pub fn decompose(
    attention: &Attention,
    cx: &Cx,
    working_bytes: usize,
    operands: &[Array],
) -> Result<Vec<Array>> {
    let mut primals = vec![ShapedLike::Query, ShapedLike::Key, ShapedLike::Value];
    primals.resize(attention.primals(operands.len()), ShapedLike::Scores);
    let has_masks_or_biases = primals.len() > VALUE + 2;
    let (roles, mut results) = signature(&attention.derivatives, primals)?;
    results.extend(attention.return_residual.then_some(ShapedLike::Query));
    let types = attention.infer(&operands.iter().map(Array::ty).collect::<Vec<_>>())?;

    let (query, value) = (operands[QUERY].shape().sizes(), operands[VALUE].shape().sizes());
    let rank = query.len() - 3;
    let (queries, keys, key_heads) = (query[rank], value[rank], value[rank + 1]);
    if query[..=rank + 1].contains(&0) {
        return types.iter().map(|ty| cx.zeros(ty)).collect();
    }
    let scores =
        [&query[..rank], &[key_heads, query[rank + 1] / key_heads, queries, keys]].concat();
    let grouped = |(role, x): (ShapedLike, &Array)| {
        Ok((role, cx.reshape(x, role.grouped(x.shape(), key_heads))?))
    };
    let mut blocks = Blocks {
        attention,
        derivatives: attention.derivatives.clone(),
        operands: roles.into_iter().zip(operands).map(grouped).collect::<Result<_>>()?,
        results,
        band: band_of(attention, queries, keys),
        // A position plus the width of a window must fit.
        index: index_dtype(&scores.iter().map(|size| 4 * size).max().unwrap_or(0).into()),
        scores,
        is_cut: false,
    };

    let budget = working_bytes / operands[QUERY].dtype().arithmetic().bytes();
    let is_small = blocks.scores.iter().product::<usize>() <= budget;
    // With very few queries, copying blocks of the keys would cost more than the scores do.
    let results = if is_small || is_short(operands) || scores_fit(operands, 1) {
        let whole: Vec<_> = blocks.scores.iter().map(|size| (blocks.number(0), *size)).collect();
        blocks.compute(cx, &whole)?
    } else {
        blocks.is_cut = true;
        let sees_nothing = |row| blocks.band.seen(row..row + 1, keys).is_empty();
        let skips = blocks.band.before.or(blocks.band.after).is_some();
        if skips && (has_masks_or_biases || sees_nothing(0) || sees_nothing(queries - 1)) {
            blocks.add_means(cx)?;
        }
        // A block's scores and its weights are in use together.
        let runs = tiling(&blocks.scores, query[rank + 2], blocks.band, budget / 2);
        blocks.accumulate(cx, &types, &runs)?
    };
    results
        .iter()
        .zip(&types)
        .map(|(x, ty)| cx.reshape(&cx.convert(x, ty.dtype, ty.weak)?, ty.shape.clone()))
        .collect()
}

fn band_of(attention: &Attention, queries: usize, keys: usize) -> KeyRange {
    let [before, after] = match attention.local_window_size {
        Some([Dim::Fixed(before), Dim::Fixed(after)]) => [before, after],
        _ => [i64::MAX; 2],
    };
    KeyRange::new(before, if attention.is_causal { after.min(0) } else { after }, queries, keys)
}

/// Each item, twice where its role is that of the value.
fn twice_for_values<T: Clone>(items: &[T], roles: impl Iterator<Item = ShapedLike>) -> Vec<T> {
    let repeated =
        |(x, role): (&T, ShapedLike)| vec![x.clone(); 1 + usize::from(role == ShapedLike::Value)];
    items.iter().zip(roles).flat_map(repeated).collect()
}

impl Blocks<'_> {
    fn number(&self, number: i64) -> Array {
        Array::literal(number, self.index)
    }

    fn keys(&self) -> usize {
        self.scores[self.scores.len() - 1]
    }

    /// Takes a sum over the keys to their mean, which is also how a mean's cotangent is shared out.
    fn per_key(&self, cx: &Cx, x: &Array) -> Result<Array> {
        cx.div(x, &x.scalar_like(self.keys() as f64))
    }

    /// A query that sees no key needs the values that its block skips, and their mean will do. One
    /// follows the value and each of its tangents and cotangents, among operands and results.
    fn add_means(&mut self, cx: &Cx) -> Result<()> {
        for derivative in &mut self.derivatives {
            let roles = self.operands.iter().map(|x| x.0);
            derivative.varying = twice_for_values(&derivative.varying, roles);
        }
        for (role, x) in std::mem::take(&mut self.operands) {
            self.operands.push((role, x.clone()));
            if role == ShapedLike::Value {
                let (wide, axis) = (cx.convert(&x, x.dtype().arithmetic(), false)?, x.rank() - 4);
                let sum = cx.expand(&cx.reduce(&wide, vec![axis], Combine::Add)?, axis)?;
                self.operands.push((ShapedLike::Mean, self.per_key(cx, &sum)?));
            }
        }
        for role in std::mem::take(&mut self.results) {
            self.results.push(role);
            self.results.extend((role == ShapedLike::Value).then_some(ShapedLike::Mean));
        }
        Ok(())
    }

    /// The results, grouped, which are to have these `types` in the end.
    fn accumulate(&self, cx: &Cx, types: &[Type], runs: &[Vec<BlockRun>]) -> Result<Vec<Array>> {
        let (rank, mut types) = (self.scores.len(), types.iter());
        let mut zeros: Vec<Array> = Vec::new();
        for &role in &self.results {
            let ty = match role {
                ShapedLike::Mean => {
                    let value = zeros[zeros.len() - 1].ty();
                    value.with_shape(value.shape.replaced(rank - 4, Dim::ONE))
                }
                _ => {
                    let Type { dtype, shape, .. } = types.next().expect("a type for each result");
                    // The residual lacks the axis of the features.
                    let shape = shape.iter().cloned().chain([Dim::ONE]).take(rank - 1).collect();
                    let dtype = if role == ShapedLike::Query { *dtype } else { dtype.arithmetic() };
                    Type::new(dtype, role.grouped(&shape, self.scores[rank - 4]))
                }
            };
            zeros.push(cx.zeros(&ty)?);
        }
        let mut results: Vec<Array> = Vec::new();
        for (total, role) in self.sweep(cx, runs, &[], zeros)?.into_iter().zip(&self.results) {
            match results.last_mut() {
                Some(value) if *role == ShapedLike::Mean => {
                    *value = cx.add(value, &self.per_key(cx, &total)?)?;
                }
                _ => results.push(total),
            }
        }
        Ok(results)
    }

    /// Adds to `totals` all the blocks that lie at `outer` along the first axes.
    fn sweep(
        &self,
        cx: &Cx,
        runs: &[Vec<BlockRun>],
        outer: &[Span],
        mut totals: Vec<Array>,
    ) -> Result<Vec<Array>> {
        for run in &runs[outer.len()] {
            let visit = |cx: &Cx, start: Array, totals| {
                let mut spans = [outer, &[(start.clone(), run.size)]].concat();
                if spans.len() < runs.len() {
                    return self.sweep(cx, runs, &spans, totals);
                }
                spans.push(self.keys_for(cx, run, &start)?);
                self.add_block(cx, &spans, totals)
            };
            let first = self.number(run.start as i64);
            if run.count == 1 {
                totals = visit(cx, first, totals)?;
                continue;
            }
            let carries = totals.len();
            totals.push(first);
            let types: Vec<_> = totals.iter().map(|x| x.ty().clone()).collect();
            let body = trace(cx, Label::internal(), &types, |cx, mut totals| {
                let start = totals.swap_remove(carries);
                let next = cx.add(&start, &self.number(run.size as i64))?;
                Ok([visit(cx, start, totals)?, vec![next]].concat())
            })?;
            totals = Scan::bind(cx, &body, carries + 1, run.count.into(), false, totals)?;
            totals.truncate(carries);
        }
        Ok(totals)
    }

    /// The keys of the block of `run` whose queries begin at `start`.
    fn keys_for(&self, cx: &Cx, run: &BlockRun, start: &Array) -> Result<Span> {
        let (seen, width) = self.band.keys_of(run, self.keys());
        let [least, most] = [seen.start, seen.end - width].map(|key| self.number(key as i64));
        let Some(before) = self.band.before.filter(|_| width < seen.len()) else {
            return Ok((least, width));
        };
        let first = cx.apply(&MAX, &[&cx.sub(start, &self.number(before))?, &least])?;
        Ok((cx.apply(&MIN, &[&first, &most])?, width))
    }

    /// The axes along which a block has only a part of `x`, with its starts and sizes.
    fn window(role: ShapedLike, x: &Array, block: &[Span]) -> (Vec<usize>, Vec<Array>, Vec<Dim>) {
        let sizes = x.shape().sizes();
        let cut = |(axis, span)| Some((role.axis_for(axis, sizes.len())?, span));
        let mut cuts: Vec<(usize, &Span)> = block.iter().enumerate().filter_map(cut).collect();
        cuts.retain(|(axis, (_, size))| *size < sizes[*axis]);
        cuts.sort_by_key(|cut| cut.0);
        cuts.into_iter()
            .map(|(axis, (start, size))| (axis, start.clone(), Dim::from(*size)))
            .collect()
    }

    /// One block's part of each result.
    fn compute(&self, cx: &Cx, block: &[Span]) -> Result<Vec<Array>> {
        let read = |(role, x): &(ShapedLike, Array)| {
            let (axes, starts, window) = Self::window(*role, x, block);
            if axes.is_empty() {
                return role.arranged(cx, x, false);
            }
            role.arranged(cx, &cx.indexed(Gather { axes, window }, &[x], &starts)?, false)
        };
        let operands = self.operands.iter().map(read).collect::<Result<Vec<_>>>()?;
        let formula = Formula {
            precision: self.attention.precision,
            return_residual: self.attention.return_residual,
            takes_fill: self.attention.takes_fill,
            masks: self.masks(cx, block)?,
            divides_last: self.derivatives.is_empty() && self.is_cut,
            all_keys: self.keys(),
            takes_mean: self.operands[VALUE + 1].0 == ShapedLike::Mean,
        };
        let parts = evaluate(cx, &|cx, x| formula.apply(cx, x), &self.derivatives, &operands)?;
        parts.iter().zip(&self.results).map(|(part, role)| role.arranged(cx, part, true)).collect()
    }

    fn masks(&self, cx: &Cx, block: &[Span]) -> Result<Vec<Array>> {
        let positions = |axis: usize, shift: i64| {
            let (start, size) = &block[axis];
            let shape = Shape::of(&vec![1; block.len()]).replaced(axis, (*size).into());
            let steps = cx.apply(Iota { dtype: self.index, shape, axis }, &[])?;
            cx.add(&steps, &cx.add(start, &self.number(shift))?)
        };
        let (rows, columns) = (block.len() - 2, block.len() - 1);
        let limits = [(&GE, self.band.before.map(|before| -before)), (&LE, self.band.after)];
        let limits = limits.into_iter().filter_map(|(test, shift)| Some((test, shift?)));
        limits
            .map(|(test, shift)| {
                cx.apply(test, &[&positions(columns, 0)?, &positions(rows, shift)?])
            })
            .collect()
    }

    fn add_block(&self, cx: &Cx, block: &[Span], totals: Vec<Array>) -> Result<Vec<Array>> {
        let add = |((total, part), role): ((Array, Array), &ShapedLike)| {
            let part = cx.convert(&part, total.dtype(), false)?;
            let (axes, starts, _) = Self::window(*role, &total, block);
            if axes.is_empty() {
                return cx.add(&total, &part);
            }
            // No two blocks have the same queries.
            let combine = (*role != ShapedLike::Query).then_some(Combine::Add);
            cx.indexed(Scatter { axes, combine, unique: true }, &[&total, &part], &starts)
        };
        totals.into_iter().zip(self.compute(cx, block)?).zip(&self.results).map(add).collect()
    }
}
