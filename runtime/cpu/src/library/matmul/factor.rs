//! The operands of a product, and the formats that their elements are read from.

use half::{bf16, f16};

use super::lanes::{Lanes, MOST_LANES, WideningLanes};

#[derive(Clone, Copy)]
pub struct Matrix<T> {
    pub start: *mut T,
    pub down: isize,
    pub across: isize,
}

impl<T> Matrix<T> {
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        let start =
            self.start.wrapping_offset(row as isize * self.down + column as isize * self.across);
        Self { start, ..self }
    }

    pub fn transposed(self) -> Self {
        Self { start: self.start, down: self.across, across: self.down }
    }

    #[inline(always)]
    pub fn in_bytes(self) -> Matrix<u8> {
        let bytes = size_of::<T>() as isize;
        Matrix { start: self.start.cast(), down: self.down * bytes, across: self.across * bytes }
    }
}

/// How elements lie in memory. Each has a place in `Kernels::readers`, and a [`Read`].
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// As the numbers that are multiplied.
    Own,
    Bfloat16,
    Float16,
    /// Two `bfloat16` terms of a sum, side by side.
    AdjacentPairs,
    /// Two that lie `Factor::partner` apart.
    SplitPairs,
}

/// A matrix in any format.
#[derive(Clone, Copy)]
pub struct Factor {
    pub bytes: Matrix<u8>,
    pub format: Format,
    /// The stride of contiguous elements.
    pub element_bytes: isize,
    pub partner: isize,
}

impl<T> From<Matrix<T>> for Factor {
    #[inline(always)]
    fn from(matrix: Matrix<T>) -> Self {
        let element_bytes = size_of::<T>() as isize;
        Self { bytes: matrix.in_bytes(), format: Format::Own, element_bytes, partner: 0 }
    }
}

impl Factor {
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Self {
        Self { bytes: self.bytes.from(row, column), ..self }
    }

    pub fn transposed(self) -> Self {
        Self { bytes: self.bytes.transposed(), ..self }
    }

    pub fn is_row_major(&self) -> bool {
        self.bytes.across == self.element_bytes
    }

    pub fn is_column_major(&self) -> bool {
        self.bytes.down == self.element_bytes
    }

    /// Takes the rows of a `bfloat16` matrix two at a time.
    pub fn in_pairs(self) -> Self {
        let (format, element_bytes) = if self.is_column_major() {
            (Format::AdjacentPairs, 4)
        } else {
            (Format::SplitPairs, 2)
        };
        let bytes = Matrix { down: 2 * self.bytes.down, ..self.bytes };
        Self { bytes, format, element_bytes, partner: self.bytes.down }
    }
}

/// Loads a format into vectors. Every method needs their instruction set, and the elements that it names.
pub trait Read<V: Lanes> {
    const BYTES: usize;

    unsafe fn number(source: *const u8, partner: isize) -> V::Number;
    unsafe fn load(source: *const u8, partner: isize) -> V;

    /// `count` elements that lie `step` bytes apart. The other lanes are zero.
    #[inline(always)]
    unsafe fn gather(source: *const u8, partner: isize, step: isize, count: usize) -> V {
        let mut lanes = [V::Number::default(); MOST_LANES];
        // SAFETY: the trait's contract.
        unsafe {
            for (i, lane) in lanes[..count].iter_mut().enumerate() {
                *lane = Self::number(source.offset(i as isize * step), partner);
            }
            V::load(lanes.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn load_first(source: *const u8, partner: isize, count: usize) -> V {
        // SAFETY: the trait's contract.
        unsafe { Self::gather(source, partner, Self::BYTES as isize, count) }
    }
}

pub struct Own;

impl<V: Lanes> Read<V> for Own {
    const BYTES: usize = size_of::<V::Number>();

    #[inline(always)]
    unsafe fn number(source: *const u8, _: isize) -> V::Number {
        // SAFETY: the trait's contract.
        unsafe { *source.cast() }
    }

    #[inline(always)]
    unsafe fn load(source: *const u8, _: isize) -> V {
        // SAFETY: as above.
        unsafe { V::load(source.cast()) }
    }

    #[inline(always)]
    unsafe fn load_first(source: *const u8, _: isize, count: usize) -> V {
        // SAFETY: as above.
        unsafe { V::load_first(source.cast(), count) }
    }
}

macro_rules! half_floats {
    ($($half:ty: $load:ident),*) => {$(
        impl<V: WideningLanes> Read<V> for $half {
            const BYTES: usize = 2;

            #[inline(always)]
            unsafe fn number(source: *const u8, _: isize) -> f32 {
                // SAFETY: the trait's contract.
                unsafe { *source.cast::<Self>() }.to_f32_const()
            }

            #[inline(always)]
            unsafe fn load(source: *const u8, _: isize) -> V {
                // SAFETY: as above.
                unsafe { V::$load(source.cast()) }
            }
        }
    )*};
}

half_floats!(bf16: load_bfloat16, f16: load_float16);
