//! What the engine says when memory is near its limit.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use viewmill_catalog::Catalog;
use viewmill_change::{Code, Error, RelationId, StateSize};
use viewmill_spill::Memory;

/// What each table and view holds.
pub(crate) type Sizes = BTreeMap<RelationId, StateSize>;

/// The error for work that is refused, as memory has no room for the `wanted` bytes. It names the states that hold much of
/// it, and says how much is no state at all.
pub(crate) fn refusal(memory: &Memory, wanted: usize, sizes: &Sizes, catalog: &Catalog) -> Error {
    const NAMED: usize = 3;
    /// A holder of less than this part of the memory is not to blame.
    const LEAST_PART: u64 = 20;
    let resident = memory.resident();
    let in_states: u64 = sizes.values().map(|size| size.bytes as u64).sum();
    let states = sizes.iter().filter(|(id, _)| catalog.is_named(**id));
    let mut holders =
        Vec::from_iter(states.map(|(id, size)| (size.bytes as u64, catalog.entries[id].title())));
    holders.push((
        resident.saturating_sub(in_states),
        "running statements, connections and buffers".into(),
    ));
    holders.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    holders.retain(|(bytes, _)| *bytes >= resident / LEAST_PART);
    let limit = ByteSize(memory.limit().unwrap_or(0));
    let mut message = match wanted {
        0 => format!("memory is near its limit of {limit}"),
        _ => format!(
            "the statement needs {} more, beyond the memory limit of {limit}",
            ByteSize(wanted as u64)
        ),
    };
    for (place, (bytes, holder)) in holders.into_iter().take(NAMED).enumerate() {
        message += if place == 0 { "; most is held by " } else { ", " };
        message += &format!("{holder} ({})", ByteSize(bytes));
    }
    match memory.failure() {
        Some(cause) => Code::OutOfMemory
            .error(format!("{message}; {}", cause.message()))
            .with_hint("make room there, give another --spill-dir, or raise --memory-limit"),
        None => Code::OutOfMemory
            .error(message)
            .with_hint("drop or delete what is not needed, ask for less, or raise --memory-limit"),
    }
}
