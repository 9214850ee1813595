//! The allow-list, and what calling each of its names would have made.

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
}

impl Global {
    pub fn named(module: &str, name: &str) -> Result<Self, Cause> {
        Ok(match (module, name) {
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
            _ => return Err(refusal(&quoted(&format!("{module}.{name}")))),
        })
    }

    /// `None` if these are not the arguments that a pickle of arrays gives it.
    pub fn call(self, arguments: &[Id], objects: &[Object]) -> Option<Object> {
        let array = |array| Object::Array(Some(Box::new(array)));
        Some(match (self, arguments) {
            (Self::DType, &[code, ..]) => {
                Object::DType(objects[code].word().filter(|code| code.len() <= 16)?.into())
            }
            (Self::Reconstruct, &[class, _, _]) => match objects[class] {
                Object::Global(Self::Ndarray) => Object::Array(None),
                _ => return None,
            },
            (Self::Scalar, &[dtype, data]) => {
                array(Pickled { dtype, shape: None, fortran: false, axes: None, data })
            }
            (Self::FromBuffer, &[data, dtype, shape, order, ref more @ ..]) => {
                let (fortran, axes) = match (objects[order].word()?, more) {
                    ("C", []) => (false, None),
                    ("F", []) => (true, None),
                    ("K", &[axes]) => (false, Some(axes)),
                    _ => return None,
                };
                array(Pickled { dtype, shape: Some(shape), fortran, axes, data })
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
            _ => return None,
        })
    }
}

pub fn refusal(what: &str) -> Cause {
    invalid!(
        "the pickle needs {what}, which is refused: ferrax runs no code from a file, and reads \
         only NumPy arrays, numbers, strings, lists, tuples and dicts.\n\
         Fix: if you trust the file, load it with pickle, and save its arrays with fx.save_weights."
    )
}

/// What `__setstate__` would have made of `target`, or `None` if `state` does not suit it.
pub fn with_state(target: Id, state: Id, objects: &[Object]) -> Option<Object> {
    Some(match (&objects[target], objects[state].items()?) {
        (Object::DType(code), &[_version, order, _subarray, fields, ..]) => {
            let order =
                objects[order].word().filter(|order| ["<", ">", "|", "="].contains(order))?;
            let code = code.trim_start_matches(['<', '>', '|', '=']);
            match objects[fields] {
                Object::None => Object::DType(format!("{order}{code}")),
                _ => Object::DType("structured".into()),
            }
        }
        (Object::Array(None), &[_version, shape, dtype, fortran, data]) => {
            let fortran = match objects[fortran] {
                Object::Bool(flag) => flag,
                Object::Int(flag @ (0 | 1)) => flag == 1,
                _ => return None,
            };
            let array = Pickled { dtype, shape: Some(shape), fortran, axes: None, data };
            Object::Array(Some(array.into()))
        }
        _ => return None,
    })
}
