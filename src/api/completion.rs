//! Tickets as futures.
//!
//! The collector's thread watches the ticket and wakes the task, so any executor will do. A task
//! that is polled during fini wakes itself instead, until the deadline.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use super::inner::DeviceInner;
use crate::error::{Error, Result};
use crate::sys::sync::Arc;
use crate::track::Ticket;

/// The future of a [`Ticket`], which is what awaiting one gives. It needs no particular executor.
///
/// It resolves once the work has completed, with the effects of a [wait](crate::Device::wait). It
/// resolves with [`Error::Fault`] if the device faults, and with [`Error::Closed`] if fini abandons
/// the work. It does not keep the device open, and dropping it leaves the work running.
///
/// ```
/// use offmap::{Buffer, Device};
///
/// # pollster::block_on(async {
/// let stream = Device::host(64 << 20)?.create_stream()?;
/// let buffer = Buffer::from_slice(&stream, &[1, 2, 3])?;
///
/// stream.ticket().await?;
/// assert_eq!(buffer.start_download(&stream)?.await?, [1, 2, 3]);
/// # Ok::<(), offmap::Error>(())
/// # })?;
/// # Ok::<(), offmap::Error>(())
/// ```
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion {
    ticket: Ticket,
    /// `None` if the device was gone already.
    device: Option<Arc<DeviceInner>>,
    /// Its key among the device's wakers, from the first poll that found the work unfinished.
    key: Option<usize>,
}

impl IntoFuture for Ticket {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        self.timeline.want_event();
        let owner = self.timeline.owner.get().and_then(|owner| owner.upgrade());
        Completion {
            device: owner.and_then(|owner| owner.downcast().ok()),
            ticket: self,
            key: None,
        }
    }
}

/// Unlike a poll of the device, this also succeeds for work that fini has drained.
fn has_completed(device: &DeviceInner, ticket: &Ticket) -> Result<bool> {
    match device.poll(ticket) {
        Err(Error::Closed) if ticket.is_known_complete() => Ok(true),
        polled => polled,
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self {
            ticket,
            device,
            key,
        } = self.get_mut();
        let Some(device) = device else {
            return Poll::Ready(
                ticket
                    .is_known_complete()
                    .then_some(())
                    .ok_or(Error::Closed),
            );
        };
        // The waker is set first, so that whatever happens after the look below wakes the task.
        let is_watched = key.is_some();
        let key = device.wakers.set(key, context.waker());
        if has_completed(device, ticket)? {
            return Poll::Ready(Ok(()));
        }
        // During fini the task may be a callback on fini's own thread, so no one else can wake it.
        if device.streams.submissions.is_closed() {
            let deadline = device.streams.deadline.time();
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Poll::Ready(Err(Error::Closed));
            }
            context.waker().wake_by_ref();
        } else if !is_watched {
            let wakers = device.wakers.clone();
            let wake = Box::new(move |_| wakers.wake(key));
            match device.collector.worker.notify(ticket.clone(), wake) {
                Ok(()) | Err(Error::Closed) => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Pending
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some((device, key)) = self.device.as_ref().zip(self.key) {
            device.wakers.remove(key);
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Completion({:?})", self.ticket)
    }
}

static_assertions::assert_impl_all!(Completion: Send, Sync, Unpin);
