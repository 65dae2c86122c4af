//! Usage: edit PROGRAM FOLDER
//!
//! Edits the PTX in a program as the plugin would for a recent GPU, writes each object to FOLDER,
//! and prints the verdict on each OpenMP region. The names of changed objects end in `.edited.ptx`.

use std::borrow::Cow;
use std::path::PathBuf;
use std::{env, fs, io};

use offmap_ptx::memory::{StackSizes, add_alarms};
use offmap_ptx::{Edits, edit, objects_in};

fn main() -> io::Result<()> {
    let [program, folder] = &env::args_os()
        .skip(1)
        .map(PathBuf::from)
        .collect::<Vec<_>>()[..]
    else {
        return Err(io::Error::other("usage: edit PROGRAM FOLDER"));
    };
    let bytes = fs::read(program)?;
    let edits = Edits {
        compute_major: 9,
        lanes: true,
        tuning: true,
        heap: true,
    };
    let mut edited = edit(&objects_in(&bytes), edits);
    let stacks = StackSizes::measure(&edited.objects, None);
    add_alarms(&mut edited.objects, &stacks, true);
    fs::create_dir_all(folder)?;
    for (index, object) in edited.objects.iter().enumerate() {
        let ending = if matches!(object, Cow::Owned(_)) {
            "edited.ptx"
        } else {
            "ptx"
        };
        fs::write(
            folder.join(format!("{index:02}.{ending}")),
            &object[..object.len() - 1],
        )?;
    }
    for region in edited.regions {
        let verdict = region
            .refusal
            .map_or("is spread".into(), |why| why.to_string());
        println!("{} {verdict}", region.kernel);
    }
    Ok(())
}
