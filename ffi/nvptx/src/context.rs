//! What all the parts of a running device share: its settings, its memory manager, its engine, its
//! observer and its checker. This is not a CUDA context, which the engine holds.

use std::sync::Arc;

use offmap::backend::cuda::driver::OUT_OF_MEMORY;
use offmap::{Config, Device, Error, Operation, Stream, StreamOptions};
use offmap_exit::FaultNotice;
use offmap_protocol::{Settings, now_ns};

use crate::check::{Check, Checked};
use crate::engine::{Engine, Kernel, Kind, Launch};
use crate::error::{Failure, Outcome, warn};
use crate::gomp;
use crate::observe::Observer;

pub struct Context {
    pub index: usize,
    pub settings: Settings,
    pub device: Device,
    pub engine: Arc<Engine>,
    pub observer: Observer,
    pub check: Check,
    fault_notice: FaultNotice,
}

/// The options of a named stream. A blocking stream and the default stream wait for each other.
pub fn stream_options(name: impl Into<String>, blocking: bool) -> StreamOptions {
    let mut options = StreamOptions::default();
    (options.name, options.blocking) = (Some(name.into()), blocking);
    options
}

impl Context {
    pub fn open(kind: Kind, index: usize, settings: &Settings, config: Config) -> Outcome<Self> {
        let started_ns = now_ns();
        let (device, engine) = Engine::open(kind, index, settings, config)?;
        let engine = Arc::new(engine);
        let observer = Observer::new(settings, index, &device, &engine, started_ns);
        Ok(Self {
            index,
            settings: settings.clone(),
            check: Check::new(settings, &device, &engine, observer.finding_sink()),
            observer,
            device,
            engine,
            fault_notice: FaultNotice::default(),
        })
    }

    /// Whether `offmap run --check` is on the host device. The plugin then drops the ordering that
    /// would hide a missing wait.
    pub fn checks_waits(&self) -> bool {
        self.settings.check && self.engine.uses_host_memory()
    }

    pub fn create_stream(&self, name: impl Into<String>, blocking: bool) -> offmap::Result<Stream> {
        (self.device).create_stream_with(&stream_options(name, blocking))
    }

    /// Runs a step for which the driver itself may need memory, as a link or a launch does. If there is
    /// none, the pool gives back its cache and the step runs again.
    pub fn with_room<T>(&self, mut step: impl FnMut() -> Outcome<T>) -> Outcome<T> {
        match step() {
            Err(Failure::Device(Error::Driver { code, .. })) if code == OUT_OF_MEMORY => {
                self.device.trim(0)?;
                step()
            }
            first => first,
        }
    }

    /// Launches `kernel` within `operation`. `on` is the stream and its OpenACC queue's number, or 0.
    pub fn launch<'a>(
        &self,
        on: (&Stream, u32),
        operation: &mut Operation<'a>,
        kernel: &'a Kernel,
        how: Launch,
        checked: Option<&Checked>,
    ) -> Outcome<()> {
        operation.label(&kernel.label);
        let launch = |operation: &mut Operation| match checked {
            Some(checked) if self.engine.uses_host_memory() => {
                checked.launch_on_host(operation, kernel, how)
            }
            _ => self.engine.launch(operation, kernel, how),
        };
        self.observer.launch(on, operation, kernel, launch)
    }

    /// Prints a fault as GCC's plugin does, because programs' tests match the opening words.
    fn print_fault(&self, fault: &Error) {
        let text = fault.to_string();
        let text = text.split_once(": ").map_or(&*text, |(_, cause)| cause);
        gomp::get().error(format_args!("cuStreamSynchronize error: {text}"));
        let gpu = self.engine.gpu();
        let cause = gpu.and_then(|gpu| gpu.explain(fault, self.settings.kernel_heap));
        cause.into_iter().for_each(warn);
        self.observer.locate_kernels(text);
    }

    /// Prints the device's fault, unless that has been done.
    pub fn announce(&self, fault: &Error) {
        self.fault_notice.announce(|| self.print_fault(fault));
    }

    /// Passes on the outcome of a call that waits. A fault is printed, and the program must fail.
    pub fn fail_on_fault<T>(&self, outcome: Result<T, impl Into<Failure>>) -> Outcome<T> {
        outcome.map_err(|failure| match failure.into() {
            Failure::Device(fault @ Error::Fault { .. }) => {
                let fault = self.device.note_error(fault);
                self.fault_notice.fail(|| self.print_fault(&fault));
                Failure::Fault
            }
            other => other,
        })
    }

    /// Passes on the outcome of a call that only queues work. A fault is printed, but it is the
    /// program's next wait that fails.
    pub fn defer_fault(&self, outcome: Result<(), impl Into<Failure>>) -> Outcome<()> {
        match outcome.map_err(Into::into) {
            Err(Failure::Device(fault @ Error::Fault { .. })) => {
                self.announce(&self.device.note_error(fault));
                Ok(())
            }
            other => other,
        }
    }
}
