//! A copy of the trace events that a process has not yet written, which survives the process.
//!
//! The copy is a shared mapping of a file in the command's directory, so keeping it needs no system
//! call. The file holds the offset of a write that is under way or 0, the trace's path, a NUL, and
//! the events, which end at the next NUL. Its owner keeps it locked.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{Ordering, compiler_fence};

use crate::counters::map_new;

const EXTENSION: &str = "events";

#[derive(Debug)]
pub(crate) struct Backup {
    file: File,
    writing_at: &'static mut [u8; 8],
    events: &'static mut [u8],
    used: usize,
}

/// What a process that has ended left of a trace.
pub(crate) struct Unwritten {
    pub trace: PathBuf,
    pub events: Vec<u8>,
    /// Where the process was writing them when it ended.
    pub writing_at: Option<u64>,
}

pub(crate) fn flock(file: &File, operation: libc::c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open while the file is borrowed.
    match unsafe { libc::flock(file.as_raw_fd(), operation) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Backup {
    /// Makes the file `stem`, with its extension, for `capacity` bytes of the events of `trace`.
    pub fn new(stem: &Path, trace: &Path, capacity: usize) -> Option<Self> {
        let file = File::create_new(stem.with_extension(EXTENSION)).ok()?;
        // Some file systems have no locks. There, a process that outlives the command repeats events.
        let _ = flock(&file, libc::LOCK_EX | libc::LOCK_NB);
        let trace = std::path::absolute(trace).ok()?;
        let name = trace.as_os_str().as_bytes();
        let bytes = map_new(&file, 0, 8 + name.len() + 1 + capacity).ok()?;
        let (writing_at, rest) = bytes.split_first_chunk_mut()?;
        rest[..name.len()].copy_from_slice(name);
        Some(Self {
            file,
            writing_at,
            events: &mut rest[name.len() + 1..],
            used: 0,
        })
    }

    /// Adds an event, unless there is no room.
    pub fn push(&mut self, event: &[u8]) {
        let room = self.events.get_mut(self.used..self.used + event.len());
        if let Some([first, rest @ ..]) = room {
            // The event exists only once its first byte does, whenever the process dies.
            rest.copy_from_slice(&event[1..]);
            compiler_fence(Ordering::Release);
            *first = event[0];
            self.used += event.len();
        }
    }

    /// The events are about to be written at `offset` in the trace.
    pub fn begin_write(&mut self, offset: u64) {
        *self.writing_at = offset.to_ne_bytes();
    }

    /// The events have been written.
    pub fn clear(&mut self) {
        self.events[0] = 0;
        compiler_fence(Ordering::Release);
        self.begin_write(0);
        self.events[..std::mem::take(&mut self.used)].fill(0);
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        // The mapping would keep the lock.
        let _ = flock(&self.file, libc::LOCK_UN);
    }
}

/// Hands each backup in `directory` to `write` and then removes it, those of interrupted writes
/// first. Returns false if it had to leave some, because their processes are still running.
pub(crate) fn drain(
    directory: &Path,
    write: impl Fn(Unwritten) -> io::Result<()>,
) -> io::Result<bool> {
    let (mut found, mut all_ended) = (Vec::new(), true);
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension() == Some(EXTENSION.as_ref()) {
            let (mut file, mut bytes) = (File::open(&path)?, Vec::new());
            match flock(&file, libc::LOCK_EX | libc::LOCK_NB) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => all_ended = false,
                _ => _ = file.read_to_end(&mut bytes)?,
            }
            found.extend(parse(&bytes).map(|left| (path, left)));
        }
    }
    found.sort_by_key(|(_, left)| left.writing_at.is_none());
    for (path, left) in found {
        write(left)?;
        fs::remove_file(path)?;
    }
    Ok(all_ended)
}

/// `None` if a backup holds no events.
fn parse(bytes: &[u8]) -> Option<Unwritten> {
    let (writing_at, rest) = bytes.split_first_chunk()?;
    let mut parts = rest.split(|&byte| byte == 0);
    Some(Unwritten {
        trace: OsStr::from_bytes(parts.next()?).into(),
        events: parts.next().filter(|events| !events.is_empty())?.into(),
        writing_at: Some(u64::from_ne_bytes(*writing_at)).filter(|&offset| offset != 0),
    })
}
