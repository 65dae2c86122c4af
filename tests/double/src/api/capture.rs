//! Beginning and ending a graph capture.

use crate::call::{ContextStack, Out, call, call_uncounted};
use crate::capture::{Capture, RELAXED, THREAD_MODE, this_thread};
use crate::code::{self, Code, require};
use crate::handle::Handle;

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) -> Code {
    mode.map_or(code::INVALID_VALUE, |mode| {
        *mode = THREAD_MODE.replace(*mode);
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(handle: Handle, mode: u32) -> Code {
    call("cuStreamBeginCapture", |call| {
        require(handle > 1 && mode <= RELAXED && !call.captures.on(handle))?;
        let (stream, context) = call.stream(handle)?;
        let capture = Capture {
            stream,
            blocks: (!call.streams[&stream].non_blocking).then_some(context),
            mode,
            thread: this_thread(),
            invalidated: false.into(),
        };
        call.captures.0.push(capture);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(handle: Handle, graph: Out<Handle>) -> Code {
    call("cuStreamEndCapture", |call| {
        let mut ended = call
            .captures
            .0
            .extract_if(.., |capture| capture.stream == handle);
        match ended.next().ok_or(code::INVALID_VALUE)?.invalidated.get() {
            true => Err(code::STREAM_CAPTURE_INVALIDATED),
            false => graph.set(handle),
        }
    })
}

/// Asking about the legacy stream fails while a blocking stream is captured, but does no harm.
#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(handle: Handle, status: Out<u32>) -> Code {
    call_uncounted(|state| {
        let mut blocked = state.captures.0.iter().filter_map(|capture| capture.blocks);
        match handle <= 1 && blocked.any(|context| ContextStack::top() == Some(context)) {
            true => Err(code::STREAM_CAPTURE_IMPLICIT),
            false => status.set(state.captures.on(handle).into()),
        }
    })
}
