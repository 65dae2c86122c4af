//! Everything one device consists of. The modules that act on it each add their own methods.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64 as ProcessCounter;

use crate::backend::{Backend, RawStream};
use crate::collector::{Batches, Callbacks, Worker};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::fini::Ending;
use crate::gate::Gate;
use crate::link::Link;
use crate::maps::{MapId, SHARDS, Shard};
use crate::memory::Memory;
use crate::patience::Deadline;
use crate::present::PresentTable;
use crate::sync::{Arc, AtomicBool, AtomicU64, Mutex, MutexGuard, Ordering};
use crate::timeline::{Origin, Ticket, Timeline};
use crate::transfer::Transfers;

/// Keeps a lock off its neighbour's cache lines.
#[repr(align(128))]
struct Padded<T>(T);

pub(crate) struct Core {
    pub id: u64,
    pub config: Config,
    pub link: Link,
    /// Held by everything that adds work, memory or streams. Fini closes it first.
    pub submissions: Gate,
    pub deadline: Deadline,
    pub memory: Memory,
    shards: [Padded<Mutex<Shard>>; SHARDS],
    /// A bit for each shard that has ever had a retired map. A sweep passes over the others.
    pub retiring_shards: AtomicU64,
    pub batches: Mutex<Batches>,
    /// A block has joined the open batch since an operation last looked at it.
    pub batch_grew: AtomicBool,
    pub callbacks: Callbacks,
    pub dropped_streams: Mutex<VecDeque<Arc<Timeline>>>,
    pub worker: Worker,
    pub transfers: Transfers,
    pub present: Mutex<PresentTable>,
    pub ending: Ending,
    streams_made: AtomicU64,
}

impl Core {
    pub fn new(backend: Box<dyn Backend>, config: Config) -> Result<Arc<Self>> {
        static DEVICES_MADE: ProcessCounter = ProcessCounter::new(0);
        let id = DEVICES_MADE.fetch_add(1, Ordering::Relaxed) + 1;
        let core = Self {
            id,
            memory: Memory::new(backend.total_memory()?, &config),
            transfers: Transfers::new(&config),
            config,
            link: Link::new(backend),
            submissions: Gate::default(),
            deadline: Deadline::default(),
            shards: std::array::from_fn(|index| Padded(Mutex::new(Shard::new(index, id)))),
            retiring_shards: AtomicU64::new(0),
            batches: Mutex::default(),
            batch_grew: AtomicBool::new(false),
            callbacks: Callbacks::default(),
            dropped_streams: Mutex::default(),
            worker: Worker::default(),
            present: Mutex::default(),
            ending: Ending::new(),
            streams_made: AtomicU64::new(0),
        };
        if let Some(raw) = core.link.backend.default_stream() {
            let timeline = Timeline::new(id, 0, "the default stream".into(), raw, Origin::Default);
            core.link.edit_timelines(|all| all.push(Arc::new(timeline)));
        }
        Ok(Arc::new(core))
    }

    /// The caller is inside `submissions`, so that fini sees the stream.
    pub fn add_timeline(
        &self,
        name: Option<&str>,
        raw: RawStream,
        origin: Origin,
    ) -> Arc<Timeline> {
        let id = self.streams_made.fetch_add(1, Ordering::Relaxed) + 1;
        let name = name.map_or_else(|| format!("stream {id}"), String::from);
        let timeline = Arc::new(Timeline::new(self.id, id, name, raw, origin));
        self.link.edit_timelines(|all| {
            all.insert(all.partition_point(|other| other.id < id), timeline.clone());
        });
        timeline
    }

    pub fn shard(&self, index: usize) -> MutexGuard<'_, Shard> {
        self.shards[index].0.lock()
    }

    pub fn shard_of_map(&self, id: MapId) -> MutexGuard<'_, Shard> {
        self.shard(id.shard())
    }

    pub fn check_open(&self) -> Result<()> {
        if self.submissions.is_closed() {
            return Err(Error::Closed);
        }
        self.link.check()
    }

    pub fn check_own(&self, timeline: &Timeline) -> Result<()> {
        match timeline.device == self.id {
            true => Ok(()),
            false => Err(Error::InvalidArgument(
                "the stream belongs to another device".into(),
            )),
        }
    }

    /// Tickets that together cover all work submitted to the device so far.
    pub fn horizons(&self) -> Vec<Ticket> {
        let timelines = self.link.timelines();
        let unfinished = |timeline: &Arc<Timeline>| {
            let number = timeline.horizon();
            (!timeline.has_completed(number)).then(|| timeline.ticket(number))
        };
        timelines.iter().filter_map(unfinished).collect()
    }

    pub fn wait_for(&self, tickets: &[Ticket]) -> Result<()> {
        let mut patience = self.deadline.patience();
        let wait = |ticket: &Ticket| {
            ticket
                .timeline
                .wait(&self.link, ticket.number, &mut patience)
        };
        tickets.iter().try_for_each(wait)
    }

    /// Whether all the tickets have completed. Every one is polled.
    pub fn poll_all(&self, tickets: &[Ticket]) -> Result<bool> {
        tickets.iter().try_fold(true, |all, ticket| {
            Ok(ticket.timeline.poll(&self.link, ticket.number)? && all)
        })
    }
}

/// The shard of a stream's maps. Maps allocated on no stream are in shard 0.
pub(crate) fn shard_of(timeline: &Timeline) -> usize {
    timeline.id as usize % SHARDS
}
