//! What the readers share: the limit on size, narrowing, and NumPy's ways of laying out elements.

use std::io::Read;

use ferrax_ir::host::Host;
use ferrax_ir::{DType, Shape, Type, Value, row_major};

use super::LoadOptions;
use crate::Cause;
use crate::elements::{self, declared_type};
use crate::error::{invalid, quoted, require};

/// Weights hardly compress, so an archive that grows more than this is far more likely a bomb.
const MOST_GROWTH: u64 = 100;
const ALWAYS_ALLOWED: u64 = 256 << 20;

/// An array as NumPy stores one.
pub struct StoredArray {
    /// With the axes in the order that they lie in the file.
    pub ty: Type,
    pub big_endian: bool,
    /// For each axis of the array, which axis of `ty` it is.
    pub axes: Vec<usize>,
}

impl StoredArray {
    /// `descr` is NumPy's text for a dtype, such as `<f4`.
    pub fn new(descr: &str, mut sizes: Vec<usize>, fortran: bool) -> Result<Self, Cause> {
        let dtype = match descr.trim_start_matches(['<', '>', '|', '=']) {
            "b1" => DType::Bool,
            "u1" => DType::U8,
            "u2" => DType::U16,
            "u4" => DType::U32,
            "u8" => DType::U64,
            "i1" => DType::I8,
            "i2" => DType::I16,
            "i4" => DType::I32,
            "i8" => DType::I64,
            "f2" => DType::F16,
            "f4" => DType::F32,
            "f8" => DType::F64,
            "c8" => DType::C64,
            "c16" => DType::C128,
            // NumPy has no name for bfloat16, and saves it as pairs of bytes.
            "V2" => DType::BF16,
            "float8_e4m3fn" => DType::F8E4M3FN,
            "float8_e5m2" => DType::F8E5M2,
            other => {
                let what = match other.chars().next() {
                    Some('O') => "Python objects",
                    Some('U' | 'S') => "strings",
                    Some('V') => "bytes of a dtype that the file does not name",
                    Some('M' | 'm') => "dates or durations",
                    _ => "elements that ferrax has no dtype for",
                };
                return Err(invalid!("it holds {what} (dtype {}).", quoted(descr)));
            }
        };
        let mut axes: Vec<_> = (0..sizes.len()).collect();
        if fortran {
            sizes.reverse();
            axes.reverse();
        }
        Ok(Self { ty: declared_type(dtype, &sizes)?, big_endian: descr.starts_with('>'), axes })
    }

    pub fn check_length(&self, found: u64) -> Result<(), Cause> {
        let needed = self.ty.bytes() as u64;
        require!(
            needed == found,
            "{}: {} takes {needed} bytes, but there are {found}.",
            if needed > found { "the data is truncated" } else { "more data follows the array" },
            self.ty
        );
        Ok(())
    }
}

pub struct WeightLoader<'a> {
    pub host: &'a dyn Host,
    pub rounded: Vec<String>,
    x64: bool,
    limit: u64,
    charged: u64,
}

impl<'a> WeightLoader<'a> {
    pub fn new(host: &'a dyn Host, options: LoadOptions, file_length: u64) -> Self {
        let default = file_length.saturating_mul(MOST_GROWTH).max(ALWAYS_ALLOWED);
        let limit = options.max_bytes.unwrap_or(default);
        Self { host, rounded: Vec::new(), x64: options.x64, limit, charged: 0 }
    }

    /// Counts memory that is about to be taken.
    pub fn charge(&mut self, bytes: u64) -> Result<(), Cause> {
        self.charged = self.charged.saturating_add(bytes);
        require!(
            self.charged <= self.limit,
            "the file unpacks to at least {} bytes, and the limit is {}.\n\
             Fix: if you trust the file, pass a larger max_bytes.",
            self.charged,
            self.limit
        );
        Ok(())
    }

    /// Reads an array whose length has been checked and charged.
    pub fn array(
        &mut self,
        source: &mut dyn Read,
        stored: StoredArray,
        name: &str,
    ) -> Result<Value, Cause> {
        let value = elements::read(source, stored.ty, stored.big_endian, self.host)?;
        let value = self.narrow(value, name)?;
        if stored.axes.is_sorted() {
            return Ok(value);
        }
        let sizes = value.ty().shape.sizes();
        let strides = row_major(&sizes);
        let (sizes, strides): (Vec<_>, Vec<_>) =
            stored.axes.iter().map(|&axis| (sizes[axis], strides[axis])).unzip();
        let view = value.view(value.ty().with_shape(Shape::of(&sizes)), 0, &strides)?;
        Ok(self.host.dense(view)?)
    }

    /// A dense array in the dtype that the caller can use.
    pub fn narrow(&mut self, value: Value, name: &str) -> Result<Value, Cause> {
        let (wide, narrow) = (value.ty().dtype, value.ty().dtype.canonical(self.x64));
        let Some(bytes) = value.as_bytes().filter(|_| wide != narrow) else { return Ok(value) };
        let out_of_range = |number: String| {
            invalid!(
                "it is {wide} and holds {number}, which {narrow} cannot.\n\
                 Fix: load it with 64-bit types on, inside `with fx.enable_x64():`."
            )
        };
        let mut scalars = bytes.as_chunks::<8>().0.iter();
        let mut rounded = false;
        let ty = Type::new(narrow, value.ty().shape.clone());
        let narrowed = elements::build(ty, self.host, |chunk| {
            for (target, &source) in chunk.as_chunks_mut::<4>().0.iter_mut().zip(&mut scalars) {
                *target = match wide {
                    DType::I64 => {
                        let n = i64::from_le_bytes(source);
                        i32::try_from(n).map_err(|_| out_of_range(n.to_string()))?.to_le_bytes()
                    }
                    DType::U64 => {
                        let n = u64::from_le_bytes(source);
                        u32::try_from(n).map_err(|_| out_of_range(n.to_string()))?.to_le_bytes()
                    }
                    _ => {
                        let x = f64::from_le_bytes(source);
                        let near = x as f32;
                        if near.is_infinite() && x.is_finite() {
                            return Err(out_of_range(format!("{x:e}")));
                        }
                        rounded |= f64::from(near) != x && !x.is_nan();
                        near.to_le_bytes()
                    }
                };
            }
            Ok(())
        })?;
        if rounded {
            self.rounded.push(name.into());
        }
        Ok(narrowed)
    }
}
