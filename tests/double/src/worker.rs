//! The thread behind a stream.

use std::ffi::c_void;
use std::sync::{Arc, Condvar};
use std::time::Instant;

use crate::code::Code;
use crate::fault;
use crate::handle::Handle;
use crate::state::{Locked, Operation, PROGRESS, State};
use crate::stop::stop;
use crate::work::Work;

/// Starts a thread for the stream, and returns what wakes it.
///
/// A thread of `std` takes the loader's lock as it starts, which deadlocks with a client that waits
/// for the stream inside `dlclose`. So this is a bare POSIX thread.
pub fn start(stream: Handle) -> Arc<Condvar> {
    extern "C" fn enter(argument: *mut c_void) -> *mut c_void {
        // SAFETY: `start` made this box for this thread alone.
        let (stream, wake) = *unsafe { Box::from_raw(argument.cast::<(Handle, Arc<Condvar>)>()) };
        // SAFETY: the name is a C string. The real driver's threads have names like this.
        unsafe { libc::pthread_setname_np(libc::pthread_self(), c"cuda00000000000".as_ptr()) };
        serve(stream, &wake);
        std::ptr::null_mut()
    }
    let wake = Arc::new(Condvar::new());
    let argument = Box::into_raw(Box::new((stream, Arc::clone(&wake))));
    let mut thread = 0;
    // SAFETY: `enter` takes over the box, and only a thread that was created is detached.
    let started = unsafe {
        libc::pthread_create(&mut thread, std::ptr::null(), enter, argument.cast()) == 0
            && libc::pthread_detach(thread) == 0
    };
    if !started {
        stop(format_args!("cannot start a stream's thread"));
    }
    wake
}

fn serve(handle: Handle, wake: &Condvar) {
    let mut state = Locked::new();
    while let Some(stream) = state.streams.get(&handle) {
        let fault = state.sticky(stream.context);
        if stream.queue.is_empty() {
            state.wait(wake);
        } else if let Some(Operation { after, work }) = take_ready(&mut state, handle, fault) {
            if fault.is_none() && matches!(work, Work::Callback { .. } | Work::Host { .. }) {
                state.see(&after);
            }
            let kernel = matches!(work, Work::Kernel { .. }).then_some((handle, give_up as _));
            // SAFETY: CUDA requires the client to keep alive what it has submitted.
            state.unlocked(|| fault::guard(kernel, || unsafe { work.run(fault) }));
            complete(&mut state, handle);
        } else {
            state.wait(&PROGRESS);
        }
    }
}

fn take_ready(state: &mut State, handle: Handle, fault: Option<Code>) -> Option<Operation> {
    let stream = state.streams.get(&handle)?;
    let device = state.contexts.get(&stream.context)?.device;
    let held = stream
        .permits
        .map_or(state.held_devices.contains(&device), |left| left == 0);
    if fault.is_none() && (held || !state.reached(&stream.queue.front()?.after)) {
        return None;
    }
    let stream = state.streams.get_mut(&handle)?;
    let operation = stream.queue.pop_front()?;
    stream.permits = stream.permits.map(|left| left.saturating_sub(1));
    stream.copying = matches!(operation.work, Work::Copy(_));
    Some(operation)
}

fn complete(state: &mut State, handle: Handle) {
    if let Some(stream) = state.streams.get_mut(&handle) {
        stream.completed += 1;
        stream.copying = false;
    }
    stamp_events(state);
    PROGRESS.notify_all();
}

/// Gives the time to the events that have just completed.
pub fn stamp_events(state: &mut State) {
    for handle in std::mem::take(&mut state.timing) {
        let reached = state
            .events
            .get(&handle)
            .map(|event| state.reached(&event.after));
        match state.events.get_mut(&handle) {
            Some(event) if reached == Some(true) => event.time = Some(Instant::now()),
            Some(_) => state.timing.push(handle),
            None => {}
        }
    }
}

/// Ends the kernel that this thread was running, and hands the stream to a new thread.
fn give_up(handle: Handle, code: Code) {
    let mut state = Locked::new();
    let Some(stream) = state.streams.get_mut(&handle) else {
        return;
    };
    stream.wake = Some(start(handle));
    let context = stream.context;
    state.fault(context, code);
    complete(&mut state, handle);
}
