//! What the suite needs of a back end, and the form of a case.

use std::time::Duration;

use crossbeam_channel::Sender;
use offmap::backend::host::Host;
use offmap::backend::{Backend, RawStream};
use offmap::{Config, Device, Result, Stream};

/// After this long a wait fails and a held stream goes on, so that no case can hang.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub type Work = Box<dyn FnOnce() + Send>;

pub struct Target {
    pub name: &'static str,
    pub backend: fn() -> Result<Box<dyn Backend>>,
    pub device: fn(Config) -> Result<Device>,
    /// Makes a live stream run host code, where [`Backend::run`] cannot.
    pub enqueue: Option<unsafe fn(RawStream, Work)>,
    /// The cases that it does not share with every other back end.
    pub cases: &'static [&'static [Case]],
}

pub const HOST: Target = Target {
    name: "host",
    backend: || Ok(Box::new(Host::new(1 << 30))),
    device: |config| Device::new(Host::new(1 << 30), config),
    enqueue: None,
    cases: &[],
};

pub struct Case {
    pub name: &'static str,
    pub run: fn(&Target),
    /// Whether it needs a process of its own, because it leaks or breaks the device.
    pub alone: bool,
    pub applies: fn(&Target) -> bool,
}

impl Case {
    pub const fn alone(mut self) -> Self {
        self.alone = true;
        self
    }

    pub const fn only_if(mut self, applies: fn(&Target) -> bool) -> Self {
        self.applies = applies;
        self
    }
}

macro_rules! case {
    ($function:ident) => {
        $crate::target::Case {
            name: stringify!($function),
            run: $function,
            alone: false,
            applies: |_| true,
        }
    };
}
pub(crate) use case;

/// Keeps a stream from running later work until this is dropped.
pub struct Hold {
    _release: Sender<()>,
}

impl Hold {
    /// The hold, and the work that enforces it.
    pub fn new() -> (Self, Work) {
        let (_release, released) = crossbeam_channel::bounded(0);
        let wait = move || _ = released.recv_timeout(PATIENCE);
        (Self { _release }, Box::new(wait))
    }
}

/// Settings whose cache outlasts a case, however slow the machine is.
pub fn settings() -> Config {
    let mut config = Config::default();
    config.cache_timeout = Some(Duration::from_secs(3600));
    config
}

impl Target {
    pub fn hold(&self, stream: &Stream) -> Hold {
        let (hold, work) = Hold::new();
        let mut operation = stream.begin().unwrap();
        match self.enqueue {
            // SAFETY: the stream lives while the operation is open.
            Some(enqueue) => unsafe { enqueue(operation.raw(), work) },
            None => operation.run(work).unwrap(),
        }
        hold
    }
}
