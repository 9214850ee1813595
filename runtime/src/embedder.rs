//! What the runtime asks of the program that embeds it.

use std::sync::OnceLock;

use ferrax_ir::{Error, Result, Site};

pub trait Embedder: Sync {
    /// Called on the calling thread about every 20 ms of long work. An error stops the work.
    fn poll(&self) -> Result<()>;

    /// Runs long work on this thread, with the embedder's own lock released.
    fn unlocked(&self, work: &mut dyn FnMut());

    /// The user's line that this thread is at.
    fn site(&self) -> Site {
        Site::NONE
    }

    /// Whether an error from a callback is a request to stop, and no fault of the callback's.
    fn is_stop(&self, _error: &Error) -> bool {
        false
    }
}

/// Runs a closure when dropped, so that an error or a panic leaves no thread's state changed.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

static EMBEDDER: OnceLock<&'static dyn Embedder> = OnceLock::new();

/// Only the first call has an effect.
pub fn set_embedder(embedder: &'static dyn Embedder) {
    EMBEDDER.get_or_init(|| embedder);
    // Compiling keeps the embedder's lock, which the thread that would stop it may be waiting for.
    ferrax_ir::stop::set_poll(|pause| {
        unlocked(|| {
            std::thread::sleep(pause);
            poll()
        })
    });
}

/// Asks the embedder whether long work may go on.
pub fn poll() -> Result<()> {
    if let Some(verdict) = crate::each::poll() {
        return verdict;
    }
    EMBEDDER
        .get()
        .filter(|_| !crate::refs::must_finish())
        .map_or(Ok(()), |embedder| embedder.poll())
}

pub(crate) fn site() -> Site {
    EMBEDDER.get().map_or(Site::NONE, |embedder| embedder.site())
}

pub(crate) fn is_stop(error: &Error) -> bool {
    EMBEDDER.get().is_some_and(|embedder| embedder.is_stop(error))
}

/// Runs `work`, which must not touch the embedder's objects, with the embedder's lock released.
pub fn unlocked<T>(work: impl FnOnce() -> T) -> T {
    let Some(embedder) = EMBEDDER.get() else { return work() };
    let (mut work, mut result) = (Some(work), None);
    embedder.unlocked(&mut || result = work.take().map(|work| work()));
    result.expect("the embedder runs the work")
}
