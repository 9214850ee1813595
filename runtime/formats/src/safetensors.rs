//! Safetensors files of [`Value`]s.
//!
//! The format has no `complex128`, random keys or `float0`. Those are stored as their parts along
//! one more axis, and the metadata entry `ferrax.dtypes` names them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use ::safetensors::tensor::{Dtype, Metadata as Header, TensorInfo};
use ferrax_ir::host::Host;
use ferrax_ir::{DType, Type, Value};
use serde_json::json;

use crate::elements::{self, CHUNK, declared_type};
use crate::error::{invalid, quoted, require};
use crate::{At, Cause, Result, Staged};

/// The free text of a file's header.
pub type Metadata = BTreeMap<String, String>;

/// The limit that the format's own readers have.
const LONGEST_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";
const TRUE_DTYPES: &str = "ferrax.dtypes";

const DTYPES: [(DType, Dtype); 16] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F8E4M3FN, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::BF16, Dtype::BF16),
    (DType::F16, Dtype::F16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

/// How elements of `dtype` are stored, and the size of the axis that this adds.
fn storage(dtype: DType) -> (Dtype, Option<usize>) {
    match DTYPES.iter().find(|(ours, _)| *ours == dtype) {
        Some(&(_, stored)) => (stored, None),
        None => (storage(dtype.parts().0).0, Some(dtype.parts().1)),
    }
}

fn type_of(info: &TensorInfo, true_dtype: Option<&String>) -> Result<Type, Cause> {
    let Some(name) = true_dtype else {
        let found = DTYPES.iter().find(|(_, stored)| *stored == info.dtype);
        let unknown = || invalid!("ferrax has no dtype {}.", info.dtype);
        return declared_type(found.ok_or_else(unknown)?.0, &info.shape);
    };
    match (DType::from_name(name), info.shape.split_last()) {
        (Some(dtype), Some((&parts, sizes))) if storage(dtype) == (info.dtype, Some(parts)) => {
            declared_type(dtype, sizes)
        }
        _ => Err(invalid!("it is marked as {}, but is not stored as one.", quoted(name))),
    }
}

/// Opens a file to read, and gives its length. A pipe has none, and opening it could wait for ever.
pub(crate) fn open_regular(path: &Path) -> Result<(BufReader<File>, u64), Cause> {
    let kind = fs::metadata(path)?;
    require!(!kind.is_dir(), "it is a folder.\nFix: name a file in it.");
    require!(kind.is_file(), "it is not a regular file.");
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    Ok((BufReader::new(file), length))
}

/// The header of a file of `length` bytes, and its own length.
fn read_header(file: &mut dyn Read, length: u64) -> Result<(Header, u64), Cause> {
    require!(length >= 8, "the file is truncated: it has only {length} bytes.");
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix)?;
    let declared = u64::from_le_bytes(prefix);
    require!(
        declared <= LONGEST_HEADER,
        "the file is damaged or is not safetensors: it declares a header of {declared} bytes, \
             and the limit is {LONGEST_HEADER}."
    );
    require!(
        declared <= length - 8,
        "the file is truncated: it has {length} bytes, but its header alone needs {}.",
        declared + 8
    );
    let mut text = vec![0; declared as usize];
    file.read_exact(&mut text)?;
    let header: Header = serde_json::from_slice(&text)
        .map_err(|error| invalid!("the safetensors header is damaged: {error}."))?;
    Ok((header, declared))
}

fn metadata_of(header: &Header) -> Metadata {
    header.metadata().clone().into_iter().flatten().collect()
}

/// The metadata of a file, even if its arrays are cut short.
pub fn metadata(path: &Path) -> Result<Metadata, Cause> {
    let (mut file, length) = open_regular(path)?;
    Ok(metadata_of(&read_header(&mut file, length)?.0))
}

/// A file whose header has been read and checked, and whose arrays have not.
pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    pub metadata: Metadata,
    types: Vec<(String, Type)>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        open_regular(path).and_then(|(file, length)| Self::new(path, file, length)).at(path)
    }

    pub(crate) fn new(path: &Path, mut file: BufReader<File>, length: u64) -> Result<Self, Cause> {
        let (header, declared) = read_header(&mut file, length)?;
        let needed = (header.data_len() as u64).saturating_add(declared + 8);
        require!(
            needed == length,
            "the file {}: it has {length} bytes, but its header describes {needed}.",
            if needed > length { "is truncated" } else { "goes on after its last array" }
        );

        let mut metadata = metadata_of(&header);
        let true_dtypes: Metadata = metadata
            .remove(TRUE_DTYPES)
            .map_or(Ok(Metadata::new()), |text| serde_json::from_str(&text))
            .map_err(|error| invalid!("the entry {TRUE_DTYPES} is damaged: {error}."))?;
        let mut infos: Vec<_> = header.tensors().into_iter().collect();
        infos.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
        let types = infos.into_iter().map(|(name, info)| {
            let ty = type_of(info, true_dtypes.get(&name)).map_err(|why| why.in_array(&name))?;
            Ok((name, ty))
        });
        Ok(Self { path: path.into(), file, metadata, types: types.collect::<Result<_, Cause>>()? })
    }

    /// The arrays' names and types, in the file's order.
    pub fn types(&self) -> &[(String, Type)] {
        &self.types
    }

    /// Every array exactly as stored, in the file's order. Each has a buffer of its own.
    pub fn read_all(self, host: &dyn Host) -> Result<Vec<(String, Value)>> {
        let path = self.path.clone();
        self.arrays(host).collect::<Result<_, _>>().at(&path)
    }

    pub(crate) fn arrays(
        self,
        host: &dyn Host,
    ) -> impl Iterator<Item = Result<(String, Value), Cause>> {
        let Self { mut file, types, .. } = self;
        types
            .into_iter()
            .map(move |(name, ty)| Ok((name, elements::read(&mut file, ty, false, host)?)))
    }
}

/// Writes a file beside `path`. Nothing at `path` changes until [`Staged::commit`].
pub fn stage(
    path: &Path,
    arrays: &[(String, Value)],
    metadata: &Metadata,
    host: &dyn Host,
) -> Result<Staged> {
    Staged::write(path, |out| write(out, arrays, metadata, host))
}

/// Writes the bytes of a file. The same arrays and metadata always give the same bytes.
fn write(
    out: &mut dyn Write,
    arrays: &[(String, Value)],
    metadata: &Metadata,
    host: &dyn Host,
) -> Result<(), Cause> {
    // Wide elements go first, so that readers which map the file find every array aligned.
    let mut arrays: Vec<_> = arrays.iter().collect();
    arrays.sort_by_key(|(_, value)| Reverse(value.ty().dtype.bytes()));
    let header = header(&arrays, metadata.clone())?;
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    for (_, value) in arrays {
        let dense = host.dense(value.clone())?;
        for chunk in dense.as_bytes().expect("a dense array on the CPU").chunks(CHUNK) {
            host.poll()?;
            out.write_all(chunk)?;
        }
    }
    Ok(())
}

fn header(arrays: &[&(String, Value)], mut metadata: Metadata) -> Result<Vec<u8>, Cause> {
    let mut entries = serde_json::Map::new();
    let mut true_dtypes = BTreeMap::new();
    let mut names = BTreeSet::from([METADATA]);
    let mut offset = 0;
    for (name, value) in arrays {
        require!(names.insert(name), "the name {} is already taken.", quoted(name));
        let ty = value.ty();
        let (dtype, parts) = storage(ty.dtype);
        if parts.is_some() {
            true_dtypes.insert(name, ty.dtype.name());
        }
        let shape = ty.shape.sizes().into_iter().chain(parts).collect();
        let data_offsets = (offset, offset + ty.bytes());
        offset = data_offsets.1;
        entries.insert(name.clone(), json!(TensorInfo { dtype, shape, data_offsets }));
    }
    if !true_dtypes.is_empty() {
        metadata.insert(TRUE_DTYPES.into(), json!(true_dtypes).to_string());
    }
    if !metadata.is_empty() {
        entries.insert(METADATA.into(), json!(metadata));
    }
    let mut text = serde_json::Value::Object(entries).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    require!(
        text.len() as u64 <= LONGEST_HEADER,
        "its header would take {} bytes, and the limit is {LONGEST_HEADER}.",
        text.len()
    );
    Ok(text)
}
