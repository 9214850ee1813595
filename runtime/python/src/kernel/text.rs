//! Python strings as Rust text.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::PyString;

/// The text, with one U+FFFD for each lone surrogate. PyO3's lossy conversion would give three.
pub fn mended<'a>(text: &'a Bound<'_, PyString>) -> PyResult<Cow<'a, str>> {
    text.to_cow().or_else(|_| {
        let units = text.call_method1("encode", ("utf-16", "surrogatepass"))?;
        let mended = units.call_method1("decode", ("utf-16", "replace"))?;
        Ok(Cow::Owned(mended.extract()?))
    })
}
