//! The one error type of the runtime. Each variant becomes one class of Python exception.

use crate::Site;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Type(String),
    #[error("{0}")]
    Value(String),
    #[error("{0}")]
    Index(String),
    #[error("{0}")]
    Overflow(String),
    #[error("{0}")]
    Name(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Runtime(String),
    #[error("{0}")]
    Recursion(String),
    #[error(
        "cannot allocate {bytes} bytes for an array.\n\
         Fix: use smaller arrays, or delete those that are no longer needed."
    )]
    OutOfMemory { bytes: usize },
    #[error(
        "{site}a traced array {ty} made here, while {transformation} traced `{function}`, is used \
         outside that trace. It left by a side effect (a global, a list, another thread), or a \
         custom derivative rule closed over it.\n\
         Fix: pass it in as an argument, and out as a result."
    )]
    Escaped { site: Site, ty: String, transformation: String, function: String },
    #[error(
        "`{function}` has a custom derivative, but closes over a value that is being \
         differentiated.\nFix: pass that value as an argument."
    )]
    ClosedOver { function: String },
    /// Raised by code that the runtime called (a traced function, a callback, the poll
    /// function), and handed back untouched.
    #[error("{0}")]
    Host(Box<dyn std::error::Error + Send + Sync>),
}

/// Returns early with an [`Error`] variant that holds a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::Error::$kind(format!($($message)*)).into())
    };
}

/// Like [`bail!`], unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($kind, $($message)*);
        }
    }};
}
