//! The operations that a stream carries out.

use std::cell::Cell;
use std::ffi::c_void;

use crate::code::Code;
use crate::handle::Handle;
use crate::rules::Rule;
use crate::settings::SETTINGS;

thread_local! {
    /// Whether this thread is running a stream callback or a host function.
    pub static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub type StreamCallback = unsafe extern "C" fn(Handle, Code, *mut c_void);
pub type HostFunction = unsafe extern "C" fn(*mut c_void);

/// As many integer parameters as the host passes in registers.
pub type Parameters = [usize; 6];

pub enum Work {
    Copy(Transfer),
    Fill {
        start: usize,
        bytes: usize,
        pattern: [u8; 4],
    },
    Kernel {
        host_code: Option<usize>,
        parameters: Parameters,
    },
    Callback {
        function: StreamCallback,
        stream: Handle,
        data: usize,
    },
    Host {
        function: HostFunction,
        data: usize,
    },
}

/// One side of a copy of up to three dimensions.
#[derive(Clone, Copy)]
pub struct Side {
    pub start: usize,
    pub row_pitch: usize,
    pub plane_pitch: usize,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub width: usize,
    pub rows: usize,
    pub planes: usize,
}

impl Extent {
    pub fn bytes(self) -> usize {
        self.width
            .saturating_mul(self.rows)
            .saturating_mul(self.planes)
    }

    /// The distance from the first byte of `side` to just past its last.
    pub fn span(self, side: Side) -> usize {
        (self.planes - 1) * side.plane_pitch + (self.rows - 1) * side.row_pitch + self.width
    }
}

pub struct Transfer {
    pub to: Side,
    pub from: Side,
    pub extent: Extent,
    /// The driver's own copy of a pageable source, which `from` then points to.
    pub staged: Vec<u8>,
    /// How a page-locked source began at submission, if nothing queued could change it.
    pub expected: Vec<u8>,
}

impl Transfer {
    /// Takes a copy of the source, so that the client may reuse it at once.
    ///
    /// # Safety
    /// The source is readable.
    pub unsafe fn stage(&mut self) {
        let Extent { width, rows, .. } = self.extent;
        self.staged = vec![0; self.extent.bytes()];
        let start = self.staged.as_mut_ptr() as usize;
        let packed = Side {
            start,
            row_pitch: width,
            plane_pitch: width * rows,
        };
        // SAFETY: the source is the caller's promise, and `staged` has room for the extent.
        unsafe { copy(packed, self.from, self.extent) };
        self.from = packed;
    }
}

/// # Safety
/// Both sides are valid for the extent.
unsafe fn copy(to: Side, from: Side, extent: Extent) {
    for plane in 0..extent.planes {
        for row in 0..extent.rows {
            let at = |side: Side| side.start + plane * side.plane_pitch + row * side.row_pitch;
            // SAFETY: the row lies within the extent.
            unsafe { std::ptr::copy(at(from) as *const u8, at(to) as *mut u8, extent.width) };
        }
    }
}

/// # Safety
/// `bytes` at `start` are readable.
pub unsafe fn peek(start: usize, bytes: usize) -> Vec<u8> {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start as *const u8, bytes) }.to_vec()
}

impl Work {
    /// Carries the work out. After a `fault`, only stream callbacks still run.
    ///
    /// # Safety
    /// The client has kept alive the memory and the code that it submitted.
    pub unsafe fn run(self, fault: Option<Code>) {
        IN_CALLBACK.set(matches!(self, Self::Callback { .. } | Self::Host { .. }));
        match self {
            Self::Callback {
                function,
                stream,
                data,
            } => {
                // SAFETY: the caller's promise.
                unsafe { function(stream, fault.unwrap_or(0), data as *mut c_void) };
            }
            _ if fault.is_some() => {}
            // SAFETY: the caller's promise.
            Self::Host { function, data } => unsafe { function(data as *mut c_void) },
            Self::Copy(Transfer {
                to,
                from,
                extent,
                ref expected,
                ..
            }) => {
                // SAFETY: `expected` is no longer than the source's first row.
                if unsafe { peek(from.start, expected.len()) } != *expected {
                    Rule::Reuse.broken(format_args!(
                        "page-locked memory at {:#x} was overwritten before its upload ran",
                        from.start
                    ));
                }
                // SAFETY: the caller's promise.
                unsafe { copy(to, from, extent) };
            }
            Self::Fill {
                start,
                bytes,
                pattern,
            } => {
                // SAFETY: the range was in one block at submission.
                let target = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes) };
                for chunk in target.chunks_mut(pattern.len()) {
                    chunk.copy_from_slice(&pattern[..chunk.len()]);
                }
            }
            Self::Kernel {
                host_code,
                parameters: [a, b, c, d, e, f],
            } => {
                if let Some(time) = SETTINGS.kernel_time {
                    std::thread::sleep(time);
                }
                type Code = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize);
                if let Some(address) = host_code {
                    // SAFETY: this is the host's version of the kernel. It takes its parameters in
                    // registers, so it ignores those that it does not declare.
                    unsafe { std::mem::transmute::<usize, Code>(address)(a, b, c, d, e, f) };
                }
            }
        }
        IN_CALLBACK.set(false);
    }
}
