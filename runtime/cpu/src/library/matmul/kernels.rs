//! The micro-kernels, compiled for each instruction set and type.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m256d, __m256i, __m512, __m512d};

use half::{bf16, f16};

use super::factor::{Factor, Format, Matrix, Own};
use super::lanes::Lanes;
use super::micro::{self, Copying, Dots, LINE_BYTES, OneTerm, TILE_ROWS, Tiles};
#[cfg(target_arch = "x86_64")]
use super::pairs::{Pairs, TwoTerms};

/// By their rows, less one.
pub type TileKernels<T> = [unsafe fn(&Tiles<'_, T>); TILE_ROWS];

/// One instruction set's kernels for one type. Neither `width` nor `panel` changes a result.
pub struct Kernels<T: 'static> {
    /// The lanes in a vector.
    pub width: usize,
    /// The columns in a whole tile.
    pub panel: usize,
    /// Half of the second-level cache that such processors have.
    pub block_bytes: usize,
    /// By their vectors, less one.
    pub(super) tiles: &'static [TileKernels<T>],
    /// By format.
    readers: &'static [Reader<T>],
    /// Kernels whose tiles take `bfloat16` in pairs.
    pub(super) paired: Option<&'static Self>,
}

/// The kernels that read one format where it lies.
#[derive(Clone, Copy)]
pub struct Reader<T: 'static> {
    /// For whole panels. There are none for pairs, which are always copied.
    pub tiles: &'static [TileKernels<T>],
    /// By their rows, less one.
    pub dots: &'static [unsafe fn(&Dots<T>)],
    copy: unsafe fn(&Copying<T>),
}

impl<T> Kernels<T> {
    #[inline(always)]
    pub(super) fn reader(&self, format: Format) -> &Reader<T> {
        &self.readers[format as usize]
    }

    /// Copies a block into contiguous rows. With `pads`, each is filled up to whole vectors.
    ///
    /// # Safety
    /// Both matrices must have these sizes, and `to` room for any padding.
    #[inline(always)]
    pub unsafe fn copy(
        &self,
        from: Factor,
        to: Matrix<T>,
        [rows, columns]: [usize; 2],
        pads: bool,
    ) {
        // SAFETY: the caller's promise is passed on, and these kernels run here.
        unsafe { (self.reader(from.format).copy)(&Copying { from, to, rows, columns, pads }) }
    }
}

/// A micro-kernel as a function of its own, which may use the instruction sets in `$features`.
macro_rules! compiled {
    ([$($features:literal)?], $work:ty, $kernel:expr) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn compiled(work: &$work) {
            // SAFETY: the caller's promise is passed on.
            unsafe { $kernel(work) }
        }
        compiled
    }};
}

macro_rules! tiles {
    ($features:tt, $lanes:ty, $read:ty, $step:ty, $vectors:literal) => {
        tiles!($features, $lanes, $read, $step, $vectors, [1, 2, 3, 4, 5, 6])
    };
    ($features:tt, $lanes:ty, $read:ty, $step:ty, $vectors:literal, [$($rows:literal),*]) => {
        [$(compiled!(
            $features,
            Tiles<'_, <$lanes as Lanes>::Number>,
            micro::tiles::<$lanes, $read, $step, $rows, $vectors>
        )),*]
    };
}

macro_rules! reader {
    ($features:tt, $lanes:ty, $read:ty, [$($vectors:literal)?], [$($rows:literal x $columns:literal),*]) => {
        Reader {
            tiles: &[$(tiles!($features, $lanes, $read, OneTerm, $vectors))?],
            dots: &[$(compiled!(
                $features,
                Dots<<$lanes as Lanes>::Number>,
                micro::dots::<$lanes, $read, { LINE_BYTES / size_of::<$lanes>() }, $rows, $columns>
            )),*],
            copy: compiled!($features, Copying<<$lanes as Lanes>::Number>, micro::copy::<$lanes, $read>),
        }
    };
}

/// The shapes of tiles and of dots are those that fit 16 registers, or 32.
macro_rules! kernels {
    (16 $features:tt $lanes:ty $(, $half:ty)*) => {
        kernels!($features, $lanes, [$($half),*], [1, 2], 2, [1 x 4, 2 x 2, 3 x 2], 256)
    };
    (32 $features:tt $lanes:ty $(, $half:ty)*) => {
        kernels!(
            $features, $lanes, [$($half),*], [1, 2, 3, 4], 4,
            [1 x 8, 2 x 6, 3 x 6, 4 x 5, 5 x 4, 6 x 4, 7 x 3, 8 x 3], 512
        )
    };
    ($features:tt, $lanes:ty, [$($half:ty),*], [$($vectors:literal),*], $most:literal, $dots:tt, $kib:literal) => {
        Kernels {
            width: <$lanes>::WIDTH,
            panel: $most * <$lanes>::WIDTH,
            block_bytes: $kib << 10,
            tiles: &[$(tiles!($features, $lanes, Own, OneTerm, $vectors)),*],
            readers: &[
                reader!($features, $lanes, Own, [], $dots)
                $(, reader!($features, $lanes, $half, [$most], $dots))*
            ],
            paired: None,
        }
    };
}

pub static PORTABLE_F32: Kernels<f32> = kernels!(16 [] [f32; 4], bf16, f16);
/// Cuts products as AVX-512's kernels do, on any processor.
#[cfg(test)]
pub static PORTABLE_WIDE_F32: Kernels<f32> = kernels!(32 [] [f32; 16]);
pub static PORTABLE_F64: Kernels<f64> = kernels!(16 [] [f64; 2]);
static PORTABLE_U32: Kernels<u32> = kernels!(16 [] [u32; 4]);
pub static U64: Kernels<u64> = kernels!(16 [] [u64; 1]);

/// The fastest kernels for 32-bit integers that this processor runs.
pub fn integers() -> &'static Kernels<u32> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        static U32: Kernels<u32> = kernels!(16 ["avx2"] __m256i);
        return &U32;
    }
    &PORTABLE_U32
}

type Floats = (&'static Kernels<f32>, &'static Kernels<f64>);

#[cfg(target_arch = "x86_64")]
pub static AVX2: Floats =
    (&kernels!(16 ["avx2,fma,f16c"] __m256, bf16, f16), &kernels!(16 ["avx2,fma"] __m256d));
#[cfg(target_arch = "x86_64")]
static AVX512: Floats =
    (&kernels!(32 ["avx512f"] __m512, bf16, f16), &kernels!(32 ["avx512f"] __m512d));
#[cfg(target_arch = "x86_64")]
static AVX512_WITH_PAIRS: Kernels<f32> = Kernels {
    paired: Some(&Kernels {
        tiles: &[
            tiles!(["avx512bf16,avx512f"], __m512, Own, TwoTerms, 1),
            tiles!(["avx512bf16,avx512f"], __m512, Own, TwoTerms, 2),
            tiles!(["avx512bf16,avx512f"], __m512, Own, TwoTerms, 3),
            tiles!(["avx512bf16,avx512f"], __m512, Own, TwoTerms, 4),
        ],
        readers: &[
            AVX512.0.readers[0],
            AVX512.0.readers[1],
            AVX512.0.readers[2],
            reader!(["avx512f"], __m512, Pairs<true>, [], []),
            reader!(["avx512f"], __m512, Pairs<false>, [], []),
        ],
        ..*AVX512.0
    }),
    ..*AVX512.0
};

/// The fastest float kernels that this processor runs.
pub fn floats() -> Floats {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512f") {
            // Only AMD has SSE4a. Intel's processors take a pair no quicker than two terms.
            let has_quick_pairs = has!("avx512bf16") && has!("sse4a");
            return if has_quick_pairs { (&AVX512_WITH_PAIRS, AVX512.1) } else { AVX512 };
        }
        if has!("avx2") && has!("fma") && has!("f16c") {
            return AVX2;
        }
    }
    (&PORTABLE_F32, &PORTABLE_F64)
}
