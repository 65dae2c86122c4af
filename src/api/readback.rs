//! Typed downloads in progress.

use std::marker::PhantomData;
use std::pin::Pin;

use bytemuck::Pod;

use super::copies::Download;
use crate::error::{Error, Result};
use crate::track::Ticket;

/// Unlike `vec!`, this does not abort if the host has less memory than the device.
pub(super) fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        let bytes = len.saturating_mul(size_of::<T>());
        Error::Unavailable(format!(
            "the host has no room for {bytes} bytes; download a part at a time"
        ))
    })
}

/// Elements on their way to the host, from [`Buffer::start_download`](crate::Buffer::start_download).
///
/// It owns the memory that the device writes, so it can be dropped or forgotten at any time, and
/// so can the buffer. Awaiting it gives what [`wait`](Self::wait) does, as a
/// [`Completion`](crate::Completion) shows.
#[must_use]
#[derive(Debug)]
pub struct Readback<T: Pod> {
    download: Download,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Readback<T> {
    pub(super) fn new(download: Download, len: usize) -> Self {
        Self {
            download,
            len,
            element: PhantomData,
        }
    }

    /// The ticket to [poll](crate::Device::poll) to learn whether [`wait`](Self::wait) would block.
    pub fn ticket(&self) -> &Ticket {
        self.download.ticket()
    }

    /// Waits for the elements.
    pub fn wait(self) -> Result<Vec<T>> {
        let mut data = zeroed_vec(self.len)?;
        self.wait_into(&mut data)?;
        Ok(data)
    }

    /// Waits for the elements and copies them to `data`, which must have the buffer's length.
    pub fn wait_into(&self, data: &mut [T]) -> Result<()> {
        self.download.read(bytemuck::cast_slice_mut(data))
    }
}

impl<T: Pod> IntoFuture for Readback<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            self.ticket().clone().await?;
            self.wait()
        })
    }
}

impl IntoFuture for Download {
    type Output = Result<Vec<u8>>;
    type IntoFuture = <Readback<u8> as IntoFuture>::IntoFuture;

    fn into_future(self) -> Self::IntoFuture {
        let len = self.len();
        Readback::new(self, len).into_future()
    }
}

static_assertions::assert_impl_all!(Readback<f32>: Send, Sync);
