//! What the runtime asks of the program that embeds it.

use std::sync::OnceLock;

use ferrax_ir::{Result, Site};

pub trait Host: Sync {
    /// Called on the calling thread about every 20 ms of long work. An error stops the work.
    fn poll(&self) -> Result<()>;

    /// Runs long work on this thread, with the host's own lock released.
    fn unlocked(&self, work: &mut dyn FnMut());

    /// The user's line that this thread is at.
    fn site(&self) -> Site {
        Site::NONE
    }
}

/// Runs a closure when dropped, so that an error or a panic leaves no thread's state changed.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

static HOST: OnceLock<&'static dyn Host> = OnceLock::new();

/// Only the first call has an effect.
pub fn set_host(host: &'static dyn Host) {
    HOST.get_or_init(|| host);
}

/// Asks the host whether long work may go on.
pub fn poll() -> Result<()> {
    HOST.get().map_or(Ok(()), |host| host.poll())
}

pub(crate) fn site() -> Site {
    HOST.get().map_or(Site::NONE, |host| host.site())
}

/// Runs `work`, which must not touch the host's objects, with the host's lock released.
pub fn unlocked<T>(work: impl FnOnce() -> T) -> T {
    let Some(host) = HOST.get() else { return work() };
    let (mut work, mut result) = (Some(work), None);
    host.unlocked(&mut || result = work.take().map(|work| work()));
    result.expect("the host runs the work")
}
