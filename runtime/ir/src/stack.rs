//! Deep nesting that never overflows the stack, however small the thread's is.
//!
//! Passes recurse into bodies, and `bind` into the transformations below. Nesting is refused beyond
//! [`DEEPEST`]. Short of that, work that might not fit moves to a new piece of stack.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use crate::{Op, Program, Result, ensure};

/// How far bodies may nest, and so may the transformations that are at work.
pub const DEEPEST: usize = 2000;

/// For all that does not recurse, such as compiling a kernel or running the host's code.
const BASE: usize = 256 << 10;
/// Several times what any pass takes for one body.
const PER_LEVEL: usize = 32 << 10;
/// The usual size of a whole stack. Only the pages that are touched cost anything.
const SPARE: usize = 8 << 20;

/// Runs `work` with enough stack to recurse through this many `levels` of bodies.
#[inline]
pub fn with_room<T>(levels: usize, work: impl FnOnce() -> T) -> T {
    let needed = BASE + levels * PER_LEVEL;
    stacker::maybe_grow(needed, needed + SPARE, work)
}

/// Fails if `depth` is over the limit.
pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(
        depth <= DEEPEST,
        Recursion,
        "transformations, loops, branches or callbacks are nested over {DEEPEST} deep.\n\
         Fix: a function that calls itself must stop on a Python value, since tracing follows \
         every branch. To repeat until an array says so, use lax.while_loop."
    );
    Ok(())
}

/// Fails if the stack is all but used up, by recursion that this crate does not see.
pub fn check_remaining() -> Result<()> {
    // Half of the smallest stack that Python gives a thread.
    const LEAST: usize = 16 << 10;
    ensure!(
        stacker::remaining_stack().is_none_or(|remaining| remaining >= LEAST),
        Recursion,
        "this thread's stack is used up.\nFix: look for a function that calls itself without end."
    );
    Ok(())
}

impl Program {
    /// How far bodies nest in it: 0 if it has none.
    pub fn depth(&self) -> usize {
        let deepest = || self.equations.iter().map(|equation| equation.op.depth()).max();
        *self.memo.depth.get_or_init(|| with_room(0, deepest).unwrap_or(0))
    }

    /// Runs `work`, which may recurse into this Program's bodies.
    pub fn with_room<T>(&self, work: impl FnOnce() -> T) -> T {
        with_room(self.depth(), work)
    }
}

impl Op {
    /// How far bodies nest in it: 0 if it has none.
    #[inline]
    pub fn depth(&self) -> usize {
        match self {
            Self::Static(_) => 0,
            Self::Shared(op) => op.programs().iter().map(|x| x.depth() + 1).max().unwrap_or(0),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        with_room(0, || {
            self.equations.clear();
            self.memo = Default::default();
        });
    }
}

/// One link of a chain, in which dropping each link drops the next.
pub(crate) struct ChainLink<T>(ManuallyDrop<T>);

impl<T> ChainLink<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for ChainLink<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for ChainLink<T> {
    fn drop(&mut self) {
        // SAFETY: this runs once, and nothing reads the value afterwards.
        with_room(0, || unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}
