//! Pickles, read as data. Nothing is imported or called: the few globals that arrays need are
//! recognised by name. Any other is refused, unless it is used as the class of a named tuple.
//!
//! The opcodes first become a graph of [`PickleObject`]s, in which long strings are only places in
//! the file. The graph then becomes a [`WeightTree`], and each array is read straight into its
//! buffer.

mod globals;
mod machine;
mod paddle;
mod resolve;
mod text;

use std::io::{BufRead, Seek};

use ferrax_ir::DType;
use ferrax_ir::host::Host;

use self::globals::PickleGlobal;
use self::text::Text;
use super::WeightTree;
use super::loading::WeightLoader;
use crate::Cause;

pub trait PickleInput: BufRead + Seek {}

impl<T: BufRead + Seek> PickleInput for T {}

/// A place in the list of all objects. Objects name each other so, and may share and form cycles.
type ObjectId = usize;

enum PickleObject {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Text),
    Bytes(Text),
    List(Vec<ObjectId>),
    Tuple(Vec<ObjectId>),
    /// Keys and values in turn.
    Dict(Vec<ObjectId>),
    Global(PickleGlobal),
    /// The module and name of a global that is not recognised.
    Foreign(Box<[String; 2]>),
    /// A foreign class, and a tuple of what its `__new__` is given.
    Record(ObjectId, ObjectId),
    /// JAX's description of a generator, by its name. Also keys of one that ferrax lacks.
    Generator(String),
    /// JAX's random keys, until their state is set.
    Keys,
    /// NumPy's text for it, such as `<f4`.
    DType(String),
    /// `None` until its state is set.
    Array(Option<Box<Pickled>>),
}

/// The parts of an array, not yet checked.
#[derive(Clone)]
struct Pickled {
    dtype: ObjectId,
    /// `None` for a NumPy scalar.
    shape: Option<ObjectId>,
    fortran: bool,
    /// The order of the axes, for an array that was neither row-major nor column-major.
    axes: Option<ObjectId>,
    data: ObjectId,
    weak: bool,
    /// A dtype whose bits the elements are.
    bits_of: Option<DType>,
}

impl Pickled {
    fn new(dtype: ObjectId, shape: Option<ObjectId>, data: ObjectId) -> Self {
        Self { dtype, shape, fortran: false, axes: None, data, weak: false, bits_of: None }
    }
}

struct ObjectGraph {
    objects: Vec<PickleObject>,
    root: ObjectId,
    /// The number of opcodes that made it.
    steps: usize,
    /// Whether it calls `tuple`, as Paddle does for each tensor and Python's own pickler never does.
    calls_tuple: bool,
}

pub fn read(
    source: &mut dyn PickleInput,
    length: u64,
    named_as_paddle: bool,
    loading: &mut WeightLoader<'_>,
) -> Result<WeightTree, Cause> {
    let graph = machine::run(source, length, loading.host)?;
    let from_paddle = named_as_paddle || paddle::wrote(&graph);
    resolve::resolve(&graph, source, from_paddle, loading)
}

/// Whether this is an array with no axes whose one element is `None`.
pub fn holds_only_none(
    source: &mut dyn PickleInput,
    length: u64,
    host: &dyn Host,
) -> Result<bool, Cause> {
    let ObjectGraph { objects, root, .. } = machine::run(source, length, host)?;
    let PickleObject::Array(Some(array)) = &objects[root] else { return Ok(false) };
    let sizes = array.shape.and_then(|shape| objects[shape].items());
    Ok(match (sizes, objects[array.data].items()) {
        (Some([]), Some(&[item])) => matches!(objects[item], PickleObject::None),
        _ => false,
    })
}

impl PickleObject {
    fn items(&self) -> Option<&[ObjectId]> {
        match self {
            Self::List(items) | Self::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// The value of a dict under a short string.
    fn get(&self, key: &str, objects: &[Self]) -> Option<ObjectId> {
        let Self::Dict(items) = self else { return None };
        // The states that are read have three entries at most, and a file could name a long one often.
        let mut entries = items.as_chunks().0.iter().take(8);
        entries.find(|[own, _]| objects[*own].word() == Some(key)).map(|[_, value]| *value)
    }

    /// The text of a short string.
    fn word(&self) -> Option<&str> {
        match self {
            Self::Text(text) => text.word(),
            _ => None,
        }
    }
}
