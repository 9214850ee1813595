//! How many lanes an iteration of a vector loop takes on, and in what order.
//!
//! A processor looks only a few dozen operations ahead, so a long chain of dependent ones leaves it
//! idle unless other chains are mixed in. Groups in step with each other are limited by the number
//! of registers. Beyond that the body is cut into stages, and batches of groups take turns at them:
//! a batch's results are ready when its next turn comes, and few of them had to wait on the stack.

use std::ops::Range;

use ferrax_compiler::kernel::Inst;
use ferrax_ir::Kinds;
use ferrax_ir::scalar::{BinaryOp, Reg, UnaryOp};

use super::{GROUP_LANES, Lowerer, is_wide};

/// Groups are added while their values need no more vectors than this. It is above the number of
/// registers, since a spill costs less than waiting does.
const MOST_LIVE_VECTORS: usize = 26;
/// What changes in every iteration does have to stay in registers.
const MOST_CARRIED_VECTORS: usize = 12;
/// And while the whole iteration has no more vector operations than this.
const MOST_OPERATIONS: usize = 1000;
/// A body this short has too little in a stage for two batches to cover each other's waits. In a
/// longer one, more batches cost more in spills than they save.
const MOST_LIGHT_OPERATIONS: usize = 30;
/// Cycles from the start of a stage to its last operation. Longer stages spill less, but from 30 on
/// a body with one `tanh` has too few of them for batches to take turns.
const STAGE_LATENCY: usize = 28;
/// A shorter loop gains less from pairs than it takes to make them.
const LEAST_PAIRED: usize = 64;

pub struct Interleaving {
    pub groups: usize,
    /// Whether each of those is a pair of groups.
    pub is_paired: bool,
    batches: usize,
    stages: Vec<Range<usize>>,
    /// Whether the body holds no loop.
    is_straight: bool,
}

impl Interleaving {
    /// For the `length` lanes that are left after the last whole iteration.
    pub fn for_rest(&self, length: usize) -> Self {
        let groups = if self.is_straight { 1 } else { (length / GROUP_LANES).max(1) };
        Self { groups, is_paired: false, batches: 1, stages: Vec::new(), ..*self }
    }

    pub fn lanes(&self) -> usize {
        (GROUP_LANES * self.groups * self.batches) << usize::from(self.is_paired)
    }
}

impl Lowerer<'_> {
    /// `length` is the most lanes that the loop may have.
    pub(super) fn interleaving(&self, body: Range<usize>, length: usize) -> Interleaving {
        let (most_live, operations) = self.pressure(body.clone());
        let fits = |groups: usize| {
            groups * operations <= MOST_OPERATIONS && groups * GROUP_LANES <= length
        };
        let is_straight = !self.kernel.code[body.clone()].contains(&Inst::End);
        let carried: usize = (body.clone())
            .filter(|&at| matches!(self.kernel.code[at], Inst::Reduce(..) | Inst::Variable(_)))
            .map(|at| 1 + usize::from(is_wide(self.kernel.types[at])))
            .sum();
        let has_room = |groups: usize| {
            groups * most_live <= MOST_LIVE_VECTORS && groups * carried <= MOST_CARRIED_VECTORS
        };
        // An inner loop waits for its own last iteration, which it takes eight groups to hide.
        let mut choices = [8, 4, 2].into_iter().skip(usize::from(is_straight));
        let groups = choices.find(|&groups| fits(groups) && has_room(groups)).unwrap_or(1);
        let stages = if is_straight { self.stages(body) } else { vec![body] };
        // A short loop would leave too much to its slower remainder.
        let divides = |lanes: usize| length.is_multiple_of(lanes) || length >= 8 * lanes;
        let can_take_turns = |&batches: &usize| {
            stages.len() > 2 && fits(batches * groups) && divides(batches * groups * GROUP_LANES)
        };
        let is_light = groups <= 2 && carried == 0 && operations <= MOST_LIGHT_OPERATIONS;
        let batches =
            [4, 2].into_iter().skip(usize::from(!is_light)).find(can_take_turns).unwrap_or(1);
        Interleaving { groups, is_paired: false, batches, stages, is_straight }
    }

    /// The same for pairs, if they suit the loop. Its iterations get twice the lanes, unless that would
    /// change which terms meet in a sum, or leave more to the remainder.
    pub(super) fn paired(
        &self,
        own: Interleaving,
        body: Range<usize>,
        length: usize,
    ) -> Interleaving {
        if length < LEAST_PAIRED || !self.suits_pairs(body.clone()) {
            return own;
        }
        let reduces = self.kernel.code[body].iter().any(|inst| matches!(inst, Inst::Reduce(..)));
        let is_long = length.is_multiple_of(2 * own.lanes()) || length >= 16 * own.lanes();
        match (own.groups, own.batches) {
            _ if is_long && !reduces => Interleaving { is_paired: true, ..own },
            (1, _) if reduces => own,
            (_, batches @ 2..) => Interleaving { is_paired: true, batches: batches / 2, ..own },
            (groups @ 2.., _) => Interleaving { is_paired: true, groups: groups / 2, ..own },
            _ => own,
        }
    }

    /// For one group: the most vectors alive at once, and the number of vector operations.
    fn pressure(&self, body: Range<usize>) -> (usize, usize) {
        let (mut live, mut most_live, mut operations) = (0, 0, 0);
        let mut dying = vec![0; body.len() + 1];
        for position in body.clone() {
            let (inst, vectors) = (
                &self.kernel.code[position],
                1 + usize::from(is_wide(self.kernel.types[position])),
            );
            if let Inst::Reduce(..) = inst {
                most_live += vectors;
                live += vectors;
            } else if self.flow.varies(Reg(position as u32)) {
                operations += if let Inst::Bitcast(_) = inst { 0 } else { vectors };
                live += vectors;
                dying[self.flow.last_uses[position] - body.start] += vectors;
            }
            live -= dying[position - body.start];
            most_live = most_live.max(live);
        }
        (most_live, operations)
    }

    fn latency(&self, position: usize) -> usize {
        match self.kernel.code[position] {
            Inst::Const(_) | Inst::Bitcast(_) | Inst::Load(_) | Inst::Store(..) => 0,
            Inst::Binary(BinaryOp::Div, ..) | Inst::Unary(UnaryOp::Sqrt, _) => 11,
            Inst::Fma(..) | Inst::Cast(_) => 4,
            Inst::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..)
                if self.kernel.types[position].is(Kinds::FLOAT) =>
            {
                3
            }
            _ => 1,
        }
    }

    fn stages(&self, body: Range<usize>) -> Vec<Range<usize>> {
        let (mut stages, mut start) = (Vec::new(), body.start);
        // When each result of the current stage is ready.
        let mut ready: Vec<usize> = Vec::new();
        for position in body.clone() {
            let mut begins = 0;
            self.kernel.code[position].for_each_operand(|x| {
                begins = (x.0 as usize).checked_sub(start).map_or(0, |x| ready[x]).max(begins);
            });
            if begins >= STAGE_LATENCY && self.latency(position) > 0 {
                stages.push(start..position);
                (start, begins) = (position, 0);
                ready.clear();
            }
            ready.push(begins + self.latency(position));
        }
        stages.push(start..body.end);
        stages
    }

    pub(super) fn interleaved(&mut self, body: Range<usize>, interleaving: &Interleaving) {
        self.prefetch(body.start - 1, interleaving.lanes());
        if interleaving.batches == 1 {
            return self.block(body);
        }
        let mut batches = vec![self.values[body.clone()].to_vec(); interleaving.batches];
        for stage in &interleaving.stages {
            for (batch, values) in batches.iter_mut().enumerate() {
                self.first_lane = batch * interleaving.lanes() / interleaving.batches;
                self.values[body.clone()].swap_with_slice(values);
                self.block(stage.clone());
                self.values[body.clone()].swap_with_slice(values);
            }
        }
        self.first_lane = 0;
    }
}
