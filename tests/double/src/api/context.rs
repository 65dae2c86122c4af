//! Contexts, primary and otherwise, and each thread's stack of them.

use std::ffi::c_int;

use super::device::exists;
use crate::call::{Call, ContextStack, Out, call, call_uncounted};
use crate::code::{self, Code, Result, require};
use crate::handle::Handle;
use crate::rules::Rule;
use crate::state::{PROGRESS, Primary};

/// Waits for the context's work, then drops all that it owns.
fn destroy(call: &mut Call, context: Handle) {
    let idle = call.wait_until_idle(context).is_ok();
    let blocks = call.memory.iter().filter(|block| block.context == context);
    for start in blocks.map(|block| block.start).collect::<Vec<_>>() {
        if idle {
            call.memory.release(start);
        } else {
            call.memory.forget(start);
        }
    }
    let streams = call
        .streams
        .iter()
        .filter(|(_, stream)| stream.context == context);
    for stream in streams.map(|(&handle, _)| handle).collect::<Vec<_>>() {
        call.remove_stream(stream);
    }
    call.events.retain(|_, event| event.context != context);
    call.modules.retain(|_, module| module.context != context);
    call.contexts.remove(&context);
    PROGRESS.notify_all();
}

fn known(call: &Call, context: Handle) -> Result {
    if call.contexts.contains_key(&context) || call.is_primary(context) {
        return Ok(());
    }
    let detail = format_args!("{} on {context:#x}, which is not a live context", call.name);
    Err(Rule::Context.refuse(code::INVALID_CONTEXT, detail))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(out: Out<Handle>, device: c_int) -> Code {
    call("cuDevicePrimaryCtxRetain", |call| {
        exists(device)?;
        let fresh = Primary {
            context: call.new_handle(),
            references: 0,
        };
        let primary = call.primaries.entry(device).or_insert(fresh);
        let context = primary.context;
        out.set(context)?;
        primary.references += 1;
        if !call.contexts.contains_key(&context) {
            call.create_context(context, device);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Code {
    call("cuDevicePrimaryCtxRelease", |call| {
        exists(device)?;
        let Some(primary) = call.primaries.get_mut(&device).filter(|p| p.references > 0) else {
            let detail = format_args!("the primary context was released more often than retained");
            return Err(Rule::Context.refuse(code::INVALID_CONTEXT, detail));
        };
        primary.references -= 1;
        if let Primary {
            references: 0,
            context,
        } = *primary
        {
            destroy(call, context);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease(device: c_int) -> Code {
    cuDevicePrimaryCtxRelease_v2(device)
}

/// What `cudaDeviceReset` does. The context keeps its handle and its references.
#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: c_int) -> Code {
    call("cuDevicePrimaryCtxReset", |call| {
        exists(device)?;
        let primary = call.primaries.get(&device).map(|primary| primary.context);
        if let Some(context) = primary.filter(|context| call.contexts.contains_key(context)) {
            destroy(call, context);
        }
        Ok(())
    })
}

/// The number differs each time that a primary context is made again.
#[unsafe(no_mangle)]
extern "C" fn cuCtxGetId(context: Handle, out: Out<u64>) -> Code {
    call_uncounted(|state| {
        let context = state.contexts.get(&context);
        out.set(context.ok_or(code::CONTEXT_IS_DESTROYED)?.legacy as u64)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxRecordEvent(context: Handle, event: Handle) -> Code {
    call("cuCtxRecordEvent", |call| {
        known(call, context)?;
        call.same_context(
            "an event",
            super::event::find(call, event)?.context,
            context,
        )?;
        let after = call.everything(context);
        call.events
            .entry(event)
            .and_modify(|event| event.after = after);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(
    device: c_int,
    flags: Out<u32>,
    active: Out<c_int>,
) -> Code {
    call("cuDevicePrimaryCtxGetState", |call| {
        exists(device)?;
        flags.set(0)?;
        active.set(
            call.primaries
                .get(&device)
                .is_some_and(|p| p.references > 0)
                .into(),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxSetFlags_v2(device: c_int, _flags: u32) -> Code {
    call("cuDevicePrimaryCtxSetFlags", |_| exists(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(out: Out<Handle>, _flags: u32, device: c_int) -> Code {
    call("cuCtxCreate", |call| {
        exists(device)?;
        let context = call.new_handle();
        out.set(context)?;
        call.create_context(context, device);
        ContextStack::push(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Handle) -> Code {
    call("cuCtxDestroy", |call| {
        known(call, context)?;
        if call.is_primary(context) {
            let detail = format_args!("cuCtxDestroy of a primary context");
            return Err(Rule::Context.refuse(code::INVALID_CONTEXT, detail));
        }
        destroy(call, context);
        if ContextStack::top() == Some(context) {
            ContextStack::pop();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(out: Out<Handle>) -> Code {
    call("cuCtxGetCurrent", |_| {
        out.set(ContextStack::top().unwrap_or(0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Code {
    call("cuCtxSetCurrent", |call| {
        if context != 0 {
            known(call, context)?;
        }
        ContextStack::pop();
        if context != 0 {
            ContextStack::push(context);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Code {
    call("cuCtxPushCurrent", |call| {
        known(call, context).map(|()| ContextStack::push(context))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(out: Out<Handle>) -> Code {
    call("cuCtxPopCurrent", |_| {
        out.set_if_wanted(ContextStack::pop().ok_or(code::INVALID_CONTEXT)?);
        Ok(())
    })
}

/// Clients use this to ask whether there is a current context, so having none breaks no rule.
#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(out: Out<c_int>) -> Code {
    call("cuCtxGetDevice", |call| {
        let current = ContextStack::top().ok_or(code::INVALID_CONTEXT)?;
        out.set(
            call.contexts
                .get(&current)
                .ok_or(code::CONTEXT_IS_DESTROYED)?
                .device,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Code {
    call("cuCtxSynchronize", |call| {
        call.wait_until_idle(call.context()?)
    })
}

/// `CU_LIMIT_STACK_SIZE`, the `printf` buffer, the heap, and the rest of `CUlimit`.
const DEFAULT_LIMITS: [usize; 7] = [1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0];

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetLimit(limit: u32, value: usize) -> Code {
    call("cuCtxSetLimit", |call| {
        let current = call.context()?;
        require((limit as usize) < DEFAULT_LIMITS.len())?;
        call.contexts
            .entry(current)
            .and_modify(|context| _ = context.limits.insert(limit, value));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetLimit(out: Out<usize>, limit: u32) -> Code {
    call("cuCtxGetLimit", |call| {
        let chosen = call.contexts[&call.context()?].limits.get(&limit);
        out.set(
            *chosen
                .or(DEFAULT_LIMITS.get(limit as usize))
                .ok_or(code::INVALID_VALUE)?,
        )
    })
}
