//! One run under the probes.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use ferrax_ir::backend::{Input, Session};
use ferrax_ir::observe::{Observer, Origin, StepInfo};
use ferrax_ir::{Normalized, Op, Result, Type, Value};
use rustc_hash::FxHashMap;

use super::finder::Tape;
use super::profile::{self, Log};
use super::progress::{self, Meter};
use crate::compiled::{CachedCode, Slots};
use crate::refs::hold_back;

/// The steps of one trace, by their ids.
pub type Steps = FxHashMap<usize, StepInfo>;

pub struct Probed<'a> {
    slots: Slots<'a>,
    caller: &'a Origin,
    steps: Arc<Steps>,
    tape: Option<RefCell<Tape>>,
    log: Option<RefCell<Log>>,
    meter: Option<RefCell<Meter>>,
}

impl<'a> Probed<'a> {
    pub fn new(
        code: &CachedCode,
        inputs: &[Input<'_>],
        program: Option<&'a Normalized>,
        caller: &'a Origin,
        is_taped: bool,
    ) -> Result<Self> {
        let log = profile::is_recording().then(RefCell::default);
        let meter = progress::meter().filter(|_| code.work > progress::LEAST_WORK);
        let steps = match program.filter(|_| log.is_some() || meter.is_some()) {
            Some(program) => steps_of(code, inputs, program)?,
            None => Arc::default(),
        };
        let tape = is_taped.then(RefCell::default);
        Ok(Self { slots: Slots(program), caller, steps, tape, log, meter: meter.map(RefCell::new) })
    }

    pub fn run(&self, code: &CachedCode, inputs: &mut [Input<'_>]) -> Result<Vec<Value>> {
        let bytes = |value: &Value| value.ty().bytes() as u64;
        let read: u64 = inputs.iter().map(|input| bytes(input.value())).sum();
        // Without steps, the run counts as one.
        let whole = self.log.as_ref().filter(|_| self.steps.is_empty());
        whole.inspect(|log| log.borrow_mut().enter(0));
        let results = code.run_in(inputs, self);
        if let Some(log) = whole {
            // A GPU has only been given the work.
            let device = results.iter().flatten().next().map(Value::device);
            device.map(crate::synchronize).transpose()?;
            log.borrow_mut().leave();
            let written: u64 = results.iter().flatten().map(bytes).sum();
            let step = StepInfo {
                id: 0,
                kind: "kernel",
                origins: vec![self.caller.clone()],
                bytes: read + written,
                flops: 0,
                iterations: None,
            };
            log.take().submit(&Steps::from_iter([(0, step)]), self.caller);
        } else if let Some(log) = &self.log {
            log.take().submit(&self.steps, self.caller);
        }
        let ended = self.meter.as_ref().map(|meter| meter.borrow_mut().finish(results.is_ok()));
        results.and_then(|results| hold_back(ended.unwrap_or(Ok(()))).map(|()| results))
    }

    pub fn into_tape(self) -> Tape {
        self.tape.map(RefCell::into_inner).unwrap_or_default()
    }
}

fn steps_of(code: &CachedCode, inputs: &[Input<'_>], program: &Normalized) -> Result<Arc<Steps>> {
    let layouts: Vec<_> = inputs.iter().map(|input| input.value().layout().clone()).collect();
    let executable = &code.executable;
    // The entry holds the executable, so that no other takes its address.
    let describe = || {
        let start = Instant::now();
        let steps = executable.steps(&program.program, &layouts)?;
        profile::span("profiler", start, start.elapsed());
        let by_id: Steps = steps.into_iter().map(|step| (step.id, step)).collect();
        Ok((Arc::new(by_id), executable.clone()))
    };
    let key = ("steps", Arc::as_ptr(executable).addr());
    Ok(program.program.derived(key, describe, |_| true)?.0.clone())
}

impl Session for Probed<'_> {
    fn run(&self, op: &Op, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        self.slots.run(op, operands, results)
    }

    fn poll(&self) -> Result<()> {
        if let Some(meter) = &self.meter {
            hold_back(meter.borrow_mut().report_if_due(self.caller))?;
        }
        self.slots.poll()
    }

    fn call(&self, slot: usize, operands: Vec<Value>) -> Result<Vec<Value>> {
        let results = self.slots.call(slot, operands).inspect_err(|error| {
            self.tape.as_ref().inspect(|tape| tape.borrow_mut().record_failure(error));
        })?;
        if let Some((tape, program)) = self.tape.as_ref().zip(self.slots.0) {
            tape.borrow_mut().record(program, slot, &results);
        }
        Ok(results)
    }

    fn observer(&self) -> Option<&dyn Observer> {
        (!self.steps.is_empty()).then_some(self)
    }
}

impl Observer for Probed<'_> {
    fn enter(&self, step: usize) {
        self.meter.as_ref().inspect(|meter| meter.borrow_mut().enter(|| self.steps.get(&step)));
        self.log.as_ref().inspect(|log| log.borrow_mut().enter(step));
    }

    fn leave(&self) {
        self.log.as_ref().inspect(|log| log.borrow_mut().leave());
        self.meter.as_ref().inspect(|meter| meter.borrow_mut().leave());
    }

    fn advance(&self, iterations: u64) {
        self.meter.as_ref().inspect(|meter| meter.borrow_mut().advance(iterations));
    }
}
