//! x86-64 with AVX2, FMA and F16C, in the System V calling convention.
//!
//! `lower` picks instructions over unlimited variables, `tidy` drops needless ones, `allocate`
//! gives the variables registers in one scan, and `assemble` encodes the result.
//!
//! | Register | Use |
//! |---|---|
//! | `rax`, `rdx` | scratch within one operation |
//! | the other 13, `ymm0`-`ymm15` | variables |
//! | `zmm16`-`zmm31`, `k1` | with AVX-512, variables that are `pairs` of vectors, and scratch |
//! | `rsp` | four temporaries of 512 bytes, then spilled variables; aligned to 64 |

mod allocate;
mod assemble;
mod disassemble;
mod lifetimes;
mod listing;
mod lower;
pub mod pairs;
mod tidy;

use ferrax_compiler::kernel::{BufferId, Kernel};

pub use self::disassemble::disassemble;
use super::Image;
use crate::expand::{HalfSupport, expand};

/// `None` if the kernel would need more of the stack than a thread can be assumed to have.
pub fn image(kernel: &Kernel, streamed: &[BufferId]) -> Option<Image> {
    // Streaming stores wait for memory, and are aligned only to a vector.
    image_with(kernel, streamed, streamed.is_empty() && pairs::are_available())
}

pub fn image_with(kernel: &Kernel, streamed: &[BufferId], may_pair: bool) -> Option<Image> {
    const MOST_STACK: i32 = 128 << 10;
    let expanded = expand(kernel, HalfSupport::Converted);
    let scratch_bytes = expanded.scratch_offsets().pop()?;
    let lower = |may_pair| lower::lower(&expanded, streamed, may_pair);
    let listing = tidy::tidy(lower(may_pair).or_else(|| lower(false))?);
    let calls_library =
        listing.ops.iter().any(|op| matches!(op, listing::MachineOp::Call { guard: None, .. }));
    let mut assembler = assemble::Assembler::new(&listing.constants);
    let frame_bytes = allocate::allocate(&listing, &mut assembler);
    let (bytes, entry) = assembler.finish(frame_bytes);
    (frame_bytes <= MOST_STACK).then_some(Image {
        bytes,
        instructions: size_of_val(&listing.constants[..]),
        entry,
        scratch_bytes,
        calls_library,
    })
}
