//! Weights as other libraries save them: safetensors, `.npy`, `.npz`, and pickles of arrays.

mod loading;
mod npy;
mod npz;
mod pickle;

use std::io::BufRead;
use std::path::Path;

use ferrax_ir::Value;
use ferrax_ir::host::Host;

use self::loading::WeightLoader;
use crate::error::invalid;
use crate::safetensors::{Reader, open_regular};
use crate::{At, Cause, Metadata, Result};

/// What a file holds, in Python's terms.
#[derive(Debug)]
pub enum WeightTree {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    Array(Box<Value>),
    List(Vec<WeightTree>),
    Tuple(Vec<WeightTree>),
    /// The module and name of a class, and the fields of its instance if it is a named tuple.
    Record(Box<[String; 2]>, Vec<WeightTree>),
    /// In the file's order. No key holds an array, a list or a dict.
    Dict(Vec<(WeightTree, WeightTree)>),
}

#[derive(Clone, Copy, Debug)]
pub struct LoadOptions {
    /// Whether 64-bit arrays stay so. If not they narrow, and a number out of range is an error.
    pub x64: bool,
    /// The most that the file may unpack to. The default is 100 times its length, or 256 MiB.
    pub max_bytes: Option<u64>,
}

#[derive(Debug)]
pub struct Weights {
    pub tree: WeightTree,
    /// Empty unless the file is safetensors.
    pub metadata: Metadata,
    /// The arrays in which narrowing rounded a number.
    pub rounded: Vec<String>,
}

/// Reads a file of any of the formats, which its first bytes tell apart.
pub fn load(path: &Path, options: LoadOptions, host: &dyn Host) -> Result<Weights> {
    read(path, options, host).at(path)
}

fn read(path: &Path, options: LoadOptions, host: &dyn Host) -> Result<Weights, Cause> {
    let (mut file, length) = open_regular(path)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut loading = WeightLoader::new(host, options, length);
    let mut metadata = Metadata::new();
    let tree = match Format::of(file.fill_buf()?, &extension)? {
        Format::Safetensors => {
            let mut reader = Reader::new(path, file, length)?;
            metadata = std::mem::take(&mut reader.metadata);
            loading.charge(reader.types().iter().map(|(_, ty)| ty.bytes() as u64).sum())?;
            let entries = reader.arrays(host).map(|entry| {
                let (name, value) = entry?;
                let value = loading.narrow(value, &name).map_err(|why| why.in_array(&name))?;
                Ok((WeightTree::Text(name), WeightTree::Array(value.into())))
            });
            WeightTree::Dict(entries.collect::<Result<_, Cause>>()?)
        }
        Format::Npy => {
            loading.charge(length)?;
            npy::read(&mut file, length, "", &mut loading)?
        }
        Format::Npz => npz::read(file, length, &mut loading)?,
        Format::Pickle => {
            let from_paddle = matches!(&*extension, "pdparams" | "pdopt" | "pdema" | "pdstates");
            pickle::read(&mut file, length, from_paddle, &mut loading)?
        }
    };
    Ok(Weights { tree, metadata, rounded: loading.rounded })
}

enum Format {
    Safetensors,
    Npy,
    Npz,
    Pickle,
}

/// What people have in hand by mistake, by how it starts.
const OTHER_FILES: [(&[u8], &str); 7] = [
    (b"version https://git-lfs", "a Git LFS pointer.\nFix: run `git lfs pull`."),
    (b"\x1f\x8b", "compressed with gzip.\nFix: unpack it first."),
    (b"\x89HDF", "an HDF5 file, which ferrax does not read.\nFix: read it with h5py."),
    (b"GGUF", "a GGUF file, which ferrax does not read."),
    (b"<", "a web page or XML.\nFix: check the address that it was downloaded from."),
    (b"{", "JSON.\nFix: name the file that holds the arrays, or each of them in turn."),
    (b"\xef\xbb\xbf", "text."),
];

impl Format {
    fn of(start: &[u8], extension: &str) -> Result<Self, Cause> {
        Ok(match start {
            [] => return Err(invalid!("the file is empty.")),
            // A header's length can begin like any other format, so this is asked first.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            [0x93, b'N', ..] => Self::Npy,
            [b'P', b'K', ..] => Self::Npz,
            // Protocols 0 and 1 have no mark, and open with a global or a container.
            [0x80, 2..=9, ..] | [b'c' | b'(' | b'}' | b']', ..] if extension != "safetensors" => {
                Self::Pickle
            }
            [0x80, 2..=5, 0x95 | b'}' | b'c', ..] => Self::Pickle,
            _ => match OTHER_FILES.iter().find(|(mark, _)| start.starts_with(mark)) {
                Some((_, what)) if start.get(4..8) != Some(&[0; 4]) => {
                    return Err(invalid!("this is not a file of weights: it is {what}"));
                }
                _ if extension == "safetensors" => Self::Safetensors,
                _ => {
                    return Err(invalid!(
                        "this is not safetensors, .npy, .npz or a pickle, or it is damaged or \
                         truncated: it starts with b\"{}\".",
                        start[..start.len().min(16)].escape_ascii()
                    ));
                }
            },
        })
    }
}
