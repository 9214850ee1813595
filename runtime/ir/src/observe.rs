//! What a backend tells of a run that is being watched, for profiles and progress.

use crate::{Equation, Site};

/// Follows one run, on the calling thread. Steps nest as loops and branches do.
pub trait Observer {
    /// `step` is the [`id`](StepInfo::id) of the step that starts.
    fn enter(&self, step: usize);

    /// The step that was entered last has ended, or failed.
    fn leave(&self);

    /// The step that was entered last is a loop, and has done this many more iterations.
    fn advance(&self, iterations: u64);
}

/// An equation that a step computes all or part of.
#[derive(Clone)]
pub struct Origin {
    pub primitive: &'static str,
    pub site: Site,
}

impl From<&Equation> for Origin {
    fn from(equation: &Equation) -> Self {
        Self { primitive: equation.op.name(), site: equation.site.clone() }
    }
}

/// One step of an executable that takes time.
#[derive(Clone)]
pub struct StepInfo {
    /// Unique within the executable.
    pub id: usize,
    /// `kernel`, `copy`, or the name of a library routine, a loop or a branch.
    pub kind: &'static str,
    /// In the order of the Program.
    pub origins: Vec<Origin>,
    /// What one run of it reads and writes, apart from the steps inside it.
    pub bytes: u64,
    /// The arithmetic of a matrix product, and 0 for any other step.
    pub flops: u64,
    /// For a loop of fixed length.
    pub iterations: Option<u64>,
}
