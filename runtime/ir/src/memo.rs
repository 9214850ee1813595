//! Things derived from a Program, kept with it so that they are derived once.

use std::any::Any;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::{KeyBytes, Lru, Program, Result};

/// A Program that is vmapped at ever new sizes must not grow without end.
const CAPACITY: usize = 32;

type Derivations = Lru<KeyBytes, Arc<dyn Any + Send + Sync>>;

pub(crate) struct Memo {
    entries: Mutex<Derivations>,
    pub depth: OnceLock<usize>,
    name: OnceLock<String>,
}

impl Default for Memo {
    fn default() -> Self {
        Self {
            entries: Mutex::new(Lru::new(CAPACITY)),
            depth: OnceLock::new(),
            name: OnceLock::new(),
        }
    }
}

/// A copy of a Program is made to be changed, so it starts with nothing derived.
impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Program {
    /// The function that it was traced from, if it has been told. It means nothing to any pass.
    pub fn name(&self) -> Option<&str> {
        self.memo.name.get().map(String::as_str)
    }

    pub fn set_name(&self, name: String) {
        self.memo.name.get_or_init(|| name);
    }

    /// The result of `derive` for this `key`. A new result is remembered if `keep` agrees.
    pub fn derived<T: Any + Send + Sync>(
        &self,
        key: impl Hash,
        derive: impl FnOnce() -> Result<T>,
        keep: impl FnOnce(&T) -> bool,
    ) -> Result<Arc<T>> {
        let key = KeyBytes::of(key);
        let known = self.entries().get(&key).cloned();
        if let Some(Ok(known)) = known.map(Arc::downcast) {
            return Ok(known);
        }
        let result = Arc::new(derive()?);
        if keep(&result) {
            let displaced = self.entries().insert(key, result.clone());
            drop(displaced);
        }
        Ok(result)
    }

    fn entries(&self) -> MutexGuard<'_, Derivations> {
        self.memo.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
