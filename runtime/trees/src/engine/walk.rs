//! Walking down trees without branches, many paths at a time.
//!
//! A step waits on two loads, so independent paths each take one in turn: those of several rows, or
//! of one row in several trees. Every few steps the finished ones drop out, which makes an
//! unbalanced tree cost what its paths do.

use ferrax_ir::host::Spend;
use ferrax_ir::{Result, ensure};

use super::keys::{Columns, MISSING_CATEGORY, MISSING_NUMBER, number_key};
use crate::pace::Pace;
use crate::{NodeKind, Test, Tree};

/// The most paths in one walk.
pub const PATHS: usize = 256;
const STEPS_BETWEEN_CHECKS: u32 = 3;
const BY_SET: u32 = 1 << 31;

/// A split on a number goes right if `key - low < span`, wrapping. The missing key is the last, so
/// the span says where it goes.
///
/// A split on a category has `BY_SET` in `column`, and goes right if the bit `low + min(key, span)`
/// of the sets is 1.
///
/// A leaf has a span of 0 and is its own left child. `low` is its payload: the bits of its value,
/// or where its values start in its tree.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct WalkStep {
    low: u32,
    span: u32,
    column: u32,
    left: u32,
}

#[derive(Clone, Copy, Default)]
pub struct TreePath {
    pub node: u32,
    pub row: u16,
    /// Where its payload goes.
    pub slot: u16,
}

pub struct Walker {
    /// The nodes of all trees, in order. Every child, column and bit that one names exists.
    steps: Vec<WalkStep>,
    /// Bit 0 is 0.
    sets: Vec<u32>,
    columns: usize,
}

pub fn payload(tree: &Tree, start: u32) -> u32 {
    if tree.output.is_some() { tree.values[start as usize].to_bits() } else { start }
}

/// The bits of a set are for the missing key, each code up to its last, and all other keys.
fn span_of(codes: &[u32]) -> u32 {
    codes.last().map_or(1, |last| last + 2)
}

impl Walker {
    pub fn new(trees: &[Tree], columns: &Columns, pace: &Pace<'_>) -> Result<Self> {
        let bits = trees.iter().flat_map(Tree::splits).map(|(_, split)| match &split.test {
            Test::Among(codes) => u64::from(span_of(codes)) + 1,
            Test::Below(_) => 0,
        });
        let bits = bits.sum::<u64>() + 1;
        ensure!(
            bits < 1 << 32,
            Value,
            "the model's sets of categories need {} MiB, and the limit is 512 MiB.\n\
             Fix: train on codes that count up from 0, or on fewer categories.",
            bits >> 23
        );
        let (mut sets, mut next_bit) = (vec![0; bits.div_ceil(32) as usize], 1);
        let mut steps = Vec::with_capacity(trees.iter().map(|tree| tree.nodes.len()).sum());
        for tree in trees {
            pace.count(tree.nodes.len())?;
            let root = steps.len() as u32;
            for node in &tree.nodes {
                let split = match &node.kind {
                    NodeKind::Split(split) => split,
                    NodeKind::Leaf(start) => {
                        let (low, left) = (payload(tree, *start), steps.len() as u32);
                        steps.push(WalkStep { low, span: 0, column: 0, left });
                        continue;
                    }
                };
                let (column, left) =
                    (columns.of_test(split.feature, &split.test), root + split.left);
                steps.push(match &split.test {
                    Test::Below(threshold) => {
                        let low = number_key(*threshold);
                        let span = MISSING_NUMBER - low + u32::from(!split.missing_left);
                        WalkStep { low, span, column, left }
                    }
                    Test::Among(codes) => {
                        let (low, span) = (next_bit, span_of(codes));
                        let missing = (!split.missing_left).then_some(MISSING_CATEGORY);
                        for bit in
                            codes.iter().map(|code| code + 1).chain(missing).map(|key| low + key)
                        {
                            sets[bit as usize / 32] |= 1 << (bit % 32);
                        }
                        next_bit += span + 1;
                        WalkStep { low, span, column: column | BY_SET, left }
                    }
                });
            }
        }
        Ok(Self { steps, sets, columns: columns.count().max(1) })
    }

    /// Follows `paths` to their leaves, taking `steps` before looking which have arrived. Without
    /// `has_sets`, their trees must have no split on a category.
    #[inline(always)]
    pub fn walk(
        &self,
        (keys, shift): (&[u32], u32),
        mut paths: &mut [TreePath],
        (mut steps, has_sets): (u32, bool),
        payloads: &mut [u32; PATHS],
        spend: &Spend<'_>,
    ) -> Result<()> {
        let is_valid = |path: &TreePath| {
            (path.node < self.steps.len() as u32) & (u32::from(path.row) >> shift == 0)
        };
        assert!(paths.iter().fold(keys.len() >= self.columns << shift, |all, x| all & is_valid(x)));
        while !paths.is_empty() {
            for _ in 0..steps {
                // SAFETY: the keys and the paths were just checked, and steps keep a path valid.
                unsafe {
                    match has_sets {
                        true => self.advance::<true>(keys, shift, paths),
                        false => self.advance::<false>(keys, shift, paths),
                    }
                }
            }
            spend(paths.len() as u64 * u64::from(steps) * 4)?;
            let mut kept = 0;
            for at in 0..paths.len() {
                let path = paths[at];
                let step = &self.steps[path.node as usize];
                payloads[path.slot as usize % PATHS] = step.low;
                paths[kept] = path;
                kept += usize::from(step.span != 0);
            }
            (paths, steps) = (&mut paths[..kept], STEPS_BETWEEN_CHECKS);
        }
        Ok(())
    }

    /// # Safety
    /// `keys` must have `1 << shift` rows for every column, and each path must name one of those
    /// rows and a node. Without `SETS`, no path may meet a split on a category.
    #[inline(always)]
    unsafe fn advance<const SETS: bool>(&self, keys: &[u32], shift: u32, paths: &mut [TreePath]) {
        let (steps, sets) = (&self.steps[..], &self.sets[..]);
        for path in paths {
            // SAFETY: the caller vouches for the path, and `new` for all that a step names.
            unsafe {
                let step = steps.get_unchecked(path.node as usize);
                let column = if SETS { step.column & !BY_SET } else { step.column };
                let key = *keys.get_unchecked(((column as usize) << shift) + path.row as usize);
                let mut right = u32::from(key.wrapping_sub(step.low) < step.span);
                if SETS {
                    let by_set = (step.column as i32 >> 31) as u32;
                    let bit = step.low.wrapping_add(key.min(step.span)) & by_set;
                    let is_in = (sets.get_unchecked(bit as usize / 32) >> (bit % 32)) & 1;
                    right = (right & !by_set) | is_in;
                }
                path.node = step.left + right;
                prefetch(steps.as_ptr().add(path.node as usize));
            }
        }
    }
}

#[inline(always)]
fn prefetch(_step: *const WalkStep) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that cannot fault, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_step.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}
