//! Captures equal copies of an array once.
//!
//! An array of another library is copied each time that a traced function uses it. As separate
//! inputs the copies would take memory, and would hide that operations on them are equal.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Closed, picked};
use crate::{Array, Atom, KeyBytes, Var};

impl Closed {
    pub(super) fn without_copies(self) -> Self {
        // Ordered, since comparing stops at the first difference while hashing would read all.
        let mut firsts = FxHashMap::<Box<KeyBytes>, BTreeMap<&[u8], Var>>::default();
        let mut originals = FxHashMap::default();
        for (array, var) in self.captured.iter().zip(&self.program.inputs) {
            // An array that others hold has its own identity. Numbers stay apart too, so that
            // editing one of them does not change the Program.
            if let Array::Value(value) = array
                && value.is_exclusive()
                && value.ty().rank() > 0
                && let Some(bytes) = value.as_bytes()
            {
                let key = KeyBytes::of((value.ty(), value.committed, value.ty().placement()));
                let alike = firsts.entry(Box::new(key));
                let first = *alike.or_default().entry(bytes).or_insert(*var);
                originals.extend((first != *var).then_some((*var, first)));
            }
        }
        if originals.is_empty() {
            return self;
        }
        let mut program = Arc::unwrap_or_clone(self.program);
        let operands = program.equations.iter_mut().flat_map(|equation| &mut equation.inputs);
        for atom in operands.chain(&mut program.outputs) {
            if let Some(first) = atom.var().and_then(|var| originals.get(&var)) {
                *atom = Atom::Var(*first);
            }
        }
        let kept: Vec<_> = program.inputs.iter().map(|var| !originals.contains_key(var)).collect();
        let captured = picked(&self.captured, &kept);
        Self { program: Arc::new(program.with_inputs(&kept)), captured }
    }
}
