//! Nests of loops and branches, and the layouts that they choose.

use std::sync::Arc;

use expect_test::expect;
use ferrax_ir::primitives::{self as p, EXP, LT, TANH};
use ferrax_ir::{Program, Target};

use crate::arrays::{f32, i32, program};
use crate::{check_plan, plan};

fn scan(body: Arc<Program>, constants: usize, carries: usize) -> p::Scan {
    p::Scan { body, constants, carries, length: 100usize.into(), reverse: false }
}

/// Updates a row or not, and then runs a while loop on a scalar.
fn nest() -> Arc<Program> {
    let update =
        program([i32(&[]), f32(&[5000])], |[i, x]| vec![x.update(i, x.rows(i).map(&EXP), None)]);
    let cond =
        p::Cond { branches: vec![program([i32(&[]), f32(&[5000])], |[_, x]| vec![x]), update] };
    let condition = program([i32(&[])], |[i]| vec![i.with(&LT, &[i.like(9.0)])]);
    let body = program([i32(&[])], |[i]| vec![i + i]);
    let step = program([i32(&[]), f32(&[5000])], |[i, x]| {
        [i.all(p::While { condition, body, constants: 0 }, &[]), i.all(cond, &[i, x])].concat()
    });
    program([i32(&[]), f32(&[5000])], |[i, x]| i.all(scan(step, 0, 2), &[x]))
}

#[test]
fn a_nest_is_one_kernel_that_polls_and_updates_in_place() {
    expect![[r#"
        $2 = take $0
        $3 = take $1
        kernel 0 over 100 in order on $2 $3: variable load variable { variable { lt not break add assign sub assign lt ( poll assign ) } lt ( ) le ( max min load eq exp load select store ) assign } store
        return $2 $3
    "#]].assert_eq(&plan(&nest()).outline());
}

#[test]
fn a_target_whose_kernels_cannot_call_steps_through_the_outer_loop() {
    let target = Target { kernels_call: false, ..ferrax_cpu::TARGET };
    let outline = ferrax_compiler::compile(&nest(), &[None, None], &target).unwrap().outline();
    assert!(["= scan", "= cond", "repeat"].iter().all(|step| outline.contains(step)), "{outline}");
}

#[test]
fn a_loop_calls_the_library_from_its_kernel() {
    let body = program([f32(&[40, 40]), f32(&[40, 40])], |[w, x]| {
        vec![x.with(p::Matmul::PLAIN, &[w]).map(&TANH)]
    });
    check_plan(
        [f32(&[40, 40]), f32(&[40, 40])],
        |[w, x]| w.all(scan(body, 1, 1), &[x]),
        expect![[r#"
        $2 = take $1
        kernel 0 over 100 in order on $2 $0: { store×3 call < load tanh store > < load store > }
          call: $2 = matmul $0 $1
        return $2
    "#]],
    );
}

#[test]
fn a_tall_matrix_that_a_loop_multiplies_by_vectors_is_stored_by_columns() {
    let inputs = || [f32(&[500, 7]), f32(&[7, 1])];
    let body = program(inputs(), |[x, w]| {
        let errors = x.with(p::Matmul::PLAIN, &[w]).map(&TANH).reshape(&[1, 500]);
        vec![errors.with(p::Matmul::PLAIN, &[x]).reshape(&[7, 1])]
    });
    check_plan(
        inputs(),
        |[x, w]| x.all(scan(body, 1, 1), &[w]),
        expect![[r#"
        $2 = new f32[3500]
        kernel 0 over 7 on $0 $2: { < load store > }
        $3 = take $1
        kernel 1 over 100 in order on $3 $2: load store load store load store load store load store load store load store { < variable { load×2 fma assign } store > < load tanh store > { < load×2 mul reduce_add > store } load store load store load store load store load store load store load store } load store load store load store load store load store load store load store
        free $2
        return $3
    "#]],
    );
}

#[test]
fn a_temporary_with_short_rows_is_stored_by_columns() {
    let mixture = program([f32(&[100, 1]), f32(&[1, 3])], |[x, means]| {
        let weights = (x - means).map(&EXP);
        vec![(weights / weights.sum(0)).sum(1)]
    });
    expect![[r#"
        $2 = new f32[100]
        kernel 0 over 1 on $1 $0 $2: load×3 < load sub exp sub exp sub exp store×3 reduce_add×3 > < load div load div load div add×2 store >
        return $2

        kernel 0 (f32, f32, f32, scratch f32[300])
          %2: f32 = arg0[0]
          %3: f32 = arg0[1]
          %4: f32 = arg0[2]
          lanes %5 in 0..100:
            %6: f32 = arg1[%5]
            %7: f32 = sub %6, %2
            %8: f32 = exp %7
            %9: f32 = sub %6, %3
            %10: f32 = exp %9
            %11: f32 = sub %6, %4
            %12: f32 = exp %11
            scratch3[%5] = %8
            scratch3[%5 + 100] = %10
            scratch3[%5 + 200] = %12
            %16: f32 = reduce_add %8
            %17: f32 = reduce_add %10
            %18: f32 = reduce_add %12
          lanes %20 in 0..100:
            %21: f32 = scratch3[%20 + 200]
            %22: f32 = div %21, %18
            %23: f32 = scratch3[%20 + 100]
            %24: f32 = div %23, %17
            %25: f32 = scratch3[%20]
            %26: f32 = div %25, %16
            %27: f32 = add %24, %26
            %28: f32 = add %22, %27
            arg2[%20] = %28
    "#]].assert_eq(&plan(&mixture).to_string());
}

#[test]
fn weights_are_packed_once_before_their_loop() {
    let inputs = || [f32(&[100, 100]), f32(&[30, 100])];
    let body = program(inputs(), |[w, x]| vec![x.with(p::Matmul::PLAIN, &[w.transposed()])]);
    check_plan(
        inputs(),
        |[w, x]| w.all(scan(body, 1, 1), &[x]),
        expect![[r#"
        $2 = new f32[11200]
        kernel 0 over 1 on $2 $0: { < store > } { < load store > }
        $3 = take $1
        kernel 1 over 100 in order on $3 $2: { store×3 call < load store > }
          call: $2 = matmul $0 $1[112, 1]
        free $2
        return $3
    "#]],
    );
}
