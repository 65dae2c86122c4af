//! Remembers which images the driver's JIT cache should hold, and has processes that need the same
//! image take turns, so that only the first compiles it.
//!
//! The driver does not say what it has cached. So a small file in its cache folder keeps the hashes of
//! the images that have been linked, each in a slot that the hash picks, and a process locks the slot
//! while it compiles. The file is only a hint. If it is wrong, a link is as slow as under GCC's plugin.

use std::fs::{DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;

const SLOTS: u64 = 4096;

/// One image's slot. Dropping it closes the file, which gives up the lock.
pub struct Slot {
    file: File,
    hash: u64,
}

/// Where the driver keeps its cache, by the variables that CUDA's programming guide lists.
fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    if variable("CUDA_CACHE_DISABLE").is_some_and(|value| value == "1") {
        return None;
    }
    let usual = || Some(PathBuf::from(variable("HOME")?).join(".nv/ComputeCache"));
    variable("CUDA_CACHE_PATH").map(Into::into).or_else(usual)
}

impl Slot {
    /// The slot for `key`, or `None` if the driver has no cache that it can write.
    pub fn open(key: impl Hash) -> Option<Self> {
        let (folder, mut hasher) = (folder()?, DefaultHasher::new());
        (DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder))
        .ok()?;
        let mut options = File::options();
        let file = options.read(true).write(true).create(true);
        let file = file.open(folder.join("offmap-images")).ok()?;
        key.hash(&mut hasher);
        let hash = hasher.finish();
        Some(Self { file, hash })
    }

    fn offset(&self) -> u64 {
        self.hash % SLOTS * size_of::<u64>() as u64
    }

    pub fn was_linked(&self) -> bool {
        let mut found = [0; 8];
        let read = self.file.read_exact_at(&mut found, self.offset());
        read.is_ok() && found == self.hash.to_le_bytes()
    }

    pub fn note_linked(&self) {
        // Without the note, the next run only takes the longer way.
        let _ = (self.file).write_all_at(&self.hash.to_le_bytes(), self.offset());
    }

    /// Locks the slot, unless another process has. A file system without locks lets all go ahead.
    pub fn try_lock(&self) -> bool {
        // SAFETY: `flock` is plain data, and `fcntl` only reads it.
        let failed = unsafe {
            let mut range: libc::flock = std::mem::zeroed();
            (range.l_type, range.l_start, range.l_len) =
                (libc::F_WRLCK as _, self.offset() as _, 8);
            libc::fcntl(self.file.as_raw_fd(), libc::F_SETLK, &range) != 0
        };
        let error = std::io::Error::last_os_error().raw_os_error();
        !(failed && matches!(error, Some(libc::EACCES | libc::EAGAIN)))
    }
}
