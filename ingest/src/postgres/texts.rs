//! Gathers rows as the texts that PostgreSQL sends, and gives a batch of them their columns' types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, ListArray, StringArray};
use arrow::datatypes::DataType;
use viewmill_change::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Code, Result, cast, text, types};

use super::plan::Plan;
use super::types::element;

pub(super) struct Texts {
    columns: Vec<BinaryBuilder>,
    pub diffs: Vec<i64>,
    bytes: usize,
}

impl Texts {
    pub fn new(width: usize) -> Self {
        let columns = (0..width).map(|_| BinaryBuilder::with_capacity(0, 0)).collect();
        Self { columns, diffs: Vec::new(), bytes: 0 }
    }

    /// Each column takes one value, and then the row is ended.
    #[inline]
    pub fn push(&mut self, column: usize, value: Option<&[u8]>) {
        self.bytes += value.map_or(0, <[u8]>::len);
        self.columns[column].append_option(value);
    }

    pub fn end_row(&mut self, diff: i64) {
        self.diffs.push(diff);
    }

    pub fn is_full(&self) -> bool {
        self.diffs.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Takes out the rows so far, and their diffs.
    pub fn take(&mut self) -> Result<(Vec<StringArray>, Vec<i64>)> {
        let is_full = self.is_full();
        let mut columns = Vec::new();
        for builder in &mut self.columns {
            let bytes = builder.finish();
            // After a full batch, the next is likely to be much the same.
            if is_full {
                let room = bytes.values().len().min(BATCH_BYTES) / 16 * 17;
                *builder = BinaryBuilder::with_capacity(bytes.len(), room);
            }
            columns.push(StringArray::try_from_binary(bytes)?);
        }
        self.bytes = 0;
        Ok((columns, std::mem::take(&mut self.diffs)))
    }
}

/// The records that the texts stand for.
pub(super) fn records(plan: &Plan, texts: &[StringArray], diffs: Vec<i64>) -> Result<ChangeBatch> {
    let mut columns = Vec::new();
    for (at, texts) in texts.iter().enumerate() {
        let column = &plan.definition.columns[at];
        let values = typed(plan, at, texts)?;
        // A delete by key has no other values.
        let mut faults = column.violations(&values).into_iter();
        if let Some((_, fault)) = faults.find(|(row, _)| diffs[*row] > 0) {
            return Err(fault);
        }
        columns.push(values);
    }
    Ok(ChangeBatch::new(columns, diffs).with_shared_diffs())
}

/// The texts as values of the column at `at`.
pub(super) fn typed(plan: &Plan, at: usize, texts: &StringArray) -> Result<ArrayRef> {
    let column = &plan.definition.columns[at];
    let fit = || {
        let must_be_exact = plan.definition.is_inferred || plan.definition.key.contains(&at);
        if must_be_exact && let DataType::Decimal128(_, scale) = element(&column.data_type) {
            check_places(texts, *scale as usize, &column.data_type)?;
        }
        let mut values = cast(&(Arc::new(texts.clone()) as ArrayRef), &column.data_type)?;
        if plan.origin.columns[at].as_ref().is_some_and(|source| source.is_padded) {
            values = unpadded(&values);
        }
        Ok(column.rounded(values))
    };
    fit().map_err(|error: viewmill_change::Error| {
        column.blame(error).with_hint(
            "drop the table and create it with that column declared as a type that holds the value, such as TEXT; \
             or mend the value in PostgreSQL",
        )
    })
}

/// Fails if a number in one of the texts would be rounded.
fn check_places(texts: &StringArray, scale: usize, data_type: &DataType) -> Result<()> {
    for text in texts.iter().flatten() {
        for point in memchr::memchr_iter(b'.', text.as_bytes()) {
            let fraction = text[point + 1..].bytes().take_while(u8::is_ascii_digit);
            if fraction.skip(scale).any(|digit| digit != b'0') {
                return Err(Code::BadData.error(format!(
                    "{} has more decimal places than {}",
                    text::shortened(text.into()),
                    types::name(data_type)
                )));
            }
        }
    }
    Ok(())
}

fn unpadded(values: &ArrayRef) -> ArrayRef {
    if let Some(texts) = values.as_string_opt::<i32>() {
        let trimmed = texts.iter().map(|text| text.map(|text| text.trim_end_matches(' ')));
        return Arc::new(StringArray::from_iter(trimmed));
    }
    let Some(lists) = values.as_list_opt::<i32>() else { return values.clone() };
    let (field, offsets, elements, nulls) = lists.clone().into_parts();
    Arc::new(ListArray::new(field, offsets, unpadded(&elements), nulls))
}
