//! Memory on a device, and the count of how much of it is alive.

use std::alloc::{self, Layout};
use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    Cpu,
    Cuda(u32),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu:0"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The bytes held by all buffers. Memory resting in a pool does not count.
pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Ordering::Relaxed)
}

/// Gives memory back to the allocator that it came from: the address and the bytes asked for.
pub type Release = unsafe fn(NonNull<u8>, usize);

enum Owner {
    Runtime(Release),
    /// Another library's memory, kept alive by this object and never written.
    Foreign {
        _keeper: Box<dyn Any + Send + Sync>,
    },
}

/// Memory whose bytes are initialised by the time that anything reads them.
pub struct Buffer {
    address: NonNull<u8>,
    bytes: usize,
    device: Device,
    owner: Owner,
}

// SAFETY: a buffer owns its memory or holds its keeper, and is written only while nothing shares it.
unsafe impl Send for Buffer {}
// SAFETY: as above; shared buffers are only read.
unsafe impl Sync for Buffer {}

/// Enough for every dtype, and no more than `malloc` gives without extra work.
const HEAP_ALIGNMENT: usize = 16;

fn heap_layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), HEAP_ALIGNMENT).ok()
}

/// # Safety
/// The memory must be that of a heap buffer of this size, which is being dropped.
#[inline]
pub unsafe fn release_heap(address: NonNull<u8>, bytes: usize) {
    if let Some(layout) = heap_layout(bytes) {
        // SAFETY: `UninitBuffer::heap_with` allocated this address with this layout.
        unsafe { alloc::dealloc(address.as_ptr(), layout) }
    }
}

/// New memory. No [`Value`](crate::Value) can show it until someone vouches for its contents.
///
/// ```
/// # use ferrax_ir::{DType, Shape, Type, UninitBuffer, Value};
/// let (ty, buffer) = (Type::new(DType::U8, Shape::of(&[2])), UninitBuffer::heap(2)?);
/// // SAFETY: the buffer has two bytes, and both are written.
/// let buffer = unsafe {
///     buffer.address().write_bytes(7, 2);
///     buffer.assume_init()
/// };
/// assert_eq!(Value::dense(ty, buffer).as_bytes(), Some(&[7, 7][..]));
/// # Ok::<(), ferrax_ir::Error>(())
/// ```
///
/// ```compile_fail,E0277
/// # use ferrax_ir::{DType, Shape, Type, UninitBuffer, Value};
/// let (ty, buffer) = (Type::new(DType::U8, Shape::of(&[2])), UninitBuffer::heap(2)?);
/// assert_eq!(Value::dense(ty, buffer).as_bytes(), Some(&[7, 7][..]));
/// # Ok::<(), ferrax_ir::Error>(())
/// ```
pub struct UninitBuffer(Buffer);

impl UninitBuffer {
    /// Host memory from the global allocator, for small arrays.
    pub fn heap(bytes: usize) -> Result<Self> {
        // SAFETY: that is the very function.
        unsafe { Self::heap_with(bytes, release_heap) }
    }

    /// The same, for an owner that wants to know when it is freed.
    ///
    /// # Safety
    /// `release` must free the memory by [`release_heap`], if at all.
    pub unsafe fn heap_with(bytes: usize, release: Release) -> Result<Self> {
        // SAFETY: the layout's size is never zero.
        let address =
            heap_layout(bytes).and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }));
        let address = address.ok_or(Error::OutOfMemory { bytes })?;
        // SAFETY: the memory was just allocated, with the layout that `release_heap` frees.
        Ok(unsafe { Self::owned(address, bytes, Device::Cpu, release) })
    }

    /// # Safety
    /// `address` must be valid for reading and writing `bytes` on `device`, aligned to 16, and
    /// used by nothing else until `release` is called with it.
    pub unsafe fn owned(
        address: NonNull<u8>,
        bytes: usize,
        device: Device,
        release: Release,
    ) -> Self {
        Self(Buffer::counted(address, bytes, device, Owner::Runtime(release)))
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        self.0.address()
    }

    /// # Safety
    /// Every byte must have been written, or must be before safe code can read it.
    #[inline]
    pub unsafe fn assume_init(self) -> Buffer {
        self.0
    }

    /// For an array with no elements.
    ///
    /// # Panics
    /// If the buffer has any bytes.
    pub fn into_empty(self) -> Buffer {
        assert_eq!(self.0.bytes, 0, "a buffer was taken for empty");
        self.0
    }
}

impl Buffer {
    /// # Safety
    /// `address` must be valid for reading `bytes` initialised bytes on `device` while `keeper` lives,
    /// and aligned for the scalars that it holds.
    pub unsafe fn foreign(
        address: NonNull<u8>,
        bytes: usize,
        device: Device,
        keeper: Box<dyn Any + Send + Sync>,
    ) -> Self {
        Self::counted(address, bytes, device, Owner::Foreign { _keeper: keeper })
    }

    fn counted(address: NonNull<u8>, bytes: usize, device: Device, owner: Owner) -> Self {
        LIVE_BYTES.fetch_add(bytes, Ordering::Relaxed);
        Self { address, bytes, device, owner }
    }

    pub fn address(&self) -> *mut u8 {
        self.address.as_ptr()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.owner, Owner::Foreign { .. })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        LIVE_BYTES.fetch_sub(self.bytes, Ordering::Relaxed);
        if let Owner::Runtime(release) = self.owner {
            // SAFETY: `owned` was promised that this function frees this memory, and it runs once.
            unsafe { release(self.address, self.bytes) }
        }
    }
}
