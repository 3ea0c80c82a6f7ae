//! Holds a live table against the database's catalog. Much that changes a table's rows is not in the
//! stream: a rewrite by `ALTER COLUMN`, a partition that is attached, detached or truncated, a drop.

use viewmill_change::Result;
use viewmill_postgres::{Client, Description, Publication, Watch};

use super::decoder::altered;
use super::plan::{Origin, Plan};

pub(super) enum Finding {
    /// Its rows are right. The origin may have newer details.
    Unharmed(Origin),
    /// Its columns are still right, but for this reason its rows must be read again.
    Outdated(&'static str),
}

/// An error other than the connection's stops the table.
pub(super) fn inspect(
    plan: &Plan,
    table: Option<&Description>,
    publication: &Publication,
    client: &Client,
    watch: Watch,
) -> Result<Finding> {
    let Plan { definition, origin: before } = plan;
    let name = &definition.name;
    let table = table.ok_or_else(|| {
        altered(format!("{name} has been dropped or renamed")).with_hint(
            "make it again there, or follow it with ALTER TABLE ... SET OPTIONS (table = 'schema.name')",
        )
    })?;
    if table.oid != before.oid {
        return Err(altered(format!("{name} is now another table")));
    }
    table.check_followable(name)?;
    publication.check_table(name, table, false, &client.settings)?;
    let mut attributes = Vec::new();
    for source in &before.columns {
        let Some(source) = source else {
            attributes.push(None);
            continue;
        };
        let column = &source.name;
        match table.attributes.iter().find(|attribute| attribute.number == source.number) {
            None => return Err(altered(format!("column \"{column}\" has been dropped"))),
            Some(now) if now.name != *column => {
                return Err(altered(format!("column \"{column}\" is now \"{}\"", now.name)));
            }
            Some(now) if !source.has_type(now.type_oid, now.type_modifier) => {
                return Err(altered(format!("column \"{column}\" is now {}", now.type_name)));
            }
            found => attributes.push(found),
        }
    }
    let now = Plan::of(definition, table, &attributes)?.origin;
    let mut columns = now.columns.iter().flatten().zip(before.columns.iter().flatten());
    let reason = if now.membership != before.membership {
        "its publication has changed"
    } else if now.primary_key != before.primary_key {
        "its primary key has been replaced"
    } else if now.computed != before.computed {
        "a generated column has changed"
    } else if columns.any(|(now, before)| now.spelling != before.spelling) {
        "an enum or a composite type of its columns has changed"
    } else if now.is_partitioned && has_other_partitions(before, &now, table, client, watch)? {
        "a partition has been attached, detached, truncated or rewritten"
    } else if !now.is_partitioned && now.leaves != before.leaves && now.columns != before.columns {
        // A new file alone is from TRUNCATE, which the stream has, or from VACUUM FULL or CLUSTER.
        "a column may have been rewritten"
    } else {
        return Ok(Finding::Unharmed(now));
    };
    Ok(Finding::Outdated(reason))
}

/// Whether rows may have come or gone with a partition, of which the stream says nothing.
fn has_other_partitions(
    before: &Origin,
    now: &Origin,
    table: &Description,
    client: &Client,
    watch: Watch,
) -> Result<bool> {
    // The transaction that makes a partition can truncate it and leave no trace.
    let is_there = |(oid, xid): &(u32, u32)| {
        now.leaves.iter().any(|leaf| leaf.oid == *oid && leaf.attached != *xid)
    };
    if !before.leaves.iter().all(|leaf| now.leaves.contains(leaf))
        || !before.strays.iter().all(is_there)
    {
        return Ok(true);
    }
    for leaf in
        table.leaves.iter().filter(|leaf| before.leaves.iter().all(|old| old.oid != leaf.oid))
    {
        let has_sent = before.strays.iter().any(|(oid, _)| *oid == leaf.oid);
        // It may have had rows before a partition above it became one.
        let is_in_new_branch =
            leaf.branch != 0 && before.leaves.iter().all(|old| old.branch != leaf.branch);
        let was_born_in_table = leaf.was_born_attached() && !is_in_new_branch;
        // A table's first file has its own number.
        if leaf.file != leaf.oid
            || has_sent && !was_born_in_table
            || leaf.may_have_brought_rows(was_born_in_table, client, watch)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
