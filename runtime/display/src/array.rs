//! Borrowed host memory, and the only loops that depend on the dtype.

use ferrax_ir::Float8;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use multiversion::multiversion;

use crate::summary::{ElementKind, ExactNumber};
use crate::view::{Placement, StridedRun, StridedView};

/// An array in host memory.
#[derive(Clone, Copy, Debug)]
pub struct HostArray<'a> {
    pub dtype_name: &'a str,
    pub device: &'a str,
    pub shape: &'a [usize],
    pub elements: TypedSlice<'a>,
    /// `None` if the elements are exactly the array's, in row-major order.
    pub placement: Option<Placement<'a>>,
}

/// The memory that an array lies in.
#[derive(Clone, Copy, Debug)]
pub enum TypedSlice<'a> {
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
    F8(&'a [u8], Float8),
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

impl TypedSlice<'_> {
    /// The number of elements, and the bytes of one.
    pub(crate) fn size(self) -> (usize, usize) {
        fn size<T>(values: &[T]) -> (usize, usize) {
            (values.len(), size_of::<T>())
        }
        match self {
            Self::Bool(v) | Self::U8(v) | Self::F8(v, _) => size(v),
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

    pub(crate) fn kind(self) -> ElementKind {
        match self {
            Self::Bool(_) => ElementKind::Bool,
            Self::F8(..) | Self::F16(_) | Self::BF16(_) | Self::F32(_) | Self::F64(_) => {
                ElementKind::Float
            }
            Self::C64(_) | Self::C128(_) => ElementKind::Complex,
            _ => ElementKind::Integer,
        }
    }

    pub(crate) fn get(self, at: usize) -> ExactNumber {
        match self {
            Self::Bool(v) => ExactNumber::Bool(v[at] != 0),
            Self::I8(v) => ExactNumber::Integer(v[at].into()),
            Self::I16(v) => ExactNumber::Integer(v[at].into()),
            Self::I32(v) => ExactNumber::Integer(v[at].into()),
            Self::I64(v) => ExactNumber::Integer(v[at].into()),
            Self::U8(v) => ExactNumber::Integer(v[at].into()),
            Self::U16(v) => ExactNumber::Integer(v[at].into()),
            Self::U32(v) => ExactNumber::Integer(v[at].into()),
            Self::U64(v) => ExactNumber::Integer(v[at].into()),
            Self::F8(v, format) => ExactNumber::Single(format.decode(v[at]) as f32),
            Self::F16(v) => ExactNumber::Single(v[at].into()),
            Self::BF16(v) => ExactNumber::Single(v[at].into()),
            Self::F32(v) => ExactNumber::Single(v[at]),
            Self::F64(v) => ExactNumber::Double(v[at]),
            Self::C64(v) => ExactNumber::Complex(v[at].map(f64::from)),
            Self::C128(v) => ExactNumber::Complex(v[at]),
        }
    }
}

/// Elements of any dtype, read a block at a time as `f64`.
pub(crate) struct ElementSource<'a> {
    pub elements: TypedSlice<'a>,
    pub view: StridedView,
    /// Subtracted from 64-bit integers before they are rounded.
    pub origin: i128,
    /// The extremes of 64-bit integers, which rounding would lose.
    wide_range: Option<[i128; 2]>,
}

impl<'a> ElementSource<'a> {
    /// `wide_range` must be given for 64-bit integers.
    pub fn new(elements: TypedSlice<'a>, view: StridedView, wide_range: Option<[i128; 2]>) -> Self {
        // The extreme nearer to zero: subtracting it brings every element closer to zero.
        let origin = wide_range
            .map(|[min, max]| 0.clamp(min, max))
            .filter(|origin| origin.abs() > 1 << (f64::MANTISSA_DIGITS - 1))
            .unwrap_or(0);
        Self { elements, view, origin, wide_range }
    }

    /// The same elements in another order.
    pub fn with_view(&self, view: StridedView) -> Self {
        Self { view, ..*self }
    }

    pub fn get(&self, position: usize) -> ExactNumber {
        self.elements.get(self.view.place(position))
    }

    pub fn len(&self) -> usize {
        self.view.len()
    }

    /// The exact extremes, given those of the loaded values.
    pub fn exact_range(&self, loaded: [f64; 2]) -> [ExactNumber; 2] {
        if let Some(range) = self.wide_range {
            return range.map(ExactNumber::Integer);
        }
        loaded.map(|value| match self.elements {
            TypedSlice::Bool(_) => ExactNumber::Bool(value != 0.0),
            TypedSlice::F8(..) | TypedSlice::F16(_) | TypedSlice::BF16(_) | TypedSlice::F32(_) => {
                ExactNumber::Single(value as f32)
            }
            TypedSlice::F64(_) | TypedSlice::C64(_) | TypedSlice::C128(_) => {
                ExactNumber::Double(value)
            }
            _ => ExactNumber::Integer(value as i128),
        })
    }

    /// Fills `out` with the elements from `start` on.
    pub fn load(&self, start: usize, out: &mut [f64]) {
        for (position, run) in self.view.runs(start..start + out.len()) {
            self.load_run(run, &mut out[position - start..][..run.count]);
        }
    }

    fn load_run(&self, run: StridedRun, out: &mut [f64]) {
        #[multiversion(targets("x86_64+avx2"))]
        fn map<T: Copy, F: Fn(T) -> f64>(
            values: &[T],
            run: StridedRun,
            out: &mut [f64],
            convert: F,
        ) {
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
            TypedSlice::Bool(v) => map(v, run, out, |x| f64::from(x.min(1))),
            TypedSlice::I8(v) => map(v, run, out, f64::from),
            TypedSlice::I16(v) => map(v, run, out, f64::from),
            TypedSlice::I32(v) => map(v, run, out, f64::from),
            TypedSlice::I64(v) => map(v, run, out, |x| (x - self.origin as i64) as f64),
            TypedSlice::U8(v) => map(v, run, out, f64::from),
            TypedSlice::U16(v) => map(v, run, out, f64::from),
            TypedSlice::U32(v) => map(v, run, out, f64::from),
            TypedSlice::U64(v) => map(v, run, out, |x| (x - self.origin as u64) as f64),
            TypedSlice::F8(v, format) => map(v, run, out, |x| format.decode(x)),
            TypedSlice::F16(v) if run.stride == 1 => {
                v[run.start..][..run.count].convert_to_f64_slice(out)
            }
            TypedSlice::F16(v) => map(v, run, out, f64::from),
            TypedSlice::BF16(v) => map(v, run, out, |x| x.to_f32().into()),
            TypedSlice::F32(v) => map(v, run, out, f64::from),
            TypedSlice::F64(v) => map(v, run, out, |x| x),
            TypedSlice::C64(v) => map(v, run, out, |z| squared_norm(z.map(f64::from)).sqrt()),
            TypedSlice::C128(v) => map(v, run, out, magnitude),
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
