//! Bounding `while` loops, so that they can update large refs in place.
//!
//! A run overwrites a ref only once it is sure to end soon, which no `while` promises. But most loops
//! over a ref only count, so a cheap trial can find how many steps they will take. They then run as
//! scans of about that length.
//!
//! ```text
//! while i < n:             trial:               scan 16 times:
//!   r = scatter(r, i)  =>    while i < n:         if i < n:
//!   i = i + 1                  i = i + 1            r = scatter(r, i)
//!                            return steps           i = i + 1
//! ```

use std::sync::Arc;

use crate::primitives::{AND, Cond, LE, MAX, Scan, While};
use crate::splice::{Replacement, Rewrite, rewritten};
use crate::transform::types_of;
use crate::{
    Array, Closed, Cx, DType, Equation, Kinds, Label, Op, Program, Result, Type, inline_bodies,
    replay, trace,
};

/// A step of a bounded loop costs about as much as copying a quarter of this, and up to three more may
/// be idle for each that works.
const BYTES_PER_STEP: usize = 16 << 10;
/// Lengths are this times a power of four, so that few are compiled.
const SHORTEST: usize = 64;
/// A trial computes no array with more elements, so it takes no time beside a copy.
const MOST_ELEMENTS: usize = 64;

/// What finds the length that will do for all the loops of a Program.
pub struct Trial {
    /// Takes the Program's inputs, and returns the most steps of any loop as an `I32`. It gives up
    /// just past `most`.
    pub program: Program,
    most: usize,
    flat: Program,
}

fn is_while(op: &Op) -> bool {
    op.downcast::<While>().is_some()
}

impl Trial {
    /// For a Program without refs that overwrites inputs of so many `bytes`, if it would pay.
    pub fn of(program: &Program, bytes: usize) -> Result<Option<Self>> {
        let most = (bytes / BYTES_PER_STEP).min(i32::MAX as usize - 1);
        if most < SHORTEST || !program.equations.iter().any(|x| x.op.contains(is_while)) {
            return Ok(None);
        }
        let flat = inline_bodies(program)?;
        let flat = flat.pruned(&vec![true; flat.outputs.len()]);
        let is_hidden = |op: &Op| {
            let mut inner = op.programs().into_iter().flat_map(|body| &body.equations);
            op.holds_code() || inner.any(|x| x.op.contains(|op| is_while(op) || op.holds_code()))
        };
        if flat.equations.iter().any(|equation| is_hidden(&equation.op)) {
            return Ok(None);
        }
        let counting = staged(&flat.input_types(), |cx, x| {
            let mut longest = Array::literal(0, DType::I32);
            flat.interpret(
                x,
                |literal| Ok(Array::Literal(literal.clone())),
                |equation, operands| {
                    let Some(loop_) = equation.op.downcast::<While>() else {
                        return cx.bind_all(equation.op.clone(), &operands);
                    };
                    let mut results = counted(cx, loop_, operands, most)?;
                    longest = cx.apply(&MAX, &[&longest, &results.remove(results.len() - 1)])?;
                    Ok(results)
                },
            )?;
            Ok(vec![longest])
        })?;
        let program = counting.program.pruned(&[true]);
        Ok(is_cheap(&program).then_some(Self { program, most, flat }))
    }

    /// The Program for when no loop takes more than `steps`. None if a copy would be quicker.
    pub fn bounded(&self, steps: usize) -> Result<Option<Arc<Program>>> {
        let mut lengths = std::iter::successors(Some(SHORTEST), |length| length.checked_mul(4));
        let length = lengths.find(|&length| length >= steps).filter(|_| steps <= self.most);
        let bound = |length| {
            self.flat.derived(
                ("bounded", length),
                || rewritten(&self.flat, &mut Bound(length)),
                |_| true,
            )
        };
        length.map(bound).transpose()
    }
}

/// It must also be exact: floats might round otherwise in the real run, and take one step more.
fn is_cheap(program: &Program) -> bool {
    let is_plain = |ty: &Type| ty.elements() <= MOST_ELEMENTS && !ty.dtype.is(Kinds::INEXACT);
    program.equations.iter().all(|equation| {
        equation.outputs.iter().all(|var| is_plain(&program.types[var.index()]))
            && match equation.op.downcast::<While>() {
                Some(loop_) => is_cheap(&loop_.condition) && is_cheap(&loop_.body),
                None => equation.op.programs().is_empty() && !reads_much(program, equation),
            }
    })
}

/// A gather or a slice reads only as much as it gives.
fn reads_much(program: &Program, equation: &Equation) -> bool {
    !["gather", "slice"].contains(&equation.op.name())
        && equation.inputs.iter().any(|atom| program.type_of(atom).elements() > MOST_ELEMENTS)
}

/// The loop's results, then its number of steps. It ends after one more than `most`.
fn counted(cx: &Cx, loop_: &While, mut operands: Vec<Array>, most: usize) -> Result<Vec<Array>> {
    let last = operands.len();
    operands.push(Array::literal(0, DType::I32));
    let types = types_of(&operands);
    let test = staged(&types, |cx, x| {
        let is_early = cx.apply(&LE, &[&x[last], &x[last].scalar_like(most as i64)])?;
        let goes_on = replay(cx, &loop_.condition, x[..last].to_vec())?;
        Ok(vec![cx.apply(&AND, &[&goes_on[0], &is_early])?])
    })?;
    let step = staged(&types, |cx, x| {
        let next = cx.add(&x[last], &x[last].scalar_like(1))?;
        Ok([replay(cx, &loop_.body, x[..last].to_vec())?, vec![next]].concat())
    })?;
    While::bind(cx, &test, &step, loop_.constants, operands)
}

fn staged(
    types: &[Type],
    function: impl FnOnce(&Cx, Vec<Array>) -> Result<Vec<Array>>,
) -> Result<Closed> {
    trace(&Cx::detached(), Label::internal(), types, function)
}

/// Makes each `while` a scan of this length, whose steps do nothing once the condition fails.
struct Bound(usize);

impl Rewrite for Bound {
    fn replace<'a>(&mut self, op: &'a Op, _: &[&Type]) -> Result<Option<Replacement<'a>>> {
        let Some(loop_) = op.downcast::<While>() else { return Ok(None) };
        let (types, constants) = (loop_.body.input_types(), loop_.constants);
        let idle = staged(&types, |_, mut x| Ok(x.split_off(constants)))?;
        let work = Closed { program: loop_.body.clone(), captured: Vec::new() };
        let step = staged(&types, |cx, x| {
            let goes_on = replay(cx, &loop_.condition, x.clone())?;
            Cond::bind(cx, &cx.convert(&goes_on[0], DType::I32, false)?, &[&idle, &work], x)
        })?;
        let scan = staged(&types, |cx, x| {
            let (body, carries) = (step.program.clone(), types.len() - constants);
            cx.bind_all(
                Scan { body, constants, carries, length: self.0.into(), reverse: false },
                &x,
            )
        })?;
        Ok(Some(Replacement::Made(scan.program)))
    }
}
