//! One array in NumPy's format, alone in a file or as a member of an archive.

use std::io::{Cursor, Read};

use ferrax_ir::DType;
use npyz::{NpyHeader, Order};

use super::loading::{StoredArray, WeightLoader};
use super::{WeightTree, pickle};
use crate::Cause;
use crate::error::{invalid, quoted, require};

/// The limit that NumPy has.
const LONGEST_HEADER: usize = 10_000;
/// How much of an array of objects is looked at, to say what it holds.
const OBJECTS_READ: u64 = 1 << 16;

/// Reads all `length` bytes of `source`, which the caller has charged.
pub fn read(
    source: &mut dyn Read,
    length: u64,
    name: &str,
    loading: &mut WeightLoader<'_>,
) -> Result<WeightTree, Cause> {
    let (header, descr, header_length) = header(source)?;
    let rest = length.saturating_sub(header_length as u64);
    if header.uses_pickled_array() {
        let mut bytes = Vec::new();
        source.take(OBJECTS_READ).read_to_end(&mut bytes)?;
        let length = bytes.len() as u64;
        // Chainer saves a parameter that has no shape yet in this way.
        let detail = match pickle::holds_only_none(&mut Cursor::new(bytes), length, loading.host) {
            Ok(true) => return Ok(WeightTree::None),
            Err(Cause::Invalid(why)) if length == rest => format!(", and {why}"),
            Err(stop @ Cause::Runtime(_)) => return Err(stop),
            _ => ".".into(),
        };
        return Err(invalid!("it holds Python objects (dtype \"|O\"){detail}"));
    }
    let sizes = header.shape().iter().map(|&size| size as usize).collect();
    let stored =
        StoredArray::new(descr.trim_matches('\''), sizes, header.order() == Order::Fortran)?;
    stored.check_length(rest)?;
    Ok(WeightTree::Array(loading.array(source, stored, name)?.into()))
}

/// The header, the text of its dtype, and its length. The parser trusts that length and recurses,
/// so both are bounded here.
fn header(source: &mut dyn Read) -> Result<(NpyHeader, String, usize), Cause> {
    let mut bytes = vec![0; 12];
    source.read_exact(&mut bytes)?;
    let (start, declared) = match bytes[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', major, minor, a, b, c, d] => match (major, minor) {
            (1, 0) => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
            (2 | 3, 0) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => {
                return Err(invalid!(
                    "it is in version {major}.{minor} of the .npy format, and ferrax reads 1.0 to 3.0."
                ));
            }
        },
        _ => return Err(invalid!("it is not in the .npy format.")),
    };
    require!(
        (2..=LONGEST_HEADER).contains(&declared),
        "its header declares {declared} bytes, and the limits are 2 and {LONGEST_HEADER}."
    );
    bytes.resize(start + declared, 0);
    source.read_exact(&mut bytes[12..])?;
    let text = String::from_utf8_lossy(&bytes[start..]);
    require!(
        text.matches(['{', '(', '[']).count() <= 2,
        "it has a structured dtype, or a damaged header: {}.",
        quoted(text.trim_end())
    );
    let damaged = |_| invalid!("its header is damaged: {}.", quoted(text.trim_end()));
    // NumPy writes `f1` for float8_e5m2 and for nothing else. The parser knows no such size.
    let mut known = bytes.clone();
    let small_float = known.windows(5).position(|word| word == b"'<f1'");
    if let Some(at) = small_float {
        known[at + 2] = b'u';
    }
    let header = NpyHeader::from_reader(&known[..]).map_err(damaged)?;
    let descr = header.dtype().descr();
    let is_e5m2 = small_float.is_some() && descr == "'<u1'";
    Ok((header, if is_e5m2 { DType::F8E5M2.name().into() } else { descr }, bytes.len()))
}
