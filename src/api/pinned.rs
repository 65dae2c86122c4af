//! Arrays in pinned host memory, which the device copies to and from with no staging.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::device::Device;
use super::inner::DeviceInner;
use super::stream::Stream;
use super::view::{View, ViewMut, check_lengths};
use crate::error::{Error, Result};
use crate::memory::{Chunk, Uses, add_ticket};
use crate::submit::Place;
use crate::sys::sync::{Arc, Mutex, Ordering::Relaxed};
use crate::track::Ticket;

/// The alignment that every back end's pinned memory has.
const ALIGNMENT: usize = align_of::<u128>();

/// An array of `T` in pinned host memory, from a pool that its device keeps.
///
/// Its copies never wait for the device, and overlap with kernels on other streams. They are ordered
/// among themselves as a [`Buffer`](crate::Buffer)'s uses are, and the host reaches the elements only
/// through calls that wait for the copies in the way.
///
/// Each copy shares ownership of the memory, so the array can be dropped or forgotten in flight.
/// It does not keep its device open, and can still be read after fini unless its copy was abandoned.
///
/// ```
/// use offmap::{Buffer, Device, PinnedBuffer};
///
/// let device = Device::host(64 << 20)?;
/// let stream = device.create_stream()?;
/// let mut buffer = Buffer::<u32>::new(&stream, 3)?;
///
/// let input = PinnedBuffer::from_slice(&device, &[1, 2, 3])?;
/// input.upload_to(&stream, &mut buffer)?;
/// drop(input); // The copy may not have started.
///
/// let mut output = PinnedBuffer::zeroed(&device, 2)?;
/// output.download_from(&stream, buffer.slice(1..)?)?;
/// assert_eq!(output.as_slice()?, [2, 3]);
/// # Ok::<(), offmap::Error>(())
/// ```
pub struct PinnedBuffer<T: Pod> {
    /// Dropped before the device, which frees the memory.
    chunk: Arc<Chunk>,
    inner: Arc<DeviceInner>,
    len: usize,
    /// The last upload on each stream.
    uploads: Mutex<Uses>,
    /// The last download on each stream.
    downloads: Uses,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> PinnedBuffer<T> {
    /// Allocates `len` elements that are all zeroes. It never waits for the device.
    pub fn zeroed(device: &Device, len: usize) -> Result<Self> {
        let buffer = Self::uninitialised(device, len)?;
        // SAFETY: the chunk has room for `len` elements, and nothing else uses it yet.
        unsafe { buffer.elements().write_bytes(0, len) };
        Ok(buffer)
    }

    /// Allocates a copy of `data`. It never waits for the device.
    pub fn from_slice(device: &Device, data: &[T]) -> Result<Self> {
        let buffer = Self::uninitialised(device, data.len())?;
        // SAFETY: the chunk has room for the elements, and nothing else uses it yet.
        unsafe { (buffer.elements()).copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(buffer)
    }

    fn uninitialised(device: &Device, len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let too_large = |_| Error::InvalidArgument(format!("{len} elements are too many to pin"));
        let bytes = std::alloc::Layout::array::<T>(len)
            .map_err(too_large)?
            .size();
        let inner = device.inner();
        inner.streams.check_open()?;
        let staging = &inner.allocator.staging;
        let mut chunk = staging.take(bytes);
        if chunk.is_none() {
            // Completed copies may be all that holds the chunks of dropped arrays.
            inner.collector.collect()?;
            chunk = staging.take(bytes);
        }
        let chunk = chunk.map_or_else(|| inner.allocator.grow_staging(bytes), Ok)?;
        if !chunk.as_ptr().cast::<T>().is_aligned() {
            let message = "the back end's pinned memory is not aligned for this type";
            return Err(Error::Unavailable(message.into()));
        }
        Ok(Self {
            chunk: Arc::new(chunk),
            inner: inner.clone(),
            len,
            uploads: Mutex::default(),
            downloads: Uses::new(),
            element: PhantomData,
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Waits for the downloads into the array, and gives its elements.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.inner.streams.wait_for(&self.downloads)?;
        // SAFETY: the elements are initialised, and no download is in flight or can start while
        // `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts(self.elements(), self.len) })
    }

    /// Waits for all copies from and into the array, and gives its elements.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.inner.streams.wait_for(&self.all_copies())?;
        // SAFETY: the elements are initialised, and no copy is in flight or can start while `self`
        // is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.elements(), self.len) })
    }

    /// Submits a copy to a buffer or view of the same length, and returns its ticket.
    pub fn upload_to<'a>(&self, stream: &Stream, to: impl Into<ViewMut<'a, T>>) -> Result<Ticket> {
        let to = to.into();
        check_lengths(self.len, to.len())?;
        let record = |ticket| add_ticket(&mut self.uploads.lock(), ticket);
        self.submit(stream, &self.downloads, to.as_view().place(), true, record)
    }

    /// Submits a copy from a buffer or view of the same length, and returns its ticket.
    pub fn download_from<'a>(
        &mut self,
        stream: &Stream,
        from: impl Into<View<'a, T>>,
    ) -> Result<Ticket> {
        let from = from.into();
        check_lengths(from.len(), self.len)?;
        let mut submitted = None;
        let record = |ticket| submitted = Some(ticket);
        let result = self.submit(stream, &self.all_copies(), from.place(), false, record);
        submitted.inspect(|ticket| add_ticket(&mut self.downloads, ticket.clone()));
        result
    }

    /// Submits a copy that follows the `earlier` ones. `record` gets its ticket even if the driver
    /// reports an error, since the driver may have taken the copy all the same.
    fn submit(
        &self,
        stream: &Stream,
        earlier: &[Ticket],
        place: Place,
        is_upload: bool,
        record: impl FnOnce(Ticket),
    ) -> Result<Ticket> {
        if !Arc::ptr_eq(stream.inner(), &self.inner) {
            let message = "the stream belongs to another device than the pinned buffer";
            return Err(Error::InvalidArgument(message.into()));
        }
        let (host, bytes) = (self.chunk.as_ptr(), self.len * size_of::<T>());
        let mut operation = stream.begin()?;
        earlier.iter().try_for_each(|copy| operation.after(copy))?;
        let address = operation.resolve(place, bytes, is_upload)?;
        operation.keep(self.chunk.clone());
        // SAFETY: the operation keeps the chunk and holds the map, and the bounds were checked.
        // The copy follows those that conflict with it, and the host waits for its ticket.
        let result = operation.call(|backend, on| unsafe {
            match is_upload {
                _ if bytes == 0 => Ok(()),
                true => backend.upload(on, address, host, bytes),
                false => backend.download(on, host, address, bytes),
            }
        });
        let ticket = operation.finish();
        record(ticket.clone());
        result?;
        let transfers = &self.inner.transfers;
        let moved = [&transfers.downloaded, &transfers.uploaded][usize::from(is_upload)];
        moved.fetch_add(bytes as u64, Relaxed);
        // A wait for this copy should not have to wait for the stream's later work too.
        ticket.timeline.want_event();
        Ok(ticket)
    }

    fn all_copies(&self) -> Uses {
        let uploads = self.uploads.lock();
        uploads.iter().chain(&self.downloads).cloned().collect()
    }

    fn elements(&self) -> *mut T {
        self.chunk.as_ptr().cast()
    }
}

impl<T: Pod> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = std::any::type_name::<T>();
        write!(f, "PinnedBuffer([{element}; {}])", self.len)
    }
}

static_assertions::assert_impl_all!(PinnedBuffer<f32>: Send, Sync);
