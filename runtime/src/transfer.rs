//! Copying other libraries' memory into arrays.

use ferrax_ir::{DType, Device, Result, Strides, Type, Value};

use crate::{Phase, backend, host};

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
        _ => Phase::Transfer.time(|| host::unlocked(copy)),
    }
    Ok(Value::dense(ty, buffer))
}

/// A dense copy of a value on the host, made without compiling anything.
pub fn duplicate(value: &Value) -> Result<Value> {
    let item = value.ty().dtype.bytes() as isize;
    let strides: Strides = value.strides().iter().map(|stride| stride * item).collect();
    let source = HostView { address: value.address(), strides: &strides };
    // SAFETY: a value's elements all lie in its buffer.
    let mut copy = unsafe { upload(value.ty().clone(), &source) }?;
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
