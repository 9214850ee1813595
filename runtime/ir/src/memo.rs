//! Things derived from a Program, kept with it so that they are derived once.

use std::any::Any;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::{KeyBytes, Program, Result};

/// A Program that is vmapped at ever new sizes must not grow without end.
const CAPACITY: usize = 32;

type Entry = (KeyBytes, Arc<dyn Any + Send + Sync>);

#[derive(Default)]
pub(crate) struct Memo {
    entries: Mutex<Vec<Entry>>,
    pub depth: OnceLock<usize>,
}

/// A copy of a Program is made to be changed, so it starts with nothing derived.
impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Program {
    /// The result of `derive` for this `key`. A new result is remembered if `keep` agrees.
    pub fn derived<T: Any + Send + Sync>(
        &self,
        key: impl Hash,
        derive: impl FnOnce() -> Result<T>,
        keep: impl FnOnce(&T) -> bool,
    ) -> Result<Arc<T>> {
        let key = KeyBytes::of(key);
        let known = self.entries().iter().find(|entry| entry.0 == key).map(|entry| entry.1.clone());
        if let Some(Ok(known)) = known.map(Arc::downcast) {
            return Ok(known);
        }
        let result = Arc::new(derive()?);
        if keep(&result) {
            let mut entries = self.entries();
            entries.push((key, result.clone()));
            let evicted = (entries.len() > CAPACITY).then(|| entries.remove(0));
            // An entry may hold a host's objects, which must not be dropped under a lock.
            drop(entries);
            drop(evicted);
        }
        Ok(result)
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.memo.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
