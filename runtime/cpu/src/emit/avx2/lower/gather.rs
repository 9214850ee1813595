//! Loads whose lanes come from unrelated places.

use ferrax_ir::DType;
use ferrax_ir::scalar::{BinaryOp, Reg};
use iced_x86::Code::*;

use super::memory::{LaneAddress, broadcast_load};
use super::writer::RESULT;
use super::{LaneVectors, Lowerer, is_wide};
use crate::emit::avx2::listing::MachineOperand::{At, Modify, Temporary, Write};
use crate::emit::avx2::listing::RegWidth::{self, Whole, Xmm};
use crate::emit::avx2::listing::{Class, MachineOp, Memory, TEMPORARY_BYTES, VirtualReg};

impl Lowerer<'_> {
    /// One load for each of the first `lanes`. That is quicker than the gather instruction on AMD's
    /// processors, and on Intel's with current microcode.
    pub(super) fn assemble(
        &mut self,
        wide: bool,
        lanes: i64,
        mut address: impl FnMut(&mut Self, i64) -> Memory,
    ) -> VirtualReg {
        let mut vector = None;
        for lane in 0..lanes {
            let memory = address(self, lane);
            let scalar = self.fetch(broadcast_load(wide), memory);
            let place = if wide { 3 << (2 * lane) } else { 1 << lane };
            vector = Some(vector.map_or(scalar, |vector| {
                self.out.two_with(VEX_Vblendps_ymm_ymm_ymmm256_imm8, vector, scalar, place)
            }));
        }
        vector.unwrap_or_else(|| self.out.splat(true, 0))
    }

    /// Each lane's distance from `site.first`, in scalars and 64 bits.
    pub(super) fn offsets(&mut self, this: Reg, site: &LaneAddress) -> LaneVectors {
        let count = self.part_count(this, true);
        let mut offsets: LaneVectors =
            (0..count).map(|part| self.lane_numbers(true, part, site.stride)).collect();
        for (position, &(x, stride)) in site.varying.iter().enumerate() {
            let (dtype, parts, factor) =
                (self.kernel.dtype(x), self.parts(this, x), self.out.splat(true, stride as u64));
            let indices =
                self.cast(&parts, dtype, DType::I64, count).expect("indices are integers");
            for (offset, index) in offsets.iter_mut().zip(indices) {
                let term = match i32::try_from(stride) {
                    Ok(1) => index,
                    Ok(_) if dtype == DType::I32 => {
                        self.out.two(VEX_Vpmuldq_ymm_ymm_ymmm256, index, factor)
                    }
                    _ => self
                        .binary_part(BinaryOp::Mul, DType::I64, index, factor)
                        .expect("integers multiply"),
                };
                *offset = if position == 0 && site.stride == 0 {
                    term
                } else {
                    self.out.two(VEX_Vpaddq_ymm_ymm_ymmm256, term, *offset)
                };
            }
        }
        offsets
    }

    /// The offsets pass through the stack, which is the cheapest way to general registers.
    pub(super) fn gather(&mut self, this: Reg, site: &LaneAddress) -> LaneVectors {
        let (offsets, load, bytes) = match (&site.varying[..], site.stride) {
            (&[(x, 1)], 0) if self.kernel.dtype(x) == DType::I32 => {
                (self.parts(this, x), Movsxd_r64_rm32, 4)
            }
            _ => (self.offsets(this, site), Mov_r64_rm64, 8),
        };
        self.write_temporary(1, &offsets);
        let (wide, lanes) = (is_wide(site.stored), site.part_lanes());
        let (base, scale) = (self.as_pointer(site.first), site.bytes() as u8);
        (0..self.part_count(this, wide) as i64)
            .map(|part| {
                self.assemble(wide, lanes, |this, lane| {
                    let offset = Temporary(TEMPORARY_BYTES + bytes * (part * lanes + lane) as i32);
                    let load = MachineOp::plain(load, [Write(RESULT, Whole), offset]);
                    let index = Some(this.out.read(Class::General, &[load]));
                    Memory { base, index, scale, displacement: 0 }
                })
            })
            .collect()
    }

    /// For a ragged group, whose other lanes must touch no memory.
    pub(super) fn gather_some(
        &mut self,
        this: Reg,
        site: &LaneAddress,
        masks: &[VirtualReg],
    ) -> LaneVectors {
        let (base, zero) = (self.as_pointer(site.first), self.out.splat(true, 0));
        let gather = |this: &mut Self, code, view: RegWidth, index, mask| {
            // The instruction clears its mask, and waits for what its result held before.
            let mask = this.out.mutable(mask);
            let memory =
                Memory { base, index: Some(index), scale: site.bytes() as u8, displacement: 0 };
            let steps = [
                MachineOp::Copy { to: RESULT, from: zero },
                MachineOp::plain(code, [Modify(RESULT, view), At(memory), Modify(mask, view)]),
            ];
            this.out.read(Class::Vector, &steps)
        };
        let offsets = self.offsets(this, site);
        if is_wide(site.stored) {
            let whole =
                |(index, &mask)| gather(self, VEX_Vgatherqpd_ymm_vm64y_ymm, Whole, index, mask);
            return offsets.into_iter().zip(masks).map(whole).collect();
        }
        let joined = |(pair, &mask): (&[VirtualReg], &VirtualReg)| {
            let upper_mask = self.out.upper_half(mask);
            let low = gather(self, VEX_Vgatherqps_xmm_vm64y_xmm, Xmm, pair[0], mask);
            let high = gather(self, VEX_Vgatherqps_xmm_vm64y_xmm, Xmm, pair[1], upper_mask);
            self.out.join(low, high)
        };
        offsets.chunks(2).zip(masks).map(joined).collect()
    }
}
