//! Debezium's events. Each is an upsert or a delete by key, so one that is delivered twice does no
//! harm, and `before` is only ever looked at for its key.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use base64::prelude::{BASE64_STANDARD, Engine};
use viewmill_change::text::shortened;
use viewmill_change::{ChangeBatch, Code, Error, KeyTable, Result, as_key};

use crate::members::{Members, invalid};
use crate::{Decoded, Rejected, meaning};

/// What Viewmill's own events have as `source.connector`.
pub const CONNECTOR: &str = "viewmill";

pub(crate) enum Event<'a> {
    Put {
        before: Members<'a>,
        after: Members<'a>,
        is_update: bool,
    },
    Delete {
        before: Members<'a>,
    },
    Truncate,
    /// A logical message, which is no row.
    Nothing,
}

impl<'a> Event<'a> {
    pub fn new(members: &Members<'a>) -> Result<Self> {
        let image = |name| {
            members
                .given(name)
                .map(|json| {
                    serde_json::from_str(json)
                        .map_err(|error| invalid(error).at(format_args!("\"{name}\"")))
                })
                .transpose()
        };
        let before = || Ok::<_, Error>(image("before")?.unwrap_or(Members(Vec::new())));
        match members.given("op").map(|op| op.trim_matches('"')) {
            Some(op @ ("c" | "r" | "u")) => {
                let after = image("after")?
                    .ok_or_else(|| Code::BadData.error("the event has no \"after\""))?;
                Ok(Self::Put { before: before()?, after, is_update: op == "u" })
            }
            Some("d") => Ok(Self::Delete { before: before()? }),
            Some("t") => Ok(Self::Truncate),
            Some("m") => Ok(Self::Nothing),
            Some(op) => {
                Err(Code::BadData
                    .error(format!("\"{}\" is no op of Debezium's", shortened(op.into()))))
            }
            None => Err(Code::BadData
                .error("the record has no \"op\", so it is no Debezium event")
                .with_hint("for plain rows, set envelope = 'upsert'")),
        }
    }
}

pub(crate) fn is_ours(event: &Members) -> bool {
    let source =
        event.given("source").and_then(|source| serde_json::from_str::<Members>(source).ok());
    source
        .and_then(|source| source.given("connector"))
        .is_some_and(|name| name.trim_matches('"') == CONNECTOR)
}

/// Whether `json` stands for a large value that PostgreSQL left out, as it did not change.
pub(crate) fn is_unchanged(json: &str) -> bool {
    const TEXT: &str = "__debezium_unavailable_value";
    static FORMS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        // The last is the name-based UUID of the text.
        let single = [
            quoted(TEXT),
            quoted(&BASE64_STANDARD.encode(TEXT)),
            meaning::hex(TEXT.as_bytes()),
            quoted("b68a35a7-17ad-35b3-af2a-ae46edb4545a"),
        ];
        let (map, arrays) =
            (format!("{{\"{TEXT}\":\"{TEXT}\"}}"), single.clone().map(|form| format!("[{form}]")));
        [
            &single[..3],
            &arrays,
            &[serde_json::Value::from(TEXT.as_bytes()).to_string(), quoted(&map), map],
        ]
        .concat()
    });
    let squeezed = || json.bytes().filter(|byte| !byte.is_ascii_whitespace());
    json.len() > TEXT.len()
        && FORMS
            .iter()
            .any(|form| json == form || !json.starts_with('"') && squeezed().eq(form.bytes()))
}

/// A change that lacks some values.
pub struct Unchanged {
    pub(crate) columns: Vec<usize>,
    /// Its key has changed, and the change before it deletes the old one.
    pub(crate) has_moved: bool,
    /// What becomes of it if there is no row to take them from.
    pub(crate) otherwise: Rejected,
}

pub(crate) fn no_earlier_row(column: &str) -> Error {
    Code::BadData.error(format!("column \"{column}\": the event leaves out an unchanged value, and no row with its key is stored"))
        .with_hint("set REPLICA IDENTITY FULL on the database's table, or take a new snapshot")
}

impl Decoded {
    /// Fills in the values that events left out. `earlier` is given their keys, and returns the
    /// stored rows with them, followed by any records that are not stored yet.
    pub fn fill(
        &mut self,
        key: &[usize],
        earlier: impl FnOnce(&[ArrayRef]) -> Result<Vec<ChangeBatch>>,
    ) -> Result<()> {
        if self.unchanged.is_empty() {
            return Ok(());
        }
        let keys =
            |batch: &ChangeBatch| Vec::from_iter(batch.project(key).columns().iter().map(as_key));
        let rows = |row: &Unchanged| {
            row.otherwise.changes_before as u32 - u32::from(row.has_moved)
                ..=row.otherwise.changes_before as u32
        };
        let lacking = keys(&self.changes.take(&self.unchanged.iter().flat_map(rows).collect())?);
        let mut table =
            KeyTable::new(&Vec::from_iter(lacking.iter().map(|key| key.data_type().clone())))?;
        table.insert(&lacking, lacking[0].len());
        let columns = Vec::from_iter(
            self.unchanged.iter().flat_map(|row| row.columns.clone()).collect::<BTreeSet<_>>(),
        );
        let batches = [earlier(&lacking)?, vec![self.changes.clone()]].concat();
        let (own, rows) = (batches.len() - 1, self.changes.len());
        // For each key, and for each row here, where each of `columns` has its value.
        let mut latest: Vec<Option<Vec<(usize, usize)>>> = vec![None; table.slot_count()];
        let mut picks = vec![Vec::from_iter((0..rows).map(|row| (own, row))); columns.len()];
        let (mut unchanged, mut keep) =
            (std::mem::take(&mut self.unchanged).into_iter().peekable(), vec![true; rows]);
        let mut replaced = None;
        for (number, batch) in batches.iter().enumerate() {
            for (row, slot) in table.find(&keys(batch), batch.len()).into_iter().enumerate() {
                let Some(latest) = slot.map(|slot| &mut latest[slot as usize]) else { continue };
                let mut places = vec![(number, row); columns.len()];
                if let Some(lacking) =
                    unchanged.next_if(|next| number == own && next.otherwise.changes_before == row)
                {
                    let Some(old) = (if lacking.has_moved { &replaced } else { &*latest }) else {
                        keep[row] = false;
                        self.rejected.push(lacking.otherwise);
                        continue;
                    };
                    for at in
                        (0..columns.len()).filter(|at| lacking.columns.contains(&columns[*at]))
                    {
                        (places[at], picks[at][row]) = (old[at], old[at]);
                    }
                }
                replaced = std::mem::replace(latest, (batch.diffs()[row] > 0).then_some(places));
            }
        }
        let mut filled = self.changes.columns().to_vec();
        for (&column, picks) in columns.iter().zip(picks) {
            filled[column] = interleave(
                &batches
                    .iter()
                    .map(|batch| batch.columns()[column].as_ref())
                    .collect::<Vec<&dyn Array>>(),
                &picks,
            )?;
        }
        self.rejected.sort_by_key(|record| record.records_before);
        let dropped = Vec::from_iter((0..rows).filter(|&row| !keep[row]));
        for before in self
            .rejected
            .iter_mut()
            .map(|record| &mut record.changes_before)
            .chain(self.truncations.iter_mut().map(|(_, changes)| changes))
        {
            *before -= dropped.partition_point(|row| row < before);
        }
        self.changes = self.changes.with_columns(filled).filter(&keep.into());
        Ok(())
    }
}
