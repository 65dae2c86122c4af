//! The program's kernels, copies and frees, and the races between two of them.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use offmap_places::Site;

use crate::blocks::Block;
use crate::footprint::{Footprint, SCALAR_BYTES};
use crate::ranges::overlap;
use crate::sync::lock;

/// The most rivals that are added to an operation while its footprint is unknown.
const LATER_RIVALS: usize = 1024;

/// Where an operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// The program waits for it at once.
    Synchronous,
    /// An OpenACC queue, by the plugin's number for it.
    OpenAcc(u32),
    /// It is a `target nowait` region, each of which is like a queue of its own.
    Nowait,
}

/// The two ends of a copy between the host and a block.
pub struct Transfer {
    pub host: Range<u64>,
    pub block: Arc<Block>,
    pub device: u64,
}

impl Transfer {
    /// Where `host`, which is part of the host's end, is on the device.
    pub fn on_device(&self, host: &Range<u64>) -> Range<u64> {
        let start = self.device + (host.start - self.host.start);
        start..start + (host.end - host.start)
    }
}

pub enum Action {
    Kernel {
        uses_atomics: bool,
    },
    Upload(Transfer),
    Download {
        transfer: Transfer,
        /// If it fetches what an upload on its queue has just sent: the operations between the two.
        /// GCC copies back every array that no clause names, even one that is only read.
        since_upload: Option<Vec<Arc<Operation>>>,
    },
    /// A copy or a fill within the device.
    Copy,
    Free,
}

pub struct Operation {
    /// Operations are numbered in order of submission.
    pub number: u64,
    pub queue: Queue,
    pub action: Action,
    pub site: Site,
    /// A kernel's is known only once it has run.
    footprint: OnceLock<Footprint>,
    /// The operations that nothing orders with this one, until its footprint is known.
    rivals: Mutex<Vec<Arc<Operation>>>,
}

/// Two operations that use the same memory in no order. The first was submitted first.
pub struct Race {
    pub operations: [Arc<Operation>; 2],
    /// Whether each of them writes the memory.
    pub writes: [bool; 2],
    /// The block and the address of one such byte, unless it is in host memory.
    pub on_device: Option<(Arc<Block>, u64)>,
}

impl Operation {
    pub fn new(number: u64, queue: Queue, action: Action, site: Site) -> Arc<Self> {
        Arc::new(Self {
            number,
            queue,
            action,
            site,
            footprint: OnceLock::new(),
            rivals: Mutex::default(),
        })
    }

    pub fn footprint(&self) -> Option<&Footprint> {
        self.footprint.get()
    }

    pub fn rivals(&self) -> Vec<Arc<Self>> {
        lock(&self.rivals).clone()
    }

    /// Notes that nothing orders this new operation after `earlier`.
    pub fn add_rival(self: &Arc<Self>, earlier: &Arc<Self>) {
        lock(&self.rivals).push(earlier.clone());
        let mut theirs = lock(&earlier.rivals);
        if earlier.footprint().is_none() && theirs.len() < LATER_RIVALS {
            theirs.push(self.clone());
        }
    }

    /// Sets the footprint unless it has one, and compares it with those of the rivals that have
    /// theirs. The other rivals will make that comparison themselves.
    pub fn resolve(self: &Arc<Self>, footprint: Footprint) -> Vec<Race> {
        let _ = self.footprint.set(footprint);
        let rivals = std::mem::take(&mut *lock(&self.rivals));
        let compare = |rival: &Arc<Self>| match rival.number < self.number {
            true => race(rival, self),
            false => race(self, rival),
        };
        rivals.iter().filter_map(compare).collect()
    }

    fn uses_atomics(&self) -> bool {
        matches!(self.action, Action::Kernel { uses_atomics: true })
    }
}

fn race(first: &Arc<Operation>, second: &Arc<Operation>) -> Option<Race> {
    let (ours, theirs) = (first.footprint()?, second.footprint()?);
    let conflict = match first.uses_atomics() && second.uses_atomics() {
        true => ours.plain_conflict_with(theirs),
        false => ours.conflict_with(theirs),
    };
    let (writes, on_device) = match conflict {
        Some(found) => (found.writes, Some((found.block, found.address))),
        None => ([true, conflict_on_host(first, second)?], None),
    };
    Some(Race {
        operations: [first.clone(), second.clone()],
        writes,
        on_device,
    })
}

/// If `first` brings new data to host memory that `second` copies too: whether `second` writes it.
fn conflict_on_host(first: &Operation, second: &Operation) -> Option<bool> {
    let Action::Download {
        transfer,
        since_upload,
    } = &first.action
    else {
        return None;
    };
    let (other, writes) = match &second.action {
        Action::Upload(transfer) => (transfer, false),
        Action::Download { transfer, .. } => (transfer, true),
        _ => return None,
    };
    let shared = overlap(&transfer.host, &other.host)?;
    let source = transfer.on_device(&shared);
    let changes_it = |between: &Arc<Operation>| {
        let used = between
            .footprint()
            .and_then(|f| f.of_block(&transfer.block));
        used.is_some_and(|used| used.writes.within(source.clone()).next().is_some())
    };
    let is_new = (since_upload.as_ref()).is_none_or(|between| between.iter().any(changes_it));
    let is_same_copy =
        Arc::ptr_eq(&transfer.block, &other.block) && other.on_device(&shared) == source;
    // Constructs copy back their scalars, loop counters among them, without being asked to.
    let is_array = transfer.host.end - transfer.host.start > SCALAR_BYTES;
    (is_new && is_array && !is_same_copy).then_some(writes)
}
