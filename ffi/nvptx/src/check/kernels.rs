//! Makes kernels run one at a time, in the order of their submission.
//!
//! The checker learns what a kernel uses only by running it. So before anything goes to another
//! stream, the kernels so far are waited for. A race is then named before its wrong answer can end
//! the program, and damage to a guard zone is the work of one kernel.
//!
//! A kernel may take very long, or wait for something that the program has yet to do. So the wait is
//! limited, and once it has run out, nothing waits until those kernels have ended.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use offmap::{Device, Stream, Ticket};

use crate::sys::lock::Mutex;

const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub struct Kernels {
    device: Device,
    /// The last kernel of each stream that may not have ended, by the stream's address.
    last: Mutex<BTreeMap<usize, Ticket>>,
    is_stalled: AtomicBool,
}

fn key(stream: &Stream) -> usize {
    std::ptr::from_ref(stream).addr()
}

impl Kernels {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            last: Mutex::default(),
            is_stalled: AtomicBool::new(false),
        }
    }

    /// A kernel has just been submitted to `stream`.
    pub fn add(&self, stream: &Stream) {
        let ticket = stream.ticket();
        self.last.lock().insert(key(stream), ticket);
    }

    /// Lets the host device run the stream's kernels. What is submitted next, such as a download, is
    /// still held back until the program waits, even if [`Self::catch_up`] is called before that.
    pub fn let_run(&self, stream: &Stream) {
        let ticket = self.last.lock().get(&key(stream)).cloned();
        // The device remembers a fault for the program's next wait.
        ticket.inspect(|ticket| drop(self.device.poll(ticket)));
    }

    /// Waits for the kernels of all streams but one, and returns whether they have ended well.
    pub fn catch_up(&self, except: Option<&Stream>) -> bool {
        let mut tickets = Vec::new();
        self.last.lock().retain(|&stream, ticket| {
            let is_busy = !ticket.is_known_complete();
            tickets.extend((is_busy && Some(stream) != except.map(key)).then(|| ticket.clone()));
            is_busy
        });
        let may_wait = !self.is_stalled.load(Relaxed) && !offmap_exit::has_begun();
        let deadline = Instant::now()
            + if may_wait {
                LONGEST_WAIT
            } else {
                Duration::ZERO
            };
        let have_ended = tickets.iter().all(|ticket| {
            let left = deadline.saturating_duration_since(Instant::now());
            self.device.wait_timeout(ticket, left) == Ok(true)
        });
        if !tickets.is_empty() || except.is_none() {
            self.is_stalled.store(!have_ended, Relaxed);
        }
        have_ended
    }
}
