//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

use crate::{At, Cause, Result};

/// A whole file, on disk beside its destination under a hidden name. Dropping it removes it.
pub struct Staged {
    file: NamedTempFile,
    destination: PathBuf,
}

impl Staged {
    /// Writes the future contents of `path`, making its folder if need be.
    pub fn write(
        path: &Path,
        contents: impl FnOnce(&mut dyn Write) -> Result<(), Cause>,
    ) -> Result<Self> {
        let write = || -> Result<Self, Cause> {
            // Saving to a link replaces what it points to, as writing to it would.
            let destination = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            let old = fs::metadata(&destination).ok();
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                return Err(Cause::Invalid("it exists, and is not a regular file.".into()));
            }
            let folder = destination.parent().unwrap_or(&destination);
            fs::create_dir_all(folder)?;
            // Opened here so that it gets the permissions of any new file, not private ones.
            let file = Builder::new()
                .prefix(".ferrax-")
                .suffix(".partial")
                .make_in(folder, |path| File::create_new(path))?;
            if let Some(old) = old {
                file.as_file().set_permissions(old.permissions())?;
            }
            let mut out = BufWriter::new(file.as_file());
            contents(&mut out)?;
            out.flush()?;
            drop(out);
            file.as_file().sync_all()?;
            Ok(Self { file, destination })
        };
        write().at(path)
    }

    /// Gives the file its name. Readers see all of the old contents or all of the new.
    pub fn commit(self) -> Result<()> {
        let path = &self.destination;
        self.file.persist(path).map_err(|failure| failure.error).at(path)?;
        // The new name survives a power cut only once its folder is on disk too.
        File::open(path.parent().unwrap_or(path)).and_then(|folder| folder.sync_all()).at(path)
    }
}
