//! Proves that a lane's results do not depend on which other lanes run with it, by value numbering.
//!
//! A mapped `while` goes on while *any* lane does, so it is followed twice for one lane. While that
//! lane votes to go on, nothing from other lanes may reach it. Once it does not, the body must leave
//! it as it is.
//!
//! ```text
//! while any(p):                     p is true:    x = f(x), and the row of another lane is not used
//!   y = select(p, x, x[first])  =>  p is false:   x = x, and p stays false
//!   x = select(p, f(y), x)
//!   p = and(p, g(x))
//! ```

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::axes::Lanes;
use crate::masked_updates::neutral;
use crate::{Atom, Combine, DType, Equation, Form, KeyBytes, Literal, Program, Type};

/// How an array depends on the block that it is computed in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dependence {
    None,
    /// The true array is the sum of all blocks'.
    Summand,
    /// It is true only if one of the block's lanes is in the mask, and then whichever lanes are with it.
    Vote {
        mask: usize,
        is_scalar: bool,
    },
    /// It counts the block's lanes.
    Position,
    Unknown,
}

/// Arrays with one number have the same elements in row-major order, in the lane that is followed.
#[derive(Clone, Copy)]
pub(super) struct Fact {
    number: usize,
    pub dependence: Dependence,
}

impl Fact {
    fn is_exact(&self) -> bool {
        self.dependence == Dependence::None
    }
}

const FALSE: usize = 0;
const TRUE: usize = 1;

pub(super) struct Prover {
    count: usize,
    numbers: FxHashMap<Box<KeyBytes>, usize>,
    /// For each number, whether all its elements are equal. It then stands for any shape.
    is_splat: Vec<bool>,
    zeros: Vec<usize>,
    /// For the result of a gather, its array and what says where it reads.
    gathered: FxHashMap<usize, (usize, Box<KeyBytes>)>,
    /// Masks, with the constant that each is taken to be.
    assumed: Vec<(usize, usize)>,
    /// The lane has voted to stop, so all that matters is what stays the same.
    is_idle: bool,
}

impl Prover {
    pub fn new() -> Self {
        Self {
            count: 0,
            numbers: FxHashMap::default(),
            is_splat: vec![true; 2],
            zeros: Vec::new(),
            gathered: FxHashMap::default(),
            assumed: Vec::new(),
            is_idle: false,
        }
    }

    /// Numbers every variable of the Program that some loops lie in, without looking into bodies.
    pub fn survey(&mut self, program: &Program) -> Vec<Fact> {
        let mut facts: Vec<_> = program.types.iter().map(|ty| self.fresh(ty)).collect();
        for equation in program.equations.iter().filter(|x| x.op.programs().is_empty()) {
            // Out here a reshape may move elements from one lane to another.
            if matches!(equation.op.form(), Form::Reshape) {
                let sizes = |ty: &Type| ty.shape.sizes().into_iter().filter(|size| *size != 1);
                let result = &program.types[equation.outputs[0].index()];
                if !sizes(program.type_of(&equation.inputs[0])).eq(sizes(result)) {
                    continue;
                }
            }
            let operands = self.read(&equation.inputs, &facts);
            for (at, var) in equation.outputs.iter().enumerate() {
                facts[var.index()].number = self.number(program, equation, &operands, at);
            }
        }
        facts
    }

    /// The outputs of `program`, if each can be put together from those of its blocks.
    pub fn prove(
        &mut self,
        program: &Program,
        lanes: &mut Lanes,
        count: usize,
        mut inputs: Vec<Fact>,
    ) -> Option<Vec<Fact>> {
        self.count = count;
        // Equal square arrays may have their lanes on different axes, and then differ in each lane.
        for (fact, var) in inputs.iter_mut().zip(&program.inputs) {
            let ty = &program.types[var.index()];
            let is_square = ty.shape.sizes().iter().filter(|size| **size == count).count() > 1;
            if is_square && !self.is_splat[fact.number] {
                fact.number = self.fresh(ty).number;
            }
        }
        let outputs = self.follow(program, lanes, inputs)?;
        outputs
            .iter()
            .all(|x| x.is_exact() || x.dependence == Dependence::Summand)
            .then_some(outputs)
    }

    fn fresh(&mut self, ty: &Type) -> Fact {
        self.is_splat.push(ty.elements() == 1);
        Fact { number: self.is_splat.len() - 1, dependence: Dependence::None }
    }

    fn intern(&mut self, key: KeyBytes, is_splat: bool) -> usize {
        *self.numbers.entry(Box::new(key)).or_insert_with(|| {
            self.is_splat.push(is_splat);
            self.is_splat.len() - 1
        })
    }

    fn constant(&mut self, literal: &Literal) -> usize {
        if literal.ty().dtype == DType::Bool {
            return usize::from(literal.number().is_nonzero());
        }
        let number = self.intern(KeyBytes::of((literal.ty().dtype, literal.bits())), true);
        if !literal.number().is_nonzero() && !self.zeros.contains(&number) {
            self.zeros.push(number);
        }
        number
    }

    fn read(&mut self, atoms: &[Atom], facts: &[Fact]) -> Vec<Fact> {
        let read = |atom: &Atom| match atom {
            Atom::Var(var) => facts[var.index()],
            Atom::Literal(x) => Fact { number: self.constant(x), dependence: Dependence::None },
        };
        atoms.iter().map(read).collect()
    }

    fn follow(
        &mut self,
        program: &Program,
        lanes: &mut Lanes,
        inputs: Vec<Fact>,
    ) -> Option<Vec<Fact>> {
        let mut facts =
            vec![Fact { number: 0, dependence: Dependence::Unknown }; program.types.len()];
        for (var, fact) in program.inputs.iter().zip(inputs) {
            facts[var.index()] = self.settled(fact, lanes.of_var(*var));
        }
        for (at, equation) in program.equations.iter().enumerate() {
            let operands = self.read(&equation.inputs, &facts);
            let results = match equation.op.programs().first() {
                Some(body) => {
                    body.with_room(|| self.control(equation, &mut lanes.bodies[at], operands))?
                }
                None => self.operation(program, at, lanes, &operands)?,
            };
            for (var, fact) in equation.outputs.iter().zip(results) {
                facts[var.index()] = self.settled(fact, lanes.of_var(*var));
            }
        }
        Some(self.read(&program.outputs, &facts))
    }

    fn settled(&self, fact: Fact, axis: Option<usize>) -> Fact {
        let known = self.assumed.iter().rfind(|x| axis.is_some() && x.0 == fact.number);
        known.map_or(fact, |known| Fact { number: known.1, ..fact })
    }

    /// Runs `follow` for a lane in which all the `masks` are `value`.
    fn assuming<T>(
        &mut self,
        masks: &[usize],
        value: usize,
        follow: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let (mark, was_idle) = (self.assumed.len(), self.is_idle);
        self.assumed.extend(masks.iter().filter(|mask| **mask > TRUE).map(|mask| (*mask, value)));
        self.is_idle |= value == FALSE;
        let result = follow(self);
        self.assumed.truncate(mark);
        self.is_idle = was_idle;
        result
    }

    /// The number of one result of an equation that works within each lane.
    fn number(
        &mut self,
        program: &Program,
        equation: &Equation,
        operands: &[Fact],
        result: usize,
    ) -> usize {
        let x: SmallVec<[_; 4]> = operands.iter().map(|fact| fact.number).collect();
        let ty = &program.types[equation.outputs[result].index()];
        let shapes: SmallVec<[_; 4]> =
            equation.inputs.iter().map(|x| &program.type_of(x).shape).collect();
        let is_whole = |at: usize| self.is_splat[x[at]] || *shapes[at] == ty.shape;
        let (op, form) = (&equation.op, equation.op.form());
        let places = |axes: &[usize], windows: &Type| {
            let first = x.len() - axes.len();
            KeyBytes::of((axes, &x[first..], &shapes[first..], shapes[0], &windows.shape))
        };
        match (&form, op.name(), &x[..]) {
            (Form::Opaque { .. }, ..) => self.fresh(ty).number,
            (Form::Barrier, ..) => x[result],
            (Form::Reshape, ..) => x[0],
            (
                Form::Broadcast | Form::Transpose { .. } | Form::Slice { .. } | Form::Gather { .. },
                ..,
            ) if self.is_splat[x[0]] => x[0],
            (Form::Broadcast, ..) if shapes[0].elements() == ty.shape.elements() => x[0],
            (_, "convert", _) if program.type_of(&equation.inputs[0]).dtype == ty.dtype => x[0],
            (_, "select", &[TRUE, x, _]) if is_whole(1) => x,
            (_, "select", &[FALSE, _, y]) if is_whole(2) => y,
            (_, "and", [FALSE, _] | [_, FALSE]) => FALSE,
            (_, "and", &[TRUE, y]) if is_whole(1) => y,
            (_, "and", &[x, TRUE]) if is_whole(0) => x,
            (_, "not", &[x @ (FALSE | TRUE)]) => TRUE - x,
            (Form::Iota { axis }, ..) if ty.shape[*axis] == ty.shape.elements() => {
                self.intern(KeyBytes::of((op.name(), ty.dtype, ty.elements())), false)
            }
            (Form::Elementwise(_), ..) if x.iter().all(|x| self.is_splat[*x]) => {
                self.intern(KeyBytes::of((op, &x, result)), true)
            }
            (Form::Elementwise(_), ..) if (0..x.len()).all(is_whole) => {
                self.intern(KeyBytes::of((op, &x, result)), false)
            }
            _ => {
                if let Form::Scatter { axes, combine } = form {
                    let updates = program.type_of(&equation.inputs[1]);
                    let changes_nothing = match neutral(combine, ty.dtype) {
                        Some(neutral) => self.constant(&neutral) == x[1],
                        None => {
                            combine != Some(Combine::Mul)
                                && self.gathered.get(&x[1]).is_some_and(|read| {
                                    read.0 == x[0] && *read.1 == places(axes, updates)
                                })
                        }
                    };
                    if changes_nothing {
                        return x[0];
                    }
                }
                let number =
                    self.intern(KeyBytes::of((op, &x, result, &shapes)), ty.elements() == 1);
                if let Form::Gather { axes } = form {
                    self.gathered.insert(number, (x[0], Box::new(places(axes, ty))));
                }
                number
            }
        }
    }

    fn operation(
        &mut self,
        program: &Program,
        at: usize,
        lanes: &mut Lanes,
        operands: &[Fact],
    ) -> Option<Vec<Fact>> {
        let equation = &program.equations[at];
        let (op, form) = (&equation.op, equation.op.form());
        if op.has_effects() || matches!(form, Form::Opaque { .. }) {
            return None;
        }
        if op.name() == "select" && !self.is_idle {
            lanes.decided[at] = (operands[0].number <= TRUE).then_some(operands[0].number == TRUE);
        }
        let has_lanes = equation.inputs.iter().any(|x| lanes.of(x).is_some());
        let result = |(number, var): (usize, &crate::Var)| {
            if matches!(form, Form::Barrier) {
                return operands[number];
            }
            let ty = &program.types[var.index()];
            if !has_lanes || lanes.of_var(*var).is_some() {
                let dependence = self.inherited(program, equation, lanes, operands);
                // Its indices may reach other lanes, of which the numbers say nothing.
                let is_indexed = matches!(form, Form::Gather { .. } | Form::Scatter { .. });
                if is_indexed && dependence == Dependence::Unknown {
                    return Fact { dependence, ..self.fresh(ty) };
                }
                return Fact {
                    number: self.number(program, equation, operands, number),
                    dependence,
                };
            }
            let dependence = match form {
                _ if !operands.iter().all(Fact::is_exact) => Dependence::Unknown,
                Form::Reduce { combine: Combine::Max, .. }
                    if ty.dtype == DType::Bool && ty.elements() == 1 =>
                {
                    let is_scalar = program.type_of(&equation.inputs[0]).elements() == self.count;
                    Dependence::Vote { mask: operands[0].number, is_scalar }
                }
                // Narrow floats would be rounded once for each block.
                Form::Reduce { combine: Combine::Add, .. } | Form::Matmul { .. }
                    if ty.dtype.bytes() >= 4 =>
                {
                    Dependence::Summand
                }
                _ => Dependence::Unknown,
            };
            Fact { dependence, ..self.fresh(ty) }
        };
        Some(equation.outputs.iter().enumerate().map(result).collect())
    }

    /// What the results of an equation that works within each lane get from its operands.
    fn inherited(
        &self,
        program: &Program,
        equation: &Equation,
        lanes: &Lanes,
        operands: &[Fact],
    ) -> Dependence {
        use Dependence::{Position, Summand, Unknown, Vote};
        let (form, var) = (equation.op.form(), equation.outputs[0]);
        let (ty, axis) = (&program.types[var.index()], lanes.of_var(var));
        let mut given: SmallVec<[_; 4]> = operands.iter().map(|x| x.dependence).collect();
        match form {
            Form::Iota { axis: own } if axis == Some(own) => {
                return if ty.shape[own] == ty.shape.elements() { Position } else { Unknown };
            }
            Form::Gather { axes } | Form::Scatter { axes, .. } => {
                if let Some(at) =
                    axes.iter().position(|x| Some(*x) == lanes.of(&equation.inputs[0]))
                {
                    let index = &mut given[operands.len() - axes.len() + at];
                    *index = if *index == Position { Dependence::None } else { Unknown };
                }
            }
            _ => {}
        }
        if given.iter().all(|x| *x == Dependence::None) {
            return Dependence::None;
        }
        let is_term = |x: &Fact| x.dependence == Summand || self.zeros.contains(&x.number);
        let is_linear = match (&form, equation.op.name(), &given[..]) {
            (Form::Reshape, ..) => return given[0],
            (_, "select", [Dependence::None, x, _]) if operands[0].number == TRUE => {
                return exact_or_unknown(*x);
            }
            (_, "select", [Dependence::None, _, y]) if operands[0].number == FALSE => {
                return exact_or_unknown(*y);
            }
            (_, "convert", [vote @ Vote { .. }])
            | (
                _,
                "and",
                [vote @ Vote { .. }, Dependence::None] | [Dependence::None, vote @ Vote { .. }],
            ) if axis.is_none() && ty.elements() == 1 => return *vote,
            (
                Form::Broadcast
                | Form::Transpose { .. }
                | Form::Slice { .. }
                | Form::Pad { .. }
                | Form::Concatenate { .. }
                | Form::Reduce { combine: Combine::Add, .. },
                ..,
            )
            | (_, "add" | "sub" | "neg", _) => operands.iter().all(is_term),
            (_, "convert", [Summand]) => program.type_of(&equation.inputs[0]).dtype == ty.dtype,
            (_, "mul", [Summand, Dependence::None] | [Dependence::None, Summand]) => true,
            (Form::Scatter { combine: Some(Combine::Add), .. }, ..) => {
                operands[..2].iter().all(is_term) && operands[2..].iter().all(Fact::is_exact)
            }
            _ => false,
        };
        if is_linear && axis.is_none() { Summand } else { Unknown }
    }

    fn control(
        &mut self,
        equation: &Equation,
        lanes: &mut [Lanes],
        operands: Vec<Fact>,
    ) -> Option<Vec<Fact>> {
        match equation.op.form() {
            Form::Scan { body, constants, carries, reverse, .. } => {
                self.scan(body, &mut lanes[0], constants..constants + carries, reverse, &operands)
            }
            Form::While { condition, body, constants } => {
                self.repeat([condition, body], lanes, constants, &operands)
            }
            Form::Cond { branches } => self.cond(&branches, lanes, &operands),
            _ => None,
        }
    }

    /// A loop's inputs at any iteration.
    fn anytime(&mut self, body: &Program, constants: usize, operands: &[Fact]) -> Vec<Fact> {
        let changing =
            body.inputs[constants..].iter().map(|var| self.fresh(&body.types[var.index()]));
        operands[..constants].iter().copied().chain(changing).collect()
    }

    /// A loop's final carries: those that its body leaves alone are as they were at the start.
    fn finally(
        &mut self,
        body: &Program,
        carried: std::ops::Range<usize>,
        [operands, inputs, outputs]: [&[Fact]; 3],
    ) -> Vec<Fact> {
        let last = |(at, output): (usize, &Fact)| match inputs[at].number == output.number {
            true => Fact { dependence: output.dependence, ..operands[at] },
            false => Fact {
                dependence: output.dependence,
                ..self.fresh(&body.types[body.inputs[at].index()])
            },
        };
        carried.zip(outputs).map(last).collect()
    }

    fn scan(
        &mut self,
        body: &Program,
        lanes: &mut Lanes,
        carried: std::ops::Range<usize>,
        reverse: bool,
        operands: &[Fact],
    ) -> Option<Vec<Fact>> {
        let mut inputs = self.anytime(body, carried.start, operands);
        inputs.iter_mut().zip(operands).for_each(|(input, x)| input.dependence = x.dependence);
        loop {
            let outputs = self.follow(body, lanes, inputs.clone())?;
            // A running total is reordered only in a backward pass, which adds up cotangents.
            let is_sum = |at: usize| reverse && self.zeros.contains(&operands[at].number);
            let differs = |(at, x): &(usize, &Fact)| inputs[*at].dependence != x.dependence;
            if !self.is_idle && carried.clone().zip(&outputs).any(|x| differs(&x)) {
                // A total that starts as zeros is tried as a summand, which it must then stay.
                let sums: Vec<_> =
                    carried.clone().zip(&outputs).filter(differs).map(|x| x.0).collect();
                if !sums.iter().all(|at| is_sum(*at) && inputs[*at].is_exact()) {
                    return None;
                }
                sums.into_iter().for_each(|at| inputs[at].dependence = Dependence::Summand);
                continue;
            }
            let mut results = self.finally(body, carried.clone(), [operands, &inputs, &outputs]);
            for output in &outputs[carried.len()..] {
                self.is_splat.push(false);
                let is_sum = output.dependence == Dependence::Summand;
                let dependence =
                    if is_sum { output.dependence } else { exact_or_unknown(output.dependence) };
                results.push(Fact { number: self.is_splat.len() - 1, dependence });
            }
            return Some(results);
        }
    }

    fn repeat(
        &mut self,
        [condition, body]: [&Program; 2],
        lanes: &mut [Lanes],
        constants: usize,
        operands: &[Fact],
    ) -> Option<Vec<Fact>> {
        let [tested, stepped] = lanes else { return None };
        let (inputs, carried) =
            (self.anytime(body, constants, operands), constants..operands.len());
        let all_exact = |facts: &[Fact]| facts.iter().all(Fact::is_exact);
        let verdict = self.follow(condition, tested, inputs.clone())?[0];
        let is_plain = |x: &Fact| x.is_exact() || x.dependence == Dependence::Position;
        let starts_exact =
            operands[..constants].iter().all(is_plain) && all_exact(&operands[constants..]);
        if !self.is_idle && !starts_exact {
            return None;
        }
        let (false, Dependence::Vote { mask, is_scalar }) = (self.is_idle, verdict.dependence)
        else {
            let outputs = self.follow(body, stepped, inputs.clone())?;
            let holds = self.is_idle || verdict.is_exact() && all_exact(&outputs);
            return holds.then(|| self.finally(body, carried, [operands, &inputs, &outputs]));
        };
        let mut vote = |this: &mut Self, carries: &[Fact]| {
            // These only probe, so they decide no `select`.
            let state = [&operands[..constants], carries].concat();
            match this.assuming(&[], FALSE, |this| this.follow(condition, tested, state))?[0]
                .dependence
            {
                Dependence::Vote { mask, .. } => Some(mask),
                _ => None,
            }
        };
        // Carries that hold the lanes' votes: they do so at the start, and by induction ever after.
        let first = vote(self, &operands[constants..])?;
        let has_lanes = |at: &usize| stepped.of_var(body.inputs[*at]).is_some();
        let is_vote = |at: &usize| {
            is_scalar
                && operands[*at].number == first
                && body.types[body.inputs[*at].index()].elements() == self.count
        };
        let mut copies: Vec<_> = carried.clone().filter(has_lanes).filter(is_vote).collect();
        loop {
            let masks: Vec<_> = copies.iter().map(|at| inputs[*at].number).chain([mask]).collect();
            let mut step = |this: &mut Self| {
                let outputs = this.follow(body, stepped, inputs.clone())?;
                Some((vote(this, &outputs)?, outputs))
            };
            let (next, active) =
                self.assuming(if is_scalar { &masks } else { &[] }, TRUE, &mut step)?;
            let (after, idle) = self.assuming(&masks, FALSE, &mut step)?;
            let before = copies.len();
            copies.retain(|at| {
                active[at - constants].number == next && idle[at - constants].number == FALSE
            });
            if copies.len() < before {
                continue;
            }
            if after != FALSE || !all_exact(&active) {
                return None;
            }
            let last = |(at, output): (usize, &Fact)| {
                let was = inputs[at].number;
                let stays = output.number == if masks.contains(&was) { FALSE } else { was };
                let dependence = if stays { Dependence::None } else { Dependence::Unknown };
                Fact { dependence, ..self.fresh(&body.types[body.inputs[at].index()]) }
            };
            return Some(carried.zip(&idle).map(last).collect());
        }
    }

    fn cond(
        &mut self,
        branches: &[&Program],
        lanes: &mut [Lanes],
        operands: &[Fact],
    ) -> Option<Vec<Fact>> {
        let mut follow = |this: &mut Self, at: usize| {
            this.follow(branches[at], &mut lanes[at], operands[1..].to_vec())
        };
        let outcomes = match operands[0].dependence {
            // A lane that has not voted for the second branch must not mind which one runs.
            Dependence::Vote { mask, is_scalar } if !self.is_idle && branches.len() == 2 => {
                let [a, b] = self
                    .assuming(&[mask], FALSE, |this| Some([follow(this, 0)?, follow(this, 1)?]))?;
                let masks = &[mask][..usize::from(is_scalar)];
                let both =
                    vec![follow(self, 0)?, self.assuming(masks, TRUE, |this| follow(this, 1))?];
                let agree = a.iter().zip(&b).all(|(a, b)| a.number == b.number);
                (agree && both.iter().flatten().all(Fact::is_exact)).then_some(both)?
            }
            _ if self.is_idle || operands[0].is_exact() => {
                (0..branches.len()).map(|at| follow(self, at)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        let merged = |(at, ty): (usize, &Type)| {
            let mut choices = outcomes.iter().map(|outputs| outputs[at]);
            let is_exact = choices.clone().all(|x| x.is_exact());
            let dependence = if is_exact { Dependence::None } else { Dependence::Unknown };
            let is_same = choices.all(|x| x.number == outcomes[0][at].number);
            Fact { dependence, ..if is_same { outcomes[0][at] } else { self.fresh(ty) } }
        };
        Some(branches[0].output_types().iter().enumerate().map(merged).collect())
    }
}

fn exact_or_unknown(dependence: Dependence) -> Dependence {
    if dependence == Dependence::None { dependence } else { Dependence::Unknown }
}
