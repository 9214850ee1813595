//! A Program: a straight line of equations in single-assignment form.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::memo::Memo;
use crate::placement::{place_results, uses_placements};
use crate::stack::{check_depth, with_room};
use crate::{Literal, Op, Result, Type};

/// A piece of the user's code.
pub trait Source: Send + Sync {
    /// `file:line` of a position in it. Finding that can be slow, so it waits for a message.
    fn locate(&self, position: u32) -> String;

    /// The expression at a position, if its text is known.
    fn quote(&self, _position: u32) -> Option<String> {
        None
    }
}

/// The part that an operation plays in a derivative. The default is the user's own computation.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Pass {
    /// The primitive whose derivative it helps to compute.
    pub derivative_of: Option<&'static str>,
    pub backward: bool,
}

/// The place in the user's code that an operation came from, if known.
#[derive(Clone, Default)]
pub struct Site(pub Option<(Arc<dyn Source>, u32)>, pub Pass);

impl Site {
    pub const NONE: Self = Self(None, Pass { derivative_of: None, backward: false });

    /// Library functions are traced with no site, and take that of each call.
    pub fn or(&self, caller: &Self) -> Self {
        let pass = Pass {
            derivative_of: caller.1.derivative_of.or(self.1.derivative_of),
            backward: caller.1.backward || self.1.backward,
        };
        Self(self.0.as_ref().or(caller.0.as_ref()).cloned(), pass)
    }
}

/// Prints as the prefix of a message.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(source, position)| write!(f, "{}: ", source.locate(*position)))
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An index into [`Program::types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

impl Var {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    Var(Var),
    Literal(Literal),
}

impl Atom {
    pub fn var(&self) -> Option<Var> {
        match self {
            Self::Var(var) => Some(*var),
            Self::Literal(_) => None,
        }
    }
}

#[derive(Clone)]
pub struct Equation {
    pub op: Op,
    pub inputs: SmallVec<[Atom; 2]>,
    pub outputs: SmallVec<[Var; 2]>,
    pub site: Site,
}

/// Closed: whatever a function captured has become an input.
#[derive(Clone, Default)]
pub struct Program {
    pub types: Vec<Type>,
    pub inputs: Vec<Var>,
    pub equations: Vec<Equation>,
    /// May repeat, and may be inputs or literals.
    pub outputs: Vec<Atom>,
    pub(crate) memo: Memo,
}

impl Program {
    pub fn type_of<'a>(&'a self, atom: &'a Atom) -> &'a Type {
        match atom {
            Atom::Var(var) => &self.types[var.index()],
            Atom::Literal(literal) => literal.ty(),
        }
    }

    pub fn input_types(&self) -> Vec<Type> {
        self.inputs.iter().map(|var| self.types[var.index()].clone()).collect()
    }

    pub fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|atom| self.type_of(atom).clone()).collect()
    }

    pub fn has_effects(&self) -> bool {
        with_room(0, || self.equations.iter().any(|equation| equation.op.has_effects()))
    }

    pub fn new_var(&mut self, ty: Type) -> Var {
        self.types.push(ty);
        Var(self.types.len() as u32 - 1)
    }

    pub fn add_input(&mut self, ty: Type) -> Var {
        let var = self.new_var(ty);
        self.inputs.push(var);
        var
    }

    /// Appends an equation after checking its operands, and returns its results.
    pub fn push(
        &mut self,
        op: Op,
        inputs: SmallVec<[Atom; 2]>,
        site: Site,
    ) -> Result<SmallVec<[Var; 2]>> {
        check_depth(op.depth())?;
        let operands: SmallVec<[&Type; 3]> = inputs.iter().map(|atom| self.type_of(atom)).collect();
        let mut results = op.result_types(&operands)?;
        if uses_placements() {
            place_results(&op, &operands, &mut results, &mut Vec::new())?;
        }
        drop(operands);
        let outputs: SmallVec<[Var; 2]> = results.into_iter().map(|ty| self.new_var(ty)).collect();
        self.equations.push(Equation { op, inputs, outputs: outputs.clone(), site });
        Ok(outputs)
    }

    /// Gives each equation in turn to `step`, with its operands, and returns the outputs. A `T` is
    /// let go after its last use.
    pub fn interpret<T: Clone>(
        &self,
        arguments: Vec<T>,
        constant: impl Fn(&Literal) -> Result<T>,
        mut step: impl FnMut(&Equation, Vec<T>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut last_use = vec![0; self.types.len()];
        let uses = self.equations.iter().map(|equation| &equation.inputs[..]);
        for (position, atoms) in uses.chain([&self.outputs[..]]).enumerate() {
            atoms.iter().filter_map(Atom::var).for_each(|var| last_use[var.index()] = position);
        }
        let read = |atoms: &[Atom], held: &[Option<T>]| -> Result<Vec<T>> {
            let each = |atom: &Atom| match atom {
                Atom::Var(var) => Ok(held[var.index()].clone().expect("defined before its use")),
                Atom::Literal(literal) => constant(literal),
            };
            atoms.iter().map(each).collect()
        };
        let mut held = vec![None; self.types.len()];
        self.inputs.iter().zip(arguments).for_each(|(var, x)| held[var.index()] = Some(x));
        for (position, equation) in self.equations.iter().enumerate() {
            crate::stop::tick()?;
            let results = step(equation, read(&equation.inputs, &held)?)?;
            equation.outputs.iter().zip(results).for_each(|(var, x)| held[var.index()] = Some(x));
            for var in equation.inputs.iter().filter_map(Atom::var) {
                if last_use[var.index()] == position {
                    held[var.index()] = None;
                }
            }
        }
        read(&self.outputs, &held)
    }
}
