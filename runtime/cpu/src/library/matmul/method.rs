//! Chooses how a product's sums are added up.
//!
//! The choice looks only at shapes and strides, and not at the processor or the number of threads, so
//! results are the same everywhere.

use super::factor::Factor;
use super::micro::LINE_BYTES;

/// Terms summed in a register before they join the result.
const MOST_TERMS: usize = 256;
/// With more rows, the totals of dots do not fit the registers.
const MOST_DOTTED_ROWS: usize = 8;
/// The rows of `a` that dots use fill this much of the first-level cache.
const DOTTED_BYTES: usize = 32 << 10;
/// With more rows, packing `b` costs less than returning to `c` so often.
const MOST_STREAMED_ROWS: usize = 48;
/// So few rows wait for memory, which is quickest read as some long streams that lie far apart.
pub const FEWEST_ROWS: usize = 2;
const FAR_STREAMS: usize = 8;
/// A product with no more results than this is also cut along its sums.
const FEW_RESULTS: usize = 1 << 14;
const SEGMENT_DEPTH: usize = 4096;
const STREAMED_DEPTH: usize = 512;
/// From this depth, adding up a few segments of so many results costs little beside making them.
const LONG_DEPTH: usize = 1000;
const MOST_SUMMED_RESULTS: usize = 1 << 18;
const MOST_SEGMENTS: usize = 256;

/// Each adds up so many `terms` at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProductMethod {
    /// Blocks of `b` stay in the cache while the rows of `a` pass by.
    Tiles { terms: usize },
    /// A few rows times the contiguous columns of `b`, with vectors along the sums.
    Dots { terms: usize },
    /// A few rows times a large `b`, whose contiguous rows are read once, as long streams.
    Streams { terms: usize },
}

/// The length of equal pieces of `depth`, in whole lines where there are several.
#[inline]
fn evenly(depth: usize, most: usize) -> usize {
    if depth <= most { depth } else { depth.div_ceil(depth.div_ceil(most)).next_multiple_of(32) }
}

impl ProductMethod {
    /// For a product of `T`.
    #[inline]
    pub fn new<T>(b: &Factor, [rows, depth, columns]: [usize; 3]) -> Self {
        let (line, row_bytes) = (LINE_BYTES / size_of::<T>(), columns * b.element_bytes as usize);
        if b.is_column_major() && rows <= MOST_DOTTED_ROWS && depth >= rows * line {
            let most = DOTTED_BYTES / size_of::<T>() / rows.next_power_of_two().max(2);
            Self::Dots { terms: evenly(depth, most) }
        } else if b.is_row_major()
            && rows <= MOST_STREAMED_ROWS
            && crate::TARGET.is_worth_streaming(depth, row_bytes)
        {
            // More rows have more of `c` to return to, and more arithmetic to fetch `b` behind.
            let terms = match rows {
                ..=FEWEST_ROWS => FAR_STREAMS,
                3..=8 => evenly(depth, 64),
                _ => evenly(depth, 128),
            };
            Self::Streams { terms }
        } else {
            Self::Tiles { terms: evenly(depth, MOST_TERMS) }
        }
    }

    /// The terms of each segment, where the sums of `batch` products are cut for threads to share.
    pub fn segment_depth(self, batch: usize, [rows, depth, columns]: [usize; 3]) -> usize {
        let least = match self {
            // Equal segments, in a number that a few threads can share evenly.
            Self::Streams { terms } if batch == 1 && rows <= FEWEST_ROWS => {
                let segments = depth.div_ceil(STREAMED_DEPTH).next_multiple_of(4);
                depth.div_ceil(segments).max(2 * terms)
            }
            // In a weight's gradient, a thread then reads only some examples of each operand.
            Self::Tiles { .. }
                if batch == 1
                    && depth >= LONG_DEPTH.max(2 * rows.max(columns))
                    && rows * columns <= MOST_SUMMED_RESULTS
                    && depth < 8 * SEGMENT_DEPTH =>
            {
                depth.div_ceil(1 << (depth / LONG_DEPTH).clamp(2, 8).ilog2())
            }
            _ if batch * rows * columns <= FEW_RESULTS => SEGMENT_DEPTH,
            _ => return depth,
        };
        least.max(depth.div_ceil(MOST_SEGMENTS)).next_multiple_of(2)
    }
}

/// Whether `c` is better computed as the transpose of `bᵀ aᵀ`, for a product of `T`.
#[inline]
pub fn is_better_transposed<T>(a: &Factor, b: &Factor, [rows, depth, columns]: [usize; 3]) -> bool {
    let line = LINE_BYTES / size_of::<T>();
    if rows == 1 || columns == 1 {
        // A column of results lies as a row does, and vectors run along rows.
        return rows > 1;
    }
    // Transposing `c` costs about as much as this many terms do.
    if depth < 64 {
        return false;
    }
    if 2 * columns <= rows {
        // A few columns would leave lanes idle, or walk across the lines of a large `a`.
        let is_large = rows * depth * a.element_bytes as usize >= 512 << 10;
        return a.is_row_major() && columns <= line / 2 && depth >= 2 * columns * line
            || a.is_column_major()
                && columns <= MOST_STREAMED_ROWS
                && (is_large || columns < line);
    }
    // Packing `b` would transpose more than this does, and there are rows enough to fill vectors.
    b.is_column_major()
        && b.element_bytes as usize == size_of::<T>()
        && rows > MOST_DOTTED_ROWS
        && 2 * rows * (depth + columns) <= depth * columns
}
