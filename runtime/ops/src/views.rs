//! Follows the axes of an array back through the equations that made it.

use ferrax_ir::primitives::Pointwise;
use ferrax_ir::{
    Array, Atom, Combine, Cx, Dim, Equation, Form, MAX_RANK, Program, Result, Shape, Type,
};

use crate::DotGeneral;

/// The name of an axis. One of size 1 has none.
pub type AxisName = Option<usize>;

/// An array with a name for each axis. It is broadcast along the names that it lacks.
#[derive(Clone, PartialEq)]
pub struct Named {
    pub atom: Atom,
    pub axes: Vec<AxisName>,
}

impl Named {
    /// A bit for each of its names.
    pub fn names(&self) -> u128 {
        self.axes.iter().flatten().map(|name| 1 << name).sum()
    }
}

/// The shape of an array whose axes are named `own`, along the axes `wanted`.
pub fn shape_of(ty: &Type, own: &[AxisName], wanted: &[AxisName]) -> Shape {
    let size = |name: &AxisName| {
        let axis = own.iter().position(|own| own.is_some() && own == name);
        axis.map_or(Dim::ONE, |axis| ty.shape[axis].clone())
    };
    wanted.iter().map(size).collect()
}

/// `x`, whose axes are named `own`, with the axes `wanted`.
pub fn arranged(cx: &Cx, x: &Array, own: &[AxisName], wanted: &[AxisName]) -> Result<Array> {
    let mut order: Vec<_> = (0..own.len()).collect();
    order.sort_by_key(|axis| wanted.iter().position(|name| *name == own[*axis]));
    cx.reshape(&cx.permute(x, order)?, shape_of(x.ty(), own, wanted))
}

fn long_sizes(ty: &Type) -> Vec<usize> {
    ty.shape.sizes().into_iter().filter(|size| *size != 1).collect()
}

/// A Program, with the position of the equation that makes each variable.
pub struct Makers<'a> {
    pub program: &'a Program,
    positions: Vec<Option<usize>>,
}

impl<'a> Makers<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut positions = vec![None; program.types.len()];
        for (position, equation) in program.equations.iter().enumerate() {
            equation.outputs.iter().for_each(|var| positions[var.index()] = Some(position));
        }
        Self { program, positions }
    }

    pub fn position(&self, atom: &Atom) -> Option<usize> {
        self.positions[atom.var()?.index()]
    }

    fn maker(&self, x: &Named) -> Option<&'a Equation> {
        self.position(&x.atom).map(|position| &self.program.equations[position])
    }

    pub fn ty<'b>(&'b self, x: &'b Named) -> &'b Type {
        self.program.type_of(&x.atom)
    }

    /// Names the axes of `atom`, and sees through any views to the array beneath them.
    pub fn named(&self, atom: &Atom, name: impl FnMut(usize) -> AxisName) -> Named {
        let mut x = self.shallow(atom, name);
        while let Some(beneath) = self.beneath(&x) {
            x = beneath;
        }
        x
    }

    /// Names the axes of `atom` itself.
    pub fn shallow(&self, atom: &Atom, mut name: impl FnMut(usize) -> AxisName) -> Named {
        let sizes = self.program.type_of(atom).shape.sizes();
        let axes = (0..sizes.len()).map(|axis| if sizes[axis] == 1 { None } else { name(axis) });
        Named { atom: atom.clone(), axes: axes.collect() }
    }

    fn beneath(&self, x: &Named) -> Option<Named> {
        let equation = self.maker(x)?;
        let input = equation.inputs.first()?;
        let (from, to) = (self.program.type_of(input), self.ty(x));

        let mut names = x.axes.iter().flatten().copied();
        Some(match equation.op.form() {
            Form::Transpose { permutation } => {
                self.shallow(input, |axis| x.axes[permutation.iter().position(|at| *at == axis)?])
            }
            Form::Reshape if long_sizes(from) == long_sizes(to) => {
                self.shallow(input, |_| names.next())
            }
            Form::Broadcast => self.shallow(input, |axis| x.axes[axis + to.rank() - from.rank()]),
            _ if equation.op.name() == "convert" && from.dtype == to.dtype => {
                self.shallow(input, |axis| x.axes[axis])
            }
            _ => return None,
        })
    }

    /// The operands of `x`, if the elementwise operation of this name made it.
    pub fn operands_of<const N: usize>(&self, x: &Named, name: &str) -> Option<[Named; N]> {
        let equation = self.maker(x).filter(|equation| equation.op.name() == name)?;
        let inputs: &[Atom; N] = equation.inputs[..].try_into().ok()?;
        Some(inputs.each_ref().map(|input| {
            let first = x.axes.len() - self.program.type_of(input).rank();
            self.named(input, |axis| x.axes[first + axis])
        }))
    }

    pub fn operands<const N: usize>(&self, x: &Named, op: &Pointwise) -> Option<[Named; N]> {
        self.operands_of(x, op.name)
    }

    /// What `test` makes of the two operands of `x`, in either order.
    pub fn either<T>(
        &self,
        x: &Named,
        op: &Pointwise,
        test: impl Fn(&Named, &Named) -> Option<T>,
    ) -> Option<T> {
        let [a, b] = self.operands(x, op)?;
        test(&a, &b).or_else(|| test(&b, &a))
    }

    /// What `x` is a reduction of, along one axis that is given this `name`.
    pub fn reduced(&self, x: &Named, by: Combine, name: usize) -> Option<Named> {
        let equation = self.maker(x).filter(|_| !x.axes.contains(&Some(name)))?;
        let Form::Reduce { axes: &[along], combine } = equation.op.form() else { return None };
        let mut axes = x.axes.clone();
        axes.insert(along, Some(name));
        (combine == by).then(|| self.named(&equation.inputs[0], |axis| axes[axis]))
    }

    /// The factors of `x`, if it is a product over one axis, which is given this `name`. They are
    /// left as they are, broadcasts and all.
    pub fn factors(&self, x: &Named, name: usize) -> Option<[Named; 2]> {
        let equation = self.maker(x)?;
        let numbers = &equation.op.downcast::<DotGeneral>()?.dimension_numbers;
        let mut rest = x.axes[numbers.batch[0].len()..].iter();
        let factors = [0, 1].map(|side| {
            let input = &equation.inputs[side];
            let mut axes = vec![Some(name); self.program.type_of(input).rank()];
            numbers.batch[side].iter().zip(&x.axes).for_each(|(axis, name)| axes[*axis] = *name);
            numbers
                .free(side, axes.len())
                .zip(&mut rest)
                .for_each(|(axis, name)| axes[axis] = *name);
            self.shallow(input, |axis| axes[axis])
        });
        let is_plain = self.ty(&factors[0]).dtype == self.ty(x).dtype
            && factors[0].axes.iter().filter(|axis| **axis == Some(name)).count() == 1;
        is_plain.then_some(factors)
    }

    /// For a product whose factor on `side` has these `axes`: the other factor and the result. That
    /// factor must have one free axis, which is given this `name`.
    pub fn partners(
        &self,
        equation: &Equation,
        side: usize,
        axes: &[AxisName],
        name: usize,
    ) -> Option<[Named; 2]> {
        let numbers = &equation.op.downcast::<DotGeneral>()?.dimension_numbers;
        let input = &equation.inputs[1 - side];
        let mut names = [axes.to_vec(), axes.to_vec()];
        names[1 - side] = vec![Some(name); self.program.type_of(input).rank()];
        for pairs in [&numbers.batch, &numbers.contracting] {
            pairs[side]
                .iter()
                .zip(&pairs[1 - side])
                .for_each(|(own, other)| names[1 - side][*other] = axes[*own]);
        }
        let mut all: Vec<_> = numbers.batch[side].iter().map(|axis| axes[*axis]).collect();
        for (side, names) in names.iter().enumerate() {
            all.extend(numbers.free(side, names.len()).map(|axis| names[axis]));
        }
        let other = self.shallow(input, |axis| names[1 - side][axis]);
        let result = self.shallow(&Atom::Var(equation.outputs[0]), |axis| all[axis]);
        let is_plain = self.ty(&other).dtype == self.ty(&result).dtype
            && other.axes.iter().filter(|axis| **axis == Some(name)).count() == 1;
        is_plain.then_some([other, result])
    }

    /// If `x` repeats each slice of an array along one axis: that array, the axis's name, and the
    /// number of copies.
    pub fn repeated(&self, x: &Named) -> Option<(Named, usize, usize)> {
        let equation = self.maker(x).filter(|x| matches!(x.op.form(), Form::Reshape))?;
        let input = &equation.inputs[0];
        let [from, to] = [self.program.type_of(input), self.ty(x)].map(long_sizes);
        let at = from.iter().zip(&to).position(|(from, to)| from != to)?;
        if from.get(at + 2..) != Some(&to[at + 1..]) {
            return None;
        }
        let mut names: Vec<_> = x.axes.iter().flatten().copied().collect();
        names.insert(at + 1, MAX_RANK);
        let (name, mut names) = (names[at], names.into_iter());
        let source = self.named(input, |_| names.next());
        (!source.axes.contains(&Some(MAX_RANK))).then_some((source, name, from[at + 1]))
    }

    /// `x` without its views.
    pub fn bare(&self, x: &Named) -> Named {
        self.named(&x.atom, |axis| x.axes[axis])
    }
}
