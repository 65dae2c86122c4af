//! Puts spread kernels in an object, in the place of GCC's.
//!
//! Each function that they call is copied into that object under a new name, so that the original
//! stays as it is for other regions. Variables are never copied: one that is private to another
//! object is made visible there, under a new name.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use super::function::Edit;
use super::inline;
use super::kernel::{self, PARAMETERS};
use crate::lanes::proof::{self, Fork, PRINT, Proof};
use crate::syntax::{DEFINITION, Function, Graph, Image, Item, Object, Symbol, names, rename};
use crate::target::with_independent_lanes;

/// The version of a function that one lane runs.
struct Copy {
    body: String,
    /// What takes the place of a call, if the function is small.
    inlined: Option<String>,
}

/// The changes to one object.
pub struct Additions<'a> {
    image: &'a Image<'a>,
    home: usize,
    /// GCC's kernels, and the functions that were outlined for them.
    replaced: Vec<&'a Item<'a>>,
    copies: HashMap<Symbol<'a>, Copy>,
    /// The copies that are still called somewhere.
    called: BTreeSet<Symbol<'a>>,
    /// The variables of other objects that the new code uses.
    variables: BTreeSet<Symbol<'a>>,
    prints: bool,
    combiners: BTreeSet<String>,
    kernels: String,
}

impl<'a> Additions<'a> {
    pub fn new(image: &'a Image<'a>, home: usize) -> Self {
        Self {
            image,
            home,
            replaced: Vec::new(),
            copies: HashMap::new(),
            called: BTreeSet::new(),
            variables: BTreeSet::new(),
            prints: false,
            combiners: BTreeSet::new(),
            kernels: String::new(),
        }
    }

    /// Replaces `kernel`, whose outline is `function` and was made of `sources`.
    pub fn add<'f>(
        &mut self,
        kernel: &'a Item<'a>,
        sources: &[&'a Item<'a>],
        function: &Function<'f>,
        proof: &Proof<'f>,
    ) -> Option<()> {
        let (name, body) = (
            kernel.name,
            self.link(kernel::edit(function, proof), self.home)?,
        );
        let _ = write!(
            self.kernels,
            "// BEGIN{DEFINITION}{name}\n.visible .entry {name} {PARAMETERS}\n{body}"
        );
        self.replaced.extend([kernel].iter().chain(sources));
        Some(())
    }

    /// The body of an edited function from `object`, with its calls and its variables redirected.
    fn link(&mut self, mut edit: Edit, object: usize) -> Option<String> {
        self.combiners.append(&mut edit.combiners);
        let (image, function) = (self.image, edit.function);
        for (at, text) in edit.texts.iter_mut().enumerate() {
            let callee = function
                .call(at)
                .filter(|_| text.contains(function.lines[at].text));
            if let Some(name) = callee.map(|call| call.callee) {
                self.prints |= name == PRINT;
                if let Some(symbol) = image.resolve(object, name) {
                    let block = function.lines[at].text;
                    *text = text.replace(block, &self.call(block, name, symbol)?);
                }
            }
            let variables = function
                .symbols(at)
                .filter_map(|name| image.resolve(object, name));
            for symbol in variables.filter(|symbol| symbol.object != self.home) {
                self.variables.insert(symbol);
                if !image.definition(symbol).is_visible() {
                    *text = rename(text, |name| (name == symbol.name).then(|| new_name(symbol)));
                }
            }
        }
        Some(edit.body())
    }

    /// What takes the place of `block`, which calls `symbol` by `name`.
    fn call(&mut self, block: &str, name: &str, symbol: Symbol<'a>) -> Option<String> {
        if !self.copies.contains_key(&symbol) {
            let function = Function::parse(self.image.definition(symbol).text);
            let statements = proof::check(&Graph::new(&function)?, Fork::None, |_| false).ok()?;
            let body = self.link(Edit::new(&function, &statements, &[]), symbol.object)?;
            let inlined = inline::prepare(&body, statements.frame_bytes > 0);
            self.copies.insert(symbol, Copy { body, inlined });
        }
        let inlined = self.copies[&symbol].inlined.as_ref();
        inlined
            .and_then(|code| inline::splice(block, code))
            .or_else(|| {
                self.called.insert(symbol);
                let (before, call) = block.split_once("call ")?;
                let (call, after) = call.split_once(';')?;
                let call = rename(call, |word| (word == name).then(|| new_name(symbol)));
                Some(format!("{before}call {call};{after}"))
            })
    }

    /// The variables that other objects must [`export`].
    pub fn private_variables(&self) -> impl Iterator<Item = Symbol<'a>> {
        let variables = self.variables.iter().copied();
        variables.filter(|&symbol| !self.image.definition(symbol).is_visible())
    }

    /// The object's new text, or `None` if no kernel was added.
    pub fn finish(&self) -> Option<String> {
        let object = &self.image.objects[self.home];
        let mut text = without(object, &self.replaced)?;
        let renamed_heading = |symbol: Symbol| {
            let heading = self.image.definition(symbol).heading_without_linkage();
            rename(heading, |name| {
                (name == symbol.name).then(|| new_name(symbol))
            })
        };
        for &symbol in &self.variables {
            let item = self.image.definition(symbol);
            if !item.is_visible() {
                let _ = writeln!(text, ".extern {};", renamed_heading(symbol));
            } else if !object.declarations.contains_key(symbol.name) {
                let _ = writeln!(text, ".extern {};", item.heading_without_linkage());
            }
        }
        if self.prints && !object.declarations.contains_key(PRINT) {
            let mut objects = self.image.objects.iter();
            text += objects
                .find_map(|object| object.declarations.get(PRINT))?
                .text;
        }
        text.extend(
            self.called
                .iter()
                .map(|&symbol| renamed_heading(symbol) + ";\n"),
        );
        let _ = writeln!(text, "// BEGIN{DEFINITION}__offmap_combiners");
        text.extend(self.combiners.iter().map(String::as_str));
        for &symbol in &self.called {
            let (heading, body) = (renamed_heading(symbol), &self.copies[&symbol].body);
            let _ = write!(
                text,
                "// BEGIN{DEFINITION}{}\n{heading}\n{body}",
                new_name(symbol)
            );
        }
        with_independent_lanes(&(text + &self.kernels + "\0"))
    }
}

fn new_name(symbol: Symbol) -> String {
    format!("{}$lane{}", symbol.name, symbol.object)
}

/// `text` with its private variable `symbol`, which is `item`, made visible under its new name.
pub fn export(text: &str, symbol: Symbol, item: &Item) -> String {
    let text = text.replacen(item.heading(), &format!(".visible {}", item.heading()), 1);
    rename(&text, |name| {
        (name == symbol.name).then(|| new_name(symbol))
    })
}

/// `object` without the kernels in `replaced`, and without the functions there that no other code
/// names. `ptxas` would otherwise compile every region twice. `None` if nothing is replaced.
fn without(object: &Object, replaced: &[&Item]) -> Option<String> {
    replaced.first()?;
    let mut removed: HashMap<_, _> = replaced.iter().map(|item| (item.name, *item)).collect();
    let is_named_elsewhere = |item: &&Item| !removed.contains_key(item.name);
    let mut kept: Vec<_> = object
        .definitions
        .values()
        .filter(is_named_elsewhere)
        .collect();
    let aliased = object
        .aliases
        .values()
        .filter_map(|name| removed.remove(name));
    kept.extend(aliased);
    while let Some(item) = kept.pop() {
        for (_, name) in names(item.text) {
            if removed
                .get(name)
                .is_some_and(|item| item.has_directive(".func"))
            {
                kept.extend(removed.remove(name));
            }
        }
    }
    let declarations = removed
        .keys()
        .filter_map(|name| object.declarations.get(name));
    let declarations = declarations.filter(|item| item.has_directive(".func"));
    let mut spans: Vec<_> = (removed.values().copied().chain(declarations))
        .map(|item| &item.span)
        .collect();
    spans.sort_unstable_by_key(|span| span.start);
    let (mut text, mut copied) = (String::new(), 0);
    for span in spans {
        text += &object.text[copied..span.start];
        copied = span.end;
    }
    Some(text + object.text[copied..].trim_end_matches('\0'))
}
