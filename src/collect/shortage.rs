//! What a person is told when the device's memory runs out.

use std::io::Write;

use super::request::Request;
use crate::config::parse::Size;
use crate::error::Error;
use crate::memory::{Allocator, Pools};

/// The error for a request that could not be met on the device called `name`.
#[cold]
pub(super) fn error(allocator: &Allocator, name: &str, request: Request) -> Error {
    let (requested, resident_for) = (request.bytes, request.resident_for);
    let Pools {
        device,
        spill,
        limits,
        ..
    } = &allocator.pools;
    let guarded = &allocator.streams.guarded;
    let room = allocator.pools.measure(guarded).unwrap_or(0);
    let (live, held) = (device.live(), device.reserved());
    let (pending, cached) = (device.pending(), device.cached());
    let free = room.saturating_sub(held);
    let asker = resident_for.map_or_else(
        || format!("the program requested {}", Size(requested)),
        |purpose| format!("{} was requested for {purpose}", Size(requested)),
    );
    let mut message = format!(
        "{asker} on {name}. Of the device's {}, this process holds {} ({} live, {} awaiting \
         completion, {} cached), other processes and the driver hold {}, and {} is free.",
        Size(limits.capacity),
        Size(held),
        Size(live),
        Size(pending),
        Size(cached),
        Size(limits.outside()),
        Size(free),
    );
    let needed = device.pinned().saturating_add(requested);
    let mut remedies = vec!["release memory".to_owned()];
    if limits.device < limits.capacity && needed > limits.device {
        message += &format!(" The memory limit is {}.", Size(limits.device));
        remedies.push("raise --memory-limit (OFFMAP_MEMORY_LIMIT)".into());
    } else if limits.held_by_others() > 0 && needed <= room.saturating_add(limits.held_by_others())
    {
        remedies.push("put fewer processes on the device or give each a --memory-limit".into());
    }
    if limits.spill > 0 {
        message += &format!(
            " {} of {} is spilled to the host.",
            Size(spill.live()),
            Size(limits.spill)
        );
    }
    if !request.may_wait {
        remedies.push("use an allocation that may wait and spill".into());
    } else if resident_for.is_none() && guarded.backend.kernels_reach_staging() {
        let enough = spill.pinned().saturating_add(requested);
        remedies.push(match enough <= limits.spill {
            true => "free some of the host's memory, which has run out too".into(),
            false => format!(
                "use host memory with a --spill (OFFMAP_SPILL) of over {}",
                Size(enough)
            ),
        });
    }
    message += &format!(" To make room, {}", remedies.join(", or "));
    Error::OutOfMemory {
        requested,
        live,
        pending,
        cached,
        free,
        message,
    }
}

/// Says on stderr that maps have begun to spill, because that can make a program many times slower.
#[cold]
pub(super) fn announce_spilling(Pools { limits, .. }: &Pools, name: &str) {
    let full = match limits.device + limits.outside() < limits.capacity {
        true => format!("has reached its memory limit of {}", Size(limits.device)),
        false => "is full".into(),
    };
    let line = format!(
        "offmap: {name} {full}; spilling up to {} to host memory, which kernels reach more slowly\n",
        Size(limits.spill)
    );
    // A closed stderr is no reason to fail an allocation.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
