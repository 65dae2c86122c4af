//! Calls to the driver in one context, made so that they disturb no other CUDA code in the process.
//!
//! - The thread's current context is put back afterwards.
//! - The thread is in the relaxed capture mode meanwhile. In any other mode, a query, an allocation
//!   or a free fails while some thread captures a graph, and invalidates that capture.
//! - `cudaDeviceReset` destroys the primary context with its streams and events, and the next use
//!   makes a new one with the same handle. The driver crashes if it is given an old stream then. So
//!   each call first compares the context's id, which drivers have had since CUDA 12.

use super::driver::{self, Code, Driver, Handle};
use crate::error::{Error, Result};

/// A `CUcontext`, as it was when this value was made.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub(super) driver: &'static Driver,
    pub(super) handle: Handle,
    /// `None` if no reset can reach the context, or the driver cannot tell.
    id: Option<u64>,
}

impl Context {
    /// A context that only its creator destroys.
    pub(super) fn private(driver: &'static Driver, handle: Handle) -> Self {
        let id = None;
        Self { driver, handle, id }
    }

    /// A context that other code may reset.
    pub(super) fn shared(driver: &'static Driver, handle: Handle) -> Self {
        let id = Self::private(driver, handle)
            .current_id()
            .and_then(Result::ok);
        Self { driver, handle, id }
    }

    fn current_id(&self) -> Option<Result<u64, Code>> {
        let mut id = 0;
        // SAFETY: the driver writes one integer. A primary context's handle outlives a reset.
        let code = unsafe { (driver::CUDA_12.as_ref()?.cuCtxGetId)(self.handle, &mut id) };
        Some(if code == 0 { Ok(id) } else { Err(code) })
    }

    /// Fails if the context has been reset.
    pub fn check(&self) -> Result<()> {
        match self.id.and_then(|_| self.current_id()) {
            Some(Ok(id)) if Some(id) == self.id => Ok(()),
            Some(Ok(_) | Err(driver::CONTEXT_IS_DESTROYED)) => Err(Error::fault(
                driver::CONTEXT_IS_DESTROYED,
                "the program has reset or destroyed the CUDA context that it shared with offmap",
            )),
            // The call that follows reports any other failure.
            _ => Ok(()),
        }
    }

    /// The calling thread's current context, or 0.
    pub fn current(&self) -> Result<Handle> {
        let mut current = 0;
        // SAFETY: the driver writes one handle.
        let code = unsafe { (self.driver.cuCtxGetCurrent)(&mut current) };
        self.driver.check("cuCtxGetCurrent", code).map(|()| current)
    }

    /// Makes the driver call `name` in this context.
    pub fn call(&self, name: &'static str, call: impl FnOnce() -> Code) -> Result<()> {
        self.check()?;
        let (driver, must_push) = (self.driver, self.current()? != self.handle);
        if must_push {
            // SAFETY: the context is valid until fini, after which nothing is called.
            driver.check("cuCtxPushCurrent", unsafe {
                (driver.cuCtxPushCurrent_v2)(self.handle)
            })?;
        }
        let code = driver.relaxed(call);
        if must_push {
            // SAFETY: this undoes the push above.
            unsafe { (driver.cuCtxPopCurrent_v2)(&mut 0) };
        }
        driver.check(name, code)
    }
}
