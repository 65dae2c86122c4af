//! Follows a region's calls, and shows that one lane can run each function that they reach.

use std::collections::HashMap;

use super::frames::Fork;
use super::statements;
use super::updates::{LOCK, UNLOCK};
use crate::lanes::refusal::{Refusal, require};
use crate::syntax::{Function, Graph, Image, Symbol};

/// The runtime's functions depend on the state of a team, which a spread region does not set up.
const RUNTIME: [&str; 5] = ["GOMP_", "gomp_", "omp_", "GOACC_", "acc_"];
const STATELESS: [&str; 2] = ["omp_is_initial_device", "omp_is_initial_device_"];

/// The one function of the driver's that a lane may call.
pub const PRINT: &str = "vprintf";

/// The verdicts on the functions that the regions of one object call, each of which is reached once.
pub struct Callees<'a> {
    image: &'a Image<'a>,
    /// The object of the regions, into which the functions will be copied.
    home: usize,
    /// For a function that passes, the bytes in the frames of its deepest chain of calls.
    verdicts: HashMap<Symbol<'a>, Result<u64, Refusal>>,
}

impl<'a> Callees<'a> {
    pub fn new(image: &'a Image<'a>, home: usize) -> Self {
        Self {
            image,
            home,
            verdicts: HashMap::new(),
        }
    }

    /// Checks what a region calls, other than in the statements that the edit replaces. Returns the
    /// bytes in the frames of the deepest chain of calls.
    pub fn of_region(
        &mut self,
        region: &Function,
        is_replaced: impl Fn(usize) -> bool,
    ) -> Result<u64, Refusal> {
        self.of(region, self.home, is_replaced)
    }

    fn of(
        &mut self,
        function: &Function,
        object: usize,
        is_replaced: impl Fn(usize) -> bool,
    ) -> Result<u64, Refusal> {
        let mut frame_bytes = 0;
        for at in (0..function.len()).filter(|&at| !is_replaced(at)) {
            require(function.lines[at].verb() != "call", Refusal::IndirectCall)?;
            function
                .symbols(at)
                .try_for_each(|name| self.variable(object, name))?;
            match function.call(at).map(|call| call.callee) {
                None | Some(LOCK | UNLOCK) => {}
                Some(PRINT) if self.image.resolve(object, PRINT).is_none() => {}
                Some(name) => frame_bytes = frame_bytes.max(self.callee(object, name)?),
            }
        }
        Ok(frame_bytes)
    }

    fn variable(&self, object: usize, name: &str) -> Result<(), Refusal> {
        let symbol = self.image.resolve(object, name);
        let item = self.image.definition(symbol.ok_or(Refusal::UnknownShape)?);
        // A copy names a visible variable from the regions' object, where it must mean the same.
        let is_hidden = item.is_visible() && self.image.resolve(self.home, name) != symbol;
        require(!is_hidden, Refusal::UnknownShape)?;
        require(!item.is_function(), Refusal::IndirectCall)
    }

    fn callee(&mut self, object: usize, name: &str) -> Result<u64, Refusal> {
        require(!name.starts_with('%'), Refusal::IndirectCall)?;
        let is_runtime = RUNTIME.iter().any(|prefix| name.starts_with(prefix));
        let symbol = (self.image.resolve(object, name))
            .filter(|_| !is_runtime || STATELESS.contains(&name))
            .ok_or_else(|| Refusal::Runtime(name.into()))?;
        if !self.verdicts.contains_key(&symbol) {
            // A call that finds this verdict comes from the function itself.
            self.verdicts.insert(symbol, Err(Refusal::Recursion));
            let verdict = self.judge(symbol);
            self.verdicts.insert(symbol, verdict);
        }
        let shown = name.trim_start_matches("__nvptx_");
        self.verdicts[&symbol].clone().map_err(|why| match why {
            Refusal::Runtime(deeper) if deeper == shown => Refusal::Runtime(deeper),
            Refusal::Callee(_, deeper) => Refusal::Callee(shown.into(), deeper),
            why => Refusal::Callee(shown.into(), why.into()),
        })
    }

    fn judge(&mut self, symbol: Symbol<'a>) -> Result<u64, Refusal> {
        let function = Function::parse(self.image.definition(symbol).text);
        let graph = Graph::new(&function).ok_or(Refusal::UnknownShape)?;
        let own = statements::check(&graph, Fork::None, |_| false)?;
        Ok(own.frame_bytes + self.of(&function, symbol.object, |_| false)?)
    }
}
