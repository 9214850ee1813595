//! Keeps workers off the core of the thread that gives them work.
//!
//! In a virtual machine an idle core looks busy to Linux, which then wakes a worker beside its
//! waker and leaves it there. The two take turns, and a job gains nothing from its second thread.

pub use system::{ThreadHandle, current_core};

#[cfg(target_os = "linux")]
mod system {
    use std::mem;
    use std::os::unix::thread::JoinHandleExt;
    use std::thread::JoinHandle;

    #[inline]
    pub fn current_core() -> Option<usize> {
        // SAFETY: the call has no arguments.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }

    pub struct ThreadHandle(usize);

    impl ThreadHandle {
        /// # Safety
        /// The thread must never end.
        pub unsafe fn of(thread: &JoinHandle<()>) -> Self {
            Self(thread.as_pthread_t() as usize)
        }

        /// Allows the thread every other core that the process has. A refusal costs only speed.
        pub fn avoid(&self, core: usize) {
            const BYTES: usize = size_of::<libc::cpu_set_t>();
            // SAFETY: the set is plain bits, of which `core` is one, and the thread is alive.
            unsafe {
                let mut cores: libc::cpu_set_t = mem::zeroed();
                if core < 8 * BYTES
                    && libc::sched_getaffinity(libc::getpid(), BYTES, &mut cores) == 0
                {
                    if libc::CPU_COUNT(&cores) > 1 {
                        libc::CPU_CLR(core, &mut cores);
                    }
                    libc::pthread_setaffinity_np(self.0 as libc::pthread_t, BYTES, &cores);
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn current_core() -> Option<usize> {
        None
    }

    pub struct ThreadHandle;

    impl ThreadHandle {
        /// # Safety
        /// As on Linux.
        pub unsafe fn of(_: &std::thread::JoinHandle<()>) -> Self {
            Self
        }

        pub fn avoid(&self, _: usize) {}
    }
}
