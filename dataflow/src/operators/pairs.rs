//! What all joins do with their rows: leave out NULL keys, put matches side by side, and show
//! whether a row has one.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Code, FailingRow};
use viewmill_plan::JoinKind;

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
fn ordered(side: usize, own: &[ArrayRef], other: &[ArrayRef]) -> Vec<ArrayRef> {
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

/// Makes what a join emits for a row by itself, which depends on whether the row has a match.
pub(super) struct Loners {
    kind: JoinKind,
    types: [Vec<DataType>; 2],
}

impl Loners {
    pub fn new(kind: JoinKind, types: [&[DataType]; 2]) -> Self {
        Self { kind, types: types.map(<[_]>::to_vec) }
    }

    /// Whether the join also emits both rows of each match.
    pub fn has_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Pairs { .. })
    }

    /// Whether it shows if a row of `side` has a match.
    pub fn tracks(&self, side: usize) -> bool {
        match self.kind {
            JoinKind::Pairs { outer } => outer[side],
            _ => side == 0,
        }
    }

    /// Emits what stands for `rows` of a tracked side, given whether they have a match.
    pub fn emit(&self, side: usize, rows: ChangeBatch, matched: bool, out: &mut Output) {
        let more: Vec<ArrayRef> = match (self.kind, matched) {
            (JoinKind::Pairs { .. }, false) => {
                self.types[1 - side].iter().map(|of| new_null_array(of, rows.len())).collect()
            }
            (JoinKind::Semi, true) | (JoinKind::Anti, false) => Vec::new(),
            (JoinKind::Mark, _) => vec![Arc::new(BooleanArray::from(vec![matched; rows.len()]))],
            _ => return,
        };
        out.emit(rows.with_columns(ordered(side, rows.columns(), &more)));
    }

    /// As [`Self::emit`] for any side, given the number of each row's `matches`.
    pub fn emit_each(&self, side: usize, rows: &ChangeBatch, matches: &[i64], out: &mut Output) {
        for matched in [false, true].into_iter().filter(|_| self.tracks(side)) {
            let chosen = Vec::from_iter(matches.iter().map(|&count| (count != 0) == matched));
            self.emit(side, rows.filter(&chosen.into()), matched, out);
        }
    }

    /// A NULL key never matches, so its row is emitted at once and need not be stored.
    pub fn without_null_keys(
        &self,
        side: usize,
        batch: ChangeBatch,
        null_safe: &[bool],
        out: &mut Output,
    ) -> ChangeBatch {
        let Some(known) = known_keys(&batch, null_safe) else { return batch };
        if self.tracks(side) {
            self.emit(side, batch.filter(&(!known.values()).into()), false, out);
        }
        batch.filter(&known)
    }
}
