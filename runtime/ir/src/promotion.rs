//! JAX's promotion lattice.

use crate::DType::{self, *};
use crate::{Kinds, Result, bail};

/// Nodes are the dtypes in their declared order, then the three kinds of Python scalar.
const WEAK_INT: usize = DType::ALL.len();
const WEAK_FLOAT: usize = WEAK_INT + 1;
const WEAK_COMPLEX: usize = WEAK_INT + 2;
const NODES: usize = WEAK_INT + 3;

/// Each node with those directly above it, from the top of the lattice down.
const EDGES: [(usize, &[usize]); 20] = [
    (C128 as usize, &[]),
    (C64 as usize, &[C128 as usize]),
    (WEAK_COMPLEX, &[C64 as usize]),
    (F64 as usize, &[C128 as usize]),
    (F32 as usize, &[F64 as usize, C64 as usize]),
    (F16 as usize, &[F32 as usize]),
    (BF16 as usize, &[F32 as usize]),
    (F8E4M3FN as usize, &[]),
    (F8E5M2 as usize, &[]),
    (WEAK_FLOAT, &[F8E4M3FN as usize, F8E5M2 as usize, F16 as usize, BF16 as usize, WEAK_COMPLEX]),
    (I64 as usize, &[WEAK_FLOAT]),
    (U64 as usize, &[WEAK_FLOAT]),
    (I32 as usize, &[I64 as usize]),
    (U32 as usize, &[I64 as usize, U64 as usize]),
    (I16 as usize, &[I32 as usize]),
    (U16 as usize, &[I32 as usize, U32 as usize]),
    (I8 as usize, &[I16 as usize]),
    (U8 as usize, &[I16 as usize, U16 as usize]),
    (WEAK_INT, &[I8 as usize, U8 as usize]),
    (Bool as usize, &[WEAK_INT]),
];

/// For each node, the set of nodes at or above it.
const ABOVE: [u32; NODES] = {
    let mut above = [0; NODES];
    let mut row = 0;
    while row < EDGES.len() {
        let (node, parents) = EDGES[row];
        above[node] = 1 << node;
        let mut parent = 0;
        while parent < parents.len() {
            above[node] |= above[parents[parent]];
            parent += 1;
        }
        row += 1;
    }
    above
};

/// The dtype that a Python scalar of `dtype`'s family gets.
pub fn default_dtype(dtype: DType, x64: bool) -> DType {
    match node(dtype, true) {
        WEAK_INT => I64.canonical(x64),
        WEAK_FLOAT => F64.canonical(x64),
        WEAK_COMPLEX => C128.canonical(x64),
        _ => dtype,
    }
}

fn node(dtype: DType, weak: bool) -> usize {
    match dtype {
        _ if weak && dtype.is(Kinds::INTEGER) => WEAK_INT,
        _ if weak && dtype.is(Kinds::FLOAT) => WEAK_FLOAT,
        _ if weak && dtype.is(Kinds::COMPLEX) => WEAK_COMPLEX,
        _ => dtype as usize,
    }
}

/// The dtype and weakness that operands of these dtypes and weaknesses meet in.
pub fn promote(operation: &str, operands: &[(DType, bool)], x64: bool) -> Result<(DType, bool)> {
    let Some(&(first, _)) = operands.first() else {
        bail!(Value, "{operation} needs at least one array or dtype.");
    };
    let all_weak = operands.iter().all(|(_, weak)| *weak);
    if operands.iter().all(|(dtype, _)| *dtype == first) {
        return Ok((first.canonical(x64), all_weak));
    }
    let dtypes = || crate::joined(operands.iter().map(|(dtype, _)| dtype), " and ");
    if operands.iter().any(|(dtype, _)| !dtype.is(Kinds::NUMBER_OR_BOOL)) {
        bail!(Type, "{operation} cannot combine the dtypes {}.", dtypes());
    }
    let bounds =
        operands.iter().fold(u32::MAX, |set, &(dtype, weak)| set & ABOVE[node(dtype, weak)]);
    if bounds == 0 {
        bail!(
            Value,
            "{operation} cannot combine the dtypes {}, since 8-bit floats are never promoted.\n\
             Fix: convert them first, as in x.astype(\"float32\").",
            dtypes()
        );
    }
    let least = ABOVE.iter().position(|above| *above == bounds).expect("bounds have a least one");
    Ok(match least {
        WEAK_INT => (I64.canonical(x64), true),
        WEAK_FLOAT => (F64.canonical(x64), true),
        WEAK_COMPLEX => (C128.canonical(x64), true),
        _ => (DType::ALL[least].canonical(x64), false),
    })
}
