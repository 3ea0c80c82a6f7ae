//! One epoch's changes as records: each changed row once, and the retractions first.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{
    ChangeBatch, Code, Column, Envelope, Epoch, KeyTable, OptionList, Result, RowSet, as_key,
    consolidate, text, types,
};
use viewmill_format::{DIFF_FIELD, EPOCH_FIELD, OP_FIELD};

pub(crate) struct Wrapper {
    schema: SchemaRef,
    upsert: Option<Upsert>,
}

struct Upsert {
    key: Vec<usize>,
    names: Vec<String>,
    types: Vec<DataType>,
    /// The keys that have a row, kept only where the relation does not promise that they differ.
    present: Option<RowSet>,
}

impl Wrapper {
    pub fn new(
        options: &mut OptionList,
        rows: &SchemaRef,
        own_key: Option<&[usize]>,
    ) -> Result<Self> {
        let names: Vec<String> = rows.fields().iter().map(|field| field.name().clone()).collect();
        let envelope = options
            .choice("envelope", &[("diff", Envelope::Diff), ("upsert", Envelope::Upsert)])?;
        let column = |name: &str| {
            let missing = || {
                Code::UndefinedColumn
                    .error(format!("key column \"{name}\" does not exist"))
                    .suggesting(name, &names)
            };
            Column::position(&names, name).ok_or_else(missing)
        };
        let key = options
            .text("key")
            .map(|key| key.split(',').map(str::trim).map(column).collect::<Result<Vec<_>>>());
        let (upsert, added) = match (envelope, key.transpose()?) {
            (Some(Envelope::Upsert), key) => {
                let no_key = || {
                    options.missing("key").with_hint("upsert needs it unless the relation has a primary key or shows its GROUP BY")
                };
                let key = key.or(own_key.map(Vec::from)).ok_or_else(no_key)?;
                let types: Vec<DataType> =
                    key.iter().map(|&at| rows.field(at).data_type().clone()).collect();
                let promised = own_key.is_some_and(|own| own.iter().all(|at| key.contains(at)));
                let present = (!promised).then(|| RowSet::new(&types)).transpose()?;
                let names = key.iter().map(|&at| names[at].clone()).collect();
                let op = options.text("op_column").unwrap_or(OP_FIELD.into());
                (Some(Upsert { key, names, types, present }), vec![(op, DataType::Utf8)])
            }
            (_, Some(_)) => {
                return Err(Code::BadOption.error("option \"key\" needs the upsert envelope"));
            }
            (_, None) => (
                None,
                vec![(EPOCH_FIELD.into(), DataType::Int64), (DIFF_FIELD.into(), DataType::Int64)],
            ),
        };
        if let Some((name, _)) =
            added.iter().find(|(name, _)| Column::position(&names, name).is_some())
        {
            return Err(Code::BadOption
                .error(format!("column \"{name}\" has a name that the envelope needs")));
        }
        Ok(Self {
            schema: types::schema(names.into_iter().zip(types::of(rows)).chain(added)),
            upsert,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn wrap(&mut self, epoch: Epoch, changes: &[ChangeBatch]) -> Result<Vec<RecordBatch>> {
        let mut changes = consolidate(changes)?;
        if let Some(upsert) = &mut self.upsert {
            changes = upsert.without_replaced(&changes)?;
        }
        let record = |changes: &ChangeBatch| {
            let mut columns = changes.arrays();
            if self.upsert.is_some() {
                let ops = changes.diffs().iter().map(|&diff| if diff > 0 { "u" } else { "d" });
                columns[changes.columns().len()] = Arc::new(StringArray::from_iter_values(ops));
            } else {
                columns.insert(
                    changes.columns().len(),
                    Arc::new(Int64Array::from_value(epoch as i64, changes.len())),
                );
            }
            Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
        };
        changes.iter().filter(|changes| !changes.is_empty()).map(record).collect()
    }
}

impl Upsert {
    /// The changes, less each retraction whose key gets a new row.
    fn without_replaced(&mut self, changes: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        let keys = |batch: &ChangeBatch| {
            self.key.iter().map(|&at| as_key(&batch.columns()[at])).collect::<Vec<ArrayRef>>()
        };
        let mut written = KeyTable::new(&self.types)?;
        for batch in changes {
            let mut repeated = None;
            if let Some(present) = &mut self.present {
                present.update(&batch.with_columns(keys(batch)), |row, _, after| {
                    repeated = repeated.or((after > 1).then_some(row))
                });
            }
            if let Some(row) = repeated {
                let key = text::describe(&self.names, &keys(batch), row);
                return Err(Code::DuplicateKey.error(format!("several rows have the key {key}")));
            }
            let added = batch
                .filter(&batch.diffs().iter().map(|&diff| diff > 0).collect::<Vec<_>>().into());
            written.insert(&keys(&added), added.len());
        }
        let kept = |batch: &ChangeBatch| {
            let replaced = written.find(&keys(batch), batch.len());
            let keep = batch
                .diffs()
                .iter()
                .zip(replaced)
                .map(|(&diff, replaced)| Some(diff > 0 || replaced.is_none()));
            batch.filter(&keep.collect::<BooleanArray>())
        };
        Ok(changes.iter().map(kept).collect())
    }
}
