//! What a primitive computes, in the few forms that a compiler has to know.
//!
//! Sizes that a form leaves out are those of the equation's result types. Any axis may be empty,
//! unless the form says otherwise. Operands that are combined have one dtype.

use crate::scalar::Elementwise;
use crate::{DType, Kinds, Number, Program};

/// On bools, `Max` is "or" and `Min` is "and"; `Add` and `Mul` are not used on them. `Max` and
/// `Min` propagate NaN, and are not used on complex numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Add,
    Mul,
    Max,
    Min,
}

impl Combine {
    /// What an empty reduction of a `dtype` gives.
    pub fn identity(self, dtype: DType) -> Number {
        match self {
            Self::Add => Number::Int(0),
            Self::Mul => Number::Int(1),
            _ if dtype == DType::Bool => Number::Bool(self == Self::Min),
            Self::Max if dtype.is(Kinds::FLOAT) => Number::Float(-dtype.float_extreme()),
            Self::Min if dtype.is(Kinds::FLOAT) => Number::Float(dtype.float_extreme()),
            Self::Max => Number::Int(dtype.integer_range().0),
            Self::Min => Number::Int(dtype.integer_range().1),
        }
    }
}

/// The least precision that the factors of a single-precision product keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// That of `BF16`.
    Default,
    /// That of TensorFloat-32.
    High,
    /// All of their own.
    Highest,
}

/// What a named operation does to each matrix of a stack, for a compiler to write as a kernel where the
/// matrices are small. A routine that fails on a matrix gives NaN for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MatrixRoutine {
    /// Both factors in one matrix, the row swaps, and the order of rows that they give.
    Lu,
    /// From row swaps, the order of rows. A swap with a row that is not there does nothing.
    RowOrder,
    /// The lower factor, from the lower triangle.
    Cholesky,
    /// Of `a` and `b`: the `x` of `a x = b`, or of `aᵀ x = b`. Only one triangle of `a` is read.
    TriangularSolve { lower: bool, transposed: bool, unit_diagonal: bool },
    /// `r` with the reflections packed below it, and their factors `taus`.
    Qr,
    /// Of packed reflections, `taus` and a matrix `c`: `Q c`, or `Qᴴ c`.
    MultiplyByQ { adjoint: bool },
}

pub enum Form<'a> {
    /// Operands broadcast against each other by NumPy's rule. All results have that shape.
    Elementwise(&'a dyn Elementwise),
    /// No operands. Each element is its own index along `axis`, as an integer or a float.
    Iota {
        axis: usize,
    },
    /// To the result's shape, by NumPy's rule.
    Broadcast,
    /// Keeps row-major order.
    Reshape,
    /// Result axis `i` is operand axis `permutation[i]`.
    Transpose {
        permutation: &'a [usize],
    },
    /// `result[i] = operand[starts + i * steps]`, always in bounds. Steps may be negative.
    Slice {
        starts: Vec<usize>,
        steps: &'a [i64],
    },
    /// Operands: an array and a scalar. `result[starts + i * steps] = operand[i]`, always in
    /// bounds, with positive steps; every other element is the scalar.
    Pad {
        starts: Vec<usize>,
        steps: &'a [i64],
    },
    Concatenate {
        axis: usize,
    },
    /// Removes `axes`, which ascend. An empty reduction gives the identity. Narrow floats
    /// accumulate in `F32`, and float sums are blocked.
    Reduce {
        axes: &'a [usize],
        combine: Combine,
    },
    /// Removes `axis`, which is not empty, giving the first position of its `Max` or `Min` as an
    /// `I32` or `I64`. A NaN beats every number.
    ArgReduce {
        axis: usize,
        combine: Combine,
    },
    /// Inclusive running totals along `axis`, from its end if `reverse`.
    Cumulative {
        axis: usize,
        combine: Combine,
        reverse: bool,
    },
    /// Operands of one shape and any dtypes, reordered together along `axis`: stable and
    /// ascending by the first `keys` operands in turn. Zeros are equal, NaN is last, and
    /// pairs compare by their first part, then their second.
    Sort {
        axis: usize,
        keys: usize,
    },
    /// `[batch.., m, k]` times `[batch.., k, n]`, on any numeric dtype. Operands of under 32 bits
    /// may have an `F32` or `I32` result. Without a `precision`, the backend's default holds.
    Matmul {
        precision: Option<Precision>,
    },
    /// Operands: an array, then an `I32` or `I64` index array for each of `axes`, which ascend
    /// and are not empty axes unless the result is empty. The index arrays have one rank, and
    /// broadcast to a shape `I`. The result's shape is `I` followed by a window of the array's
    /// rank, which is whole along other axes:
    /// `result[i, w] = array[w + start]`, where `start[axes[k]]` is `index_k[i]`, clamped so that
    /// the window fits.
    Gather {
        axes: &'a [usize],
    },
    /// Operands: an array, updates shaped like the result of a `Gather`, then its index arrays.
    /// The result is the array with each window combined in (`None` replaces), in row-major order
    /// of `I`. A window that does not fit whole is dropped.
    Scatter {
        axes: &'a [usize],
        combine: Option<Combine>,
    },
    /// Operands: `constants`, `carries`, then arrays with a leading axis of `length`. The body
    /// takes the same with that axis removed, and returns new carries, then slices to stack. If
    /// `reverse`, positions are visited, read and written from the last to the first.
    Scan {
        body: &'a Program,
        constants: usize,
        carries: usize,
        length: usize,
        reverse: bool,
    },
    /// Operands: `constants`, then carries. Both Programs take them all. `condition` returns a
    /// scalar bool, and `body` new carries.
    While {
        condition: &'a Program,
        body: &'a Program,
        constants: usize,
    },
    /// Operands: a scalar `I32`, clamped to choose a branch, then what every branch takes.
    Cond {
        branches: Vec<&'a Program>,
    },
    /// Calls [`Session::call`](crate::backend::Session::call) with this slot, on the calling
    /// thread. Effects keep their order, and are never merged or removed.
    Opaque {
        slot: usize,
    },
    /// The operands, unchanged. What is computed from the results waits for all the operands, and is
    /// not shared with what is computed from those.
    Barrier,
    /// Known by its name. [`lower`](crate::lower) decomposes most of these. One that a backend meets
    /// it has claimed, or hands to [`Session::run`](crate::backend::Session::run).
    Named,
    /// Matters only to transformations. [`normalize`](crate::normalize) removes all of these, so
    /// a backend never meets one.
    Transient,
}
