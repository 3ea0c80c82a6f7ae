//! Making, altering and refreshing external tables.

use std::path::Path as FilePath;

use viewmill_change::{Code, Column, OptionList, RelationId, Result};
use viewmill_lake::Lake;
use viewmill_sql::{CreateExternalTable, Kind, Name, Path, Statement};

use super::LakeTable;
use crate::Session;
use crate::catalog::{Body, Entry};
use crate::connectors::Connector;
use crate::reads::{Reader, Running};
use crate::tables::definitions;

impl Reader<'_> {
    /// Lists the table, and finds its columns.
    fn lake_entry(
        &self,
        name: Name,
        create: CreateExternalTable,
        sql: &str,
        base: &FilePath,
    ) -> Result<Entry> {
        Column::check_distinct(&create.columns)?;
        let state = self.shared.state.lock();
        let mut connector =
            state.layered(Connector::for_lake(), create.options, self.schema, base)?;
        let stores = connector.stores(&state.catalog)?;
        drop(state);
        let (lake, columns, notices) = Lake::create(
            connector.own_options(),
            connector.base(),
            stores,
            create.columns,
            create.partition_columns,
        )?;
        self.running.warnings.borrow_mut().extend(notices);
        connector.lake = Some(lake.layout().clone());
        let reads =
            connector.connection.iter().map(|connection| (*connection, Vec::new())).collect();
        Ok(Entry {
            columns: definitions(columns),
            reads,
            ..Entry::new(name, sql, Body::Lake(Box::new(LakeTable::new(connector, lake))))
        })
    }

    pub fn create_external_table(
        &self,
        create: CreateExternalTable,
        sql: &str,
        base: &FilePath,
    ) -> Result<()> {
        let (name, if_not_exists) = (create.path.complete(self.schema), create.if_not_exists);
        let old = self.shared.state.lock().catalog.taken(
            &name,
            Kind::Table,
            create.or_replace || if_not_exists,
        )?;
        match old {
            Some(_) if if_not_exists => return Ok(()),
            Some(id) => drop(self.shared.state.lock().catalog.lake_mut(id)?),
            None => {}
        }
        let mut entry = self.lake_entry(name, create, sql, base)?;
        let mut state = self.shared.state.lock();
        let id = old.unwrap_or_else(|| state.catalog.new_id());
        if let Some(old) = state.catalog.entries.get(&id) {
            // Its views find their columns by position.
            if let Some((_, user)) = state
                .catalog
                .dependants(id)
                .next()
                .filter(|_| !entry.plain_columns().starts_with(&old.plain_columns()))
            {
                let message = format!(
                    "{} cannot be replaced with other columns, as {} depends on it",
                    old.title(),
                    user.title()
                );
                return Err(Code::HasDependants
                    .error(message)
                    .with_hint("keep its columns first and in their order, or drop what uses it"));
            }
            if let Body::Lake(new) = &mut entry.body {
                let table = state.catalog.lake_mut(id)?;
                (new.kept, new.turn, new.follower) =
                    (std::mem::take(&mut table.kept), table.turn.clone(), table.follower.take());
                new.kept.matched = None;
            }
        }
        state.catalog.put(id, entry);
        state.note_definition(id);
        drop(state);
        self.resync(id)
    }

    /// The change stands even if the views cannot follow it yet.
    fn resync(&self, id: RelationId) -> Result<()> {
        let outcome = self.shared.sync_lake(id, None, None, &|| self.running.interrupt.check());
        self.running
            .warnings
            .borrow_mut()
            .extend(outcome.err().map(|error| format!("its views are not up to date: {error}")));
        Ok(())
    }

    pub fn set_lake_options(
        &self,
        id: RelationId,
        options: OptionList,
        sql: &str,
        base: &FilePath,
    ) -> Result<()> {
        let mut state = self.shared.state.lock();
        let connector = state.catalog.lake_mut(id)?.connector.clone();
        let connector = state.layered(connector, options, self.schema, base)?;
        let lake = connector.open_lake(&state.catalog)?;
        drop(state);
        lake.list(true)?;
        let mut state = self.shared.state.lock();
        state.catalog.entries.get_mut(&id).expect("it was just found").reads =
            connector.connection.iter().map(|connection| (*connection, Vec::new())).collect();
        state.catalog.lake_mut(id)?.redirect(connector, lake);
        state.amend(id, sql);
        state.note_definition(id);
        drop(state);
        self.resync(id)
    }

    /// Lists it again, or only what is under `uris`.
    pub fn refresh_external(&self, path: &Path, uris: &[String], is_call: bool) -> Result<()> {
        let (id, lake) = match self.temporary_table(path).and_then(|(_, entry)| entry.lake()) {
            Some(table) => (None, table.lake.clone()),
            None => {
                let catalog = &mut self.shared.state.lock().catalog;
                let id = catalog.find(path, self.schema)?;
                (Some(id), catalog.lake_mut(id)?.lake.clone())
            }
        };
        if is_call && lake.is_automatic() {
            let error = Code::WrongState
                .error(format!("table \"{path}\" has metadata_cache_mode = 'AUTOMATIC'"));
            return Err(error.with_hint("ALTER EXTERNAL TABLE ... REFRESH lists it in either mode"));
        } else if !uris.is_empty() {
            return lake.list_only(uris);
        }
        let listing = lake.list(true)?;
        let Some(id) = id else { return Ok(()) };
        if lake.layout().are_inferred && !listing.objects.is_empty() {
            let found = lake.infer(&listing, &mut Vec::new())?;
            self.shared.state.lock().add_lake_columns(id, &found)?;
        }
        self.shared.sync_lake(id, Some(listing), None, &|| self.running.interrupt.check())
    }
}

impl Session {
    /// Runs the statement if it makes or drops tables of this session's own, and says whether it did.
    pub(crate) fn define_temporary(
        &mut self,
        statement: &Statement,
        sql: &str,
        running: &Running,
        base: &FilePath,
    ) -> Result<bool> {
        let reader = self.reader(running);
        let find = |path: &Path| reader.temporary_table(path).map(|(id, _)| id);
        match statement {
            Statement::CreateExternalTable(create) if create.is_temporary => {
                let (path, old) = (&create.path, find(&create.path));
                if path.0.len() > 1 {
                    return Err(Code::BadStatement
                        .error("a temporary table is in no schema")
                        .with_hint("give it a name of one part"));
                } else if old.is_some() && !create.or_replace {
                    let error =
                        Code::AlreadyExists.error(format!("table \"{path}\" already exists"));
                    return if create.if_not_exists { Ok(true) } else { Err(error) };
                }
                let entry = reader.lake_entry(
                    path.complete(&crate::catalog::default_schema()),
                    create.clone(),
                    sql,
                    base,
                )?;
                let id = old.unwrap_or_else(|| self.engine.0.state.lock().catalog.new_id());
                self.temporary.insert(id, entry);
            }
            Statement::Drop { kind: Kind::Table, paths, .. }
                if paths.iter().any(|path| find(path).is_some()) =>
            {
                let ids = paths.iter().map(find).collect::<Option<Vec<_>>>();
                let ids = ids.ok_or_else(|| {
                    Code::Unsupported
                        .error("temporary tables cannot be dropped together with others")
                })?;
                self.temporary.retain(|id, _| !ids.contains(id));
            }
            _ => return Ok(false),
        }
        // Plans that are kept may have found another table by its name.
        self.engine.0.state.lock().catalog.version += 1;
        Ok(true)
    }
}
