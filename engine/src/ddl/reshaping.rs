//! Gives a table other columns and rows, under the views and sinks that it has. Writes to it wait
//! meanwhile, and all else goes on.

use viewmill_catalog::access::{Change as AccessChange, Target};
use viewmill_catalog::{Catalog, Edit, Entry};
use viewmill_change::{ChangeBatch, Code, KeyTable, RelationId, Result, as_key, text};
use viewmill_store::Table;

use super::dependants::{Change, follow};
use super::lakes::load_lakes;
use super::{Context, databases};
use crate::commands::{Alteration, Effect, Reshaped};
use crate::numbers;
use crate::query::constraints::check_rows;
use crate::snapshot::Request;
use crate::sources::recipe;

/// Has `submit` give table `id` its new `entry` between two reads of its source, which then goes on from
/// the same place with that.
pub(super) fn between_reads(
    context: &Context,
    (id, entry): (RelationId, &Entry),
    submit: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let reader = &context.reader;
    let watch = || reader.running.check();
    let feed = reader.snapshot.feed(id);
    if let Some(connection) = feed.and_then(|feed| feed.database()) {
        return databases::alter(context, connection, (id, entry), submit);
    }
    let _turn = reader.shared.turns.take(vec![id], &watch)?;
    let Some(feed) = feed else { return submit() };
    let mut source = feed.source(&watch)?;
    let successor = recipe(reader.shared, id, entry, context.catalog(), &watch)?.successor(feed)?;
    submit()?;
    *source = successor;
    Ok(())
}

/// `rows` makes the new rows from the old, and `counters` has the old and the new place of each counter that
/// goes on. The `edits` drop what goes with the change.
pub(super) fn reshape(
    context: &Context,
    (change, edits): (Change, Vec<Edit>),
    counters: &[(usize, usize)],
    rows: impl FnOnce(Vec<ChangeBatch>) -> Result<Vec<ChangeBatch>>,
) -> Result<()> {
    let (reader, id, entry) = (&context.reader, change.table, change.entry.clone());
    let watch = || reader.running.check();
    reader.shared.environment.check_full_mode()?;
    let unique = unique_keys(&context.catalog().edited(&edits)?, id, &entry);
    let mut alteration = Alteration { edits, retyped: vec![id], ..context.alteration() };
    alteration = follow(reader, alteration, change)?;
    let built =
        alteration.entries.iter().filter(|(id, _)| alteration.swaps.iter().any(|it| it.0 == *id));
    load_lakes(reader, built.filter_map(|(_, entry)| entry.materialized()))?;
    between_reads(context, (id, &entry), || {
        let all = Vec::from_iter(0..reader.snapshot.table(id)?.rows.width());
        let (snapshot, old) = reader.shared.read_latest(Request::whole(id, all), &watch)?;
        let rows = rows(old)?;
        check_values(context, &entry, &rows, &unique?)?;
        let key = entry.key().unwrap_or_default();
        let mut table = Table::reshaped(
            &snapshot.table(id)?.rows,
            &entry.plain_columns(),
            &key,
            entry.stored_table()?.envelope,
        )?;
        for batch in rows {
            watch().and_then(|()| reader.shared.check_memory())?;
            table.apply(batch)?;
        }
        let marks = match reader.snapshot.feed(id) {
            _ if entry.connector().is_none() => {
                Some(numbers::moved(reader.shared, id, counters, &watch)?)
            }
            Some(feed) if feed.database().is_some() => {
                Some(databases::marks_for(context, (id, &entry))?)
            }
            _ => None,
        };
        let changed_at = snapshot.changed_at.get(&id).copied();
        let reshaped = Reshaped { id, rows: Some(table), changed_at, marks };
        (context.submit)(alteration.with(Effect::Reshape(reshaped.into())))?;
        numbers::forget(reader.shared, id);
        Ok(())
    })
}

/// The places in `entry` of its primary key, and of each unique index that `catalog` has on it.
fn unique_keys(catalog: &Catalog, id: RelationId, entry: &Entry) -> Result<Vec<Vec<usize>>> {
    let indexes = catalog.indexes_on(id).filter(|(_, index)| index.is_unique);
    indexes.map(|(_, index)| entry.layout(&index.columns)).chain(entry.key().map(Ok)).collect()
}

/// Fails, naming a row, if `rows` break a rule of the table.
fn check_values(
    context: &Context,
    entry: &Entry,
    rows: &[ChangeBatch],
    unique: &[Vec<usize>],
) -> Result<()> {
    let columns = entry.plain_columns();
    for batch in rows {
        for (column, values) in columns.iter().zip(batch.columns()) {
            if let Some((row, error)) = column.violations(values).into_iter().next() {
                return Err(error.at(row_title(entry, batch, row)));
            }
        }
    }
    if !entry.stored_table()?.checks.is_empty() {
        let once =
            rows.iter().map(|batch| ChangeBatch::each_once(batch.columns().to_vec(), batch.len()));
        check_rows(&context.reader, entry, &Vec::from_iter(once))?;
    }
    for key in unique {
        let names = Vec::from_iter(key.iter().map(|at| &columns[*at].name));
        let mut seen =
            KeyTable::new(&Vec::from_iter(key.iter().map(|at| columns[*at].data_type.clone())))?;
        let mut counts = Vec::new();
        for batch in rows.iter().map(|batch| batch.project(key)) {
            let slots =
                seen.insert(&Vec::from_iter(batch.columns().iter().map(as_key)), batch.len());
            counts.resize(seen.len(), 0);
            for (row, (slot, diff)) in slots.into_iter().zip(batch.diffs()).enumerate() {
                counts[slot as usize] += diff;
                if counts[slot as usize] > 1 && batch.columns().iter().all(|it| it.is_valid(row)) {
                    let values = text::describe(&names, batch.columns(), row);
                    return Err(Code::DuplicateKey
                        .error(format!("several rows would have the key {values}")));
                }
            }
        }
    }
    Ok(())
}

/// Tells a row of the table by its key, or with none by all its values.
pub(super) fn row_title(entry: &Entry, rows: &ChangeBatch, row: usize) -> String {
    let key = entry.key().unwrap_or_else(|| Vec::from_iter(0..entry.columns.len()));
    let names = Vec::from_iter(key.iter().map(|at| &entry.columns[*at].column.name));
    format!("the row {}", text::describe(&names, rows.project(&key).columns(), row))
}

/// Fails if a policy may name the table's `column`. Policies are kept as they were written.
pub(super) fn check_policies(catalog: &Catalog, table: RelationId, column: &str) -> Result<()> {
    let word = column.to_lowercase();
    for ((id, _, name), policy) in &catalog.access.policies {
        let text = policy.sql.to_lowercase().replace("\"\"", "\"");
        let is_letter = |it: char| it.is_alphanumeric() || it == '_';
        let is_whole = |at: usize| {
            !text[..at].ends_with(is_letter) && !text[at + word.len()..].starts_with(is_letter)
        };
        let is_about = *id == table || policy.bindings.written_name(table, column).is_some();
        if is_about && text.match_indices(&word).any(|(at, _)| is_whole(at)) {
            let message = format!(
                "column \"{column}\" cannot be changed, as policy \"{name}\" on {} uses it",
                catalog.entries[id].title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("drop the policy, and make it again afterwards"));
        }
    }
    Ok(())
}

/// The edits that have the grants and comments on a table's columns follow those that are `moved`.
pub(super) fn moved_access(
    catalog: &Catalog,
    table: RelationId,
    moved: &[(String, Option<String>)],
) -> Vec<Edit> {
    let target = Target::Relation(table);
    let mut changes = Vec::new();
    for (user, grants) in catalog.access.grants_on(target.clone()) {
        let mut own = grants.clone();
        for (old, new) in moved {
            let taken =
                Vec::from_iter(own.extract_if(.., |(_, column)| column.as_ref() == Some(old)));
            own.extend(
                taken.into_iter().filter(|_| new.is_some()).map(|(it, _)| (it, new.clone())),
            );
        }
        changes.extend((own != *grants).then(|| AccessChange::Grants(target.clone(), user, own)));
    }
    for (old, new) in moved {
        let subject = (target.clone(), Some(old.clone()));
        if let Some(text) = catalog.access.comments.get(&subject) {
            changes.push(AccessChange::Comment(subject, None));
            changes.extend(
                new.is_some().then(|| {
                    AccessChange::Comment((target.clone(), new.clone()), Some(text.clone()))
                }),
            );
        }
    }
    catalog.access_edits(changes)
}
