//! Adding up the leaves of a forest, for blocks of rows shared among threads.
//!
//! A block is turned into keys, and then either [walks](walk) down the trees or is
//! [sifted](sieve) through them, whichever should take less time. Both find the same leaves.

mod keys;
mod mask;
mod sieve;
#[cfg(test)]
mod tests;
mod unions;
mod walk;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use ferrax_ir::Result;
use ferrax_ir::host::{Host, Spend};
use keys::Columns;
pub use keys::{Dense, Rows, Sparse};
use mask::ROWS;
use sieve::Sieve;
use walk::{PATHS, TreePath, Walker};

use crate::pace::Pace;
use crate::{Forest, Link, Test, Tree};

/// A block of a very wide table has fewer rows, so that its keys stay near the cache.
const MOST_KEYS: usize = 1 << 19;
/// In cycles. Less is not worth waking a thread for.
const TASK_WORK: u64 = 100_000;

pub struct Engine {
    columns: Columns,
    walker: Walker,
    outlines: Vec<Outline>,
    /// For each tree and for the end, the cycles that a row takes to walk the trees before it.
    costs: Vec<u64>,
    /// Made when the first batch arrives that is large enough.
    sieve: OnceLock<Option<Sieve>>,
}

/// What the inner loops need of a tree.
struct Outline {
    root: u32,
    /// Enough for most paths.
    steps: u32,
    has_sets: bool,
    output: Option<u32>,
}

pub struct Job<'a> {
    pub forest: &'a Forest,
    pub trees: Range<usize>,
    pub link: Link,
    pub rows: Rows<'a>,
    /// Row by row, in the place of the forest's own start.
    pub margins: Option<&'a [f32]>,
}

#[derive(Clone, Copy)]
struct Method<'a> {
    /// A block has `1 << shift` rows.
    shift: u32,
    sieve: Option<&'a Sieve>,
    has_avx2: bool,
}

struct Scratch {
    keys: Vec<u32>,
    /// Output by output, like the keys.
    sums: Vec<f32>,
    by_row: Vec<f32>,
    sieve: Option<Box<sieve::Scratch>>,
}

impl Engine {
    pub fn new(trees: &[Tree], pace: &Pace<'_>) -> Result<Self> {
        let columns = Columns::of(trees);
        let walker = Walker::new(trees, &columns, pace)?;
        let (mut outlines, mut costs, mut root) = (Vec::new(), vec![0], 0);
        for tree in trees {
            let (depth, balanced) =
                (tree.depth() as u32, tree.leaves().next_power_of_two().ilog2());
            let steps = if depth <= balanced + 2 { depth } else { balanced };
            let has_sets = tree.splits().any(|(_, split)| matches!(split.test, Test::Among(_)));
            outlines.push(Outline { root, steps, has_sets, output: tree.output.map(|x| x as u32) });
            let cost = (2 + u64::from(has_sets)) * u64::from((depth + 3 * steps) / 4) + 5;
            costs.push(costs[costs.len() - 1] + cost + tree.width() as u64);
            root += tree.nodes.len() as u32;
        }
        Ok(Self { columns, walker, outlines, costs, sieve: OnceLock::new() })
    }

    /// Roughly, the cycles that one row takes to walk these trees.
    pub fn work(&self, trees: &Range<usize>) -> u64 {
        self.costs[trees.end] - self.costs[trees.start] + self.columns.count() as u64 + 10
    }
}

impl<'a> Job<'a> {
    /// Writes the predictions, row by row.
    pub fn run(&self, host: &dyn Host, out: &mut [MaybeUninit<f32>]) -> Result<()> {
        self.run_by(self.method(), host, out)
    }

    fn method(&self) -> Method<'a> {
        let (engine, rows) = (&self.forest.engine, self.rows.count());
        let width = engine.columns.count().max(self.forest.outputs());
        let roomy = (MOST_KEYS / width).max(1).min(rows.next_power_of_two()).min(ROWS);
        let sieve = (rows >= ROWS / 8 && width * ROWS <= 4 * MOST_KEYS)
            .then(|| engine.sieve.get_or_init(|| Sieve::new(self.forest.trees(), &engine.columns)))
            .and_then(|sieve| sieve.as_ref().filter(|sieve| self.gains_by(sieve)));
        let shift = if sieve.is_some() { ROWS } else { roomy }.ilog2();
        Method { shift, sieve, has_avx2: has_avx2() }
    }

    fn gains_by(&self, sieve: &Sieve) -> bool {
        /// The cycles that a row is spared by starting below the top of a tree.
        const SPARED: u64 = 12;
        let costs = &self.forest.engine.costs;
        let (mut per_block, mut per_row) = (sieve.cost, 0);
        for (tree, top) in self.trees.clone().zip(&sieve.tops[self.trees.clone()]) {
            per_block += top.cost();
            per_row += if top.is_whole { costs[tree + 1] - costs[tree] } else { SPARED };
        }
        let rows = self.rows.count() as u64;
        per_block * rows.div_ceil(ROWS as u64) < per_row.saturating_mul(rows)
    }

    fn run_by(
        &self,
        method: Method<'_>,
        host: &dyn Host,
        out: &mut [MaybeUninit<f32>],
    ) -> Result<()> {
        let (rows, width) = (self.rows.count(), self.link.width(self.forest.outputs()));
        assert_eq!(out.len(), rows * width);
        let (work, block) = (self.forest.engine.work(&self.trees), 1 << method.shift);
        let task_rows = (TASK_WORK.div_ceil(work) as usize).next_multiple_of(block);
        let task = |first: usize, out: &mut [_], scratch: &mut Scratch, spend: &Spend<'_>| {
            for (first, out) in (first..rows).step_by(block).zip(out.chunks_mut(block * width)) {
                self.block_by(method, first..rows.min(first + block), out, scratch, spend)?;
            }
            Ok(())
        };
        if rows as u64 <= TASK_WORK / work {
            return task(0, out, &mut self.scratch(method), &|_| Ok(()));
        }
        // Tasks take the next piece of the result, whatever their number, and an idle scratch.
        let pieces = out.chunks_mut(task_rows * width).enumerate();
        let shared = Mutex::new((pieces, Vec::new()));
        let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        host.share(rows.div_ceil(task_rows), &|_, spend| {
            let mut taken = lock();
            let ((number, piece), idle) =
                (taken.0.next().expect("a piece for each task"), taken.1.pop());
            drop(taken);
            let mut scratch = idle.unwrap_or_else(|| self.scratch(method));
            task(number * task_rows, piece, &mut scratch, spend)?;
            lock().1.push(scratch);
            Ok(())
        })
    }

    fn scratch(&self, method: Method<'_>) -> Scratch {
        Scratch {
            keys: self.forest.engine.columns.blank(method.shift),
            sums: vec![0.0; self.forest.outputs() << method.shift],
            by_row: Vec::new(),
            sieve: method.sieve.map(Sieve::scratch),
        }
    }

    fn block_by(
        &self,
        method: Method<'_>,
        range: Range<usize>,
        out: &mut [MaybeUninit<f32>],
        scratch: &mut Scratch,
        spend: &Spend<'_>,
    ) -> Result<()> {
        let (outputs, shift) = (self.forest.outputs(), method.shift);
        for (output, sums) in scratch.sums.chunks_exact_mut(1 << shift).enumerate() {
            match self.margins {
                None => sums.fill(self.forest.start[output]),
                Some(margins) => {
                    range
                        .clone()
                        .zip(sums)
                        .for_each(|(row, sum)| *sum = margins[row * outputs + output]);
                }
            }
        }
        match method.has_avx2 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the processor was asked.
            true => unsafe { self.add_leaves_with_avx2(method, range.clone(), scratch, spend) },
            _ => self.add_leaves(method, range.clone(), scratch, spend),
        }?;
        let Scratch { keys, sums, by_row, .. } = scratch;
        self.forest.engine.columns.clear(&self.rows, range.clone(), keys, shift)?;
        let margins = if outputs == 1 || shift == 0 {
            &mut sums[..range.len() * outputs]
        } else {
            by_row.clear();
            (0..range.len())
                .for_each(|lane| by_row.extend(sums[lane..].iter().step_by(1 << shift)));
            &mut by_row[..]
        };
        self.link.apply(margins, outputs);
        let predictions = margins.iter().step_by(outputs / self.link.width(outputs));
        out.iter_mut()
            .zip(predictions)
            .for_each(|(out, prediction)| *out = MaybeUninit::new(*prediction));
        spend((keys.len() + 16 * sums.len()) as u64)
    }

    /// The same code as [`add_leaves`](Self::add_leaves), compiled for wider vectors.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    fn add_leaves_with_avx2(
        &self,
        method: Method<'_>,
        range: Range<usize>,
        scratch: &mut Scratch,
        spend: &Spend<'_>,
    ) -> Result<()> {
        self.add_leaves(method, range, scratch, spend)
    }

    #[inline(always)]
    fn add_leaves(
        &self,
        Method { shift, sieve, .. }: Method<'_>,
        range: Range<usize>,
        Scratch { keys, sums, sieve: masks, .. }: &mut Scratch,
        spend: &Spend<'_>,
    ) -> Result<()> {
        let (engine, rows) = (&self.forest.engine, range.len());
        engine.columns.fill(&self.rows, range, keys, shift)?;
        let (mut paths, mut payloads) = ([TreePath::default(); PATHS], [0; PATHS]);
        let Some((sieve, masks)) = sieve.zip(masks.as_deref_mut()) else {
            let together = PATHS / rows;
            for first in self.trees.clone().step_by(together) {
                let trees = first..self.trees.end.min(first + together);
                let (mut count, mut steps, mut has_sets) = (0, 0, false);
                for outline in &engine.outlines[trees.clone()] {
                    for row in 0..rows {
                        let (row, slot) = (row as u16, count as u16);
                        paths[count % PATHS] = TreePath { node: outline.root, row, slot };
                        count += 1;
                    }
                    (steps, has_sets) = (steps.max(outline.steps), has_sets | outline.has_sets);
                }
                let (keys, paths) = ((&keys[..], shift), &mut paths[..count]);
                engine.walker.walk(keys, paths, (steps, has_sets), &mut payloads, spend)?;
                for (tree, payloads) in trees.zip(payloads.chunks(rows)) {
                    self.add(tree, payloads.iter().copied(), sums, shift, spend)?;
                }
            }
            return Ok(());
        };
        sieve.prepare(keys, masks);
        for tree in self.trees.clone() {
            let (top, outline) = (&sieve.tops[tree], &engine.outlines[tree]);
            let (numbers, table) = sieve.sift(top, masks);
            let exits = numbers.iter().map(|number| table[usize::from(*number)]);
            if let (true, Some(output)) = (top.is_whole, outline.output) {
                add_exits(&numbers, table, &mut sums.as_chunks_mut().0[output as usize]);
            } else if top.is_whole {
                self.add(tree, exits, sums, shift, spend)?;
            } else {
                for ((row, path), node) in (0..).zip(&mut paths).zip(exits) {
                    *path = TreePath { node, row, slot: row };
                }
                let rest = (outline.steps.saturating_sub(7).max(2), outline.has_sets);
                engine.walker.walk(
                    (keys, shift),
                    &mut paths[..rows],
                    rest,
                    &mut payloads,
                    spend,
                )?;
                self.add(tree, payloads[..rows].iter().copied(), sums, shift, spend)?;
            }
            spend(top.cost())?;
        }
        Ok(())
    }

    /// Adds one tree's leaf for each row.
    #[inline(always)]
    fn add(
        &self,
        tree: usize,
        payloads: impl Iterator<Item = u32> + Clone,
        sums: &mut [f32],
        shift: u32,
        spend: &Spend<'_>,
    ) -> Result<()> {
        if let Some(output) = self.forest.engine.outlines[tree].output {
            let sums = &mut sums[(output as usize) << shift..][..1 << shift];
            sums.iter_mut().zip(payloads).for_each(|(sum, bits)| *sum += f32::from_bits(bits));
            return Ok(());
        }
        let values = &self.forest.trees()[tree].values;
        for (output, sums) in sums.chunks_exact_mut(1 << shift).enumerate() {
            let leaves = payloads.clone().map(|start| values[start as usize + output]);
            sums.iter_mut().zip(leaves).for_each(|(sum, leaf)| *sum += leaf);
        }
        spend(sums.len() as u64)
    }
}

/// Eight rows at a time, which makes the additions one vector's.
#[inline(always)]
fn add_exits(numbers: &[u8; ROWS], exits: &[u32; 256], sums: &mut [f32; ROWS]) {
    for (sums, numbers) in sums.as_chunks_mut::<8>().0.iter_mut().zip(numbers.as_chunks::<8>().0) {
        *sums =
            std::array::from_fn(|at| sums[at] + f32::from_bits(exits[usize::from(numbers[at])]));
    }
}

fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
