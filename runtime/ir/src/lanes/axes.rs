//! Finds which axes of a Program's arrays run along each other, by unification. One such class is
//! then taken as the lanes.
//!
//! ```text
//! b: f32[100,3] = mul(a: f32[100,3], w: f32[3])       {a.0, b.0, c.0, d.0}
//! c: f32[100,2] = slice(b)                       =>   {a.1, w.0, b.1}, which the slice mixes
//! d: f32[200] = reshape(c)                            {c.1}, which the reshape mixes
//! ```
//!
//! Axes of a class may differ in size, as `d.0` does. Each is cut into as many equal runs as there
//! are lanes.

use smallvec::{SmallVec, smallvec};

use crate::{Atom, Equation, Form, MatrixRoutine, Program, Shape, Type, Var};

/// Where the lanes lie in each variable of a Program.
pub(super) struct Lanes {
    axes: Vec<Option<usize>>,
    /// For each equation, those of its bodies.
    pub bodies: Vec<Vec<Lanes>>,
    /// For each `select`, its condition, where that is known in a block of one lane.
    pub decided: Vec<Option<bool>>,
}

impl Lanes {
    pub fn of(&self, atom: &Atom) -> Option<usize> {
        self.axes[atom.var()?.index()]
    }

    pub fn of_var(&self, var: Var) -> Option<usize> {
        self.axes[var.index()]
    }
}

/// The shape of `to` lanes of an array that has `from` along `axis`.
pub(super) fn narrowed(shape: &Shape, axis: usize, from: usize, to: usize) -> Shape {
    shape.replaced(axis, (shape.sizes()[axis] / from * to).into())
}

/// An axis of an equation's operand or, after those, of its result.
type Place = (usize, usize);
type Group = SmallVec<[Place; 4]>;

/// The sets of axes along which an equation can be cut. One with no result is reduced.
fn groups(equation: &Equation, types: &[&Type]) -> Vec<Group> {
    let sizes: SmallVec<[_; 4]> = types.iter().map(|ty| ty.shape.sizes()).collect();
    let (out, slots) = (equation.inputs.len(), 0..types.len());
    let Some(rank) = sizes.get(out).map(SmallVec::len) else { return Vec::new() };
    let aligned = |axis: usize| -> Group {
        let place = |slot: usize| Some((slot, (axis + sizes[slot].len()).checked_sub(rank)?));
        slots.clone().filter_map(place).collect()
    };
    let all_but = |skipped: &dyn Fn(usize) -> bool| {
        (0..rank).filter(|axis| !skipped(*axis)).map(aligned).collect()
    };
    let reduced = |axes: &[usize]| {
        let kept = (0..sizes[0].len()).filter(|axis| !axes.contains(axis)).zip(0..);
        let kept = kept.map(|(from, to)| smallvec![(0, from), (out, to)]);
        kept.chain(axes.iter().map(|&axis| smallvec![(0, axis)])).collect()
    };
    // `windows` is a gather's result or a scatter's updates, and `arrays` are what they lie in.
    let indexed = |axes: &[usize], windows: usize, arrays: &[usize]| {
        let (first, leading) = (out - axes.len(), sizes[windows].len() - sizes[0].len());
        let position = |axis| (first..out).chain([windows]).map(|slot| (slot, axis)).collect();
        let mut groups: Vec<Group> = (0..leading).map(position).collect();
        for (axis, &size) in sizes[0].iter().enumerate() {
            let mut own = arrays.iter().map(|&slot| (slot, axis));
            let Some(index) = axes.iter().position(|x| *x == axis).map(|at| first + at) else {
                groups.push(own.chain([(windows, leading + axis)]).collect());
                continue;
            };
            let (count, is_thin) = (types[index].elements(), sizes[windows][leading + axis] == 1);
            // Likely an iota, by which each lane reaches its own part. The proof makes sure.
            let along = sizes[index].iter().position(|x| *x == size && count == size);
            match along {
                Some(along) if is_thin && axes.len() > 1 => groups[along].extend(own),
                _ if is_thin && count == 1 && windows == out => {
                    groups.push(own.next().into_iter().collect())
                }
                _ => {}
            }
        }
        groups
    };
    match equation.op.form() {
        Form::Elementwise(_) | Form::Broadcast | Form::Iota { .. } => all_but(&|_| false),
        Form::Slice { steps, .. } | Form::Pad { steps, .. } => {
            all_but(&|axis| sizes[0][axis] != sizes[out][axis] || steps[axis] != 1)
        }
        Form::Concatenate { axis } | Form::Cumulative { axis, .. } | Form::Sort { axis, .. } => {
            all_but(&|other| other == axis)
        }
        Form::Transpose { permutation } => {
            permutation.iter().zip(0..).map(|(&from, to)| smallvec![(0, from), (out, to)]).collect()
        }
        Form::Reshape => {
            let before = |slot: usize, axis: usize| sizes[slot][..axis].iter().product::<usize>();
            let partner = |from: usize| {
                let to = (0..rank).rfind(|&to| before(out, to) == before(0, from))?;
                Some(smallvec![(0, from), (out, to)])
            };
            (0..sizes[0].len()).filter(|&from| sizes[0][from] > 1).filter_map(partner).collect()
        }
        Form::Reduce { axes, .. } => reduced(axes),
        Form::ArgReduce { axis, .. } => reduced(&[axis]),
        Form::Matmul { .. } => {
            let (row, column) = (rank - 2, rank - 1);
            let own = [[(0, row), (2, row)], [(1, column), (2, column)], [(0, column), (1, row)]];
            (0..row).map(aligned).chain(own.map(Group::from_iter)).collect()
        }
        Form::Gather { axes } => indexed(axes, out, &[0]),
        Form::Scatter { axes, .. } => indexed(axes, 1, &[0, out]),
        Form::Barrier => (0..out)
            .flat_map(|at| (0..sizes[at].len()).map(move |x| smallvec![(at, x), (out + at, x)]))
            .collect(),
        _ => {
            let Some(routine) = equation.op.matrix_routine() else { return Vec::new() };
            let stack = sizes[0].len() - if routine == MatrixRoutine::RowOrder { 1 } else { 2 };
            (0..stack).map(|axis| slots.clone().map(|slot| (slot, axis)).collect()).collect()
        }
    }
}

/// The numbers of a Program's axes.
struct Numbering {
    /// That of each variable's first axis.
    first: Vec<usize>,
    /// For each equation, the axes that it cannot be cut along.
    mixed: Vec<SmallVec<[usize; 2]>>,
    bodies: Vec<Vec<Numbering>>,
}

/// A union-find forest over all axes, those in bodies included.
#[derive(Default)]
struct Forest {
    parents: Vec<usize>,
    /// At a root, the greatest common divisor of the class's sizes.
    counts: Vec<usize>,
}

impl Forest {
    fn root(&mut self, mut axis: usize) -> usize {
        while self.parents[axis] != axis {
            self.parents[axis] = self.parents[self.parents[axis]];
            axis = self.parents[axis];
        }
        axis
    }

    fn unite(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        let (mut x, mut y) = (self.counts[a], self.counts[b]);
        while y > 0 {
            (x, y) = (y, x % y);
        }
        (self.parents[b], self.counts[a]) = (a, x);
    }

    fn number(&mut self, program: &Program) -> Numbering {
        let mut own = Numbering { first: Vec::new(), mixed: Vec::new(), bodies: Vec::new() };
        for ty in &program.types {
            own.first.push(self.counts.len());
            self.counts.extend(ty.shape.sizes());
        }
        self.parents.extend(self.parents.len()..self.counts.len());
        for equation in &program.equations {
            let results = equation.outputs.iter().map(|var| Atom::Var(*var));
            let atoms: SmallVec<[_; 4]> = equation.inputs.iter().cloned().chain(results).collect();
            let types: SmallVec<[_; 4]> = atoms.iter().map(|x| program.type_of(x)).collect();
            let number = |(slot, axis): Place| {
                let var = atoms[slot].var().filter(|_| types[slot].shape.sizes()[axis] != 1)?;
                Some(own.first[var.index()] + axis)
            };
            let programs = equation.op.programs();
            let bodies: Vec<_> = programs.iter().map(|x| x.with_room(|| self.number(x))).collect();
            let mut is_cut: SmallVec<[u64; 4]> = smallvec![0; atoms.len()];
            for group in groups(equation, &types) {
                group.iter().for_each(|&(slot, axis)| is_cut[slot] |= 1 << axis);
                let mut members = group.into_iter().filter_map(number);
                members
                    .next()
                    .into_iter()
                    .for_each(|a| members.by_ref().for_each(|b| self.unite(a, b)));
            }
            for (slot, body, atom) in passages(equation) {
                let rank = programs[body].type_of(&atom).rank();
                let skipped = types[slot].rank() - rank;
                for axis in 0..rank {
                    is_cut[slot] |= 1 << (skipped + axis);
                    if let (Some(a), Some(var)) = (number((slot, skipped + axis)), atom.var()) {
                        self.unite(a, bodies[body].first[var.index()] + axis);
                    }
                }
            }
            let places =
                (0..atoms.len()).flat_map(|at| (0..types[at].rank()).map(move |x| (at, x)));
            let mixed = places.filter(|&(slot, axis)| is_cut[slot] >> axis & 1 == 0);
            own.mixed.push(mixed.filter_map(number).collect());
            own.bodies.push(bodies);
        }
        own
    }

    /// `None` if an equation moves elements along the class.
    fn lanes(&mut self, program: &Program, own: &Numbering, class: usize) -> Option<Lanes> {
        let mut axes = Vec::new();
        for (ty, first) in program.types.iter().zip(&own.first) {
            let mut found = (0..ty.rank()).filter(|axis| self.root(first + axis) == class);
            axes.push(found.next());
            if found.next().is_some() {
                return None;
            }
        }
        let mut bodies = Vec::new();
        for (at, equation) in program.equations.iter().enumerate() {
            let is_mixed = own.mixed[at].iter().any(|axis| self.root(*axis) == class);
            // With its lanes last, an array whose axis holds more than those is no view to index.
            let is_merged =
                matches!(equation.op.form(), Form::Gather { .. } | Form::Scatter { .. })
                    && equation.inputs[0].var().is_some_and(|var| {
                        let sizes = program.types[var.index()].shape.sizes();
                        axes[var.index()].is_some_and(|axis| sizes[axis] != self.counts[class])
                    });
            if is_mixed || is_merged {
                return None;
            }
            let inner = equation.op.programs().into_iter().zip(&own.bodies[at]);
            bodies.push(
                inner
                    .map(|(x, own)| x.with_room(|| self.lanes(x, own, class)))
                    .collect::<Option<_>>()?,
            );
        }
        Some(Lanes { axes, decided: vec![None; bodies.len()], bodies })
    }
}

/// Each operand or result of a loop or a branch, with a body and what stands for it there.
fn passages(equation: &Equation) -> Vec<(usize, usize, Atom)> {
    let out = equation.inputs.len();
    let (first, carried) = match equation.op.form() {
        Form::Scan { constants, carries, .. } => (0, constants..constants + carries),
        Form::While { constants, .. } => (0, constants..out),
        _ => (1, 0..0),
    };
    let mut passages = Vec::new();
    for (number, body) in equation.op.programs().into_iter().enumerate() {
        let inputs = || body.inputs.iter().map(|var| Atom::Var(*var));
        let mut add = |from: usize, atoms: &mut dyn Iterator<Item = Atom>| {
            passages.extend((from..).zip(atoms).map(|(slot, atom)| (slot, number, atom)))
        };
        add(first, &mut inputs());
        if number > 0 || !matches!(equation.op.form(), Form::While { .. }) {
            add(out, &mut body.outputs.iter().cloned());
            add(out, &mut inputs().take(carried.end).skip(carried.start));
        }
    }
    passages
}

/// The classes of a Program's axes.
pub(super) struct Classes<'a> {
    program: &'a Program,
    forest: Forest,
    numbering: Numbering,
}

impl<'a> Classes<'a> {
    pub fn of(program: &'a Program) -> Self {
        let mut forest = Forest::default();
        Self { program, numbering: forest.number(program), forest }
    }

    /// Takes the class of one axis as the lanes, and counts them. `None` unless there are
    /// several, which only reductions bring together.
    pub fn lanes(&mut self, var: Var, axis: usize) -> Option<(usize, Lanes)> {
        let class = self.forest.root(self.numbering.first[var.index()] + axis);
        let count = self.forest.counts[class];
        (count > 1).then_some(())?;
        Some((count, self.forest.lanes(self.program, &self.numbering, class)?))
    }
}
