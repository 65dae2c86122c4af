//! Pinned host memory from a device's pool.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use offmap::{Error, PinnedBuffer};

use crate::abi::{produce, required};
use crate::device::{DEVICES, offmap_device};
use crate::handles::Table;
use crate::status::{Failure, guard, offmap_status};
use crate::stream::{STREAMS, offmap_stream};

/// A block of pinned host memory. The caller ends the handle with offmap_pinned_release.
pub type offmap_pinned = u64;

struct Pinned {
    device: offmap::Device,
    buffer: Arc<PinnedBuffer<u8>>,
}

static PINNED: Table<Pinned> = Table::new(0xd8, "pinned memory");

/// Allocates zeroed, pinned host memory from a pool that the device keeps. The device copies to and
/// from it directly, in stream order. `*host` is aligned to 16 bytes, and stays valid until the
/// release, also after fini. `bytes` may be 0.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_pinned_alloc(
    device: offmap_device,
    bytes: usize,
    pinned: Option<&mut MaybeUninit<offmap_pinned>>,
    host: Option<&mut MaybeUninit<*mut c_void>>,
) -> offmap_status {
    produce(pinned, "pinned", || {
        let (host, device) = (required(host, "host")?, DEVICES.get(device)?.clone());
        let mut buffer = PinnedBuffer::<u8>::zeroed(&device, bytes)?;
        let start = buffer.as_mut_slice()?.as_mut_ptr();
        let buffer = Arc::new(buffer);
        let handle = PINNED.insert(Pinned { device, buffer })?;
        host.write(start.cast());
        Ok(handle)
    })
}

/// Ends the handle. The memory is reused once all that has been submitted to `stream` has
/// completed, so copies there may still be in flight. Order copies on other streams first, with
/// offmap_stream_wait_for. After a fault, or once fini has begun, this only ends the handle.
///
/// Blocks: for room.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_pinned_release(
    stream: offmap_stream,
    pinned: offmap_pinned,
) -> offmap_status {
    guard(|| {
        let (stream, held) = (STREAMS.get(stream)?, PINNED.get(pinned)?);
        if held.device != *stream.device() {
            return Err(Failure::argument("the stream belongs to another device"));
        }
        match stream.begin() {
            Ok(mut operation) => operation.keep(held.buffer.clone()),
            // Fini may still be draining, and a trim meanwhile would free what the copies use.
            Err(Error::Closed) if !stream.ticket().is_known_complete() => {
                std::mem::forget(held.buffer.clone());
            }
            // The pool gives out nothing any more, and frees nothing that unfinished work may use.
            Err(Error::Closed | Error::Fault { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        PINNED.close(pinned).map(drop)
    })
}
