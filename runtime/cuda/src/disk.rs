//! Binaries kept on disk between processes. The cache only saves time, so it never fails: an entry
//! that cannot be read is a miss, and one that cannot be written is dropped.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

pub type BinaryKey = [u8; 32];

/// Room for tens of thousands of kernels, and little of any disk.
const LIMIT: u64 = 512 << 20;

pub struct Disk {
    folder: PathBuf,
    limit: u64,
    /// The bytes that may be written before the folder is measured again.
    allowance: AtomicU64,
}

/// Ties an entry to its name as well as its contents.
fn checksum(key: &BinaryKey, image: &[u8]) -> BinaryKey {
    Sha256::new().chain_update(key).chain_update(image).finalize().into()
}

impl Disk {
    pub fn from_environment() -> Option<Self> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let shared =
            || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let root = variable("FERRAX_CACHE_DIR").or_else(|| Some(shared()?.join("ferrax")))?;
        Some(Self::new(root.join("cuda"), LIMIT))
    }

    fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, allowance: AtomicU64::new(0) }
    }

    fn path(&self, key: &BinaryKey) -> PathBuf {
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        self.folder.join(name + ".kernel")
    }

    pub fn read(&self, key: &BinaryKey) -> Option<Vec<u8>> {
        let path = self.path(key);
        let bytes = fs::read(&path).ok()?;
        let (sum, image) = bytes.split_first_chunk::<32>()?;
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        (*sum == checksum(key, image)).then(|| image.to_vec())
    }

    pub fn write(&self, key: &BinaryKey, image: &[u8]) {
        static WRITES: AtomicU64 = AtomicU64::new(0);
        let (path, number) = (self.path(key), WRITES.fetch_add(1, Relaxed));
        let draft = path.with_extension(format!("{}-{number}.kernel", std::process::id()));
        // Kernels show what their user computes.
        let written = (fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder))
            .and_then(|()| fs::write(&draft, [&checksum(key, image), image].concat()))
            .and_then(|()| fs::rename(&draft, path));
        if written.is_err() {
            let _ = fs::remove_file(draft);
        }
        let spend = |left: u64| left.checked_sub(32 + image.len() as u64);
        if self.allowance.fetch_update(Relaxed, Relaxed, spend).is_err() {
            self.allowance.store(self.limit / 8, Relaxed);
            let _ = self.trim(self.limit - self.limit / 8);
        }
    }

    /// Keeps the entries that were used last, up to `most` bytes. Abandoned drafts age out too.
    fn trim(&self, most: u64) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            // Another process may have removed it since.
            if let Ok(facts) = path.metadata()
                && path.extension().is_some_and(|extension| extension == "kernel")
            {
                entries.push((facts.modified()?, facts.len(), path));
            }
        }
        entries.sort();
        let mut total = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > most {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_disk(name: &str, limit: u64, test: impl FnOnce(&Disk)) {
        let folder = std::env::temp_dir().join(format!("ferrax-{name}-{}", std::process::id()));
        test(&Disk::new(folder.clone(), limit));
        fs::remove_dir_all(folder).unwrap();
    }

    #[test]
    fn a_damaged_or_misplaced_entry_is_a_miss() {
        with_disk("damage", LIMIT, |disk| {
            disk.write(&[1; 32], b"binary");
            assert_eq!(disk.read(&[1; 32]).unwrap(), b"binary");
            let whole = fs::read(disk.path(&[1; 32])).unwrap();
            fs::write(disk.path(&[2; 32]), &whole).unwrap();
            assert_eq!(disk.read(&[2; 32]), None);
            for at in 0..whole.len() {
                let mut flipped = whole.clone();
                flipped[at] ^= 1;
                for damaged in [&flipped[..], &whole[..at]] {
                    fs::write(disk.path(&[1; 32]), damaged).unwrap();
                    assert_eq!(disk.read(&[1; 32]), None);
                }
            }
        });
    }

    #[test]
    fn it_stays_bounded_and_removes_only_its_own_files() {
        with_disk("bound", 16_000, |disk| {
            fs::create_dir_all(&disk.folder).unwrap();
            fs::write(disk.folder.join("notes.txt"), "").unwrap();
            for number in 0..100 {
                disk.write(&[number; 32], &[number; 500]);
                let files = fs::read_dir(&disk.folder).unwrap();
                let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
                assert!((500..=16_000).contains(&bytes));
            }
            assert!(disk.read(&[0; 32]).is_none() && disk.read(&[99; 32]).is_some());
            assert!(disk.folder.join("notes.txt").exists());
        });
    }

    #[test]
    fn readers_never_see_half_an_entry() {
        with_disk("race", LIMIT, |disk| {
            let image = vec![7; 1 << 14];
            disk.write(&[0; 32], &image);
            std::thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| (0..50).for_each(|_| disk.write(&[0; 32], &image)));
                }
                (0..100).for_each(|_| assert_eq!(disk.read(&[0; 32]).as_ref(), Some(&image)));
            });
        });
    }
}
