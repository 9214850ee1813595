//! How much memory this process may take. Linux grants more, then kills whoever touches it, so the
//! pool asks here first.

mod small;
mod system;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrax_ir::{Error, Result};

use crate::fork::PerProcess;
pub use small::{charge, refund, settle};
pub use system::{Limit, process_bytes};

/// The system is asked again once this much has been granted: asking costs a twentieth of what
/// touching that much does.
const BETWEEN_CHECKS: usize = 16 << 20;
/// Left free, so that the host can report the error and carry on.
const LEAST_RESERVE: usize = 32 << 20;
const MOST_RESERVE: usize = 256 << 20;

/// The smallest of the limits, whatever is in use.
pub(crate) fn total() -> usize {
    system::limits().iter().map(|limit| limit.total).min().unwrap_or(usize::MAX)
}

/// Fails if the user set a limit that cannot be read.
pub fn check_setting() -> Result<()> {
    system::SETTING.as_ref().map(drop).map_err(|message| Error::Value(message.clone()))
}

/// The limit that arrays would meet first, and how much they may still take under it.
pub fn tightest() -> Limit {
    ledger().tightest()
}

/// Whether `bytes` more can be written without getting the process killed. If so, they are granted.
pub(crate) fn admit(bytes: usize) -> bool {
    let mut ledger = ledger();
    let spare = ledger.allowance.checked_sub(bytes);
    let spare = spare.or_else(|| ledger.tightest().free.checked_sub(bytes));
    ledger.allowance = spare.unwrap_or(0).min(BETWEEN_CHECKS);
    spare.is_some() || bytes <= LEAST_RESERVE / 2 && OVERDRAFTS.load(Relaxed) > 0
}

/// Whether [`admit`] would agree. Nothing is granted.
pub(crate) fn would_admit(bytes: usize) -> bool {
    let mut ledger = ledger();
    bytes <= ledger.allowance || {
        let free = ledger.tightest().free;
        ledger.allowance = free.min(BETWEEN_CHECKS);
        bytes <= free
    }
}

static OVERDRAFTS: AtomicUsize = AtomicUsize::new(0);

/// While one lives, small requests may draw on the reserve. It is for a run that must not fail, and
/// has made sure of room for all but its scratch memory.
pub(crate) struct Overdraft(());

impl Overdraft {
    pub fn new() -> Self {
        OVERDRAFTS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Overdraft {
    fn drop(&mut self) {
        OVERDRAFTS.fetch_sub(1, Relaxed);
    }
}

/// Notes a new mapping, which the system will not count until it is written.
pub(crate) fn promise(address: *mut u8, bytes: usize) {
    ledger().untouched.insert(address.addr(), bytes);
}

/// Call this before unmapping.
pub(crate) fn forget(address: *mut u8) {
    ledger().untouched.remove(&address.addr());
}

#[derive(Default)]
struct Ledger {
    /// What may be granted without asking the system.
    allowance: usize,
    /// The address and length of each mapping that was not all in memory when last looked at.
    untouched: BTreeMap<usize, usize>,
}

fn ledger() -> MutexGuard<'static, Ledger> {
    static LEDGER: PerProcess<Mutex<Ledger>> = PerProcess::new(|_| Mutex::default());
    LEDGER.get().lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ledger {
    fn tightest(&mut self) -> Limit {
        // A Program takes all its buffers before it writes any.
        let mut promised = 0;
        self.untouched.retain(|&address, &mut bytes| {
            let absent = absent_bytes(address, bytes);
            promised += absent;
            absent > 0
        });
        let for_arrays = |limit: Limit| {
            let reserve = (limit.total / 64).clamp(LEAST_RESERVE, MOST_RESERVE);
            Limit { free: limit.free.saturating_sub(promised + reserve), ..limit }
        };
        // Several may have nothing left, and the smallest is the one to name.
        let limits = system::limits().into_iter().map(for_arrays);
        limits.min_by_key(|limit| (limit.free, limit.total)).expect("the machine is a limit")
    }
}

/// How much of a mapping has no pages yet.
fn absent_bytes(address: usize, bytes: usize) -> usize {
    // SAFETY: `sysconf` only reads.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut present = vec![1_u8; bytes.div_ceil(page)];
    // SAFETY: the call reads no memory at `address`, and writes one byte for each page. If it
    // fails, all count as present.
    unsafe { libc::mincore(address as _, bytes, present.as_mut_ptr().cast()) };
    present.iter().filter(|&&flags| flags & 1 == 0).count() * page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_counts_as_promised_until_it_is_written() {
        let bytes = 37 << 20;
        let buffer = crate::pool::allocate(bytes).unwrap();
        let address = buffer.address().addr();
        tightest();
        assert!(ledger().untouched.contains_key(&address));
        assert_eq!(absent_bytes(address, bytes), bytes);
        // SAFETY: the buffer is this long, and is not shared.
        unsafe { buffer.address().write_bytes(1, bytes) };
        assert_eq!(absent_bytes(address, bytes), 0);
        tightest();
        assert!(!ledger().untouched.contains_key(&address));
    }
}
