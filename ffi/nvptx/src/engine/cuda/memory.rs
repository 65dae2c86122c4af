//! Memory and copies that go straight to the driver, because the pool has no part in them.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;

use offmap::Operation;
use offmap::backend::cuda::driver::OUT_OF_MEMORY;
use static_assertions::const_assert_eq;

use super::api::{INVALID_VALUE, NOT_FOUND, call, succeeded};
use super::gpu::Gpu;

/// One end of a strided copy, as `CUDA_MEMCPY3D` holds it.
#[derive(Default)]
#[repr(C)]
pub struct Rows {
    offset_and_level: [usize; 4],
    kind: c_uint,
    host: u64,
    device: u64,
    array_and_reserved: [usize; 2],
    row_bytes_and_plane_rows: [usize; 2],
}

impl Rows {
    pub fn new(on_host: bool, start: u64, row_bytes: usize, plane_rows: usize) -> Self {
        const HOST_MEMORY: c_uint = 1;
        const DEVICE_MEMORY: c_uint = 2;
        Self {
            kind: if on_host { HOST_MEMORY } else { DEVICE_MEMORY },
            host: if on_host { start } else { 0 },
            device: if on_host { 0 } else { start },
            row_bytes_and_plane_rows: [row_bytes, plane_rows],
            ..Self::default()
        }
    }
}

/// `CUDA_MEMCPY3D`: the source, the destination and the size.
#[repr(C)]
struct Copy3d(Rows, Rows, [usize; 3]);

const_assert_eq!(size_of::<Copy3d>(), 200);

impl Gpu {
    pub fn alloc(&self, bytes: usize) -> offmap::Result<u64> {
        let mut address = 0;
        // SAFETY: the driver writes one address.
        unsafe { call!(self.driver.cuMemAlloc_v2(&mut address, bytes)) }.map(|()| address)
    }

    pub fn alloc_managed(&self, bytes: usize) -> offmap::Result<u64> {
        const ATTACH_GLOBAL: c_uint = 1;
        let mut start = 0;
        // SAFETY: the driver writes one address.
        unsafe { call!(self.api.cuMemAllocManaged(&mut start, bytes, ATTACH_GLOBAL)) }?;
        Ok(start)
    }

    /// # Safety
    ///
    /// `address` starts an allocation of the driver's, which nothing uses afterwards.
    pub unsafe fn free(&self, address: u64) -> offmap::Result<()> {
        // SAFETY: by this function's contract.
        unsafe { call!(self.driver.cuMemFree_v2(address)) }
    }

    /// Page-locked host memory, or null if there is none left. `flags` are `cuMemHostAlloc`'s.
    pub fn alloc_pinned(&self, bytes: usize, flags: c_uint) -> offmap::Result<*mut c_void> {
        let mut memory = std::ptr::null_mut();
        // SAFETY: the driver writes one pointer.
        let asked = unsafe { call!(self.driver.cuMemHostAlloc(&mut memory, bytes, flags)) };
        let has_room = succeeded(asked, &[OUT_OF_MEMORY])?;
        Ok(if has_room {
            memory
        } else {
            std::ptr::null_mut()
        })
    }

    /// # Safety
    ///
    /// `memory` came from [`alloc_pinned`](Self::alloc_pinned), and nothing uses it afterwards.
    pub unsafe fn free_pinned(&self, memory: *mut c_void) -> offmap::Result<()> {
        // SAFETY: by this function's contract.
        unsafe { call!(self.driver.cuMemFreeHost(memory)) }
    }

    /// The allocation or the variable on the device that holds `at`.
    pub fn extent(&self, at: u64) -> offmap::Result<Option<Range<u64>>> {
        let (mut start, mut size) = (0, 0);
        // SAFETY: the driver writes an address and a size.
        let asked = unsafe { call!(self.api.cuMemGetAddressRange_v2(&mut start, &mut size, at)) };
        Ok(succeeded(asked, &[INVALID_VALUE, NOT_FOUND])?.then(|| start..start + size as u64))
    }

    /// The end of the device, managed or pinned allocation that holds `at`, or 0 if there is none.
    pub fn end_of_allocation(&self, at: u64) -> offmap::Result<u64> {
        const RANGE_START: c_int = 11;
        const RANGE_SIZE: c_int = 12;
        let (mut wanted, mut values) = ([RANGE_START, RANGE_SIZE], [0_u64; 2]);
        let mut places = values.each_mut().map(|to| std::ptr::from_mut(to).cast());
        let (wanted, places) = (wanted.as_mut_ptr(), places.as_mut_ptr());
        // SAFETY: the driver writes an address and a size, or leaves them for an unknown address.
        unsafe { call!(self.driver.cuPointerGetAttributes(2, wanted, places, at)) }?;
        let [start, size] = values;
        Ok(if start <= at { start + size } else { 0 })
    }

    /// Queues a strided copy of `size` bytes, rows and planes. `false` means that the rows are
    /// longer than the driver allows.
    ///
    /// # Safety
    ///
    /// Both ends stay valid until the copy has completed.
    pub unsafe fn copy_rows(
        &self,
        operation: &Operation,
        [to, from]: [Rows; 2],
        size: [usize; 3],
    ) -> offmap::Result<bool> {
        let (copy, on) = (Copy3d(from, to, size), operation.raw().0);
        // SAFETY: by this function's contract.
        let asked = unsafe { call!(self.api.cuMemcpy3DAsync_v2((&raw const copy).cast(), on)) };
        succeeded(asked, &[INVALID_VALUE])
    }

    /// Copies `len` bytes to or from the device, and waits in the driver for the whole stream.
    ///
    /// # Safety
    ///
    /// The host range is readable for an upload, and otherwise writable.
    pub unsafe fn copy_and_wait(
        &self,
        operation: &Operation,
        is_upload: bool,
        (host, device, len): (*mut c_void, u64, usize),
    ) -> offmap::Result<()> {
        let on = operation.raw().0;
        // SAFETY: by this function's contract, and the stream lives while the operation is open.
        unsafe {
            match is_upload {
                true => call!(self.driver.cuMemcpyHtoDAsync_v2(device, host, len, on)),
                false => call!(self.driver.cuMemcpyDtoHAsync_v2(host, device, len, on)),
            }?;
            call!(self.driver.cuStreamSynchronize(on))
        }
    }
}
