//! Code whose loops and branches nest deeply, which runs with stack to match.

use std::sync::Arc;

use ferrax_ir::backend::{Description, Executable, ExpectedInputs, Input, Session};
use ferrax_ir::observe::StepInfo;
use ferrax_ir::stack::with_room;
use ferrax_ir::{Layout, Program, Result, Value};

/// Any stack has room for this many levels, so ordinary code runs with no check.
const SHALLOW: usize = 4;

/// `executable`, which came from a Program of this depth, made safe for any thread.
pub(crate) fn guarded(executable: Arc<dyn Executable>, depth: usize) -> Arc<dyn Executable> {
    if depth <= SHALLOW { executable } else { Arc::new(Deep { inner: Some(executable), depth }) }
}

struct Deep {
    inner: Option<Arc<dyn Executable>>,
    depth: usize,
}

impl Deep {
    fn enter<'a, T>(&'a self, work: impl FnOnce(&'a dyn Executable) -> T) -> T {
        with_room(self.depth, || work(self.inner.as_deref().expect("taken only when dropped")))
    }
}

impl Executable for Deep {
    fn expected(&self) -> &ExpectedInputs {
        self.enter(|code| code.expected())
    }

    unsafe fn run_unchecked(
        &self,
        inputs: &mut [Input<'_>],
        session: &dyn Session,
    ) -> Result<Vec<Value>> {
        // SAFETY: the inner code expects the same inputs.
        self.enter(|code| unsafe { code.run_unchecked(inputs, session) })
    }

    fn work(&self) -> u64 {
        self.enter(|code| code.work())
    }

    fn describe(&self) -> Description {
        self.enter(|code| code.describe())
    }

    fn listing(&self) -> String {
        self.enter(|code| code.listing())
    }

    fn steps(&self, program: &Program, layouts: &[Layout]) -> Result<Vec<StepInfo>> {
        self.enter(|code| code.steps(program, layouts))
    }
}

impl Drop for Deep {
    fn drop(&mut self) {
        with_room(self.depth, || self.inner = None);
    }
}
