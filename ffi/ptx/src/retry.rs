//! Proves that a compare-and-swap and the loop around it do nothing but combine a value with memory,
//! by a sum, a product, a minimum, a maximum or a bitwise operation.
//!
//! It follows the path that a failed swap takes, with symbols for values. That path must lead back to
//! the same swap, which must then expect what it saw and offer that combined with the same value.
//! Nothing else may happen on the way, and nothing that the path computes may be read off it.

use std::collections::{HashMap, HashSet};

use crate::syntax::{Guard, Line, registers};

/// No loop of GCC's is longer, comments included. This keeps the search linear.
const LONGEST: usize = 200;

/// What one try combines with memory, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term<'a> {
    pub operand: &'a str,
    /// The opcode without its type. It is `add` for a subtraction too.
    pub operator: &'a str,
    pub data_type: &'a str,
    pub is_subtracted: bool,
}

impl<'a> Term<'a> {
    /// `operand` as a term of `line`, if the order in which that combines terms is free.
    pub fn of(line: &Line<'a>, operand: &'a str) -> Option<Self> {
        let (operator, data_type) = line.opcode.rsplit_once('.')?;
        let operators = [
            "add", "sub", "mul", "mul.lo", "min", "max", "and", "or", "xor",
        ];
        let is_subtracted = operator == "sub";
        let term = Self {
            operand,
            operator: if is_subtracted { "add" } else { operator },
            data_type,
            is_subtracted,
        };
        (operators.contains(&operator) && matches!(data_type.get(1..), Some("32" | "64")))
            .then_some(term)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value<'a> {
    /// A literal, or what a register held when this try began.
    Given(&'a str),
    /// A given value and a term.
    Combined(&'a str, Term<'a>),
    /// What the swap found in memory, and its low and high halves.
    Seen,
    Half(usize),
    Flag(bool),
}

/// The compare-and-swap loops of one function.
pub struct Retries<'a> {
    lines: &'a [Line<'a>],
    labels: HashMap<&'a str, usize>,
    reads: HashMap<&'a str, usize>,
}

impl<'a> Retries<'a> {
    pub fn new(lines: &'a [Line<'a>]) -> Self {
        let (mut labels, mut reads) = (HashMap::new(), HashMap::new());
        for (index, line) in lines.iter().enumerate() {
            labels.extend(line.label().map(|label| (label, index)));
            line.reads().for_each(|r| *reads.entry(r).or_default() += 1);
        }
        Self {
            lines,
            labels,
            reads,
        }
    }

    /// What the loop around the swap at `swap` combines with memory, if that is all it does, and the
    /// lines of that loop.
    pub fn term(&self, swap: usize) -> Option<(Term<'a>, HashSet<usize>)> {
        let starts_block =
            |at: &usize| self.lines[*at].label().is_some() || self.lines[*at].verb() == "bra";
        let head = (swap.saturating_sub(LONGEST)..swap).rfind(starts_block)?;
        let mut walk = Walk {
            values: HashMap::new(),
            skips: (self.lines[..=head].iter().rev())
                .filter(|line| !line.opcode.is_empty())
                .map_while(|line| line.guard.filter(|_| line.verb() == "bra"))
                .collect(),
            expected: None,
            has_decided: false,
        };
        let (mut at, mut path, mut term) = (head + 1, HashSet::new(), None);
        while at != head + 1 || path.is_empty() {
            let line = self.lines.get(at)?;
            if !path.insert(at) || path.len() > LONGEST {
                return None;
            }
            at = match line.verb() {
                _ if at == swap => {
                    term = Some(walk.swap(line)?);
                    at + 1
                }
                "bra" if walk.jumps(line)? => *self.labels.get(line.operands.first()?)?,
                "bra" => at + 1,
                _ => walk.step(line).map(|()| at + 1)?,
            };
        }
        let (term, swap) = (term?, &self.lines[swap]);
        let mut unchanging = (registers(swap.operands[1]).chain([term.operand]))
            .chain((swap.guard.iter().chain(&walk.skips)).map(|g| g.register));
        let is_retry = walk.value(walk.expected?) == Value::Seen
            && unchanging.all(|register| !walk.values.contains_key(register));
        let reads_on_path = |register| {
            let reads = path.iter().flat_map(|at| self.lines[*at].reads());
            reads.filter(|read| *read == register).count()
        };
        let is_private = |r: &&'a str| reads_on_path(*r) == self.reads.get(r).copied().unwrap_or(0);
        let is_proved = is_retry && walk.values.keys().all(is_private);
        is_proved.then_some((term, path))
    }
}

/// The lane that makes the swap, on its way through one failed try.
struct Walk<'a> {
    /// The registers and the addresses that it has written.
    values: HashMap<&'a str, Value<'a>>,
    /// OpenACC's other lanes jump over the swap under these guards, so for this lane they fail.
    skips: Vec<Guard<'a>>,
    /// The register in which the try was given the value to expect.
    expected: Option<&'a str>,
    /// Whether it has left the path that a successful try takes.
    has_decided: bool,
}

impl<'a> Walk<'a> {
    fn value(&self, operand: &'a str) -> Value<'a> {
        (self.values.get(operand).copied()).unwrap_or(Value::Given(operand))
    }

    fn given(&self, operand: &'a str) -> Option<&'a str> {
        match self.value(operand) {
            Value::Given(name) => Some(name),
            _ => None,
        }
    }

    fn flag(&self, operand: &'a str) -> Option<Value<'a>> {
        Some(self.value(operand)).filter(|value| matches!(value, Value::Flag(_)))
    }

    fn runs(&self, guard: Option<Guard<'a>>) -> Option<bool> {
        let Some(guard) = guard else {
            return Some(true);
        };
        if let Value::Flag(flag) = self.value(guard.register) {
            return Some(flag == guard.when);
        }
        let skip = self
            .skips
            .iter()
            .find(|skip| skip.register == guard.register)?;
        Some(skip.when != guard.when)
    }

    fn jumps(&mut self, branch: &Line<'a>) -> Option<bool> {
        self.has_decided |= (branch.guard).is_some_and(|g| self.values.contains_key(g.register));
        self.runs(branch.guard)
    }

    fn swap(&mut self, line: &'a Line<'a>) -> Option<Term<'a>> {
        let [result, _, expected, offered] = line.operands[..] else {
            return None;
        };
        let expected = self.given(expected).filter(|name| name.starts_with('%'))?;
        let Value::Combined(left, term) = self.value(offered) else {
            return None;
        };
        let operand = match (left == expected, term.operand == expected) {
            (true, false) => term.operand,
            (false, true) if !term.is_subtracted => left,
            _ => return None,
        };
        self.expected = Some(expected);
        self.values.insert(result, Value::Seen);
        (term.data_type[1..] == line.data_type()[1..]).then_some(Term { operand, ..term })
    }

    /// `None` for an instruction that has no place in such a loop.
    fn step(&mut self, line: &'a Line<'a>) -> Option<()> {
        let Some(runs) = self.runs(line.guard) else {
            return self.broadcast(line);
        };
        if !runs || line.opcode.is_empty() || line.label().is_some() {
            return Some(());
        }
        let opcode: Vec<_> = line.opcode.split('.').collect();
        let (to, value) = match (&opcode[..], &line.operands[..]) {
            (["bar", "warp", "sync"], _) => return Some(()),
            (["shfl", ..], _) => return self.broadcast(line),
            // Other warps learn the flag through memory, between two barriers.
            (["bar" | "barrier", "sync", ..], _) if !self.has_decided => return Some(()),
            (["st", .., "u32"], &[to, from]) if !self.has_decided => (to, self.flag(from)?),
            (["ld", .., "u32"], &[to, from]) => (to, self.flag(from)?),
            (["mov", _], &[to, from]) if is_plain(to) && is_plain(from) => (to, self.value(from)),
            (["selp", "u32"], &[to, "1", "0", from]) => (to, self.flag(from)?),
            (["setp", test @ ("ne" | "eq"), "u32" | "u64"], &[to, left, right]) => (
                to,
                Value::Flag(self.differ(left, right)? == (*test == "ne")),
            ),
            (_, &[to, left, right]) => {
                let term = Term::of(line, self.given(right)?)?;
                (to, Value::Combined(self.given(left)?, term))
            }
            _ => return None,
        };
        self.values.insert(to, value);
        Some(())
    }

    fn differ(&self, left: &'a str, right: &'a str) -> Option<bool> {
        match (self.value(left), self.value(right)) {
            (Value::Seen, Value::Given(name)) | (Value::Given(name), Value::Seen) => {
                (Some(name) == self.expected).then_some(true)
            }
            (Value::Flag(flag), Value::Given("0")) => Some(flag),
            (Value::Given("1"), Value::Given("0")) => Some(true),
            _ => None,
        }
    }

    /// The steps by which the other lanes learn this one's result. They leave its values as they
    /// are, so it does not matter whether they run.
    fn broadcast(&mut self, line: &'a Line<'a>) -> Option<()> {
        match (line.verb(), &line.operands[..]) {
            ("shfl", &[to, from, ..]) if line.opcode.contains(".idx.") => {
                (to == from && self.values.contains_key(to)).then_some(())
            }
            ("mov", &[halves, whole]) if halves.starts_with('{') => {
                let halves = registers(halves).zip([0, 1].map(Value::Half));
                (self.value(whole) == Value::Seen).then(|| self.values.extend(halves))
            }
            ("mov", &[whole, halves]) => {
                let halves = registers(halves).map(|half| self.value(half));
                let is_same = halves.eq([0, 1].map(Value::Half));
                (is_same && self.value(whole) == Value::Seen).then_some(())
            }
            _ => None,
        }
    }
}

/// Whether an operand is a whole scalar register.
fn is_plain(operand: &str) -> bool {
    registers(operand).next() == Some(operand)
}
