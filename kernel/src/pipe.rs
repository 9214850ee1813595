//! Descriptors: capturing 1 and 2, and signalling an event loop.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::process::ParentOnly;

unsafe extern "C" {
    #[cfg_attr(target_os = "macos", link_name = "__stdoutp")]
    static stdout: *mut libc::FILE;
}

/// Which descriptors have one of `events`, after waiting up to `timeout_ms` (-1: for ever).
pub fn poll<const N: usize>(fds: [BorrowedFd; N], events: i16, timeout_ms: i32) -> [bool; N] {
    let mut fds = fds.map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 });
    // SAFETY: `fds` holds exactly `N` initialised entries.
    unsafe { libc::poll(fds.as_mut_ptr(), N as libc::nfds_t, timeout_ms) };
    fds.map(|fd| fd.revents & events != 0)
}

/// Pushes what C code has printed to descriptor 1. Blocks while that is a full pipe.
pub fn flush_c_stdout() {
    // SAFETY: the C library keeps `stdout` valid for the life of the process, and locks it.
    unsafe { libc::fflush(stdout) };
}

/// Makes C code print by the line, as it would on a terminal.
pub fn line_buffer_c_stdout() {
    const SIZE: usize = 8192;
    flush_c_stdout();
    // Given no buffer, glibc would keep the single byte of a stream that was unbuffered.
    let buffer = Box::leak(Box::new([0; SIZE])).as_mut_ptr();
    // SAFETY: `stdout` is valid and flushed, and the leaked buffer of `SIZE` bytes outlives it.
    unsafe { libc::setvbuf(stdout, buffer, libc::_IOLBF, SIZE) };
}

fn redirect(from: BorrowedFd, target: RawFd) -> io::Result<()> {
    // SAFETY: `target` is a standard descriptor, which no Rust object owns.
    match unsafe { libc::dup2(from.as_raw_fd(), target) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// A standard descriptor that has been replaced by a pipe.
pub struct Captured {
    target: RawFd,
    original: OwnedFd,
    _parent_only: ParentOnly,
    reader: PipeReader,
    /// Keeps the reader from seeing an end of file when a cell closes or replaces `target`.
    _writer: PipeWriter,
}

impl Captured {
    pub fn new(target: RawFd) -> io::Result<Self> {
        // SAFETY: a successful `fcntl` returns a new descriptor that nothing else owns.
        let original = unsafe {
            match libc::fcntl(target, libc::F_DUPFD_CLOEXEC, 3) {
                -1 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd),
            }
        };
        let (reader, writer) = io::pipe()?;
        redirect(writer.as_fd(), target)?;
        Ok(Self {
            target,
            original,
            _parent_only: ParentOnly::new(reader.as_raw_fd()),
            reader,
            _writer: writer,
        })
    }

    /// What the pipe holds now, so that a writer who never stops cannot keep the caller here.
    pub fn take(&self) -> Vec<u8> {
        let mut available: libc::c_int = 0;
        // SAFETY: FIONREAD writes one `c_int`.
        unsafe { libc::ioctl(self.reader.as_raw_fd(), libc::FIONREAD, &mut available) };
        let mut bytes = vec![0; available as usize];
        let count = (&self.reader).read(&mut bytes).unwrap_or(0);
        bytes.truncate(count);
        bytes
    }

    pub fn restore(&self) {
        let _ = redirect(self.original.as_fd(), self.target);
    }
}

impl AsFd for Captured {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

/// A flag that an event loop can wait for: its descriptor is readable while it is set.
pub struct Doorbell {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { reader, writer })
    }

    /// Callers take turns, under the lock of the state that the flag mirrors.
    pub fn set(&self, ringing: bool) {
        let _ = match (poll([self.as_fd()], libc::POLLIN, 0), ringing) {
            ([false], true) => (&self.writer).write_all(&[0]),
            ([true], false) => (&self.reader).read_exact(&mut [0]),
            _ => Ok(()),
        };
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
