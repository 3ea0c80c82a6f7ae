//! `ALTER TABLE ... ADD COLUMN`, `RENAME COLUMN`, `DROP COLUMN`, `ALTER COLUMN` and `DROP CONSTRAINT`.

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use viewmill_catalog::{Body, Edit, Entry, TableDefinition};
use viewmill_change::{
    ChangeBatch, Code, Column, Error, RelationId, Result, can_cast, cast_in, types,
};
use viewmill_sql::{
    ColumnChange, ColumnDefinition, Expression, Path, Rows, can_assign, resolved_type,
};

use super::dependants::{Change, follow};
use super::drops::drop_all;
use super::reshaping::{between_reads, check_policies, moved_access, reshape, row_title};
use super::tables::{default_zone, defaults, metadata_needs_connector};
use super::{Context, databases};
use crate::commands::{Alteration, Effect};
use crate::guard::EXCLUDED;
use crate::query::{Reader, is_from_outside};
use crate::snapshot::Request;

fn definition(entry: &mut Entry) -> &mut TableDefinition {
    let Body::Table(table) = &mut entry.body else { unreachable!("it was found to be a table") };
    table
}

/// The table that `path` names, with the statement added to its entry.
fn altered(context: &Context, path: &Path) -> Result<(RelationId, Entry)> {
    let id = context.find(path)?;
    let mut entry = context.catalog().get(id)?.clone();
    if entry.table().is_none() {
        return Err(
            Code::WrongKind.error(format!("{} has no columns of its own to alter", entry.title()))
        );
    }
    entry.append(context.sql);
    Ok((id, entry))
}

fn duplicate(name: &str) -> Error {
    Code::DuplicateColumn.error(format!("column \"{name}\" already exists"))
}

/// Views find columns by position, and the new one is last, so they are not disturbed.
pub(super) fn add(
    context: &Context,
    path: &Path,
    mut added: ColumnDefinition,
    metadata: Option<String>,
    if_not_exists: bool,
) -> Result<()> {
    let reader = &context.reader;
    context.catalog().get(context.find(path)?)?.stored_table()?;
    let (id, mut entry) = altered(context, path)?;
    added.column.data_type = resolved_type(&added.column.data_type, reader)?;
    if entry.connector().is_some() && added.default.is_some() {
        return Err(Code::Unsupported.error("a table with a connector takes no DEFAULT"));
    } else if entry.column_names().contains(&added.column.name) {
        return if if_not_exists { Ok(()) } else { Err(duplicate(&added.column.name)) };
    }
    let table = definition(&mut entry);
    if let Some(key) = metadata {
        let connector =
            table.connector.as_mut().ok_or_else(|| metadata_needs_connector(&added.column.name))?;
        databases::check_metadata(context, connector, &added.column.name)?;
        connector.metadata.push((added.column.name.clone(), key));
    }
    table.default_zones.extend(default_zone(reader, &added));
    let last = entry.columns.len();
    entry.columns.push(added);
    defaults(reader, &entry.columns, last, 1)?;
    // In a table from PostgreSQL, the column is NULL until the new snapshot that this brings on.
    between_reads(context, (id, &entry), || {
        let request = Request::whole(id, Vec::from_iter(0..last));
        let (snapshot, old_rows) =
            reader.shared.read_latest(request, &|| reader.running.check())?;
        let mut rows = Vec::new();
        for batch in old_rows.into_iter().filter(|batch| !batch.is_empty()) {
            let values = defaults(reader, &entry.columns, last, batch.len())?;
            if let Some((_, error)) =
                entry.columns[last].column.violations(&values).into_iter().next()
            {
                return Err(error);
            }
            rows.push(batch.with_columns([batch.columns(), &[values]].concat()));
        }
        let widen = Effect::Widen { id, rows, changed_at: snapshot.changed_at.get(&id).copied() };
        (context.submit)(context.alteration().put(id, entry.clone()).with(widen))
    })
}

/// `own` has the rights of whoever runs the statement.
pub(super) fn alter(
    context: &Context,
    own: &Reader,
    path: &Path,
    name: &str,
    change: ColumnChange,
) -> Result<()> {
    let (id, mut entry) = altered(context, path)?;
    let names = entry.column_names();
    let Some(at) = names.iter().position(|other| other == name) else {
        let error =
            Code::UndefinedColumn.error(format!("{} has no column \"{name}\"", entry.title()));
        return match change {
            ColumnChange::Drop { if_exists: true, .. } => Ok(()),
            _ => Err(error.suggesting(name, names)),
        };
    };
    if !matches!(change, ColumnChange::Default(_) | ColumnChange::NotNull(_)) {
        check_policies(context.catalog(), id, name)?;
        check_free(context, (id, &entry), at, &change)?;
    }
    match change {
        ColumnChange::Rename(new) if names.contains(&new) => Err(duplicate(&new)),
        ColumnChange::Rename(new) => rename(context, (id, entry), at, new),
        ColumnChange::Drop { cascade, .. } => remove(context, (id, entry), at, cascade),
        ColumnChange::Type { column, using } => {
            retype(context, own, (id, entry), at, column, using)
        }
        ColumnChange::Default(default) => set_default(context, (id, entry), at, default),
        ColumnChange::NotNull(not_null) => {
            let is_needed = entry.key().is_some_and(|key| key.contains(&at))
                || entry.columns[at].identity.is_some()
                || entry.event_time().is_some_and(|time| time.column == at);
            if is_needed && !not_null {
                return Err(Code::BadTable.error(format!("column \"{name}\" is in the key, is numbered or has the WATERMARK, so it takes no NULL")));
            }
            entry.columns[at].column.not_null = not_null;
            let counters = counters(&entry, None);
            let change = Change { table: id, entry, moved: &[], disturbs: &|_| false };
            reshape(context, (change, Vec::new()), &counters, Ok)
        }
    }
}

/// Fails if the table itself needs the column at `at` as it is.
fn check_free(
    context: &Context,
    (id, entry): (RelationId, &Entry),
    at: usize,
    change: &ColumnChange,
) -> Result<()> {
    let names = entry.column_names();
    let is_dropped = matches!(change, ColumnChange::Drop { .. });
    let partitions = context.reader.snapshot.table(id)?.rows.partitions();
    let divides =
        |name: &String| partitions.is_some_and(|it| it.scheme.columns().contains(&name.as_str()));
    let is_by_place = entry.connector().is_some_and(|connector| {
        let word = |name| context.catalog().option_word(connector, name);
        let is_delimited = word("format").is_some_and(|it| ["csv", "tsv"].contains(&&*it));
        let is_kafka = word("connector").is_some_and(|it| it == "kafka");
        let is_metadata = connector.metadata.iter().any(|(name, _)| *name == names[at]);
        (word("header").is_some_and(|it| it == "false") || is_kafka && is_delimited) && !is_metadata
    });
    let why = match () {
        _ if is_dropped && is_by_place => {
            "its source has no header, so fields are found by their places"
        }
        _ if divides(&names[at]) => "PARTITION BY uses it",
        _ if is_dropped && names[at..].iter().any(divides) => {
            "it comes before a column that PARTITION BY uses"
        }
        _ if matches!(change, ColumnChange::Rename(_)) => return Ok(()),
        _ if entry.event_time().is_some_and(|time| time.column == at) => "it has the WATERMARK",
        _ if is_dropped && entry.key().is_some_and(|key| key.contains(&at)) => {
            "it is in the primary key"
        }
        _ if is_dropped && names.len() == 1 => "it is the only one",
        _ => return Ok(()),
    };
    Err(Code::HasDependants.error(format!("column \"{}\" cannot be changed, as {why}", names[at])))
}

/// The old and the new place of each numbered column of `entry`, once that at `dropped` has gone.
fn counters(entry: &Entry, dropped: Option<usize>) -> Vec<(usize, usize)> {
    let numbered = (0..entry.columns.len())
        .filter(|at| entry.columns[*at].identity.is_some() && Some(*at) != dropped);
    numbered.map(|at| (at, at - usize::from(dropped.is_some_and(|gone| gone < at)))).collect()
}

/// Has what the table's own definition says of the column `old` follow it.
fn move_own(entry: &mut Entry, old: &str, new: Option<&String>) {
    entry.bindings.move_column(EXCLUDED, old, new.map(String::as_str));
    let table = definition(entry);
    let zone = table.default_zones.remove(old);
    table.default_zones.extend(new.cloned().zip(zone));
    if let Some(connector) = &mut table.connector {
        connector.metadata.retain(|(name, _)| name != old || new.is_some());
        for ((name, _), new) in
            connector.metadata.iter_mut().filter(|(name, _)| name == old).zip(new)
        {
            name.clone_from(new);
        }
    }
}

fn rename(
    context: &Context,
    (id, mut entry): (RelationId, Entry),
    at: usize,
    new: String,
) -> Result<()> {
    let catalog = context.catalog();
    let old = std::mem::replace(&mut entry.columns[at].column.name, new.clone());
    move_own(&mut entry, &old, Some(&new));
    let moved = &[(old, Some(new))];
    let change = Change { table: id, entry: entry.clone(), moved, disturbs: &|_| false };
    let followed = follow(&context.reader, context.alteration(), change)?;
    if let Some((view, _)) = followed.swaps.first() {
        let message =
            format!("{} was planned by an earlier version", catalog.entries[view].title());
        return Err(Code::HasDependants.error(message).with_hint("replace it first"));
    }
    let mut edits =
        Vec::from_iter(followed.entries.into_iter().map(|(id, it)| catalog.relabelling(id, it)));
    edits.extend(moved_access(catalog, id, moved));
    let submit = || (context.submit)(Alteration { edits, ..context.alteration() });
    if entry.connector().is_some() {
        between_reads(context, (id, &entry), submit)
    } else {
        submit()
    }
}

fn remove(
    context: &Context,
    (id, mut entry): (RelationId, Entry),
    at: usize,
    cascade: bool,
) -> Result<()> {
    let catalog = context.catalog();
    let counters = counters(&entry, Some(at));
    let kept = Vec::from_iter((0..entry.columns.len()).filter(|other| *other != at));
    let name = entry.columns.remove(at).column.name;
    let written = entry.bindings.written_name(EXCLUDED, &name).map(String::from);
    let table = definition(&mut entry);
    table.checks.retain(|check| !written.as_ref().is_some_and(|name| check.mentions(name)));
    let places = table.key.iter_mut().chain(table.event_time.as_mut().map(|time| &mut time.column));
    places.for_each(|place| *place -= usize::from(*place > at));
    move_own(&mut entry, &name, None);
    let indexes =
        catalog.indexes_on(id).filter(|(_, index)| index.columns.contains(&name)).map(|(id, _)| id);
    let mut gone = Vec::from_iter(indexes);
    let named = gone.len();
    gone.extend(
        catalog
            .dependants(id)
            .filter(|(_, it)| cascade && it.reads[&id].contains(&name))
            .map(|(id, _)| id),
    );
    let moved = &[(name, None)];
    let edits =
        [drop_all(context, gone, named, cascade)?, moved_access(catalog, id, moved)].concat();
    let change =
        Change { table: id, entry, moved, disturbs: &|used| used.iter().any(|place| *place >= at) };
    reshape(context, (change, edits), &counters, |rows| {
        Ok(rows.iter().map(|it| it.project(&kept)).collect())
    })
}

fn retype(
    context: &Context,
    own: &Reader,
    (id, mut entry): (RelationId, Entry),
    at: usize,
    mut column: Column,
    using: Option<Expression>,
) -> Result<()> {
    let (reader, old) = (&context.reader, entry.clone());
    column.data_type = resolved_type(&column.data_type, reader)?;
    column.not_null = old.columns[at].column.not_null;
    let from = &old.columns[at].column.data_type;
    if using.is_none()
        && (!can_assign(from, &column.data_type)
            || *from == DataType::Utf8 && column.data_type != *from)
    {
        let message = format!(
            "column \"{}\" is not cast to {} unasked",
            column.name,
            types::name(&column.data_type)
        );
        return Err(Code::TypeMismatch.error(message).with_hint("add USING with a CAST"));
    } else if old.columns[at].identity.is_some() && !column.data_type.is_integer() {
        return Err(column.blame(Code::BadTable.error("a numbered column must be an integer")));
    }
    let is_disturbing = using.is_some() || column != old.columns[at].column;
    entry.columns[at].column = column.clone();
    let columns = entry.plain_columns();
    entry.bindings.retype(EXCLUDED, &columns);
    defaults(reader, &entry.columns, at, 1).map_err(|error| error.at("its DEFAULT"))?;
    let select = using.map(|using| using.over(&old.name.name));
    let values = |batch: &ChangeBatch| -> Result<ArrayRef> {
        let mut given = batch.columns()[at].clone();
        if let Some(select) = &select {
            let once = ChangeBatch::each_once(batch.columns().to_vec(), batch.len());
            let rows = Rows::new(old.schema(), vec![once.rows(&old.schema())?]);
            let reader = Reader { excluded: Some(&rows), written_alone: Some(id), ..*own };
            let query = reader.plan(select)?;
            if !query.is_direct() && !query.scan_list().is_empty() {
                return Err(Code::Unsupported.error("a subquery in USING is not supported"));
            } else if !can_cast(query.schema.field(0).data_type(), &column.data_type) {
                return Err(column.blame(
                    Code::TypeMismatch.error("the value of USING cannot be cast to its new type"),
                ));
            }
            let results = reader.run(&query, None)?;
            let parts = Vec::from_iter(results.batches().iter().map(|it| it.column(0).as_ref()));
            given =
                if parts.is_empty() { new_empty_array(&column.data_type) } else { concat(&parts)? };
        }
        let cast = cast_in(&given, &column.data_type, reader.running.zone);
        Ok(column.rounded(cast.map_err(|error| column.blame(error))?))
    };
    // What is wrong for every row is found although the table has none.
    values(&ChangeBatch::inserts(&RecordBatch::new_empty(old.schema())))?;
    let converted = |batch: &ChangeBatch| {
        let mut columns = batch.columns().to_vec();
        columns[at] = values(batch).map_err(|error| with_row(&old, batch, &values, error))?;
        Ok(reader.shared.environment.memory.keep(batch.with_columns(columns)))
    };
    let counters = counters(&entry, None);
    let change = Change {
        table: id,
        entry,
        moved: &[],
        disturbs: &|used| is_disturbing && used.contains(&at),
    };
    reshape(context, (change, Vec::new()), &counters, |rows| {
        rows.iter().filter(|it| !it.is_empty()).map(converted).collect()
    })
}

/// The error of the first of `rows` for which `values` fails, with that row. They have failed together with `error`.
fn with_row(
    table: &Entry,
    rows: &ChangeBatch,
    values: &dyn Fn(&ChangeBatch) -> Result<ArrayRef>,
    error: Error,
) -> Error {
    if is_from_outside(&error) {
        return error;
    } else if rows.len() == 1 {
        return error.unplaced().at(row_title(table, rows, 0));
    }
    let half = rows.len() / 2;
    let halves = [rows.slice(0, half), rows.slice(half, rows.len() - half)];
    halves
        .iter()
        .find_map(|part| Some(with_row(table, part, values, values(part).err()?)))
        .unwrap_or(error)
}

fn set_default(
    context: &Context,
    (id, mut entry): (RelationId, Entry),
    at: usize,
    default: Option<Expression>,
) -> Result<()> {
    if entry.connector().is_some() && default.is_some() {
        return Err(Code::Unsupported.error("a table with a connector takes no DEFAULT"));
    } else if entry.columns[at].identity.is_some() {
        return Err(entry.columns[at]
            .column
            .blame(Code::Unsupported.error("a numbered column keeps its DEFAULT")));
    }
    entry.columns[at].default = default;
    defaults(&context.reader, &entry.columns, at, 1)?;
    let (name, zone) =
        (entry.columns[at].column.name.clone(), default_zone(&context.reader, &entry.columns[at]));
    let zones = &mut definition(&mut entry).default_zones;
    zones.remove(&name);
    zones.extend(zone);
    (context.submit)(Alteration {
        edits: vec![context.catalog().relabelling(id, entry)],
        ..context.alteration()
    })
}

pub(super) fn drop_constraint(
    context: &Context,
    path: &Path,
    name: &str,
    if_exists: bool,
) -> Result<()> {
    let catalog = context.catalog();
    let (id, mut entry) = altered(context, path)?;
    let mut unique = catalog.indexes_on(id).filter(|(_, index)| index.is_unique).map(|(id, _)| id);
    let edit = if let Some(at) = entry.check_names().iter().position(|other| other == name) {
        definition(&mut entry).checks.remove(at);
        catalog.relabelling(id, entry)
    } else if let Some(index) = unique.find(|id| catalog.entries[id].name.name == name) {
        Edit::Unname(index)
    } else if entry.key().is_some() && entry.key_name() == name {
        return Err(Code::Unsupported
            .error("dropping a PRIMARY KEY is not supported")
            .with_hint("use CREATE OR REPLACE TABLE"));
    } else if if_exists {
        return Ok(());
    } else {
        return Err(
            Code::UndefinedObject.error(format!("{} has no constraint \"{name}\"", entry.title()))
        );
    };
    (context.submit)(Alteration { edits: vec![edit], ..context.alteration() })
}
