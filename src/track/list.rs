//! The timelines of one device.

use super::activity::ActiveIds;
use super::timeline::{Origin, Timeline};
use crate::error::BusyStream;
use crate::hal::RawStream;
use crate::sys::sync::{Arc, Mutex};

#[derive(Default)]
pub(crate) struct TimelineList {
    /// In the order of their ids. The vector is copied if it changes while a reader has it.
    all: Mutex<Arc<Vec<Arc<Timeline>>>>,
    active: Arc<ActiveIds>,
}

impl TimelineList {
    pub fn snapshot(&self) -> Arc<Vec<Arc<Timeline>>> {
        self.all.lock().clone()
    }

    /// The timelines that may have unfinished work, or something that waits for it.
    pub fn active(&self) -> Vec<Arc<Timeline>> {
        let (all, mut found) = (self.all.lock(), Vec::new());
        self.active.lock().retain(|id| {
            let index = all.binary_search_by_key(id, |timeline| timeline.id).ok();
            let timeline = index.map(|index| &all[index]).filter(|t| t.stays_active());
            found.extend(timeline.cloned());
            timeline.is_some()
        });
        found
    }

    pub fn add(
        &self,
        device: u64,
        id: u64,
        name: String,
        raw: RawStream,
        origin: Origin,
    ) -> Arc<Timeline> {
        let timeline = Arc::new(Timeline::new(
            device,
            id,
            name,
            raw,
            origin,
            self.active.clone(),
        ));
        let mut all = self.all.lock();
        let index = all.partition_point(|other| other.id < id);
        Arc::make_mut(&mut all).insert(index, timeline.clone());
        if origin != Origin::Created {
            timeline.share();
        }
        timeline
    }

    pub fn remove(&self, timeline: &Timeline) {
        let mut all = self.all.lock();
        if let Ok(index) = all.binary_search_by_key(&timeline.id, |other| other.id) {
            Arc::make_mut(&mut all).remove(index);
        }
    }

    /// The streams with unfinished work. The default stream waits for every blocking stream, so it
    /// is named only for work of its own, or when no other is busy.
    pub fn busy_streams(&self) -> Vec<BusyStream> {
        let timelines = self.active();
        let busy: Vec<_> = timelines.iter().filter(|t| !t.is_idle()).collect();
        let mut streams: Vec<_> = busy.iter().map(|timeline| timeline.describe()).collect();
        if busy.len() > 1 && busy[0].is_default() && streams[0].labels.is_empty() {
            streams.remove(0);
        }
        streams
    }
}
