//! A concrete array: a typed, strided view of a shared buffer.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::placement::Placement;
use crate::{Buffer, Device, Literal, Number, Result, Type, UninitBuffer, ensure};

/// Steps between neighbours along each axis, in elements.
pub type Strides = SmallVec<[isize; 6]>;

/// How a value lies in its buffer: `None` for dense row-major order.
pub type Layout = Option<Arc<[isize]>>;

pub fn row_major(sizes: &[usize]) -> Strides {
    let mut strides = Strides::from_elem(1, sizes.len());
    for axis in (1..sizes.len()).rev() {
        strides[axis - 1] = strides[axis] * sizes[axis].max(1) as isize;
    }
    strides
}

/// The bytes that an array with these strides spans: how many lie before the element whose indices
/// are all zero, and how many in all. `None` if no memory is that large.
#[inline]
pub fn extent(ty: &Type, strides: &[isize]) -> Option<(usize, usize)> {
    let item = ty.dtype.bytes();
    let (mut before, mut all) = (0usize, item);
    if ty.bytes() == 0 {
        return Some((0, 0));
    }
    for (size, stride) in ty.shape.iter().zip(strides) {
        let reach = ((size.fixed()? - 1) * item).checked_mul(stride.unsigned_abs())?;
        all = all.checked_add(reach)?;
        before += if *stride < 0 { reach } else { 0 };
    }
    Some((before, all))
}

/// Whether scalars at `address` lie at multiples of their size, as kernels need them to.
#[inline]
fn is_aligned(ty: &Type, address: *mut u8) -> bool {
    // Sixteen suits every dtype, and is what all but other libraries' buffers have.
    let address = address.addr();
    address.is_multiple_of(16)
        || ty.bytes() == 0
        || address.is_multiple_of(ty.dtype.parts().0.bytes())
}

/// Invariant: every element lies inside the buffer, and is aligned. The constructors check it.
#[derive(Clone)]
pub struct Value {
    ty: Type,
    buffer: Arc<Buffer>,
    /// In bytes, to the element whose indices are all zero.
    offset: usize,
    layout: Layout,
    /// Placed on its device by request, so that work follows it there.
    pub committed: bool,
    /// Known to be an array of the user's, and not a number in their code. Only a jaxpr cares.
    pub is_held: bool,
}

impl Value {
    /// A row-major array at the start of `buffer`.
    ///
    /// # Panics
    /// If the buffer is too small, or not aligned.
    #[inline]
    pub fn dense(ty: Type, buffer: impl Into<Arc<Buffer>>) -> Self {
        let buffer = buffer.into();
        let fits = ty.bytes() <= buffer.bytes() && is_aligned(&ty, buffer.address());
        assert!(fits, "{ty} does not fit its buffer");
        Self { ty, buffer, offset: 0, layout: None, committed: false, is_held: false }
    }

    /// A view that starts `offset` bytes into `buffer`.
    pub fn strided(
        ty: Type,
        buffer: Arc<Buffer>,
        offset: usize,
        strides: &[isize],
    ) -> Result<Self> {
        let sizes = ty.shape.sizes();
        ensure!(strides.len() == sizes.len(), Value, "{ty} cannot have strides {strides:?}.");
        if ty.bytes() == 0 {
            return Ok(Self::dense(ty, buffer));
        }
        let end = extent(&ty, strides)
            .and_then(|(before, all)| offset.checked_sub(before)?.checked_add(all));
        let inside = end.is_some_and(|end| end <= buffer.bytes());
        ensure!(inside, Value, "a view {ty} with strides {strides:?} leaves its buffer.");
        let address = buffer.address().wrapping_add(offset);
        ensure!(is_aligned(&ty, address), Value, "a view {ty} at {address:p} is not aligned.");
        let dense = row_major(&sizes);
        let is_dense =
            (0..sizes.len()).all(|axis| sizes[axis] == 1 || strides[axis] == dense[axis]);
        Ok(Self {
            ty,
            buffer,
            offset,
            layout: (!is_dense).then(|| strides.into()),
            committed: false,
            is_held: false,
        })
    }

    /// Copies row-major bytes into a new array on the heap.
    ///
    /// # Panics
    /// If `bytes` has the wrong length.
    pub fn from_bytes(ty: Type, bytes: &[u8]) -> Result<Self> {
        assert_eq!(ty.bytes(), bytes.len(), "wrong number of bytes for {ty}");
        let buffer = UninitBuffer::heap(bytes.len())?;
        // SAFETY: the buffer is new and has exactly this length, so all of it is written.
        let buffer = unsafe {
            buffer.address().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            buffer.assume_init()
        };
        Ok(Self::dense(ty, buffer))
    }

    pub fn from_literal(literal: &Literal) -> Result<Self> {
        let ty = literal.ty();
        Self::from_bytes(ty.clone(), &literal.bits().to_le_bytes()[..ty.dtype.bytes()])
    }

    /// Another view of the same buffer, starting `shift` elements from this one.
    pub fn view(&self, ty: Type, shift: isize, strides: &[isize]) -> Result<Self> {
        let offset = self.offset.wrapping_add_signed(shift * self.ty.dtype.bytes() as isize);
        let view = Self::strided(ty, self.buffer.clone(), offset, strides)?;
        Ok(Self { committed: self.committed, ..view })
    }

    pub fn with_weak(mut self, weak: bool) -> Self {
        self.ty.weak = weak;
        self
    }

    pub fn place(&mut self, placement: Placement) {
        self.ty.set_placement(placement);
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    pub fn device(&self) -> Device {
        self.buffer.device()
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn strides(&self) -> Strides {
        match &self.layout {
            Some(strides) => Strides::from_slice(strides),
            None => row_major(&self.ty.shape.sizes()),
        }
    }

    pub fn byte_strides(&self) -> Strides {
        self.strides().iter().map(|stride| stride * self.ty.dtype.bytes() as isize).collect()
    }

    /// Its [`extent`].
    pub fn extent(&self) -> (usize, usize) {
        extent(&self.ty, &self.strides()).expect("a value lies inside its buffer")
    }

    /// The address of the element whose indices are all zero.
    pub fn address(&self) -> *mut u8 {
        self.buffer.address().wrapping_add(self.offset)
    }

    /// Whether the holder of this value may overwrite its elements: they are dense, ours, and seen
    /// by nothing else. Exports hold a clone, which is what pins them.
    pub fn is_exclusive(&self) -> bool {
        self.layout.is_none() && !self.buffer.is_foreign() && Arc::strong_count(&self.buffer) == 1
    }

    /// The elements, if they are dense and on the host.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        (self.layout.is_none() && self.device() == Device::Cpu).then(|| {
            // SAFETY: dense elements lie inside the buffer, which is initialised, and is not written
            // while shared.
            unsafe { std::slice::from_raw_parts(self.address(), self.ty.bytes()) }
        })
    }

    /// The only element of a one-element array on the host.
    pub fn item(&self) -> Option<Number> {
        let bytes = self.as_bytes().filter(|_| self.ty.elements() == 1)?;
        let mut bits = [0; 16];
        bits[..bytes.len()].copy_from_slice(bytes);
        Some(Number::from_bits(u128::from_le_bytes(bits), self.ty.dtype))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({} on {})", self.ty, self.device())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Shape};

    #[test]
    fn a_view_stays_inside_its_buffer() -> Result<()> {
        let whole = Value::from_bytes(Type::new(DType::F32, Shape::of(&[6])), &[0; 24])?;
        let view = |shift, strides: [isize; 2]| {
            let view = whole.view(Type::new(DType::F32, Shape::of(&[2, 3])), shift, &strides);
            view.ok().map(|view| view.extent())
        };
        assert_eq!(view(0, [1, 2]), Some((0, 24)));
        assert_eq!(view(3, [-3, 1]), Some((12, 24)));
        assert_eq!(view(5, [0, -1]), Some((8, 12)));
        for (shift, strides) in [(1, [3, 1]), (2, [-3, 1]), (-1, [0, 0]), (0, [1 << 62, 1])] {
            assert_eq!(view(shift, strides), None);
        }
        Ok(())
    }

    #[test]
    fn a_view_is_aligned() -> Result<()> {
        let bytes = Value::from_bytes(Type::new(DType::U8, Shape::of(&[8])), &[0; 8])?;
        let fits = |shift| bytes.view(Type::new(DType::F32, Shape::SCALAR), shift, &[]).is_ok();
        assert_eq!([0, 1, 2, 4].map(fits), [true, false, false, true]);
        Ok(())
    }
}
