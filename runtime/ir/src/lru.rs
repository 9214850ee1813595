//! The bounded map behind every cache. It forgets what has gone unused the longest.

use std::hash::Hash;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

/// Bounds its entries by number and by total weight. It allocates nothing while it has had none.
///
/// It never drops an entry to make room, but hands it back. An entry may hold a Python object,
/// which must be dropped only once the caller's lock is released.
pub struct Lru<K, V> {
    entries: Option<LruCache<K, (V, usize), FxBuildHasher>>,
    weight: usize,
    most_entries: usize,
    most_weight: usize,
}

impl<K: Hash + Eq, V> Lru<K, V> {
    pub const fn new(most_entries: usize) -> Self {
        Self::weighted(most_entries, usize::MAX)
    }

    pub const fn weighted(most_entries: usize, most_weight: usize) -> Self {
        Self { entries: None, weight: 0, most_entries, most_weight }
    }

    #[inline]
    pub fn get(&mut self, key: &K) -> Option<&V> {
        let entries = self.entries.as_mut()?;
        // A loop asks for one key again and again, which then needs no hashing and no reordering.
        let is_newest = entries.peek_mru().is_some_and(|(newest, _)| newest == key);
        let entry = if is_newest { entries.peek_mru().map(|x| x.1) } else { entries.get(key) };
        entry.map(|(value, _)| value)
    }

    /// Returns the values that give way, with any that `key` had.
    #[must_use]
    pub fn insert(&mut self, key: K, value: V) -> Vec<V> {
        self.insert_weighted(key, value, 0)
    }

    /// Likewise. An entry that is too heavy for the map is kept alone.
    #[must_use]
    pub fn insert_weighted(&mut self, key: K, value: V, weight: usize) -> Vec<V> {
        let replaced = self.entries.as_mut().and_then(|entries| entries.pop(&key));
        self.weight -= replaced.as_ref().map_or(0, |(_, weight)| *weight);
        let mut displaced = self.make_room(weight);
        displaced.extend(replaced.map(|(value, _)| value));
        self.entries
            .get_or_insert_with(|| LruCache::unbounded_with_hasher(FxBuildHasher))
            .put(key, (value, weight));
        self.weight += weight;
        displaced
    }

    /// Returns the values that must give way to one more of this weight.
    #[must_use]
    pub fn make_room(&mut self, weight: usize) -> Vec<V> {
        let mut displaced = Vec::new();
        while let Some(entries) = &mut self.entries
            && (entries.len() >= self.most_entries
                || self.weight.saturating_add(weight) > self.most_weight)
            && let Some((_, (value, freed))) = entries.pop_lru()
        {
            self.weight -= freed;
            displaced.push(value);
        }
        displaced
    }

    /// The most recently used come first.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.iter().flatten().map(|(_, (value, _))| value)
    }

    /// Leaves it empty, with the same bounds.
    #[must_use]
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::weighted(self.most_entries, self.most_weight))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hands_back_what_has_gone_unused_the_longest() {
        let mut map = Lru::new(3);
        assert!((0..3).all(|key| map.insert(key, key).is_empty()));
        assert_eq!(map.get(&0), Some(&0));
        assert_eq!(map.insert(3, 3), [1]);
        assert_eq!(map.insert(2, 20), [2]);
        assert!(map.take().values().eq(&[20, 3, 0]));
        assert_eq!(map.get(&0), None);
    }

    #[test]
    fn weights_are_bounded_and_the_newest_always_stays() {
        let mut map = Lru::weighted(8, 10);
        assert!((0..3).all(|key| map.insert_weighted(key, key, 3).is_empty()));
        assert_eq!(map.insert_weighted(2, 20, 4), [2]);
        assert_eq!(map.insert_weighted(3, 3, 5), [0, 1]);
        assert_eq!(map.insert_weighted(4, 4, 99), [20, 3]);
        assert_eq!(map.get(&4), Some(&4));
        assert_eq!(map.make_room(1), [4]);
    }
}
