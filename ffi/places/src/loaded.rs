//! The program and the libraries that the loader has mapped.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The program or a library. The loader keeps it mapped for as long as this exists.
pub struct Object<'a> {
    name: &'a CStr,
    bias: usize,
    headers: &'a [libc::Elf64_Phdr],
}

/// The first answer that `ask` gives.
pub fn find_map<T>(mut ask: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn each(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes one object, and passes on the pointer given below.
        unsafe {
            let info = &*info;
            let object = Object {
                name: CStr::from_ptr(info.dlpi_name),
                bias: info.dlpi_addr as usize,
                headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            };
            (*visit.cast::<Visit>())(&object).into()
        }
    }
    let mut found = None;
    let mut visit: Visit = &mut |object| {
        found = ask(object);
        found.is_some()
    };
    // SAFETY: `each` takes the pointer as the `Visit` that it is.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    found
}

impl Object<'_> {
    /// The name under which the loader opened it.
    pub fn path(&self) -> PathBuf {
        match self.name.to_bytes() {
            [] => "/proc/self/exe".into(),
            name => OsStr::from_bytes(name).into(),
        }
    }

    /// Its program headers of one type.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &libc::Elf64_Phdr> {
        self.headers.iter().filter(move |h| h.p_type == kind)
    }

    /// What is added to the addresses in its file.
    pub fn bias(&self) -> usize {
        self.bias
    }

    /// Where one of its segments lies in memory.
    pub fn extent(&self, segment: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(segment.p_vaddr as usize);
        start..start + segment.p_memsz as usize
    }

    /// The loaded segment that holds `address`.
    pub fn segment_at(&self, address: usize) -> Option<Range<usize>> {
        let mut extents = self.segments(libc::PT_LOAD).map(|h| self.extent(h));
        extents.find(|extent| extent.contains(&address))
    }

    /// Whether `address` is in one of its segments.
    pub fn holds(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }
}

/// What is added to the addresses of the object that holds `address`.
pub fn bias_at(address: usize) -> Option<usize> {
    find_map(|object| object.holds(address).then_some(object.bias))
}

/// The file of the object that holds `address`.
pub fn file_at(address: usize) -> Option<PathBuf> {
    // The loader's name for it may be relative to a directory that the program has left.
    let named = || find_map(|object| object.holds(address).then(|| object.path()));
    mapped_at(address)
        .filter(|path| path.is_file())
        .or_else(named)
}

/// The kernel's name for the file that is mapped at `address`. It ends in ` (deleted)` if the file
/// has been removed or replaced.
pub(crate) fn mapped_at(address: usize) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|byte| *byte == b'\n').find_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
        let (start, end) = str::from_utf8(fields)
            .ok()?
            .split(' ')
            .next()?
            .split_once('-')?;
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
        (start?..end?)
            .contains(&address)
            .then(|| OsStr::from_bytes(path).into())
    })
}
