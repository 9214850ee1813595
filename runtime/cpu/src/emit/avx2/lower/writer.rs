//! Appends operations to a nest of loops. One that only computes is shared with its equals, and
//! placed in the outermost loop that has its operands.

use iced_x86::Code;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::emit::avx2::listing::MachineOperand::{Any, At, Byte, Read, Write};
use crate::emit::avx2::listing::RegWidth::{Whole, Xmm, Zmm};
use crate::emit::avx2::listing::{Class, Listing, MachineOp, Memory, Variable, VirtualReg};
use crate::emit::avx2::pairs::for_pairs;

/// Stands for the new variable in the operations that define it.
pub const RESULT: VirtualReg = VirtualReg(u32::MAX);

#[derive(Clone, Copy)]
struct VarDefinition {
    depth: usize,
    block: usize,
    /// Whether it is assigned after its definition, so that no use of it may move or be shared.
    is_mutable: bool,
}

#[derive(Default)]
struct OpenBlock {
    serial: usize,
    /// Code leaves a branch only on its way out of a loop.
    is_branch: bool,
    lines: Vec<(MachineOp, Option<VirtualReg>)>,
}

pub struct ListingWriter {
    listing: Listing,
    origins: Vec<VarDefinition>,
    /// The function's body, then the bodies of the open loops.
    blocks: Vec<OpenBlock>,
    serials: usize,
    computed: FxHashMap<SmallVec<[MachineOp; 1]>, VirtualReg>,
    constants: FxHashMap<([u64; 4], bool), VirtualReg>,
    /// By their halves.
    constant_pairs: FxHashMap<[VirtualReg; 2], VirtualReg>,
    /// Whether some operation could not be done on pairs.
    pub has_failed: bool,
}

impl ListingWriter {
    /// Makes room for about this many operations.
    pub fn new(expected: usize) -> Self {
        let mut writer = Self {
            listing: Listing::default(),
            origins: Vec::new(),
            blocks: vec![OpenBlock::default()],
            serials: 0,
            computed: FxHashMap::with_capacity_and_hasher(expected, Default::default()),
            constants: FxHashMap::default(),
            constant_pairs: FxHashMap::default(),
            has_failed: false,
        };
        for _ in VirtualReg::TABLE.0..=VirtualReg::SCRATCH.0 {
            writer.declare(Class::General, 0, false);
        }
        writer
    }

    pub fn finish(mut self) -> Option<Listing> {
        (self.listing.ops, self.listing.purposes) =
            self.blocks.swap_remove(0).lines.into_iter().unzip();
        (!self.has_failed).then_some(self.listing)
    }

    fn declare(&mut self, class: Class, depth: usize, is_mutable: bool) -> VirtualReg {
        self.listing.variables.push(Variable { class, constant: None });
        self.origins.push(VarDefinition { depth, block: self.blocks[depth].serial, is_mutable });
        VirtualReg(self.origins.len() as u32 - 1)
    }

    fn class(&self, var: VirtualReg) -> Class {
        self.listing.variables[var.index()].class
    }

    pub fn depth(&self, var: VirtualReg) -> usize {
        let origin = self.origins[var.index()];
        if origin.is_mutable { self.blocks.len() - 1 } else { origin.depth }
    }

    pub fn is_constant(&self, var: VirtualReg) -> bool {
        self.listing.variables[var.index()].constant.is_some()
    }

    pub fn known_integer(&self, var: VirtualReg) -> Option<i64> {
        Some(self.listing.constants[self.listing.variables[var.index()].constant?][0] as i64)
    }

    fn pooled(&mut self, class: Class, words: [u64; 4]) -> VirtualReg {
        let key = (words, class == Class::General);
        self.constants.get(&key).copied().unwrap_or_else(|| {
            let var = self.declare(class, 0, false);
            self.listing.variables[var.index()].constant = Some(self.listing.constants.len());
            self.listing.constants.push(words);
            self.constants.insert(key, var);
            var
        })
    }

    pub fn integer(&mut self, value: i64) -> VirtualReg {
        self.pooled(Class::General, [value as u64; 4])
    }

    pub fn quadwords(&mut self, words: [u64; 4]) -> VirtualReg {
        self.pooled(Class::Vector, words)
    }

    pub fn doublewords(&mut self, words: [u32; 8]) -> VirtualReg {
        self.quadwords(std::array::from_fn(|i| {
            u64::from(words[2 * i]) | u64::from(words[2 * i + 1]) << 32
        }))
    }

    pub fn splat(&mut self, is_wide: bool, bits: u64) -> VirtualReg {
        if is_wide { self.quadwords([bits; 4]) } else { self.doublewords([bits as u32; 8]) }
    }

    /// An operation that must stay where it is.
    pub fn effect(&mut self, op: MachineOp) {
        let depth = self.blocks.len() - 1;
        self.blocks[depth].lines.push((op, None));
    }

    fn define(&mut self, class: Class, depth: usize, ops: &[MachineOp]) -> VirtualReg {
        let result = self.declare(class, depth, false);
        for mut op in ops.iter().copied() {
            op.visit_mut(|var, _| *var = if *var == RESULT { result } else { *var });
            self.blocks[depth].lines.push((op, Some(result)));
        }
        result
    }

    /// A result that depends on memory, and so is made here.
    pub fn read(&mut self, class: Class, ops: &[MachineOp]) -> VirtualReg {
        self.define(class, self.blocks.len() - 1, ops)
    }

    /// A result that depends on its operands alone.
    pub fn compute(&mut self, class: Class, ops: &[MachineOp]) -> VirtualReg {
        let (mut depth, mut is_fixed) = (0, false);
        for op in ops {
            op.visit(|var, _| {
                if let Some(origin) = self.origins.get(var.index()) {
                    (depth, is_fixed) = (depth.max(origin.depth), is_fixed || origin.is_mutable);
                }
            });
        }
        if is_fixed {
            return self.read(class, ops);
        }
        if let Some(&known) = self.computed.get(ops) {
            let origin = self.origins[known.index()];
            if self.blocks.get(origin.depth).is_some_and(|block| block.serial == origin.block) {
                return known;
            }
        }
        depth += self.blocks[depth + 1..].iter().take_while(|block| block.is_branch).count();
        let result = self.define(class, depth, ops);
        self.computed.insert(SmallVec::from_slice(ops), result);
        result
    }

    pub fn mutable(&mut self, first: VirtualReg) -> VirtualReg {
        let var = self.declare(self.class(first), self.blocks.len() - 1, true);
        self.effect(MachineOp::Copy { to: var, from: first });
        var
    }

    /// What a variable holds now, for as long as that is needed.
    pub fn snapshot(&mut self, var: VirtualReg) -> VirtualReg {
        if self.origins[var.index()].is_mutable {
            self.read(self.class(var), &[MachineOp::Copy { to: RESULT, from: var }])
        } else {
            var
        }
    }

    /// `index` comes from [`mutable`](Self::mutable), and does not change within an iteration.
    pub fn open(&mut self, index: VirtualReg) {
        self.serials += 1;
        self.origins[index.index()] =
            VarDefinition { depth: self.blocks.len(), block: self.serials, is_mutable: false };
        self.blocks.push(OpenBlock { serial: self.serials, ..OpenBlock::default() });
    }

    pub fn open_branch(&mut self) {
        self.serials += 1;
        self.blocks.push(OpenBlock { serial: self.serials, is_branch: true, lines: Vec::new() });
    }

    pub fn close(&mut self, index: VirtualReg, end: VirtualReg, step: i32) {
        self.close_under(MachineOp::Loop { index, end, step });
    }

    pub fn close_under(&mut self, opener: MachineOp) {
        let body = self.blocks.pop().expect("a loop is open");
        let depth = self.blocks.len() - 1;
        self.effect(opener);
        self.blocks[depth].lines.extend(body.lines);
        self.effect(MachineOp::End);
    }

    /// If any operand is a pair, so is the result, and any other operand stands for both its halves.
    pub fn vector(&mut self, mut op: MachineOp) -> VirtualReg {
        let mut has_pair = false;
        op.visit(|var, _| has_pair |= var != RESULT && self.class(var) == Class::Pair);
        if !has_pair {
            return self.compute(Class::Vector, &[op]);
        }
        op.visit_mut(|var, _| *var = if *var == RESULT { RESULT } else { self.as_pair(*var) });
        match &mut op {
            MachineOp::Plain(code, _) => *code = self.for_pairs(*code),
            MachineOp::Fma { forms, .. } => *forms = forms.map(|code| self.for_pairs(code)),
            _ => unreachable!("no other operation computes a vector"),
        }
        self.compute(Class::Pair, &[op])
    }

    fn for_pairs(&mut self, code: Code) -> Code {
        let found = for_pairs(code);
        self.has_failed |= found.is_none();
        found.unwrap_or(code)
    }

    pub fn load_pair(&mut self, code: Code, memory: Memory) -> VirtualReg {
        let code = match code {
            Code::VEX_Vpmovzxbd_ymm_xmmm64 => Code::EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
            Code::VEX_Vpmovsxbd_ymm_xmmm64 => Code::EVEX_Vpmovsxbd_zmm_k1z_xmmm128,
            Code::VEX_Vpmovzxwd_ymm_xmmm128 => Code::EVEX_Vpmovzxwd_zmm_k1z_ymmm256,
            Code::VEX_Vpmovsxwd_ymm_xmmm128 => Code::EVEX_Vpmovsxwd_zmm_k1z_ymmm256,
            _ => self.for_pairs(code),
        };
        self.read(Class::Pair, &[MachineOp::plain(code, [Write(RESULT, Whole), At(memory)])])
    }

    pub fn as_pair(&mut self, x: VirtualReg) -> VirtualReg {
        if self.class(x) == Class::Pair { x } else { self.pair(x, x) }
    }

    pub fn pair(&mut self, low: VirtualReg, high: VirtualReg) -> VirtualReg {
        let [Some(first), Some(second)] =
            [low, high].map(|half| self.listing.variables[half.index()].constant)
        else {
            let operands = [Write(RESULT, Whole), Read(low, Zmm), Any(high, Whole), Byte(1)];
            let code = Code::EVEX_Vinsertf64x4_zmm_k1z_zmm_ymmm256_imm8;
            return self.compute(Class::Pair, &[MachineOp::plain(code, operands)]);
        };
        self.constant_pairs.get(&[low, high]).copied().unwrap_or_else(|| {
            let var = self.declare(Class::Pair, 0, false);
            let pool = &mut self.listing.constants;
            pool.resize(pool.len().next_multiple_of(2), [0; 4]);
            self.listing.variables[var.index()].constant = Some(pool.len());
            pool.extend([pool[first], pool[second]]);
            self.constant_pairs.insert([low, high], var);
            var
        })
    }

    pub fn halves(&mut self, x: VirtualReg) -> [VirtualReg; 2] {
        if self.class(x) != Class::Pair {
            return [x; 2];
        }
        [0, 1].map(|half| {
            let operands = [Write(RESULT, Whole), Read(x, Whole), Byte(half)];
            let code = Code::EVEX_Vextractf64x4_ymmm256_k1z_zmm_imm8;
            self.compute(Class::Vector, &[MachineOp::plain(code, operands)])
        })
    }

    pub fn one(&mut self, code: Code, x: VirtualReg) -> VirtualReg {
        self.vector(MachineOp::plain(code, [Write(RESULT, Whole), Any(x, Whole)]))
    }

    pub fn one_with(&mut self, code: Code, x: VirtualReg, byte: u8) -> VirtualReg {
        self.vector(MachineOp::plain(code, [Write(RESULT, Whole), Any(x, Whole), Byte(byte)]))
    }

    pub fn two(&mut self, code: Code, x: VirtualReg, y: VirtualReg) -> VirtualReg {
        self.vector(MachineOp::plain(code, [Write(RESULT, Whole), Read(x, Whole), Any(y, Whole)]))
    }

    /// Puts a constant second, where it can stay in memory.
    pub fn commutative(&mut self, code: Code, x: VirtualReg, y: VirtualReg) -> VirtualReg {
        if self.is_constant(x) { self.two(code, y, x) } else { self.two(code, x, y) }
    }

    pub fn two_with(&mut self, code: Code, x: VirtualReg, y: VirtualReg, byte: u8) -> VirtualReg {
        self.vector(MachineOp::plain(
            code,
            [Write(RESULT, Whole), Read(x, Whole), Any(y, Whole), Byte(byte)],
        ))
    }

    pub fn shift(&mut self, code: Code, x: VirtualReg, count: u8) -> VirtualReg {
        self.vector(MachineOp::plain(code, [Write(RESULT, Whole), Read(x, Whole), Byte(count)]))
    }

    pub fn blend(
        &mut self,
        mask: VirtualReg,
        if_true: VirtualReg,
        if_false: VirtualReg,
    ) -> VirtualReg {
        let operands =
            [Write(RESULT, Whole), Read(if_false, Whole), Any(if_true, Whole), Read(mask, Whole)];
        self.vector(MachineOp::plain(Code::VEX_Vblendvps_ymm_ymm_ymmm256_ymm, operands))
    }

    /// The upper 128 bits, as the lower ones of the result.
    pub fn upper_half(&mut self, x: VirtualReg) -> VirtualReg {
        self.vector(MachineOp::plain(
            Code::VEX_Vextractf128_xmmm128_ymm_imm8,
            [Write(RESULT, Xmm), Read(x, Whole), Byte(1)],
        ))
    }

    /// The lower 128 bits of each.
    pub fn join(&mut self, low: VirtualReg, high: VirtualReg) -> VirtualReg {
        let operands = [Write(RESULT, Whole), Read(low, Whole), Any(high, Xmm), Byte(1)];
        self.vector(MachineOp::plain(Code::VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, operands))
    }
}
