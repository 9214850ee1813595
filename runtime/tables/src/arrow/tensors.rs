//! Another library's Arrow data as the parts of one array of numbers, with its memory shared.

use std::ffi::{CStr, c_int};

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, make_array, new_empty_array};
use arrow_schema::{DataType, Field};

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
        // SAFETY: the caller's promise is passed on.
        guarded(|| unsafe { Self::typed(array, tensor_type(schema)?) })
    }

    /// # Safety
    /// `array` must be laid out as `ty` says.
    unsafe fn typed(array: FFI_ArrowArray, ty: DataType) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        Self::of(&make_array(unsafe { from_ffi_and_data_type(array, ty) }.map_err(unreadable)?))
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
///
/// arrow-rs's own reader refuses a schema whose metadata is not UTF-8, which the format allows, and
/// gives a producer's error number only as text.
pub struct ArrowTensors {
    stream: FFI_ArrowArrayStream,
    ty: DataType,
    has_given: bool,
}

impl ArrowTensors {
    /// Refuses a type that no array can hold before any batch is pulled.
    pub fn new(mut stream: FFI_ArrowArrayStream) -> Result<Self> {
        let (get_schema, mut schema) = (stream.get_schema(), FFI_ArrowSchema::empty());
        fill(&mut stream, get_schema, &mut schema)?;
        Ok(Self { stream, ty: guarded(|| tensor_type(&schema))?, has_given: false })
    }

    pub fn next_batch(&mut self) -> Result<Option<ArrowTensor>> {
        let (get_next, mut array) = (self.stream.get_next(), FFI_ArrowArray::empty());
        fill(&mut self.stream, get_next, &mut array)?;
        let has_given = std::mem::replace(&mut self.has_given, true);
        guarded(|| match array.is_released() {
            // SAFETY: a stream's arrays are laid out as its schema says.
            false => unsafe { ArrowTensor::typed(array, self.ty.clone()) }.map(Some),
            true if has_given => Ok(None),
            true => ArrowTensor::of(&new_empty_array(&self.ty)).map(Some),
        })
    }
}

type Getter<T> = unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> c_int;

/// Calls `getter`, which must be one of the stream's own.
fn fill<T>(
    stream: &mut FFI_ArrowArrayStream,
    getter: Option<Getter<T>>,
    out: &mut T,
) -> Result<()> {
    let (Some(getter), Some(last_error), Some(_)) =
        (getter, stream.get_last_error(), stream.release())
    else {
        return Err(unreadable("the stream is not open."));
    };
    // SAFETY: the stream is not released, and the text of its error lasts until its next call.
    unsafe {
        let errno = getter(stream, out);
        if errno == 0 {
            return Ok(());
        }
        let text = last_error(stream);
        let reason = if text.is_null() { c"no reason given" } else { CStr::from_ptr(text) };
        Err(Error::Stream { errno, reason: reason.to_string_lossy().into() })
    }
}

/// The type that `schema` describes, without its metadata, if an array can hold it.
fn tensor_type(schema: &FFI_ArrowSchema) -> Result<DataType> {
    let field = |child| Ok(Field::new("", tensor_type(child)?, true));
    let format = schema.format();
    let found = if schema.dictionary().is_some() {
        "dictionary-encoded values".into()
    } else if format == "+s" {
        return Ok(DataType::Struct(schema.children().map(field).collect::<Result<_>>()?));
    } else if let Some(Ok(width)) = format.strip_prefix("+w:").map(str::parse) {
        return Ok(DataType::FixedSizeList(field(schema.child(0))?.into(), width));
    } else if let Ok(ty) = DataType::try_from(schema)
        && (ty.is_integer() || ty.is_floating() || ty == DataType::Boolean)
    {
        return Ok(ty);
    } else {
        format!("the Arrow format '{format}'")
    };
    Err(Error::NotNumbers { found, column: schema.name().unwrap_or_default().into() })
}
