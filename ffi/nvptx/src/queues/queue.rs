//! One of OpenACC's asynchronous queues, each of which is a CUDA stream on a GPU.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offmap::Stream;
use offmap::backend::RawStream;
use offmap_protocol::{Operation, queue_letters};

use super::arguments::Arguments;
use crate::context::{Context, stream_options};
use crate::error::{Failure, Outcome};
use crate::sys::lock::Mutex;
use crate::sys::thread::IN_CALLBACK;

/// Its device holds it until `acc_shutdown`, and libgomp has a plain pointer to it.
pub struct Queue {
    /// Queues are counted from 1 in order of first use, since the plugin is never told the async id.
    /// The synchronous queue is 0.
    pub number: u32,
    pub context: Arc<Context>,
    stream: Mutex<Arc<Stream>>,
    /// Whether the stream is the program's own, which the default stream may not be ordered with.
    adopted: AtomicBool,
    pub arguments: Arguments,
    told_busy_after_fault: AtomicBool,
}

pub fn name(number: u32) -> String {
    format!("queue {}", queue_letters(number))
}

impl Queue {
    pub(super) fn new(context: &Arc<Context>, number: u32, stream: Arc<Stream>) -> Self {
        Self {
            number,
            context: context.clone(),
            stream: Mutex::new(stream),
            adopted: AtomicBool::new(false),
            arguments: Arguments::default(),
            told_busy_after_fault: AtomicBool::new(false),
        }
    }

    pub fn stream(&self) -> Arc<Stream> {
        self.stream.lock().clone()
    }

    /// The stream, ready for work that must follow the operations so far on the synchronous queue.
    pub(super) fn stream_after(&self, sync: &Self) -> Outcome<Arc<Stream>> {
        let stream = self.stream();
        if self.adopted.load(Ordering::Acquire) && !sync.stream().is_known_idle() {
            stream.wait_for(&sync.stream())?;
        }
        Ok(stream)
    }

    /// The stream, if synchronous operations have to wait for it.
    pub(super) fn if_busy(&self) -> Option<Arc<Stream>> {
        let stream = self.stream.lock();
        (!stream.is_known_idle() && !self.adopted.load(Ordering::Acquire)).then(|| stream.clone())
    }

    pub(super) fn forget_arguments(&self) {
        self.arguments.clear(&self.stream());
    }

    /// Whether the queue is idle.
    ///
    /// A poll cannot tell libgomp of a fault, and libgomp may hold the lock that `exit` needs. A
    /// `wait` directive polls first and waits only if the queue is busy. So after a fault the first
    /// answer is "busy", and that wait fails. A program that asks again is polling in a loop and is
    /// told "idle"; it fails at its next wait or at exit.
    pub fn poll(&self) -> Outcome<bool> {
        let is_hidden = self.context.check.hides_idle(self.number);
        let is_idle = self.context.device.poll(&self.stream().ticket());
        let is_idle = is_idle.map(|is_idle| is_idle && !is_hidden);
        if is_idle != Ok(false) {
            let _call = self.context.observer.call(Operation::Wait);
            self.context.observer.wait(self.number);
            self.context.check.wait(self.number);
        }
        match self.context.fail_on_fault(is_idle) {
            Err(Failure::Fault) => Ok(self.told_busy_after_fault.swap(true, Ordering::AcqRel)),
            other => other,
        }
    }

    pub fn wait(&self) -> Outcome<()> {
        let (device, stream) = (&self.context.device, self.stream());
        let _call = self.context.observer.call(Operation::Wait);
        self.context.observer.wait(self.number);
        self.context.check.wait(self.number);
        let waited = stream.synchronize().and_then(|()| device.give_way());
        self.context.fail_on_fault(waited)
    }

    /// Makes this queue wait for the work so far on `other`.
    pub fn wait_for(&self, other: &Self) -> Outcome<()> {
        self.context.observer.join(other.number, self.number);
        self.context.check.join(other.number, self.number);
        (self.context).defer_fault(self.stream().wait_for(&other.stream()))
    }

    /// Has `callback` called once the work so far has completed.
    ///
    /// # Safety
    ///
    /// `callback` may be called with `data` once, on any thread.
    pub unsafe fn defer(&self, callback: unsafe extern "C" fn(*mut c_void), data: *mut c_void) {
        let data = data as usize;
        // This fails only after fini, when callbacks must not run any more.
        let _ = self.stream().defer(move || {
            IN_CALLBACK.set(true);
            // SAFETY: by this function's contract.
            unsafe { callback(data as *mut c_void) };
            IN_CALLBACK.set(false);
        });
    }

    /// The `CUstream`, on which the program may now launch work of its own.
    pub fn expose(&self) -> *mut c_void {
        if !self.context.engine.has_cuda_streams() {
            return std::ptr::null_mut();
        }
        self.context.check.share_stream();
        self.stream().expose().0 as *mut c_void
    }

    /// Waits for the queue and moves it to the program's stream, which stays the program's.
    ///
    /// # Safety
    ///
    /// `raw` is a `CUstream` that stays valid while the queue uses it.
    pub unsafe fn adopt(&self, raw: *mut c_void) -> Outcome<()> {
        if !self.context.engine.has_cuda_streams() {
            return Err("the host device cannot use a CUDA stream".into());
        }
        self.wait()?;
        self.context.check.share_stream();
        let (old, raw) = (self.stream(), RawStream(raw as usize));
        if old.is_shared() && old.expose() == raw {
            return Ok(());
        }
        let options = stream_options(name(self.number), true);
        // SAFETY: by this function's contract.
        let new = unsafe { self.context.device.adopt_stream(raw, &options) }?;
        self.adopted.store(true, Ordering::Release);
        *self.stream.lock() = Arc::new(new);
        Ok(())
    }
}
