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
        expect![[r#"
            $3 = new f32[25600]
            $3 = matmul $2 $0
            $4 = take $1
            $5 = new f32[25600]
            kernel 0 over 50 in order on $4 $0 $3 $5: { store×3 call < load×2 add tanh store×2 > < load store > }
              call: $2 = matmul $0 $1
            free $3
            $6 = new f32[4096]
            $6 = matmul $2[1, 64] $5
            kernel 1 over 4096 on $0 $6 $6: < load×2 add store >
            $7 = new f32[25600]
            $7 = matmul $5 $0
            free $5
            return $4 $6 $7
        "#]],
    );
}

#[test]
fn a_large_temporary_is_scattered_before_the_next_is_made() {
    check_plan(
        [f32(&[40]), i32(&[1 << 20]), f32(&[1 << 20, 1])],
        |[totals, index, x]| {
            [&TANH, &p::EXP].map(|f| totals.update(index, x.map(f), None)).to_vec()
        },
        expect![[r#"
            $3 = new f32[1048576]
            kernel 0 over 1048576 on $2 $3: < load tanh store >
            $4 = new i32[1048576] or $1
            $5 = new bool[1048576]
            kernel 1 over 1048576 on $1 $4 $5: < load max min eq store×2 >
            $6 = copy $0
            kernel 2 over 1048576 in order on $4 $5 $3 $6: { load×4 select store }
            free $3
            $7 = new f32[1048576] or $2
            kernel 3 over 1048576 on $2 $7: < load exp store >
            $8 = take $0
            kernel 4 over 1048576 in order on $4 $5 $7 $8: { load×4 select store }
            free $4
            free $5
            free $7
            return $6 $8
        "#]],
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
        expect![[r#"
            kernel 0 over 32 on $0 $1: < variable { mul add min variable { load add assign } add assign } store >
            kernel 1 over 8 on $1 $2: < load×2 add load add load add store×4 >
            $3 = new f32[32000] or $0
            kernel 2 over 1000 on $0 $2 $3: { < load×2 sub store > }
            return $3
        "#]],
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
        expect![[r#"
            $2 = new f32[262144] or $0
            $3 = new f32[262144]
            kernel 0 over 262144 on $0 $2 $3: < load tanh add mul store×2 >
            $4 = new f32[262144]
            $4 = matmul $3 $1
            epilogue 1 over 262144 on $2 $4 $2: < load add load mul×2 add store >
            free $3
            free $4
            return $2
        "#]],
    );
}
