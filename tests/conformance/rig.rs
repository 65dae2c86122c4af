//! A back end behind safe calls. Everything that it hands out lives until it is dropped.

use std::cell::RefCell;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use offmap::backend::{Backend, DevicePtr, RawEvent, RawStream};

use crate::target::{Hold, PATIENCE, Target};

/// The size of each block and staging buffer.
pub const BYTES: usize = 4096;

pub struct Rig<'a> {
    target: &'a Target,
    pub backend: Box<dyn Backend>,
    owned: RefCell<Owned>,
}

#[derive(Default)]
struct Owned {
    streams: Vec<RawStream>,
    events: Vec<RawEvent>,
    blocks: Vec<DevicePtr>,
    staging: Vec<NonNull<u8>>,
}

/// Staging memory that a download may still be writing.
pub struct Arriving(NonNull<u8>);

impl<'a> Rig<'a> {
    pub fn new(target: &'a Target) -> Self {
        let rig = Self {
            target,
            backend: (target.backend)().unwrap(),
            owned: RefCell::default(),
        };
        // A driver may load code for the first operation of a kind, and wait for all streams to.
        let (stream, from, to) = (rig.stream(), rig.block(), rig.block());
        rig.fill(stream, from, 0, BYTES);
        rig.copy(stream, to, from, BYTES);
        rig.read(stream, to);
        rig
    }

    pub fn stream(&self) -> RawStream {
        self.own_stream(false)
    }

    pub fn blocking_stream(&self) -> RawStream {
        self.own_stream(true)
    }

    fn own_stream(&self, blocking: bool) -> RawStream {
        let stream = self.backend.create_stream(blocking).unwrap();
        self.owned.borrow_mut().streams.push(stream);
        stream
    }

    pub fn event(&self) -> RawEvent {
        let event = self.backend.create_event().unwrap();
        self.owned.borrow_mut().events.push(event);
        event
    }

    pub fn block(&self) -> DevicePtr {
        let block = self.backend.alloc(BYTES as u64).unwrap().unwrap();
        self.owned.borrow_mut().blocks.push(block);
        block
    }

    pub fn staging(&self) -> NonNull<u8> {
        let memory = self.backend.alloc_staging(BYTES).unwrap();
        self.owned.borrow_mut().staging.push(memory);
        memory
    }

    pub fn hold(&self, stream: RawStream) -> Hold {
        let (hold, work) = Hold::new();
        // SAFETY: the stream is the rig's.
        unsafe {
            match self.target.enqueue {
                Some(enqueue) => enqueue(stream, work),
                None => self.backend.run(stream, work).unwrap(),
            }
        }
        hold
    }

    pub fn record(&self, event: RawEvent, stream: RawStream) -> RawEvent {
        // SAFETY: both are the rig's.
        unsafe { self.backend.record_event(event, stream) }.unwrap();
        event
    }

    pub fn is_done(&self, event: RawEvent) -> bool {
        // SAFETY: the event is the rig's.
        unsafe { self.backend.event_done(event) }.unwrap()
    }

    /// Whether the event completes within `timeout`.
    pub fn completes(&self, event: RawEvent, timeout: Duration) -> bool {
        let (started, slice) = (Instant::now(), Duration::from_millis(1));
        // SAFETY: the event is the rig's.
        while !unsafe { self.backend.wait_event(event, slice) }.unwrap() {
            if started.elapsed() > timeout {
                return false;
            }
            std::thread::yield_now();
        }
        true
    }

    pub fn is_idle(&self, stream: RawStream) -> bool {
        // SAFETY: the stream is the rig's.
        unsafe { self.backend.stream_idle(stream) }
            .unwrap()
            .unwrap()
    }

    pub fn order(&self, stream: RawStream, after: RawEvent) {
        // SAFETY: both are the rig's.
        unsafe { self.backend.stream_wait(stream, after) }.unwrap();
    }

    pub fn finish(&self, stream: RawStream) {
        assert!(self.completes(self.record(self.event(), stream), PATIENCE));
    }

    fn checked(&self, address: DevicePtr, len: usize) -> DevicePtr {
        let holds = |block: &u64| *block <= address && address + len as u64 <= block + BYTES as u64;
        assert!(self.owned.borrow().blocks.iter().any(holds));
        address
    }

    pub fn fill(&self, on: RawStream, to: DevicePtr, value: u8, len: usize) {
        // SAFETY: the stream and the range are the rig's.
        unsafe { self.backend.fill(on, self.checked(to, len), value, len) }.unwrap();
    }

    pub fn copy(&self, on: RawStream, to: DevicePtr, from: DevicePtr, len: usize) {
        let (to, from) = (self.checked(to, len), self.checked(from, len));
        // SAFETY: the stream and the ranges are the rig's.
        unsafe { self.backend.copy(on, to, from, len) }.unwrap();
    }

    pub fn upload(&self, on: RawStream, to: DevicePtr, data: &[u8]) {
        let (to, from) = (self.checked(to, data.len()), self.staging().as_ptr());
        // SAFETY: the stream and the ranges are the rig's, and a block is no larger than staging.
        unsafe {
            from.copy_from_nonoverlapping(data.as_ptr(), data.len());
            self.backend.upload(on, to, from, data.len()).unwrap();
        }
    }

    /// Submits a download into the middle of staging memory that holds `0xee`.
    pub fn download(&self, on: RawStream, at: usize, from: DevicePtr, len: usize) -> Arriving {
        assert!(at + len <= BYTES);
        let (to, from) = (self.staging(), self.checked(from, len));
        // SAFETY: the stream and the ranges are the rig's.
        unsafe {
            to.write_bytes(0xee, BYTES);
            (self.backend.download(on, to.as_ptr().add(at), from, len)).unwrap();
        }
        Arriving(to)
    }

    /// Waits for the stream of a download, and gives all of its staging memory.
    pub fn arrived(&self, on: RawStream, download: Arriving) -> Vec<u8> {
        self.finish(on);
        // SAFETY: the memory is the rig's, and the device has finished with it.
        unsafe { std::slice::from_raw_parts(download.0.as_ptr(), BYTES) }.to_vec()
    }

    pub fn read(&self, on: RawStream, block: DevicePtr) -> Vec<u8> {
        self.arrived(on, self.download(on, 0, block, BYTES))
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let mut streams = self.owned.borrow().streams.clone();
        streams.extend(self.backend.default_stream());
        streams.into_iter().for_each(|stream| self.finish(stream));
        let (backend, owned) = (&self.backend, self.owned.take());
        // SAFETY: all work has completed, and each handle is in one list once.
        unsafe {
            for stream in owned.streams {
                backend.destroy_stream(stream).unwrap();
            }
            for event in owned.events {
                backend.destroy_event(event).unwrap();
            }
            for block in owned.blocks {
                backend.free(block, BYTES as u64).unwrap();
            }
            for memory in owned.staging {
                backend.free_staging(memory, BYTES).unwrap();
            }
        }
        // SAFETY: this is the last call.
        unsafe { backend.close() };
    }
}
