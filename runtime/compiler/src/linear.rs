//! Affine index arithmetic, which is all that broadcasts, slices and transposes become.

use ferrax_ir::scalar::Reg;
use smallvec::SmallVec;

use crate::kernel::{Address, BufferId};

/// `offset + Σ variable × coefficient`. Terms ascend by variable and none is zero, so equal
/// functions are equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Linear {
    pub offset: i64,
    pub terms: SmallVec<[(Reg, i64); 2]>,
}

impl Linear {
    pub fn constant(offset: i64) -> Self {
        Self { offset, terms: SmallVec::new() }
    }

    /// `start + step × index` along an axis of `size`. The index of a unit axis is just zero.
    pub fn along(axis: usize, size: usize, start: i64, step: i64) -> Self {
        let mut linear = Self::constant(start);
        if size > 1 {
            linear.add_term(Reg(axis as u32), step);
        }
        linear
    }

    pub fn axis(axis: usize, size: usize) -> Self {
        Self::along(axis, size, 0, 1)
    }

    /// The index of every axis of an array.
    pub fn identity(sizes: &[usize]) -> Vec<Self> {
        sizes.iter().enumerate().map(|(axis, &size)| Self::axis(axis, size)).collect()
    }

    /// The position of `index` in a row-major array.
    pub fn position(sizes: &[usize], index: &[Self]) -> Self {
        let mut position = Self::default();
        let mut stride = 1;
        for (&size, index) in sizes.iter().zip(index).rev() {
            position.add(index, stride);
            stride *= size as i64;
        }
        position
    }

    /// The position of each element of a row-major array, in terms of its axes.
    pub fn dense(sizes: &[usize]) -> Self {
        Self::position(sizes, &Self::identity(sizes))
    }

    pub fn add_term(&mut self, variable: Reg, coefficient: i64) {
        match self.terms.binary_search_by_key(&variable, |term| term.0) {
            Ok(at) if self.terms[at].1 == -coefficient => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 += coefficient,
            Err(at) if coefficient != 0 => self.terms.insert(at, (variable, coefficient)),
            Err(_) => {}
        }
    }

    pub fn add(&mut self, other: &Self, scale: i64) {
        self.offset += other.offset * scale;
        for &(variable, coefficient) in &other.terms {
            self.add_term(variable, coefficient * scale);
        }
    }

    /// Replaces variable `i` with `values[i]`.
    pub fn substitute(&self, values: &[Self]) -> Self {
        let mut result = Self::constant(self.offset);
        for &(variable, coefficient) in &self.terms {
            result.add(&values[variable.0 as usize], coefficient);
        }
        result
    }

    pub fn stride(&self, axis: usize) -> i64 {
        stride(&self.terms, axis)
    }

    pub fn within(self, buffer: BufferId) -> Address {
        Address { buffer, offset: self.offset, terms: self.terms }
    }
}

pub fn stride(terms: &[(Reg, i64)], axis: usize) -> i64 {
    terms.iter().find(|term| term.0.0 as usize == axis).map_or(0, |term| term.1)
}
