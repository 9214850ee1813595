//! The mesh axes along which a value inside `shard_map` may differ between devices.
//!
//! Varying works like broadcasting. A result varies wherever an operand does, a tangent is made to
//! vary like its primal, and a cotangent is summed over the axes that its variable does not have.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crate::joined;

type Names = BTreeSet<Arc<str>>;

/// Every set so far but the empty one. A process has few, since meshes reuse their names.
static SETS: Mutex<Vec<Names>> = Mutex::new(Vec::new());
static IS_USED: AtomicBool = AtomicBool::new(false);

/// A set of axis names, interned so that a [`Type`](crate::Type) is no larger for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Varying(u16);

impl Varying {
    pub const NONE: Self = Self(0);

    /// Whether anything has ever varied. Until then, no operation has to look.
    #[inline]
    pub fn is_used() -> bool {
        IS_USED.load(Relaxed)
    }

    pub fn of(names: impl IntoIterator<Item = Arc<str>>) -> Self {
        let names: Names = names.into_iter().collect();
        if names.is_empty() {
            return Self::NONE;
        }
        IS_USED.store(true, Relaxed);
        let mut sets = SETS.lock().unwrap_or_else(PoisonError::into_inner);
        let position = sets.iter().position(|set| *set == names).unwrap_or_else(|| {
            sets.push(names);
            sets.len() - 1
        });
        Self(u16::try_from(position + 1).expect("fewer than 65,536 sets of mesh axes"))
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn names(self) -> Names {
        let set = |at: usize| SETS.lock().unwrap_or_else(PoisonError::into_inner)[at].clone();
        usize::from(self.0).checked_sub(1).map_or_else(Names::new, set)
    }

    pub fn contains(self, name: &str) -> bool {
        self.names().contains(name)
    }

    pub fn with(self, name: &Arc<str>) -> Self {
        self.union(Self::of([name.clone()]))
    }

    pub fn without(self, name: &str) -> Self {
        Self::of(self.names().into_iter().filter(|own| **own != *name))
    }

    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::NONE, _) => other,
            _ if self == other || other.is_empty() => self,
            _ => Self::of(self.names().into_iter().chain(other.names())),
        }
    }

    /// The names that `other` lacks.
    pub fn beyond(self, other: Self) -> Names {
        if self == other { Names::new() } else { &self.names() - &other.names() }
    }
}

/// As a type's suffix: `{V:i}`, `{V:(i,j)}` or nothing.
impl fmt::Display for Varying {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.names();
        let listed = joined(names.iter().map(|name| name.trim_matches('\'')), ",");
        match names.len() {
            0 => Ok(()),
            1 => write!(f, "{{V:{listed}}}"),
            _ => write!(f, "{{V:({listed})}}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_sets_are_equal_however_they_were_made() {
        let [i, j] = ["'i'", "'j'"].map(Arc::from);
        let both = Varying::NONE.with(&j).with(&i);
        assert_eq!(both, Varying::of([i.clone()]).union(Varying::of([j.clone()])));
        assert_eq!(both.without(&i).without(&j), Varying::NONE);
        assert_eq!(both.beyond(both.without(&j)), Names::from([j]));
        assert_eq!(format!("{both}{}{}", both.without(&i), Varying::NONE), "{V:(i,j)}{V:j}");
    }
}
