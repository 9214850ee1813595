//! From the graph of a pickle's objects to a tree of arrays.

use std::collections::HashMap;
use std::io::Read;

use ferrax_ir::{DType, MAX_RANK, Number, Shape, Type, Value};

use super::globals::foreign;
use super::text::Text;
use super::{Graph, Id, Object, Pickled, Source, paddle};
use crate::Cause;
use crate::error::{invalid, quoted, require};
use crate::weights::Tree;
use crate::weights::loading::{Loading, Stored};

const DEEPEST: usize = 100;
/// A container that is named twice is copied. This bounds the items that such copies add.
const MOST_REPEATS: usize = 1_000_000;

struct Resolver<'a, 'b> {
    objects: &'a [Object],
    source: &'a mut dyn Source,
    loading: &'a mut Loading<'b>,
    from_paddle: bool,
    /// Tied weights share one buffer.
    arrays: HashMap<Id, Value>,
    /// The way from the root, for messages.
    path: Vec<Step>,
    visits_left: usize,
}

enum Step {
    Position(usize),
    Key(Id),
}

pub fn resolve(
    graph: &Graph,
    source: &mut dyn Source,
    from_paddle: bool,
    loading: &mut Loading<'_>,
) -> Result<Tree, Cause> {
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
    fn tree(&mut self, id: Id) -> Result<Tree, Cause> {
        let objects = self.objects;
        Ok(match &objects[id] {
            Object::None => Tree::None,
            Object::Bool(flag) => Tree::Bool(*flag),
            Object::Int(number) => Tree::Int(*number),
            Object::Float(number) => Tree::Float(*number),
            Object::Text(text) => {
                self.loading.charge(text.stored_length())?;
                Tree::Text(text.to_text(self.source)?)
            }
            Object::Bytes(text) => {
                self.loading.charge(text.stored_length())?;
                Tree::Bytes(text.to_bytes(self.source)?)
            }
            Object::List(items) => Tree::List(self.items(items)?),
            Object::Tuple(items) => match paddle::tensor(items, objects) {
                Some(array) if self.from_paddle => self.tree(array)?,
                _ => Tree::Tuple(self.items(items)?),
            },
            Object::Dict(items) => {
                let mut entries = Vec::new();
                for &[key, value] in items.as_chunks().0 {
                    let own = as_key(self.child(Step::Key(key), key)?)?;
                    entries.push((own, self.child(Step::Key(key), value)?));
                }
                Tree::Dict(paddle::tidy(entries, self.loading)?)
            }
            Object::Array(Some(array)) => {
                if !self.arrays.contains_key(&id) {
                    let name = self.name();
                    self.loading.charge(name.len() as u64)?;
                    let value = self.array(array, &name).map_err(|why| why.in_array(&name))?;
                    self.arrays.insert(id, value);
                }
                Tree::Array(self.arrays[&id].clone().into())
            }
            Object::DType(descr) => Tree::Text(descr.clone()),
            &Object::Record(class, fields) => {
                let (Object::Foreign(class), Object::Tuple(fields)) =
                    (&objects[class], &objects[fields])
                else {
                    unreachable!("checked when it was made")
                };
                self.loading.charge(class.iter().map(|part| part.len() as u64).sum())?;
                Tree::Record(class.clone(), self.items(fields)?)
            }
            Object::Foreign(_) => return Err(foreign(&[id], objects).expect("it is foreign")),
            Object::Generator(name) => {
                return Err(invalid!(
                    "the pickle holds random keys of the generator {}, and ferrax has only threefry2x32.\n\
                     Fix: in JAX, pickle random.key_data(key) in their place.",
                    quoted(name)
                ));
            }
            Object::Array(None) | Object::Keys | Object::Global(_) => {
                return Err(invalid!(
                    "the pickle is damaged: it holds a class, or an array with no elements set."
                ));
            }
        })
    }

    fn child(&mut self, step: Step, id: Id) -> Result<Tree, Cause> {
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

    fn items(&mut self, items: &[Id]) -> Result<Vec<Tree>, Cause> {
        items.iter().enumerate().map(|(at, &item)| self.child(Step::Position(at), item)).collect()
    }

    fn name(&self) -> String {
        let steps = self.path.iter().map(|step| match *step {
            Step::Position(position) => position.to_string(),
            Step::Key(key) => match &self.objects[key] {
                Object::Int(number) => number.to_string(),
                other => other.word().unwrap_or("?").into(),
            },
        });
        steps.collect::<Vec<_>>().join(".")
    }

    fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        let size = |&id: &Id| match self.objects[id] {
            Object::Int(size) => usize::try_from(size).ok(),
            _ => None,
        };
        self.objects[id].items().filter(|items| items.len() <= MAX_RANK)?.iter().map(size).collect()
    }

    fn array(&mut self, array: &Pickled, name: &str) -> Result<Value, Cause> {
        let damaged = |part| invalid!("its {part} is damaged.");
        let Object::DType(descr) = &self.objects[array.dtype] else { return Err(damaged("dtype")) };
        let sizes = array.shape.map_or(Some(Vec::new()), |shape| self.sizes(shape));
        let mut stored = Stored::new(descr, sizes.ok_or_else(|| damaged("shape"))?, array.fortran)?;
        if (self.from_paddle || array.bits_of == Some(DType::BF16)) && stored.ty.dtype == DType::U16
        {
            stored.ty.dtype = DType::BF16;
        }
        if let Some(axes) = array.axes {
            let is_permutation = |axes: &Vec<_>| {
                axes.len() == stored.axes.len()
                    && stored.axes.iter().all(|axis| axes.contains(axis))
            };
            stored.axes =
                self.sizes(axes).filter(is_permutation).ok_or_else(|| damaged("order of axes"))?;
        }
        let (Object::Bytes(data) | Object::Text(data)) = &self.objects[array.data] else {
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
    source: &'a mut dyn Source,
) -> Result<(Box<dyn Read + 'a>, u64), Cause> {
    if !data.utf8 {
        return Ok((data.stored(source)?, data.stored_length()));
    }
    let bytes = data.to_bytes(source)?;
    let length = bytes.len() as u64;
    Ok((Box::new(std::io::Cursor::new(bytes)), length))
}

/// Arrays cannot be keys, so NumPy's scalars become Python's.
fn as_key(tree: Tree) -> Result<Tree, Cause> {
    let unfit = || invalid!("the pickle has a dict whose key is an array, a list or a dict.");
    Ok(match tree {
        Tree::Tuple(items) => Tree::Tuple(items.into_iter().map(as_key).collect::<Result<_, _>>()?),
        Tree::Array(value) => match value.item() {
            Some(Number::Bool(flag)) => Tree::Bool(flag),
            Some(Number::Int(number)) => Tree::Int(number),
            Some(Number::Float(number)) => Tree::Float(number),
            _ => return Err(unfit()),
        },
        Tree::List(_) | Tree::Dict(_) | Tree::Record(..) => return Err(unfit()),
        plain => plain,
    })
}
