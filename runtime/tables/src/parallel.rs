//! Shares work among threads that end with it.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// `work` on each item, with the results in order.
pub fn map<T: Send, R: Send>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut slots: Vec<_> = items.into_iter().map(|item| (Some(item), None)).collect();
    let threads = threads.min(slots.len());
    let queue = Mutex::new(slots.iter_mut());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    on_threads(threads, &|| {
        while let Some((item, result)) = next() {
            *result = item.take().map(&work);
        }
    });
    slots.into_iter().filter_map(|(_, result)| result).collect()
}

fn on_threads(threads: usize, work: &(dyn Fn() + Sync)) {
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system refuses a thread, the others take its share.
            drop(thread::Builder::new().spawn_scoped(scope, work));
        }
        work();
    });
}
