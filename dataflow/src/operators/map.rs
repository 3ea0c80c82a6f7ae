//! Filters and expressions, over whole batches.
//!
//! One bad row fails a whole batch, so a batch that fails is halved until the bad rows stand alone.
//! A row's error then depends on that row only, and its retraction cancels the error.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use viewmill_change::{ChangeBatch, Error, Result, convert};
use viewmill_plan::{Compiled, Scalar, Step};

use super::Output;

pub(crate) struct Map {
    stages: Vec<(SchemaRef, Stage)>,
}

enum Stage {
    Filter(Compiled),
    Project(Vec<Compiled>),
    Unnest { columns: Vec<usize>, keep_null: bool },
    Repeat(usize),
}

impl Map {
    pub fn new(steps: &[Step], types: &[DataType]) -> Result<Self> {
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
        Ok(Self { stages: steps.iter().map(stage).collect::<Result<_>>()? })
    }

    pub fn apply(&self, batch: &ChangeBatch, out: &mut Output) {
        let mut parts = Vec::new();
        self.isolate(batch, &mut parts, out);
        match (parts.len() > 1).then(|| ChangeBatch::concat(&parts)) {
            Some(Ok(whole)) => out.emit(whole),
            _ => parts.into_iter().for_each(|part| out.emit(part)),
        }
    }

    fn isolate(&self, batch: &ChangeBatch, parts: &mut Vec<ChangeBatch>, out: &mut Output) {
        match Error::catch(|| self.evaluate(batch)) {
            Ok(rows) => parts.extend(rows),
            Err(error) if batch.len() == 1 => out.errors.add(error, batch.diffs()[0]),
            Err(_) => {
                for half in batch.chunks(batch.len().div_ceil(2)) {
                    self.isolate(&half, parts, out);
                }
            }
        }
    }

    /// Nothing once no row is left, so that a constant that fails needs a row to do so.
    fn evaluate(&self, batch: &ChangeBatch) -> Result<Option<ChangeBatch>> {
        let mut batch = batch.clone();
        for (schema, stage) in &self.stages {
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
                Stage::Unnest { columns, keep_null } => unnest(&batch, columns, *keep_null)?,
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
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }
}

fn unnest(batch: &ChangeBatch, columns: &[usize], keep_null: bool) -> Result<ChangeBatch> {
    let list = |column: usize| batch.columns()[column].as_list::<i32>();
    let length = |column: usize, row: usize| match list(column).is_valid(row) {
        true => list(column).value_length(row) as u32,
        false => 0,
    };
    let mut places = Vec::new();
    for row in 0..batch.len() {
        let longest = columns
            .iter()
            .map(|&c| length(c, row).max((keep_null && list(c).is_null(row)).into()))
            .max();
        places.extend((0..longest.unwrap_or(0)).map(|element| (row, element)));
    }
    let rows = UInt32Array::from_iter_values(places.iter().map(|&(row, _)| row as u32));
    let column = |(column, values): (usize, &ArrayRef)| {
        if !columns.contains(&column) {
            return take(values, &rows, None);
        }
        let start = |row: usize| list(column).offsets()[row] as u32;
        let elements =
            places.iter().map(|&(row, at)| (at < length(column, row)).then(|| start(row) + at));
        take(list(column).values(), &elements.collect::<UInt32Array>(), None)
    };
    Ok(ChangeBatch::from_arrays(
        batch.arrays().iter().enumerate().map(column).collect::<Result<_, _>>()?,
    ))
}
