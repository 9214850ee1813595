//! From bytes in a file to a Value, without a second copy.

use std::io::Read;

use ferrax_ir::host::Host;
use ferrax_ir::{DType, MAX_RANK, Shape, Type, Value};

use crate::Cause;
use crate::error::{invalid, require};

/// Bytes between polls: a multiple of every element's size, and small enough to stay in cache.
pub(crate) const CHUNK: usize = 1 << 20;

/// The type of an array that a file declares, if an array can have it.
pub(crate) fn declared_type(dtype: DType, sizes: &[usize]) -> Result<Type, Cause> {
    require!(sizes.len() <= MAX_RANK, "it has {} axes, and the limit is {MAX_RANK}.", sizes.len());
    let fits = sizes.iter().all(|&size| i64::try_from(size).is_ok());
    let shape = fits.then(|| Shape::of(sizes)).filter(|shape| shape.check().is_ok());
    Ok(Type::new(dtype, shape.ok_or_else(|| invalid!("its shape {sizes:?} is too large."))?))
}

/// A new dense array, whose bytes `fill` writes in order, [`CHUNK`] at a time.
pub(crate) fn build(
    ty: Type,
    host: &dyn Host,
    mut fill: impl FnMut(&mut [u8]) -> Result<(), Cause>,
) -> Result<Value, Cause> {
    let bytes = ty.bytes();
    let buffer = host.allocate(bytes)?;
    for start in (0..bytes).step_by(CHUNK) {
        host.poll()?;
        let length = CHUNK.min(bytes - start);
        // SAFETY: the range lies inside a buffer that nothing else has, and is initialised first.
        fill(unsafe {
            let address = buffer.address().add(start);
            address.write_bytes(0, length);
            std::slice::from_raw_parts_mut(address, length)
        })?;
    }
    // SAFETY: the chunks cover the buffer.
    Ok(Value::dense(ty, unsafe { buffer.assume_init() }))
}

/// Reads row-major elements. The caller has checked that `source` can hold that many.
pub(crate) fn read(
    source: &mut dyn Read,
    ty: Type,
    big_endian: bool,
    host: &dyn Host,
) -> Result<Value, Cause> {
    let dtype = ty.dtype;
    build(ty, host, |chunk| {
        source.read_exact(chunk)?;
        if dtype == DType::Bool {
            // Any other byte means true to NumPy, but kernels count on 0 or 1.
            chunk.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        } else if big_endian {
            chunk.chunks_exact_mut(dtype.parts().0.bytes()).for_each(<[u8]>::reverse);
        }
        Ok(())
    })
}
