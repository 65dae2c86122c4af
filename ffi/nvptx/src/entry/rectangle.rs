//! `omp_target_memcpy_rect`, from libgomp 14, which holds its device lock.
//!
//! One end is on a device. The other is on the same device, or on the host, numbered -1.

use std::ffi::{c_int, c_void};

use super::boundary::{attach, succeeds};
use crate::data::rectangle::{Array, Triple};

const HOST: c_int = -1;

/// The answer is 1 for done, 0 for an error, and -1 to have libgomp copy row by row.
unsafe fn copy(index: c_int, to: Array, from: Array, size: Triple) -> c_int {
    let mut is_done = true;
    let succeeded = succeeds(|| {
        // SAFETY: libgomp passes on the program's arrays.
        is_done = unsafe { attach(index)?.copies.copy_rectangle(to, from, size) }?;
        Ok(())
    });
    if is_done { succeeded.into() } else { -1 }
}

fn array(index: c_int, origin: *const c_void, offset: Triple, shape: [usize; 2]) -> Array {
    Array {
        on_host: index == HOST,
        origin: origin as u64,
        offset,
        row_bytes: shape[0],
        plane_rows: shape[1],
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_memcpy2d(
    to_index: c_int,
    from_index: c_int,
    bytes: usize,
    rows: usize,
    to: *mut c_void,
    to_byte: usize,
    to_row: usize,
    to_row_bytes: usize,
    from: *const c_void,
    from_byte: usize,
    from_row: usize,
    from_row_bytes: usize,
) -> c_int {
    let to = array(to_index, to, [to_byte, to_row, 0], [to_row_bytes, rows]);
    let (offset, shape) = ([from_byte, from_row, 0], [from_row_bytes, rows]);
    let from = array(from_index, from, offset, shape);
    // SAFETY: these are libgomp's arguments.
    unsafe { copy(to_index.max(from_index), to, from, [bytes, rows, 1]) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn GOMP_OFFLOAD_memcpy3d(
    to_index: c_int,
    from_index: c_int,
    bytes: usize,
    rows: usize,
    planes: usize,
    to: *mut c_void,
    to_byte: usize,
    to_row: usize,
    to_plane: usize,
    to_row_bytes: usize,
    to_plane_rows: usize,
    from: *const c_void,
    from_byte: usize,
    from_row: usize,
    from_plane: usize,
    from_row_bytes: usize,
    from_plane_rows: usize,
) -> c_int {
    let shape = [to_row_bytes, to_plane_rows];
    let to = array(to_index, to, [to_byte, to_row, to_plane], shape);
    let shape = [from_row_bytes, from_plane_rows];
    let from = array(from_index, from, [from_byte, from_row, from_plane], shape);
    // SAFETY: these are libgomp's arguments.
    unsafe { copy(to_index.max(from_index), to, from, [bytes, rows, planes]) }
}
