//! Which devices exist, and which of them a computation runs on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use ferrax_cuda::Gpu;
use ferrax_ir::backend::{Backend, Input};
use ferrax_ir::{Device, Result, Value, bail};

use crate::{embedder, state, to_device};

static ANY_GPU: AtomicBool = AtomicBool::new(false);

/// Whether a GPU has ever been opened. Until then, placement costs one look at this.
#[inline]
pub fn uses_gpus() -> bool {
    ANY_GPU.load(Ordering::Relaxed)
}

pub fn gpu(index: u32) -> Result<&'static Gpu> {
    let open = || embedder::unlocked(|| Gpu::open(index, embedder::poll));
    let gpu = Gpu::opened(index).map_or_else(open, Ok)?;
    ANY_GPU.store(true, Ordering::Relaxed);
    Ok(gpu)
}

#[inline]
pub fn backend(device: Device) -> Result<&'static dyn Backend> {
    match device {
        Device::Cpu => Ok(ferrax_cpu::backend()),
        Device::Cuda(index) => Ok(gpu(index)?),
    }
}

/// Where new arrays go on this thread.
pub fn default_device() -> Result<Device> {
    Ok(state::resolved()?.default_device.unwrap_or(Device::Cpu))
}

/// Waits for the work that is queued on a device.
pub fn synchronize(device: Device) -> Result<()> {
    match device {
        Device::Cpu => Ok(()),
        Device::Cuda(index) => embedder::unlocked(|| gpu(index)?.synchronize()),
    }
}

/// The device that an operation on `values` runs on: the one that any of them is committed to, or
/// else the default one if that is set, or else the first GPU that any of them is on.
pub(crate) fn device_for<'a>(values: impl Iterator<Item = &'a Value>) -> Result<Device> {
    let (mut bound, mut found) = (None::<&Value>, None);
    for value in values {
        found = found.or(Some(value.device()).filter(|device| *device != Device::Cpu));
        match bound {
            Some(first) if value.committed && value.device() != first.device() => bail!(
                Value,
                "cannot compute with arrays that are committed to different devices: \
                 {} is on {}, and {} is on {}.\nFix: move one with device_put(x, \"{}\").",
                first.ty(),
                first.device(),
                value.ty(),
                value.device(),
                first.device()
            ),
            None if value.committed => bound = Some(value),
            _ => {}
        }
    }
    match bound {
        Some(value) => Ok(value.device()),
        None => Ok(state::resolved()?.default_device.or(found).unwrap_or(Device::Cpu)),
    }
}

fn is_in_reach(value: &Value, device: Device) -> bool {
    value.device() == device || ferrax_cuda::takes_from_host(value)
}

/// Chooses the device for an operation, and brings its inputs there.
#[inline]
pub(crate) fn assemble(inputs: &mut [Input<'_>]) -> Result<Device> {
    if uses_gpus() { assemble_among_gpus(inputs) } else { Ok(Device::Cpu) }
}

#[inline(never)]
fn assemble_among_gpus(inputs: &mut [Input<'_>]) -> Result<Device> {
    let device = device_for(inputs.iter().map(Input::value))?;
    for input in inputs.iter_mut().filter(|input| !is_in_reach(input.value(), device)) {
        *input = Input::Donated(to_device(input.value().clone(), device)?);
    }
    Ok(device)
}

/// The arrays that one trace captured, as they were last copied to another device, so that they are
/// not copied again for every call.
#[derive(Default)]
pub struct Mirrors(Mutex<Option<(Device, Copies)>>);

/// Each with its position among the inputs.
type Copies = Vec<(usize, Value)>;

impl Mirrors {
    /// The first `captured` inputs must be the same in every call.
    #[inline]
    pub fn substitute(&self, inputs: &mut [Input<'_>], captured: usize) -> Result<()> {
        if uses_gpus() && captured > 0 {
            self.substitute_among_gpus(inputs, captured)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn substitute_among_gpus(&self, inputs: &mut [Input<'_>], captured: usize) -> Result<()> {
        let device = device_for(inputs.iter().map(Input::value))?;
        let last = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last().clone().filter(|(last, _)| *last == device);
        let copies = match known {
            Some((_, copies)) => copies,
            None => {
                let distant = (0..captured).filter(|&at| !is_in_reach(inputs[at].value(), device));
                let copies =
                    distant.map(|at| Ok((at, to_device(inputs[at].value().clone(), device)?)));
                let copies = copies.collect::<Result<Vec<_>>>()?;
                let displaced = last().replace((device, copies.clone()));
                drop(displaced);
                copies
            }
        };
        copies.into_iter().for_each(|(at, copy)| inputs[at] = Input::Donated(copy));
        Ok(())
    }
}
