//! The plugin's settings and its devices.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock};

use offmap::{Config, Error};
use offmap_places::Site;
use offmap_protocol::{DeviceChoice, Settings, now_ns};

use crate::context::Context;
use crate::device::PluginDevice;
use crate::engine::{Kind, cuda};
use crate::error::{Failure, Outcome, warn};
use crate::sys::loaded;
use crate::sys::lock::{self, Mutex};
use crate::{gomp, observe};

/// libgomp's bits for the clauses of a `requires` directive.
const UNIFIED_ADDRESS: c_uint = 0x10;
pub const REVERSE_OFFLOAD: c_uint = 0x80;
/// The bits of `unified_shared_memory` and `self_maps`.
pub const SHARED_MEMORY: c_uint = 0x20 | 0x400;

type Slot = Mutex<Option<Arc<PluginDevice>>>;

pub struct Plugin {
    settings: Settings,
    config: Config,
    kind: Kind,
    /// The devices that are running. One that ended at exit stays, since threads may still be in it.
    devices: Vec<Slot>,
    /// This is set once libgomp gives kernels the program's own memory, and maps nothing.
    pub shares_all_memory: AtomicBool,
}

static PLUGIN: OnceLock<Plugin> = OnceLock::new();

/// Reads the settings and looks for devices, once. A bad setting ends the program.
pub fn get() -> &'static Plugin {
    PLUGIN.get_or_init(|| {
        Plugin::new().unwrap_or_else(|message| {
            warn(message);
            // SAFETY: libgomp holds none of its locks while it first counts devices.
            unsafe { libc::exit(libc::EXIT_FAILURE) }
        })
    })
}

fn warn_of_missing_image() {
    let launches = [loaded::OPENMP_LAUNCH, loaded::OPENACC_LAUNCH];
    if let Some(path) = launches.into_iter().find_map(loaded::object_without_image) {
        let path = path.canonicalize().unwrap_or(path);
        warn(format_args!(
            "{path:?} holds no offload image for NVIDIA GPUs, so the device cannot run its \
             regions; rebuild it with -foffload=nvptx-none"
        ));
    }
}

impl Plugin {
    fn new() -> Result<Self, String> {
        let (started_ns, _inside) = (now_ns(), offmap_exit::enter());
        offmap_exit::watch();
        let settings = Settings::from_env().map_err(|error| error.to_string())?;
        let config = Config::from_env().map_err(|error| error.to_string())?;
        let host = (Kind::Host, settings.host_devices);
        // This initialises the driver before libgomp registers its exit handler, so the driver is
        // still there when that runs.
        let (kind, count) = match settings.device {
            Some(DeviceChoice::Host) => host,
            choice => match (cuda::device_count(), choice) {
                (Ok(count), _) => (Kind::Cuda, count),
                (Err(why), Some(DeviceChoice::Auto)) => {
                    gomp::get().debug(format_args!("offmap: {why}"));
                    warn("no GPU found, so using the host device");
                    host
                }
                (Err(why), Some(DeviceChoice::Cuda)) => return Err(why.to_string()),
                (Err(why), _) => {
                    gomp::get().debug(format_args!("Disabling nvptx offloading; {why}"));
                    (Kind::Cuda, 0)
                }
            },
        };
        offmap_exit::counted(count);
        // A waiting `offmap run` says this itself, and on a GPU the output stays as it is under GCC's
        // plugin.
        if kind == Kind::Host && settings.collect.is_none() {
            warn_of_missing_image();
        }
        observe::start(&settings, started_ns);
        Ok(Self {
            settings,
            config,
            kind,
            devices: (0..count).map(|_| Slot::default()).collect(),
            shares_all_memory: AtomicBool::new(false),
        })
    }

    pub fn uses_gpus(&self) -> bool {
        self.kind == Kind::Cuda
    }

    pub fn device_count(&self) -> usize {
        self.devices.len()
    }

    /// Whether all the devices meet a program's `requires` directives. libgomp acts on a yes.
    pub fn accept_requirements(&self, required: c_uint) -> bool {
        let mut offered = match self.kind {
            Kind::Cuda => UNIFIED_ADDRESS | REVERSE_OFFLOAD,
            // A kernel's host version would run the inner region on the device's copy of the data.
            Kind::Host => UNIFIED_ADDRESS,
        };
        let reaches_all = |index| self.kind == Kind::Host || cuda::reaches_pageable_memory(index);
        if required & SHARED_MEMORY != 0
            && gomp::get().release.can_share_memory
            && (0..self.device_count()).all(reaches_all)
        {
            offered |= SHARED_MEMORY;
        }
        let accepted = required & !offered == 0;
        (self.shares_all_memory).fetch_or(accepted && required & SHARED_MEMORY != 0, Relaxed);
        accepted
    }

    fn slot(&self, index: c_int) -> Outcome<&Slot> {
        let slot = self.devices.get(index as usize);
        slot.ok_or_else(|| Failure::Refused(format!("there is no device {index}")))
    }

    pub fn device(&self, index: c_int) -> Outcome<Arc<PluginDevice>> {
        let device = self.slot(index)?.lock().clone();
        device.ok_or_else(|| Error::Closed.into())
    }

    /// libgomp holds a device's lock while that device starts, and its own exit handler needs the lock.
    /// So this comes before all else: until it returns, an exit from a signal handler goes unwatched.
    pub fn install_exit_handler(&'static self) {
        static EXIT_HANDLER: Once = Once::new();
        EXIT_HANDLER.call_once(|| {
            offmap_exit::install(|status| self.drain_at_exit(status));
            offmap_exit::install_fini(|| self.running().for_each(|device| device.finish_at_exit()));
        });
    }

    pub fn start(&self, index: c_int) -> Outcome<()> {
        let slot = self.slot(index)?;
        let mut config = self.config.clone();
        config.name = Some(offmap_protocol::Process::current().device_name(index as usize));
        let context = Context::open(self.kind, index as usize, &self.settings, config);
        let device = Arc::new(PluginDevice::new(context?)?);
        // An exit during the first real link, which can take seconds, must already find ours ahead.
        static COMPILER: Once = Once::new();
        if let Some(gpu) = device.context.engine.gpu() {
            COMPILER.call_once(|| {
                gpu.load_compiler();
                offmap_exit::register_again();
            });
        }
        let _earlier = slot.lock().replace(device);
        Ok(())
    }

    pub fn stop(&self, index: c_int) -> Outcome<()> {
        offmap_exit::catch_up();
        let device = self.device(index);
        if offmap_exit::has_begun() {
            // There is none if it failed to start during the exit, which libgomp was not told.
            let _ = device.inspect(|device| device.finish_at_exit());
            return Ok(());
        }
        let outcome = device?.shut_down();
        *self.slot(index)?.lock() = None;
        outcome
    }

    fn running(&self) -> impl Iterator<Item = Arc<PluginDevice>> {
        self.devices.iter().filter_map(|slot| slot.lock().clone())
    }

    /// Starts the deadline on all devices before it waits for any, so that they share one.
    fn drain_at_exit(&self, status: c_int) {
        lock::forget_held();
        let running: Vec<_> = self.running().collect();
        running.iter().for_each(|device| device.begin_exit());
        running.iter().for_each(|device| device.drain_at_exit());
        // No other thread is waiting under a lock of libgomp's now.
        if let Some(site) = (status != 0).then(Site::of_fatal_call).flatten() {
            let has_faulted = running.iter().any(|d| d.context.device.fault().is_some());
            for (position, device) in running.iter().enumerate() {
                device
                    .context
                    .observer
                    .fatal(site, position == 0, has_faulted);
            }
        }
    }
}
