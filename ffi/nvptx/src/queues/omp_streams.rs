//! The streams that OpenMP regions run on. The default stream does not wait for them, so one
//! thread's copies do not wait for another thread's region.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use offmap::Stream;
use offmap_protocol::queue_letters;

use crate::context::Context;
use crate::sys::lock::Mutex;

/// Further regions queue up behind the others.
const MAX_STREAMS: usize = 16;

/// Each region holds a reference to its stream until it ends, so the count of references tells how
/// busy the stream is.
pub struct OmpStream {
    /// Streams are counted from 1 in order of first use.
    pub number: u32,
    pub stream: Stream,
}

#[derive(Default)]
pub struct OmpStreams {
    list: Mutex<Vec<Arc<OmpStream>>>,
    made: AtomicU32,
    /// This is set when a `nowait` region has faulted. The program may or may not wait for it.
    pub nowait_faulted: AtomicBool,
}

impl OmpStreams {
    /// A stream for one region: the first that is free, a new one, or the least busy.
    pub fn lease(&self, context: &Context) -> offmap::Result<Arc<OmpStream>> {
        let list = self.list.lock();
        if let Some(best) = list.iter().min_by_key(|stream| Arc::strong_count(stream))
            && (Arc::strong_count(best) == 1 || list.len() >= MAX_STREAMS)
        {
            return Ok(best.clone());
        }
        drop(list);
        let number = self.made.fetch_add(1, Ordering::Relaxed) + 1;
        let name = format!("OpenMP queue {}", queue_letters(number));
        let stream = context.create_stream(name, false)?;
        let lease = Arc::new(OmpStream { number, stream });
        self.list.lock().push(lease.clone());
        Ok(lease)
    }

    /// Makes the program fail if a `nowait` region has faulted. libgomp unmaps such a region's data
    /// only when the program waits for it, so an unmapping is the sign of a wait.
    pub fn note_unmapping(&self, context: &Context) {
        if self.nowait_faulted.load(Ordering::Acquire)
            && !offmap_exit::has_begun()
            && let Some(fault) = context.device.fault()
        {
            context.announce(&fault);
            offmap_exit::must_fail();
        }
    }
}
