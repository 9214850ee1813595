//! What the runtime asks of a device.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::host::Alone;
use crate::observe::{Observer, StepInfo};
use crate::{Device, Layout, Op, Program, Result, Type, UninitBuffer, Value, ensure};

pub trait Backend: Send + Sync {
    /// Compiles a Program that has been through [`normalize`](crate::normalize) and has only
    /// fixed sizes, for inputs that lie as `layouts` says. No input or result is `Float0` unless
    /// it is just passed through or broadcast.
    ///
    /// The Program's types are trusted, and wrong ones give code that reads out of bounds. What was
    /// traced or loaded is right. One whose fields were written by hand must pass [`Program::verify`].
    fn compile(&self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>>;

    /// New memory, from the device's pool if that pays.
    fn allocate(&self, bytes: usize) -> Result<UninitBuffer>;
}

/// Text for people to read.
pub struct Description {
    pub plan: String,
    /// The loop IR of each.
    pub kernels: String,
}

impl std::fmt::Display for Description {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.plan, self.kernels)
    }
}

/// Code and a buffer plan. It holds no user's data, and may run on several threads at once.
pub trait Executable: Send + Sync {
    fn expected(&self) -> &ExpectedInputs;

    /// `run`, for a caller that has found this code by the types and layouts of its inputs.
    ///
    /// # Safety
    /// `inputs` must be as [`expected`](Self::expected).
    unsafe fn run_unchecked(
        &self,
        inputs: &mut [Input<'_>],
        session: &dyn Session,
    ) -> Result<Vec<Value>>;

    /// A rough count of scalar operations, or `u64::MAX` if there is no bound. Callers use it to
    /// decide whether releasing a lock is worth its cost.
    fn work(&self) -> u64;

    /// The plan and its kernels, for people to read.
    fn describe(&self) -> Description;

    /// The generated code, for people to read, if it says more than [`describe`](Self::describe).
    fn listing(&self) -> String {
        String::new()
    }

    /// The steps that an [`Observer`] is told of, with the sites of `program`, which is one trace of
    /// what this was compiled from. Without any, a profile shows each run as a whole.
    fn steps(&self, _program: &Program, _layouts: &[Layout]) -> Result<Vec<StepInfo>> {
        Ok(Vec::new())
    }
}

impl dyn Executable + '_ {
    /// Runs to the end, or refuses inputs that are not what this was compiled for.
    ///
    /// Results have exactly the Program's result types, and are dense unless one is an input passed
    /// through. The buffer of an [`Input::Donated`] or an [`Input::Entrusted`] may be overwritten
    /// if the value [`is_exclusive`](Value::is_exclusive).
    pub fn run(&self, inputs: &mut [Input<'_>], session: &dyn Session) -> Result<Vec<Value>> {
        self.expected().check(inputs)?;
        // SAFETY: the inputs were just checked.
        unsafe { self.run_unchecked(inputs, session) }
    }
}

/// What an executable was compiled for. Its kernels would read other inputs out of bounds.
pub struct ExpectedInputs {
    inputs: Vec<(Type, Layout)>,
    device: Device,
}

impl ExpectedInputs {
    /// Dense inputs may also be on the host, and the executable then fetches them.
    pub fn new(program: &Program, layouts: &[Layout], device: Device) -> Self {
        let types = program.input_types().into_iter();
        Self { inputs: types.zip(layouts.iter().cloned()).collect(), device }
    }

    pub fn check(&self, inputs: &[Input<'_>]) -> Result<()> {
        let (wanted, given) = (self.inputs.len(), inputs.len());
        ensure!(wanted == given, Type, "the code takes {wanted} arrays, but got {given}.");
        for (at, ((ty, layout), input)) in self.inputs.iter().zip(inputs).enumerate() {
            let (value, device) = (input.value(), self.device);
            ensure!(
                value.ty().matches(ty),
                Type,
                "input {at} must be {ty}, but is {}.",
                value.ty()
            );
            ensure!(
                value.layout() == layout,
                Value,
                "input {at} has the strides {:?}, which the code was not compiled for.",
                value.strides()
            );
            ensure!(
                value.device() == device || value.as_bytes().is_some(),
                Value,
                "input {at} is on {}, but the code runs on {device}.",
                value.device()
            );
        }
        Ok(())
    }
}

pub enum Input<'a> {
    Borrowed(&'a Value),
    /// The caller has given this value up, so its buffer may be reused for a result.
    Donated(Value),
    /// As a donated value, but the caller takes it back if the run fails.
    Entrusted(Trust<'a>),
}

/// A value that is only borrowed, and that a run may overwrite all the same. Safe code cannot make one:
///
/// ```compile_fail,E0133
/// # use ferrax_ir::{Value, backend::Trust};
/// fn entrust<'a>(value: &'a Value, flag: &'a std::sync::atomic::AtomicBool) -> Trust<'a> {
///     Trust::new(value, flag)
/// }
/// ```
pub struct Trust<'a> {
    value: &'a Value,
    is_committed: &'a AtomicBool,
}

impl<'a> Trust<'a> {
    /// A run sets `is_committed`, which all its entrusted inputs share, before it overwrites one. It
    /// does so only when it expects to finish soon, and from then on the caller should let
    /// [`Session::poll`] succeed.
    ///
    /// # Safety
    /// While the run lasts, nothing else may read through `value` or hold its bytes. A clone of it
    /// may be read only if the flag was still clear after the cloning and a `SeqCst` fence.
    pub unsafe fn new(value: &'a Value, is_committed: &'a AtomicBool) -> Self {
        Self { value, is_committed }
    }
}

/// The bytes of all entrusted inputs, and their flag, if there are any.
pub fn entrusted<'a>(inputs: &[Input<'a>]) -> Option<(usize, &'a AtomicBool)> {
    let each = inputs.iter().filter_map(|input| match input {
        Input::Entrusted(trust) => Some((trust.value.ty().bytes(), trust.is_committed)),
        _ => None,
    });
    each.reduce(|(sum, flag), (bytes, _)| (sum.saturating_add(bytes), flag))
}

impl Input<'_> {
    #[inline]
    pub fn value(&self) -> &Value {
        match self {
            Self::Borrowed(value) | Self::Entrusted(Trust { value, .. }) => value,
            Self::Donated(value) => value,
        }
    }
}

/// The caller's side of one run. Used only on the calling thread, with the caller's
/// floating-point mode restored and no lock held; it may run other executables.
pub trait Session {
    /// Called about every 20 ms of a long run. An error ends the run and is returned from it.
    fn poll(&self) -> Result<()>;

    /// Runs the opaque operation bound to `slot`. The operands may be kept for ever. The results
    /// are dense, and have the equation's shapes and dtypes.
    fn call(&self, slot: usize, operands: Vec<Value>) -> Result<Vec<Value>>;

    /// Likewise for a [named operation](crate::Form::Named) that the backend has not claimed.
    fn run(&self, op: &Op, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        op.run(&Alone, operands, results)
    }

    /// Asked once, when the run starts.
    fn observer(&self) -> Option<&dyn Observer> {
        None
    }
}
