//! What this machine has, found without creating a context on any GPU.

use std::ffi::CStr;
use std::path::PathBuf;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute};
use ferrax_ir::{Result, ensure};

use crate::driver::{self, driver, written};
use crate::gpu::MOST_GPUS;
use crate::nvrtc::Nvrtc;

pub struct GpuCard {
    pub name: String,
    /// 90 for sm_90.
    pub architecture: i32,
    pub bytes: usize,
    pub(crate) device: CUdevice,
    has_pools: bool,
}

impl GpuCard {
    /// The driver must have been started.
    pub(crate) fn read(index: u32) -> Result<Self> {
        let mut name = [0u8; 256];
        // SAFETY: each call writes what its pointer has room for.
        unsafe {
            let device = written(|device| driver!(cuDeviceGet(device, index as i32)))?;
            let attribute =
                |which| written(|value| driver!(cuDeviceGetAttribute(value, which, device)));
            driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            Ok(Self {
                name: CStr::from_bytes_until_nul(&name)
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                architecture: 10
                    * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                bytes: written(|bytes| driver!(cuDeviceTotalMem_v2(bytes, device)))?,
                has_pools: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
                device,
            })
        }
    }

    /// Its compiler, or why it cannot be used.
    pub(crate) fn compiler(&self, driver_major: u32) -> Result<Nvrtc> {
        let Self { name, architecture, .. } = self;
        // Parts of a warp wait for each other, which needs threads that are scheduled one by one.
        ensure!(
            *architecture >= 70,
            Runtime,
            "{name} is sm_{architecture}, and ferrax needs sm_70."
        );
        ensure!(self.has_pools, Runtime, "{name} has no stream-ordered memory pools.");
        Nvrtc::load(driver_major, *architecture)
    }
}

pub(crate) fn count() -> Result<u32> {
    // SAFETY: the call writes the count.
    let count = unsafe { written(|count| driver!(cuDeviceGetCount(count))) }?;
    Ok((count as u32).min(MOST_GPUS as u32))
}

pub struct Survey {
    /// The newest CUDA that the driver supports.
    pub driver: (u32, u32),
    /// Each with the path of its NVRTC, or why it cannot be used.
    pub cards: Vec<(GpuCard, Result<PathBuf>)>,
}

/// Fails if there is no working driver.
pub fn survey() -> Result<Survey> {
    let driver = driver::start()?;
    let mut cards = Vec::new();
    for index in 0..count()? {
        let card = GpuCard::read(index)?;
        let compiler = card.compiler(driver.0).map(|nvrtc| nvrtc.path);
        cards.push((card, compiler));
    }
    Ok(Survey { driver, cards })
}

/// Apart from the survey, since cuBLAS is slow to load.
pub fn find_blas() -> Result<PathBuf> {
    crate::blas::find(driver::start()?.0).map(|library| library.path)
}
