//! Addresses, loads and stores.

use ferrax_compiler::kernel::Address;
use ferrax_ir::scalar::Reg;
use ferrax_ir::{DType, Kinds};
use iced_x86::Code::{self, *};
use smallvec::SmallVec;

use super::writer::RESULT;
use super::{GROUP_LANES, LaneVectors, Lowered, Lowerer, general, is_wide};
use crate::emit::avx2::assemble::{integer_load, integer_store};
use crate::emit::avx2::listing::MachineOperand::{At, Read, Write};
use crate::emit::avx2::listing::RegWidth::{Whole, Xmm};
use crate::emit::avx2::listing::{Class, MachineOp, Memory, VirtualReg};

pub fn broadcast_load(wide: bool) -> Code {
    if wide { VEX_Vbroadcastsd_ymm_m64 } else { VEX_Vbroadcastss_ymm_m32 }
}

fn contiguous_load(stored: DType) -> Code {
    match stored {
        DType::Bool | DType::U8 | DType::F8E4M3FN | DType::F8E5M2 => VEX_Vpmovzxbd_ymm_xmmm64,
        DType::I8 => VEX_Vpmovsxbd_ymm_xmmm64,
        DType::U16 | DType::BF16 => VEX_Vpmovzxwd_ymm_xmmm128,
        DType::I16 => VEX_Vpmovsxwd_ymm_xmmm128,
        _ => VEX_Vmovups_ymm_ymmm256,
    }
}

/// An address, split by how its terms differ between lanes.
pub struct LaneAddress {
    pub stored: DType,
    /// The first lane, without the varying terms.
    pub first: Memory,
    /// Scalars from one lane to the next.
    pub stride: i64,
    pub varying: SmallVec<[(Reg, i64); 2]>,
    /// Whether the lanes beyond a ragged group's limit fall in the padding after a scratch array.
    ends_in_padding: bool,
}

impl LaneAddress {
    pub fn bytes(&self) -> i64 {
        self.stored.bytes() as i64
    }

    fn is_contiguous(&self) -> bool {
        self.stride == 1 && self.varying.is_empty()
    }

    /// The lanes of one vector register.
    pub fn part_lanes(&self) -> i64 {
        if is_wide(self.stored) { 4 } else { 8 }
    }
}

impl Lowerer<'_> {
    pub(super) fn site(&mut self, address: &Address) -> LaneAddress {
        let stored = self.expanded.stored_type(address.buffer);
        let (bytes, buffer) = (stored.bytes() as i64, address.buffer.index());
        let (base, mut offset) = match buffer.checked_sub(self.kernel.arguments.len()) {
            Some(scratch) => (VirtualReg::SCRATCH, self.scratch_offsets[scratch] as i64),
            None => {
                let entry = Memory {
                    base: VirtualReg::TABLE,
                    index: None,
                    scale: 1,
                    displacement: 8 * buffer as i32,
                };
                (
                    self.out.compute(
                        Class::General,
                        &[MachineOp::plain(Mov_r64_rm64, [Write(RESULT, Whole), At(entry)])],
                    ),
                    0,
                )
            }
        };
        offset += address.offset * bytes;
        let mut site = LaneAddress {
            stored,
            first: Memory { base, index: None, scale: 1, displacement: 0 },
            stride: 0,
            varying: SmallVec::new(),
            ends_in_padding: false,
        };
        let mut terms = SmallVec::<[(VirtualReg, i64); 4]>::new();
        for &(x, stride) in &address.terms {
            match *self.value(x) {
                Lowered::Constant(bits) => {
                    offset += general::extended(bits, self.kernel.dtype(x)) * stride * bytes
                }
                Lowered::Lanes(_) => site.varying.push((x, stride)),
                Lowered::Index(var) => {
                    site.stride += stride;
                    offset += self.first_lane as i64 * stride * bytes;
                    match self.out.known_integer(var) {
                        Some(first) => offset += first * stride * bytes,
                        None => terms.push((var, stride * bytes)),
                    }
                }
                Lowered::General(_) | Lowered::Uniform(_) => {
                    terms.push((self.general(x), stride * bytes))
                }
            }
        }
        if let (VirtualReg::SCRATCH, true, Some(limit)) =
            (base, terms.is_empty() && site.is_contiguous(), self.known_limit())
        {
            let scratch = buffer - self.kernel.arguments.len();
            site.ends_in_padding = offset + limit * bytes
                == self.scratch_offsets[scratch] as i64
                    + self.kernel.scratch[scratch].1 as i64 * bytes;
        }
        // Outer terms are summed first, so that their sum is made outside the inner loops.
        terms.sort_by_key(|&(var, _)| self.out.depth(var));
        for (var, step) in terms {
            site.first.base = self.as_pointer(site.first);
            (site.first.index, site.first.scale) = match step {
                1 | 2 | 4 | 8 => (Some(var), step as u8),
                _ => {
                    let step = self.out.integer(step);
                    (Some(self.arithmetic(Imul_r64_rm64, var, step)), 1)
                }
            };
        }
        site.first = self.displaced(site.first, offset);
        site
    }

    fn known_limit(&self) -> Option<i64> {
        self.out.known_integer(self.limit?)
    }

    fn masks_for(&mut self, site: &LaneAddress) -> Option<LaneVectors> {
        if site.ends_in_padding { None } else { self.masks(is_wide(site.stored)) }
    }

    pub(super) fn as_pointer(&mut self, memory: Memory) -> VirtualReg {
        if memory.index.is_none() && memory.displacement == 0 {
            return memory.base;
        }
        self.out.compute(
            Class::General,
            &[MachineOp::plain(Lea_r64_m, [Write(RESULT, Whole), At(memory)])],
        )
    }

    fn displaced(&mut self, memory: Memory, bytes: i64) -> Memory {
        if let Ok(displacement) = i32::try_from(i64::from(memory.displacement) + bytes) {
            return Memory { displacement, ..memory };
        }
        let bytes = self.out.integer(bytes);
        Memory { base: self.arithmetic(Add_r64_rm64, memory.base, bytes), ..memory }
    }

    /// The address of a lane, moved on by some scalars.
    pub(super) fn lane(&mut self, site: &LaneAddress, lane: i64, scalars: i64) -> Memory {
        self.displaced(site.first, (lane * site.stride + scalars) * site.bytes())
    }

    pub(super) fn fetch(&mut self, code: Code, memory: Memory) -> VirtualReg {
        self.out.read(Class::Vector, &[MachineOp::plain(code, [Write(RESULT, Whole), At(memory)])])
    }

    /// Asks for the cache lines that go with some lanes of the vector loop at `position`.
    pub(super) fn prefetch(&mut self, position: usize, lanes: usize) {
        for address in self.prefetches.get(&position).cloned().unwrap_or_default() {
            let site = self.site(&address);
            for lane in (0..lanes as i64).step_by(64 / site.bytes() as usize) {
                let line = self.lane(&site, lane, 0);
                self.out.effect(MachineOp::plain(Prefetcht0_m8, [At(line)]));
            }
        }
    }

    pub(super) fn load(&mut self, this: Reg, address: &Address) -> Lowered {
        let (site, dtype) = (self.site(address), self.kernel.dtype(this));
        let wide = is_wide(dtype);
        if !self.flow.varies(this) {
            if dtype.is(Kinds::FLOAT) {
                return Lowered::Uniform(self.fetch(broadcast_load(wide), site.first));
            }
            let (code, view) = integer_load(site.stored);
            let loaded = self.out.read(
                Class::General,
                &[MachineOp::plain(code, [Write(RESULT, view), At(site.first)])],
            );
            return Lowered::General(loaded);
        }
        let (masks, is_small) = (self.masks_for(&site), site.bytes() < 4);
        let first_lanes =
            (0..self.part_count(this, wide) as i64).map(|part| part * site.part_lanes());
        let parts: LaneVectors = match masks {
            None if self.is_paired => {
                let code = contiguous_load(site.stored);
                let load = |lane| {
                    let memory = self.lane(&site, 2 * lane, 0);
                    self.out.load_pair(code, memory)
                };
                first_lanes.map(load).collect()
            }
            None if site.is_contiguous() => {
                first_lanes.map(|lane| self.load_contiguous(&site, lane)).collect()
            }
            _ if is_small => {
                self.lanewise(this, &site, false);
                self.read_temporary(this)
            }
            _ if site.varying.is_empty()
                && (masks.is_none() || site.stride != 1 && self.known_limit().is_some()) =>
            {
                first_lanes.map(|lane| self.load_strided(&site, lane)).collect()
            }
            Some(masks) if site.is_contiguous() => {
                let masked = |(lane, mask)| {
                    let operands =
                        [Write(RESULT, Whole), Read(mask, Whole), At(self.lane(&site, lane, 0))];
                    self.out.read(
                        Class::Vector,
                        &[MachineOp::plain(VEX_Vmaskmovps_ymm_ymm_m256, operands)],
                    )
                };
                first_lanes.zip(masks).map(masked).collect()
            }
            Some(masks) => self.gather_some(this, &site, &masks),
            None => self.gather(this, &site),
        };
        if dtype != DType::Bool {
            return Lowered::Lanes(parts);
        }
        let zero = self.out.splat(true, 0);
        Lowered::Lanes(
            parts
                .into_iter()
                .map(|part| self.out.two(VEX_Vpcmpgtd_ymm_ymm_ymmm256, part, zero))
                .collect(),
        )
    }

    fn load_contiguous(&mut self, site: &LaneAddress, lane: i64) -> VirtualReg {
        let memory = self.lane(site, lane, 0);
        if site.stored == DType::F16 {
            let load = MachineOp::plain(VEX_Vmovups_xmm_xmmm128, [Write(RESULT, Xmm), At(memory)]);
            let packed = self.out.read(Class::Vector, &[load]);
            return self.unpack_halves(packed);
        }
        self.fetch(contiguous_load(site.stored), memory)
    }

    /// Reads nothing outside the span of the vector's own lanes.
    fn load_strided(&mut self, site: &LaneAddress, first: i64) -> VirtualReg {
        let (wide, lanes) = (is_wide(site.stored), site.part_lanes());
        let counted = self.known_limit().map_or(lanes, |limit| (limit - first).min(lanes));
        let mut whole = |scalars| {
            let memory = self.lane(site, first, scalars);
            self.fetch(VEX_Vmovups_ymm_ymmm256, memory)
        };
        match site.stride {
            -1 if counted == lanes => {
                let forward = whole(1 - lanes);
                let pairs = self.out.one_with(VEX_Vpermpd_ymm_ymmm256_imm8, forward, 0x1b);
                if wide {
                    pairs
                } else {
                    self.out.one_with(VEX_Vpermilps_ymm_ymmm256_imm8, pairs, 0xb1)
                }
            }
            2 if counted == lanes => {
                let (low, high) = (whole(0), whole(lanes - 1));
                let mixed = self.out.two_with(
                    VEX_Vshufps_ymm_ymm_ymmm256_imm8,
                    low,
                    high,
                    if wide { 0xe4 } else { 0xd8 },
                );
                self.out.one_with(VEX_Vpermpd_ymm_ymmm256_imm8, mixed, 0xd8)
            }
            3 if counted == 8 => {
                // These three overlap so that the wanted lanes all have different places.
                let (low, middle, high) = (whole(0), whole(7), whole(14));
                let mixed =
                    self.out.two_with(VEX_Vblendps_ymm_ymm_ymmm256_imm8, low, middle, 0b0010_0100);
                let mixed =
                    self.out.two_with(VEX_Vblendps_ymm_ymm_ymmm256_imm8, mixed, high, 0b1001_0010);
                let order = self.out.doublewords([0, 3, 6, 2, 5, 1, 4, 7]);
                self.out.two(VEX_Vpermps_ymm_ymm_ymmm256, order, mixed)
            }
            _ => self.assemble(wide, counted, |this, lane| this.lane(site, first + lane, 0)),
        }
    }

    fn lanewise(&mut self, this: Reg, site: &LaneAddress, is_store: bool) {
        let lanes =
            self.known_limit().map_or((GROUP_LANES * self.groups) as i32, |limit| limit as i32);
        let limit = self.limit.filter(|&limit| !self.out.is_constant(limit));
        let stride = i32::try_from(site.stride * site.bytes()).ok();
        let stride =
            stride.filter(|stride| site.varying.is_empty() && stride.checked_mul(lanes).is_some());
        if stride.is_none() {
            let offsets = self.offsets(this, site);
            self.write_temporary(1, &offsets);
        }
        let base = self.as_pointer(site.first);
        self.out.effect(MachineOp::Lanewise {
            is_store,
            stored: site.stored,
            base,
            stride,
            lanes,
            limit,
        });
    }

    pub(super) fn store(&mut self, this: Reg, address: &Address, x: Reg) {
        let (site, dtype) = (self.site(address), self.kernel.dtype(x));
        if !self.flow.varies(this) {
            let (code, view, var) = match dtype {
                DType::F32 => (VEX_Vmovss_m32_xmm, Xmm, self.parts(this, x)[0]),
                DType::F64 => (VEX_Vmovsd_m64_xmm, Xmm, self.parts(this, x)[0]),
                _ => {
                    let (code, view) = integer_store(site.stored.bytes());
                    (code, view, self.general(x))
                }
            };
            return self.out.effect(MachineOp::plain(code, [At(site.first), Read(var, view)]));
        }
        let mut parts = self.parts(this, x);
        if dtype == DType::Bool {
            parts = parts
                .into_iter()
                .map(|mask| self.out.shift(VEX_Vpsrld_ymm_ymm_imm8, mask, 31))
                .collect();
        }
        if self.is_paired {
            if !self.streamed.contains(&address.buffer) {
                return self.store_pairs(&site, &parts);
            }
            // A streamed result is aligned only to a vector.
            parts = parts.into_iter().flat_map(|pair| self.out.halves(pair)).collect();
        }
        let masks = self.masks_for(&site);
        if !site.is_contiguous() || masks.is_some() && site.bytes() < 4 {
            self.write_temporary(0, &parts);
            return self.lanewise(this, &site, true);
        }
        if let (Some(_), Some(limit)) = (&masks, self.known_limit()) {
            return self.store_first(&site, &parts, limit * site.bytes());
        }
        for (position, part) in parts.into_iter().enumerate() {
            let target = At(self.lane(&site, position as i64 * site.part_lanes(), 0));
            let op = match (&masks, site.bytes()) {
                (Some(masks), _) => MachineOp::plain(
                    VEX_Vmaskmovps_m256_ymm_ymm,
                    [target, Read(masks[position], Whole), Read(part, Whole)],
                ),
                (None, 1) => {
                    MachineOp::plain(VEX_Vmovsd_m64_xmm, [target, Read(self.packed(part, 1), Xmm)])
                }
                (None, 2) => MachineOp::plain(
                    VEX_Vmovups_xmmm128_xmm,
                    [target, Read(self.packed(part, 2), Xmm)],
                ),
                (None, _) if self.streamed.contains(&address.buffer) => {
                    MachineOp::plain(VEX_Vmovntps_m256_ymm, [target, Read(part, Whole)])
                }
                (None, _) => MachineOp::plain(VEX_Vmovups_ymmm256_ymm, [target, Read(part, Whole)]),
            };
            self.out.effect(op);
        }
    }

    /// In ever smaller pieces, which is several times quicker than a masked store on some processors.
    fn store_first(&mut self, site: &LaneAddress, parts: &[VirtualReg], bytes: i64) {
        let pieces = [
            (32, VEX_Vmovups_ymmm256_ymm),
            (16, VEX_Vmovups_xmmm128_xmm),
            (8, VEX_Vmovsd_m64_xmm),
            (4, VEX_Vmovss_m32_xmm),
        ];
        let mut done = 0;
        for (size, code) in pieces.into_iter().filter(|piece| bytes & piece.0 != 0) {
            let (part, quadword) = (parts[done as usize / 32], (done % 32 / 8) as u8);
            let piece = if quadword == 0 {
                part
            } else {
                self.out.one_with(VEX_Vpermpd_ymm_ymmm256_imm8, part, quadword)
            };
            let target = self.displaced(site.first, done);
            self.out.effect(MachineOp::plain(
                code,
                [At(target), Read(piece, if size == 32 { Whole } else { Xmm })],
            ));
            done += size;
        }
    }

    /// The low one or two bytes of each lane, side by side.
    fn packed(&mut self, part: VirtualReg, bytes: usize) -> VirtualReg {
        if let (2, Some(&packed)) = (bytes, self.packed_halves.get(&part)) {
            return packed;
        }
        let order =
            self.out.splat(true, if bytes == 1 { 0x0c08_0400 } else { 0x0d0c_0908_0504_0100 });
        let halves = self.out.two(VEX_Vpshufb_ymm_ymm_ymmm256, part, order);
        let upper = self.out.upper_half(halves);
        self.out.two(
            if bytes == 1 {
                VEX_Vpunpckldq_ymm_ymm_ymmm256
            } else {
                VEX_Vpunpcklqdq_ymm_ymm_ymmm256
            },
            halves,
            upper,
        )
    }
}
