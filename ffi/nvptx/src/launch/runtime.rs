//! Runs the constructors and destructors of an image, and lists its indirect functions.
//!
//! The host device needs none of this, since its kernels are the program's own code.

use std::ffi::CStr;
use std::sync::Arc;

use offmap::backend::cuda::driver::Handle;

use super::indirect;
use super::soft_stacks::SoftStacks;
use crate::context::Context;
use crate::engine::Module;
use crate::engine::cuda::Gpu;
use crate::error::Outcome;
use crate::gomp;
use crate::queues::Queues;
use crate::sys::lock::Mutex;

/// The kernel that runs constructors or destructors, as OpenACC and as OpenMP images name it.
type Names = [&'static CStr; 2];
const CONSTRUCTORS: Names = [
    c"__do_global_ctors__entry",
    c"__do_global_ctors__entry__mgomp",
];
const DESTRUCTORS: Names = [
    c"__do_global_dtors__entry",
    c"__do_global_dtors__entry__mgomp",
];

/// A kernel for one thread, and the size of its soft stack if it takes one.
type Routine = (Handle, Option<u64>);

/// What is left to do when an image is unloaded.
struct Cleanup {
    key: usize,
    destructors: Option<Routine>,
    indirect_table: Option<u64>,
}

pub struct Runtimes {
    context: Arc<Context>,
    queues: Arc<Queues>,
    /// These are in order of loading.
    cleanups: Mutex<Vec<Cleanup>>,
}

impl Runtimes {
    pub fn new(context: &Arc<Context>, queues: &Arc<Queues>) -> Self {
        Self {
            context: context.clone(),
            queues: queues.clone(),
            cleanups: Mutex::default(),
        }
    }

    /// Readies a newly loaded image. `indirect` has the host addresses of its indirect functions.
    pub fn start(&self, module: &Module, indirect: &[u64]) -> Outcome<()> {
        let Some(gpu) = self.context.engine.gpu() else {
            return Ok(());
        };
        // libgomp counts its nvptx devices first, so the plugin's index is the device's number.
        if gomp::get().release.icv_variable != gomp::DEVICE_NUMBER
            && let Some(number) = gpu.global(module.handle, gomp::DEVICE_NUMBER)?
        {
            gpu.initialise(number, &(self.context.index as i32).to_ne_bytes())?;
        }
        let indirect_table = list_indirect(gpu, module.handle, indirect)?;
        if let Some(constructors) = find_routine(gpu, module, CONSTRUCTORS)? {
            self.run(gpu, constructors)?;
        }
        let destructors = find_routine(gpu, module, DESTRUCTORS)?;
        if destructors.is_some() || indirect_table.is_some() {
            self.cleanups.lock().push(Cleanup {
                key: module.key,
                destructors,
                indirect_table,
            });
        }
        Ok(())
    }

    /// Runs an image's destructors. The device must be idle.
    pub fn stop(&self, key: usize) -> Outcome<()> {
        let found = self.cleanups.lock().extract_if(.., |c| c.key == key).next();
        let Some((gpu, cleanup)) = self.context.engine.gpu().zip(found) else {
            return Ok(());
        };
        if let Some(destructors) = cleanup.destructors {
            self.run(gpu, destructors)?;
        }
        // SAFETY: the image runs nothing more, and its cleanup is handed out once.
        Ok((cleanup.indirect_table).map_or(Ok(()), |table| unsafe { gpu.free(table) })?)
    }

    /// The images that have yet to be [stopped](Self::stop), with the latest first.
    pub fn unstopped(&self) -> Vec<usize> {
        self.cleanups.lock().iter().rev().map(|c| c.key).collect()
    }

    fn run(&self, gpu: &Gpu, (function, stack_bytes): Routine) -> Outcome<()> {
        self.queues.submit(None, |stream| {
            let launch = |top| {
                let operation = stream.begin()?;
                // SAFETY: the kernel takes the top of a stack or nothing, and the stack is released
                // only after this operation.
                Ok(unsafe { gpu.launch_function(&operation, function, [1; 3], 0, [top, 0, 0]) }?)
            };
            match stack_bytes {
                Some(size) => SoftStacks::default().with(stream, (1, size), |at| launch(at + size)),
                None => launch(0),
            }
        })
    }
}

fn find_routine(
    gpu: &Gpu,
    module: &Module,
    [plain, with_stack]: Names,
) -> Outcome<Option<Routine>> {
    Ok(match gpu.function(module.handle, plain)? {
        Some(function) => Some((function, None)),
        None => gpu
            .function(module.handle, with_stack)?
            .zip(Some(Some(module.stack_bytes))),
    })
}

/// Gives an image its table of indirect functions, and returns the table's address.
fn list_indirect(gpu: &Gpu, module: Handle, on_host: &[u64]) -> Outcome<Option<u64>> {
    if on_host.is_empty() {
        return Ok(None);
    }
    let hashed = gpu.global(module, c"__gomp_indirect_addr_hmap")?;
    let listed = gpu.global(module, c"__gomp_indirect_addr_map")?;
    let (pointer, build): (_, fn(&_) -> _) = match (hashed, listed) {
        (Some(pointer), _) => (pointer, indirect::hashed),
        (None, Some(pointer)) => (pointer, indirect::list),
        // No kernel makes an indirect call.
        (None, None) => return Ok(None),
    };
    let on_device = gpu.addresses(module, c"$offload_ind_func_table", on_host.len())?;
    let pairs = on_host.iter().zip(on_device);
    let pairs: Vec<_> = pairs.map(|(&host, device)| [host, device]).collect();
    let words = build(&pairs).into_iter();
    let bytes: Vec<_> = words.flat_map(u64::to_ne_bytes).collect();
    let table = gpu.alloc(bytes.len())?;
    gpu.initialise(table..table + bytes.len() as u64, &bytes)?;
    gpu.initialise(pointer, &table.to_ne_bytes())?;
    Ok(Some(table))
}
