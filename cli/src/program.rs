//! Finds a program, and reads what it holds without running it.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::read::elf::{Dyn, ElfFile64};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, elf};
use offmap_protocol::{LIBGOMP_MARKERS, PTX_MARKERS};

/// Finds `name` as `execvp` would.
pub fn find(name: &OsStr) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return executable(name.into());
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates = std::env::split_paths(&path);
    let found = candidates.find_map(|directory| executable(directory.join(name)).ok());
    found.ok_or_else(|| {
        let cause = match Path::new(name).is_file() {
            true => format!("not on PATH; did you mean ./{}?", name.display()),
            false => "not on PATH".to_owned(),
        };
        io::Error::new(io::ErrorKind::NotFound, cause)
    })
}

fn executable(path: PathBuf) -> io::Result<PathBuf> {
    if path.metadata()?.is_dir() {
        return Err(io::Error::from_raw_os_error(libc::EISDIR));
    }
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `name` is a C string.
    match unsafe { libc::access(name.as_ptr(), libc::X_OK) } {
        0 => Ok(path),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether `path` is a file that begins as an executable or a script does.
pub fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
        && (start == elf::ELFMAG || start.starts_with(b"#!"))
}

/// What an executable and the libraries it links hold.
#[derive(Debug, Default)]
pub struct Program {
    /// The libgomp it will load.
    pub libgomp: Option<Libgomp>,
    /// Libraries that it needs and the dynamic linker cannot find.
    pub missing: Vec<String>,
    /// Its offload regions, with or without device code.
    pub regions: u64,
    /// It calls libgomp to offload.
    pub offloads: bool,
    /// It has libgomp linked in.
    pub static_libgomp: bool,
    /// It has an image for NVIDIA GPUs.
    pub nvptx: bool,
    /// It has an image for AMD GPUs.
    pub gcn: bool,
    /// The dynamic linker will ignore `LD_LIBRARY_PATH` for it.
    pub privileged: bool,
    /// The directories that the dynamic linker searches before `LD_LIBRARY_PATH`.
    pub rpath: Vec<PathBuf>,
}

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

fn read_elf<T>(path: &Path, read: impl FnOnce(&Elf) -> T) -> Option<T> {
    let file = ReadCache::new(File::open(path).ok()?);
    Some(read(&Elf::parse(&file).ok()?))
}

impl Program {
    /// `None` for a script, or anything else that is not a readable 64-bit ELF file.
    pub fn read(path: &Path) -> Option<Self> {
        let mut program = Self::default();
        read_elf(path, |file| {
            program.add(file);
            program.rpath = rpath(file, path).unwrap_or_default();
            let launches = |name| matches!(name, Ok("GOACC_parallel_keyed" | "GOMP_target_ext"));
            program.static_libgomp = file
                .symbols()
                .any(|s| s.is_definition() && launches(s.name()));
        })?;
        let metadata = path.metadata().ok()?;
        // SAFETY: neither call has preconditions.
        let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
        program.privileged = (metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != user)
            || (metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != group);

        let mut ldd = Command::new("ldd");
        let listing = ldd.arg("--").arg(path).env("LC_ALL", "C").output();
        let listing = listing.map(|output| output.stdout).unwrap_or_default();
        for line in String::from_utf8_lossy(&listing).lines() {
            // A library that is linked by its path has no arrow.
            let line = line.trim();
            let (name, place) = line.split_once(" => ").unwrap_or((line, line));
            match place.rsplit_once(" (") {
                None if place == "not found" => program.missing.push(name.to_owned()),
                None => {}
                Some((file, _)) if name.contains("libgomp.so") => {
                    program.libgomp = program.libgomp.or_else(|| Libgomp::read(file.as_ref()));
                }
                Some((file, _)) => drop(read_elf(file.as_ref(), |library| program.add(library))),
            }
        }
        Some(program)
    }

    fn add(&mut self, file: &Elf) {
        let imports = |wanted: fn(&str) -> bool| {
            (file.dynamic_symbols()).any(|s| s.is_undefined() && s.name().is_ok_and(wanted))
        };
        let functions = file.section_by_name(".gnu.offload_funcs");
        self.regions += functions.map_or(0, |section| section.size() / 8);
        self.offloads |= imports(|name| {
            let calls = ["GOACC_", "acc_", "GOMP_target", "omp_target_"];
            calls.iter().any(|start| name.starts_with(start))
        });
        if imports(|name| name.starts_with("GOMP_offload_register")) {
            self.nvptx |= PTX_MARKERS.iter().any(|marker| holds(file, marker));
            // The start of an ELF file for AMD's HSA.
            self.gcn |= holds(file, b"\x7fELF\x02\x01\x01\x40");
        }
    }
}

/// Whether `text` is among the constants or the initial data of `file`.
fn holds(file: &Elf, text: &[u8]) -> bool {
    let sections = [".rodata", ".lrodata", ".data"].into_iter();
    sections
        .filter_map(|name| file.section_by_name(name)?.data().ok())
        .any(|data| memchr::memmem::find(data, text).is_some())
}

/// `DT_RPATH`, which counts only where there is no `DT_RUNPATH`.
fn rpath(file: &Elf, path: &Path) -> Option<Vec<PathBuf>> {
    let (endian, data, sections) = (file.endian(), file.data(), file.elf_section_table());
    let (entries, strings) = sections.dynamic(endian, data).ok()??;
    let entry = |tag| entries.iter().find(|e| e.tag(endian) == tag);
    let rpath = entry(elf::DT_RPATH).filter(|_| entry(elf::DT_RUNPATH).is_none())?;
    let strings = sections.strings(endian, data, strings).ok()?;
    let rpath = strings.get(rpath.val32(endian)?);
    let real_path = path.canonicalize().ok()?;
    let origin = real_path.parent()?.to_string_lossy();
    let rpath = String::from_utf8_lossy(rpath.ok()?).replace("${ORIGIN}", "$ORIGIN");
    Some(std::env::split_paths(&rpath.replace("$ORIGIN", &origin)).collect())
}

/// A copy of GCC's offloading runtime.
#[derive(Debug)]
pub struct Libgomp {
    pub path: PathBuf,
    /// The newest GCC whose functions it has; `None` before GCC 12.
    pub gcc: Option<u32>,
    /// It was built to load plugins.
    pub loads_plugins: bool,
}

impl Libgomp {
    /// The one that the dynamic linker finds by name.
    pub fn installed() -> Option<Self> {
        // SAFETY: libgomp's initialisers have no preconditions, and the symbol is never called.
        // `dladdr` fills `info` with a C string that lives as long as the library.
        unsafe {
            let library = libloading::Library::new("libgomp.so.1").ok()?;
            let symbol = library.get::<*const libc::c_void>(b"GOMP_barrier").ok()?;
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(*symbol, &mut info) != 0).then_some(())?;
            Self::read(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).as_ref())
        }
    }

    fn read(path: &Path) -> Option<Self> {
        read_elf(path, |file| {
            let exports = |name: &CStr| {
                file.dynamic_symbols()
                    .any(|s| s.name_bytes() == Ok(name.to_bytes()))
            };
            Self {
                path: path.to_owned(),
                gcc: (LIBGOMP_MARKERS.iter().find(|first| exports(first.1))).map(|first| first.0),
                // Without plugins, the compiler drops the code that looks up their entry points.
                loads_plugins: holds(file, b"GOMP_OFFLOAD_version"),
            }
        })
    }
}
