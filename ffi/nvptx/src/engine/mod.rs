//! What runs the kernels: a GPU, or the host.

pub mod cuda;
mod host;
mod kernel;
mod order;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use offmap::backend::host::Host;
use offmap::{Config, Device, Operation};
use offmap_protocol::Settings;
use offmap_ptx::watch;

use self::cuda::Gpu;
pub use self::host::HostCall;
pub use self::kernel::{Kernel, Launch, Module, RegionLaunch};
pub use self::order::LaunchSize;
use crate::error::Outcome;
use crate::gomp::geometry::{Occupancy, WARP};
use crate::gomp::image::Image;
use crate::sys::lock::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cuda,
    Host,
}

pub struct Engine {
    /// This is `None` on the host device.
    gpu: Option<Gpu>,
    modules: Mutex<Vec<Arc<Module>>>,
}

impl Engine {
    pub fn open(
        kind: Kind,
        index: usize,
        settings: &Settings,
        config: Config,
    ) -> Outcome<(Device, Self)> {
        let (device, gpu) = if kind == Kind::Cuda {
            let (backend, gpu) = Gpu::open(index, settings.kernel_heap)?;
            (Device::new(backend, config)?, Some(gpu))
        } else {
            let backend = Host::new(settings.host_capacity()).lazy(settings.check);
            (Device::new(backend, config)?, None)
        };
        let modules = Mutex::default();
        Ok((device, Self { gpu, modules }))
    }

    /// The GPU, for what the host device has no counterpart of.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    /// Whether streams are CUDA's, so that there is a default stream and a program can share them.
    pub fn has_cuda_streams(&self) -> bool {
        self.gpu.is_some()
    }

    /// Whether the device's memory is the process's own. The CPU can then write to blocks, and a
    /// declared variable is the host's variable.
    pub fn uses_host_memory(&self) -> bool {
        self.gpu.is_none()
    }

    pub fn name(&self) -> &CStr {
        self.gpu().map_or(c"offmap host device", |gpu| &gpu.name)
    }

    pub fn load(&self, image: &Image, settings: &Settings) -> Outcome<Arc<Module>> {
        let mut module = match &self.gpu {
            Some(gpu) => gpu.load(image, settings)?,
            None => host::load(image)?,
        };
        if settings.observed() {
            let kernels = module.kernels.iter_mut().zip(host::functions(image));
            kernels.for_each(|(kernel, function)| kernel.host_function = function);
        }
        if settings.check {
            self.prepare_for_check(&mut module, image)?;
        }
        let module = Arc::new(module);
        self.modules.lock().push(module.clone());
        Ok(module)
    }

    fn prepare_for_check(&self, module: &mut Module, image: &Image) -> Outcome<()> {
        let names = image
            .kernels
            .iter()
            .map(|(name, _)| name.to_str().unwrap_or_default());
        let facts = watch::facts(&image.objects, &names.collect::<Vec<_>>());
        let table = self
            .gpu()
            .map(|gpu| gpu.global(module.handle, watch::TABLE));
        let table = table.transpose()?.flatten().map(|global| global.start);
        for (kernel, facts) in module.kernels.iter_mut().zip(facts) {
            (kernel.facts, kernel.watch_table) = (facts, table);
        }
        Ok(())
    }

    /// Unloads an image. No work may be left that uses it.
    pub fn unload(&self, key: usize) -> Outcome<()> {
        let module = self.modules.lock().extract_if(.., |m| m.key == key).next();
        let loaded = self.gpu().zip(module);
        loaded.map_or(Ok(()), |(gpu, module)| gpu.unload(&module))
    }

    /// Gives back all that the engine has from the driver. No work may be left. The kernels' records
    /// stay, because other threads may still have pointers to them.
    pub fn close(&self) {
        if let Some(gpu) = &self.gpu {
            let modules = self.modules.lock().clone();
            // Errors from teardown help nobody.
            modules.iter().for_each(|module| drop(gpu.unload(module)));
            gpu.close();
        }
    }

    /// The variable or the driver's allocation that holds `address`.
    pub fn extent(&self, address: u64) -> Outcome<Option<Range<u64>>> {
        if let Some(gpu) = &self.gpu {
            return Ok(gpu.extent(address)?);
        }
        let modules = self.modules.lock();
        let mut variables = modules.iter().flat_map(|module| &module.variables);
        Ok(variables.find(|range| range.contains(&address)).cloned())
    }

    /// The launch that best fills the device. `limit` bounds the threads in a block, unless it is 0.
    pub fn occupancy(&self, kernel: &Kernel, limit: u32) -> offmap::Result<Occupancy> {
        let (blocks, threads) = (1, WARP);
        let on_host = Ok(Occupancy { blocks, threads });
        (self.gpu()).map_or(on_host, |gpu| gpu.occupancy(kernel, limit))
    }

    /// How many blocks of `threads` the device's registers hold at once.
    pub fn resident_blocks(&self, kernel: &Kernel, threads: u32) -> u32 {
        (self.gpu()).map_or(1, |gpu| gpu.resident_blocks(kernel, threads))
    }

    pub fn launch(&self, on: &mut Operation, kernel: &Kernel, launch: Launch) -> Outcome<()> {
        match &self.gpu {
            Some(gpu) => Ok(gpu.launch(on, kernel, launch)?),
            None => host::launch(on, kernel, launch),
        }
    }
}
