use super::*;
use crate::testing::{KernelRandom, watch};

/// Small whole numbers in `[2, rows, columns]`, so that every order of summation is exact.
struct TestMatrix {
    numbers: Vec<[i64; 2]>,
    start: usize,
    sizes: [usize; 3],
    strides: [isize; 3],
}

impl TestMatrix {
    fn new(random: &mut KernelRandom, rows: usize, columns: usize) -> Self {
        let (r, c) = (rows as isize, columns as isize);
        let (down, across) = random.pick(&[
            (c, 1),
            (c, 1),
            (1, r),
            (1, r),
            (2 * c + 1, 2),
            (-c, 1),
            (c, -1),
            (0, 1),
        ]);
        let start = -(down * (r - 1)).min(0) - (across * (c - 1)).min(0);
        let span = (down * (r - 1)).abs() + (across * (c - 1)).abs() + 1;
        let numbers = (0..2 * span).map(|_| [0; 2].map(|_| random.below(5) as i64 - 2)).collect();
        Self {
            numbers,
            start: start as usize,
            sizes: [2, rows, columns],
            strides: [random.pick(&[0, span]), down, across],
        }
    }

    fn at(&self, indices: [usize; 3]) -> [i64; 2] {
        let offset: isize = (0..3).map(|axis| indices[axis] as isize * self.strides[axis]).sum();
        self.numbers[self.start.wrapping_add_signed(offset)]
    }
}

fn check<T: Copy + PartialEq + std::fmt::Debug>(
    dtype: DType,
    shapes: &[[usize; 3]],
    convert: fn([i64; 2]) -> T,
    run: impl Fn(&LibraryOperand<'_>, &LibraryOperand<'_>, *mut T) -> Result<()>,
) {
    check_stored(dtype, shapes, convert, convert, run);
}

fn check_stored<S, T: Copy + PartialEq + std::fmt::Debug>(
    dtype: DType,
    shapes: &[[usize; 3]],
    store: impl Fn([i64; 2]) -> S,
    convert: fn([i64; 2]) -> T,
    run: impl Fn(&LibraryOperand<'_>, &LibraryOperand<'_>, *mut T) -> Result<()>,
) {
    let mut random = KernelRandom(dtype as u64);
    let imaginary = dtype.parts().1 as i64 - 1;
    for &[m, k, n] in shapes {
        let (a, b) = (TestMatrix::new(&mut random, m, k), TestMatrix::new(&mut random, k, n));
        let mut stored =
            [&a, &b].map(|x| x.numbers.iter().map(|&number| store(number)).collect::<Vec<_>>());
        let (batch, skipped) = random.pick(&[(2, 0), (1, 1)]);
        let [left, right] = [(&a, 0), (&b, 1)].map(|(x, side)| LibraryOperand {
            address: stored[side].as_mut_ptr().wrapping_add(x.start).cast(),
            dtype,
            sizes: &x.sizes[skipped..],
            strides: &x.strides[skipped..],
        });
        let guard = convert([77, 77]);
        let mut out = vec![guard; batch * m * n + 16];
        run(&left, &right, out.as_mut_ptr()).unwrap();
        for (position, &found) in out.iter().enumerate() {
            let (item, i, j) = (position / (m * n), position / n % m, position % n);
            let term = |[re, im]: [i64; 2], l| {
                let ([x, y], [u, v]) = (a.at([item, i, l]), b.at([item, l, j]));
                [re + x * u - imaginary * y * v, im + x * v + y * u]
            };
            let expected = if item < batch { convert((0..k).fold([0, 0], term)) } else { guard };
            assert_eq!(
                found, expected,
                "{dtype} {m}x{k}x{n} at {position}, strides {:?} {:?}",
                a.strides, b.strides
            );
        }
    }
}

fn shapes(count: usize) -> Vec<[usize; 3]> {
    let mut random = KernelRandom(3);
    let sizes = [1, 1, 1, 2, 3, 5, 7, 8, 9, 16, 17, 24, 33, 64, 70, 130, 259, 530];
    let small = std::iter::repeat_with(|| [0; 3].map(|_| random.pick(&sizes)))
        .filter(|[m, k, n]| m * k * n < 200_000);
    small
        .take(count)
        .chain([[1, 20_001, 1], [3, 17_000, 2], [1, 9000, 70], [67, 260, 90], [1100, 250, 9]])
        .collect()
}

fn through_matmul<T>(a: &LibraryOperand<'_>, b: &LibraryOperand<'_>, out: *mut T) -> Result<()> {
    // SAFETY: `check` passes valid operands and room for the result.
    unsafe { matmul(a, b, out.cast(), None, &watch()) }
}

#[test]
fn floats_in_every_layout() {
    check(DType::F32, &shapes(500), |[x, _]| x as f32, through_matmul);
    check(DType::F64, &shapes(200), |[x, _]| x as f64, through_matmul);
}

#[test]
fn rows_that_lie_whole_pages_apart() {
    check(DType::F32, &[[15, 1024, 70]; 12], |[x, _]| x as f32, through_matmul);
}

#[test]
fn few_rows_times_a_large_matrix() {
    let shapes = [[1, 1031, 515], [3, 131, 4111], [515, 1031, 1], [2, 5, 110_001]].repeat(8);
    check(DType::F32, &shapes, |[x, _]| x as f32, through_matmul);
    check(DType::F64, &shapes, |[x, _]| x as f64, through_matmul);
}

#[test]
fn skinny_products_and_long_sums() {
    let shapes = [[7, 301, 515], [19, 301, 515], [515, 301, 5], [401, 67, 150], [37, 1202, 20]];
    check(DType::F32, &shapes.repeat(8), |[x, _]| x as f32, through_matmul);
}

#[test]
fn half_floats_in_every_layout() {
    let shapes = [shapes(100), [[1, 530, 515], [7, 530, 515]].repeat(6)].concat();
    for dtype in [DType::BF16, DType::F16] {
        let narrow = |x: f32| match dtype {
            DType::BF16 => half::bf16::from_f32(x).to_bits(),
            _ => half::f16::from_f32(x).to_bits(),
        };
        let stored = |[x, _]: [i64; 2]| narrow(x as f32);
        check_stored(dtype, &shapes, stored, |[x, _]| x as f32, through_matmul);
        // SAFETY: as in `through_matmul`.
        check_stored(
            dtype,
            &shapes[80..],
            stored,
            |[x, _]| x as f32,
            |a, b, out| unsafe { multiply(&kernels::PORTABLE_F32, a, b, out, None, &watch()) },
        );
    }
}

#[test]
fn portable_kernels() {
    // SAFETY: as in `through_matmul`.
    unsafe {
        check(
            DType::F32,
            &shapes(60),
            |[x, _]| x as f32,
            |a, b, out| multiply(&kernels::PORTABLE_F32, a, b, out, None, &watch()),
        );
        check(
            DType::F64,
            &shapes(60),
            |[x, _]| x as f64,
            |a, b, out| multiply(&kernels::PORTABLE_F64, a, b, out, None, &watch()),
        );
    }
}

#[test]
fn longer_vectors_give_the_same_bits() {
    compare_bits([&kernels::PORTABLE_F32, &kernels::PORTABLE_WIDE_F32]);
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        compare_bits([kernels::AVX2.0, kernels::floats().0]);
    }
}

fn compare_bits(kernels: [&'static kernels::Kernels<f32>; 2]) {
    let mut random = KernelRandom(5);
    for [m, k, n] in
        [shapes(200), [[2, 600, 515], [19, 301, 515], [515, 301, 5]].repeat(3)].concat()
    {
        let mut numbers: Vec<_> =
            (0..m * k + k * n).map(|_| random.below(999) as f32 / 7.0 - 70.0).collect();
        let address = numbers.as_mut_ptr();
        let a = LibraryOperand {
            address: address.cast(),
            dtype: DType::F32,
            sizes: &[m, k],
            strides: &[k as isize, 1],
        };
        let strides = random.pick(&[[n as isize, 1], [1, k as isize]]);
        let b = LibraryOperand {
            address: address.wrapping_add(m * k).cast(),
            sizes: &[k, n],
            strides: &strides,
            ..a
        };
        let [short, long] = kernels.map(|kernels| {
            let mut out = vec![0f32; m * n];
            // SAFETY: both operands lie in `numbers`, and the caller chose kernels that run here.
            unsafe { multiply(kernels, &a, &b, out.as_mut_ptr(), None, &watch()).unwrap() };
            out
        });
        assert_eq!(short, long, "{m}x{k}x{n}");
    }
}

#[test]
fn other_dtypes() {
    let shapes = shapes(30);
    check(DType::I32, &shapes, |[x, _]| x as i32, through_matmul);
    check(DType::I64, &shapes, |[x, _]| x, through_matmul);
    check(DType::C64, &shapes, |x| x.map(|part| part as f32), through_matmul);
    check(DType::C128, &shapes, |x| x.map(|part| part as f64), through_matmul);
}

#[test]
fn a_long_dot_product_stays_accurate() {
    let length = 4_000_000;
    let mut x = vec![0.1f32; length];
    let row = LibraryOperand {
        address: x.as_mut_ptr().cast(),
        dtype: DType::F32,
        sizes: &[1, length],
        strides: &[0, 1],
    };
    let mut out = 0f32;
    through_matmul(
        &row,
        &LibraryOperand { sizes: &[length, 1], strides: &[1, 0], ..row },
        &raw mut out,
    )
    .unwrap();
    assert!((out / 40_000.0 - 1.0).abs() < 1e-5, "{out}");
}

#[test]
fn an_empty_sum_is_zero() {
    let mut out = [1f32; 6];
    let a = LibraryOperand {
        address: std::ptr::dangling_mut::<f32>().cast(),
        dtype: DType::F32,
        sizes: &[2, 0],
        strides: &[0, 1],
    };
    through_matmul(&a, &LibraryOperand { sizes: &[0, 3], ..a }, out.as_mut_ptr()).unwrap();
    assert_eq!(out, [0.0; 6]);
}
