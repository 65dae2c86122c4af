//! Applies the edits that are asked for to an image, in their order.

use std::borrow::Cow;

use crate::lanes::{self, LEAST_COMPUTE_MAJOR, Region};
use crate::target::has_tested_version;
use crate::{heap, tuning};

/// The edits to make, and the GPU that they are for.
#[derive(Clone, Copy, Debug)]
pub struct Edits {
    /// The first number of the GPU's compute capability.
    pub compute_major: u32,
    /// See [`lanes`].
    pub lanes: bool,
    /// See [`tuning`].
    pub tuning: bool,
    /// See [`heap`].
    pub heap: bool,
}

/// An image after the edits.
pub struct Edited<'a> {
    /// The objects to link. Those that are borrowed are as GCC wrote them.
    pub objects: Vec<Cow<'a, [u8]>>,
    /// How many of them the tuning changed.
    pub tuned: usize,
    /// The image's OpenMP regions, if they were to be spread over the lanes.
    pub regions: Vec<Region>,
}

/// The objects of the image that the bytes of a program or a library hold.
pub fn objects_in(file: &[u8]) -> Vec<&[u8]> {
    let strings = file.split_inclusive(|byte| *byte == 0);
    let is_object = |text: &&[u8]| text.starts_with(b"// BEGIN PREAMBLE") && text.ends_with(b"\0");
    strings.filter(is_object).collect()
}

/// Edits `objects`, unless one of them is in a version of PTX that the edits were not tested with.
pub fn edit<'a>(objects: &[&'a [u8]], edits: Edits) -> Edited<'a> {
    let mut edited = Edited {
        objects: objects.iter().copied().map(Cow::Borrowed).collect(),
        tuned: 0,
        regions: Vec::new(),
    };
    let texts: Vec<_> = objects.iter().map(|o| String::from_utf8_lossy(o)).collect();
    let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
    if edits.lanes && edits.compute_major >= LEAST_COMPUTE_MAJOR {
        let (spread, regions) = lanes::spread(&texts);
        edited.regions = regions;
        edited.replace(spread.into_iter().map(|text| text.map(String::into_bytes)));
    }
    if !texts.iter().all(|text| has_tested_version(text)) {
        return edited;
    }
    if edits.tuning {
        let tune = |object: &Cow<[u8]>| changed(tuning::tune(object, edits.compute_major));
        let tuned: Vec<_> = edited.objects.iter().map(tune).collect();
        edited.tuned = tuned.iter().flatten().count();
        edited.replace(tuned);
    }
    let objects: Vec<&[u8]> = edited.objects.iter().map(AsRef::as_ref).collect();
    if let Some(Some(linked)) = (edits.heap).then(|| heap::link_in(&objects, edits.compute_major)) {
        let linked: Vec<_> = linked.into_iter().map(changed).collect();
        edited.objects.resize(linked.len(), Cow::default());
        edited.replace(linked);
    }
    edited
}

fn changed(object: Cow<[u8]>) -> Option<Vec<u8>> {
    matches!(object, Cow::Owned(_)).then(|| object.into_owned())
}

impl Edited<'_> {
    /// Whether any object differs from GCC's.
    pub fn is_changed(&self) -> bool {
        self.objects.iter().any(|o| matches!(o, Cow::Owned(_)))
    }

    fn replace(&mut self, changes: impl IntoIterator<Item = Option<Vec<u8>>>) {
        for (object, change) in self.objects.iter_mut().zip(changes) {
            if let Some(bytes) = change {
                *object = bytes.into();
            }
        }
    }
}
