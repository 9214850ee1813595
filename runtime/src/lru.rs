//! A bounded map that forgets what has gone unused the longest.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Lru<K, V> {
    entries: FxHashMap<K, (u64, V)>,
    capacity: usize,
    clock: u64,
}

impl<K: Hash + Eq, V> Lru<K, V> {
    pub const fn new(capacity: usize) -> Self {
        Self { entries: FxHashMap::with_hasher(rustc_hash::FxBuildHasher), capacity, clock: 0 }
    }

    pub fn get(&mut self, key: &K) -> Option<&V> {
        let (used, value) = self.entries.get_mut(key)?;
        self.clock += 1;
        *used = self.clock;
        Some(value)
    }

    /// Returns what it displaced, for the caller to drop once no lock is held. A full map gives up
    /// a quarter of its entries at once, which keeps the cost of an insertion constant on average.
    #[must_use]
    pub fn insert(&mut self, key: K, value: V) -> Vec<V> {
        let mut displaced = Vec::new();
        if self.entries.len() >= self.capacity {
            let mut times: Vec<_> = self.entries.values().map(|entry| entry.0).collect();
            let cutoff = *times.select_nth_unstable(self.capacity / 4).1;
            displaced.extend(
                self.entries.extract_if(|_, entry| entry.0 <= cutoff).map(|(_, entry)| entry.1),
            );
        }
        self.clock += 1;
        displaced.extend(self.entries.insert(key, (self.clock, value)).map(|entry| entry.1));
        displaced
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.values().map(|entry| &entry.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_bounded_and_keeps_what_is_used() {
        let mut map = Lru::new(8);
        for key in 0..100 {
            drop(map.insert(key, key));
            assert_eq!(map.get(&0), Some(&0));
            assert!(map.values().count() <= 8);
        }
        assert_eq!(map.get(&1), None);
    }
}
