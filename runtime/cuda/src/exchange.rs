//! Sharing memory with libraries that run on other streams.

use std::any::Any;
use std::ptr::NonNull;

use cudarc::driver::sys::{CUevent_flags, CUpointer_attribute, CUstream};
use ferrax_ir::{Buffer, Result};

use crate::Gpu;
use crate::driver::{self, driver, written};

/// The default stream, as the driver, DLPack and the CUDA array interface all number it.
const LEGACY_STREAM: usize = 1;

/// The index of the GPU that has this address.
pub fn index_of_address(address: usize) -> Result<u32> {
    driver::start()?;
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    // SAFETY: the attribute is an `int`, and the driver refuses an address that it does not know.
    unsafe {
        written::<u32>(|index| {
            driver!(cuPointerGetAttribute(index.cast(), attribute, address as u64))
        })
    }
}

/// Makes `later` wait for what is on `earlier` now, without making the host wait.
unsafe fn order(earlier: CUstream, later: CUstream) -> Result<()> {
    let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
    // SAFETY: the caller vouches for the streams. An event may be destroyed while it is waited for.
    unsafe {
        let event = written(|event| driver!(cuEventCreate(event, flags)))?;
        let ordered = driver!(cuEventRecord(event, earlier))
            .and_then(|()| driver!(cuStreamWaitEvent(later, event, 0)));
        driver!(cuEventDestroy_v2(event)).and(ordered)
    }
}

/// Another library's use of an array. Dropping it orders ferrax's later work after that library's,
/// so it must be dropped before the array is.
pub struct StreamLoan {
    gpu: &'static Gpu,
    stream: Option<usize>,
}

impl Drop for StreamLoan {
    fn drop(&mut self) {
        // SAFETY: the default stream always exists. Any other may have been destroyed by now.
        let outcome = self.gpu.in_order(|own| unsafe {
            match self.stream {
                Some(LEGACY_STREAM) => order(LEGACY_STREAM as CUstream, own),
                _ => driver!(cuCtxSynchronize()),
            }
        });
        self.gpu.report_later(outcome);
    }
}

/// Keeps another library's memory until the kernels that read it have finished.
struct Borrowed {
    gpu: &'static Gpu,
    bytes: usize,
    _keeper: Box<dyn Any + Send + Sync>,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        self.gpu.pool.lose(self.bytes);
        // SAFETY: the stream lives for ever.
        self.gpu.report_later(
            self.gpu.in_order(|stream| unsafe { driver!(cuStreamSynchronize(stream)) }),
        );
    }
}

impl Gpu {
    fn report_later(&self, outcome: Result<()>) {
        if let Err(fault) = outcome {
            self.queue().fault = Some(fault);
        }
    }

    /// The number of the stream that all of ferrax's work on this GPU is ordered on.
    pub fn stream_number(&self) -> usize {
        self.stream.0 as usize
    }

    /// Lets another library read arrays: on `stream`, which is made to wait for them, or else once
    /// it has itself waited for [ferrax's stream](Self::stream_number).
    ///
    /// # Safety
    /// `stream` must be a live stream of this GPU.
    pub unsafe fn lend(&'static self, stream: Option<usize>) -> Result<StreamLoan> {
        self.in_order(|own| {
            // SAFETY: the caller vouches for the stream.
            stream.map_or(Ok(()), |other| unsafe { order(own, other as CUstream) })
        })?;
        Ok(StreamLoan { gpu: self, stream })
    }

    /// Makes ferrax's later work wait for what is on `stream` now.
    ///
    /// # Safety
    /// `stream` must be a live stream of this GPU.
    pub unsafe fn follow(&self, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        self.in_order(|own| unsafe { order(stream as CUstream, own) })
    }

    /// # Safety
    /// That of [`Buffer::foreign`].
    pub unsafe fn borrow(
        &'static self,
        address: NonNull<u8>,
        bytes: usize,
        keeper: Box<dyn Any + Send + Sync>,
    ) -> Buffer {
        self.pool.gain(bytes);
        let keeper = Box::new(Borrowed { gpu: self, bytes, _keeper: keeper });
        // SAFETY: the caller vouches for the memory.
        unsafe { Buffer::foreign(address, bytes, self.device(), keeper) }
    }
}
