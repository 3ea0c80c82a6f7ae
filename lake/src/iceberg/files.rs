//! Which of an Iceberg snapshot's deletes apply to which of its data files.
//!
//! Position deletes apply to the files of their own commit and of earlier ones, and equality deletes
//! only to earlier ones. Both keep to their partition, unless equality deletes have none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use viewmill_change::{Column, Result, types};

use super::manifests::{Content, Entry, Partition};
use super::metadata::Table;
use super::refused;
use super::types::{Mapped, field};
use crate::Object;
use crate::deletes::{Deletes, Equalities, Positions};
use crate::projection::Wanted;

/// The data files, each with its deletes.
pub(super) fn with_deletes(
    entries: &[Arc<Entry>],
    table: &Table,
    mapping: Option<&[Mapped]>,
) -> Result<Vec<Arc<Object>>> {
    let mut by_name = HashMap::<&str, Vec<&Entry>>::new();
    let mut by_partition = HashMap::<&Option<Partition>, Vec<&Entry>>::new();
    let mut by_columns = HashMap::<&Option<Partition>, BTreeMap<&[i32], Vec<_>>>::new();
    for entry in entries {
        match &entry.content {
            Content::Data => {}
            Content::Vector(_, name) => by_name.entry(name).or_default().push(entry),
            Content::Positions(Some((first, last))) if first == last => {
                by_name.entry(first).or_default().push(entry)
            }
            Content::Positions(_) => by_partition.entry(&entry.partition).or_default().push(entry),
            Content::Equalities(numbers) => {
                let files =
                    by_columns.entry(&entry.partition).or_default().entry(numbers).or_default();
                files.push((entry.sequence, entry.object.clone()));
            }
        }
    }
    let mut equalities = HashMap::<&Option<Partition>, Vec<Arc<Equalities>>>::new();
    for (partition, groups) in by_columns {
        for (numbers, files) in groups {
            let columns = numbers.iter().map(|number| compared(*number, table, mapping));
            let columns =
                columns.collect::<Result<_>>().map_err(|error| files[0].1.blame(error))?;
            equalities.entry(partition).or_default().push(Arc::new(Equalities { columns, files }));
        }
    }
    let mut objects = Vec::new();
    for data in entries.iter().filter(|entry| matches!(entry.content, Content::Data)) {
        let candidates =
            by_name.get(&*data.written).into_iter().chain(by_partition.get(&data.partition));
        let global = data.partition.as_ref().and(equalities.get(&None));
        let groups = equalities.get(&data.partition).into_iter().chain(global).flatten();
        let is_later = |group: &&Arc<Equalities>| {
            group.files.iter().any(|(sequence, _)| *sequence > data.sequence)
        };
        let deletes = Deletes {
            positions: candidates.flatten().filter_map(|entry| positions(entry, data)).collect(),
            equalities: groups.filter(is_later).cloned().collect(),
            sequence: data.sequence,
        };
        objects.push(match deletes.version() {
            version if version.is_empty() => data.object.clone(),
            version => Arc::new(Object { version, deletes, ..Object::clone(&data.object) }),
        });
    }
    Ok(objects)
}

fn positions(deletes: &Entry, data: &Entry) -> Option<Positions> {
    match &deletes.content {
        _ if deletes.sequence < data.sequence => None,
        Content::Vector(range, _) => {
            Some(Positions::Vector(deletes.object.place.clone(), range.clone()))
        }
        Content::Positions(Some((first, last))) if !(first..=last).contains(&&data.written) => None,
        _ => Some(Positions::File(deletes.object.clone(), data.written.clone())),
    }
}

/// The column with this number, as the latest schema that has it gives it. It may have been dropped.
fn compared(number: i32, table: &Table, mapping: Option<&[Mapped]>) -> Result<Wanted> {
    let found = table.schemas.iter().rev().find_map(|it| Some((it, it.column(number)?)));
    let (schema, own) =
        found.ok_or_else(|| refused("equality deletes by a field inside a struct are"))?;
    let (field, id) = field(own, mapping)?;
    let mut wanted =
        Wanted::new(Column::new(field.name(), types::of_foreign(field.data_type())), Some(id));
    if schema.number != table.schema().number {
        // Another column may have its name by now, and a value in the listing.
        wanted.column.name = format!("{} (dropped)", field.name());
        wanted.listed_name = wanted.column.name.clone();
    }
    Ok(wanted)
}
