//! What went wrong, and with which file.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The system refused to read or write.
    #[error(transparent)]
    Io(io::Error),
    /// The contents are damaged, or are not something that ferrax reads or writes.
    #[error("{0}")]
    Invalid(String),
    /// No memory, or an error from the [`Host`](ferrax_ir::host::Host).
    #[error(transparent)]
    Runtime(Box<ferrax_ir::Error>),
}

impl From<ferrax_ir::Error> for Cause {
    fn from(error: ferrax_ir::Error) -> Self {
        Self::Runtime(error.into())
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Invalid("the file is truncated.".into()),
            _ => Self::Io(error),
        }
    }
}

impl Cause {
    /// Says which array an [`Invalid`](Self::Invalid) cause is about.
    pub(crate) fn in_array(self, name: &str) -> Self {
        match self {
            Self::Invalid(why) if !name.is_empty() => {
                Self::Invalid(format!("array {}: {why}", quoted(name)))
            }
            other => other,
        }
    }
}

/// Text from a file, made short and printable for a message.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 200;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Adds the file's name to a failure.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Cause>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error { path: path.into(), cause: cause.into() })
    }
}

/// A [`Cause::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::Cause::Invalid(format!($($message)*))
    };
}

/// Returns early with [`invalid!`], unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Cause::Invalid(format!($($message)*)));
        }
    }};
}

pub(crate) use {invalid, require};
