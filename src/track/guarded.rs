//! A device's only way to its back end. It refuses calls after a fault or after fini.

use std::sync::OnceLock;

use crate::error::{BusyStream, Error, Result};
use crate::hal::{Backend, RawEvent};
use crate::sys::gate::Gate;
use crate::sys::sync::{self, Arc, Mutex};

pub(crate) struct GuardedBackend {
    /// Called directly only by fini, and for facts that need no driver.
    pub backend: Box<dyn Backend>,
    /// Every driver call is made inside this gate.
    pub gate: Gate,
    /// The events of streams that are gone, for new streams to use.
    pub spare_events: Mutex<Vec<Arc<RawEvent>>>,
    fault: OnceLock<Error>,
    /// Lists the streams with unfinished work, which are the suspects of a fault.
    suspects: Box<dyn Fn() -> Vec<BusyStream> + Send + Sync>,
}

impl GuardedBackend {
    pub fn new(
        backend: Box<dyn Backend>,
        suspects: impl Fn() -> Vec<BusyStream> + Send + Sync + 'static,
    ) -> Self {
        Self {
            backend,
            gate: Gate::default(),
            spare_events: Mutex::default(),
            fault: OnceLock::new(),
            suspects: Box::new(suspects),
        }
    }

    /// Fails with the fault of the device, if one has been seen.
    pub fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    pub fn call<T>(&self, call: impl FnOnce(&dyn Backend) -> Result<T>) -> Result<T> {
        sync::assert_no_lock_is_held();
        self.check()?;
        let _open = self.gate.enter()?;
        call(&*self.backend).map_err(|error| self.note(error))
    }

    /// Remembers the first fault with its suspects, and gives that in place of any later one.
    #[cold]
    pub fn note(&self, error: Error) -> Error {
        let Error::Fault { code, message, .. } = error else {
            return error;
        };
        let fault = Error::Fault {
            code,
            message,
            suspects: (self.suspects)(),
        };
        self.fault.get_or_init(|| fault).clone()
    }
}
