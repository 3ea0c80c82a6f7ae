//! `information_schema.indexes`. Only `admin` has rows in it, as sizes tell of hidden rows.

use viewmill_catalog::Entry;
use viewmill_change::{Result, StateSize};
use viewmill_sql::Rows;

use super::Lister;
use crate::commands::{IndexFacts, Inspection};
use crate::listing::Listing;

struct Item<'a> {
    /// None if joins have called for it.
    declared: Option<&'a Entry>,
    relation: &'a Entry,
    columns: Vec<String>,
    /// None while the workers do not hold it, as in safe mode.
    facts: Option<&'a IndexFacts>,
}

pub(super) fn list(lister: &Lister) -> Result<Rows> {
    let catalog = lister.reader.catalog();
    let is_admin = lister.reader.user.is_admin();
    let held = if is_admin { lister.inspect(Inspection::Indexes)? } else { Vec::new() };
    let mut items = Vec::new();
    for (id, entry) in lister.entries(|_| is_admin) {
        let Some(index) = entry.index() else { continue };
        items.push(Item {
            declared: Some(entry),
            relation: catalog.get(index.relation)?,
            columns: index.columns.clone(),
            facts: held.iter().find(|facts| facts.declared.contains(&id)),
        });
    }
    for facts in held.iter().filter(|it| it.declared.is_empty() && catalog.is_named(it.relation)) {
        let relation = catalog.get(facts.relation)?;
        let names = relation.column_names();
        let places = relation.layout(&names)?;
        let name = |place| Some(names[places.iter().position(|other| other == place)?].clone());
        let columns = facts.places.iter().filter_map(name).collect();
        items.push(Item { declared: None, relation, columns, facts: Some(facts) });
    }
    let size = |item: &Item| item.facts.map_or(StateSize::default(), |facts| facts.size);
    let readers = |item: &Item| {
        let ids = item.facts.iter().flat_map(|facts| &facts.readers);
        let named = ids.filter(|id| catalog.is_named(**id));
        Vec::from_iter(named.map(|id| catalog.entries[id].name.to_string())).join(", ")
    };
    Ok(Listing::of(items)
        .maybe("name", |item| item.declared.map(|entry| entry.name.to_string()))
        .text("relation", |item| item.relation.name.clone())
        .text("columns", |item| item.columns.join(", "))
        .flag("is_automatic", |item| Some(item.declared.is_none()))
        .number("memory_bytes", |item| Some(size(item).bytes as i64))
        .number("disk_bytes", |item| Some(size(item).disk_bytes as i64))
        .text("used_by", readers)
        .rows())
}
