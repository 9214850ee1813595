//! Borrowed host memory, and the only loops that depend on the dtype.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use multiversion::multiversion;

use crate::summary::{Kind, Number};
use crate::view::{Placement, Run, View};

/// An array in host memory.
#[derive(Clone, Copy, Debug)]
pub struct HostArray<'a> {
    pub dtype_name: &'a str,
    pub device: &'a str,
    pub shape: &'a [usize],
    pub elements: Elements<'a>,
    /// `None` if the elements are exactly the array's, in row-major order.
    pub placement: Option<Placement<'a>>,
}

/// The memory that an array lies in.
#[derive(Clone, Copy, Debug)]
pub enum Elements<'a> {
    /// Any byte other than zero is true.
    Bool(&'a [u8]),
    I8(&'a [i8]),
    I16(&'a [i16]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    U8(&'a [u8]),
    U16(&'a [u16]),
    U32(&'a [u32]),
    U64(&'a [u64]),
    F16(&'a [f16]),
    BF16(&'a [bf16]),
    F32(&'a [f32]),
    F64(&'a [f64]),
    /// Real and imaginary parts of `complex64`.
    C64(&'a [[f32; 2]]),
    /// Real and imaginary parts of `complex128`.
    C128(&'a [[f64; 2]]),
}

/// The product of a shape, unless it overflows.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))
}

impl Elements<'_> {
    /// The number of elements, and the bytes of one.
    pub(crate) fn size(self) -> (usize, usize) {
        fn size<T>(values: &[T]) -> (usize, usize) {
            (values.len(), size_of::<T>())
        }
        match self {
            Self::Bool(v) | Self::U8(v) => size(v),
            Self::I8(v) => size(v),
            Self::I16(v) => size(v),
            Self::I32(v) => size(v),
            Self::I64(v) => size(v),
            Self::U16(v) => size(v),
            Self::U32(v) => size(v),
            Self::U64(v) => size(v),
            Self::F16(v) => size(v),
            Self::BF16(v) => size(v),
            Self::F32(v) => size(v),
            Self::F64(v) => size(v),
            Self::C64(v) => size(v),
            Self::C128(v) => size(v),
        }
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Bool(_) => Kind::Bool,
            Self::F16(_) | Self::BF16(_) | Self::F32(_) | Self::F64(_) => Kind::Float,
            Self::C64(_) | Self::C128(_) => Kind::Complex,
            _ => Kind::Integer,
        }
    }

    pub(crate) fn get(self, at: usize) -> Number {
        match self {
            Self::Bool(v) => Number::Bool(v[at] != 0),
            Self::I8(v) => Number::Integer(v[at].into()),
            Self::I16(v) => Number::Integer(v[at].into()),
            Self::I32(v) => Number::Integer(v[at].into()),
            Self::I64(v) => Number::Integer(v[at].into()),
            Self::U8(v) => Number::Integer(v[at].into()),
            Self::U16(v) => Number::Integer(v[at].into()),
            Self::U32(v) => Number::Integer(v[at].into()),
            Self::U64(v) => Number::Integer(v[at].into()),
            Self::F16(v) => Number::Single(v[at].into()),
            Self::BF16(v) => Number::Single(v[at].into()),
            Self::F32(v) => Number::Single(v[at]),
            Self::F64(v) => Number::Double(v[at]),
            Self::C64(v) => Number::Complex(v[at].map(f64::from)),
            Self::C128(v) => Number::Complex(v[at]),
        }
    }
}

/// Elements of any dtype, read a block at a time as `f64`.
pub(crate) struct Source<'a> {
    pub elements: Elements<'a>,
    pub view: View,
    /// Subtracted from 64-bit integers before they are rounded.
    pub origin: i128,
    /// The extremes of 64-bit integers, which rounding would lose.
    wide_range: Option<[i128; 2]>,
}

impl<'a> Source<'a> {
    /// `wide_range` must be given for 64-bit integers.
    pub fn new(elements: Elements<'a>, view: View, wide_range: Option<[i128; 2]>) -> Self {
        // The extreme nearer to zero: subtracting it brings every element closer to zero.
        let origin = wide_range
            .map(|[min, max]| 0.clamp(min, max))
            .filter(|origin| origin.abs() > 1 << (f64::MANTISSA_DIGITS - 1))
            .unwrap_or(0);
        Self { elements, view, origin, wide_range }
    }

    /// The same elements in another order.
    pub fn with_view(&self, view: View) -> Self {
        Self { view, ..*self }
    }

    pub fn get(&self, position: usize) -> Number {
        self.elements.get(self.view.place(position))
    }

    pub fn len(&self) -> usize {
        self.view.len()
    }

    /// The exact extremes, given those of the loaded values.
    pub fn exact_range(&self, loaded: [f64; 2]) -> [Number; 2] {
        if let Some(range) = self.wide_range {
            return range.map(Number::Integer);
        }
        loaded.map(|value| match self.elements {
            Elements::Bool(_) => Number::Bool(value != 0.0),
            Elements::F16(_) | Elements::BF16(_) | Elements::F32(_) => Number::Single(value as f32),
            Elements::F64(_) | Elements::C64(_) | Elements::C128(_) => Number::Double(value),
            _ => Number::Integer(value as i128),
        })
    }

    /// Fills `out` with the elements from `start` on.
    pub fn load(&self, start: usize, out: &mut [f64]) {
        for (position, run) in self.view.runs(start..start + out.len()) {
            self.load_run(run, &mut out[position - start..][..run.count]);
        }
    }

    fn load_run(&self, run: Run, out: &mut [f64]) {
        #[multiversion(targets("x86_64+avx2"))]
        fn map<T: Copy, F: Fn(T) -> f64>(values: &[T], run: Run, out: &mut [f64], convert: F) {
            if run.stride == 1 {
                for (slot, &value) in out.iter_mut().zip(&values[run.start..]) {
                    *slot = convert(value);
                }
            } else {
                for (slot, at) in out.iter_mut().zip(run.places()) {
                    *slot = convert(values[at]);
                }
            }
        }
        match self.elements {
            Elements::Bool(v) => map(v, run, out, |x| f64::from(x.min(1))),
            Elements::I8(v) => map(v, run, out, f64::from),
            Elements::I16(v) => map(v, run, out, f64::from),
            Elements::I32(v) => map(v, run, out, f64::from),
            Elements::I64(v) => map(v, run, out, |x| (x - self.origin as i64) as f64),
            Elements::U8(v) => map(v, run, out, f64::from),
            Elements::U16(v) => map(v, run, out, f64::from),
            Elements::U32(v) => map(v, run, out, f64::from),
            Elements::U64(v) => map(v, run, out, |x| (x - self.origin as u64) as f64),
            Elements::F16(v) if run.stride == 1 => {
                v[run.start..][..run.count].convert_to_f64_slice(out)
            }
            Elements::F16(v) => map(v, run, out, f64::from),
            Elements::BF16(v) => map(v, run, out, |x| x.to_f32().into()),
            Elements::F32(v) => map(v, run, out, f64::from),
            Elements::F64(v) => map(v, run, out, |x| x),
            Elements::C64(v) => map(v, run, out, |z| squared_norm(z.map(f64::from)).sqrt()),
            Elements::C128(v) => map(v, run, out, magnitude),
        }
    }
}

fn squared_norm([re, im]: [f64; 2]) -> f64 {
    re * re + im * im
}

/// NaN if either part is, even beside an infinity, where `hypot` would hide it.
fn magnitude(z: [f64; 2]) -> f64 {
    let square = squared_norm(z);
    if square.is_normal() || square.is_nan() { square.sqrt() } else { z[0].hypot(z[1]) }
}
