//! Shows that a region is one worksharing loop, or one in another, whose teams and threads are not
//! told apart by their numbers.

use std::collections::HashSet;
use std::ops::Range;

use super::callees::Callees;
use super::frames::Fork;
use super::mapping::{Mapping, can_copy_team, has_effect};
use super::reductions::{Reduction, accesses_after};
use super::share::{self, Division, Share};
use super::simd::{self, Simd};
use super::statements::{self, Statements, copied_bytes};
use super::walk::{self, Walk};
use crate::lanes::outline::{ARGUMENT, JOINED, NEXT_TEAM, PARALLEL};
use crate::lanes::refusal::{MOST_FRAME_BYTES, Refusal, require};
use crate::syntax::{Function, Graph, Kind};

const TEAM_QUERIES: [&str; 2] = ["omp_get_num_teams", "omp_get_team_num"];
const THREAD_QUERIES: [&str; 2] = ["omp_get_num_threads", "omp_get_thread_num"];

/// What sets up a team or a thread now runs in every iteration, so it may copy no more than this.
const MOST_COPIED_BYTES: u64 = 256;

/// A region's `parallel` construct.
pub struct Parallel<'a> {
    /// From the call to the label after the body.
    pub statements: Range<usize>,
    /// The statement in which the body gets its argument.
    pub data: Option<usize>,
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
    pub mapping: Mapping,
    pub teams: Share<'a>,
    pub distribution: Division<'a>,
    pub parallel: Option<Parallel<'a>>,
    pub simd: Option<Simd<'a>>,
    pub walks: Vec<Walk<'a>>,
    /// The labels at which the worksharing loop is entered, and the loop over a row inside a walk.
    pub loop_heads: Vec<usize>,
    pub reductions: Vec<Reduction<'a>>,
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
    let is_given = |argument: usize| {
        let mut calls = team_calls.iter();
        calls.any(|&at| graph.constant(function.lines[at].operands[argument], at) != Some("0"))
    };
    let has_num_teams = is_given(1);
    let is_in = |loops: &[Vec<usize>], at| loops.iter().any(|statements| statements.contains(&at));
    let outermost = graph.loops(&team_calls);
    require(
        !is_in(&outermost, distribution.first()),
        Refusal::NumbersTeams,
    )?;
    let is_nested = !body.is_empty() && is_in(&outermost, body.start);
    let parallel = (!body.is_empty())
        .then(|| parallel(&graph, &body))
        .transpose()?;
    let loops = graph.loops(&[&team_calls[..], &Vec::from_iter(body.clone().next())].concat());
    let division = parallel.as_ref().and_then(|p| p.threads.division.as_ref());
    let is_repeated = division.is_some_and(|division| is_in(&loops, division.first()));
    require(!is_repeated, Refusal::NumbersThreads)?;

    let simd = division.and_then(|division| simd::find(&graph, division));
    let simd = simd.filter(|simd| !is_in(&loops, simd.entry) && !is_in(&loops, simd.lane));
    let check = |fork| statements::check(&graph, fork, |at| simd.is_some() && body.contains(&at));
    let (mapping, statements) = match &parallel {
        None if has_num_teams => (Mapping::Teams, check(Fork::None)?),
        None => (Mapping::Iterations, check(Fork::None)?),
        Some(_) if !has_num_teams && !is_nested => {
            (Mapping::Iterations, check(Fork::OnOneLane(body.start))?)
        }
        Some(parallel) => {
            let can_copy = |statements: &Statements<'a>| {
                let is_replaced = |at| replaced.contains(&at);
                let is_once_in_blocks = !is_nested && division.is_some();
                is_once_in_blocks && can_copy_team(&graph, &statements.frames, &body, is_replaced)
            };
            match check(Fork::OnOneLane(body.start)).ok().filter(can_copy) {
                Some(statements) => (Mapping::Threads, statements),
                None => (Mapping::Leaders, check(Fork::Shared(parallel.data))?),
            }
        }
    };
    let frame_bytes = statements.frame_bytes + callee_bytes;
    require(frame_bytes <= MOST_FRAME_BYTES, Refusal::LargeFrames)?;
    // A `simd` loop needs a thread for each iteration, and a team's threads run at the same time.
    let has_limit = is_given(2) || parallel.as_ref().is_some_and(|p| p.has_num_threads);
    let breaks_limit = mapping == Mapping::Leaders && simd.is_some() && has_limit;
    require(!breaks_limit, Refusal::LimitedSimd)?;

    let mut proof = Proof {
        statements,
        replaced,
        next_team,
        has_num_teams,
        mapping,
        teams,
        distribution,
        parallel,
        simd,
        walks: Vec::new(),
        loop_heads: Vec::new(),
        reductions: Vec::new(),
    };
    let loops = proof.without_retries(loops);
    proof.check_setup(&graph, &loops)?;
    proof.find_walks(&graph, &loops)?;
    proof.find_reductions(&graph, &loops);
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
        data: graph.function.writers(ARGUMENT).first().copied(),
        threads: threads.ok_or(Refusal::NumbersThreads)?,
        has_num_threads: graph.constant(num_threads, body.start) != Some("0"),
    })
}

impl<'a> Proof<'a> {
    /// The share whose iterations the program's own code runs for.
    fn innermost(&self) -> &Share<'a> {
        (self.parallel.as_ref()).map_or(&self.teams, |parallel| &parallel.threads)
    }

    fn body(&self) -> Range<usize> {
        (self.parallel.as_ref()).map_or(0..0, |parallel| parallel.statements.clone())
    }

    fn without_retries(&self, mut loops: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        let is_retry = |statements: &[usize]| {
            let mut retries = self.statements.updates.iter().map(|update| &update.retry);
            retries.any(|retry| statements.iter().all(|at| retry.contains(at)))
        };
        loops.retain(|statements| !is_retry(statements));
        loops
    }

    /// Checks the code that runs more often than it would in GCC's teams and threads.
    fn check_setup(&self, graph: &Graph<'_, 'a>, loops: &[Vec<usize>]) -> Result<(), Refusal> {
        let (function, body) = (graph.function, self.body());
        let has_real_teams = self.has_num_teams && self.mapping != Mapping::Threads;
        let in_team = graph.after(self.teams.number.call, |at| at == self.next_team);
        let in_thread = graph.after(self.innermost().number.call, |at| at == body.end);
        let is_work = |at: usize| match self.mapping {
            _ if body.contains(&at) => in_thread[at],
            _ if has_real_teams => true,
            Mapping::Leaders => in_team[at],
            _ => body.is_empty() && in_team[at],
        };
        let is_cheap = |at| copied_bytes(graph, at).is_none_or(|bytes| bytes <= MOST_COPIED_BYTES);
        let is_retry = |statements: &[usize]| {
            let mut captures = self.statements.captures.iter();
            captures.any(|at| statements.contains(at) && function.lines[*at].opcode.contains("cas"))
        };
        let is_setup_cheap = (0..function.len()).all(|at| is_work(at) || is_cheap(at))
            && (loops.iter()).all(|statements| is_work(statements[0]) || is_retry(statements));
        require(is_setup_cheap, Refusal::CostlySetup)?;

        // Otherwise a lane learns only at the division whether there is a team for it.
        let is_early = graph.before(self.distribution.first(), |at| starts_team(function, at));
        let mut early =
            (0..function.len()).filter(|at| is_early[*at] && !self.replaced.contains(at));
        let acts_early = early.any(|at| has_effect(graph, &self.statements.frames, at));
        require(has_real_teams || !acts_early, Refusal::EarlyEffect)
    }

    fn find_walks(&mut self, graph: &Graph<'_, 'a>, loops: &[Vec<usize>]) -> Result<(), Refusal> {
        let function = graph.function;
        let of_share = share::dependents(function, &self.innermost().number.registers);
        for statements in loops {
            self.walks.extend(walk::find(graph, statements, &of_share)?);
        }
        let cuts: Vec<_> = self
            .walks
            .iter()
            .map(|walk| walk.at)
            .chain(function.calls_of(NEXT_TEAM))
            .chain(function.calls_of(PARALLEL))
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
        Ok(())
    }

    fn find_reductions(&mut self, graph: &Graph<'_, 'a>, loops: &[Vec<usize>]) {
        let (body, has_leaders) = (self.body(), self.mapping == Mapping::Leaders);
        let is_loop = |at| loops.iter().any(|statements| statements[0] == at);
        for update in &self.statements.updates {
            let ends_at_join = has_leaders && body.contains(&update.at);
            let end = if ends_at_join {
                body.end
            } else {
                self.next_team
            };
            // The start of threads counts as a call.
            let is_replaced = |at| self.replaced.contains(&at) && at != body.start;
            let accesses =
                accesses_after(graph, &self.statements, (update, end), is_loop, is_replaced);
            self.reductions.extend(accesses.map(|accesses| Reduction {
                at: update.at,
                ends_at_join,
                accesses,
            }));
        }
    }
}
