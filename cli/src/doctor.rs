//! `offmap doctor`: what will happen, and what to fix.

use std::ffi::OsString;

use clap::ArgMatches;
use offmap_protocol::{Bytes, DeviceChoice, Printable, Settings};

use crate::failure::{Failure, print};
use crate::machine::{self, Cuda};
use crate::program::{self, Libgomp, Program};
use crate::{diagnosis, lanes, options, tree};

/// Returns 0 if there is nothing to fix, and otherwise 1.
pub fn doctor(arguments: &ArgMatches) -> Result<u8, Failure> {
    let mut fixes = Vec::new();
    let settings = options::settings(arguments).unwrap_or_else(|failure| {
        fixes.push(failure.message);
        Settings::default()
    });
    let name = arguments.get_one::<OsString>("PROGRAM");
    let find = |name: &OsString| program::find(name).map_err(|e| Failure::cannot_run(name, &e));
    let path = name.map(find).transpose()?;
    let mut program = path.as_deref().and_then(Program::read);
    let device = machine::device(&settings);
    let (cuda, amd) = (Cuda::probe(), machine::amd_gpus());
    let nvidia = cuda.as_ref().map_or(0, Cuda::count);

    let mut lines = vec![("offmap", env!("CARGO_PKG_VERSION").to_owned())];
    lines.push(match &cuda {
        Some(cuda) => ("driver", format!("NVIDIA, for CUDA {}", cuda.version)),
        None => ("driver", "no NVIDIA driver (libcuda.so.1)".to_owned()),
    });
    lines.push(("GPUs", gpus(cuda.as_ref(), amd)));

    let linked = program.as_mut().and_then(|program| program.libgomp.take());
    match linked.or_else(Libgomp::installed) {
        Some(libgomp) => {
            let gcc = libgomp
                .gcc
                .map_or("11 or older".to_owned(), |gcc| gcc.to_string());
            lines.push(("libgomp", format!("GCC {gcc}, {}", libgomp.path.display())));
            fixes.extend(diagnosis::of_libgomp(&libgomp));
        }
        None => fixes.push("libgomp.so.1 is missing; install it (on Debian, libgomp1)".to_owned()),
    }
    match tree::plugin_directory(device) {
        Ok(directory) => lines.push(("plugin", plugins(&directory, device))),
        Err(failure) => fixes.push(failure.message),
    }
    if let Some(path) = &path {
        let holds = program.as_ref().map_or(NOT_ELF.to_owned(), contents);
        lines.push(("program", format!("{}: {holds}", path.display())));
        if settings.lanes && device != DeviceChoice::Layer {
            lines.extend(
                lanes::describe(path)
                    .into_iter()
                    .map(|line| ("lanes", line)),
            );
        }
    }
    fixes.extend(program.and_then(|program| diagnosis::of_program(&program, device)));
    fixes.extend(diagnosis::of_environment(device));
    let count = machine::device_count(&settings, nvidia);
    fixes.extend(diagnosis::of_device_numbers(count));

    match destination(device, nvidia > 0, amd > 0) {
        Ok(place) if fixes.is_empty() => lines.push(("ready", format!("regions will run {place}"))),
        Ok(_) => {}
        Err(fix) => fixes.push(fix),
    }
    let status = u8::from(!fixes.is_empty());
    lines.extend(fixes.into_iter().map(|fix| ("fix", fix)));
    let show = |(label, line): (_, String)| format!("{label:<8} {}\n", Printable(&line));
    let text: String = lines.into_iter().map(show).collect();
    print(text.as_bytes()).map(|()| status)
}

const NOT_ELF: &str = "a script, or not an executable I can read; name the program that it starts";

fn gpus(cuda: Option<&Cuda>, amd: usize) -> String {
    let mut kinds = Vec::new();
    match cuda.map(|cuda| &cuda.gpus) {
        Some(Ok(gpus)) => kinds.extend(gpus.chunk_by(PartialEq::eq).map(|alike| {
            let (count, gpu) = (alike.len(), &alike[0]);
            format!("{count} x {} ({})", gpu.name, Bytes(gpu.memory))
        })),
        Some(Err(cause)) => kinds.push(format!("none from NVIDIA: {cause}")),
        None => {}
    }
    kinds.extend((amd > 0).then(|| format!("{amd} from AMD")));
    if kinds.is_empty() {
        "none".to_owned()
    } else {
        kinds.join(", ")
    }
}

fn plugins(directory: &std::path::Path, device: DeviceChoice) -> String {
    match device {
        DeviceChoice::Layer => format!("the layer in {}, over GCC's own", directory.display()),
        _ => directory.join(tree::NVPTX_PLUGIN).display().to_string(),
    }
}

fn contents(program: &Program) -> String {
    let images = match (program.nvptx, program.gcn) {
        (true, true) => "offload images for NVIDIA and AMD",
        (true, false) => "an offload image for NVIDIA",
        (false, true) => "an offload image for AMD",
        (false, false) => "no offload image",
    };
    match program.regions {
        0 => images.to_owned(),
        1 => format!("1 region, {images}"),
        regions => format!("{regions} regions, {images}"),
    }
}

fn destination(device: DeviceChoice, nvidia: bool, amd: bool) -> Result<&'static str, String> {
    match device {
        DeviceChoice::Auto | DeviceChoice::Cuda if nvidia => Ok("on the NVIDIA GPU"),
        DeviceChoice::Layer if nvidia || amd => Ok("on the GPU, through GCC's own plugin"),
        DeviceChoice::Auto => Ok("on the host device, since there is no GPU"),
        DeviceChoice::Host => Ok("on the host device"),
        DeviceChoice::Cuda | DeviceChoice::Layer => Err(diagnosis::no_gpu(device)),
    }
}
