//! Spreads the iterations of OpenMP worksharing loops over the lanes of each warp.
//!
//! GCC makes each OpenMP thread a whole warp, whose 32 lanes all compute the same iteration unless
//! the loop is `simd`. Here a region that is one `teams distribute` loop gets a new kernel, in which
//! every lane is a thread with an iteration of its own, and which starts no team of GCC's runtime.
//!
//! `outline` puts a region's code in one function, `proof` finds out whether the result is one that
//! OpenMP allows, and `edit` writes the kernel. A region that is refused keeps GCC's code.

mod edit;
mod outline;
mod proof;
mod refusal;

use std::collections::BTreeSet;
use std::env;

use self::edit::{Additions, export};
use self::outline::Outline;
use self::proof::Callees;
pub use self::refusal::Refusal;
use crate::syntax::{Function, Image, Item, Object, names};
use crate::target::has_tested_version;

/// The first major compute capability whose lanes can run apart and wait for each other.
pub const LEAST_COMPUTE_MAJOR: u32 = 7;

/// A spread kernel is launched with blocks of 32 by this many threads, and any number of blocks. Its
/// parameters are the address of the region's variables, the most teams, and the most threads in one.
pub const WARPS_PER_BLOCK: u32 = 8;

/// What became of an OpenMP target region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// The symbol of its kernel.
    pub kernel: String,
    /// Why it keeps GCC's code. `None` if it is spread.
    pub refusal: Option<Refusal>,
    /// Whether GCC's code has a `simd` loop that uses the lanes.
    pub has_simd: bool,
}

impl Region {
    /// Whether its kernel is the edited one.
    pub fn is_spread(&self) -> bool {
        self.refusal.is_none()
    }

    /// The reason, if all of it runs on one lane of each warp.
    pub fn one_lane(&self) -> Option<&Refusal> {
        self.refusal.as_ref().filter(|_| !self.has_simd)
    }
}

/// What would become of the regions in an image's objects.
pub fn survey(objects: &[&[u8]]) -> Vec<Region> {
    let texts: Vec<_> = objects.iter().map(|o| String::from_utf8_lossy(o)).collect();
    spread(&texts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).1
}

/// Whether the environment makes libgomp limit the teams on a device. A spread kernel keeps such a
/// limit, but by running on one lane in all.
fn has_team_limit() -> bool {
    env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"OMP_NUM_TEAMS_"))
}

/// The new text of each object that changes, and the verdict on each region.
pub(crate) fn spread(texts: &[&str]) -> (Vec<Option<String>>, Vec<Region>) {
    let image = Image::parse(texts);
    let is_tested = texts.iter().all(|text| has_tested_version(text));
    let (mut regions, mut edited, mut exported) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (home, object) in image.objects.iter().enumerate() {
        let (mut callees, mut additions) =
            (Callees::new(&image, home), Additions::new(&image, home));
        let first = regions.len();
        let sets_limit = |name: &&str| name.starts_with("omp_set_num_teams");
        let is_limited = has_team_limit() || object.declarations.keys().any(sets_limit);
        for kernel in kernels(object) {
            let mut attempt = || {
                refusal::require(is_tested, Refusal::UntestedVersion)?;
                let outline = Outline::of(kernel.name, object)?;
                let function = Function::parse(&outline.text);
                let proof = proof::prove(&function, &mut callees)?;
                refusal::require(proof.has_num_teams || !is_limited, Refusal::LimitedTeams)?;
                additions
                    .add(kernel, &outline.sources, &function, &proof)
                    .ok_or(Refusal::UnknownShape)
            };
            regions.push(Region {
                kernel: kernel.name.into(),
                refusal: attempt().err(),
                has_simd: has_simd(object, &format!("{}$impl", kernel.name)),
            });
        }
        let text = additions.finish();
        for region in regions[first..].iter_mut().filter(|_| text.is_none()) {
            region.refusal.get_or_insert(Refusal::UnknownShape);
        }
        exported.extend(additions.private_variables().filter(|_| text.is_some()));
        edited.push(text);
    }
    for symbol in exported {
        let text = edited[symbol.object]
            .as_deref()
            .unwrap_or(texts[symbol.object]);
        edited[symbol.object] = Some(export(text, symbol, image.definition(symbol)));
    }
    (edited, regions)
}

/// The OpenMP kernels, in the order of the text.
fn kernels<'a>(object: &'a Object<'a>) -> Vec<&'a Item<'a>> {
    let is_kernel =
        |item: &&Item| item.has_directive(".entry") && item.text.contains("gomp_nvptx_main");
    let mut kernels: Vec<_> = object.definitions.values().filter(is_kernel).collect();
    kernels.sort_unstable_by_key(|item| item.span.start);
    kernels
}

/// Whether the function `name`, or one in its object that it names, has a SIMT region.
fn has_simd(object: &Object, name: &str) -> bool {
    let text = object.definitions.get(name).map_or("", |item| item.text);
    let mut functions = names(text).filter_map(|(_, name)| object.definitions.get(name));
    functions.any(|item| item.text.contains("%simtstack_ar"))
}
