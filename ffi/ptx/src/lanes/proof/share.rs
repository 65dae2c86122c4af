//! Shows that the number of a team or a thread is used only to find its share of a loop.
//!
//! For a static schedule without a chunk, GCC divides the iterations by the count of teams or
//! threads, compares the own number with the remainder, and multiplies it by the quotient. If the
//! two values have no other use, the program cannot tell how many there are.

use std::collections::HashSet;
use std::ops::Range;

use crate::syntax::{Function, Graph};

/// The result of a call, and the registers that it is copied to.
pub struct Query<'a> {
    pub call: usize,
    pub registers: Vec<&'a str>,
    /// The statements that copy it.
    pub copies: Vec<usize>,
    /// The other statements that read it.
    uses: Vec<usize>,
}

/// The `div` and the `rem`.
pub struct Division<'a> {
    pub quotient: usize,
    pub remainder: usize,
    pub iterations: &'a str,
    pub data_type: &'a str,
}

impl Division<'_> {
    pub fn first(&self) -> usize {
        self.quotient.min(self.remainder)
    }
}

pub struct Share<'a> {
    pub count: Query<'a>,
    pub number: Query<'a>,
    /// `None` for a schedule with a chunk.
    pub division: Option<Division<'a>>,
}

impl<'a> Query<'a> {
    fn of(function: &Function<'a>, callee: &str) -> Option<Self> {
        let [call] = function.calls_of(callee)[..] else {
            return None;
        };
        let mut query = Self {
            call,
            registers: vec![function.call(call)?.result?],
            copies: Vec::new(),
            uses: Vec::new(),
        };
        let mut next = 0;
        while let Some(register) = query.registers.get(next) {
            for &at in function.readers(register) {
                let line = &function.lines[at];
                let is_copy = matches!(line.verb(), "mov" | "cvt")
                    && matches!(
                        line.opcode.get(3..),
                        Some(".u32" | ".u64" | ".s64.s32" | ".u64.u32")
                    )
                    && function.writers(line.operands[0]) == [at];
                match is_copy {
                    true => query.copies.push(at),
                    false => query.uses.push(at),
                }
                query.registers.extend(is_copy.then(|| line.operands[0]));
            }
            next += 1;
        }
        (function.writers(query.registers[0]) == [call]).then_some(query)
    }

    /// Whether the value itself is stored or passed to a function.
    fn leaves(&self, function: &Function) -> bool {
        let mut uses = self.uses.iter();
        uses.any(|&at| {
            function.call(at).is_some() || matches!(function.lines[at].verb(), "st" | "atom")
        })
    }
}

impl<'a> Share<'a> {
    /// The share that the two calls are for. `None` if they have any other use.
    pub fn find(graph: &Graph<'_, 'a>, [count, number]: [&str; 2]) -> Option<Self> {
        let function = graph.function;
        let (count, number) = (Query::of(function, count)?, Query::of(function, number)?);
        let with_verb =
            |verb| (count.uses.iter().copied()).find(|&at| function.lines[at].verb() == verb);
        let division = match (with_verb("div"), with_verb("rem")) {
            (None, None) if !count.leaves(function) && !number.leaves(function) => None,
            (Some(div), Some(rem)) => Some(division(graph, [div, rem], &count, &number)?),
            _ => return None,
        };
        Some(Self {
            count,
            number,
            division,
        })
    }

    pub fn calls(&self) -> [usize; 2] {
        [self.count.call, self.number.call]
    }

    pub fn is_inside(&self, statements: &Range<usize>) -> [bool; 2] {
        self.calls().map(|call| statements.contains(&call))
    }
}

fn division<'a>(
    graph: &Graph<'_, 'a>,
    [quotient, remainder]: [usize; 2],
    count: &Query<'a>,
    number: &Query<'a>,
) -> Option<Division<'a>> {
    let function = graph.function;
    let (div, rem) = (&function.lines[quotient], &function.lines[remainder]);
    let division = Division {
        quotient,
        remainder,
        iterations: function.lines[quotient.min(remainder)].operands.get(1)?,
        data_type: div.data_type(),
    };
    let between = division.first()..quotient.max(remainder);
    let is_one_step = between.clone().all(|at| {
        graph.successors[at] == [at + 1]
            && graph.predecessors[at + 1] == [at]
            && !function.writes(at).contains(&division.iterations)
    });
    let literal = |at: usize| graph.constant(function.lines[at].operands[1], at);
    let is_same_literal = || literal(quotient).is_some_and(|n| literal(remainder) == Some(n));
    let is_pair = count.uses.len() == 2
        && div.operands[2..] == rem.operands[2..]
        && (div.operands[1] == rem.operands[1] || is_same_literal())
        && div.data_type() == rem.data_type()
        && !count.registers.contains(&division.iterations)
        && div.guard.or(rem.guard).is_none();
    let [quotients, remainders] = [div, rem].map(|line| adjusted(function, line.operands[0]));
    let is_early = graph.after(number.call, |at| at == division.first());
    let finds_share = |&at: &usize| {
        let line = &function.lines[at];
        let partners = match line.verb() {
            "setp" => &remainders,
            "mul" | "mad" => &quotients,
            _ => return false,
        };
        let is_pair = |a, b| number.registers.contains(a) && partners.contains(b);
        let addend_is_other = (line.operands.get(3)).is_none_or(|c| !number.registers.contains(c));
        let (a, b) = (&line.operands[1], &line.operands[2]);
        (is_pair(a, b) || is_pair(b, a)) && addend_is_other && !is_early[at]
    };
    let compares = (number.uses.iter()).any(|&at| function.lines[at].verb() == "setp");
    (is_one_step && is_pair && compares && number.uses.iter().all(finds_share)).then_some(division)
}

/// `register`, and those that it is moved to, chosen for or incremented into.
fn adjusted<'a>(function: &Function<'a>, register: &'a str) -> HashSet<&'a str> {
    let (mut found, mut stack) = (HashSet::from([register]), vec![register]);
    while let Some(register) = stack.pop() {
        for line in function
            .readers(register)
            .iter()
            .map(|&at| &function.lines[at])
        {
            if let ("mov" | "selp", [to, ..]) | ("add", [to, _, "1"]) =
                (line.verb(), &line.operands[..])
                && found.insert(to)
            {
                stack.push(to);
            }
        }
    }
    found
}

/// The registers whose values may be computed from `sources`.
pub fn dependents<'a>(function: &Function<'a>, sources: &[&'a str]) -> HashSet<&'a str> {
    let (mut found, mut stack): (HashSet<_>, _) =
        (sources.iter().copied().collect(), sources.to_vec());
    while let Some(register) = stack.pop() {
        let results = function
            .readers(register)
            .iter()
            .flat_map(|&at| function.writes(at));
        stack.extend(results.filter(|result| found.insert(*result)));
    }
    found
}
