//! Gives NVTX ranges to Nsight Systems, or to any tool that is attached in the same way.
//!
//! NVTX is a set of C headers with no library behind it. A tool names a library of its own in
//! `NVTX_INJECTION64_PATH`, and that library writes its functions into a table of the program's.
//! This is the program's side of that, as `nvtxTypes.h` declares it, for two functions.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Acquire, Ordering::Relaxed};

const CALLBACKS_TABLE: u32 = 1;
const VERSION_TABLE: u32 = 3;
const CORE_MODULE: c_int = 1;
/// The number of the core module's functions, and the places of `nvtxRangePushA` and `nvtxRangePop`.
const CORE_SIZE: usize = 16;
const PUSH: usize = 9;
const POP: usize = 11;

type Slot = AtomicPtr<c_void>;

/// The tool gets a table of pointers to the slots, which ends with a null.
static SLOTS: [Slot; CORE_SIZE] = [const { AtomicPtr::new(null_mut()) }; CORE_SIZE];
static TABLE: [AtomicPtr<Slot>; CORE_SIZE + 1] =
    [const { AtomicPtr::new(null_mut()) }; CORE_SIZE + 1];

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(c_int, *mut *const c_void, *mut c_uint) -> c_int,
}

#[repr(C)]
struct Version {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "C" fn(u32),
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks {
        size: size_of::<Callbacks>(),
        module_table,
    };
    static VERSION: Version = Version {
        size: size_of::<Version>(),
        version: 3,
        reserved: 0,
        set_tool_version: ignore,
    };
    match id {
        CALLBACKS_TABLE => (&raw const CALLBACKS).cast(),
        VERSION_TABLE => (&raw const VERSION).cast(),
        _ => null(),
    }
}

unsafe extern "C" fn module_table(
    module: c_int,
    table: *mut *const c_void,
    size: *mut c_uint,
) -> c_int {
    // SAFETY: the tool passes null or a place for each answer.
    if let (CORE_MODULE, table, size) = unsafe { (module, table.as_mut(), size.as_mut()) } {
        table
            .into_iter()
            .for_each(|table| *table = TABLE.as_ptr().cast());
        size.into_iter()
            .for_each(|size| *size = CORE_SIZE as c_uint);
    }
    (module == CORE_MODULE).into()
}

/// An attached tool's `nvtxRangePushA` and `nvtxRangePop`.
#[derive(Clone, Copy)]
pub struct Nvtx(
    unsafe extern "C" fn(*const c_char) -> c_int,
    extern "C" fn() -> c_int,
);

/// A range on this thread, which ends when this is dropped.
pub struct Range(Nvtx);

impl Nvtx {
    /// `None` unless a tool is attached.
    pub fn get() -> Option<Self> {
        static TOOL: OnceLock<Option<Nvtx>> = OnceLock::new();
        *TOOL.get_or_init(Self::attach)
    }

    fn attach() -> Option<Self> {
        type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
        let path = std::env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())?;
        let path = CString::new(path.into_vec()).ok()?;
        for (entry, slot) in TABLE.iter().zip(&SLOTS).skip(1) {
            entry.store(std::ptr::from_ref(slot).cast_mut(), Relaxed);
        }
        // SAFETY: the user has named this library as an NVTX tool, so its function and those that it
        // puts in the slots have these types. It is never closed. A null pointer becomes `None`.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY).as_mut()?;
            let initialize = libc::dlsym(library, c"InitializeInjectionNvtx2".as_ptr());
            let initialize: Option<Initialize> = std::mem::transmute(initialize);
            (initialize?(export_table) != 0).then_some(())?;
            let push: Option<_> = std::mem::transmute_copy(&SLOTS[PUSH].load(Acquire));
            let pop: Option<_> = std::mem::transmute_copy(&SLOTS[POP].load(Acquire));
            Some(Self(push?, pop?))
        }
    }

    pub fn range(self, name: String) -> Range {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the name ends in NUL, and the tool copies it.
        unsafe { (self.0)(name.as_ptr()) };
        Range(self)
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        (self.0.1)();
    }
}
