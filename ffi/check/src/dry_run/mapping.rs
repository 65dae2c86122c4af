//! Zeroed arrays that come straight from the system, so that a signal handler can use them and
//! untouched parts cost nothing.

use std::io;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;

/// An array of words, all 0 at first.
pub struct Words {
    start: *mut AtomicU64,
    count: usize,
}

impl Words {
    /// Words of which a child process gets its own copy.
    pub fn private(count: usize) -> io::Result<Self> {
        Self::map(count, libc::MAP_PRIVATE)
    }

    /// Words that a child process shares with its parent.
    pub fn shared(count: usize) -> io::Result<Self> {
        Self::map(count, libc::MAP_SHARED)
    }

    fn map(count: usize, sharing: libc::c_int) -> io::Result<Self> {
        let count = count.max(1);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping disturbs no other memory.
        match unsafe { libc::mmap(std::ptr::null_mut(), count * 8, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self {
                start: start.cast(),
                count,
            }),
        }
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping holds that many words, and any bits make a valid one.
        unsafe { std::slice::from_raw_parts(self.start, self.count) }
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        // SAFETY: `map` made this mapping, and nothing borrows it any more.
        unsafe { libc::munmap(self.start.cast(), self.count * 8) };
    }
}
