//! A function as a list of typed statements.
//!
//! Most statements are one line. GCC writes a call, a prologue and the switch into a SIMT region as
//! a block in braces, and each of those is one statement too.

use std::collections::HashMap;
use std::fmt;

use super::line::{Line, address, bits, names, registers};

#[derive(Clone, Debug)]
pub struct Call<'a> {
    /// A name, or a register for an indirect call.
    pub callee: &'a str,
    pub arguments: Vec<&'a str>,
    pub result: Option<&'a str>,
}

/// The prologue that takes a function's frame from its warp's soft stack.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// The register that points to the variables.
    pub pointer: &'a str,
    pub bytes: u64,
    pub alignment: u64,
    /// The register that points to the arguments of variadic calls.
    pub stack: &'a str,
    pub stack_bytes: u64,
}

#[derive(Clone, Debug)]
pub enum Kind<'a> {
    /// A comment or a source position.
    Comment,
    /// A declaration or a brace.
    Directive,
    Label,
    Branch,
    Return,
    Call(Call<'a>),
    Frame(Frame<'a>),
    /// The line that gives the frame back.
    FrameEnd,
    /// The prologue that finds out which lane is to run the warp's atomics.
    Mode,
    /// The change of that mode, on the way into or out of a SIMT region.
    ModeSwitch,
    /// The change to a lane's own stack there, which puts its address in a register, or back.
    SimtStack(Option<&'a str>),
    /// An instruction that the program's author wrote.
    Assembly,
    Instruction,
}

/// A scalar operand, or one element of a vector register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Part<'a> {
    pub name: &'a str,
    pub element: Option<char>,
}

impl<'a> Part<'a> {
    /// The one or two parts of an operand of `line`.
    pub fn all(line: &Line, operand: &'a str) -> Vec<Self> {
        let element = |element| Self {
            name: operand,
            element: Some(element),
        };
        match operand.strip_prefix('{') {
            Some(list) => (list.trim_end_matches('}').split(',').map(Self::of)).collect(),
            None if line.opcode.contains(".v2.") => vec![element('x'), element('y')],
            None => vec![Self::of(operand)],
        }
    }

    pub fn of(operand: &'a str) -> Self {
        let (name, element) = operand.split_once('.').unwrap_or((operand, ""));
        Self {
            name: name.trim(),
            element: element.chars().next(),
        }
    }
}

impl fmt::Display for Part<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)?;
        self.element.map_or(Ok(()), |name| write!(f, ".{name}"))
    }
}

/// A load or a store through a generic address.
pub struct Access<'a> {
    pub is_store: bool,
    pub base: &'a str,
    pub offset: i64,
    pub data_type: &'a str,
    /// The size of each part.
    pub bytes: i64,
    pub parts: Vec<Part<'a>>,
}

impl<'a> Access<'a> {
    pub fn of(line: &Line<'a>) -> Option<Self> {
        let (is_store, value, place) = match (line.verb(), &line.operands[..]) {
            ("ld", &[value, place]) => (false, value, place),
            ("st", &[place, value]) => (true, value, place),
            _ => return None,
        };
        let data_type = line.opcode.get(3..)?.trim_start_matches("v2.");
        let (base, offset) = address(place)?;
        Some(Self {
            is_store,
            base,
            offset,
            data_type,
            bytes: i64::from(bits(data_type)? / 8),
            parts: Part::all(line, value),
        })
    }
}

pub struct Function<'a> {
    /// The text of each statement. For a call, the operands are its arguments.
    pub lines: Vec<Line<'a>>,
    pub kinds: Vec<Kind<'a>>,
    /// The type of each register that it declares, or of its elements.
    pub types: HashMap<&'a str, &'a str>,
    readers: HashMap<&'a str, Vec<usize>>,
    writers: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Function<'a> {
    /// Reads the statements of a definition, which are between its outermost braces.
    pub fn parse(definition: &'a str) -> Self {
        let body = definition.split_once("{\n").map_or("", |(_, body)| body);
        let mut rest = body.rsplit_once('}').map_or("", |(body, _)| body);
        let mut function = Self {
            lines: Vec::new(),
            kinds: Vec::new(),
            types: HashMap::new(),
            readers: HashMap::new(),
            writers: HashMap::new(),
        };
        let mut is_assembly = false;
        while let Some(text) = rest.split_inclusive('\n').next() {
            is_assembly = text.contains("#APP") || is_assembly && !text.contains("#NO_APP");
            let (line, kind) = match parse_block(rest).filter(|_| !is_assembly) {
                Some(block) => block,
                None => parse_line(text, is_assembly),
            };
            rest = &rest[line.text.len()..];
            function.push(line, kind);
        }
        function
    }

    fn push(&mut self, line: Line<'a>, kind: Kind<'a>) {
        let at = self.lines.len();
        if let Some((declared, list)) = line.text.trim().rsplit_once(' ')
            && declared.starts_with(".reg ")
        {
            let data_type = declared.rsplit('.').next().unwrap_or_default();
            (self.types).extend(registers(list).map(|register| (register, data_type)));
        }
        self.lines.push(line);
        self.kinds.push(kind);
        for register in self.reads(at) {
            self.readers.entry(register).or_default().push(at);
        }
        for register in self.writes(at) {
            self.writers.entry(register).or_default().push(at);
        }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    fn has_destination(&self, at: usize) -> bool {
        matches!(self.kinds[at], Kind::Instruction)
            && !matches!(self.lines[at].verb(), "st" | "red" | "bar")
    }

    /// The operands that a statement reads.
    pub fn sources(&self, at: usize) -> &[&'a str] {
        let operands = &self.lines[at].operands;
        (operands.get(usize::from(self.has_destination(at))..)).unwrap_or_default()
    }

    pub fn reads(&self, at: usize) -> Vec<&'a str> {
        let sources = self.sources(at).iter().copied().flat_map(registers);
        (sources.chain(self.lines[at].guard.map(|guard| guard.register))).collect()
    }

    pub fn writes(&self, at: usize) -> Vec<&'a str> {
        match &self.kinds[at] {
            Kind::Call(Call { result, .. }) | Kind::SimtStack(result) => Vec::from_iter(*result),
            Kind::Frame(frame) => vec![frame.pointer, frame.stack],
            _ if self.has_destination(at) => {
                let destination = self.lines[at].operands.iter().take(1);
                destination.copied().flat_map(registers).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether a statement is sure to leave nothing of what `register` held.
    pub fn overwrites(&self, at: usize, register: &str) -> bool {
        let line = &self.lines[at];
        let is_partial = self.has_destination(at)
            && (line.operands.first()).is_some_and(|destination| destination.contains('.'));
        line.guard.is_none() && !is_partial && self.writes(at).contains(&register)
    }

    /// The statements that read `register`, once for each time that they name it.
    pub fn readers(&self, register: &str) -> &[usize] {
        self.readers.get(register).map_or(&[], Vec::as_slice)
    }

    pub fn writers(&self, register: &str) -> &[usize] {
        self.writers.get(register).map_or(&[], Vec::as_slice)
    }

    pub fn call(&self, at: usize) -> Option<&Call<'a>> {
        match &self.kinds[at] {
            Kind::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn calls_of(&self, callee: &str) -> Vec<usize> {
        let is_wanted = |at: &usize| self.call(*at).is_some_and(|call| call.callee == callee);
        (0..self.len()).filter(is_wanted).collect()
    }

    /// The functions and variables that a statement names, other than one that it calls.
    pub fn symbols(&self, at: usize) -> impl Iterator<Item = &'a str> {
        let is_instruction = matches!(self.kinds[at], Kind::Instruction);
        let operands = self
            .sources(at)
            .iter()
            .chain(self.lines[at].operands.first());
        let names = operands
            .filter(move |_| is_instruction)
            .copied()
            .flat_map(names);
        (names.map(|(_, name)| name)).filter(|name| !name.starts_with('%') && *name != "_")
    }
}

fn parse_line(text: &str, is_assembly: bool) -> (Line<'_>, Kind<'_>) {
    let (line, start) = (Line::parse(text), text.trim_start());
    let kind = match line.verb() {
        _ if start.is_empty() || start.starts_with("//") || start.starts_with(".loc ") => {
            return (Line::opaque(text, ""), Kind::Comment);
        }
        _ if is_assembly => Kind::Assembly,
        "" | "{" | "}" => Kind::Directive,
        _ if line.label().is_some() => Kind::Label,
        "st" if start.contains("[%sspslot") && start.contains(",%sspprev") => Kind::FrameEnd,
        "bra" => Kind::Branch,
        "ret" => Kind::Return,
        _ => Kind::Instruction,
    };
    match kind {
        Kind::Directive => (Line::opaque(text, ""), kind),
        _ => (line, kind),
    }
}

/// The statement at the start of `text`, if that is one of GCC's blocks.
fn parse_block(text: &str) -> Option<(Line<'_>, Kind<'_>)> {
    let inner = text.strip_prefix("{\n")?.split_once("\n}\n")?.0;
    let lines: Vec<_> = inner.lines().map(Line::parse).collect();
    let mut line = Line::opaque(&text[..inner.len() + "{\n\n}\n".len()], "block");
    let first = lines.first()?;
    let kind = if let Some(call) = lines.iter().find(|line| line.verb() == "call") {
        let call = parse_call(call, &lines)?;
        line.operands.clone_from(&call.arguments);
        Kind::Call(call)
    } else if first.text.contains("%fstmp0") {
        Kind::Frame(parse_frame(&lines)?)
    } else if first.text.contains("%ustmp0") {
        Kind::Mode
    } else if first.text.contains("%ustmp2") {
        Kind::ModeSwitch
    } else if first.text.contains("%simtstack_ar") {
        Kind::SimtStack(first.operands.first().copied())
    } else if first.text.starts_with("ld.u64 %stack") {
        Kind::SimtStack(None)
    } else {
        return None;
    };
    Some((line, kind))
}

fn parse_call<'a>(call: &Line<'a>, block: &[Line<'a>]) -> Option<Call<'a>> {
    let operands_of = |opcode: &'static str, index: usize| {
        let lines = block.iter().filter(move |l| l.opcode.starts_with(opcode));
        lines.filter_map(move |line| line.operands.get(index).copied())
    };
    let belongs = |line: &Line| {
        matches!(line.verb(), "" | "call" | "trap" | "exit") || line.opcode.contains(".param.")
    };
    block.iter().all(belongs).then_some(())?;
    Some(Call {
        callee: call.operands.iter().find(|name| !name.starts_with('('))?,
        arguments: operands_of("st.param", 1).collect(),
        result: operands_of("ld.param", 0).next(),
    })
}

fn parse_frame<'a>(block: &[Line<'a>]) -> Option<Frame<'a>> {
    let size = |line: &Line| line.operands.get(2)?.trim_start_matches('-').parse().ok();
    let mut steps = block.iter().filter(|line| line.verb() == "sub");
    let (frame, stack) = (steps.next()?, steps.next()?);
    let rounding = block.iter().find(|line| line.verb() == "and");
    Some(Frame {
        pointer: frame.operands.first()?,
        bytes: size(frame)?,
        alignment: rounding.map_or(Some(16), size)?.max(16),
        stack: stack.operands.first()?,
        stack_bytes: size(stack)?,
    })
}
