//! Appends operations to a nest of loops. One that only computes is shared with its equals, and
//! placed in the outermost loop that has its operands.

use iced_x86::Code;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::emit::avx2::listing::Operand::{Any, Byte, Read, Write};
use crate::emit::avx2::listing::View::{Whole, Xmm};
use crate::emit::avx2::listing::{Class, Listing, Op, Var, Variable};

/// Stands for the new variable in the operations that define it.
pub const RESULT: Var = Var(u32::MAX);

#[derive(Clone, Copy)]
struct Origin {
    depth: usize,
    block: usize,
    /// Whether it is assigned after its definition, so that no use of it may move or be shared.
    is_mutable: bool,
}

#[derive(Default)]
struct Block {
    serial: usize,
    lines: Vec<(Op, Option<Var>)>,
}

pub struct Writer {
    listing: Listing,
    origins: Vec<Origin>,
    /// The function's body, then the bodies of the open loops.
    blocks: Vec<Block>,
    serials: usize,
    computed: FxHashMap<SmallVec<[Op; 1]>, Var>,
    constants: FxHashMap<([u64; 4], bool), Var>,
}

impl Writer {
    /// Makes room for about this many operations.
    pub fn new(expected: usize) -> Self {
        let mut writer = Self {
            listing: Listing::default(),
            origins: Vec::new(),
            blocks: vec![Block::default()],
            serials: 0,
            computed: FxHashMap::with_capacity_and_hasher(expected, Default::default()),
            constants: FxHashMap::default(),
        };
        for _ in Var::TABLE.0..=Var::SCRATCH.0 {
            writer.declare(Class::General, 0, false);
        }
        writer
    }

    pub fn finish(mut self) -> Listing {
        (self.listing.ops, self.listing.purposes) =
            self.blocks.swap_remove(0).lines.into_iter().unzip();
        self.listing
    }

    fn declare(&mut self, class: Class, depth: usize, is_mutable: bool) -> Var {
        self.listing.variables.push(Variable { class, constant: None });
        self.origins.push(Origin { depth, block: self.blocks[depth].serial, is_mutable });
        Var(self.origins.len() as u32 - 1)
    }

    fn class(&self, var: Var) -> Class {
        self.listing.variables[var.index()].class
    }

    pub fn depth(&self, var: Var) -> usize {
        let origin = self.origins[var.index()];
        if origin.is_mutable { self.blocks.len() - 1 } else { origin.depth }
    }

    pub fn is_constant(&self, var: Var) -> bool {
        self.listing.variables[var.index()].constant.is_some()
    }

    pub fn known_integer(&self, var: Var) -> Option<i64> {
        Some(self.listing.constants[self.listing.variables[var.index()].constant?][0] as i64)
    }

    fn pooled(&mut self, class: Class, words: [u64; 4]) -> Var {
        let key = (words, class == Class::General);
        self.constants.get(&key).copied().unwrap_or_else(|| {
            let var = self.declare(class, 0, false);
            self.listing.variables[var.index()].constant = Some(self.listing.constants.len());
            self.listing.constants.push(words);
            self.constants.insert(key, var);
            var
        })
    }

    pub fn integer(&mut self, value: i64) -> Var {
        self.pooled(Class::General, [value as u64; 4])
    }

    pub fn quadwords(&mut self, words: [u64; 4]) -> Var {
        self.pooled(Class::Vector, words)
    }

    pub fn doublewords(&mut self, words: [u32; 8]) -> Var {
        self.quadwords(std::array::from_fn(|i| {
            u64::from(words[2 * i]) | u64::from(words[2 * i + 1]) << 32
        }))
    }

    pub fn splat(&mut self, is_wide: bool, bits: u64) -> Var {
        if is_wide { self.quadwords([bits; 4]) } else { self.doublewords([bits as u32; 8]) }
    }

    /// An operation that must stay where it is.
    pub fn effect(&mut self, op: Op) {
        let depth = self.blocks.len() - 1;
        self.blocks[depth].lines.push((op, None));
    }

    fn define(&mut self, class: Class, depth: usize, ops: &[Op]) -> Var {
        let result = self.declare(class, depth, false);
        for mut op in ops.iter().copied() {
            op.visit_mut(|var, _| *var = if *var == RESULT { result } else { *var });
            self.blocks[depth].lines.push((op, Some(result)));
        }
        result
    }

    /// A result that depends on memory, and so is made here.
    pub fn read(&mut self, class: Class, ops: &[Op]) -> Var {
        self.define(class, self.blocks.len() - 1, ops)
    }

    /// A result that depends on its operands alone.
    pub fn compute(&mut self, class: Class, ops: &[Op]) -> Var {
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
        let result = self.define(class, depth, ops);
        self.computed.insert(SmallVec::from_slice(ops), result);
        result
    }

    pub fn mutable(&mut self, first: Var) -> Var {
        let var = self.declare(self.class(first), self.blocks.len() - 1, true);
        self.effect(Op::Copy { to: var, from: first });
        var
    }

    /// What a variable holds now, for as long as that is needed.
    pub fn snapshot(&mut self, var: Var) -> Var {
        if self.origins[var.index()].is_mutable {
            self.read(self.class(var), &[Op::Copy { to: RESULT, from: var }])
        } else {
            var
        }
    }

    /// `index` comes from [`mutable`](Self::mutable), and does not change within an iteration.
    pub fn open(&mut self, index: Var) {
        self.serials += 1;
        self.origins[index.index()] =
            Origin { depth: self.blocks.len(), block: self.serials, is_mutable: false };
        self.blocks.push(Block { serial: self.serials, lines: Vec::new() });
    }

    pub fn close(&mut self, index: Var, end: Var, step: i32) {
        let body = self.blocks.pop().expect("a loop is open");
        let depth = self.blocks.len() - 1;
        self.effect(Op::Loop { index, end, step });
        self.blocks[depth].lines.extend(body.lines);
        self.effect(Op::End);
    }

    pub fn vector(&mut self, op: Op) -> Var {
        self.compute(Class::Vector, &[op])
    }

    pub fn one(&mut self, code: Code, x: Var) -> Var {
        self.vector(Op::plain(code, [Write(RESULT, Whole), Any(x, Whole)]))
    }

    pub fn one_with(&mut self, code: Code, x: Var, byte: u8) -> Var {
        self.vector(Op::plain(code, [Write(RESULT, Whole), Any(x, Whole), Byte(byte)]))
    }

    pub fn two(&mut self, code: Code, x: Var, y: Var) -> Var {
        self.vector(Op::plain(code, [Write(RESULT, Whole), Read(x, Whole), Any(y, Whole)]))
    }

    /// Puts a constant second, where it can stay in memory.
    pub fn commutative(&mut self, code: Code, x: Var, y: Var) -> Var {
        if self.is_constant(x) { self.two(code, y, x) } else { self.two(code, x, y) }
    }

    pub fn two_with(&mut self, code: Code, x: Var, y: Var, byte: u8) -> Var {
        self.vector(Op::plain(
            code,
            [Write(RESULT, Whole), Read(x, Whole), Any(y, Whole), Byte(byte)],
        ))
    }

    pub fn shift(&mut self, code: Code, x: Var, count: u8) -> Var {
        self.vector(Op::plain(code, [Write(RESULT, Whole), Read(x, Whole), Byte(count)]))
    }

    pub fn blend(&mut self, mask: Var, if_true: Var, if_false: Var) -> Var {
        let operands =
            [Write(RESULT, Whole), Read(if_false, Whole), Any(if_true, Whole), Read(mask, Whole)];
        self.vector(Op::plain(Code::VEX_Vblendvps_ymm_ymm_ymmm256_ymm, operands))
    }

    /// The upper 128 bits, as the lower ones of the result.
    pub fn upper_half(&mut self, x: Var) -> Var {
        self.vector(Op::plain(
            Code::VEX_Vextractf128_xmmm128_ymm_imm8,
            [Write(RESULT, Xmm), Read(x, Whole), Byte(1)],
        ))
    }

    /// The lower 128 bits of each.
    pub fn join(&mut self, low: Var, high: Var) -> Var {
        let operands = [Write(RESULT, Whole), Read(low, Whole), Any(high, Xmm), Byte(1)];
        self.vector(Op::plain(Code::VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, operands))
    }
}
