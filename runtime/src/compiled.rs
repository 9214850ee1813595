//! A Program made ready to run, and the process-wide cache of code by fingerprint.
//!
//! The cache holds only code. Captured arrays and float literals are inputs, and callbacks are
//! bound by slot, so a function that is defined again finds its code there.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ferrax_ir::backend::{Description, Executable, Input, Session};
use ferrax_ir::{
    Fingerprint, Layout, Lru, Normalized, Op, Program, Result, Type, Value, ensure, joined,
    normalize,
};

use crate::destination::Destination;
use crate::device::assemble;
use crate::{Counter, Phase, Runtime, default_device, dense, embedder, probe, to_host, uses_gpus};

const PROGRAMS: usize = 4096;
/// Below this much work, reading the clock and releasing the host's lock would be a large share of
/// the run.
const SHORT_WORK: u64 = 2_000;
const UNLOCKED_WORK: u64 = 500_000;

type Key = (Fingerprint, Vec<Layout>, Destination);
static CACHE: Mutex<Lru<Key, CachedCode>> = Mutex::new(Lru::new(PROGRAMS));

#[derive(Clone)]
pub(crate) struct CachedCode {
    pub executable: Arc<dyn Executable>,
    pub work: u64,
}

impl CachedCode {
    /// # Safety
    /// `inputs` must have the types, layouts and device that this was compiled for.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        inputs: &mut [Input<'_>],
        slots: Option<&Normalized>,
    ) -> Result<Vec<Value>> {
        ferrax_cpu::memory_limit::settle(0)?;
        if probe::is_on() {
            return probe::run(self, inputs, slots);
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.run_timed(inputs, &Slots(slots)) }
    }

    /// For probes, which can afford to check the inputs.
    pub fn run_in(&self, inputs: &mut [Input<'_>], session: &dyn Session) -> Result<Vec<Value>> {
        self.executable.expected().check(inputs)?;
        // SAFETY: the inputs were just checked.
        unsafe { self.run_timed(inputs, session) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    unsafe fn run_timed(
        &self,
        inputs: &mut [Input<'_>],
        session: &dyn Session,
    ) -> Result<Vec<Value>> {
        let committed = inputs.iter().any(|input| input.value().committed);
        // SAFETY: the caller's promise is passed on.
        let mut run = || unsafe { self.executable.run_unchecked(inputs, session) };
        let mut results = match self.work {
            ..SHORT_WORK => run(),
            SHORT_WORK..UNLOCKED_WORK => Phase::Run.time(run),
            _ => Phase::Run.time(|| embedder::unlocked(run)),
        }?;
        results.iter_mut().for_each(|result| result.committed = committed);
        Ok(results)
    }
}

pub(crate) struct Slots<'a>(pub Option<&'a Normalized>);

impl Session for Slots<'_> {
    fn poll(&self) -> Result<()> {
        embedder::poll()
    }

    fn call(&self, slot: usize, operands: Vec<Value>) -> Result<Vec<Value>> {
        let (op, types) = &self.0.expect("code with slots is run with them").slots[slot];
        self.run(op, operands, types)
    }

    fn run(&self, op: &Op, operands: Vec<Value>, types: &[Type]) -> Result<Vec<Value>> {
        let results = op.run(&Runtime, operands, types)?;
        ensure!(
            results.len() == types.len()
                && results.iter().zip(types).all(|(result, ty)| result.ty().matches(ty)),
            Value,
            "a {} was declared to return ({}), but returned ({}).",
            op.name(),
            joined(types, ", "),
            joined(results.iter().map(Value::ty), ", ")
        );
        results
            .into_iter()
            .zip(types)
            .map(|(result, ty)| Ok(dense(to_host(result)?)?.with_weak(ty.weak)))
            .collect()
    }
}

pub struct Compiled {
    normalized: Normalized,
    fingerprint: Fingerprint,
    /// The CPU's code for dense inputs, which nearly all calls have.
    dense: OnceLock<CachedCode>,
}

impl Compiled {
    /// Prepared once for each Program. The code itself is made at the first run.
    pub fn of(program: &Program) -> Result<Arc<Self>> {
        program.derived("compiled", || Self::new(program), |_| true)
    }

    pub(crate) fn new(program: &Program) -> Result<Self> {
        Phase::Compile.time(|| {
            let named = program.types.iter().find(|ty| !ty.shape.is_fixed());
            if let Some(ty) = named {
                ferrax_ir::bail!(
                    Value,
                    "cannot compute {ty}: no argument gives its named size a value."
                );
            }
            let normalized = normalize(program)?;
            Ok(Self {
                fingerprint: normalized.program.fingerprint(),
                normalized,
                dense: OnceLock::new(),
            })
        })
    }

    /// # Safety
    /// `inputs` must have the dtypes and shapes of the Program's inputs.
    #[inline(always)]
    pub unsafe fn run_unchecked(&self, inputs: &mut [Input<'_>]) -> Result<Vec<Value>> {
        let is_dense = inputs.iter().all(|input| input.value().layout().is_none());
        if let Some(code) = self.dense.get().filter(|_| is_dense && !uses_gpus()) {
            // SAFETY: the caller vouches for the types, and the inputs are dense and on the CPU.
            return unsafe { code.run(inputs, Some(&self.normalized)) };
        }
        // SAFETY: the caller vouches for the types, and the code is chosen by the layouts and device.
        unsafe { self.code_for(inputs)?.run(inputs, Some(&self.normalized)) }
    }

    pub fn run(&self, inputs: &mut [Input<'_>]) -> Result<Vec<Value>> {
        let program = &self.normalized.program;
        let expected = program.inputs.iter().map(|var| &program.types[var.index()]);
        let actual = inputs.iter().map(|input| input.value().ty());
        let fits = expected.len() == actual.len()
            && expected.clone().zip(actual.clone()).all(|(a, b)| a.matches(b));
        ensure!(
            fits,
            Type,
            "the Program takes ({}), but got ({}).",
            joined(expected, ", "),
            joined(actual, ", ")
        );
        // SAFETY: the types were just checked.
        unsafe { self.run_unchecked(inputs) }
    }

    /// The plan and kernels for dense inputs, for people to read.
    pub fn describe(&self) -> Result<String> {
        Ok(self.default_code()?.executable.describe().to_string())
    }

    /// The same, and the code that the kernels become. Showing them changes no cache or counter.
    pub fn preview(&self) -> Result<(Description, String)> {
        let program = &self.normalized.program;
        let code = Destination::of(default_device()?)?
            .compile(program, &vec![None; program.inputs.len()])?;
        Ok((code.describe(), code.listing()))
    }

    fn default_code(&self) -> Result<CachedCode> {
        self.code(
            Destination::of(default_device()?)?,
            vec![None; self.normalized.program.inputs.len()],
        )
    }

    /// Brings `inputs` to the device that they are to be run on, and returns the code for them.
    pub(crate) fn code_for(&self, inputs: &mut [Input<'_>]) -> Result<CachedCode> {
        let target = Destination::of(assemble(inputs)?)?;
        let layouts = || inputs.iter().map(|input| input.value().layout());
        let is_usual = target == Destination::Cpu && layouts().all(Option::is_none);
        if let Some(code) = self.dense.get().filter(|_| is_usual) {
            return Ok(code.clone());
        }
        let code = self.code(target, layouts().cloned().collect())?;
        if is_usual {
            self.dense.get_or_init(|| code.clone());
        }
        Ok(code)
    }

    pub(crate) fn code(&self, target: Destination, layouts: Vec<Layout>) -> Result<CachedCode> {
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.fingerprint, layouts, target);
        if let Some(code) = cache().get(&key) {
            return Ok(code.clone());
        }
        let executable =
            Phase::Compile.time(|| target.compile(&self.normalized.program, &key.1))?;
        Counter::Compile.increment();
        let code = CachedCode { work: executable.work(), executable };
        let displaced = cache().insert(key, code.clone());
        drop(displaced);
        Ok(code)
    }
}
