//! Sharing work among the host's threads, and letting it be stopped.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;

use ferrax_ir::Result;
use ferrax_ir::host::{Host, Spend};

/// Multiplications that are worth handing to another thread, at the speed of a matrix product.
pub const WORK_PER_TASK: usize = 1 << 18;
/// A pass over a long array looks for Stop after this many elements.
pub const PIECE: usize = 1 << 18;

/// One thread's link to the host, which it polls while work goes on.
pub struct Watch<'a> {
    pub host: &'a dyn Host,
    /// Inside a shared task, this takes the place of polling.
    report: Option<&'a Spend<'a>>,
    work: Cell<usize>,
}

impl<'a> Watch<'a> {
    const WORK_BETWEEN_LOOKS: usize = 1 << 20;

    pub fn new(host: &'a dyn Host) -> Self {
        Self { host, report: None, work: Cell::new(0) }
    }

    /// Whether this is one of several tasks already, so that it has no workers of its own.
    pub fn is_shared(&self) -> bool {
        self.report.is_some()
    }

    /// Notes about this many scalar operations.
    #[inline]
    pub fn spend(&self, work: usize) -> Result<()> {
        self.work.set(self.work.get().saturating_add(work));
        if self.work.get() < Self::WORK_BETWEEN_LOOKS { Ok(()) } else { self.look() }
    }

    /// Calls `change` for each element of what may be a long array, with its position.
    #[inline]
    pub fn update<T>(&self, elements: &mut [T], change: impl Fn(usize, &mut T)) -> Result<()> {
        self.in_pieces(elements, |start, piece| {
            piece.iter_mut().zip(start..).for_each(|(x, at)| change(at, x));
        })
    }

    /// Calls `pass` for each piece of what may be a long array, with the position of its start.
    #[inline]
    pub fn in_pieces<T>(&self, elements: &mut [T], pass: impl Fn(usize, &mut [T])) -> Result<()> {
        elements.chunks_mut(PIECE).enumerate().try_for_each(|(index, piece)| {
            pass(index * PIECE, piece);
            self.spend(4 * piece.len())
        })
    }

    /// The values of `element` over `0..length`.
    pub fn tabulate<T>(&self, length: usize, element: impl Fn(usize) -> T) -> Result<Vec<T>> {
        let mut table = Vec::with_capacity(length);
        for piece in cuts(length, 1, PIECE) {
            self.spend(8 * piece.len())?;
            table.extend(piece.map(&element));
        }
        Ok(table)
    }

    #[cold]
    fn look(&self) -> Result<()> {
        let work = self.work.take();
        self.report.map_or_else(|| self.host.poll(), |report| report(work as u64))
    }

    /// Runs `task` on each piece, and on the workers if `work`, the cost of them all, pays for it.
    /// Callers cut pieces by shape alone, so results do not depend on the number of threads.
    pub fn share<P: Send>(
        &self,
        pieces: impl IntoIterator<Item = P>,
        work: usize,
        task: impl Fn(P, &Watch<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut pieces = pieces.into_iter();
        let is_single = pieces.size_hint().1.is_some_and(|most| most < 2);
        if is_single || work < 2 * WORK_PER_TASK || self.is_shared() {
            return pieces.try_for_each(|piece| task(piece, self));
        }
        let pieces: Vec<_> = pieces.map(|piece| Mutex::new(Some(piece))).collect();
        let host = self.host;
        host.share(pieces.len(), &|index, report| {
            let piece = pieces[index].lock().ok().and_then(|mut piece| piece.take());
            let watch = Watch { report: Some(report), ..Watch::new(host) };
            task(piece.expect("each task runs once"), &watch)?;
            watch.look()
        })?;
        // The host does not poll during a short job.
        self.spend(work)
    }
}

/// Cuts `0..length` at multiples of `unit`, into nearly equal ranges of at most `most` units. If
/// there are several, their number is even where it can be.
pub fn cuts(length: usize, unit: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let units = length.div_ceil(unit);
    let count = if units <= most {
        units.min(1)
    } else {
        units.div_ceil(most).next_multiple_of(2).min(units)
    };
    let start = move |index: usize| length.min(index * units / count * unit);
    (0..count).map(move |index| start(index)..start(index + 1))
}
