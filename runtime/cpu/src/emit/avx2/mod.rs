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

use self::allocate::Spills;
pub use self::disassemble::disassemble;
use self::listing::{TEMPORARIES, TEMPORARY_BYTES};
use super::Image;
use crate::expand::{HalfSupport, expand};

pub fn image(kernel: &Kernel, streamed: &[BufferId]) -> Option<Image> {
    image_with(kernel, streamed, pairs::are_available())
}

pub fn image_with(kernel: &Kernel, streamed: &[BufferId], may_pair: bool) -> Option<Image> {
    // Any thread has this much, even under several callbacks.
    const MOST_STACK: i32 = 64 << 10;
    let expanded = expand(kernel, HalfSupport::Converted);
    let mut scratch_bytes = expanded.scratch_offsets().pop()?;
    let lower = |may_pair| lower::lower(&expanded, streamed, may_pair);
    let listing = tidy::tidy(lower(may_pair).or_else(|| lower(false))?);
    let calls_library =
        listing.ops.iter().any(|op| matches!(op, listing::MachineOp::Call { guard: None, .. }));
    let assembled = |spills| {
        let mut assembler = assemble::Assembler::new(&listing.constants);
        (allocate::allocate(&listing, &mut assembler, spills), assembler)
    };
    let (mut frame_bytes, mut assembler) = assembled(Spills::Stack);
    if frame_bytes > MOST_STACK {
        let offset = i32::try_from(scratch_bytes).ok().filter(|&bytes| bytes < 1 << 30)?;
        (frame_bytes, assembler) = assembled(Spills::Scratch(offset));
        (scratch_bytes, frame_bytes) = (frame_bytes as usize, TEMPORARIES * TEMPORARY_BYTES);
    }
    let (bytes, entry) = assembler.finish(frame_bytes);
    Some(Image {
        bytes,
        instructions: size_of_val(&listing.constants[..]),
        entry,
        scratch_bytes,
        calls_library,
    })
}
