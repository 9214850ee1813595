//! The named operations that have routines here. They read their parameters by name, with
//! [`ferrax_ir::field`], as a saved model's are read.

use ferrax_ir::{Op, Result, Type};

use super::LibraryOperand;
use crate::watch::RunWatch;

/// Is given the operands, which it may read, and the dense results, all of which it must write.
type Run =
    unsafe fn(&Op, &[LibraryOperand<'_>], &[LibraryOperand<'_>], &RunWatch<'_>) -> Result<()>;

pub struct Routine {
    pub name: &'static str,
    /// Whether it takes the operation with operands of these types.
    pub claims: fn(&Op, &[&Type]) -> bool,
    pub run: Run,
}

const ROUTINES: &[Routine] = &[super::attention::ROUTINE, super::conv::ROUTINE];

fn routine(op: &Op) -> Option<&'static Routine> {
    ROUTINES.iter().find(|routine| routine.name == op.name())
}

pub fn claims(op: &Op, operands: &[&Type]) -> bool {
    routine(op).is_some_and(|routine| (routine.claims)(op, operands))
}

/// # Safety
/// The operands must be readable, and of types for which the operation was claimed. `outs` must be
/// writable for dense arrays of `types`, and overlap nothing else.
pub unsafe fn run_claimed(
    op: &Op,
    operands: &[LibraryOperand<'_>],
    outs: &[*mut u8],
    types: &[Type],
    watch: &RunWatch<'_>,
) -> Result<()> {
    let sizes: Vec<_> = types.iter().map(|ty| ty.shape.sizes()).collect();
    let strides: Vec<_> = sizes.iter().map(|sizes| ferrax_ir::row_major(sizes)).collect();
    let result = |at: usize| LibraryOperand {
        address: outs[at],
        dtype: types[at].dtype,
        sizes: &sizes[at],
        strides: &strides[at],
    };
    let results: Vec<_> = (0..outs.len()).map(result).collect();
    let routine = routine(op).expect("a routine for what was claimed");
    // SAFETY: the caller's promise is the one that a routine asks for.
    unsafe { (routine.run)(op, operands, &results, watch) }
}
