//! Reading the elements of an array, and finding those that are not finite.

use ferrax_ir::{Kinds, Number, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Nan,
    Infinity,
}

impl Fault {
    pub const ALL: [Self; 2] = [Self::Nan, Self::Infinity];

    pub(super) fn of(number: Number) -> Option<Self> {
        let parts = [number.real(), number.imaginary()];
        if parts.iter().any(|part| part.is_nan()) {
            Some(Self::Nan)
        } else {
            parts.iter().any(|part| part.is_infinite()).then_some(Self::Infinity)
        }
    }
}

/// Which faults occur in some arrays.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Faults([bool; 2]);

impl Faults {
    pub fn of(value: &Value) -> Result<Self> {
        let part = value.ty().dtype.parts().0;
        if !part.is(Kinds::FLOAT) {
            return Ok(Self::default());
        }
        let (elements, extreme) = (Elements::of(value)?, part.float_extreme());
        let scan = match part.bytes() {
            1 => Self::scan::<1>,
            2 => Self::scan::<2>,
            4 => Self::scan::<4>,
            _ => Self::scan::<8>,
        };
        let Self([nan, at_extreme]) =
            scan(elements.bytes(), Number::Float(extreme).to_bits(part) as u64);
        Ok(Self([nan, at_extreme && extreme.is_infinite()]))
    }

    pub fn of_all<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Self> {
        values.into_iter().try_fold(Self::default(), |Self([nan, infinity]), value| {
            let Self(more) = Self::of(value)?;
            Ok(Self([nan | more[0], infinity | more[1]]))
        })
    }

    /// Without its sign, a NaN's bits are greater than those of `infinity`.
    fn scan<const N: usize>(bytes: &[u8], infinity: u64) -> Self {
        let (mut has_nan, mut has_infinity) = (false, false);
        for chunk in bytes.as_chunks::<N>().0 {
            let mut word = [0; 8];
            word[..N].copy_from_slice(chunk);
            let magnitude = u64::from_le_bytes(word) & u64::MAX >> (65 - 8 * N);
            has_nan |= magnitude > infinity;
            has_infinity |= magnitude == infinity;
        }
        Self([has_nan, has_infinity])
    }

    pub fn has(self, fault: Fault) -> bool {
        self.0[fault as usize]
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

/// An array that is dense and on the host.
pub struct Elements(Value);

impl Elements {
    pub fn of(value: &Value) -> Result<Self> {
        let value = crate::to_host(value.clone())?;
        Ok(Self(if value.layout().is_none() { value } else { crate::duplicate(&value)? }))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes().expect("the elements are dense and on the host")
    }

    pub fn count(&self) -> usize {
        self.0.ty().elements()
    }

    /// By its position in row-major order.
    pub fn get(&self, position: usize) -> Number {
        let dtype = self.0.ty().dtype;
        let mut bits = [0; 16];
        bits[..dtype.bytes()]
            .copy_from_slice(&self.bytes()[position * dtype.bytes()..][..dtype.bytes()]);
        Number::from_bits(u128::from_le_bytes(bits), dtype)
    }

    /// The position and kind of each element that is not finite.
    pub fn faults(&self) -> impl Iterator<Item = (usize, Fault)> {
        let count = if self.0.ty().dtype.is(Kinds::INEXACT) { self.count() } else { 0 };
        (0..count).filter_map(|position| Some((position, Fault::of(self.get(position))?)))
    }
}
