//! Lends the workers to routines outside this crate.

use ferrax_ir::backend::Session;
use ferrax_ir::{Result, Value, bail};

use crate::watch::RunWatch;
use crate::workers;

/// Is given its number, and a function to tell of the scalar operations that it does. An error
/// from that function means that the job has been stopped.
pub type SharedTask<'a> = dyn Fn(usize, &dyn Fn(u64) -> Result<()>) -> Result<()> + Sync + 'a;

struct Polling<'a>(&'a dyn Fn() -> Result<()>);

impl Session for Polling<'_> {
    fn poll(&self) -> Result<()> {
        self.0()
    }

    fn call(&self, _: usize, _: Vec<Value>) -> Result<Vec<Value>> {
        bail!(Runtime, "a shared task has no callbacks.")
    }
}

/// Runs tasks `0..tasks` in any order, with subnormals kept, calling `poll` on this thread about
/// every 20 ms.
pub fn share(tasks: usize, poll: &dyn Fn() -> Result<()>, task: &SharedTask<'_>) -> Result<()> {
    workers::run(tasks, &RunWatch::new(&Polling(poll)), &|index, watch| {
        watch.with_subnormals(|spend| task(index, spend))
    })
}
