//! From the graph of a pickle's objects to a tree of arrays.

use std::collections::HashMap;
use std::io::Read;

use ferrax_ir::{DType, MAX_RANK, Number, Shape, Type, Value};

use super::globals::foreign;
use super::text::Text;
use super::{ObjectGraph, ObjectId, PickleInput, PickleObject, Pickled, paddle};
use crate::Cause;
use crate::error::{invalid, quoted, require};
use crate::weights::WeightTree;
use crate::weights::loading::{StoredArray, WeightLoader};

const DEEPEST: usize = 100;
/// A container that is named twice is copied. This bounds the items that such copies add.
const MOST_REPEATS: usize = 1_000_000;

struct Resolver<'a, 'b> {
    objects: &'a [PickleObject],
    source: &'a mut dyn PickleInput,
    loading: &'a mut WeightLoader<'b>,
    from_paddle: bool,
    /// Tied weights share one buffer.
    arrays: HashMap<ObjectId, Value>,
    /// The way from the root, for messages.
    path: Vec<PathStep>,
    visits_left: usize,
}

enum PathStep {
    Position(usize),
    Key(ObjectId),
}

pub fn resolve(
    graph: &ObjectGraph,
    source: &mut dyn PickleInput,
    from_paddle: bool,
    loading: &mut WeightLoader<'_>,
) -> Result<WeightTree, Cause> {
    let mut resolver = Resolver {
        objects: &graph.objects,
        source,
        loading,
        from_paddle,
        arrays: HashMap::new(),
        path: Vec::new(),
        visits_left: graph.steps + MOST_REPEATS,
    };
    resolver.tree(graph.root)
}

impl Resolver<'_, '_> {
    fn tree(&mut self, id: ObjectId) -> Result<WeightTree, Cause> {
        let objects = self.objects;
        Ok(match &objects[id] {
            PickleObject::None => WeightTree::None,
            PickleObject::Bool(flag) => WeightTree::Bool(*flag),
            PickleObject::Int(number) => WeightTree::Int(*number),
            PickleObject::Float(number) => WeightTree::Float(*number),
            PickleObject::Text(text) => {
                self.loading.charge(text.stored_length())?;
                WeightTree::Text(text.to_text(self.source)?)
            }
            PickleObject::Bytes(text) => {
                self.loading.charge(text.stored_length())?;
                WeightTree::Bytes(text.to_bytes(self.source)?)
            }
            PickleObject::List(items) => WeightTree::List(self.items(items)?),
            PickleObject::Tuple(items) => match paddle::tensor(items, objects) {
                Some(array) if self.from_paddle => self.tree(array)?,
                _ => WeightTree::Tuple(self.items(items)?),
            },
            PickleObject::Dict(items) => {
                let mut entries = Vec::new();
                for &[key, value] in items.as_chunks().0 {
                    let own = as_key(self.child(PathStep::Key(key), key)?)?;
                    entries.push((own, self.child(PathStep::Key(key), value)?));
                }
                WeightTree::Dict(paddle::tidy(entries, self.loading)?)
            }
            PickleObject::Array(Some(array)) => {
                if !self.arrays.contains_key(&id) {
                    let name = self.name();
                    self.loading.charge(name.len() as u64)?;
                    let value = self.array(array, &name).map_err(|why| why.in_array(&name))?;
                    self.arrays.insert(id, value);
                }
                WeightTree::Array(self.arrays[&id].clone().into())
            }
            PickleObject::DType(descr) => WeightTree::Text(descr.clone()),
            &PickleObject::Record(class, fields) => {
                let (PickleObject::Foreign(class), PickleObject::Tuple(fields)) =
                    (&objects[class], &objects[fields])
                else {
                    unreachable!("checked when it was made")
                };
                self.loading.charge(class.iter().map(|part| part.len() as u64).sum())?;
                WeightTree::Record(class.clone(), self.items(fields)?)
            }
            PickleObject::Foreign(_) => return Err(foreign(&[id], objects).expect("it is foreign")),
            PickleObject::Generator(name) => {
                return Err(invalid!(
                    "the pickle holds random keys of the generator {}, and ferrax has only threefry2x32.\n\
                     Fix: in JAX, pickle random.key_data(key) in their place.",
                    quoted(name)
                ));
            }
            PickleObject::Array(None) | PickleObject::Keys | PickleObject::Global(_) => {
                return Err(invalid!(
                    "the pickle is damaged: it holds a class, or an array with no elements set."
                ));
            }
        })
    }

    fn child(&mut self, step: PathStep, id: ObjectId) -> Result<WeightTree, Cause> {
        require!(
            self.path.len() < DEEPEST,
            "the pickle contains itself, or is nested over {DEEPEST} deep."
        );
        require!(
            self.visits_left > 0,
            "the pickle repeats its containers to over {MOST_REPEATS} more items, which is the limit."
        );
        self.visits_left -= 1;
        if self.visits_left.is_multiple_of(4096) {
            self.loading.host.poll()?;
        }
        self.path.push(step);
        let tree = self.tree(id)?;
        self.path.pop();
        Ok(tree)
    }

    fn items(&mut self, items: &[ObjectId]) -> Result<Vec<WeightTree>, Cause> {
        items
            .iter()
            .enumerate()
            .map(|(at, &item)| self.child(PathStep::Position(at), item))
            .collect()
    }

    fn name(&self) -> String {
        let steps = self.path.iter().map(|step| match *step {
            PathStep::Position(position) => position.to_string(),
            PathStep::Key(key) => match &self.objects[key] {
                PickleObject::Int(number) => number.to_string(),
                other => other.word().unwrap_or("?").into(),
            },
        });
        steps.collect::<Vec<_>>().join(".")
    }

    fn sizes(&self, id: ObjectId) -> Option<Vec<usize>> {
        let size = |&id: &ObjectId| match self.objects[id] {
            PickleObject::Int(size) => usize::try_from(size).ok(),
            _ => None,
        };
        self.objects[id].items().filter(|items| items.len() <= MAX_RANK)?.iter().map(size).collect()
    }

    fn array(&mut self, array: &Pickled, name: &str) -> Result<Value, Cause> {
        let damaged = |part| invalid!("its {part} is damaged.");
        let PickleObject::DType(descr) = &self.objects[array.dtype] else {
            return Err(damaged("dtype"));
        };
        let sizes = array.shape.map_or(Some(Vec::new()), |shape| self.sizes(shape));
        let mut stored =
            StoredArray::new(descr, sizes.ok_or_else(|| damaged("shape"))?, array.fortran)?;
        stored.ty.dtype = match (stored.ty.dtype, array.bits_of) {
            (DType::U16, kind) if self.from_paddle || kind == Some(DType::BF16) => DType::BF16,
            (DType::U8, Some(kind)) if kind.float8().is_some() => kind,
            (own, _) => own,
        };
        if let Some(axes) = array.axes {
            let is_permutation = |axes: &Vec<_>| {
                axes.len() == stored.axes.len()
                    && stored.axes.iter().all(|axis| axes.contains(axis))
            };
            stored.axes =
                self.sizes(axes).filter(is_permutation).ok_or_else(|| damaged("order of axes"))?;
        }
        let (PickleObject::Bytes(data) | PickleObject::Text(data)) = &self.objects[array.data]
        else {
            return Err(damaged("data"));
        };
        self.loading.charge(data.stored_length())?;
        let (mut elements, length) = elements(data, self.source)?;
        stored.check_length(length)?;
        let value = self.loading.array(&mut elements, stored, name)?;
        if array.bits_of != Some(DType::Key) {
            return Ok(value.with_weak(array.weak));
        }
        match (value.ty().dtype, value.ty().shape.sizes().split_last(), value.as_bytes()) {
            (DType::U32, Some((2, sizes)), Some(words)) => {
                Ok(Value::from_bytes(Type::new(DType::Key, Shape::of(sizes)), words)?)
            }
            _ => Err(damaged("pair of words for each key")),
        }
    }
}

/// The bytes that `data` stands for, and their number.
fn elements<'a>(
    data: &'a Text,
    source: &'a mut dyn PickleInput,
) -> Result<(Box<dyn Read + 'a>, u64), Cause> {
    if !data.utf8 {
        return Ok((data.stored(source)?, data.stored_length()));
    }
    let bytes = data.to_bytes(source)?;
    let length = bytes.len() as u64;
    Ok((Box::new(std::io::Cursor::new(bytes)), length))
}

/// Arrays cannot be keys, so NumPy's scalars become Python's.
fn as_key(tree: WeightTree) -> Result<WeightTree, Cause> {
    let unfit = || invalid!("the pickle has a dict whose key is an array, a list or a dict.");
    Ok(match tree {
        WeightTree::Tuple(items) => {
            WeightTree::Tuple(items.into_iter().map(as_key).collect::<Result<_, _>>()?)
        }
        WeightTree::Array(value) => match value.item() {
            Some(Number::Bool(flag)) => WeightTree::Bool(flag),
            Some(Number::Int(number)) => WeightTree::Int(number),
            Some(Number::Float(number)) => WeightTree::Float(number),
            _ => return Err(unfit()),
        },
        WeightTree::List(_) | WeightTree::Dict(_) | WeightTree::Record(..) => return Err(unfit()),
        plain => plain,
    })
}
