//! The linker and modules. A linked image is its inputs, one after another.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use crate::call::{Call, Out, call};
use crate::code::{self, Code, Result, require};
use crate::handle::Handle;
use crate::memory::{Block, Kind};
use crate::ptx::{self, Image};
use crate::rules::Rule;
use crate::settings::SETTINGS;
use crate::state::{Function, Module};

const INPUT_PTX: u32 = 1;

/// # Safety
/// `text` is null or a C string that outlives `'a`.
unsafe fn c_string<'a>(text: *const c_char) -> Result<&'a CStr> {
    require(!text.is_null())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// `options` and `values` are `count` `CUjit_option`s and their values.
unsafe fn empty_logs(count: u32, options: *const u32, values: *const usize) {
    const LOG_BUFFERS: [u32; 2] = [3, 5];
    for i in 0..count as usize {
        // SAFETY: the caller's promise. The value of these options is a buffer for text.
        unsafe {
            if LOG_BUFFERS.contains(&*options.add(i)) && *values.add(i) != 0 {
                *(*values.add(i) as *mut u8) = 0;
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLinkCreate_v2(
    count: u32,
    options: *const u32,
    values: *const usize,
    out: Out<Handle>,
) -> Code {
    call("cuLinkCreate", |call| {
        call.context()?;
        static COMPILER: Once = Once::new();
        // SAFETY: the library is never unloaded.
        COMPILER.call_once(|| unsafe { _ = libc::atexit(free_compiler) });
        // SAFETY: the client gives `count` options.
        unsafe { empty_logs(count, options, values) };
        let link = call.new_handle();
        out.set(link)?;
        call.links.insert(link, Vec::new());
        Ok(())
    })
}

static COMPILER_IS_FREED: AtomicBool = AtomicBool::new(false);

/// The real driver loads its compiler for the first link, and that library has exit handlers of its own.
extern "C" fn free_compiler() {
    COMPILER_IS_FREED.store(true, Ordering::Release);
}

fn link(call: &mut Call, handle: Handle) -> Result<&mut Vec<u8>> {
    if !call.links.contains_key(&handle) {
        return Err(call.bad_handle("linker", handle));
    }
    Ok(call.links.entry(handle).or_default())
}

/// The name and the options that follow `bytes` are ignored.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuLinkAddData_v2(
    handle: Handle,
    kind: u32,
    data: *const u8,
    bytes: usize,
) -> Code {
    call("cuLinkAddData", |call| {
        require(kind == INPUT_PTX && !data.is_null())?;
        // SAFETY: the client gives `bytes` of data.
        let input = unsafe { std::slice::from_raw_parts(data, bytes) };
        let text = CStr::from_bytes_until_nul(input).map_err(|_| code::INVALID_PTX)?;
        let image = link(call, handle)?;
        image.extend(ptx::origin_comment(data as usize).bytes());
        image.extend(text.to_bytes());
        Ok(())
    })
}

// GCC's plugin insists on the first versions of these two, and then calls the second.

#[unsafe(no_mangle)]
extern "C" fn cuLinkCreate() -> Code {
    code::NOT_SUPPORTED
}

#[unsafe(no_mangle)]
extern "C" fn cuLinkAddData() -> Code {
    code::NOT_SUPPORTED
}

#[unsafe(no_mangle)]
extern "C" fn cuLinkComplete(handle: Handle, out: Out<*const u8>, bytes: Out<usize>) -> Code {
    call("cuLinkComplete", |call| {
        if let Some(time) = SETTINGS.link_time {
            call.state.unlocked(|| std::thread::sleep(time));
            if COMPILER_IS_FREED.load(Ordering::Acquire) {
                Rule::Shutdown.broken(format_args!("a link outlasted the compiler's exit handler"));
            }
        }
        let image = link(call, handle)?;
        image.push(0);
        bytes.set_if_wanted(image.len());
        out.set(image.as_ptr())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuLinkDestroy(handle: Handle) -> Code {
    call("cuLinkDestroy", |call| {
        link(call, handle)?;
        call.links.remove(&handle);
        Ok(())
    })
}

fn load(call: &mut Call, out: Out<Handle>, text: &[u8]) -> Result {
    // Unlocked, because a thread in `dlopen` may hold the loader's lock and want ours.
    let read = || Image::read(&String::from_utf8_lossy(text), text.as_ptr() as usize);
    let image = Arc::new(call.state.unlocked(read));
    let context = call.context()?;
    let handle = call.new_handle();
    out.set(handle)?;
    call.modules.insert(
        handle,
        Module {
            context,
            image,
            globals: BTreeMap::new(),
        },
    );
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(out: Out<Handle>, image: *const c_char) -> Code {
    call("cuModuleLoadData", |call| {
        // SAFETY: both PTX and the double's linked images are C strings.
        load(call, out, unsafe { c_string(image) }?.to_bytes())
    })
}

/// The options that follow `image` are ignored.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(out: Out<Handle>, image: *const c_char) -> Code {
    call("cuModuleLoadDataEx", |call| {
        // SAFETY: both PTX and the double's linked images are C strings.
        load(call, out, unsafe { c_string(image) }?.to_bytes())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoad(out: Out<Handle>, path: *const c_char) -> Code {
    call("cuModuleLoad", |call| {
        // SAFETY: the client gives a C string.
        let path = unsafe { c_string(path) }?.to_string_lossy();
        load(
            call,
            out,
            &std::fs::read(&*path).map_err(|_| code::FILE_NOT_FOUND)?,
        )
    })
}

pub fn find(call: &Call, handle: Handle) -> Result<&Module> {
    let current = call.context()?;
    let module = call
        .modules
        .get(&handle)
        .ok_or_else(|| call.bad_handle("module", handle))?;
    call.same_context("a module", module.context, current)
        .map(|()| module)
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(handle: Handle) -> Code {
    call("cuModuleUnload", |call| {
        call.wait_until_idle(find(call, handle)?.context)?;
        call.functions
            .retain(|_, function| function.module != handle);
        let globals = call.modules.remove(&handle).map(|module| module.globals);
        for start in globals.into_iter().flat_map(BTreeMap::into_values) {
            // Each device's module has the same address for a variable shared with the host.
            if !call
                .modules
                .values()
                .flat_map(|m| m.globals.values())
                .any(|&s| s == start)
            {
                call.memory.release(start);
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    out: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Code {
    call("cuModuleGetFunction", |call| {
        // SAFETY: the client gives a C string.
        let name = unsafe { c_string(name) }?;
        let kernels = &find(call, module)?.image.kernels;
        let kernel = kernels
            .get(&*name.to_string_lossy())
            .ok_or(code::NOT_FOUND)?;
        let function = Function {
            module,
            name: Arc::new(name.to_owned()),
            parameter_sizes: kernel.parameter_sizes.clone(),
            has_soft_stacks: kernel.has_soft_stacks,
            host_code: kernel.host_code,
        };
        let handle = call.new_handle();
        call.functions.insert(handle, function);
        out.set(handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetGlobal_v2(
    address: Out<usize>,
    size: Out<usize>,
    handle: Handle,
    name: *const c_char,
) -> Code {
    call("cuModuleGetGlobal", |call| {
        // SAFETY: the client gives a C string.
        let name = unsafe { c_string(name) }?.to_string_lossy().into_owned();
        let module = find(call, handle)?;
        let variable = module.image.variables.get(&name).ok_or(code::NOT_FOUND)?;
        let (bytes, context) = (variable.bytes, module.context);
        let device = call.contexts[&context].device;
        let block = Block {
            start: 0,
            bytes: bytes.max(1),
            kind: Kind::Global,
            context,
            device,
        };
        let start = match (module.globals.get(&name), variable.host_storage) {
            (Some(&start), _) => start,
            (None, Some(start)) => call.memory.adopt(Block {
                start,
                kind: Kind::Alias,
                ..block
            }),
            (None, None) => call.memory.allocate(block)?,
        };
        call.modules
            .entry(handle)
            .and_modify(|module| _ = module.globals.insert(name, start));
        address.set_if_wanted(start);
        size.set_if_wanted(bytes);
        Ok(())
    })
}
