//! Copies rows out of several batches into new ones. A column of one batch cannot pass 2 GiB, so
//! the new batches are cut by bytes as well as by rows.

use std::hash::Hash;
use std::sync::OnceLock;

use arrow::array::Array;
use hashbrown::HashMap;
use viewmill_change::{
    BATCH_BYTES, BATCH_ROWS, ChangeBatch, Result, cut_to_fit, picked, rows_that_fit,
};

/// This many small batches are worth joining, and always fit in one.
pub(crate) const MAX_SMALL_BATCHES: usize = 32;

/// Whether a batch is small both in rows and in bytes.
pub(crate) fn is_small(rows: &ChangeBatch) -> bool {
    let joined = rows.len() * MAX_SMALL_BATCHES;
    joined < BATCH_ROWS && joined < rows_that_fit(rows.widest_row())
}

/// A stored batch, with what [`gather`] needs to know of it.
pub(crate) struct Block {
    pub rows: ChangeBatch,
    /// Whether any diff is other than 1.
    has_counts: bool,
    /// It is measured when it is first needed, so a write that only adds rows does not pay for it.
    widest_row: OnceLock<usize>,
}

impl Block {
    pub fn new(rows: ChangeBatch) -> Self {
        let has_counts = !rows.has_each_once();
        Self { rows, has_counts, widest_row: OnceLock::new() }
    }

    /// The same rows in another place.
    pub fn moved(&self, rows: ChangeBatch) -> Self {
        Self { rows, has_counts: self.has_counts, widest_row: self.widest_row().into() }
    }

    fn widest_row(&self) -> usize {
        *self.widest_row.get_or_init(|| self.rows.widest_row())
    }

    /// An upper bound on the bytes of one row.
    fn row_bytes(&self, row: usize) -> usize {
        /// Beside a row wider than this, each is measured, or it would make all of them seem wide.
        const WIDE_ROW_BYTES: usize = BATCH_BYTES / (BATCH_ROWS / MAX_SMALL_BATCHES);
        if self.widest_row() <= WIDE_ROW_BYTES {
            self.widest_row()
        } else {
            self.rows.slice(row, 1).widest_row()
        }
    }

    fn diff(&self, row: usize) -> i64 {
        if self.has_counts { self.rows.diffs()[row] } else { 1 }
    }
}

/// Some `columns` of the rows at `places`, in that order. A place is a name by which `block` finds
/// a batch, and a row in that batch. All but the first few new batches are given to `keep`.
pub(crate) fn gather<'a, Name: Copy + Eq + Hash>(
    places: &[(Name, u32)],
    block: impl Fn(Name) -> &'a Block,
    columns: &[usize],
    keep: impl Fn(ChangeBatch) -> ChangeBatch,
) -> Result<Vec<ChangeBatch>> {
    const FEW_BATCHES: usize = 2;
    let mut batches = Vec::new();
    for places in places.chunks(BATCH_ROWS) {
        let mut sources: Vec<&Block> = Vec::new();
        let mut positions = HashMap::new();
        let mut picks = Vec::with_capacity(places.len());
        for &(name, row) in places {
            let position = *positions.entry(name).or_insert_with(|| {
                sources.push(block(name));
                sources.len() - 1
            });
            picks.push((position, row as usize));
        }
        // One row fits whatever its width, so the look-up of one key measures nothing.
        let widest = match picks.len() {
            1 => 0,
            _ => sources.iter().map(|source| source.widest_row()).max().unwrap_or(0),
        };
        let measure = |picks: &[(usize, usize)]| -> Vec<usize> {
            picks.iter().map(|&(source, row)| sources[source].row_bytes(row)).collect()
        };
        for run in cut_to_fit(&picks, widest, measure) {
            let rows = copy(&sources, run, columns)?;
            batches.push(if batches.len() < FEW_BATCHES { rows } else { keep(rows) });
        }
    }
    Ok(batches)
}

fn copy(sources: &[&Block], picks: &[(usize, usize)], columns: &[usize]) -> Result<ChangeBatch> {
    let mut copied = Vec::with_capacity(columns.len());
    let mut arrays: Vec<&dyn Array> = Vec::with_capacity(sources.len());
    for &column in columns {
        arrays.clear();
        for source in sources {
            arrays.push(source.rows.columns()[column].as_ref());
        }
        copied.push(picked(&arrays, picks)?);
    }
    if sources.iter().all(|source| !source.has_counts) {
        return Ok(ChangeBatch::each_once(copied, picks.len()));
    }
    let diffs: Vec<i64> = picks.iter().map(|&(source, row)| sources[source].diff(row)).collect();
    Ok(ChangeBatch::new(copied, diffs))
}

/// The same rows in the same order, with neighbouring batches joined where they fit in one.
pub(crate) fn packed(batches: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
    let mut packed = Vec::new();
    let mut rest = batches;
    while !rest.is_empty() {
        let mut taken = 0;
        let mut rows = 0;
        let mut widest = 0;
        for batch in rest {
            rows += batch.len();
            widest = batch.widest_row().max(widest);
            if taken > 0 && rows > rows_that_fit(widest) {
                break;
            }
            taken += 1;
        }
        let (first, later) = rest.split_at(taken);
        packed.push(match first {
            [only] => only.clone(),
            several => ChangeBatch::concat(several)?,
        });
        rest = later;
    }
    Ok(packed)
}
