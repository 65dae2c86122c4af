//! Events of the OpenACC profiling interface, which a plugin has to emit itself.

use std::ffi::{CStr, c_int};
use std::mem::offset_of;

use static_assertions::const_assert_eq;

use super::geometry::Dims;

const ALLOC: c_int = 8;
const FREE: c_int = 9;
const LAUNCH_START: c_int = 18;
const LAUNCH_END: c_int = 19;
const API_CUDA: c_int = 1;

/// The start of libgomp's record of an OpenACC thread. Both structures begin with an `int`.
#[repr(C)]
struct Thread {
    _private: [usize; 4],
    prof_info: *mut c_int,
    api_info: *mut c_int,
}

/// `acc_data_event_info` or `acc_launch_event_info`.
#[derive(Default)]
#[repr(C)]
struct Event {
    kind: c_int,
    valid_bytes: c_int,
    parent_construct: c_int,
    implicit: c_int,
    /// A pointer of the tool's.
    tool_info: usize,
    details: [usize; 4],
}

const_assert_eq!(offset_of!(Thread, prof_info), 32);
const_assert_eq!(size_of::<Event>(), 56);

impl Event {
    fn new(details: [usize; 4]) -> Self {
        Self {
            valid_bytes: size_of::<Self>() as c_int,
            implicit: 1,
            details,
            ..Self::default()
        }
    }

    fn emit(&mut self, kind: c_int) {
        let libgomp = super::libgomp::get();
        let thread = (libgomp.goacc_thread)().cast::<Thread>();
        // SAFETY: the record is this thread's own, and while `prof_info` is set both pointers lead
        // to the stack frame of the construct that called the plugin.
        unsafe {
            if thread.is_null() || (*thread).prof_info.is_null() {
                return;
            }
            let (prof_info, api_info) = ((*thread).prof_info, (*thread).api_info);
            (self.kind, *prof_info, *api_info) = (kind, kind, API_CUDA);
            (libgomp.profiling_dispatch)(prof_info, std::ptr::from_mut(self).cast(), api_info);
        }
    }
}

pub fn allocated(address: u64, bytes: usize) {
    Event::new([0, bytes, 0, address as usize]).emit(ALLOC);
}

pub fn freed(address: u64) {
    Event::new([0, usize::MAX, 0, address as usize]).emit(FREE);
}

/// Brackets a launch. Both events share one record, since tools keep state in it.
pub fn launching<T, E>(
    name: &CStr,
    dims: Dims,
    launch: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let [gangs, workers, vector] = [dims.gangs, dims.workers, dims.vector].map(|n| n as usize);
    let mut event = Event::new([name.as_ptr() as usize, gangs, workers, vector]);
    event.emit(LAUNCH_START);
    launch().inspect(|_| event.emit(LAUNCH_END))
}
