//! What a device needs from a driver.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::time::Duration;

use crate::error::{Error, Result};

/// An address in a device's memory.
pub type DevicePtr = u64;

/// The alignment of every map, in bytes.
pub const ALIGNMENT: u64 = 256;

/// A back end's own handle to a stream, such as a `CUstream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RawStream(pub usize);

/// A back end's own handle to an event, such as a `CUevent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RawEvent(pub usize);

/// Memory, streams, events and copies on one device.
///
/// Any thread may call any method, also several at once, and never under a lock of the device's.
/// A method reports a failure of the whole device with [`Error::fault`], and any other with
/// [`Error::driver`]. That holds for a failed query of an event or a stream too.
///
/// The `unsafe` methods share one contract: handles came from this back end (or were adopted for
/// it) and have not been destroyed, and the memory named stays valid until the operation has
/// completed.
///
/// # Safety
///
/// Operations on a stream complete in the order of submission. An event reads as done only when
/// everything submitted to its stream before its latest record has completed, and a stream reads
/// as idle only when everything submitted to it has. Allocations do not overlap, and a copy
/// touches only the bytes it names.
#[allow(clippy::missing_safety_doc)] // The methods' shared contract is stated above.
pub unsafe trait Backend: Send + Sync + 'static {
    /// A short name for reports, such as `cuda`.
    fn name(&self) -> &str;

    /// The size of the device's memory in bytes.
    fn total_memory(&self) -> Result<u64>;

    /// The bytes that could still be allocated.
    fn free_memory(&self) -> Result<u64>;

    /// Allocates device memory aligned to [`ALIGNMENT`]. `None` means that it does not fit.
    fn alloc(&self, bytes: u64) -> Result<Option<DevicePtr>>;

    /// The unit in which the driver hands out memory. A larger allocation is taken to occupy whole
    /// pages, and the others to share them.
    fn page_size(&self) -> u64 {
        ALIGNMENT
    }

    /// Frees a whole allocation that no work uses.
    unsafe fn free(&self, address: DevicePtr, bytes: u64) -> Result<()>;

    /// Whether freeing waits for all work on the device. If so, memory is returned only while
    /// every stream is idle, since that wait cannot be interrupted.
    fn free_waits(&self) -> bool {
        true
    }

    /// Allocates host memory that the device copies to and from asynchronously.
    fn alloc_staging(&self, bytes: usize) -> Result<NonNull<u8>> {
        // SAFETY: the layout's size is not zero.
        let memory = unsafe { std::alloc::alloc_zeroed(staging_layout(bytes)?) };
        NonNull::new(memory).ok_or_else(|| Error::driver("calloc", libc::ENOMEM, "out of memory"))
    }

    /// Frees memory from [`alloc_staging`](Self::alloc_staging) that no work uses.
    unsafe fn free_staging(&self, memory: NonNull<u8>, bytes: usize) -> Result<()> {
        // SAFETY: `alloc_staging` made this allocation with the same layout.
        unsafe { std::alloc::dealloc(memory.as_ptr(), staging_layout(bytes)?) };
        Ok(())
    }

    /// Whether staging memory is aligned to [`ALIGNMENT`], and kernels and copies can use its address
    /// as a device address. Only then can maps [spill](crate::Config::spill) to it.
    fn kernels_reach_staging(&self) -> bool {
        false
    }

    /// Whether the driver knows the memory at `host`, so that copies need no staging.
    fn is_pinned(&self, _host: *const u8) -> bool {
        false
    }

    /// Whether a small upload from memory that is not pinned returns without waiting for the stream.
    fn queues_heap_uploads(&self) -> bool {
        false
    }

    /// Creates a stream. A `blocking` one is ordered against the default stream, if there is one.
    fn create_stream(&self, blocking: bool) -> Result<RawStream>;

    /// Destroys an idle stream.
    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()>;

    /// The stream that other libraries use when they name none.
    fn default_stream(&self) -> Option<RawStream> {
        None
    }

    /// The operations a stream can hold before the driver blocks the submitter. The device waits
    /// before that point instead, in a way that fini can interrupt.
    fn queue_depth(&self) -> Option<usize> {
        None
    }

    /// Whether a graph capture is in progress that a query of this stream, or an event on it, would
    /// invalidate. offmap then does neither.
    unsafe fn is_capturing(&self, _stream: RawStream) -> Result<bool> {
        Ok(false)
    }

    /// Whether the stream is idle. A back end that cannot tell answers `None`. If its frees
    /// [wait](Self::free_waits), an adopted or exposed stream may then keep the cache from decaying.
    unsafe fn stream_idle(&self, _stream: RawStream) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Makes later work on `stream` wait for the latest record of `event`.
    unsafe fn stream_wait(&self, stream: RawStream, event: RawEvent) -> Result<()>;

    /// Creates an event.
    fn create_event(&self) -> Result<RawEvent>;

    /// Destroys an event.
    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()>;

    /// Points the event at the work submitted to `stream` so far. An event may be recorded again,
    /// or destroyed, just before its last record is reached. A completion callback can implement
    /// this by counting, if it shares ownership of the count.
    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()>;

    /// Points a new event at all work that [`free`](Self::free) would wait for, on anyone's streams.
    /// Returns whether the back end can.
    unsafe fn record_all_work(&self, _event: RawEvent) -> Result<bool> {
        Ok(false)
    }

    /// Whether a recorded event's work has completed. Never blocks. After an error other than a
    /// fault, offmap may ask again.
    unsafe fn event_done(&self, event: RawEvent) -> Result<bool>;

    /// Like [`event_done`](Self::event_done), for a caller that needs the work to complete. May
    /// block for up to `timeout`.
    unsafe fn wait_event(&self, event: RawEvent, _timeout: Duration) -> Result<bool> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.event_done(event) }
    }

    /// Delivers what completed kernels printed. Never waits for work.
    fn flush_output(&self) -> Result<()> {
        Ok(())
    }

    /// Submits a copy from the host.
    unsafe fn upload(
        &self,
        on: RawStream,
        to: DevicePtr,
        from: *const u8,
        len: usize,
    ) -> Result<()>;

    /// Submits a copy to the host.
    unsafe fn download(
        &self,
        on: RawStream,
        to: *mut u8,
        from: DevicePtr,
        len: usize,
    ) -> Result<()>;

    /// Copies to memory that is not pinned, and returns once the data has arrived. A process with one
    /// CPU uses it for large downloads, just after the stream was idle. Returns whether the back end can.
    unsafe fn download_and_wait(
        &self,
        _on: RawStream,
        _to: *mut u8,
        _from: DevicePtr,
        _len: usize,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Submits a copy between two ranges of the device that do not overlap.
    unsafe fn copy(&self, on: RawStream, to: DevicePtr, from: DevicePtr, len: usize) -> Result<()>;

    /// Submits the setting of `len` bytes to `value`.
    unsafe fn fill(&self, on: RawStream, to: DevicePtr, value: u8, len: usize) -> Result<()>;

    /// Submits host code as a kernel. Only a back end whose memory the CPU can reach does this.
    unsafe fn run(&self, _on: RawStream, _kernel: Box<dyn FnOnce() + Send>) -> Result<()> {
        let message = format!("the {} back end cannot run host code", self.name());
        Err(Error::Unavailable(message))
    }

    /// The last call of a fini that freed everything. If a [`Download`](crate::Download) still
    /// holds staging memory then, this comes when the device is dropped.
    unsafe fn close(&self) {}

    /// The last call of a fini that left work behind. It must not block; queued work that can be
    /// dropped should be. The back end is then leaked.
    fn abandon(&self) {}

    /// Whether this fault only says that the driver has shut down, as it may do during exit.
    fn means_shutdown(&self, _fault: &crate::error::Error) -> bool {
        false
    }
}

fn staging_layout(bytes: usize) -> Result<Layout> {
    Layout::from_size_align(bytes.max(1), align_of::<u128>())
        .map_err(|_| Error::InvalidArgument("the staging buffer is too large".into()))
}
