//! Sessions: the runs of a partition's rows in which each is less than a gap after the one before.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use viewmill_change::event_time::micros_of;
use viewmill_change::is_infinite;

use super::layout::Layout;

/// Each row's session, given the rows' `times`, which are in order and never NULL.
pub(super) fn of_rows(times: &ArrayRef, gap: i64, layout: &Layout) -> Vec<Range<u32>> {
    let times = micros_of(times);
    let mut sessions = Vec::with_capacity(layout.row_count);
    for rows in &layout.partitions {
        for session in times[rows.clone()].chunk_by(|one, next| next.abs_diff(*one) < gap as u64) {
            let start = sessions.len() as u32;
            sessions.extend(repeat_n(start..start + session.len() as u32, session.len()));
        }
    }
    sessions
}

/// For each row its session's first time, or with `is_end` its last time and the gap.
pub(super) fn bounds(times: &ArrayRef, gap: i64, is_end: bool, layout: &Layout) -> ArrayRef {
    let micros = micros_of(times);
    let bound = |session: Range<u32>| match micros[session.end as usize - 1] {
        _ if !is_end => micros[session.start as usize],
        last if is_infinite(last) => last,
        last => last.saturating_add(gap),
    };
    let bounds = of_rows(times, gap, layout).into_iter().map(bound);
    let bounds = TimestampMicrosecondArray::from_iter_values(bounds);
    Arc::new(bounds.with_data_type(times.data_type().clone()))
}
