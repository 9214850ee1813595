//! Pytrees: nested containers, taken apart into leaves and a structure, and put together again.

mod paths;
mod treedef;

pub use treedef::TreeDef;

use ferrax_runtime::ir::{bail, stack};
use pyo3::exceptions::{PyRecursionError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use smallvec::SmallVec;

use crate::array::Value;
use crate::context::nested;
use crate::error::Outcome;

/// A tree that contains itself must end in an error, well before the stack does.
const MAX_DEPTH: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PytreeKind {
    Leaf,
    None,
    Tuple,
    List,
    Dict,
    NamedTuple,
    Custom,
}

pub struct PytreeNode {
    pub kind: PytreeKind,
    pub arity: usize,
    /// A dict's sorted keys, a named tuple's class, or a custom node's class and auxiliary data.
    pub data: Option<Py<PyAny>>,
}

impl PytreeNode {
    pub const LEAF: Self = Self::plain(PytreeKind::Leaf, 0);

    pub const fn plain(kind: PytreeKind, arity: usize) -> Self {
        Self { kind, arity, data: None }
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { data: self.data.as_ref().map(|data| data.clone_ref(py)), ..*self }
    }

    #[inline]
    fn matches(
        &self,
        other: &Self,
        py: Python<'_>,
        equal: impl Fn(&Bound<'_, PyAny>, &Bound<'_, PyAny>) -> PyResult<bool>,
    ) -> PyResult<bool> {
        Ok((self.kind, self.arity) == (other.kind, other.arity)
            && match (&self.data, &other.data) {
                (Some(a), Some(b)) => equal(a.bind(py), b.bind(py))?,
                _ => true,
            })
    }
}

pub type Objects<'py> = SmallVec<[Bound<'py, PyAny>; 4]>;

/// The nodes of a tree, each before its children.
#[derive(Default)]
pub struct Structure(pub SmallVec<[PytreeNode; 4]>);

/// From a class to its flatten and unflatten functions. The package fills it.
#[pyfunction]
pub fn tree_registry(py: Python<'_>) -> Bound<'_, PyDict> {
    static REGISTRY: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    REGISTRY.get_or_init(py, || PyDict::new(py).unbind()).bind(py).clone()
}

fn sorted_items<'py>(dict: &Bound<'py, PyDict>) -> Outcome<(Bound<'py, PyTuple>, Objects<'py>)> {
    let py = dict.py();
    let items: SmallVec<[_; 16]> = dict.iter().collect();
    // Strings order as their UTF-8 does, and sorting them here spares a lookup for each.
    let mut names = SmallVec::<[(&str, usize); 16]>::with_capacity(items.len());
    for (at, (key, _)) in items.iter().enumerate() {
        let Some(name) = key.cast_exact::<PyString>().ok().and_then(|key| key.to_str().ok()) else {
            break;
        };
        names.push((name, at));
    }
    if names.len() == items.len() {
        names.sort_unstable_by_key(|name| name.0);
        let values = names.iter().map(|name| items[name.1].1.clone()).collect();
        return Ok((PyTuple::new(py, names.iter().map(|name| &items[name.1].0))?, values));
    }
    let keys = dict.keys();
    if let Err(error) = keys.sort() {
        if !error.is_instance_of::<PyTypeError>(py) {
            return Err(error.into());
        }
        bail!(
            Value,
            "the keys of a dict in a pytree must be sortable: {error}.\nFix: use keys of one type, or an OrderedDict."
        );
    }
    let values = keys.iter().map(|key| dict.as_any().get_item(key)).collect::<PyResult<_>>()?;
    Ok((keys.to_tuple(), values))
}

/// The items of any iterable, without the cost of an iterator for the usual ones.
fn items<'py>(iterable: &Bound<'py, PyAny>) -> PyResult<Objects<'py>> {
    if let Ok(list) = iterable.cast_exact::<PyList>() {
        Ok(list.iter().collect())
    } else if let Ok(tuple) = iterable.cast_exact::<PyTuple>() {
        Ok(tuple.iter().collect())
    } else {
        iterable.try_iter()?.collect()
    }
}

fn open_custom<'py>(
    tree: &Bound<'py, PyAny>,
    flatten: &Bound<'py, PyAny>,
) -> Outcome<(PytreeNode, Objects<'py>)> {
    let parts = nested(|| flatten.call1((tree,)))?;
    let pair = parts.extract::<(Bound<'py, PyAny>, Bound<'py, PyAny>)>().ok();
    let is_iterable = |x: &Bound<'py, PyAny>| {
        x.is_instance_of::<PyTuple>() || x.is_instance_of::<PyList>() || x.try_iter().is_ok()
    };
    let Some((children, auxiliary)) = pair.filter(|(children, _)| is_iterable(children)) else {
        bail!(
            Value,
            "the flatten function of {} must return a pair (children, aux_data), whose children are iterable.",
            tree.get_type().name()?
        );
    };
    let data = PyTuple::new(tree.py(), [tree.get_type().into_any(), auxiliary])?.into_any();
    let (kind, children) = (PytreeKind::Custom, items(&children)?);
    Ok((PytreeNode { kind, arity: children.len(), data: Some(data.unbind()) }, children))
}

fn check_depth(depth: usize) -> PyResult<()> {
    if depth > MAX_DEPTH {
        return Err(PyRecursionError::new_err(format!(
            "a pytree is nested over {MAX_DEPTH} deep, or contains itself."
        )));
    }
    Ok(())
}

/// The top node of `tree`, and its children.
pub fn open<'py>(tree: &Bound<'py, PyAny>) -> Outcome<(PytreeNode, Objects<'py>)> {
    let py = tree.py();
    let (kind, data, children): (_, Option<Bound<'py, PyAny>>, Objects<'py>) =
        if let Ok(tuple) = tree.cast_exact::<PyTuple>() {
            (PytreeKind::Tuple, None, tuple.iter().collect())
        } else if let Ok(list) = tree.cast_exact::<PyList>() {
            (PytreeKind::List, None, list.iter().collect())
        } else if let Ok(dict) = tree.cast_exact::<PyDict>() {
            let (keys, values) = sorted_items(dict)?;
            (PytreeKind::Dict, Some(keys.into_any()), values)
        } else if tree.is_none() {
            (PytreeKind::None, None, Objects::new())
        } else if let Some(rules) = tree_registry(py).get_item(tree.get_type())? {
            return open_custom(tree, &rules.cast::<PyTuple>()?.get_item(0)?);
        } else if let Ok(tuple) = tree.cast::<PyTuple>()
            && tree.hasattr(intern!(py, "_fields"))?
        {
            (PytreeKind::NamedTuple, Some(tree.get_type().into_any()), tuple.iter().collect())
        } else {
            (PytreeKind::Leaf, None, Objects::new())
        };
    Ok((PytreeNode { kind, arity: children.len(), data: data.map(Bound::unbind) }, children))
}

fn close<'py>(
    py: Python<'py>,
    node: &PytreeNode,
    children: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let Some(data) = node.data.as_ref().map(|data| data.bind(py)) else {
        return Ok(match node.kind {
            PytreeKind::Tuple => PyTuple::new(py, children)?.into_any(),
            PytreeKind::List => PyList::new(py, children)?.into_any(),
            _ => py.None().into_bound(py),
        });
    };
    match node.kind {
        PytreeKind::Dict => {
            let dict = PyDict::new(py);
            data.cast::<PyTuple>()?
                .iter()
                .zip(children)
                .try_for_each(|(key, child)| dict.set_item(key, child))?;
            Ok(dict.into_any())
        }
        PytreeKind::NamedTuple => data.call1(PyTuple::new(py, children)?),
        _ => {
            let data = data.cast::<PyTuple>()?;
            let rules = tree_registry(py).as_any().get_item(data.get_item(0)?)?;
            let unflatten = rules.cast::<PyTuple>()?.get_item(1)?;
            nested(|| unflatten.call1((data.get_item(1)?, PyTuple::new(py, children)?)))
        }
    }
}

impl Structure {
    /// Appends the nodes of `tree` to this structure, and its leaves to `leaves`.
    #[inline]
    pub fn push_tree<'py>(
        &mut self,
        tree: Bound<'py, PyAny>,
        is_leaf: Option<&Bound<'py, PyAny>>,
        leaves: &mut Objects<'py>,
    ) -> Outcome<()> {
        if is_leaf.is_none() && tree.is_exact_instance_of::<Value>() {
            self.0.push(PytreeNode::LEAF);
            leaves.push(tree);
            return Ok(());
        }
        self.push_nested(tree, is_leaf, leaves)
    }

    fn push_nested<'py>(
        &mut self,
        tree: Bound<'py, PyAny>,
        is_leaf: Option<&Bound<'py, PyAny>>,
        leaves: &mut Objects<'py>,
    ) -> Outcome<()> {
        let mut pending = SmallVec::<[_; 32]>::new();
        pending.push((tree, 0));
        while let Some((tree, depth)) = pending.pop() {
            check_depth(depth)?;
            let declared =
                is_leaf.map(|is_leaf| is_leaf.call1((&tree,))?.is_truthy()).transpose()?
                    == Some(true);
            if declared || tree.is_exact_instance_of::<Value>() {
                self.0.push(PytreeNode::LEAF);
                leaves.push(tree);
                continue;
            }
            let (node, children) = open(&tree)?;
            if node.kind == PytreeKind::Leaf {
                leaves.push(tree);
            }
            self.0.push(node);
            if is_leaf.is_none() && children.iter().all(|x| x.is_exact_instance_of::<Value>()) {
                self.0.extend(children.iter().map(|_| PytreeNode::LEAF));
                leaves.extend(children);
            } else {
                pending.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
            }
        }
        Ok(())
    }

    pub fn leaves(&self) -> usize {
        self.0.iter().filter(|node| node.kind == PytreeKind::Leaf).count()
    }

    /// The tree with these leaves, of which there must be enough.
    #[inline]
    pub fn build<'py>(
        &self,
        py: Python<'py>,
        mut leaves: impl DoubleEndedIterator<Item = PyResult<Bound<'py, PyAny>>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let [PytreeNode { kind: PytreeKind::Leaf, .. }] = self.0[..] {
            return leaves.next_back().expect("a leaf for each leaf node");
        }
        let mut built = SmallVec::<[_; 16]>::new();
        for node in self.0.iter().rev() {
            let object = match node.kind {
                PytreeKind::Leaf => leaves.next_back().expect("a leaf for each leaf node")?,
                _ => close(py, node, built.drain(built.len() - node.arity..).rev())?,
            };
            built.push(object);
        }
        Ok(built.pop().expect("a tree has a root"))
    }

    /// Compares two structures, with `equal` for the nodes' data.
    #[inline]
    pub fn matches(
        &self,
        other: &Self,
        py: Python<'_>,
        equal: impl Fn(&Bound<'_, PyAny>, &Bound<'_, PyAny>) -> PyResult<bool>,
    ) -> PyResult<bool> {
        for (a, b) in self.0.iter().zip(&other.0) {
            if !a.matches(b, py, &equal)? {
                return Ok(false);
            }
        }
        Ok(self.0.len() == other.0.len())
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        Self(self.0.iter().map(|node| node.clone_ref(py)).collect())
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().try_for_each(|node| visit.call(&node.data))
    }
}

#[pyfunction]
#[pyo3(signature = (tree, is_leaf = None))]
pub fn flatten<'py>(
    tree: Bound<'py, PyAny>,
    is_leaf: Option<Bound<'py, PyAny>>,
) -> Outcome<(Vec<Bound<'py, PyAny>>, TreeDef)> {
    // The package's own wrappers, such as `tree_map`, recurse in Python and all come by here.
    stack::check_remaining()?;
    let (mut structure, mut leaves) = (Structure::default(), Objects::new());
    structure.push_tree(tree, is_leaf.as_ref(), &mut leaves)?;
    Ok((leaves.into_vec(), TreeDef(structure)))
}
