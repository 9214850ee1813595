//! What a run promises besides exact values: that it stops, reuses memory, and adds accurately.

#[path = "../../compiler/tests/plans/arrays.rs"]
#[allow(dead_code)]
mod arrays;

use std::sync::Arc;

use ferrax_ir::backend::{Backend, Input, Session};
use ferrax_ir::primitives::{self as p, EQ, LE, LT};
use ferrax_ir::{Combine, DType, Error, Program, Result, Shape, Value, bail};

use crate::arrays::{X, f32, i32, program};

struct Caller {
    stops: bool,
}

impl Session for Caller {
    fn poll(&self) -> Result<()> {
        if self.stops {
            bail!(Runtime, "stop");
        }
        Ok(())
    }

    fn call(&self, _: usize, operands: Vec<Value>) -> Result<Vec<Value>> {
        Ok(operands)
    }
}

fn try_run(program: &Program, inputs: Vec<Value>, stops: bool) -> Result<Vec<Value>> {
    let executable = ferrax_cpu::backend().compile(program, &vec![None; inputs.len()])?;
    executable
        .run(&mut inputs.into_iter().map(Input::Donated).collect::<Vec<_>>(), &Caller { stops })
}

fn run(program: &Program, inputs: Vec<Value>) -> Vec<Value> {
    try_run(program, inputs, false).unwrap()
}

fn array(sizes: &[usize], element: impl Fn(usize) -> f32) -> Value {
    let bytes: Vec<u8> =
        (0..sizes.iter().product()).flat_map(|at| element(at).to_le_bytes()).collect();
    Value::from_bytes(f32(sizes), &bytes).unwrap()
}

fn zero() -> Value {
    Value::from_bytes(i32(&[]), &[0; 4]).unwrap()
}

fn elements(value: &Value) -> Vec<f32> {
    value.as_bytes().unwrap().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// An opaque call keeps a loop from becoming one kernel.
fn opaque(x: X<'_>) -> X<'_> {
    x.map(p::Slot { slot: 0, operation: "callback", results: vec![i32(&[])], effects: true })
}

#[test]
fn endless_work_ends_at_a_poll() {
    let forever = |body: Arc<Program>| {
        let condition = program([i32(&[])], |[i]| vec![i.with(&LE, &[i])]);
        program([i32(&[])], |[i]| i.all(p::While { condition, body, constants: 0 }, &[]))
    };
    let scan = |body| {
        program([i32(&[])], |[i]| {
            i.all(
                p::Scan {
                    body,
                    constants: 0,
                    carries: 1,
                    length: (1usize << 50).into(),
                    reverse: false,
                },
                &[],
            )
        })
    };
    let sum = |sizes: [usize; 2], axis| {
        program([i32(&[])], |[i]| vec![i.map(p::Broadcast { shape: Shape::of(&sizes) }).sum(axis)])
    };
    let bodies =
        [program([i32(&[])], |[i]| vec![i]), program([i32(&[])], |[i]| vec![opaque(i + i)])];
    let loops = bodies
        .iter()
        .flat_map(|body| [forever(body.clone()), scan(body.clone()), forever(scan(body.clone()))]);
    for program in
        loops.chain([sum([2, 1 << 42], 1), sum([1 << 20, 1 << 23], 1), sum([1 << 34, 1 << 10], 0)])
    {
        let outcome = try_run(&program, vec![zero()], true);
        assert!(
            matches!(&outcome, Err(Error::Runtime(text)) if text == "stop"),
            "{outcome:?} from {program}"
        );
    }
}

#[test]
fn a_donated_array_is_updated_where_it_lies() {
    let state = || [i32(&[]), f32(&[5000])];
    for hide in [opaque, |i: X<'_>| i.map(&p::COPY)] as [for<'a> fn(X<'a>) -> X<'a>; 2] {
        let condition = program(state(), |[i, _]| vec![i.with(&LT, &[i.like(4999.0)])]);
        let body = program(state(), |[i, x]| {
            let next = hide(i + i.like(1.0));
            vec![next, x.update(next, x.rows(i), Some(Combine::Add))]
        });
        let sums = program(state(), |[i, x]| {
            vec![i.all(p::While { condition, body, constants: 0 }, &[x + x])[1]]
        });
        let ones = array(&[5000], |_| 1.0);
        let address = ones.address();
        let result = run(&sums, vec![zero(), ones]).remove(0);
        assert_eq!(result.address(), address);
        assert_eq!(
            elements(&result),
            (1..=5000).map(|count| 2.0 * count as f32).collect::<Vec<_>>()
        );
    }
}

#[test]
fn sums_are_blocked_along_every_axis() {
    for (sizes, axis) in [
        ([1, 3_000_001], 1),
        ([1_000_001, 3], 0),
        ([40_001, 70], 0),
        ([70, 40_001], 1),
        ([300_001, 9], 0),
    ] {
        let sum = program([f32(&sizes)], |[x]| vec![x.sum(axis)]);
        let exact = f64::from(0.1f32) * sizes[axis] as f64;
        for total in elements(&run(&sum, vec![array(&sizes, |_| 0.1)])[0]) {
            assert!((f64::from(total) / exact - 1.0).abs() < 4e-6, "{total} for {sizes:?}");
        }
    }
}

#[test]
fn a_recomputed_array_still_holds_its_maximum() {
    let sizes = [300, 1001];
    let count = program([f32(&sizes), f32(&[])], |[x, a]| {
        let y = x * a + a;
        let hits = y.with(&EQ, &[y.reduce(Combine::Max, 1)]);
        vec![hits.map(p::Convert { dtype: DType::F32, weak: false }).sum(1)]
    });
    let counts = run(&count, vec![array(&sizes, |at| at as f32 / 7.0), array(&[], |_| 0.3)]);
    assert_eq!(elements(&counts[0]), [1.0; 300]);
}

#[test]
fn a_deep_graph_needs_no_deep_stack() {
    let deep = program([f32(&[9]), f32(&[9])], |[x, y]| vec![(0..20_000).fold(x, |x, _| x + y)]);
    let thread = std::thread::Builder::new().stack_size(512 << 10);
    let result = thread.spawn(move || run(&deep, vec![array(&[9], |_| 1.0), array(&[9], |_| 2.0)]));
    assert_eq!(elements(&result.unwrap().join().unwrap()[0]), [40_001.0; 9]);
}

#[test]
fn other_inputs_than_it_was_compiled_for_are_refused() {
    let double = program([f32(&[2, 3])], |[x]| vec![x + x]);
    let executable = ferrax_cpu::backend().compile(&double, &[None]).unwrap();
    let run = |values: &[Value]| {
        let mut inputs: Vec<_> = values.iter().map(Input::Borrowed).collect();
        let results = executable.run(&mut inputs, &Caller { stops: false });
        results.map(|results| elements(&results[0])).map_err(|error| error.to_string())
    };
    let (right, one) = (|| array(&[2, 3], |_| 1.0), array(&[], |_| 1.0));
    assert_eq!(run(&[right()]), Ok(vec![2.0; 6]));
    let bytes = ferrax_ir::Type::new(DType::U8, Shape::of(&[2, 3]));
    for (values, complaint) in [
        (vec![], "takes 1 arrays, but got 0"),
        (vec![right(), right()], "takes 1 arrays, but got 2"),
        (vec![array(&[2], |_| 1.0)], "must be float32[2,3], but is float32[2]"),
        (vec![Value::from_bytes(bytes, &[0; 6]).unwrap()], "but is uint8[2,3]"),
        (vec![one.view(f32(&[2, 3]), 0, &[0, 0]).unwrap()], "has the strides [0, 0]"),
    ] {
        let error = run(&values).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
    assert!(ferrax_cpu::backend().compile(&double, &[]).is_err());
}
