//! Strided stores that fill each other's gaps, as the parts of complex numbers and points in space do.

use ferrax_compiler::kernel::{Address, Inst};
use ferrax_ir::scalar::Reg;
use iced_x86::Code::*;

use super::{LaneVectors, Lowerer, is_wide};
use crate::emit::avx2::listing::MachineOperand::{At, Read};
use crate::emit::avx2::listing::RegWidth::Whole;
use crate::emit::avx2::listing::{MachineOp, VirtualReg};

impl Lowerer<'_> {
    /// Writes the stores that `code` starts with as whole vectors, and returns how many it took.
    pub(super) fn zip_stores(
        &mut self,
        this: Reg,
        first: &Address,
        code: &[Inst],
    ) -> Option<usize> {
        let site = self.site(first);
        let is_regular = self.limit.is_none() && site.varying.is_empty();
        if !is_regular || !matches!((site.stride, site.bytes()), (2, 4 | 8) | (3, 4)) {
            return None;
        }
        let member = |(inst, offset): (&Inst, i64)| match inst {
            Inst::Store(at, x)
                if (at.buffer, at.offset, &at.terms) == (first.buffer, offset, &first.terms) =>
            {
                Some(*x)
            }
            _ => None,
        };
        let members: Option<Vec<Reg>> =
            code.get(..site.stride as usize)?.iter().zip(first.offset..).map(member).collect();
        let members: Vec<LaneVectors> = members?.into_iter().map(|x| self.parts(this, x)).collect();
        for part in 0..members[0].len() {
            let vectors = match &members[..] {
                [x, y, z] => self.zip_three([x[part], y[part], z[part]]),
                _ => self.zip_two(members[0][part], members[1][part], is_wide(site.stored)),
            };
            for (vector, number) in vectors.into_iter().zip(0..) {
                let target =
                    self.lane(&site, part as i64 * site.part_lanes(), number * site.part_lanes());
                self.out.effect(MachineOp::plain(
                    VEX_Vmovups_ymmm256_ymm,
                    [At(target), Read(vector, Whole)],
                ));
            }
        }
        Some(members.len())
    }

    fn zip_two(&mut self, x: VirtualReg, y: VirtualReg, wide: bool) -> LaneVectors {
        let codes = if wide {
            [VEX_Vunpcklpd_ymm_ymm_ymmm256, VEX_Vunpckhpd_ymm_ymm_ymmm256]
        } else {
            [VEX_Vunpcklps_ymm_ymm_ymmm256, VEX_Vunpckhps_ymm_ymm_ymmm256]
        };
        let [low, high] = codes.map(|code| self.out.two(code, x, y));
        [0x20, 0x31]
            .map(|halves| self.out.two_with(VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, low, high, halves))
            .into_iter()
            .collect()
    }

    /// Three is odd, so a member's lanes land on eight different places of their vectors, and one
    /// permutation serves for all three results. Modulo eight, dividing by three is multiplying by it.
    fn zip_three(&mut self, members: [VirtualReg; 3]) -> LaneVectors {
        let placed: [VirtualReg; 3] = std::array::from_fn(|member| {
            let order = self
                .out
                .doublewords(std::array::from_fn(|place| (3 * (place + 8 - member) % 8) as u32));
            self.out.two(VEX_Vpermps_ymm_ymm_ymmm256, order, members[member])
        });
        let mixed = |vector: usize| {
            (1..3).fold(placed[0], |mixed, member| {
                let places = (0..8)
                    .filter(|place| (8 * vector + place) % 3 == member)
                    .map(|place| 1 << place)
                    .sum();
                self.out.two_with(VEX_Vblendps_ymm_ymm_ymmm256_imm8, mixed, placed[member], places)
            })
        };
        (0..3).map(mixed).collect()
    }
}
