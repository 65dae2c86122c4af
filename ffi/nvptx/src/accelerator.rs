//! One life of a device, from `init_device` to `fini_device`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, RwLock};

use offmap::{Device, Error, FiniPolicy, FiniReport};
use offmap_protocol::{Bytes, Printable, Settings};

use crate::construct::Spares;
use crate::engine::{self, Engine, Kind, Module};
use crate::failure::{Outcome, say};
use crate::image::Image;
use crate::openmp::Lanes;
use crate::plugin::Plugin;
use crate::queue::Queue;
use crate::remapping::Remapping;
use crate::runtime::Runtimes;
use crate::{exit, lock, observe, read};

pub struct Accelerator {
    pub index: usize,
    pub settings: Settings,
    /// Where synchronous copies and OpenACC launches go: CUDA's legacy default stream, which waits
    /// for the queues and for the program's own blocking streams, and they for it.
    pub sync: Queue,
    /// The OpenACC queues, in order of first use.
    pub queues: RwLock<Vec<Arc<Queue>>>,
    pub lanes: Lanes,
    pub spares: Spares,
    pub modules: Mutex<Vec<Arc<Module>>>,
    pub runtimes: Runtimes,
    pub engine: Engine,
    pub device: Device,
    pub fault_announced: Once,
    /// A copy of pinned memory may be in a queue. The program can see when such a copy happens.
    pub pinned_copy_queued: AtomicBool,
    pub remapping: Remapping,
    pub observer: Option<observe::Observer>,
    /// The exit handler saw all work complete.
    drained: AtomicBool,
    /// Fini has begun at exit, so the driver may shut down at any moment.
    finished: AtomicBool,
}

impl Accelerator {
    pub fn start(plugin: &Plugin, index: usize) -> Outcome<Arc<Self>> {
        let (device, engine) = Engine::open(plugin, index)?;
        let sync = Queue::synchronous(&device)?;
        let observer =
            observe::Observer::new(&plugin.settings, index, device.backend_name(), &engine);
        Ok(Arc::new(Self {
            index,
            settings: plugin.settings.clone(),
            sync,
            queues: RwLock::default(),
            lanes: Lanes::default(),
            spares: Spares::default(),
            modules: Mutex::default(),
            runtimes: Runtimes::default(),
            engine,
            device,
            fault_announced: Once::new(),
            pinned_copy_queued: AtomicBool::new(false),
            remapping: Remapping::default(),
            observer,
            drained: AtomicBool::new(false),
            finished: AtomicBool::new(false),
        }))
    }

    /// Makes the device's context current on this thread.
    pub fn attach_thread(&self) -> Outcome<()> {
        match self.finished.load(Ordering::Acquire) {
            true => Ok(()),
            false => self.engine.attach_thread(),
        }
    }

    /// Whether to drop the ordering that forgives a missing wait, for `offmap run --check`.
    pub fn is_strict(&self) -> bool {
        self.settings.check && self.engine.kind() == Kind::Host
    }

    /// The queues' part of what a synchronous operation waits for. The default stream would wait
    /// for them too, but the host has to, and on the host device there is no such stream.
    pub fn wait_for_queues(&self) -> Outcome<()> {
        if self.is_strict() {
            return Ok(());
        }
        let busy: Vec<_> = read(&self.queues)
            .iter()
            .filter_map(|queue| queue.if_busy())
            .collect();
        Ok(busy.iter().try_for_each(|stream| stream.synchronize())?)
    }

    pub fn load(&self, image: &Image) -> Outcome<Arc<Module>> {
        let module = Arc::new(self.engine.load(image, &self.settings)?);
        lock(&self.modules).push(module.clone());
        Ok(module)
    }

    /// Waits for the device, since any queued work may be this image's code, and unloads it.
    pub fn unload(&self, key: usize) -> Outcome<()> {
        exit::catch_up();
        if exit::has_begun() {
            // The call is from an exit handler, or from the loader's. Fini reports what is left, and unloads.
            return self
                .device
                .drain()
                .map_or(Ok(()), |()| self.stop_runtime(key));
        }
        self.waited(self.device.synchronize().map_err(Into::into))?;
        self.stop_runtime(key)?;
        let removed: Vec<_> = lock(&self.modules)
            .extract_if(.., |m| m.key == key)
            .collect();
        removed
            .iter()
            .try_for_each(|module| self.engine.unload(module))
    }

    /// Lets go of what the plugin keeps for its own sake, so that fini counts only the program's.
    fn drop_caches(&self) {
        self.spares.clear(&self.device);
        self.sync.forget_arguments();
        let queues = read(&self.queues).clone();
        queues.iter().for_each(|queue| queue.forget_arguments());
    }

    pub fn begin_exit(&self) {
        self.drop_caches();
        self.device.begin_exit(exit::policy());
    }

    /// Fini reports what is left, and why.
    pub fn drain_at_exit(&self) {
        self.drained
            .store(self.device.drain().is_ok(), Ordering::Release);
    }

    /// `acc_shutdown`, which waits as `acc_wait` would.
    pub fn shut_down(&self) -> Outcome<()> {
        let waited = self.waited(self.device.synchronize().map_err(Into::into));
        let policy = match waited {
            Ok(()) => FiniPolicy::Drain(None),
            Err(_) => FiniPolicy::Abandon,
        };
        self.finish(policy);
        self.engine.leave_thread();
        waited
    }

    /// Nothing is dropped, since other threads may hold queues. The context is left to the driver,
    /// since later exit handlers may use it.
    pub fn finish_at_exit(&self) {
        self.finished.store(true, Ordering::Release);
        self.device.begin_exit(exit::policy());
        let report = self.finish(exit::policy());
        match &report.error {
            Some(fault @ Error::Fault { .. }) => self.announce(fault),
            _ if report.abandoned_streams.is_empty() || engine::host::is_in_kernel() => {}
            _ => say(abandonment(&report)),
        }
    }

    fn finish(&self, policy: FiniPolicy) -> FiniReport {
        self.stop_runtimes();
        self.drop_caches();
        let mut driver_has_gone = false;
        let report = self.observe_fini(|| {
            let mut report = self.device.fini(policy);
            driver_has_gone = self.excuse_missing_driver(&mut report);
            report
        });
        if report.abandoned_streams.is_empty() && report.error.is_none() && !driver_has_gone {
            let modules = lock(&self.modules).clone();
            // Errors from teardown help nobody.
            modules
                .iter()
                .for_each(|module| drop(self.engine.unload(module)));
            self.engine.close();
        }
        report
    }

    /// If the driver shut down before fini, nothing has faulted, but fini could not ask about the
    /// work. What the exit handler saw then stands. Returns whether that happened.
    fn excuse_missing_driver(&self, report: &mut FiniReport) -> bool {
        let has_gone = |error: &mut Error| match error {
            Error::Fault { code, .. } => engine::cuda::means_driver_has_gone(*code),
            _ => false,
        };
        if report.error.take_if(has_gone).is_none() {
            return false;
        }
        if self.drained.load(Ordering::Acquire) {
            report.drained += std::mem::take(&mut report.abandoned);
            report.abandoned_bytes = 0;
            report.abandoned_streams.clear();
        }
        true
    }
}

fn abandonment(report: &FiniReport) -> String {
    let describe = |stream: &offmap::BusyStream| match stream.labels.last() {
        Some(kernel) => format!("{} (last kernel {})", stream.name, Printable(kernel)),
        None => stream.name.clone(),
    };
    let streams: Vec<_> = report.abandoned_streams.iter().map(describe).collect();
    let (maps, bytes) = (report.abandoned, report.abandoned_bytes);
    let size = match bytes {
        ..1024 => format!("{bytes} bytes"),
        _ => format!("{bytes} bytes ({})", Bytes(bytes)),
    };
    let cure = match exit::policy() {
        FiniPolicy::Abandon => "OFFMAP_FINI=drain",
        _ => "a longer OFFMAP_FINI_TIMEOUT",
    };
    format!(
        "abandoned unfinished work on {} at exit, with {size} in {maps} map{}; wait for it, \
         or set {cure}",
        streams.join(", "),
        if maps == 1 { "" } else { "s" },
    )
}
