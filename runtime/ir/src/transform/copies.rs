//! Captures equal copies of an array once.
//!
//! An array of another library is copied each time that a traced function uses it. As separate
//! inputs the copies would take memory, and would hide that operations on them are equal. Nor should each
//! trace of a function keep a copy of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use super::{Closed, picked};
use crate::{Array, Atom, KeyBytes, Value, Var};

/// A smaller array takes less memory than the trace that holds it.
const LEAST_SHARED_BYTES: usize = 4 << 10;
const MOST_RECENT: usize = 32;

/// The copies that the latest traces made. Each list belongs to its Program, and while it lasts no
/// run can overwrite them.
static RECENT: Mutex<VecDeque<Weak<Vec<Value>>>> = Mutex::new(VecDeque::new());

fn is_alike(a: &Value, b: &Value) -> bool {
    (a.ty(), a.committed, a.ty().placement()) == (b.ty(), b.committed, b.ty().placement())
}

impl Closed {
    /// Takes an earlier trace's copy of an array in place of a new one, if all their bytes are equal.
    pub(super) fn with_earlier_copies(mut self) -> Self {
        let is_copy = |x: &Value| {
            x.is_exclusive() && x.as_bytes().is_some_and(|x| x.len() >= LEAST_SHARED_BYTES)
        };
        let values = self.captured.iter_mut().filter_map(|array| match array {
            Array::Value(value) if is_copy(value) => Some(value),
            _ => None,
        });
        let mut values = values.peekable();
        // Waiting for the lock could hang a forked child.
        let Some(Ok(mut recent)) = values.peek().map(|_| RECENT.try_lock()) else { return self };
        recent.retain(|list| list.strong_count() > 0);
        let earlier: Vec<_> = recent.iter().filter_map(Weak::upgrade).collect();
        let (mut kept, mut is_needed) = (Vec::new(), false);
        for value in values {
            let mut known = earlier.iter().flat_map(|list| list.iter());
            match known.find(|x| is_alike(x, value) && x.as_bytes() == value.as_bytes()) {
                Some(known) => *value = known.clone(),
                None => is_needed = true,
            }
            kept.push(value.clone());
        }
        if is_needed && let Ok(list) = self.program.derived("copies", || Ok(kept), |_| true) {
            recent.push_front(Arc::downgrade(&list));
            recent.truncate(MOST_RECENT);
        }
        self
    }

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
