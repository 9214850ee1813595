//! Moves lanes between a tile and an array, widening and narrowing them.

use ferrax_ir::DType;

/// Where the lanes lie, from a base address and in scalars.
#[derive(Clone, Copy)]
pub enum Spread<'a> {
    Strided(isize),
    Listed(&'a [isize]),
}

/// The tile, the base address, the spread and the number of lanes.
pub type Transfer = unsafe fn(*mut u8, *mut u8, Spread<'_>, usize);

#[inline(always)]
fn for_each_lane(spread: Spread<'_>, lanes: usize, mut visit: impl FnMut(usize, isize)) {
    match spread {
        Spread::Strided(1) => (0..lanes).for_each(|lane| visit(lane, lane as isize)),
        Spread::Strided(stride) => (0..lanes).for_each(|lane| visit(lane, lane as isize * stride)),
        Spread::Listed(offsets) => {
            offsets.iter().enumerate().for_each(|(lane, &offset)| visit(lane, offset))
        }
    }
}

macro_rules! transfers {
    ($stored:ty, $held:ty, $widen:expr, $narrow:expr) => {
        [
            |tile, base, spread, lanes| {
                let (tile, base) = (tile.cast::<$held>(), base.cast::<$stored>());
                // SAFETY: the compiler has bounded every address, and the tile has these lanes.
                for_each_lane(spread, lanes, |lane, at| unsafe {
                    *tile.add(lane) = $widen(*base.wrapping_offset(at))
                });
            },
            |tile, base, spread, lanes| {
                let (tile, base) = (tile.cast::<$held>(), base.cast::<$stored>());
                // SAFETY: as for the load.
                for_each_lane(spread, lanes, |lane, at| unsafe {
                    *base.wrapping_offset(at) = $narrow(*tile.add(lane))
                });
            },
        ]
    };
}

/// The load and the store for arrays of a type.
pub fn transfers(stored: DType) -> [Transfer; 2] {
    use std::convert::identity;
    match stored {
        DType::Bool => transfers!(u8, i32, |x| -i32::from(x != 0), |x| x as u8 & 1),
        DType::U8 | DType::F8E4M3FN | DType::F8E5M2 => transfers!(u8, u32, u32::from, |x| x as u8),
        DType::I8 => transfers!(i8, i32, i32::from, |x| x as i8),
        DType::U16 | DType::F16 | DType::BF16 => transfers!(u16, u32, u32::from, |x| x as u16),
        DType::I16 => transfers!(i16, i32, i32::from, |x| x as i16),
        _ if stored.bytes() == 4 => transfers!(u32, u32, identity, identity),
        _ => transfers!(u64, u64, identity, identity),
    }
}
