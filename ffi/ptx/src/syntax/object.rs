//! The text of one object, which holds a preamble and then functions.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use super::line::names;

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

/// The declaration or the definition of a function or a variable.
#[derive(Clone, Debug)]
pub struct Item<'a> {
    pub name: &'a str,
    pub text: &'a str,
    /// Where the text is in its object.
    pub span: Range<usize>,
}

impl<'a> Item<'a> {
    /// The first line, up to a variable's initial value.
    pub fn heading(&self) -> &'a str {
        (self.text.split(['\n', '=', ';']).next().unwrap_or_default()).trim()
    }

    /// The heading without `.visible` or `.weak`.
    pub fn heading_without_linkage(&self) -> &'a str {
        (self.heading().trim_start_matches(".visible ")).trim_start_matches(".weak ")
    }

    /// Whether other objects can name it.
    pub fn is_visible(&self) -> bool {
        self.heading() != self.heading_without_linkage()
    }

    pub fn has_directive(&self, directive: &str) -> bool {
        self.heading().split(' ').any(|word| word == directive)
    }

    pub fn is_function(&self) -> bool {
        self.has_directive(".func") || self.has_directive(".entry")
    }
}

/// What an object declares and defines, by name.
#[derive(Default)]
pub struct Object<'a> {
    pub text: &'a str,
    pub declarations: HashMap<&'a str, Item<'a>>,
    pub definitions: HashMap<&'a str, Item<'a>>,
    /// The function that each alias stands for.
    pub aliases: HashMap<&'a str, &'a str>,
}

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut object = Self {
            text,
            ..Self::default()
        };
        let (mut start, mut end, mut depth) = (None, 0, 0);
        for line in text.split_inclusive('\n') {
            let code = line.split("//").next().unwrap_or_default().trim();
            let starts_item = [".visible", ".weak", ".extern", ".func", ".entry", ".alias"]
                .iter()
                .chain(&[".global", ".const", ".shared"])
                .any(|directive| code.starts_with(directive));
            start = start.or(starts_item.then_some(end));
            end += line.len();
            if let Some(from) = start {
                depth += code.matches('{').count() as isize - code.matches('}').count() as isize;
                if depth == 0 && code.ends_with([';', '}']) {
                    object.add(from..end, code.ends_with(';'));
                    start = None;
                }
            }
        }
        object
    }

    fn add(&mut self, span: Range<usize>, ends_in_semicolon: bool) {
        let text = &self.text[span.clone()];
        let mut names = names(text).map(|(_, name)| name);
        let Some(name) = names.find(|name| !name.starts_with('%')) else {
            return;
        };
        let item = Item { name, text, span };
        if item.has_directive(".alias") {
            self.aliases.extend(names.next().map(|real| (name, real)));
        } else if item.has_directive(".extern") || item.is_function() && ends_in_semicolon {
            self.declarations.insert(name, item);
        } else {
            self.definitions.insert(name, item);
        }
    }
}
