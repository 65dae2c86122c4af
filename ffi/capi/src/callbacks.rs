//! The [`Backend`] over a table of C functions. It makes events for a driver that has none.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use offmap::backend::{ALIGNMENT, Backend, DevicePtr, RawEvent, RawStream};
use offmap::{Device, Error, Result};

use crate::abi::{SizedStruct, check_flags, read_text, required};
use crate::backend::{OFFMAP_BACKEND_FREE_WAITS, offmap_backend};
use crate::config::offmap_config;
use crate::device::{offmap_device, open};
use crate::status::{
    Failure, OFFMAP_ERROR_FAULT, OFFMAP_ERROR_OUT_OF_MEMORY, OFFMAP_OK, Outcome, offmap_status,
    words,
};

/// Opens a device over the caller's back end. The struct and its name are copied. `config` may be
/// null.
///
/// Blocks: in the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn offmap_device_open_backend(
    backend: *const offmap_backend,
    config: *const offmap_config,
    device: Option<&mut MaybeUninit<offmap_device>>,
) -> offmap_status {
    let make = |config| {
        // SAFETY: the caller passes a sized struct whose functions behave as described.
        let backend =
            unsafe { Callbacks::new(required(SizedStruct::at(backend)?, "backend")?.read()?) };
        Ok(Device::new(backend?, config)?)
    };
    // SAFETY: the caller passes a sized struct.
    unsafe { open(config, device, make) }
}

struct Callbacks {
    table: offmap_backend,
    name: String,
    /// Calls of `stream_join` in progress. No stream is destroyed under one.
    joins: AtomicUsize,
}

// SAFETY: the header says that any thread may call the table's functions, several at once.
unsafe impl Send for Callbacks {}
// SAFETY: as above.
unsafe impl Sync for Callbacks {}

/// An event made from `notify`. Each notification that has not arrived holds a reference to it.
#[derive(Default)]
struct Counted {
    outstanding: AtomicU64,
    /// The stream of its latest record.
    stream: AtomicUsize,
}

/// # Safety
///
/// `token` is a reference from `Arc::<Counted>::into_raw`, which this consumes.
unsafe extern "C" fn arrive(token: *mut c_void) {
    // SAFETY: by this function's contract.
    let event = unsafe { Arc::from_raw(token.cast::<Counted>()) };
    event.outstanding.fetch_sub(1, SeqCst);
}

/// # Safety
///
/// `event` came from `create_event` of a back end with `notify`, and is not destroyed during `'a`.
unsafe fn counted<'a>(event: RawEvent) -> &'a Counted {
    // SAFETY: by this function's contract.
    unsafe { &*(event.0 as *const Counted) }
}

/// Calls a function of the table, which may be missing.
macro_rules! call {
    ($backend:ident.$name:ident($($argument:expr),*)) => {
        match $backend.table.$name {
            Some(function) => {
                $backend.check(stringify!($name), function($backend.table.user, $($argument),*))
            }
            None => Err($backend.missing(stringify!($name))),
        }
    };
}

impl Callbacks {
    /// # Safety
    ///
    /// The table's name is null or a C string, and its functions behave as the header describes.
    pub unsafe fn new(table: offmap_backend) -> Outcome<Self> {
        check_flags(u32::try_from(table.flags).unwrap_or(u32::MAX), 1)?;
        let events = [
            table.event_create.is_some(),
            table.event_destroy.is_some(),
            table.event_record.is_some(),
            table.event_done.is_some(),
            table.stream_wait.is_some(),
        ];
        let notices = [table.notify.is_some(), table.stream_join.is_some()];
        let rules = [
            (
                table.memory.is_some() && table.alloc.is_some() && table.free.is_some(),
                "`memory`, `alloc` and `free`",
            ),
            (
                events == [!notices[0]; 5] && notices[0] == notices[1],
                "either all five event functions, or `notify` and `stream_join`",
            ),
            (
                table.stream_create.is_some() == table.stream_destroy.is_some(),
                "both `stream_create` and `stream_destroy`, or neither",
            ),
            (
                table.host_alloc.is_some() == table.host_free.is_some(),
                "both `host_alloc` and `host_free`, or neither",
            ),
        ];
        if let Some((_, needs)) = rules.iter().find(|(holds, _)| !holds) {
            return Err(Failure::argument(format!("a back end needs {needs}")));
        }
        // SAFETY: by this function's contract.
        let name = unsafe { read_text(table.name) }.map_or_else(|| "custom".into(), String::from);
        let joins = AtomicUsize::new(0);
        Ok(Self { table, name, joins })
    }

    fn check(&self, call: &'static str, status: offmap_status) -> Result<()> {
        if status == OFFMAP_OK {
            return Ok(());
        }
        // SAFETY: the function returns null or a C string.
        let own = (self.table.error_text).and_then(|f| unsafe { read_text(f(self.table.user)) });
        let text = own.unwrap_or_else(|| words(status).to_string_lossy());
        Err(match status {
            OFFMAP_ERROR_FAULT => Error::fault(status, text),
            _ => Error::driver(call, status, text),
        })
    }

    fn missing(&self, function: &str) -> Error {
        Error::Unavailable(format!("the {} back end has no `{function}`", self.name))
    }

    fn notifies(&self) -> bool {
        self.table.notify.is_some()
    }

    /// Total and free bytes.
    fn memory(&self) -> Result<(u64, u64)> {
        let (mut total, mut free) = (0, 0);
        // SAFETY: the function writes two integers.
        unsafe { call!(self.memory(&mut total, &mut free)) }?;
        Ok((total, free))
    }
}

// SAFETY: the header asks the caller for the trait's guarantees. A counted event reads as done only
// when every notification asked for has arrived.
unsafe impl Backend for Callbacks {
    fn name(&self) -> &str {
        &self.name
    }

    fn total_memory(&self) -> Result<u64> {
        Ok(self.memory()?.0)
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(self.memory()?.1)
    }

    fn alloc(&self, bytes: u64) -> Result<Option<DevicePtr>> {
        let mut address = 0;
        // SAFETY: the function writes one address.
        match unsafe { call!(self.alloc(bytes, &mut address)) } {
            Err(Error::Driver { code, .. }) if code == OFFMAP_ERROR_OUT_OF_MEMORY => Ok(None),
            Ok(()) if !address.is_multiple_of(ALIGNMENT) => {
                // SAFETY: the segment is new, so no work uses it.
                unsafe { self.free(address, bytes) }?;
                let message = format!("{address:#x} is not aligned to {ALIGNMENT} bytes");
                Err(Error::driver("alloc", 0, message))
            }
            result => result.map(|()| Some(address)),
        }
    }

    unsafe fn free(&self, address: DevicePtr, bytes: u64) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.free(address, bytes)) }
    }

    fn free_waits(&self) -> bool {
        self.table.flags & OFFMAP_BACKEND_FREE_WAITS != 0
    }

    fn alloc_staging(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut memory = ptr::null_mut();
        if self.table.host_alloc.is_some() {
            // SAFETY: the function writes one pointer.
            unsafe { call!(self.host_alloc(bytes, &mut memory)) }?;
        } else {
            // SAFETY: `calloc` has no preconditions.
            memory = unsafe { libc::calloc(bytes.max(1), 1) };
        }
        NonNull::new(memory.cast()).ok_or_else(|| Error::driver("host_alloc", 0, "out of memory"))
    }

    unsafe fn free_staging(&self, memory: NonNull<u8>, bytes: usize) -> Result<()> {
        if self.table.host_free.is_some() {
            // SAFETY: by the trait's contract.
            return unsafe { call!(self.host_free(memory.as_ptr().cast(), bytes)) };
        }
        // SAFETY: the memory came from `calloc`.
        unsafe { libc::free(memory.as_ptr().cast()) };
        Ok(())
    }

    fn create_stream(&self, blocking: bool) -> Result<RawStream> {
        let mut stream = ptr::null_mut();
        // SAFETY: the function writes one pointer.
        unsafe { call!(self.stream_create(blocking.into(), &mut stream)) }?;
        Ok(RawStream(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        // The stream's notifications have all arrived, so only a join that has already started can
        // still name it.
        while self.joins.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        // SAFETY: by the trait's contract.
        unsafe { call!(self.stream_destroy(stream.0 as _)) }
    }

    fn queue_depth(&self) -> Option<usize> {
        (self.table.queue_depth != 0).then_some(self.table.queue_depth as usize)
    }

    unsafe fn stream_idle(&self, stream: RawStream) -> Result<Option<bool>> {
        let mut idle = false;
        if self.table.stream_idle.is_some() {
            // SAFETY: by the trait's contract.
            unsafe { call!(self.stream_idle(stream.0 as _, &mut idle)) }?;
        }
        Ok(self.table.stream_idle.map(|_| idle))
    }

    unsafe fn stream_wait(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        if !self.notifies() {
            // SAFETY: by the trait's contract.
            return unsafe { call!(self.stream_wait(stream.0 as _, event.0 as _)) };
        }
        self.joins.fetch_add(1, SeqCst);
        // SAFETY: by the trait's contract.
        let event = unsafe { counted(event) };
        let joined = match event.outstanding.load(SeqCst) {
            0 => Ok(()),
            // SAFETY: the other stream has work, so it has not been destroyed, and `joins` holds
            // that off.
            _ => unsafe { call!(self.stream_join(stream.0 as _, event.stream.load(SeqCst) as _)) },
        };
        self.joins.fetch_sub(1, SeqCst);
        joined
    }

    fn create_event(&self) -> Result<RawEvent> {
        if self.notifies() {
            return Ok(RawEvent(Arc::into_raw(Arc::<Counted>::default()) as usize));
        }
        let mut event = ptr::null_mut();
        // SAFETY: the function writes one pointer.
        unsafe { call!(self.event_create(&mut event)) }?;
        Ok(RawEvent(event as usize))
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        if !self.notifies() {
            // SAFETY: by the trait's contract.
            return unsafe { call!(self.event_destroy(event.0 as _)) };
        }
        // SAFETY: this is the reference that `create_event` made.
        drop(unsafe { Arc::from_raw(event.0 as *const Counted) });
        Ok(())
    }

    unsafe fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        if !self.notifies() {
            // SAFETY: by the trait's contract.
            return unsafe { call!(self.event_record(event.0 as _, stream.0 as _)) };
        }
        let token = event.0 as *mut c_void;
        // SAFETY: the event is live, and `arrive` consumes the new reference exactly once: through
        // the back end, or here if that refuses.
        unsafe {
            Arc::increment_strong_count(token.cast::<Counted>());
            counted(event).stream.store(stream.0, SeqCst);
            counted(event).outstanding.fetch_add(1, SeqCst);
            call!(self.notify(stream.0 as _, Some(arrive), token)).inspect_err(|_| arrive(token))
        }
    }

    unsafe fn event_done(&self, event: RawEvent) -> Result<bool> {
        if self.notifies() {
            // SAFETY: by the trait's contract.
            return Ok(unsafe { counted(event) }.outstanding.load(SeqCst) == 0);
        }
        let mut done = false;
        // SAFETY: by the trait's contract.
        match unsafe { call!(self.event_done(event.0 as _, &mut done)) } {
            // The header promises that any failure of this function is a fault.
            Err(Error::Driver { code, message, .. }) => Err(Error::fault(code, message)),
            result => result.map(|()| done),
        }
    }

    unsafe fn upload(&self, on: RawStream, to: u64, from: *const u8, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.upload(on.0 as _, to, from.cast(), len)) }
    }

    unsafe fn download(&self, on: RawStream, to: *mut u8, from: u64, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.download(on.0 as _, to.cast(), from, len)) }
    }

    unsafe fn copy(&self, on: RawStream, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.copy(on.0 as _, to, from, len)) }
    }

    unsafe fn fill(&self, on: RawStream, to: u64, value: u8, len: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { call!(self.fill(on.0 as _, to, value, len)) }
    }
}
