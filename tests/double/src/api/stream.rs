//! Streams and their callbacks.

use crate::call::{Call, Out, call};
use crate::code::{self, Code, Result, require};
use crate::handle::Handle;
use crate::memory::Use;
use crate::state::Stream;
use crate::work::{HostFunction, StreamCallback, Work};

/// Marks a host function among a stream's uses, although its memory is unknown.
pub const HOST_WORK: &str = "a host function";

const NON_BLOCKING: u32 = 1;

fn create(call: &mut Call, out: Out<Handle>, flags: u32) -> Result {
    let context = call.context()?;
    require(flags <= NON_BLOCKING)?;
    let handle = call.new_handle();
    out.set(handle)?;
    let stream = Stream {
        context,
        non_blocking: flags == NON_BLOCKING,
        ..Stream::default()
    };
    call.streams.insert(handle, stream);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(out: Out<Handle>, flags: u32) -> Code {
    call("cuStreamCreate", |call| create(call, out, flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(out: Out<Handle>, flags: u32, _priority: i32) -> Code {
    call("cuStreamCreateWithPriority", |call| {
        create(call, out, flags)
    })
}

/// Returns at once. The stream's work still runs.
#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(handle: Handle) -> Code {
    call("cuStreamDestroy", |call| {
        if handle <= 1 {
            return Err(call.bad_handle("stream", handle));
        }
        call.stream(handle)?;
        call.streams
            .entry(handle)
            .and_modify(|stream| stream.destroyed = true);
        call.forget_if_finished(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetFlags(handle: Handle, flags: Out<u32>) -> Code {
    call("cuStreamGetFlags", |call| {
        flags.set(call.streams[&call.stream(handle)?.0].non_blocking.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(handle: Handle, context: Out<Handle>) -> Code {
    call("cuStreamGetCtx", |call| context.set(call.stream(handle)?.1))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(handle: Handle) -> Code {
    call("cuStreamQuery", |call| {
        let (stream, context) = call.stream(handle)?;
        call.captures.admit_question(stream)?;
        call.query(context, &call.submitted_to(stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(handle: Handle) -> Code {
    call("cuStreamSynchronize", |call| {
        let (stream, context) = call.stream(handle)?;
        call.captures.admit_question(stream)?;
        call.wait_for(context, &call.submitted_to(stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(handle: Handle, event: Handle, flags: u32) -> Code {
    call("cuStreamWaitEvent", |call| {
        let (stream, _) = call.stream(handle)?;
        require(flags == 0)?;
        let after = super::event::find(call, event)?.after.clone();
        call.order(stream, &after);
        Ok(())
    })
}

fn submit_host_work(call: &mut Call, handle: Handle, work: Work) -> Result {
    let stream = call.own_stream(handle)?;
    call.submit(stream, work, vec![Use::read(HOST_WORK, 0, 0)]);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuStreamAddCallback(
    stream: Handle,
    function: Option<StreamCallback>,
    data: usize,
    flags: u32,
) -> Code {
    call("cuStreamAddCallback", |call| {
        require(flags == 0)?;
        let function = function.ok_or(code::INVALID_VALUE)?;
        submit_host_work(
            call,
            stream,
            Work::Callback {
                function,
                stream,
                data,
            },
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: Option<HostFunction>,
    data: usize,
) -> Code {
    call("cuLaunchHostFunc", |call| {
        let function = function.ok_or(code::INVALID_VALUE)?;
        submit_host_work(call, stream, Work::Host { function, data })
    })
}
