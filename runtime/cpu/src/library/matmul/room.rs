//! Memory for packed operands, which each thread keeps between products.
//!
//! Memory from the pool may have been written last by another core, and taking its lines over costs
//! more than packing does.

use std::cell::Cell;
use std::mem::MaybeUninit;

use ferrax_ir::{Error, Result};

use super::micro::LINE_BYTES;

#[repr(align(64))]
struct Line {
    _bytes: [u8; LINE_BYTES],
}

#[derive(Default)]
struct Kept {
    lines: Vec<MaybeUninit<Line>>,
    label: u64,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Blocks of the operands, which a product's sizes bound.
    Blocks,
    /// A result that has yet to be transposed, or all of `b`.
    Whole,
}

thread_local! {
    static KEPT: [Cell<Kept>; 2] = Default::default();
}

/// It goes back to its thread when dropped. A product that starts meanwhile gets new memory.
pub struct Room {
    kept: Kept,
    purpose: Purpose,
}

impl Room {
    #[inline]
    pub fn take<T>(purpose: Purpose, count: usize) -> Result<Self> {
        let mut kept = KEPT.try_with(|kept| kept[purpose as usize].take()).unwrap_or_default();
        let bytes = count * size_of::<T>();
        if kept.lines.capacity() * LINE_BYTES < bytes {
            kept = Kept::default();
            let lines = bytes.div_ceil(LINE_BYTES).next_power_of_two();
            kept.lines.try_reserve_exact(lines).map_err(|_| Error::OutOfMemory { bytes })?;
        }
        Ok(Self { kept, purpose })
    }

    #[inline]
    pub fn start<T>(&mut self) -> *mut T {
        self.kept.lines.as_mut_ptr().cast()
    }

    /// Names the contents, and returns the name that they had. Zero is no name.
    pub fn relabel(&mut self, label: u64) -> u64 {
        std::mem::replace(&mut self.kept.label, label)
    }
}

impl Drop for Room {
    #[inline]
    fn drop(&mut self) {
        // A thread that is ending keeps nothing.
        _ = KEPT.try_with(|kept| kept[self.purpose as usize].set(std::mem::take(&mut self.kept)));
    }
}
