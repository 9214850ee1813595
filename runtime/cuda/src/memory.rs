//! Device memory: a stream-ordered pool of the driver's, with recently dropped blocks in front of it.
//!
//! Those blocks are handed out again lowest address first. That needs no call to the driver, and
//! gives a repeated Program the same addresses, which is what lets it be replayed as a graph.

use std::collections::BTreeSet;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::{
    self, CUdevice, CUmemPool_attribute as Attribute, CUmemoryPool, CUresult,
};
use ferrax_ir::{Error, Release, Result, UninitBuffer};

use crate::Gpu;
use crate::driver::{DriverHandle, check, driver, written};
use crate::gpu::MOST_GPUS;
use crate::queue::Queue;

/// Larger blocks, and more than this in all, go back to the driver's pool, which can split them.
const LARGEST_SPARE: usize = 128 << 20;
const MOST_SPARE: usize = 2 << 30;

pub struct DevicePool {
    handle: DriverHandle<CUmemoryPool>,
    in_use: AtomicUsize,
    peak: AtomicUsize,
}

/// Blocks by size and address.
#[derive(Default)]
pub struct Spare {
    blocks: BTreeSet<(usize, u64)>,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The bytes that arrays hold, other libraries' included.
    pub in_use: usize,
    pub peak: usize,
    /// The bytes that the pool has taken from the GPU, whether in use or not.
    pub reserved: usize,
    /// The bytes that no process has taken.
    pub free: usize,
}

/// Whole words, since a byte is updated atomically through the word that holds it.
fn block_size(bytes: usize) -> usize {
    bytes.clamp(1, usize::MAX - 3).next_multiple_of(4)
}

impl DevicePool {
    pub fn new(device: CUdevice) -> Result<Self> {
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: device,
            },
            win32SecurityAttributes: null_mut(),
            reserved: [0; 64],
        };
        // By default a pool gives up its free memory at every wait.
        let (threshold, mut kept) = (Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: the first call writes the pool, and the attribute is a 64-bit number.
        let handle = unsafe {
            let pool = written(|pool| driver!(cuMemPoolCreate(pool, &properties)))?;
            driver!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
            DriverHandle(pool)
        };
        Ok(Self { handle, in_use: AtomicUsize::new(0), peak: AtomicUsize::new(0) })
    }

    pub fn gain(&self, bytes: usize) {
        self.peak.fetch_max(self.in_use.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub fn lose(&self, bytes: usize) {
        self.in_use.fetch_sub(bytes, Relaxed);
    }
}

unsafe fn release<const INDEX: u32>(address: NonNull<u8>, bytes: usize) {
    if let Some(gpu) = Gpu::opened(INDEX) {
        gpu.pool.lose(bytes);
        gpu.recycle(address.as_ptr() as u64, block_size(bytes));
    }
}

/// A buffer tells its release function nothing but an address and a size.
#[rustfmt::skip]
const RELEASES: [Release; MOST_GPUS] = [
    release::<0>, release::<1>, release::<2>, release::<3>, release::<4>, release::<5>,
    release::<6>, release::<7>, release::<8>, release::<9>, release::<10>, release::<11>,
    release::<12>, release::<13>, release::<14>, release::<15>,
];

impl Gpu {
    pub(crate) fn buffer(&self, bytes: usize) -> Result<UninitBuffer> {
        let (size, mut queue) = (block_size(bytes), self.queue());
        let address = match queue.spare.blocks.range((size, 0)..=(size, u64::MAX)).next().copied() {
            Some(block) => {
                queue.spare.blocks.remove(&block);
                queue.spare.bytes -= size;
                block.1
            }
            None => self.context.enter(|| self.new_block(&mut queue, size))?,
        };
        let address = NonNull::new(address as *mut u8).ok_or(Error::OutOfMemory { bytes })?;
        self.pool.gain(bytes);
        // SAFETY: the block is ours until it is released, and whatever used it before comes earlier
        // on the stream. The driver aligns it to 256.
        Ok(unsafe {
            UninitBuffer::owned(address, bytes, self.device(), RELEASES[self.index as usize])
        })
    }

    pub(crate) fn new_block(&self, queue: &mut Queue, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the call writes the address. Commands that are still pending do not know it.
        let mut attempt = || unsafe {
            sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.pool.handle.0, self.stream.0)
        };
        let is_exhausted = |status| status == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        let mut status =
            if bytes > self.card.bytes { CUresult::CUDA_ERROR_OUT_OF_MEMORY } else { attempt() };
        if is_exhausted(status) && bytes <= self.card.bytes {
            self.trim(queue)?;
            status = attempt();
        }
        if is_exhausted(status) {
            return Err(Error::OutOfMemory { bytes });
        }
        check("cuMemAllocFromPoolAsync", status).map(|()| address)
    }

    fn recycle(&self, address: u64, size: usize) {
        let mut queue = self.queue();
        let mut surplus = BTreeSet::new();
        if size > LARGEST_SPARE {
            surplus.insert((size, address));
        } else {
            if queue.spare.bytes + size > MOST_SPARE.min(self.card.bytes / 8) {
                surplus = std::mem::take(&mut queue.spare).blocks;
            }
            queue.spare.blocks.insert((size, address));
            queue.spare.bytes += size;
        }
        if !surplus.is_empty() {
            queue.fault = self.context.enter(|| self.free(&mut queue, surplus)).err();
        }
    }

    fn free(&self, queue: &mut Queue, blocks: BTreeSet<(usize, u64)>) -> Result<()> {
        queue.flush()?;
        // SAFETY: nothing refers to these blocks, and all that used them is on the stream by now.
        blocks
            .into_iter()
            .try_for_each(|(_, address)| unsafe { driver!(cuMemFreeAsync(address, self.stream.0)) })
    }

    fn trim(&self, queue: &mut Queue) -> Result<()> {
        let blocks = std::mem::take(&mut queue.spare).blocks;
        self.free(queue, blocks)?;
        // SAFETY: both handles live for ever. The pool gives up only what it has seen freed.
        unsafe {
            driver!(cuStreamSynchronize(self.stream.0))?;
            queue.graphs.clear();
            driver!(cuMemPoolTrimTo(self.pool.handle.0, 0))
        }
    }

    /// Gives the memory that no array holds back to the GPU, for other libraries and processes.
    pub fn release_memory(&self) -> Result<()> {
        self.synchronize()?;
        self.context.enter(|| self.trim(&mut self.queue()))
    }

    pub fn bytes_in_use(&self) -> usize {
        self.pool.in_use.load(Relaxed)
    }

    pub fn usage(&self) -> Result<Usage> {
        let (attribute, mut total) = (Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0);
        // SAFETY: each call writes what its pointers have room for.
        let (reserved, free) = self.context.enter(|| unsafe {
            let reserved = written::<u64>(|bytes| {
                driver!(cuMemPoolGetAttribute(self.pool.handle.0, attribute, bytes.cast()))
            })?;
            Ok((reserved as usize, written(|free| driver!(cuMemGetInfo_v2(free, &mut total)))?))
        })?;
        Ok(Usage {
            in_use: self.bytes_in_use(),
            peak: self.pool.peak.load(Relaxed),
            reserved,
            free,
        })
    }
}
