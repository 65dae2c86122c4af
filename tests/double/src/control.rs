//! The `double_*` functions, by which a test steers the driver. double.h declares them.

use std::ffi::{CStr, c_char, c_int};

use crate::call::ContextStack;
use crate::code::Code;
use crate::handle::Handle;
use crate::leaks;
use crate::settings::Failure;
use crate::state::{LaunchHook, Locked, PROGRESS, State, Stream};
use crate::stop::stop;

/// # Safety
/// `name` is null or a C string.
unsafe fn optional(name: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
    Some(name.to_string_lossy().into_owned())
}

fn stream(state: &mut State, handle: Handle) -> &mut Stream {
    let legacy = || Some(state.contexts.get(&ContextStack::top()?)?.legacy);
    let found = if handle <= 1 { legacy() } else { Some(handle) };
    found
        .and_then(|handle| state.streams.get_mut(&handle))
        .unwrap_or_else(|| stop(format_args!("no stream {handle:#x} to control")))
}

#[unsafe(no_mangle)]
extern "C" fn double_hold(handle: Handle, hold: c_int) {
    stream(&mut Locked::new(), handle).permits = (hold != 0).then_some(0);
    PROGRESS.notify_all();
}

#[unsafe(no_mangle)]
extern "C" fn double_hold_device(device: c_int, hold: c_int) {
    let mut state = Locked::new();
    state.held_devices.retain(|&held| held != device);
    state.held_devices.extend((hold != 0).then_some(device));
    PROGRESS.notify_all();
}

#[unsafe(no_mangle)]
extern "C" fn double_step(handle: Handle, operations: u64) -> u64 {
    let mut state = Locked::new();
    let stepped = stream(&mut state, handle);
    let steps = operations.min(stepped.queue.len() as u64);
    let goal = stepped.submitted - stepped.queue.len() as u64 + steps;
    stepped.permits = Some(steps);
    PROGRESS.notify_all();
    while stream(&mut state, handle).completed < goal {
        state.wait(&PROGRESS);
    }
    steps
}

#[unsafe(no_mangle)]
extern "C" fn double_pending(handle: Handle) -> u64 {
    let mut state = Locked::new();
    let stream = stream(&mut state, handle);
    stream.submitted - stream.completed
}

#[unsafe(no_mangle)]
extern "C" fn double_on_launch(hook: Option<LaunchHook>, data: usize) {
    Locked::new().launch_hook = hook.map(|hook| (hook, data));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn double_calls(name: *const c_char) -> u64 {
    // SAFETY: double.h asks for null or a C string.
    let name = unsafe { optional(name) };
    let state = Locked::new();
    let counted = state
        .calls
        .iter()
        .filter(|(each, _)| name.as_deref().is_none_or(|n| n == **each));
    counted.map(|(_, count)| count).sum()
}

#[unsafe(no_mangle)]
extern "C" fn double_allocated(device: c_int) -> usize {
    Locked::new().memory.used(device)
}

#[unsafe(no_mangle)]
extern "C" fn double_live(device: c_int) -> usize {
    let state = Locked::new();
    let contexts = state
        .contexts
        .iter()
        .filter(|(_, context)| context.device == device);
    contexts
        .flat_map(|(&handle, _)| leaks::owned(&state, handle))
        .map(|(_, count)| count)
        .sum()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn double_fail(name: *const c_char, nth: u64, code: Code, sticky: c_int) {
    // SAFETY: double.h asks for null or a C string.
    let name = unsafe { optional(name) };
    let failure = Failure {
        name,
        countdown: nth,
        code,
        sticky: sticky != 0,
    };
    Locked::new().failure = (nth > 0).then_some(failure);
}

#[unsafe(no_mangle)]
extern "C" fn double_fault(device: c_int, code: Code) {
    let mut state = Locked::new();
    let contexts = state
        .contexts
        .iter()
        .filter(|(_, context)| context.device == device);
    for context in contexts.map(|(&handle, _)| handle).collect::<Vec<_>>() {
        state.fault(context, code);
    }
}
