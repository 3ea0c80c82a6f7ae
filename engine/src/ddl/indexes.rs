//! `CREATE INDEX`. It adds a definition, and waits until the coordinator has filled the index.

use viewmill_catalog::{Body, Entry, IndexDefinition};
use viewmill_change::{Code, Result};
use viewmill_sql::{CreateIndex, Kind, Name};

use super::Context;
use crate::commands::Inspection;
use crate::query::Reader;

/// As in PostgreSQL.
const MAX_COLUMNS: usize = 32;

pub(super) fn create(context: &Context, create: CreateIndex) -> Result<()> {
    let CreateIndex { name, if_not_exists, relation, columns } = create;
    let catalog = context.catalog();
    let id = context.find(&relation)?;
    let entry = catalog.get(id)?;
    check_indexable(entry)?;
    if let Some(owner) = catalog.owner(id) {
        let message = format!("{} belongs to {}", entry.title(), catalog.entries[&owner].title());
        return Err(Code::WrongKind.error(message));
    }
    let known = entry.column_names();
    if let Some(unknown) = columns.iter().find(|column| !known.contains(column)) {
        let message = format!("{} has no column \"{unknown}\"", entry.title());
        return Err(Code::UndefinedColumn.error(message).suggesting(unknown, &known));
    } else if columns.len() > MAX_COLUMNS {
        return Err(Code::Limit.error(format!("an index has at most {MAX_COLUMNS} columns")));
    }
    let named = |name: String| Name { name, ..entry.name.clone() };
    let name = name.map(named).unwrap_or_else(|| {
        let usual = format!("{}_{}_idx", entry.name.name, columns.join("_"));
        let numbered = (1..).map(|number| format!("{usual}{number}"));
        let mut names = [usual.clone()].into_iter().chain(numbered).map(named);
        names.find(|name| !catalog.names.contains_key(name)).expect("there is no end to them")
    });
    if catalog.taken(&name, Kind::Index, if_not_exists)?.is_some() {
        return Ok(());
    }
    let mut distinct = Vec::new();
    for column in columns {
        if !distinct.contains(&column) {
            distinct.push(column);
        }
    }
    let reads = [(id, distinct.clone())].into();
    let body = Body::Index(IndexDefinition { relation: id, columns: distinct });
    let index = Entry { reads, ..Entry::new(name, context.sql, body) };
    let id = context.new_id();
    (context.submit)(context.alteration().put(id, index))?;
    let Reader { shared, running, .. } = context.reader;
    shared.coordinator.inspect(&|| running.check(), |reply| Inspection::Filled(id, reply))
}

fn check_indexable(entry: &Entry) -> Result<()> {
    let why = match &entry.body {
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
