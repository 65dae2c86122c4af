//! Reverse offload: `target device(ancestor: 1)` inside a kernel.
//!
//! The kernel leaves a request in a mailbox in pinned memory and spins until the host clears it.
//! A thread that waits for a region hands the request to libgomp, which copies the data through
//! the plugin and runs the host's code. A device has one mailbox, so its regions then run in turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::time::{Duration, Instant};

use offmap::Stream;
use static_assertions::const_assert_eq;

use crate::context::Context;
use crate::engine::Module;
use crate::engine::cuda::Gpu;
use crate::error::Outcome;
use crate::gomp;
use crate::sys::lock::Mutex;
use crate::sys::thread::SERVING;

const MAPPED_TO_DEVICE: u32 = 2;

/// After this long without a request, a waiting thread sleeps between polls.
const SPIN_FOR: Duration = Duration::from_millis(1);
const SLEEP: Duration = Duration::from_micros(20);

#[repr(C)]
#[derive(Default)]
struct Mailbox {
    /// The device's address for the function to run. It is written last, and 0 means no request.
    function: AtomicU64,
    /// The number of maps, and the device addresses of their addresses, sizes and kinds.
    maps: [AtomicU64; 4],
    device_number: AtomicI32,
}

const_assert_eq!(std::mem::offset_of!(Mailbox, device_number), 40);

struct Service {
    /// The address of the [`Mailbox`], on the host and on the device alike.
    mailbox: usize,
    /// This is set while a thread is answering the request in the mailbox.
    claimed: AtomicBool,
    /// The stream of all regions.
    stream: Stream,
}

impl Service {
    fn new(context: &Context, gpu: &Gpu) -> Outcome<Self> {
        let stream = context.create_stream("the OpenMP queue", false)?;
        let mailbox = gpu.alloc_pinned(size_of::<Mailbox>(), MAPPED_TO_DEVICE)?;
        if mailbox.is_null() {
            return Err("out of page-locked host memory".into());
        }
        // SAFETY: the driver has given that many aligned bytes.
        unsafe { mailbox.cast::<Mailbox>().write(Mailbox::default()) };
        Ok(Self {
            mailbox: mailbox as usize,
            claimed: AtomicBool::new(false),
            stream,
        })
    }

    /// Answers the request in the mailbox. Returns whether there was one for this thread.
    fn answer(&self) -> bool {
        // SAFETY: the mailbox is freed only by the last owner of the service.
        let mailbox = unsafe { &*(self.mailbox as *const Mailbox) };
        if self.claimed.swap(true, Acquire) {
            return false;
        }
        scopeguard::defer!(self.claimed.store(false, Release));
        let function = mailbox.function.load(Acquire);
        if function != 0 {
            let maps = mailbox.maps.each_ref().map(|word| word.load(Relaxed));
            let device_number = mailbox.device_number.load(Relaxed);
            SERVING.set(true);
            // SAFETY: this is a kernel's request, and the kernel waits for the answer.
            unsafe { gomp::get().reverse_offload(function, maps, device_number) };
            SERVING.set(false);
            mailbox.function.store(0, Release);
        }
        function != 0
    }
}

#[derive(Default)]
pub struct Reverse {
    on: AtomicBool,
    service: Mutex<Option<Arc<Service>>>,
}

impl Reverse {
    /// Whether regions have to go through [`serve`](Self::serve).
    pub fn is_on(&self) -> bool {
        self.on.load(Acquire)
    }

    fn service(&self) -> Outcome<Arc<Service>> {
        Ok(self.service.lock().clone().ok_or(offmap::Error::Closed)?)
    }

    /// Connects an image to the mailbox. Returns, for each of its kernels, the address by which
    /// the device asks for the host version, or `None` if the image never asks.
    pub fn connect(&self, context: &Context, module: &Module) -> Outcome<Option<Vec<u64>>> {
        let Some(gpu) = context.engine.gpu().filter(|_| !module.kernels.is_empty()) else {
            return Ok(None);
        };
        let Some(pointer) = gpu.global(module.handle, c"__gomp_rev_offload_var")? else {
            return Ok(None);
        };
        let table = gpu.addresses(module.handle, c"$offload_func_table", module.kernels.len())?;
        if table.iter().all(|&address| address == 0) {
            return Ok(None);
        }
        // libgomp loads one image at a time.
        if !self.is_on() {
            let service = Arc::new(Service::new(context, gpu)?);
            *self.service.lock() = Some(service);
            self.on.store(true, Release);
        }
        gpu.initialise(pointer, &self.service()?.mailbox.to_ne_bytes())?;
        Ok(Some(table))
    }

    /// Has `submit` launch a region, and answers requests until that has ended.
    pub fn serve(&self, submit: impl FnOnce(&Stream) -> Outcome<()>) -> Outcome<()> {
        let service = self.service()?;
        submit(&service.stream)?;
        let (ticket, mut last_request) = (service.stream.ticket(), Instant::now());
        while !service.stream.device().poll(&ticket)? {
            if service.answer() {
                last_request = Instant::now();
            } else if last_request.elapsed() > SPIN_FOR {
                std::thread::sleep(SLEEP);
            }
        }
        Ok(())
    }

    /// Frees the mailbox. The device must be idle.
    pub fn stop(&self, context: &Context) {
        let service = self.service.lock().take().and_then(Arc::into_inner);
        if let (Some(service), Some(gpu)) = (service, context.engine.gpu()) {
            // SAFETY: no kernel is running, no thread has the service, and none can get it.
            let _ = unsafe { gpu.free_pinned(service.mailbox as *mut _) };
        }
    }
}
