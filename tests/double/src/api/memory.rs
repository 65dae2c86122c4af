//! Allocation, and questions about pointers.

use std::ffi::c_void;

use crate::call::{Call, Out, call};
use crate::code::{self, Code, Result, require};
use crate::memory::{Block, Kind};
use crate::rules::Rule;
use crate::settings::SETTINGS;

fn new_block(call: &Call, bytes: usize, kind: Kind) -> Result<Block> {
    let context = call.context()?;
    require(bytes > 0)?;
    Ok(Block {
        start: 0,
        bytes,
        kind,
        context,
        device: call.contexts[&context].device,
    })
}

fn allocate(call: &mut Call, out: Out<usize>, bytes: usize, kind: Kind) -> Result {
    let block = new_block(call, bytes, kind)?;
    let start = call.memory.allocate(block)?;
    out.set(start).inspect_err(|_| call.memory.release(start))
}

/// Frees a block once its device is idle.
fn free(call: &mut Call, start: usize, kinds: &[Kind]) -> Result {
    call.context()?;
    if start == 0 {
        return Ok(());
    }
    let found = call.memory.holding(start, 1);
    let Some(block) = found.filter(|block| block.start == start && kinds.contains(&block.kind))
    else {
        let detail = format_args!(
            "{} of {start:#x}, which is not the start of a block",
            call.name
        );
        return Err(Rule::Free.refuse(code::INVALID_VALUE, detail));
    };
    call.check_free(call.name, &block.range());
    call.wait_until_idle(block.context)?;
    call.memory.release(start);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(out: Out<usize>, bytes: usize) -> Code {
    call("cuMemAlloc", |call| {
        allocate(call, out, bytes, Kind::Device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(out: Out<usize>, bytes: usize, flags: u32) -> Code {
    call("cuMemAllocManaged", |call| {
        require(matches!(flags, 1 | 2))?;
        allocate(call, out, bytes, Kind::Managed)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(start: usize) -> Code {
    call("cuMemFree", |call| {
        free(call, start, &[Kind::Device, Kind::Managed])
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(out: Out<usize>, bytes: usize, flags: u32) -> Code {
    call("cuMemHostAlloc", |call| {
        require(flags < 8)?;
        allocate(call, out, bytes, Kind::Pinned)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(out: Out<usize>, bytes: usize) -> Code {
    call("cuMemAllocHost", |call| {
        allocate(call, out, bytes, Kind::Pinned)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(start: usize) -> Code {
    call("cuMemFreeHost", |call| free(call, start, &[Kind::Pinned]))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostRegister_v2(start: usize, bytes: usize, _flags: u32) -> Code {
    call("cuMemHostRegister", |call| {
        let block = Block {
            start,
            ..new_block(call, bytes, Kind::Registered)?
        };
        require(start != 0)?;
        if call
            .memory
            .iter()
            .any(|old| old.start < start + bytes && start < old.range().end)
        {
            return Err(code::HOST_MEMORY_ALREADY_REGISTERED);
        }
        call.memory.adopt(block);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(start: usize) -> Code {
    call("cuMemHostUnregister", |call| {
        call.memory
            .holding(start, 1)
            .ok_or(code::HOST_MEMORY_NOT_REGISTERED)?;
        free(call, start, &[Kind::Registered])
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(out: Out<usize>, host: usize, flags: u32) -> Code {
    call("cuMemHostGetDevicePointer", |call| {
        call.context()?;
        require(
            flags == 0
                && call
                    .memory
                    .holding(host, 1)
                    .is_some_and(|block| on_host(&block)),
        )?;
        out.set(host)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Code {
    call("cuMemGetInfo", |call| {
        let device = call.contexts[&call.context()?].device;
        free.set_if_wanted(SETTINGS.capacity - call.memory.used(device));
        total.set_if_wanted(SETTINGS.capacity);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(start: Out<usize>, bytes: Out<usize>, at: usize) -> Code {
    call("cuMemGetAddressRange", |call| {
        call.context()?;
        let block = call.memory.holding(at, 1).ok_or(code::NOT_FOUND)?;
        start.set_if_wanted(block.start);
        bytes.set_if_wanted(block.bytes);
        Ok(())
    })
}

fn on_host(block: &Block) -> bool {
    matches!(block.kind, Kind::Pinned | Kind::Registered)
}

/// Stores a `CUpointer_attribute` of `address`. For an unknown address it is zero, or an invalid
/// device.
///
/// # Safety
/// `out` has room for the attribute's type.
unsafe fn store_attribute(
    out: *mut c_void,
    attribute: u32,
    address: usize,
    block: Option<Block>,
) -> Result {
    let of = |value: &dyn Fn(Block) -> usize| block.map_or(0, value);
    let (value, size) = match attribute {
        1 => (of(&|block| block.context), 8),
        2 => (of(&|block| if on_host(&block) { 1 } else { 2 }), 4), // memory type
        3 => (of(&|_| address), 8),                                 // device pointer
        4 => (
            of(&|b| {
                if on_host(&b) || b.kind == Kind::Managed {
                    address
                } else {
                    0
                }
            }),
            8,
        ),
        8 => (of(&|block| (block.kind == Kind::Managed).into()), 4),
        9 => (block.map_or(-2, |block| block.device) as usize, 4),
        11 => (of(&|block| block.start), 8),
        12 => (of(&|block| block.bytes), 8),
        13 => (of(&|_| 1), 4), // is mapped
        _ => return Err(code::NOT_SUPPORTED),
    };
    require(!out.is_null())?;
    // SAFETY: `size` is that of the attribute's type.
    unsafe {
        if size == 4 {
            out.cast::<u32>().write_unaligned(value as u32);
        } else {
            out.cast::<usize>().write_unaligned(value);
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttribute(out: *mut c_void, attribute: u32, at: usize) -> Code {
    call("cuPointerGetAttribute", |call| {
        let block = call.memory.holding(at, 1).ok_or(code::INVALID_VALUE)?;
        // SAFETY: the client gives room for the attribute.
        unsafe { store_attribute(out, attribute, at, Some(block)) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: *const u32,
    outs: *const *mut c_void,
    at: usize,
) -> Code {
    call("cuPointerGetAttributes", |call| {
        require(!attributes.is_null() && !outs.is_null())?;
        let block = call.memory.holding(at, 1);
        // SAFETY: the client gives `count` attributes, and room for each.
        (0..count as usize).try_for_each(|i| unsafe {
            store_attribute(*outs.add(i), *attributes.add(i), at, block)
        })
    })
}
