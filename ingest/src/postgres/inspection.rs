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
            Some(now)
                if (now.type_oid, now.type_modifier) != (source.type_oid, source.type_modifier) =>
            {
                return Err(altered(format!("column \"{column}\" is now {}", now.type_name)));
            }
            found => attributes.push(found),
        }
    }
    let now = Plan::of(definition, table, &attributes)?.origin;
    if now.membership != before.membership {
        return Ok(Finding::Outdated("its publication has changed"));
    } else if now.computed != before.computed {
        return Ok(Finding::Outdated("a generated column has changed"));
    } else if before.leaves.iter().all(|leaf| now.leaves.contains(leaf)) {
        for leaf in &table.leaves {
            let is_new = before.leaves.iter().all(|old| old.oid != leaf.oid);
            if is_new && leaf.may_have_brought_rows(client, watch)? {
                return Ok(Finding::Outdated("a partition with rows has been attached"));
            }
        }
    } else if now.is_partitioned {
        return Ok(Finding::Outdated("a partition has been detached, truncated or rewritten"));
    } else if now.columns != before.columns {
        // A new file alone is from TRUNCATE, which the stream has, or from VACUUM FULL or CLUSTER.
        return Ok(Finding::Outdated("a column may have been rewritten"));
    }
    Ok(Finding::Unharmed(now))
}
