//! A device's only way to its back end. It refuses calls after a fault or after fini.

use std::sync::OnceLock;

use crate::backend::{Backend, RawEvent};
use crate::error::{BusyStream, Error, Result};
use crate::gate::Gate;
use crate::sync::{Arc, Mutex};
use crate::timeline::Timeline;

pub(crate) struct Link {
    /// Called directly only by fini, and for facts that need no driver.
    pub backend: Box<dyn Backend>,
    /// Every driver call is made inside this gate.
    pub gate: Gate,
    /// In order of their ids. Copied on write, so that a sweep takes its snapshot in constant time.
    timelines: Mutex<Arc<Vec<Arc<Timeline>>>>,
    /// The events of streams that are gone, for new streams to use.
    pub spare_events: Mutex<Vec<Arc<RawEvent>>>,
    fault: OnceLock<Error>,
}

impl Link {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            backend,
            gate: Gate::default(),
            timelines: Mutex::default(),
            spare_events: Mutex::default(),
            fault: OnceLock::new(),
        }
    }

    pub fn timelines(&self) -> Arc<Vec<Arc<Timeline>>> {
        self.timelines.lock().clone()
    }

    pub fn edit_timelines<T>(&self, edit: impl FnOnce(&mut Vec<Arc<Timeline>>) -> T) -> T {
        edit(Arc::make_mut(&mut self.timelines.lock()))
    }

    /// The streams with unfinished work. The default stream stands behind every blocking stream,
    /// so it is named only for work of its own, or when no other is busy.
    pub fn busy_streams(&self) -> Vec<BusyStream> {
        let timelines = self.timelines();
        let mut busy: Vec<_> = timelines.iter().filter(|t| !t.is_settled()).collect();
        let mut streams: Vec<_> = busy.iter().map(|timeline| timeline.describe()).collect();
        if busy.len() > 1 && busy.swap_remove(0).is_default() && streams[0].labels.is_empty() {
            streams.remove(0);
        }
        streams
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    pub fn call<T>(&self, call: impl FnOnce(&dyn Backend) -> Result<T>) -> Result<T> {
        self.check()?;
        let _pass = self.gate.enter()?;
        call(&*self.backend).map_err(|error| self.note(error))
    }

    /// A call that asks about completion. If that cannot be learnt, nothing can be trusted to
    /// complete again, so any failure is a fault.
    pub fn query<T>(&self, query: impl FnOnce(&dyn Backend) -> Result<T>) -> Result<T> {
        self.call(|backend| {
            query(backend).map_err(|error| match error {
                Error::Fault { .. } => error,
                Error::Driver { code, message, .. } => Error::fault(code, message),
                other => Error::fault(0, other.to_string()),
            })
        })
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
            suspects: self.busy_streams(),
        };
        self.fault.get_or_init(|| fault).clone()
    }
}
