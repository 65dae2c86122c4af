//! One line, which holds at most one instruction or label.

use std::fmt;

/// The predicate that an instruction runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard<'a> {
    pub register: &'a str,
    /// The value of the register for which the instruction runs.
    pub when: bool,
}

impl fmt::Display for Guard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "@{}{} ", if self.when { "" } else { "!" }, self.register)
    }
}

#[derive(Debug)]
pub struct Line<'a> {
    pub text: &'a str,
    pub guard: Option<Guard<'a>>,
    /// Empty for a line that does nothing. A label keeps its colon.
    pub opcode: &'a str,
    pub operands: Vec<&'a str>,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Self {
        let word = |text: &'a str| {
            let text = text.trim_start();
            text.split_once([' ', '\t']).unwrap_or((text, ""))
        };
        let (mut rest, mut guard) = (text.trim().trim_end_matches(';'), None);
        if let Some(guarded) = rest.strip_prefix('@').map(str::trim_start) {
            let negated = guarded.strip_prefix('!');
            let register;
            (register, rest) = word(negated.unwrap_or(guarded));
            let when = negated.is_none();
            guard = Some(Guard { register, when });
        }
        // Inline assembly starts with this comment, which must not pass for nothing.
        let is_comment = rest.starts_with("//") && !rest.contains("#APP");
        if is_comment || rest.starts_with(".loc ") || rest.starts_with(".reg ") {
            rest = "";
        }
        let (opcode, operands) = word(rest);
        let mut depth = 0;
        let operands = operands.split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        });
        Self {
            text,
            guard,
            opcode,
            operands: operands.map(str::trim).filter(|o| !o.is_empty()).collect(),
        }
    }

    /// A text that is not read any further.
    pub fn opaque(text: &'a str, opcode: &'a str) -> Self {
        Self {
            text,
            guard: None,
            opcode,
            operands: Vec::new(),
        }
    }

    pub fn label(&self) -> Option<&'a str> {
        self.opcode.strip_suffix(':')
    }

    /// The opcode without its modifiers.
    pub fn verb(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// The last modifier.
    pub fn data_type(&self) -> &'a str {
        self.opcode.rsplit('.').next().unwrap_or_default()
    }

    /// The registers that it may read. Only loads and moves are trusted not to read their first.
    pub fn reads(&self) -> impl Iterator<Item = &'a str> {
        let written = usize::from(matches!(self.verb(), "ld" | "mov"));
        let operands = self.operands.iter().skip(written);
        (operands.flat_map(|operand| registers(operand))).chain(self.guard.map(|g| g.register))
    }
}

/// Whether a name of a register, a label or a symbol may contain `c`.
pub fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '%' | '_' | '$')
}

/// The names in `text`, each with its position. Modifiers, opcodes that have any, and numbers are
/// left out.
pub fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text.split(|c| !is_in_name(c));
    let words = words.map(move |word| (word.as_ptr().addr() - text.as_ptr().addr(), word));
    words.filter(move |&(at, word)| {
        let is_opcode = !word.starts_with('%') && text[at + word.len()..].starts_with('.');
        word.starts_with(|c: char| !c.is_ascii_digit()) && !text[..at].ends_with('.') && !is_opcode
    })
}

/// `text` with the names for which `new_name` gives another.
pub fn rename(text: &str, new_name: impl Fn(&str) -> Option<String>) -> String {
    let (mut renamed, mut copied) = (String::with_capacity(text.len()), 0);
    for (at, name) in names(text) {
        if let Some(new) = new_name(name) {
            renamed.extend([&text[copied..at], &new]);
            copied = at + name.len();
        }
    }
    renamed + &text[copied..]
}

/// The base and the offset of an operand such as `[%r1+-8]`.
pub fn address(operand: &str) -> Option<(&str, i64)> {
    let inner = operand.strip_prefix('[')?.strip_suffix(']')?;
    let (base, offset) = inner.split_once('+').unwrap_or((inner, "0"));
    Some((base.trim(), offset.trim().parse().ok()?))
}

/// The width of a type such as `u32`.
pub fn bits(data_type: &str) -> Option<u32> {
    data_type.get(1..)?.parse().ok()
}

/// The registers that an operand names.
pub fn registers(operand: &str) -> impl Iterator<Item = &str> {
    let words = operand.split(|c| !is_in_name(c));
    words.filter(|word| word.starts_with('%'))
}
