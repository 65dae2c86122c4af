//! The one table of settings. The command makes its flags from it.

/// A setting: an environment variable and the flag that sets it.
#[derive(Debug, Clone, Copy)]
pub struct Variable {
    /// The environment variable.
    pub name: &'static str,
    /// The flag of `offmap run`, without its dashes.
    pub flag: &'static str,
    /// What the flag takes, or `None` if its presence means `on`.
    pub value: Option<&'static str>,
    /// What holds when it is unset or empty.
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
}

/// Set by `offmap run`, never by users: the directory in which each process leaves its report.
pub const COLLECT: &str = "OFFMAP_COLLECT";

/// Every setting, in the order of `docs/settings.md`.
pub const VARIABLES: &[Variable] = &[
    Variable {
        name: "OFFMAP_DEVICE",
        flag: "device",
        value: Some("auto|cuda|host|layer"),
        default: "auto",
        meaning: "Where regions run. auto takes a GPU, or else the host device",
    },
    Variable {
        name: "OFFMAP_REPORT",
        flag: "report",
        value: Some("FILE"),
        default: "none",
        meaning: "Write the JSON report to FILE, or with - print a summary on stderr",
    },
    Variable {
        name: "OFFMAP_TRACE",
        flag: "trace",
        value: Some("FILE"),
        default: "none",
        meaning: "Write a timeline that Perfetto opens",
    },
    Variable {
        name: "OFFMAP_CHECK",
        flag: "check",
        value: None,
        default: "off",
        meaning: "Find races, overruns, unmapped pointers and work never waited for",
    },
    Variable {
        name: "OFFMAP_FAIL_ON_LEAK",
        flag: "fail-on-leak",
        value: None,
        default: "off",
        meaning: "Check, and also fail if a block is never freed",
    },
    Variable {
        name: "OFFMAP_FINI",
        flag: "fini",
        value: Some("drain|abandon"),
        default: "drain",
        meaning: "What happens to maps that are still active at exit",
    },
    Variable {
        name: "OFFMAP_FINI_TIMEOUT",
        flag: "fini-timeout",
        value: Some("TIME"),
        default: "5s",
        meaning: "How long to drain before abandoning the rest. none waits without limit",
    },
    Variable {
        name: "OFFMAP_POOL",
        flag: "pool",
        value: Some("on|off"),
        default: "on",
        meaning: "Reuse device memory. off gives each block its own driver allocation and a free \
                  that waits, as GCC's plugin does",
    },
    Variable {
        name: "OFFMAP_CACHE_LIMIT",
        flag: "cache-limit",
        value: Some("SIZE"),
        default: "an eighth of the device",
        meaning: "The most unused device memory to keep",
    },
    Variable {
        name: "OFFMAP_CACHE_TIMEOUT",
        flag: "cache-timeout",
        value: Some("TIME"),
        default: "1s",
        meaning: "How long to keep unused memory. none keeps it, for a program that has the device \
                  to itself",
    },
    Variable {
        name: "OFFMAP_MEMORY_LIMIT",
        flag: "memory-limit",
        value: Some("SIZE"),
        default: "none",
        meaning: "The most device memory that a process holds, as a size or a percentage of the device",
    },
    Variable {
        name: "OFFMAP_SPILL",
        flag: "spill",
        value: Some("SIZE"),
        default: "off",
        meaning: "When the device or the limit is full, take up to this much host memory instead of \
                  failing",
    },
    Variable {
        name: "OFFMAP_HEAP",
        flag: "heap",
        value: Some("on|off"),
        default: "on",
        meaning: "Link offmap's malloc into kernels. off leaves them the driver's",
    },
    Variable {
        name: "OFFMAP_TUNING",
        flag: "tuning",
        value: Some("on|off"),
        default: "on",
        meaning: "Speed up the barriers and the atomic sums in kernels. off leaves them as GCC \
                  wrote them",
    },
    Variable {
        name: "OFFMAP_LANES",
        flag: "lanes",
        value: Some("on|off"),
        default: "on",
        meaning: "Spread the iterations of OpenMP loops over the lanes of each warp. off leaves the \
                  loops as GCC wrote them",
    },
    Variable {
        name: "OFFMAP_KERNEL_STACK",
        flag: "kernel-stack",
        value: Some("SIZE"),
        default: "what the kernel's frames need",
        meaning: "The stack of each thread of an OpenMP kernel, rounded up to a power of two",
    },
    Variable {
        name: "OFFMAP_KERNEL_HEAP",
        flag: "kernel-heap",
        value: Some("SIZE"),
        default: "8M",
        meaning: "The heap inside kernels, which malloc and Fortran's automatic arrays use",
    },
    Variable {
        name: "OFFMAP_NOWAIT",
        flag: "nowait",
        value: Some("auto|on|off"),
        default: "auto",
        meaning: "Run target nowait regions asynchronously. off ignores nowait, as GCC's plugin \
                  does, and auto does so where it could hang or be slower",
    },
    Variable {
        name: "OFFMAP_ASYNC_DOWNLOADS",
        flag: "async-downloads",
        value: Some("on|off"),
        default: "off",
        meaning: "Let an asynchronous copy to ordinary host memory return before it is done. \
                  Only for programs that wait before reading",
    },
    Variable {
        name: "OFFMAP_COPY_THREADS",
        flag: "copy-threads",
        value: Some("N"),
        default: "up to 8, within the CPU affinity",
        meaning: "Threads that stage a large transfer, from 1 to 64",
    },
    Variable {
        name: "OFFMAP_HOST_DEVICES",
        flag: "host-devices",
        value: Some("N"),
        default: "1",
        meaning: "How many host devices to offer, from 1 to 64",
    },
    Variable {
        name: "OFFMAP_HOST_MEMORY",
        flag: "host-memory",
        value: Some("SIZE"),
        default: "the machine's memory, at most 8 GiB",
        meaning: "The capacity of each host device",
    },
    Variable {
        name: "OFFMAP_LAYER_PLUGIN",
        flag: "layer-plugin",
        value: Some("FILE"),
        default: "the one installed with libgomp",
        meaning: "The GCC plugin that the layer wraps",
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_these_settings() {
        let row = |v: &Variable| {
            let value = v.value.map(|value| format!(" {value}"));
            let value = value.unwrap_or_default().replace('|', "\\|");
            let (flag, name, default, meaning) = (v.flag, v.name, v.default, v.meaning);
            format!("| `--{flag}{value}` | `{name}` | {default} | {meaning} |")
        };
        let expected: Vec<_> = VARIABLES.iter().map(row).collect();
        let manual = include_str!("../../../docs/settings.md").replace('`', "");
        let found: Vec<_> = manual.lines().filter(|l| l.starts_with("| --")).collect();
        let plain: Vec<_> = expected.iter().map(|row| row.replace('`', "")).collect();
        assert!(found == plain, "the table is:\n{}", expected.join("\n"));
    }
}
