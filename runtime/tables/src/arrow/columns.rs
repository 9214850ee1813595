//! Arrow's arrays as columns.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{BooleanBuffer, Buffer, i256};
use arrow_schema::{DataType, TimeUnit};

use crate::column::{Coder, NO_CODE};
use crate::{Column, ColumnKind, ColumnLabels, Numbers, Result};

/// The kind and dtype of a type whose memory can be used as it is.
fn native(ty: &DataType) -> Option<(ColumnKind, &'static str)> {
    use DataType::*;
    let name = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    Some(match ty {
        Int8 => (ColumnKind::Integer, "int8"),
        Int16 => (ColumnKind::Integer, "int16"),
        Int32 => (ColumnKind::Integer, "int32"),
        Int64 => (ColumnKind::Integer, "int64"),
        UInt8 => (ColumnKind::Integer, "uint8"),
        UInt16 => (ColumnKind::Integer, "uint16"),
        UInt32 => (ColumnKind::Integer, "uint32"),
        UInt64 => (ColumnKind::Integer, "uint64"),
        Float16 => (ColumnKind::Float, "float16"),
        Float32 => (ColumnKind::Float, "float32"),
        Float64 => (ColumnKind::Float, "float64"),
        Date32 => (ColumnKind::Time { unit: "D", zone: None }, "int32"),
        Date64 => (ColumnKind::Time { unit: "ms", zone: None }, "int64"),
        Timestamp(unit, zone) => (
            ColumnKind::Time { unit: name(unit), zone: zone.as_deref().map(str::to_owned) },
            "int64",
        ),
        Time32(unit) => (ColumnKind::Duration { unit: name(unit) }, "int32"),
        Time64(unit) | Duration(unit) => (ColumnKind::Duration { unit: name(unit) }, "int64"),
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

pub fn is_supported(ty: &DataType) -> bool {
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

pub fn convert(array: &dyn Array) -> Result<Column> {
    let ty = array.data_type();
    let column = if let Some((kind, dtype)) = native(ty) {
        Column::plain(kind, Numbers { dtype, bytes: memory(array) })
    } else if let Some(scale) = decimal_scale(ty) {
        decimals(array, scale)
    } else if let Some(dictionary) = array.as_any_dictionary_opt() {
        let labels = ColumnLabels::Column(Box::new(convert(dictionary.values())?));
        return Ok(Column { kind: ColumnKind::Dictionary, labels, ..convert(dictionary.keys())? });
    } else {
        match ty {
            DataType::Utf8 => return code(&mut array.as_string::<i32>().iter()),
            DataType::LargeUtf8 => return code(&mut array.as_string::<i64>().iter()),
            DataType::Utf8View => return code(&mut array.as_string_view().iter()),
            DataType::Boolean => {
                Column::plain(ColumnKind::Boolean, flags(array.as_boolean().values()))
            }
            _ => Column::plain(
                ColumnKind::Float,
                Numbers::new("float32", vec![f32::NAN; array.len()]),
            ),
        }
    };
    Ok(Column { gaps: gaps(array), ..column })
}

/// True where a value is null, if any is.
pub fn gaps(array: &dyn Array) -> Option<Numbers> {
    array.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| flags(&!nulls.inner()))
}

/// A byte for each bit.
fn flags(bits: &BooleanBuffer) -> Numbers {
    const ONES: u64 = 0x0101_0101_0101_0101;
    // Byte `k` of the product keeps only bit `k`, which the sum carries to that byte's top.
    let spread = |byte: &u8| {
        let kept = (u64::from(*byte) * ONES) & 0x8040_2010_0804_0201;
        (((kept + 0x7f * ONES) >> 7) & ONES).to_le()
    };
    let words: Vec<u64> = bits.sliced().iter().map(spread).collect();
    Numbers { dtype: "bool", bytes: Buffer::from_vec(words).slice_with_length(0, bits.len()) }
}

/// Databases keep their identifiers as decimals with no places, and these stay exact if they fit.
fn decimals(array: &dyn Array, scale: i8) -> Column {
    let bytes = memory(array);
    let items = bytes.chunks(array.data_type().primitive_width().unwrap_or(1)).map(widen);
    let whole = |(at, item): (usize, i256)| match array.is_null(at) {
        true => Some(0),
        false => i64::try_from(item.to_i128()?).ok(),
    };
    if scale == 0
        && let Some(wholes) = items.clone().enumerate().map(whole).collect::<Option<Vec<_>>>()
    {
        return Column::plain(ColumnKind::Integer, Numbers::new("int64", wholes));
    }
    let float = |item: i256| {
        let (low, high) = item.to_parts();
        item.to_i128().map_or_else(|| high as f64 * 2f64.powi(128) + low as f64, |x| x as f64)
    };
    let unit = 10f64.powi(scale.into());
    Column::plain(
        ColumnKind::Float,
        Numbers::new("float64", items.map(|x| float(x) / unit).collect()),
    )
}

/// A little-endian integer of up to 256 bits.
fn widen(item: &[u8]) -> i256 {
    let mut bytes = [if item[item.len() - 1] < 128 { 0 } else { 255 }; 32];
    bytes[..item.len()].copy_from_slice(item);
    i256::from_le_bytes(bytes)
}

fn code(texts: &mut dyn Iterator<Item = Option<&str>>) -> Result<Column> {
    let mut coder = Coder::default();
    for text in texts {
        let code = text.map_or(Ok(NO_CODE), |text| coder.code(text))?;
        coder.codes.push(code);
    }
    Ok(coder.finish())
}
