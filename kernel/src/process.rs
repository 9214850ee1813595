//! The kernel as a process: signals, forks, and the launcher that it must not outlive.

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

static FORKED: AtomicBool = AtomicBool::new(false);
/// One bit for each descriptor. A fork handler can take no lock.
static PARENT_ONLY: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// Whether this process was forked from a kernel. It then has none of the kernel's threads, which
/// may have held any of its locks, so it must call nothing else in this crate.
pub fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

pub(crate) fn exit_if_forked() {
    if is_forked() {
        exit_now(0);
    }
}

pub(crate) fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// While this lives, forked children close a descriptor. A child that outlives the kernel then
/// keeps no port from a restart, no client from reconnecting, and no full pipe from breaking.
/// It must be dropped before the descriptor is closed.
pub(crate) struct ParentOnly(usize);

impl ParentOnly {
    pub fn new(descriptor: RawFd) -> Self {
        let index = descriptor as usize;
        if let Some(word) = PARENT_ONLY.get(index / 64) {
            word.fetch_or(1 << (index % 64), Ordering::SeqCst);
        }
        Self(index)
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        if let Some(word) = PARENT_ONLY.get(self.0 / 64) {
            word.fetch_and(!(1 << (self.0 % 64)), Ordering::SeqCst);
        }
    }
}

pub(crate) fn watch_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
        for (index, word) in PARENT_ONLY.iter().enumerate() {
            let mut bits = word.swap(0, Ordering::SeqCst);
            while bits != 0 {
                // SAFETY: the owners of these descriptors are never used or dropped in a child.
                unsafe { libc::close(index as RawFd * 64 + bits.trailing_zeros() as RawFd) };
                bits &= bits - 1;
            }
        }
    }
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Starts a thread that takes no signals, so that they break the executor's blocking calls.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(|| {
        // SAFETY: a zeroed `sigset_t` is a valid place for `sigfillset` to write.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
        }
        run();
    })
}

/// Sends SIGINT as a launcher would: to the kernel, and to its children if it leads their group.
pub(crate) fn interrupt() {
    // SAFETY: these calls have no preconditions.
    unsafe {
        let pid = libc::getpid();
        libc::kill(if libc::getpgrp() == pid { -pid } else { pid }, libc::SIGINT);
    }
}

/// Returns once the process `launcher` has ended.
pub(crate) async fn outlive(launcher: u32) {
    let parent = std::os::unix::process::parent_id;
    let exists = || {
        // SAFETY: signal 0 only checks that the process exists.
        let status = unsafe { libc::kill(launcher as libc::pid_t, 0) };
        status == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
    };
    let first_parent = parent();
    // A wrapper may stand between the two, or a container may hide the launcher altogether.
    let is_distant = first_parent != launcher && exists();
    let is_alive = || match is_distant {
        true => exists(),
        false => parent() == first_parent && (first_parent != 1 || launcher == 1),
    };
    while is_alive() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
