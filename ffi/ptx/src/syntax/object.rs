//! The text of one object, which holds a preamble and then functions.

use std::borrow::Cow;

/// What GCC writes before each function, after `// BEGIN` or `// BEGIN GLOBAL`. The name follows.
pub const DEFINITION: &str = " FUNCTION DEF: ";

/// The name in a function's text, which starts after [`DEFINITION`].
fn name_of(function: &str) -> &str {
    function.lines().next().unwrap_or_default()
}

/// `text` with the functions that `edit` changes, or `None` if it changes none. `edit` gets a
/// function's name and its text.
pub fn edit_functions(text: &str, edit: impl Fn(&str, &str) -> Option<String>) -> Option<String> {
    let mut parts: Vec<_> = text.split(DEFINITION).map(Cow::Borrowed).collect();
    let mut is_changed = false;
    for part in parts.iter_mut().skip(1) {
        if let Some(edited) = edit(name_of(part), part) {
            (*part, is_changed) = (edited.into(), true);
        }
    }
    is_changed.then(|| parts.join(DEFINITION))
}
