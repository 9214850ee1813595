//! Moves lines between arrays of any strides and the lanes of registers.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::vectors::{Lanes, MOST_LANES};
use crate::fft::FftReal;

/// Where the elements of a band lie. Steps are in real numbers.
#[derive(Clone, Copy)]
pub struct Band<R> {
    pub start: *mut R,
    pub lines: usize,
    pub line_step: isize,
    pub length: usize,
    pub step: isize,
    /// From a real part to its imaginary part, if there is one.
    pub part_step: Option<isize>,
}

impl<R: FftReal> Band<R> {
    /// The lines that fill the register of this `number`.
    #[inline(always)]
    pub fn register<V: Lanes>(&self, number: usize) -> Self {
        let first = number * V::COUNT;
        Self { start: self.at(first, 0), lines: V::COUNT.min(self.lines - first), ..*self }
    }

    #[inline(always)]
    fn at(&self, line: usize, element: usize) -> *mut R {
        self.start.wrapping_offset(line as isize * self.line_step + element as isize * self.step)
    }

    /// Whether whole squares can be transposed, because each line lies in one piece.
    #[inline(always)]
    fn has_squares(&self, side: usize) -> bool {
        (self.step, self.part_step) == (2, Some(1)) && self.length >= side
    }

    /// Puts a `part` of the elements, times `factor`, at their places in `z`. Idle lanes hold zeros or copies.
    ///
    /// # Safety
    /// The band must be readable, and fit in one register's lanes.
    #[inline(always)]
    pub unsafe fn load<V: Lanes<Real = R>>(
        &self,
        part: Range<usize>,
        z: &mut [V],
        places: Option<&[u32]>,
        factor: V,
    ) {
        let place = |j: usize| places.map_or(j, |places| places[j] as usize);
        // SAFETY: lines and elements are the band's, which the caller vouches for.
        unsafe {
            if self.has_squares(V::COUNT) {
                let mut square = [V::zeroed(); MOST_LANES];
                for j in part.step_by(V::COUNT) {
                    let j = j.min(self.length - V::COUNT);
                    for (line, row) in square[..V::COUNT].iter_mut().enumerate() {
                        *row = V::load_first(self.at(line.min(self.lines - 1), j), V::COUNT);
                    }
                    V::transpose(&mut square);
                    for (ahead, &x) in square[..V::COUNT].iter().enumerate() {
                        z[place(j + ahead)] = x * factor;
                    }
                }
            } else if (self.line_step, self.part_step) == (2, Some(1)) {
                for j in part.clone() {
                    z[place(j)] = V::load_first(self.at(0, j), self.lines) * factor;
                }
            } else if let (1, Some(part_step), true) =
                (self.line_step, self.part_step, self.lines == V::COUNT)
            {
                for j in part.clone() {
                    let mut x = [V::zeroed()];
                    for (line, x) in numbers(&mut x).iter_mut().enumerate() {
                        let re = self.at(0, j).add(line);
                        *x = [*re, *re.offset(part_step)];
                    }
                    z[place(j)] = x[0] * factor;
                }
            } else {
                for j in part.clone() {
                    let x = numbers(std::slice::from_mut(&mut z[place(j)]));
                    for (line, x) in x.iter_mut().enumerate() {
                        let re = self.at(line.min(self.lines - 1), j);
                        *x = [*re, self.part_step.map_or(R::zero(), |step| *re.offset(step))];
                    }
                }
                for j in part.clone() {
                    z[place(j)] = z[place(j)] * factor;
                }
            }
        }
    }

    /// # Safety
    /// The band must be writable, and fit in one register's lanes.
    #[inline(always)]
    pub unsafe fn store<V: Lanes<Real = R>>(&self, part: Range<usize>, z: &mut [V]) {
        // SAFETY: lines and elements are the band's, which the caller vouches for.
        unsafe {
            if self.has_squares(V::COUNT) {
                let mut square = [V::zeroed(); MOST_LANES];
                for j in part.step_by(V::COUNT) {
                    let j = j.min(self.length - V::COUNT);
                    square[..V::COUNT].copy_from_slice(&z[j..j + V::COUNT]);
                    V::transpose(&mut square);
                    for (line, row) in square[..V::COUNT].iter().enumerate() {
                        if line < self.lines {
                            row.store_first(self.at(line, j), V::COUNT);
                        }
                    }
                }
            } else if (self.line_step, self.part_step) == (2, Some(1)) {
                for (j, x) in part.clone().zip(&z[part]) {
                    x.store_first(self.at(0, j), self.lines);
                }
            } else if let (1, Some(part_step), true) =
                (self.line_step, self.part_step, self.lines == V::COUNT)
            {
                for (j, &x) in part.clone().zip(&z[part]) {
                    let mut x = [x];
                    for (part, to) in
                        [self.at(0, j), self.at(0, j).offset(part_step)].iter().enumerate()
                    {
                        for (line, x) in numbers(&mut x).iter().enumerate() {
                            *to.add(line) = x[part];
                        }
                    }
                }
            } else {
                for (j, x) in part.clone().zip(numbers(&mut z[part]).chunks_exact(V::COUNT)) {
                    for (line, &[re, im]) in x[..self.lines].iter().enumerate() {
                        *self.at(line, j) = re;
                        if let Some(step) = self.part_step {
                            *self.at(line, j).offset(step) = im;
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn numbers<V: Lanes>(registers: &mut [V]) -> &mut [[V::Real; 2]] {
    cast_slice_mut(registers)
}
