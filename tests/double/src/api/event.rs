//! Events. One that was never recorded is complete.

use crate::call::{Call, Out, call};
use crate::clock::Clock;
use crate::code::{self, Code, Result, require};
use crate::handle::Handle;
use crate::state::Event;
use crate::worker;

const DISABLE_TIMING: u32 = 2;

pub fn find(call: &Call, handle: Handle) -> Result<&Event> {
    let event = call
        .events
        .get(&handle)
        .ok_or_else(|| call.bad_handle("event", handle))?;
    call.healthy(event.context).map(|()| event)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(out: Out<Handle>, flags: u32) -> Code {
    call("cuEventCreate", |call| {
        let context = call.context()?;
        require(flags < 8)?;
        let handle = call.new_handle();
        out.set(handle)?;
        let keeps_time = flags & DISABLE_TIMING == 0;
        let event = Event {
            context,
            keeps_time,
            after: Clock::default(),
            time: None,
        };
        call.events.insert(handle, event);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(handle: Handle) -> Code {
    call("cuEventDestroy", |call| {
        call.context()?;
        find(call, handle)?;
        call.events.remove(&handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(handle: Handle, stream: Handle) -> Code {
    call("cuEventRecord", |call| {
        let (stream, context) = call.stream(stream)?;
        call.captures.admit_question(stream)?;
        let &Event {
            context: owner,
            keeps_time,
            ..
        } = find(call, handle)?;
        call.same_context("an event", owner, context)?;
        let after = call.order(stream, &Clock::default());
        call.events.insert(
            handle,
            Event {
                context,
                keeps_time,
                after,
                time: None,
            },
        );
        if keeps_time && !call.timing.contains(&handle) {
            call.timing.push(handle);
        }
        worker::stamp_events(call);
        Ok(())
    })
}

/// cuda.h lists no context error for this call, so it alone needs no current context.
#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(handle: Handle) -> Code {
    call("cuEventQuery", |call| {
        let event = find(call, handle)?;
        call.query(event.context, &event.after.clone())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(handle: Handle) -> Code {
    call("cuEventSynchronize", |call| {
        call.context()?;
        let event = find(call, handle)?;
        call.wait_for(event.context, &event.after.clone())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    call("cuEventElapsedTime", |call| {
        call.context()?;
        let time = |handle| {
            let pending = call.timing.contains(&handle);
            let why_not = if pending {
                code::NOT_READY
            } else {
                code::INVALID_HANDLE
            };
            find(call, handle)?.time.ok_or(why_not)
        };
        let (start, end) = (time(start)?, time(end)?);
        milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    cuEventElapsedTime(milliseconds, start, end)
}
