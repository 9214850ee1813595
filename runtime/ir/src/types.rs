//! Shapes, and the type of an array: what is known of it before any element is.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::placement::Incidental;
use crate::{DType, Dim, Result, Varying, ensure};

/// As in NumPy.
pub const MAX_RANK: usize = 64;
/// Keeps every byte offset well inside an `i64`.
const MAX_ELEMENTS: i64 = 1 << 56;

/// Cheap to clone; a scalar's shape allocates nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(Option<Arc<[Dim]>>);

impl Shape {
    pub const SCALAR: Self = Self(None);

    pub fn of(sizes: &[usize]) -> Self {
        sizes.iter().map(|&size| Dim::from(size)).collect()
    }

    pub fn elements(&self) -> Dim {
        self.iter().fold(Dim::ONE, |product, dim| &product * dim)
    }

    pub fn is_fixed(&self) -> bool {
        self.iter().all(|dim| dim.fixed().is_some())
    }

    /// The sizes as numbers.
    ///
    /// # Panics
    /// On a named size. Values, and the Programs that backends are given, have none.
    pub fn sizes(&self) -> SmallVec<[usize; 6]> {
        self.iter().map(|dim| dim.fixed().expect("a shape with only fixed sizes")).collect()
    }

    /// NumPy's broadcast of two shapes.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        if self == other || other.is_empty() {
            return Some(self.clone());
        }
        if self.len() < other.len() {
            return other.broadcast(self);
        }
        let mut dims = self.to_vec();
        for (dim, other) in dims.iter_mut().rev().zip(other.iter().rev()) {
            if *dim == Dim::ONE {
                *dim = other.clone();
            } else if dim != other && *other != Dim::ONE {
                return None;
            }
        }
        Some(dims.into())
    }

    pub fn inserted(&self, axis: usize, dim: Dim) -> Self {
        self[..axis].iter().cloned().chain([dim]).chain(self[axis..].iter().cloned()).collect()
    }

    pub fn replaced(&self, axis: usize, dim: Dim) -> Self {
        let mut dims = self.to_vec();
        dims[axis] = dim;
        dims.into()
    }

    pub fn without(&self, axes: &[usize]) -> Self {
        let kept = self.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        kept.map(|(_, dim)| dim.clone()).collect()
    }

    /// Refuses negative sizes, and shapes past the limits of rank and size.
    pub fn check(&self) -> Result<()> {
        let rank = self.len();
        ensure!(rank <= MAX_RANK, Value, "an array has at most {MAX_RANK} axes, but got {rank}.");
        let mut elements = 1i64;
        for dim in self.iter() {
            if let Dim::Fixed(size) = dim {
                ensure!(*size >= 0, Type, "sizes cannot be negative, but got the shape {self}.");
                elements = elements.saturating_mul(*size.max(&1));
            }
        }
        ensure!(elements <= MAX_ELEMENTS, Value, "the shape {self} has over 2**56 elements.");
        Ok(())
    }
}

impl Deref for Shape {
    type Target = [Dim];

    fn deref(&self) -> &[Dim] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl From<&[Dim]> for Shape {
    fn from(dims: &[Dim]) -> Self {
        Self((!dims.is_empty()).then(|| dims.into()))
    }
}

impl From<Vec<Dim>> for Shape {
    fn from(dims: Vec<Dim>) -> Self {
        Self((!dims.is_empty()).then(|| dims.into()))
    }
}

impl FromIterator<Dim> for Shape {
    fn from_iter<I: IntoIterator<Item = Dim>>(dims: I) -> Self {
        dims.into_iter().collect::<SmallVec<[Dim; 6]>>().as_slice().into()
    }
}

/// Prints as a Python tuple.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = if self.len() == 1 { "," } else { "" };
        write!(f, "({}{comma})", joined(self.iter(), ", "))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
    /// Came from a Python scalar, and so yields to the other operand in promotion.
    pub weak: bool,
    /// Of a [ref](crate::refs) that holds such an array.
    pub is_ref: bool,
    /// Of a ref that is written without derivatives. Its callers see to that, by stopping them.
    pub no_grad: bool,
    /// Empty outside `shard_map`.
    pub varying: Varying,
    /// Its [placement](crate::placement).
    pub label: Incidental,
}

/// The flags share a byte, since every call of a jitted function hashes its arguments' types.
impl Hash for Type {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let flags = u8::from(self.weak) | u8::from(self.is_ref) << 1 | u8::from(self.no_grad) << 2;
        if self.varying.is_empty() {
            return (self.dtype, &self.shape, flags).hash(state);
        }
        (self.dtype, &self.shape, flags | 8, self.varying).hash(state);
    }
}

impl Type {
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        let (shape, varying) = (shape.into(), Varying::NONE);
        Self {
            dtype,
            shape,
            weak: false,
            is_ref: false,
            no_grad: false,
            varying,
            label: Incidental::default(),
        }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn with_shape(&self, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        let label = Incidental(self.placement().for_shape(&self.shape, &shape));
        Self { shape, label, ..*self }
    }

    /// The type of `count` such arrays, along a new first axis.
    pub fn stacked(&self, count: &Dim) -> Self {
        self.with_shape(self.shape.inserted(0, count.clone()))
    }

    pub fn with_weak(&self, weak: bool) -> Self {
        Self { weak, ..self.clone() }
    }

    /// The type of a ref that holds such an array.
    pub fn as_ref_type(&self, no_grad: bool) -> Self {
        Self { weak: false, is_ref: true, no_grad, ..self.clone() }
    }

    /// The type of what such a ref holds.
    pub fn contents(&self) -> Self {
        Self { is_ref: false, no_grad: false, ..self.clone() }
    }

    /// For a ref, that of its contents.
    pub fn tangent(&self) -> Self {
        let dtype = self.dtype.tangent();
        Self { dtype, weak: self.weak && dtype == self.dtype, ..self.contents() }
    }

    /// Equal but for weakness, and for what varies.
    pub fn matches(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.is_ref == other.is_ref
    }

    /// The number of elements. The shape must be fixed.
    pub fn elements(&self) -> usize {
        self.shape.iter().map(|dim| dim.fixed().expect("a shape with only fixed sizes")).product()
    }

    /// The bytes of a dense array. The shape must be fixed.
    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bytes()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(self.dtype.name()))
    }
}

impl Type {
    /// As text, with this name for its dtype.
    pub fn spelled(&self, dtype: &str) -> String {
        let array = format!("{dtype}{}{}", self.placement().spell(&self.shape), self.varying);
        if self.is_ref { format!("Ref{{{array}}}") } else { array }
    }
}

pub fn joined<T: fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
