//! Machine code for kernels, on the processors that have an emitter.

use crate::expand::Expanded;

type Entry = unsafe extern "C" fn(*const *mut u8, usize, usize, *mut u8);

pub struct Emitted {
    entry: Entry,
    pub scratch_bytes: usize,
    pub calls_library: bool,
}

impl Emitted {
    /// `None` if this processor has no emitter.
    pub fn new(_expanded: &Expanded) -> Option<Self> {
        None
    }

    /// # Safety
    /// `pointers` must be the kernel's arguments, and `scratch` must have `scratch_bytes`.
    #[inline]
    pub unsafe fn run(&self, pointers: &[*mut u8], start: usize, end: usize, scratch: *mut u8) {
        // SAFETY: the caller's promise is passed on.
        unsafe { (self.entry)(pointers.as_ptr(), start, end, scratch) }
    }
}
