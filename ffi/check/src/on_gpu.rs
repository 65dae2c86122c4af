//! Watches a kernel on a GPU, through the bitmaps that its instrumented code fills.
//!
//! The plugin links each image with a record of every load and store (see `offmap_ptx::watch`). The
//! record is made only while a global of the image points to a table of the memory to watch. Every
//! kernel of the image sees that global, so a launch is watched only if it runs alone.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use offmap_ptx::watch::Table;

use crate::blocks::Block;
use crate::budget::Reason;
use crate::footprint::{BlockUse, Footprint};
use crate::launch::Running;

/// The most memory that is watched in one launch. Its bitmaps take a quarter of that.
const WATCHED_BYTES: u64 = 256 << 20;
/// The most separate ranges that are kept of one bitmap.
const RANGES: usize = 1 << 16;

/// The plan for watching one launch.
pub struct Watch<'a> {
    running: &'a Running<'a>,
    reasons: Vec<Reason>,
    since: Instant,
    blocks: Vec<Arc<Block>>,
    table: Table,
}

impl<'a> Watch<'a> {
    /// Returns `None` if the launch is not to be watched.
    pub fn new(running: &'a Running<'a>) -> Option<Self> {
        let reasons = running
            .is_alone()
            .then(|| running.launch.reasons_to_watch());
        let reasons = reasons.filter(|reasons| !reasons.is_empty())?;
        // Small blocks are watched whole, and large ones share what is left from their starts.
        let mut blocks = running.blocks.clone();
        blocks.sort_by_key(|block| block.data.end - block.data.start);
        let mut left = WATCHED_BYTES;
        let ranges = (blocks.iter().zip((1..blocks.len() + 1).rev())).map(|(block, sharers)| {
            let Range { start, end } = block.data;
            let bytes = (end - start).min(left / sharers as u64);
            left -= bytes;
            start..start + bytes
        });
        Some(Self {
            running,
            reasons,
            since: Instant::now(),
            table: Table::new(ranges),
            blocks,
        })
    }

    /// What to put in device memory for the kernel.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Takes the table's memory as the kernel has left it.
    pub fn finish(self, memory: &[u8]) {
        let launch = self.running.launch;
        if self.running.is_alone() {
            let accesses = self.blocks.into_iter().zip(self.table.accesses(memory));
            let uses = accesses.map(|(block, [reads, writes])| BlockUse {
                block,
                reads: reads.take(RANGES).collect(),
                writes: writes.take(RANGES).collect(),
            });
            (launch.checker).resolve(&launch.operation, Footprint::from_iter(uses));
        }
        launch.charge(&self.reasons, self.since);
    }
}
