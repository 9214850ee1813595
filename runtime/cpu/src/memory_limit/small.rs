//! Counting allocations that are too small and too frequent to take a lock for.
//!
//! They draw on a credit, and pay it back when they are freed. So the ledger hears only of growth,
//! and never of a loop that frees what it makes. A debt is refused before the next run, since
//! failing in the middle of one would lose the arrays that were donated to it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

use ferrax_ir::{Error, Result};

use crate::pool::admit_or_make_room;

/// The most credit, and what the ledger is asked for at a time.
const STEP: isize = 256 << 10;

/// Read and written in two steps, since an atomic addition would show in an eager operation. An
/// update that is lost to another thread moves the next check by one small array.
static CREDIT: AtomicIsize = AtomicIsize::new(STEP);
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Counts `bytes` against the limit, until they are given to [`refund`].
#[inline]
pub fn charge(bytes: usize) {
    CREDIT.store(CREDIT.load(Relaxed) - bytes as isize, Relaxed);
}

#[inline]
pub fn refund(bytes: usize) {
    CREDIT.store((CREDIT.load(Relaxed) + bytes as isize).min(STEP), Relaxed);
}

/// Fails if the debt is over `tolerated` bytes, and the limit has no room for it.
#[inline]
pub fn settle(tolerated: usize) -> Result<()> {
    let credit = CREDIT.load(Relaxed);
    if credit < -(tolerated as isize) { renew(credit.abs_diff(STEP)) } else { Ok(()) }
}

#[cold]
fn renew(bytes: usize) -> Result<()> {
    let fits = admit_or_make_room(bytes);
    // After a first refusal the reserve lends one step, so that the user can still look at arrays.
    if !WAS_REFUSED.swap(!fits, Relaxed) || fits {
        CREDIT.store(STEP, Relaxed);
    }
    if fits { Ok(()) } else { Err(Error::OutOfMemory { bytes }) }
}
