//! Machine code for kernels, on the processors that have an emitter.
//!
//! An instruction set is a module with one function, from a kernel to an [`Image`].

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(test)]
mod tests;

use std::{mem, ptr};

use ferrax_compiler::kernel::{BufferId, Kernel};

/// Takes the table of pointers, the range and the scratch memory.
type EntryPoint = unsafe extern "C" fn(*const *mut u8, usize, usize, *mut u8);

/// Constants and instructions that work at any page boundary.
struct Image {
    bytes: Vec<u8>,
    /// Where the constants end.
    instructions: usize,
    entry: usize,
    scratch_bytes: usize,
    calls_library: bool,
}

/// Owns pages that were writable until they were filled, and are now only executable.
pub struct Emitted {
    pages: *mut libc::c_void,
    length: usize,
    entry: EntryPoint,
    pub scratch_bytes: usize,
    /// Whether some operation always leaves the emitted code.
    pub calls_library: bool,
}

// SAFETY: the pages never change, and only `drop` frees them.
unsafe impl Send for Emitted {}
// SAFETY: as above; the code keeps its state on the stack.
unsafe impl Sync for Emitted {}

pub fn has_emitter() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[cfg(target_arch = "x86_64")]
fn image(kernel: &Kernel, streamed: &[BufferId]) -> Option<Image> {
    has_emitter().then(|| avx2::image(kernel, streamed)).flatten()
}

#[cfg(not(target_arch = "x86_64"))]
fn image(_: &Kernel, _: &[BufferId]) -> Option<Image> {
    None
}

/// The machine code of a kernel as assembly, one instruction a line.
pub fn listing(kernel: &Kernel) -> String {
    #[cfg(target_arch = "x86_64")]
    let disassemble = avx2::disassemble;
    #[cfg(not(target_arch = "x86_64"))]
    let disassemble = |_| String::new();
    image(kernel, &[]).map(disassemble).unwrap_or_default()
}

impl Emitted {
    /// `None` if this processor has no emitter, or the system forbids new code.
    ///
    /// The `streamed` arguments are written past the caches; see [`crate::streaming`].
    pub fn new(kernel: &Kernel, streamed: &[BufferId]) -> Option<Self> {
        Self::load(image(kernel, streamed)?)
    }

    fn load(Image { bytes, entry, scratch_bytes, calls_library, .. }: Image) -> Option<Self> {
        let length = bytes.len();
        // SAFETY: the mapping is new and as long as the image, whose entry has the signature of `EntryPoint`.
        unsafe {
            let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let pages = libc::mmap(
                ptr::null_mut(),
                length,
                libc::PROT_READ | libc::PROT_WRITE,
                kind,
                -1,
                0,
            );
            if pages == libc::MAP_FAILED {
                return None;
            }
            pages.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), length);
            let entry = mem::transmute::<*mut libc::c_void, EntryPoint>(pages.byte_add(entry));
            let emitted = Self { pages, length, entry, scratch_bytes, calls_library };
            (libc::mprotect(pages, length, libc::PROT_READ | libc::PROT_EXEC) == 0)
                .then_some(emitted)
        }
    }

    /// # Safety
    /// `pointers` must be the kernel's arguments, and `scratch` must have `scratch_bytes`.
    #[inline]
    pub unsafe fn run(&self, pointers: &[*mut u8], start: usize, end: usize, scratch: *mut u8) {
        // SAFETY: the caller's promise is passed on.
        unsafe { (self.entry)(pointers.as_ptr(), start, end, scratch) }
    }
}

impl Drop for Emitted {
    fn drop(&mut self) {
        // SAFETY: `new` mapped these pages, and no call can outlive its borrow of `self`.
        unsafe { libc::munmap(self.pages, self.length) };
    }
}
