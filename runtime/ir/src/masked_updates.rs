//! Moves a `select` between two updates of one array into the updates, so that they stay in place.
//! `vmap` makes such selects for a `while` loop or a `cond`.
//!
//! ```text
//! b = scatter(a, u, i)               v = select(p[i], u, a[i])
//! c = select(p, b, a)          =>    c = scatter(a, v, i)
//! ```

use rustc_hash::FxHashMap;

use crate::lanes::is_loop;
use crate::primitives::{AND, Broadcast, Gather, NOT, Scatter, Select};
use crate::sparse_sums::LEAST_SAVING;
use crate::{Atom, Combine, DType, Equation, Form, Kinds, Literal, Op, Program, Result, Site, Var};

/// An array of no more elements is selected whole, in a vector or two.
const TINY: usize = 16;

/// The update that leaves any element as it is, if there is one that is not the element itself.
pub(crate) fn neutral(combine: Option<Combine>, dtype: DType) -> Option<Literal> {
    Some(match combine? {
        Combine::Add if dtype.is(Kinds::FLOAT) => Literal::new(-0.0, dtype, false),
        Combine::Add => Literal::new(0, dtype, false),
        Combine::Mul if !dtype.is(Kinds::COMPLEX) => Literal::new(1, dtype, false),
        _ => return None,
    })
}

fn is_scatter(op: &Op) -> bool {
    matches!(op.form(), Form::Scatter { .. })
}

/// Applies `pass` to the bodies of what has both a loop and a scatter, since a pass over the array
/// in each iteration would be quadratic. `None` if there is no such thing.
pub(crate) fn in_updating_loops(
    program: &Program,
    pass: fn(&Program) -> Result<Program>,
) -> Result<Option<Program>> {
    let may_change = |x: &Equation| x.op.contains(is_loop) && x.op.contains(is_scatter);
    if !program.equations.iter().any(may_change) {
        return Ok(None);
    }
    let mut changed = program.clone();
    for equation in changed.equations.iter_mut().filter(|x| may_change(x)) {
        equation.op = equation.op.map_programs(pass)?;
    }
    Ok(Some(changed))
}

/// The result has dead code.
pub(crate) fn with_masked_updates(body: &Program) -> Result<Program> {
    let mut masker = Masker {
        program: body.clone(),
        uses: body.use_counts(),
        definers: vec![None; body.types.len()],
        origins: FxHashMap::default(),
    };
    // What stands for each variable, once a `select` has proved to be one of its operands.
    let mut names: Vec<_> = (0..body.types.len() as u32).map(Var).collect();
    let rename = |atoms: &mut [Atom], names: &[Var]| {
        atoms
            .iter_mut()
            .for_each(|x| *x = x.var().map_or(x.clone(), |x| Atom::Var(names[x.index()])))
    };
    for mut equation in std::mem::take(&mut masker.program.equations) {
        crate::stop::tick()?;
        rename(&mut equation.inputs, &names);
        if equation.op.contains(is_scatter) {
            equation.op = equation.op.map_programs(with_masked_updates)?;
        }
        if let Some(same) = masker.select(&equation)? {
            let result = equation.outputs[0].index();
            names[result] = same;
            masker.uses[same.index()] += masker.uses[result];
            continue;
        }
        let at = masker.program.equations.len();
        equation.outputs.iter().for_each(|var| masker.definers[var.index()] = Some(at));
        masker.program.equations.push(equation);
    }
    rename(&mut masker.program.outputs, &names);
    Ok(masker.program)
}

struct Masker {
    program: Program,
    uses: Vec<usize>,
    definers: Vec<Option<usize>>,
    /// For the result of a masked scatter, the plain one and its mask.
    origins: FxHashMap<Var, (Equation, Atom)>,
}

impl Masker {
    /// `var`, and then the array that each is a small update of, for as long as that is its only use.
    fn history(&self, var: Var) -> Vec<Var> {
        let earlier = |var: &Var| {
            let equation = &self.program.equations[self.definers[var.index()]?];
            let Form::Scatter { combine, .. } = equation.op.form() else { return None };
            let [array, updates] = [0, 1].map(|at| self.program.type_of(&equation.inputs[at]));
            let is_small =
                array.elements() > TINY && updates.elements() <= array.elements() / LEAST_SAVING;
            let can_mask = combine != Some(Combine::Mul) || neutral(combine, array.dtype).is_some();
            equation.inputs[0].var().filter(|_| is_small && can_mask && self.uses[var.index()] == 1)
        };
        std::iter::successors(Some(var), earlier).collect()
    }

    /// If `equation` is a `select` that can do without a pass over its arrays, what it gives.
    fn select(&mut self, equation: &Equation) -> Result<Option<Var>> {
        let (Some(_), [mask, Atom::Var(x), Atom::Var(y)]) =
            (equation.op.downcast::<Select>(), &equation.inputs[..])
        else {
            return Ok(None);
        };
        let ty = &self.program.types[equation.outputs[0].index()];
        let (mut taken, mut other) = (self.history(*x), self.history(*y));
        let is_whole = self.program.types[x.index()].matches(ty);
        if !is_whole || taken.last() != other.last() {
            return Ok(None);
        }
        let mut array = *x;
        while taken.last() == other.last()
            && let Some(common) = taken.pop()
        {
            (array, _) = (common, other.pop());
        }
        // Two readers become one chain of updates.
        self.uses[array.index()] -= 2;
        let site = &equation.site;
        let opposite = self.push((&NOT).into(), std::slice::from_ref(mask), site)?;
        for (updates, mask) in [(taken, mask), (other, &opposite)] {
            for var in updates.into_iter().rev() {
                let at = self.definers[var.index()].expect("the result of a scatter");
                let (scatter, mask) = match self.origins.remove(&var) {
                    Some((plain, own)) => {
                        (plain, self.push((&AND).into(), &[own, mask.clone()], site)?)
                    }
                    None => (self.program.equations[at].clone(), mask.clone()),
                };
                self.uses[array.index()] += 1;
                array = self.masked(&scatter, array, &mask)?;
                self.origins.insert(array, (scatter, mask));
            }
        }
        Ok(Some(array))
    }

    /// Applies `scatter` to `array`, where `mask` holds.
    fn masked(&mut self, scatter: &Equation, array: Var, mask: &Atom) -> Result<Var> {
        let Scatter { axes, combine, .. } = scatter.op.downcast().expect("a scatter");
        let (ty, site) = (self.program.types[array.index()].clone(), &scatter.site);
        let (updates, indices) = (&scatter.inputs[1], &scatter.inputs[2..]);
        let shape = &self.program.type_of(updates).shape;
        let window = axes.iter().map(|axis| shape[shape.len() - ty.rank() + axis].clone());
        let gather: Op = Gather { axes: axes.clone(), window: window.collect() }.into();
        let spread =
            self.push(Broadcast { shape: ty.shape }.into(), std::slice::from_ref(mask), site)?;
        let holds = self.push(gather.clone(), &[&[spread], indices].concat(), site)?;
        let otherwise = match neutral(*combine, ty.dtype) {
            Some(neutral) => Atom::Literal(neutral),
            None => self.push(gather, &[&[Atom::Var(array)], indices].concat(), site)?,
        };
        let updates = self.push(Select {}.into(), &[holds, updates.clone(), otherwise], site)?;
        let result =
            self.push(scatter.op.clone(), &[&[Atom::Var(array), updates], indices].concat(), site)?;
        Ok(result.var().expect("a result"))
    }

    fn push(&mut self, op: Op, operands: &[Atom], site: &Site) -> Result<Atom> {
        let result = self.program.push(op, operands.into(), site.clone())?[0];
        self.uses.push(0);
        self.definers.push(Some(self.program.equations.len() - 1));
        Ok(Atom::Var(result))
    }
}
