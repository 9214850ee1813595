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
//! let plan = ferrax_compiler::compile(&traced.program, &[None])?;
//! assert_eq!(plan.kernels[0].outline(), "< load mul reduce_add > store");
//! # Ok::<(), ferrax_ir::Error>(())
//! ```

mod affine;
mod builder;
pub mod commit;
mod fold;
mod graph;
mod group;
mod inline;
pub mod kernel;
mod linear;
mod loops;
mod lower;
mod memory;
mod nest;
mod origin;
mod pieces;
pub mod plan;
mod print;
mod schedule;
mod stage;
mod target;
mod verify;

use ferrax_ir::verify::KERNELS;
use ferrax_ir::{Layout, Program, Result};

use crate::kernel::Kernel;
use crate::lower::{Given, Interface, compile_block};
pub use crate::origin::describe_steps;
use crate::plan::Plan;
pub use crate::target::Target;

/// Plans a Program for inputs that lie as `layouts` says, under the conditions of
/// [`Backend::compile`](ferrax_ir::backend::Backend::compile).
pub fn compile(program: &Program, layouts: &[Layout]) -> Result<Plan> {
    compile_for(Target::Cpu, program, layouts)
}

/// As [`compile`], for any kind of device.
pub fn compile_for(target: Target, program: &Program, layouts: &[Layout]) -> Result<Plan> {
    let record =
        if target == Target::Gpu { ferrax_ir::Target::GPU } else { ferrax_ir::Target::CPU };
    let program = &*ferrax_ir::lower(program, &record)?;
    let inputs =
        layouts.iter().map(|layout| Given { strides: layout.as_deref(), owned: true }).collect();
    let mut kernels = Vec::new();
    let main = compile_block(
        program,
        &Interface { inputs, stacked: 0, passes_through: true, target },
        &mut kernels,
    )?;
    kernels.iter().for_each(|kernel| KERNELS.after("compiling", kernel, Kernel::verify));
    Ok(Plan { kernels, main })
}
