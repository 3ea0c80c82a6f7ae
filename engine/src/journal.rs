//! What the log and the checkpoints hold. An epoch is logged as its input, before any table takes
//! it. Anything else that changes is logged as it then is, in the records that a checkpoint has.
//!
//! These types are the stored format, which `docs/data-folder.md` describes. A field may be added
//! with a default; none may be renamed or given another meaning.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crossbeam::channel::Sender;
use serde::{Deserialize, Serialize};
use viewmill_change::{
    ChangeBatch, Column, Envelope, Epoch, Error, ErrorCounts, OptionList, RelationId, Result, cbor,
};
use viewmill_dataflow::Saved;
use viewmill_sinks::{Setting, Waiting};
use viewmill_sql::{Bindings, Name, ViewPlan};
use viewmill_store::{Log, Partitions};

use crate::catalog::{Body, Intake, Names, SinkDefinition};
use crate::connectors::Connector;
use crate::epochs::{Input, State};
use crate::lakes::FileChanges;
use crate::outlets::SavedOutlet;
use crate::refresh::{Agenda, Policy, SavedGate};

/// A shorter log is never worth a checkpoint.
const MIN_LOG_BYTES: u64 = 1 << 20;
/// An epoch this large is synced while the workers run it.
const EAGER_SYNC_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Epoch {
        epoch: Epoch,
        now_micros: i64,
        input: Input,
    },
    Clock {
        epoch: Epoch,
        now_micros: i64,
        last_id: RelationId,
    },
    /// Each time that the folder was opened: a random number, and the first epoch of that time.
    Runs(Vec<(u64, Epoch)>),
    /// The names that have been committed. What has none at the end of the log is dropped.
    Names(Names),
    Definition {
        id: RelationId,
        name: Name,
        sql: String,
        columns: Vec<Column>,
        reads: BTreeMap<RelationId, Vec<String>>,
        bindings: Bindings,
        body: Box<Stored>,
    },
    /// Empties a table, whose `Rows` follow.
    Table {
        id: RelationId,
        intake: Intake,
        is_whole: bool,
    },
    Rows(RelationId, ChangeBatch),
    /// How far a source has got with the epoch in the same group, if there is one.
    Intake(RelationId, Intake),
    /// A part of the state of the next `View`.
    Operator(Saved),
    /// With its errors, and the number of its rows.
    View(RelationId, ErrorCounts, i64),
    Sink {
        id: RelationId,
        identity: u64,
        is_null: bool,
        outlet: SavedOutlet,
    },
    Backlog(RelationId, Waiting),
    Delivered(RelationId, Option<Epoch>),
    Removal(RelationId),
    /// A table's partitions, which its rows are in.
    Partitions(RelationId, Box<Partitions>),
    /// A view's refreshes. If it has a gate, the parts of that follow.
    Agenda(RelationId, Box<Agenda>),
    Gate(RelationId, SavedGate),
    /// What a lake table keeps for its views changes, and they see no difference.
    Files(RelationId, FileChanges),
    Access(Box<crate::access::Change>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Stored {
    Table {
        key: Vec<usize>,
        envelope: Envelope,
        retain: bool,
        connector: Option<Connector>,
    },
    View,
    Materialized {
        kept: ViewPlan,
        layout: Vec<Column>,
        #[serde(default)]
        policy: Box<Policy>,
        #[serde(default = "first_semantics")]
        semantics: u32,
        /// It is logged, and not found again, because it decides what sinks and refreshes do in a replay.
        #[serde(default)]
        fault: Option<Box<Error>>,
    },
    Sink(SinkDefinition),
    Connection(OptionList),
    Lake(Connector),
}

/// The release that recorded no version of the semantics had this one.
fn first_semantics() -> u32 {
    1
}

pub(crate) struct Journal {
    /// None with no data folder, and while that is being read.
    pub log: Option<Arc<Log>>,
    pub folder: Option<PathBuf>,
    pub runs: Arc<[(u64, Epoch)]>,
    pub names: Names,
    /// The last checkpoint's size, and about how much of it has been dropped since.
    pub checkpoint_bytes: u64,
    pub wasted_bytes: u64,
    /// Wakes the thread that syncs and takes checkpoints.
    keeper: Sender<()>,
    /// These go in the next group.
    noted: Vec<Record>,
    /// Readers could see something of what is noted.
    is_ahead: bool,
}

impl Journal {
    pub fn new(folder: Option<PathBuf>, names: Names, keeper: Sender<()>) -> Self {
        Self {
            log: None,
            folder,
            runs: [(0, 0)].into(),
            names,
            checkpoint_bytes: 0,
            wasted_bytes: 0,
            keeper,
            noted: Vec::new(),
            is_ahead: false,
        }
    }

    pub fn is_durable(&self) -> bool {
        self.log.is_some()
    }

    pub fn setting(&self) -> Setting {
        let log = self.log.as_ref().map(Arc::downgrade).unwrap_or_default();
        Setting {
            runs: self.runs.clone(),
            folder: self.folder.clone(),
            saved: Arc::new(move || log.upgrade().map_or(Ok(()), |log| log.save())),
        }
    }

    pub fn note(&mut self, record: Record) {
        self.noted.extend(self.log.is_some().then_some(record));
    }

    pub fn note_names(&mut self, names: Names) {
        if self.is_durable() && self.names != names {
            self.note(Record::Names(names.clone()));
            self.names = names;
        }
    }

    pub fn note_removal(&mut self, id: RelationId) {
        self.note(Record::Removal(id));
    }

    /// Counts state that the folder still holds and the engine no longer does.
    pub fn waste(&mut self, bytes: usize) {
        self.wasted_bytes += bytes as u64;
        if self.is_checkpoint_due(4) {
            self.wake_keeper();
        }
    }

    /// Whether a checkpoint would free more than `quarters` of the last one's size.
    pub fn is_checkpoint_due(&self, quarters: u64) -> bool {
        self.log.as_ref().is_some_and(|log| {
            log.check().is_ok()
                && log.bytes() + 2 * self.wasted_bytes
                    > MIN_LOG_BYTES.max(self.checkpoint_bytes / 4 * quarters)
        })
    }

    pub fn wake_keeper(&self) {
        let _ = self.keeper.try_send(());
    }

    pub fn write_epoch(&mut self, epoch: Epoch, now_micros: i64, input: &Input) -> Result<()> {
        if self.is_durable() {
            self.write(Record::Epoch { epoch, now_micros, input: input.clone() })
        } else {
            Ok(())
        }
    }

    fn write(&mut self, last: Record) -> Result<()> {
        let Some(log) = self.log.clone() else { return Ok(()) };
        let (before, is_ahead) = (log.bytes(), std::mem::take(&mut self.is_ahead));
        let outcome =
            log.write(self.noted.drain(..).chain([last]).map(|record| cbor::encode(&record)));
        if let Err(cause) =
            outcome.as_ref().or_else(|cause| if is_ahead { Err(cause) } else { Ok(&()) })
        {
            log.abandon(cause.clone());
        }
        if log.bytes() > before + EAGER_SYNC_BYTES || self.is_checkpoint_due(3) {
            self.wake_keeper();
        }
        outcome
    }
}

impl State {
    fn clock(&self) -> Record {
        Record::Clock {
            epoch: self.epoch,
            now_micros: self.now_micros,
            last_id: self.catalog.last_id,
        }
    }

    /// Logs what has been noted.
    pub fn flush(&mut self) -> Result<()> {
        if self.journal.noted.is_empty() { Ok(()) } else { self.journal.write(self.clock()) }
    }

    /// Notes a definition that has changed, while what it holds has not.
    pub fn note_definition(&mut self, id: RelationId) {
        if self.journal.is_durable() {
            self.journal.noted.push(self.definition(id));
            self.journal.is_ahead = true;
        }
    }

    /// Notes a definition and all that it holds.
    pub fn note_whole(&mut self, id: RelationId) -> Result<()> {
        if self.journal.is_durable() {
            self.settle()?;
            let records = self.whole(id)?;
            self.journal.noted.extend(records);
            self.journal.is_ahead = true;
        }
        Ok(())
    }

    /// Notes a view's refreshes and its gate.
    pub fn note_refresher(&mut self, id: RelationId) -> Result<()> {
        if self.journal.is_durable() {
            let records = self.refresher(id)?;
            self.journal.noted.extend(records);
        }
        Ok(())
    }

    fn refresher(&self, id: RelationId) -> Result<Vec<Record>> {
        let agenda = self
            .refreshers
            .get(&id)
            .map(|refresher| Record::Agenda(id, Box::new(refresher.agenda.clone())));
        let gate = self.gate(id).map_or(Ok(Vec::new()), |gate| gate.save())?;
        Ok(agenda.into_iter().chain(gate.into_iter().map(|part| Record::Gate(id, part))).collect())
    }

    fn definition(&self, id: RelationId) -> Record {
        let entry = &self.catalog.entries[&id];
        let body = Box::new(match &entry.body {
            Body::Table(table) => Stored::Table {
                key: table.rows.key().into(),
                envelope: table.rows.envelope(),
                retain: table.rows.retains(),
                connector: table.connector.clone(),
            },
            Body::Lake(table) => Stored::Lake(table.connector.clone()),
            Body::View(_) | Body::Metrics(_) | Body::Broken(_) => Stored::View,
            Body::Materialized(view) => Stored::Materialized {
                kept: view.kept.clone(),
                layout: view.layout.clone(),
                policy: Box::new(view.policy.clone()),
                semantics: view.semantics,
                fault: view.fault.clone().map(Box::new),
            },
            Body::Sink(sink) => Stored::Sink(sink.clone()),
            Body::Connection(options) => Stored::Connection(options.clone()),
        });
        Record::Definition {
            id,
            name: entry.name.clone(),
            sql: entry.sql.clone(),
            columns: entry.plain_columns(),
            reads: entry.reads.clone(),
            bindings: entry.bindings.clone(),
            body,
        }
    }

    fn whole(&mut self, id: RelationId) -> Result<Vec<Record>> {
        let mut records = vec![self.definition(id)];
        match &self.catalog.entries[&id].body {
            Body::Table(table) => {
                records.push(Record::Table {
                    id,
                    intake: table.intake.clone(),
                    is_whole: table.rows.is_whole(),
                });
                records.extend(
                    table
                        .rows
                        .partitions()
                        .map(|partitions| Record::Partitions(id, Box::new(partitions.clone()))),
                );
                records
                    .extend(table.rows.batches()?.into_iter().map(|rows| Record::Rows(id, rows)));
            }
            Body::Lake(table) => {
                records.extend(table.kept.save().map(|files| Record::Files(id, files)))
            }
            Body::Materialized(_) => {
                let state = self.dataflow.save(id)?;
                records.extend(
                    state.operators.into_iter().map(Record::Operator).chain([Record::View(
                        id,
                        state.errors,
                        state.rows,
                    )]),
                );
                records.extend(self.refresher(id)?);
            }
            _ => {}
        }
        if let Some((_, outlet, sink)) = self.sinks().find(|(sink, ..)| *sink == id) {
            let (delivered, backlog) = sink.save();
            records.extend([
                Record::Sink {
                    id,
                    identity: sink.identity,
                    is_null: sink.is_null,
                    outlet: outlet.save(),
                },
                Record::Delivered(id, delivered),
            ]);
            records.extend(backlog.into_iter().map(|waiting| Record::Backlog(id, waiting)));
        }
        Ok(records)
    }

    /// The records that give everything as it is now. No epoch may be in flight.
    pub fn everything(&mut self) -> Result<Vec<Record>> {
        let mut records = vec![
            self.clock(),
            Record::Runs(self.journal.runs.to_vec()),
            Record::Names(self.journal.names.clone()),
        ];
        for id in self.catalog.upstream(self.catalog.entries.keys().copied()) {
            records.extend(self.whole(id)?);
        }
        records.extend(self.access.save().map(|change| Record::Access(Box::new(change))));
        Ok(records)
    }
}
