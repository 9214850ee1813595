//! Loops over many independent lanes, as `vmap` makes them. Each block of lanes runs to its own end,
//! in cache, and the walker shares the blocks between cores.
//!
//! ```text
//! while any(p: bool[4096]):             scan, over 64 blocks:
//!   x = select(p, f(x), x)        =>      while any(p: bool[64]):
//!                                           x = select(p, f(x), x)
//! ```
//!
//! Nothing marks such a loop. Its lanes are found and proved independent here, so this also serves
//! derivatives, saved models and loops that were batched by hand.

mod axes;
mod blocks;
mod cost;
mod independence;
mod layout;
mod region;

use std::sync::Arc;

use self::axes::{Classes, Lanes};
use self::blocks::{Blocks, resized};
use self::cost::Cost;
use self::independence::{Dependence, Fact, Prover};
use self::layout::with_lanes_last;
use self::region::{Region, Uses};
use crate::masked_updates::with_masked_updates;
use crate::normalize::inline_calls;
use crate::primitives::Call;
use crate::{Atom, DType, Equation, Form, Op, Program, Result, Site, Target, Var};

/// A region is found by trying one more loop at a time, which bounds how long that takes.
const MOST_LOOPS: usize = 4;

pub(crate) fn is_loop(op: &Op) -> bool {
    matches!(op.form(), Form::Scan { .. } | Form::While { .. })
}

/// `None` if nothing changes. `program` has been lowered.
pub(crate) fn split_lanes(program: &Program, target: &Target) -> Result<Option<Program>> {
    let split = Splitter { target, may_transpose: true }.program(program)?;
    split.map(|program| inline_calls(&program)).transpose()
}

/// The largest carry of a loop. Its axes are the ones that may be lanes.
fn largest_carry(program: &Program, equation: &Equation) -> Option<Var> {
    let carries = match equation.op.form() {
        Form::Scan { carries, .. } => carries,
        Form::While { .. } => equation.outputs.len(),
        _ => 0,
    };
    let elements = |var: &Var| program.types[var.index()].elements();
    equation.outputs[..carries].iter().copied().max_by_key(elements).filter(|x| elements(x) > 1)
}

/// Each way to see lanes in a region, from the outermost axis on.
fn candidates(program: &Program) -> impl Iterator<Item = (usize, Lanes)> {
    let carry = program.equations.iter().find_map(|x| largest_carry(program, x));
    // Such an array has no elements to cut out.
    let carry = carry.filter(|_| program.types.iter().all(|ty| ty.dtype != DType::Float0));
    let mut classes = Classes::of(program);
    let axes = carry
        .into_iter()
        .flat_map(|var| (0..program.types[var.index()].rank()).map(move |x| (var, x)));
    axes.filter_map(move |(var, axis)| classes.lanes(var, axis))
}

/// Lanes that have been proved independent.
struct Independent {
    count: usize,
    lanes: Lanes,
    cost: Cost,
    size: usize,
    sums: Vec<bool>,
}

#[derive(Clone, Copy)]
struct Splitter<'a> {
    target: &'a Target,
    /// False inside a loop whose layout has been chosen.
    may_transpose: bool,
}

impl Splitter<'_> {
    /// The result has calls where its regions were.
    fn program(self, program: &Program) -> Result<Option<Program>> {
        if !program.equations.iter().any(|equation| equation.op.contains(is_loop)) {
            return Ok(None);
        }
        let (uses, equations) = (Uses::of(program), &program.equations);
        let (mut prover, mut survey) = (Prover::new(), None);
        let mut prove = |region: &Region| {
            self.independent(&region.program, |lanes, count| {
                let facts = survey.get_or_insert_with(|| prover.survey(program));
                let inputs = region.operands.iter().map(|var| facts[var.index()]).collect();
                prover.prove(&region.program, lanes, count, inputs)
            })
        };
        // What stands in the place of each equation.
        let mut places: Vec<Vec<Equation>> = equations.iter().map(|x| vec![x.clone()]).collect();
        let (mut changed, mut done) = (false, 0);
        for (at, equation) in equations.iter().enumerate() {
            crate::stop::tick()?;
            let mut made = None;
            if at >= done
                && largest_carry(program, equation).is_some()
                && let Some(alone) = uses.between(at, at)
            {
                let later = (at + 1..equations.len()).filter(|x| is_loop(&equations[*x].op));
                let joined = later.take(MOST_LOOPS - 1).map_while(|last| uses.between(at, last));
                let mut regions: Vec<_> = joined.collect();
                regions.insert(0, alone);
                // A forward loop that only stacks residuals may not pay until its backward loop joins it.
                let found =
                    regions.iter().enumerate().rev().find_map(|(at, x)| Some((at, prove(x)?)));
                made = match found {
                    Some((at, found)) => {
                        Some((self.blocked(&regions[at].program, found)?, regions.swap_remove(at)))
                    }
                    None => {
                        self.transposed(&regions[0].program)?.map(|x| (x, regions.swap_remove(0)))
                    }
                };
            }
            if let Some((body, region)) = made {
                let last = region.members[region.members.len() - 1];
                region.members.iter().for_each(|at| places[*at].clear());
                let call = Equation {
                    op: Call::new(Arc::new(body)).into(),
                    inputs: region.operands.into_iter().map(Atom::Var).collect(),
                    outputs: region.results.into(),
                    site: Site(equation.site.0.clone(), Site::NONE.1),
                };
                let delayed: Vec<_> =
                    region.delayed.iter().flat_map(|at| std::mem::take(&mut places[*at])).collect();
                places[last] = [vec![call], delayed].concat();
                (changed, done) = (true, last + 1);
            } else if at >= done
                && let Some(op) = self.bodies(&equation.op)?
            {
                (places[at][0].op, changed) = (op, true);
            }
        }
        Ok(changed.then(|| {
            let mut split = program.clone();
            split.equations = places.concat();
            split
        }))
    }

    fn bodies(self, op: &Op) -> Result<Option<Op>> {
        let bodies = op.programs().into_iter().map(|body| body.with_room(|| self.program(body)));
        let mut bodies = bodies.collect::<Result<Vec<_>>>()?.into_iter();
        if bodies.as_slice().iter().all(Option::is_none) {
            return Ok(None);
        }
        op.map_programs(|old| Ok(bodies.next().flatten().unwrap_or_else(|| old.clone()))).map(Some)
    }

    fn independent(
        self,
        region: &Program,
        mut prove: impl FnMut(&mut Lanes, usize) -> Option<Vec<Fact>>,
    ) -> Option<Independent> {
        candidates(region).find_map(|(count, mut lanes)| {
            let cost = Cost::of(region, &lanes, count, self.target);
            let size = cost.block(self.target)?;
            let outputs = prove(&mut lanes, count)?;
            let sums = outputs.iter().map(|x| x.dependence == Dependence::Summand).collect();
            Some(Independent { count, lanes, cost, size, sums })
        })
    }

    fn blocked(self, region: &Program, found: Independent) -> Result<Program> {
        let Independent { count, ref lanes, cost, size, sums } = found;
        Blocks { program: region, lanes, count, sums }.program(size, |size| {
            let block = resized(region, lanes, count, size)?;
            if self.may_transpose && cost.transposes(size, self.target) {
                return with_lanes_last(&block, lanes, size);
            }
            if size > 1 {
                return Ok(block);
            }
            // One lane of an outer `vmap` may have lanes of its own.
            let block = with_masked_updates(&block)?.pruned(&vec![true; block.outputs.len()]);
            Ok(self.program(&block)?.unwrap_or(block))
        })
    }

    /// One loop whose lanes go together, with those last.
    fn transposed(self, region: &Program) -> Result<Option<Program>> {
        let pays = |(count, lanes): &(usize, Lanes)| {
            Cost::of(region, lanes, *count, self.target).transposes(*count, self.target)
        };
        let best = self.may_transpose.then(|| candidates(region).filter(pays).max_by_key(|x| x.0));
        let Some((count, lanes)) = best.flatten() else { return Ok(None) };
        let mut program = with_lanes_last(region, &lanes, count)?;
        for equation in &mut program.equations {
            let inside = Self { may_transpose: false, ..self }.bodies(&equation.op)?;
            equation.op = inside.unwrap_or_else(|| equation.op.clone());
        }
        Ok(Some(program))
    }
}
