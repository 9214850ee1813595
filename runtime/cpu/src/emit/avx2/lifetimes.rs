//! Where each variable of a listing is needed.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::listing::{Listing, MachineOp, VarRole, VirtualReg};

pub struct Lifetimes<'a> {
    listing: &'a Listing,
    /// The positions that name each variable, ascending.
    mentions: Vec<SmallVec<[u32; 4]>>,
    /// The last of those, or the end of a loop whose every iteration needs the variable.
    last: Vec<usize>,
    /// For a loop or a branch, the position of its `End`.
    pub ends: Vec<usize>,
}

/// What a loop asks of the registers.
pub struct Demand {
    /// The most of the loop's own variables that are alive at once, by class.
    pub locals: [usize; 3],
    pub outsiders: FxHashMap<VirtualReg, Outsider>,
}

/// A variable from before the loop.
#[derive(Clone, Copy, Default)]
pub struct Outsider {
    /// Its uses, counting more for those in inner loops.
    pub weight: u64,
    pub is_written: bool,
}

impl<'a> Lifetimes<'a> {
    pub fn of(listing: &'a Listing) -> Self {
        let count = listing.variables.len();
        let mut this = Self {
            listing,
            mentions: vec![SmallVec::new(); count],
            last: vec![0; count],
            ends: vec![0; listing.ops.len()],
        };
        let mut open = Vec::new();
        for (position, op) in listing.ops.iter().enumerate() {
            match op {
                MachineOp::Loop { .. } | MachineOp::If(_) => open.push(position),
                MachineOp::End => this.ends[open.pop().expect("loops are balanced")] = position,
                _ => {}
            }
        }
        for (position, op) in listing.ops.iter().enumerate() {
            match op {
                MachineOp::Loop { .. } | MachineOp::If(_) => open.push(position),
                MachineOp::End => _ = open.pop(),
                _ => {}
            }
            op.visit(|var, _| {
                this.mentions[var.index()].push(position as u32);
                let crossed = open.iter().find(|&&start| this.is_older(var, start));
                this.last[var.index()] =
                    crossed.map_or(position, |&start| this.ends[start]).max(this.last[var.index()]);
            });
        }
        this
    }

    pub fn is_older(&self, var: VirtualReg, position: usize) -> bool {
        var <= VirtualReg::SCRATCH
            || self.listing.variables[var.index()].constant.is_some()
            || (self.mentions[var.index()][0] as usize) < position
    }

    pub fn is_used(&self, var: VirtualReg) -> bool {
        !self.mentions[var.index()].is_empty()
    }

    pub fn outlives(&self, var: VirtualReg, position: usize) -> bool {
        self.last[var.index()] > position
    }

    pub fn next_mention(&self, var: VirtualReg, after: usize) -> Option<usize> {
        let mentions = &self.mentions[var.index()];
        mentions
            .get(mentions.partition_point(|&position| position as usize <= after))
            .map(|&position| position as usize)
    }

    pub fn demand(&self, start: usize) -> Demand {
        let end = self.ends[start];
        let mut demand = Demand { locals: [0; 3], outsiders: FxHashMap::default() };
        let (mut alive, mut dying) = ([0; 3], vec![[0; 3]; end + 1 - start]);
        // How often an operation in each open loop or branch is taken to run.
        let mut weights = vec![1u64 << 8];
        for position in start..end {
            let op = self.listing.ops[position];
            let outer = weights[weights.len() - 1];
            match op {
                MachineOp::Loop { .. } => weights.push((outer << 3).min(1 << 40)),
                MachineOp::If(_) => weights.push(outer.div_ceil(2)),
                MachineOp::End => _ = weights.pop(),
                _ => {}
            }
            op.visit(|var, role| {
                if self.is_older(var, start) {
                    let outsider = demand.outsiders.entry(var).or_default();
                    outsider.weight += weights[weights.len() - 1];
                    outsider.is_written |= role != VarRole::Reads;
                } else if role == VarRole::Writes && !self.is_older(var, position) {
                    let class = self.listing.variables[var.index()].class as usize;
                    alive[class] += 1;
                    dying[self.last[var.index()].min(end) - start][class] += 1;
                }
            });
            for (class, alive) in alive.iter_mut().enumerate() {
                *alive -= dying[position - start][class];
                demand.locals[class] = demand.locals[class].max(*alive);
            }
        }
        demand
    }
}
