//! Division of 32-bit integers in lanes, for which there is no instruction.

use ferrax_ir::DType::{F64, I32};
use ferrax_ir::scalar::{BinaryOp, Reg};
use iced_x86::Code::*;

use super::general::reciprocal;
use super::vector::OR;
use super::{LaneVectors, Lowerer};
use crate::emit::avx2::listing::VirtualReg;

impl Lowerer<'_> {
    /// `op` is `Div` or `Rem`, and `known` is the divisor if it is constant.
    pub(super) fn divide(
        &mut self,
        this: Reg,
        op: BinaryOp,
        [xs, ys]: [&[VirtualReg]; 2],
        known: Option<u64>,
    ) -> Option<LaneVectors> {
        let quotients = match (self.kernel.dtype(this), known) {
            (I32, Some(divisor @ 2..0x8000_0000)) => {
                xs.iter().map(|&x| self.by_constant(x, divisor)).collect()
            }
            _ => self.by_doubles(this, xs, ys)?,
        };
        if op == BinaryOp::Div {
            return Some(quotients);
        }
        let rest = |i: usize| {
            let taken = self.out.two(VEX_Vpmulld_ymm_ymm_ymmm256, quotients[i], ys[i]);
            self.out.two(VEX_Vpsubd_ymm_ymm_ymmm256, xs[i], taken)
        };
        Some((0..xs.len()).map(rest).collect())
    }

    /// Even and odd lanes are multiplied apart, in 64 bits.
    fn by_constant(&mut self, x: VirtualReg, divisor: u64) -> VirtualReg {
        let (factor, shift) = reciprocal(divisor);
        let (factor, even) =
            (self.out.splat(true, factor), self.out.one(VEX_Vpabsd_ymm_ymmm256, x));
        let odd = self.out.shift(VEX_Vpsrlq_ymm_ymm_imm8, even, 32);
        let [even, odd] = [(even, shift), (odd, shift - 32)].map(|(lanes, shift)| {
            let product = self.out.two(VEX_Vpmuludq_ymm_ymm_ymmm256, lanes, factor);
            self.out.shift(VEX_Vpsrlq_ymm_ymm_imm8, product, shift)
        });
        let magnitude = self.out.two_with(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, even, odd, 0xaa);
        self.out.two(VEX_Vpsignd_ymm_ymm_ymmm256, magnitude, x)
    }

    /// A quotient of 32-bit integers is never so near a whole number that a double rounds to it.
    fn by_doubles(
        &mut self,
        this: Reg,
        xs: &[VirtualReg],
        ys: &[VirtualReg],
    ) -> Option<LaneVectors> {
        let (dtype, count) = (self.kernel.dtype(this), self.part_count(this, true));
        let (dividends, divisors) =
            (self.cast(xs, dtype, F64, count)?, self.cast(ys, dtype, F64, count)?);
        let exact: LaneVectors = (dividends.into_iter().zip(divisors))
            .map(|(x, y)| self.out.two(VEX_Vdivpd_ymm_ymm_ymmm256, x, y))
            .collect();
        let (quotients, zero) = (self.wrapped_to_doublewords(&exact), self.out.splat(true, 0));
        let finish = |(quotient, &y)| {
            let by_zero = self.out.two(VEX_Vpcmpeqd_ymm_ymm_ymmm256, y, zero);
            self.out.two(OR, quotient, by_zero)
        };
        Some(quotients.into_iter().zip(ys).map(finish).collect())
    }
}
