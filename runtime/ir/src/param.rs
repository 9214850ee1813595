//! The parameters of an operation as plain data. One description serves printing, hashing,
//! specialising named sizes, and building an operation from its name.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Combine, DType, Dim, Precision, Program, Result, Shape, Type, bail, joined};

pub type Params = Vec<(&'static str, Param)>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Param {
    None,
    Bool(bool),
    /// Any integer, or a named size.
    Dim(Dim),
    /// The bits of an `f64`, so that it can be hashed, and NaN equals itself.
    Float(u64),
    Text(Arc<str>),
    List(Vec<Param>),
    Program(ByAddress<Program>),
    /// Code that belongs to one trace: a callback or a custom rule.
    Code(ByAddress<dyn Any + Send + Sync>),
}

/// Equal only to itself.
pub struct ByAddress<T: ?Sized>(pub Arc<T>);

impl<T: ?Sized> Clone for ByAddress<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> PartialEq for ByAddress<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> Eq for ByAddress<T> {}

impl<T: ?Sized> Hash for ByAddress<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}

impl Param {
    /// Rewrites every parameter that is not a list.
    pub(crate) fn map(self, leaf: &mut impl FnMut(Self) -> Result<Self>) -> Result<Self> {
        match self {
            Self::List(items) => {
                items.into_iter().map(|item| item.map(leaf)).collect::<Result<_>>().map(Self::List)
            }
            other => leaf(other),
        }
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(flag) => f.write_str(if *flag { "True" } else { "False" }),
            Self::Dim(dim) => dim.fmt(f),
            Self::Float(bits) => write!(f, "{:?}", f64::from_bits(*bits)),
            Self::Text(text) => f.write_str(text),
            Self::List(items) => write!(f, "[{}]", joined(items, ", ")),
            Self::Program(_) => f.write_str("<program>"),
            Self::Code(_) => f.write_str("<function>"),
        }
    }
}

/// A type that a primitive's field may have.
pub trait Field: Sized {
    /// Whether it is a [`Code`].
    const IS_CODE: bool = false;

    fn to_param(&self) -> Param;
    fn from_param(param: &Param) -> Option<Self>;

    fn has_named_size(&self) -> bool {
        false
    }
}

/// The parameter `name` of an operation that is being built.
pub fn field<T: Field>(operation: &str, name: &str, params: &[(&str, Param)]) -> Result<T> {
    let Some((_, param)) = params.iter().find(|(key, _)| *key == name) else {
        bail!(Type, "{operation} needs the parameter `{name}`.");
    };
    match T::from_param(param) {
        Some(value) => Ok(value),
        None => bail!(Type, "{operation} cannot take {name}={param}."),
    }
}

macro_rules! fields {
    ($($ty:ty: |$value:ident| $to:expr, $pattern:pat => $from:expr $(, named if $named:expr)?;)*) => {$(
        impl Field for $ty {
            fn to_param(&self) -> Param {
                let $value = self;
                $to
            }

            fn from_param(param: &Param) -> Option<Self> {
                if let $pattern = param { $from } else { None }
            }

            $(fn has_named_size(&self) -> bool {
                let $value = self;
                $named
            })?
        }
    )*};
}

/// Lets an enum without data be a field, with a name for each variant.
#[macro_export]
macro_rules! spelled {
    ($ty:ty { $($variant:ident: $name:literal),* $(,)? }) => {
        impl $crate::Field for $ty {
            fn to_param(&self) -> $crate::Param {
                $crate::Param::Text(match self { $(Self::$variant => $name),* }.into())
            }

            fn from_param(param: &$crate::Param) -> Option<Self> {
                let $crate::Param::Text(name) = param else { return None };
                match &**name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

spelled!(Combine { Add: "add", Mul: "mul", Max: "max", Min: "min" });
spelled!(Precision { Default: "default", High: "high", Highest: "highest" });

fields! {
    bool: |flag| Param::Bool(*flag), Param::Bool(flag) => Some(*flag);
    i64: |n| Param::Dim(Dim::Fixed(*n)), Param::Dim(Dim::Fixed(n)) => Some(*n);
    f64: |x| Param::Float(x.to_bits()), Param::Float(bits) => Some(f64::from_bits(*bits));
    usize: |n| Param::Dim((*n).into()), Param::Dim(dim) => dim.fixed();
    Dim: |dim| Param::Dim(dim.clone()), Param::Dim(dim) => Some(dim.clone()),
        named if matches!(dim, Dim::Named(_));
    Shape: |shape| shape.to_vec().to_param(), Param::List(dims) => dims.iter().map(Dim::from_param).collect(),
        named if shape.iter().any(Dim::has_named_size);
    Arc<str>: |text| Param::Text(text.clone()), Param::Text(text) => Some(text.clone());
    DType: |dtype| Param::Text(dtype.name().into()), Param::Text(name) => DType::from_name(name);
    Arc<Program>: |program| Param::Program(ByAddress(program.clone())),
        Param::Program(program) => Some(program.0.clone()), named if Program::has_named_size(program);
    Type: |ty| Param::List(vec![ty.dtype.to_param(), ty.shape.to_param(), ty.weak.to_param()]),
        Param::List(parts) => Some(Type {
            weak: Field::from_param(parts.get(2)?)?,
            ..Type::new(Field::from_param(parts.first()?)?, Shape::from_param(parts.get(1)?)?)
        }), named if ty.shape.has_named_size();
}

impl<T: Field> Field for Vec<T> {
    fn to_param(&self) -> Param {
        Param::List(self.iter().map(T::to_param).collect())
    }

    fn from_param(param: &Param) -> Option<Self> {
        let Param::List(items) = param else { return None };
        items.iter().map(T::from_param).collect()
    }

    fn has_named_size(&self) -> bool {
        self.iter().any(T::has_named_size)
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn to_param(&self) -> Param {
        Param::List(self.iter().map(T::to_param).collect())
    }

    fn from_param(param: &Param) -> Option<Self> {
        Vec::from_param(param)?.try_into().ok()
    }

    fn has_named_size(&self) -> bool {
        self.iter().any(T::has_named_size)
    }
}

impl<T: Field> Field for Option<T> {
    const IS_CODE: bool = T::IS_CODE;

    fn to_param(&self) -> Param {
        self.as_ref().map_or(Param::None, T::to_param)
    }

    fn from_param(param: &Param) -> Option<Self> {
        if *param == Param::None { Some(None) } else { T::from_param(param).map(Some) }
    }

    fn has_named_size(&self) -> bool {
        self.as_ref().is_some_and(T::has_named_size)
    }
}

/// A field that holds code.
pub struct Code<T: ?Sized>(Arc<Arc<T>>);

/// A clone is the same code, so operations that hold it can be equal.
impl<T: ?Sized> Clone for Code<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> Code<T> {
    pub fn new(code: Arc<T>) -> Self {
        Self(Arc::new(code))
    }

    pub fn get(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T: ?Sized + Send + Sync + 'static> Field for Code<T> {
    const IS_CODE: bool = true;

    fn to_param(&self) -> Param {
        Param::Code(ByAddress(self.0.clone()))
    }

    fn from_param(param: &Param) -> Option<Self> {
        let Param::Code(code) = param else { return None };
        code.0.clone().downcast().ok().map(Self)
    }
}

/// Declares a primitive's name and parameters, and enters it in the [registry](crate::registry).
///
/// Saved models hold these names, so a released one keeps its meaning for ever. A parameter that is
/// added later needs a default that does what was done before, as in `exact: bool = false`. It is
/// saved only where it has another value, so old files open, and old readers refuse only what uses it.
#[macro_export]
macro_rules! primitive {
    ($(#[$doc:meta])* $ty:ident($name:literal) $fields:tt) => {
        $crate::primitive!(@unlisted $(#[$doc])* $ty($name) $fields);
        $crate::registry::submit!($crate::registry::Registration { name: $name, build: $ty::build });
    };
    (@unlisted $(#[$doc:meta])* $ty:ident($name:literal) { $($(#[$field_doc:meta])* $field:ident: $field_ty:ty $(= $default:expr)?),* $(,)? }) => {
        $(#[$doc])*
        pub struct $ty { $($(#[$field_doc])* pub $field: $field_ty),* }

        impl $ty {
            pub const NAME: &'static str = $name;

            fn build(_params: &[(&str, $crate::Param)]) -> $crate::Result<$crate::Op> {
                $(let $field = $(if _params.iter().all(|(key, _)| *key != stringify!($field)) {
                    $default
                } else)? {
                    $crate::field($name, stringify!($field), _params)?
                };)*
                Ok(Self { $($field),* }.into())
            }
        }

        impl $crate::Described for $ty {
            fn name(&self) -> &'static str {
                Self::NAME
            }

            fn params(&self) -> $crate::Params {
                vec![$((stringify!($field), $crate::Field::to_param(&self.$field))),*]
            }

            fn defaults(&self) -> $crate::Params {
                vec![$($((stringify!($field), <$field_ty as $crate::Field>::to_param(&$default)),)?)*]
            }

            fn has_named_size(&self) -> bool {
                false $(|| $crate::Field::has_named_size(&self.$field))*
            }

            fn holds_code(&self) -> bool {
                false $(|| <$field_ty as $crate::Field>::IS_CODE)*
            }

            fn rebuild(&self, params: &[(&str, $crate::Param)]) -> $crate::Result<$crate::Op> {
                Self::build(params)
            }
        }

        impl From<$ty> for $crate::Op {
            fn from(primitive: $ty) -> Self {
                Self::Shared(std::sync::Arc::new(primitive))
            }
        }
    };
}
