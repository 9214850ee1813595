//! The compiler's decisions, as outlines of plans. `UPDATE_EXPECT=1` rewrites them.

mod arrays;
mod barriers;
mod claims;
mod nests;
mod networks;
mod verify;

use expect_test::{Expect, expect};
use ferrax_compiler::plan::{ExecutionPlan, PlanStep};
use ferrax_ir::primitives::{self as p, EXP, LT, SQRT, TANH};
use ferrax_ir::{Combine, DType, Program, Shape, Type};

use crate::arrays::{X, f32, i32, program};

fn plan(program: &Program) -> ExecutionPlan {
    ferrax_compiler::compile(program, &vec![None; program.inputs.len()], &ferrax_cpu::TARGET)
        .unwrap()
}

fn check_plan<const N: usize>(
    inputs: [Type; N],
    function: impl for<'a> FnOnce([X<'a>; N]) -> Vec<X<'a>>,
    expected: Expect,
) {
    expected.assert_eq(&plan(&program(inputs, function)).outline());
}

#[test]
fn a_chain_is_one_loop_with_its_scalars_hoisted() {
    check_plan(
        [f32(&[100, 50]), f32(&[])],
        |[x, a]| vec![(x - a * a * x).map(&TANH) * x + a],
        expect![[r#"
            $2 = new f32[5000] or $0
            kernel 0 over 5000 on $1 $0 $2: load mul < load mul sub tanh mul add store >
            return $2
        "#]],
    );
}

#[test]
fn a_product_is_rounded_before_it_is_used() {
    check_plan(
        [f32(&[100]), f32(&[100])],
        |[x, y]| vec![x * y - x],
        expect![[r#"
        $2 = new f32[100] or $0
        kernel 0 over 100 on $0 $1 $2: < load×2 mul sub store >
        return $2
    "#]],
    );
}

#[test]
fn results_that_share_work_share_a_loop() {
    check_plan(
        [f32(&[1 << 20])],
        |[x]| vec![x.map(&EXP) + x, x.map(&EXP) * x],
        expect![[r#"
        $1 = new f32[1048576] or $0
        $2 = new f32[1048576]
        kernel 0 over 1048576 on $0 $1 $2: < load exp add mul store×2 >
        return $1 $2
    "#]],
    );
}

#[test]
fn a_long_sum_is_split_by_its_shape() {
    check_plan(
        [f32(&[1_000_003])],
        |[x]| vec![(x * x).sum(0)],
        expect![[r#"
        kernel 0 over 123 on $0 $1: { mul add min < load mul reduce_add > store }
        $2 = new f32[1]
        kernel 1 over 1 on $1 $2: < load reduce_add > store
        return $2
    "#]],
    );
}

#[test]
fn columns_are_summed_a_few_rows_at_a_time() {
    check_plan(
        [f32(&[1000, 1000])],
        |[x]| vec![x.sum(0)],
        expect![[r#"
        $1 = new f32[32000]
        kernel 0 over 32 on $0 $1: { mul add min < variable { load add assign } store > }
        $2 = new f32[1000]
        kernel 1 over 1000 on $1 $2: < variable { load add assign } store >
        free $1
        return $2
    "#]],
    );
}

#[test]
fn normalised_rows_are_finished_one_at_a_time() {
    check_plan(
        [f32(&[4096, 1024])],
        |[x]| {
            let e = (x - x.reduce(Combine::Max, 1)).map(&EXP);
            vec![e / e.sum(1)]
        },
        expect![[r#"
            $1 = new f32[4194304]
            kernel 0 over 4096 on $0 $1: { < load reduce_max > < load sub exp store reduce_add > < load div store > }
            return $1
        "#]],
    );
    check_plan(
        [f32(&[4096, 1024]), f32(&[1024])],
        |[x, gain]| {
            let d = x - x.sum(1) / x.like(1024.0);
            vec![d / (d * d).sum(1).map(&SQRT) * gain.map(&EXP)]
        },
        expect![[r#"
            kernel 0 over 1024 on $1 $2: < load exp store >
            $3 = new f32[4194304] or $0
            kernel 1 over 4096 on $0 $2 $3: { < load reduce_add > div < load sub mul reduce_add > sqrt < load sub div load mul store > }
            return $3
        "#]],
    );
}

#[test]
fn work_on_row_totals_keeps_its_vectors() {
    check_plan(
        [f32(&[500, 128])],
        |[x]| vec![x.sum(1).map(&TANH)],
        expect![[r#"
        $1 = new f32[500]
        kernel 0 over 500 on $0 $1: { < load reduce_add > store }
        kernel 1 over 500 on $1 $1: < load tanh store >
        return $1
    "#]],
    );
}

#[test]
fn a_short_axis_unrolls_and_pairs_are_never_stored() {
    check_plan(
        [f32(&[20_000, 3])],
        |[at]| {
            let d = at.reshape(&[1, 20_000, 3]) - at.reshape(&[20_000, 1, 3]);
            vec![(d / (d * d).sum(2).map(&SQRT)).sum(1)]
        },
        expect![[r#"
            $1 = new f32[60000]
            kernel 0 over 20000 on $0 $1: < variable×3 load×3 { mul add min variable×3 { load sub load sub load sub mul×3 add×2 sqrt div×3 add assign add assign add assign } add assign add assign add assign } store×3 >
            return $1
        "#]],
    );
}

#[test]
fn slices_are_loads_unless_that_repeats_dear_work() {
    fn differences(u: X<'_>) -> Vec<X<'_>> {
        vec![u.slice(&[1, 1], &[999, 999]) - u.slice(&[0, 0], &[999, 999])]
    }
    check_plan(
        [f32(&[1000, 1000])],
        |[u]| differences(u + u),
        expect![[r#"
            $1 = new f32[998001]
            kernel 0 over 999 on $0 $1: { < load add load add sub store > }
            return $1
        "#]],
    );
    check_plan(
        [f32(&[1000, 1000])],
        |[u]| differences(u.map(&EXP)),
        expect![[r#"
        $1 = new f32[1000000] or $0
        kernel 0 over 1000000 on $0 $1: < load exp store >
        $2 = new f32[998001]
        kernel 1 over 999 on $1 $2: { < load×2 sub store > }
        free $1
        return $2
    "#]],
    );
}

#[test]
fn a_result_is_cut_at_the_seams_of_a_concatenation() {
    check_plan(
        [f32(&[100_000])],
        |[u]| {
            let rolled = u
                .slice(&[99_999], &[1])
                .with(p::Concatenate { axis: 0 }, &[u.slice(&[0], &[99_999])]);
            vec![u - rolled]
        },
        expect![[r#"
            $1 = new f32[100000]
            kernel 0 over 99999 on $0 $1: < load×2 sub store >
            kernel 1 over 1 on $0 $1: load×2 sub store
            return $1
        "#]],
    );
}

#[test]
fn work_on_constants_leaves_the_loop() {
    let body = program([f32(&[40]), f32(&[40])], |[rate, x]| vec![x * rate.map(&EXP)]);
    let scan = p::Scan { body, constants: 1, carries: 1, length: 1000usize.into(), reverse: false };
    check_plan(
        [f32(&[40]), f32(&[40])],
        |[rate, x]| rate.all(scan, &[x]),
        expect![[r#"
            $2 = new f32[40]
            kernel 0 over 40 on $0 $2: < load exp store >
            $3 = take $1
            kernel 1 over 1000 in order on $3 $2: < load store > { < load×2 mul store > } < load store >
            free $2
            return $3
        "#]],
    );
}

#[test]
fn merging_axes_does_not_end_a_chain() {
    check_plan(
        [f32(&[300, 300])],
        |[x]| vec![x.map(&EXP).reshape(&[90_000]).map(&TANH)],
        expect![[r#"
        $1 = new f32[90000] or $0
        kernel 0 over 90000 on $0 $1: < load exp tanh store >
        return $1
    "#]],
    );
}

#[test]
fn a_matmul_takes_views_and_its_result_is_overwritten() {
    check_plan(
        [f32(&[200, 300]), f32(&[200, 400])],
        |[a, b]| {
            vec![
                a.transposed().with(p::Matmul::PLAIN, &[b.slice(&[0, 100], &[200, 50])]).map(&TANH),
            ]
        },
        expect![[r#"
            $2 = new f32[15000]
            $2 = matmul $0[1, 300] $1[400, 1]
            kernel 0 over 15000 on $2 $2: < load tanh store >
            return $2
        "#]],
    );
}

#[test]
fn a_gather_fuses_into_a_scatter() {
    check_plan(
        [f32(&[20_000, 64]), i32(&[50_000])],
        |[table, index]| {
            let zeros = table.like(0.0).map(p::Broadcast { shape: Shape::of(&[20_000, 64]) });
            vec![zeros.update(index, table.rows(index) * table.like(2.0), Some(Combine::Add))]
        },
        expect![[r#"
            $2 = new i32[50000] or $1
            $3 = new bool[50000]
            kernel 0 over 50000 on $1 $2 $3: < load max min eq store×2 >
            $4 = new f32[1280000]
            kernel 1 over 1280000 on $4: < store >
            kernel 2 over 50000 in order on $2 $3 $0 $4: { load×2 < load mul load add select store > }
            free $2
            free $3
            return $4
        "#]],
    );
}

#[test]
fn an_array_is_read_before_it_is_updated_in_place() {
    check_plan(
        [f32(&[1000]), i32(&[]), f32(&[1])],
        |[x, index, y]| vec![x.update(index, y, None), x.rows(index) + y],
        expect![[r#"
            $3 = new f32[1]
            kernel 0 over 1 on $1 $0 $2 $3: load max min load×2 add store
            $4 = take $0
            kernel 1 over 1 on $1 $2 $4: load max min eq load×2 select store
            return $4 $3
        "#]],
    );
}

#[test]
fn updates_of_a_tiny_array_are_elementwise() {
    check_plan(
        [f32(&[3]), i32(&[]), f32(&[1])],
        |[x, index, y]| {
            vec![x.update(index.like(2.0), y, None).update(index.like(0.0), y, Some(Combine::Add))]
        },
        expect![[r#"
            $3 = new f32[3] or $0
            kernel 0 over 1 on $2 $0 $3: load×2 add load store×3
            return $3
        "#]],
    );
}

#[test]
fn an_update_of_most_of_an_array_is_one_pass() {
    check_plan(
        [f32(&[100_000]), i32(&[])],
        |[u, index]| {
            vec![u.update(
                index.like(1.0),
                u.slice(&[0], &[99_998]) + u.slice(&[2], &[99_998]),
                None,
            )]
        },
        expect![[r#"
            $2 = new f32[100000]
            kernel 0 over 1 on $0 $2: load×2 store×2
            kernel 1 over 99998 on $0 $2: < load×2 add store >
            return $2
        "#]],
    );
}

#[test]
fn the_indices_of_a_long_scatter_are_computed_in_vectors() {
    check_plan(
        [f32(&[20_000]), i32(&[100_000]), f32(&[100_000, 1])],
        |[bins, index, weights]| vec![bins.update(index * index, weights, Some(Combine::Add))],
        expect![[r#"
            $3 = new i32[100000] or $1
            $4 = new bool[100000]
            kernel 0 over 100000 on $1 $3 $4: < load mul max min eq store×2 >
            $5 = take $0
            kernel 1 over 100000 in order on $3 $2 $5 $4: { load×3 add load select store }
            free $3
            free $4
            return $5
        "#]],
    );
}

#[test]
fn a_small_scan_is_one_kernel_with_its_state_in_registers() {
    let body = program([f32(&[2])], |[state]| {
        let (x, v) = (state.slice(&[0], &[1]), state.slice(&[1], &[1]));
        let next = state + state.like(0.5) * v.with(p::Concatenate { axis: 0 }, &[x.map(&p::NEG)]);
        vec![next, next]
    });
    let scan = p::Scan { body, constants: 0, carries: 1, length: 1000usize.into(), reverse: false };
    check_plan(
        [f32(&[2])],
        |[state]| state.all(scan, &[]),
        expect![[r#"
            $1 = take $0
            $2 = new f32[2000]
            kernel 0 over 1000 in order on $1 $2: load×2 variable×2 { neg mul add mul add store×2 assign×2 } store×2
            return $1 $2
        "#]],
    );
}

#[test]
fn a_while_loop_updates_its_array_in_place() {
    let state = || [i32(&[]), f32(&[1_000_000])];
    let condition = program(state(), |[i, _]| vec![i.with(&LT, &[i.like(1000.0)])]);
    let body = program(state(), |[i, x]| {
        vec![i + i.like(1.0), x.update(i + i.like(1.0), x.rows(i).map(&EXP), None)]
    });
    check_plan(
        state(),
        |[i, x]| i.all(p::While { condition, body, constants: 0 }, &[x]),
        expect![[r#"
            $2 = take $0
            $3 = take $1
            $4 = new bool[1]
            repeat 0 over 24385 in order on $2 $3 $4: variable load variable { lt not assign break add max min load exp max min eq load select store assign } store×2
            free $4
            return $2 $3
        "#]],
    );
}

#[test]
fn tiny_branches_are_selects_and_large_ones_are_chosen() {
    let cond = |size| p::Cond {
        branches: [&EXP, &TANH].map(|op| program([f32(&[size])], |[x]| vec![x.map(op)])).into(),
    };
    check_plan(
        [i32(&[]), f32(&[8])],
        |[index, x]| index.all(cond(8), &[x]),
        expect![[r#"
        $2 = new f32[8] or $1
        kernel 0 over 8 on $0 $1 $2: load le < load exp tanh select store >
        return $2
    "#]],
    );
    check_plan(
        [i32(&[]), f32(&[800])],
        |[index, x]| index.all(cond(800), &[x]),
        expect![[r#"
        $2 = cond $0 $1
          $1 = new f32[800] or $0
          kernel 0 over 800 on $0 $1: < load exp store >
          return $1
          $1 = new f32[800] or $0
          kernel 1 over 800 on $0 $1: < load tanh store >
          return $1
        return $2
    "#]],
    );
}

#[test]
fn a_long_sum_of_products_does_not_hold_them_all() {
    let sum = program([f32(&[512, 512]), f32(&[600, 512])], |[a, b]| {
        let product = |row| a.with(p::Matmul::PLAIN, &[b.slice(&[row, 0], &[512, 512])]);
        vec![(1..80).fold(product(0), |sum, row| sum + product(row))]
    });
    let held = plan(&sum).main.steps.into_iter().scan(0, |held, step| {
        *held += i32::from(matches!(step, PlanStep::Allocate { .. }))
            - i32::from(matches!(step, PlanStep::Release(2..)));
        Some(*held)
    });
    assert!(held.max() <= Some(16));
}

/// Each step uses the last twice, so inlining everything would double the code at each one.
#[test]
fn code_grows_only_as_the_program_does() {
    let steps = 10_000;
    let programs = [
        program([f32(&[1000])], |[x]| vec![(0..steps).fold(x, |x, _| x * x + x)]),
        program([f32(&[]), f32(&[])], |[x, y]| {
            <[_; 2]>::from((0..steps).fold((x, y), |(x, y), _| (x + y, x - y))).into()
        }),
        program([f32(&[steps + 100])], |[x]| {
            vec![
                (100..steps + 100)
                    .rev()
                    .fold(x, |x, size| x.slice(&[0], &[size]) + x.slice(&[1], &[size])),
            ]
        }),
    ];
    for program in programs {
        let length: usize = plan(&program).kernels.iter().map(|kernel| kernel.code.len()).sum();
        assert!((steps..12 * steps).contains(&length), "{length} instructions");
    }
}

#[test]
fn rows_that_read_one_vector_run_side_by_side() {
    check_plan(
        [f32(&[102, 200]), f32(&[200, 1])],
        |[a, v]| vec![a.with(p::Matmul::PLAIN, &[v])],
        expect![[r#"
            $2 = new f32[102]
            kernel 0 over 26 on $0 $1 $2: { mul add min add min < load×2 mul load mul load mul load mul reduce_add×4 > store×4 }
            return $2
        "#]],
    );
}

#[test]
fn indexing_by_a_range_is_a_view() {
    check_plan(
        [f32(&[100, 50])],
        |[x]| {
            let range = x.range(40);
            vec![x.rows(range + range).map(&EXP)]
        },
        expect![[r#"
            $1 = new f32[2000]
            kernel 0 over 40 on $0 $1: { < load exp store > }
            return $1
        "#]],
    );
}

#[test]
fn pads_beneath_a_reduction_are_stored_as_their_sum() {
    check_plan(
        [f32(&[50, 100]), f32(&[50, 100])],
        |[x, y]| {
            let [left, right] = [(x, 0), (y, 100)].map(|(x, start)| {
                let (starts, shape) = (Shape::of(&[0, start]).to_vec(), Shape::of(&[50, 200]));
                x.with(p::Pad { starts, steps: vec![1, 1], shape }, &[x.like(0.0)])
            });
            vec![(left + right).sum(0)]
        },
        expect![[r#"
            $2 = new f32[200]
            kernel 0 over 1 on $1 $0 $2: { < load add load add store×2 > } < variable { load add assign } store >
            return $2
        "#]],
    );
}

#[test]
fn a_product_reads_half_floats_as_they_lie() {
    let half = |sizes: &[usize]| Type::new(DType::F16, Shape::of(sizes));
    check_plan(
        [half(&[30, 40]), half(&[50, 40])],
        |[a, b]| vec![a.with(p::Matmul::PLAIN, &[b.transposed()])],
        expect![[r#"
            $2 = matmul $0 $1[1, 40]
            $3 = new f16[1500]
            kernel 0 over 1500 on $2 $3: < load cast store >
            return $3
        "#]],
    );
}

#[test]
fn a_repeated_matrix_product_is_computed_once() {
    check_plan(
        [f32(&[40, 40]), f32(&[40, 40])],
        |[a, b]| {
            let products =
                [[a, b], [a, b], [b, a]].map(|[x, y]| x.transposed().with(p::Matmul::PLAIN, &[y]));
            vec![products[0] * products[1] + products[2]]
        },
        expect![[r#"
            $2 = new f32[1600]
            $2 = matmul $0[1, 40] $1
            $3 = matmul $1[1, 40] $0
            kernel 0 over 1600 on $2 $3 $2: < load mul load add store >
            return $2
        "#]],
    );
}

#[test]
fn a_scatter_is_shared_only_where_its_examples_update_rows_of_their_own() {
    let is_parallel = |step: f64, thickness: usize| {
        let inputs = [f32(&[200, 500]), i32(&[64, 3000]), f32(&[64, 3000, thickness, 1])];
        let plan = plan(&program(inputs, |[counts, columns, weights]| {
            let rows = (columns.range(64) * columns.like(step)).reshape(&[64, 1]);
            let add = p::Scatter { axes: vec![0, 1], combine: Some(Combine::Add), unique: false };
            vec![counts.with(add, &[weights, rows, columns])]
        }));
        !plan.outline().contains("in order")
    };
    assert!(is_parallel(1.0, 1) && is_parallel(2.0, 2));
    // Windows that overlap, and ones that are clamped onto each other.
    assert!(!is_parallel(1.0, 2) && !is_parallel(0.0, 1) && !is_parallel(4.0, 1));
}

#[test]
fn a_vector_weights_the_rows_of_a_large_stored_matrix_in_the_library() {
    check_plan(
        [f32(&[1, 800]), f32(&[800, 1000])],
        |[v, a]| {
            let column = v.transposed();
            vec![
                v.with(p::Matmul::PLAIN, &[a]),
                a.transposed().with(p::Matmul::PLAIN, &[column]),
                v.with(p::Matmul::PLAIN, &[a.map(&EXP)]),
            ]
        },
        expect![[r#"
            $2 = new f32[1000]
            $2 = matmul $0 $1
            $3 = new f32[1000]
            $3 = matmul $1[1, 1000] $0
            $4 = new f32[25000]
            kernel 0 over 400 on $1 $0 $4: { div mul sub mul add min mul add min < variable { load exp load fma assign } store > }
            $5 = new f32[1000]
            kernel 1 over 1000 on $4 $5: < variable { load add assign } store >
            free $4
            return $2 $3 $5
        "#]],
    );
}
