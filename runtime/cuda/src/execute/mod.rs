//! Compiles plans for a GPU, and walks them, queueing the work of each step.

mod prepare;
mod slots;
mod walk;

use std::sync::Arc;

use ferrax_compiler::plan::Plan;
use ferrax_compiler::{Target, compile_for, describe_steps};
use ferrax_ir::backend::{Backend, Description, Executable, Input, Session, entrusted};
use ferrax_ir::observe::StepInfo;
use ferrax_ir::{Buffer, Layout, Program, Result, Value, ensure};

use self::prepare::{Prepared, Preparer};
use self::slots::{Array, Slots};
use self::walk::Walk;
use crate::Gpu;
use crate::blas::{self, Blas};
use crate::modules::Function;
use crate::queue::Watch;
use crate::routine::Sources;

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

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.buffer(bytes)
    }
}

impl Backend for TensorFloats {
    fn compile(&self, program: &Program, layouts: &[Layout]) -> Result<Arc<dyn Executable>> {
        compile(self.0, program, layouts, true)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.0.buffer(bytes)
    }
}

fn compile(
    gpu: &'static Gpu,
    program: &Program,
    layouts: &[Layout],
    tensor_floats: bool,
) -> Result<Arc<dyn Executable>> {
    let (plan, mut sources) = (compile_for(Target::Gpu, program, layouts)?, Sources::default());
    let architecture = gpu.card.architecture;
    let main =
        Preparer { kernels: &plan.kernels, sources: &mut sources, architecture, tensor_floats }
            .block(&plan.main)?;
    if sources.needs_blas && gpu.queue().blas.is_none() {
        let library = blas::find(gpu.driver_major)?;
        let allocate = || gpu.new_block(&mut gpu.queue(), blas::WORKSPACE);
        let started = gpu.context.enter(|| Blas::new(&library, allocate))?;
        gpu.queue().blas.get_or_insert(started);
    }
    let functions = gpu.load(&sources.texts)?;
    Ok(Arc::new(Compiled { gpu, plan, main, functions, sources: sources.texts }))
}

struct Compiled {
    gpu: &'static Gpu,
    plan: Plan,
    main: Vec<Prepared>,
    functions: Vec<Arc<Function>>,
    sources: Vec<String>,
}

impl Compiled {
    /// Fills the first slots. Returns the buffer that holds the inputs from the host.
    fn receive(&self, inputs: &[Input<'_>], slots: &mut Slots<'_>) -> Result<Option<Arc<Buffer>>> {
        let (mut parcel, mut offsets) = (Vec::new(), Vec::new());
        for (slot, input) in inputs.iter().enumerate() {
            let value = input.value();
            if let Some(bytes) = value.as_bytes() {
                offsets.push((slot, parcel.len()));
                parcel.extend(bytes);
                parcel.resize((parcel.len() + 1).next_multiple_of(16), 0);
            } else {
                let device = self.gpu.device();
                ensure!(
                    value.device() == device,
                    Runtime,
                    "code for {device} was given {value:?}."
                );
                slots[slot] = match input {
                    Input::Entrusted(..) => Array::entrusted(value),
                    _ => Array::of(value, matches!(input, Input::Donated(_))),
                };
            }
        }
        if offsets.is_empty() {
            return Ok(None);
        }
        let buffer = Arc::new(self.gpu.buffer(parcel.len())?);
        // SAFETY: the buffer is new and as long as the parcel, which is on the heap.
        unsafe { self.gpu.upload(&parcel, buffer.address()) }?;
        for (slot, offset) in offsets {
            slots[slot] = Array::whole(buffer.clone()).shifted(offset as isize);
        }
        Ok(Some(buffer))
    }
}

impl Executable for Compiled {
    fn run(&self, inputs: &mut [Input<'_>], session: &dyn Session) -> Result<Vec<Value>> {
        let (block, poll) = (&self.plan.main, || session.poll());
        assert_eq!(inputs.len(), block.given, "an executable was given the wrong number of inputs");
        let failures = self.gpu.queue().failures;
        let mut slots = Slots::new(self.gpu, block)?;
        let _parcel = self.receive(inputs, &mut slots)?;
        let walk = Walk {
            gpu: self.gpu,
            functions: &self.functions,
            session,
            observer: session.observer(),
            watch: Watch::new(&poll),
        };
        match entrusted(inputs) {
            Some((bytes, flag)) => walk.steps_with_commit(&self.main, &mut slots, bytes, flag)?,
            None => walk.steps(&self.main, &mut slots)?,
        }
        self.gpu.dispatch(&walk.watch)?;
        let is_whole = self.gpu.queue().failures == failures;
        ensure!(is_whole, Runtime, "a launch on {} failed on another thread.", self.gpu.device());
        block.results.iter().map(|place| slots.hand_over(place).into_value(place)).collect()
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
        describe_steps(&self.plan, || compile_for(Target::Gpu, program, layouts))
    }
}
