//! Turns a Program into a plan of loop kernels and library steps. It knows no instruction set, no
//! gradients and no user's data.

mod builder;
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
mod pieces;
pub mod plan;
mod print;
mod schedule;
mod simplify;
mod stage;
mod verify;

use ferrax_ir::{Layout, Program, Result};

use crate::lower::{Given, Interface, compile_block};
use crate::plan::Plan;

/// Plans a Program for inputs that lie as `layouts` says, under the conditions of
/// [`Backend::compile`](ferrax_ir::backend::Backend::compile).
pub fn compile(program: &Program, layouts: &[Layout]) -> Result<Plan> {
    let inputs =
        layouts.iter().map(|layout| Given { strides: layout.as_deref(), owned: true }).collect();
    let mut kernels = Vec::new();
    let main = compile_block(
        program,
        &Interface { inputs, stacked: 0, passes_through: true },
        &mut kernels,
    )?;
    if cfg!(debug_assertions) {
        kernels.iter().for_each(|kernel| assert_eq!(kernel.verify(), Ok(()), "in kernel {kernel}"));
    }
    Ok(Plan { kernels, main })
}
