//! Gives a kernel's registers their places, and its instructions their steps.

use std::ops::Range;

use ferrax_compiler::kernel::{Address, Inst, Kernel};
use ferrax_ir::scalar::Reg;

use super::{Access, Base, TILE_BYTES, TileInterpreter, TileOffset, TileStep, loops, memory};
use crate::expand::{Expanded, lane_bytes, reduction};
use crate::flow::KernelFlow;

impl TileInterpreter {
    pub fn new(expanded: &Expanded) -> Self {
        let kernel = &expanded.kernel;
        let words = kernel.code.iter().map(|inst| match *inst {
            Inst::Const(bits) => bits,
            _ => 0,
        });
        // Each register has a word, and one more for a loop's end or a reduction's identity.
        let words = words.flat_map(|bits| [bits, 0]).collect::<Vec<_>>();
        let scratch_start = (8 * words.len()).next_multiple_of(64);
        let scratch: Vec<_> =
            expanded.scratch_offsets().iter().map(|offset| scratch_start + offset).collect();
        let output = Self {
            steps: Vec::new(),
            words,
            range: Vec::new(),
            frame_bytes: scratch[scratch.len() - 1],
        };
        let mut translator = Translator {
            expanded,
            kernel,
            flow: KernelFlow::of(kernel),
            scratch,
            output,
            tiles: vec![None; kernel.code.len()],
            free_tiles: Vec::new(),
            dying: vec![Vec::new(); kernel.code.len()],
            vector_loop: None,
        };
        translator.block(0..kernel.code.len(), &mut Vec::new());
        translator.output
    }
}

struct Translator<'a> {
    expanded: &'a Expanded,
    kernel: &'a Kernel,
    flow: KernelFlow,
    scratch: Vec<usize>,
    output: TileInterpreter,
    tiles: Vec<Option<usize>>,
    free_tiles: Vec<usize>,
    /// The registers whose tiles are free after each instruction.
    dying: Vec<Vec<Reg>>,
    /// Its position, and the steps that run once before it.
    vector_loop: Option<(usize, Vec<TileStep>)>,
}

impl Translator<'_> {
    fn word(&self, x: Reg) -> TileOffset {
        TileOffset { offset: 16 * x.0 as usize, is_wide: lane_bytes(self.kernel.dtype(x)) == 8 }
    }

    fn second_word(&self, x: Reg) -> TileOffset {
        TileOffset { offset: self.word(x).offset + 8, ..self.word(x) }
    }

    fn unused_tile(&mut self) -> usize {
        self.output.frame_bytes += TILE_BYTES;
        self.output.frame_bytes - TILE_BYTES
    }

    fn free_tile(&mut self) -> usize {
        self.free_tiles.pop().unwrap_or_else(|| self.unused_tile())
    }

    fn define(&mut self, x: Reg, is_tiled: bool) -> TileOffset {
        if !is_tiled {
            return self.word(x);
        }
        let offset = self.free_tile();
        self.tiles[x.0 as usize] = Some(offset);
        self.dying[self.flow.last_uses[x.0 as usize]].push(x);
        TileOffset { offset, ..self.word(x) }
    }

    /// Where a step at `position` finds an operand.
    fn operand(&mut self, x: Reg, is_tiled: bool, position: usize) -> TileOffset {
        let (word, index) = (self.word(x), x.0 as usize);
        if !is_tiled {
            return word;
        }
        if let Some(offset) = self.tiles[index] {
            return TileOffset { offset, ..word };
        }
        let start = self.vector_loop.as_ref().expect("only vector loops have tiles").0;
        let is_invariant = index < start || matches!(self.kernel.code[index], Inst::Const(_));
        // What is filled before the loop cannot share a tile with any part of its body.
        let tile = TileOffset {
            offset: if is_invariant { self.unused_tile() } else { self.free_tile() },
            ..word
        };
        self.tiles[index] = Some(tile.offset);
        self.dying[if is_invariant { self.flow.ends[start] } else { position }].push(x);
        match &mut self.vector_loop {
            Some((_, before)) if is_invariant => before.push(TileStep::Splat { word, tile }),
            _ if index == start => self.output.steps.push(TileStep::Iota { word, tile }),
            _ => self.output.steps.push(TileStep::Splat { word, tile }),
        }
        tile
    }

    fn copy(&mut self, x: Reg, from: usize, to: usize, is_tiled: bool) {
        if from != to {
            let run = loops::copy(self.kernel.dtype(x));
            self.output.steps.push(TileStep::Compute {
                run,
                result: to,
                operands: [from; 3],
                is_tiled,
            });
        }
    }

    fn release(&mut self, position: usize) {
        for x in std::mem::take(&mut self.dying[position]) {
            self.free_tiles.extend(self.tiles[x.0 as usize].take());
        }
    }

    /// `after` collects the steps that follow the innermost loop.
    fn block(&mut self, positions: Range<usize>, after: &mut Vec<TileStep>) {
        let mut position = positions.start;
        while position < positions.end {
            if let Inst::Loop { start, end, vector } = self.kernel.code[position] {
                self.repeat(position, start, end, vector);
                position = self.flow.ends[position];
            } else if let Inst::If(x) = self.kernel.code[position] {
                let (condition, test) = (self.word(x).offset, self.output.steps.len());
                self.block(position + 1..self.flow.ends[position], after);
                let exit = self.output.steps.len() - test;
                self.output.steps.insert(test, TileStep::If { condition, exit });
                position = self.flow.ends[position];
            } else {
                self.instruction(position, after);
            }
            self.release(position);
            position += 1;
        }
    }

    fn repeat(&mut self, position: usize, start: Reg, end: Reg, is_vector: bool) {
        let this = Reg(position as u32);
        // A bound that is computed in every lane is the same in all of them.
        let [start, bound] = [start, end].map(|x| self.operand(x, self.flow.varies(x), position));
        let (index, end) = (self.word(this), self.second_word(this));
        self.copy(this, bound.offset, end.offset, false);
        let enter = self.output.steps.len();
        self.output.steps.push(TileStep::Enter { index, start, end, exit: 0 });
        self.release(position);
        if is_vector {
            self.vector_loop = Some((position, vec![TileStep::Measure { start, end }]));
        }
        let mut after = if is_vector { vec![TileStep::Measure { start, end }] } else { Vec::new() };
        self.block(position + 1..self.flow.ends[position], &mut after);
        let length = self.output.steps.len() - enter;
        self.output.steps.push(TileStep::Repeat { index, end, is_vector, body: length });
        for (offset, step) in self.output.steps[enter..].iter_mut().enumerate() {
            if let TileStep::Enter { exit: exit @ 0, .. } | TileStep::Break { exit: exit @ 0, .. } =
                step
            {
                *exit = length - offset;
            }
        }
        if let Some((_, before)) = self.vector_loop.take_if(|_| is_vector) {
            self.output.steps.splice(enter..enter, before);
        }
        self.output.steps.extend(after);
    }

    fn instruction(&mut self, position: usize, after: &mut Vec<TileStep>) {
        let (inst, this) = (&self.kernel.code[position], Reg(position as u32));
        let (dtype, is_tiled) = (self.kernel.dtype(this), self.flow.varies(this));
        match *inst {
            Inst::Const(_) | Inst::Loop { .. } | Inst::If(_) | Inst::End => {}
            Inst::Call(number, table) => {
                self.output.steps.push(TileStep::Call { number, table: self.word(table).offset })
            }
            Inst::RangeStart => self.output.range.push((self.word(this), 0)),
            Inst::RangeEnd => self.output.range.push((self.word(this), 1)),
            Inst::Load(ref address) | Inst::AddressOf(ref address) => {
                self.access(address, this, false, position)
            }
            Inst::Store(ref address, x) => self.access(address, x, true, position),
            Inst::Assign(variable, x) => {
                let [to, from] = [variable, x].map(|x| self.operand(x, is_tiled, position).offset);
                self.copy(x, from, to, is_tiled);
            }
            Inst::Break(x) => {
                self.output.steps.push(TileStep::Break { condition: self.word(x).offset, exit: 0 })
            }
            Inst::Reduce(combine, x) => {
                let (op, identity) = reduction(combine, dtype);
                let (run, word) = (loops::binary(op, dtype), self.word(this));
                let (tile, spare) =
                    (TileOffset { offset: self.unused_tile(), ..word }, self.unused_tile());
                let first = self.second_word(this);
                self.output.words[first.offset / 8] = identity;
                let (_, before) =
                    self.vector_loop.as_mut().expect("a reduction stands in a vector loop");
                before.push(TileStep::Splat { word: first, tile });
                let operands = [tile.offset, self.operand(x, true, position).offset, 0];
                self.output.steps.push(TileStep::Compute {
                    run,
                    result: spare,
                    operands,
                    is_tiled: true,
                });
                self.copy(x, spare, tile.offset, true);
                after.push(TileStep::Fold { run, identity, tile, spare, word });
            }
            _ => {
                let (mut operands, mut count) = ([0; 3], 0);
                inst.for_each_operand(|x| {
                    operands[count] = self.operand(x, is_tiled, position).offset;
                    count += 1;
                });
                if let Some(&guard) = self.expanded.guards.get(&this) {
                    let condition = self.operand(guard, is_tiled, position).offset;
                    self.output.steps.push(TileStep::Guard { condition, is_tiled });
                }
                let (run, result) =
                    (loops::of(inst, dtype, self.kernel), self.define(this, is_tiled).offset);
                self.output.steps.push(TileStep::Compute { run, result, operands, is_tiled });
            }
        }
    }

    fn access(&mut self, address: &Address, value: Reg, is_store: bool, position: usize) {
        let (is_tiled, stored) =
            (self.flow.varies(Reg(position as u32)), self.expanded.stored_type(address.buffer));
        let buffer = address.buffer.index();
        let scratch = buffer.checked_sub(self.kernel.arguments.len());
        let mut access = Access {
            transfer: memory::transfers(stored)[usize::from(is_store)],
            value: if is_store {
                self.operand(value, is_tiled, position)
            } else {
                self.define(value, is_tiled)
            },
            is_tiled,
            base: scratch
                .map_or(Base::Argument(buffer), |index| Base::Scratch(self.scratch[index])),
            scalar_bytes: stored.bytes() as isize,
            offset: address.offset as isize,
            lane_stride: 0,
            uniform_terms: Default::default(),
            varying_terms: Vec::new(),
        };
        for &(x, stride) in &address.terms {
            let is_lane_index =
                matches!(self.kernel.code[x.0 as usize], Inst::Loop { vector: true, .. });
            if self.flow.varies(x) && !is_lane_index {
                access.varying_terms.push((self.operand(x, true, position), stride as isize));
            } else {
                access.uniform_terms.push((self.word(x), stride as isize));
                access.lane_stride += if is_lane_index { stride as isize } else { 0 };
            }
        }
        self.output.steps.push(match self.kernel.code[position] {
            Inst::AddressOf(_) => TileStep::AddressOf(Box::new(access)),
            _ => TileStep::Access(Box::new(access)),
        });
    }
}
