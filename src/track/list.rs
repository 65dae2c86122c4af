//! The timelines of one device.

use super::timeline::Timeline;
use crate::error::BusyStream;
use crate::sys::sync::{Arc, Mutex};

/// The timelines in the order of their ids. The list is copied when it changes, so that a reader
/// takes its snapshot in constant time.
#[derive(Default)]
pub(crate) struct TimelineList(Mutex<Arc<Vec<Arc<Timeline>>>>);

impl TimelineList {
    pub fn snapshot(&self) -> Arc<Vec<Arc<Timeline>>> {
        self.0.lock().clone()
    }

    pub fn insert(&self, timeline: Arc<Timeline>) {
        let mut all = self.0.lock();
        let index = all.partition_point(|other| other.id < timeline.id);
        Arc::make_mut(&mut all).insert(index, timeline);
    }

    pub fn remove(&self, timeline: &Timeline) {
        let mut all = self.0.lock();
        if let Ok(index) = all.binary_search_by_key(&timeline.id, |other| other.id) {
            Arc::make_mut(&mut all).remove(index);
        }
    }

    /// The streams with unfinished work. The default stream waits for every blocking stream, so it
    /// is named only for work of its own, or when no other is busy.
    pub fn busy_streams(&self) -> Vec<BusyStream> {
        let timelines = self.snapshot();
        let busy: Vec<_> = timelines.iter().filter(|t| !t.is_idle()).collect();
        let mut streams: Vec<_> = busy.iter().map(|timeline| timeline.describe()).collect();
        if busy.len() > 1 && busy[0].is_default() && streams[0].labels.is_empty() {
            streams.remove(0);
        }
        streams
    }
}
