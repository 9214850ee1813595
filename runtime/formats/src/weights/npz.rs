//! A zip archive of `.npy` files.

use std::collections::HashSet;
use std::io::{Read, Seek};

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::loading::WeightLoader;
use super::{WeightTree, npy};
use crate::Cause;
use crate::error::{invalid, quoted, require};

/// Deflate spends at least two bits on a run of 258 bytes.
const DEFLATE_GROWTH: u64 = 1032;

impl From<ZipError> for Cause {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => error.into(),
            ZipError::InvalidArchive(_) => {
                invalid!("the archive is truncated or damaged: {error}.")
            }
            _ => invalid!("the archive cannot be read: {error}."),
        }
    }
}

pub fn read(
    file: impl Read + Seek,
    length: u64,
    loading: &mut WeightLoader<'_>,
) -> Result<WeightTree, Cause> {
    let mut archive = ZipArchive::new(file)?;
    let mut members = Vec::new();
    let mut names = HashSet::new();
    // All sizes are checked before the first member is unpacked.
    for index in 0..archive.len() {
        loading.host.poll()?;
        let member = archive.by_index_raw(index)?;
        let path = String::from_utf8_lossy(member.name_raw());
        // Archivers add these to a folder that is zipped by hand.
        if path.ends_with('/') || path.starts_with("__MACOSX/") {
            continue;
        }
        require!(
            !path.ends_with("/data.pkl"),
            "this is a PyTorch checkpoint, which ferrax does not read.\n\
             Fix: save it with safetensors.torch.save_file."
        );
        let name = path.strip_suffix(".npy").unwrap_or(&path).to_owned();
        require!(names.insert(name.clone()), "two members are called {}.", quoted(&name));
        let (packed, size) = (member.compressed_size(), member.size());
        let growth =
            if member.compression() == CompressionMethod::Stored { 1 } else { DEFLATE_GROWTH };
        require!(
            packed <= length && size <= packed.saturating_mul(growth),
            "the archive is damaged: {} declares {size} bytes packed in {packed}, in a file of \
             {length}.",
            quoted(&path)
        );
        loading.charge(size)?;
        members.push((index, name, size));
    }
    let entries = members.into_iter().map(|(index, name, size)| {
        let mut unpack = || {
            let mut member = archive.by_index(index)?;
            let tree = npy::read(&mut member, size, &name, loading)?;
            // The checksum is compared on reaching the end.
            require!(member.read(&mut [0])? == 0, "it is longer than the archive declares.");
            Ok(tree)
        };
        let tree = unpack().map_err(|cause| match cause {
            Cause::Io(error) if error.raw_os_error().is_none() => {
                invalid!("it cannot be unpacked: {error}.").in_array(&name)
            }
            other => other.in_array(&name),
        })?;
        Ok((WeightTree::Text(name), tree))
    });
    Ok(WeightTree::Dict(entries.collect::<Result<_, Cause>>()?))
}
