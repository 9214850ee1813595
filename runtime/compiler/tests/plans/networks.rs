//! What lies between the products of a network.

use expect_test::expect;
use ferrax_ir::Combine;
use ferrax_ir::primitives::{self as p, TANH};

use crate::arrays::{f32, i32, program};
use crate::check_plan;

#[test]
fn products_that_no_iteration_waits_for_leave_a_scan() {
    let (square, rows) = (f32(&[64, 64]), f32(&[8, 64]));
    let body = program([square.clone(), rows.clone(), square.clone(), rows.clone()], |inputs| {
        let [w, h, total, x] = inputs;
        let h = (h.with(p::Matmul::PLAIN, &[w]) + x.with(p::Matmul::PLAIN, &[w])).map(&TANH);
        let total = total + x.transposed().with(p::Matmul::PLAIN, &[h]);
        vec![h, total, h.with(p::Matmul::PLAIN, &[w])]
    });
    let scan = p::Scan { body, constants: 1, carries: 2, length: 50usize.into(), reverse: false };
    check_plan(
        [square, rows, f32(&[50, 8, 64])],
        |[w, h, xs]| w.all(scan, &[h, w, xs]),
        expect![""],
    );
}

#[test]
fn a_large_temporary_is_scattered_before_the_next_is_made() {
    check_plan(
        [f32(&[40]), i32(&[1 << 20]), f32(&[1 << 20, 1])],
        |[totals, index, x]| {
            [&TANH, &p::EXP].map(|f| totals.update(index, x.map(f), None)).to_vec()
        },
        expect![""],
    );
}

#[test]
fn short_groups_of_channels_are_reduced_last_and_spread_first() {
    check_plan(
        [f32(&[1000, 8, 4])],
        |[x]| {
            let sums = x.map(p::Reduce { combine: Combine::Add, axes: vec![0, 2] });
            vec![x - sums.reshape(&[1, 8, 1])]
        },
        expect![""],
    );
}

#[test]
fn what_is_cheap_to_compute_from_a_stored_residual_is_not_stored() {
    check_plan(
        [f32(&[1024, 256]), f32(&[256, 256])],
        |[x, w]| {
            let t = x.map(&TANH);
            let share = t + t.like(1.0);
            let g = (x * share).with(p::Matmul::PLAIN, &[w]);
            vec![g * share + g * t]
        },
        expect![""],
    );
}
