//! Sending 256 rows down a tree at once, one bit for each.
//!
//! Trees share their thresholds. So for a block of rows, each distinct test is answered once, as a
//! mask: a row's bit goes in the bin of its value, and a running OR over the bins gives the rows at
//! or above each threshold. A split then parts the mask of its node with two ANDs, whatever the
//! shape of the tree, and the masks are turned into a byte for each row: the number of its exit.
//!
//! The cost grows with a tree's size and not with its depth, so of a large tree only the top is
//! sifted. Its exits are then nodes, from which the rows walk on.

use std::ops::Range;

use super::keys::{Columns, MISSING_CATEGORY, MISSING_NUMBER, number_key};
use super::mask::{Mask, ROWS};
use super::unions::{Sets, Unions};
use super::walk::payload;
use crate::{NodeKind, Test, Tree};

/// An exit's number is a byte.
const MOST_SPLITS: usize = 255;
/// Of a larger tree. A seventh level would cost as much to sift as to walk.
const TOP_SPLITS: usize = 127;
/// 32 MiB for each thread.
const MOST_MASKS: usize = 1 << 20;
/// The mask of no rows.
const NONE: u32 = 0;

/// The masks of one column, from `first` on.
enum Bins {
    /// The missing rows, then for `i` in `0..=count` those with `i` or more thresholds at or below
    /// their value. The thresholds are a complete binary tree, level by level from position 1.
    Numbers { first: usize, count: usize, thresholds: Vec<u32> },
    /// The rows with each key, and at `last` those with any later key.
    Categories { first: usize, last: u32 },
}

/// The rows of `node` go right if they are in the mask `test` but not in `unless`.
struct SieveSplit {
    node: u32,
    test: u32,
    unless: u32,
}

/// What is sifted of one tree.
pub struct Top {
    parts: Range<usize>,
    /// Bit `b` of the exit's number is the XOR of the masks of some nodes: those in `toggles` from
    /// `ends[b]` to `ends[b + 1]`.
    toggles: Range<usize>,
    ends: [u16; 9],
    exits: usize,
    /// Whether the exits are the payloads of leaves. If not, they are nodes.
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Sieve {
    columns: Vec<(usize, Bins)>,
    unions: Unions,
    masks: usize,
    parts: Vec<SieveSplit>,
    toggles: Vec<u16>,
    exits: Vec<u32>,
    pub tops: Vec<Top>,
    /// In cycles, to make the masks of a block.
    pub cost: u64,
}

pub struct Scratch {
    masks: Vec<Mask>,
    /// The rows that reach each node.
    reach: [Mask; 512],
    running: [Mask; 8 * MOST_SPLITS + 1],
}

fn sifted_splits(tree: &Tree) -> usize {
    let splits = tree.leaves() - 1;
    if splits <= MOST_SPLITS { splits } else { TOP_SPLITS }
}

impl Top {
    /// In cycles, for a block.
    pub fn cost(&self) -> u64 {
        (3 * self.parts.len() + self.toggles.len() + 400) as u64
    }
}

impl Sieve {
    /// `None` if the trees have too many distinct tests.
    pub fn new(trees: &[Tree], columns: &Columns) -> Option<Self> {
        let sifted = |tree| Tree::splits(tree).take(sifted_splits(tree));
        let mut tested = vec![Vec::new(); columns.count()];
        for (_, split) in trees.iter().flat_map(sifted) {
            tested[columns.of_test(split.feature, &split.test) as usize].push(match &split.test {
                Test::Below(threshold) => number_key(*threshold),
                Test::Among(codes) => codes.last().map_or(0, |code| code + 1),
            });
        }
        let mut sieve = Self { masks: 1, ..Self::default() };
        let mut firsts = Vec::new();
        for (column, keys) in tested.iter_mut().enumerate() {
            keys.sort_unstable();
            keys.dedup();
            firsts.push(sieve.masks as u32);
            sieve.add_column(column, keys, column < columns.numbers);
            if sieve.masks > MOST_MASKS {
                return None;
            }
        }
        let mut flips: Vec<u8> = (1..=u8::MAX).collect();
        flips.sort_by_key(|flip| flip.count_ones());
        let (mut root, mut sets) = (0, Sets::default());
        for tree in trees {
            let first_part = sieve.parts.len();
            for (node, split) in sifted(tree) {
                let column = columns.of_test(split.feature, &split.test) as usize;
                let first = firsts[column];
                let (test, unless) = match &split.test {
                    Test::Below(threshold) => {
                        let below =
                            tested[column].partition_point(|key| *key < number_key(*threshold));
                        (first + 2 + below as u32, if split.missing_left { first } else { NONE })
                    }
                    Test::Among(codes) => {
                        let missing = (!split.missing_left).then_some(MISSING_CATEGORY);
                        let keys = missing.into_iter().chain(codes.iter().map(|code| code + 1));
                        let bins: Vec<_> = keys.map(|key| first + key).collect();
                        (sets.add(&bins, &mut sieve.masks), NONE)
                    }
                };
                sieve.parts.push(SieveSplit { node: node as u32, test, unless });
            }
            sieve.add_top(tree, root, first_part, &flips);
            root += tree.nodes.len() as u32;
            if sieve.masks > MOST_MASKS {
                return None;
            }
        }
        sieve.unions = sets.finish();
        sieve.cost += sieve.unions.cost();
        // So that any byte is a valid index into the exits of any tree.
        sieve.exits.extend([0; 256]);
        Some(sieve)
    }

    fn add_column(&mut self, column: usize, keys: &[u32], is_number: bool) {
        let (first, count) = (self.masks, keys.len());
        let Some(&largest) = keys.last() else { return };
        let (bins, masks, levels) = if is_number {
            let levels = count.ilog2() + 1;
            let at_position = |position: usize| {
                let level = position.max(1).ilog2();
                let from_left = position.max(1) - (1 << level);
                let rank = ((2 * from_left + 1) << (levels - 1 - level)) - 1;
                keys.get(rank).copied().unwrap_or(MISSING_NUMBER)
            };
            let thresholds = (0..1 << levels).map(at_position).collect();
            (Bins::Numbers { first, count, thresholds }, count + 2, levels)
        } else {
            (Bins::Categories { first, last: largest + 1 }, largest as usize + 2, 0)
        };
        self.columns.push((column, bins));
        self.masks += masks;
        self.cost += (ROWS * (levels as usize + 3) + 3 * masks) as u64;
    }

    /// A left child has its parent's number. A right child gets a free one that differs in few
    /// bits, and toggles those.
    fn add_top(&mut self, tree: &Tree, root: u32, first_part: usize, flips: &[u8]) {
        let parts = &self.parts[first_part..];
        let (mut numbers, mut is_taken) = (vec![0u8], [false; 256]);
        let mut by_bit: [Vec<u16>; 8] = Default::default();
        is_taken[0] = true;
        for part in parts {
            let number = numbers[part.node as usize];
            let flip = flips.iter().find(|flip| !is_taken[usize::from(number ^ **flip)]);
            let flip = flip.expect("there are no more exits than numbers");
            is_taken[usize::from(number ^ flip)] = true;
            numbers.extend([number, number ^ flip]);
            let bits = (0..8).filter(|bit| flip >> bit & 1 == 1);
            bits.for_each(|bit| by_bit[bit].push(numbers.len() as u16 - 1));
        }
        let (first_toggle, mut ends) = (self.toggles.len(), [0; 9]);
        for (bit, nodes) in by_bit.iter().enumerate() {
            self.toggles.extend(nodes);
            ends[bit + 1] = ends[bit] + nodes.len() as u16;
        }
        let (exits, is_whole) = (self.exits.len(), numbers.len() == tree.nodes.len());
        self.exits.resize(exits + usize::from(*numbers.iter().max().unwrap_or(&0)) + 1, 0);
        // The last node with a number is the lowest, and so the exit.
        for (at, number) in numbers.iter().enumerate() {
            self.exits[exits + usize::from(*number)] = match tree.nodes[at].kind {
                NodeKind::Leaf(start) if is_whole => payload(tree, start),
                _ => root + at as u32,
            };
        }
        let (parts, toggles) = (first_part..self.parts.len(), first_toggle..self.toggles.len());
        self.tops.push(Top { parts, toggles, ends, exits, is_whole });
    }

    pub fn scratch(&self) -> Box<Scratch> {
        let (masks, none) = (vec![Mask::default(); self.masks], Mask::default());
        Box::new(Scratch { masks, reach: [none; 512], running: [none; 8 * MOST_SPLITS + 1] })
    }

    /// Answers every test for the keys of a block.
    #[inline(always)]
    pub fn prepare(&self, keys: &[u32], scratch: &mut Scratch) {
        let masks = &mut scratch.masks[..];
        for (column, bins) in &self.columns {
            let keys: &[u32; ROWS] = &keys.as_chunks().0[*column];
            match *bins {
                Bins::Numbers { first, count, ref thresholds } => {
                    masks[first] = missing_rows(keys);
                    bin_numbers(keys, thresholds, &mut masks[first + 1..][..count + 1]);
                }
                Bins::Categories { first, last } => {
                    let bins = &mut masks[first..][..last as usize + 1];
                    bins.fill(Mask::default());
                    keys.iter()
                        .enumerate()
                        .for_each(|(row, key)| bins[last.min(*key) as usize].add(row));
                }
            }
        }
        self.unions.fill(masks);
    }

    /// For each row the number of its exit, and for each number the exit.
    #[inline(always)]
    pub fn sift(&self, top: &Top, scratch: &mut Scratch) -> ([u8; ROWS], &[u32; 256]) {
        let Scratch { masks, reach, running } = scratch;
        assert_eq!(masks.len(), self.masks);
        reach[0] = Mask::ALL;
        for (at, part) in self.parts[top.parts.clone()].iter().enumerate() {
            // SAFETY: parts name only masks that were counted, and the first 511 nodes of a tree.
            unsafe {
                let test = *masks.get_unchecked(part.test as usize);
                let here = *reach.get_unchecked(part.node as usize);
                let right = here & test & !*masks.get_unchecked(part.unless as usize);
                *reach.get_unchecked_mut(2 * at + 1) = here ^ right;
                *reach.get_unchecked_mut(2 * at + 2) = right;
            }
        }
        // One loop for all bits: the end of each of eight short ones would be mispredicted.
        let mut total = Mask::default();
        for (node, sum) in self.toggles[top.toggles.clone()].iter().zip(&mut running[1..]) {
            total = total ^ reach[usize::from(*node) % 512];
            *sum = total;
        }
        let mut bits = [Mask::default(); 8];
        for (bit, ends) in bits.iter_mut().zip(top.ends.windows(2)) {
            *bit = running[usize::from(ends[0])] ^ running[usize::from(ends[1])];
        }
        (Mask::to_bytes(&bits), self.exits[top.exits..].first_chunk().expect("exits are padded"))
    }
}

#[inline(always)]
fn missing_rows(keys: &[u32; ROWS]) -> Mask {
    let mut bytes = [0u32; 32];
    for (bit, keys) in keys.as_chunks::<32>().0.iter().enumerate() {
        for (byte, key) in bytes.iter_mut().zip(keys) {
            *byte |= u32::from(*key == MISSING_NUMBER) << bit;
        }
    }
    Mask::from_bytes(std::array::from_fn(|at| bytes[at] as u8))
}

#[inline(always)]
fn bin_numbers(keys: &[u32; ROWS], thresholds: &[u32], bins: &mut [Mask]) {
    const ABREAST: usize = 8;
    let (levels, last) = (thresholds.len().ilog2(), bins.len() - 1);
    bins.fill(Mask::default());
    for (group, keys) in keys.as_chunks::<ABREAST>().0.iter().enumerate() {
        let mut positions = [1; ABREAST];
        for _ in 0..levels {
            for (position, key) in positions.iter_mut().zip(keys) {
                // SAFETY: after `n` levels a position is below `2 << n`, and here `n < levels`.
                let threshold = unsafe { thresholds.get_unchecked(*position) };
                *position = 2 * *position + usize::from(key >= threshold);
            }
        }
        for (lane, position) in positions.into_iter().enumerate() {
            bins[(position - (1 << levels)).min(last)].add(group * ABREAST + lane);
        }
    }
    let mut above = Mask::default();
    for bin in bins.iter_mut().rev() {
        above = above | *bin;
        *bin = above;
    }
}
