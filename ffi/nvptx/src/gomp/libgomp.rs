//! The calling libgomp. Its functions are looked up at run time, so that one binary serves every
//! release and links against none.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::fmt::Display;
use std::sync::OnceLock;

use super::geometry::Request;
use super::release::Release;
use crate::sys::loaded;

/// `GOMP_target_ext`. The pointers that the plugin leaves null are declared as words.
type Target = unsafe extern "C" fn(c_int, usize, usize, u64, u64, u64, c_uint, u64, *const isize);

/// `GOMP_PLUGIN_target_rev`. libgomp 13 ends it with two copy functions and their token, and later
/// releases with a queue. Given nulls, each uses the plugin's synchronous copies.
type Reverse = unsafe extern "C" fn(u64, u64, u64, u64, u64, c_int, usize, usize, usize);

pub struct Libgomp {
    pub release: Release,
    /// Whether `GOMP_DEBUG` is on.
    debugging: bool,
    error: unsafe extern "C" fn(*const c_char, ...),
    debug: unsafe extern "C" fn(c_int, *const c_char, ...),
    acc_thread: extern "C" fn() -> *mut c_void,
    acc_default_dim: extern "C" fn(c_uint) -> c_int,
    task_completion: unsafe extern "C" fn(*mut c_void),
    pub(super) goacc_thread: extern "C" fn() -> *mut c_void,
    pub(super) profiling_dispatch: unsafe extern "C" fn(*mut c_int, *mut c_void, *mut c_int),
    /// The addresses of `acc_malloc` and `omp_target_alloc`.
    pub allocators: [usize; 2],
    /// The addresses of the functions behind `target`, `target data` and OpenACC's `declare`.
    pub constructs: [usize; 3],
    /// The address of the one behind `target enter data`.
    pub enter_data: usize,
    target: Target,
    num_threads: extern "C" fn() -> c_int,
    proc_bind: extern "C" fn() -> c_int,
    reverse: Option<Reverse>,
    is_present: extern "C" fn(usize, c_int) -> c_int,
    acc_deviceptr: extern "C" fn(usize) -> usize,
    mapped_ptr: Option<extern "C" fn(usize, c_int) -> usize>,
}

static LIBGOMP: OnceLock<Libgomp> = OnceLock::new();

/// Finds the libgomp that is loading the plugin, or says why it cannot be served.
pub fn connect() -> Result<&'static Libgomp, String> {
    match LIBGOMP.get() {
        Some(known) => Ok(known),
        None => Libgomp::find().map(|found| LIBGOMP.get_or_init(|| found)),
    }
}

/// libgomp calls `GOMP_OFFLOAD_version` first, and nothing else unless that connected.
pub fn get() -> &'static Libgomp {
    LIBGOMP
        .get()
        .expect("GOMP_OFFLOAD_version was not called first")
}

/// # Safety
///
/// `F` is the type of a pointer to the function `name` of the open library `handle`.
unsafe fn function<F: Copy>(handle: *mut c_void, name: &CStr) -> Result<F, String> {
    // SAFETY: by this function's contract.
    match unsafe { libc::dlsym(handle, name.as_ptr()) } {
        missing if missing.is_null() => Err(format!("this libgomp lacks {name:?}")),
        // SAFETY: by this function's contract.
        address => Ok(unsafe { std::mem::transmute_copy(&address) }),
    }
}

impl Libgomp {
    fn find() -> Result<Self, String> {
        let flags = libc::RTLD_NOLOAD | libc::RTLD_LAZY;
        // SAFETY: this loads nothing. The handle is never closed, so the functions stay valid.
        let handle = unsafe { libc::dlopen(c"libgomp.so.1".as_ptr(), flags) };
        if handle.is_null() {
            return Err("cannot tell the version of a statically linked libgomp; \
                        link the program against libgomp.so.1"
                .into());
        }
        // SAFETY: the handle is open and both strings end in NUL.
        let exports = |name: &CStr, version: &CStr| unsafe {
            !libc::dlvsym(handle, name.as_ptr(), version.as_ptr()).is_null()
        };
        // SAFETY: the function is taken only as an address.
        let inside = unsafe { function(handle, c"GOMP_PLUGIN_error") }?;
        let names = loaded::dynamic_names_at(inside).unwrap_or_default();
        let release = Release::detect(exports, &names)?;
        let debug = std::env::var("GOMP_DEBUG").unwrap_or_default();
        // SAFETY: each field has the type that libgomp 12 to 17 declare for that function.
        unsafe {
            Ok(Self {
                release,
                debugging: debug.trim().parse().is_ok_and(|level: u32| level != 0),
                error: function(handle, c"GOMP_PLUGIN_error")?,
                debug: function(handle, c"GOMP_PLUGIN_debug")?,
                acc_thread: function(handle, c"GOMP_PLUGIN_acc_thread")?,
                acc_default_dim: function(handle, c"GOMP_PLUGIN_acc_default_dim")?,
                task_completion: function(handle, c"GOMP_PLUGIN_target_task_completion")?,
                goacc_thread: function(handle, c"GOMP_PLUGIN_goacc_thread")?,
                profiling_dispatch: function(handle, c"GOMP_PLUGIN_goacc_profiling_dispatch")?,
                allocators: [
                    function(handle, c"acc_malloc")?,
                    function(handle, c"omp_target_alloc")?,
                ],
                constructs: [
                    function(handle, c"GOMP_target_ext")?,
                    function(handle, c"GOMP_target_data_ext")?,
                    function(handle, c"GOACC_declare")?,
                ],
                enter_data: function(handle, c"GOMP_target_enter_exit_data")?,
                target: function(handle, c"GOMP_target_ext")?,
                num_threads: function(handle, c"omp_get_num_threads")?,
                proc_bind: function(handle, c"omp_get_proc_bind")?,
                reverse: function(handle, c"GOMP_PLUGIN_target_rev").ok(),
                is_present: function(handle, c"omp_target_is_present")?,
                acc_deviceptr: function(handle, c"acc_deviceptr")?,
                mapped_ptr: function(handle, c"omp_get_mapped_ptr").ok(),
            })
        }
    }

    /// Some address in libgomp's code.
    pub fn address(&self) -> usize {
        self.task_completion as usize
    }

    /// Whether a host address is mapped on a running device. This takes the device's lock.
    pub fn is_mapped(&self, host: u64, device: usize) -> bool {
        (self.is_present)(host as usize, device as c_int) != 0
    }

    /// What a host address is mapped to on a running device. This takes the device's lock. Under
    /// libgomp 12 there is an answer only on a thread that has used OpenACC.
    pub fn device_address(&self, host: u64, device: usize) -> Option<u64> {
        let address = match self.mapped_ptr {
            Some(mapped_ptr) => mapped_ptr(host as usize, device as c_int),
            None if self.thread_data().is_null() => 0,
            None => (self.acc_deviceptr)(host as usize),
        };
        (address != 0).then_some(address as u64)
    }

    /// Prints `libgomp: ` and the message.
    pub fn error(&self, message: impl Display) {
        // SAFETY: the format takes one string.
        unsafe { (self.error)(c"%s".as_ptr(), c_text(message).as_ptr()) }
    }

    /// Prints a line under `GOMP_DEBUG=1`.
    pub fn debug(&self, line: std::fmt::Arguments) {
        if self.debugging {
            // SAFETY: the format takes one string.
            unsafe { (self.debug)(0, c"%s\n".as_ptr(), c_text(line).as_ptr()) }
        }
    }

    /// What `create_thread_data` returned for this thread, or null.
    pub fn thread_data(&self) -> *mut c_void {
        (self.acc_thread)()
    }

    /// `GOMP_OPENACC_DIM` for gangs (0) or workers (1); 0 if unset.
    pub fn default_dim(&self, axis: u32) -> u32 {
        (self.acc_default_dim)(axis).max(0) as u32
    }

    /// How many threads of the calling thread's team run on its CPUs. Bound threads have their own.
    pub fn threads_sharing_cpus(&self) -> usize {
        match (self.proc_bind)() {
            0 => (self.num_threads)() as usize,
            _ => 1,
        }
    }

    /// # Safety
    ///
    /// `task` came from `async_run`, and is completed once.
    pub unsafe fn complete_task(&self, task: usize) {
        // SAFETY: by this function's contract.
        unsafe { (self.task_completion)(task as *mut c_void) }
    }

    /// Has libgomp copy the data of a reverse offload, run its function and copy the data back.
    ///
    /// # Safety
    ///
    /// The arguments are the request of a kernel that waits for this.
    pub unsafe fn reverse_offload(&self, function: u64, maps: [u64; 4], device: c_int) {
        let [count, addresses, sizes, kinds] = maps;
        if let Some(reverse) = self.reverse {
            // SAFETY: by this function's contract.
            unsafe { reverse(function, count, addresses, sizes, kinds, device, 0, 0, 0) }
        }
    }

    /// Runs the host version of a target region as libgomp's own fallback does, with the fresh
    /// OpenMP state that a region starts with.
    ///
    /// # Safety
    ///
    /// `function` is such a region, and `variables` is its argument.
    pub unsafe fn run_on_host(&self, function: usize, variables: u64, thread_limit: u32) {
        const HOST_FALLBACK: c_int = -2;
        let options = [Request::encode_thread_limit(thread_limit), 0];
        let (run, list) = (self.target, options.as_ptr());
        // SAFETY: with no maps and no dependences, only the function and the options are read.
        unsafe { run(HOST_FALLBACK, function, 0, variables, 0, 0, 0, 0, list) }
    }
}

fn c_text(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}
