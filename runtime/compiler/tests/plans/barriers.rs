//! A barrier orders work and keeps it apart, and is no step itself.

use expect_test::expect;
use ferrax_ir::Shape;
use ferrax_ir::primitives::{self as p, Barrier, EXP, TANH};

use crate::arrays::{f32, program};
use crate::check_plan;

#[test]
fn what_follows_is_computed_again_and_afterwards() {
    check_plan(
        [f32(&[1 << 18]), f32(&[1 << 18])],
        |[x, g]| {
            let before = x.map(&EXP);
            let passed = x.all(Barrier {}, &[g.map(&TANH)]);
            vec![before, passed[0].map(&EXP) + x]
        },
        expect![[r#"
            $2 = new f32[262144]
            kernel 0 over 262144 on $0 $2: < load exp store >
            $3 = new f32[262144] or $1
            kernel 1 over 262144 on $1 $3: < load tanh store >
            free $3
            $4 = new f32[262144] or $0
            kernel 2 over 262144 on $0 $4: < load exp add store >
            return $2 $4
        "#]],
    );
}

#[test]
fn a_product_is_computed_again() {
    check_plan(
        [f32(&[40, 40])],
        |[x]| {
            let (first, y) = (x.with(p::Matmul::PLAIN, &[x]), x.map(Barrier {}));
            vec![first, y.with(p::Matmul::PLAIN, &[y])]
        },
        expect![[r#"
            $1 = new f32[1600]
            $1 = matmul $0 $0
            $2 = new f32[1600]
            $2 = matmul $0 $0
            return $1 $2
        "#]],
    );
}

#[test]
fn other_work_is_still_merged() {
    check_plan(
        [f32(&[100]), f32(&[100])],
        |[x, y]| vec![x.map(&EXP), y.map(Barrier {}), x.map(&EXP)],
        expect![[r#"
            $2 = new f32[100] or $0
            kernel 0 over 100 on $0 $2: < load exp store >
            return $2 $1 $2
        "#]],
    );
}

#[test]
fn scalars_broadcasts_and_views_stay_out_of_memory() {
    check_plan(
        [f32(&[500, 500]), f32(&[])],
        |[x, a]| {
            let spread = (a * a).map(p::Broadcast { shape: Shape::of(&[500, 500]) });
            let passed = x.transposed().all(Barrier {}, &[spread, a.like(2.0)]);
            vec![(passed[0] * passed[1] + passed[2]).sum(0)]
        },
        expect![[r#"
            $2 = new f32[500]
            kernel 0 over 500 on $1 $0 $2: load mul { < load mul add reduce_add > store }
            return $2
        "#]],
    );
}

#[test]
fn what_a_scalar_comes_from_is_waited_for() {
    check_plan(
        [f32(&[1 << 18]), f32(&[1 << 18])],
        |[x, y]| {
            let before = x.map(&EXP);
            vec![before, x.all(Barrier {}, &[y.sum(0).map(&TANH)])[0].map(&EXP)]
        },
        expect![[r#"
            $2 = new f32[262144]
            kernel 0 over 262144 on $0 $2: < load exp store >
            kernel 1 over 32 on $1 $3: { mul add min < load reduce_add > store }
            kernel 2 over 1 on $3 $4: < load reduce_add > store
            $5 = new f32[262144] or $0
            kernel 3 over 262144 on $0 $5: < load exp store >
            return $2 $5
        "#]],
    );
}

#[test]
fn a_small_loop_is_still_one_kernel() {
    let body = program([f32(&[])], |[x]| vec![x.map(&TANH).map(Barrier {}).map(&EXP)]);
    let scan = p::Scan { body, constants: 0, carries: 1, length: 9usize.into(), reverse: false };
    check_plan(
        [f32(&[])],
        |[x]| x.all(scan, &[]),
        expect![[r#"
        $1 = take $0
        kernel 0 over 9 in order on $1: load variable { tanh exp assign } store
        return $1
    "#]],
    );
}
