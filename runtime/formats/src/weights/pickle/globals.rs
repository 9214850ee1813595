//! The allow-list, and what calling each of its names would have made.

use ferrax_ir::DType;

use super::text::Text;
use super::{ObjectId, PickleObject, Pickled};
use crate::Cause;
use crate::error::{invalid, quoted};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PickleGlobal {
    Ndarray,
    DType,
    Reconstruct,
    Scalar,
    FromBuffer,
    OrderedDict,
    Encode,
    Tuple,
    Bytes,
    /// A float that ml_dtypes teaches NumPy, as `StoredArray` spells it.
    NarrowFloat(&'static str),
    JaxArray,
    JaxKeys,
    JaxGenerator,
    FerraxArray,
    /// How protocols 0 and 1 make an instance.
    Reconstructor,
}

impl PickleGlobal {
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
            ("ml_dtypes", "bfloat16") => Self::NarrowFloat("V2"),
            ("ml_dtypes", "float8_e4m3fn") => Self::NarrowFloat("float8_e4m3fn"),
            ("ml_dtypes", "float8_e5m2") => Self::NarrowFloat("float8_e5m2"),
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
    pub fn call(self, arguments: &[ObjectId], objects: &[PickleObject]) -> Option<PickleObject> {
        let array = |array| PickleObject::Array(Some(Box::new(array)));
        Some(match (self, arguments) {
            (Self::DType, &[code, ..]) => PickleObject::DType(match &objects[code] {
                &PickleObject::Global(Self::NarrowFloat(descr)) => descr.into(),
                code => code.word().filter(|code| code.len() <= 16)?.into(),
            }),
            (Self::Reconstruct, &[class, _, _]) => match objects[class] {
                PickleObject::Global(Self::Ndarray) => PickleObject::Array(None),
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
            (Self::OrderedDict, []) => PickleObject::Dict(Vec::new()),
            (Self::OrderedDict, &[pairs]) => {
                let pair = |&id: &ObjectId| <[ObjectId; 2]>::try_from(objects[id].items()?).ok();
                let pairs: Option<Vec<_>> = objects[pairs].items()?.iter().map(pair).collect();
                PickleObject::Dict(pairs?.concat())
            }
            (Self::Encode, &[text, codec]) => match (&objects[text], objects[codec].word()?) {
                (PickleObject::Text(text), "latin1" | "latin-1") => {
                    PickleObject::Bytes(text.clone())
                }
                _ => return None,
            },
            (Self::Tuple, []) => PickleObject::Tuple(Vec::new()),
            (Self::Tuple, &[items]) => PickleObject::Tuple(objects[items].items()?.to_vec()),
            (Self::Bytes, []) => PickleObject::Bytes(Text::kept(&[], false)),
            // The first two are NumPy's recipe for an empty array.
            (Self::JaxArray, &[_, _, state, aval]) => {
                let weak = objects[aval].get("weak_type", objects).map(|id| &objects[id]);
                let weak = matches!(weak, Some(PickleObject::Bool(true)));
                array(Pickled { weak, ..array_with_state(state, objects)? })
            }
            (Self::FerraxArray, &[data, weak, kind]) => {
                let (PickleObject::Array(Some(data)), &PickleObject::Bool(weak)) =
                    (&objects[data], &objects[weak])
                else {
                    return None;
                };
                let bits_of = match (&objects[kind], objects[kind].word()) {
                    (PickleObject::None, _) => None,
                    (_, Some(name @ ("bfloat16" | "float8_e4m3fn" | "float8_e5m2"))) => {
                        DType::from_name(name)
                    }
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
pub fn instance(
    class: ObjectId,
    arguments: ObjectId,
    objects: &[PickleObject],
) -> Option<PickleObject> {
    Some(match (&objects[class], &objects[arguments]) {
        (PickleObject::Global(PickleGlobal::JaxKeys), _) => PickleObject::Keys,
        // Its name follows the shape of a key and four functions.
        (PickleObject::Global(PickleGlobal::JaxGenerator), PickleObject::Tuple(fields)) => {
            PickleObject::Generator(objects[*fields.get(5)?].word()?.into())
        }
        (PickleObject::Foreign(_), PickleObject::Tuple(_)) => {
            PickleObject::Record(class, arguments)
        }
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
pub fn foreign(ids: &[ObjectId], objects: &[PickleObject]) -> Option<Cause> {
    ids.iter().find_map(|&id| match &objects[id] {
        PickleObject::Foreign(name) => Some(refusal(&quoted(&name.join(".")))),
        PickleObject::Record(class, _) => foreign(&[*class], objects),
        _ => None,
    })
}

fn array_with_state(state: ObjectId, objects: &[PickleObject]) -> Option<Pickled> {
    let &[_version, shape, dtype, fortran, data] = objects[state].items()? else { return None };
    let fortran = match objects[fortran] {
        PickleObject::Bool(flag) => flag,
        PickleObject::Int(flag @ (0 | 1)) => flag == 1,
        _ => return None,
    };
    Some(Pickled { fortran, ..Pickled::new(dtype, Some(shape), data) })
}

/// What `__setstate__` would have made of `target`, or `None` if `state` does not suit it.
pub fn with_state(
    target: ObjectId,
    state: ObjectId,
    objects: &[PickleObject],
) -> Option<PickleObject> {
    Some(match (&objects[target], objects[state].items()) {
        (PickleObject::DType(code), Some(&[_version, order, _subarray, fields, ..])) => {
            let order =
                objects[order].word().filter(|order| ["<", ">", "|", "="].contains(order))?;
            let code = code.trim_start_matches(['<', '>', '|', '=']);
            match objects[fields] {
                PickleObject::None => PickleObject::DType(format!("{order}{code}")),
                _ => PickleObject::DType("structured".into()),
            }
        }
        (PickleObject::Array(None), _) => {
            PickleObject::Array(Some(array_with_state(state, objects)?.into()))
        }
        (PickleObject::Keys, _) => {
            let field = |name| objects[state].get(name, objects).map(|id| &objects[id]);
            match (field("_impl")?, field("_base_array")?) {
                (PickleObject::Generator(name), PickleObject::Array(Some(words)))
                    if name == "threefry2x32" =>
                {
                    let keys = Pickled { bits_of: Some(DType::Key), ..Pickled::clone(words) };
                    PickleObject::Array(Some(keys.into()))
                }
                (PickleObject::Generator(name), _) => PickleObject::Generator(name.clone()),
                _ => return None,
            }
        }
        _ => return None,
    })
}
