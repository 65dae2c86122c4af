//! The GPUs of this machine.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::path::Path;

use offmap::backend::cuda::driver;
use offmap_protocol::{DeviceChoice, Settings};

const DRIVER: &str = "libcuda.so.1";

/// The device to ask of the plugins. `Auto` is left for the plugin to settle between CUDA and the
/// host: starting the driver here would add its whole start-up time to every run.
pub fn device(settings: &Settings) -> DeviceChoice {
    match settings.device.unwrap_or(DeviceChoice::Auto) {
        DeviceChoice::Auto if amd_gpus() > 0 && !may_have_nvidia_gpu() => DeviceChoice::Layer,
        device => device,
    }
}

/// How many devices the program will see, on a machine with this many NVIDIA GPUs.
pub fn device_count(settings: &Settings, nvidia: usize) -> usize {
    match device(settings) {
        DeviceChoice::Layer => nvidia + amd_gpus(),
        DeviceChoice::Host => settings.host_devices,
        DeviceChoice::Auto if nvidia == 0 => settings.host_devices,
        DeviceChoice::Auto | DeviceChoice::Cuda => nvidia,
    }
}

/// Whether there is any sign of an NVIDIA GPU, without loading its driver.
pub fn may_have_nvidia_gpu() -> bool {
    let nodes = ["/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg"];
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    nodes.iter().any(|node| Path::new(node).exists())
        || std::env::split_paths(&variable("LD_LIBRARY_PATH")).any(|d| d.join(DRIVER).exists())
        || variable("LD_PRELOAD").to_string_lossy().contains("libcuda")
}

/// How many AMD GPUs the kernel offers this process.
pub fn amd_gpus() -> usize {
    match Path::new("/dev/kfd").exists() {
        true => gpus_in_topology(Path::new("/sys/class/kfd/kfd/topology/nodes")),
        false => 0,
    }
}

/// The nodes are CPUs and GPUs; only GPUs have SIMD units.
fn gpus_in_topology(nodes: &Path) -> usize {
    let has_simds = |line: &str| line.strip_prefix("simd_count ").is_some_and(|n| n != "0");
    let nodes = nodes.read_dir().into_iter().flatten().flatten();
    nodes
        .filter_map(|node| std::fs::read_to_string(node.path().join("properties")).ok())
        .filter(|properties| properties.lines().any(has_simds))
        .count()
}

/// What NVIDIA's driver says of itself.
pub struct Cuda {
    /// The newest CUDA it supports, such as `13.0`.
    pub version: String,
    /// Its GPUs, or why it has none.
    pub gpus: Result<Vec<Gpu>, String>,
}

/// An NVIDIA GPU.
#[derive(PartialEq)]
pub struct Gpu {
    pub name: String,
    pub memory: u64,
}

offmap::cuda_table! {
    /// The entry points that describe the driver and its GPUs.
    struct Queries {
        fn cuDriverGetVersion(*mut c_int);
        fn cuInit(c_uint);
        fn cuDeviceGetCount(*mut c_int);
        fn cuDeviceGet(*mut c_int, c_int);
        fn cuDeviceTotalMem_v2(*mut usize, c_int);
        fn cuDeviceGetName(*mut c_char, c_int, c_int);
    }
}

impl Cuda {
    /// Loads and starts the driver, which can take a second. `None` if it is not installed.
    pub fn probe() -> Option<Self> {
        // SAFETY: `symbol` reads the driver, which is never closed.
        let driver = unsafe { Queries::resolve(driver::symbol) }.ok()?;
        let mut version = 0;
        // SAFETY: the driver writes one integer.
        unsafe { (driver.cuDriverGetVersion)(&mut version) };
        Some(Self {
            version: format!("{}.{}", version / 1000, version % 1000 / 10),
            gpus: gpus(&driver),
        })
    }

    /// How many GPUs the plugin will find.
    pub fn count(&self) -> usize {
        self.gpus.as_ref().map_or(0, Vec::len)
    }
}

fn gpus(driver: &Queries) -> Result<Vec<Gpu>, String> {
    let mut count = 0;
    // SAFETY: the flags must be zero, and the driver writes one integer.
    unsafe {
        check((driver.cuInit)(0))?;
        check((driver.cuDeviceGetCount)(&mut count))?;
    }
    let gpu = |ordinal| {
        let (mut device, mut memory, mut name) = (0, 0, [0u8; 256]);
        let text = name.as_mut_ptr().cast();
        // SAFETY: each call writes one value, and the name's buffer is longer than the length given.
        unsafe {
            check((driver.cuDeviceGet)(&mut device, ordinal))?;
            check((driver.cuDeviceTotalMem_v2)(&mut memory, device))?;
            check((driver.cuDeviceGetName)(text, 255, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Gpu {
            name: name.to_string_lossy().into_owned(),
            memory: memory as u64,
        })
    };
    (0..count).map(gpu).collect()
}

/// Turns the driver's error code into a cause and its cure.
fn check(code: driver::Code) -> Result<(), String> {
    let cause = match code {
        0 => return Ok(()),
        34 => "the libcuda.so.1 found is a toolkit's stub; take it off LD_LIBRARY_PATH",
        100 => "the driver sees no GPU; check CUDA_VISIBLE_DEVICES and the job's allocation",
        803 => "libcuda.so.1 and the kernel's driver differ in version; reboot or reinstall it",
        code => return Err(format!("the driver gave error {code}; try nvidia-smi")),
    };
    Err(cause.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nodes_with_simd_units_are_amd_gpus() {
        let nodes = tempfile::tempdir().unwrap();
        for (node, simds) in [("0", 0), ("1", 240), ("2", 440)] {
            let node = nodes.path().join(node);
            std::fs::create_dir(&node).unwrap();
            let properties = format!("cpu_cores_count 16\nsimd_count {simds}\n");
            std::fs::write(node.join("properties"), properties).unwrap();
        }
        assert_eq!(gpus_in_topology(nodes.path()), 2);
        assert_eq!(gpus_in_topology(&nodes.path().join("missing")), 0);
    }
}
