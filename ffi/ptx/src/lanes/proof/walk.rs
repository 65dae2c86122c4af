//! Finds the way out of a `simd collapse` loop whose share is done.
//!
//! GCC runs such a loop row by row. Each row does `min(remaining, rest of the row)` iterations, and
//! the loop goes on through every later row of the nest when none remain. That costs little once in
//! a thread, but far too much once in every iteration.
//!
//! This supposes that none remain, and follows every path from the `min` with the values that it
//! can work out. They must all leave the loop at one place, and have no effect on the way.

use std::collections::{BTreeMap, HashSet};

use crate::lanes::refusal::Refusal;
use crate::syntax::{Function, Graph, Kind, Line};

/// No walk of GCC's comes near this many states, even when it is unrolled.
const MOST_STATES: usize = 10_000;

/// If `remaining` is zero and `position` equals `end` at `at`, the function may as well give the
/// registers in `results` their values and go on at `exit`.
pub struct Walk<'a> {
    pub at: usize,
    pub remaining: &'a str,
    pub position: &'a str,
    pub end: &'a str,
    /// Each register, with the register or the literal that it then equals.
    pub results: Vec<(&'a str, &'a str)>,
    pub exit: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value {
    /// Zero or the end of the share, exactly or at most.
    Number {
        is_end: bool,
        is_exact: bool,
    },
    Flag(bool),
}

const ZERO: Value = Value::Number {
    is_end: false,
    is_exact: true,
};
const END: Value = Value::Number {
    is_end: true,
    is_exact: true,
};

type Values<'a> = BTreeMap<&'a str, Value>;

/// The walks in `statements`, a loop. `of_share` has the registers that depend on the share.
pub fn find<'a>(
    graph: &Graph<'_, 'a>,
    statements: &[usize],
    of_share: &HashSet<&str>,
) -> Result<Vec<Walk<'a>>, Refusal> {
    let function = graph.function;
    let is_inside = |at: &usize| statements.binary_search(at).is_ok();
    // The end of the share is the only value that depends on it and is the same in each iteration.
    let end_of = |remaining| {
        let writers = function
            .writers(remaining)
            .iter()
            .filter(|at| is_inside(at));
        let differences = writers
            .map(|&at| &function.lines[at])
            .filter(|line| line.verb() == "sub");
        (differences.map(|line| line.operands[1]))
            .find(|end| of_share.contains(end) && !function.writers(end).iter().any(is_inside))
    };
    let mut walks = Vec::new();
    for &at in statements
        .iter()
        .filter(|&&at| function.lines[at].verb() == "min")
    {
        let operands = &function.lines[at].operands;
        for &remaining in &operands[1..] {
            if let Some(end) = end_of(remaining) {
                let readers = function.readers(operands[0]).iter();
                let sums = readers
                    .map(|&at| &function.lines[at])
                    .filter(|line| line.verb() == "add");
                let mut positions = sums.flat_map(|line| &line.operands[1..]);
                let walk = positions
                    .find_map(|&position| follow(graph, is_inside, at, [remaining, position, end]));
                walks.push(walk.ok_or(Refusal::RowWalk)?);
            }
        }
    }
    Ok(walks)
}

fn follow<'a>(
    graph: &Graph<'_, 'a>,
    is_inside: impl Fn(&usize) -> bool,
    start: usize,
    [remaining, position, end]: [&'a str; 3],
) -> Option<Walk<'a>> {
    let function = graph.function;
    let supposed = Values::from([(remaining, ZERO), (position, END), (end, END)]);
    let (mut seen, mut stack) = (HashSet::new(), vec![(start, supposed)]);
    let (mut written, mut exits) = (HashSet::new(), Vec::new());
    while let Some((at, mut values)) = stack.pop() {
        let line = &function.lines[at];
        let is_passing = matches!(function.kinds[at], Kind::Label | Kind::Comment)
            || line.verb() == "bra" && line.guard.is_none();
        if !is_inside(&at) && !is_passing {
            exits.push((at, values));
            continue;
        }
        if !seen.insert((at, values.clone())) {
            continue;
        }
        let mut next = &graph.successors[at][..];
        match (&function.kinds[at], line.guard) {
            _ if seen.len() > MOST_STATES => return None,
            _ if is_passing => {}
            (Kind::Branch, Some(guard)) => {
                if let Some(&Value::Flag(flag)) = values.get(guard.register) {
                    next = next.get(usize::from(flag != guard.when)..)?.get(..1)?;
                }
            }
            (Kind::Instruction, None) if !matches!(line.verb(), "st" | "atom" | "trap") => {
                let result = evaluate(line, &values);
                for register in function.writes(at) {
                    written.insert(register);
                    values.remove(register);
                }
                values.extend(result.map(|value| (line.operands[0], value)));
            }
            _ => return None,
        }
        stack.extend(next.iter().map(|&at| (at, values.clone())));
    }
    let (exit, known) = exits.first()?;
    let live = written
        .into_iter()
        .filter(|register| graph.is_live(register, *exit));
    let result = |register| {
        let value = known.get(register);
        let is_agreed = exits
            .iter()
            .all(|(_, values)| values.get(register) == value);
        match *value.filter(|_| is_agreed)? {
            ZERO => Some((register, "0")),
            END => Some((register, end)),
            _ => None,
        }
    };
    let mut results: Vec<_> = live.map(result).collect::<Option<_>>()?;
    results.sort_unstable();
    let is_sound = exits.iter().all(|(at, _)| at == exit) && same_type(function, position, end);
    is_sound.then_some(Walk {
        at: start,
        remaining,
        position,
        end,
        results,
        exit: *exit,
    })
}

fn same_type(function: &Function, left: &str, right: &str) -> bool {
    function.types.get(left) == function.types.get(right)
}

fn evaluate(line: &Line, values: &Values) -> Option<Value> {
    let operand = |index: usize| match *line.operands.get(index)? {
        "0" => Some(ZERO),
        register => values.get(register).copied(),
    };
    let (left, right) = (operand(1), operand(2));
    let is_signed = line.data_type().starts_with('s');
    if !is_signed && !line.data_type().starts_with('u') {
        return None;
    }
    match (line.verb(), left, right) {
        ("mov", value, _) => value,
        ("add", Some(ZERO), value) | ("add" | "sub", value, Some(ZERO)) => value,
        ("sub", Some(END), Some(END)) => Some(ZERO),
        ("selp" | "max" | "min", Some(value), _) if left == right => Some(value),
        ("min", Some(ZERO), _) | ("min", _, Some(ZERO)) => Some(Value::Number {
            is_end: false,
            is_exact: !is_signed,
        }),
        // GCC takes it that a signed sum does not overflow.
        (
            "add",
            Some(END),
            Some(Value::Number {
                is_end: false,
                is_exact,
            }),
        )
        | (
            "add",
            Some(Value::Number {
                is_end: false,
                is_exact,
            }),
            Some(END),
        ) => Some(Value::Number {
            is_end: true,
            is_exact,
        }),
        ("setp", Some(left), Some(right)) => compare(line.opcode, left, right).map(Value::Flag),
        _ => None,
    }
}

fn compare(opcode: &str, left: Value, right: Value) -> Option<bool> {
    let (
        Value::Number {
            is_end,
            is_exact: is_left_exact,
        },
        Value::Number {
            is_end: is_also_end,
            is_exact: is_right_exact,
        },
    ) = (left, right)
    else {
        return None;
    };
    let [_, test, data_type] = opcode.split('.').collect::<Vec<_>>()[..] else {
        return None;
    };
    let are_equal = is_left_exact && is_right_exact;
    let is_ordered = is_end == is_also_end && (are_equal || data_type.starts_with('s'));
    match test {
        _ if !is_ordered => None,
        "lt" | "ge" if is_left_exact => Some(test == "ge"),
        "gt" | "le" if is_right_exact => Some(test == "le"),
        "eq" | "ne" if are_equal => Some(test == "eq"),
        _ => None,
    }
}
