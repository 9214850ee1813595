//! Parquet, Arrow's files and Arrow's C streams, through Arrow's own readers.

mod columns;
pub mod tensors;

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::types::TimestampSecondType;
use arrow_array::{ArrayRef, RecordBatchReader, new_empty_array};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::reader::ChunkReader;

use self::columns::{convert, is_supported};
use crate::{Column, Error, Result, quoted, refuse};

/// About this many cells of a Parquet file are decoded at a time.
const BATCH_CELLS: usize = 1 << 20;

type BatchReader = Box<dyn RecordBatchReader + Send>;

/// A file, or what an open one held.
pub enum ArrowInput {
    Path(PathBuf),
    Bytes(Bytes),
}

trait ReadSeek: Read + Seek + Send {}
impl<T: Read + Seek + Send> ReadSeek for T {}

impl ArrowInput {
    fn stream(&self) -> Result<Box<dyn ReadSeek>> {
        Ok(match self {
            Self::Path(path) => Box::new(BufReader::new(File::open(path).map_err(unreadable)?)),
            Self::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
        })
    }

    fn parquet_metadata(&self) -> Result<ArrowReaderMetadata> {
        let options = ArrowReaderOptions::new();
        match self {
            Self::Path(path) => {
                ArrowReaderMetadata::load(&File::open(path).map_err(unreadable)?, options)
            }
            Self::Bytes(bytes) => ArrowReaderMetadata::load(bytes, options),
        }
        .map_err(unreadable)
    }

    fn parquet_reader(
        &self,
        metadata: ArrowReaderMetadata,
        columns: &[usize],
    ) -> Result<BatchReader> {
        fn build(
            file: impl ChunkReader + 'static,
            metadata: ArrowReaderMetadata,
            columns: &[usize],
        ) -> Result<BatchReader> {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
            let batch = (BATCH_CELLS / columns.len().max(1)).max(256);
            let mask = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
            let reader = builder.with_projection(mask).with_batch_size(batch).build();
            Ok(Box::new(reader.map_err(unreadable)?))
        }
        match self {
            Self::Path(path) => build(File::open(path).map_err(unreadable)?, metadata, columns),
            Self::Bytes(bytes) => build(bytes.clone(), metadata, columns),
        }
    }

    /// INT96 timestamps are read as nanoseconds, which wrap around outside the years 1678 to 2261.
    /// This turns the columns that have such years into microseconds.
    fn widen_int96(
        &self,
        mut metadata: ArrowReaderMetadata,
        columns: &[usize],
    ) -> Result<ArrowReaderMetadata> {
        for at in columns {
            let stored = &metadata.parquet_schema().root_schema().get_fields()[*at];
            let is_int96 =
                stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96;
            let ty = metadata.schema().field(*at).data_type();
            let (true, DataType::Timestamp(TimeUnit::Nanosecond, zone)) = (is_int96, ty) else {
                continue;
            };
            let in_unit = |unit| {
                let mut fields: Vec<Field> =
                    metadata.schema().fields().iter().map(|field| (**field).clone()).collect();
                fields[*at].set_data_type(DataType::Timestamp(unit, zone.clone()));
                let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
                ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
                    .map_err(unreadable)
            };
            for batch in self.parquet_reader(in_unit(TimeUnit::Second)?, &[*at])? {
                let batch = batch.map_err(unreadable)?;
                let seconds = batch.column(0).as_primitive::<TimestampSecondType>();
                let most = i64::MAX as u64 / 1_000_000_000;
                if seconds.iter().flatten().any(|second| second.unsigned_abs() >= most) {
                    metadata = in_unit(TimeUnit::Microsecond)?;
                    break;
                }
            }
        }
        Ok(metadata)
    }
}

enum ArrowOrigin {
    Parquet(ArrowInput, ArrowReaderMetadata),
    IpcFile(ArrowInput),
    IpcStream(ArrowInput),
    Foreign,
}

/// Batches of columns. It goes through them once.
pub struct ArrowSource {
    origin: ArrowOrigin,
    schema: SchemaRef,
    reader: BatchReader,
    /// Where the chosen columns are in a batch.
    chosen: Vec<usize>,
    has_given: bool,
    /// How many steps there are and how many are done: rows for Parquet, else batches.
    steps: (usize, usize),
}

pub(crate) fn unreadable(cause: impl Display) -> Error {
    Error::Invalid(format!("it cannot be read: {cause}"))
}

/// Other crates' readers panic on some damaged files.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(unreadable("it is damaged.")))
}

impl ArrowOrigin {
    /// A reader of these columns, which ascend, and its count of steps if that is known.
    fn open(&self, columns: Option<Vec<usize>>) -> Result<(BatchReader, usize)> {
        guarded(|| match self {
            Self::Parquet(input, metadata) => {
                let rows = metadata.metadata().file_metadata().num_rows();
                let columns = columns.unwrap_or_default();
                let metadata = input.widen_int96(metadata.clone(), &columns)?;
                Ok((input.parquet_reader(metadata, &columns)?, rows as usize))
            }
            Self::IpcFile(input) => {
                let reader = FileReader::try_new(input.stream()?, columns);
                let reader = reader.map_err(unreadable)?;
                let batches = reader.num_batches();
                Ok((Box::new(reader) as BatchReader, batches))
            }
            Self::IpcStream(input) => {
                let reader = StreamReader::try_new(input.stream()?, columns);
                Ok((Box::new(reader.map_err(unreadable)?), 0))
            }
            Self::Foreign => Err(unreadable("a stream can be read only once.")),
        })
    }
}

impl ArrowSource {
    fn new(origin: ArrowOrigin, schema: SchemaRef, reader: BatchReader) -> Self {
        Self { origin, schema, reader, chosen: Vec::new(), has_given: false, steps: (0, 0) }
    }

    pub fn parquet(input: ArrowInput) -> Result<Self> {
        let metadata = guarded(|| input.parquet_metadata())?;
        let schema = metadata.schema().clone();
        let origin = ArrowOrigin::Parquet(input, metadata);
        let (reader, _) = origin.open(None)?;
        Ok(Self::new(origin, schema, reader))
    }

    /// Arrow's file format (Feather), or its stream format.
    pub fn ipc(input: ArrowInput, is_stream: bool) -> Result<Self> {
        let origin =
            if is_stream { ArrowOrigin::IpcStream(input) } else { ArrowOrigin::IpcFile(input) };
        let (reader, _) = origin.open(None)?;
        Ok(Self::new(origin, reader.schema(), reader))
    }

    pub fn foreign(stream: FFI_ArrowArrayStream) -> Result<Self> {
        let reader = guarded(|| RecordBatchStreamReader::try_new(stream).map_err(unreadable))?;
        Ok(Self::new(ArrowOrigin::Foreign, reader.schema(), Box::new(reader)))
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
        if !matches!(self.origin, ArrowOrigin::Foreign) {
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
            self.steps.1 += if matches!(self.origin, ArrowOrigin::Parquet(..)) { rows } else { 1 };
            let columns = self.chosen.iter().map(|at| convert(&*arrays[*at]));
            Ok(Some((rows, columns.collect::<Result<_>>()?)))
        })
    }
}
