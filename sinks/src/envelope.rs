//! One epoch's changes as records: each changed row once, and the retractions first.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, StructArray,
};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use viewmill_change::{
    ChangeBatch, Code, Column, Epoch, KeyTable, OptionList, Result, as_key, consolidate, types,
};
use viewmill_format::{CONNECTOR, DIFF_FIELD, EPOCH_FIELD, OP_FIELD};

use crate::order;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Envelope {
    Append,
    Diff,
    Upsert,
    Debezium,
}

impl Envelope {
    /// Whether a record takes the place of the last one with its key, and does not add to it.
    pub fn replaces_by_key(self) -> bool {
        matches!(self, Self::Upsert | Self::Debezium)
    }
}

/// The order of an epoch's records, beyond that retractions come first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Any,
    /// The same in every process.
    ByValue,
}

pub(crate) struct Wrapper {
    pub envelope: Envelope,
    pub rows: SchemaRef,
    /// The columns of a record.
    pub schema: SchemaRef,
    pub key: Option<Vec<usize>>,
}

/// Some records, and the change that each stands for. Under `append`, a record is to be written as
/// many times as its diff says.
pub(crate) struct Wrapped {
    pub records: RecordBatch,
    pub changes: ChangeBatch,
}

fn source_fields() -> Fields {
    [Field::new("connector", DataType::Utf8, true), Field::new("epoch", DataType::Int64, true)]
        .into_iter()
        .collect()
}

impl Wrapper {
    /// Messages have keys of their own, and tombstones for deletes.
    pub fn new(
        options: &mut OptionList,
        rows: &SchemaRef,
        own_key: Option<&[usize]>,
        for_messages: bool,
    ) -> Result<Self> {
        let names: Vec<String> = rows.fields().iter().map(|field| field.name().clone()).collect();
        let envelopes = [
            ("append", Envelope::Append),
            ("diff", Envelope::Diff),
            ("upsert", Envelope::Upsert),
            ("debezium", Envelope::Debezium),
        ];
        let envelope = options.choice("envelope", &envelopes)?.unwrap_or(Envelope::Diff);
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
            .map(|key| key.split(',').map(str::trim).map(column).collect::<Result<Vec<_>>>())
            .transpose()?;
        let no_key = || {
            options.missing("key").with_hint("this envelope needs it unless the relation has a primary key or shows its GROUP BY")
        };
        let key = match envelope {
            Envelope::Append | Envelope::Diff if key.is_some() && !for_messages => {
                return Err(
                    Code::BadOption.error("option \"key\" needs the upsert or debezium envelope")
                );
            }
            Envelope::Append | Envelope::Diff => key,
            _ => Some(key.or(own_key.map(Vec::from)).ok_or_else(no_key)?),
        };
        let added = match envelope {
            Envelope::Diff => {
                vec![(EPOCH_FIELD.into(), DataType::Int64), (DIFF_FIELD.into(), DataType::Int64)]
            }
            Envelope::Upsert if !for_messages => {
                vec![(options.text("op_column").unwrap_or(OP_FIELD.into()), DataType::Utf8)]
            }
            _ => Vec::new(),
        };
        if let Some((name, _)) =
            added.iter().find(|(name, _)| Column::position(&names, name).is_some())
        {
            return Err(Code::BadOption
                .error(format!("column \"{name}\" has a name that the envelope needs")));
        }
        let row = DataType::Struct(rows.fields().clone());
        let schema = match envelope {
            Envelope::Debezium => types::schema([
                ("before", row.clone()),
                ("after", row),
                ("source", DataType::Struct(source_fields())),
                ("op", DataType::Utf8),
                ("ts_ms", DataType::Int64),
            ]),
            _ => types::schema(names.into_iter().zip(types::of(rows)).chain(added)),
        };
        Ok(Self { envelope, rows: rows.clone(), schema, key })
    }

    /// For a destination that takes the changes themselves, and rows with no key.
    pub fn bare(rows: &SchemaRef) -> Self {
        Self { envelope: Envelope::Upsert, rows: rows.clone(), schema: rows.clone(), key: None }
    }

    pub fn unpromised_key(&self, own_key: Option<&[usize]>) -> Option<Vec<usize>> {
        self.key.clone().filter(|key| {
            self.envelope.replaces_by_key()
                && !own_key.is_some_and(|own| own.iter().all(|at| key.contains(at)))
        })
    }

    pub fn keys(&self, changes: &ChangeBatch) -> Vec<ArrayRef> {
        self.key.iter().flatten().map(|&at| as_key(&changes.columns()[at])).collect()
    }

    /// The sum of an epoch's changes. Rows that are only appended need no adding up.
    fn net(&self, epoch: Epoch, changes: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        if self.envelope != Envelope::Append {
            return consolidate(changes);
        }
        let retracts = |batch: &ChangeBatch| batch.diffs().iter().any(|&diff| diff < 0);
        if !changes.iter().any(retracts) {
            return Ok(changes.to_vec());
        }
        let net = consolidate(changes)?;
        if net.iter().any(retracts) {
            return Err(Code::WrongState
                .error(format!("epoch {epoch} removes a row, which envelope = 'append' cannot say"))
                .with_hint("drop the sink, and create it with another envelope"));
        }
        Ok(net)
    }

    /// Under `upsert` and `debezium`, a retraction whose key gets a new row has no record of its own.
    pub fn wrap(
        &self,
        epoch: Epoch,
        changes: &[ChangeBatch],
        order: Order,
    ) -> Result<Vec<Wrapped>> {
        let mut all = self.net(epoch, changes)?;
        if order == Order::ByValue {
            all = order::by_value(&all)?;
        }
        let key = self.key.as_ref().filter(|_| self.envelope.replaces_by_key());
        // For each key, where its old row is, and whether it has a new one.
        let (mut slots, mut old, mut is_put) =
            (vec![Vec::new(); all.len()], Vec::new(), Vec::new());
        if let Some(key) = key {
            let mut table = KeyTable::new(&Vec::from_iter(
                key.iter().map(|&at| self.rows.field(at).data_type().clone()),
            ))?;
            slots = all.iter().map(|batch| table.insert(&self.keys(batch), batch.len())).collect();
            (old, is_put) = (vec![None; table.slot_count()], vec![false; table.slot_count()]);
            for (number, (batch, slots)) in all.iter().zip(&slots).enumerate() {
                for (row, (&slot, &diff)) in slots.iter().zip(batch.diffs()).enumerate() {
                    if diff > 0 {
                        is_put[slot as usize] = true
                    } else {
                        old[slot as usize] = Some((number, row))
                    }
                }
            }
        }
        let mut wrapped = Vec::new();
        for (batch, slots) in all.iter().zip(slots) {
            let keep =
                Vec::from_iter(
                    batch.diffs().iter().enumerate().map(|(row, &diff)| {
                        key.is_none() || diff > 0 || !is_put[slots[row] as usize]
                    }),
                );
            let old = Vec::from_iter(
                slots
                    .iter()
                    .zip(&keep)
                    .filter(|(_, keep)| **keep)
                    .map(|(&slot, _)| old[slot as usize]),
            );
            let changes = batch.filter(&BooleanArray::from(keep));
            if !changes.is_empty() {
                wrapped.push(Wrapped {
                    records: RecordBatch::try_new(
                        self.schema.clone(),
                        self.columns(epoch, &changes, &old, &all)?,
                    )?,
                    changes,
                });
            }
        }
        Ok(wrapped)
    }

    /// `old` says where among `all` each change's key had its row.
    fn columns(
        &self,
        epoch: Epoch,
        changes: &ChangeBatch,
        old: &[Option<(usize, usize)>],
        all: &[ChangeBatch],
    ) -> Result<Vec<ArrayRef>> {
        let number = |number: u64| {
            Arc::new(Int64Array::from_value(number as i64, changes.len())) as ArrayRef
        };
        let words = |word: &dyn Fn(usize) -> &'static str| {
            Arc::new(StringArray::from_iter_values((0..changes.len()).map(word))) as ArrayRef
        };
        let (mut columns, is_put) =
            (changes.columns().to_vec(), |row: usize| changes.diffs()[row] > 0);
        match self.envelope {
            Envelope::Append => {}
            Envelope::Diff => {
                columns.extend([number(epoch)].into_iter().chain(changes.arrays().pop()))
            }
            Envelope::Upsert => columns.extend(
                (self.schema.fields().len() > columns.len())
                    .then(|| words(&|row| if is_put(row) { "u" } else { "d" })),
            ),
            Envelope::Debezium => {
                let filled = all.iter().position(|batch| !batch.is_empty()).unwrap_or(0);
                let places = Vec::from_iter(old.iter().map(|place| place.unwrap_or((filled, 0))));
                let before = (0..columns.len()).map(|at| {
                    interleave(
                        &all.iter()
                            .map(|batch| batch.columns()[at].as_ref())
                            .collect::<Vec<&dyn Array>>(),
                        &places,
                    )
                });
                let before = StructArray::try_new(
                    self.rows.fields().clone(),
                    before.collect::<Result<_, _>>()?,
                    Some(old.iter().map(Option::is_some).collect()),
                )?;
                let after = StructArray::try_new(
                    self.rows.fields().clone(),
                    columns,
                    Some((0..changes.len()).map(is_put).collect()),
                )?;
                let source = StructArray::try_new(
                    source_fields(),
                    vec![words(&|_| CONNECTOR), number(epoch)],
                    None,
                )?;
                let op = words(&|row| {
                    if !is_put(row) {
                        "d"
                    } else if old[row].is_some() {
                        "u"
                    } else {
                        "c"
                    }
                });
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                columns = vec![
                    Arc::new(before),
                    Arc::new(after),
                    Arc::new(source),
                    op,
                    number(now.as_millis() as u64),
                ];
            }
        }
        Ok(columns)
    }
}
