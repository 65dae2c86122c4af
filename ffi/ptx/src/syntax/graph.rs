//! The control-flow graph of a function, with a node for each statement.

use std::collections::HashMap;

use super::function::{Function, Kind};

pub struct Graph<'f, 'a> {
    pub function: &'f Function<'a>,
    /// For a branch, its target comes first.
    pub successors: Vec<Vec<usize>>,
    pub predecessors: Vec<Vec<usize>>,
}

impl<'f, 'a> Graph<'f, 'a> {
    /// `None` if the function has no statements, or a branch has no target in it.
    pub fn new(function: &'f Function<'a>) -> Option<Self> {
        function.lines.first()?;
        let lines = function.lines.iter().enumerate();
        let labels: HashMap<_, _> = (lines.clone())
            .filter_map(|(at, line)| Some((line.label()?, at)))
            .collect();
        let mut successors = vec![Vec::new(); function.len()];
        let mut predecessors = successors.clone();
        for (at, line) in lines {
            let leaves = match function.kinds[at] {
                Kind::Branch => {
                    successors[at].push(*labels.get(line.operands.first()?)?);
                    true
                }
                Kind::Return => true,
                // A call of a function that does not return has the trap in its block.
                Kind::Call(_) => line.text.contains("\ntrap;"),
                _ => line.opcode == "trap",
            };
            if (!leaves || line.guard.is_some()) && at + 1 < function.len() {
                successors[at].push(at + 1);
            }
            successors[at]
                .iter()
                .for_each(|&to| predecessors[to].push(at));
        }
        Some(Self {
            function,
            successors,
            predecessors,
        })
    }

    /// For each statement, whether a path from `from` gets there without passing one that `stops`.
    pub fn after(&self, from: usize, stops: impl Fn(usize) -> bool) -> Vec<bool> {
        search(&self.successors, from, stops)
    }

    /// For each statement, whether a path from it gets to `to` without passing one that `stops`.
    pub fn before(&self, to: usize, stops: impl Fn(usize) -> bool) -> Vec<bool> {
        search(&self.predecessors, to, stops)
    }

    /// The outermost loops, as sorted lists of statements, with `left_out` taken from the graph.
    pub fn loops(&self, left_out: &[usize]) -> Vec<Vec<usize>> {
        // Kosaraju's algorithm: order the nodes as a depth-first search finishes them, and collect
        // each component by a backward search in the reverse of that order.
        let mut is_seen = vec![false; self.function.len()];
        left_out.iter().for_each(|&at| is_seen[at] = true);
        let (mut is_placed, mut finished) = (is_seen.clone(), Vec::new());
        let mut stack: Vec<_> = (0..is_seen.len()).rev().map(|at| (at, false)).collect();
        while let Some((at, is_finished)) = stack.pop() {
            if is_finished {
                finished.push(at);
            } else if !std::mem::replace(&mut is_seen[at], true) {
                stack.push((at, true));
                stack.extend(self.successors[at].iter().map(|&next| (next, false)));
            }
        }
        let mut loops = Vec::new();
        for root in finished.into_iter().rev() {
            let (mut component, mut stack) = (Vec::new(), vec![root]);
            while let Some(at) = stack.pop() {
                if !std::mem::replace(&mut is_placed[at], true) {
                    component.push(at);
                    stack.extend(&self.predecessors[at]);
                }
            }
            if component.len() > 1 {
                component.sort_unstable();
                loops.push(component);
            }
        }
        loops
    }

    /// The statements whose value `register` may hold when the one at `at` reads it.
    pub fn definitions(&self, register: &str, at: usize) -> Vec<usize> {
        let writers = self.function.writers(register);
        if writers.len() < 2 {
            return writers.to_vec();
        }
        let reaches = self.before(at, |other| {
            writers.contains(&other) && self.function.overwrites(other, register)
        });
        writers.iter().copied().filter(|&w| reaches[w]).collect()
    }

    /// The literal or the symbol that `operand` is sure to hold at `at`, through any moves.
    pub fn constant(&self, operand: &'a str, at: usize) -> Option<&'a str> {
        self.origin(operand, at)
            .filter(|name| !name.starts_with('%'))
    }

    /// The literal, the symbol or the register that `operand` is a copy of at `at`.
    pub fn origin(&self, mut operand: &'a str, mut at: usize) -> Option<&'a str> {
        for _ in 0..self.function.len() {
            if !operand.starts_with('%') {
                return Some(operand);
            }
            let &[writer] = &self.definitions(operand, at)[..] else {
                return None;
            };
            let line = &self.function.lines[writer];
            match line.operands[..] {
                [to, from] if to == operand && line.verb() == "mov" && line.guard.is_none() => {
                    (operand, at) = (from, writer);
                }
                _ => return Some(operand),
            }
        }
        None
    }

    /// Whether what `register` holds on arrival at `at` may be read.
    pub fn is_live(&self, register: &str, at: usize) -> bool {
        let function = self.function;
        let reached = match function.overwrites(at, register) {
            true => vec![false; function.len()],
            false => self.after(at, |other| function.overwrites(other, register)),
        };
        (function.readers(register).iter()).any(|&reader| reader == at || reached[reader])
    }
}

/// The nodes that are one edge or more from `from`. One that `stops` is reached but not left.
fn search(edges: &[Vec<usize>], from: usize, stops: impl Fn(usize) -> bool) -> Vec<bool> {
    let (mut is_reached, mut stack) = (vec![false; edges.len()], edges[from].clone());
    while let Some(at) = stack.pop() {
        if !std::mem::replace(&mut is_reached[at], true) && !stops(at) {
            stack.extend(&edges[at]);
        }
    }
    is_reached
}
