//! Devices by number: a GPU's index, or from -1 down for the CPU's. The package gives them their classes.

use std::path::PathBuf;

use ferrax_runtime::cuda::{self, Gpu};
use ferrax_runtime::ir::placement::{Placement, uses_placements};
use ferrax_runtime::ir::{self, Device};
use ferrax_runtime::{backend, default_device, gpu, place_new, to_device, unlocked, uses_gpus};
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped};
use crate::error::Outcome;

pub fn device_number(device: Device) -> i64 {
    match device {
        Device::Cpu => -1,
        Device::Cuda(index) => index.into(),
    }
}

/// Fails unless the device can be used.
pub fn numbered_device(number: i64) -> Outcome<Device> {
    let gpu = Device::Cuda(number.try_into().unwrap_or(u32::MAX));
    let device = if number < 0 { Device::Cpu } else { gpu };
    backend(device)?;
    Ok(device)
}

/// What tells a CPU device from the first, whose memory it shares.
pub fn numbered_placement(number: i64) -> ir::Result<Placement> {
    if number < -1 { Placement::on_device(number) } else { Ok(Placement::NONE) }
}

#[pyfunction]
pub fn require_device(number: i64) -> Outcome<i64> {
    Ok(device_number(numbered_device(number)?))
}

#[pyfunction]
pub fn default_device_number() -> Outcome<i64> {
    Ok(device_number(default_device()?))
}

/// Whose memory an array is in. A traced one is taken to be on the default device.
#[pyfunction]
pub fn device_of(array: AnyOperand) -> Outcome<i64> {
    Ok(device_number(match array.0.primal() {
        ir::Array::Value(value) => value.device(),
        ir::Array::Literal(_) => Device::Cpu,
        ir::Array::Symbol(_) | ir::Array::Ref(_) => default_device()?,
    }))
}

/// The array on a device, and bound to it.
#[pyfunction]
pub fn commit(array: AnyOperand, number: i64) -> Outcome<Wrapped> {
    let mut value = to_device(array.0.into_value()?, numbered_device(number)?)?;
    value.committed = true;
    value.place(numbered_placement(number)?);
    Ok(Wrapped(value.into()))
}

/// Moves a new array from the host to the default device, or onto the current mesh.
#[pyfunction]
pub fn to_default_device(array: AnyOperand) -> Outcome<Wrapped> {
    Ok(Wrapped(match array.0 {
        ir::Array::Value(mut value) if !value.committed => {
            if uses_gpus() && value.device() == Device::Cpu {
                value = to_device(value, default_device()?)?;
            }
            if uses_placements() {
                place_new(&mut value)?;
            }
            value.into()
        }
        other => other,
    }))
}

/// `array` where `model` is, and committed if that is.
#[pyfunction]
pub fn beside(array: AnyOperand, model: AnyOperand) -> Outcome<Wrapped> {
    Ok(Wrapped(match (array.0, model.0.primal()) {
        (ir::Array::Value(value), ir::Array::Value(model)) if uses_gpus() => {
            let mut value = to_device(value, model.device())?;
            value.committed = model.committed;
            value.into()
        }
        (array, _) => array,
    }))
}

/// Waits for the work that is queued on every GPU.
#[pyfunction]
pub fn synchronize() -> Outcome<()> {
    Ok(Gpu::all_opened().try_for_each(|gpu| ferrax_runtime::synchronize(gpu.device()))?)
}

#[pyfunction]
pub fn is_idle(index: u32) -> Outcome<bool> {
    Ok(gpu(index)?.is_idle()?)
}

/// Gives back the memory of every GPU that no array holds.
#[pyfunction]
pub fn release_gpu_memory() -> Outcome<()> {
    Ok(unlocked(|| Gpu::all_opened().try_for_each(Gpu::release_memory))?)
}

#[pyfunction]
pub fn opened_gpus() -> Vec<i64> {
    Gpu::all_opened().map(|gpu| device_number(gpu.device())).collect()
}

/// The bytes that arrays hold on the host.
#[pyfunction]
pub fn host_bytes() -> usize {
    ir::live_bytes().saturating_sub(Gpu::all_opened().map(Gpu::bytes_in_use).sum())
}

/// A GPU's bytes: in use, in use at the most, reserved, free and in all.
#[pyfunction]
pub fn gpu_bytes(index: u32) -> Outcome<[usize; 5]> {
    let (gpu, usage) = (gpu(index)?, gpu(index)?.usage()?);
    Ok([usage.in_use, usage.peak, usage.reserved, usage.free, gpu.card().bytes])
}

#[pyfunction]
pub fn gpu_stream(index: u32) -> Outcome<usize> {
    Ok(gpu(index)?.stream_number())
}

#[pyfunction]
pub fn set_package_folders(folders: Vec<PathBuf>) {
    cuda::set_package_folders(folders);
}

/// Whether a library was found, and its path or why not.
type LibraryStatus = (bool, String);
/// A GPU's name, architecture and bytes, and its NVRTC.
type Card = (String, i32, usize, LibraryStatus);

fn found(outcome: ir::Result<PathBuf>) -> LibraryStatus {
    outcome
        .map_or_else(|error| (false, error.to_string()), |path| (true, path.display().to_string()))
}

/// The newest CUDA that the driver supports, and the GPUs. Raises if there is no working driver.
#[pyfunction]
pub fn survey_gpus() -> Outcome<((u32, u32), Vec<Card>)> {
    let survey = unlocked(cuda::survey)?;
    let card = |(card, nvrtc): (cuda::GpuCard, _)| {
        (card.name, card.architecture, card.bytes, found(nvrtc))
    };
    Ok((survey.driver, survey.cards.into_iter().map(card).collect()))
}

#[pyfunction]
pub fn find_blas() -> LibraryStatus {
    found(unlocked(cuda::find_blas))
}
