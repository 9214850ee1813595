//! What routines are written in: numbers with operators, loops as closures, and small matrices.
//!
//! The same routine becomes straight code over registers if it is *unrolled*, and otherwise loops over
//! scratch memory, with vectors along the rows of its matrices.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Range, Sub};

use ferrax_ir::scalar::{BinaryOp, Comparison, Reg, UnaryOp};
use ferrax_ir::{Combine, DType, Number};
use rustc_hash::FxHashMap;

use crate::builder::KernelBuilder;
use crate::fold::Folder;
use crate::kernel::{Address, BufferId, Inst, Kernel};

/// Buffers from this number up are scratch; those below are nodes.
const FIRST_SCRATCH: u32 = 1 << 31;

pub struct Code {
    builder: RefCell<KernelBuilder>,
    scratch: RefCell<FxHashMap<BufferId, usize>>,
    is_unrolled: bool,
    lanes: usize,
}

/// A register.
#[derive(Clone, Copy)]
pub struct Scalar<'a> {
    code: &'a Code,
    reg: Reg,
}

impl Code {
    pub fn new(is_unrolled: bool, lanes: usize) -> Self {
        let builder = RefCell::new(KernelBuilder::new());
        Self { builder, scratch: RefCell::default(), is_unrolled, lanes }
    }

    /// The kernel, and the buffer behind each argument.
    pub fn finish(self) -> (Kernel, Vec<BufferId>) {
        self.builder.into_inner().finish(&self.scratch.into_inner())
    }

    fn emit(&self, step: impl FnOnce(&mut KernelBuilder) -> Reg) -> Scalar<'_> {
        Scalar { code: self, reg: step(&mut self.builder.borrow_mut()) }
    }

    pub fn constant(&self, number: impl Into<Number>, dtype: DType) -> Scalar<'_> {
        self.emit(|builder| builder.literal(number.into(), dtype))
    }

    pub fn index(&self, value: usize) -> Scalar<'_> {
        self.constant(value as i64, DType::I32)
    }

    pub fn up_to(&self, end: usize) -> Range<Scalar<'_>> {
        self.index(0)..self.index(end)
    }

    fn open<'a>(&'a self, range: Range<Scalar<'a>>, vector: bool) -> Scalar<'a> {
        self.emit(|builder| builder.open(range.start.reg, range.end.reg, vector))
    }

    /// Over the kernel's range. Straight code runs its examples side by side.
    pub fn each_example<'a>(&'a self, body: impl FnOnce(Scalar<'a>)) {
        let [start, end] = [Inst::RangeStart, Inst::RangeEnd]
            .map(|bound| self.emit(|builder| builder.intern(bound, DType::I32)));
        body(self.open(start..end, self.is_unrolled));
        self.builder.borrow_mut().close();
    }

    /// A loop that carries some numbers.
    pub fn fold<'a, const N: usize>(
        &'a self,
        range: Range<Scalar<'a>>,
        first: [Scalar<'a>; N],
        mut body: impl FnMut(Scalar<'a>, [Scalar<'a>; N]) -> [Scalar<'a>; N],
    ) -> [Scalar<'a>; N] {
        if range.start.reg == range.end.reg {
            return first;
        }
        if self.is_unrolled {
            let steps = range.start.known()..range.end.known();
            return steps.fold(first, |state, i| body(self.index(i), state));
        }
        let state = first.map(|x| self.emit(|builder| builder.variable(x.reg)));
        let settle = || state.iter().for_each(|x| self.builder.borrow_mut().settle(x.reg));
        let index = self.open(range, false);
        settle();
        // None of these may be another's variable, since they are assigned in turn.
        for (variable, next) in state.iter().zip(body(index, state)) {
            self.builder.borrow_mut().effect(Inst::Assign(variable.reg, next.reg));
        }
        self.builder.borrow_mut().close();
        settle();
        state
    }

    pub fn each<'a>(&'a self, range: Range<Scalar<'a>>, mut body: impl FnMut(Scalar<'a>)) {
        self.fold(range, [], |i, []| {
            body(i);
            []
        });
    }

    /// A loop over `0..count` whose iterations are independent. These do not nest.
    pub fn side_by_side<'a>(&'a self, count: usize, mut body: impl FnMut(Scalar<'a>)) {
        if self.is_unrolled || count == 1 {
            return (0..count).for_each(|i| body(self.index(i)));
        }
        body(self.open(self.up_to(count), true));
        self.builder.borrow_mut().close();
    }

    /// Its elements start undefined.
    pub fn matrix(&self, dtype: DType, [rows, columns]: [usize; 2]) -> Matrix<'_> {
        if self.is_unrolled {
            let cells = RefCell::new(vec![self.constant(0, dtype); rows * columns]);
            return Matrix { code: self, rows, columns, width: columns, home: Home::Cells(cells) };
        }
        // Whole vectors need no masks, and a load finds all its lanes in one earlier store.
        let width = if columns == 1 { 1 } else { columns.next_multiple_of(self.lanes) };
        let buffer = BufferId(FIRST_SCRATCH + self.scratch.borrow().len() as u32);
        self.scratch.borrow_mut().insert(buffer, rows * width);
        let start = Address { buffer, offset: 0, terms: Default::default() };
        let strides = [width as i64, 1];
        let memory = Strided { code: self, dtype, sizes: [rows, width], start, strides };
        if width > columns {
            let (zero, last) = (self.constant(0, dtype), memory.skipping(1, width - self.lanes));
            self.each(self.up_to(rows), |i| {
                self.side_by_side(self.lanes, |j| last.set(i, j, zero))
            });
        }
        Matrix { code: self, rows, columns, width, home: Home::Memory(memory) }
    }
}

impl<'a> Scalar<'a> {
    fn pure(self, inst: Inst, dtype: DType) -> Self {
        self.code.emit(|builder| builder.pure(inst, dtype))
    }

    fn known(self) -> usize {
        self.code.builder.borrow().integer(self.reg).expect("straight code has constant indices")
            as usize
    }

    pub fn dtype(self) -> DType {
        self.code.builder.borrow().type_of(self.reg)
    }

    /// A constant of the same type.
    pub fn like(self, number: impl Into<Number>) -> Self {
        self.code.constant(number, self.dtype())
    }

    pub fn next(self) -> Self {
        self + self.like(1)
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.pure(Inst::Unary(op, self.reg), self.dtype())
    }

    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.pure(Inst::Binary(op, self.reg, other.reg), self.dtype())
    }

    pub fn combine(self, combine: Combine, other: Self) -> Self {
        self.code.emit(|builder| builder.combine(combine, self.reg, other.reg))
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn less(self, other: Self) -> Self {
        self.pure(Inst::Compare(Comparison::Lt, self.reg, other.reg), DType::Bool)
    }

    pub fn equals(self, other: Self) -> Self {
        self.pure(Inst::Compare(Comparison::Eq, self.reg, other.reg), DType::Bool)
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        self.pure(Inst::Select(self.reg, if_true.reg, if_false.reg), if_true.dtype())
    }

    pub fn cast(self, to: DType) -> Self {
        self.pure(Inst::Cast(self.reg), to)
    }

    pub fn bitcast(self, to: DType) -> Self {
        self.pure(Inst::Bitcast(self.reg), to)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl $trait for Scalar<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Neg for Scalar<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

/// A matrix where it lies in memory. A vector is a matrix of one row.
#[derive(Clone)]
pub struct Strided<'a> {
    pub code: &'a Code,
    pub dtype: DType,
    pub sizes: [usize; 2],
    pub start: Address,
    pub strides: [i64; 2],
}

impl<'a> Strided<'a> {
    /// The matrix that lies `count` times `stride` further on.
    pub fn advance(&mut self, count: Scalar<'a>, stride: i64) {
        self.start.terms.push((count.reg, stride));
    }

    pub fn transposed(&self) -> Self {
        let ([rows, columns], [down, across]) = (self.sizes, self.strides);
        Self { sizes: [columns, rows], strides: [across, down], ..self.clone() }
    }

    /// With one axis read from its end.
    pub fn reversed(&self, axis: usize) -> Self {
        let mut other = self.clone();
        other.start.offset += (self.sizes[axis] as i64 - 1) * self.strides[axis];
        other.strides[axis] = -self.strides[axis];
        other
    }

    /// Without the first `count` positions along an axis.
    pub fn skipping(&self, axis: usize, count: usize) -> Self {
        let mut other = self.clone();
        other.start.offset += count as i64 * self.strides[axis];
        other.sizes[axis] -= count;
        other
    }

    fn address(&self, i: Scalar<'a>, j: Scalar<'a>) -> Address {
        let own = [(i.reg, self.strides[0]), (j.reg, self.strides[1])];
        let terms = self.start.terms.iter().copied().chain(own);
        self.code.builder.borrow().address(self.start.buffer, self.start.offset, terms)
    }

    pub fn get(&self, i: Scalar<'a>, j: Scalar<'a>) -> Scalar<'a> {
        let load = Inst::Load(self.address(i, j));
        self.code.emit(|builder| builder.here(load, self.dtype))
    }

    pub fn set(&self, i: Scalar<'a>, j: Scalar<'a>, value: Scalar<'a>) {
        let store = Inst::Store(self.address(i, j), value.reg);
        self.code.builder.borrow_mut().effect(store);
    }

    pub fn fill(&self, element: impl Fn(Scalar<'a>, Scalar<'a>) -> Scalar<'a>) {
        fill(self.code, self.sizes, |i, j| self.set(i, j, element(i, j)));
    }

    /// A copy to work on.
    pub fn copied(&self) -> Matrix<'a> {
        let copy = self.code.matrix(self.dtype, self.sizes);
        copy.fill(|i, j| self.get(i, j));
        copy
    }
}

fn fill<'a>(code: &'a Code, [rows, columns]: [usize; 2], set: impl Fn(Scalar<'a>, Scalar<'a>)) {
    match (rows, columns) {
        (1, _) => code.side_by_side(columns, |j| set(code.index(0), j)),
        _ => code.each(code.up_to(rows), |i| code.side_by_side(columns, |j| set(i, j))),
    }
}

/// A matrix that belongs to the routine.
pub struct Matrix<'a> {
    code: &'a Code,
    rows: usize,
    columns: usize,
    /// The columns with their padding, which holds numbers of no meaning.
    pub width: usize,
    home: Home<'a>,
}

enum Home<'a> {
    Cells(RefCell<Vec<Scalar<'a>>>),
    Memory(Strided<'a>),
}

impl<'a> Matrix<'a> {
    pub fn get(&self, i: Scalar<'a>, j: Scalar<'a>) -> Scalar<'a> {
        match &self.home {
            Home::Cells(cells) => cells.borrow()[i.known() * self.width + j.known()],
            Home::Memory(memory) => memory.get(i, j),
        }
    }

    pub fn set(&self, i: Scalar<'a>, j: Scalar<'a>, value: Scalar<'a>) {
        match &self.home {
            Home::Cells(cells) => cells.borrow_mut()[i.known() * self.width + j.known()] = value,
            Home::Memory(memory) => memory.set(i, j, value),
        }
    }

    pub fn fill(&self, element: impl Fn(Scalar<'a>, Scalar<'a>) -> Scalar<'a>) {
        fill(self.code, [self.rows, self.columns], |i, j| self.set(i, j, element(i, j)));
    }

    /// Changes each element of row `i` from column `first` on, given its column and its value.
    pub fn update(
        &self,
        i: Scalar<'a>,
        first: Scalar<'a>,
        change: impl Fn(Scalar<'a>, Scalar<'a>) -> Scalar<'a>,
    ) {
        self.code.side_by_side(self.width, |j| {
            let old = self.get(i, j);
            self.set(i, j, j.less(first).select(old, change(j, old)));
        });
    }

    /// Combines a term for each column from `first` on, and zero.
    pub fn reduce(
        &self,
        combine: Combine,
        first: Scalar<'a>,
        term: impl Fn(Scalar<'a>) -> Scalar<'a>,
    ) -> Scalar<'a> {
        let (code, end) = (self.code, self.code.index(self.columns));
        let zero = self.get(code.index(0), code.index(0)).like(0);
        if code.is_unrolled {
            let terms = (first.known()..self.columns).map(|j| term(code.index(j)));
            return terms.reduce(|total, x| total.combine(combine, x)).unwrap_or(zero);
        }
        let j = code.open(code.up_to(self.width), true);
        let counts = j.less(first).unary(UnaryOp::Not) & j.less(end);
        let term = counts.select(term(j), zero);
        let total = code.emit(|builder| builder.reduce(combine, term.reg));
        code.builder.borrow_mut().close();
        total
    }

    /// Swaps row `i` with `other`, which is computed and lies `among` some rows.
    pub fn swap_rows(&self, i: Scalar<'a>, other: Scalar<'a>, among: Range<Scalar<'a>>) {
        let code = self.code;
        code.side_by_side(self.width, |j| {
            let own = self.get(i, j);
            if !code.is_unrolled {
                self.set(i, j, self.get(other, j));
                return self.set(other, j, own);
            }
            for row in (among.start.known()..among.end.known()).filter(|&row| row != i.known()) {
                let row = code.index(row);
                let (is_other, old) = (other.equals(row), self.get(row, j));
                self.set(i, j, is_other.select(old, self.get(i, j)));
                self.set(row, j, is_other.select(own, old));
            }
        });
    }
}
