//! Multiplies by an array that is repeated along a batch axis without storing the copies, as where
//! several heads share the cache of one key.
//!
//! ```text
//! r: f32[6,S,H] = repeat(k: f32[2,S,H], 3)    =>    g: f32[2,3,H] = reshape(q)
//! s = dot_general(q: f32[6,H], r)                   s = reshape(dot_general(g, k))
//! ```

use ferrax_ir::primitives::Call;
use ferrax_ir::{Cx, Equation, Label, Program, Result, trace};

use crate::DotGeneral;
use crate::views::{Makers, arranged};

/// The other factor may have to be copied instead, so it must be this many times smaller.
const LEAST_SAVING: usize = 4;

/// What takes the place of a product whose factor on `side` is repeated.
fn grouped(
    makers: &Makers<'_>,
    equation: &Equation,
    dot: &DotGeneral,
    side: usize,
) -> Option<Result<Equation>> {
    let (numbers, program) = (&dot.dimension_numbers, makers.program);
    let [own, other] = [side, 1 - side].map(|side| program.type_of(&equation.inputs[side]));
    let (source, axis, copies) = makers.repeated(&makers.named(&equation.inputs[side], Some))?;
    let place = numbers.batch[side].iter().position(|batch| *batch == axis)?;
    let is_whole = own.elements() > 0 && makers.ty(&source).elements() * copies == own.elements();
    if !is_whole || other.elements().saturating_mul(LEAST_SAVING) > own.elements() {
        return None;
    }
    // The copies become a free axis of the other factor, after its `split` one.
    let (split, mut numbers) = (numbers.batch[1 - side][place], numbers.clone());
    let axes = numbers.batch[1 - side].iter_mut().chain(&mut numbers.contracting[1 - side]);
    axes.for_each(|axis| *axis += usize::from(*axis > split));
    let before =
        if side == 0 { own.rank() - numbers.contracting[0].len() } else { numbers.batch[0].len() };
    let free = before + numbers.free(1 - side, split + 1).count();
    let shape = other
        .shape
        .replaced(split, (own.shape.sizes()[axis] / copies).into())
        .inserted(split + 1, copies.into());

    let (types, result) =
        ([makers.ty(&source).clone(), other.clone()], &program.types[equation.outputs[0].index()]);
    let traced = trace(&Cx::detached(), Label::internal(), &types, |cx, arrays| {
        let axes: Vec<_> = (0..own.rank()).map(Some).collect();
        let mut factors =
            [arranged(cx, &arrays[0], &source.axes, &axes)?, cx.reshape(&arrays[1], shape)?];
        factors.rotate_left(side);
        let product =
            cx.apply(DotGeneral { dimension_numbers: numbers, ..*dot }, &factors.each_ref())?;
        let product =
            cx.reshape(&cx.move_axis(&product, free, place + 1)?, result.shape.clone())?;
        Ok(vec![cx.convert(&product, result.dtype, result.weak)?])
    });
    let inputs = [source.atom, equation.inputs[1 - side].clone()].into();
    Some(traced.map(|traced| Equation {
        op: Call::new(traced.program).into(),
        inputs,
        ..equation.clone()
    }))
}

/// Looks at no body. `None` if no product has such a factor.
pub fn group_repeats(program: &Program) -> Result<Option<Program>> {
    let (makers, mut result) = (Makers::new(program), None);
    for (position, equation) in program.equations.iter().enumerate() {
        let Some(dot) = equation.op.downcast::<DotGeneral>() else { continue };
        if let Some(call) = (0..2).find_map(|side| grouped(&makers, equation, dot, side)) {
            result.get_or_insert_with(|| program.clone()).equations[position] = call?;
        }
    }
    Ok(result.map(|result: Program| result.pruned(&vec![true; result.outputs.len()])))
}
