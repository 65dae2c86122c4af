//! Typed maps that release themselves.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;

use super::inner::DeviceInner;
use super::readback::Readback;
use super::stream::Stream;
use super::view::{Address, View, ViewMut};
use crate::error::Result;
use crate::hal::ALIGNMENT;
use crate::memory::MapId;
use crate::submit::{Operation, Place};
use crate::sys::sync::Arc;

/// An array of `T` in device memory.
///
/// Any stream of its device may use it. Each use is ordered after the earlier ones that conflict
/// with it, so it behaves as if they ran in the order of the calls.
///
/// Dropping it never waits, and is safe while work is in flight: the memory is reused only after
/// that work. No copy keeps a borrow of host memory, so forgetting any value only leaks. A buffer
/// does not keep its device open.
///
/// ```
/// use offmap::{Buffer, Device};
///
/// let device = Device::host(64 << 20)?;
/// let (first, second) = (device.create_stream()?, device.create_stream()?);
///
/// let mut buffer = Buffer::<u16>::zeroed(&first, 4)?;
/// buffer.upload(&second, 1, &[7, 8])?; // After the zeroing, though on another stream.
/// assert_eq!(buffer.to_vec(&first)?, [0, 7, 8, 0]);
/// # Ok::<(), offmap::Error>(())
/// ```
pub struct Buffer<T: Pod> {
    inner: Arc<DeviceInner>,
    id: MapId,
    len: usize,
    element: PhantomData<fn() -> T>,
}

/// Saturates, so that an absurd count fails as too large a size or offset does.
fn bytes_of<T>(count: usize) -> usize {
    count.saturating_mul(size_of::<T>())
}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` elements whose values are unspecified, for first use on `stream`.
    ///
    /// It waits for the device when memory is short. It also waits, for up to 250 ms while there is
    /// room, when dropped buffers that the device still uses exceed an eighth of it. That keeps a host
    /// that runs far ahead from filling the device.
    pub fn new(stream: &Stream, len: usize) -> Result<Self> {
        Ok(Self::owning(
            stream,
            stream.alloc(bytes_of::<T>(len) as u64)?.id,
            len,
        ))
    }

    /// Like [`new`](Self::new), but [never waits](Stream::try_alloc).
    ///
    /// ```
    /// use offmap::{Buffer, Device, Error};
    ///
    /// let stream = Device::host(64 << 20)?.create_stream()?;
    /// let _first = Buffer::<u8>::try_new(&stream, 40 << 20)?;
    /// let second = Buffer::<u8>::try_new(&stream, 40 << 20);
    /// assert!(matches!(second, Err(Error::OutOfMemory { .. })));
    /// # Ok::<(), offmap::Error>(())
    /// ```
    pub fn try_new(stream: &Stream, len: usize) -> Result<Self> {
        Ok(Self::owning(
            stream,
            stream.try_alloc(bytes_of::<T>(len) as u64)?.id,
            len,
        ))
    }

    fn owning(stream: &Stream, id: MapId, len: usize) -> Self {
        const { assert!(align_of::<T>() as u64 <= ALIGNMENT) };
        Self {
            id,
            inner: stream.inner().clone(),
            len,
            element: PhantomData,
        }
    }

    /// Allocates `len` elements, and submits their zeroing.
    pub fn zeroed(stream: &Stream, len: usize) -> Result<Self> {
        let buffer = Self::new(stream, len)?;
        stream.fill(buffer.id, 0, bytes_of::<T>(len))?;
        Ok(buffer)
    }

    /// Allocates a buffer, and [uploads](Self::upload) `data` to it.
    pub fn from_slice(stream: &Stream, data: &[T]) -> Result<Self> {
        let mut buffer = Self::new(stream, data.len())?;
        buffer.upload(stream, 0, data)?;
        Ok(buffer)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its map, for the calls that work in bytes. If that is released, later uses of the buffer
    /// fail with [`Error::UnknownMap`](crate::Error::UnknownMap).
    pub fn id(&self) -> MapId {
        self.id
    }

    /// A [view](View) of the elements in `range`, to be read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        View::from(self).slice(range)
    }

    /// A [view](ViewMut) of the elements in `range`, to be written.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.slice(range).map(ViewMut::new)
    }

    /// Submits a copy of `data` to the elements from index `start`. `data` has been read when this
    /// returns.
    pub fn upload(&mut self, stream: &Stream, start: usize, data: &[T]) -> Result<()> {
        stream.upload(self.place(start), bytemuck::cast_slice(data))
    }

    /// Fills `data` with the elements from index `start`, and waits for them.
    pub fn download(&self, stream: &Stream, start: usize, data: &mut [T]) -> Result<()> {
        stream.download(bytemuck::cast_slice_mut(data), self.place(start))
    }

    /// Downloads every element, and waits for them.
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        View::from(self).to_vec(stream)
    }

    /// Submits a download of every element, without waiting. Later writes do not show in it.
    pub fn start_download(&self, stream: &Stream) -> Result<Readback<T>> {
        View::from(self).start_download(stream)
    }

    /// Submits a copy from a buffer of the same length.
    pub fn copy_from(&mut self, stream: &Stream, source: &Self) -> Result<()> {
        ViewMut::from(self).copy_from(stream, source.into())
    }

    fn place(&self, index: usize) -> Place {
        Place::at(self.id, bytes_of::<T>(index) as u64)
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for View<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::whole(buffer.id, buffer.len)
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for ViewMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::new(View::from(&*buffer))
    }
}

impl<T: Pod> Drop for Buffer<T> {
    fn drop(&mut self) {
        // This fails only if the map was already released by its id.
        let _ = self.inner.collector.release(self.id, None);
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer([{}; {}])", std::any::type_name::<T>(), self.len)
    }
}

/// These borrow the buffer until the operation ends, since only then is the use on record. The
/// `unsafe` code that launches the work must also make sure that the operation is finished or
/// dropped. If it is forgotten, the buffer's later uses are not ordered after the work.
impl<'a> Operation<'a> {
    /// Names a buffer that the work only [reads](Self::read).
    pub fn input<T: Pod>(&mut self, buffer: &'a Buffer<T>) -> Result<Address<T>> {
        self.input_view(buffer.into())
    }

    /// Names a buffer that the work [writes](Self::write), and may also read.
    ///
    /// ```
    /// use offmap::{Buffer, Device};
    ///
    /// let stream = Device::host(64 << 20)?.create_stream()?;
    /// let terms = Buffer::from_slice(&stream, &[1.5_f32, 2.0, 4.0])?;
    /// let mut sum = Buffer::<f32>::new(&stream, 1)?;
    ///
    /// let mut operation = stream.begin()?;
    /// let (from, to) = (operation.input(&terms)?, operation.output(&mut sum)?);
    /// // SAFETY: the operation names both buffers, and the kernel stays inside them.
    /// operation.run(move || unsafe {
    ///     *to.as_ptr() = std::slice::from_raw_parts(from.as_ptr(), 3).iter().sum();
    /// })?;
    /// operation.finish();
    ///
    /// drop(terms); // The kernel may not have started.
    /// assert_eq!(sum.to_vec(&stream)?, [7.5]);
    /// # Ok::<(), offmap::Error>(())
    /// ```
    ///
    /// A download could overtake an operation that is still open, so this does not compile:
    ///
    /// ```compile_fail,E0502
    /// # let stream = offmap::Device::host(64 << 20)?.create_stream()?;
    /// # let mut sum = offmap::Buffer::<f32>::new(&stream, 1)?;
    /// let mut operation = stream.begin()?;
    /// operation.output(&mut sum)?;
    /// sum.to_vec(&stream)?;
    /// # Ok::<(), offmap::Error>(())
    /// ```
    pub fn output<T: Pod>(&mut self, buffer: &'a mut Buffer<T>) -> Result<Address<T>> {
        self.output_view(buffer.into())
    }
}

static_assertions::assert_impl_all!(Buffer<f32>: Send, Sync);
