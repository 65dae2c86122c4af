//! Why a program would not use a device. Each answer is a cause and its cure.

use offmap_protocol::DeviceChoice;

use crate::program::{Libgomp, Program};
use crate::tree::NVPTX_PLUGIN;

/// Variables of libgomp's that keep a program off the device.
pub fn of_environment(device: DeviceChoice) -> Vec<String> {
    let mut hindrances = vec![
        ("OMP_TARGET_OFFLOAD", "disabled"),
        ("OMP_DEFAULT_DEVICE", "-1"),
        ("ACC_DEVICE_TYPE", "host"),
    ];
    if device != DeviceChoice::Layer {
        hindrances.extend([("ACC_DEVICE_TYPE", "radeon"), ("ACC_DEVICE_TYPE", "gcn")]);
    }
    let set = |(name, value): &(&str, &str)| {
        std::env::var(name).is_ok_and(|found| found.trim().eq_ignore_ascii_case(value))
    };
    let cause = |(name, value)| format!("{name}={value} keeps regions off the device; unset it");
    hindrances.into_iter().filter(set).map(cause).collect()
}

/// Variables of libgomp's that name a device which is not among the `count` that there are.
pub fn of_device_numbers(count: usize) -> Vec<String> {
    let cause = |name: &&str| {
        let number: usize = std::env::var(name).ok()?.trim().parse().ok()?;
        let last = count.checked_sub(1).filter(|last| number > *last)?;
        Some(format!(
            "{name}={number} is past the last device, which is {last}; unset it"
        ))
    };
    let names = ["OMP_DEFAULT_DEVICE", "ACC_DEVICE_NUM"];
    names.iter().filter_map(cause).collect()
}

/// What is wrong with `libgomp`.
pub fn of_libgomp(libgomp: &Libgomp) -> Option<String> {
    let fault = match (libgomp.gcc, libgomp.loads_plugins) {
        (None, _) => "is older than GCC 12",
        (_, false) => "was built without offloading",
        _ => return None,
    };
    let path = libgomp.path.display();
    Some(format!(
        "{path} {fault}; use the libgomp of a GCC 12 or later that can offload"
    ))
}

/// The first thing wrong with `program`.
pub fn of_program(program: &Program, device: DeviceChoice) -> Option<String> {
    if let Some(library) = program.missing.first() {
        return Some(format!(
            "the program needs {library}; add its directory to LD_LIBRARY_PATH"
        ));
    }
    let ahead = (program.rpath.iter().map(|d| d.join(NVPTX_PLUGIN))).find(|plugin| plugin.exists());
    let layer = device == DeviceChoice::Layer;
    let cause = if program.static_libgomp {
        "the program has libgomp linked statically; link it with libgomp.so.1"
    } else if !program.offloads {
        "the program has no offload regions; compile it with -fopenacc or -fopenmp, or if it only \
         starts or loads other code, try offmap doctor on that"
    } else if program.regions > 0 && !program.nvptx && !program.gcn {
        "the program holds no offload image; install GCC's offload compiler (on Debian, \
         gcc-N-offload-nvptx) and rebuild with -foffload=nvptx-none"
    } else if program.gcn && !program.nvptx && !layer {
        "the program holds an image for AMD GPUs only; use --device layer on an AMD GPU, or \
         rebuild with -foffload=nvptx-none"
    } else if program.privileged {
        "the program is setuid or setgid, so it ignores LD_LIBRARY_PATH; clear that mode bit"
    } else if let Some(plugin) = ahead.filter(|plugin| !is_ours(plugin)) {
        let plugin = plugin.display();
        return Some(format!(
            "the program's RPATH puts {plugin} ahead of offmap's; relink with \
             -Wl,--enable-new-dtags"
        ));
    } else {
        return None;
    };
    Some(cause.to_owned())
}

fn is_ours(plugin: &std::path::Path) -> bool {
    let real = plugin.canonicalize().unwrap_or_default();
    real.ancestors()
        .any(|parent| parent.ends_with("lib/offmap"))
}

/// What to say when `device` needs a GPU and there is none.
pub fn no_gpu(device: DeviceChoice) -> String {
    let device = device.as_str();
    format!("--device {device} found no GPU; --device auto or host runs without one")
}
