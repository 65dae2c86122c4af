//! A device made of the host: memory apart from the program's, and a thread for each stream.

mod stream;

use std::collections::HashMap;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub(crate) use self::stream::is_stream_thread;
use self::stream::{Health, HostStream, Point};
use super::backend::{Backend, DevicePtr, RawEvent, RawStream};
use crate::error::{Error, Result};
use crate::sys::sync::{Arc, Mutex};

/// The host back end. Each value is a device of its own.
///
/// Its kernels are closures, given to [`Operation::run`](crate::Operation::run), and its device
/// addresses are pointers that those closures may use. A kernel that panics faults the device.
#[derive(Debug)]
pub struct Host {
    capacity: u64,
    used: AtomicU64,
    lazy: bool,
    health: Arc<Health>,
    streams: Mutex<HashMap<usize, Arc<HostStream>>>,
}

/// What a [`RawEvent`] points to.
type Event = Mutex<Option<Point>>;

impl Host {
    /// A device with `capacity` bytes of memory, which the system provides as they are touched.
    pub fn new(capacity: u64) -> Self {
        Self {
            capacity,
            used: AtomicU64::new(0),
            lazy: false,
            health: Arc::default(),
            streams: Mutex::default(),
        }
    }

    /// With `true`, work runs only once something waits or polls for it, so that a missing wait
    /// shows every time.
    #[must_use]
    pub fn lazy(mut self, lazy: bool) -> Self {
        self.lazy = lazy;
        self
    }

    fn stream(&self, raw: RawStream) -> Result<Arc<HostStream>> {
        let found = self.streams.lock().get(&raw.0).cloned();
        found.ok_or(Error::InvalidArgument(
            "not a stream of this host device".into(),
        ))
    }

    fn submit(&self, on: RawStream, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.health.check()?;
        self.stream(on)?.submit(Box::new(work));
        Ok(())
    }

    /// # Safety
    ///
    /// Both ranges stay valid until the copy has run.
    unsafe fn submit_copy(&self, on: RawStream, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: by this function's contract.
        self.submit(on, move || unsafe {
            ptr::copy(from as *const u8, to as *mut u8, len)
        })
    }
}

/// # Safety
///
/// `raw` came from `create_event`, and is not destroyed during `'a`.
unsafe fn event<'a>(raw: RawEvent) -> &'a Event {
    // SAFETY: by this function's contract.
    unsafe { &*(raw.0 as *const Event) }
}

fn map_pages(bytes: usize) -> Result<NonNull<u8>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping disturbs no other memory.
    let memory = unsafe { libc::mmap(ptr::null_mut(), bytes.max(1), access, flags, -1, 0) };
    let mapped = NonNull::new(memory.cast()).filter(|_| memory != libc::MAP_FAILED);
    mapped.ok_or_else(|| last_error("mmap"))
}

/// # Safety
///
/// This is a whole mapping from `map_pages` that nothing uses.
unsafe fn unmap_pages(memory: *mut u8, bytes: usize) -> Result<()> {
    // SAFETY: by this function's contract.
    match unsafe { libc::munmap(memory.cast(), bytes.max(1)) } {
        0 => Ok(()),
        _ => Err(last_error("munmap")),
    }
}

fn last_error(call: &'static str) -> Error {
    let error = std::io::Error::last_os_error();
    Error::driver(call, error.raw_os_error().unwrap_or(0), error.to_string())
}

// SAFETY: one thread runs each stream's work in order and counts it afterwards. An event holds the
// count that its stream must reach. Allocations are separate mappings.
unsafe impl Backend for Host {
    fn name(&self) -> &str {
        "host"
    }

    fn total_memory(&self) -> Result<u64> {
        Ok(self.capacity)
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.capacity - self.used.load(Ordering::Relaxed))
    }

    fn alloc(&self, bytes: u64) -> Result<Option<DevicePtr>> {
        let grow = |used: u64| used.checked_add(bytes).filter(|sum| *sum <= self.capacity);
        if (self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow))
        .is_err()
        {
            return Ok(None);
        }
        let memory = map_pages(bytes as usize).ok();
        if memory.is_none() {
            self.used.fetch_sub(bytes, Ordering::Relaxed);
        }
        Ok(memory.map(|memory| memory.as_ptr() as DevicePtr))
    }

    unsafe fn free(&self, address: DevicePtr, bytes: u64) -> Result<()> {
        // SAFETY: the caller returns a whole mapping from `alloc` that nothing uses.
        unsafe { unmap_pages(address as *mut u8, bytes as usize) }?;
        self.used.fetch_sub(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn alloc_staging(&self, bytes: usize) -> Result<NonNull<u8>> {
        map_pages(bytes)
    }

    unsafe fn free_staging(&self, memory: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: the caller returns a whole mapping from `alloc_staging` that nothing uses.
        unsafe { unmap_pages(memory.as_ptr(), bytes) }
    }

    fn kernels_reach_staging(&self) -> bool {
        true
    }

    fn free_waits(&self) -> bool {
        false
    }

    fn queues_heap_uploads(&self) -> bool {
        true
    }

    fn create_stream(&self, _blocking: bool) -> Result<RawStream> {
        let stream = Arc::new(HostStream::start(self.health.clone(), self.lazy)?);
        let handle = Arc::as_ptr(&stream).addr();
        self.streams.lock().insert(handle, stream);
        Ok(RawStream(handle))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        let removed = self.streams.lock().remove(&stream.0);
        drop(removed);
        Ok(())
    }

    unsafe fn stream_idle(&self, stream: RawStream) -> Result<Option<bool>> {
        self.health.check()?;
        Ok(Some(self.stream(stream)?.end().is_reached()))
    }

    unsafe fn stream_wait(&self, stream: RawStream, raw: RawEvent) -> Result<()> {
        // SAFETY: the caller passes a live event.
        let Some(point) = unsafe { event(raw) }.lock().clone() else {
            return Ok(());
        };
        let health = self.health.clone();
        self.submit(stream, move || {
            while !point.wait(Duration::from_millis(100)) && health.is_running() {}
        })
    }

    fn create_event(&self) -> Result<RawEvent> {
        Ok(RawEvent(Box::into_raw(Box::<Event>::default()) as usize))
    }

    unsafe fn destroy_event(&self, raw: RawEvent) -> Result<()> {
        // SAFETY: the caller passes an event from `create_event`, once.
        drop(unsafe { Box::from_raw(raw.0 as *mut Event) });
        Ok(())
    }

    unsafe fn record_event(&self, raw: RawEvent, stream: RawStream) -> Result<()> {
        let point = self.stream(stream)?.end();
        // SAFETY: the caller passes a live event.
        *unsafe { event(raw) }.lock() = Some(point);
        Ok(())
    }

    unsafe fn event_done(&self, raw: RawEvent) -> Result<bool> {
        self.health.check()?;
        // SAFETY: the caller passes a live event.
        let point = unsafe { event(raw) }.lock();
        Ok(point.as_ref().is_none_or(Point::is_reached))
    }

    unsafe fn wait_event(&self, raw: RawEvent, timeout: Duration) -> Result<bool> {
        self.health.check()?;
        // SAFETY: the caller passes a live event.
        let point = unsafe { event(raw) }.lock().clone();
        Ok(point.is_none_or(|point| point.wait(timeout)))
    }

    unsafe fn upload(&self, on: RawStream, to: u64, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: the caller keeps both ranges valid until the copy completes.
        unsafe { self.submit_copy(on, to, from as u64, len) }
    }

    unsafe fn download(&self, on: RawStream, to: *mut u8, from: u64, len: usize) -> Result<()> {
        // SAFETY: the caller keeps both ranges valid until the copy completes.
        unsafe { self.submit_copy(on, to as u64, from, len) }
    }

    unsafe fn copy(&self, on: RawStream, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: the caller keeps both ranges valid until the copy completes.
        unsafe { self.submit_copy(on, to, from, len) }
    }

    unsafe fn fill(&self, on: RawStream, to: u64, value: u8, len: usize) -> Result<()> {
        // SAFETY: the caller keeps the range valid until the fill completes.
        self.submit(on, move || unsafe {
            (to as *mut u8).write_bytes(value, len)
        })
    }

    unsafe fn run(&self, on: RawStream, kernel: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.submit(on, kernel)
    }

    fn abandon(&self) {
        self.health.stop();
        let streams = std::mem::take(&mut *self.streams.lock());
        drop(streams);
    }
}
