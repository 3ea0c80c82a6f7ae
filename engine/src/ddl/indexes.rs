//! `CREATE INDEX`. It adds a definition, and waits until the coordinator has filled the index.

use viewmill_catalog::{Body, Entry, IndexDefinition};
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{CreateIndex, Kind, Name, Unique};

use super::Context;
use crate::commands::{Inspection, stale};
use crate::query::Reader;
use crate::query::constraints::duplicate;

/// As in PostgreSQL.
const MAX_COLUMNS: usize = 32;

pub(super) fn create(context: &Context, create: CreateIndex) -> Result<()> {
    let CreateIndex { name, if_not_exists, relation, columns, is_unique, is_constraint } = create;
    let (catalog, reader) = (context.catalog(), &context.reader);
    let id = context.find(&relation)?;
    let entry = catalog.get(id)?;
    if let Some(owner) = catalog.owner(id) {
        let message = format!("{} belongs to {}", entry.title(), catalog.entries[&owner].title());
        return Err(Code::WrongKind.error(message));
    }
    if catalog.has_renamed_column(id) {
        let message = format!("this transaction has renamed a column of {}", entry.title());
        return Err(Code::InTransaction.error(message).with_hint("COMMIT first"));
    }
    let described = Unique { name, columns };
    let index = index_entry(context, (id, entry), &described, (is_unique, is_constraint), &[])?;
    if catalog.taken(&index.name, Kind::Index, if_not_exists)?.is_some() {
        return Ok(());
    }
    let watch = || reader.running.check();
    // No write may come between the look at the rows and the index.
    let turn = is_unique.then(|| reader.shared.turns.take(vec![id], &watch)).transpose()?;
    if is_unique {
        if reader.shared.published.latest().changed_at.get(&id)
            != reader.snapshot.changed_at.get(&id)
        {
            return Err(stale());
        }
        let reader = Reader { pin: None, ..*reader };
        duplicate(
            &index,
            &reader.run(&*reader.plan(&described.repeated_in(&relation))?, None)?,
            true,
        )?;
    }
    let id = context.new_id();
    (context.submit)(context.alteration().put(id, index))?;
    drop(turn);
    wait_until_filled(context, id)
}

pub(super) fn wait_until_filled(context: &Context, id: RelationId) -> Result<()> {
    let Reader { shared, running, .. } = context.reader;
    shared.coordinator.inspect(&|| running.check(), |reply| Inspection::Filled(id, reply))
}

/// The index that is `described`. If that has no name, it gets one that none of the `siblings` has.
pub(super) fn index_entry(
    context: &Context,
    (id, entry): (RelationId, &Entry),
    described: &Unique,
    (is_unique, is_constraint): (bool, bool),
    siblings: &[Name],
) -> Result<Entry> {
    let Unique { name, columns } = described;
    check_indexable(entry)?;
    if is_unique && entry.table().is_none_or(|table| table.connector.is_some()) {
        let message = format!(
            "UNIQUE cannot be enforced on {}, which statements do not write",
            entry.title()
        );
        return Err(Code::Unsupported.error(message));
    }
    let known = entry.column_names();
    if let Some(unknown) = columns.iter().find(|column| !known.contains(column)) {
        let message = format!("{} has no column \"{unknown}\"", entry.title());
        return Err(Code::UndefinedColumn.error(message).suggesting(unknown, &known));
    } else if columns.len() > MAX_COLUMNS {
        return Err(Code::Limit.error(format!("an index has at most {MAX_COLUMNS} columns")));
    }
    let named = |name: String| Name { name, ..entry.name.clone() };
    let name = name.clone().map(named).unwrap_or_else(|| {
        let ending = if is_unique { "key" } else { "idx" };
        let usual = format!("{}_{}_{ending}", entry.name.name, columns.join("_"));
        let numbered = (1..).map(|number| format!("{usual}{number}"));
        let mut names = [usual.clone()].into_iter().chain(numbered).map(named);
        let is_free =
            |name: &Name| !context.catalog().names.contains_key(name) && !siblings.contains(name);
        names.find(is_free).expect("there is no end to them")
    });
    let mut distinct = Vec::new();
    for column in columns {
        if !distinct.contains(column) {
            distinct.push(column.clone());
        }
    }
    let reads = [(id, distinct.clone())].into();
    let body =
        Body::Index(IndexDefinition { relation: id, columns: distinct, is_unique, is_constraint });
    Ok(Entry { reads, ..Entry::new(name, context.sql, body) })
}

fn check_indexable(entry: &Entry) -> Result<()> {
    let why = match &entry.body {
        _ if entry.forgets() => "has retain = INTERVAL",
        Body::Materialized(_) => return Ok(()),
        Body::Table(table) if table.retains => return Ok(()),
        Body::Table(_) => "has retain = false",
        Body::Lake(_) => "is external",
        _ => "keeps no rows",
    };
    Err(Code::WrongKind
        .error(format!("{} {why}, so it cannot have an index", entry.title()))
        .with_hint("index a materialized view over it"))
}
