//! Reads the kernels and variables that a PTX text declares, and finds their host versions.

use std::collections::BTreeMap;

use crate::symbols::{self, Symbol};

/// Starts a comment by which the double's linker records where an input lay in memory.
const ORIGIN: &str = "// origin ";

pub fn origin_comment(address: usize) -> String {
    format!("\n{ORIGIN}{address}\n")
}

#[derive(Default)]
pub struct Image {
    pub kernels: BTreeMap<String, Kernel>,
    pub variables: BTreeMap<String, Variable>,
}

pub struct Kernel {
    pub parameter_sizes: Vec<usize>,
    /// Whether it is GCC's own entry to an OpenMP region, which has the parameter `%stack`.
    pub has_soft_stacks: bool,
    pub host_code: Option<usize>,
}

pub struct Variable {
    pub bytes: usize,
    pub host_storage: Option<usize>,
}

impl Image {
    /// Reads `text`, which the client passed at `address`.
    pub fn read(text: &str, address: usize) -> Self {
        let mut image = Self::default();
        let mut origins = vec![address];
        let mut rest = text;
        for line in text.split_inclusive('\n') {
            if let Some(origin) = line.strip_prefix(ORIGIN) {
                origins.extend(origin.trim().parse::<usize>());
            } else if let Some(declaration) = after_directive(rest, ".entry") {
                image.kernels.extend(kernel(declaration));
            } else if let Some(declaration) = after_directive(line, ".global") {
                image.variables.extend(variable(declaration));
            }
            rest = &rest[line.len()..];
        }
        image.bind(&origins);
        image
    }

    /// Takes the host versions from the first object that has any of the kernels, trying first
    /// those that hold the text. Without kernels, only an object that holds the text will do.
    fn bind(&mut self, origins: &[usize]) {
        let host_name = |name: &str| name.replace('$', ".");
        let (holders, others): (Vec<_>, Vec<_>) = symbols::loaded_objects()
            .into_iter()
            .partition(|object| origins.iter().any(|&origin| object.holds(origin)));
        let others = others.iter().filter(|_| !self.kernels.is_empty());
        let table = holders
            .iter()
            .chain(others)
            .map(symbols::Object::symbols)
            .find(|table| {
                self.kernels.is_empty()
                    || self
                        .kernels
                        .keys()
                        .any(|k| table.contains_key(&host_name(k)))
            });
        let table = table.unwrap_or_default();
        let find = |name: &str, wanted: &dyn Fn(&Symbol) -> bool| {
            table
                .get(&host_name(name))
                .filter(|symbol| wanted(symbol))
                .map(|found| found.address)
        };
        for (name, kernel) in &mut self.kernels {
            kernel.host_code = find(name, &|symbol| symbol.is_code);
        }
        for (name, variable) in &mut self.variables {
            let bytes = variable.bytes;
            variable.host_storage = find(name, &|symbol| !symbol.is_code && symbol.bytes == bytes);
        }
    }
}

/// What follows `directive`, if `text` begins with a definition of that kind.
fn after_directive<'a>(text: &'a str, directive: &str) -> Option<&'a str> {
    let text = text.trim_start_matches([' ', '\t']);
    let linkage = [".visible ", ".weak ", ".common "]
        .iter()
        .find_map(|l| text.strip_prefix(l));
    linkage.unwrap_or(text).strip_prefix(directive)
}

/// The size of the first type, such as `.u64`, among the words of `declaration`.
fn type_size(declaration: &str) -> Option<usize> {
    declaration.split_whitespace().find_map(|word| {
        let bits = word.strip_prefix('.')?.strip_prefix(['u', 's', 'b', 'f'])?;
        Some(bits.parse::<usize>().ok()? / 8)
    })
}

/// Reads `NAME (.param .u64 a, .param .u32 b)`.
fn kernel(declaration: &str) -> Option<(String, Kernel)> {
    let head = declaration.split([')', '{', ';']).next()?;
    let (name, parameters) = head.split_once('(').unwrap_or((head, ""));
    let parameter_sizes = parameters.split(',').filter_map(type_size).collect();
    Some((
        name.trim().to_owned(),
        Kernel {
            parameter_sizes,
            has_soft_stacks: parameters.contains("%stack,"),
            host_code: None,
        },
    ))
}

/// Reads `.align 4 .u32 NAME[10]`. An initialiser is ignored.
fn variable(declaration: &str) -> Option<(String, Variable)> {
    let head = declaration.split(['=', ';']).next()?;
    let mut parts = head.split_whitespace().last()?.split('[');
    let name = parts.next()?.to_owned();
    let lengths = parts.map(|part| part.trim_end_matches(']').parse::<usize>().ok());
    let bytes = type_size(head)? * lengths.product::<Option<usize>>()?;
    Some((
        name,
        Variable {
            bytes,
            host_storage: None,
        },
    ))
}
