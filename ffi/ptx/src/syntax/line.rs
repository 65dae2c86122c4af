//! One line, which holds at most one instruction or label.

/// The predicate that an instruction runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard<'a> {
    pub register: &'a str,
    /// The value of the register for which the instruction runs.
    pub when: bool,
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

/// The registers that an operand names.
pub fn registers(operand: &str) -> impl Iterator<Item = &str> {
    let words = operand.split(|c: char| !c.is_ascii_alphanumeric() && !"%_$".contains(c));
    words.filter(|word| word.starts_with('%'))
}
