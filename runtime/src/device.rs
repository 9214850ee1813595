//! Which devices exist, and their backends.

use ferrax_ir::backend::Backend;
use ferrax_ir::{Device, Result, bail};

pub fn backend(device: Device) -> Result<&'static dyn Backend> {
    match device {
        Device::Cpu => Ok(ferrax_cpu::backend()),
        Device::Cuda(_) => bail!(
            Runtime,
            "the device {device} is not available: this version of ferrax runs on the CPU only.\n\
             Fix: use \"cpu\"."
        ),
    }
}

pub fn check_device(device: Device) -> Result<Device> {
    backend(device).map(|_| device)
}

/// Where new arrays go on this thread.
pub fn default_device() -> Result<Device> {
    Ok(crate::state::resolved()?.default_device.unwrap_or(Device::Cpu))
}
