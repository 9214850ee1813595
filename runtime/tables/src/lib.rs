//! Reads delimited text, LIBSVM, Parquet, Arrow and Excel workbooks into columns.
//!
//! This crate never knows Python, arrays or devices, and decodes no text. Its caller drives it, a
//! few megabytes at a time, and lends it threads and Stop through a [`Host`](ferrax_ir::host::Host).
//!
//! ```
//! use ferrax_ir::host::Alone;
//! use ferrax_tables::{ColumnKind, Delimited, Dialect, FileLayout};
//!
//! let text = "Prices in May\nfruit;price\npear;1,5\nfig;NA\n";
//! let layout = FileLayout::detect(text, Dialect::default())?;
//! assert_eq!(layout.names, Some(vec!["fruit".into(), "price".into()]));
//!
//! let wanted = layout.everything();
//! let mut reader = Delimited::new(layout, wanted, text, &Alone)?;
//! reader.feed(text, true)?;
//! // A second pass is needed only if the first rows misled the reader.
//! while !reader.settle()? {
//!     reader = reader.again();
//!     reader.feed(text, true)?;
//! }
//! let (rows, columns) = reader.take()?;
//! assert_eq!((rows, &columns[0].kind), (2, &ColumnKind::Text));
//! assert_eq!(columns[1].values.bytes.typed_data::<f64>()[0], 1.5);
//! # Ok::<(), ferrax_tables::Error>(())
//! ```

mod arrow;
mod cell;
mod column;
mod dates;
mod delimited;
mod evidence;
mod inference;
mod layout;
mod libsvm;
mod records;
mod rows;
mod sample;
mod totals;
mod workbook;

use std::collections::TryReserveError;

pub use arrow::tensors::{ArrowTensor, ArrowTensors, TensorContents};
pub use arrow::{ArrowInput, ArrowSource};
pub use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
pub use arrow_array::ffi_stream::FFI_ArrowArrayStream;
pub use column::{Column, ColumnKind, ColumnLabels, Numbers};
pub use dates::DateOrder;
pub use delimited::Delimited;
pub use inference::{Declared, Wanted};
pub use layout::{Dialect, FileLayout};
pub use libsvm::{Libsvm, SparseRows};
pub use workbook::{Sheet, sheet_text};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Gives the place, the cause and the fix. The caller adds the file's name.
    #[error("{0}")]
    Invalid(String),
    #[error("the table does not fit in memory.\nFix: read it with ferrax.data.batches.")]
    OutOfMemory,
    /// The name of the `column` is empty if it has none.
    #[error("arrays hold numbers and bools, but got {found}{}.", in_column(.column))]
    NotNumbers { found: String, column: String },
    #[error("an Arrow stream failed: {reason}")]
    Stream { errno: i32, reason: String },
    /// The host's reason for ending the work.
    #[error(transparent)]
    Stopped(#[from] ferrax_ir::Error),
}

fn in_column(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!(" in the column '{name}'") }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}

macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Invalid(format!($($message)*)))
    };
}
use refuse;

/// The encoding that a byte-order mark at the start of a file names.
pub fn marked_encoding(start: &[u8]) -> Option<&'static str> {
    encoding_rs::Encoding::for_bom(start).map(|(encoding, _)| encoding.name())
}

/// Users' text in a message: quoted, escaped and short.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
