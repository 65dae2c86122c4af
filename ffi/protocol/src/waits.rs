//! Which work the program has waited for, whether or not that work has finished.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::report::Unwaited;

/// Each queue counts its operations. A wait covers the count so far, and a join lets a later wait
/// for another queue do the same.
#[derive(Default)]
pub struct Waits {
    queues: BTreeMap<u32, Queue>,
}

#[derive(Default)]
struct Queue {
    submitted: u64,
    waited: u64,
    /// The last kernel's name, and `submitted` just after it.
    kernel: Option<(Arc<str>, u64)>,
    /// The counts of other queues that a wait for this one also covers.
    joined: HashMap<u32, u64>,
}

impl Waits {
    /// Counts one more kernel or copy on the queue, and returns the count.
    pub fn submit(&mut self, queue: u32, kernel: Option<&Arc<str>>) -> u64 {
        let queue = self.queues.entry(queue).or_default();
        queue.submitted += 1;
        if let Some(name) = kernel {
            queue.kernel = Some((name.clone(), queue.submitted));
        }
        queue.submitted
    }

    /// How many operations of `leader` come before the next one of `follower`, or with no follower
    /// before the host's next.
    pub fn covered(&self, leader: u32, follower: Option<u32>) -> u64 {
        let waited = self.queues.get(&leader).map_or(0, |queue| queue.waited);
        let joined = follower.and_then(|queue| self.queues.get(&queue)?.joined.get(&leader));
        waited.max(joined.copied().unwrap_or(0))
    }

    /// `follower` waits, on the device, for the work of `leader` so far.
    pub fn join(&mut self, leader: u32, follower: u32) {
        let Some(queue) = self.queues.get(&leader) else {
            return;
        };
        let inherited = queue.joined.iter().map(|(&other, &count)| (other, count));
        let covered: Vec<_> = inherited.chain([(leader, queue.submitted)]).collect();
        let joined = &mut self.queues.entry(follower).or_default().joined;
        for (other, count) in covered {
            let known = joined.entry(other).or_default();
            *known = count.max(*known);
        }
    }

    /// The program has waited for the work of the queue so far, and so for all that it joined.
    pub fn wait(&mut self, queue: u32) {
        let Some(queue) = self.queues.get_mut(&queue) else {
            return;
        };
        queue.waited = queue.submitted;
        for (other, count) in std::mem::take(&mut queue.joined) {
            let other = self.queues.entry(other).or_default();
            other.waited = count.max(other.waited);
        }
    }

    /// One finding for each queue with work that no wait has covered.
    pub fn unwaited(&self) -> impl Iterator<Item = Unwaited> {
        let behind = self.queues.iter().filter(|(_, q)| q.waited < q.submitted);
        behind.map(|(&number, queue)| {
            let kernel = queue.kernel.as_ref().filter(|(_, at)| *at > queue.waited);
            Unwaited {
                queue: number,
                kernel: kernel.map(|(name, _)| name.to_string()),
                operations: queue.submitted - queue.waited,
                ..Unwaited::default()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn behind(waits: &Waits) -> Vec<(u32, u64, Option<String>)> {
        let unwaited = waits.unwaited();
        unwaited
            .map(|u| (u.queue, u.operations, u.kernel))
            .collect()
    }

    #[test]
    fn a_kernel_that_was_waited_for_is_not_blamed_for_a_later_copy() {
        let mut waits = Waits::default();
        waits.submit(1, Some(&"k".into()));
        assert_eq!(behind(&waits), [(1, 1, Some("k".into()))]);
        waits.wait(1);
        waits.submit(1, None);
        assert_eq!(behind(&waits), [(1, 1, None)]);
    }

    #[test]
    fn joins_pass_on_only_what_came_before_them() {
        let mut waits = Waits::default();
        waits.submit(1, None);
        waits.join(1, 2);
        waits.join(2, 3);
        waits.join(3, 3);
        waits.submit(1, None);
        waits.join(1, 2);
        assert_eq!(behind(&waits), [(1, 2, None)]);
        waits.wait(3);
        assert_eq!(behind(&waits), [(1, 1, None)]);
        waits.wait(2);
        assert_eq!(behind(&waits), []);
    }
}
