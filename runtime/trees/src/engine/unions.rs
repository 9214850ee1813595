//! The masks of splits on categories, each a union of bins.
//!
//! A set is cut into pieces of a few neighbouring bins. There are only so many such pieces, so sets
//! share them, and each is joined once for a block.

use std::collections::HashMap;

use super::mask::Mask;

const BINS_IN_A_PIECE: u32 = 6;

/// The unions that are wanted, each with the position of its mask.
#[derive(Default)]
pub struct Sets {
    pieces: HashMap<Vec<u32>, u32>,
    wholes: HashMap<Vec<u32>, u32>,
}

fn join(known: &mut HashMap<Vec<u32>, u32>, parts: &[u32], masks: &mut usize) -> u32 {
    if let [only] = parts {
        return *only;
    }
    *known.entry(parts.to_vec()).or_insert_with(|| {
        *masks += 1;
        *masks as u32 - 1
    })
}

impl Sets {
    /// The mask of the rows in `bins`, which ascend. New masks are counted in `masks`.
    pub fn add(&mut self, bins: &[u32], masks: &mut usize) -> u32 {
        let pieces = bins.chunk_by(|a, b| a / BINS_IN_A_PIECE == b / BINS_IN_A_PIECE);
        let pieces: Vec<_> = pieces.map(|piece| join(&mut self.pieces, piece, masks)).collect();
        join(&mut self.wholes, &pieces, masks)
    }

    pub fn finish(self) -> Unions {
        let mut unions = Unions::default();
        for stage in [self.pieces, self.wholes] {
            // In order of length, so that the processor can predict where each one ends.
            let mut stage: Vec<_> = stage.into_iter().collect();
            stage.sort_unstable_by_key(|(parts, mask)| (parts.len(), *mask));
            for (parts, mask) in stage {
                unions.targets.push((mask, parts.len() as u32));
                unions.parts.extend(parts);
            }
        }
        unions
    }
}

#[derive(Default)]
pub struct Unions {
    /// Each mask to make, and how many of `parts` it joins.
    targets: Vec<(u32, u32)>,
    parts: Vec<u32>,
}

impl Unions {
    /// In cycles, for a block.
    pub fn cost(&self) -> u64 {
        (4 * self.targets.len() + 2 * self.parts.len()) as u64
    }

    #[inline(always)]
    pub fn fill(&self, masks: &mut [Mask]) {
        let mut rest = &self.parts[..];
        for &(target, count) in &self.targets {
            let (parts, mut all);
            ((parts, rest), all) = (rest.split_at(count as usize), Mask::default());
            for part in parts {
                all = all | masks[*part as usize];
            }
            masks[target as usize] = all;
        }
    }
}
