//! Reading XGBoost's model files.

mod document;
mod json;
mod trees;
mod ubjson;
mod xgboost;

use ferrax_ir::host::Host;
use ferrax_ir::{Result, bail, ensure};

use crate::Forest;
use crate::pace::Pace;

const SAVE_AGAIN: &str = "Fix: in XGBoost, call booster.save_model(\"model.json\").";

impl Forest {
    /// The largest model file. With it, every count of nodes or values fits 32 bits.
    pub const MOST_BYTES: usize = 1 << 31;

    /// Reads what XGBoost 1.3 to 3.x saves, as JSON or UBJSON.
    pub fn read(bytes: &[u8], host: &dyn Host) -> Result<Self> {
        Self::check_size(bytes.len())?;
        let pace = Pace::new(host);
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let root = match text.trim_ascii_start() {
            _ if is_legacy(bytes) => bail!(
                Value,
                "this is XGBoost's legacy binary format, which ferrax does not read.\n\
                 Fix: load it with XGBoost 3.0 or earlier, and call save_model(\"model.json\")."
            ),
            [b'{', b'L' | b'l' | b'I' | b'i' | b'U' | b'#', ..] => ubjson::parse(bytes, &pace)?,
            [b'{', ..] => json::parse(text, &pace)?,
            other => {
                bail!(Value, "this is not an XGBoost model: {}.\n{SAVE_AGAIN}", describe(other))
            }
        };
        xgboost::forest(&root, &pace)
    }

    pub fn check_size(bytes: usize) -> Result<()> {
        ensure!(bytes <= Self::MOST_BYTES, Value, "the model is larger than the limit of 2 GiB.");
        Ok(())
    }
}

/// Some versions write no mark, but the names of the objective and the booster always follow a
/// header of 136 bytes, each after its length.
fn is_legacy(bytes: &[u8]) -> bool {
    let after_name = |at: usize| {
        let length = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        (length < 64).then_some(at + 8 + length as usize)
    };
    let booster = after_name(136).and_then(|at| bytes.get(at + 8..after_name(at)?));
    bytes.starts_with(b"binf")
        || bytes.starts_with(b"bs64")
        || matches!(booster, Some(b"gbtree" | b"dart" | b"gblinear"))
}

/// What people pass by mistake.
fn describe(bytes: &[u8]) -> String {
    match bytes {
        [] => "it is empty".into(),
        [0x80, 2..=5, ..] => "it is a pickle".into(),
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => "it is compressed".into(),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it is UTF-16 text, and models are UTF-8".into(),
        [b'[', ..] | [b'b', b'o', b'o', b's', b't', b'e', b'r', b'[', ..] => {
            "it looks like the output of dump_model, which lacks the base score and the objective"
                .into()
        }
        _ => format!("it starts with \"{}\"", bytes[..bytes.len().min(40)].escape_ascii()),
    }
}
