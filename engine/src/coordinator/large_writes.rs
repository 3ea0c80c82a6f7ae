//! Takes large commits through in slices, and keeps the commands that must wait for them.
//!
//! A large write first has its records checked and logged, a batch at a time. Until that is done it can
//! be refused or withdrawn, and has then changed nothing. It is then applied [out of sight](super::hidden),
//! and one last record commits it. A crash before that record loses all of it, which nobody has seen.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Error, RelationId, Result};

use super::Coordinator;
use super::alter::Checked;
use super::apply::Ready;
use super::hidden::HiddenWrite;
use super::slices::Slices;
use crate::commands::{Changed, Command, Commit, Inspection, Reply, stale};
use crate::environment::Environment;
use crate::journal::{Record, WriteId};
use crate::snapshot::Request;

/// A commit with this much is large, however few its rows.
const LARGE_BYTES: usize = 16 << 20;
/// About what the commands on other tables wait for.
const SLICE: Duration = Duration::from_millis(5);
/// A smaller slice is sized by its views' work alone, as fewer rows would not shorten the wait for a
/// busy core or a distant worker.
const FEW_ROWS: usize = 1024;

#[derive(Default)]
pub(super) struct LargeWrites {
    /// They take turns.
    running: VecDeque<LargeWrite>,
    /// In the order of their arrival.
    pub waiting: VecDeque<Command>,
    last_id: WriteId,
}

struct LargeWrite {
    id: WriteId,
    reply: Reply<Changed>,
    unlogged: VecDeque<(RelationId, ChangeBatch)>,
    on_missing_row: Option<Error>,
    /// The rest of its transaction, which is logged with its last record.
    checked: Checked,
    rows: usize,
    slices: Slices,
    /// The disk has had no room for its last record.
    is_stuck: bool,
}

impl LargeWrites {
    /// Whether one of them can go on at once.
    pub fn has_work(&self) -> bool {
        self.running.iter().any(|write| !write.is_stuck)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Gives up all that have not committed. Their relations stay reserved, as they may be half changed.
    pub fn abandon(&mut self) {
        self.running.clear();
    }
}

/// Only a server has other clients to let in. In a script, slices only keep a round within the memory.
pub(super) fn is_large(coordinator: &Coordinator, commit: &Commit) -> bool {
    let batches = || commit.records.values().flatten();
    let Environment { options, memory, .. } = &*coordinator.environment;
    if options.is_safe_mode {
        return false;
    } else if !coordinator.now.is_serving {
        return commit.records.values().any(|records| viewmill_spill::is_large(records, memory));
    }
    batches().map(ChangeBatch::len).sum::<usize>() >= options.large_write_rows
        || batches().map(ChangeBatch::bytes).sum::<usize>() >= LARGE_BYTES
}

/// Whether a command could meet a relation that is half changed, or change what a large write relies on.
pub(super) fn must_wait(coordinator: &Coordinator, command: &Command) -> bool {
    let Coordinator { hidden, now, large_writes, .. } = coordinator;
    if hidden.all.is_empty() {
        return false;
    }
    let is_reserved = |id: &RelationId| hidden.reserved.contains(id);
    let needs_reserved = |request: &Request| {
        let id = request.relation;
        let is_behind = now.is_due(coordinator.environment.now_micros(now.now_micros))
            && now.follows_clock(id)
            && now.catalog.upstream([id]).iter().any(is_reserved);
        is_behind || is_reserved(&id) && !now.has_rows(request)
    };
    match command {
        Command::Commit(commit, _) => {
            // Large writes that overlap could keep these waiting for ever.
            let holds_up_others = || {
                large_writes.waiting.iter().any(needs_all)
                    || coordinator.jobs.iter().any(|job| job.is_built() || job.is_waiting())
                    || large_writes.running.iter().any(|write| write.checked.has_edits())
            };
            needs_all(command)
                || commit.records.keys().any(is_reserved)
                || is_large(coordinator, commit) && holds_up_others()
        }
        Command::Ingest(ingests, _) => ingests.iter().any(|ingest| is_reserved(&ingest.table)),
        Command::Reload(ingest, ..) => is_reserved(&ingest.table),
        Command::ReplaceFile(replacement, _) => is_reserved(&replacement.table),
        Command::ChangeFiles(step, _) => is_reserved(&step.table),
        Command::Refresh { orders, .. } => orders.iter().any(|(id, _)| is_reserved(id)),
        Command::Read { requests, pin: None, .. } => requests.iter().any(needs_reserved),
        Command::Read { requests, .. } => requests.iter().any(|one| is_reserved(&one.relation)),
        Command::Subscribe(subscribing, _) => subscribing.query.inputs.keys().any(is_reserved),
        Command::Inspect(Inspection::Operators(id, _) | Inspection::Partitions(Some(id), _)) => {
            is_reserved(id)
        }
        Command::Inspect(Inspection::Partitions(None, _)) => hidden
            .reserved
            .iter()
            .any(|id| now.tables.get(id).is_some_and(|table| table.rows.partitions().is_some())),
        _ => needs_all(command),
    }
}

/// Whether a command can run only while no large write is under way.
fn needs_all(command: &Command) -> bool {
    match command {
        Command::Commit(commit, _) => !commit.edits.is_empty(),
        _ => matches!(
            command,
            Command::Alter(..) | Command::Discard(_) | Command::Save { .. } | Command::EndTime(_)
        ),
    }
}

pub(super) fn start(coordinator: &mut Coordinator, mut commit: Commit, reply: Reply<Changed>) {
    let checked = match coordinator.check_commit(&mut commit) {
        Ok(checked) => checked,
        Err(error) => return reply.send(Err(error)),
    };
    let mut unlogged = VecDeque::new();
    for (table, batches) in &commit.records {
        let pieces = batches.iter().flat_map(|batch| batch.pieces(BATCH_ROWS));
        unlogged.extend(pieces.map(|piece| (*table, piece)));
    }
    let catalog = &coordinator.now.catalog;
    let tables = Vec::from_iter(commit.records.keys().copied());
    let relations = catalog.upstream(catalog.downstream(&tables).into_iter().chain(tables));
    let id = coordinator.large_writes.last_id + 1;
    let record = Record::Reserve { write: id, relations };
    if let Err(error) = coordinator.commit(vec![record], &mut Ready::default()) {
        return reply.send(Err(error));
    }
    coordinator.large_writes.last_id = id;
    coordinator.large_writes.running.push_back(LargeWrite {
        id,
        reply,
        rows: unlogged.iter().map(|(_, batch)| batch.len()).sum(),
        unlogged,
        on_missing_row: commit.on_missing_row,
        checked,
        slices: Slices::default(),
        is_stuck: false,
    });
}

/// Gives the next large write one slice.
pub(super) fn step(coordinator: &mut Coordinator) {
    let Some(mut write) = coordinator.large_writes.running.pop_front() else { return };
    let outcome = if write.reply.claim.is_waiting() {
        write.log_part(coordinator).err().map(Err)
    } else if write.reply.claim.is_withdrawn() {
        Some(Err(stale()))
    } else if coordinator.hidden.all[&write.id].is_applied() {
        write.commit(coordinator).map(Ok)
    } else {
        write.apply_slice(coordinator);
        None
    };
    let Some(outcome) = outcome else { return coordinator.large_writes.running.push_back(write) };
    if outcome.is_err() {
        coordinator.impose(|| Record::Release(write.id));
    }
    coordinator.publish();
    write.reply.send(outcome);
}

/// The processor time of the views that a write has reached.
fn cpu(coordinator: &Coordinator, write: &HiddenWrite) -> Duration {
    write.applied.views.iter().map(|id| coordinator.views.dataflow.cpu(*id)).sum()
}

impl LargeWrite {
    fn log_part(&mut self, coordinator: &mut Coordinator) -> Result<()> {
        let Some((table, records)) = self.unlogged.pop_front() else {
            return if self.reply.begin() { Ok(()) } else { Err(stale()) };
        };
        if let Some(error) = &self.on_missing_row {
            let rows = &mut coordinator.tables.get(table)?.rows;
            rows.check_counted(std::slice::from_ref(&records)).map_err(|_| error.clone())?;
        }
        let part = Record::Part { write: self.id, table, records };
        coordinator.commit(vec![part], &mut Ready::default())
    }

    fn apply_slice(&mut self, coordinator: &mut Coordinator) {
        let started = Instant::now();
        let mut hidden = coordinator.hidden.all.remove(&self.id).expect("it has been reserved");
        let cpu_before = cpu(coordinator, &hidden);
        let rows = match hidden.apply_slice(coordinator, self.slices.rows) {
            Ok(rows) => rows,
            Err(error) => panic!("a logged record could not be applied: {error}"),
        };
        let mut cost = started.elapsed();
        if rows < FEW_ROWS {
            cost = cost.min(cpu(coordinator, &hidden).saturating_sub(cpu_before));
        }
        self.slices.adapt_to_views(rows, cost, SLICE, hidden.is_reread(coordinator));
        coordinator.hidden.all.insert(self.id, hidden);
    }

    /// Its tables and views cannot go back, so with the disk full this is tried until there is room.
    /// Any other failure of the disk stops the engine, and the next start finds nothing of the write.
    fn commit(&mut self, coordinator: &mut Coordinator) -> Option<Changed> {
        let mut records = vec![coordinator.clock()];
        records.append(&mut self.checked.records);
        // A view can fail in a slice or after the last. So that the log can say which, each has an epoch.
        let epoch = coordinator.now.epoch + 2;
        let now_micros = coordinator.environment.now_micros(coordinator.now.now_micros);
        records.push(Record::Finish { write: self.id, epoch, now_micros });
        if let Err(error) = coordinator.journal.write(&records) {
            let is_lost =
                coordinator.journal.folder.log.get().is_some_and(|log| log.check().is_err());
            assert!(
                error.is(Code::DiskFull) && !is_lost,
                "a large write cannot be committed: {error}"
            );
            records.pop();
            self.checked.records = records.split_off(1);
            self.is_stuck = true;
            return None;
        }
        let mut ready = Ready::default();
        coordinator.apply_logged(records, &mut ready);
        coordinator.release_lakes();
        coordinator.environment.counters.stats.lock().records += self.rows as u64;
        Some(Changed { epoch: coordinator.now.epoch, dropped_sinks: ready.dropped_sinks })
    }
}
