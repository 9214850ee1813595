//! Small routines as kernels. A call to the host or the library costs more than a tiny factorization
//! or sort, and keeps the loop around it from becoming one kernel.
//!
//! ```text
//! l = cholesky(a: f32[n,2,2])    =>    lanes i in start..end:
//!                                        l[i,0,0] = sqrt(a[i,0,0])
//!                                        l[i,1,0] = a[i,1,0] / l[i,0,0]
//!                                        ...
//! ```

mod code;
mod factorizations;
mod lines;

use ferrax_ir::{Combine, Form, MatrixRoutine, Op, Target, Type};

use self::code::{Code, Strided};
use crate::graph::NodeId;
use crate::kernel::{BufferId, Grid, Kernel};
use crate::linear::Linear;
use crate::nest::LONGEST_LOOP;

/// The most instructions of straight code for one example alone, beyond which vectors along rows are
/// quicker; and for examples side by side, which bounds the time to compile.
const MOST_UNROLLED: usize = 300;
const MOST_SIDE_BY_SIDE: usize = 1000;
/// Running totals of a dozen terms. Lanes gain less on longer lines than their strides cost.
const MOST_UNROLLED_TOTALS: usize = 96;
/// The most scalar operations of all examples in loops. A call is as quick at more, except that any
/// number of short lines sort more quickly here.
const MOST_LOOPED: usize = 1 << 16;
/// Outside a loop, it takes so many examples to repay the time to compile.
const LEAST_EXAMPLES: usize = 64;

#[derive(Clone, Copy)]
enum Kind {
    Matrix(MatrixRoutine),
    Sort { keys: usize },
    Cumulative { combine: Combine, reverse: bool },
}

/// An operation that is to be a kernel.
pub struct Routine {
    kind: Kind,
    /// The axes of the first operand that count examples, and their sizes.
    batch: Vec<(usize, usize)>,
    /// The scalar operations of one example.
    work: usize,
    is_unrolled: bool,
    lanes: usize,
}

impl Routine {
    /// `None` if a call serves better. A body is that of a loop or a branch.
    pub fn new(
        op: &Op,
        operands: &[&Type],
        results: &[&Type],
        target: &Target,
        is_in_body: bool,
    ) -> Option<Self> {
        let is_plain = |ty: &&Type| {
            ty.dtype.parts().1 == 1
                && ty.dtype.arithmetic() == ty.dtype
                && (1..=LONGEST_LOOP).contains(&ty.elements())
        };
        let (kind, own) = match op.form() {
            Form::Sort { axis, keys } => (Kind::Sort { keys }, axis..axis + 1),
            Form::Cumulative { axis, combine, reverse } => {
                (Kind::Cumulative { combine, reverse }, axis..axis + 1)
            }
            _ => {
                let (routine, rank) = (op.matrix_routine()?, operands[0].rank());
                let first = if routine == MatrixRoutine::RowOrder { rank - 1 } else { rank - 2 };
                (Kind::Matrix(routine), first..rank)
            }
        };
        if target.teams.is_some() || !operands.iter().chain(results).all(is_plain) {
            return None;
        }
        let sizes = operands[0].shape.sizes();
        let batch: Vec<_> =
            sizes.iter().copied().enumerate().filter(|(axis, _)| !own.contains(axis)).collect();
        let examples: usize = batch.iter().map(|axis| axis.1).product();
        let columns = results[0].shape.sizes()[sizes.len() - 1];
        let work = kind.work([sizes[own.start], sizes[own.end - 1], columns], operands.len());
        let most_unrolled = match kind {
            Kind::Cumulative { .. } => MOST_UNROLLED_TOTALS,
            _ if examples >= 4 => MOST_SIDE_BY_SIDE,
            _ => MOST_UNROLLED,
        };
        let is_unrolled = work <= most_unrolled;
        let most_looped = match kind {
            // An interpreter is many times slower at these loops than the call would be.
            _ if target.kernel_speed <= target.routine_speed => 0,
            Kind::Sort { .. } if work <= MOST_LOOPED / 4 => usize::MAX,
            _ => MOST_LOOPED,
        };
        let pays = (is_in_body || examples >= LEAST_EXAMPLES)
            && (is_unrolled || work.saturating_mul(examples) <= most_looped);
        pays.then_some(Self { kind, batch, work, is_unrolled, lanes: target.lanes })
    }

    /// `arrays` are the operands and then the results, each with its node and its positions there.
    pub fn write(
        &self,
        arrays: &[(&Type, NodeId, Linear)],
        operands: usize,
    ) -> (Kernel, Vec<BufferId>, Grid) {
        let code = Code::new(self.is_unrolled, self.lanes);
        let example = |(ty, id, position): &(&Type, NodeId, Linear)| {
            let (mut sizes, mut strides) = ([1; 2], [0; 2]);
            let own = (0..ty.rank()).filter(|&axis| self.batch.iter().all(|other| other.0 != axis));
            for (side, axis) in [1, 0].into_iter().zip(own.rev()) {
                (sizes[side], strides[side]) = (ty.shape.sizes()[axis], position.stride(axis));
            }
            let start = Linear::constant(position.offset).within(id.buffer());
            Strided { code: &code, dtype: ty.dtype, sizes, start, strides }
        };
        let mut matrices: Vec<_> = arrays.iter().map(example).collect();
        let axes = self.merged_batch(arrays);
        if axes.is_empty() {
            self.kind.write(&matrices[..operands], &matrices[operands..]);
        } else {
            code.each_example(|mut rest| {
                for (at, &(axis, size)) in axes.iter().enumerate().rev() {
                    let outer = if at == 0 { code.index(0) } else { rest / code.index(size) };
                    let index = rest - outer * code.index(size);
                    for (matrix, array) in matrices.iter_mut().zip(arrays) {
                        matrix.advance(index, array.2.stride(axis));
                    }
                    rest = outer;
                }
                self.kind.write(&matrices[..operands], &matrices[operands..]);
            });
        }
        drop(matrices);
        let extent = axes.iter().map(|axis| axis.1).product();
        let (kernel, arguments) = code.finish();
        (kernel, arguments, Grid { extent, work: self.work as u64, parallel: true })
    }

    /// Neighbouring axes that every array steps through as through one go by the last of them.
    fn merged_batch(&self, arrays: &[(&Type, NodeId, Linear)]) -> Vec<(usize, usize)> {
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for &(axis, size) in self.batch.iter().filter(|axis| axis.1 > 1) {
            let follows =
                |outer| arrays.iter().all(|x| x.2.stride(outer) == x.2.stride(axis) * size as i64);
            match axes.last_mut() {
                Some(last) if follows(last.0) => *last = (axis, last.1 * size),
                _ => axes.push((axis, size)),
            }
        }
        axes
    }
}

impl Kind {
    /// For a first operand of `m` by `n`, where a line counts as square, and a result of `k` columns.
    fn work(self, [m, n, k]: [usize; 3], operands: usize) -> usize {
        let product =
            |factors: &[usize]| factors.iter().fold(1, |x: usize, &y| x.saturating_mul(y));
        let steps = m.min(n);
        match self {
            Self::Matrix(MatrixRoutine::Lu) => product(&[2, m, n, steps]),
            Self::Matrix(MatrixRoutine::RowOrder) => product(&[3, n, k]),
            Self::Matrix(MatrixRoutine::Cholesky) => product(&[n, n, n / 3 + 3]),
            Self::Matrix(MatrixRoutine::TriangularSolve { .. }) => product(&[n, n + 2, k + 1]),
            Self::Matrix(MatrixRoutine::Qr) => product(&[steps, m + 2, 3 * n + 6]),
            Self::Matrix(MatrixRoutine::MultiplyByQ { .. }) => product(&[steps, m, 5 * k + 1]),
            Self::Sort { keys } => product(&[n, n * (2 * keys + 2) + 2 * operands]),
            Self::Cumulative { .. } => product(&[n, 8]),
        }
    }

    fn write<'a>(self, x: &[Strided<'a>], y: &[Strided<'a>]) {
        match self {
            Self::Matrix(MatrixRoutine::Lu) => factorizations::lu(&x[0], [&y[0], &y[1], &y[2]]),
            Self::Matrix(MatrixRoutine::RowOrder) => factorizations::row_order(&x[0], &y[0]),
            Self::Matrix(MatrixRoutine::Cholesky) => factorizations::cholesky(&x[0], &y[0]),
            Self::Matrix(MatrixRoutine::TriangularSolve { lower, transposed, unit_diagonal }) => {
                let a = if transposed { x[0].transposed() } else { x[0].clone() };
                // An upper triangle is a lower one, read from the end.
                let [a, b, result] = match lower == transposed {
                    true => [a.reversed(0).reversed(1), x[1].reversed(0), y[0].reversed(0)],
                    false => [a, x[1].clone(), y[0].clone()],
                };
                factorizations::solve_lower(&a, &b, unit_diagonal, &result);
            }
            Self::Matrix(MatrixRoutine::Qr) => factorizations::qr(&x[0], [&y[0], &y[1]]),
            Self::Matrix(MatrixRoutine::MultiplyByQ { adjoint }) => {
                factorizations::multiply_by_q([&x[0], &x[1], &x[2]], adjoint, &y[0]);
            }
            Self::Sort { keys } => lines::sort(x, keys, y),
            Self::Cumulative { combine, reverse: false } => {
                lines::cumulative(&x[0], combine, &y[0])
            }
            Self::Cumulative { combine, reverse: true } => {
                lines::cumulative(&x[0].reversed(1), combine, &y[0].reversed(1));
            }
        }
    }
}
