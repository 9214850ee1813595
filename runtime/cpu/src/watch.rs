//! One thread's part in one run: its floating-point mode, and the clock that lets it be stopped.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferrax_ir::Result;
use ferrax_ir::backend::Session;
use ferrax_ir::observe::Observer;

/// Soon enough for Stop to feel immediate. A poll may have to take Python's lock.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// Scalar operations between readings of the clock: from microseconds to a few milliseconds.
pub(crate) const WORK_PER_READING: u64 = 1 << 19;

/// While one lives, its thread flushes subnormals to zero.
pub struct RunWatch<'a> {
    pub(crate) session: &'a dyn Session,
    pub observer: Option<&'a dyn Observer>,
    budget: Cell<u64>,
    /// Unset until the first reading, so that short runs never read the clock.
    last_poll: Cell<Option<Instant>>,
    callers_mode: mode::Mode,
}

impl<'a> RunWatch<'a> {
    #[inline]
    pub fn new(session: &'a dyn Session) -> Self {
        let callers_mode = mode::get();
        mode::set(mode::KERNEL);
        Self {
            session,
            observer: session.observer(),
            budget: Cell::new(WORK_PER_READING),
            last_poll: Cell::new(None),
            callers_mode,
        }
    }

    /// Counts scalar operations, and polls the session when it is time to.
    #[inline]
    pub fn spend(&self, work: u64) -> Result<()> {
        match self.budget.get().checked_sub(work) {
            Some(left) => {
                self.budget.set(left);
                Ok(())
            }
            None => self.read_clock(),
        }
    }

    /// Runs `code`, which is given a way to spend, with subnormals kept. `outside` would not do: a
    /// worker inherits the kernels' mode from the thread that starts it.
    pub(crate) fn with_subnormals<T>(
        &self,
        code: impl FnOnce(&dyn Fn(u64) -> Result<()>) -> T,
    ) -> T {
        mode::set(mode::PLAIN);
        let result = code(&|work| {
            let may_poll = work > self.budget.get();
            let result = self.spend(work);
            if may_poll {
                mode::set(mode::PLAIN);
            }
            result
        });
        mode::set(mode::KERNEL);
        result
    }

    #[cold]
    pub(crate) fn read_clock(&self) -> Result<()> {
        self.budget.set(WORK_PER_READING);
        let now = Instant::now();
        match self.last_poll.get() {
            Some(last) if now - last < POLL_PERIOD => {}
            Some(_) => {
                self.outside(|| self.session.poll())?;
                self.last_poll.set(Some(Instant::now()));
            }
            None => self.last_poll.set(Some(now)),
        }
        Ok(())
    }

    /// Runs the caller's code in the caller's floating-point mode.
    pub fn outside<T>(&self, callers_code: impl FnOnce() -> T) -> T {
        mode::set(self.callers_mode);
        let result = callers_code();
        mode::set(mode::KERNEL);
        result
    }
}

impl Drop for RunWatch<'_> {
    #[inline]
    fn drop(&mut self) {
        mode::set(self.callers_mode);
    }
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    pub type Mode = u32;
    /// Flush to zero, subnormal operands are zero, round to nearest, no traps.
    pub const KERNEL: Mode = 0x9fc0;
    pub const PLAIN: Mode = 0x1f80;

    #[inline]
    pub fn get() -> Mode {
        let mut mode = 0;
        // SAFETY: writes four bytes to `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
        mode
    }

    #[inline]
    pub fn set(mode: Mode) {
        // SAFETY: the mode is one of ours or came from `get`, so no reserved bit is set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    pub type Mode = u64;
    /// Flush to zero, round to nearest, no traps.
    pub const KERNEL: Mode = 1 << 24;
    pub const PLAIN: Mode = 0;

    #[inline]
    pub fn get() -> Mode {
        let mode;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode
    }

    #[inline]
    pub fn set(mode: Mode) {
        // SAFETY: the mode is one of ours or came from `get`, so no reserved bit is set.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// Other processors keep their subnormals.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub type Mode = u8;
    pub const KERNEL: Mode = 0;
    pub const PLAIN: Mode = 0;

    pub fn get() -> Mode {
        KERNEL
    }

    pub fn set(_: Mode) {}
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::hint::black_box;

    use crate::testing::watch;

    #[test]
    fn subnormals_are_flushed_only_inside() {
        let flushes = || black_box(black_box(f32::MIN_POSITIVE) / 4.0).to_bits() == 0;
        let watch = watch();
        assert!(flushes());
        assert!(!watch.outside(flushes));
        assert!(flushes());
        drop(watch);
        assert!(!flushes());
    }
}
