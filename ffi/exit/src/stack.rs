//! Which libraries the calling thread's stack passes through.
//!
//! This runs in signal handlers, so it allocates nothing. It avoids `dladdr`, whose lock a thread in
//! `dlclose` holds while it waits for the device.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use crate::glibc;

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    /// The C library and the kernel's own code, which every caller passes through to block.
    System,
    Loader,
    Libgomp,
    Plugin,
    Driver,
    /// The executable, and any library not named above.
    Program,
}

/// The start of each file's name.
const NAMES: [(&str, Library); 12] = [
    ("libc.so", Library::System),
    // These two are apart from libc before glibc 2.34.
    ("libpthread.so", Library::System),
    ("libdl.so", Library::System),
    ("linux-vdso", Library::System),
    ("ld-linux", Library::Loader),
    ("ld64.so", Library::Loader),
    ("libgomp.so", Library::Libgomp),
    ("libgomp-plugin-", Library::Plugin),
    ("liboffmap.so", Library::Plugin),
    ("libcuda.so", Library::Driver),
    ("libamdhip64.so", Library::Driver),
    ("libhsa-runtime", Library::Driver),
];

/// The C library's own `exit`. The program may define another function with that name.
static EXIT: OnceLock<usize> = OnceLock::new();

/// Prepares for [`is_exit`]. It takes the loader's lock.
pub fn find_exit() {
    if let Some(exit) = glibc::find(c"libc.so.6", c"exit") {
        EXIT.get_or_init(|| exit as usize);
    }
}

pub fn is_exit(function: usize) -> bool {
    EXIT.get() == Some(&function)
}

pub fn library_at(address: usize) -> Library {
    type Search = (u64, Library);
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes one object, with its name and its table of segments. `data`
        // is the search below.
        let (object, (address, found), path, segments) = unsafe {
            let object = &*object;
            let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (
                object,
                &mut *data.cast::<Search>(),
                CStr::from_ptr(object.dlpi_name),
                segments,
            )
        };
        let holds = segments.iter().any(|segment| {
            let offset = address.wrapping_sub(object.dlpi_addr.wrapping_add(segment.p_vaddr));
            segment.p_type == libc::PT_LOAD && offset < segment.p_memsz
        });
        let name = path
            .to_bytes()
            .rsplit(|byte| *byte == b'/')
            .next()
            .unwrap_or_default();
        let known = NAMES
            .iter()
            .find(|(start, _)| name.starts_with(start.as_bytes()));
        if let Some((_, library)) = known.filter(|_| holds) {
            *found = *library;
        }
        holds.into()
    }
    let mut search: Search = (address as u64, Library::Program);
    // SAFETY: `visit` expects a `Search`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

/// Gives the address of each function on the stack, innermost first, and whether a signal
/// interrupted it.
pub fn for_each_function(mut action: &mut dyn FnMut(usize, bool)) {
    type Visit = unsafe extern "C" fn(frame: *mut c_void, data: *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, data: *mut c_void) -> c_int;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
        fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
    }
    unsafe extern "C" fn visit(frame: *mut c_void, action: *mut c_void) -> c_int {
        let mut was_interrupted = 0;
        // SAFETY: the unwinder gives a live frame, and the closure that it was given.
        unsafe {
            _Unwind_GetIPInfo(frame, &mut was_interrupted);
            let action = &mut *action.cast::<&mut dyn FnMut(usize, bool)>();
            action(_Unwind_GetRegionStart(frame), was_interrupted != 0);
        }
        0
    }
    // SAFETY: `visit` expects this closure, which outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut action).cast()) };
}

/// The stack outside the exit handler or signal handler that is running.
#[derive(Default)]
pub struct Stack {
    /// The innermost caller of the C library.
    pub innermost: Option<Library>,
    /// Only the C library's frames lie inside the innermost call of `exit`.
    pub is_directly_in_exit: bool,
    /// How many frames that library has before the next library's.
    pub innermost_frames: usize,
    pub program_frames: usize,
    pub has_libgomp: bool,
    pub has_plugin: bool,
}

impl Stack {
    pub fn of_this_thread() -> Self {
        let (mut stack, mut is_outside, mut is_innermost) = (Self::default(), false, true);
        for_each_function(&mut |function, was_interrupted| {
            let library = library_at(function);
            // On aarch64 a signal handler has no caller in the C library.
            is_outside |= was_interrupted || library == Library::System;
            stack.is_directly_in_exit |= is_exit(function) && stack.innermost.is_none();
            if is_outside && library != Library::System {
                is_innermost &= *stack.innermost.get_or_insert(library) == library;
                stack.innermost_frames += usize::from(is_innermost);
                stack.program_frames += usize::from(library == Library::Program);
                stack.has_libgomp |= library == Library::Libgomp;
                stack.has_plugin |= library == Library::Plugin;
            }
        });
        stack
    }
}
