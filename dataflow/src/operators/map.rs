//! Filters and expressions, over whole batches.
//!
//! One bad row fails a whole batch, so a batch that fails is halved until the bad rows stand alone.
//! A row's error then depends on that row only, and its retraction cancels the error.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{ChangeBatch, Error, Result, convert};
use viewmill_plan::{Compiled, Scalar, Step};

use super::Output;

pub(crate) struct Map {
    stages: Vec<(SchemaRef, Stage)>,
}

enum Stage {
    Filter(Compiled),
    Project(Vec<Compiled>),
}

impl Map {
    pub fn new(steps: &[Step], types: &[DataType]) -> Result<Self> {
        let mut schema = Scalar::schema(types);
        let stage = |step: &Step| {
            let input = schema.clone();
            let stage = match step {
                Step::Filter(test) => Stage::Filter(test.compile(&input)?),
                Step::Project(scalars) => {
                    let columns = scalars.iter().map(|scalar| scalar.compile(&input));
                    let columns = columns.collect::<Result<Vec<_>>>()?;
                    let types: Vec<DataType> = columns.iter().map(|c| c.data_type().clone()).collect();
                    schema = Scalar::schema(&types);
                    Stage::Project(columns)
                }
            };
            Ok((input, stage))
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
                Stage::Project(columns) => {
                    batch.with_columns(columns.iter().map(|c| c.evaluate(&rows)).collect::<Result<_>>()?)
                }
            };
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }
}
