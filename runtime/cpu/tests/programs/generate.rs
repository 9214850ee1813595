//! Random Programs. Each equation is evaluated as it is added, and dropped if a backend could
//! rightly give another result.

use std::sync::Arc;

use ferrax_ir::primitives::{self as p, Pointwise};
use ferrax_ir::{
    Atom, Combine, DType, Dim, Kinds, Literal, Number, Op, Program, Shape, Site, Type,
};

use crate::naive::{Naive, NaiveArray};

/// SplitMix64.
pub struct ProgramRandom(pub u64);

impl ProgramRandom {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ z >> 31) % bound as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..length).collect();
        (1..length).for_each(|at| order.swap(at, self.below(at + 1)));
        order
    }

    fn subset(&mut self, length: usize) -> Vec<usize> {
        (0..length).filter(|_| self.one_in(2)).collect()
    }

    fn dtype(&mut self) -> DType {
        if self.one_in(2) {
            self.pick(&[DType::F32, DType::F32, DType::I32, DType::F64])
        } else {
            self.pick(&DType::ALL[..16])
        }
    }

    fn combine(&mut self) -> Combine {
        self.pick(&[Combine::Add, Combine::Add, Combine::Mul, Combine::Max, Combine::Min])
    }

    /// Mostly small whole numbers, so that sums are exact; if `wild`, also NaN and extremes.
    fn number(&mut self, dtype: DType, wild: bool) -> Number {
        let small = self.below(9) as i64 - 3;
        if dtype.is(Kinds::COMPLEX) {
            Number::Complex(small as f64, self.below(3) as f64 - 1.0)
        } else if dtype == DType::Bool {
            Number::Bool(small > 0)
        } else if !wild || !self.one_in(12) {
            small.into()
        } else if dtype.is(Kinds::FLOAT) {
            self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]).into()
        } else {
            Number::Int(self.pick(&[
                dtype.integer_range().0,
                dtype.integer_range().1,
                1 << 32,
                100,
            ]))
        }
    }
}

fn dims(sizes: &[usize]) -> Vec<Dim> {
    Shape::of(sizes).to_vec()
}

#[derive(Clone, Copy)]
pub enum Move {
    Elementwise,
    Iota,
    Broadcast,
    Reshape,
    Transpose,
    Slice,
    Pad,
    Concatenate,
    Reduce,
    /// An arg-reduction, a running total or a sort.
    Line,
    Matmul,
    Index,
    Opaque,
    Barrier,
    Control,
}

/// What Programs are made of. Whatever is repeated is picked more often.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub moves: &'a [Move],
    pub steps: usize,
    /// The rank of the first input, and the sizes that axes tend to have.
    pub ranks: &'a [usize],
    pub sizes: &'a [usize],
    /// The most elements in an array.
    pub limit: usize,
}

/// An index into [`ProgramGenerator::values`].
type ValueIndex = usize;

pub struct ProgramGenerator<'a> {
    pub random: &'a mut ProgramRandom,
    pub program: Program,
    pub inputs: Vec<NaiveArray>,
    values: Vec<(Atom, NaiveArray)>,
    recipe: Recipe<'a>,
    depth: usize,
}

impl<'a> ProgramGenerator<'a> {
    pub fn new(random: &'a mut ProgramRandom, recipe: Recipe<'a>) -> Self {
        Self {
            random,
            program: Program::default(),
            inputs: Vec::new(),
            values: Vec::new(),
            recipe,
            depth: 0,
        }
    }

    pub fn generate(&mut self) {
        let steps = 1 + self.random.below(self.recipe.steps);
        let shape = self.shape();
        let dtype = self.random.dtype();
        self.fresh(dtype, &shape);
        let mut results: Vec<ValueIndex> = (0..steps).filter_map(|_| self.step()).collect();
        results.retain(|_| self.random.one_in(3));
        results.extend([self.values.len() - 1, self.any()]);
        self.program.outputs = results.iter().map(|&item| self.values[item].0.clone()).collect();
    }

    fn shape(&mut self) -> Vec<usize> {
        let mut shape: Vec<usize> = (0..self.random.pick(self.recipe.ranks))
            .map(|_| self.random.pick(self.recipe.sizes))
            .collect();
        while shape.iter().product::<usize>() > self.recipe.limit {
            shape.pop();
        }
        shape
    }

    fn tensor(&self, item: ValueIndex) -> &NaiveArray {
        &self.values[item].1
    }

    fn any(&mut self) -> ValueIndex {
        let count = self.values.len();
        count
            - 1
            - self.random.below(if self.random.0.is_multiple_of(3) { count } else { count.min(3) })
    }

    fn input(&mut self, tensor: NaiveArray) -> ValueIndex {
        self.values.push((Atom::Var(self.program.add_input(tensor.ty.clone())), tensor.clone()));
        self.inputs.push(tensor);
        self.values.len() - 1
    }

    fn literal(&mut self, number: Number, dtype: DType) -> ValueIndex {
        let literal = Literal::new(number, dtype, false);
        self.values.push((
            Atom::Literal(literal.clone()),
            NaiveArray::new(literal.ty(), vec![literal.bits()]),
        ));
        self.values.len() - 1
    }

    /// A new input, or in a body, a broadcast constant.
    fn fresh(&mut self, dtype: DType, sizes: &[usize]) -> Option<ValueIndex> {
        let (ty, wild) = (Type::new(dtype, Shape::of(sizes)), self.random.one_in(3));
        if ty.elements() > self.recipe.limit {
            return None;
        }
        if self.depth > 0 || !self.values.is_empty() && self.random.one_in(6) {
            let number = self.random.number(dtype, wild);
            let literal = self.literal(number, dtype);
            return self.push(p::Broadcast { shape: ty.shape }, &[literal]);
        }
        let tensor = NaiveArray::from_fn(&ty, |_| self.random.number(dtype, wild).to_bits(dtype));
        Some(self.input(tensor))
    }

    /// Returns the first result.
    fn push(&mut self, op: impl Into<Op>, operands: &[ValueIndex]) -> Option<ValueIndex> {
        let op: Op = op.into();
        let types = op
            .infer(&operands.iter().map(|&item| &self.tensor(item).ty).collect::<Vec<_>>())
            .ok()?;
        if types.is_empty()
            || types.iter().any(|ty| ty.elements() > self.recipe.limit || ty.rank() > 5)
        {
            return None;
        }
        let mut naive = Naive::default();
        let results = naive.equation(
            &op,
            operands.iter().map(|&item| self.tensor(item).clone()).collect(),
            &types,
        );
        if naive.machine.ambiguous {
            return None;
        }
        let atoms = operands.iter().map(|&item| self.values[item].0.clone()).collect();
        let vars = self.program.push(op, atoms, Site::default()).unwrap();
        self.values.extend(vars.into_iter().map(Atom::Var).zip(results));
        Some(self.values.len() - types.len())
    }

    /// Some array of this type, made from an earlier one if possible.
    fn of_type(&mut self, dtype: DType, sizes: &[usize]) -> Option<ValueIndex> {
        for _ in 0..6 {
            let item = self.any();
            let (own, wanted) = (self.tensor(item).ty.clone(), Shape::of(sizes));
            let shaped = if own.shape == wanted {
                Some(item)
            } else if own.shape.broadcast(&wanted).as_ref() == Some(&wanted) {
                self.push(p::Broadcast { shape: wanted }, &[item])
            } else if own.elements() >= sizes.iter().product() && self.random.one_in(3) {
                let line =
                    self.push(p::Reshape { shape: Shape::of(&[own.elements()]) }, &[item])?;
                let shape = Shape::of(&[sizes.iter().product()]);
                let part =
                    self.push(p::Slice { starts: dims(&[0]), steps: vec![1], shape }, &[line])?;
                self.push(p::Reshape { shape: wanted }, &[part])
            } else {
                None
            };
            let typed = shaped.and_then(|item| {
                if own.dtype == dtype {
                    Some(item)
                } else {
                    self.push(p::Convert { dtype, weak: false }, &[item])
                }
            });
            if typed.is_some() {
                return typed;
            }
        }
        self.fresh(dtype, sizes)
    }

    /// An operand that broadcasts to `sizes`.
    fn within(&mut self, dtype: DType, sizes: &[usize]) -> Option<ValueIndex> {
        let sizes: Vec<usize> =
            sizes.iter().map(|&size| if self.random.one_in(5) { 1 } else { size }).collect();
        self.of_type(dtype, &sizes)
    }

    fn step(&mut self) -> Option<ValueIndex> {
        let x = self.any();
        let (dtype, mut sizes) = (self.tensor(x).ty.dtype, self.tensor(x).sizes.clone());
        let (rank, combine) = (sizes.len(), self.random.combine());
        let axis = self.random.below(rank.max(1));
        match self.random.pick(self.recipe.moves) {
            Move::Elementwise => self.elementwise(x, dtype, &sizes),
            Move::Iota => {
                let shape = Shape::of(&sizes);
                self.push(p::Iota { dtype, shape, axis }, &[])
            }
            Move::Broadcast => {
                sizes
                    .iter_mut()
                    .filter(|size| **size == 1)
                    .for_each(|size| *size = self.random.pick(self.recipe.sizes));
                sizes.insert(0, self.random.pick(self.recipe.sizes));
                self.push(p::Broadcast { shape: Shape::of(&sizes) }, &[x])
            }
            Move::Reshape => {
                let mut sizes: Vec<usize> =
                    if self.random.one_in(3) { sizes.into_iter().rev().collect() } else { sizes };
                if axis + 1 < rank && self.random.one_in(2) {
                    sizes[axis] *= sizes.remove(axis + 1);
                } else if let Some(factor) =
                    (2..8).find(|factor| rank > 0 && sizes[axis].is_multiple_of(*factor))
                {
                    sizes.splice(axis..=axis, [sizes[axis] / factor, factor]);
                } else {
                    sizes.insert(axis, 1);
                }
                self.push(p::Reshape { shape: Shape::of(&sizes) }, &[x])
            }
            Move::Transpose => {
                let permutation = self.random.permutation(rank);
                self.push(p::Transpose { permutation }, &[x])
            }
            Move::Slice => {
                let (mut starts, mut steps) = (vec![0; rank], vec![1; rank]);
                for axis in self.random.subset(rank) {
                    if sizes[axis] == 0 {
                        continue;
                    }
                    let (skipped, step) = (
                        self.random.below(sizes[axis].min(3)),
                        self.random.pick(&[1, 1, -1, 2, -2, 3i64]),
                    );
                    (starts[axis], steps[axis]) =
                        (if step > 0 { skipped } else { sizes[axis] - 1 - skipped }, step);
                    sizes[axis] = (sizes[axis] - skipped).div_ceil(step.unsigned_abs() as usize);
                }
                self.push(p::Slice { starts: dims(&starts), steps, shape: Shape::of(&sizes) }, &[x])
            }
            Move::Pad => {
                let (mut starts, mut steps) = (vec![0; rank], vec![1; rank]);
                for axis in self.random.subset(rank) {
                    (starts[axis], steps[axis]) =
                        (self.random.below(3), self.random.pick(&[1, 1, 2, 3]));
                    sizes[axis] =
                        starts[axis] + sizes[axis] * steps[axis] as usize + self.random.below(2);
                }
                let fill = self.of_type(dtype, &[])?;
                self.push(
                    p::Pad { starts: dims(&starts), steps, shape: Shape::of(&sizes) },
                    &[x, fill],
                )
            }
            Move::Concatenate => {
                sizes[axis] = self.random.pick(&[*sizes.get(axis)?, 0, 1, 2]);
                let y = self.of_type(dtype, &sizes)?;
                self.push(p::Concatenate { axis }, &[y, x, y][..2 + axis % 2])
            }
            Move::Reduce => {
                let axes = if self.random.one_in(2) {
                    vec![rank.checked_sub(1)?]
                } else {
                    self.random.subset(rank)
                };
                axes.iter().for_each(|&axis| sizes[axis] = 1);
                let total = self.push(p::Reduce { combine, axes }, &[x])?;
                if self.random.one_in(2) {
                    return Some(total);
                }
                let kept = self.push(p::Reshape { shape: Shape::of(&sizes) }, &[total])?;
                self.push(&p::SUB, &[x, kept])
            }
            Move::Line => match self.random.below(3) {
                0 => {
                    let (combine, dtype) = self.random.pick(&[
                        (Combine::Max, DType::I32),
                        (Combine::Min, DType::I32),
                        (Combine::Max, DType::I64),
                    ]);
                    self.push(p::ArgReduce { combine, axis, dtype }, &[x])
                }
                1 => self.push(p::Cumulative { combine, axis, reverse: rank % 2 == 0 }, &[x]),
                _ => {
                    let (dtype, keys) = (self.random.dtype(), 1 + self.random.below(2));
                    let y = self.of_type(dtype, &sizes)?;
                    self.push(p::Sort { axis, keys }, &[x, y])
                }
            },
            Move::Matmul => {
                sizes.remove(rank.checked_sub(2)?);
                sizes.push(self.random.pick(&[1, 2, 9, 19]));
                let y = self.of_type(dtype, &sizes)?;
                self.push(p::Matmul::PLAIN, &[x, y])
            }
            Move::Index => self.indexing(x, dtype, &sizes),
            Move::Opaque => self.push(
                p::Slot {
                    slot: 0,
                    operation: "callback",
                    results: vec![self.tensor(x).ty.clone()],
                    effects: true,
                },
                &[x],
            ),
            Move::Barrier => {
                let other = self.any();
                self.push(p::Barrier {}, &[other, x])
            }
            Move::Control if self.depth < 2 => self.control(x),
            Move::Control => None,
        }
    }

    fn elementwise(&mut self, x: ValueIndex, dtype: DType, sizes: &[usize]) -> Option<ValueIndex> {
        use p::*;
        const COMMON: &[&Pointwise] = &[&ADD, &ADD, &SUB, &MUL, &MUL, &MAX, &MIN, &NEG];
        const OTHERS: &[&Pointwise] = &[
            &COPY,
            &DIV,
            &REM,
            &ABS,
            &SIGN,
            &FLOOR,
            &CEIL,
            &TRUNC,
            &SQRT,
            &REAL,
            &IMAG,
            &CONJ,
            &COMPLEX,
            &EQ,
            &NE,
            &LT,
            &GE,
            &NOT,
            &AND,
            &OR,
            &XOR,
            &SHIFT_LEFT,
            &SHIFT_RIGHT_LOGICAL,
            &SHIFT_RIGHT_ARITHMETIC,
            &POPULATION_COUNT,
            &CLZ,
            &MAKE_KEY,
        ];
        let other = self.random.dtype();
        match self.random.below(12) {
            0 => self.push(Convert { dtype: other, weak: false }, &[x]),
            1 => self.push(Bitcast { dtype: other }, &[x]).or_else(|| self.push(KeyWords {}, &[x])),
            2 => {
                let operands = [self.within(DType::Bool, sizes)?, x, self.within(dtype, sizes)?];
                self.push(Select {}, &operands)
            }
            3 if matches!(dtype, DType::F32 | DType::F64) => {
                let sine = self.push(&SIN, &[x])?;
                let rounded = self.push(&RINT, &[sine]);
                self.values.remove(sine);
                rounded.map(|_| sine)
            }
            kind => {
                let op = self.random.pick(if kind < 7 { OTHERS } else { COMMON });
                let mut operands =
                    if op.arity == 1 { vec![x] } else { vec![x, self.within(dtype, sizes)?] };
                operands.rotate_left(kind % 2);
                self.push(op, &operands)
            }
        }
    }

    fn indexing(&mut self, x: ValueIndex, dtype: DType, sizes: &[usize]) -> Option<ValueIndex> {
        let (axes, mut window) = (self.random.subset(sizes.len()), sizes.to_vec());
        let places: Vec<usize> =
            (0..self.random.below(3)).map(|_| self.random.pick(self.recipe.sizes)).collect();
        let mut operands = vec![x];
        for &axis in &axes {
            window[axis] =
                self.random.pick(&[1, 1, 2, sizes[axis].saturating_sub(1)]).min(sizes[axis]);
            let index_type = self.random.pick(&[DType::I32, DType::I32, DType::I64]);
            let fixed = places.is_empty() && self.random.one_in(2);
            let start = Number::Int(self.random.below(3) as i128);
            operands.push(if fixed {
                self.literal(start, index_type)
            } else {
                self.within(index_type, &places)?
            });
        }
        let gathered = self.push(
            p::Gather {
                axes: axes.clone(),
                window: axes.iter().map(|&axis| window[axis].into()).collect(),
            },
            &operands,
        )?;
        if self.random.one_in(2) {
            return Some(gathered);
        }
        operands.insert(1, self.of_type(dtype, &self.tensor(gathered).sizes.clone())?);
        let combine = self.random.one_in(2).then(|| self.random.combine());
        self.push(p::Scatter { axes, combine, unique: false }, &operands)
    }

    /// A body over arrays like `inputs`, whose first outputs are like `outputs`.
    fn body(
        &mut self,
        inputs: &[NaiveArray],
        outputs: &[NaiveArray],
        extra: usize,
    ) -> Option<Program> {
        let mut inner = ProgramGenerator {
            depth: self.depth + 1,
            ..ProgramGenerator::new(self.random, self.recipe)
        };
        inputs.iter().for_each(|input| _ = inner.input(input.clone()));
        (0..inner.random.below(8)).for_each(|_| _ = inner.step());
        for output in outputs {
            let item = inner.of_type(output.ty.dtype, &output.sizes)?;
            inner.program.outputs.push(inner.values[item].0.clone());
        }
        for _ in 0..extra {
            let item = inner.any();
            inner.program.outputs.push(inner.values[item].0.clone());
        }
        Some(inner.program)
    }

    fn control(&mut self, x: ValueIndex) -> Option<ValueIndex> {
        let constants = self.random.below(3);
        let mut operands: Vec<ValueIndex> =
            (0..constants + self.random.below(3)).map(|_| self.any()).chain([x]).collect();
        let mut examples: Vec<NaiveArray> =
            operands.iter().map(|&item| self.tensor(item).clone()).collect();
        let carried = examples[constants..].to_vec();
        match self.random.below(3) {
            0 => {
                let length = self.random.pick(&[0, 1, 2, 3, 5]);
                for _ in 0..self.random.below(3) {
                    let slice = self.any();
                    let slice = self.tensor(slice).clone();
                    operands.push(
                        self.of_type(slice.ty.dtype, &[&[length], &slice.sizes[..]].concat())?,
                    );
                    examples.push(slice);
                }
                let (stacked, reverse) = (self.random.below(3), self.random.one_in(2));
                let body = Arc::new(self.body(&examples, &carried, stacked)?);
                self.push(
                    p::Scan {
                        body,
                        constants,
                        carries: carried.len(),
                        length: length.into(),
                        reverse,
                    },
                    &operands,
                )
            }
            1 => {
                let (mut body, mut condition) =
                    (self.body(&examples, &carried, 0)?, Program::default());
                examples.iter().for_each(|example| _ = condition.add_input(example.ty.clone()));
                let count = |program: &mut Program, op: &'static Pointwise, value: i64| {
                    let counter =
                        Atom::Var(program.add_input(Type::new(DType::I32, Shape::SCALAR)));
                    let inputs =
                        [counter, Atom::Literal(Literal::new(value, DType::I32, false))].into();
                    let result = program.push(op.into(), inputs, Site::default()).unwrap()[0];
                    program.outputs.push(Atom::Var(result));
                };
                count(&mut body, &p::ADD, 1);
                count(&mut condition, &p::LT, self.random.below(4) as i64);
                operands.push(self.literal(Number::Int(0), DType::I32));
                self.push(
                    p::While { condition: Arc::new(condition), body: Arc::new(body), constants },
                    &operands,
                )
            }
            _ => {
                let branches = (0..2 + constants % 2)
                    .map(|_| self.body(&examples, &carried, 0).map(Arc::new))
                    .collect::<Option<_>>()?;
                operands.insert(0, self.of_type(DType::I32, &[])?);
                self.push(p::Cond { branches }, &operands)
            }
        }
    }
}
