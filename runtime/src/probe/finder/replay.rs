//! Runs a Program again, one equation at a time, tracking the elements that are not finite.
//!
//! A callback with effects is not called again: it gives what it gave in the first run.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::OnceLock;

use ferrax_ir::backend::{Input, Session};
use ferrax_ir::{
    Array, Equation, Error, Form, Literal, Normalized, Op, Program, Result, Site, Type, Value,
    bail, row_major,
};
use rustc_hash::FxHashMap;

use super::birth::{Birth, Iteration, Tracked, propagate};
use super::elements::{Elements, Fault, Faults};
use super::report::place;
use crate::compiled::Slots;
use crate::{Compiled, EAGER, dense, embedder, to_host};

/// After this many bad iterations of a loop, only those that bring something new are taken apart.
const MOST_DISSECTED: usize = 64;
/// A [`search`] gives up after this many equations, which take a few seconds.
const MOST_SEARCHED: usize = 1 << 20;

/// What each callback with effects returned, call by call.
#[derive(Default)]
pub struct Tape {
    effectful: OnceLock<Vec<bool>>,
    calls: FxHashMap<usize, Vec<Vec<Value>>>,
    /// Whether a callback raised an error of its own.
    pub has_failure: bool,
}

impl Tape {
    pub fn record(&mut self, program: &Normalized, slot: usize, results: &[Value]) {
        if self.has_effects(program, slot) && !results.is_empty() {
            self.calls.entry(slot).or_default().push(results.to_vec());
        }
    }

    pub fn record_failure(&mut self, error: &Error) {
        self.has_failure = !embedder::is_stop(error);
    }

    fn has_effects(&self, program: &Normalized, slot: usize) -> bool {
        self.effectful.get_or_init(|| {
            let (mut flags, mut pending) =
                (vec![false; program.slots.len()], vec![&program.program]);
            while let Some(body) = pending.pop() {
                for Equation { op, .. } in &body.equations {
                    pending.extend(op.programs());
                    if let Form::Opaque { slot } = op.form() {
                        flags[slot] = op.has_effects();
                    }
                }
            }
            flags
        })[slot]
    }
}

struct Replay<'a> {
    program: &'a Normalized,
    tape: Tape,
    /// How many of each slot's calls have been played.
    played: RefCell<Vec<usize>>,
    /// Set if rounding has led this run to a call that the first did not make.
    has_strayed: Cell<bool>,
    search: Option<Search>,
}

#[derive(Default)]
struct Search {
    equations: Cell<usize>,
    found: Cell<Option<Rc<Birth>>>,
}

impl Search {
    /// Fails to end the run, once there is nothing more to look for.
    fn examine(&self, results: &[Tracked], site: &Site, loops: &[Iteration]) -> Result<()> {
        let here = place(site);
        // A library's own operations have the line of its loop, and it makes NaNs on purpose.
        if !loops.is_empty() && loops.iter().all(|around| place(&around.site) != here) {
            let births = results.iter().filter_map(|result| result.births.as_deref()).flatten();
            let is_made = |x: &&Rc<Birth>| x.fault == Fault::Nan && place(&x.occasion.site) == here;
            if let Some(birth) = births.flatten().find(is_made) {
                self.found.set(Some(birth.clone()));
                bail!(Runtime, "the search has found a NaN.");
            }
        }
        if self.equations.replace(self.equations.get() + 1) > MOST_SEARCHED {
            bail!(Runtime, "the search is too long.");
        }
        Ok(())
    }
}

/// `None` if this run could not follow the first.
pub fn replay(
    program: &Normalized,
    arguments: Vec<Tracked>,
    tape: Tape,
    caller: &Site,
) -> Result<Option<Vec<Tracked>>> {
    let replay = Replay::new(program, tape, None);
    let results = replay.body(&program.program, arguments, caller, &[]);
    if replay.has_strayed.get() { Ok(None) } else { results.map(Some) }
}

/// The first NaN that is made inside a loop, whether or not it lasts, in a run that is to fail.
pub fn search(
    program: &Normalized,
    arguments: Vec<Tracked>,
    tape: Tape,
    caller: &Site,
) -> Result<Option<Rc<Birth>>> {
    let replay = Replay::new(program, tape, Some(Search::default()));
    match replay.body(&program.program, arguments, caller, &[]) {
        Err(error) if embedder::is_stop(&error) => Err(error),
        _ => Ok(replay.search.and_then(|search| search.found.take())),
    }
}

impl Session for Replay<'_> {
    fn poll(&self) -> Result<()> {
        embedder::poll()
    }

    fn run(&self, op: &Op, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        Slots(None).run(op, operands, results)
    }

    fn call(&self, slot: usize, operands: Vec<Value>) -> Result<Vec<Value>> {
        if !self.tape.has_effects(self.program, slot) {
            return Slots(Some(self.program))
                .call(slot, operands.into_iter().map(to_host).collect::<Result<_>>()?);
        }
        if self.program.slots[slot].1.is_empty() {
            return Ok(Vec::new());
        }
        let played = &mut self.played.borrow_mut()[slot];
        let Some(results) = self.tape.calls.get(&slot).and_then(|calls| calls.get(*played)) else {
            self.has_strayed.set(true);
            bail!(Runtime, "the second run calls a callback more often than the first.");
        };
        *played += 1;
        Ok(results.clone())
    }
}

/// What a loop keeps from one iteration to the next, to tell when little has changed.
#[derive(Default)]
struct Past {
    dissected: usize,
    faults: Vec<Faults>,
    results: Vec<Tracked>,
}

impl<'a> Replay<'a> {
    fn new(program: &'a Normalized, tape: Tape, search: Option<Search>) -> Self {
        let played = RefCell::new(vec![0; program.slots.len()]);
        Self { program, tape, played, has_strayed: Cell::new(false), search }
    }

    fn body(
        &self,
        program: &Program,
        arguments: Vec<Tracked>,
        caller: &Site,
        loops: &[Iteration],
    ) -> Result<Vec<Tracked>> {
        let constant = |literal: &Literal| Value::from_literal(literal).map(Tracked::plain);
        program.interpret(arguments, constant, |equation, operands| {
            embedder::poll()?;
            let types: Vec<_> =
                equation.outputs.iter().map(|x| &program.types[x.index()]).collect();
            program.with_room(|| self.equation(equation, operands, &types, caller, loops))
        })
    }

    fn equation(
        &self,
        equation: &Equation,
        mut operands: Vec<Tracked>,
        types: &[&Type],
        caller: &Site,
        loops: &[Iteration],
    ) -> Result<Vec<Tracked>> {
        let (op, site) = (&equation.op, equation.site.or(caller));
        let inside = |number| {
            [loops, &[Iteration { primitive: op.name(), site: site.clone(), number }]].concat()
        };
        let values = || operands.iter().map(|operand| operand.value.clone());
        let mut past = Past::default();
        let results = match op.form() {
            Form::Cond { branches } => {
                let index = Elements::of(&operands[0].value)?.get(0).real().max(0.0) as usize;
                let branch = branches[index.min(branches.len() - 1)];
                return self.body(branch, operands.split_off(1), &site, loops);
            }
            Form::While { condition, body, constants } => {
                for number in 0.. {
                    if !Elements::of(&self.compiled(condition, &operands)?[0])?.get(0).is_nonzero()
                    {
                        break;
                    }
                    let carries =
                        self.iterate(body, &operands, &mut past, &site, || inside(number))?;
                    operands.splice(constants.., carries);
                }
                return Ok(operands.split_off(constants));
            }
            Form::Scan { body, constants, carries, length, reverse } => {
                let sliced = operands.split_off(constants + carries);
                let mut stacks =
                    types[carries..].iter().map(|ty| ScanResult::new(ty)).collect::<Vec<_>>();
                for done in 0..length {
                    let number = if reverse { length - 1 - done } else { done };
                    let slices = sliced.iter().map(|array| slice(array, number));
                    let arguments: Vec<_> =
                        operands.iter().cloned().map(Ok).chain(slices).collect::<Result<_>>()?;
                    let mut results =
                        self.iterate(body, &arguments, &mut past, &site, || inside(number))?;
                    for (stack, slice) in stacks.iter_mut().zip(results.split_off(carries)) {
                        stack.write(number, &slice)?;
                    }
                    operands.splice(constants.., results);
                }
                let stacked = stacks.into_iter().map(ScanResult::finish);
                return operands.drain(constants..).map(Ok).chain(stacked).collect();
            }
            Form::Opaque { slot } => self.call(slot, values().collect())?,
            _ => {
                let results =
                    EAGER.bind_all(op.clone(), &values().map(Array::Value).collect::<Vec<_>>());
                results?.into_iter().map(Array::into_value).collect::<Result<_>>()?
            }
        };
        let results = propagate(op, &operands, results, &site, loops)?;
        self.search.iter().try_for_each(|search| search.examine(&results, &site, loops))?;
        Ok(results)
    }

    fn compiled(&self, body: &Program, arguments: &[Tracked]) -> Result<Vec<Value>> {
        embedder::poll()?;
        let mut inputs: Vec<_> = arguments.iter().map(|x| Input::Borrowed(&x.value)).collect();
        let results = Compiled::of(body)?.code_for(&mut inputs)?.run_in(&mut inputs, self)?;
        results.into_iter().map(dense).collect()
    }

    /// One iteration runs compiled, and equation by equation only if it has a bad result.
    fn iterate(
        &self,
        body: &Program,
        arguments: &[Tracked],
        past: &mut Past,
        site: &Site,
        loops: impl FnOnce() -> Vec<Iteration>,
    ) -> Result<Vec<Tracked>> {
        if self.search.is_some() {
            return self.body(body, arguments.to_vec(), site, &loops());
        }
        let played = self.played.borrow().clone();
        let values = self.compiled(body, arguments)?;
        let faults = values.iter().map(Faults::of).collect::<Result<Vec<_>>>()?;
        past.results = if faults.iter().all(|faults| faults.is_empty()) {
            values.into_iter().map(Tracked::plain).collect()
        } else if past.dissected >= MOST_DISSECTED && faults == past.faults {
            let pairs = past.results.iter().zip(values);
            pairs.map(|(earlier, value)| earlier.succeeded_by(value)).collect::<Result<_>>()?
        } else {
            past.dissected += 1;
            self.played.replace(played);
            self.body(body, arguments.to_vec(), site, &loops())?
        };
        past.faults = faults;
        Ok(past.results.clone())
    }
}

/// `array[number]`.
fn slice(array: &Tracked, number: usize) -> Result<Tracked> {
    let (whole, strides) = (array.value.ty(), array.value.strides());
    let ty = whole.with_shape(&whole.shape[1..]);
    let count = ty.elements();
    let value = match ty.bytes() {
        0 => array.value.view(ty.clone(), 0, &row_major(&ty.shape.sizes()))?,
        _ => array.value.view(ty, number as isize * strides[0], &strides[1..])?,
    };
    let births = array.births.as_ref().map(|births| births[number * count..][..count].into());
    Ok(Tracked { value, births })
}

/// A result of a scan, as it is filled in.
struct ScanResult {
    ty: Type,
    bytes: Vec<u8>,
    births: Vec<Option<Rc<Birth>>>,
}

impl ScanResult {
    fn new(ty: &Type) -> Self {
        Self { ty: ty.clone(), bytes: vec![0; ty.bytes()], births: Vec::new() }
    }

    fn write(&mut self, number: usize, slice: &Tracked) -> Result<()> {
        let elements = Elements::of(&slice.value)?;
        let bytes = elements.bytes();
        self.bytes[number * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        if let Some(births) = &slice.births {
            self.births.resize(self.ty.elements(), None);
            self.births[number * births.len()..][..births.len()].clone_from_slice(births);
        }
        Ok(())
    }

    fn finish(self) -> Result<Tracked> {
        let births = (!self.births.is_empty()).then(|| self.births.into());
        Ok(Tracked { value: Value::from_bytes(self.ty, &self.bytes)?, births })
    }
}
