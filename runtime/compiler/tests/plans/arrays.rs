//! Writes Programs as expressions.

use std::cell::RefCell;
use std::sync::Arc;

use ferrax_ir::primitives as p;
use ferrax_ir::{Atom, Combine, DType, Literal, Op, Program, Shape, Site, Type, Var};

#[derive(Clone, Copy)]
pub struct X<'a>(&'a RefCell<Program>, Var);

pub fn f32(sizes: &[usize]) -> Type {
    Type::new(DType::F32, Shape::of(sizes))
}

pub fn i32(sizes: &[usize]) -> Type {
    Type::new(DType::I32, Shape::of(sizes))
}

pub fn program<const N: usize>(
    inputs: [Type; N],
    function: impl for<'a> FnOnce([X<'a>; N]) -> Vec<X<'a>>,
) -> Arc<Program> {
    let program = RefCell::new(Program::default());
    let inputs = inputs.map(|ty| X(&program, program.borrow_mut().add_input(ty)));
    let outputs = function(inputs).iter().map(|x| Atom::Var(x.1)).collect();
    program.borrow_mut().outputs = outputs;
    Arc::new(program.take())
}

impl<'a> X<'a> {
    fn push(self, op: Op, inputs: impl Iterator<Item = Atom>) -> Vec<Self> {
        let results = self.0.borrow_mut().push(op, inputs.collect(), Site::default()).unwrap();
        results.into_iter().map(|var| Self(self.0, var)).collect()
    }

    fn ty(self) -> Type {
        self.0.borrow().types[self.1.index()].clone()
    }

    pub fn all(self, op: impl Into<Op>, others: &[Self]) -> Vec<Self> {
        self.push(op.into(), [self].iter().chain(others).map(|x| Atom::Var(x.1)))
    }

    pub fn with(self, op: impl Into<Op>, others: &[Self]) -> Self {
        self.all(op, others)[0]
    }

    pub fn map(self, op: impl Into<Op>) -> Self {
        self.with(op, &[])
    }

    /// A scalar of this dtype.
    pub fn like(self, value: f64) -> Self {
        let literal = Atom::Literal(Literal::new(value, self.ty().dtype, false));
        self.push((&p::COPY).into(), [literal].into_iter())[0]
    }

    /// The integers below `length`, in the same Program.
    pub fn range(self, length: usize) -> Self {
        let iota = p::Iota { dtype: DType::I32, shape: Shape::of(&[length]), axis: 0 };
        self.push(iota.into(), [].into_iter())[0]
    }

    pub fn reshape(self, sizes: &[usize]) -> Self {
        self.map(p::Reshape { shape: Shape::of(sizes) })
    }

    pub fn transposed(self) -> Self {
        self.map(p::Transpose { permutation: vec![1, 0] })
    }

    pub fn slice(self, starts: &[usize], sizes: &[usize]) -> Self {
        let (steps, starts) = (vec![1; sizes.len()], Shape::of(starts).to_vec());
        self.map(p::Slice { starts, steps, shape: Shape::of(sizes) })
    }

    /// Keeps the axis, with size 1.
    pub fn reduce(self, combine: Combine, axis: usize) -> Self {
        let shape = self.ty().shape.replaced(axis, 1usize.into());
        self.map(p::Reduce { combine, axes: vec![axis] }).map(p::Reshape { shape })
    }

    pub fn sum(self, axis: usize) -> Self {
        self.reduce(Combine::Add, axis)
    }

    /// The rows at `index`.
    pub fn rows(self, index: Self) -> Self {
        let window = vec![1usize.into()];
        self.with(p::Gather { axes: vec![0], window }, &[index])
    }

    pub fn update(self, index: Self, rows: Self, combine: Option<Combine>) -> Self {
        self.with(p::Scatter { axes: vec![0], combine, unique: false }, &[rows, index])
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $primitive:ident),*) => {$(
        impl std::ops::$name for X<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(&p::$primitive, &[other])
            }
        }
    )*};
}

operators!(Add add ADD, Sub sub SUB, Mul mul MUL, Div div DIV);
