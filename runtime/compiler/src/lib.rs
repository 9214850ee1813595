//! Turns a Program into a plan of loop kernels and library steps. It knows no instruction set, no
//! gradients and no user's data.
//!
//! ```
//! use ferrax_ir::{Combine, Cx, DType, Label, Shape, Type, trace};
//!
//! let ty = Type::new(DType::F32, Shape::of(&[1024]));
//! let traced = trace(&Cx::detached(), Label::internal(), &[ty], |cx, x| {
//!     Ok(vec![cx.reduce(&cx.mul(&x[0], &x[0])?, vec![0], Combine::Add)?])
//! })?;
//! let plan = ferrax_compiler::compile(&traced.program, &[None], &ferrax_cpu::TARGET)?;
//! assert_eq!(plan.kernels[0].outline(), "< load mul reduce_add > store");
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod affine;
mod builder;
mod commit;
mod epilogue;
mod float8;
mod fold;
mod graph;
mod group;
mod inline;
pub mod kernel;
mod layout;
mod linear;
mod loops;
mod lower;
mod memory;
mod nest;
mod origin;
mod pieces;
pub mod plan;
mod print;
mod routines;
mod schedule;
mod stage;
mod teams;
mod verify;
pub mod walk;

use ferrax_ir::verify::KERNELS;
use ferrax_ir::{Layout, Program, Result, Target, ensure};

use crate::kernel::Kernel;
use crate::lower::{Given, Interface, compile_block};
pub use crate::origin::describe_steps;
use crate::plan::ExecutionPlan;

/// Plans a Program for inputs that lie as `layouts` says, under the conditions of
/// [`Backend::compile`](ferrax_ir::backend::Backend::compile).
pub fn compile(program: &Program, layouts: &[Layout], target: &Target) -> Result<ExecutionPlan> {
    let (wanted, given) = (program.inputs.len(), layouts.len());
    ensure!(wanted == given, Value, "the Program takes {wanted} arrays, but got {given} layouts.");
    let program = &*ferrax_ir::lower(program, target)?;
    let inputs =
        layouts.iter().map(|layout| Given { strides: layout.as_deref(), owned: true }).collect();
    let mut kernels = Vec::new();
    let main = compile_block(
        program,
        &Interface { inputs, stacked: 0, passes_through: true },
        target,
        &mut kernels,
    )?;
    let mut plan = loops::inline_loops(ExecutionPlan { kernels, main }, target)?;
    epilogue::mark_epilogues(&mut plan.main, &plan.kernels, target);
    plan.kernels.iter().for_each(|kernel| KERNELS.after("compiling", kernel, Kernel::verify));
    Ok(plan)
}
