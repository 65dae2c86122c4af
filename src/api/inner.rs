//! The parts that make up one device.

use super::present_table::PresentTable;
use crate::collect::Collector;
use crate::config::Config;
use crate::error::Result;
use crate::fini::FiniState;
use crate::hal::Backend;
use crate::memory::Allocator;
use crate::sys::sync::{Arc, Mutex};
use crate::track::Streams;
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
}

impl DeviceInner {
    pub fn new(backend: Box<dyn Backend>, config: Config) -> Result<Self> {
        let streams = Arc::new(Streams::new(backend));
        let allocator = Arc::new(Allocator::new(streams.clone(), &config)?);
        let collector = Arc::new(Collector::new(allocator.clone()));
        let transfers = Arc::new(Transfers::new(streams.clone(), &config));
        Ok(Self {
            fini: FiniState::new(collector.clone(), transfers.clone()),
            present: Mutex::default(),
            config,
            streams,
            allocator,
            collector,
            transfers,
        })
    }
}
