//! A device's streams, and the order between them that programs get from GCC's plugin.

mod arguments;
mod omp_streams;
mod queue;
mod read_back;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offmap::Stream;
use offmap_protocol::Operation;

use self::omp_streams::OmpStreams;
pub use self::queue::Queue;
pub use self::read_back::Construct;
use self::read_back::ReadBack;
use crate::context::Context;
use crate::error::Outcome;
use crate::sys::lock::{Mutex, QUEUES};

#[derive(Default)]
struct List {
    /// The OpenACC queues, in order of first use.
    all: Vec<Arc<Queue>>,
    /// The numbers of those that have had work since a synchronous operation found them idle.
    used: BTreeSet<u32>,
}

pub struct Queues {
    context: Arc<Context>,
    /// Where synchronous copies and OpenACC launches go. On a GPU this is CUDA's legacy default
    /// stream, which waits for the queues and for the program's own blocking streams, and they for it.
    pub sync: Queue,
    list: Mutex<List, QUEUES>,
    pub omp: OmpStreams,
    pub read_back: ReadBack,
    /// This is set when a copy of pinned memory is queued. The program can see when that happens.
    pub pinned_copy_queued: AtomicBool,
    /// This is set by each synchronous operation.
    pub ran_synchronously: AtomicBool,
}

impl Queues {
    pub fn new(context: &Arc<Context>) -> Outcome<Self> {
        let stand_in = || context.create_stream("the default stream", true);
        let stream = context.device.default_stream().map_or_else(stand_in, Ok)?;
        Ok(Self {
            context: context.clone(),
            sync: Queue::new(context, 0, Arc::new(stream)),
            list: Mutex::default(),
            omp: OmpStreams::default(),
            read_back: ReadBack::default(),
            pinned_copy_queued: AtomicBool::new(false),
            ran_synchronously: AtomicBool::new(false),
        })
    }

    /// Adds an OpenACC queue. libgomp creates one at a time, and cannot survive a failure here. So a
    /// device that has faulted or closed still gets a queue, on which everything fails as usual.
    pub fn create(&self) -> Arc<Queue> {
        let number = self.list.lock().all.len() as u32 + 1;
        let stream = self.context.create_stream(queue::name(number), true);
        // Work on the synchronous stream is in order with everything, so it is always correct.
        let stream = stream.map_or_else(|_| self.sync.stream(), Arc::new);
        let queue = Arc::new(Queue::new(&self.context, number, stream));
        self.list.lock().all.push(queue.clone());
        queue
    }

    pub fn all(&self) -> Vec<Arc<Queue>> {
        self.list.lock().all.clone()
    }

    /// The streams of the OpenACC queues that have work. An idle queue is looked at only once.
    fn busy_streams(&self) -> Vec<Arc<Stream>> {
        let (List { all, used }, mut busy) = (&mut *self.list.lock(), Vec::new());
        used.retain(|number| {
            let stream = all[*number as usize - 1].if_busy();
            busy.extend(stream.clone());
            stream.is_some()
        });
        busy
    }

    /// Waits for the OpenACC queues, as a synchronous operation must. The default stream would wait
    /// for them too, but the host has to, and the host device has no such stream.
    pub fn wait_for_all(&self) -> Outcome<()> {
        if self.context.checks_waits() {
            return Ok(());
        }
        let busy = self.busy_streams();
        let _call = (!busy.is_empty()).then(|| self.context.observer.call(Operation::Wait));
        Ok(busy.iter().try_for_each(|stream| stream.synchronize())?)
    }

    /// Runs a synchronous operation. `submit` returns whether its work has yet to be waited for.
    pub fn synchronously(&self, submit: impl FnOnce(&Stream) -> Outcome<bool>) -> Outcome<()> {
        self.ran_synchronously.store(true, Relaxed);
        scopeguard::defer!(self.read_back.note_write());
        self.context
            .fail_on_fault(self.wait_for_all().and_then(|()| {
                let stream = self.sync.stream();
                if submit(&stream)? {
                    stream.synchronize()?;
                }
                Ok(())
            }))
    }

    /// Runs an operation on `queue`. With no queue, it runs synchronously and is waited for.
    pub fn submit(
        &self,
        queue: Option<&Queue>,
        submit: impl FnOnce(&Stream) -> Outcome<()>,
    ) -> Outcome<()> {
        let Some(queue) = queue else {
            return self.synchronously(|stream| submit(stream).map(|()| true));
        };
        scopeguard::defer!(self.read_back.note_write());
        let stream = queue.stream_after(&self.sync);
        let submitted = stream.and_then(|stream| submit(&stream));
        self.list.lock().used.insert(queue.number);
        self.context.defer_fault(submitted)
    }

    /// Releases what the queues keep for their own sake, so that fini counts only the program's maps.
    pub fn drop_caches(&self) {
        self.sync.forget_arguments();
        self.all().iter().for_each(|queue| queue.forget_arguments());
    }
}
