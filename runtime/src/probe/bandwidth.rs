//! Measures how fast a device reads and writes arrays that are too large for its caches.

use std::time::{Duration, Instant};

use ferrax_ir::backend::Input;
use ferrax_ir::primitives::NEG;
use ferrax_ir::{Cx, DType, Device, Label, Result, Shape, Type, Value, trace};

use crate::compiled::Slots;
use crate::target::Target;
use crate::{backend, embedder, synchronize};

const RUNS: usize = 6;

/// In bytes a second, for the quickest of a few negations. No cache or counter sees them.
pub fn bandwidth(device: Device) -> Result<f64> {
    let elements = if device == Device::Cpu { 1 << 24 } else { 1 << 26 };
    let ty = Type::new(DType::F32, Shape::of(&[elements]));
    let negate = |cx: &Cx, x: Vec<_>| cx.bind_all(&NEG, &x);
    let traced = trace(&Cx::detached(), Label::internal(), std::slice::from_ref(&ty), negate)?;
    let code = Target::of(device)?.compile(&traced.program, &[None])?;
    let mut x = Value::dense(ty.clone(), backend(device)?.allocate(ty.bytes())?);
    let mut best = Duration::MAX;
    for run in 0..RUNS {
        let start = Instant::now();
        x = embedder::unlocked(|| code.run(&mut [Input::Borrowed(&x)], &Slots(None)))?
            .swap_remove(0);
        synchronize(device)?;
        // Pages that were never written all read as one page of zeros.
        best = if run == 0 { best } else { best.min(start.elapsed()) };
    }
    Ok(2.0 * ty.bytes() as f64 / best.as_secs_f64())
}
