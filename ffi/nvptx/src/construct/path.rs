//! Recognises the calls within libgomp that led to an entry point.
//!
//! libgomp does not say whether an allocation is for a compute construct or a data directive, but
//! its return addresses do. Unwinding finds them once; after that, checking takes a few loads.

use std::ffi::{c_int, c_void};

use crate::gomp;
use crate::loaded::bias_at;

const FRAMES: usize = 6;

/// Where libgomp's return addresses were on this thread's stack, and what they were.
#[derive(Clone, Copy)]
pub struct Path([Option<(usize, usize)>; FRAMES]);

/// Each frame's stack pointer and return address, innermost first.
type Frames = Vec<(usize, usize)>;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        frames: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

unsafe extern "C" fn visit(frame: *mut c_void, frames: *mut c_void) -> c_int {
    let frames = frames.cast::<Frames>();
    // SAFETY: the unwinder passes a frame, and the vector that `capture` gave it.
    unsafe {
        (*frames).push((_Unwind_GetCFA(frame), _Unwind_GetIP(frame)));
        ((*frames).len() >= 32).into()
    }
}

impl Path {
    /// `None` unless every frame up to libgomp's caller is found, with its return address just below
    /// its stack pointer, as on x86-64.
    #[cold]
    pub fn capture() -> Option<Self> {
        let mut frames = Frames::new();
        // SAFETY: `visit` takes the pointer as the vector that it is.
        unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
        let libgomp = bias_at(gomp::get().address())?;
        let in_libgomp = |(_, ip): &&(usize, usize)| bias_at(*ip) == Some(libgomp);
        let mut outwards = frames.iter().skip_while(|frame| !in_libgomp(frame));
        let mut path = Self([None; FRAMES]);
        for slot in &mut path.0 {
            let frame = outwards.next()?;
            if !in_libgomp(&frame) {
                // SAFETY: the frames are this thread's current ones.
                return unsafe { path.is_current() }.then_some(path);
            }
            *slot = Some((frame.0 - size_of::<usize>(), frame.1));
        }
        None
    }

    /// # Safety
    ///
    /// This thread captured the path, at the depth of stack that it has now.
    pub unsafe fn is_current(&self) -> bool {
        // SAFETY: by this function's contract, each place is in a caller's frame.
        let holds = |&(place, ip): &(usize, usize)| unsafe { (place as *const usize).read_volatile() } == ip;
        self.0.iter().flatten().all(holds)
    }
}
