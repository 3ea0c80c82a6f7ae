//! Where a relation's changes leave the engine: sinks and subscribers. While the relation has an
//! error its changes are held back, and their sum is sent once it heals.

use serde::{Deserialize, Serialize};
use viewmill_change::{
    ChangeBatch, Code, Column, Epoch, ErrorCounts, RelationId, Result, RowSet, as_key, text,
};
use viewmill_dataflow::Outputs;
use viewmill_sinks::Sink;
use viewmill_sql::Kind;

use crate::access::Clearance;
use crate::catalog::Entry;
use crate::epochs::State;
use crate::subscription::{Subscriber, Subscription};

pub(crate) struct Outlet {
    pub relation: RelationId,
    pub column_names: Vec<String>,
    /// Where those columns are in the relation's changes.
    pub columns: Vec<usize>,
    held: RowSet,
    /// Nothing has been sent yet, so even no change is news.
    is_new: bool,
    keys: Option<Keys>,
    pub target: Target,
    /// How many changes it has been given.
    pub sent: u64,
}

pub(crate) enum Target {
    Sink(RelationId, Sink),
    Subscriber(Subscriber),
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

impl Outlet {
    pub fn new(
        relation: RelationId,
        columns: &[Column],
        saved: SavedOutlet,
        target: Target,
    ) -> Result<Self> {
        let row_set = |columns: &[Column]| {
            RowSet::new(&Vec::from_iter(columns.iter().map(|column| column.data_type.clone())))
        };
        let names =
            |columns: &[Column]| Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let (mut held, mut keys) = (row_set(columns)?, None);
        saved.held.iter().for_each(|changes| held.add(changes));
        if let Some(key) = saved.key {
            let parts = Vec::from_iter(key.iter().map(|&at| columns[at].clone()));
            let keys = keys.insert(Keys {
                columns: key,
                names: names(&parts),
                counts: row_set(&parts)?,
                repeated: ErrorCounts::default(),
            });
            saved.key_counts.iter().for_each(|counts| keys.count(counts));
        }
        Ok(Self {
            relation,
            column_names: names(columns),
            columns: saved.columns,
            held,
            is_new: saved.is_new,
            keys,
            target,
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

    /// Says whether the outlet is still wanted.
    fn offer(&mut self, epoch: Epoch, changes: Vec<ChangeBatch>, healthy: bool) -> bool {
        if let Some(keys) = &mut self.keys {
            for batch in &changes {
                keys.count(&batch.with_columns(
                    batch.project(&keys.columns).columns().iter().map(as_key).collect(),
                ));
            }
        }
        if !healthy || self.check().is_err() {
            changes.iter().for_each(|batch| self.held.add(batch));
            return true;
        }
        let changes = [self.held.take(), changes].concat();
        if !std::mem::take(&mut self.is_new) && changes.is_empty() {
            return true;
        }
        self.sent += changes.iter().map(|batch| batch.len() as u64).sum::<u64>();
        match &self.target {
            Target::Sink(_, sink) => sink.send(epoch, changes),
            Target::Subscriber(subscriber) => return subscriber.send(epoch, changes),
        }
        true
    }

    pub fn is_sink(&self, id: RelationId) -> bool {
        matches!(self.target, Target::Sink(sink, _) if sink == id)
    }
}

impl State {
    pub fn deliver(&mut self, changes: &Outputs) {
        self.review_subscribers();
        for mut outlet in std::mem::take(&mut self.outlets) {
            let changes = Vec::from_iter(
                changes
                    .get(&outlet.relation)
                    .into_iter()
                    .flatten()
                    .map(|batch| batch.project(&outlet.columns)),
            );
            let idle = changes.is_empty() && !outlet.is_holding();
            if idle || outlet.offer(self.epoch, changes, self.check(outlet.relation).is_ok()) {
                self.outlets.push(outlet);
            }
        }
    }

    /// Fails unless the relation can give its current rows and then its changes.
    pub fn check_followable(&self, id: RelationId) -> Result<&Entry> {
        let entry = self.catalog.get(id)?;
        if entry.lake().is_some() {
            return Err(Code::WrongKind
                .error(format!("{} is external, and has no changes to follow", entry.title()))
                .with_hint("follow a materialized view over it"));
        } else if entry.kind() == Kind::View {
            return Err(Code::WrongKind
                .error(format!("{} has no changes to follow", entry.title()))
                .with_hint("make it a materialized view"));
        }
        self.check_whole(id).map(|()| entry)
    }

    /// Fails if the relation is a table whose rows have passed and were not kept.
    pub fn check_whole(&self, id: RelationId) -> Result<()> {
        let entry = self.catalog.get(id)?;
        match entry.table().is_none_or(|table| table.rows.is_whole()) {
            true => Ok(()),
            false => Err(Code::WrongState
                .error(format!(
                    "{} has retain = false, and its rows have already passed",
                    entry.title()
                ))
                .with_hint("create its views and sinks before the first query")),
        }
    }

    /// Gives `target` the relation's rows, and from then on its changes. No two rows may share the `key`.
    pub fn open_outlet(
        &mut self,
        relation: RelationId,
        key: Option<Vec<usize>>,
        target: Target,
    ) -> Result<()> {
        let entry = self.catalog.get(relation)?;
        let fresh = SavedOutlet {
            columns: entry.layout(&entry.column_names())?,
            held: Vec::new(),
            is_new: true,
            key,
            key_counts: Vec::new(),
            sent: 0,
        };
        let mut outlet = Outlet::new(relation, &entry.plain_columns(), fresh, target)?;
        let rows = self.snapshot(relation, &outlet.columns)?;
        outlet.offer(self.epoch, rows, self.check(relation).is_ok());
        self.outlets.push(outlet);
        Ok(())
    }

    pub fn subscribe(
        &mut self,
        relation: RelationId,
        clearance: Option<Clearance>,
    ) -> Result<Subscription> {
        self.refresh()?;
        self.outlets.retain(
            |outlet| !matches!(&outlet.target, Target::Subscriber(other) if !other.is_wanted()),
        );
        let (subscriber, subscription) = Subscriber::new(
            self.check_followable(relation)?.schema(),
            self.journal.setting().saved,
            clearance,
        );
        self.open_outlet(relation, None, Target::Subscriber(subscriber)).map(|()| subscription)
    }
}
