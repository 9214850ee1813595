//! What the runtime asks of a device.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::host::Alone;
use crate::observe::{Observer, StepInfo};
use crate::{Buffer, Layout, Op, Program, Result, Type, Value};

pub trait Backend: Send + Sync {
    /// Compiles a Program that has been through [`normalize`](crate::normalize) and has only
    /// fixed sizes, for inputs that lie as `layouts` says. No input or result is `Float0` unless
    /// it is just passed through or broadcast.
    fn compile(&self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>>;

    /// Uninitialised memory, from the device's pool if that pays.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;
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
    /// Runs to the end. `inputs` have the types and layouts that this was compiled for.
    ///
    /// Results have exactly the Program's result types, and are dense unless one is an input passed
    /// through. The buffer of an [`Input::Donated`] or an [`Input::Entrusted`] may be overwritten
    /// if the value [`is_exclusive`](Value::is_exclusive).
    fn run(&self, inputs: &mut [Input<'_>], session: &dyn Session) -> Result<Vec<Value>>;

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

pub enum Input<'a> {
    Borrowed(&'a Value),
    /// The caller has given this value up, so its buffer may be reused for a result.
    Donated(Value),
    /// As a donated value, but the caller takes it back if the run fails. A run sets the flag, which
    /// all such inputs share, before it overwrites one. It does so only when it expects to finish
    /// soon, and from then on the caller should let [`Session::poll`] succeed.
    Entrusted(&'a Value, &'a AtomicBool),
}

/// The bytes of all entrusted inputs, and their flag, if there are any.
pub fn entrusted<'a>(inputs: &[Input<'a>]) -> Option<(usize, &'a AtomicBool)> {
    let each = inputs.iter().filter_map(|input| match input {
        Input::Entrusted(value, flag) => Some((value.ty().bytes(), *flag)),
        _ => None,
    });
    each.reduce(|(sum, flag), (bytes, _)| (sum.saturating_add(bytes), flag))
}

impl Input<'_> {
    pub fn value(&self) -> &Value {
        match self {
            Self::Borrowed(value) | Self::Entrusted(value, _) => value,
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

    /// Likewise for a [named operation](crate::Form::Named) that the backend has no code for.
    fn run(&self, op: &Op, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        op.run(&Alone, operands, results)
    }

    /// Asked once, when the run starts.
    fn observer(&self) -> Option<&dyn Observer> {
        None
    }
}
