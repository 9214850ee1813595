//! What code is compiled for, and what running on a GPU adds to a run.

use std::sync::Arc;

use ferrax_cuda::TensorFloats;
use ferrax_ir::backend::{Backend, Description, Executable, ExpectedInputs, Input, Session};
use ferrax_ir::observe::{Observer, StepInfo};
use ferrax_ir::{Device, Layout, Op, Program, Result, Type, Value};

use crate::{deep, embedder, gpu, state, stats, to_device, to_host};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    Cpu,
    Gpu { index: u32, tensor_floats: bool },
}

impl Destination {
    #[inline]
    pub fn of(device: Device) -> Result<Self> {
        let Device::Cuda(index) = device else { return Ok(Self::Cpu) };
        let precision = state::resolved()?.options.default_matmul_precision;
        Ok(Self::Gpu { index, tensor_floats: !precision.is_full() })
    }

    pub fn compile(self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>> {
        let executable = program.with_room(|| self.compile_unguarded(program, layouts))?;
        Ok(deep::guarded(executable, program.depth()))
    }

    fn compile_unguarded(
        self,
        program: &Program,
        layouts: &[Layout],
    ) -> Result<Arc<dyn Executable>> {
        let Self::Gpu { index, tensor_floats } = self else {
            return ferrax_cpu::backend().compile(program, layouts);
        };
        let gpu = gpu(index)?;
        let backend: &dyn Backend = if tensor_floats { &TensorFloats(gpu) } else { gpu };
        let executable = embedder::unlocked(|| backend.compile(program, layouts))?;
        Ok(Arc::new(OnGpu { executable, device: gpu.device() }))
    }
}

struct OnGpu {
    executable: Arc<dyn Executable>,
    device: Device,
}

impl Executable for OnGpu {
    fn expected(&self) -> &ExpectedInputs {
        self.executable.expected()
    }

    /// The GPU's events give the time of a run, so the host's clock is left out.
    unsafe fn run_unchecked(
        &self,
        inputs: &mut [Input<'_>],
        session: &dyn Session,
    ) -> Result<Vec<Value>> {
        let session = ByWayOfHost { session, device: self.device };
        // SAFETY: the inner code expects the same inputs.
        stats::uncharged(|| unsafe { self.executable.run_unchecked(inputs, &session) })
    }

    fn work(&self) -> u64 {
        self.executable.work()
    }

    fn describe(&self) -> Description {
        self.executable.describe()
    }

    fn listing(&self) -> String {
        self.executable.listing()
    }

    fn steps(&self, program: &Program, layouts: &[Layout]) -> Result<Vec<StepInfo>> {
        self.executable.steps(program, layouts)
    }
}

/// Callbacks and the host's routines work on the host's memory.
struct ByWayOfHost<'a> {
    session: &'a dyn Session,
    device: Device,
}

impl ByWayOfHost<'_> {
    fn there_and_back(
        &self,
        operands: Vec<Value>,
        run: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let operands = operands.into_iter().map(to_host).collect::<Result<_>>()?;
        let results = crate::Phase::Run.time(|| run(operands))?;
        results.into_iter().map(|result| to_device(result, self.device)).collect()
    }
}

impl Session for ByWayOfHost<'_> {
    fn poll(&self) -> Result<()> {
        self.session.poll()
    }

    fn call(&self, slot: usize, operands: Vec<Value>) -> Result<Vec<Value>> {
        self.there_and_back(operands, |operands| self.session.call(slot, operands))
    }

    fn run(&self, op: &Op, operands: Vec<Value>, results: &[Type]) -> Result<Vec<Value>> {
        self.there_and_back(operands, |operands| self.session.run(op, operands, results))
    }

    fn observer(&self) -> Option<&dyn Observer> {
        self.session.observer()
    }
}
