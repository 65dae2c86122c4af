//! Finds the kernels and the globals of a loaded module, and reads and writes the globals.

use std::ffi::CStr;
use std::ops::Range;

use offmap::backend::cuda::driver::Handle;

use super::api::{NOT_FOUND, call, succeeded};
use super::gpu::Gpu;
use crate::error::{Failure, Outcome};

impl Gpu {
    pub fn function(&self, module: Handle, name: &CStr) -> Outcome<Option<Handle>> {
        let (mut found, name) = (0, name.as_ptr());
        // SAFETY: the driver writes one handle.
        let asked = unsafe { call!(self.api.cuModuleGetFunction(&mut found, module, name)) };
        Ok(succeeded(asked, &[NOT_FOUND])?.then_some(found))
    }

    pub fn global(&self, module: Handle, name: &CStr) -> Outcome<Option<Range<u64>>> {
        let (mut start, mut size, get) = (0, 0, self.api.cuModuleGetGlobal_v2);
        // SAFETY: the driver writes an address and a size.
        let ask = || unsafe { get(&mut start, &mut size, module, name.as_ptr()) };
        let asked = self.call("cuModuleGetGlobal_v2", ask);
        Ok(succeeded(asked, &[NOT_FOUND])?.then(|| start..start + size as u64))
    }

    /// Sets a global of a module that has yet to run, and waits until every stream would see it.
    pub fn initialise(&self, global: Range<u64>, bytes: &[u8]) -> Outcome<()> {
        if global.end - global.start < bytes.len() as u64 {
            return Err("a global of the image's runtime has an unexpected size".into());
        }
        // libgomp holds its device lock, which exit needs, so this must not wait for the queues.
        // SAFETY: the global holds that many bytes.
        Ok(unsafe { self.write(global.start, bytes) }?)
    }

    /// Copies to the device and waits for that, but not for the program's work.
    ///
    /// # Safety
    ///
    /// No work is using the range.
    pub unsafe fn write(&self, to: u64, bytes: &[u8]) -> offmap::Result<()> {
        let (from, len, stream) = (bytes.as_ptr().cast(), bytes.len(), self.side_stream);
        // SAFETY: by this function's contract, and the copy is waited for.
        unsafe {
            call!(self.driver.cuMemcpyHtoDAsync_v2(to, from, len, stream))?;
            call!(self.driver.cuStreamSynchronize(stream))
        }
    }

    /// Copies from the device in the same way.
    pub fn read(&self, from: u64, bytes: &mut [u8]) -> offmap::Result<()> {
        let (to, len, stream) = (bytes.as_mut_ptr().cast(), bytes.len(), self.side_stream);
        // SAFETY: the driver checks the device's range, and the copy is waited for.
        unsafe {
            call!(self.driver.cuMemcpyDtoHAsync_v2(to, from, len, stream))?;
            call!(self.driver.cuStreamSynchronize(stream))
        }
    }

    /// Reads a global array of `count` addresses.
    pub fn addresses(&self, module: Handle, name: &CStr, count: usize) -> Outcome<Vec<u64>> {
        let mut addresses = vec![0_u64; count];
        let bytes = size_of_val(addresses.as_slice());
        let global = self.global(module, name)?;
        let unfit = || Failure::Refused(format!("the image lacks {name:?} with {count} entries"));
        let from = global.filter(|global| global.end - global.start == bytes as u64);
        let (to, from) = (addresses.as_mut_ptr().cast(), from.ok_or_else(unfit)?.start);
        // SAFETY: both ends hold that many bytes.
        unsafe { call!(self.api.cuMemcpyDtoH_v2(to, from, bytes)) }?;
        Ok(addresses)
    }
}
