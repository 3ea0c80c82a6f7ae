//! Where a relation's changes leave the engine for a sink. While the relation has an error its
//! changes are held back, and their sum is sent once it heals.

use serde::{Deserialize, Serialize};
use viewmill_catalog::{Catalog, SinkDefinition};
use viewmill_change::{
    ChangeBatch, Code, Column, Epoch, ErrorCounts, RelationId, Result, RowSet, as_key, text,
};
use viewmill_sinks::{Prepared, Setting, Sink};

pub(crate) struct Outlet {
    /// The sink's own id, and that of the relation whose changes it takes.
    pub id: RelationId,
    pub relation: RelationId,
    pub shown: Vec<Column>,
    /// Where those columns are in the relation's changes.
    pub columns: Vec<usize>,
    held: RowSet,
    /// Nothing has been sent yet, so even no change is news.
    is_new: bool,
    keys: Option<Keys>,
    pub sink: Sink,
    /// How many changes it has been given.
    pub sent: u64,
}

/// The rows under each value of a sink's key, where the relation does not promise that it is one.
struct Keys {
    columns: Vec<usize>,
    names: Vec<String>,
    counts: RowSet,
    repeated: ErrorCounts,
}

impl Keys {
    fn count(&mut self, keys: &ChangeBatch) {
        self.counts.update(keys, |row, before, after| {
            if (before > 1) != (after > 1) {
                let error = Code::DuplicateKey.error(format!(
                    "several rows have the key {}",
                    text::describe(&self.names, keys.columns(), row)
                ));
                self.repeated.add(error, if after > 1 { 1 } else { -1 });
            }
        });
    }
}

/// What an outlet needs to go on from where it was.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedOutlet {
    columns: Vec<usize>,
    held: Vec<ChangeBatch>,
    is_new: bool,
    key: Option<Vec<usize>>,
    key_counts: Vec<ChangeBatch>,
    sent: u64,
}

impl SavedOutlet {
    /// That of a new outlet for some `columns` of a relation's changes. No two rows may share the `key`.
    pub fn fresh(columns: Vec<usize>, key: Option<Vec<usize>>) -> Self {
        Self { columns, held: Vec::new(), is_new: true, key, key_counts: Vec::new(), sent: 0 }
    }
}

impl Outlet {
    pub fn new(
        id: RelationId,
        relation: RelationId,
        columns: &[Column],
        saved: SavedOutlet,
        sink: Sink,
    ) -> Result<Self> {
        let types =
            |columns: &[Column]| Vec::from_iter(columns.iter().map(|it| it.data_type.clone()));
        let row_set = |columns: &[Column]| RowSet::new(&types(columns));
        let names =
            |columns: &[Column]| Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let (mut held, mut keys) = (row_set(columns)?, None);
        for changes in &saved.held {
            held.add(&changes.converted(&types(columns))?);
        }
        if let Some(key) = saved.key {
            let parts = Vec::from_iter(key.iter().map(|&at| columns[at].clone()));
            let keys = keys.insert(Keys {
                columns: key,
                names: names(&parts),
                counts: row_set(&parts)?,
                repeated: ErrorCounts::default(),
            });
            for counts in &saved.key_counts {
                keys.count(&counts.converted(&types(&parts))?);
            }
        }
        Ok(Self {
            id,
            relation,
            shown: columns.to_vec(),
            columns: saved.columns,
            held,
            is_new: saved.is_new,
            keys,
            sink,
            sent: saved.sent,
        })
    }

    pub fn save(&self) -> SavedOutlet {
        let (key, key_counts) =
            self.keys.as_ref().map(|keys| (keys.columns.clone(), keys.counts.batches())).unzip();
        SavedOutlet {
            columns: self.columns.clone(),
            held: self.held.batches(),
            is_new: self.is_new,
            key,
            key_counts: key_counts.unwrap_or_default(),
            sent: self.sent,
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty() || self.is_new
    }

    pub fn counts_keys(&self) -> bool {
        self.keys.is_some()
    }

    /// Fails while several rows have one key.
    pub fn check(&self) -> Result<()> {
        self.keys.as_ref().map_or(Ok(()), |keys| keys.repeated.check())
    }

    pub fn offer(&mut self, epoch: Epoch, changes: Vec<ChangeBatch>, healthy: bool) {
        if let Some(keys) = &mut self.keys {
            for batch in &changes {
                keys.count(&batch.with_columns(
                    batch.project(&keys.columns).columns().iter().map(as_key).collect(),
                ));
            }
        }
        if !healthy || self.check().is_err() {
            changes.iter().for_each(|batch| self.held.add(batch));
            return;
        }
        let changes = [self.held.take(), changes].concat();
        if !std::mem::take(&mut self.is_new) && changes.is_empty() {
            return;
        }
        self.sent += changes.iter().map(|batch| batch.len() as u64).sum::<u64>();
        self.sink.send(epoch, changes);
    }
}

/// Reads a sink's options. This asks nothing of its destination.
pub(crate) fn prepare_sink(
    catalog: &Catalog,
    definition: &SinkDefinition,
    setting: &Setting,
) -> Result<Prepared> {
    let SinkDefinition { connector, columns, key, .. } = definition;
    Prepared::new(
        catalog.sink_options(connector),
        catalog.database_of(connector).and(catalog.shared_options(connector)),
        connector.base(),
        &Column::schema(columns),
        key.as_deref(),
        setting,
    )
}
