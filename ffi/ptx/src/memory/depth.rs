//! Works out how much soft stack each OpenMP kernel can use.
//!
//! GCC's OpenMP code keeps its frames on a stack in global memory, one for each warp. A function's
//! prologue subtracts a constant from the stack pointer, so a kernel needs the largest sum of those
//! along any chain of calls. A function whose address is taken counts as called at that place, which
//! is how the body of a parallel region is run. libgomp's own functions are not followed, and get a
//! fixed allowance.
//!
//! Recursion, `alloca`, an indirect call or a task leaves the depth unbounded.

use std::collections::HashMap;

use super::checks::moves_stack;
use crate::syntax::{Image, Symbol, names};

/// What libgomp itself may use. It keeps a record of 112 bytes for each of up to 32 threads on the
/// first thread's stack, and its frames outside tasks add up to under 1 KiB in GCC 12 to 16.
const LIBGOMP_BYTES: u64 = 6 << 10;
/// What libgomp may put between a function and one whose address that passes to it.
const CALLBACK_BYTES: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    /// The deepest chain of frames whose sizes are known.
    pub bytes: u64,
    /// Whether nothing can go deeper than that.
    pub is_bounded: bool,
}

const UNBOUNDED: Depth = Depth {
    bytes: 0,
    is_bounded: false,
};

/// The name and the depth of each kernel, except those that run constructors and destructors.
pub fn of_kernels<'a>(image: &Image<'a>) -> Vec<(&'a str, Depth)> {
    let mut kernels = Vec::new();
    for (object, contents) in image.objects.iter().enumerate() {
        let items = contents.definitions.values();
        let entries = items.filter(|item| item.has_directive(".entry"));
        let names = entries.map(|item| item.name);
        let regions = names.filter(|name| !name.starts_with("__do_global_"));
        kernels.extend(regions.map(|name| Symbol { object, name }));
    }
    let mut search = Search {
        image,
        kernels: &kernels,
        known: HashMap::new(),
    };
    let measure = |&kernel: &Symbol<'a>| {
        let mut depth = search.depth(kernel);
        depth.bytes = depth.bytes.saturating_add(LIBGOMP_BYTES);
        (kernel.name, depth)
    };
    kernels.iter().map(measure).collect()
}

struct Search<'a, 'b> {
    image: &'b Image<'a>,
    kernels: &'b [Symbol<'a>],
    known: HashMap<Symbol<'a>, Depth>,
}

impl<'a> Search<'a, '_> {
    fn is_libgomps(&self, function: Symbol) -> bool {
        let prefixes = ["GOMP_", "gomp_", "omp_"];
        prefixes
            .iter()
            .any(|start| function.name.starts_with(start))
            && !self.kernels.iter().any(|k| k.object == function.object)
    }

    fn depth(&mut self, function: Symbol<'a>) -> Depth {
        if let Some(known) = self.known.get(&function) {
            return *known;
        }
        // A chain that comes back here while this is being measured is a recursion.
        self.known.insert(function, UNBOUNDED);
        let depth = match self.is_libgomps(function) {
            true => Depth {
                bytes: 0,
                is_bounded: !function.name.starts_with("GOMP_task"),
            },
            false => self.measure(function),
        };
        self.known.insert(function, depth);
        depth
    }

    fn measure(&mut self, function: Symbol<'a>) -> Depth {
        let image = self.image;
        let text = image.definition(function).text;
        let (mut frame, mut below, mut is_bounded) = (0_u64, 0, true);
        let mut previous = "";
        for line in text.lines().skip(1).map(str::trim_start) {
            frame = frame.saturating_add(frame_bytes(line).unwrap_or(0));
            is_bounded &= !moves_stack(previous, line) && !line.contains(".callprototype");
            previous = line;
            let code = line.split("//").next().unwrap_or_default();
            let symbols = names(code).filter(|(_, name)| !name.starts_with('%'));
            for other in symbols.filter_map(|(_, name)| image.resolve(function.object, name)) {
                if image.definition(other).is_function() {
                    let depth = self.depth(other);
                    let between = if code.contains("call") {
                        0
                    } else {
                        CALLBACK_BYTES
                    };
                    below = depth.bytes.saturating_add(between).max(below);
                    is_bounded &= depth.is_bounded;
                }
            }
        }
        let bytes = frame.saturating_add(below);
        Depth { bytes, is_bounded }
    }
}

/// What a line of a prologue takes: the variables, their alignment, or the arguments of variadic calls.
fn frame_bytes(line: &str) -> Option<u64> {
    let openings = [
        "sub.u64 %frame,%sspprev,",
        "and.b64 %frame,%frame,-",
        "sub.u64 %stack,%frame,",
    ];
    let bytes = openings.iter().find_map(|start| line.strip_prefix(start))?;
    bytes.trim_end_matches(';').trim().parse().ok()
}
