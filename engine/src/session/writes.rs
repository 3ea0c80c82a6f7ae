//! Writes. A statement is worked out on its session's thread while it has its table's turn, and changes
//! only its transaction's overlay. The coordinator gets the finished records.

use arrow::array::{RecordBatch, new_null_array};
use viewmill_catalog::access::UserId;
use viewmill_catalog::{Catalog, Search};
use viewmill_change::{
    ChangeBatch, Code, Column, Envelope, Epoch, Error, MAX_DIFF, RelationId, Result, consolidate,
};
use viewmill_format::TextOptions;
use viewmill_sql::{
    ColumnDefinition, Edit, Expression, Identity, Path, Privilege, Rows, Select, Target, Write,
};

use super::transaction::only_grows;
use super::{Session, Status};
use crate::commands::{Alteration, Commit, Effect, stale};
use crate::interrupt::Watch;
use crate::query::constraints::{self, changes_of};
use crate::query::{Reader, Running};
use crate::shared::Shared;
use crate::snapshot::Request;
use crate::turns::Turn;

/// Puts the cause in the place of the error that [`Expression::lost`] gives.
fn explain_lost_default(error: Error) -> Error {
    if !error.message().contains(Expression::LOST) {
        return error;
    }
    Code::WrongState
        .error("the table's stored definition is not valid in this version, so its defaults are unknown")
        .with_hint("give each column a value, or copy the rows to a new table")
}

/// The table that a write is to, with its columns and key.
pub(crate) fn target(
    reader: &Reader,
    path: &Path,
) -> Result<(RelationId, Vec<ColumnDefinition>, Vec<usize>)> {
    let catalog = reader.catalog();
    let is_granted =
        |privilege| catalog.find_for(reader.user, path, reader.search, Some(privilege));
    is_granted(Privilege::Update)
        .or_else(|_| is_granted(Privilege::Delete))
        .or_else(|_| is_granted(Privilege::Insert))?;
    let id = catalog.find_writable(path, reader.search)?;
    let entry = catalog.get(id)?;
    let mut columns = entry.columns.clone();
    for (position, column) in columns.iter_mut().enumerate() {
        let own = entry.table().and_then(|table| table.default_zones.get(&column.column.name));
        let zone = own.copied().unwrap_or_default();
        if column.identity.is_some() {
            column.default = Some(Identity::default_of(id, position));
        } else if zone != reader.running.zone {
            column.read_default_in(zone);
        }
    }
    Ok((id, columns, entry.key().unwrap_or_default()))
}

/// The places of the columns of each of the table's unique indexes.
pub(crate) fn unique_keys(reader: &Reader, id: RelationId) -> Result<Vec<Vec<usize>>> {
    let indexes = reader.catalog().indexes_on(id).filter(|(_, index)| index.is_unique);
    indexes.map(|(_, index)| reader.catalog().get(id)?.layout(&index.columns)).collect()
}

/// The reader for a write's own queries, once the write is found to be allowed.
pub(crate) fn writer<'a>(reader: Reader<'a>, write: &Write) -> Result<Reader<'a>> {
    if reader.user.is_admin() {
        return Ok(reader);
    }
    reader.catalog().check_write(reader.user, &write.table, reader.search, &write.privileges())?;
    let id = reader.catalog().find(&write.table, reader.search)?;
    if write.returning.is_some() && reader.catalog().access.binds(reader.user, id) {
        let lacking = format_args!(
            "an exception from the masks on \"{}\", which RETURNING needs",
            write.table
        );
        return Err(reader.catalog().refusal(reader.user, lacking));
    }
    Ok(Reader { written_alone: write.reads_no_other().then_some(id), ..reader })
}

/// Has `evaluate` work out a write to the table at `path`.
pub(crate) fn edit(
    reader: &Reader,
    path: &Path,
    evaluate: impl FnOnce(&mut Target) -> Result<Edit>,
) -> Result<Edit> {
    let (id, columns, key) = target(reader, path)?;
    let mut query = |select: &Select, excluded: Option<&Rows>| {
        let reader = Reader { excluded, ..*reader };
        let query = reader.plan(select).map_err(explain_lost_default)?;
        let reads_a_source = || {
            reader
                .catalog()
                .upstream(query.relations())
                .iter()
                .any(|id| reader.snapshot.feed(*id).is_some())
        };
        if reader.running.waits_for_sources.get() && reads_a_source() {
            reader.wait_for_sources()?;
        }
        reader.run(&query, Some(id))
    };
    let parameter = |index: usize, _: &_| reader.running.parameters.get(index).cloned();
    evaluate(&mut Target {
        columns: &columns,
        key: &key,
        unique: &unique_keys(reader, id)?,
        zone: reader.running.zone,
        query: &mut query,
        parameter: &parameter,
        memory: &reader.shared.environment.memory,
    })
}

impl Session {
    pub(super) fn write(&mut self, write: &Write, running: &Running) -> Result<usize> {
        let evaluate = |reader: Reader| {
            edit(&writer(reader, write)?, &write.table, |target| write.evaluate(target))
        };
        self.write_with(&write.table, running, evaluate)
            .map_err(|error| self.write_error(&write.table, error))
    }

    /// Adds what `evaluate` works out to the transaction, and says how many rows that wrote.
    pub(crate) fn write_with(
        &mut self,
        path: &Path,
        running: &Running,
        evaluate: impl FnOnce(Reader) -> Result<Edit>,
    ) -> Result<usize> {
        self.check_writable()?;
        self.begin_reading(running)?;
        let shared = self.shared.clone();
        let found = self.latest()?.catalog.find(path, &self.search).ok();
        let turn = self.take_turn(&shared, Vec::from_iter(found), running)?;
        let snapshot = self.latest()?;
        let reader = self.reader(&snapshot, running);
        let mut edit = evaluate(reader)?;
        running.returned.replace(edit.returned.take());
        let id = found
            .filter(|id| snapshot.catalog.find(path, &self.search) == Ok(*id))
            .ok_or_else(stale)?;
        let table = reader.version(id)?.clone();
        if edit.added.iter().any(|rows| !rows.is_empty()) {
            shared.check_memory()?;
        }
        constraints::check(&reader, id, &self.transaction.edits, changes_of(&edit), false)?;
        let count = edit.count;
        self.transaction
            .stage(id, table, edit)
            .map_err(|error| error.at(snapshot.catalog.entries[&id].title()))?;
        self.note_origins(&snapshot.catalog, id, running);
        drop(snapshot);
        self.finish_change(turn, running)?;
        Ok(count)
    }

    /// Has the commit note what the statement has copied rows from into an owner's table.
    pub(super) fn note_origins(&mut self, catalog: &Catalog, table: RelationId, running: &Running) {
        if let Some(change) = catalog.copying(self.user, table, &running.read_relations.borrow()) {
            self.transaction.edits.extend(catalog.access_edits(vec![change]));
        }
    }

    /// A statement that is its own transaction keeps other writers from its tables until it has committed.
    fn take_turn<'a>(
        &self,
        shared: &'a Shared,
        tables: Vec<RelationId>,
        running: &Running,
    ) -> Result<Option<Turn<'a>>> {
        if self.transaction.status != Status::Idle || self.transaction.has_work() {
            return Ok(None);
        }
        shared.turns.take(tables, &|| running.check()).map(Some)
    }

    pub(super) fn truncate(&mut self, paths: &[Path], running: &Running) -> Result<()> {
        self.check_writable()?;
        let shared = self.shared.clone();
        let snapshot = self.latest()?;
        // The rows of some tables can be retracted. The others' views are computed again.
        let mut retracted = Vec::new();
        let mut emptied = Vec::new();
        for path in paths {
            snapshot.catalog.check_write(self.user, path, &self.search, &[Privilege::Delete])?;
            let id = snapshot.catalog.find(path, &self.search)?;
            let table = snapshot.catalog.get(id)?.stored_table()?;
            if retracted.contains(&id) || emptied.contains(&id) {
                continue;
            } else if table.envelope == Envelope::Append
                || !table.retains && table.connector.is_none()
            {
                emptied.push(id);
            } else {
                retracted.push(snapshot.catalog.find_writable(path, &self.search)?);
            }
        }
        if !emptied.is_empty() {
            self.leave_transaction(
                "TRUNCATE of a table that only grows or keeps no rows",
                &running.deadline,
            )?;
            self.reader(&*self.latest()?, running).wait_for_sources()?;
        }
        let turn = self.take_turn(&shared, [&retracted[..], &emptied].concat(), running)?;
        let mut edits = Vec::new();
        for id in retracted {
            let all = Vec::from_iter(0..snapshot.tables[&id].rows.width());
            let (latest, mut removed) =
                shared.read_latest(Request::whole(id, all.clone()), &|| running.check())?;
            let table = latest.table(id)?.rows.clone();
            if let Some(overlay) = self.transaction.overlays.get(&id) {
                removed = overlay.scan(&table, removed, &all, None)?;
            }
            edits.push((id, table, Edit { removed, ..Edit::default() }));
        }
        if !emptied.is_empty() {
            let mut alteration = Alteration::on(&snapshot.catalog).with(Effect::Empty(emptied));
            if edits.is_empty() {
                alteration.statements.extend(self.digest.clone());
            }
            shared.alter(alteration, &|| running.check())?;
        }
        for (id, table, edit) in edits {
            self.transaction.stage(id, table, edit)?;
        }
        self.finish_change(turn, running)
    }

    /// Takes the names and values of hidden columns out of the error of a write to `path`.
    pub(crate) fn write_error(&self, path: &Path, mut error: Error) -> Error {
        let snapshot = self.shared.published.latest();
        let catalog = &snapshot.catalog;
        let Ok(id) = catalog.find_for(self.user, path, &self.search, None) else { return error };
        let rights = catalog.rights(self.user, id);
        let entry = &catalog.entries[&id];
        let names = entry.column_names();
        let reads = |at: &usize| rights.reads(&names[*at]);
        let reads_all = names.iter().all(|name| rights.reads(name));
        // These quote a row, whose other values may have come from the table.
        if error.is(Code::DuplicateKey) && !entry.key().unwrap_or_default().iter().all(reads) {
            return Code::DuplicateKey.error("duplicate key").at(entry.title());
        } else if error.is(Code::NoPartition) && !reads_all {
            return Code::NoPartition.error("no partition takes the row").at(entry.title());
        } else if error.is(Code::MissingRow) && !reads_all {
            return Error::missing_row().at(entry.title());
        }
        for name in names.iter().filter(|name| !rights.lists(name)) {
            let quoted = format!("\"{name}\"");
            if error.hint().is_some_and(|hint| hint.contains(&quoted)) {
                error = error.without_hint();
            }
            let mention = format!("column {quoted}");
            error = error.reworded(|text| text.replace(&mention, "a hidden column"));
        }
        error
    }
}

/// How a table with a key takes changes that come with no statement.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Appending {
    /// An added row replaces the one with its key, and a retraction deletes by key.
    ByKey,
    /// Each retraction must be exactly a row that is there.
    Exactly,
}

/// Applies changes as one epoch, outside any transaction, and returns once the views show them.
/// `user` is the writer. `changes` makes them for the table's present columns.
pub(crate) fn append(
    shared: &Shared,
    (id, user): (RelationId, UserId),
    changes: &dyn Fn(&[ColumnDefinition]) -> Result<Vec<ChangeBatch>>,
    appending: Appending,
    on_missing_row: Option<Error>,
    watch: Watch,
) -> Result<Epoch> {
    shared.published.check()?;
    let turn = shared.turns.take(vec![id], watch)?;
    let epoch = loop {
        let basis = shared.published.latest();
        let entry = basis.catalog.get(id)?;
        let table = &basis.table(id)?.rows;
        let checked = || {
            let changes = changes(&entry.columns)?;
            changes.iter().try_for_each(|changes| table.check_fit(changes))?;
            let retracts =
                |batch: &ChangeBatch| batch.diffs().iter().fold(0, |all, diff| all | diff) < 0;
            match table.envelope() {
                Envelope::Append if changes.iter().any(retracts) => Err(only_grows()),
                Envelope::Upsert if appending == Appending::Exactly => consolidate(&changes)
                    .and_then(|changes| table.check_keyed(&changes).map(|()| changes)),
                Envelope::Diff if on_missing_row.is_some() && changes.iter().any(retracts) => {
                    consolidate(&changes)
                }
                _ => Ok(changes),
            }
        };
        let changes = checked().map_err(|error| error.at(entry.title()))?;
        let (search, running) = (Search::default(), Running::default());
        let reader = Reader { user, ..Reader::new(shared, &basis, &search, &running) };
        let by_key = table.envelope() == Envelope::Upsert && appending == Appending::ByKey;
        constraints::check(&reader, id, &[], changes.iter().cloned(), by_key)?;
        let records = [(id, changes)].into();
        shared.check_memory()?;
        let commit =
            Commit { basis, records, on_missing_row: on_missing_row.clone(), ..Commit::default() };
        match shared.commit(commit, watch) {
            Err(error) if error.is(Code::Stale) => watch()?,
            outcome => break outcome?,
        }
    };
    drop(turn);
    shared.published.save().map(|()| epoch)
}

/// A program's batch as changes to a table of `columns`.
pub(crate) fn fitted(
    rows: &RecordBatch,
    diffs: Option<&[i64]>,
    columns: &[ColumnDefinition],
) -> Result<ChangeBatch> {
    let names: Vec<&String> = rows.schema_ref().fields().iter().map(|field| field.name()).collect();
    let known: Vec<&String> = columns.iter().map(|definition| &definition.column.name).collect();
    if let Some(unknown) = names.iter().find(|name| Column::position(&known, name).is_none()) {
        return Err(Code::UndefinedColumn
            .error(format!("column \"{unknown}\" does not exist"))
            .suggesting(unknown, known));
    }
    let column = |definition: &ColumnDefinition| {
        let column = &definition.column;
        let (values, mut faults) =
            match (Column::position(&names, &column.name), &definition.default) {
                (Some(at), _) => {
                    viewmill_format::fit(rows.column(at), column, &TextOptions::for_assignment())?
                }
                (None, None) if definition.identity.is_none() => {
                    (new_null_array(&column.data_type, rows.num_rows()), Vec::new())
                }
                (None, _) => {
                    return Err(column.blame(
                        Code::Unsupported.error("a batch must have each column that has a default"),
                    ));
                }
            };
        faults.extend(column.violations(&values));
        faults
            .into_iter()
            .next()
            .map_or(Ok(values), |(row, error)| Err(error.at(format_args!("row {}", row + 1))))
    };
    let columns = columns.iter().map(column).collect::<Result<_>>()?;
    let Some(diffs) = diffs else {
        return Ok(ChangeBatch::new(columns, vec![1; rows.num_rows()]));
    };
    // Each test is a loop with no early exit, which the compiler can vectorise.
    if diffs.len() != rows.num_rows()
        || diffs.iter().fold(0, |all, diff| all | diff.unsigned_abs()) > MAX_DIFF as u64
    {
        return Err(
            Code::BadData.error(format!("each row needs one diff, within {MAX_DIFF} of zero"))
        );
    }
    let changes = ChangeBatch::new(columns, diffs.to_vec());
    Ok(match diffs.contains(&0) {
        true => changes.filter(&diffs.iter().map(|&diff| diff != 0).collect::<Vec<_>>().into()),
        false => changes,
    })
}
