//! Which operations the program has put in order.
//!
//! Only the program's waits count, and never how fast the work happens to run. So a race is found
//! every time, even if the program waits later. A wait by one thread counts for all threads, and a
//! `target nowait` region counts as waited for once libgomp has been told that it has ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use offmap_protocol::Waits;

use crate::operation::{Action, Operation, Queue, Transfer};

/// How many of a queue's operations are remembered. This bounds the cost of a submission.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Order {
    waits: Waits,
    /// The operations that the program may not have waited for, each with its count on its queue.
    queues: BTreeMap<u32, VecDeque<(u64, Arc<Operation>)>>,
    /// The queues that have had work since they were last polled.
    unpolled: BTreeSet<u32>,
    regions: VecDeque<Arc<Operation>>,
    /// The program has a queue's CUDA stream, so it can order work without the plugin knowing.
    is_unknown: bool,
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    if recent.len() == REMEMBERED {
        recent.pop_front();
    }
    recent.push_back(item);
}

impl Order {
    /// Gives a new operation its rivals.
    pub fn submit(&mut self, operation: &Arc<Operation>) {
        if self.is_unknown {
            return;
        }
        let own = match operation.queue {
            Queue::OpenAcc(number) => Some(number),
            _ => None,
        };
        for (&other, recent) in self.queues.iter().filter(|(other, _)| Some(**other) != own) {
            let ordered = self.waits.covered(other, own);
            let unordered = recent.iter().rev().take_while(|(n, _)| *n > ordered);
            unordered.for_each(|(_, earlier)| operation.add_rival(earlier));
        }
        (self.regions.iter()).for_each(|region| operation.add_rival(region));
        if let Some(own) = own {
            let count = self.waits.submit(own, None);
            self.unpolled.insert(own);
            remember(
                self.queues.entry(own).or_default(),
                (count, operation.clone()),
            );
        } else if operation.queue == Queue::Nowait {
            remember(&mut self.regions, operation.clone());
        }
    }

    /// If a recent upload on `queue` sent all that `download` fetches: the operations since that can
    /// have changed it.
    pub fn since_upload(&self, queue: Queue, download: &Transfer) -> Option<Vec<Arc<Operation>>> {
        let Queue::OpenAcc(number) = queue else {
            return None;
        };
        let fetched = download.on_device(&download.host);
        let mut between = Vec::new();
        for (_, operation) in self.queues.get(&number)?.iter().rev() {
            match &operation.action {
                Action::Upload(upload) if Arc::ptr_eq(&upload.block, &download.block) => {
                    let sent = upload.on_device(&upload.host);
                    if sent.start <= fetched.start && fetched.end <= sent.end {
                        return Some(between);
                    }
                }
                Action::Kernel { .. } | Action::Copy => between.push(operation.clone()),
                _ => {}
            }
        }
        None
    }

    pub fn wait(&mut self, queue: u32) {
        self.waits.wait(queue);
        self.queues.retain(|&number, recent| {
            let waited = self.waits.covered(number, None);
            recent.drain(..recent.partition_point(|(count, _)| *count <= waited));
            !recent.is_empty()
        });
    }

    /// Whether this is the first poll since work that has not been waited for.
    pub fn poll(&mut self, queue: u32) -> bool {
        self.unpolled.remove(&queue) && self.queues.contains_key(&queue)
    }

    pub fn join(&mut self, leader: u32, follower: u32) {
        self.waits.join(leader, follower);
    }

    pub fn complete(&mut self, region: &Arc<Operation>) {
        self.regions.retain(|other| !Arc::ptr_eq(other, region));
    }

    pub fn give_up(&mut self) {
        self.is_unknown = true;
    }
}
