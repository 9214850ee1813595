//! Parquet, Arrow's files and Arrow's C streams, through Arrow's own readers.

use std::fmt::Display;
use std::fs::File;
use std::io::BufReader;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{Array, ArrayRef, RecordBatchReader, new_empty_array};
use arrow_buffer::{Buffer, i256};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::column::{Coder, NO_CODE};
use crate::{Column, Error, Kind, Labels, Numbers, Result, quoted, refuse};

/// About this many cells of a Parquet file are decoded at a time.
const BATCH_CELLS: usize = 1 << 20;

type Reader = Box<dyn RecordBatchReader + Send>;

enum Origin {
    Parquet(PathBuf),
    IpcFile(PathBuf),
    IpcStream(PathBuf),
    Foreign,
}

/// Batches of columns. It goes through them once.
pub struct ArrowSource {
    origin: Origin,
    schema: SchemaRef,
    reader: Reader,
    /// Where the chosen columns are in a batch.
    chosen: Vec<usize>,
    has_given: bool,
    /// How many steps there are and how many are done: rows for Parquet, else batches.
    steps: (usize, usize),
}

fn unreadable(cause: impl Display) -> Error {
    Error::Invalid(format!("it cannot be read: {cause}"))
}

/// Arrow's readers panic on some damaged files.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(unreadable("it is damaged.")))
}

impl Origin {
    /// A reader of these columns, which ascend, and its count of steps if that is known.
    fn open(&self, columns: Option<Vec<usize>>) -> Result<(Reader, usize)> {
        let open = |path: &Path| File::open(path).map_err(unreadable);
        guarded(|| match self {
            Self::Parquet(path) => {
                let builder =
                    ParquetRecordBatchReaderBuilder::try_new(open(path)?).map_err(unreadable)?;
                let rows = builder.metadata().file_metadata().num_rows();
                let columns = columns.unwrap_or_default();
                let batch = (BATCH_CELLS / columns.len().max(1)).max(256);
                let mask = ProjectionMask::roots(builder.parquet_schema(), columns);
                let reader = builder.with_projection(mask).with_batch_size(batch).build();
                Ok((Box::new(reader.map_err(unreadable)?) as Reader, rows as usize))
            }
            Self::IpcFile(path) => {
                let reader = FileReader::try_new(BufReader::new(open(path)?), columns);
                let reader = reader.map_err(unreadable)?;
                let batches = reader.num_batches();
                Ok((Box::new(reader), batches))
            }
            Self::IpcStream(path) => {
                let reader = StreamReader::try_new(BufReader::new(open(path)?), columns);
                Ok((Box::new(reader.map_err(unreadable)?), 0))
            }
            Self::Foreign => Err(unreadable("a stream can be read only once.")),
        })
    }
}

impl ArrowSource {
    fn new(origin: Origin, schema: SchemaRef, reader: Reader) -> Self {
        Self { origin, schema, reader, chosen: Vec::new(), has_given: false, steps: (0, 0) }
    }

    pub fn parquet(path: PathBuf) -> Result<Self> {
        let schema = guarded(|| {
            let file = File::open(&path).map_err(unreadable)?;
            Ok(ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable)?.schema().clone())
        })?;
        let origin = Origin::Parquet(path);
        let (reader, _) = origin.open(None)?;
        Ok(Self::new(origin, schema, reader))
    }

    /// Arrow's file format (Feather), or its stream format.
    pub fn ipc(path: PathBuf, is_stream: bool) -> Result<Self> {
        let origin = if is_stream { Origin::IpcStream(path) } else { Origin::IpcFile(path) };
        let (reader, _) = origin.open(None)?;
        Ok(Self::new(origin, reader.schema(), reader))
    }

    pub fn foreign(stream: FFI_ArrowArrayStream) -> Result<Self> {
        let reader = guarded(|| RecordBatchStreamReader::try_new(stream).map_err(unreadable))?;
        Ok(Self::new(Origin::Foreign, reader.schema(), Box::new(reader)))
    }

    pub fn names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Says which columns to read, before the first batch. Files then decode no others.
    pub fn choose(&mut self, positions: Vec<usize>) -> Result<()> {
        for position in &positions {
            let Some(field) = self.schema.fields().get(*position) else {
                refuse!("there is no column {position}.")
            };
            if !is_supported(field.data_type()) {
                refuse!(
                    "column {name} holds {}, which is neither numbers nor categories.\n\
                     Fix: leave it out with drop=[{name}].",
                    field.data_type(),
                    name = quoted(field.name())
                );
            }
        }
        self.chosen = positions;
        if !matches!(self.origin, Origin::Foreign) {
            let mut ascending = self.chosen.clone();
            ascending.sort_unstable();
            for position in &mut self.chosen {
                *position = ascending.partition_point(|other| other < position);
            }
            (self.reader, self.steps.0) = self.origin.open(Some(ascending))?;
        }
        Ok(())
    }

    /// How much has been read, from 0 to 1.
    pub fn progress(&self) -> f64 {
        if self.steps.0 == 0 { 0.0 } else { self.steps.1 as f64 / self.steps.0 as f64 }
    }

    /// The next count of rows, and their columns. A source with no rows gives one empty batch.
    pub fn next_batch(&mut self) -> Result<Option<(usize, Vec<Column>)>> {
        guarded(|| {
            let (rows, arrays): (_, Vec<ArrayRef>) = match self.reader.next() {
                Some(batch) => {
                    let batch = batch.map_err(unreadable)?;
                    (batch.num_rows(), batch.columns().to_vec())
                }
                None if self.has_given => return Ok(None),
                None => {
                    let empty = |at: usize| match self.chosen.contains(&at) {
                        true => new_empty_array(self.reader.schema().field(at).data_type()),
                        false => new_empty_array(&DataType::Null),
                    };
                    (0, (0..self.reader.schema().fields().len()).map(empty).collect())
                }
            };
            self.has_given = true;
            self.steps.1 += if matches!(self.origin, Origin::Parquet(_)) { rows } else { 1 };
            let columns = self.chosen.iter().map(|at| convert(&*arrays[*at]));
            Ok(Some((rows, columns.collect::<Result<_>>()?)))
        })
    }
}

/// The kind and dtype of a type whose memory can be used as it is.
fn native(ty: &DataType) -> Option<(Kind, &'static str)> {
    use DataType::*;
    let time = |unit: &TimeUnit| Kind::Time {
        ticks_per_second: match unit {
            TimeUnit::Second => 1.0,
            TimeUnit::Millisecond => 1e3,
            TimeUnit::Microsecond => 1e6,
            TimeUnit::Nanosecond => 1e9,
        },
    };
    Some(match ty {
        Int8 => (Kind::Integer, "int8"),
        Int16 => (Kind::Integer, "int16"),
        Int32 => (Kind::Integer, "int32"),
        Int64 => (Kind::Integer, "int64"),
        UInt8 => (Kind::Integer, "uint8"),
        UInt16 => (Kind::Integer, "uint16"),
        UInt32 => (Kind::Integer, "uint32"),
        UInt64 => (Kind::Integer, "uint64"),
        Float16 => (Kind::Float, "float16"),
        Float32 => (Kind::Float, "float32"),
        Float64 => (Kind::Float, "float64"),
        Date32 => (Kind::Time { ticks_per_second: 1.0 / 86400.0 }, "int32"),
        Date64 => (time(&TimeUnit::Millisecond), "int64"),
        Time32(unit) => (time(unit), "int32"),
        Timestamp(unit, _) | Time64(unit) | Duration(unit) => (time(unit), "int64"),
        _ => return None,
    })
}

fn decimal_scale(ty: &DataType) -> Option<i8> {
    use DataType::*;
    match ty {
        Decimal32(_, scale) | Decimal64(_, scale) => Some(*scale),
        Decimal128(_, scale) | Decimal256(_, scale) => Some(*scale),
        _ => None,
    }
}

fn is_supported(ty: &DataType) -> bool {
    use DataType::*;
    match ty {
        Dictionary(_, values) => !matches!(**values, Dictionary(..)) && is_supported(values),
        Null | Boolean | Utf8 | LargeUtf8 | Utf8View => true,
        _ => native(ty).is_some() || decimal_scale(ty).is_some(),
    }
}

/// The memory of an array of fixed width, shared.
fn memory(array: &dyn Array) -> Buffer {
    let (data, width) = (array.to_data(), array.data_type().primitive_width().unwrap_or(0));
    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width)
}

fn convert(array: &dyn Array) -> Result<Column> {
    let flags =
        |flags: &mut dyn Iterator<Item = bool>| Numbers::new("bool", flags.map(u8::from).collect());
    let ty = array.data_type();
    let column = if let Some((kind, dtype)) = native(ty) {
        Column::plain(kind, Numbers { dtype, bytes: memory(array) })
    } else if let Some(scale) = decimal_scale(ty) {
        let (bytes, unit) = (memory(array), 10f64.powi(scale.into()));
        let values = bytes.chunks(ty.primitive_width().unwrap_or(1)).map(|item| widen(item) / unit);
        Column::plain(Kind::Float, Numbers::new("float64", values.collect()))
    } else if let Some(dictionary) = array.as_any_dictionary_opt() {
        let labels = Labels::Column(Box::new(convert(dictionary.values())?));
        return Ok(Column { kind: Kind::Dictionary, labels, ..convert(dictionary.keys())? });
    } else {
        match ty {
            DataType::Utf8 => return code(&mut array.as_string::<i32>().iter()),
            DataType::LargeUtf8 => return code(&mut array.as_string::<i64>().iter()),
            DataType::Utf8View => return code(&mut array.as_string_view().iter()),
            DataType::Boolean => {
                Column::plain(Kind::Boolean, flags(&mut array.as_boolean().values().iter()))
            }
            _ => Column::plain(Kind::Float, Numbers::new("float32", vec![f32::NAN; array.len()])),
        }
    };
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let gaps = nulls.map(|nulls| flags(&mut nulls.iter().map(|is_valid| !is_valid)));
    Ok(Column { gaps, ..column })
}

/// A little-endian integer of up to 256 bits.
fn widen(item: &[u8]) -> f64 {
    let mut bytes = [if item[item.len() - 1] < 128 { 0 } else { 255 }; 32];
    bytes[..item.len()].copy_from_slice(item);
    let wide = i256::from_le_bytes(bytes);
    let (low, high) = wide.to_parts();
    wide.to_i128().map_or_else(|| high as f64 * 2f64.powi(128) + low as f64, |value| value as f64)
}

fn code(texts: &mut dyn Iterator<Item = Option<&str>>) -> Result<Column> {
    let mut coder = Coder::default();
    for text in texts {
        let code = text.map_or(Ok(NO_CODE), |text| coder.code(text))?;
        coder.codes.push(code);
    }
    Ok(coder.finish())
}
