//! Decides whether blocks of lanes pay, how large they are, and whether the lanes go last in memory.
//! Only shapes and the target count, so results do not depend on the number of threads.

use super::axes::Lanes;
use crate::{Atom, Combine, DType, Form, Program, Target};

/// How often a `while` loop is taken to go round if its lanes leave it at different times, and if
/// not. The second kind is often short, like that over the stages of a solver's step.
const TRIPS: [f64; 2] = [32.0, 4.0];
/// Cutting out blocks, or transposing, passes over the operands and results. The loops must do this
/// many times as much.
const LEAST_REUSE: f64 = 8.0;
/// Operations in all, below which one thread is done before the others could help.
const LEAST_WORK: f64 = 1e5;
/// The operations in one lane's matrix product up to which plain loops do as well as the library.
pub(super) const TINY_PRODUCT: usize = 512;
/// Rows of this many vectors keep the processor busy without help from other lanes.
const FULL_ROW: usize = 8;

/// Scalar operations, with loops multiplied out.
#[derive(Default)]
pub(super) struct Cost {
    count: usize,
    /// For one lane.
    work: f64,
    /// The same, with each operation weighted by the size of its array in one lane.
    weighted: f64,
    /// The part of `work` on arrays whose last axis is short, and is not the lanes'.
    ragged: f64,
    /// The part in large products with a matrix that the lanes share.
    products: f64,
    /// The bytes of the largest such matrix.
    matrix: usize,
    /// What every block would repeat.
    shared: f64,
    /// The elements of one lane's operands and results.
    traffic: f64,
    /// The bytes that scans stack for one lane.
    stacked: usize,
    /// Lanes leave a loop at different times.
    diverges: bool,
}

impl Cost {
    pub fn of(program: &Program, lanes: &Lanes, count: usize, target: &Target) -> Self {
        let mut cost = Self { count, ..Self::default() };
        let ends = program.inputs.iter().map(|var| Atom::Var(*var)).chain(program.outputs.clone());
        for atom in ends.filter(|atom| lanes.of(atom).is_some()) {
            cost.traffic += (program.type_of(&atom).elements() / count) as f64;
        }
        cost.add(program, lanes, 1.0, target);
        cost
    }

    fn add(&mut self, program: &Program, lanes: &Lanes, times: f64, target: &Target) {
        for (equation, bodies) in program.equations.iter().zip(&lanes.bodies) {
            let Some(result) = equation.outputs.first().map(|var| Atom::Var(*var)) else {
                continue;
            };
            let (form, operands) = (equation.op.form(), &equation.inputs);
            let trips = match form {
                Form::Scan { length, carries, .. } => {
                    let stacks =
                        equation.outputs[carries..].iter().filter(|x| lanes.of_var(**x).is_some());
                    self.stacked += stacks
                        .map(|x| program.types[x.index()].bytes() / self.count)
                        .sum::<usize>();
                    length as f64
                }
                Form::While { condition, .. } => {
                    let diverges = votes(condition, &bodies[0]);
                    self.diverges |= diverges;
                    TRIPS[usize::from(!diverges)]
                }
                _ => 1.0,
            };
            for (body, lanes) in equation.op.programs().into_iter().zip(bodies) {
                body.with_room(|| self.add(body, lanes, times * trips, target));
            }
            let (domain, depth) = match form {
                Form::Broadcast
                | Form::Reshape
                | Form::Transpose { .. }
                | Form::Slice { .. }
                | Form::Barrier => continue,
                _ if !bodies.is_empty() => continue,
                Form::Reduce { .. } | Form::ArgReduce { .. } => (&operands[0], 1),
                Form::Scatter { .. } => (&operands[1], 1),
                Form::Matmul { .. } => {
                    let sizes = program.type_of(&operands[0]).shape.sizes();
                    (&result, sizes[sizes.len() - 1])
                }
                _ => (&result, 1),
            };
            let (ty, axis) = (program.type_of(domain), lanes.of(domain));
            let operations = ty.elements() as f64 * depth as f64;
            if axis.is_none() && operands.iter().all(|x| lanes.of(x).is_none()) {
                self.shared += times * operations;
                continue;
            }
            let each = operations / self.count as f64;
            let is_product = matches!(form, Form::Matmul { .. }) && each > TINY_PRODUCT as f64;
            // The library has two FMA units to itself.
            let work = times * if is_product { each / 4.0 } else { each };
            self.work += work;
            self.weighted += work * each;
            let sizes = ty.shape.sizes();
            let last = sizes.iter().rposition(|size| *size > 1);
            if is_product {
                let mut factors = operands.iter().chain([&result]);
                if let Some(matrix) = factors.find(|x| lanes.of(x).is_none()) {
                    self.products += work;
                    self.matrix = self.matrix.max(program.type_of(matrix).bytes());
                }
            } else if last != axis && last.is_some_and(|last| sizes[last] < 2 * target.lanes) {
                self.ragged += work;
            }
        }
    }

    fn is_reused(&self) -> bool {
        self.work >= LEAST_REUSE * self.traffic
    }

    /// The elements in a typical array of one lane.
    fn width(&self) -> usize {
        (self.weighted / self.work) as usize
    }

    /// Whether vectors are best run along `size` lanes, which then go last.
    pub fn transposes(&self, size: usize, target: &Target) -> bool {
        size >= target.lanes
            && self.is_reused()
            && self.ragged > self.work / 8.0
            && self.products < self.work / 4.0
    }

    /// The lanes in a block, unless they had better all go together.
    pub fn block(&self, target: &Target) -> Option<usize> {
        let (count, row) = (self.count, FULL_ROW * target.lanes);
        let multiplies = self.products >= self.work / 4.0;
        // Each block would read a large matrix from memory again.
        let streams = self.matrix > target.cache_bytes && self.products >= self.work / 16.0;
        let is_slight = self.work * (count as f64) < LEAST_WORK;
        if !self.is_reused() || streams || !self.diverges && (is_slight || multiplies) {
            return None;
        }
        let is_wide = self.width() >= row;
        // Up to some width, the scalar work of a lane still counts, and is shared by a vector of them.
        let is_moderate = is_wide && self.diverges && self.width() < 16 * row;
        let size = if multiplies && count > target.lanes {
            (count / target.threads).next_multiple_of(target.lanes)
        } else if is_moderate && count >= target.threads * target.lanes {
            target.lanes
        } else if self.diverges && (is_wide || count < target.lanes) {
            1
        } else if is_wide {
            // A few dozen arrays of this size stay in a core's cache.
            (target.cached_elements() / 64 / self.width()).min(count / target.threads).max(1)
        } else {
            let cached = target.cache_bytes / self.stacked.max(1);
            let most = if self.diverges { row } else { 2 * row };
            let size = most.min(count / target.threads).min(cached).max(2 * target.lanes);
            if count <= size && self.diverges { target.lanes } else { 1 << size.ilog2() }
        };
        (size < count && self.shared <= self.work * size as f64).then_some(size)
    }
}

/// Whether a loop's condition asks if any lane goes on.
fn votes(condition: &Program, lanes: &Lanes) -> bool {
    condition.equations.iter().any(|equation| {
        matches!(equation.op.form(), Form::Reduce { combine: Combine::Max, .. })
            && condition.type_of(&equation.inputs[0]).dtype == DType::Bool
            && lanes.of(&equation.inputs[0]).is_some()
            && lanes.of_var(equation.outputs[0]).is_none()
    })
}
