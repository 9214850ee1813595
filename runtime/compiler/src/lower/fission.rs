//! Loop fission: takes the thin matrix products that no later iteration waits for out of a scan, and
//! makes one large product of each. A recurrent layer's input projection and weight gradients are such.
//!
//! ```text
//! for t:                                p = xs @ w
//!   g = f(h, xs[t] @ w)                 for t:
//!   ys[t] = g @ v               =>        gs[t] = g = f(h, p[t])
//!   total += xs[t].T @ g                  h = g
//!   h = g                               ys = gs @ v;  total += xs.T @ gs
//! ```

use std::ops::Range;
use std::sync::Arc;

use ferrax_ir::primitives::{ADD, Reshape, Scan, Transpose};
use ferrax_ir::verify::PROGRAMS;
use ferrax_ir::{Atom, DType, Equation, Form, Op, Program, Result, Shape, Site, Target, Var};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// With this many rows or terms, a product already spends little of its time on reading its weights or
/// writing its result.
const THICK: usize = 128;
/// Products with smaller weights stay, so that their loop can be one kernel.
const LEAST_WEIGHTS: usize = 2048;
const LEAST_LENGTH: usize = 4;

/// What a variable of the body is, as far as it can be had outside the loop.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Other,
    /// A constant, or a view of one.
    Invariant,
    /// A slice of an operand, or a view of one.
    Sliced,
    /// A product of such a slice with an invariant, which is computed before the loop.
    Early,
    /// A product of anything else with an invariant, or a view of one.
    Late,
    /// Linear in products whose sum over all iterations is itself a product.
    Term,
    /// This carry plus such terms, which is used once.
    Total(usize),
}

fn is_rearrangement(op: &Op) -> bool {
    matches!(op.form(), Form::Reshape | Form::Transpose { .. })
}

fn roles(body: &Program, carried: &Range<usize>) -> Vec<Role> {
    let mut uses = vec![0usize; body.types.len()];
    let atoms = body.equations.iter().flat_map(|x| &x.inputs).chain(&body.outputs);
    atoms.filter_map(Atom::var).for_each(|var| uses[var.index()] += 1);
    let mut roles = vec![Role::Other; body.types.len()];
    for (at, var) in body.inputs.iter().enumerate() {
        roles[var.index()] = match at {
            _ if at < carried.start => Role::Invariant,
            _ if at >= carried.end => Role::Sliced,
            _ if uses[var.index()] == 1 => Role::Total(at - carried.start),
            _ => Role::Other,
        };
    }
    for Equation { op, inputs, outputs, .. } in &body.equations {
        let Some(operands) = inputs.iter().map(Atom::var).collect::<Option<SmallVec<[_; 2]>>>()
        else {
            continue;
        };
        let &[result] = &outputs[..] else { continue };
        let ty = |var: Var| &body.types[var.index()];
        let given: SmallVec<[Role; 2]> = operands.iter().map(|x| roles[x.index()]).collect();
        let is_sum = || *op == (&ADD).into() && ty(operands[0]).shape == ty(operands[1]).shape;
        roles[result.index()] = match (op.form(), &given[..]) {
            (Form::Slice { .. }, &[role @ (Role::Invariant | Role::Term)]) => role,
            (_, &[role @ (Role::Invariant | Role::Sliced | Role::Late | Role::Term)])
                if is_rearrangement(op) =>
            {
                role
            }
            (Form::Matmul { .. }, &[a, b])
                if ty(result).rank() == 2
                    && matches!(ty(operands[0]).dtype, DType::F32 | DType::F64) =>
            {
                let (left, n) = (ty(operands[0]).shape.sizes(), ty(result).shape.sizes()[1]);
                let (m, k) = (left[0], left[1]);
                let by = |varying| if varying == Role::Sliced { Role::Early } else { Role::Late };
                let (role, thin, weights) = match (a, b) {
                    (varying, Role::Invariant) => (by(varying), m, k * n),
                    (Role::Invariant, varying) => (by(varying), n, m * k),
                    _ => (Role::Term, k, m * n),
                };
                let varies = a != Role::Invariant || b != Role::Invariant;
                let pays = (1..THICK).contains(&thin) && weights >= LEAST_WEIGHTS;
                if varies && pays { role } else { Role::Other }
            }
            (_, [Role::Term, Role::Term]) if is_sum() => Role::Term,
            (_, &[total @ Role::Total(_), Role::Term] | &[Role::Term, total @ Role::Total(_)])
                if is_sum() && uses[result.index()] == 1 =>
            {
                total
            }
            _ => Role::Other,
        };
    }
    roles
}

/// Writes the Program around the loop. It numbers variables as the body does, where a constant stands
/// for itself, a carry for its first value, and a term or a total for its sum over all iterations.
struct Splitter<'a> {
    body: &'a Program,
    length: usize,
    roles: Vec<Role>,
    definitions: FxHashMap<Var, &'a Equation>,
    whole: Program,
    /// For a variable of the body, its values in all iterations.
    stacks: FxHashMap<Var, Var>,
    /// The variables that the loop now has to stack.
    kept: Vec<Var>,
}

impl Splitter<'_> {
    fn sizes(&self, x: Var) -> SmallVec<[usize; 6]> {
        self.whole.types[x.index()].shape.sizes()
    }

    fn push(&mut self, op: impl Into<Op>, inputs: &[Var], site: &Site) -> Result<Var> {
        let inputs = inputs.iter().copied().map(Atom::Var).collect();
        Ok(self.whole.push(op.into(), inputs, site.clone())?[0])
    }

    fn permute(&mut self, x: Var, permutation: &[usize], site: &Site) -> Result<Var> {
        self.push(Transpose { permutation: permutation.to_vec() }, &[x], site)
    }

    fn reshape(&mut self, x: Var, sizes: &[usize], site: &Site) -> Result<Var> {
        self.push(Reshape { shape: Shape::of(sizes) }, &[x], site)
    }

    fn new_stack(&mut self, x: Var) -> Var {
        let stack = self.whole.new_var(self.body.types[x.index()].stacked(&self.length.into()));
        self.stacks.insert(x, stack);
        stack
    }

    /// The rows of the matrix `x` from all iterations, or its columns as rows.
    fn rows(&mut self, x: Var, columns: bool, site: &Site) -> Result<Var> {
        let mut stack = self.stack(x)?;
        if columns {
            stack = self.permute(stack, &[0, 2, 1], site)?;
        }
        let sizes = self.sizes(stack);
        self.reshape(stack, &[sizes[0] * sizes[1], sizes[2]], site)
    }

    /// A product with an invariant for all iterations. If that is the left factor, the product is made
    /// transposed, so that each iteration's part still lies together. Returns whether it is.
    fn product(&mut self, Equation { op, inputs, site, .. }: &Equation) -> Result<(Var, bool)> {
        let [a, b] = factors(inputs);
        let is_transposed = self.roles[a.index()] == Role::Invariant;
        let (varying, weights) =
            if is_transposed { (b, self.permute(a, &[1, 0], site)?) } else { (a, b) };
        let rows = self.rows(varying, is_transposed, site)?;
        let product = self.push(op.clone(), &[rows, weights], site)?;
        let sizes = self.sizes(product);
        let sizes = [self.length, sizes[0] / self.length, sizes[1]];
        Ok((self.reshape(product, &sizes, site)?, is_transposed))
    }

    fn stack_product(&mut self, equation: &Equation) -> Result<Var> {
        let (mut stack, is_transposed) = self.product(equation)?;
        if is_transposed {
            stack = self.permute(stack, &[0, 2, 1], &equation.site)?;
        }
        self.stacks.insert(equation.outputs[0], stack);
        Ok(stack)
    }

    /// The values of `x` in all iterations. The loop stacks what lies beneath its views.
    fn stack(&mut self, mut x: Var) -> Result<Var> {
        let mut views = Vec::new();
        while !self.stacks.contains_key(&x)
            && let Some(&view) = self.definitions.get(&x).filter(|x| is_rearrangement(&x.op))
            && let Some(beneath) = view.inputs[0].var()
        {
            views.push(view);
            x = beneath;
        }
        // Transposition can write one sum of cotangents twice.
        let definition = |x| self.definitions.get(x).map(|x| (&x.op, &x.inputs, x.outputs.len()));
        let is_equal = |other| {
            definition(&x).is_some_and(|own| {
                own.2 == 1 && !own.0.has_effects() && definition(other) == Some(own)
            })
        };
        let x = self.kept.iter().find(|&other| is_equal(other)).copied().unwrap_or(x);
        let mut stack = self.stacks.get(&x).copied().unwrap_or_else(|| {
            self.kept.push(x);
            self.new_stack(x)
        });
        for Equation { op, outputs, site, .. } in views.into_iter().rev() {
            stack = if let Form::Transpose { permutation } = op.form() {
                let shifted = permutation.iter().map(|axis| axis + 1);
                self.permute(stack, &[0].into_iter().chain(shifted).collect::<Vec<_>>(), site)?
            } else {
                self.reshape(stack, &[&[self.length], &self.sizes(outputs[0])[..]].concat(), site)?
            };
        }
        Ok(stack)
    }

    fn sum_product(&mut self, equation: &Equation) -> Result<()> {
        let ([a, b], site) = (factors(&equation.inputs), &equation.site);
        let (columns, rows) = (self.rows(a, true, site)?, self.rows(b, false, site)?);
        let inputs = smallvec![Atom::Var(self.permute(columns, &[1, 0], site)?), Atom::Var(rows)];
        self.whole.equations.push(Equation { inputs, ..equation.clone() });
        Ok(())
    }
}

fn factors(inputs: &[Atom]) -> [Var; 2] {
    [0, 1].map(|side| inputs[side].var().expect("a matrix is no literal"))
}

/// Which variables the `outputs` and the effects need, if the inputs of what `is_cut` do not count.
fn needed<'a>(
    body: &Program,
    outputs: impl Iterator<Item = &'a Atom>,
    is_cut: impl Fn(&Equation) -> bool,
) -> Vec<bool> {
    let mut needed = vec![false; body.types.len()];
    outputs.filter_map(Atom::var).for_each(|var| needed[var.index()] = true);
    for equation in body.equations.iter().rev().filter(|equation| !is_cut(equation)) {
        if equation.op.has_effects() || equation.outputs.iter().any(|var| needed[var.index()]) {
            equation.inputs.iter().filter_map(Atom::var).for_each(|var| needed[var.index()] = true);
        }
    }
    needed
}

fn is_product(equation: &Equation) -> bool {
    matches!(equation.op.form(), Form::Matmul { .. })
}

/// Which outputs of the body are computed after the loop. None is whose product the loop needs anyway.
fn moved_outputs(body: &Program, roles: &[Role], carried: &Range<usize>) -> Vec<bool> {
    let is_movable = |(at, output): (usize, &Atom)| match output.var().map(|x| roles[x.index()]) {
        Some(Role::Total(carry)) => {
            carry == at && output.var() != Some(body.inputs[carried.start + at])
        }
        Some(Role::Late) => at >= carried.len(),
        _ => false,
    };
    let mut moved: Vec<bool> = body.outputs.iter().enumerate().map(is_movable).collect();
    let staying = body.outputs.iter().zip(&moved).filter(|output| !output.1);
    let mut is_held = needed(body, staying.map(|output| output.0), |_| false);
    is_held.iter_mut().zip(roles).for_each(|(is_held, role)| {
        *is_held &= matches!(role, Role::Late | Role::Term);
    });
    for equation in body.equations.iter().filter(|x| !is_product(x) && x.outputs.len() == 1) {
        let mut operands = equation.inputs.iter().filter_map(Atom::var);
        is_held[equation.outputs[0].index()] |= operands.any(|x| is_held[x.index()]);
    }
    for (moved, output) in moved.iter_mut().zip(&body.outputs) {
        *moved &= output.var().is_some_and(|x| !is_held[x.index()]);
    }
    moved
}

/// A Program with the scan's operands and results, or `None` if nothing is worth moving.
pub fn split_products(
    body: &Program,
    carried: Range<usize>,
    length: usize,
    reverse: bool,
    target: &Target,
) -> Result<Option<Program>> {
    // A checkpoint's barrier asks for less memory, and stacks take more.
    let has = |test: fn(&Equation) -> bool| body.equations.iter().any(test);
    if length < LEAST_LENGTH || !has(is_product) || has(|x| matches!(x.op.form(), Form::Barrier)) {
        return Ok(None);
    }
    let roles = roles(body, &carried);
    let role = |equation: &Equation| equation.outputs.first().map(|x| roles[x.index()]);
    let moved = moved_outputs(body, &roles, &carried);
    let early: Vec<&Equation> =
        body.equations.iter().filter(|x| role(x) == Some(Role::Early)).collect();
    if early.is_empty() && !moved.contains(&true) {
        return Ok(None);
    }

    let definitions = body.equations.iter().flat_map(|x| x.outputs.iter().map(move |&y| (y, x)));
    let mut whole = Program::default();
    (whole.types, whole.inputs) = (body.types.clone(), body.inputs[..carried.end].to_vec());
    let invariant = body.equations.iter().filter(|x| role(x) == Some(Role::Invariant));
    whole.equations.extend(invariant.cloned());
    let mut splitter = Splitter {
        body,
        length,
        roles: roles.clone(),
        definitions: definitions.collect(),
        whole,
        stacks: FxHashMap::default(),
        kept: Vec::new(),
    };
    for &x in &body.inputs[carried.end..] {
        let stack = splitter.new_stack(x);
        splitter.whole.inputs.push(stack);
    }
    let mut operands = splitter.whole.inputs.clone();
    for equation in &early {
        operands.push(splitter.stack_product(equation)?);
    }
    let place_of_loop = splitter.whole.equations.len();

    let outputs = |wanted: bool| {
        body.outputs.iter().zip(&moved).filter(move |x| *x.1 == wanted).map(|output| output.0)
    };
    let (mut results, mut rest) = (SmallVec::new(), Program::default());
    let mut replacements = vec![None; body.outputs.len()];
    for (at, output) in body.outputs.iter().enumerate().filter(|(at, _)| !moved[*at]) {
        let result = match at.checked_sub(carried.len()) {
            None => body.types[body.inputs[carried.start + at].index()].clone(),
            Some(_) => body.type_of(output).stacked(&length.into()),
        };
        let result = splitter.whole.new_var(result);
        if let Some(x) = output.var().filter(|_| at >= carried.len()) {
            splitter.stacks.entry(x).or_insert(result);
        }
        results.push(*replacements[at].insert(result));
    }
    let is_wanted = needed(body, outputs(true), is_product);
    for equation in &body.equations {
        match role(equation).filter(|_| is_wanted[equation.outputs[0].index()]) {
            Some(Role::Late) if is_product(equation) => _ = splitter.stack_product(equation)?,
            Some(Role::Term) if is_product(equation) => splitter.sum_product(equation)?,
            Some(Role::Term | Role::Total(_)) => splitter.whole.equations.push(equation.clone()),
            _ => {}
        }
    }
    for (at, (replacement, output)) in replacements.into_iter().zip(&body.outputs).enumerate() {
        let result = match (replacement, output.var()) {
            (Some(result), _) => Atom::Var(result),
            (None, Some(x)) if at >= carried.len() => Atom::Var(splitter.stack(x)?),
            (None, _) => output.clone(),
        };
        splitter.whole.outputs.push(result);
    }

    let Splitter { mut whole, stacks, kept, .. } = splitter;
    let bytes = |x: &Var| body.types[x.index()].bytes();
    let stacked = body.outputs[carried.len()..].iter().map(|x| body.type_of(x).bytes());
    let held: usize = body.inputs[carried.end..].iter().map(bytes).chain(stacked).sum();
    let added: usize = early.iter().map(|x| &x.outputs[0]).chain(&kept).map(bytes).sum();
    if added > held.max(4 * target.working_bytes / length) {
        return Ok(None);
    }

    let mut stays = vec![true; operands.len()];
    stays[carried.clone()].iter_mut().zip(&moved).for_each(|(stays, moved)| *stays = !moved);
    (rest.types, rest.inputs) = (body.types.clone(), body.inputs.clone());
    rest.inputs.extend(early.iter().map(|equation| equation.outputs[0]));
    rest.equations.extend(body.equations.iter().filter(|x| role(x) != Some(Role::Early)).cloned());
    rest.outputs = outputs(false).cloned().chain(kept.iter().copied().map(Atom::Var)).collect();
    results.extend(kept.iter().map(|x| stacks[x]));
    let rest = rest.pruned(&vec![true; rest.outputs.len()]).with_inputs(&stays);
    let scan = Scan {
        body: Arc::new(rest),
        constants: carried.start,
        carries: moved[..carried.len()].iter().filter(|&&moved| !moved).count(),
        length: length.into(),
        reverse,
    };
    let inputs = operands.iter().zip(stays).filter(|x| x.1).map(|x| Atom::Var(*x.0)).collect();
    let site = Site::default();
    whole
        .equations
        .insert(place_of_loop, Equation { op: scan.into(), inputs, outputs: results, site });
    PROGRAMS.after("loop fission", &whole, Program::verify);
    Ok(Some(whole))
}
