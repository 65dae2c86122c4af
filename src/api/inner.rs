//! The parts that make up one device.

use super::out_of_memory::OutOfMemory;
use super::present_table::PresentTable;
use super::wakers::Wakers;
use crate::collect::Collector;
use crate::config::{Config, FiniPolicy};
use crate::error::Result;
use crate::fini::{FiniReport, FiniState};
use crate::hal::Backend;
use crate::memory::Allocator;
use crate::sys::sync::{Arc, Mutex};
use crate::track::{Streams, Ticket};
use crate::transfer::Transfers;

/// Each part owns its state, and refers only to parts that are listed before it.
pub(super) struct DeviceInner {
    pub config: Config,
    pub streams: Arc<Streams>,
    pub allocator: Arc<Allocator>,
    pub collector: Arc<Collector>,
    pub transfers: Arc<Transfers>,
    pub fini: FiniState,
    pub present: Mutex<PresentTable>,
    pub wakers: Arc<Wakers>,
    pub out_of_memory: OutOfMemory,
}

impl DeviceInner {
    pub fn new(backend: Box<dyn Backend>, config: Config) -> Result<Self> {
        let streams = Arc::new(Streams::new(backend));
        let allocator = Arc::new(Allocator::new(streams.clone(), &config)?);
        let collector = Arc::new(Collector::new(allocator.clone(), &config));
        let transfers = Arc::new(Transfers::new(streams.clone(), &config));
        Ok(Self {
            fini: FiniState::new(collector.clone(), transfers.clone()),
            present: Mutex::default(),
            wakers: Arc::default(),
            out_of_memory: OutOfMemory::default(),
            config,
            streams,
            allocator,
            collector,
            transfers,
        })
    }

    pub fn poll(&self, ticket: &Ticket) -> Result<bool> {
        self.streams.check_own(&ticket.timeline)?;
        let done = ticket.timeline.poll(&self.streams.guarded, ticket.number)?;
        if done {
            self.after_waiting_for(ticket)?;
        }
        Ok(done)
    }

    /// Brings about what a caller expects once a wait has ended.
    pub fn after_waiting_for(&self, ticket: &Ticket) -> Result<()> {
        (self.streams.guarded).call(|backend| backend.flush_output())?;
        self.transfers.downloads.complete_finished()?;
        self.collector.finish_pending(&ticket.timeline);
        self.allocator.free_overdue();
        Ok(())
    }

    pub fn close(&self, policy: FiniPolicy) -> FiniReport {
        let report = self.fini.fini(policy);
        // In a forked child, a thread of the parent may have held any lock.
        if !self.fini.is_forked() {
            self.wakers.wake_all();
            // The handler may own buffers, which in turn own this.
            self.out_of_memory.set(None);
        }
        report
    }
}
