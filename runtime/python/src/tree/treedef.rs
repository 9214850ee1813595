//! The structure of a pytree as a Python object.

use std::hash::BuildHasher;

use ferrax_runtime::ir::{bail, ensure};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxBuildHasher;

use super::paths::{KeyMakers, PathsAndLeaves, flatten_with_path};
use super::{Objects, PytreeKind, PytreeNode, Structure, items, open};
use crate::error::Outcome;

const KINDS: [PytreeKind; 7] = [
    PytreeKind::Leaf,
    PytreeKind::None,
    PytreeKind::Tuple,
    PytreeKind::List,
    PytreeKind::Dict,
    PytreeKind::NamedTuple,
    PytreeKind::Custom,
];

/// The shape of a pytree, without its leaves.
#[pyclass(frozen, name = "PyTreeDef", module = "ferrax.tree_util")]
pub struct TreeDef(pub Structure);

fn equal(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(a.is(b) || a.eq(b)?)
}

/// A node as text, given the text of its children.
fn spell(py: Python<'_>, node: &PytreeNode, children: &[String]) -> PyResult<String> {
    let listed = children.join(", ");
    let Some(data) = node.data.as_ref().map(|data| data.bind(py)) else {
        return Ok(match node.kind {
            PytreeKind::Leaf => "*".into(),
            PytreeKind::Tuple => format!("({listed}{})", if node.arity == 1 { "," } else { "" }),
            PytreeKind::List => format!("[{listed}]"),
            _ => "None".into(),
        });
    };
    Ok(match node.kind {
        PytreeKind::Dict => {
            let entries = data
                .try_iter()?
                .zip(children)
                .map(|(key, child)| Ok(format!("{}: {child}", key?.repr()?)));
            format!("{{{}}}", entries.collect::<PyResult<Vec<_>>>()?.join(", "))
        }
        PytreeKind::NamedTuple => {
            format!("CustomNode(namedtuple[{}], [{listed}])", data.getattr("__name__")?)
        }
        _ => format!(
            "CustomNode({}[{}], [{listed}])",
            data.get_item(0)?.getattr("__name__")?,
            data.get_item(1)?.str()?
        ),
    })
}

fn outline(py: Python<'_>, node: &PytreeNode) -> PyResult<String> {
    spell(py, node, &vec!["*".into(); node.arity])
}

/// The values of a dict that has the keys of `node`, which are then sorted already.
fn values_by_key<'py>(node: &PytreeNode, tree: &Bound<'py, PyAny>) -> Option<Objects<'py>> {
    let dict = tree.cast_exact::<PyDict>().ok()?;
    let keys = node.data.as_ref()?.bind(tree.py()).cast::<PyTuple>().ok()?;
    if node.kind != PytreeKind::Dict || dict.len() != node.arity {
        return None;
    }
    keys.iter().map(|key| dict.get_item(key).ok()?).collect()
}

#[pymethods]
impl TreeDef {
    /// From the result of `_nodes`.
    #[new]
    fn new(nodes: Vec<(usize, usize, Option<Py<PyAny>>)>) -> Outcome<Self> {
        let (mut structure, mut missing) = (Structure::default(), 1usize);
        for (kind, arity, data) in nodes {
            let Some(&kind) = KINDS
                .get(kind)
                .filter(|kind| missing > 0 && (arity == 0 || **kind != PytreeKind::Leaf))
            else {
                bail!(Value, "these nodes do not form a tree.");
            };
            missing = (missing - 1).saturating_add(arity);
            structure.0.push(PytreeNode { kind, arity, data });
        }
        ensure!(missing == 0, Value, "these nodes do not form a tree.");
        Ok(Self(structure))
    }

    /// The leaves of `tree`, each with its path, and its structure.
    #[staticmethod]
    fn _with_paths<'py>(
        tree: Bound<'py, PyAny>,
        is_leaf: Option<Bound<'py, PyAny>>,
        is_leaf_takes_path: bool,
        makers: KeyMakers<'py>,
    ) -> Outcome<(PathsAndLeaves<'py>, Self)> {
        flatten_with_path(tree, is_leaf, is_leaf_takes_path, &makers)
    }

    fn _nodes(&self, py: Python<'_>) -> Vec<(usize, usize, Option<Py<PyAny>>)> {
        self.0
            .0
            .iter()
            .map(|node| (node.kind as usize, node.arity, node.clone_ref(py).data))
            .collect()
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, [self._nodes(py)])
    }

    #[getter]
    fn num_leaves(&self) -> usize {
        self.0.leaves()
    }

    #[getter]
    fn num_nodes(&self) -> usize {
        self.0.0.len()
    }

    /// A tree of this shape with the given leaves.
    fn unflatten<'py>(&self, leaves: &Bound<'py, PyAny>) -> Outcome<Bound<'py, PyAny>> {
        let (py, leaves) = (leaves.py(), items(leaves)?);
        let (wanted, given) = (self.0.leaves(), leaves.len());
        ensure!(
            wanted == given,
            Value,
            "{} has {wanted} leaves, but got {given}.",
            self.__repr__(py)?
        );
        Ok(self.0.build(py, leaves.into_iter().map(Ok))?)
    }

    /// The subtrees of `tree` that lie where this structure has leaves.
    fn flatten_up_to<'py>(&self, tree: Bound<'py, PyAny>) -> Outcome<Vec<Bound<'py, PyAny>>> {
        let py = tree.py();
        let (mut pending, mut subtrees) = (vec![tree], Vec::new());
        for expected in &self.0.0 {
            let tree = pending.pop().expect("a child for each node");
            if expected.kind == PytreeKind::Leaf {
                subtrees.push(tree);
                continue;
            }
            if let Some(values) = values_by_key(expected, &tree) {
                pending.extend(values.into_iter().rev());
                continue;
            }
            let (actual, children) = open(&tree)?;
            if !expected.matches(&actual, py, equal)? {
                let found = if actual.kind == PytreeKind::Leaf {
                    format!("a leaf of type {}", tree.get_type().name()?)
                } else {
                    outline(py, &actual)?
                };
                bail!(
                    Value,
                    "the trees differ in structure: expected {}, but got {found}.\nThe whole expected tree is {}.",
                    outline(py, expected)?,
                    self.__repr__(py)?
                );
            }
            pending.extend(children.into_iter().rev());
        }
        Ok(subtrees)
    }

    /// The structures of the root's children.
    fn children(&self, py: Python<'_>) -> Vec<Self> {
        let (mut children, mut missing) = (Vec::<Self>::new(), 0);
        for node in &self.0.0[1..] {
            if missing == 0 {
                children.push(Self(Structure::default()));
                missing = 1;
            }
            missing = missing - 1 + node.arity;
            children.last_mut().into_iter().for_each(|child| child.0.0.push(node.clone_ref(py)));
        }
        children
    }

    /// The root's class and auxiliary data, or `None` if it is a leaf.
    fn node_data<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
        let (root, none) = (&self.0.0[0], py.None().into_bound(py));
        let data = root.data.as_ref().map_or(&none, |data| data.bind(py));
        Ok(Some(match root.kind {
            PytreeKind::Leaf => return Ok(None),
            PytreeKind::None => (none.get_type().into_any(), none),
            PytreeKind::Tuple => (py.get_type::<PyTuple>().into_any(), none),
            PytreeKind::List => (py.get_type::<PyList>().into_any(), none),
            PytreeKind::Dict => {
                (py.get_type::<PyDict>().into_any(), data.cast::<PyTuple>()?.to_list().into_any())
            }
            PytreeKind::NamedTuple => (data.clone(), none),
            PytreeKind::Custom => data.extract()?,
        }))
    }

    /// This structure with `inner` in the place of each leaf.
    fn compose(&self, py: Python<'_>, inner: &Self) -> Self {
        let expand = |node| {
            if matches!(node, &PytreeNode { kind: PytreeKind::Leaf, .. }) {
                &inner.0.0[..]
            } else {
                std::slice::from_ref(node)
            }
        };
        Self(Structure(self.0.0.iter().flat_map(expand).map(|node| node.clone_ref(py)).collect()))
    }

    fn __eq__(&self, py: Python<'_>, other: &Self) -> PyResult<bool> {
        self.0.matches(&other.0, py, equal)
    }

    /// Auxiliary data need not be hashable, so it plays no part.
    fn __hash__(&self) -> u64 {
        FxBuildHasher
            .hash_one(self.0.0.iter().map(|node| (node.kind, node.arity)).collect::<Vec<_>>())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let mut texts = Vec::new();
        for node in self.0.0.iter().rev() {
            let children: Vec<_> = texts.drain(texts.len() - node.arity..).rev().collect();
            texts.push(spell(py, node, &children)?);
        }
        Ok(format!("PyTreeDef({})", texts.concat()))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.traverse(&visit)
    }
}
