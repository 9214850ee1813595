//! Sees each operand as a matrix for each head.

use ferrax_ir::row_major;

use crate::library::matmul::Matrix;
use crate::library::{LibraryOperand, offset_of};

/// Numbers the heads of all examples, with those that share a key next to each other.
pub struct Heads {
    /// Positions among `[batch.., K, N / K]`.
    order: Vec<usize>,
    sizes: Vec<usize>,
    key_heads: usize,
    /// How many matrices the key has.
    pub groups: usize,
    /// How many heads share each.
    pub sharers: usize,
}

/// A matrix for each head.
pub struct Stack<T> {
    first: Matrix<T>,
    sizes: Vec<usize>,
    /// Zero along the axes that it is broadcast along.
    strides: Vec<isize>,
}

impl Heads {
    pub fn new(query: &LibraryOperand<'_>, key: &LibraryOperand<'_>) -> Self {
        let rank = query.sizes.len() - 3;
        let key_heads = key.sizes[rank + 1];
        let all = [&query.sizes[..rank], &[key_heads, query.sizes[rank + 1] / key_heads]].concat();
        let own = [&key.sizes[..rank], &[key_heads, 1]].concat();
        let mut order: Vec<_> = (0..all.len()).collect();
        order.sort_by_key(|axis| own[*axis] == 1);
        let groups = own.iter().product();
        let (sizes, count) = (order.iter().map(|axis| all[*axis]), all.iter().product::<usize>());
        Self { sizes: sizes.collect(), order, key_heads, groups, sharers: count / groups }
    }

    /// Of an array `[batch.., positions, heads, features]`, with or without its last axis.
    pub fn sequences<T>(&self, x: &LibraryOperand<'_>) -> Stack<T> {
        let rank = self.order.len() - 2;
        self.stack(x, [rank + 1, rank, rank + 2])
    }

    /// Of an array that broadcasts to `[batch.., heads, queries, keys]`.
    pub fn scores<T>(&self, x: &LibraryOperand<'_>) -> Stack<T> {
        let rank = self.order.len() - 2;
        self.stack(x, [rank, rank + 1, rank + 2])
    }

    fn stack<T>(&self, x: &LibraryOperand<'_>, [heads, down, across]: [usize; 3]) -> Stack<T> {
        let stride =
            |axis| x.sizes.get(axis).filter(|size| **size > 1).map_or(0, |_| x.strides[axis]);
        let mut strides: Vec<_> = (0..self.order.len() - 2).map(stride).collect();
        let sharers = x.sizes[heads] / self.key_heads;
        strides.push(stride(heads) * sharers as isize);
        strides.push(if sharers > 1 { stride(heads) } else { 0 });
        Stack {
            first: Matrix { start: x.address.cast(), down: stride(down), across: stride(across) },
            sizes: self.sizes.clone(),
            strides: self.order.iter().map(|axis| strides[*axis]).collect(),
        }
    }
}

impl<T> Stack<T> {
    pub fn of(&self, head: usize) -> Matrix<T> {
        let offset = offset_of(head, &self.sizes, &self.strides);
        Matrix { start: self.first.start.wrapping_offset(offset), ..self.first }
    }

    /// The matrices without their repeats, and what gives each head the number of its own there.
    pub fn distinct(&self) -> (Self, impl Fn(usize) -> usize + use<T>) {
        let kept = self.sizes.iter().zip(&self.strides);
        let sizes: Vec<_> =
            kept.map(|(size, stride)| if *stride == 0 { 1 } else { *size }).collect();
        let steps = row_major(&sizes).into_iter().zip(&self.strides);
        let steps: Vec<_> =
            steps.map(|(step, stride)| if *stride == 0 { 0 } else { step }).collect();
        let all = self.sizes.clone();
        let distinct =
            Self { first: Matrix { ..self.first }, sizes, strides: self.strides.clone() };
        (distinct, move |head| offset_of(head, &all, &steps) as usize)
    }

    pub fn count(&self) -> usize {
        self.sizes.iter().product()
    }
}
