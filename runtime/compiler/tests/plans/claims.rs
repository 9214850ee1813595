//! A backend that claims a named operation gets to run it, in place of its decomposition.

use std::cell::Cell;
use std::sync::Arc;

use ferrax_compiler::plan::{Callee, Launch, PlacedArray, PlanStep, SlotId};
use ferrax_compiler::walk::{BlockFrame, PlanWalker, Runner};
use ferrax_ir::backend::{Backend, Input, Session};
use ferrax_ir::observe::Observer;
use ferrax_ir::transform::{Axis, Batched};
use ferrax_ir::{
    Array, Cx, Device, Op, Primitive, Program, Result, Target, Type, UninitBuffer, Value, bail,
    primitive, primitives as p,
};

use crate::arrays::{f32, program};

primitive! {
    Twice("twice") {}
}

impl Primitive for Twice {
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(vec![operands[0].clone()])
    }

    fn decompose(&self, cx: &Cx, _: &Target, operands: &[Array]) -> Result<Vec<Array>> {
        Ok(vec![cx.add(&operands[0], &operands[0])?])
    }

    fn batch(&self, _: &Cx, _: &Op, _: &Axis, _: &[Batched]) -> Result<Vec<Batched>> {
        bail!(Unsupported, "`twice` is never mapped.")
    }
}

/// It claims `twice` for vectors only.
const TARGET: Target = Target {
    claims: |op, operands| op.name() == Twice::NAME && operands[0].rank() == 1,
    kernels_call: false,
    ..ferrax_cpu::TARGET
};

/// A backend with that one routine, and no kernels. It counts its calls.
struct Doubler(Cell<usize>);

// SAFETY: the heap gives what it is asked for, and the routine writes all of its result.
unsafe impl Runner for Doubler {
    const ARENA_ALIGNMENT: usize = 1;

    type Reservation = ();

    fn target(&self) -> &Target {
        &TARGET
    }

    fn device(&self) -> Device {
        Device::Cpu
    }

    fn allocate(&self, bytes: usize) -> Result<UninitBuffer> {
        UninitBuffer::heap(bytes)
    }

    unsafe fn library(
        &self,
        _: &PlanStep,
        call: &Callee,
        operands: &[PlacedArray],
        results: &[SlotId],
        frame: &BlockFrame<'_>,
    ) -> Result<()> {
        assert_eq!(call.name(), Twice::NAME);
        self.0.set(self.0.get() + 1);
        let (x, out) = (frame.start_of(&operands[0]), frame.address(results[0]));
        for at in 0..operands[0].sizes[0] as isize {
            // SAFETY: the caller vouches for both vectors.
            unsafe {
                *out.cast::<f32>().offset(at) =
                    2.0 * *x.cast::<f32>().offset(at * operands[0].strides[0]);
            }
        }
        Ok(())
    }

    fn reserve(&self, _: usize) -> Option<()> {
        None
    }

    unsafe fn launch(&self, _: &PlanStep, _: &Launch, _: &BlockFrame<'_>) -> Result<()> {
        bail!(Runtime, "the operation was decomposed.")
    }

    unsafe fn copy(&self, _: &PlanStep, _: *mut u8, _: *mut u8, _: usize) -> Result<()> {
        bail!(Runtime, "an operand was copied.")
    }

    unsafe fn read<const BYTES: usize>(&self, _: *mut u8) -> Result<[u8; BYTES]> {
        bail!(Runtime, "the host waited for the device.")
    }

    fn on_host(&self, _: impl FnOnce(&dyn Session) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        bail!(Runtime, "the operation went to the host.")
    }

    fn poll(&self) -> Result<()> {
        Ok(())
    }

    fn observer(&self) -> Option<&dyn Observer> {
        None
    }
}

impl Session for Doubler {
    fn poll(&self) -> Result<()> {
        Ok(())
    }

    fn call(&self, _: usize, _: Vec<Value>) -> Result<Vec<Value>> {
        bail!(Runtime, "there are no callbacks.")
    }
}

/// Doubles every other element four times: once from a view, then in a loop.
fn sixteen_times() -> Arc<Program> {
    let body = program([f32(&[2])], |[x]| vec![x.map(Twice {})]);
    let scan = p::Scan { body, constants: 0, carries: 1, length: 3usize.into(), reverse: false };
    program([f32(&[2, 2])], |[x]| {
        x.slice(&[0, 1], &[2, 1]).reshape(&[2]).map(Twice {}).all(scan, &[])
    })
}

#[test]
fn the_backend_runs_what_it_claims() -> Result<()> {
    let bytes = |x: &[f32]| x.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>();
    let (program, x) =
        (sixteen_times(), Value::from_bytes(f32(&[2, 2]), &bytes(&[1., 2., 3., 4.]))?);
    let plan = ferrax_compiler::compile(&program, &[None], &TARGET)?;
    let walker = PlanWalker(Doubler(Cell::new(0)));
    // SAFETY: the plan was made for this input, and for the runner's target.
    let claimed = unsafe { walker.run(&plan.main, &[Input::Borrowed(&x)]) }?;
    assert_eq!(walker.0.0.get(), 4);

    let on_cpu = ferrax_cpu::backend().compile(&program, &[None])?;
    let decomposed = on_cpu.run(&mut [Input::Borrowed(&x)], &walker.0)?;
    for results in [claimed, decomposed] {
        assert_eq!(results[0].as_bytes(), Some(&bytes(&[32., 64.])[..]));
    }
    Ok(())
}

#[test]
fn what_it_does_not_claim_is_decomposed() -> Result<()> {
    let matrix = program([f32(&[9, 9])], |[x]| vec![x.map(Twice {})]);
    let plan = ferrax_compiler::compile(&matrix, &[None], &TARGET)?;
    assert_eq!(plan.kernels[0].outline(), "< load add store >");
    Ok(())
}
