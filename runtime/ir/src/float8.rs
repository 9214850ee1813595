//! The 8-bit floats of the Open Compute Project: a sign, an exponent and a mantissa.

/// A format. Its codes are bytes, and a *magnitude* is a code without its sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Float8 {
    pub mantissa_bits: u32,
    pub bias: i32,
    /// The greatest finite magnitude. What overflows gets the next one.
    pub greatest: u8,
    /// The magnitude that NaN is given.
    pub nan: u8,
}

impl Float8 {
    pub const SIGN: u8 = 0x80;
    /// It has no infinity, so what overflows is NaN.
    pub const E4M3FN: Self = Self { mantissa_bits: 3, bias: 7, greatest: 0x7e, nan: 0x7f };
    pub const E5M2: Self = Self { mantissa_bits: 2, bias: 15, greatest: 0x7b, nan: 0x7e };

    pub const fn has_infinity(self) -> bool {
        self.greatest + 1 != self.nan
    }

    /// The greatest magnitude that is not NaN.
    pub const fn extreme(self) -> u8 {
        self.greatest + self.has_infinity() as u8
    }

    /// The gap between neighbours whose exponent field is `exponent`, from 1 up.
    pub fn spacing(self, exponent: i32) -> f64 {
        f64::from_bits(((1023 + exponent - self.bias - self.mantissa_bits as i32) as u64) << 52)
    }

    #[inline]
    pub fn decode(self, code: u8) -> f64 {
        let magnitude = code & !Self::SIGN;
        let exponent = (magnitude >> self.mantissa_bits).max(1);
        let steps = magnitude - ((exponent - 1) << self.mantissa_bits);
        let size = match magnitude {
            _ if magnitude > self.extreme() => f64::NAN,
            _ if magnitude > self.greatest => f64::INFINITY,
            _ => f64::from(steps) * self.spacing(exponent.into()),
        };
        if code == magnitude { size } else { -size }
    }

    /// Rounds to nearest, with ties to even.
    pub fn encode(self, x: f64) -> u8 {
        let sign = if x.is_sign_negative() { Self::SIGN } else { 0 };
        if x.is_nan() {
            return sign | self.nan;
        }
        let exponent = ((x.abs().to_bits() >> 52) as i32 - 1023 + self.bias).clamp(1, 128);
        let steps = (x.abs() / self.spacing(exponent)).round_ties_even();
        let magnitude = f64::from((exponent - 1) << self.mantissa_bits) + steps;
        sign | (magnitude as u8).min(self.greatest + 1)
    }
}
