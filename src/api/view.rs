//! Borrowed parts of a buffer, and their addresses as a kernel's arguments.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use super::readback::{Readback, zeroed_vec};
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::hal::DevicePtr;
use crate::memory::MapId;
use crate::submit::{Operation, Place};

/// Consecutive elements of a [`Buffer`](crate::Buffer), to be read.
///
/// Uses are ordered by whole buffers, so work on one part also waits for conflicting work on
/// another part. Work that should overlap needs buffers of its own.
///
/// ```
/// use offmap::{Buffer, Device};
///
/// let stream = Device::host(64 << 20)?.create_stream()?;
/// let buffer = Buffer::from_slice(&stream, &[1, 2, 3, 4, 5])?;
///
/// assert_eq!(buffer.slice(1..4)?.to_vec(&stream)?, [2, 3, 4]);
/// assert!(buffer.slice(4..6).is_err());
/// # Ok::<(), offmap::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T: Pod> {
    map: MapId,
    /// The index of its first element in the buffer.
    start: usize,
    len: usize,
    buffer: PhantomData<&'a fn() -> T>,
}

impl<'a, T: Pod> View<'a, T> {
    /// The caller borrows, for `'a`, a buffer of `len` elements that owns `map`.
    pub(super) fn whole(map: MapId, len: usize) -> Self {
        Self {
            map,
            start: 0,
            len,
            buffer: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of this view. Indices count from its first element.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'a, T>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(start) => start.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(self.len),
        };
        match start.zip(end) {
            Some((start, end)) if start <= end && end <= self.len => Ok(Self {
                start: self.start + start,
                len: end - start,
                ..*self
            }),
            _ => {
                let [start, end] = [start, end].map(|index| index.unwrap_or(usize::MAX));
                Err(Error::InvalidArgument(format!(
                    "the range {start}..{end} is not a part of {} elements",
                    self.len
                )))
            }
        }
    }

    /// Fills `data`, which must have the same length, and waits for it.
    pub fn download(&self, stream: &Stream, data: &mut [T]) -> Result<()> {
        check_lengths(self.len, data.len())?;
        stream.download(bytemuck::cast_slice_mut(data), self.place())
    }

    /// Downloads the elements, and waits for them.
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        let mut data = zeroed_vec(self.len)?;
        self.download(stream, &mut data)?;
        Ok(data)
    }

    /// Submits a download of the elements, without waiting. Later writes do not show in it.
    pub fn start_download(&self, stream: &Stream) -> Result<Readback<T>> {
        let download = stream.start_download(self.place(), self.bytes())?;
        Ok(Readback::new(download, self.len))
    }

    pub(super) fn place(&self) -> Place {
        Place::at(self.map, (self.start * size_of::<T>()) as u64)
    }

    fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }
}

pub(super) fn check_lengths(from: usize, to: usize) -> Result<()> {
    if from != to {
        let message = format!("cannot copy a buffer of {from} elements to one of {to}");
        return Err(Error::InvalidArgument(message));
    }
    Ok(())
}

/// Consecutive elements of a [`Buffer`](crate::Buffer), to be written. It is ordered as a [`View`] is.
///
/// ```
/// use offmap::{Buffer, Device};
///
/// let stream = Device::host(64 << 20)?.create_stream()?;
/// let mut buffer = Buffer::<u8>::zeroed(&stream, 5)?;
///
/// let (mut left, mut right) = buffer.slice_mut(1..)?.split_at(2)?;
/// left.upload(&stream, &[7, 8])?;
/// right.copy_from(&stream, left.as_view())?;
/// assert_eq!(buffer.to_vec(&stream)?, [0, 7, 8, 7, 8]);
/// # Ok::<(), offmap::Error>(())
/// ```
#[derive(Debug)]
pub struct ViewMut<'a, T: Pod>(View<'a, T>);

impl<'a, T: Pod> ViewMut<'a, T> {
    /// The caller borrows the view's buffer exclusively for `'a`.
    pub(super) fn new(view: View<'a, T>) -> Self {
        Self(view)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same elements, to be read.
    pub fn as_view(&self) -> View<'_, T> {
        self.0
    }

    /// A part of this view. Indices count from its first element.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.0.slice(range).map(ViewMut)
    }

    /// The elements before index `middle`, and the rest.
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        Ok((Self(self.0.slice(..middle)?), Self(self.0.slice(middle..)?)))
    }

    /// Submits a copy of `data`, which must have the same length and has been read when this returns.
    pub fn upload(&mut self, stream: &Stream, data: &[T]) -> Result<()> {
        check_lengths(data.len(), self.len())?;
        stream.upload(self.0.place(), bytemuck::cast_slice(data))
    }

    /// Submits a copy from a view of the same length.
    pub fn copy_from(&mut self, stream: &Stream, source: View<'_, T>) -> Result<()> {
        check_lengths(source.len, self.len())?;
        stream.copy(self.0.place(), source.place(), source.bytes())
    }

    /// Submits the zeroing of the elements.
    pub fn zero(&mut self, stream: &Stream) -> Result<()> {
        stream.fill(self.0.place(), 0, self.0.bytes())
    }
}

/// The first element of a buffer or a view, as a kernel's argument. It has the layout of a pointer.
///
/// It is valid for the work of the [`Operation`] that gave it, provided that the operation is then
/// finished or dropped. So a safe function that launches work must own its operation.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Address<T>(DevicePtr, PhantomData<fn() -> T>);

impl<T> Address<T> {
    /// The address as a pointer. The CPU can follow it only on the
    /// [host device](crate::backend::host).
    pub fn as_ptr(self) -> *mut T {
        self.0 as *mut T
    }
}

/// These borrow the view's buffer until the operation ends, since only then is the use on record.
impl<'a> Operation<'a> {
    /// Names a view that the work only [reads](Self::read).
    pub fn input_view<T: Pod>(&mut self, view: View<'a, T>) -> Result<Address<T>> {
        Ok(Address(
            self.name(view.place(), view.bytes(), false)?,
            PhantomData,
        ))
    }

    /// Names a view that the work [writes](Self::write), and may also read.
    ///
    /// ```
    /// use offmap::{Buffer, Device};
    ///
    /// let stream = Device::host(64 << 20)?.create_stream()?;
    /// let mut buffer = Buffer::from_slice(&stream, &[1, 2, 3])?;
    ///
    /// let mut operation = stream.begin()?;
    /// let last = operation.output_view(buffer.slice_mut(2..)?)?;
    /// // SAFETY: the operation names the view, and the kernel stays inside it.
    /// operation.run(move || unsafe { *last.as_ptr() *= 10 })?;
    /// operation.finish();
    ///
    /// assert_eq!(buffer.to_vec(&stream)?, [1, 2, 30]);
    /// # Ok::<(), offmap::Error>(())
    /// ```
    pub fn output_view<T: Pod>(&mut self, ViewMut(view): ViewMut<'a, T>) -> Result<Address<T>> {
        Ok(Address(
            self.name(view.place(), view.bytes(), true)?,
            PhantomData,
        ))
    }
}

static_assertions::assert_impl_all!(View<'_, f32>: Send, Sync, Copy);
static_assertions::assert_impl_all!(ViewMut<'_, f32>: Send, Sync);
static_assertions::assert_not_impl_any!(ViewMut<'_, f32>: Clone);
static_assertions::assert_impl_all!(Address<f32>: Send, Sync, Copy);
