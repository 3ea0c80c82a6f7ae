//! Filters and expressions, over whole batches.
//!
//! One bad row fails a whole batch, so a batch that fails is halved until the bad rows stand alone.
//! A row's error then depends on that row only, and its retraction cancels the error.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use viewmill_change::{
    BATCH_BYTES, ChangeBatch, Error, FailingRow, RelationId, Result, convert, rows_that_fit,
};
use viewmill_plan::{Compiled, Node, Plan, Scalar, Step};

use super::Output;

pub(crate) struct Map {
    stages: Vec<(SchemaRef, Stage)>,
    /// How many of the input's columns, from the first, name a row that fails.
    naming_columns: usize,
    /// The relation and its columns, if the input is a scan.
    scanned: Option<(RelationId, Vec<usize>)>,
}

enum Stage {
    Filter(Compiled),
    Project(Vec<Compiled>),
    Unnest { columns: Vec<usize>, keep_null: bool },
    Repeat(usize),
}

impl Map {
    pub fn new(steps: &[Step], types: &[DataType]) -> Result<Self> {
        let naming_columns = types.len();
        let mut types = types.to_vec();
        let stage = |step: &Step| {
            let schema = Scalar::schema(&types);
            types = step.types(&types)?;
            let stage = match step {
                Step::Filter(test) => Stage::Filter(test.compile(&schema)?),
                Step::Project(scalars) => Stage::Project(
                    scalars.iter().map(|s| s.compile(&schema)).collect::<Result<_>>()?,
                ),
                Step::Unnest { columns, keep_null } => {
                    Stage::Unnest { columns: columns.clone(), keep_null: *keep_null }
                }
                Step::Repeat(column) => Stage::Repeat(*column),
            };
            Ok((schema, stage))
        };
        let stages = steps.iter().map(stage).collect::<Result<_>>()?;
        Ok(Self { stages, naming_columns, scanned: None })
    }

    /// One whose input is the output of a plan.
    pub fn over(input: &Plan, steps: &[Step]) -> Result<Self> {
        let mut map = Self::new(steps, &input.types)?;
        if let Node::Scan { relation, columns, .. } = &input.node {
            map.scanned = Some((*relation, columns.clone()));
        }
        Ok(map)
    }

    /// Says that the input's last column is no part of the row, and may differ in its retraction.
    pub fn with_numbered_rows(self) -> Self {
        Self { naming_columns: self.naming_columns - 1, ..self }
    }

    pub fn apply(&self, batch: &ChangeBatch, out: &mut Output) {
        let mut parts = Vec::new();
        self.isolate(batch, &mut parts, out);
        if parts.len() > 1
            && parts.iter().map(ChangeBatch::bytes).sum::<usize>() <= BATCH_BYTES
            && let Ok(whole) = ChangeBatch::concat(&parts)
        {
            parts = vec![whole];
        }
        parts.into_iter().for_each(|part| out.add_counted(0, part));
    }

    fn isolate(&self, batch: &ChangeBatch, parts: &mut Vec<ChangeBatch>, out: &mut Output) {
        let sound_parts = parts.len();
        let Err(error) = Error::catch(|| self.evaluate(0, batch.clone(), parts, out)) else {
            return;
        };
        parts.truncate(sound_parts);
        if batch.len() == 1 {
            return out.errors.add(error.with_row(self.failing_row(batch)), batch.diffs()[0]);
        }
        for half in batch.chunks(batch.len().div_ceil(2)) {
            if out.may_go_on() {
                self.isolate(&half, parts, out);
            }
        }
    }

    /// Names the only row of `batch`.
    fn failing_row(&self, batch: &ChangeBatch) -> FailingRow {
        let mut row = FailingRow::new(&batch.columns()[..self.naming_columns], 0);
        if let Some((relation, columns)) = &self.scanned {
            row.relation = Some(*relation);
            row.columns.clone_from(columns);
        }
        row
    }

    /// Takes `batch` through the stages from the `first` on, and adds what is left of it to `parts`.
    /// It stops once no row is left, so that a constant that fails needs a row to do so.
    fn evaluate(
        &self,
        first: usize,
        mut batch: ChangeBatch,
        parts: &mut Vec<ChangeBatch>,
        out: &mut Output,
    ) -> Result<()> {
        for (at, (schema, stage)) in self.stages.iter().enumerate().skip(first) {
            if batch.is_empty() {
                break;
            }
            let rows = batch.rows(schema)?;
            batch = match stage {
                Stage::Filter(test) => {
                    batch.filter(convert(&test.evaluate(&rows)?, &DataType::Boolean)?.as_boolean())
                }
                Stage::Project(columns) => batch.with_columns(
                    columns.iter().map(|c| c.evaluate(&rows)).collect::<Result<_>>()?,
                ),
                Stage::Unnest { columns, keep_null } => {
                    // Each element gets a copy of its row's other columns.
                    let mut others = Vec::from_iter(0..batch.columns().len());
                    others.retain(|column| !columns.contains(column));
                    let room = rows_that_fit(batch.project(&others).widest_row());
                    for places in element_places(&batch, columns, *keep_null).chunks(room) {
                        if out.may_go_on() {
                            self.evaluate(at + 1, unnest(&batch, columns, places)?, parts, out)?;
                        }
                    }
                    return Ok(());
                }
                Stage::Repeat(column) => {
                    let copies = batch.columns()[*column].as_primitive::<Int64Type>();
                    let diffs = copies
                        .values()
                        .iter()
                        .zip(batch.diffs())
                        .map(|(n, diff)| n.saturating_mul(*diff));
                    let repeated =
                        ChangeBatch::new(batch.columns().to_vec(), diffs.collect::<Vec<_>>());
                    repeated.filter(&BooleanArray::from_unary(copies, |n| n > 0))
                }
            };
        }
        if !batch.is_empty() {
            out.count(&batch);
            parts.push(batch);
        }
        Ok(())
    }
}

fn list_length(lists: &ListArray, row: usize) -> u32 {
    if lists.is_valid(row) { lists.value_length(row) as u32 } else { 0 }
}

/// Each row that unnesting `columns` gives: its row in `batch`, and its place in that row's arrays.
fn element_places(batch: &ChangeBatch, columns: &[usize], keep_null: bool) -> Vec<(usize, u32)> {
    let lists = Vec::from_iter(columns.iter().map(|&at| batch.columns()[at].as_list::<i32>()));
    let mut places = Vec::new();
    for row in 0..batch.len() {
        let lengths = lists
            .iter()
            .map(|list| list_length(list, row).max(u32::from(keep_null && list.is_null(row))));
        places.extend((0..lengths.max().unwrap_or(0)).map(|element| (row, element)));
    }
    places
}

fn unnest(batch: &ChangeBatch, columns: &[usize], places: &[(usize, u32)]) -> Result<ChangeBatch> {
    let rows = UInt32Array::from_iter_values(places.iter().map(|&(row, _)| row as u32));
    let column = |(column, values): (usize, &ArrayRef)| {
        if !columns.contains(&column) {
            return take(values, &rows, None);
        }
        let lists = values.as_list::<i32>();
        let elements = places.iter().map(|&(row, at)| {
            (at < list_length(lists, row)).then(|| lists.offsets()[row] as u32 + at)
        });
        take(lists.values(), &elements.collect::<UInt32Array>(), None)
    };
    Ok(ChangeBatch::from_arrays(
        batch.arrays().iter().enumerate().map(column).collect::<Result<_, _>>()?,
    ))
}
