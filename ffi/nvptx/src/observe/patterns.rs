//! Notices the wasteful patterns that the report gives advice on.

use std::hash::Hasher;

use offmap_places::Site;
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use super::profile::{Row, STRIDE};

/// Smaller blocks and uploads are libgomp's own arguments, or scalars.
const MIN_BYTES: u64 = 1 << 10;
/// When this many uploaded ranges are remembered, they are all forgotten.
const MAX_RANGES: usize = 4096;

/// A range of host memory that a row uploads: the row, the address and the length.
pub type Upload = (Row, usize, usize);

/// Notices uploads of the same bytes from the same address.
///
/// Reading the bytes costs as much as copying them. So they are compared only on a range's second
/// to fifth uploads, and then once in each stride. The uploads between count as the last sample did.
#[derive(Default)]
pub struct Unchanged(FxHashMap<Upload, History>);

#[derive(Default)]
struct History {
    uploads: u64,
    hash: Option<u64>,
    is_unchanged: bool,
}

impl Unchanged {
    /// Counts an upload, and says whether it is a sample.
    pub fn wants_hash(&mut self, upload: Upload) -> bool {
        if (upload.2 as u64) < MIN_BYTES {
            return false;
        }
        if self.0.len() >= MAX_RANGES {
            self.0.clear();
        }
        let history = self.0.entry(upload).or_default();
        history.uploads += 1;
        matches!(history.uploads, 2..=5) || history.uploads.is_multiple_of(STRIDE)
    }

    /// Whether the upload that has just been counted is taken to be unchanged.
    pub fn judge(&mut self, upload: Upload, hash: Option<u64>) -> bool {
        self.0.get_mut(&upload).is_some_and(|history| {
            if let Some(hash) = hash {
                history.is_unchanged = history.hash.replace(hash) == Some(hash);
            }
            history.is_unchanged
        })
    }
}

pub fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

/// Notices a line that maps a block after one that it mapped has been freed. A routine that maps
/// many arrays, each once, does not.
#[derive(Default)]
pub struct Remapping {
    freed: FxHashMap<Site, u64>,
}

impl Remapping {
    pub fn free(&mut self, mapped_at: Site, bytes: u64) {
        if bytes >= MIN_BYTES {
            *self.freed.entry(mapped_at).or_default() += 1;
        }
    }

    /// Whether a new block takes the place of a freed one.
    pub fn map(&mut self, site: Site, bytes: u64) -> bool {
        let freed = self.freed.get_mut(&site);
        let freed = freed.filter(|freed| bytes >= MIN_BYTES && **freed > 0);
        freed.map(|freed| *freed -= 1).is_some()
    }
}

/// Notices downloads that block the program just before it gives another queue work, which could
/// otherwise have overlapped the first queue's.
#[derive(Default)]
pub struct Serialising {
    /// The rows and the queues of the downloads that have blocked since the last other operation.
    blocked: SmallVec<[(Row, u32); 4]>,
}

impl Serialising {
    pub fn blocked(&mut self, row: Row, queue: u32) {
        // After downloads from several queues, the program has nothing left to overlap.
        self.blocked
            .retain(|earlier| earlier.1 == queue && earlier.0 != row);
        self.blocked.push((row, queue));
    }

    /// The program submits a kernel or an upload to `queue`, or with 0 waits. Returns the rows of
    /// the downloads that held that work back.
    pub fn next(&mut self, queue: u32) -> impl Iterator<Item = Row> + use<> {
        let blocked = std::mem::take(&mut self.blocked).into_iter();
        blocked.filter_map(move |(row, on)| (queue != 0 && queue != on).then_some(row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_uploads_are_read_and_a_change_is_noticed() {
        let (mut unchanged, upload) = (Unchanged::default(), (0, 0x1000, 4096));
        let (mut read, mut judged) = (0, 0);
        for step in 0..1000_u64 {
            let hash = unchanged.wants_hash(upload).then_some(step.max(500));
            read += u64::from(hash.is_some());
            judged += u64::from(unchanged.judge(upload, hash));
        }
        assert!(
            read < 40 && judged.abs_diff(500) <= STRIDE,
            "{read} {judged}"
        );
    }

    #[test]
    fn ever_new_ranges_are_forgotten() {
        let mut unchanged = Unchanged::default();
        (0..3 * MAX_RANGES).for_each(|address| assert!(!unchanged.wants_hash((0, address, 4096))));
        assert!(unchanged.0.len() <= MAX_RANGES);
    }
}
