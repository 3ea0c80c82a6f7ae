//! Finds the large (TOAST) values that an update has left alone, and that the log therefore lacks.
//! Each is in the row that the update replaces: earlier in the batch, or else in the table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, UInt32Array};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::DataType;
use viewmill_change::{
    BATCH_BYTES, ChangeBatch, Code, KeyTable, Result, as_key, cast, column_bytes,
};

use super::plan::Plan;
use super::texts::typed;

/// A row that lacks values.
pub(super) struct Gap {
    pub row: usize,
    pub columns: Vec<usize>,
    /// The row before it deletes the key that it had.
    pub has_new_key: bool,
}

/// Where a value is.
#[derive(Clone, Copy)]
enum Place {
    Own(usize),
    Stored { batch: usize, row: usize },
}

/// A batch whose gaps have been traced to their values.
pub(super) struct Filled {
    texts: Vec<StringArray>,
    stored: Vec<ChangeBatch>,
    /// For each column that has a gap, where each row's value is.
    places: Vec<Option<Vec<Place>>>,
}

impl Filled {
    /// `stored` gives the table's rows with some keys, as they are before the batch.
    pub fn new(
        plan: &Plan,
        texts: Vec<StringArray>,
        diffs: &[i64],
        gaps: &[Gap],
        stored: impl FnOnce(&[ArrayRef]) -> Result<Vec<ChangeBatch>>,
    ) -> Result<Self> {
        let mut places = vec![None; texts.len()];
        if gaps.is_empty() {
            return Ok(Self { texts, stored: Vec::new(), places });
        }
        let key = &plan.definition.key;
        let keys = key.iter().map(|&at| typed(plan, at, &texts[at])).collect::<Result<Vec<_>>>()?;
        let old_row = |gap: &Gap| gap.row - usize::from(gap.has_new_key);
        let old_rows = UInt32Array::from_iter_values(gaps.iter().map(|gap| old_row(gap) as u32));
        let stored = stored(&take_arrays(&keys, &old_rows, None)?)?;

        let types = Vec::from_iter(keys.iter().map(|values| values.data_type().clone()));
        let mut table = KeyTable::new(&types)?;
        let slots = table.insert(&Vec::from_iter(keys.iter().map(as_key)), diffs.len());
        let mut latest = vec![None; table.slot_count()];
        for (batch, rows) in stored.iter().enumerate() {
            let keys = Vec::from_iter(key.iter().map(|&at| as_key(&rows.columns()[at])));
            for (row, slot) in table.find(&keys, rows.len()).into_iter().enumerate() {
                if let Some(slot) = slot {
                    latest[slot as usize] = Some(Place::Stored { batch, row });
                }
            }
        }
        let mut gaps = gaps.iter().peekable();
        for row in (0..diffs.len()).filter(|&row| diffs[row] > 0) {
            if let Some(gap) = gaps.next_if(|gap| gap.row == row) {
                let old = latest[slots[old_row(gap)] as usize].ok_or_else(|| {
                    Code::WrongState
                        .error("an update needs the values of a row that the table lacks")
                })?;
                for &column in &gap.columns {
                    let places: &mut Vec<Place> = places[column]
                        .get_or_insert_with(|| (0..diffs.len()).map(Place::Own).collect());
                    places[row] = if let Place::Own(earlier) = old { places[earlier] } else { old };
                }
            }
            latest[slots[row] as usize] = Some(Place::Own(row));
        }
        Ok(Self { texts, stored, places })
    }

    fn bytes(&self, row: usize) -> usize {
        let bytes = |(column, places): (usize, &Option<Vec<Place>>)| match places.as_ref()?[row] {
            Place::Own(row) => Some(self.texts[column].value(row).len()),
            Place::Stored { batch, row } => {
                Some(column_bytes(&self.stored[batch].columns()[column], row..row + 1))
            }
        };
        self.places.iter().enumerate().filter_map(bytes).sum()
    }

    /// The texts of as many rows from `start` on as make one batch, now that they have their large values.
    pub fn piece(&self, start: usize) -> Result<Vec<StringArray>> {
        let mut end = self.texts[0].len();
        if self.places.iter().any(Option::is_some) {
            let mut bytes = 0;
            let is_last = |row: &usize| {
                bytes += self.bytes(*row);
                bytes >= BATCH_BYTES
            };
            end = (start..end).find(is_last).map_or(end, |last| last + 1);
        }
        let mut columns = Vec::new();
        for (column, texts) in self.texts.iter().enumerate() {
            columns.push(match &self.places[column] {
                None => texts.slice(start, end - start),
                Some(places) => self.gather(column, &places[start..end])?,
            });
        }
        Ok(columns)
    }

    fn gather(&self, column: usize, places: &[Place]) -> Result<StringArray> {
        // The first part is the batch's own texts. Each other has those wanted of one stored batch.
        let mut wanted = vec![Vec::new(); self.stored.len()];
        let mut indices = Vec::new();
        for place in places {
            indices.push(match *place {
                Place::Own(row) => (0, row),
                Place::Stored { batch, row } => {
                    wanted[batch].push(row as u32);
                    (batch + 1, wanted[batch].len() - 1)
                }
            });
        }
        let mut parts: Vec<ArrayRef> = vec![Arc::new(self.texts[column].clone())];
        for (rows, wanted) in self.stored.iter().zip(wanted) {
            let values = take(&rows.columns()[column], &UInt32Array::from(wanted), None)?;
            parts.push(cast(&values, &DataType::Utf8)?);
        }
        let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
        Ok(arrow::compute::interleave(&parts, &indices)?.as_string::<i32>().clone())
    }
}
