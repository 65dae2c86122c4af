//! Call sites, as small numbers.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock, PoisonError, RwLock};

use offmap_protocol::{CodeAddress, Place};
use rustc_hash::FxHashMap;

use crate::{loaded, resolve, stack};

/// An instruction of the program or of one of its libraries. It stays valid when that is unloaded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site(u32);

#[derive(Default)]
struct Sites {
    in_memory: FxHashMap<usize, Site>,
    /// So that a library has the same sites each time that it is loaded.
    in_files: FxHashMap<CodeAddress, Site>,
    /// Site 1 comes first.
    addresses: Vec<CodeAddress>,
}

static SITES: LazyLock<RwLock<Sites>> = LazyLock::new(RwLock::default);

/// The code that lies between the program's call and this crate.
struct Runtime {
    plugin: Range<usize>,
    libgomp: Range<usize>,
    libc: Range<usize>,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Names some address in libgomp's code. Until then, the sites of calls are unknown.
///
/// # Safety
///
/// Neither that library nor the one that holds this crate is ever unloaded.
pub unsafe fn set_libgomp(address: usize) {
    let code_at = |address| loaded::find_map(|o| o.segment_at(address)).unwrap_or_default();
    RUNTIME.get_or_init(|| Runtime {
        plugin: code_at(set_libgomp as *const () as usize),
        libgomp: code_at(address),
        // The address of a function that programs use, such as `exit`, may be that of a stub.
        libc: code_at(libc::gnu_get_libc_release as *const () as usize),
    });
}

/// The functions of libgomp's through which the plugin was called, the innermost first. One that
/// ended in a tail call is missing.
pub fn calling_functions() -> Vec<usize> {
    unsafe extern "C" {
        fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
    }
    let mut functions = Vec::new();
    if let Some(runtime) = RUNTIME.get() {
        stack::find(|address| {
            let in_libgomp = runtime.libgomp.contains(&address);
            // SAFETY: the unwinder looks up any address.
            functions.extend(in_libgomp.then(|| unsafe { _Unwind_FindEnclosingFunction(address) }));
            !in_libgomp && !runtime.plugin.contains(&address)
        });
    }
    functions
}

/// Call this when a library is unloaded, since another may take its addresses.
pub fn forget_addresses() {
    let mut sites = SITES.write().unwrap_or_else(PoisonError::into_inner);
    sites.in_memory.clear();
}

impl Site {
    /// No call of the program's led here, or the stack could not be walked.
    pub const UNKNOWN: Self = Self(0);

    /// The program's call into libgomp that this thread is serving.
    pub fn here() -> Self {
        static WALKER: OnceLock<stack::Walker> = OnceLock::new();
        let Some(runtime) = RUNTIME.get() else {
            return Self::UNKNOWN;
        };
        let ours = [&runtime.plugin, &runtime.libgomp];
        // SAFETY: by the contract of `set_libgomp`.
        let walker = WALKER.get_or_init(|| unsafe { stack::Walker::new(&ours.map(|c| c.start)) });
        let caller = walker.find(|address| !ours.iter().any(|code| code.contains(&address)));
        // libc starts the threads of libgomp and of the plugin, and calls their exit handlers.
        let caller = caller.filter(|address| !runtime.libc.contains(address));
        caller.map_or(Self::UNKNOWN, Self::of_call)
    }

    /// For an exit handler: the call into libgomp from which `exit` was reached. It is `None` if
    /// the program itself called `exit` or returned from `main`, and if libgomp called the handler.
    pub fn of_fatal_call() -> Option<Self> {
        let (runtime, mut in_exit, mut in_libgomp) = (RUNTIME.get()?, false, false);
        let caller = stack::find(|address| {
            in_exit |= runtime.libc.contains(&address) && !in_libgomp;
            in_libgomp |= runtime.libgomp.contains(&address);
            let known = [&runtime.plugin, &runtime.libgomp, &runtime.libc];
            !known.iter().any(|code| code.contains(&address))
        });
        (in_exit && in_libgomp).then(|| caller.map_or(Self::UNKNOWN, Self::of_call))
    }

    /// The instruction at `address`. This takes locks, so a signal handler must not call it.
    pub fn at(address: usize) -> Self {
        Self::number(address, false)
    }

    /// The directive whose region the compiler turned into the host function at `address`.
    pub fn of_region(address: usize) -> Self {
        Self::number(address, true)
    }

    /// The instruction after a call may belong to the next line.
    fn of_call(return_address: usize) -> Self {
        Self::at(return_address - 1)
    }

    fn number(address: usize, is_region: bool) -> Self {
        let sites = SITES.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(&site) = sites.in_memory.get(&address) {
            return site;
        }
        drop(sites);
        let found = loaded::mapped_at(address).zip(loaded::bias_at(address));
        let found = found.map(|(object, bias)| CodeAddress {
            modified: resolve::modified(&object),
            object: object.into(),
            offset: address.wrapping_sub(bias) as u64,
            is_region,
        });
        let sites = &mut *SITES.write().unwrap_or_else(PoisonError::into_inner);
        let site = found.map_or(Self::UNKNOWN, |found| {
            *sites.in_files.entry(found).or_insert_with_key(|found| {
                sites.addresses.push(found.clone());
                Self(sites.addresses.len() as u32)
            })
        });
        sites.in_memory.insert(address, site);
        site
    }

    /// The site in a form that another process can [`resolve`](crate::resolve).
    pub fn address(self) -> Option<CodeAddress> {
        let sites = SITES.read().unwrap_or_else(PoisonError::into_inner);
        Some(sites.addresses[self.0.checked_sub(1)? as usize].clone())
    }

    /// Where it is in the source. This reads files, so call it only to print.
    pub fn place(self) -> Place {
        self.address()
            .map_or_else(Place::default, |address| resolve::resolve(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_keeps_its_number_and_leads_to_its_line() {
        #[rustfmt::skip]
        #[inline(never)]
        fn marker() -> u32 { line!() }
        let address = marker as *const () as usize;
        let site = Site::at(address);
        forget_addresses();
        assert_eq!(Site::at(address), site);
        let place = site.place();
        assert!(place.file.ends_with(file!()), "{place:?}");
        assert_eq!(place.line, marker());
        assert_eq!(Site::at(8), Site::UNKNOWN);
        assert_eq!(Site::UNKNOWN.place(), Place::default());
    }
}
