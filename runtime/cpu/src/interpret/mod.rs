//! Runs a kernel one operation at a time over tiles of lanes. It works on any processor.
//!
//! Every register has a place in a frame: one word if it is the same in all lanes, a tile if it
//! varies, and both if it is the same but meets something that varies.

pub mod loops;
mod memory;
mod translate;

use std::mem::MaybeUninit;
use std::slice;

use smallvec::SmallVec;

use self::loops::TileLoop;
use self::memory::{Spread, Transfer};
use crate::callout;

/// Enough to hide the cost of a step, and few enough that a kernel's tiles stay in the nearest cache.
const TILE_LANES: usize = 256;
const TILE_BYTES: usize = 8 * TILE_LANES;

/// A word or a tile in the frame.
#[derive(Clone, Copy)]
struct TileOffset {
    offset: usize,
    /// Whether a lane has eight bytes rather than four.
    is_wide: bool,
}

enum Base {
    Argument(usize),
    /// An offset in the frame.
    Scratch(usize),
}

struct Access {
    transfer: Transfer,
    value: TileOffset,
    is_tiled: bool,
    base: Base,
    scalar_bytes: isize,
    offset: isize,
    /// The distance between lanes that the vector loop's index accounts for.
    lane_stride: isize,
    uniform_terms: SmallVec<[(TileOffset, isize); 2]>,
    varying_terms: Vec<(TileOffset, isize)>,
}

/// Jumps count steps from the following one.
enum TileStep {
    Compute {
        run: TileLoop,
        result: usize,
        operands: [usize; 3],
        is_tiled: bool,
    },
    Access(Box<Access>),
    Splat {
        word: TileOffset,
        tile: TileOffset,
    },
    /// Counts up from a word.
    Iota {
        word: TileOffset,
        tile: TileOffset,
    },
    /// Skips the next step if the condition is false in every lane.
    Guard {
        condition: usize,
        is_tiled: bool,
    },
    /// Combines the first half of a tile with the second until one lane is left.
    Fold {
        run: TileLoop,
        identity: u64,
        tile: TileOffset,
        spare: usize,
        word: TileOffset,
    },
    /// Sets the lanes to those of a vector loop's first tile, which is its largest.
    Measure {
        start: TileOffset,
        end: TileOffset,
    },
    Enter {
        index: TileOffset,
        start: TileOffset,
        end: TileOffset,
        exit: usize,
    },
    Repeat {
        index: TileOffset,
        end: TileOffset,
        is_vector: bool,
        body: usize,
    },
    Break {
        condition: usize,
        exit: usize,
    },
    If {
        condition: usize,
        exit: usize,
    },
    /// Puts where an access would start in its word.
    AddressOf(Box<Access>),
    Call {
        number: u32,
        table: usize,
    },
}

pub struct TileInterpreter {
    steps: Vec<TileStep>,
    /// The first words of the frame, which hold the constants.
    words: Vec<u64>,
    range: Vec<(TileOffset, usize)>,
    pub frame_bytes: usize,
}

#[derive(Clone, Copy)]
struct TileMemory(*mut u8);

impl TileMemory {
    fn at(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }

    /// Extends the sign.
    #[inline(always)]
    unsafe fn read(self, place: TileOffset, lane: usize) -> i64 {
        let at = self.at(place.offset);
        // SAFETY: the caller's lane is in the frame.
        unsafe {
            if place.is_wide {
                *at.cast::<i64>().add(lane)
            } else {
                (*at.cast::<i32>().add(lane)).into()
            }
        }
    }

    #[inline(always)]
    unsafe fn write(self, place: TileOffset, lane: usize, value: i64) {
        let at = self.at(place.offset);
        // SAFETY: as for `read`.
        unsafe {
            if place.is_wide {
                *at.cast::<i64>().add(lane) = value
            } else {
                *at.cast::<i32>().add(lane) = value as i32
            }
        }
    }
}

impl TileInterpreter {
    /// # Safety
    /// `pointers` must be the kernel's arguments, and `frame` must have `frame_bytes`, aligned to 16.
    pub unsafe fn run(&self, pointers: &[*mut u8], start: usize, end: usize, frame: *mut u8) {
        let frame = TileMemory(frame);
        let (mut next, mut lanes) = (0, 0);
        let lanes_between =
            |start: i64, end: i64| (end - start).clamp(0, TILE_LANES as i64) as usize;
        // SAFETY: translation gave every place room in the frame, and matched each loop to its places' types.
        unsafe {
            frame.0.cast::<u64>().copy_from_nonoverlapping(self.words.as_ptr(), self.words.len());
            for &(place, which) in &self.range {
                frame.write(place, 0, [start, end][which] as i64);
            }
            while let Some(step) = self.steps.get(next) {
                next += 1;
                match *step {
                    TileStep::Compute { run, result, operands: [x, y, z], is_tiled } => {
                        run(
                            frame.at(result),
                            frame.at(x),
                            frame.at(y),
                            frame.at(z),
                            if is_tiled { lanes } else { 1 },
                        );
                    }
                    TileStep::Access(ref access) => {
                        access.run(pointers, frame, if access.is_tiled { lanes } else { 1 })
                    }
                    TileStep::Splat { word, tile } => {
                        let value = frame.read(word, 0);
                        (0..lanes).for_each(|lane| frame.write(tile, lane, value));
                    }
                    TileStep::Iota { word, tile } => {
                        let first = frame.read(word, 0);
                        (0..lanes).for_each(|lane| frame.write(tile, lane, first + lane as i64));
                    }
                    TileStep::Guard { condition, is_tiled } => {
                        let condition = slice::from_raw_parts(
                            frame.at(condition).cast::<u32>(),
                            if is_tiled { lanes } else { 1 },
                        );
                        next += usize::from(condition.iter().fold(0, |any, lane| any | lane) == 0);
                    }
                    TileStep::Fold { run, identity, tile, spare, word } => {
                        let (totals, spare, bytes) = (
                            frame.at(tile.offset),
                            frame.at(spare),
                            if tile.is_wide { 8 } else { 4 },
                        );
                        let mut left = lanes;
                        while left > 1 {
                            let (pairs, kept) = (left / 2, left.div_ceil(2));
                            run(spare, totals, totals.add(kept * bytes), totals, pairs);
                            totals.copy_from_nonoverlapping(spare, pairs * bytes);
                            left = kept;
                        }
                        frame.write(
                            word,
                            0,
                            if left == 0 { identity as i64 } else { frame.read(tile, 0) },
                        );
                    }
                    TileStep::Measure { start, end } => {
                        lanes = lanes_between(frame.read(start, 0), frame.read(end, 0))
                    }
                    TileStep::Enter { index, start, end, exit } => {
                        frame.write(index, 0, frame.read(start, 0));
                        if frame.read(start, 0) >= frame.read(end, 0) {
                            next += exit;
                        }
                    }
                    TileStep::Repeat { index, end, is_vector, body } => {
                        let (following, end) = (
                            frame.read(index, 0) + if is_vector { lanes as i64 } else { 1 },
                            frame.read(end, 0),
                        );
                        if following < end {
                            frame.write(index, 0, following);
                            next -= body;
                            if is_vector {
                                lanes = lanes_between(following, end);
                            }
                        }
                    }
                    TileStep::If { condition, exit } => {
                        if *frame.at(condition) == 0 {
                            next += exit;
                        }
                    }
                    TileStep::AddressOf(ref access) => {
                        let start = access.start(pointers, frame).expose_provenance();
                        frame.write(access.value, 0, start as i64);
                    }
                    TileStep::Call { number, table } => {
                        let table = frame.at(table);
                        if callout::call(table, table, table, table, number as usize) {
                            return;
                        }
                    }
                    TileStep::Break { condition, exit } => {
                        if *frame.at(condition) != 0 {
                            next += exit;
                        }
                    }
                }
            }
        }
    }
}

impl Access {
    /// The first lane's address, without the varying terms.
    #[inline(always)]
    unsafe fn start(&self, pointers: &[*mut u8], frame: TileMemory) -> *mut u8 {
        let array = match self.base {
            Base::Argument(index) => pointers[index],
            Base::Scratch(offset) => frame.at(offset),
        };
        // SAFETY: the terms' places are in the frame.
        let term =
            |&(place, stride): &(_, isize)| unsafe { frame.read(place, 0) } as isize * stride;
        let scalars = self.offset + self.uniform_terms.iter().map(term).sum::<isize>();
        array.wrapping_offset(scalars * self.scalar_bytes)
    }

    #[inline(always)]
    unsafe fn run(&self, pointers: &[*mut u8], frame: TileMemory, lanes: usize) {
        // SAFETY: the terms' places are in the frame, and the compiler has bounded the addresses.
        unsafe {
            let base = self.start(pointers, frame);
            let tile = frame.at(self.value.offset);
            if self.varying_terms.is_empty() {
                return (self.transfer)(tile, base, Spread::Strided(self.lane_stride), lanes);
            }
            let mut offsets = [MaybeUninit::uninit(); TILE_LANES];
            for (lane, offset) in offsets[..lanes].iter_mut().enumerate() {
                let terms = self
                    .varying_terms
                    .iter()
                    .map(|&(place, stride)| frame.read(place, lane) as isize * stride);
                offset.write(lane as isize * self.lane_stride + terms.sum::<isize>());
            }
            (self.transfer)(
                tile,
                base,
                Spread::Listed(slice::from_raw_parts(offsets.as_ptr().cast(), lanes)),
                lanes,
            );
        }
    }
}
