//! All that is shown of an array, as plain data whose size does not grow with the array's.

/// An array, reduced for display.
///
/// Statistics and pictures treat a bool as 0 or 1, and a complex number as its magnitude.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub dtype_name: String,
    pub device: String,
    pub shape: Vec<usize>,
    pub bytes: usize,
    pub kind: ElementKind,
    /// The mean and the picture's values are measured from here. It is zero except for integers
    /// so large that an `f64` would lose the differences between them.
    pub origin: i128,
    /// Absent when no element is finite.
    pub finite: Option<Finite>,
    pub nan: Option<Occurrences>,
    pub positive_infinity: Option<Occurrences>,
    pub negative_infinity: Option<Occurrences>,
    /// Absent for an empty array.
    pub corners: Option<Corners>,
    /// Absent for an empty array, or if none was asked for.
    pub picture: Option<Picture>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementKind {
    Bool,
    Integer,
    Float,
    Complex,
}

/// One element, exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExactNumber {
    Bool(bool),
    Integer(i128),
    /// A float of at most 32 bits.
    Single(f32),
    Double(f64),
    Complex([f64; 2]),
}

impl ExactNumber {
    /// The nearest `f64` to this number's signed distance from `origin`.
    pub fn offset_from(self, origin: i128) -> f64 {
        match self {
            Self::Bool(value) => f64::from(value),
            Self::Integer(value) => (value - origin) as f64,
            Self::Single(value) => f64::from(value),
            Self::Double(value) => value,
            Self::Complex([re, im]) => re.hypot(im),
        }
    }
}

/// Statistics of the finite elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Finite {
    pub count: usize,
    pub min: ExactNumber,
    pub max: ExactNumber,
    pub mean: f64,
    /// The population's standard deviation.
    pub deviation: f64,
    /// Counts in equal bins from `min` to `max`. For integers each bin spans the same whole number
    /// of values, so the last may reach past `max`.
    pub histogram: Vec<usize>,
}

/// How often one kind of non-finite value occurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occurrences {
    pub count: usize,
    /// The flat, row-major position of the first.
    pub first: usize,
}

/// A line or plane of the array, with one entry per axis. `None` keeps the whole axis, like `:`.
pub type Selection = Vec<Option<usize>>;

/// The elements at the ends of a line, or in the corners of a plane.
#[derive(Clone, Debug, PartialEq)]
pub struct Corners {
    pub selection: Selection,
    /// Ascending positions; `None` for a line.
    pub rows: Option<Vec<usize>>,
    /// Ascending positions.
    pub columns: Vec<usize>,
    /// Row-major, one for each row and column.
    pub values: Vec<ExactNumber>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Picture {
    /// The whole array, in consecutive spans of nearly equal length.
    Line(Vec<LineSpan>),
    /// Planes with one value per cell, to be coloured on one scale.
    Heatmaps(Planes),
    /// Planes with three or four values per cell, each from 0 to 1: RGB or RGBA.
    Images(Planes),
}

/// Consecutive elements of a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LineSpan {
    /// Absent when no element is finite.
    pub finite: Option<MeanAndRange>,
    pub has_nan: bool,
    pub has_infinity: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MeanAndRange {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

/// Some of an array's planes, each cut into a grid of nearly equal blocks.
#[derive(Clone, Debug, PartialEq)]
pub struct Planes {
    /// How many planes the array has, shown or not.
    pub total: usize,
    /// Rows and columns of elements in each plane.
    pub extent: [usize; 2],
    /// Rows and columns of cells in each grid.
    pub grid: [usize; 2],
    /// Values per cell.
    pub channels: usize,
    pub shown: Vec<Plane>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plane {
    pub selection: Selection,
    /// Row-major, channels last. A value is NaN if its block holds a NaN, otherwise positive
    /// infinity if it holds an infinity of either sign, otherwise the block's mean.
    pub cells: Vec<f64>,
}
