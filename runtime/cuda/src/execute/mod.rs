//! Compiles plans for a GPU, and starts their runs.

mod prepare;
mod runner;

use std::sync::Arc;

use ferrax_compiler::describe_steps;
use ferrax_compiler::plan::ExecutionPlan;
use ferrax_compiler::walk::PlanWalker;
use ferrax_ir::backend::{Backend, Description, Executable, ExpectedInputs, Input, Session};
use ferrax_ir::observe::StepInfo;
use ferrax_ir::{Buffer, Layout, Program, Result, UninitBuffer, Value, ensure};

use self::prepare::{Preparer, Routines};
use self::runner::GpuRunner;
use crate::Gpu;
use crate::blas::{self, Blas};
use crate::modules::LoadedKernel;
use crate::queue::GpuWatch;
use crate::routine::KernelSources;
use crate::target::TARGET;

/// Whether an executable takes this input straight from the host. All such inputs of a call, which
/// are mostly its float literals, travel in one copy.
pub fn takes_from_host(value: &Value) -> bool {
    value.as_bytes().is_some_and(|bytes| bytes.len() <= 256)
}

/// A GPU whose single-precision products may round their operands to TensorFloat-32, unless they
/// have a precision of their own.
pub struct TensorFloats(pub &'static Gpu);

impl Backend for Gpu {
    fn compile(&self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>> {
        compile(self.forever(), program, layouts, false)
    }

    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        self.buffer(bytes)
    }
}

impl Backend for TensorFloats {
    fn compile(&self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>> {
        compile(self.0, program, layouts, true)
    }

    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        self.0.buffer(bytes)
    }
}

fn compile(
    gpu: &'static Gpu,
    program: &Program,
    layouts: &[Layout],
    tensor_floats: bool,
) -> Result<Arc<dyn Executable>> {
    let (plan, mut sources) =
        (ferrax_compiler::compile(program, layouts, &TARGET)?, KernelSources::default());
    let architecture = gpu.card.architecture;
    let mut routines = Routines::default();
    Preparer { kernels: &plan.kernels, sources: &mut sources, architecture, tensor_floats }
        .block(&plan.main, &mut routines)?;
    if sources.needs_blas && gpu.queue().blas.is_none() {
        let library = blas::find(gpu.driver_major)?;
        let allocate = || gpu.new_block(&mut gpu.queue(), blas::WORKSPACE);
        let started = gpu.context.enter(|| Blas::new(&library, allocate))?;
        gpu.queue().blas.get_or_insert(started);
    }
    let functions = gpu.load(&sources.texts)?;
    let expected = ExpectedInputs::new(program, layouts, gpu.device());
    Ok(Arc::new(GpuExecutable { gpu, plan, expected, routines, functions, sources: sources.texts }))
}

struct GpuExecutable {
    gpu: &'static Gpu,
    plan: ExecutionPlan,
    expected: ExpectedInputs,
    routines: Routines,
    functions: Vec<Arc<LoadedKernel>>,
    sources: Vec<String>,
}

impl GpuExecutable {
    /// Replaces the inputs that are on the host with views of one copy of them all. Holding the
    /// buffer that this returns keeps a run from overwriting it.
    fn fetch(&self, inputs: &mut [Input<'_>]) -> Result<Option<Arc<Buffer>>> {
        let (mut parcel, mut offsets) = (Vec::new(), Vec::new());
        for (at, input) in inputs.iter().enumerate() {
            if let Some(bytes) = input.value().as_bytes() {
                offsets.push((at, parcel.len()));
                parcel.extend(bytes);
                parcel.resize((parcel.len() + 1).next_multiple_of(16), 0);
            }
        }
        if offsets.is_empty() {
            return Ok(None);
        }
        let buffer = self.gpu.buffer(parcel.len())?;
        // SAFETY: the buffer is new, and is filled by the parcel, which is on the heap.
        let buffer = Arc::new(unsafe {
            self.gpu.upload(&parcel, buffer.address())?;
            buffer.assume_init()
        });
        for (at, offset) in offsets {
            let value = inputs[at].value();
            let view = Value::strided(value.ty().clone(), buffer.clone(), offset, &value.strides());
            inputs[at] = Input::Donated(view?);
        }
        Ok(Some(buffer))
    }
}

impl Executable for GpuExecutable {
    fn expected(&self) -> &ExpectedInputs {
        &self.expected
    }

    unsafe fn run_unchecked(
        &self,
        inputs: &mut [Input<'_>],
        session: &dyn Session,
    ) -> Result<Vec<Value>> {
        let failures = self.gpu.queue().failures;
        let poll = || session.poll();
        let _parcel = self.fetch(inputs)?;
        let walker = PlanWalker(GpuRunner {
            gpu: self.gpu,
            functions: &self.functions,
            routines: &self.routines,
            session,
            observer: session.observer(),
            watch: GpuWatch::new(&poll),
        });
        // SAFETY: the routines are this plan's. The caller vouches for the inputs, which are all on
        // the GPU by now.
        let results = unsafe { walker.run(&self.plan.main, inputs) }?;
        self.gpu.dispatch(&walker.0.watch)?;
        let is_whole = self.gpu.queue().failures == failures;
        ensure!(is_whole, Runtime, "a launch on {} failed on another thread.", self.gpu.device());
        Ok(results)
    }

    /// However little there is, the caller may have to wait for earlier work.
    fn work(&self) -> u64 {
        u64::MAX
    }

    fn describe(&self) -> Description {
        self.plan.describe(&format!(
            "{} kernels run on {}\n",
            self.functions.len(),
            self.gpu.device()
        ))
    }

    fn listing(&self) -> String {
        self.sources.join("\n")
    }

    fn steps(&self, program: &Program, layouts: &[Layout]) -> Result<Vec<StepInfo>> {
        describe_steps(&self.plan, || ferrax_compiler::compile(program, layouts, &TARGET))
    }
}
