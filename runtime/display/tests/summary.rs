//! The reduction, against known values and plain one-element-at-a-time references.

use ferrax_display::summary::{ExactNumber, Finite, Occurrences, Picture, Planes};
use ferrax_display::{HostArray, Placement, Summary, SummaryOptions, TypedSlice, summarize};
use ferrax_ir::host::{Host, Task};
use ferrax_ir::{Error, Result, bail};
use half::{bf16, f16};

fn summary(shape: &[usize], elements: TypedSlice) -> Summary {
    summarize(
        &HostArray { dtype_name: "t", device: "d", shape, elements, placement: None },
        &SummaryOptions::default(),
    )
    .unwrap()
}

fn finite(values: &[f64]) -> Finite {
    summary(&[values.len()], TypedSlice::F64(values)).finite.unwrap()
}

fn planes(summary: Summary) -> Planes {
    match summary.picture {
        Some(Picture::Heatmaps(planes) | Picture::Images(planes)) => planes,
        other => panic!("no planes in {other:?}"),
    }
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-13 * expected.abs(), "{actual} is not {expected}");
}

#[test]
fn every_dtype_is_read() {
    let check = |elements, bytes, max| {
        let summary = summary(&[2], elements);
        let finite = summary.finite.unwrap();
        assert_eq!(
            (summary.bytes, finite.max, finite.mean, finite.deviation),
            (bytes, max, 3.0, 2.0)
        );
    };
    let (integer, single) = (ExactNumber::Integer(5), ExactNumber::Single(5.0));
    let (halves, brains) = ([1.0, 5.0].map(f16::from_f32), [1.0, 5.0].map(bf16::from_f32));
    check(TypedSlice::I8(&[1, 5]), 2, integer);
    check(TypedSlice::I16(&[1, 5]), 4, integer);
    check(TypedSlice::I32(&[1, 5]), 8, integer);
    check(TypedSlice::I64(&[1, 5]), 16, integer);
    check(TypedSlice::U8(&[1, 5]), 2, integer);
    check(TypedSlice::U16(&[1, 5]), 4, integer);
    check(TypedSlice::U32(&[1, 5]), 8, integer);
    check(TypedSlice::U64(&[1, 5]), 16, integer);
    check(TypedSlice::F16(&halves), 4, single);
    check(TypedSlice::BF16(&brains), 4, single);
    check(TypedSlice::F32(&[1.0, 5.0]), 8, single);
    check(TypedSlice::F64(&[1.0, 5.0]), 16, ExactNumber::Double(5.0));
    check(TypedSlice::C64(&[[0.0, -1.0], [3.0, 4.0]]), 16, ExactNumber::Double(5.0));
    check(TypedSlice::C128(&[[0.0, -1.0], [3.0, 4.0]]), 32, ExactNumber::Double(5.0));
    assert_eq!(summary(&[4], TypedSlice::Bool(&[0, 1, 255, 2])).finite.unwrap().mean, 0.75);
}

#[test]
fn small_deviation_survives_a_large_mean() {
    let values: Vec<f64> = (0..100_000).map(|i| 1e15 + f64::from(i % 5) / 8.0).collect();
    let finite = finite(&values);
    assert_eq!(finite.mean, 1e15 + 0.25);
    assert_close(finite.deviation, 2.0_f64.sqrt() / 8.0);
}

#[test]
fn cancellation_leaves_the_true_mean() {
    assert_eq!(finite(&[1e30, 3.0, -1e30, 1.0]).mean, 1.0);
    let ramp: Vec<f64> = (-500..=500).map(|i| f64::from(i) / 7.0).collect();
    assert_eq!(finite(&ramp).mean, 0.0);
}

#[test]
fn extreme_magnitudes_neither_overflow_nor_vanish() {
    for size in [f64::MAX, 1e200, 1e-200, f64::MIN_POSITIVE, 1e-320] {
        let finite = finite(&[size, size, size, -size].repeat(700));
        assert_close(finite.mean, size / 2.0);
        assert_close(finite.deviation, size * 0.75_f64.sqrt());
        assert_eq!((finite.histogram[0], finite.histogram[63]), (700, 2100));
        let cells =
            &planes(summary(&[300, 300], TypedSlice::F64(&vec![size; 90_000]))).shown[0].cells;
        assert!(cells.iter().all(|&cell| cell == size));
    }
}

#[test]
fn a_constant_has_no_deviation() {
    for value in [0.0, 0.1, -1e-7, f64::MAX] {
        let finite = finite(&vec![value; 5001]);
        assert_eq!((finite.mean, finite.deviation, finite.histogram), (value, 0.0, vec![5001]));
    }
}

#[test]
fn wide_integers_stay_exact() {
    let values = [u64::MAX - 2, u64::MAX, u64::MAX, u64::MAX - 2];
    let close = summary(&[4], TypedSlice::U64(&values));
    let finite = close.finite.unwrap();
    assert_eq!(finite.max, ExactNumber::Integer(u64::MAX.into()));
    assert_eq!(close.origin + finite.mean as i128, i128::from(u64::MAX - 1));
    assert_eq!((finite.deviation, finite.histogram), (1.0, vec![2, 0, 2]));

    let finite = summary(&[2], TypedSlice::I64(&[i64::MIN + 1, i64::MAX])).finite.unwrap();
    assert_eq!(finite.min, ExactNumber::Integer((i64::MIN + 1).into()));
    assert_eq!(finite.max, ExactNumber::Integer(i64::MAX.into()));
    let finite = summary(&[2], TypedSlice::I64(&[i64::MIN, i64::MIN + 4])).finite.unwrap();
    assert_eq!((finite.mean, finite.deviation), (-2.0, 2.0));
}

#[test]
fn integer_bins_cover_equal_numbers_of_values() {
    for (count, width) in [(10, 1), (64, 1), (192, 3), (3136, 49), (6400, 100)] {
        let values: Vec<i32> = (0..count * 30).map(|i| i % count - 7).collect();
        let histogram =
            summary(&[values.len()], TypedSlice::I32(&values)).finite.unwrap().histogram;
        assert_eq!(histogram, vec![30 * width; count as usize / width]);
    }
}

#[test]
fn complex_magnitudes_keep_nan_and_range() {
    let values =
        [[3e200, 4e200], [f64::INFINITY, f64::NAN], [0.0, f64::NEG_INFINITY], [0.0, 1e-200]];
    let summary = summary(&[4], TypedSlice::C128(&values));
    assert_eq!(summary.nan, Some(Occurrences { count: 1, first: 1 }));
    assert_eq!(summary.positive_infinity, Some(Occurrences { count: 1, first: 2 }));
    let finite = summary.finite.unwrap();
    assert_eq!(finite.min, ExactNumber::Double(1e-200));
    assert_close(finite.mean, 2.5e200);
}

/// Small whole numbers, whose sums are exact, with rare non-finite values among them.
fn speckled(count: usize) -> Vec<f64> {
    let mut state = count as u64;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        match (state >> 33) % 2003 {
            0 => f64::NAN,
            1..3 => f64::INFINITY,
            3..5 => f64::NEG_INFINITY,
            other => other as f64 - 700.0,
        }
    };
    (0..count).map(|_| next()).collect()
}

#[test]
fn statistics_match_a_reference() {
    for count in [1, 15, 17, 1023, 1025, 50_001] {
        let values = speckled(count);
        let summary = summary(&[count], TypedSlice::F64(&values));
        let tally = |is: fn(&f64) -> bool| {
            let count = values.iter().filter(|x| is(x)).count();
            values.iter().position(is).map(|first| Occurrences { count, first })
        };
        assert_eq!(summary.nan, tally(|x| x.is_nan()));
        assert_eq!(summary.positive_infinity, tally(|&x| x == f64::INFINITY));
        assert_eq!(summary.negative_infinity, tally(|&x| x == f64::NEG_INFINITY));

        let kept: Vec<i64> = values.iter().filter(|x| x.is_finite()).map(|&x| x as i64).collect();
        let (n, sum) = (kept.len() as i64, kept.iter().sum::<i64>());
        let squares: i64 = kept.iter().map(|x| x * x).sum();
        let (min, max) = (*kept.iter().min().unwrap(), *kept.iter().max().unwrap());
        let finite = summary.finite.unwrap();
        assert_eq!([finite.min, finite.max], [min, max].map(|end| ExactNumber::Double(end as f64)));
        assert_close(finite.mean, sum as f64 / n as f64);
        assert_close(finite.deviation, ((n * squares - sum * sum) as f64).sqrt() / n as f64);
        let bins = finite.histogram.len() as i64;
        let mut expected = vec![0; bins as usize];
        for x in kept {
            expected[((x - min) * bins / (max - min).max(1)).min(bins - 1) as usize] += 1;
        }
        assert_eq!(finite.histogram, expected);
    }
}

#[test]
fn cells_match_a_reference() {
    for [rows, columns, channels] in
        [[7, 9, 1], [300, 131, 1], [3, 70_001, 1], [90_001, 3, 1], [130, 4097, 1], [140, 1400, 3]]
    {
        let values = speckled(rows * columns * channels);
        let planes = planes(summary(&[rows, columns, channels], TypedSlice::F64(&values)));
        let [down, across] = planes.grid;
        assert_eq!(planes.shown.len(), channels);
        for (channel, plane) in planes.shown.iter().enumerate() {
            assert_eq!(plane.cells.len(), down * across);
            for (at, &cell) in plane.cells.iter().enumerate() {
                let (i, j) = (at / across, at % across);
                let mut block = Vec::new();
                for row in i * rows / down..(i + 1) * rows / down {
                    for column in j * columns / across..(j + 1) * columns / across {
                        block.push(values[(row * columns + column) * channels + channel]);
                    }
                }
                if block.iter().any(|x| x.is_nan()) {
                    assert!(cell.is_nan());
                } else if block.iter().any(|x| x.is_infinite()) {
                    assert_eq!(cell, f64::INFINITY);
                } else {
                    assert_eq!(cell, block.iter().sum::<f64>() / block.len() as f64);
                }
            }
        }
    }
}

#[test]
fn a_line_keeps_its_spike_and_its_nan() {
    let mut values = vec![1.0_f32; 400_000];
    (values[1234], values[399_999]) = (1001.0, f32::NAN);
    let Some(Picture::Line(spans)) = summary(&[1, 400_000], TypedSlice::F32(&values)).picture
    else {
        panic!("a single row is a line");
    };
    let spike = spans[1].finite.unwrap();
    assert_eq!([spike.min, spike.mean, spike.max], [1.0, 2.0, 1001.0]);
    assert_eq!(spans.iter().position(|span| span.has_nan), Some(399));
}

#[test]
fn the_slice_holding_a_nan_is_shown() {
    let mut values = vec![2.0_f32; 9 * 5 * 40 * 40 * 2];
    values[(((6 * 5 + 3) * 40 + 10) * 40 + 20) * 2 + 1] = f32::NAN;
    let planes = planes(summary(&[9, 5, 40, 40, 2], TypedSlice::F32(&values)));
    let selections: Vec<_> = planes.shown.iter().map(|plane| plane.selection.clone()).collect();
    let at = |a, b, c| vec![Some(a), Some(b), None, None, Some(c)];
    assert_eq!(selections, [at(0, 0, 0), at(0, 0, 1), at(6, 3, 1), at(8, 4, 1)]);
    assert_eq!(planes.shown[2].cells.iter().position(|cell| cell.is_nan()), Some(10 * 40 + 20));
    assert_eq!(planes.total, 90);
}

#[test]
fn only_values_in_a_colour_range_make_an_image() {
    let is_image =
        |elements| matches!(summary(&[8, 8, 3], elements).picture, Some(Picture::Images(_)));
    assert!(is_image(TypedSlice::U8(&[200; 192])));
    assert!(is_image(TypedSlice::F32(&[0.5; 192])));
    assert!(!is_image(TypedSlice::F32(&[-0.5; 192])));
    assert!(!is_image(TypedSlice::F32(&[200.0; 192])));
    assert!(!is_image(TypedSlice::I32(&[1; 192])));
}

#[test]
fn elements_must_fill_the_shape() {
    for shape in [&[2, 2][..], &[usize::MAX, 3], &[0]] {
        let array = HostArray {
            dtype_name: "t",
            device: "d",
            shape,
            elements: TypedSlice::U8(&[0; 3]),
            placement: None,
        };
        let refused = summarize(&array, &SummaryOptions::default());
        assert!(matches!(refused, Err(Error::Value(_))));
    }
}

#[test]
fn a_view_gives_the_summary_of_its_dense_copy() {
    // Whole numbers add exactly, so the order of reading cannot show in the cells.
    let mut memory: Vec<f32> = (0..60_000).map(|at| (at * 7919 % 1013) as f32).collect();
    for (at, bad) in [(777, f32::NAN), (30_001, f32::NAN), (450, f32::INFINITY), (9, f32::INFINITY)]
    {
        memory[at] = bad;
    }
    let views: [(&[usize], usize, &[isize]); 7] = [
        (&[300, 200], 0, &[1, 300]),
        (&[150, 1, 290], 305, &[300, 5, 1]),
        (&[200], 177, &[300]),
        (&[200, 300], 59_999, &[-300, -1]),
        (&[100, 200, 3], 0, &[1, 100, 20_000]),
        (&[10, 150, 40], 0, &[1, 10, 1500]),
        (&[40, 800], 0, &[0, 1]),
    ];
    for (shape, offset, strides) in views {
        let element = |mut position: usize| {
            let mut at = offset as isize;
            for (&size, stride) in shape.iter().zip(strides).rev() {
                at += (position % size) as isize * stride;
                position /= size;
            }
            memory[at as usize]
        };
        let dense: Vec<f32> = (0..shape.iter().product()).map(element).collect();
        let (elements, placement) = (TypedSlice::F32(&memory), Some(Placement { offset, strides }));
        let array = HostArray { dtype_name: "t", device: "d", shape, elements, placement };
        let mut actual = summarize(&array, &SummaryOptions::default()).unwrap();
        let mut expected = summary(shape, TypedSlice::F32(&dense));
        let [ours, theirs] = [&mut actual, &mut expected].map(|s| s.finite.as_mut().unwrap());
        assert_close(std::mem::take(&mut ours.deviation), std::mem::take(&mut theirs.deviation));
        assert_close(std::mem::take(&mut ours.mean), std::mem::take(&mut theirs.mean));
        // NaN differs from itself, but not in print.
        assert!(format!("{actual:?}") == format!("{expected:?}"), "strides {strides:?}");
    }
}

#[test]
fn a_view_must_lie_inside_its_memory() {
    for (offset, strides) in [(1, &[2, 1][..]), (0, &[-2, 1]), (0, &[1])] {
        let (elements, placement) = (TypedSlice::U8(&[0; 4]), Some(Placement { offset, strides }));
        let array = HostArray { dtype_name: "t", device: "d", shape: &[2, 2], elements, placement };
        assert!(summarize(&array, &SummaryOptions::default()).is_err());
    }
}

struct ThreadForEach;

impl Host for ThreadForEach {
    fn share(&self, tasks: usize, task: &Task<'_>) -> Result<()> {
        std::thread::scope(|scope| {
            let spawn = |at| scope.spawn(move || task(at, &|_| Ok(())));
            let threads: Vec<_> = (0..tasks).map(spawn).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    }
}

struct Stopping;

impl Host for Stopping {
    fn poll(&self) -> Result<()> {
        bail!(Runtime, "stop")
    }
}

#[test]
fn threads_change_nothing_and_a_long_pass_can_be_stopped() {
    let mut values: Vec<f32> = (0..2_200_000).map(|at| (at % 1000) as f32).collect();
    values[1_500_000] = f32::NEG_INFINITY;
    values[2_199_000] = f32::NEG_INFINITY;
    let (shape, elements) = (&[2200, 1000][..], TypedSlice::F32(&values));
    let array = HostArray { dtype_name: "t", device: "d", shape, elements, placement: None };
    let shared =
        summarize(&array, &SummaryOptions { host: &ThreadForEach, ..SummaryOptions::default() })
            .unwrap();
    assert!(shared == summary(shape, elements));
    let (finite, tally) = (shared.finite.unwrap(), shared.negative_infinity.unwrap());
    assert_eq!((tally.count, tally.first), (2, 1_500_000));
    assert_eq!(finite.histogram.iter().sum::<usize>(), 2_199_998);
    assert_close(finite.mean, 499.5 * 2_200_000.0 / 2_199_998.0);
    let stopped = SummaryOptions { host: &Stopping, ..SummaryOptions::default() };
    assert!(matches!(summarize(&array, &stopped), Err(Error::Runtime(_))));
    let (elements, placement) =
        (TypedSlice::I64(&[1]), Some(Placement { offset: 0, strides: &[0] }));
    let endless = HostArray { shape: &[1 << 50], elements, placement, ..array };
    assert!(matches!(summarize(&endless, &stopped), Err(Error::Runtime(_))));
}
