//! Which axes of a shape are drawn, and which elements are listed.

use crate::array::ElementSource;
use crate::summary::{Corners, ElementKind, Selection};

/// A non-empty shape read as `[batch.., rows, columns, channels]`, ignoring axes of size one.
pub struct PictureLayout<'a> {
    shape: &'a [usize],
    row_axis: Option<usize>,
    column_axis: Option<usize>,
    channel_axis: Option<usize>,
}

impl<'a> PictureLayout<'a> {
    pub fn of(shape: &'a [usize]) -> Self {
        let mut axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        // A short last axis after two longer ones holds the components of a field or of a colour.
        let channels_last = matches!(axes[..], [.., rows, columns, last]
            if shape[last] <= 4 && shape[rows].min(shape[columns]) > 4);
        let channel_axis = if channels_last { axes.pop() } else { None };
        let column_axis = axes.pop();
        Self { shape, row_axis: axes.pop(), column_axis, channel_axis }
    }

    fn size(&self, axis: Option<usize>) -> usize {
        axis.map_or(1, |axis| self.shape[axis])
    }

    pub fn is_line(&self) -> bool {
        self.row_axis.is_none()
    }

    /// Rows and columns.
    pub fn extent(&self) -> [usize; 2] {
        [self.size(self.row_axis), self.size(self.column_axis)]
    }

    /// The source with rows and columns exchanged, if its planes are quicker to read that way.
    pub fn by_columns<'s>(&self, source: &ElementSource<'s>) -> Option<ElementSource<'s>> {
        let view = source.view.better_swapped(self.row_axis?, self.column_axis?)?;
        Some(source.with_view(view))
    }

    pub fn channels(&self) -> usize {
        self.size(self.channel_axis)
    }

    /// The plane through the element at a flat position, with all its channels if `whole_cells`.
    pub fn selection(&self, mut position: usize, whole_cells: bool) -> Selection {
        let kept = [self.row_axis, self.column_axis, self.channel_axis.filter(|_| whole_cells)];
        let mut selection = vec![None; self.shape.len()];
        for (axis, &size) in self.shape.iter().enumerate().rev() {
            if !kept.contains(&Some(axis)) {
                selection[axis] = Some(position % size);
            }
            position /= size;
        }
        selection
    }

    /// The corners of the first plane.
    pub fn corners(&self, source: &ElementSource) -> Corners {
        let [height, width] = self.extent();
        let rows = ends(height, 10, 3);
        let columns = match source.elements.kind() {
            _ if self.is_line() => ends(width, 32, 8),
            ElementKind::Complex => ends(width, 5, 2),
            _ => ends(width, 10, 3),
        };
        let positions = rows.iter().flat_map(|row| columns.iter().map(move |c| row * width + c));
        let values = positions.map(|at| source.get(at * self.channels())).collect();
        Corners {
            selection: self.selection(0, false),
            rows: (!self.is_line()).then_some(rows),
            columns,
            values,
        }
    }
}

/// Every position of an axis no longer than `whole`, or else `edge` from each end.
fn ends(size: usize, whole: usize, edge: usize) -> Vec<usize> {
    if size <= whole { (0..size).collect() } else { (0..edge).chain(size - edge..size).collect() }
}
