//! Finds attention that a Program spells out, and its reverse derivative, for a backend that claims it.
//!
//! ```text
//! s = dot_general(q, k) * c + bias
//! w = softmax(select(mask, s, fill))        =>    y = attention(q, k, v, c, bias, mask, fill)
//! y = dot_general(w, v)
//! ```
//!
//! Up to four products use one softmax: the result, and a cotangent for each of `q`, `k` and `v`. They
//! are replaced only if that leaves no use of the scores.

mod patterns;

use std::collections::{BTreeMap, BTreeSet};

use ferrax_ir::primitives::{Call, NEG, NOT, Reduce};
use ferrax_ir::transform::picked;
use ferrax_ir::{
    Array, Atom, Combine, Cx, Equation, Kinds, Label, Precision, Program, Result, Target, Type,
    Var, inline_calls, trace,
};

use self::patterns::{FEATURES, Factor, Pulled, Scores, Weights};
use super::{Attention, Derivative, KEY, Mode, QUERY, SCALE, VALUE};
use crate::DotGeneral;
use crate::views::{AxisName, Makers, Named, arranged, shape_of};

/// More equations than lie between the scores and the products, with all their views.
const MOST_EQUATIONS: usize = 128;

/// A product of which one factor is a softmax, or is the cotangent of its scores.
struct Use {
    /// The names of the axes are those of the softmax's powers.
    other: Named,
    result: Named,
    weights: Weights,
    pulled: Option<Pulled>,
}

impl Use {
    fn at(makers: &Makers<'_>, position: usize, side: usize) -> Option<Self> {
        let equation = &makers.program.equations[position];
        let matched = |axes: &[AxisName]| {
            let factor = makers.named(&equation.inputs[side], |axis| axes[axis]);
            let [other, result] = makers.partners(equation, side, axes, FEATURES)?;
            let (weights, pulled) = match makers.pulled(&factor) {
                Some(pulled) => (
                    Weights { powers: pulled.weights.powers.clone(), ..pulled.weights },
                    Some(pulled),
                ),
                None => (makers.weights(&factor)?, None),
            };
            let is_whole = weights.powers.names()
                == makers.shallow(&equation.inputs[side], |axis| axes[axis]).names();
            is_whole.then_some(Self { other, result, weights, pulled })
        };
        // All the uses of a softmax must name its axes alike, so the first match only finds it.
        let own = makers.shallow(&equation.inputs[side], Some).axes;
        let found = matched(&own)?.weights.powers.axes;
        let renamed = |name: &AxisName| name.and(found.iter().position(|axis| axis == name));
        matched(&own.iter().map(renamed).collect::<Vec<_>>())
    }
}

/// One softmax, and what is computed from it.
struct Found<'a> {
    makers: &'a Makers<'a>,
    weights: &'a Weights,
    scores: Scores,
    forward: Option<&'a Use>,
    /// The cotangents of the query, the key and the value.
    reverse: [Option<&'a Use>; 3],
    /// That of the bias, before it is summed to the bias's shape.
    of_bias: Option<&'a Named>,
}

impl<'a> Found<'a> {
    fn new(makers: &'a Makers<'a>, uses: &'a [Use]) -> Option<Self> {
        let weights = &uses[0].weights;
        let scores = makers.scores(weights)?;
        // Narrow scores are rounded as the Program says.
        let is_wide = |x: &Type| x.dtype.is(Kinds::FLOAT) && x.dtype == x.dtype.arithmetic();
        if ![&scores.query, &scores.key]
            .iter()
            .all(|x| is_wide(makers.ty(x)) && makers.ty(x).elements() > 0)
        {
            return None;
        }
        let (query, key) = (scores.query.names(), scores.key.names());
        let features = |x: &Named| {
            let axis = x.axes.iter().position(|name| *name == Some(FEATURES));
            axis.map(|axis| makers.ty(x).shape[axis].clone())
        };
        let (mut forward, mut reverse) = (None, [None; 3]);
        for x in uses {
            let sums_keys = (x.other.names(), x.result.names()) == (key, query);
            let is_pulled_from = |pulled: &Pulled| {
                pulled.factors == scores.factors
                    && pulled.mask.as_ref() == scores.masking.as_ref().map(|x| &x.0)
                    && (pulled.value.names(), features(&pulled.value))
                        == (key, features(&scores.key))
                    && makers.bare(&x.other)
                        == makers.bare(if sums_keys { &scores.key } else { &scores.query })
            };
            let fits = x.weights == *weights
                && (sums_keys || (x.other.names(), x.result.names()) == (query, key))
                && features(&x.other) == features(&scores.query)
                && x.pulled.as_ref().is_none_or(is_pulled_from);
            let place = match (x.pulled.is_some(), sums_keys) {
                (false, true) => &mut forward,
                (true, true) => &mut reverse[QUERY],
                (true, false) => &mut reverse[KEY],
                (false, false) => &mut reverse[VALUE],
            };
            if !fits || place.replace(x).is_some() {
                return None;
            }
        }
        Some(Self { makers, weights, scores, forward, reverse, of_bias: None })
    }

    /// The arrays that are replaced: the result, and then the cotangents.
    fn results(&self) -> [Vec<&'a Named>; 2] {
        let cotangents = self.reverse.iter().flatten().map(|x| &x.result).chain(self.of_bias);
        [self.forward.iter().map(|x| &x.result).collect(), cotangents.collect()]
    }

    /// Itself if nothing else needs the scores, if need be with a cotangent for the bias.
    fn closed(mut self, users: &[Vec<usize>]) -> Option<Self> {
        if !self.is_closed(users) && !self.scores.biases.is_empty() && self.scores.late.is_empty() {
            self.of_bias =
                self.reverse.iter().flatten().find_map(|x| x.pulled.as_ref()?.biased.as_ref());
        }
        self.is_closed(users).then_some(self)
    }

    /// `users` has the equations that read each variable, and one past the last for an output.
    fn is_closed(&self, users: &[Vec<usize>]) -> bool {
        let ends = self.results().concat();
        let mut seen: BTreeSet<_> =
            ends.iter().filter_map(|x| self.makers.position(&x.atom)).collect();
        let mut pending = vec![self.scores.product];
        while let Some(position) = pending.pop() {
            let equation = self.makers.program.equations.get(position);
            let Some(equation) =
                equation.filter(|x| seen.len() < MOST_EQUATIONS && !x.op.has_effects())
            else {
                return false;
            };
            let readers = equation.outputs.iter().flat_map(|var| &users[var.index()]);
            pending.extend(readers.filter(|reader| seen.insert(**reader)));
        }
        true
    }

    /// The highest that any of its products asks for.
    fn precision(&self) -> Option<Precision> {
        let ends =
            self.results().concat().into_iter().filter_map(|x| self.makers.position(&x.atom));
        let dots =
            ends.chain([self.scores.product]).map(|at| &self.makers.program.equations[at].op);
        dots.filter_map(|op| op.downcast::<DotGeneral>()?.precision).max_by_key(|x| *x as u8)
    }

    /// The names of the axes of a query, of a key and of the scores, as attention has them.
    fn layouts(&self) -> [Vec<AxisName>; 3] {
        let Weights { powers, keys } = self.weights;
        let sizes = self.makers.ty(powers).shape.sizes();
        let mut batch: Vec<_> =
            powers.axes.iter().flatten().copied().filter(|name| name != keys).collect();
        let is_own = |name: &&usize| !self.scores.key.axes.contains(&Some(**name));
        let queries = batch.iter().filter(is_own).max_by_key(|name| sizes[**name]).copied();
        batch.retain(|name| Some(*name) != queries);
        let heads = batch.pop();
        let with = |last: [AxisName; 3]| batch.iter().copied().map(Some).chain(last).collect();
        [
            [queries, heads, Some(FEATURES)],
            [Some(*keys), heads, Some(FEATURES)],
            [heads, queries, Some(*keys)],
        ]
        .map(with)
    }

    /// The operation, on operands that `read` lays out. `None` if the target does not claim it.
    fn bind(
        &self,
        cx: &Cx,
        target: Option<&Target>,
        read: &dyn Fn(&Named, &[AxisName]) -> Result<Array>,
        value: &Named,
        cotangent: Option<&Named>,
    ) -> Result<Option<Vec<Array>>> {
        let (scores, [queries, keys, pairs]) = (&self.scores, self.layouts());
        let dtype = self.makers.ty(&scores.query).dtype;
        let mut operands =
            vec![read(&scores.query, &queries)?, read(&scores.key, &keys)?, read(value, &keys)?];
        let term = |x: &Named| read(x, &pairs);

        let times = |x: Array, factors: &[Factor]| {
            factors.iter().try_fold(x, |x, Factor { scalar, divides }| {
                if *divides { cx.div(&x, &term(scalar)?) } else { cx.mul(&x, &term(scalar)?) }
            })
        };
        operands
            .push(times(arranged(cx, &Array::literal(1.0, dtype), &[], &pairs)?, &scores.factors)?);
        let signed = |(bias, is_subtracted): &(Named, bool)| match is_subtracted {
            true => cx.apply(&NEG, &[&term(bias)?]),
            false => term(bias),
        };
        if let Some(bias) = scores.biases.iter().map(signed).reduce(|sum, x| cx.add(&sum?, &x?)) {
            let bias = times(bias?, &scores.late)?;
            let whole = self.of_bias.map(|x| shape_of(self.makers.ty(x), &x.axes, &pairs));
            operands.push(if let Some(whole) = whole {
                cx.broadcast(&bias, &whole)?
            } else {
                bias
            });
        }
        if let Some((mask, fill)) = &scores.masking {
            let flags = term(&mask.flags)?;
            operands.extend([
                if mask.hides { cx.apply(&NOT, &[&flags])? } else { flags },
                times(term(fill)?, &scores.late)?,
            ]);
        }
        let varies = |at| {
            self.reverse.get(at).map_or(at == SCALE + 1 && self.of_bias.is_some(), Option::is_some)
        };
        let varying = (0..operands.len()).map(varies);
        let reverse =
            cotangent.map(|_| Derivative { mode: Mode::Reverse, varying: varying.collect() });
        operands.extend(cotangent.map(|x| read(x, &queries)).transpose()?);
        let attention = Attention {
            is_causal: false,
            local_window_size: None,
            precision: self.precision(),
            return_residual: false,
            takes_fill: scores.masking.is_some(),
            derivatives: reverse.into_iter().collect(),
        };
        match target {
            Some(target) => attention.bind_claimed(cx, target, &operands),
            None => cx.bind_all(attention, &operands).map(Some),
        }
    }

    /// A call that gives the `wanted` arrays, and the position that it may take.
    fn call(
        &self,
        target: Option<&Target>,
        wanted: &[&Named],
        value: &Named,
        cotangent: Option<&Named>,
    ) -> Result<Option<(usize, Equation)>> {
        let (makers, scores) = (self.makers, &self.scores);
        let mut needed = vec![&scores.query, &scores.key, value];
        needed.extend(
            scores.factors.iter().map(|x| &x.scalar).chain(scores.biases.iter().map(|x| &x.0)),
        );
        needed.extend(
            scores.masking.iter().flat_map(|(mask, fill)| [&mask.flags, fill]).chain(cotangent),
        );
        let atoms: Vec<_> = needed.iter().map(|x| makers.bare(x).atom).collect();
        let first = wanted.iter().filter_map(|x| makers.position(&x.atom)).min().unwrap_or(0);
        if atoms.iter().any(|atom| makers.position(atom) >= Some(first)) {
            return Ok(None);
        }
        let types: Vec<Type> =
            atoms.iter().map(|atom| makers.program.type_of(atom).clone()).collect();
        let [queries, keys, pairs] = self.layouts();
        let traced = trace(&Cx::detached(), Label::internal(), &types, |cx, arrays| {
            let read = |x: &Named, wanted: &[AxisName]| {
                let (bare, shape) = (makers.bare(x), shape_of(makers.ty(x), &x.axes, wanted));
                let at = atoms.iter().position(|atom| *atom == bare.atom).expect("it is needed");
                cx.broadcast(&arranged(cx, &arrays[at], &bare.axes, wanted)?, &shape)
            };
            let results = self.bind(cx, target, &read, value, cotangent)?.unwrap_or_default();
            let placed = |(result, x): (&Array, &&Named)| {
                let has = |name| x.axes.contains(&Some(name));
                let own = match (has(FEATURES), has(self.weights.keys)) {
                    (true, false) => &queries,
                    (true, true) => &keys,
                    (false, _) => &pairs,
                };
                cx.convert(
                    &arranged(cx, result, own, &x.axes)?,
                    makers.ty(x).dtype,
                    makers.ty(x).weak,
                )
            };
            results.iter().zip(wanted).map(placed).collect()
        })?;
        let is_claimed = !traced.program.outputs.is_empty();
        Ok(is_claimed.then(|| {
            let outputs = wanted.iter().filter_map(|x| x.atom.var()).collect();
            let site = makers.program.equations[first].site.clone();
            (
                first,
                Equation {
                    op: Call::new(traced.program).into(),
                    inputs: atoms.into(),
                    outputs,
                    site,
                },
            )
        }))
    }

    /// All the calls that take the products' places, or none.
    fn calls(&self, target: Option<&Target>) -> Result<Option<Vec<(usize, Equation)>>> {
        let (mut calls, [result, pulled]) = (Vec::new(), self.results());
        if let Some(forward) = self.forward {
            calls.push(self.call(target, &result, &forward.other, None)?);
        }
        let uses: Vec<_> = self.reverse.iter().flatten().copied().collect();
        let cotangents: Vec<_> =
            uses.iter().map(|x| x.pulled.as_ref().map_or(&x.other, |x| &x.cotangent)).collect();
        let values: Vec<_> = uses.iter().filter_map(|x| Some(&x.pulled.as_ref()?.value)).collect();
        let is_one =
            |all: &[&Named]| all.iter().all(|x| self.makers.bare(x) == self.makers.bare(all[0]));
        if !is_one(&cotangents) || !is_one(&values) {
            return Ok(None);
        }
        if let Some(cotangent) = cotangents.first() {
            // The value's own cotangent does not depend on it.
            let value = values.first().copied().unwrap_or(&self.scores.key);
            calls.push(self.call(target, &pulled, value, Some(cotangent))?);
        }
        Ok(calls.into_iter().collect())
    }
}

/// Whether a Program, or what it calls, takes a maximum, as every softmax does.
fn has_maximum(program: &Program) -> bool {
    program.equations.iter().any(|Equation { op, .. }| {
        op.downcast::<Reduce>().is_some_and(|x| x.combine == Combine::Max)
            || op
                .downcast::<Call>()
                .is_some_and(|call| call.body.with_room(|| has_maximum(&call.body)))
    })
}

/// A [`Recognizer`](ferrax_ir::Recognizer).
pub fn recognize(program: &Program, target: Option<&Target>) -> Result<Option<Program>> {
    if !has_maximum(program) {
        return Ok(None);
    }
    let inlined = target.is_none().then(|| inline_calls(program)).transpose()?;
    let program = inlined.as_ref().unwrap_or(program);
    let makers = Makers::new(program);
    let mut softmaxes: BTreeMap<Option<Var>, Vec<Use>> = BTreeMap::new();
    for (position, equation) in program.equations.iter().enumerate() {
        if equation.op.downcast::<DotGeneral>().is_some()
            && let Some(found) = (0..2).find_map(|side| Use::at(&makers, position, side))
        {
            softmaxes.entry(found.weights.powers.atom.var()).or_default().push(found);
        }
    }
    if softmaxes.is_empty() {
        return Ok(None);
    }
    let mut users = vec![Vec::new(); program.types.len()];
    let readers = program.equations.iter().map(|x| &x.inputs[..]).chain([&program.outputs[..]]);
    for (position, atoms) in readers.enumerate() {
        atoms.iter().filter_map(Atom::var).for_each(|var| users[var.index()].push(position));
    }
    let (mut result, mut kept) = (program.clone(), vec![true; program.equations.len()]);
    let mut is_changed = false;
    for uses in softmaxes.values() {
        ferrax_ir::stop::tick()?;
        let Some(found) = Found::new(&makers, uses).and_then(|x| x.closed(&users)) else {
            continue;
        };
        let Some(calls) = found.calls(target)? else { continue };
        let replaced = found.results().concat();
        replaced.iter().filter_map(|x| makers.position(&x.atom)).for_each(|at| kept[at] = false);
        for (position, call) in calls {
            (result.equations[position], kept[position], is_changed) = (call, true, true);
        }
    }
    result.equations = picked(&result.equations, &kept);
    Ok(is_changed.then(|| result.pruned(&vec![true; result.outputs.len()])))
}
