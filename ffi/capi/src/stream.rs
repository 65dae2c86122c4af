//! Streams, tickets, and callbacks that follow a stream's work.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use offmap::backend::RawStream;
use offmap::{Device, Error, Stream, StreamOptions, Ticket};

use crate::abi::{User, check_flags, produce, read_text, required};
use crate::device::{DEVICES, offmap_device};
use crate::handles::Table;
use crate::status::{Failure, OFFMAP_OK, Outcome, guard, offmap_status};

/// A queue of work on a device. The caller ends the handle with offmap_stream_close.
pub type offmap_stream = u64;
/// A place in a stream's work. The caller ends the handle with offmap_ticket_close.
pub type offmap_ticket = u64;

/// For offmap_stream_create: the stream and the driver's default stream wait for each other.
pub const OFFMAP_STREAM_BLOCKING: u32 = 1;

/// A function of the caller's. It must return: it may not throw or call longjmp.
pub type offmap_callback = Option<unsafe extern "C" fn(user: *mut c_void)>;
/// Like offmap_callback, with how the work ended. offmap_last_error describes a failure.
pub type offmap_status_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, status: offmap_status)>;

pub(crate) static STREAMS: Table<Stream> = Table::new(0xd2, "stream");
pub(crate) static TICKETS: Table<(Device, Ticket)> = Table::new(0xd3, "ticket");

/// # Safety
///
/// `callback` may be called with `user`, once, on any thread.
pub(crate) unsafe fn bind(
    callback: offmap_callback,
    user: *mut c_void,
) -> Outcome<impl FnOnce() + Send> {
    let (callback, user) = (required(callback, "callback")?, User::new(user));
    // SAFETY: by this function's contract.
    Ok(move || unsafe { callback(user.get()) })
}

/// # Safety
///
/// `name` is null or a C string.
unsafe fn named(name: *const c_char) -> StreamOptions {
    let mut options = StreamOptions::default();
    // SAFETY: by this function's contract.
    options.name = unsafe { read_text(name) }.map(String::from);
    options
}

/// Creates a stream. `name`, which may be null, stands for it in errors and reports. `flags` is 0
/// or OFFMAP_STREAM_BLOCKING.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_create(
    device: offmap_device,
    name: *const c_char,
    flags: u32,
    stream: Option<&mut MaybeUninit<offmap_stream>>,
) -> offmap_status {
    produce(stream, "stream", || {
        check_flags(flags, OFFMAP_STREAM_BLOCKING)?;
        // SAFETY: the caller passes a C string.
        let mut options = unsafe { named(name) };
        options.blocking = flags != 0;
        STREAMS.insert(DEVICES.get(device)?.create_stream_with(&options)?)
    })
}

/// Tracks a stream of the caller's, such as a CUstream, with all the work that it carries. The
/// caller keeps it valid until offmap_stream_close or fini has returned, and destroys it. `name`
/// may be null.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_adopt(
    device: offmap_device,
    raw: *mut c_void,
    name: *const c_char,
    stream: Option<&mut MaybeUninit<offmap_stream>>,
) -> offmap_status {
    produce(stream, "stream", || {
        let device = DEVICES.get(device)?;
        // SAFETY: the caller passes a C string, and keeps the stream valid.
        let adopted = unsafe { device.adopt_stream(RawStream(raw as usize), &named(name)) }?;
        STREAMS.insert(adopted)
    })
}

/// Gives a new handle to the driver's default stream. Only CUDA and HIP have one.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_default(
    device: offmap_device,
    stream: Option<&mut MaybeUninit<offmap_stream>>,
) -> offmap_status {
    produce(stream, "stream", || {
        let device = DEVICES.get(device)?;
        let name = device.backend_name();
        let none = || Error::Unavailable(format!("the {name} back end has no default stream"));
        STREAMS.insert(device.default_stream().ok_or_else(none)?)
    })
}

/// Ends the handle. The stream's work goes on, and its maps are reclaimed as usual. An adopted
/// stream must also outlast any call or operation that is still using the handle.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_close(stream: offmap_stream) -> offmap_status {
    guard(|| STREAMS.close(stream).map(drop))
}

/// Gives the driver's stream, valid until offmap_stream_close or fini. From now on, waits, polls
/// and fini take account of work that the caller submits to it directly.
///
/// Blocks: never. Driver callback: yes.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_raw(
    stream: offmap_stream,
    raw: Option<&mut MaybeUninit<*mut c_void>>,
) -> offmap_status {
    produce(raw, "raw", || {
        Ok(STREAMS.get(stream)?.expose().0 as *mut c_void)
    })
}

/// Waits for all work submitted so far. Afterwards its downloads have landed.
///
/// Blocks: for the device. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_synchronize(stream: offmap_stream) -> offmap_status {
    guard(|| Ok(STREAMS.get(stream)?.synchronize()?))
}

/// Says whether all work submitted so far has completed. If so, it has the effects of a wait.
///
/// On a back end without `stream_idle`, only a new event shows that an adopted or exposed stream is
/// idle, and this waits up to 10 ms for it. If events are slower than that, poll one ticket instead.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_poll(
    stream: offmap_stream,
    done: Option<&mut MaybeUninit<bool>>,
) -> offmap_status {
    produce(done, "done", || Ok(STREAMS.get(stream)?.poll()?))
}

/// Makes later work on `stream` wait for all work submitted to `other` so far.
///
/// Blocks: for room.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_wait_for(
    stream: offmap_stream,
    other: offmap_stream,
) -> offmap_status {
    guard(|| Ok(STREAMS.get(stream)?.wait_for(&*STREAMS.get(other)?)?))
}

/// Calls `callback(user)` some time after the work submitted so far has completed. This costs the
/// device nothing. The callback runs inside a later call that is marked "Runs deferred callbacks".
/// A device's callbacks run one at a time, under no lock, and may call anything. An allocation that
/// is short of memory waits for them. After a fault or an abandon they never run.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_defer(
    stream: offmap_stream,
    callback: offmap_callback,
    user: *mut c_void,
) -> offmap_status {
    guard(|| {
        // SAFETY: the caller passes a function and its argument.
        let callback = unsafe { bind(callback, user) }?;
        Ok(STREAMS.get(stream)?.defer(callback)?)
    })
}

/// Calls `callback` on a thread of offmap's as soon as the work submitted so far has completed or
/// the device has faulted. The callback should not block. After an abandon it never runs.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_stream_notify(
    stream: offmap_stream,
    callback: offmap_status_callback,
    user: *mut c_void,
) -> offmap_status {
    guard(|| {
        let (callback, user) = (required(callback, "callback")?, User::new(user));
        Ok(STREAMS.get(stream)?.notify(move |result| {
            let status = result.map_or_else(|error| Failure::from(error).raise(), |()| OFFMAP_OK);
            // SAFETY: the caller passes a function and its argument.
            unsafe { callback(user.get(), status) }
        })?)
    })
}

/// Gives a new ticket for all work submitted so far.
///
/// Blocks: never.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_stream_ticket(
    stream: offmap_stream,
    ticket: Option<&mut MaybeUninit<offmap_ticket>>,
) -> offmap_status {
    produce(ticket, "ticket", || {
        let stream = STREAMS.get(stream)?;
        TICKETS.insert((stream.device().clone(), stream.ticket()))
    })
}

/// Waits for the ticket's work. Afterwards its downloads have landed.
///
/// Blocks: for the device. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_ticket_wait(ticket: offmap_ticket) -> offmap_status {
    guard(|| {
        let (device, ticket) = &*TICKETS.get(ticket)?;
        Ok(device.wait(ticket)?)
    })
}

/// Waits for the ticket's work for at most `timeout_ms`, and says whether it has completed.
///
/// Blocks: for the device. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_ticket_wait_timeout(
    ticket: offmap_ticket,
    timeout_ms: u64,
    done: Option<&mut MaybeUninit<bool>>,
) -> offmap_status {
    produce(done, "done", || {
        let (device, ticket) = &*TICKETS.get(ticket)?;
        Ok(device.wait_timeout(ticket, Duration::from_millis(timeout_ms))?)
    })
}

/// Says whether the ticket's work has completed. If so, it has the effects of a wait.
///
/// Blocks: in the driver. Runs deferred callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_ticket_poll(
    ticket: offmap_ticket,
    done: Option<&mut MaybeUninit<bool>>,
) -> offmap_status {
    produce(done, "done", || {
        let (device, ticket) = &*TICKETS.get(ticket)?;
        Ok(device.poll(ticket)?)
    })
}

/// Ends the handle. The work goes on.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub extern "C" fn offmap_ticket_close(ticket: offmap_ticket) -> offmap_status {
    guard(|| TICKETS.close(ticket).map(drop))
}
