//! A set of the rows of a block, as the bits of one vector.

use std::ops::{BitAnd, BitOr, BitXor, Not};

pub const ROWS: usize = 256;

/// Row `r` is bit `r / 32` of byte `r % 32`, which is where a transposition of bits leaves it.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub struct Mask([u64; 4]);

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl $name for Mask {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let (a, b) = (self.0, other.0);
                Self([a[0].$method(b[0]), a[1].$method(b[1]), a[2].$method(b[2]), a[3].$method(b[3])])
            }
        }
    )*};
}

operators!(BitAnd bitand, BitOr bitor, BitXor bitxor);

impl Not for Mask {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        self ^ Self::ALL
    }
}

impl Mask {
    pub const ALL: Self = Self([u64::MAX; 4]);

    #[inline(always)]
    pub fn add(&mut self, row: usize) {
        bytemuck::cast_mut::<_, [u8; 32]>(&mut self.0)[row % 32] |= 1 << (row / 32);
    }

    #[inline(always)]
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytemuck::cast(bytes))
    }

    /// For each row, the byte whose bit `b` is the row's bit in `bits[b]`.
    #[inline(always)]
    pub fn to_bytes(bits: &[Self; 8]) -> [u8; ROWS] {
        let mut words = std::array::from_fn(|bit| bits[bit].0);
        transpose::<4>(&mut words, 0x0f);
        transpose::<2>(&mut words, 0x33);
        transpose::<1>(&mut words, 0x55);
        bytemuck::cast(words)
    }
}

/// One of the three stages that transpose the 8 × 8 bits at each byte position of eight masks.
#[inline(always)]
fn transpose<const GAP: usize>(masks: &mut [[u64; 4]; 8], low_bits: u8) {
    let low_bits = u64::from_ne_bytes([low_bits; 8]);
    for pair in 0..4 {
        let first = pair / GAP * 2 * GAP + pair % GAP;
        #[expect(clippy::needless_range_loop, reason = "it indexes two masks")]
        for word in 0..4 {
            let differing = ((masks[first][word] >> GAP) ^ masks[first + GAP][word]) & low_bits;
            masks[first][word] ^= differing << GAP;
            masks[first + GAP][word] ^= differing;
        }
    }
}
