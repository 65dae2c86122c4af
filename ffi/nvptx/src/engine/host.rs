//! Runs the host versions of an image's kernels, which GCC puts in every binary.
//!
//! The object that holds the image lists them, in the image's order, in its section
//! `.gnu.offload_funcs`, and lists the variables as address and size in `.gnu.offload_vars`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ReadCache};
use offmap::Operation;
use offmap_places::loaded::{bias_at, file_at};

use super::kernel::{Kernel, Launch, Module};
use crate::error::{Failure, Outcome};
use crate::gomp::{self, image::Image};
use crate::sys::thread::IN_KERNEL;

/// Marks the size of a `link` variable, whose device side is only a pointer to its mapping.
const LINK: usize = 1 << (usize::BITS - 1);

/// The object's tables of kernels and of variables.
fn tables(image: &Image) -> Result<[Vec<usize>; 2], Box<dyn std::error::Error>> {
    let object = file_at(image.key).zip(bias_at(image.key));
    let (path, bias) = object.ok_or("the image is in no loaded object")?;
    let file = std::fs::File::open(&path).map_err(|error| {
        format!("cannot open {path:?}: {error}; keep that file until its first region has run")
    })?;
    let file = ReadCache::new(file);
    let elf = ElfFile64::<object::Endianness, _>::parse(&file)?;
    let table = |name| {
        let Some(section) = elf.section_by_name(name).filter(|found| found.size() > 0) else {
            return Ok(Vec::new());
        };
        let (start, size) = (bias + section.address() as usize, section.size() as usize);
        let is_loaded = |at| bias_at(at) == Some(bias);
        if !is_loaded(start) || !is_loaded(start + size - 1) || start % align_of::<usize>() != 0 {
            return Err("its file has changed since it was loaded");
        }
        let count = size / size_of::<usize>();
        // SAFETY: the section is mapped and aligned, and the loader has relocated its words.
        Ok(unsafe { std::slice::from_raw_parts(start as *const usize, count) }.to_vec())
    };
    Ok([table(".gnu.offload_funcs")?, table(".gnu.offload_vars")?])
}

/// The addresses of the host versions of an image's kernels; none if they cannot be found.
pub fn functions(image: &Image) -> Vec<usize> {
    let functions = tables(image).map(|[functions, _]| functions).ok();
    functions
        .filter(|found| found.len() == image.kernels.len())
        .unwrap_or_default()
}

pub fn load(image: &Image) -> Outcome<Module> {
    let refuse = |why: &dyn std::fmt::Display| {
        let what = "the host device cannot find this program's kernels";
        Failure::Refused(format!("{what}: {why}"))
    };
    let [functions, variables] = tables(image).map_err(|why| refuse(&why))?;
    if (functions.len(), variables.len()) != (image.kernels.len(), 2 * image.variables.len()) {
        return Err(refuse(&"its offload sections do not match its image"));
    }
    let cells: Box<[_]> = image.variables.iter().map(|_| AtomicU64::new(0)).collect();
    let extent = |(pair, cell): (&[usize], &AtomicU64)| match pair[1] & LINK {
        0 => pair[0] as u64..(pair[0] + pair[1]) as u64,
        _ => cell.as_ptr() as u64..cell.as_ptr() as u64 + 8,
    };
    let order = Arc::default();
    let kernel = |(&(name, dims), function)| Kernel::new(name, dims, function, &order);
    Ok(Module {
        key: image.key,
        kernels: image.kernels.iter().zip(functions).map(kernel).collect(),
        variables: variables.chunks_exact(2).zip(&cells).map(extent).collect(),
        cells,
        ..Module::default()
    })
}

/// One call of a kernel's host version.
#[derive(Clone, Copy)]
pub struct HostCall {
    function: usize,
    launch: Launch,
}

impl HostCall {
    pub fn new(kernel: &Kernel, launch: Launch) -> Self {
        let function = kernel.function;
        Self { function, launch }
    }

    /// The address of the kernel's arguments.
    pub fn arguments(self) -> u64 {
        match self.launch {
            Launch::OpenAcc { array, .. } => array,
            Launch::OpenMp(region) => region.variables,
        }
    }

    /// The same call, in which an OpenMP region starts no threads unless a clause of its own says so.
    pub fn with_one_thread(mut self) -> Self {
        if let Launch::OpenMp(region) = &mut self.launch {
            region.thread_limit = 1;
        }
        self
    }

    /// # Safety
    ///
    /// The kernel is one of the host device's, its image is loaded, and its arguments are live.
    pub unsafe fn run(self) {
        let (function, arguments) = (self.function, self.arguments());
        IN_KERNEL.set(true);
        // SAFETY: by this function's contract.
        unsafe {
            match self.launch {
                Launch::OpenAcc { .. } => {
                    std::mem::transmute::<usize, unsafe extern "C" fn(u64)>(function)(arguments);
                }
                Launch::OpenMp(region) => {
                    gomp::get().run_on_host(function, arguments, region.thread_limit);
                }
            }
        }
        IN_KERNEL.set(false);
    }
}

pub fn launch(operation: &mut Operation, kernel: &Kernel, launch: Launch) -> Outcome<()> {
    let call = HostCall::new(kernel, launch);
    // SAFETY: the arguments outlive the operation, and an image is unloaded only after its work.
    Ok(operation.run(move || unsafe { call.run() })?)
}
