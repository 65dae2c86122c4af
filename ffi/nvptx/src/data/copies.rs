//! Uploads, downloads, and copies and fills within the device.

use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, OnceLock};

use offmap::{Arrival, Error, Place, Stream};
use offmap_protocol::Operation;

use super::places::place;
use crate::context::Context;
use crate::error::{Failure, Outcome};
use crate::observe::{Call, Copy};
use crate::queues::{Queue, Queues};
use crate::sys::thread::SERVING;
use crate::sys::{host_stack, loaded};

/// An upload of up to this size reaches the device within microseconds.
const SMALL_UPLOAD: usize = 64 << 10;
/// The size of the largest scalar.
const SCALAR: usize = 16;

/// The two ends of a copy between the host and the device.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub host: *mut u8,
    pub device: u64,
    pub len: usize,
}

impl Transfer {
    pub fn new(host: u64, device: u64, len: usize) -> Self {
        let host = host as *mut u8;
        Self { host, device, len }
    }
}

pub struct Copies {
    pub(super) context: Arc<Context>,
    pub(super) queues: Arc<Queues>,
    /// The stream for the copies of a reverse offload, which must not wait for its kernel.
    for_kernels: OnceLock<Stream>,
}

impl Copies {
    pub fn new(context: &Arc<Context>, queues: &Arc<Queues>) -> Self {
        Self {
            context: context.clone(),
            queues: queues.clone(),
            for_kernels: OnceLock::new(),
        }
    }

    /// Begins the call of a copy. Its host address is null unless its bytes lie together there.
    ///
    /// # Safety
    ///
    /// The host range of an upload is null or readable.
    pub(super) unsafe fn observe(&self, operation: Operation, copy: Transfer) -> Call<'_> {
        let Transfer { host, device, len } = copy;
        let copy = Copy {
            operation,
            host,
            device,
            len,
        };
        // SAFETY: by this function's contract.
        unsafe { self.context.observer.copy_call(copy) }
    }

    /// Checks both ends, and returns `None` if there is nothing to copy.
    fn check(&self, copy: Transfer) -> Outcome<Option<Place>> {
        if copy.len == 0 {
            return Ok(None);
        }
        if copy.host.is_null() && copy.device != 0 {
            return Err("invalid host address".into());
        }
        let place = place(&self.context, copy.device, copy.len);
        if copy.host as u64 != copy.device || copy.device == 0 {
            return place.map(Some);
        }
        // The host device shares declared variables with the host.
        let is_block = self.context.device.find_untracked(copy.device).is_some();
        match place {
            Ok(_) if self.context.engine.uses_host_memory() && !is_block => Ok(None),
            Ok(_) | Err(Failure::Refused(_)) => Err("invalid host or device address".into()),
            Err(other) => Err(other),
        }
    }

    /// Checks a copy and has `submit` start it. Returns whether the device has yet to use the host
    /// memory.
    fn start(
        &self,
        (stream, queue): (&Stream, Option<&Queue>),
        copy: Transfer,
        tell_checker: impl FnOnce((&Stream, u32)),
        submit: impl FnOnce(Place) -> offmap::Result<bool>,
    ) -> Outcome<bool> {
        let (place, on) = (
            self.check(copy)?,
            (stream, queue.map_or(0, |queue| queue.number)),
        );
        tell_checker(on);
        let Some(place) = place else {
            return Ok(false);
        };
        Ok((self.context.observer).copy(on, copy.len, || submit(place))?)
    }

    /// # Safety
    ///
    /// The host range is readable; if it is pinned, until the copy has completed.
    pub unsafe fn upload(&self, copy: Transfer, queue: Option<&Queue>) -> Outcome<()> {
        if SERVING.get() {
            // SAFETY: by this function's contract.
            return unsafe { self.copy_for_kernel(copy, Operation::Upload) };
        }
        // SAFETY: by this function's contract.
        let _call = unsafe { self.observe(Operation::Upload, copy) };
        let start = |stream: &Stream| {
            // SAFETY: by this function's contract.
            let upload = |to| unsafe { stream.upload_raw(to, copy.host, copy.len) };
            // SAFETY: as above.
            let tell = |on: (&Stream, u32)| unsafe {
                (self.context.check).upload(on, copy.host, copy.device, copy.len)
            };
            self.start((stream, queue), copy, tell, upload)
        };
        if queue.is_none() {
            return self.queues.synchronously(|stream| {
                let may_return_early = self.may_return_early(copy);
                Ok(start(stream)? || !may_return_early)
            });
        }
        self.queues.submit(queue, |stream| {
            if start(stream)? {
                self.queues.pinned_copy_queued.store(true, Release);
            }
            Ok(())
        })
    }

    /// Whether a synchronous upload from pageable memory may return once its source has been read.
    ///
    /// That is what CUDA documents for `cuMemcpyHtoD`, which GCC's plugin uses: it waits for the
    /// default stream, and may then return before the data has reached the device. All later work
    /// follows the default stream. The queues have been waited for, so only the program's own CUDA
    /// calls can have left work there that it could notice.
    fn may_return_early(&self, copy: Transfer) -> bool {
        let gpu = self.context.engine.gpu();
        copy.len <= SMALL_UPLOAD
            && gpu.is_some_and(|gpu| !loaded::may_call_cuda() || gpu.is_default_stream_idle())
    }

    /// # Safety
    ///
    /// The host range is writable until the copy has been waited for.
    pub unsafe fn download(&self, copy: Transfer, queue: Option<&Queue>) -> Outcome<()> {
        if SERVING.get() {
            // SAFETY: by this function's contract.
            return unsafe { self.copy_for_kernel(copy, Operation::Download) };
        }
        // SAFETY: by this function's contract.
        let _call = unsafe { self.observe(Operation::Download, copy) };
        let start = |stream: &Stream, arrival| {
            // SAFETY: by this function's contract.
            let download =
                |from| unsafe { stream.download_raw(copy.host, from, copy.len, arrival) };
            let tell = |on: (&Stream, u32)| {
                self.context
                    .check
                    .download(on, copy.host, copy.device, copy.len)
            };
            self.start((stream, queue), copy, tell, download)
        };
        if queue.is_none() {
            let (read_back, sync) = (&self.queues.read_back, &self.queues.sync);
            // Memory that the driver knows may not be the CPU's to write.
            let is_pageable =
                || !copy.host.is_null() && sync.stream().is_pinned(copy.host) == Ok(false);
            let ends = (copy.host, copy.device, copy.len);
            // SAFETY: by this function's contract.
            if unsafe { read_back.serve(&self.context, ends, is_pageable) } {
                // The report counts the download as if it had been made.
                (self.context.observer).copy((&sync.stream(), 0), copy.len, || Ok(false))?;
                return Ok(());
            }
            return (self.queues).synchronously(|stream| start(stream, Arrival::OnReturn));
        }
        self.queues.submit(queue, |stream| {
            let arrival = self.arrival(stream, copy);
            if start(stream, arrival)? && arrival == Arrival::OnReturn {
                self.queues.pinned_copy_queued.store(true, Release);
            }
            Ok(())
        })
    }

    /// When an asynchronous download reaches pageable memory. By default that is before the call
    /// returns, as under GCC's plugin, and programs that forget a wait depend on it.
    fn arrival(&self, stream: &Stream, copy: Transfer) -> Arrival {
        let checks_waits = self.context.checks_waits();
        // A program that has the stream may wait for it without telling the plugin.
        if !(self.context.settings.async_downloads || checks_waits) || stream.is_shared() {
            return Arrival::OnReturn;
        }
        // gfortran has a scalar result copied to a temporary, and reads that right after the construct.
        let is_read_at_once =
            || copy.len <= SCALAR && loaded::fortran_calls(loaded::OPENACC_LAUNCH);
        match host_stack::holds(copy.host) {
            false => Arrival::OnWait,
            true if checks_waits && !is_read_at_once() => Arrival::OnWaitIfUnchanged,
            true => Arrival::OnReturn,
        }
    }

    pub fn copy(&self, to: u64, from: u64, len: usize, queue: Option<&Queue>) -> Outcome<()> {
        if len == 0 {
            return Ok(());
        }
        let (context, host) = (&self.context, std::ptr::null_mut());
        // SAFETY: this is no upload.
        let _call = unsafe {
            self.observe(
                Operation::Copy,
                Transfer {
                    host,
                    device: to,
                    len,
                },
            )
        };
        self.queues.submit(queue, |stream| {
            let on = (stream, queue.map_or(0, |queue| queue.number));
            context.check.copy(on, to, Some(from), len);
            let (to, from) = (place(context, to, len)?, place(context, from, len)?);
            let copy = || match stream.copy(to, from, len) {
                // The ranges overlap, which GCC's plugin lets through.
                Err(Error::InvalidArgument(_)) => {
                    let spare = stream.alloc(len as u64)?;
                    scopeguard::defer!(drop(stream.release(spare.id)));
                    stream.copy(spare, from, len)?;
                    stream.copy(to, spare, len)
                }
                result => result,
            };
            context.observer.copy(on, len, || copy().map(|()| false))?;
            Ok(())
        })
    }

    pub fn fill(&self, to: u64, value: u8, len: usize) -> Outcome<()> {
        if len == 0 {
            return Ok(());
        }
        let fill = |stream: &Stream| {
            self.context.check.copy((stream, 0), to, None, len);
            Ok(stream.fill(place(&self.context, to, len)?, value, len)?)
        };
        self.queues.submit(None, fill)
    }

    /// Prepares for the copies of reverse offloads. libgomp loads one image at a time.
    pub fn allow_reverse_offload(&self) -> Outcome<()> {
        if self.for_kernels.get().is_none() {
            let stream = (self.context).create_stream("the queue of reverse offload", false)?;
            self.for_kernels.get_or_init(|| stream);
        }
        Ok(())
    }

    /// Copies for a kernel that is waiting for the host. The usual way could wait for that kernel.
    ///
    /// # Safety
    ///
    /// The host range is readable for an upload, and otherwise writable.
    unsafe fn copy_for_kernel(&self, copy: Transfer, direction: Operation) -> Outcome<()> {
        let (Some(gpu), Some(stream), 1..) =
            (self.context.engine.gpu(), self.for_kernels.get(), copy.len)
        else {
            return Ok(());
        };
        let (is_upload, ends) = (
            direction == Operation::Upload,
            (copy.host.cast(), copy.device, copy.len),
        );
        // SAFETY: by this function's contract.
        let run = |operation| unsafe { gpu.copy_and_wait(&operation, is_upload, ends) };
        self.context.fail_on_fault(stream.begin().and_then(run))
    }
}
