//! Rows as the engines read them: a column of integer keys for each feature in use.

use std::marker::PhantomData;
use std::ops::Range;

use ferrax_ir::{Result, ensure};

use crate::tree::CATEGORY_LIMIT;
use crate::{Test, Tree};

/// Above the key of every number.
pub const MISSING_NUMBER: u32 = u32::MAX;
pub const MISSING_CATEGORY: u32 = 0;

/// Keys are in the order of their numbers, and never 0.
#[inline(always)]
pub fn number_key(x: f32) -> u32 {
    let (bits, sign) = (x.to_bits(), 1 << 31);
    let key = if bits > sign { !bits } else { bits | sign };
    if x.is_nan() { MISSING_NUMBER } else { key }
}

/// One more than the code. What cannot be a code gets a key beyond every set.
#[inline(always)]
fn category_key(x: f32) -> u32 {
    let key = if (0.0..CATEGORY_LIMIT as f32).contains(&x) { x as u32 + 1 } else { u32::MAX };
    if x.is_nan() { MISSING_CATEGORY } else { key }
}

/// A matrix in anyone's memory.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    memory: PhantomData<&'a [u8]>,
    start: *const u8,
    is_double: bool,
    pub(crate) shape: [usize; 2],
    /// In bytes.
    strides: [isize; 2],
}

// SAFETY: the memory is only read.
unsafe impl Sync for Dense<'_> {}

impl Dense<'_> {
    /// # Safety
    /// An `f32`, or an `f64` if `is_double`, must be readable at each index while this lives. It
    /// need not be aligned.
    pub unsafe fn new(
        start: *const u8,
        is_double: bool,
        shape: [usize; 2],
        strides: [isize; 2],
    ) -> Self {
        Self { memory: PhantomData, start, is_double, shape, strides }
    }
}

/// Compressed rows. An entry that is absent is missing.
#[derive(Clone, Copy)]
pub struct Sparse<'a> {
    pub values: &'a [f32],
    pub features: &'a [i32],
    pub starts: &'a [i64],
    pub width: usize,
}

#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Dense(Dense<'a>),
    Sparse(Sparse<'a>),
}

impl Rows<'_> {
    pub fn count(&self) -> usize {
        match self {
            Self::Dense(dense) => dense.shape[0],
            Self::Sparse(sparse) => sparse.starts.len() - 1,
        }
    }
}

/// The features that are compared as numbers, then those that are looked up as categories.
pub struct Columns {
    features: Vec<u32>,
    pub numbers: usize,
    /// By feature, its column as a number and as a category. Later features are searched for.
    by_feature: Vec<[Option<u32>; 2]>,
}

impl Columns {
    const MOST_LISTED: usize = 1 << 20;

    pub fn of(trees: &[Tree]) -> Self {
        let splits = trees.iter().flat_map(Tree::splits);
        let mut uses: Vec<_> = splits
            .map(|(_, split)| (matches!(split.test, Test::Among(_)), split.feature))
            .collect();
        uses.sort_unstable();
        uses.dedup();
        let numbers = uses.partition_point(|(is_category, _)| !is_category);
        let features: Vec<_> = uses.iter().map(|(_, feature)| *feature).collect();
        let listed = features.iter().max().map_or(0, |last| *last as usize + 1);
        let mut by_feature = vec![[None; 2]; listed.min(Self::MOST_LISTED)];
        for (column, &(is_category, feature)) in (0..).zip(&uses) {
            if let Some(columns) = by_feature.get_mut(feature as usize) {
                columns[usize::from(is_category)] = Some(column);
            }
        }
        Self { features, numbers, by_feature }
    }

    pub fn count(&self) -> usize {
        self.features.len()
    }

    #[inline]
    fn find(&self, feature: u32) -> [Option<u32>; 2] {
        match self.by_feature.get(feature as usize) {
            Some(columns) => *columns,
            None if self.by_feature.len() < Self::MOST_LISTED => [None; 2],
            None => [0..self.numbers, self.numbers..self.count()].map(|part| {
                let at = self.features[part.clone()].binary_search(&feature).ok()?;
                Some((part.start + at) as u32)
            }),
        }
    }

    pub fn of_test(&self, feature: u32, test: &Test) -> u32 {
        self.find(feature)[usize::from(matches!(test, Test::Among(_)))].expect("a feature in use")
    }

    /// Missing keys for `1 << shift` rows. Leaves read column 0, so there always is one.
    pub fn blank(&self, shift: u32) -> Vec<u32> {
        let mut keys = vec![MISSING_NUMBER; self.count().max(1) << shift];
        keys[self.numbers << shift..].fill(MISSING_CATEGORY);
        keys
    }

    /// Writes the keys of `range` over ones that are blank, if the rows are sparse.
    #[inline(always)]
    pub fn fill(
        &self,
        rows: &Rows<'_>,
        range: Range<usize>,
        keys: &mut [u32],
        shift: u32,
    ) -> Result<()> {
        match rows {
            Rows::Dense(x) if x.is_double => self.gather(x, range, keys, shift, |x: f64| x as f32),
            Rows::Dense(x) => self.gather(x, range, keys, shift, |x: f32| x),
            Rows::Sparse(x) => return self.scatter(x, range, keys, shift, |x| x),
        }
        Ok(())
    }

    /// Undoes [`fill`](Self::fill), as far as the next one needs.
    pub fn clear(
        &self,
        rows: &Rows<'_>,
        range: Range<usize>,
        keys: &mut [u32],
        shift: u32,
    ) -> Result<()> {
        match rows {
            Rows::Dense(_) => Ok(()),
            Rows::Sparse(x) => self.scatter(x, range, keys, shift, |_| f32::NAN),
        }
    }

    #[inline(always)]
    fn gather<T>(
        &self,
        x: &Dense<'_>,
        range: Range<usize>,
        keys: &mut [u32],
        shift: u32,
        single: impl Fn(T) -> f32,
    ) {
        /// Few enough rows to stay in the cache while their columns are read in turn.
        const TILE: usize = 16;
        assert!(range.end <= x.shape[0]);
        for first in range.clone().step_by(TILE) {
            let count = TILE.min(range.end - first);
            let columns = self.features.iter().zip(keys.chunks_exact_mut(1 << shift));
            for (column, (&feature, keys)) in columns.enumerate() {
                assert!((feature as usize) < x.shape[1]);
                let read = |row: usize| {
                    let offset = row as isize * x.strides[0] + feature as isize * x.strides[1];
                    // SAFETY: the row and the feature are inside the shape, as asserted.
                    single(unsafe { x.start.offset(offset).cast::<T>().read_unaligned() })
                };
                let keys = &mut keys[first - range.start..][..count];
                match (<&mut [u32; TILE]>::try_from(&mut *keys), column < self.numbers) {
                    // With a known length, the keys are made in vectors.
                    (Ok(tile), true) => {
                        (first..).zip(&mut *tile).for_each(|(row, key)| *key = read(row).to_bits());
                        tile.iter_mut().for_each(|key| *key = number_key(f32::from_bits(*key)));
                    }
                    (_, true) => {
                        (first..).zip(keys).for_each(|(row, key)| *key = number_key(read(row)))
                    }
                    _ => (first..).zip(keys).for_each(|(row, key)| *key = category_key(read(row))),
                }
            }
        }
    }

    fn scatter(
        &self,
        x: &Sparse<'_>,
        range: Range<usize>,
        keys: &mut [u32],
        shift: u32,
        change: impl Fn(f32) -> f32,
    ) -> Result<()> {
        for (lane, row) in range.enumerate() {
            let entries = x.starts[row] as usize..x.starts[row + 1] as usize;
            ensure!(
                entries.start <= entries.end && entries.end <= x.values.len(),
                Value,
                "row {row} of the sparse matrix lies outside its entries."
            );
            for (&feature, &value) in x.features[entries.clone()].iter().zip(&x.values[entries]) {
                ensure!(
                    (feature as usize) < x.width,
                    Value,
                    "row {row} of the sparse matrix has an entry in column {feature} of {}.",
                    x.width
                );
                let [number, category] = self.find(feature as u32);
                if let Some(column) = number {
                    keys[((column as usize) << shift) + lane] = number_key(change(value));
                }
                if let Some(column) = category {
                    keys[((column as usize) << shift) + lane] = category_key(change(value));
                }
            }
        }
        Ok(())
    }
}
