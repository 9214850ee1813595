//! Sorting a call's arguments into static values and dynamic leaves.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::statics::same;
use crate::error::Outcome;
use crate::tree::{Objects, PytreeKind, PytreeNode, Structure};

/// Which arguments are static. A negative position counts from the last one passed.
pub struct Statics {
    pub positions: Vec<isize>,
    pub names: Vec<Py<PyString>>,
}

/// All that a trace depends on besides the leaves' types and the options.
#[derive(Default)]
pub struct Signature {
    /// A tuple of the dynamic arguments: those passed by position, then by name.
    pub tree: Structure,
    /// Those passed by position, then by name.
    pub static_values: Vec<Py<PyAny>>,
    pub static_positions: Vec<usize>,
    pub static_names: Vec<Py<PyAny>>,
    pub dynamic_names: Vec<Py<PyAny>>,
    /// The extra jit contexts that are set.
    pub contexts: Vec<Py<PyAny>>,
}

impl Signature {
    #[inline]
    pub fn parse<'py>(
        &mut self,
        statics: &Statics,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        leaves: &mut Objects<'py>,
    ) -> Outcome<()> {
        self.tree.0.push(PytreeNode::plain(PytreeKind::Tuple, 0));
        let count = args.len() as isize;
        for (position, argument) in args.iter().enumerate() {
            if statics
                .positions
                .iter()
                .any(|wanted| [position as isize, position as isize - count].contains(wanted))
            {
                self.static_positions.push(position);
                self.static_values.push(argument.unbind());
            } else {
                self.push_dynamic(argument, leaves)?;
            }
        }
        let Some(kwargs) = kwargs.filter(|kwargs| !kwargs.is_empty()) else { return Ok(()) };
        let names = kwargs.keys();
        names.sort()?;
        for name in names {
            let argument = kwargs.as_any().get_item(&name)?;
            if statics
                .names
                .iter()
                .any(|wanted| name.is(wanted) || name.eq(wanted).unwrap_or(false))
            {
                self.static_names.push(name.unbind());
                self.static_values.push(argument.unbind());
            } else {
                self.dynamic_names.push(name.unbind());
                self.push_dynamic(argument, leaves)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn push_dynamic<'py>(
        &mut self,
        argument: Bound<'py, PyAny>,
        leaves: &mut Objects<'py>,
    ) -> Outcome<()> {
        self.tree.0[0].arity += 1;
        self.tree.push_tree(argument, None, leaves)
    }

    #[inline]
    pub fn objects(&self) -> impl Iterator<Item = &Py<PyAny>> {
        self.static_values.iter().chain(&self.static_names).chain(&self.dynamic_names)
    }

    /// For two signatures with equal keys, which covers the number of each kind of object.
    #[inline]
    pub fn matches(&self, other: &Self, py: Python<'_>) -> PyResult<bool> {
        for (a, b) in self.objects().zip(other.objects()) {
            if !same(a.bind(py), b.bind(py))? {
                return Ok(false);
            }
        }
        for (a, b) in self.contexts.iter().zip(&other.contexts) {
            if !a.is(b) && !a.bind(py).eq(b)? {
                return Ok(false);
            }
        }
        self.tree.matches(&other.tree, py, same)
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.objects().chain(&self.contexts).try_for_each(|object| visit.call(object))?;
        self.tree.traverse(visit)
    }
}
