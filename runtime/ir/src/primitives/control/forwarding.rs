//! Input forwarding: a value that a body only hands back goes round the loop or the branch. It then
//! gains no batch axis from a mapped predicate, and no tangent or cotangent from its neighbours.
//!
//! ```text
//! c, d = while(a, b) { x, y -> f(x, y), y }    =>    c = while(b; a) { y; x -> f(x, y) }
//!                                                    d = b
//! ```

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::transform::{count, inverted, merged, picked, present};
use crate::{Array, Program, Result};

/// For each output of `body` that is one of its inputs, the position of that input.
fn sources(body: &Program) -> Vec<Option<usize>> {
    let positions: FxHashMap<_, _> = body.inputs.iter().copied().zip(0..).collect();
    body.outputs.iter().map(|atom| positions.get(&atom.var()?).copied()).collect()
}

/// Which operands go round a loop or a branch, and what its Programs become.
pub(super) struct Forwarding {
    /// For each result, the operand that it is.
    sources: Vec<Option<usize>>,
    /// The operands that become constants, or that already were.
    leading: Vec<bool>,
}

impl Forwarding {
    /// For branches, whose operands keep their order.
    pub fn of_branches(branches: &[Arc<Program>]) -> Self {
        let common = |a: Vec<Option<usize>>, b: Vec<Option<usize>>| {
            a.into_iter().zip(b).map(|(a, b)| a.filter(|_| a == b)).collect()
        };
        let sources = branches.iter().map(|branch| sources(branch)).reduce(common);
        Self { sources: sources.unwrap_or_default(), leading: Vec::new() }
    }

    /// For a body that takes constants, carries and slices, and returns carries and slices.
    pub fn of_loop(body: &Program, constants: usize, carries: usize) -> Self {
        let mut sources = sources(body);
        let mut leading: Vec<_> = (0..body.inputs.len()).map(|at| at < constants).collect();
        for (at, source) in sources.iter_mut().enumerate() {
            if at >= carries {
                source.take_if(|source| *source < constants + carries);
            } else if source.take_if(|source| *source != constants + at).is_none() {
                source.iter().for_each(|source| leading[*source] = true);
            }
        }
        Self { sources, leading }
    }

    /// How many operands are constants.
    pub fn constants(&self) -> usize {
        count(&self.leading)
    }

    fn is_idle(&self) -> bool {
        self.sources.iter().all(Option::is_none)
    }

    /// Operands or inputs in their new order.
    pub fn arranged<T: Clone>(&self, items: &[T]) -> Vec<T> {
        let (moved, rest) = items.split_at(self.leading.len().min(items.len()));
        [&picked(moved, &self.leading), &picked(moved, &inverted(&self.leading)), rest].concat()
    }

    /// `body` without the outputs that go round it.
    pub fn body(&self, body: &Arc<Program>) -> Result<Arc<Program>> {
        self.rewritten(body, &inverted(&present(&self.sources)))
    }

    /// A loop's condition, for the new order of its operands.
    pub fn condition(&self, condition: &Arc<Program>) -> Result<Arc<Program>> {
        self.rewritten(condition, &vec![true; condition.outputs.len()])
    }

    fn rewritten(&self, program: &Arc<Program>, outputs: &[bool]) -> Result<Arc<Program>> {
        if self.is_idle() {
            return Ok(program.clone());
        }
        let rewrite = || {
            let mut copy = Program::clone(program);
            copy.inputs = self.arranged(&copy.inputs);
            copy.outputs = picked(&copy.outputs, outputs);
            Ok(copy)
        };
        program.derived(("forwarded", &self.leading, outputs), rewrite, |_| true)
    }

    /// All the results, from those that were `computed` and the operands in their old order.
    pub fn results(&self, computed: Vec<Array>, operands: &[Array]) -> Vec<Array> {
        let forwarded = self.sources.iter().flatten().map(|at| operands[*at].clone());
        merged(&present(&self.sources), forwarded, computed)
    }
}
