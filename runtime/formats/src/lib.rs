//! Files that hold arrays: safetensors, NumPy's formats and pickles.
//!
//! This crate knows no Python and no backend, and runs nothing that a file says. Every size that a
//! file declares is checked against the file's length before memory is taken for it.
//!
//! ```
//! use ferrax_formats::{Metadata, safetensors};
//! use ferrax_ir::host::Alone;
//! use ferrax_ir::{DType, Shape, Type, Value};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("w.safetensors");
//! let w = Value::from_bytes(Type::new(DType::U8, Shape::of(&[3])), &[1, 2, 3])?;
//! safetensors::stage(&path, &[("w".into(), w)], &Metadata::new(), &Alone)?.commit()?;
//!
//! let arrays = safetensors::Reader::open(&path)?.read_all(&Alone)?;
//! assert_eq!(arrays[0].1.as_bytes(), Some(&[1, 2, 3][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod elements;
mod error;
pub mod safetensors;
mod staged;
pub mod weights;

pub use error::{At, Cause, Error, Result};
pub use safetensors::Metadata;
pub use staged::Staged;
