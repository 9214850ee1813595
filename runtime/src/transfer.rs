//! Copying other libraries' memory into arrays, and arrays between devices.

use std::sync::Arc;

use ferrax_ir::{DType, Device, Result, Type, Value};

use crate::{Phase, backend, embedder, gpu, stats, synchronize};

/// Copies this large are timed, and let the host's other threads run.
const LONG_COPY: usize = 1 << 16;
const UNLOCKED_COPY: usize = 1 << 22;

/// Host memory, with any alignment.
pub struct HostView<'a> {
    pub address: *const u8,
    /// In bytes.
    pub strides: &'a [isize],
}

/// # Safety
/// `source` must be readable at every index of `ty`'s shape.
pub unsafe fn upload(ty: Type, source: &HostView<'_>) -> Result<Value> {
    ty.shape.check()?;
    let buffer = backend(Device::Cpu)?.allocate(ty.bytes())?;
    let copy = || {
        // SAFETY: the caller vouches for the source, and the new buffer holds `ty`.
        unsafe { gather(&ty, source, buffer.address()) };
        if ty.dtype == DType::Bool {
            // SAFETY: the buffer is not shared yet, and was just filled.
            let flags = unsafe { std::slice::from_raw_parts_mut(buffer.address(), ty.bytes()) };
            flags.iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
        }
    };
    match ty.bytes() {
        0 => {}
        1..LONG_COPY => copy(),
        LONG_COPY..UNLOCKED_COPY => Phase::Transfer.time(copy),
        _ => Phase::Transfer.time(|| embedder::unlocked(copy)),
    }
    // SAFETY: the copy has filled the buffer.
    Ok(Value::dense(ty, unsafe { buffer.assume_init() }))
}

/// The value where the host can read it: itself, or a copy with the same strides. Nothing is compiled.
#[inline]
pub fn to_host(value: Value) -> Result<Value> {
    match value.device() {
        Device::Cpu => Ok(value),
        Device::Cuda(index) => download(&value, index),
    }
}

fn download(value: &Value, index: u32) -> Result<Value> {
    let (before, bytes) = value.extent();
    let (gpu, buffer) = (gpu(index)?, backend(Device::Cpu)?.allocate(bytes)?);
    stats::uncharged(|| synchronize(value.device()))?;
    if bytes > 0 {
        // SAFETY: these bytes run from the value's lowest element to its highest.
        let copy = || unsafe { gpu.download(value.address().sub(before), buffer.address(), bytes) };
        Phase::Transfer.time(|| embedder::unlocked(copy))?;
    }
    // SAFETY: the copy has filled the buffer.
    let buffer = Arc::new(unsafe { buffer.assume_init() });
    Value::strided(value.ty().clone(), buffer, before, &value.strides())
}

/// The value itself if it is on `device`, or else a copy there that is not committed.
pub fn to_device(value: Value, device: Device) -> Result<Value> {
    if value.device() == device {
        return Ok(value);
    }
    let mut value = to_host(value)?;
    let Device::Cuda(index) = device else { return Ok(value) };
    // Another library's memory may be page-locked, and would then be read after it is let go.
    if value.layout().is_some() || value.buffer().is_foreign() {
        value = duplicate(&value)?;
    }
    let bytes = value.as_bytes().expect("a dense value on the host");
    let (gpu, buffer) = (gpu(index)?, backend(device)?.allocate(bytes.len())?);
    if !bytes.is_empty() {
        // SAFETY: the buffer is new and has this length, and the source is the runtime's own.
        let upload = || unsafe { gpu.upload(bytes, buffer.address()) };
        Phase::Transfer.time(|| embedder::unlocked(upload))?;
    }
    // SAFETY: the copy fills the buffer, ahead of anything else on the GPU's stream.
    Ok(Value::dense(value.ty().clone(), unsafe { buffer.assume_init() }))
}

fn duplicate_on_gpu(value: &Value, index: u32) -> Result<Value> {
    if value.layout().is_some() || value.ty().bytes() == 0 {
        return to_device(to_host(value.clone())?, value.device());
    }
    let buffer = backend(value.device())?.allocate(value.ty().bytes())?;
    // SAFETY: the value is dense, and the new buffer is as long.
    unsafe { gpu(index)?.copy(value.address(), buffer.address(), value.ty().bytes()) }?;
    // SAFETY: the copy fills the buffer, ahead of anything else on the GPU's stream.
    Ok(Value::dense(value.ty().clone(), unsafe { buffer.assume_init() }))
}

/// A dense copy of a value on its own device, made without compiling anything.
pub fn duplicate(value: &Value) -> Result<Value> {
    let strides = value.byte_strides();
    let source = HostView { address: value.address(), strides: &strides };
    let mut copy = match value.device() {
        // SAFETY: a value's elements all lie in its buffer.
        Device::Cpu => unsafe { upload(value.ty().clone(), &source) }?,
        Device::Cuda(index) => duplicate_on_gpu(value, index)?,
    };
    copy.committed = value.committed;
    Ok(copy)
}

/// Copies in the longest runs that are contiguous.
unsafe fn gather(ty: &Type, source: &HostView<'_>, mut target: *mut u8) {
    let (mut sizes, mut run) = (ty.shape.sizes(), ty.dtype.bytes());
    while let Some(&size) = sizes.last()
        && (size == 1 || source.strides[sizes.len() - 1] == run as isize)
    {
        run *= size;
        sizes.pop();
    }
    let (count, step) = sizes.pop().map_or((1, 0), |count| (count, source.strides[sizes.len()]));
    for row in 0..sizes.iter().product() {
        let axes = sizes.iter().zip(source.strides).rev();
        let (offset, _) = axes.fold((0, row), |(offset, rest): (isize, usize), (size, stride)| {
            (offset + (rest % size) as isize * stride, rest / size)
        });
        let mut copy_row = |run: usize| {
            for position in 0..count as isize {
                // SAFETY: each run is a part of the source, and the runs fill the target in turn.
                unsafe {
                    target.copy_from_nonoverlapping(
                        source.address.offset(offset + position * step),
                        run,
                    );
                    target = target.add(run);
                }
            }
        };
        // A constant length becomes a move, not a call.
        match run {
            4 => copy_row(4),
            8 => copy_row(8),
            _ => copy_row(run),
        }
    }
}
