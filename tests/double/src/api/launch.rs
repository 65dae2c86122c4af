//! Kernel launches. A launch calls the kernel's host version once, whatever the grid.

use std::ffi::{c_int, c_void};

use super::device::{MULTIPROCESSORS, THREADS_PER_BLOCK};
use crate::call::{Call, Out, call};
use crate::code::{self, Code, Result, require};
use crate::handle::Handle;
use crate::memory::Use;
use crate::rules::Rule;
use crate::state::Function;
use crate::stop::stop;
use crate::work::{Parameters, Work};

/// Names the use of an address found among a kernel's arguments.
pub const KERNEL_DATA: &str = "a kernel";

fn find(call: &Call, handle: Handle) -> Result<&Function> {
    call.context()?;
    let function = call
        .functions
        .get(&handle)
        .ok_or_else(|| call.bad_handle("kernel", handle))?;
    super::module::find(call, function.module).map(|_| function)
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<c_int>, attribute: u32, function: Handle) -> Code {
    call("cuFuncGetAttribute", |call| {
        find(call, function)?;
        value.set(match attribute {
            0 => THREADS_PER_BLOCK,
            4 => 32,       // registers per thread
            5 | 6 => 90,   // PTX and binary versions
            8 => 48 << 10, // dynamic shared memory
            _ if attribute < 16 => 0,
            _ => return Err(code::INVALID_VALUE),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSize(
    grid: Out<c_int>,
    block: Out<c_int>,
    function: Handle,
    _shared_for_block: usize,
    _shared: usize,
    limit: c_int,
) -> Code {
    call("cuOccupancyMaxPotentialBlockSize", |call| {
        find(call, function)?;
        require(limit >= 0)?;
        grid.set(2 * MULTIPROCESSORS)?;
        block.set(if limit == 0 {
            THREADS_PER_BLOCK
        } else {
            limit.min(THREADS_PER_BLOCK)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    function: Handle,
    threads: c_int,
    _shared: usize,
) -> Code {
    call("cuOccupancyMaxActiveBlocksPerMultiprocessor", |call| {
        find(call, function)?;
        require(threads > 0)?;
        blocks.set((2 * THREADS_PER_BLOCK / threads).min(32))
    })
}

/// Reads a launch's parameters from either of its two forms.
///
/// # Safety
/// `list` and `extra` are as `cuLaunchKernel` documents, for parameters of these `sizes`.
unsafe fn read_parameters(
    sizes: &[usize],
    list: *const *const u8,
    mut extra: *const usize,
) -> Result<Parameters> {
    const END: usize = 0;
    const BUFFER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    require(list.is_null() || extra.is_null())?;
    let (mut buffer, mut buffer_size) = (std::ptr::null::<u8>(), 0);
    // SAFETY: `extra` is pairs of a key and a value, up to `END`.
    unsafe {
        while !extra.is_null() && *extra != END {
            match (*extra, *extra.add(1)) {
                (BUFFER, value) => buffer = value as *const u8,
                (BUFFER_SIZE, value) => buffer_size = *(value as *const usize),
                _ => return Err(code::INVALID_VALUE),
            }
            extra = extra.add(2);
        }
    }
    let mut parameters = Parameters::default();
    let mut offset = 0_usize;
    for (i, (parameter, &size)) in parameters.iter_mut().zip(sizes).enumerate() {
        offset = offset.next_multiple_of(size);
        require(
            size <= 8 && (!list.is_null() || !buffer.is_null() && offset + size <= buffer_size),
        )?;
        let mut bytes = [0; 8];
        // SAFETY: the list has an entry for each parameter, or the buffer was just checked.
        unsafe {
            let source = if list.is_null() {
                buffer.add(offset)
            } else {
                *list.add(i)
            };
            std::ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), size);
        }
        *parameter = usize::from_le_bytes(bytes);
        offset += size;
    }
    Ok(parameters)
}

/// The memory that a kernel can be seen to use: what its parameters point to and, for GCC's
/// kernels, the argument block, what that points to, and the soft stacks of `warps` warps.
fn uses(call: &Call, kernel: &Function, given: Parameters, warps: usize) -> Vec<Use> {
    let mut uses = Vec::new();
    let mut addresses = given.to_vec();
    if is_gcc_kernel(kernel) {
        let [arguments, stacks, stack_size, ..] = given;
        addresses.truncate(1);
        if let Some(block) = call.memory.uploads.arguments(arguments) {
            uses.push(Use::read(
                "a kernel's argument block",
                arguments,
                block.bytes,
            ));
            addresses.extend(block.words);
        }
        if kernel.has_soft_stacks {
            let bytes = warps * stack_size;
            if call.memory.holding(stacks, bytes).is_none() {
                Rule::Reuse.broken(format_args!(
                    "{bytes} bytes of soft stack overrun {stacks:#x}"
                ));
            }
            uses.push(Use::write("a kernel's soft stacks", stacks, bytes));
        }
    }
    addresses.retain(|&address| call.memory.holding(address, 1).is_some());
    uses.extend(
        addresses
            .into_iter()
            .map(|address| Use::read(KERNEL_DATA, address, 1)),
    );
    uses
}

fn is_gcc_kernel(kernel: &Function) -> bool {
    kernel.name.to_string_lossy().contains("$_omp_fn$")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    list: *const *const u8,
    extra: *const usize,
) -> Code {
    call("cuLaunchKernel", |call| {
        let kernel = find(call, function)?.clone();
        if let Some((hook, data)) = call.launch_hook {
            let device = call.contexts[&call.context()?].device;
            // SAFETY: the test gave this hook and its data together.
            call.state
                .unlocked(|| unsafe { hook(data as *mut c_void, device, kernel.name.as_ptr()) });
        }
        let stream = call.own_stream(stream)?;
        let threads = u128::from(block_x) * u128::from(block_y) * u128::from(block_z);
        require((1..=THREADS_PER_BLOCK as u128).contains(&threads) && block_z <= 64)?;
        require((1..1 << 31).contains(&grid_x) && shared_bytes <= 48 << 10)?;
        require((1..1 << 16).contains(&grid_y) && (1..1 << 16).contains(&grid_z))?;
        if kernel.host_code.is_none() && is_gcc_kernel(&kernel) {
            stop(format_args!(
                "no host version of {:?}: is it stripped?",
                kernel.name
            ));
        }
        // SAFETY: the client passes the parameters that the kernel declares.
        let parameters = unsafe { read_parameters(&kernel.parameter_sizes, list, extra) }?;
        let uses = uses(
            call,
            &kernel,
            parameters,
            grid_x as usize * block_y as usize,
        );
        call.submit(
            stream,
            Work::Kernel {
                host_code: kernel.host_code,
                parameters,
            },
            uses,
        );
        Ok(())
    })
}
