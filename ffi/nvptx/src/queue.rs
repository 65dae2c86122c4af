//! OpenACC's asynchronous queues.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock, Weak};
use std::time::{Duration, Instant};

use offmap::backend::RawStream;
use offmap::{Device, Error, Stream, StreamOptions};

use crate::accelerator::Accelerator;
use crate::arguments::Arguments;
use crate::engine::Kind;
use crate::failure::{Failure, Outcome};
use crate::{read, write};

/// After a wait this long, the code that led to it has left the CPU's caches.
const LONG_WAIT: Duration = Duration::from_millis(1);

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a callback that libgomp queued.
pub fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Its accelerator holds it until `acc_shutdown`, and libgomp has a plain pointer to it.
pub struct Queue {
    /// Counted from 1 in order of first use, since the plugin is never told the async id. The
    /// synchronous queue is 0.
    pub number: u32,
    owner: Weak<Accelerator>,
    stream: RwLock<Arc<Stream>>,
    /// The stream is the program's own, and may be one that the default stream does not order.
    adopted: AtomicBool,
    pub arguments: Arguments,
    told_busy_after_fault: AtomicBool,
}

/// How the program asks after a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ask {
    Poll,
    Wait,
    /// A poll of the plugin's own, which does not count as the program's.
    Rehearse,
}

/// The answer to an [`Ask`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Busy,
    Idle,
    /// The program shares the stream, and has waited for it for a long time.
    IdleAtLast,
}

fn options(number: u32) -> StreamOptions {
    let mut options = StreamOptions::default();
    options.blocking = true;
    options.name = Some(match number {
        0 => "the default stream".into(),
        _ => format!("queue {number}"),
    });
    options
}

/// Polls and waits take the same path for as long as the stream may well be idle.
fn progress(stream: &Stream, waits: bool) -> offmap::Result<Progress> {
    let (device, is_shared) = (stream.device(), stream.is_shared());
    let polls = !waits || is_shared && stream.is_known_idle();
    let ticket = stream.ticket();
    if polls && device.poll(&ticket)? {
        return Ok(Progress::Idle);
    }
    if !waits {
        return Ok(Progress::Busy);
    }
    let started = is_shared.then(Instant::now);
    device.wait(&ticket)?;
    Ok(match started {
        Some(started) if started.elapsed() > LONG_WAIT => Progress::IdleAtLast,
        _ => Progress::Idle,
    })
}

impl Queue {
    fn new(number: u32, owner: Weak<Accelerator>, stream: Arc<Stream>) -> Self {
        Self {
            number,
            owner,
            stream: RwLock::new(stream),
            adopted: AtomicBool::new(false),
            arguments: Arguments::default(),
            told_busy_after_fault: AtomicBool::new(false),
        }
    }

    pub fn synchronous(device: &Device) -> Outcome<Self> {
        let stand_in = || device.create_stream_with(&options(0));
        let stream = device.default_stream().map_or_else(stand_in, Ok)?;
        Ok(Self::new(0, Weak::new(), Arc::new(stream)))
    }

    /// libgomp creates one queue at a time. It cannot survive a failure here, so a device that has
    /// faulted or closed still gets a queue, on which everything fails in the usual way.
    pub fn create(accelerator: &Arc<Accelerator>) -> Arc<Self> {
        let number = read(&accelerator.queues).len() as u32 + 1;
        let stream = match accelerator.device.create_stream_with(&options(number)) {
            Ok(stream) => Arc::new(stream),
            // Work on the synchronous stream is in order with everything, so it is always correct.
            Err(_) => accelerator.sync.stream(),
        };
        let queue = Arc::new(Self::new(number, Arc::downgrade(accelerator), stream));
        write(&accelerator.queues).push(queue.clone());
        queue
    }

    pub fn accelerator(&self) -> Outcome<Arc<Accelerator>> {
        Ok(self.owner.upgrade().ok_or(Error::Closed)?)
    }

    pub fn stream(&self) -> Arc<Stream> {
        read(&self.stream).clone()
    }

    /// The stream, ready for work that must follow the synchronous operations so far.
    pub fn stream_for_work(&self, accelerator: &Accelerator) -> Outcome<Arc<Stream>> {
        let stream = self.stream();
        if self.adopted.load(Ordering::Acquire) {
            let sync = accelerator.sync.stream();
            if !sync.is_known_idle() {
                stream.wait_for(&sync)?;
            }
        }
        Ok(stream)
    }

    /// The stream, if synchronous operations have to wait for it.
    pub fn if_busy(&self) -> Option<Arc<Stream>> {
        let stream = read(&self.stream);
        (!stream.is_known_idle() && !self.adopted.load(Ordering::Acquire)).then(|| stream.clone())
    }

    pub fn forget_arguments(&self) {
        self.arguments.clear(&self.stream());
    }

    /// Polls the queue or waits for it.
    ///
    /// A poll cannot tell libgomp of a fault, and libgomp may hold the lock that `exit` needs. A
    /// `wait` directive polls first and waits only if the queue is busy, so the first answer is
    /// "busy" and that wait fails. A program that asks again is polling, and is let go; it fails at
    /// its next wait or at exit.
    pub fn ask(&self, ask: Ask) -> Outcome<Progress> {
        let (accelerator, waits) = (self.accelerator()?, ask == Ask::Wait);
        if waits {
            accelerator.observe_wait(self);
        }
        let mut progress = progress(&self.stream(), waits);
        match ask {
            Ask::Wait if progress.is_ok() => progress = accelerator.device.give_way().and(progress),
            Ask::Poll if progress != Ok(Progress::Busy) => accelerator.observe_wait(self),
            // The device remembers a fault for the program's next call.
            Ask::Rehearse => return Ok(progress?),
            _ => {}
        }
        match accelerator.waited(progress.map_err(Into::into)) {
            Err(Failure::Fault) if !waits => {
                let told = self.told_busy_after_fault.swap(true, Ordering::AcqRel);
                Ok(if told { Progress::Idle } else { Progress::Busy })
            }
            other => other,
        }
    }

    /// Makes this queue wait for the work so far on `other`.
    pub fn wait_for(&self, other: &Self) -> Outcome<()> {
        let accelerator = self.accelerator()?;
        accelerator.observe_join(other, self);
        let joined = self.stream().wait_for(&other.stream());
        accelerator.queued(joined.map_err(Into::into))
    }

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
    pub fn expose(&self) -> Outcome<*mut c_void> {
        Ok(match self.accelerator()?.engine.kind() {
            Kind::Cuda => self.stream().expose().0 as *mut c_void,
            Kind::Host => std::ptr::null_mut(),
        })
    }

    /// Waits for the queue and moves it to the program's stream, which stays the program's.
    ///
    /// # Safety
    ///
    /// `raw` is a `CUstream` that stays valid while the queue uses it.
    pub unsafe fn adopt(&self, raw: *mut c_void) -> Outcome<()> {
        let (accelerator, raw) = (self.accelerator()?, RawStream(raw as usize));
        if accelerator.engine.kind() == Kind::Host {
            return Err("the host device cannot use a CUDA stream".into());
        }
        self.ask(Ask::Wait)?;
        let old = self.stream();
        if old.is_shared() && old.expose() == raw {
            return Ok(());
        }
        // SAFETY: by this function's contract.
        let new = unsafe { accelerator.device.adopt_stream(raw, &options(self.number)) }?;
        self.adopted.store(true, Ordering::Release);
        *write(&self.stream) = Arc::new(new);
        Ok(())
    }
}
