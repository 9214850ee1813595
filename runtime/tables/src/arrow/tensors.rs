//! Another library's Arrow data as the parts of one array of numbers, with its memory shared.

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::ffi_stream::{ArrayStreamReader, FFI_ArrowArrayStream};
use arrow_array::{Array, ArrayReader, make_array, new_empty_array};
use arrow_schema::{ArrowError, DataType};

use super::columns::{convert, gaps};
use super::{guarded, unreadable};
use crate::{Error, Numbers, Result};

pub struct ArrowTensor {
    pub rows: usize,
    /// True where a whole row is null.
    pub gaps: Option<Numbers>,
    pub contents: TensorContents,
}

pub enum TensorContents {
    Values(Numbers),
    /// Each row is `width` rows of `items`.
    List {
        width: usize,
        items: Box<ArrowTensor>,
    },
    Struct(Vec<ArrowTensor>),
}

impl ArrowTensor {
    /// # Safety
    /// `array` must be laid out as `schema` says, by Arrow's C data interface.
    pub unsafe fn import(schema: &FFI_ArrowSchema, array: FFI_ArrowArray) -> Result<Self> {
        guarded(|| {
            let ty = DataType::try_from(schema).map_err(unknown_type)?;
            check(&ty, schema.name().unwrap_or_default())?;
            // SAFETY: the caller's promise is passed on.
            let data = unsafe { from_ffi_and_data_type(array, ty) }.map_err(unreadable)?;
            Self::of(&make_array(data))
        })
    }

    fn of(array: &dyn Array) -> Result<Self> {
        let (gaps, contents) = if let Some(list) = array.as_fixed_size_list_opt() {
            let (width, items) = (list.value_length() as usize, Self::of(list.values())?.into());
            (gaps(array), TensorContents::List { width, items })
        } else if let Some(fields) = array.as_struct_opt() {
            let fields = fields.columns().iter().map(|field| Self::of(field));
            (gaps(array), TensorContents::Struct(fields.collect::<Result<_>>()?))
        } else {
            let column = convert(array)?;
            (column.gaps, TensorContents::Values(column.values))
        };
        Ok(Self { rows: array.len(), gaps, contents })
    }
}

/// The batches of a stream, whatever its type. One with no batches gives an empty one.
pub struct ArrowTensors {
    reader: ArrayStreamReader,
    has_given: bool,
}

impl ArrowTensors {
    /// Refuses a type that no array can hold before any batch is pulled.
    pub fn new(stream: FFI_ArrowArrayStream) -> Result<Self> {
        let reader = guarded(|| ArrayStreamReader::try_new(stream).map_err(unknown_type))?;
        check(reader.field().data_type(), reader.field().name())?;
        Ok(Self { reader, has_given: false })
    }

    pub fn next_batch(&mut self) -> Result<Option<ArrowTensor>> {
        guarded(|| {
            let array = match self.reader.next() {
                Some(array) => array.map_err(|cause| Error::Stream { cause })?,
                None if self.has_given => return Ok(None),
                None => new_empty_array(self.reader.field().data_type()),
            };
            self.has_given = true;
            ArrowTensor::of(&array).map(Some)
        })
    }
}

fn unknown_type(cause: ArrowError) -> Error {
    let found = format!("Arrow data of a type that cannot be read ({cause})");
    Error::NotNumbers { found, column: String::new() }
}

fn check(ty: &DataType, column: &str) -> Result<()> {
    let found = match ty {
        _ if ty.is_integer() || ty.is_floating() || *ty == DataType::Boolean => return Ok(()),
        DataType::FixedSizeList(item, _) => return check(item.data_type(), item.name()),
        DataType::Struct(fields) => {
            return fields.iter().try_for_each(|field| check(field.data_type(), field.name()));
        }
        DataType::Dictionary(..) => "dictionary-encoded values".into(),
        _ => {
            let schema = FFI_ArrowSchema::try_from(ty).map_err(unknown_type)?;
            format!("the Arrow format '{}'", schema.format())
        }
    };
    Err(Error::NotNumbers { found, column: column.into() })
}
