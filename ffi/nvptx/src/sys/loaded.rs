//! The program and the libraries that the loader has mapped.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libc::dl_phdr_info;
use object::elf::{DT_NULL, DT_STRSZ, DT_STRTAB};
use offmap_protocol::PTX_MARKERS;

/// The functions of libgomp's that start an OpenMP and an OpenACC region.
pub const OPENMP_LAUNCH: &CStr = c"GOMP_target_ext";
pub const OPENACC_LAUNCH: &CStr = c"GOACC_parallel_keyed";

/// The program or one library. The loader keeps it mapped for as long as this exists.
struct Object<'a> {
    name: &'a CStr,
    bias: usize,
    headers: &'a [libc::Elf64_Phdr],
}

/// Calls `ask` for each loaded object, and returns the first answer that it gives.
fn find_map<T>(mut ask: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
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
    fn path(&self) -> PathBuf {
        match self.name.to_bytes() {
            [] => "/proc/self/exe".into(),
            name => OsStr::from_bytes(name).into(),
        }
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &libc::Elf64_Phdr> {
        self.headers.iter().filter(move |h| h.p_type == kind)
    }

    fn holds(&self, address: usize) -> bool {
        let inside = address.wrapping_sub(self.bias) as u64;
        (self.segments(libc::PT_LOAD)).any(|h| inside.wrapping_sub(h.p_vaddr) < h.p_memsz)
    }

    /// The value of an entry of its dynamic section.
    fn dynamic_value(&self, tag: u32) -> Option<usize> {
        let dynamic = self.segments(libc::PT_DYNAMIC).next()?;
        let start = self.bias.wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
        let count = dynamic.p_memsz as usize / size_of::<[usize; 2]>();
        // SAFETY: the segment is mapped, and is a list of tags and values.
        let entries = unsafe { std::slice::from_raw_parts(start, count) }.iter();
        let mut entries = entries.take_while(|entry| entry[0] != DT_NULL as usize);
        Some(entries.find(|entry| entry[0] == tag as usize)?[1])
    }

    /// The address in an entry of its dynamic section. The loader relocates only some of them.
    fn dynamic_address(&self, tag: u32) -> Option<usize> {
        let value = self.dynamic_value(tag)?;
        let places = [value, value.wrapping_add(self.bias)];
        places.into_iter().find(|at| self.holds(*at))
    }

    /// The names of the symbols and the symbol versions that it imports and exports.
    fn dynamic_names(&self) -> Option<&[u8]> {
        let table = self.dynamic_address(DT_STRTAB)? as *const u8;
        // SAFETY: the loader itself reads this table.
        Some(unsafe { std::slice::from_raw_parts(table, self.dynamic_value(DT_STRSZ)?) })
    }

    fn has_ptx(&self) -> bool {
        let is_constant =
            |h: &&libc::Elf64_Phdr| h.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R;
        let mut constants: Vec<_> = self.segments(libc::PT_LOAD).filter(is_constant).collect();
        // The constants come after the code, unless they share its segment.
        constants.reverse();
        constants.iter().any(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize) as *const u8;
            // SAFETY: the segment is mapped and readable, and nothing writes to it.
            let bytes = unsafe { std::slice::from_raw_parts(start, header.p_filesz as usize) };
            PTX_MARKERS.iter().any(|marker| contains(bytes, marker))
        })
    }
}

fn contains(bytes: &[u8], text: &[u8]) -> bool {
    memchr::memmem::find(bytes, text).is_some()
}

/// Every name in the dynamic string table of the object that holds `address`. These include the
/// symbol versions that it defines, which `dlvsym` can only test one at a time.
pub fn dynamic_names_at(address: usize) -> Option<Vec<String>> {
    find_map(|object| {
        let names = object.dynamic_names().filter(|_| object.holds(address))?;
        let names = String::from_utf8_lossy(names);
        Some(names.split('\0').map(Into::into).collect())
    })
}

/// The load bias of the object that holds `address`: what the loader added to its addresses.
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

fn mapped_at(address: usize) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|byte| *byte == b'\n').find_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
        let mut numbers = str::from_utf8(fields).ok()?.split(['-', ' ']);
        let mut next = || usize::from_str_radix(numbers.next()?, 16).ok();
        let is_inside = (next()?..next()?).contains(&address);
        is_inside.then(|| OsStr::from_bytes(path).into())
    })
}

/// The file of an object that calls `launch` but has no image for NVIDIA GPUs.
pub fn object_without_image(launch: &CStr) -> Option<PathBuf> {
    find_map(|object| {
        let names = object.dynamic_names()?;
        let is_libgomp = contains(names, b"GOMP_PLUGIN_");
        let launches = !is_libgomp && contains(names, launch.to_bytes_with_nul());
        let has_image = || contains(names, b"GOMP_offload_register") && object.has_ptx();
        (launches && !has_image()).then(|| object.path())
    })
}
