//! One device, from `init_device` to `fini_device`. It puts the parts together, and ends them in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offmap::{Error, FiniPolicy, FiniReport};
use offmap_protocol::{Bytes, Printable};

use crate::context::Context;
use crate::data::{Blocks, Copies};
use crate::error::{Failure, Outcome, warn};
use crate::gomp;
use crate::launch::{Regions, Runtimes};
use crate::queues::Queues;
use crate::sys::thread::is_in_kernel;

pub struct PluginDevice {
    pub context: Arc<Context>,
    pub queues: Arc<Queues>,
    pub blocks: Blocks,
    pub copies: Copies,
    pub regions: Regions,
    pub runtimes: Runtimes,
    /// This is set when fini begins at exit, after which the driver may shut down at any moment.
    finished: AtomicBool,
}

impl PluginDevice {
    pub fn new(context: Context) -> Outcome<Self> {
        let context = Arc::new(context);
        let queues = Arc::new(Queues::new(&context)?);
        Ok(Self {
            blocks: Blocks::new(&context, &queues),
            copies: Copies::new(&context, &queues),
            regions: Regions::new(&context, &queues),
            runtimes: Runtimes::new(&context, &queues),
            context,
            queues,
            finished: AtomicBool::new(false),
        })
    }

    /// Makes the GPU's context current and leaves it so, as programs that mix in CUDA expect.
    pub fn attach_thread(&self) -> Outcome<()> {
        match self.context.engine.gpu() {
            Some(gpu) if !self.finished.load(Ordering::Acquire) => gpu.attach_thread(),
            _ => Ok(()),
        }
    }

    /// Waits for the device, since any queued work may be this image's code, and unloads it.
    pub fn unload(&self, key: usize) -> Outcome<()> {
        let context = &self.context;
        offmap_exit::catch_up();
        if offmap_exit::has_begun() {
            // The call is from an exit handler. Fini reports what is left, and unloads the image.
            return (context.device.drain()).map_or(Ok(()), |()| self.runtimes.stop(key));
        }
        context.fail_on_fault(context.device.synchronize())?;
        self.runtimes.stop(key)?;
        offmap_places::forget_addresses();
        context.check.unload(key);
        context.engine.unload(key)
    }

    /// What fini does at exit. A kernel that calls `exit` on the host cannot be waited for.
    pub fn exit_policy(&self) -> FiniPolicy {
        match is_in_kernel() {
            true => FiniPolicy::Abandon,
            false => self.context.device.config().fini,
        }
    }

    /// Starts the deadline.
    pub fn begin_exit(&self) {
        self.queues.drop_caches();
        self.context.device.begin_exit(self.exit_policy());
    }

    /// Waits for the device until the deadline. Fini reports what is left, and why.
    pub fn drain_at_exit(&self) {
        if self.exit_policy() != FiniPolicy::Abandon {
            let _ = self.context.device.drain();
        }
    }

    /// Ends the device for `acc_shutdown`, which waits as `acc_wait` would.
    pub fn shut_down(&self) -> Outcome<()> {
        let waited = (self.context).fail_on_fault(self.context.device.synchronize());
        self.finish(match waited {
            Ok(()) => FiniPolicy::Drain(None),
            Err(_) => FiniPolicy::Abandon,
        });
        self.context.engine.gpu().inspect(|gpu| gpu.leave_thread());
        waited
    }

    /// Ends the device at exit. Nothing is dropped, since other threads may hold queues. The GPU's
    /// context is left to the driver, since later exit handlers may use it.
    pub fn finish_at_exit(&self) {
        let policy = self.exit_policy();
        if self.finished.swap(true, Ordering::AcqRel) {
            return;
        }
        self.context.device.begin_exit(policy);
        let report = self.finish(policy);
        match &report.error {
            Some(fault @ Error::Fault { .. }) => self.context.announce(fault),
            _ if report.abandoned_streams.is_empty() || is_in_kernel() => {}
            _ => {
                let message = abandonment(&report, policy);
                warn(&message);
                self.context.observer.locate_kernels(&message);
            }
        }
    }

    /// Runs the destructors of the images still loaded, unless work is to be abandoned. They are
    /// waited for as the program's exit handlers are, and may use its maps, so fini comes after.
    fn stop_runtimes(&self) {
        let (images, reverse) = (self.runtimes.unstopped(), &self.regions.reverse);
        if (!images.is_empty() || reverse.is_on()) && self.context.device.drain().is_ok() {
            match images.iter().try_for_each(|key| self.runtimes.stop(*key)) {
                Ok(()) => reverse.stop(&self.context),
                Err(Failure::Fault) => {}
                Err(failure) => gomp::get().error(failure),
            }
        }
    }

    fn finish(&self, policy: FiniPolicy) -> FiniReport {
        self.stop_runtimes();
        self.queues.drop_caches();
        let is_idle = || policy != FiniPolicy::Abandon && self.context.device.drain().is_ok();
        self.context.check.finish(is_idle);
        // `acc_shutdown` waits, and a program that has a queue's stream may have waited unseen.
        for queue in self.queues.all() {
            if !offmap_exit::has_begun() || queue.stream().is_shared() {
                self.context.observer.wait(queue.number);
            }
        }
        let report = self
            .context
            .observer
            .fini(|| self.context.device.fini(policy));
        // A driver that has shut down leaves a fault on the device, and none in the report.
        let is_usable = report.error.is_none() && self.context.device.fault().is_none();
        if is_usable && report.abandoned_streams.is_empty() {
            self.context.engine.close();
        }
        report
    }
}

fn abandonment(report: &FiniReport, policy: FiniPolicy) -> String {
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
    let cure = match policy {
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
