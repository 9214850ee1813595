//! The readers of tables. Python feeds them a few megabytes a call.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use ferrax_display::summary::{ExactNumber, Occurrences};
use ferrax_display::{HostArray, SummaryOptions, TypedSlice, sparkline_html, summarize};
use ferrax_runtime::ir::{Buffer, DType, Device, Shape, Type, Value, bail};
use ferrax_runtime::{Runtime, dense};
use ferrax_tables::{
    ArrowInput, ArrowSource, Column, ColumnKind, ColumnLabels, DateOrder, Declared, Delimited,
    Dialect, Error, FileLayout, Libsvm, Numbers, Sheet, Wanted,
};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped};
use crate::arrow::take_stream;
use crate::error::{Failure, Outcome};

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::from(match error {
            Error::Stopped(cause) => return cause.into(),
            Error::Invalid(message) => PyValueError::new_err(message),
            Error::NotNumbers { .. } => PyTypeError::new_err(error.to_string()),
            Error::Stream { errno, .. } => PyOSError::new_err((errno, error.to_string())),
            Error::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        })
    }
}

/// A dtype's name, and the bytes of an array of it.
type Raw = (&'static str, Wrapped);
type Batch = (usize, Vec<Py<PyAny>>);

pub fn raw(Numbers { dtype, bytes }: Numbers) -> Raw {
    let (address, length) = (NonNull::from(bytes.as_slice()).cast(), bytes.len());
    // SAFETY: Arrow's buffer keeps these bytes alive and unchanged.
    let buffer = unsafe { Buffer::foreign(address, length, Device::Cpu, Box::new(bytes)) };
    (dtype, Wrapped(Value::dense(Type::new(DType::U8, Shape::of(&[length])), buffer).into()))
}

/// The kind, the values, the gaps, and the labels or the unit and the zone of times.
fn export(py: Python<'_>, column: Column) -> PyResult<Py<PyAny>> {
    let detail = match (column.labels, &column.kind) {
        (ColumnLabels::Text(labels), _) => labels.into_py_any(py)?,
        (ColumnLabels::Column(entries), _) => export(py, *entries)?,
        (ColumnLabels::None, ColumnKind::Time { unit, zone }) => (*unit, zone).into_py_any(py)?,
        (ColumnLabels::None, ColumnKind::Duration { unit }) => unit.into_py_any(py)?,
        (ColumnLabels::None, _) => py.None(),
    };
    let kind = match column.kind {
        ColumnKind::Integer => "int",
        ColumnKind::Float => "float",
        ColumnKind::Boolean => "i",
        ColumnKind::Text => "text",
        ColumnKind::Dictionary => "dictionary",
        ColumnKind::Time { .. } => "time",
        ColumnKind::Duration { .. } => "duration",
    };
    (kind, raw(column.values), column.gaps.map(raw), detail).into_py_any(py)
}

fn export_all(py: Python<'_>, (rows, columns): (usize, Vec<Column>)) -> Outcome<Batch> {
    Ok((rows, columns.into_iter().map(|column| export(py, column)).collect::<PyResult<_>>()?))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct DialectOptions {
    delimiter: Option<u8>,
    header: Option<bool>,
    usual_header: Option<bool>,
    quoting: bool,
    had_crlf: bool,
    width: Option<usize>,
    skip_first: usize,
    skip_lines: BTreeSet<u64>,
    missing: Vec<String>,
    default_missing: bool,
    keeps_blank_rows: Option<bool>,
    keeps_totals: Option<bool>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ColumnOptions {
    position: usize,
    key: String,
    declared: Option<String>,
    decimal: Option<char>,
    date_order: Option<String>,
    default_missing: Option<bool>,
    habit: Option<String>,
}

impl From<ColumnOptions> for Wanted {
    fn from(column: ColumnOptions) -> Self {
        Self {
            position: column.position,
            key: column.key,
            declared: match column.declared.as_deref() {
                None => Declared::Nothing,
                Some("c") => Declared::Category,
                Some("i") => Declared::Boolean,
                Some("int") => Declared::Integer,
                Some("time") => Declared::Time,
                Some(_) => Declared::Float,
            },
            decimal: column.decimal.map(|mark| mark as u8),
            date_order: column.date_order.as_deref().and_then(DateOrder::named),
            default_missing: column.default_missing,
            habit: column.habit,
        }
    }
}

#[pyclass(frozen, module = "ferrax._core")]
pub struct DelimitedLayout(FileLayout);

#[pymethods]
impl DelimitedLayout {
    #[new]
    fn new(py: Python<'_>, start: &str, options: DialectOptions) -> Outcome<Self> {
        let dialect = Dialect {
            delimiter: options.delimiter,
            header: options.header,
            usual_header: options.usual_header,
            quoting: options.quoting,
            had_crlf: options.had_crlf,
            width: options.width,
            skip_first: options.skip_first,
            skip_lines: options.skip_lines,
            missing: options.missing,
            default_missing: options.default_missing,
            keeps_blank_rows: options.keeps_blank_rows,
            keeps_totals: options.keeps_totals,
        };
        Ok(Self(py.detach(|| FileLayout::detect(start, dialect))?))
    }

    #[getter]
    fn names(&self) -> Option<Vec<String>> {
        self.0.names.clone()
    }

    #[getter]
    fn width(&self) -> usize {
        self.0.fields.len()
    }

    #[getter]
    fn index(&self) -> Vec<usize> {
        self.0.index.clone()
    }

    fn reader(
        &self,
        py: Python<'_>,
        columns: Vec<ColumnOptions>,
        start: &str,
    ) -> Outcome<DelimitedReader> {
        let wanted = columns.into_iter().map(Wanted::from).collect();
        Ok(DelimitedReader(py.detach(|| Delimited::new(self.0.clone(), wanted, start, &Runtime))?))
    }
}

#[pyclass(module = "ferrax._core")]
pub struct DelimitedReader(Delimited);

#[pymethods]
impl DelimitedReader {
    fn again(&self) -> Self {
        Self(self.0.again())
    }

    fn feed(&mut self, py: Python<'_>, text: &str, is_last: bool) -> Outcome<()> {
        Ok(py.detach(|| self.0.feed(text, is_last))?)
    }

    fn take(&mut self, py: Python<'_>) -> Outcome<Batch> {
        export_all(py, py.detach(|| self.0.take())?)
    }

    fn settle(&mut self) -> Outcome<bool> {
        Ok(self.0.settle()?)
    }

    fn habits(&self) -> Vec<Option<&'static str>> {
        self.0.habits()
    }
}

#[pyfunction]
pub fn marked_encoding(start: &[u8]) -> Option<&'static str> {
    ferrax_tables::marked_encoding(start)
}

/// A sheet of a workbook, by name or position, as tab-separated text.
#[pyfunction]
pub fn sheet_text(py: Python<'_>, workbook: &[u8], sheet: &Bound<'_, PyAny>) -> Outcome<String> {
    let sheet = match sheet.extract::<Option<String>>() {
        Ok(name) => name.map_or(Sheet::First, Sheet::Named),
        Err(_) => Sheet::At(sheet.extract()?),
    };
    Ok(py.detach(|| ferrax_tables::sheet_text(workbook, sheet, &Runtime))?)
}

#[pyclass(module = "ferrax._core")]
pub struct LibsvmReader(Libsvm);

#[pymethods]
impl LibsvmReader {
    #[new]
    fn new(width: Option<usize>) -> Self {
        Self(Libsvm::new(width, &Runtime))
    }

    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }

    fn feed(&mut self, py: Python<'_>, text: &str, is_last: bool) -> Outcome<()> {
        Ok(py.detach(|| self.0.feed(text, is_last))?)
    }

    fn take(&mut self) -> [Raw; 5] {
        let rows = self.0.take();
        [rows.values, rows.indices, rows.starts, rows.labels, rows.queries].map(raw)
    }
}

/// The mutex is never locked: it lets Python hold a reader that is not `Sync`.
#[pyclass(module = "ferrax._core")]
pub struct ArrowReader(Mutex<ArrowSource>);

impl ArrowReader {
    fn source(&mut self) -> &mut ArrowSource {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl ArrowReader {
    #[new]
    fn new(py: Python<'_>, file: &Bound<'_, PyAny>, format: &str) -> Outcome<Self> {
        let input = match file.extract::<&[u8]>() {
            Ok(contents) => ArrowInput::Bytes(contents.to_vec().into()),
            Err(_) => ArrowInput::Path(file.extract::<PathBuf>()?),
        };
        let open = || match format {
            "parquet" => ArrowSource::parquet(input),
            _ => ArrowSource::ipc(input, format == "arrow stream"),
        };
        Ok(Self(Mutex::new(py.detach(open)?)))
    }

    /// Takes over the stream in a capsule from `__arrow_c_stream__`.
    #[staticmethod]
    fn from_capsule(capsule: &Bound<'_, PyAny>) -> Outcome<Self> {
        Ok(Self(Mutex::new(ArrowSource::foreign(take_stream(capsule)?)?)))
    }

    #[getter]
    fn names(&mut self) -> Vec<String> {
        self.source().names()
    }

    #[getter]
    fn progress(&mut self) -> f64 {
        self.source().progress()
    }

    fn choose(&mut self, py: Python<'_>, positions: Vec<usize>) -> Outcome<()> {
        Ok(py.detach(|| self.source().choose(positions))?)
    }

    fn next_batch(&mut self, py: Python<'_>) -> Outcome<Option<Batch>> {
        py.detach(|| self.source().next_batch())?.map(|batch| export_all(py, batch)).transpose()
    }
}

/// How often each of these many codes occurs.
#[pyfunction]
pub fn count_codes(py: Python<'_>, column: AnyOperand, categories: usize) -> Outcome<Vec<usize>> {
    let value = dense(column.0.into_value()?)?;
    let codes = doubles(&value)?;
    Ok(py.detach(|| {
        let mut counts = vec![0; categories];
        for code in codes.iter().filter(|code| (0.0..categories as f64).contains(code)) {
            counts[*code as usize] += 1;
        }
        counts
    }))
}

/// Min, mean and max of the finite values, their histogram as HTML, and counts of NaN and infinity.
#[pyfunction]
pub fn summarize_column(
    py: Python<'_>,
    column: AnyOperand,
) -> Outcome<(Option<[f64; 3]>, String, usize, usize)> {
    let value = dense(column.0.into_value()?)?;
    let values = doubles(&value)?;
    py.detach(|| {
        let (shape, elements) = (&[values.len()], TypedSlice::F64(values));
        let array = HostArray { dtype_name: "", device: "", shape, elements, placement: None };
        let summary = summarize(&array, &SummaryOptions { host: &Runtime, with_picture: false })?;
        let count = |tally: Option<Occurrences>| tally.map_or(0, |tally| tally.count);
        let double =
            |number| if let ExactNumber::Double(value) = number { value } else { f64::NAN };
        let finite = summary.finite.as_ref();
        Ok((
            finite.map(|finite| [double(finite.min), finite.mean, double(finite.max)]),
            sparkline_html(&summary),
            count(summary.nan),
            count(summary.positive_infinity) + count(summary.negative_infinity),
        ))
    })
}

fn doubles(value: &Value) -> Outcome<&[f64]> {
    let bytes = value.as_bytes().filter(|_| value.ty().dtype == DType::F64);
    match bytes.map(bytemuck::try_cast_slice) {
        Some(Ok(values)) => Ok(values),
        _ => bail!(Type, "a column to summarize must be float64 on the host."),
    }
}
