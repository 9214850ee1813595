//! Measures how fast a device reads and writes arrays that are too large for its caches.

use std::time::{Duration, Instant};

use ferrax_ir::backend::Input;
use ferrax_ir::primitives::NEG;
use ferrax_ir::{Array, Cx, DType, Device, Label, Result, Shape, Type, trace};

use crate::compiled::Slots;
use crate::destination::Destination;
use crate::{embedder, synchronize};

const RUNS: usize = 6;

/// In bytes a second, for the quickest of a few negations. No cache or counter sees them.
pub fn bandwidth(device: Device) -> Result<f64> {
    let elements = if device == Device::Cpu { 1 << 24 } else { 1 << 26 };
    let ty = Type::new(DType::F32, Shape::of(&[elements]));
    let compile = |inputs: &[Type], function: &dyn Fn(&Cx, Vec<Array>) -> Result<Array>| {
        let function = |cx: &Cx, x| Ok(vec![function(cx, x)?]);
        let traced = trace(&Cx::detached(), Label::internal(), inputs, function)?;
        Destination::of(device)?.compile(&traced.program, &vec![None; inputs.len()])
    };
    let zeros = compile(&[], &|cx, _| cx.zeros(&ty))?;
    let code = compile(std::slice::from_ref(&ty), &|cx, x| cx.apply(&NEG, &[&x[0]]))?;
    let mut x = embedder::unlocked(|| zeros.run(&mut [], &Slots(None)))?.swap_remove(0);
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        let start = Instant::now();
        x = embedder::unlocked(|| code.run(&mut [Input::Borrowed(&x)], &Slots(None)))?
            .swap_remove(0);
        synchronize(device)?;
        best = best.min(start.elapsed());
    }
    Ok(2.0 * ty.bytes() as f64 / best.as_secs_f64())
}
