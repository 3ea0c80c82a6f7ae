//! Finds some ranges among the sorted entries that one run has for one key. It reads the first entry
//! of each of their groups, and the rest of only those groups that a range reaches.

use std::ops::Range;
use std::sync::Arc;

use crate::files::Region;
use crate::page::take_entry;

/// The entries that begin with bytes from `low` through `high`, which one `row` wants. All bounds have one length.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span<'a> {
    pub low: &'a [u8],
    pub high: &'a [u8],
    pub row: u32,
}

/// Adds to `found` each span's row, with its entries in each of the `groups` that has some.
pub(crate) fn search(
    groups: &[(&Arc<Region>, Range<usize>)],
    spans: &mut [Span],
    found: &mut Vec<(u32, Arc<Region>, Range<usize>)>,
) {
    spans.sort_unstable();
    let width = spans[0].low.len();
    let first_of = |at: usize| {
        let (region, entries) = groups.get(at)?;
        Some(&take_entry(&mut &region.bytes()[entries.clone()]).0[..width])
    };
    let mut waiting = spans.iter().peekable();
    let mut open: Vec<&Span> = Vec::new();
    for (at, (region, entries)) in groups.iter().enumerate() {
        let (first, next) = (first_of(at), first_of(at + 1));
        while let Some(span) = waiting.next_if(|span| next.is_none_or(|next| span.low <= next)) {
            open.push(span);
        }
        open.retain(|span| Some(span.high) >= first);
        if open.is_empty() {
            continue;
        }
        let mut unread = &region.bytes()[entries.clone()];
        let mut starts = Vec::new();
        while !unread.is_empty() {
            let offset = entries.end - unread.len();
            starts.push((&take_entry(&mut unread).0[..width], offset));
        }
        let offset = |at: usize| starts.get(at).map_or(entries.end, |(_, offset)| *offset);
        for span in &open {
            let start = starts.partition_point(|(value, _)| *value < span.low);
            let end = starts.partition_point(|(value, _)| *value <= span.high);
            if start < end {
                found.push((span.row, Arc::clone(region), offset(start)..offset(end)));
            }
        }
    }
}
