//! One block of queries against all the keys of its head, a tile of keys at a time.
//!
//! ```text
//! forward, for each tile:    weights  = exp(key queryᵀ - peak)
//!                            resultᵀ += valueᵀ weights
//! reverse, for each tile:    weights, as above, and their cotangents, value cotangentᵀ, are kept
//!     and then for each:     the softmax's rule, and one product for each operand
//! ```
//!
//! The reverse pass thus needs nothing from the forward one, and does five products.

use std::ops::Range;

use ferrax_ir::{Result, UninitBuffer};

use super::lanes::Real;
use super::passes::{Running, Settled, Tile};
use super::visible::Sight;
use super::{BLOCK, Problem, TILE};
use crate::library::matmul::{Matrix, Panels, Purpose, Room};
use crate::library::{in_pieces, scratch};
use crate::watch::RunWatch;

/// A whole number of vectors of any length, and of cache lines.
const PADDING: usize = 16;
/// The reverse pass keeps the weights of so many keys, in 4 MiB of `f32`. It computes the rest twice.
const MOST_KEPT_KEYS: usize = 8192;

/// A thread keeps so much for itself, since lines that another core wrote last are slow to take over.
const MOST_OWN_BYTES: usize = 1 << 20;

enum Memory {
    Own { _room: Room },
    Pooled { _buffer: UninitBuffer },
}

impl Memory {
    fn take<T>(count: usize) -> Result<(Self, *mut T)> {
        if count > MOST_OWN_BYTES / size_of::<T>() {
            return scratch(count).map(|(_buffer, start)| (Self::Pooled { _buffer }, start));
        }
        let mut room = Room::take::<T>(Purpose::Blocks, count)?;
        let start = room.start();
        Ok((Self::Own { _room: room }, start))
    }
}

/// One task's memory, and the block that it is at.
pub struct Worker<'a, T: Real> {
    problem: &'a Problem<T>,
    watch: &'a RunWatch<'a>,
    _memory: Memory,
    /// The dense cotangents of the key and the value so far, where they are wanted.
    pub totals: [Option<*mut T>; 2],
    /// Room for dense copies of one head's key and value. Rows that lie far apart share few cache sets.
    copies: [*mut T; 2],
    /// The query and the result's cotangent, with a row for each query.
    rows: [*mut T; 2],
    /// The same with a lane for each query, and with the query scaled.
    columns: [*mut T; 2],
    /// The result or the query's cotangent, with a lane for each query.
    sums: *mut T,
    /// The weights and their cotangents.
    tiles: [*mut T; 2],
    /// The key and the value of this head, dense.
    sequences: [Matrix<T>; 2],
    /// Their greatest magnitudes, once those have been needed.
    magnitudes: Option<[f64; 2]>,
    head: usize,
    queries: Range<usize>,
    sight: Sight,
}

/// `c = a b`, or `c += adds * a b`, for `[rows, depth, columns]`. The rows of `b` are whole vectors.
unsafe fn multiply<T: Real>(
    [a, b, c]: [Matrix<T>; 3],
    [rows, depth, columns]: [usize; 3],
    adds: Option<T>,
) {
    // SAFETY: the caller has the three matrices.
    unsafe { Panels::in_place(T::kernels(), b, depth, columns).multiply(a, rows, c, adds) }
}

impl<'a, T: Real> Worker<'a, T> {
    pub fn new(problem: &'a Problem<T>, watch: &'a RunWatch<'a>) -> Result<Self> {
        let count = (problem.keys * problem.features).next_multiple_of(PADDING);
        let block = BLOCK * problem.features.next_multiple_of(PADDING);
        let [key, value] =
            [&problem.key, &problem.value].map(|x| match problem.is_dense(x.of(0)) {
                true => 0,
                false => count,
            });
        let kept = if problem.cotangent.is_some() { problem.keys.min(MOST_KEPT_KEYS) } else { 0 };
        let tile = (kept + TILE) * BLOCK;
        let total = if problem.cotangent.is_some() { count } else { 0 };
        let sizes = [total, total, key, value, block, block, block, block, block, tile, tile];
        let (memory, mut next) = Memory::take::<T>(sizes.iter().sum())?;
        let [
            of_key,
            of_value,
            key,
            value,
            query,
            cotangent,
            query_t,
            cotangent_t,
            sums,
            weights,
            pulled,
        ] = sizes.map(|size| {
            let start = next;
            next = next.wrapping_add(size);
            start
        });
        Ok(Self {
            problem,
            watch,
            _memory: memory,
            totals: [(1, of_key), (2, of_value)]
                .map(|(at, total)| problem.results[at].as_ref().map(|_| total)),
            copies: [key, value],
            rows: [query, cotangent],
            columns: [query_t, cotangent_t],
            sums,
            tiles: [weights, pulled],
            sequences: [problem.key.of(0), problem.value.of(0)],
            magnitudes: None,
            head: 0,
            queries: 0..0,
            sight: Sight::default(),
        })
    }

    /// Moves on to the key and the value of `head`.
    pub fn enter(&mut self, head: usize) -> Result<()> {
        let problem = self.problem;
        for (at, given) in [problem.key.of(head), problem.value.of(head)].into_iter().enumerate() {
            self.sequences[at] = given;
            if !problem.is_dense(given) {
                self.sequences[at] = problem.dense(self.copies[at]);
                // SAFETY: `new` made room for the copy.
                unsafe { problem.copy_sequence([given, self.sequences[at]], self.watch)? };
            }
        }
        for total in self.totals.into_iter().flatten() {
            // SAFETY: `new` made room for a key.
            in_pieces(problem.keys * problem.features, 1, self.watch, |at| unsafe {
                total.add(at).write(T::default())
            })?;
        }
        self.magnitudes = None;
        Ok(())
    }

    /// A tile with a lane for each query.
    fn lanes_at(&self, start: *mut T, rows: usize) -> Tile<T> {
        Tile { start, rows, lanes: self.queries.len().next_multiple_of(T::kernels().width) }
    }

    /// The query (`side` 0) or the cotangent (1), with a row for each query.
    fn rows_of(&self, side: usize) -> Matrix<T> {
        let down = self.problem.features.next_multiple_of(PADDING) as isize;
        Matrix { start: self.rows[side], down, across: 1 }
    }

    /// Fills a tile with the transpose of this block's rows of `from`.
    unsafe fn read(&self, from: Matrix<T>, to: Tile<T>) {
        let from = from.from(self.queries.start, 0).transposed();
        // SAFETY: the caller has the rows and the tile.
        unsafe { T::kernels().copy(from.into(), to.matrix(), [to.rows, self.queries.len()], true) }
    }

    /// Writes the sums as this block's rows of the result that is shaped like the query.
    unsafe fn write_sums(&self) {
        let Some(result) = &self.problem.results[0] else { return };
        let sums = self.lanes_at(self.sums, self.problem.features);
        let to = result.of(self.head).from(self.queries.start, 0);
        let sizes = [self.queries.len(), sums.rows];
        // SAFETY: the caller has the rows.
        unsafe { T::kernels().copy(sums.matrix().transposed().into(), to, sizes, false) }
    }

    unsafe fn begin(&mut self, head: usize, block: usize) {
        let problem @ &Problem { features, .. } = self.problem;
        (self.head, self.queries) = (head, block * BLOCK..problem.queries.min((block + 1) * BLOCK));
        problem.visibility.look(head, self.queries.clone(), &mut self.sight);
        let columns = self.columns.map(|start| self.lanes_at(start, features));
        // SAFETY: the caller has this block of the operands, and `new` made room for any block.
        unsafe {
            self.sums.write_bytes(0, features * columns[0].lanes);
            self.read(problem.query.of(head), columns[0]);
            (problem.passes.scale)(columns[0], &[self.scale(); BLOCK]);
            let Some(cotangent) = &problem.cotangent else { return };
            self.read(cotangent.of(head), columns[1]);
            for (side, given) in [&problem.query, cotangent].into_iter().enumerate() {
                let from = given.of(head).from(self.queries.start, 0).into();
                T::kernels().copy(from, self.rows_of(side), [self.queries.len(), features], true);
            }
        }
    }

    unsafe fn scale(&self) -> T {
        // SAFETY: the caller has the operands.
        unsafe { *self.problem.scale.of(self.head).start }
    }

    /// The key times the query for `side` 0, and the value times the cotangent for 1.
    unsafe fn pair(&self, side: usize, keys: &Range<usize>, to: Tile<T>, adds: bool) {
        let features = self.problem.features;
        let columns = self.lanes_at(self.columns[side], features).matrix();
        let matrices = [self.sequences[side].from(keys.start, 0), columns, to.matrix()];
        // SAFETY: the caller has room for the tile.
        unsafe { multiply(matrices, [keys.len(), features, to.lanes], adds.then_some(T::ONE)) }
    }

    /// Adds the transposed key (`side` 0) or value (1) times a tile, and a factor, to the sums.
    unsafe fn gather(&self, side: usize, keys: &Range<usize>, tile: Tile<T>, factor: T) {
        let sums = self.lanes_at(self.sums, self.problem.features);
        let sequence = self.sequences[side].from(keys.start, 0).transposed();
        // SAFETY: the caller has the tile.
        unsafe {
            multiply(
                [sequence, tile.matrix(), sums.matrix()],
                [sums.rows, keys.len(), sums.lanes],
                Some(factor),
            )
        }
    }

    /// Writes the weights of `keys` at `start`.
    unsafe fn weigh(
        &self,
        keys: &Range<usize>,
        start: *mut T,
        running: &mut Running<T>,
    ) -> Result<Tile<T>> {
        let (problem, tile) = (self.problem, self.lanes_at(start, keys.len()));
        let is_unbiased =
            || problem.visibility.is_unbiased(self.head, self.queries.start, keys.clone());
        let bias = problem.bias.as_ref().filter(|_| !is_unbiased());
        // SAFETY: the caller has the operands and the room.
        unsafe {
            if let Some(bias) = bias {
                self.read(bias.of(self.head).from(0, keys.start), tile);
            }
            self.pair(0, keys, tile, bias.is_some());
            (problem.passes.weigh)(
                tile,
                self.sight.seen(keys.clone(), &mut [0; TILE]),
                problem.fill,
                running,
            );
        }
        self.watch.spend((tile.rows * tile.lanes * problem.features) as u64).map(|()| tile)
    }

    /// Whether the keys that have been skipped add nothing. They do add something if a query sees no
    /// better key, or if their weight of zero would be multiplied by an infinity or a NaN.
    unsafe fn may_skip(&mut self, running: &Running<T>) -> bool {
        let problem @ &Problem { passes, keys, features, .. } = self.problem;
        if self.sight.tiles.iter().map(Range::len).sum::<usize>() == keys {
            return true;
        }
        let block = self.lanes_at(self.sums, features);
        // SAFETY: the sequences are dense, and `begin` has written the blocks.
        let ([key, value], query, cotangent) = unsafe {
            let of_block =
                |side: usize| (passes.magnitude)(self.columns[side], block.rows * block.lanes);
            let whole = || self.sequences.map(|x| (passes.magnitude)(x.start, keys * features));
            (
                self.magnitudes.unwrap_or_else(whole),
                of_block(0),
                problem.cotangent.as_ref().map_or(0.0, |_| of_block(1)),
            )
        };
        self.magnitudes = Some([key, value]);
        // With room for the rounding of the product.
        let mut greatest = self.sight.faint + 2.0 * features as f64 * query * key;
        if problem.visibility.is_masked {
            greatest = greatest.max(problem.fill.into());
        }
        let outweighs = |(&peak, &total): (&T, &T)| {
            greatest - peak.into() < T::UNDERFLOW && total > T::default()
        };
        (query + key + value + cotangent + problem.fill.into().max(0.0)).is_finite()
            && !problem.fill.into().is_nan()
            && running.peak.iter().zip(&running.total).take(self.queries.len()).all(outweighs)
    }

    /// Takes the softmax through every tile that counts.
    unsafe fn sweep(
        &mut self,
        mut visit: impl FnMut(&Self, &Range<usize>, &mut Running<T>) -> Result<()>,
    ) -> Result<Running<T>> {
        let mut running = Running::new();
        self.sight.tiles.iter().try_for_each(|keys| visit(self, keys, &mut running))?;
        // SAFETY: the caller has begun the block.
        if !unsafe { self.may_skip(&running) } {
            let skipped = self.problem.visibility.skipped(&self.sight);
            skipped.iter().try_for_each(|keys| visit(self, keys, &mut running))?;
        }
        Ok(running)
    }

    /// # Safety
    /// The key of `head` must have been entered, and no other task may have this block.
    pub unsafe fn forward(&mut self, head: usize, block: usize) -> Result<()> {
        let problem @ &Problem { passes, .. } = self.problem;
        // SAFETY: the problem's operands are readable, and this block of its results is writable.
        unsafe {
            self.begin(head, block);
            let (sums, mut is_first) = (self.lanes_at(self.sums, problem.features), true);
            let running = self.sweep(|this, keys, running| {
                let weights = this.weigh(keys, this.tiles[0], running)?;
                if !std::mem::take(&mut is_first) {
                    (passes.scale)(sums, &running.decay);
                }
                this.gather(1, keys, weights, T::ONE);
                Ok(())
            })?;
            (passes.scale)(sums, &running.total.map(|total| T::ONE / total));
            self.write_sums();
            if let Some(residual) = &problem.residual {
                for (lane, query) in self.queries.clone().enumerate() {
                    let (peak, total): (f64, f64) =
                        (running.peak[lane].into(), running.total[lane].into());
                    let logarithm = if peak.is_infinite() { peak } else { peak + total.ln() };
                    *residual.of(head).from(query, 0).start = T::of(logarithm);
                }
            }
        }
        Ok(())
    }

    /// Adds this block's part of the key's and the value's cotangents to their totals.
    ///
    /// # Safety
    /// As for `forward`.
    pub unsafe fn reverse(&mut self, head: usize, block: usize) -> Result<()> {
        let problem @ &Problem { passes, features, .. } = self.problem;
        let room = problem.keys.min(MOST_KEPT_KEYS);
        // SAFETY: as in `forward`. A tile starts at a row of at most `room`, and `new` made one more.
        unsafe {
            self.begin(head, block);
            let both = |this: &Self, keys: &Range<usize>, row: usize, running: &mut Running<T>| {
                let tiles = this.tiles_at(row, keys);
                this.pair(1, keys, tiles[1], false);
                this.weigh(keys, tiles[0].start, running).map(|_| tiles)
            };
            // The keys of each tile, with its row and its peak if it is kept.
            let mut visited = Vec::new();
            let (mut row, mut sums) = (0, [T::default(); BLOCK]);
            let running = self.sweep(|this, keys, running| {
                (passes.correlate)(both(this, keys, row, running)?, running, &mut sums);
                let is_kept = row + keys.len() <= room;
                visited.push((keys.clone(), is_kept.then_some((row, running.peak))));
                row += if is_kept { keys.len() } else { 0 };
                Ok(())
            })?;
            let share = running.total.map(|total| T::ONE / total);
            let mean = std::array::from_fn(|lane| sums[lane] * share[lane]);
            let settled = Settled { peak: running.peak, share, mean };
            let scale = self.scale();
            let of_bias = problem.of_bias.as_ref().map(|x| x.of(head).from(self.queries.start, 0));
            if let Some(to) =
                of_bias.filter(|_| visited.iter().map(|x| x.0.len()).sum::<usize>() < problem.keys)
            {
                (0..self.queries.len())
                    .for_each(|row| to.from(row, 0).start.write_bytes(0, problem.keys));
            }
            // The last tiles are the likeliest to be cached.
            for (keys, kept) in visited.iter().rev() {
                let (tiles, peak) = match kept {
                    Some((row, peak)) => (self.tiles_at(*row, keys), peak),
                    None => (both(self, keys, row, &mut running.clone())?, &running.peak),
                };
                (passes.pull)(tiles, self.sight.seen(keys.clone(), &mut [0; TILE]), peak, &settled);
                for (side, factor) in [(1, T::ONE), (0, scale)] {
                    let Some(total) = self.totals[side] else { continue };
                    let total = problem.dense(total).from(keys.start, 0);
                    let matrices = [tiles[1 - side].matrix(), self.rows_of(side), total];
                    multiply(matrices, [keys.len(), self.queries.len(), features], Some(factor));
                }
                if let Some(to) = of_bias {
                    let (from, sizes) =
                        (tiles[1].matrix().transposed(), [self.queries.len(), keys.len()]);
                    T::kernels().copy(from.into(), to.from(0, keys.start), sizes, false);
                }
                if problem.results[0].is_some() {
                    self.gather(0, keys, tiles[1], scale);
                }
                self.watch.spend((keys.len() * BLOCK * features) as u64)?;
            }
            self.write_sums();
        }
        Ok(())
    }

    fn tiles_at(&self, row: usize, keys: &Range<usize>) -> [Tile<T>; 2] {
        self.tiles.map(|start| {
            let tile = self.lanes_at(start, keys.len());
            Tile { start: start.wrapping_add(row * tile.lanes), ..tile }
        })
    }
}
