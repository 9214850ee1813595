//! One GPU: its context, the stream that all work is ordered on, and copies to and from it.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::driver::sys::{CUcontext, CUstream, CUstream_flags};
use ferrax_ir::{Device, Error, Result, ensure};

use crate::driver::{self, DriverHandle, driver, written};
use crate::memory::DevicePool;
use crate::modules::Modules;
use crate::queue::Queue;
use crate::survey::{self, GpuCard};

pub(crate) const MOST_GPUS: usize = 16;

static OPEN: [OnceLock<Gpu>; MOST_GPUS] = [const { OnceLock::new() }; MOST_GPUS];

/// Called about every 20 ms of a wait. An error ends the wait, and is returned from it.
pub type Poll = fn() -> Result<()>;

pub struct Gpu {
    pub(crate) index: u32,
    pub(crate) card: GpuCard,
    pub(crate) driver_major: u32,
    pub(crate) context: DriverHandle<CUcontext>,
    pub(crate) stream: DriverHandle<CUstream>,
    pub(crate) pool: DevicePool,
    pub(crate) modules: Modules,
    pub(crate) poll: Poll,
    queue: Mutex<Queue>,
}

impl Gpu {
    /// The GPU with this index, which stays open. A failure is not remembered, so that a library
    /// can be installed and the call made again.
    pub fn open(index: u32, poll: Poll) -> Result<&'static Self> {
        static OPENING: Mutex<()> = Mutex::new(());
        if let Some(gpu) = Self::opened(index) {
            return Ok(gpu);
        }
        let _alone = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
        Self::opened(index).map(Ok).unwrap_or_else(|| match Self::new(index, poll) {
            Ok(gpu) => Ok(OPEN[index as usize].get_or_init(|| gpu)),
            Err(cause) => {
                Err(Error::Runtime(format!("the device cuda:{index} is not available: {cause}")))
            }
        })
    }

    pub fn opened(index: u32) -> Option<&'static Self> {
        OPEN.get(index as usize)?.get()
    }

    pub fn all_opened() -> impl Iterator<Item = &'static Self> {
        OPEN.iter().filter_map(OnceLock::get)
    }

    fn new(index: u32, poll: Poll) -> Result<Self> {
        let ((driver_major, _), count) = (driver::start()?, survey::count()?);
        ensure!(
            index < count,
            Runtime,
            "the number of GPUs is {count}.\nFix: use one of devices(\"gpu\")."
        );
        let card = GpuCard::read(index)?;
        let modules = Modules::new(card.compiler(driver_major)?);
        // SAFETY: the call writes the context. It is the one that CuPy and PyTorch use too.
        let context = DriverHandle(unsafe {
            written(|context| driver!(cuDevicePrimaryCtxRetain(context, card.device)))
        }?);
        context.enter(|| {
            let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            let new_stream = || {
                // SAFETY: the call writes the stream.
                unsafe { written(|stream| driver!(cuStreamCreate(stream, flags))) }
                    .map(DriverHandle)
            };
            let stream = new_stream()?;
            let (queue, pool) =
                (Mutex::new(Queue::new(stream, new_stream()?)), DevicePool::new(card.device)?);
            Ok(Self { index, card, driver_major, context, stream, pool, modules, poll, queue })
        })
    }

    pub fn device(&self) -> Device {
        Device::Cuda(self.index)
    }

    pub fn card(&self) -> &GpuCard {
        &self.card
    }

    pub(crate) fn forever(&self) -> &'static Self {
        Self::opened(self.index).expect("a GPU is only seen once it is open")
    }

    /// No buffer may be dropped, and no host code run, under this lock.
    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on the stream, after everything that has been submitted, and with no lock held.
    pub(crate) fn in_order<T>(&self, work: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.context.enter(|| {
            self.queue().flush()?;
            work(self.stream.0)
        })
    }

    /// Queues a copy of pageable memory, which the driver has read by the time that it returns.
    ///
    /// # Safety
    /// `to` must have room on this GPU, and `from` must not be page-locked.
    pub unsafe fn upload(&self, from: &[u8], to: *mut u8) -> Result<()> {
        // SAFETY: the caller vouches for both ends.
        self.in_order(|stream| unsafe {
            driver!(cuMemcpyHtoDAsync_v2(to as u64, from.as_ptr().cast(), from.len(), stream))
        })
    }

    /// Waits for the copy. Call [`synchronize`](Self::synchronize) first, for a wait that can be stopped.
    ///
    /// # Safety
    /// `from` must be readable on this GPU, and `to` writable on the host, for `bytes`.
    pub unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ends.
        self.in_order(|stream| unsafe {
            driver!(cuMemcpyDtoHAsync_v2(to.cast(), from as u64, bytes, stream))?;
            driver!(cuStreamSynchronize(stream))
        })
    }

    /// # Safety
    /// That of [`std::ptr::copy_nonoverlapping`], on this GPU.
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ends.
        self.in_order(|stream| unsafe {
            driver!(cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, stream))
        })
    }
}
