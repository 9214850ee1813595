//! The small arrays of a Program that need no feed, such as the positions in `x[:, [2, 0]]`.

use std::collections::HashMap;

use ferrax_ir::host::Host;
use ferrax_ir::{Array, Atom, DType, Equation, Program, Value, Var};
use ferrax_runtime::{EAGER, Runtime};

/// A file may ask for any amount of work, so both the arrays and their chains are bounded.
const LARGEST: usize = 1 << 20;
const DEEPEST: usize = 64;

pub struct Constants<'a> {
    program: &'a Program,
    definitions: HashMap<Var, &'a Equation>,
    known: HashMap<Var, Option<Array>>,
}

impl<'a> Constants<'a> {
    /// `captured` are the leading inputs.
    pub fn new(program: &'a Program, captured: &[Array]) -> Self {
        let outputs =
            |equation: &'a Equation| equation.outputs.iter().map(move |var| (*var, equation));
        let concrete = |array: &Array| matches!(array, Array::Value(_)).then(|| array.clone());
        Self {
            program,
            definitions: program.equations.iter().flat_map(outputs).collect(),
            known: program.inputs.iter().copied().zip(captured.iter().map(concrete)).collect(),
        }
    }

    fn array(&mut self, atom: &Atom, depth: usize) -> Option<Array> {
        self.program.type_of(atom).shape.elements().fixed().filter(|size| *size <= LARGEST)?;
        let var = match atom {
            Atom::Literal(literal) => return Some(Array::Literal(literal.clone())),
            Atom::Var(var) => *var,
        };
        if !self.known.contains_key(&var) {
            let computed = self.compute(var, depth);
            self.known.insert(var, computed);
        }
        self.known[&var].clone()
    }

    fn compute(&mut self, var: Var, depth: usize) -> Option<Array> {
        let Equation { op, inputs, outputs, .. } = *self.definitions.get(&var)?;
        let runs_code = op.holds_code() || !op.programs().is_empty();
        if depth == DEEPEST || runs_code || op.has_named_size() {
            return None;
        }
        let operands = inputs.iter().map(|atom| self.array(atom, depth + 1));
        let results = EAGER.bind_all(op.clone(), &operands.collect::<Option<Vec<_>>>()?).ok()?;
        results.into_iter().nth(outputs.iter().position(|own| *own == var)?)
    }

    /// The elements of an array of indices, if they can be known.
    pub fn indices(&mut self, atom: &Atom) -> Option<Vec<i64>> {
        let wide = EAGER.convert(&self.array(atom, 0)?, DType::I64, false);
        let dense: Value = wide.and_then(|wide| Runtime.dense(wide.into_value()?)).ok()?;
        Some(dense.as_bytes()?.as_chunks().0.iter().map(|x| i64::from_ne_bytes(*x)).collect())
    }
}
