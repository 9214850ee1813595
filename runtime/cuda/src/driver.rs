//! Loading NVIDIA's driver, and checking what its calls return.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use cudarc::driver::sys::{self, CUcontext, CUresult};
use ferrax_ir::{Error, Result, bail, ensure};

/// Calls the driver, and turns any status but success into an error that names the call.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(crate) use driver;

pub fn check(call: &str, status: CUresult) -> Result<()> {
    if status as u32 == 0 { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
fn failure(call: &str, status: CUresult) -> Error {
    let mut text = std::ptr::null();
    // SAFETY: the driver leaves null or a static string.
    let text = unsafe {
        let _ = sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let fix = match status as u32 {
        2 => "\nFix: delete arrays that are no longer needed, or call release_memory().",
        3 => "\nFix: if this process was forked, start it with the \"spawn\" method instead.",
        100 => "\nFix: check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES shows it.",
        700..=719 => "\nFix: restart the process, since the GPU cannot be used again in this one.",
        _ => "",
    };
    let (text, number) = (text.to_string_lossy(), status as u32);
    Error::Runtime(format!("{call} failed with CUDA error {number}: {text}.{fix}"))
}

/// What `call` writes through the pointer that it is given.
///
/// # Safety
/// `call` must write a `T` whenever it succeeds.
pub unsafe fn written<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller vouches that it was written.
    Ok(unsafe { value.assume_init() })
}

/// Starts the driver, and returns the newest CUDA that it supports, as major and minor.
pub fn start() -> Result<(u32, u32)> {
    // SAFETY: this only tries to load the driver's library. cudarc would panic without it.
    if !unsafe { sys::is_culib_present() } {
        bail!(
            Runtime,
            "NVIDIA's driver (libcuda.so.1) was not found.\n\
             Fix: install it on a machine with an NVIDIA GPU, or use \"cpu\"."
        );
    }
    // SAFETY: every driver has this call, and it writes the version.
    let version = unsafe { written(|version| driver!(cuDriverGetVersion(version))) }? as u32;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    // Before 12 a driver lacks calls, and cudarc would panic at the first of them. Before 12.1 a
    // kernel has only 4 KiB of parameters, which a loop over 500 arrays exceeds.
    ensure!(
        (major, minor) >= (12, 1),
        Runtime,
        "NVIDIA's driver supports only CUDA {major}.{minor}, and ferrax needs 12.1.\n\
         Fix: install driver 530 or later."
    );
    // SAFETY: the flags must be 0.
    unsafe { driver!(cuInit(0)) }?;
    Ok((major, minor))
}

/// One of the driver's or cuBLAS's objects.
#[derive(Clone, Copy)]
pub struct DriverHandle<T>(pub T);

// SAFETY: a handle is a name that any thread may pass back to the library that gave it out.
unsafe impl<T> Send for DriverHandle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for DriverHandle<*mut T> {}

impl DriverHandle<CUcontext> {
    /// Runs `work` with this context current, and restores the one that another library had set.
    pub fn enter<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: primary contexts are retained for ever.
        unsafe { driver!(cuCtxPushCurrent_v2(self.0)) }?;
        let result = work();
        // SAFETY: it pops what was just pushed.
        let popped = unsafe { written(|context| driver!(cuCtxPopCurrent_v2(context))) };
        result.and_then(|value| popped.map(|_| value))
    }
}
