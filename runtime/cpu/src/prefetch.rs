//! Finds memory that a kernel over rows can ask for early.
//!
//! Such a kernel waits for memory in its first and last pass over a row, and for arithmetic in
//! between. The waits overlap if the busiest pass fetches what the others are about to touch.

use ferrax_compiler::kernel::{Address, BufferId, Inst, Kernel};
use ferrax_ir::scalar::Reg;
use rustc_hash::FxHashMap;

use crate::flow::KernelFlow;

/// The processor's own prefetcher runs ahead by several shorter rows, and a longer one would not
/// stay cached.
const ROW_BYTES: std::ops::RangeInclusive<u64> = 256..=64 << 10;
const MOST_ARRAYS: usize = 6;

/// For the position of a vector loop, addresses that move with its lanes. They may lie outside
/// their arrays. Results that are `streamed` are left alone.
pub fn prefetches(
    kernel: &Kernel,
    flow: &KernelFlow,
    streamed: &[BufferId],
) -> FxHashMap<usize, Vec<Address>> {
    let is_over_range = |inst: &Inst| matches!(*inst, Inst::Loop { start, vector: false, .. } if kernel.code[start.0 as usize] == Inst::RangeStart);
    let Some(rows) = kernel.code.iter().position(is_over_range) else {
        return FxHashMap::default();
    };
    let passes = passes(kernel, flow, rows);
    let busiest = passes.iter().max_by_key(|&&(pass, _)| flow.ends[pass] - pass);
    let Some(&(busiest, length)) = busiest.filter(|_| passes.len() > 1) else {
        return FxHashMap::default();
    };
    let mut wanted: Vec<Address> = Vec::new();
    for &(pass, _) in passes.iter().filter(|pass| pass.1 == length) {
        for inst in &kernel.code[pass..flow.ends[pass]] {
            let (Inst::Load(address) | Inst::Store(address, _)) = inst else { continue };
            let Some(dtype) = kernel.arguments.get(address.buffer.index()) else { continue };
            let [(row, row_stride), (lane, 1)] = address.terms[..] else { continue };
            if (row.0 as usize, lane.0 as usize) == (rows, pass)
                && ROW_BYTES.contains(&(length * dtype.bytes() as u64))
                && !streamed.contains(&address.buffer)
                && wanted.iter().all(|other| other.buffer != address.buffer)
            {
                wanted.push(Address {
                    buffer: address.buffer,
                    offset: address.offset + if pass > busiest { 0 } else { row_stride },
                    terms: [(row, row_stride), (Reg(busiest as u32), 1)].into(),
                });
            }
        }
    }
    wanted.truncate(MOST_ARRAYS);
    [(busiest, wanted)].into_iter().collect()
}

/// The position and length of each vector loop that stands directly in the loop at `outer`.
fn passes(kernel: &Kernel, flow: &KernelFlow, outer: usize) -> Vec<(usize, u64)> {
    let (mut passes, mut position) = (Vec::new(), outer + 1);
    while position < flow.ends[outer] {
        if let Inst::Loop { start, end, vector } = kernel.code[position] {
            let bounds = [start, end].map(|x| &kernel.code[x.0 as usize]);
            if let (true, [Inst::Const(0), &Inst::Const(length)]) = (vector, bounds) {
                passes.push((position, length));
            }
            position = flow.ends[position];
        }
        position += 1;
    }
    passes
}

#[cfg(test)]
mod tests {
    use ferrax_ir::{Combine, Cx, DType, Label, Shape, Type, trace};

    use super::*;

    /// The buffer and offset of each prefetch when rows of `width` are weighted by their sums.
    fn wanted(width: usize, streamed: &[BufferId]) -> Vec<(u32, i64)> {
        let ty = Type::new(DType::F32, Shape::of(&[4000, width]));
        let traced = trace(&Cx::detached(), Label::internal(), &[ty], |cx, x| {
            let cube = cx.mul(&cx.mul(&x[0], &x[0])?, &x[0])?;
            let sums = cx.reduce(&cx.mul(&cube, &cube)?, vec![1], Combine::Add)?;
            Ok(vec![cx.mul(&x[0], &cx.reshape(&sums, Shape::of(&[4000, 1]))?)?])
        });
        let plan =
            ferrax_compiler::compile(&traced.unwrap().program, &[None], &crate::TARGET).unwrap();
        let kernel = &plan.kernels[0];
        let found = prefetches(kernel, &KernelFlow::of(kernel), streamed);
        found.values().flatten().map(|address| (address.buffer.0, address.offset)).collect()
    }

    #[test]
    fn the_next_row_is_read_early_and_this_one_is_readied_for_writing() {
        assert_eq!(wanted(1000, &[]), [(0, 1000), (1, 0)]);
        assert_eq!(wanted(1000, &[BufferId(1)]), [(0, 1000)]);
        assert_eq!(wanted(32, &[]), []);
    }
}
