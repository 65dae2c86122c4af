//! From an address in a file to a place in the source.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::SystemTime;

use addr2line::Loader;
use offmap_protocol::{CodeAddress, Place, function_name};

use crate::source;

#[derive(Default)]
struct Cache {
    places: HashMap<CodeAddress, Place>,
    /// By file and time of modification. `None` if the file cannot be read.
    objects: HashMap<(std::ffi::OsString, Option<SystemTime>), Option<Loader>>,
}

pub(crate) fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

/// Says as much about `address` as its file and the source still can.
///
/// A file that has changed since it was loaded gives no line, and a source that is newer than the
/// file is not quoted.
pub fn resolve(address: &CodeAddress) -> Place {
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    let Cache { places, objects } = &mut *CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let object = Path::new(&address.object);
    let look_up = || {
        let is_unchanged = address.modified.is_some() && modified(object) == address.modified;
        let key = (address.object.clone(), address.modified);
        let loader = is_unchanged.then(|| {
            let loader = objects.entry(key);
            loader.or_insert_with(|| Loader::new(object).ok()).as_ref()
        });
        let loader = loader.flatten();
        let with_line = loader.and_then(|loader| in_source(loader, address));
        with_line.unwrap_or_else(|| {
            let symbol = loader.and_then(|loader| loader.find_symbol(address.offset));
            Place {
                function: symbol.map(function_name).unwrap_or_default(),
                object: object.to_string_lossy().into(),
                offset: address.offset,
                ..Place::default()
            }
        })
    };
    let place = places.entry(address.clone()).or_insert_with(look_up);
    place.clone()
}

fn in_source(loader: &Loader, address: &CodeAddress) -> Option<Place> {
    // The first frame is the innermost of the functions that were inlined there.
    let mut frames = loader.find_frames(address.offset).ok()?;
    let mut frame = frames.next().ok()??;
    // A region's first instruction may come from a function that it calls.
    while address.is_region
        && let Ok(Some(outer)) = frames.next()
    {
        frame = outer;
    }
    let location = frame.location?;
    let (file, line) = (location.file?, location.line?);
    let name = frame.function.as_ref().and_then(|f| f.raw_name().ok());
    let name = name.as_deref().or(loader.find_symbol(address.offset));
    let is_current = modified(Path::new(file)) <= address.modified;
    let quote = is_current.then(|| source::quote(Path::new(file), line, address.is_region));
    let (line, directive) = quote.flatten().unwrap_or((line, String::new()));
    Some(Place {
        file: file.into(),
        line,
        function: name.map(function_name).unwrap_or_default(),
        directive,
        ..Place::default()
    })
}
