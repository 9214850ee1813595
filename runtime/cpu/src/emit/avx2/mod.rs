//! x86-64 with AVX2, FMA and F16C, in the System V calling convention.
//!
//! `lower` picks instructions over unlimited variables, `tidy` drops needless ones, `allocate`
//! gives the variables registers in one scan, and `assemble` encodes the result.
//!
//! | Register | Use |
//! |---|---|
//! | `rax`, `rdx` | scratch within one operation |
//! | the other 13, `ymm0`-`ymm15` | variables |
//! | `rsp` | four temporaries of 512 bytes, then spilled variables; aligned to 32 |

mod allocate;
mod assemble;
mod disassemble;
mod lifetimes;
mod listing;
mod lower;
mod tidy;

use ferrax_compiler::kernel::{BufferId, Kernel};

pub use self::disassemble::disassemble;
use super::Image;
use crate::expand::{HalfSupport, expand};

/// `None` if the kernel would need more of the stack than a thread can be assumed to have.
pub fn image(kernel: &Kernel, streamed: &[BufferId]) -> Option<Image> {
    const MOST_STACK: i32 = 128 << 10;
    let expanded = expand(kernel, HalfSupport::Converted);
    let scratch_bytes = expanded.scratch_offsets().pop()?;
    let listing = tidy::tidy(lower::lower(&expanded, streamed));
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
