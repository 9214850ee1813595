//! The allow-list, and what calling each of its names would have made.

use ferrax_ir::DType;

use super::text::Text;
use super::{Id, Object, Pickled};
use crate::Cause;
use crate::error::{invalid, quoted};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Global {
    Ndarray,
    DType,
    Reconstruct,
    Scalar,
    FromBuffer,
    OrderedDict,
    Encode,
    Tuple,
    Bytes,
    Bfloat16,
    JaxArray,
    JaxKeys,
    JaxGenerator,
    FerraxArray,
    /// How protocols 0 and 1 make an instance.
    Reconstructor,
}

impl Global {
    pub fn named(module: &str, name: &str) -> Option<Self> {
        Some(match (module, name) {
            ("numpy", "ndarray") => Self::Ndarray,
            ("numpy", "dtype") => Self::DType,
            ("numpy._core.multiarray" | "numpy.core.multiarray", "_reconstruct") => {
                Self::Reconstruct
            }
            ("numpy._core.multiarray" | "numpy.core.multiarray", "scalar") => Self::Scalar,
            ("numpy._core.numeric" | "numpy.core.numeric", "_frombuffer") => Self::FromBuffer,
            ("collections", "OrderedDict") => Self::OrderedDict,
            ("_codecs", "encode") => Self::Encode,
            ("builtins" | "__builtin__", "tuple") => Self::Tuple,
            ("builtins" | "__builtin__", "bytes") => Self::Bytes,
            ("ml_dtypes", "bfloat16") => Self::Bfloat16,
            ("jax._src.array", "_reconstruct_array")
            | ("jax._src.device_array", "reconstruct_device_array") => Self::JaxArray,
            ("jax._src.random.prng" | "jax._src.prng", "PRNGKeyArray") => Self::JaxKeys,
            ("jax._src.random.prng" | "jax._src.prng", "PRNGImpl") => Self::JaxGenerator,
            ("ferrax._export", "_restore") => Self::FerraxArray,
            ("copyreg" | "copy_reg", "_reconstructor") => Self::Reconstructor,
            _ => return None,
        })
    }

    /// `None` if these are not the arguments that a pickle of arrays gives it.
    pub fn call(self, arguments: &[Id], objects: &[Object]) -> Option<Object> {
        let array = |array| Object::Array(Some(Box::new(array)));
        Some(match (self, arguments) {
            (Self::DType, &[code, ..]) => Object::DType(match &objects[code] {
                Object::Global(Self::Bfloat16) => "V2".into(),
                code => code.word().filter(|code| code.len() <= 16)?.into(),
            }),
            (Self::Reconstruct, &[class, _, _]) => match objects[class] {
                Object::Global(Self::Ndarray) => Object::Array(None),
                _ => return None,
            },
            (Self::Scalar, &[dtype, data]) => array(Pickled::new(dtype, None, data)),
            (Self::FromBuffer, &[data, dtype, shape, order, ref more @ ..]) => {
                let (fortran, axes) = match (objects[order].word()?, more) {
                    ("C", []) => (false, None),
                    ("F", []) => (true, None),
                    ("K", &[axes]) => (false, Some(axes)),
                    _ => return None,
                };
                array(Pickled { fortran, axes, ..Pickled::new(dtype, Some(shape), data) })
            }
            (Self::OrderedDict, []) => Object::Dict(Vec::new()),
            (Self::OrderedDict, &[pairs]) => {
                let pair = |&id: &Id| <[Id; 2]>::try_from(objects[id].items()?).ok();
                let pairs: Option<Vec<_>> = objects[pairs].items()?.iter().map(pair).collect();
                Object::Dict(pairs?.concat())
            }
            (Self::Encode, &[text, codec]) => match (&objects[text], objects[codec].word()?) {
                (Object::Text(text), "latin1" | "latin-1") => Object::Bytes(text.clone()),
                _ => return None,
            },
            (Self::Tuple, []) => Object::Tuple(Vec::new()),
            (Self::Tuple, &[items]) => Object::Tuple(objects[items].items()?.to_vec()),
            (Self::Bytes, []) => Object::Bytes(Text::kept(&[], false)),
            // The first two are NumPy's recipe for an empty array.
            (Self::JaxArray, &[_, _, state, aval]) => {
                let weak = objects[aval].get("weak_type", objects).map(|id| &objects[id]);
                let weak = matches!(weak, Some(Object::Bool(true)));
                array(Pickled { weak, ..array_with_state(state, objects)? })
            }
            (Self::FerraxArray, &[data, weak, kind]) => {
                let (Object::Array(Some(data)), &Object::Bool(weak)) =
                    (&objects[data], &objects[weak])
                else {
                    return None;
                };
                let bits_of = match (&objects[kind], objects[kind].word()) {
                    (Object::None, _) => None,
                    (_, Some("bfloat16")) => Some(DType::BF16),
                    (_, Some("key")) => Some(DType::Key),
                    _ => return None,
                };
                array(Pickled { weak, bits_of, ..Pickled::clone(data) })
            }
            (Self::Reconstructor, &[class, _base, contents]) => instance(class, contents, objects)?,
            _ => return None,
        })
    }
}

/// What `__new__` would have made, or `None` if `class` does not take `arguments`.
pub fn instance(class: Id, arguments: Id, objects: &[Object]) -> Option<Object> {
    Some(match (&objects[class], &objects[arguments]) {
        (Object::Global(Global::JaxKeys), _) => Object::Keys,
        // Its name follows the shape of a key and four functions.
        (Object::Global(Global::JaxGenerator), Object::Tuple(fields)) => {
            Object::Generator(objects[*fields.get(5)?].word()?.into())
        }
        (Object::Foreign(_), Object::Tuple(_)) => Object::Record(class, arguments),
        _ => return None,
    })
}

pub fn refusal(what: &str) -> Cause {
    invalid!(
        "the pickle needs {what}, which is refused: ferrax runs no code from a file, and reads \
         only arrays, numbers, strings, lists, tuples and dicts.\n\
         Fix: if you trust the file, load it with pickle, and save its arrays with fx.save_weights."
    )
}

/// The refusal of the first of `ids` that is a foreign global, or an instance of one.
pub fn foreign(ids: &[Id], objects: &[Object]) -> Option<Cause> {
    ids.iter().find_map(|&id| match &objects[id] {
        Object::Foreign(name) => Some(refusal(&quoted(&name.join(".")))),
        Object::Record(class, _) => foreign(&[*class], objects),
        _ => None,
    })
}

fn array_with_state(state: Id, objects: &[Object]) -> Option<Pickled> {
    let &[_version, shape, dtype, fortran, data] = objects[state].items()? else { return None };
    let fortran = match objects[fortran] {
        Object::Bool(flag) => flag,
        Object::Int(flag @ (0 | 1)) => flag == 1,
        _ => return None,
    };
    Some(Pickled { fortran, ..Pickled::new(dtype, Some(shape), data) })
}

/// What `__setstate__` would have made of `target`, or `None` if `state` does not suit it.
pub fn with_state(target: Id, state: Id, objects: &[Object]) -> Option<Object> {
    Some(match (&objects[target], objects[state].items()) {
        (Object::DType(code), Some(&[_version, order, _subarray, fields, ..])) => {
            let order =
                objects[order].word().filter(|order| ["<", ">", "|", "="].contains(order))?;
            let code = code.trim_start_matches(['<', '>', '|', '=']);
            match objects[fields] {
                Object::None => Object::DType(format!("{order}{code}")),
                _ => Object::DType("structured".into()),
            }
        }
        (Object::Array(None), _) => Object::Array(Some(array_with_state(state, objects)?.into())),
        (Object::Keys, _) => {
            let field = |name| objects[state].get(name, objects).map(|id| &objects[id]);
            match (field("_impl")?, field("_base_array")?) {
                (Object::Generator(name), Object::Array(Some(words))) if name == "threefry2x32" => {
                    let keys = Pickled { bits_of: Some(DType::Key), ..Pickled::clone(words) };
                    Object::Array(Some(keys.into()))
                }
                (Object::Generator(name), _) => Object::Generator(name.clone()),
                _ => return None,
            }
        }
        _ => return None,
    })
}
