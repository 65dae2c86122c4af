//! Copies and fills, which block when CUDA's "API synchronization behavior" says that they may.

use crate::call::{Call, call};
use crate::clock::Clock;
use crate::code::{self, Code, Result, require};
use crate::handle::Handle;
use crate::memory::{Kind, Use};
use crate::uploads::KEPT_BYTES;
use crate::work::{Extent, Side, Transfer, Work, peek};

/// The largest pageable upload that is staged. A larger one blocks until it is complete.
const STAGING: usize = 1 << 20;
/// How much of a page-locked source is watched for changes.
const WATCHED: usize = 256;

// `CUmemorytype`
const HOST: u32 = 1;
const DEVICE: u32 = 2;
const UNIFIED: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Pageable,
    Pinned,
    Device,
}

fn place(call: &Call, (declared, side): (u32, Side), extent: Extent) -> Result<Place> {
    require(side.start != 0)?;
    let kind = call
        .memory
        .holding(side.start, extent.span(side))
        .map(|block| block.kind);
    let begins_in_block = call
        .memory
        .holding(side.start, 1)
        .is_some_and(|b| b.kind != Kind::Alias);
    match (declared, kind) {
        (HOST, Some(Kind::Alias)) => Ok(Place::Pageable),
        (HOST | UNIFIED, None) if !begins_in_block => Ok(Place::Pageable),
        (HOST, Some(Kind::Managed)) | (_, Some(Kind::Pinned | Kind::Registered)) => {
            Ok(Place::Pinned)
        }
        (DEVICE | UNIFIED, Some(_)) => Ok(Place::Device),
        _ => Err(code::INVALID_VALUE),
    }
}

/// Copies between two sides of a declared memory type. A synchronous call has no `stream`.
///
/// # Safety
/// Pageable sides are valid for the extent.
unsafe fn copy(
    call: &mut Call,
    to: (u32, Side),
    from: (u32, Side),
    extent: Extent,
    stream: Option<Handle>,
) -> Result {
    let synchronous = stream.is_none();
    let (context, stream) = (call.context()?, call.own_stream(stream.unwrap_or(0))?);
    if extent.bytes() == 0 {
        return Ok(());
    }
    let (target, source) = (place(call, to, extent)?, place(call, from, extent)?);
    let (to, from) = (to.1, from.1);
    if to.start == from.start {
        // A variable shared with the host, which may be read-only.
        let after = call.order(stream, &Clock::default());
        return call.wait_for(context, &after);
    }
    let staged = source == Place::Pageable && target == Place::Device && extent.bytes() <= STAGING;
    let blocks = match (source, target) {
        (Place::Device, Place::Device) => false,
        (Place::Pinned, Place::Device) | (Place::Device, Place::Pinned) => synchronous,
        _ => !staged,
    };
    if staged && synchronous {
        let after = call.order(stream, &Clock::default());
        call.wait_for(context, &after)?;
        call.context()?;
    }

    let mut transfer = Transfer {
        to,
        from,
        extent,
        staged: Vec::new(),
        expected: Vec::new(),
    };
    (call.memory.uploads).forget(to.start..to.start + extent.span(to));
    let settled = source == Place::Pageable || !may_change(call, from.start, extent.width);
    if source != Place::Device && target == Place::Device && settled {
        // SAFETY: a pageable source is the caller's promise, and any other lies in a block.
        let head = |bytes: usize| unsafe { peek(from.start, extent.width.min(bytes)) };
        if source == Place::Pinned {
            transfer.expected = head(WATCHED);
        }
        call.memory.uploads.remember(to.start, &head(KEPT_BYTES));
    }
    if staged {
        // SAFETY: the caller's promise.
        unsafe { transfer.stage() };
    }
    // The rows of two pitched copies may interleave, so only the first row counts as used.
    let uses = [
        (target, Use::write(call.name, to.start, extent.width)),
        (source, Use::read(call.name, from.start, extent.width)),
    ];
    let uses = uses
        .into_iter()
        .filter(|(place, _)| *place != Place::Pageable);
    let done = call.submit(
        stream,
        Work::Copy(transfer),
        uses.map(|(_, each)| each).collect(),
    );
    if blocks {
        call.wait_for(context, &done)
    } else {
        Ok(())
    }
}

/// Whether queued work could write to page-locked memory before an upload reads it.
fn may_change(call: &Call, start: usize, bytes: usize) -> bool {
    // A host function may write anywhere, and so may a kernel that was given a host address.
    call.uses().any(|each| {
        each.by == super::stream::HOST_WORK
            || (each.writes || each.by == super::launch::KERNEL_DATA)
                && each.overlaps(&(start..start + bytes))
    })
}

/// Defines a one-dimensional copy and its asynchronous twin.
macro_rules! linear_copies {
    ($($name:literal: $sync:ident, $async:ident, $to:ident <- $from:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $sync(to: usize, from: usize, bytes: usize) -> Code {
            // SAFETY: the client's host memory is valid for the length that it gives.
            call($name, |call| unsafe { linear(call, ($to, to), ($from, from), bytes, None) })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $async(to: usize, from: usize, bytes: usize, stream: Handle) -> Code {
            // SAFETY: the client's host memory is valid for the length that it gives.
            call(concat!($name, "Async"), |call| unsafe {
                linear(call, ($to, to), ($from, from), bytes, Some(stream))
            })
        }
    )*};
}

linear_copies! {
    "cuMemcpy": cuMemcpy, cuMemcpyAsync, UNIFIED <- UNIFIED;
    "cuMemcpyHtoD": cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, DEVICE <- HOST;
    "cuMemcpyDtoH": cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, HOST <- DEVICE;
    "cuMemcpyDtoD": cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE <- DEVICE;
}

/// # Safety
/// As for [`copy`].
unsafe fn linear(
    call: &mut Call,
    to: (u32, usize),
    from: (u32, usize),
    width: usize,
    stream: Option<Handle>,
) -> Result {
    let side = |(kind, start)| {
        (
            kind,
            Side {
                start,
                row_pitch: 0,
                plane_pitch: 0,
            },
        )
    };
    // SAFETY: the caller's promise.
    unsafe {
        copy(
            call,
            side(to),
            side(from),
            Extent {
                width,
                rows: 1,
                planes: 1,
            },
            stream,
        )
    }
}

/// The fields that both pitched descriptors have for each side.
#[repr(C)]
struct Pitched {
    memory_type: u32,
    host: usize,
    device: usize,
    array: usize,
}

impl Pitched {
    fn side(&self, offset: usize, row_pitch: usize, plane_pitch: usize) -> (u32, Side) {
        let base = if self.memory_type == HOST {
            self.host
        } else {
            self.device
        };
        (
            self.memory_type,
            Side {
                start: base + offset,
                row_pitch,
                plane_pitch,
            },
        )
    }
}

#[repr(C)]
struct Side2D {
    x: usize,
    y: usize,
    memory: Pitched,
    pitch: usize,
}

#[repr(C)]
struct Side3D {
    x: usize,
    y: usize,
    z: usize,
    level: usize,
    memory: Pitched,
    reserved: usize,
    pitch: usize,
    height: usize,
}

/// `CUDA_MEMCPY2D`
#[repr(C)]
struct Copy2D {
    from: Side2D,
    to: Side2D,
    width: usize,
    rows: usize,
}

/// `CUDA_MEMCPY3D`
#[repr(C)]
struct Copy3D {
    from: Side3D,
    to: Side3D,
    width: usize,
    rows: usize,
    planes: usize,
}

/// # Safety
/// As for [`copy`].
unsafe fn copy_2d(call: &mut Call, plan: Option<&Copy2D>, stream: Option<Handle>) -> Result {
    let &Copy2D {
        ref from,
        ref to,
        width,
        rows,
    } = plan.ok_or(code::INVALID_VALUE)?;
    let side = |side: &Side2D| {
        require(side.x + width <= side.pitch || rows <= 1)?;
        Ok::<_, Code>(
            side.memory
                .side(side.y * side.pitch + side.x, side.pitch, 0),
        )
    };
    // SAFETY: the caller's promise.
    unsafe {
        copy(
            call,
            side(to)?,
            side(from)?,
            Extent {
                width,
                rows,
                planes: 1,
            },
            stream,
        )
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn copy_3d(call: &mut Call, plan: Option<&Copy3D>, stream: Option<Handle>) -> Result {
    let &Copy3D {
        ref from,
        ref to,
        width,
        rows,
        planes,
    } = plan.ok_or(code::INVALID_VALUE)?;
    let side = |side: &Side3D| {
        require(side.level == 0 && side.reserved == 0 && side.x + width <= side.pitch)?;
        require(side.y + rows <= side.height || planes <= 1)?;
        let offset = (side.z * side.height + side.y) * side.pitch + side.x;
        Ok::<_, Code>(
            side.memory
                .side(offset, side.pitch, side.pitch * side.height),
        )
    };
    // SAFETY: the caller's promise.
    unsafe {
        copy(
            call,
            side(to)?,
            side(from)?,
            Extent {
                width,
                rows,
                planes,
            },
            stream,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2D_v2(plan: Option<&Copy2D>) -> Code {
    // SAFETY: the client's host memory is as it describes.
    call("cuMemcpy2D", |call| unsafe { copy_2d(call, plan, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2DUnaligned_v2(plan: Option<&Copy2D>) -> Code {
    // SAFETY: the client's host memory is as it describes.
    call("cuMemcpy2DUnaligned", |call| unsafe {
        copy_2d(call, plan, None)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2DAsync_v2(plan: Option<&Copy2D>, stream: Handle) -> Code {
    // SAFETY: the client's host memory is as it describes.
    call("cuMemcpy2DAsync", |call| unsafe {
        copy_2d(call, plan, Some(stream))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy3D_v2(plan: Option<&Copy3D>) -> Code {
    // SAFETY: the client's host memory is as it describes.
    call("cuMemcpy3D", |call| unsafe { copy_3d(call, plan, None) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy3DAsync_v2(plan: Option<&Copy3D>, stream: Handle) -> Code {
    // SAFETY: the client's host memory is as it describes.
    call("cuMemcpy3DAsync", |call| unsafe {
        copy_3d(call, plan, Some(stream))
    })
}

/// A fill of device memory only enqueues, whichever entry point asked for it.
fn fill(call: &mut Call, start: usize, bytes: usize, pattern: [u8; 4], stream: Handle) -> Result {
    let stream = call.own_stream(stream)?;
    if bytes > 0 {
        require(call.memory.holding(start, bytes).is_some())?;
        call.memory.uploads.forget(start..start + bytes);
        let uses = vec![Use::write(call.name, start, bytes)];
        call.submit(
            stream,
            Work::Fill {
                start,
                bytes,
                pattern,
            },
            uses,
        );
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(start: usize, value: u8, bytes: usize) -> Code {
    call("cuMemsetD8", |call| fill(call, start, bytes, [value; 4], 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(start: usize, value: u8, bytes: usize, stream: Handle) -> Code {
    call("cuMemsetD8Async", |call| {
        fill(call, start, bytes, [value; 4], stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32_v2(start: usize, value: u32, words: usize) -> Code {
    call("cuMemsetD32", |call| {
        fill(call, start, words * 4, value.to_ne_bytes(), 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(start: usize, value: u32, words: usize, stream: Handle) -> Code {
    call("cuMemsetD32Async", |call| {
        fill(call, start, words * 4, value.to_ne_bytes(), stream)
    })
}
