//! The publication, which says whose changes the stream has. Only one that was made here is changed.

use viewmill_change::{Code, Result};

use crate::Watch;
use crate::client::{Client, Parameter};
use crate::description::Description;
use crate::names::{TableName, quoted, shown};
use crate::settings::Settings;

#[derive(Clone)]
pub struct Publication {
    pub name: String,
    pub is_own: bool,
}

impl Publication {
    pub fn of(settings: &Settings, is_durable: bool) -> Self {
        let name = settings.publication.clone();
        Self { is_own: name.is_none(), name: name.unwrap_or(settings.own_name(is_durable)) }
    }

    /// Says whether it exists, and fails if it leaves out a kind of change.
    pub fn exists(&self, client: &Client, watch: Watch) -> Result<bool> {
        let sql = "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate
                   FROM pg_publication WHERE pubname = $1";
        let rows = client.query(sql, &[Parameter::Text(&self.name)], watch)?;
        if rows.iter().all(|row| row.get(0)) {
            return Ok(!rows.is_empty());
        }
        let name = shown(&self.name);
        Err(Code::WrongState.error(format!("publication {name} leaves out some changes")).with_hint(
            format!(
                "in PostgreSQL, run ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate')"
            ),
        ))
    }

    /// Says whether it exists, and fails if it does not and cannot be made.
    pub fn check(&self, client: &Client, watch: Watch) -> Result<bool> {
        if self.exists(client, watch)? {
            return Ok(true);
        } else if !self.is_own {
            let name = shown(&self.name);
            return Err(Code::UndefinedObject
                .error(format!("PostgreSQL has no publication {name}"))
                .with_hint(format!("there, run CREATE PUBLICATION {name} FOR TABLE ...")));
        }
        let sql = "SELECT has_database_privilege(current_database(), 'CREATE')";
        if client.one(sql, &[], watch)?.get(0) {
            return Ok(false);
        }
        let role = client.settings.role();
        Err(Code::Forbidden.error(format!("the role {role} may not make a publication")).with_hint(
            format!(
                "in PostgreSQL, run GRANT CREATE ON DATABASE {} TO {role}, or make one there and name it in the connection's publication option",
                shown(&client.settings.database)
            ),
        ))
    }

    /// Makes it, with no tables, unless it exists.
    pub fn provide(&self, client: &Client, watch: Watch) -> Result<()> {
        if self.check(client, watch)? {
            return Ok(());
        }
        let name = quoted(&self.name);
        let mut options = String::from("publish_via_partition_root = true");
        if client.version >= 18 {
            // It would refuse to update a table whose replica identity has a column that is left out.
            options += ", publish_generated_columns = stored";
        }
        let sql = format!("CREATE PUBLICATION {name} WITH ({options})");
        client.run(&sql, watch)
    }

    /// Fails unless it has all of the table's changes, or with `may_add` can be made to.
    pub fn check_table(
        &self,
        name: &TableName,
        table: &Description,
        may_add: bool,
        settings: &Settings,
    ) -> Result<()> {
        let publication = shown(&self.name);
        if table.is_filtered {
            return Err(Code::Unsupported
                .error(format!(
                    "publication {publication} has a row filter or a column list for {name}"
                ))
                .with_hint("publish the whole table, and declare only the columns that you need"));
        } else if table.membership.is_some() || self.is_own && may_add && table.is_owned {
            return Ok(());
        } else if self.is_own && may_add {
            let role = settings.role();
            return Err(Code::Forbidden
                .error(format!("the role {role} does not own {name}, so it cannot publish it"))
                .with_hint(format!(
                    "in PostgreSQL, grant the owner's role to {role}, or have the owner make a publication and name that in the connection's publication option"
                )));
        }
        let error = Code::WrongState
            .error(format!("publication {publication} does not have {name} under that name"));
        Err(error.with_hint(if self.is_own {
            "a partition cannot be read over the same connection as the table that it is part of".into()
        } else if table.is_partitioned() {
            format!(
                "in PostgreSQL, add the table to it, and run ALTER PUBLICATION {publication} SET (publish_via_partition_root = true)"
            )
        } else {
            format!("in PostgreSQL, run ALTER PUBLICATION {publication} ADD TABLE {name}")
        }))
    }

    /// The tables that have been added to it, if it is our own.
    fn members(&self, client: &Client, watch: Watch) -> Result<Vec<(u32, TableName)>> {
        let sql = "SELECT c.oid, n.nspname::text, c.relname::text
                   FROM pg_publication p
                   JOIN pg_publication_rel r ON r.prpubid = p.oid
                   JOIN pg_class c ON c.oid = r.prrelid
                   JOIN pg_namespace n ON n.oid = c.relnamespace
                   WHERE p.pubname = $1";
        let rows = client.query(sql, &[Parameter::Text(&self.name)], watch)?;
        let member =
            |row: &crate::Row| (row.get(0), TableName { schema: row.get(1), name: row.get(2) });
        Ok(rows.iter().map(member).collect())
    }

    pub fn add(&self, client: &Client, table: &TableName, watch: Watch) -> Result<()> {
        if !self.is_own || self.members(client, watch)?.iter().any(|(_, name)| name == table) {
            return Ok(());
        }
        let name = quoted(&self.name);
        client.run(&format!("ALTER PUBLICATION {name} ADD TABLE ONLY {}", table.quoted()), watch)
    }

    /// Takes out the tables that are not `wanted`.
    pub fn retain(&self, client: &Client, wanted: &[u32], watch: Watch) -> Result<()> {
        if !self.is_own {
            return Ok(());
        }
        for (oid, table) in self.members(client, watch)? {
            if !wanted.contains(&oid) {
                let name = quoted(&self.name);
                let sql = format!("ALTER PUBLICATION {name} DROP TABLE ONLY {}", table.quoted());
                client.run(&sql, watch)?;
            }
        }
        Ok(())
    }

    pub fn drop_if_own(&self, client: &Client, watch: Watch) -> Result<()> {
        if !self.is_own || !self.exists(client, watch).unwrap_or(true) {
            return Ok(());
        }
        client.run(&format!("DROP PUBLICATION IF EXISTS {}", quoted(&self.name)), watch)
    }

    /// Drops those that killed processes with no data folder have left. A slot goes by itself then.
    pub fn drop_abandoned(client: &Client, watch: Watch) -> Result<()> {
        let sql = "SELECT pubname::text FROM pg_publication
                   WHERE pubname ~ '^viewmill_temp_[0-9a-f]{16}$' AND pg_has_role(pubowner, 'USAGE')
                     AND NOT EXISTS (
                       SELECT FROM pg_stat_activity
                       WHERE starts_with(application_name, 'viewmill ' || right(pubname, 16))
                     )";
        for row in client.query(sql, &[], watch)? {
            client.run(&format!("DROP PUBLICATION IF EXISTS {}", quoted(row.get(0))), watch)?;
        }
        Ok(())
    }
}
