//! Attention and its first reverse derivative, with no more scores at a time than a cache holds.
//!
//! [`tasks`] deals out blocks of queries, [`visible`] finds the keys that each needs, and [`block`]
//! takes it through them with the matrix kernels and a few [`passes`] of its own.

mod block;
mod heads;
mod lanes;
mod passes;
mod tasks;
mod visible;

use ferrax_ir::{DType, Dim, Field, Op, Param, Result, Type, field};

use self::heads::{Heads, Stack};
use self::lanes::Real;
use self::passes::Passes;
use self::visible::Visibility;
use super::LibraryOperand;
use super::claimed::Routine;
use super::matmul::Matrix;
use crate::addresses::RawAddresses;
use crate::watch::RunWatch;

pub const ROUTINE: Routine = Routine { name: "attention", claims, run };

/// The queries in a block: a bit for each fills a word.
const BLOCK: usize = 64;
/// The keys in a tile. It is a whole number of vectors, and of the matrix kernels' rows.
const TILE: usize = 96;
/// Fewer leave so many lanes idle that the decomposition is quicker.
const LEAST_QUERIES: usize = 12;
/// With more, a block of queries no longer stays in a near cache.
const MOST_FEATURES: usize = 512;
/// The places of the operands that are always there, after the query, the key and the value.
const SCALE: usize = 3;

type PerQuery<T> = [T; BLOCK];

/// The operation's parameters.
struct Options {
    /// How far before and after its own position a query sees.
    band: [i64; 2],
    /// For a reverse derivative, which of the primals it is taken in.
    varying: Option<Vec<bool>>,
}

impl Options {
    /// `None` for any other derivative, or if the score of a masked key is not the last of the primals.
    fn of(op: &Op) -> Option<Self> {
        let params = op.params();
        let flag = |name| field::<bool>(op.name(), name, &params).ok();
        let [before, after] =
            match field::<Option<[Dim; 2]>>(op.name(), "local_window_size", &params).ok()? {
                Some([Dim::Fixed(before), Dim::Fixed(after)]) => [before, after],
                _ => [i64::MAX; 2],
            };
        let varying = match params.iter().find(|(name, _)| *name == "derivatives")? {
            (_, Param::List(taken)) => match &taken[..] {
                [] => None,
                [Param::List(parts)] if parts[0] == Param::Text("vjp".into()) => {
                    Some(Field::from_param(&parts[1])?)
                }
                _ => return None,
            },
            _ => return None,
        };
        let band = [before, if flag("is_causal")? { after.min(0) } else { after }];
        flag("takes_fill")?.then_some(Self { band, varying })
    }

    /// The biases and masks among the operands.
    fn terms<'a, X>(&self, operands: &'a [X]) -> &'a [X] {
        let after = 1 + usize::from(self.varying.is_some());
        &operands[SCALE + 1..operands.len() - after]
    }
}

fn claims(op: &Op, operands: &[&Type]) -> bool {
    let Some(options) = Options::of(op) else { return false };
    let (dtype, query) = (operands[0].dtype, operands[0].shape.sizes());
    let &[.., queries, _, features] = &query[..] else { return false };
    let rank = query.len() - 3;
    let scores =
        [&query[..rank], &[query[rank + 1], queries, operands[1].shape.sizes()[rank]]].concat();
    let is_whole_bias = |at: usize| {
        at == SCALE + 1
            && !options.terms(operands).is_empty()
            && operands[at].shape.sizes()[..] == scores
    };
    let is_number = |x: &&&Type| x.dtype != DType::Bool;
    matches!(dtype, DType::F32 | DType::F64)
        && operands.iter().filter(is_number).all(|x| x.dtype == dtype)
        && operands.iter().all(|x| x.elements() > 0)
        && operands[1].shape == operands[2].shape
        && operands[SCALE].shape.sizes().ends_with(&[1, 1])
        && options.terms(operands).iter().filter(is_number).count() <= 1
        && options
            .varying
            .iter()
            .all(|varying| (SCALE..varying.len()).all(|at| !varying[at] || is_whole_bias(at)))
        && operands[SCALE + 1 + options.terms(operands).len()].elements() == 1
        && queries >= LEAST_QUERIES
        && features <= MOST_FEATURES
}

struct Problem<T: Real> {
    passes: &'static Passes<T>,
    heads: Heads,
    queries: usize,
    keys: usize,
    features: usize,
    query: Stack<T>,
    key: Stack<T>,
    value: Stack<T>,
    scale: Stack<T>,
    bias: Option<Stack<T>>,
    /// The score of a masked key.
    fill: T,
    visibility: Visibility<T>,
    /// The result's, in a reverse derivative.
    cotangent: Option<Stack<T>>,
    /// Those that are shaped like the query, the key and the value.
    results: [Option<Stack<T>>; 3],
    residual: Option<Stack<T>>,
    /// The bias's cotangent, for each head.
    of_bias: Option<Stack<T>>,
}

// SAFETY: the rest is sizes and functions of them. Its summaries, which safe methods read, are never
// written again.
unsafe impl<T: Real> RawAddresses for &Problem<T> {}

impl<T: Real> Problem<T> {
    /// A key or a value with no gaps.
    fn dense(&self, start: *mut T) -> Matrix<T> {
        Matrix { start, down: self.features as isize, across: 1 }
    }

    fn is_dense(&self, x: Matrix<T>) -> bool {
        (x.down, x.across) == (self.features as isize, 1)
    }

    /// Copies the first matrix, which is shaped like a key, to the second.
    unsafe fn copy_sequence(&self, [from, to]: [Matrix<T>; 2], watch: &RunWatch<'_>) -> Result<()> {
        (0..self.keys).step_by(TILE).try_for_each(|key| {
            let sizes = [TILE.min(self.keys - key), self.features];
            // SAFETY: the caller has both matrices.
            unsafe { T::kernels().copy(from.from(key, 0).into(), to.from(key, 0), sizes, false) };
            watch.spend((sizes[0] * sizes[1]) as u64)
        })
    }
}

unsafe fn run(
    op: &Op,
    operands: &[LibraryOperand<'_>],
    results: &[LibraryOperand<'_>],
    watch: &RunWatch<'_>,
) -> Result<()> {
    let options = Options::of(op).expect("it was claimed");
    let (singles, doubles) = passes::available().last().expect("portable passes");
    // SAFETY: the caller's promise is passed on with the type that the dtype is stored as.
    unsafe {
        match operands[0].dtype {
            DType::F32 => run_with(singles, &options, operands, results, watch),
            _ => run_with(doubles, &options, operands, results, watch),
        }
    }
}

unsafe fn run_with<T: Real>(
    passes: &'static Passes<T>,
    options: &Options,
    operands: &[LibraryOperand<'_>],
    results: &[LibraryOperand<'_>],
    watch: &RunWatch<'_>,
) -> Result<()> {
    let (heads, rank) = (Heads::new(&operands[0], &operands[1]), operands[0].sizes.len());
    let [queries, keys] = [0, 1].map(|at| operands[at].sizes[rank - 3]);
    let (masks, biases): (Vec<_>, Vec<_>) =
        options.terms(operands).iter().partition(|x| x.dtype == DType::Bool);
    let masks: Vec<_> = masks.into_iter().map(|mask| heads.scores(mask)).collect();
    let bias = biases.first().map(|bias| heads.scores(bias));
    let wanted = options.varying.as_deref().unwrap_or(&[true, false, false]);
    let mut results = results.iter().peekable();
    let fill = operands[SCALE + 1 + masks.len() + biases.len()].address;
    // SAFETY: the caller vouches for the operands and results, whose types were claimed.
    unsafe {
        let problem = Problem {
            passes,
            queries,
            keys,
            features: operands[0].sizes[rank - 1],
            query: heads.sequences(&operands[0]),
            key: heads.sequences(&operands[1]),
            value: heads.sequences(&operands[2]),
            scale: heads.scores(&operands[SCALE]),
            fill: *fill.cast(),
            visibility: Visibility::new(
                [queries, keys],
                options.band,
                &masks,
                bias.as_ref(),
                watch,
            )?,
            bias,
            cotangent: options.varying.as_ref().and(operands.last()).map(|x| heads.sequences(x)),
            results: [0, 1, 2]
                .map(|at| wanted[at].then(|| results.next()).flatten().map(|x| heads.sequences(x))),
            residual: results.next_if(|_| options.varying.is_none()).map(|x| heads.sequences(x)),
            of_bias: results.next().map(|x| heads.scores(x)),
            heads,
        };
        tasks::attend(&problem, watch)
    }
}
