//! What the program and its libraries import, and whether they hold an offload image.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::LazyLock;

use object::elf::{DT_NULL, DT_STRSZ, DT_STRTAB};
use offmap_places::loaded::{Object, find_map};
use offmap_protocol::PTX_MARKERS;

/// The functions of libgomp's that start an OpenMP and an OpenACC region.
pub const OPENMP_LAUNCH: &CStr = c"GOMP_target_ext";
pub const OPENACC_LAUNCH: &CStr = c"GOACC_parallel_keyed";

/// The value of an entry of an object's dynamic section.
fn dynamic_value(object: &Object, tag: i64) -> Option<usize> {
    let dynamic = object.segments(libc::PT_DYNAMIC).next()?;
    let start = object.bias().wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
    let count = dynamic.p_memsz as usize / size_of::<[usize; 2]>();
    // SAFETY: the segment is mapped, and is a list of tags and values.
    let entries = unsafe { std::slice::from_raw_parts(start, count) }.iter();
    let mut entries = entries.take_while(|entry| entry[0] != DT_NULL as usize);
    Some(entries.find(|entry| entry[0] == tag as usize)?[1])
}

/// The address in an entry of an object's dynamic section. The loader relocates only some of them.
fn dynamic_address(object: &Object, tag: i64) -> Option<usize> {
    let value = dynamic_value(object, tag)?;
    let places = [value, value.wrapping_add(object.bias())];
    places.into_iter().find(|at| object.holds(*at))
}

/// The names of the symbols and the symbol versions that an object imports and exports.
fn dynamic_names<'a>(object: &'a Object) -> Option<&'a [u8]> {
    let table = dynamic_address(object, DT_STRTAB)? as *const u8;
    // SAFETY: the loader itself reads this table.
    Some(unsafe { std::slice::from_raw_parts(table, dynamic_value(object, DT_STRSZ)?) })
}

fn has_ptx(object: &Object) -> bool {
    let is_constant = |h: &&libc::Elf64_Phdr| h.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R;
    let mut constants: Vec<_> = object.segments(libc::PT_LOAD).filter(is_constant).collect();
    // The constants come after the code, unless they share its segment.
    constants.reverse();
    constants.iter().any(|header| {
        let start = object.bias().wrapping_add(header.p_vaddr as usize) as *const u8;
        // SAFETY: the segment is mapped and readable, and nothing writes to it.
        let bytes = unsafe { std::slice::from_raw_parts(start, header.p_filesz as usize) };
        PTX_MARKERS.iter().any(|marker| contains(bytes, marker))
    })
}

fn contains(bytes: &[u8], text: &[u8]) -> bool {
    memchr::memmem::find(bytes, text).is_some()
}

/// Every name in the dynamic string table of the object that holds `address`. These include the
/// symbol versions that it defines, which `dlvsym` can only test one at a time.
pub fn dynamic_names_at(address: usize) -> Option<Vec<String>> {
    find_map(|object| {
        let names = dynamic_names(object).filter(|_| object.holds(address))?;
        let names = String::from_utf8_lossy(names);
        Some(names.split('\0').map(Into::into).collect())
    })
}

/// The file of an object that calls `launch` but has no image for NVIDIA GPUs.
pub fn object_without_image(launch: &CStr) -> Option<PathBuf> {
    find_map(|object| {
        let names = dynamic_names(object)?;
        let has_image = || contains(names, b"GOMP_offload_register") && has_ptx(object);
        (launches(names, launch) && !has_image()).then(|| object.path())
    })
}

/// Whether an object with code from gfortran calls a function whose name starts with `prefix`.
pub fn fortran_calls(prefix: &CStr) -> bool {
    let is_fortran = |names: &[u8]| contains(names, b"_gfortran_") || contains(names, b"_MOD_");
    let is_found = |names: &[u8]| contains(names, prefix.to_bytes()) && is_fortran(names);
    find_map(|object| dynamic_names(object).is_some_and(is_found).then_some(())).is_some()
}

/// Whether the program may load a library that has OpenMP regions: it or a library with regions calls
/// `dlopen`, or it does not itself link libgomp, as an interpreter does not.
pub fn may_load_more_regions() -> bool {
    let mut is_program = true;
    let loads_more = find_map(|object| {
        // The loader lists the program first.
        let is_program = std::mem::take(&mut is_program);
        let names = dynamic_names(object)?;
        let launches = launches(names, OPENMP_LAUNCH);
        let opens = (is_program || launches) && contains(names, b"dlopen\0");
        (opens || is_program && !contains(names, b"libgomp.so")).then_some(())
    });
    loads_more.is_some()
}

/// Whether the program may call CUDA itself, now or later: it or one of its libraries links the driver
/// or can open a library. The objects that the loader lists from libgomp's first plugin on are left
/// out, because only the plugins, or an object that is counted, can have loaded them.
pub fn may_call_cuda() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(has_way_to_cuda);
    *ANSWER
}

fn has_way_to_cuda() -> bool {
    let mut follows_libgomp = false;
    let verdict = find_map(|object| {
        let names = dynamic_names(object)?;
        let has = |name: &[u8]| contains(names, name);
        if has(b"GOMP_OFFLOAD_") {
            return Some(!follows_libgomp);
        }
        let is_libgomp = has(b"GOMP_PLUGIN_");
        follows_libgomp |= is_libgomp;
        let is_runtime = is_libgomp || has(b"GLIBC_PRIVATE");
        let opens = has(b"dlopen\0") || has(b"dlmopen\0");
        (has(b"libcuda") || opens && !is_runtime).then_some(true)
    });
    verdict.unwrap_or(true)
}

/// Whether the object with these dynamic names calls `launch`, rather than defining it as libgomp does.
fn launches(names: &[u8], launch: &CStr) -> bool {
    contains(names, launch.to_bytes_with_nul()) && !contains(names, b"GOMP_PLUGIN_")
}
