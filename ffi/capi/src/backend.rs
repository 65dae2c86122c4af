//! A back end that the caller supplies, as C sees it.

use std::ffi::{c_char, c_void};

use crate::abi::unsafe_sized_struct;
use crate::map::offmap_address;
use crate::status::offmap_status;
use crate::stream::offmap_callback;

/// For offmap_backend.flags: `free` waits for all work on the device, so offmap calls it only while
/// every stream is idle.
pub const OFFMAP_BACKEND_FREE_WAITS: u64 = 1;

/// A driver, as callbacks. Streams and events are the caller's own values.
///
/// Any thread may call any of them, several at once, and never under a lock of offmap's. Each
/// returns OFFMAP_OK, OFFMAP_ERROR_FAULT if the whole device has failed, or another status if only
/// the call has. Work on a stream completes in the order of submission.
///
/// `memory`, `alloc` and `free` are required, and one way to learn of completion: either the five
/// event functions, or `notify` and `stream_join`. A call that needs any other function fails with
/// OFFMAP_ERROR_UNAVAILABLE if that is null.
#[repr(C)]
pub struct offmap_backend {
    /// sizeof(offmap_backend).
    pub size: usize,
    /// A short name for errors and reports, or null.
    pub name: *const c_char,
    /// The first argument of every function. It stays valid until fini, and every call that
    /// overlapped fini, has returned; for ever if fini abandoned work or found a fault.
    pub user: *mut c_void,
    /// 0 or OFFMAP_BACKEND_FREE_WAITS.
    pub flags: u64,
    /// The operations that a stream holds before the driver blocks, or 0. offmap waits before that
    /// point, in steps of 128 operations, in a way that fini can interrupt.
    pub queue_depth: u64,

    /// Gives the size of the device's memory and the bytes that are free.
    pub memory: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            total: *mut u64,
            available: *mut u64,
        ) -> offmap_status,
    >,
    /// Allocates a segment aligned to OFFMAP_ALIGNMENT, or returns OFFMAP_ERROR_OUT_OF_MEMORY.
    pub alloc: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            bytes: u64,
            address: *mut offmap_address,
        ) -> offmap_status,
    >,
    /// Frees a whole segment that no work uses.
    pub free: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            address: offmap_address,
            bytes: u64,
        ) -> offmap_status,
    >,
    /// Allocates host memory for staging copies. If both of these are null, the heap is used.
    pub host_alloc: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            bytes: usize,
            memory: *mut *mut c_void,
        ) -> offmap_status,
    >,
    /// Frees memory from `host_alloc`.
    pub host_free: Option<
        unsafe extern "C" fn(user: *mut c_void, memory: *mut c_void, bytes: usize) -> offmap_status,
    >,

    /// Creates a stream. `flags` are those of offmap_stream_create.
    pub stream_create: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            flags: u32,
            stream: *mut *mut c_void,
        ) -> offmap_status,
    >,
    /// Destroys an idle stream from `stream_create`. The two come together.
    pub stream_destroy:
        Option<unsafe extern "C" fn(user: *mut c_void, stream: *mut c_void) -> offmap_status>,
    /// Says, without blocking, whether all the stream's work has completed and its notifications
    /// have returned. If this is null, a poll may have to be repeated before it finds that out, and
    /// offmap_stream_poll may wait: see there.
    pub stream_idle: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            idle: *mut bool,
        ) -> offmap_status,
    >,

    /// Creates an event.
    pub event_create:
        Option<unsafe extern "C" fn(user: *mut c_void, event: *mut *mut c_void) -> offmap_status>,
    /// Destroys an event.
    pub event_destroy:
        Option<unsafe extern "C" fn(user: *mut c_void, event: *mut c_void) -> offmap_status>,
    /// Points the event at the work submitted to the stream so far.
    pub event_record: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            event: *mut c_void,
            stream: *mut c_void,
        ) -> offmap_status,
    >,
    /// Says, without blocking, whether that work has completed. Any failure counts as a fault.
    pub event_done: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            event: *mut c_void,
            done: *mut bool,
        ) -> offmap_status,
    >,
    /// Makes later work on the stream wait for the event.
    pub stream_wait: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            event: *mut c_void,
        ) -> offmap_status,
    >,

    /// Has `done(token)` called once, on any thread, when the work submitted to the stream so far
    /// has completed. `done` never blocks and is safe in a driver callback, even after fini. If the
    /// work fails, call offmap_device_note_fault first. If `notify` fails, do not call `done`.
    pub notify: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            done: offmap_callback,
            token: *mut c_void,
        ) -> offmap_status,
    >,
    /// Makes later work on the stream wait for the work submitted to `other` so far. As `other`
    /// may have been closed by then, an adopted stream stays valid until fini has returned.
    pub stream_join: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            other: *mut c_void,
        ) -> offmap_status,
    >,

    /// Submits a copy from staging memory, which stays valid until the copy completes.
    pub upload: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            to: offmap_address,
            from: *const c_void,
            bytes: usize,
        ) -> offmap_status,
    >,
    /// Submits a copy to staging memory, which stays valid until the copy completes.
    pub download: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            to: *mut c_void,
            from: offmap_address,
            bytes: usize,
        ) -> offmap_status,
    >,
    /// Submits a copy between two ranges of the device that do not overlap.
    pub copy: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            to: offmap_address,
            from: offmap_address,
            bytes: usize,
        ) -> offmap_status,
    >,
    /// Submits the setting of `bytes` bytes to `value`.
    pub fill: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            stream: *mut c_void,
            to: offmap_address,
            value: u8,
            bytes: usize,
        ) -> offmap_status,
    >,

    /// The driver's words for the failure that this thread has just returned. offmap copies them.
    /// It may be null, or return null.
    pub error_text: Option<unsafe extern "C" fn(user: *mut c_void) -> *const c_char>,
}

// SAFETY: it is `repr(C)`, starts with its size and holds only integers and nullable pointers.
unsafe_sized_struct!(offmap_backend, 200);
