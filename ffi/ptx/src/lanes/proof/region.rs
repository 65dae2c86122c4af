//! Shows that a region is one worksharing loop, and that each lane may be a team or a thread of it.
//!
//! Without `num_teams`, OpenMP lets the implementation choose the number of teams, and give each as
//! few as one thread. The edit makes as many teams as there are iterations. With `num_teams` it keeps
//! that number, and each lane runs one thread together with a copy of its team's own code, which
//! must therefore have no effect.

use std::collections::HashSet;
use std::ops::Range;

use super::callees::Callees;
use super::frames::Frames;
use super::share::{self, Division, Share};
use super::simd::{self, Simd};
use super::statements::{self, Statements, is_simt};
use super::walk::{self, Walk};
use crate::lanes::outline::{JOINED, PARALLEL};
use crate::lanes::refusal::{MOST_FRAME_BYTES, Refusal, require};
use crate::syntax::{Function, Graph, Kind};

/// A team's code is in a loop that calls this, with a true last argument the first time.
pub const NEXT_TEAM: &str = "GOMP_teams4";
const TEAM_QUERIES: [&str; 2] = ["omp_get_num_teams", "omp_get_team_num"];
const THREAD_QUERIES: [&str; 2] = ["omp_get_num_threads", "omp_get_thread_num"];

/// What sets up a team or a thread now runs in every iteration, so it may copy no more than this.
const MOST_COPIED_BYTES: u64 = 256;

/// The `parallel` part of a combined construct.
pub struct Parallel<'a> {
    /// From the call to the label after the body.
    pub statements: Range<usize>,
    pub threads: Share<'a>,
    pub has_num_threads: bool,
}

/// All that the edit needs to know of a region.
pub struct Proof<'a> {
    pub statements: Statements<'a>,
    /// The calls to the runtime, and the statements that name the body.
    pub replaced: HashSet<usize>,
    /// The call that starts each team. An optimised region may have more, for loops that are empty.
    pub next_team: usize,
    pub has_num_teams: bool,
    pub teams: Share<'a>,
    pub distribution: Division<'a>,
    pub parallel: Option<Parallel<'a>>,
    pub simd: Option<Simd<'a>>,
    pub walks: Vec<Walk<'a>>,
    /// The labels at which the worksharing loop is entered, and the loop over a row inside a walk.
    pub loop_heads: Vec<usize>,
    /// The updates that come after every loop, which are the ends of reductions.
    pub reductions: Vec<usize>,
}

/// `function` is the outline of a region.
pub fn prove<'a>(function: &'a Function<'a>, callees: &mut Callees) -> Result<Proof<'a>, Refusal> {
    let graph = Graph::new(function).ok_or(Refusal::UnknownShape)?;
    let team_calls = function.calls_of(NEXT_TEAM);
    require(!team_calls.is_empty(), Refusal::NoTeams)?;
    let is_known = |&at: &usize| function.lines[at].operands.len() == 4;
    require(team_calls.iter().all(is_known), Refusal::UnknownShape)?;
    let body = body(function)?;
    let replaced = replaced(&graph, &body);
    let callee_bytes = callees.of_region(function, |at| replaced.contains(&at))?;

    let (teams, distribution) = distribution(&graph, &body)?;
    // The lanes of a warp must meet at the same call after each item.
    let follows = graph.after(distribution.first(), |_| false);
    let mut later_calls = team_calls.iter().copied().filter(|&at| follows[at]);
    let (Some(next_team), None) = (later_calls.next(), later_calls.next()) else {
        return Err(Refusal::UnknownShape);
    };
    let has_num_teams = (team_calls.iter())
        .any(|&at| graph.constant(function.lines[at].operands[1], at) != Some("0"));
    let loops = graph.loops(&team_calls);
    let is_in_loop = |at| loops.iter().any(|statements| statements.contains(&at));
    require(
        body.is_empty() || !is_in_loop(body.start),
        Refusal::InnerParallel,
    )?;
    require(!is_in_loop(distribution.first()), Refusal::NumbersTeams)?;
    let parallel = (!body.is_empty())
        .then(|| parallel(&graph, &body))
        .transpose()?;

    let division = parallel.as_ref().and_then(|p| p.threads.division.as_ref());
    let simd = division.and_then(|division| simd::find(&graph, division));
    let simd = simd.filter(|simd| !is_in_loop(simd.lane));
    let in_simd = |at| simd.is_some() && body.contains(&at);
    let statements = statements::check(&graph, body.clone().next(), in_simd)?;
    let frame_bytes = statements.frame_bytes + callee_bytes;
    require(frame_bytes <= MOST_FRAME_BYTES, Refusal::LargeFrames)?;

    let mut proof = Proof {
        statements,
        replaced,
        next_team,
        has_num_teams,
        teams,
        distribution,
        parallel,
        simd,
        walks: Vec::new(),
        loop_heads: Vec::new(),
        reductions: Vec::new(),
    };
    proof.check_loops(&graph, loops)?;
    proof.check_team_code(&graph, &body)?;
    Ok(proof)
}

fn starts_team(function: &Function, at: usize) -> bool {
    function
        .call(at)
        .is_some_and(|call| call.callee == NEXT_TEAM)
}

/// Empty for a region with no `parallel`.
fn body(function: &Function) -> Result<Range<usize>, Refusal> {
    let joined = (function.lines.iter()).position(|line| line.label() == Some(JOINED));
    match (&function.calls_of(PARALLEL)[..], joined) {
        ([], _) => Ok(0..0),
        (&[call], Some(joined)) => Ok(call..joined),
        _ => Err(Refusal::InnerParallel),
    }
}

/// The calls to the runtime that the edit stands in for, and the statements that name the body.
fn replaced(graph: &Graph, body: &Range<usize>) -> HashSet<usize> {
    let function = graph.function;
    let known = [NEXT_TEAM, PARALLEL]
        .iter()
        .chain(&TEAM_QUERIES)
        .chain(&THREAD_QUERIES);
    // GCC ends the body of `teams loop` with a barrier, which orders nothing.
    let ends_body = |at| {
        let follows = graph.after(at, |next| next == body.end);
        let is_passing = |next| {
            matches!(
                function.kinds[next],
                Kind::Comment | Kind::Label | Kind::Branch | Kind::FrameEnd
            )
        };
        body.contains(&at) && body.clone().filter(|&next| follows[next]).all(is_passing)
    };
    let is_replaced = |&at: &usize| match function.call(at) {
        Some(call) if call.callee == "GOMP_barrier" => ends_body(at),
        Some(call) => known.clone().any(|name| *name == call.callee),
        None => !body.contains(&at) && function.symbols(at).any(|name| name.contains("$_omp_fn$")),
    };
    (0..function.len()).filter(is_replaced).collect()
}

fn distribution<'a>(
    graph: &Graph<'_, 'a>,
    body: &Range<usize>,
) -> Result<(Share<'a>, Division<'a>), Refusal> {
    let is_called = |name: &&str| !graph.function.calls_of(name).is_empty();
    require(TEAM_QUERIES.iter().any(is_called), Refusal::NoDistribution)?;
    let needs_body = THREAD_QUERIES.iter().any(is_called);
    require(!needs_body || !body.is_empty(), Refusal::NumbersThreads)?;
    let teams =
        Share::find(graph, TEAM_QUERIES).filter(|teams| teams.is_inside(body) == [false; 2]);
    let mut teams = teams.ok_or(Refusal::NumbersTeams)?;
    let division = teams.division.take().ok_or(Refusal::NoDistribution)?;
    let is_in_team = !graph.after(0, |at| starts_team(graph.function, at))[division.first()];
    let precedes_body = body.is_empty() || !graph.after(0, |at| at == division.first())[body.start];
    require(is_in_team && precedes_body, Refusal::NumbersTeams)?;
    Ok((teams, division))
}

fn parallel<'a>(graph: &Graph<'_, 'a>, body: &Range<usize>) -> Result<Parallel<'a>, Refusal> {
    let threads =
        Share::find(graph, THREAD_QUERIES).filter(|share| share.is_inside(body) == [true; 2]);
    let num_threads = graph.function.lines[body.start].operands[2];
    Ok(Parallel {
        statements: body.clone(),
        threads: threads.ok_or(Refusal::NumbersThreads)?,
        has_num_threads: graph.constant(num_threads, body.start) != Some("0"),
    })
}

impl<'a> Proof<'a> {
    /// The share whose iterations the program's own code runs for.
    fn innermost(&self) -> &Share<'a> {
        (self.parallel.as_ref()).map_or(&self.teams, |parallel| &parallel.threads)
    }

    /// Checks that all costly work belongs to the iterations, and finds walks and reductions.
    fn check_loops(
        &mut self,
        graph: &Graph<'_, 'a>,
        mut loops: Vec<Vec<usize>>,
    ) -> Result<(), Refusal> {
        let (function, updates) = (graph.function, &self.statements.updates);
        let is_retry = |statements: &[usize]| {
            let mut retries = updates.iter().map(|update| &update.retry);
            retries.any(|retry| statements.iter().all(|at| retry.contains(at)))
        };
        loops.retain(|statements| !is_retry(statements));
        let end =
            (self.parallel.as_ref()).map_or(self.next_team, |parallel| parallel.statements.end);
        let is_work = graph.after(self.innermost().number.call, |at| at == end);
        let is_cheap = |at| copied_bytes(graph, at).is_none_or(|bytes| bytes <= MOST_COPIED_BYTES);
        let is_setup_cheap = (0..function.len()).all(|at| is_work[at] || is_cheap(at))
            && loops.iter().all(|statements| is_work[statements[0]]);
        require(is_setup_cheap, Refusal::CostlySetup)?;

        let of_share = share::dependents(function, &self.innermost().number.registers);
        for statements in &loops {
            self.walks.extend(walk::find(graph, statements, &of_share)?);
        }
        let cuts: Vec<_> = self
            .walks
            .iter()
            .map(|walk| walk.at)
            .chain(function.calls_of(NEXT_TEAM))
            .collect();
        for statements in loops.iter().chain(&graph.loops(&cuts)) {
            let is_outside = |at| statements.binary_search(at).is_err();
            let is_head = |&&at: &&usize| {
                function.lines[at].label().is_some()
                    && graph.predecessors[at].iter().any(is_outside)
            };
            self.loop_heads.extend(statements.iter().filter(is_head));
        }
        self.loop_heads.sort_unstable();
        self.loop_heads.dedup();
        for update in updates {
            let follows = graph.after(update.at, |at| at == self.next_team);
            if !loops.iter().any(|statements| follows[statements[0]]) {
                self.reductions.push(update.at);
            }
        }
        Ok(())
    }

    /// Checks the code that a lane may run more often than GCC's teams would.
    fn check_team_code(&self, graph: &Graph<'_, 'a>, body: &Range<usize>) -> Result<(), Refusal> {
        let function = graph.function;
        let mut effects = (0..function.len())
            .filter(|&at| !self.replaced.contains(&at))
            .filter(|&at| has_effect(graph, &self.statements.frames, at));
        // A lane learns only at the division whether there is an iteration for it.
        let is_early = graph.before(self.distribution.first(), |at| starts_team(function, at));
        require(
            !effects.clone().any(|at| is_early[at]),
            Refusal::EarlyEffect,
        )?;
        let has_blocks = (self.parallel.as_ref()).is_some_and(|p| p.threads.division.is_some());
        let has_simd = (0..function.len()).any(|at| is_simt(function, at));
        let can_be_copied = has_blocks && !has_simd && effects.all(|at| body.contains(&at));
        require(!self.has_num_teams || can_be_copied, Refusal::FixedTeams)
    }
}

/// The size that a call of `memcpy` or its like is given, or the largest one if that is not known.
fn copied_bytes(graph: &Graph, at: usize) -> Option<u64> {
    let call = graph.function.call(at)?;
    let ("memcpy" | "memmove" | "memset", &[_, _, size]) = (call.callee, &call.arguments[..])
    else {
        return None;
    };
    let bytes = graph.constant(size, at).and_then(|text| text.parse().ok());
    Some(bytes.unwrap_or(u64::MAX))
}

/// Whether a statement may change anything but a frame.
fn has_effect<'a>(graph: &Graph<'_, 'a>, frames: &Frames<'a>, at: usize) -> bool {
    let line = &graph.function.lines[at];
    match line.verb() {
        _ if copied_bytes(graph, at).is_some() => frames.pointee(line.operands[0]).is_none(),
        "st" if !line.opcode.contains(".shared") => frames.place(line.operands[0]).is_none(),
        "atom" => frames.place(line.operands[1]).is_none(),
        _ => graph.function.call(at).is_some(),
    }
}
