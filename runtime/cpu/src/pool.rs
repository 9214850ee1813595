//! Buffers that are reused, because faulting in fresh pages costs more than most kernels do.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use ferrax_ir::{Device, Error, Result, UninitBuffer, release_heap};

use crate::fork::PerProcess;
use crate::memory_limit;

/// Up to here `malloc` serves from a cache of its own, without a lock.
const LARGEST_ON_HEAP: usize = 1024;
/// A buffer's shared handle, and `malloc`'s headers.
const HANDLE_BYTES: usize = 96;
const CACHE_LINE: usize = 64;
/// From here blocks are mapped, so that freeing them really returns them.
const SMALLEST_MAPPED: usize = 128 << 10;
/// From here every class is a multiple of that, so blocks can be cut and joined.
const SMALLEST_CARVED: usize = SMALLEST_MAPPED * CLASSES_PER_DOUBLING;
const HUGE_PAGE: usize = 2 << 20;
const CLASSES_PER_DOUBLING: usize = 8;
const MOST_RESTING: usize = 4 << 30;
/// No more than this rests while the pool takes new memory, which bounds its share of the peak.
const MOST_RESTING_WHILE_GROWING: usize = 256 << 20;
/// This much may rest for ever, so that small programs never start the sweeper.
const UNSWEPT: usize = 8 << 20;
/// A block that rests through a whole period is given back.
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

/// New memory, aligned to a cache line unless it is tiny.
#[inline]
pub fn allocate(bytes: usize) -> Result<UninitBuffer> {
    if bytes <= LARGEST_ON_HEAP {
        memory_limit::charge(bytes + HANDLE_BYTES);
        // SAFETY: `release_small` frees the memory as a heap buffer does.
        return unsafe { UninitBuffer::heap_with(bytes, release_small) };
    }
    memory_limit::check_setting()?;
    let address = take(bytes).ok_or(Error::OutOfMemory { bytes })?;
    // SAFETY: the block is ours alone, large enough and aligned, and `release` takes it back.
    Ok(unsafe { UninitBuffer::owned(address, bytes, Device::Cpu, release) })
}

unsafe fn release_small(address: NonNull<u8>, bytes: usize) {
    memory_limit::refund(bytes + HANDLE_BYTES);
    // SAFETY: only buffers from `heap_with` have this function.
    unsafe { release_heap(address, bytes) }
}

/// The shelf for a request, and the size of the blocks on it.
fn class(bytes: usize) -> (usize, usize) {
    let doubling = (bytes - 1).ilog2() as usize;
    let shift = doubling - CLASSES_PER_DOUBLING.ilog2() as usize;
    let steps = ((bytes - 1) >> shift) + 1;
    (doubling * CLASSES_PER_DOUBLING + steps - CLASSES_PER_DOUBLING - 1, steps << shift)
}

fn take(bytes: usize) -> Option<NonNull<u8>> {
    let mut pool = lock();
    if bytes > pool.limit {
        return None;
    }
    let (shelf, size) = class(bytes);
    if let Some(resting) = pool.shelves[shelf].pop() {
        pool.resting -= size;
        pool.lent += size;
        return Some(resting.block.into_address());
    }
    if let Some(block) = pool.carve(size) {
        pool.lent += size;
        return Some(block.into_address());
    }
    let room = pool.limit.checked_sub(pool.lent + bytes)?;
    let evicted = pool.trim(room.min(MOST_RESTING_WHILE_GROWING));
    pool.lent += size;
    drop(pool);
    drop(evicted);
    // A class is up to an eighth larger than its request, but only pages that are written count.
    let fits = admit_or_make_room(bytes);
    let block = fits.then(|| Allocation::new(size)).flatten();
    if let Some(block) = block.as_ref().filter(|_| size >= SMALLEST_MAPPED) {
        memory_limit::promise(block.address.as_ptr(), bytes);
    }
    if block.is_none() {
        lock().lent -= size;
    }
    block.map(Allocation::into_address)
}

pub(crate) fn admit_or_make_room(bytes: usize) -> bool {
    memory_limit::admit(bytes) || {
        release_resting();
        memory_limit::admit(bytes)
    }
}

/// Whether arrays of so many more bytes would be granted now.
pub fn has_room(bytes: usize) -> bool {
    bytes == 0 || memory_limit::would_admit(bytes.saturating_sub(resting_bytes()))
}

/// The memory that no array uses, and that is kept for the next.
pub fn resting_bytes() -> usize {
    lock().resting
}

/// Gives all of that back to the system.
pub fn release_resting() {
    let evicted = lock().trim(0);
    drop(evicted);
    // Small blocks go back to `malloc`, which would keep them.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this only returns free pages.
    unsafe {
        libc::malloc_trim(0);
    }
}

unsafe fn release(address: NonNull<u8>, bytes: usize) {
    let (shelf, size) = class(bytes);
    let mut pool = lock();
    pool.lent = pool.lent.saturating_sub(size);
    pool.resting += size;
    let since = pool.sweeps;
    pool.shelves[shelf].push(Resting { block: Allocation { address, size }, since });
    if pool.resting > UNSWEPT {
        let bound = MOST_RESTING.min(pool.limit / 8);
        let evicted = pool.trim(bound);
        let has_sweeper = mem::replace(&mut pool.has_sweeper, true);
        drop(pool);
        drop(evicted);
        if !has_sweeper && thread::Builder::new().name("ferrax-pool".into()).spawn(sweep).is_err() {
            lock().has_sweeper = false;
        }
    }
}

/// Runs while there is something to give back, then ends.
fn sweep() {
    loop {
        thread::sleep(SWEEP_PERIOD);
        let mut pool = lock();
        let stale = pool.sweep();
        let done = pool.resting <= UNSWEPT;
        pool.has_sweeper = !done;
        drop(pool);
        drop(stale);
        if done {
            return;
        }
    }
}

static POOL: PerProcess<Mutex<HostPool>> = PerProcess::new(|parent| {
    let mut pool = HostPool::new(memory_limit::total());
    if let Some(mut parent) = parent.and_then(|parent| parent.try_lock().ok()) {
        pool.lent = parent.lent;
        parent.trim(0);
    }
    Mutex::new(pool)
});

fn lock() -> MutexGuard<'static, HostPool> {
    POOL.get().lock().unwrap_or_else(PoisonError::into_inner)
}

struct Resting {
    block: Allocation,
    /// The count of sweeps when it came back.
    since: u64,
}

struct HostPool {
    /// By class, oldest first.
    shelves: Vec<Vec<Resting>>,
    resting: usize,
    lent: usize,
    limit: usize,
    sweeps: u64,
    has_sweeper: bool,
}

impl HostPool {
    fn new(limit: usize) -> Self {
        let shelves =
            (0..usize::BITS as usize * CLASSES_PER_DOUBLING).map(|_| Vec::new()).collect();
        let limit = limit.min(isize::MAX as usize / 2);
        Self { shelves, resting: 0, lent: 0, limit, sweeps: 0, has_sweeper: false }
    }

    /// Makes a block of `size` from the shortest run of neighbouring ones that is long enough, and
    /// shelves what is left. So the layers of a network share memory, whatever their sizes.
    fn carve(&mut self, size: usize) -> Option<Allocation> {
        if size < SMALLEST_CARVED || self.resting < size {
            return None;
        }
        let mapped = self.shelves[class(SMALLEST_MAPPED).0..].iter().flatten();
        let mut spans: Vec<(usize, usize)> = mapped
            .map(|resting| (resting.block.address.addr().get(), resting.block.size))
            .filter(|span| span.1.is_multiple_of(SMALLEST_MAPPED))
            .collect();
        spans.sort_unstable();
        let length = |run: &[(usize, usize)]| run.iter().map(|span| span.1).sum::<usize>();
        let runs = spans.chunk_by(|a, b| a.0 + a.1 == b.0).filter(|run| length(run) >= size);
        let run = runs.min_by_key(|run| length(run))?;

        let (mut start, mut joined, mut since) = (None, 0, 0);
        for &(address, bytes) in run.iter().take_while(|span| span.0 < run[0].0 + size) {
            let shelf = &mut self.shelves[class(bytes).0];
            let at =
                shelf.iter().rposition(|resting| resting.block.address.addr().get() == address);
            let resting = shelf.remove(at.expect("the span came from this shelf"));
            let address = resting.block.into_address();
            memory_limit::forget(address.as_ptr());
            (start, joined, since) = (start.or(Some(address)), joined + bytes, resting.since);
        }
        let start = start?;
        while joined > size {
            // The largest class that fits, which has the four leading bits.
            let dropped = (joined - size).ilog2() - CLASSES_PER_DOUBLING.ilog2();
            let piece = (joined - size) >> dropped << dropped;
            joined -= piece;
            // SAFETY: the piece lies in the last block that was taken.
            let block = Allocation { address: unsafe { start.add(joined) }, size: piece };
            let shelf = &mut self.shelves[class(piece).0];
            let at = shelf.partition_point(|resting| resting.since <= since);
            shelf.insert(at, Resting { block, since });
        }
        self.resting -= size;
        Some(Allocation { address: start, size })
    }

    /// Removes blocks, largest first, for the caller to drop outside the lock.
    fn trim(&mut self, bound: usize) -> Vec<Resting> {
        let mut evicted = Vec::new();
        let mut shelves = self.shelves.iter_mut().rev();
        while self.resting > bound
            && let Some(shelf) = shelves.next()
        {
            while self.resting > bound
                && let Some(resting) = shelf.pop()
            {
                self.resting -= resting.block.size;
                evicted.push(resting);
            }
        }
        evicted
    }

    /// Removes the blocks that were already resting at the last sweep.
    fn sweep(&mut self) -> Vec<Resting> {
        let mut stale = Vec::new();
        for shelf in &mut self.shelves {
            let count = shelf.partition_point(|resting| resting.since < self.sweeps);
            stale.extend(shelf.drain(..count));
        }
        self.resting -= stale.iter().map(|resting| resting.block.size).sum::<usize>();
        self.sweeps += 1;
        stale
    }
}

/// Owns memory from the system, and frees it when dropped.
struct Allocation {
    address: NonNull<u8>,
    size: usize,
}

// SAFETY: a block is the only owner of its memory.
unsafe impl Send for Allocation {}

impl Allocation {
    fn new(size: usize) -> Option<Self> {
        let address = if size < SMALLEST_MAPPED {
            // SAFETY: the size is not zero.
            unsafe { alloc::alloc(Layout::from_size_align(size, CACHE_LINE).ok()?) }
        } else {
            map(size)?
        };
        Some(Self { address: NonNull::new(address)?, size })
    }

    fn into_address(self) -> NonNull<u8> {
        mem::ManuallyDrop::new(self).address
    }
}

/// Large mappings start on a huge page.
fn map(size: usize) -> Option<*mut u8> {
    let slack = if size >= HUGE_PAGE { HUGE_PAGE } else { 0 };
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and only its own unused ends are unmapped.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), size + slack, access, kind, -1, 0);
        if start == libc::MAP_FAILED {
            return None;
        }
        if slack == 0 {
            return Some(start.cast());
        }
        let head = start.addr().wrapping_neg() % HUGE_PAGE;
        let aligned = start.byte_add(head);
        if head > 0 {
            libc::munmap(start, head);
        }
        libc::munmap(aligned.byte_add(size), slack - head);
        #[cfg(target_os = "linux")]
        libc::madvise(aligned, size, libc::MADV_HUGEPAGE);
        Some(aligned.cast())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new` got this memory in the same way. Mappings can be freed in any whole pages.
        unsafe {
            if self.size < SMALLEST_MAPPED {
                alloc::dealloc(
                    self.address.as_ptr(),
                    Layout::from_size_align_unchecked(self.size, CACHE_LINE),
                );
            } else {
                memory_limit::forget(self.address.as_ptr());
                libc::munmap(self.address.as_ptr().cast(), self.size);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_fit_their_requests_and_waste_little() {
        let mut last = class(LARGEST_ON_HEAP + 1);
        for bytes in LARGEST_ON_HEAP + 1..300_000 {
            let (shelf, size) = class(bytes);
            assert!(bytes <= size && size <= bytes + bytes / CLASSES_PER_DOUBLING);
            assert_eq!(shelf == last.0, size == last.1);
            last = (shelf, size);
        }
    }

    #[test]
    fn a_freed_buffer_is_reused() {
        let bytes = 23 << 20;
        let first = allocate(bytes).unwrap();
        assert_eq!(first.address().addr() % HUGE_PAGE, 0);
        // SAFETY: both buffers have this length. A fresh mapping would read as zero.
        unsafe {
            first.address().add(bytes - 1).write(7);
            drop(first);
            assert_eq!(allocate(bytes).unwrap().address().add(bytes - 1).read(), 7);
        }
    }

    #[test]
    fn more_than_the_machine_has_is_refused() {
        for bytes in [memory_limit::total() + 1, usize::MAX] {
            assert!(matches!(allocate(bytes), Err(Error::OutOfMemory { .. })));
        }
    }

    #[test]
    fn resting_blocks_are_cut_and_joined() {
        let (mut pool, size) = (HostPool::new(1 << 30), 16 << 20);
        let rest = |pool: &mut HostPool, block: Allocation| {
            pool.resting += block.size;
            pool.shelves[class(block.size).0].push(Resting { block, since: 0 });
        };
        let block = Allocation::new(size).unwrap();
        let address = block.address;
        rest(&mut pool, block);
        let parts = [9 << 17, 5 << 20, 7 << 20].map(|size| pool.carve(size).unwrap());
        let mut spans = parts.each_ref().map(|part| (part.address.addr().get(), part.size));
        spans.sort_unstable();
        assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
        assert!(pool.carve(3 << 20).is_none());
        parts.into_iter().for_each(|part| rest(&mut pool, part));
        assert_eq!((pool.carve(size).unwrap().address, pool.resting), (address, 0));
    }

    #[test]
    fn resting_blocks_are_trimmed_and_swept() {
        let mut pool = HostPool::new(1 << 30);
        for size in [4096, 4096, 1 << 20] {
            pool.shelves[class(size).0]
                .push(Resting { block: Allocation::new(size).unwrap(), since: 0 });
            pool.resting += size;
        }
        assert_eq!((pool.trim(10_000).len(), pool.resting), (1, 8192));
        assert!(pool.sweep().is_empty());
        assert_eq!((pool.sweep().len(), pool.resting), (2, 0));
    }
}
