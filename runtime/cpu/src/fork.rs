//! Globals that a forked child makes anew, since it inherits locks but not the threads that hold them.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// How many forks lie between this process and the one that first used a [`PerProcess`].
pub fn generation() -> usize {
    GENERATION.load(Ordering::Relaxed)
}

fn count_forks() {
    static COUNTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    if !COUNTING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler touches one atomic, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

pub struct PerProcess<T: 'static> {
    current: AtomicPtr<(usize, T)>,
    /// Is given the parent's value in a forked child.
    make: fn(Option<&T>) -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new(make: fn(Option<&T>) -> T) -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), make }
    }

    #[inline]
    pub fn get(&self) -> &'static T {
        let seen = self.current.load(Ordering::Acquire);
        // SAFETY: published values are never freed.
        match unsafe { seen.as_ref() } {
            Some((born, value)) if *born == generation() => value,
            inherited => self.replace(seen, inherited.map(|(_, value)| value)),
        }
    }

    #[cold]
    fn replace(&self, seen: *mut (usize, T), inherited: Option<&T>) -> &'static T {
        count_forks();
        let fresh = Box::into_raw(Box::new((generation(), (self.make)(inherited))));
        if self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err()
        {
            // SAFETY: another thread won, so this box was never published.
            drop(unsafe { Box::from_raw(fresh) });
        }
        self.get()
    }
}
