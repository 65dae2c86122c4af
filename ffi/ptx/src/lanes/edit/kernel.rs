//! Writes the kernel of a spread region, which needs nothing of GCC's runtime.
//!
//! It is the region's own code, run by every lane. The calls that start a team and a `parallel`
//! region, and those that ask for their numbers, are replaced by a few instructions. The results are
//! always those that GCC's own arithmetic would give for that many teams and threads.

use std::fmt::Write;

use super::function::Edit;
use super::share::{answer, choose};
use super::{leaders, updates};
use crate::lanes::outline::{JOINED, NEXT_TEAM};
use crate::lanes::proof::{Division, Mapping, Parallel, Proof, Walk};
use crate::syntax::{Access, Function, Kind, bits};

const START: &str = include_str!("start.ptx");
const NEXT_ITEM: &str = include_str!("next_item.ptx");
const PLAN: &str = include_str!("plan.ptx");
const FIXED_TEAMS: &str = include_str!("fixed_teams.ptx");
const FIXED_THREADS: &str = include_str!("fixed_threads.ptx");
const SHARE_ITEMS: &str = include_str!("share_items.ptx");
const HAS_ITEM: &str = "setp.lt.u64 %offmap_test,%offmap_item,%offmap_items;\n";
const FREE_TEAMS: &str = include_str!("free_teams.ptx");

/// The parameters, which have the types of those of GCC's kernel.
pub const PARAMETERS: &str =
    "(.param .u64 %in_ar0, .param .u64 %offmap_most_teams, .param .u64 %offmap_most_threads)";

/// A lane learns the value of `num_threads` only after it has been given a thread's number. This
/// bounds the lanes that then find themselves left over.
const LARGEST_UNKNOWN_TEAM: i32 = 1024;

pub fn edit<'e, 'a>(function: &'e Function<'a>, proof: &Proof<'a>) -> Edit<'e, 'a> {
    let mut edit = Edit::new(function, &proof.statements, &proof.reductions);
    (proof.replaced.iter()).for_each(|&at| edit.texts[at].clear());
    teams(&mut edit, proof);
    if let Some(parallel) = &proof.parallel {
        if proof.mapping == Mapping::Leaders {
            leaders::threads(&mut edit, proof, parallel);
            leaders::share_frame(&mut edit, proof, parallel);
        } else {
            threads(&mut edit, proof, parallel);
        }
        skip_repeated_stores(&mut edit, proof, parallel);
    }
    if let Some(simd) = &proof.simd {
        for &(at, value) in [(simd.lane, "0")].iter().chain(&simd.combinations) {
            let line = &function.lines[at];
            edit.texts[at] = format!("mov.{} {},{value};\n", line.data_type(), line.operands[0]);
        }
    }
    watch_accesses(&mut edit, proof);
    (proof.walks.iter()).for_each(|walk| leave_walk(&mut edit, walk));
    // These loops mostly run once, and unrolling them would only cost registers.
    (proof.loop_heads.iter()).for_each(|&at| edit.texts[at] += ".pragma \"nounroll\";\n");
    start_and_end(&mut edit, proof);
    edit
}

/// Has a thread see the updates that it has made, even those that wait.
fn watch_accesses(edit: &mut Edit, proof: &Proof) {
    for reduction in &proof.reductions {
        for update in proof
            .statements
            .updates
            .iter()
            .filter(|u| u.at == reduction.at)
        {
            for &(at, operand) in &reduction.accesses {
                let text = updates::before_access(update, &edit.function.lines[at], operand);
                edit.texts[at].insert_str(0, &text);
            }
        }
    }
}

fn start_and_end(edit: &mut Edit, proof: &Proof) {
    let (start, leave) = match proof.mapping {
        Mapping::Leaders => (leaders::START, leaders::RETURN),
        _ => ("", "bra $offmap_end"),
    };
    for (text, kind) in edit.texts.iter_mut().zip(&edit.function.kinds) {
        if matches!(kind, Kind::Return) {
            *text = text.replace("ret", leave);
        }
    }
    let waiting = updates::waiting(proof, false);
    let gathering: String = waiting.clone().map(updates::gather).collect();
    let shared = if gathering.is_empty() {
        ""
    } else {
        updates::SHARED
    };
    let results: String = waiting
        .chain(updates::waiting(proof, true))
        .map(updates::start)
        .collect();
    edit.texts[0].insert_str(0, &[START, shared, &results, start].concat());
    let last = edit.texts.len() - 1;
    edit.texts[last] +=
        &format!("{leave};\n$offmap_end:\nbar.warp.sync 0xffffffff;\n{gathering}ret;\n");
}

fn teams(edit: &mut Edit, proof: &Proof) {
    let (function, share, division) = (edit.function, &proof.teams, &proof.distribution);
    let plan = |count: &str| {
        let share = match &proof.parallel {
            Some(parallel) if proof.mapping == Mapping::Leaders => leaders::plan(parallel),
            _ => SHARE_ITEMS.into(),
        };
        PLAN.replace("COUNT_ITEMS", count)
            .replace("SHARE_ITEMS", &share)
    };
    // The number of items is known at the first call, or else at the first division.
    let is_known_early = proof.has_num_teams && proof.mapping != Mapping::Threads;
    let next_item = match proof.mapping {
        _ if is_known_early => format!("{NEXT_ITEM}{}{HAS_ITEM}", plan(FIXED_TEAMS)),
        Mapping::Leaders => NEXT_ITEM.into(),
        // The warp comes together here, and goes on while any lane has an item.
        _ => format!("{NEXT_ITEM}vote.sync.any.pred %offmap_test,%offmap_test,0xffffffff;\n"),
    };
    for at in function.calls_of(NEXT_TEAM) {
        let (arguments, text) = (&function.lines[at].operands, &mut edit.texts[at]);
        let (num_teams, thread_limit) = (arguments[1], arguments[2]);
        let _ = writeln!(text, "mov.u32 %offmap_num_teams,{num_teams};");
        let _ = writeln!(text, "mov.u32 %offmap_thread_limit,{thread_limit};");
        text.extend((at == proof.next_team).then_some("$offmap_next:\n"));
        *text += &next_item;
        let results = function.writes(at).into_iter();
        text.extend(results.map(|to| format!("selp.u32 {to},1,0,%offmap_test;\n")));
    }
    let plan_late = |count: &str| plan(count) + HAS_ITEM + "@!%offmap_test bra $offmap_next;\n";
    let (choice, results) = match &proof.parallel {
        _ if is_known_early => (String::new(), ["%offmap_items", "%offmap_item"]),
        Some(parallel) if proof.mapping == Mapping::Threads => {
            let largest = if parallel.has_num_threads {
                LARGEST_UNKNOWN_TEAM
            } else {
                i32::MAX
            };
            let count = FIXED_THREADS.replace("LARGEST", &largest.to_string());
            let choice = plan_late(&[FIXED_TEAMS, &count].concat())
                + "div.u64 %offmap_team,%offmap_item,%offmap_team_size;\n\
                   mul.lo.u64 %offmap_thread,%offmap_team,%offmap_team_size;\n\
                   sub.u64 %offmap_thread,%offmap_item,%offmap_thread;\n";
            (choice, ["%offmap_teams", "%offmap_team"])
        }
        _ => {
            divide_by_one_or_all(
                edit,
                division,
                "setp.eq.u64 %offmap_test,%offmap_items,1;\n",
            );
            (plan_late(FREE_TEAMS), ["%offmap_items", "%offmap_item"])
        }
    };
    choose(edit, share, division, &choice, results);
}

/// Replaces a division, which takes many instructions, where the divisor is 1 if `test` sets
/// `%offmap_test` and is otherwise the dividend itself.
fn divide_by_one_or_all(edit: &mut Edit, division: &Division, test: &str) {
    let (data_type, lines) = (division.data_type, &edit.function.lines);
    let (div, rem) = (
        &lines[division.quotient].operands,
        &lines[division.remainder].operands,
    );
    edit.texts[division.quotient] = format!(
        "{test}selp.{data_type} {},{},1,%offmap_test;\n",
        div[0], div[1]
    );
    edit.texts[division.remainder] = format!("mov.{data_type} {},0;\n", rem[0]);
}

fn threads(edit: &mut Edit, proof: &Proof, parallel: &Parallel) {
    let (function, share, body) = (edit.function, &parallel.threads, &parallel.statements);
    if let (Some(_), Some(division)) = (&proof.simd, &share.division) {
        // No thread may have a second iteration. Should a team have more than one, the lane runs
        // a thread for each, one after another.
        let choice = "mov.u64 %offmap_threads,%offmap_iterations;\n";
        divide_by_one_or_all(
            edit,
            division,
            "setp.eq.u64 %offmap_test,%offmap_threads,1;\n",
        );
        choose(
            edit,
            share,
            division,
            choice,
            ["%offmap_threads", "%offmap_thread"],
        );
        edit.texts[body.start] =
            "mov.u64 %offmap_thread,0;\nmov.u64 %offmap_threads,1;\n$offmap_thread:\n".into();
        edit.texts[body.end] += "add.u64 %offmap_thread,%offmap_thread,1;\n\
            setp.lt.u64 %offmap_test,%offmap_thread,%offmap_threads;\n\
            @%offmap_test bra $offmap_thread;\n";
    } else if proof.mapping == Mapping::Threads {
        answer(edit, share, ["%offmap_threads", "%offmap_thread"]);
        edit.texts[body.start] = format!(
            "cvt.u64.u32 %offmap_threads,{};\n\
             sub.u64 %offmap_threads,%offmap_threads,1;\n\
             setp.lt.u64 %offmap_test,%offmap_threads,%offmap_team_size;\n\
             add.u64 %offmap_threads,%offmap_threads,1;\n\
             selp.u64 %offmap_threads,%offmap_threads,%offmap_team_size,%offmap_test;\n\
             setp.ge.u64 %offmap_test,%offmap_thread,%offmap_threads;\n\
             @%offmap_test bra {JOINED};\n",
            function.lines[body.start].operands[2]
        );
    } else {
        answer(edit, share, ["1", "0"]);
        if let Some(division) = &share.division {
            divide_by_one_or_all(edit, division, "setp.eq.u32 %offmap_test,0,0;\n");
        }
    }
}

/// Has a team store only a value that differs from the one in memory. GCC ends each team of a
/// Fortran region by storing back the addresses of arrays, and all those stores go to one place.
fn skip_repeated_stores(edit: &mut Edit, proof: &Proof, parallel: &Parallel) {
    let lines = edit.function.lines.iter().enumerate();
    for (at, line) in lines.filter(|(at, _)| !parallel.statements.contains(at)) {
        let is_untouched = edit.texts[at] == line.text && line.guard.is_none();
        if let Some(access) = Access::of(line).filter(|access| access.is_store && is_untouched)
            && let ([value], Some(width @ (32 | 64))) = (&access.parts[..], bits(access.data_type))
            && proof.statements.frames.pointee(access.base).is_none()
            && edit.function.types.get(value.name) == Some(&access.data_type)
        {
            edit.texts[at] = format!(
                "{{\n.reg .b{width} %offmap_old;\nld.b{width} %offmap_old,{};\n\
                 setp.ne.b{width} %offmap_test,%offmap_old,{value};\n@%offmap_test {}}}\n",
                line.operands[0], line.text
            );
        }
    }
}

fn leave_walk(edit: &mut Edit, walk: &Walk) {
    let Walk {
        at,
        remaining,
        position,
        end,
        ..
    } = walk;
    let type_of = |register: &str| edit.function.types[register];
    let mut text = format!(
        "setp.eq.{} %offmap_test,{remaining},0;\n\
         setp.eq.and.{} %offmap_test,{position},{end},%offmap_test;\n",
        type_of(remaining),
        type_of(end)
    );
    for (to, from) in &walk.results {
        let _ = writeln!(text, "@%offmap_test mov.{} {to},{from};", type_of(to));
    }
    let _ = writeln!(text, "@%offmap_test bra $offmap_walked{at};");
    edit.texts[*at].insert_str(0, &text);
    edit.texts[walk.exit].insert_str(0, &format!("$offmap_walked{at}:\n"));
}
