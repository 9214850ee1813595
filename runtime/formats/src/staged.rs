//! Replacing a file in one step.

use std::cell::Cell;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

use crate::{At, Cause, Result};

const PREFIX: &str = ".ferrax-";
const SUFFIX: &str = ".partial";
/// About how many names can be listed in the time that the smallest save takes.
const NAMES_PER_SAVE: usize = 1000;

/// A new file, locked until it is closed or its process dies.
fn claim(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    // A sweep may have taken it before the lock did. This error asks for another name.
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !fs::exists(path)? {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    Ok(file)
}

/// Removes what killed saves left in `folder`: the partial files that nobody has locked. Where
/// the file system has no locks, they all stay.
fn sweep(folder: &Path) {
    thread_local! {
        /// A crowded folder and how many more saves skip it, or filling one would be quadratic.
        static SKIPPED: Cell<(PathBuf, usize)> = Cell::default();
    }
    if let (crowded, left @ 1..) = SKIPPED.take()
        && crowded == folder
    {
        return SKIPPED.set((crowded, left - 1));
    }
    let mut names = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        names += 1;
        let name = entry.file_name();
        if name.to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX))
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            // It may be another user's, which is no reason to fail this save.
            let _ = fs::remove_file(entry.path());
        }
    }
    SKIPPED.set((folder.into(), names / NAMES_PER_SAVE));
}

/// A whole file, on disk beside its destination under a hidden name. Dropping it removes it, and
/// if the process is killed, a later save into that folder does.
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
            sweep(folder);
            // Opened here so that it gets the permissions of any new file, not private ones.
            let file = Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, claim)?;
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
