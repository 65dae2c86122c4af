//! Events that keep the time at which the device reached them.

use offmap::Operation;
use offmap::backend::cuda::driver::{Handle, NOT_READY};

use super::api::{call, succeeded};
use super::gpu::Gpu;

impl Gpu {
    pub fn create_timing_event(&self) -> offmap::Result<Handle> {
        let mut event = 0;
        // SAFETY: the driver writes one handle. With no flags, the event keeps its time.
        unsafe { call!(self.driver.cuEventCreate(&mut event, 0)) }.map(|()| event)
    }

    /// # Safety
    ///
    /// The event is one of this GPU's, and has not been destroyed.
    pub unsafe fn record_event(&self, event: Handle, on: &Operation) -> offmap::Result<()> {
        // SAFETY: by this function's contract, and the stream lives while the operation is open.
        unsafe { call!(self.driver.cuEventRecord(event, on.raw().0)) }
    }

    /// The nanoseconds from one event to another, or `None` if either has yet to complete.
    ///
    /// # Safety
    ///
    /// As for [`record_event`](Self::record_event).
    pub unsafe fn elapsed_ns(&self, from: Handle, to: Handle) -> offmap::Result<Option<i64>> {
        let mut ms = 0.0;
        // SAFETY: by this function's contract, and the driver writes one float.
        let asked = unsafe { call!(self.api.cuEventElapsedTime(&mut ms, from, to)) };
        Ok(succeeded(asked, &[NOT_READY])?.then(|| (f64::from(ms) * 1e6) as i64))
    }

    /// # Safety
    ///
    /// As for [`record_event`](Self::record_event), and nothing uses the event afterwards.
    pub unsafe fn destroy_event(&self, event: Handle) {
        // SAFETY: by this function's contract.
        let _ = unsafe { call!(self.driver.cuEventDestroy_v2(event)) };
    }
}
