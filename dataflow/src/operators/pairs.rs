//! What all joins do with their rows: leave out NULL keys, and put matches side by side.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use viewmill_change::{ChangeBatch, Code, FailingRow};

use super::Output;

/// The most copies of one pair. Below it, counts downstream have room to add up.
const MAX_PAIR_COPIES: u64 = 1 << 48;

/// Which rows have a key that can match, unless all have.
pub(super) fn known_keys(batch: &ChangeBatch, null_safe: &[bool]) -> Option<BooleanArray> {
    let strict = batch.columns().iter().zip(null_safe).filter(|(_, safe)| !**safe);
    let known = strict.fold(None, |known, (key, _)| {
        NullBuffer::union(known.as_ref(), key.logical_nulls().as_ref())
    });
    known.filter(|known| known.null_count() > 0).map(|known| known.into_inner().into())
}

/// `own` and `other` with the left side's first.
pub(super) fn ordered(side: usize, own: &[ArrayRef], other: &[ArrayRef]) -> Vec<ArrayRef> {
    if side == 0 { [own, other].concat() } else { [other, own].concat() }
}

/// Each row of `own` beside the one at its place in `other`. None means an error in `out`.
pub(super) fn paired(
    side: usize,
    own: &ChangeBatch,
    other: &ChangeBatch,
    out: &mut Output,
) -> Option<ChangeBatch> {
    let diffs = own.diffs().iter().zip(other.diffs()).map(|(a, b)| a.saturating_mul(*b));
    let diffs = Vec::from_iter(diffs);
    if diffs.iter().any(|diff| diff.unsigned_abs() > MAX_PAIR_COPIES) {
        let error = Code::Limit.error("a join has over 2^48 copies of one row");
        out.errors.add(error.with_hint("create the view again").with_row(FailingRow::default()), 1);
        return None;
    }
    Some(ChangeBatch::new(ordered(side, own.columns(), other.columns()), diffs))
}
