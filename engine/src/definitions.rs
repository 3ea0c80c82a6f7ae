//! A session's `CREATE`, `ALTER`, `DROP` and `TRUNCATE`, and which of them a transaction can hold.

use std::path::Path as FilePath;

use viewmill_change::{Code, Envelope, RelationId, Result};
use viewmill_sql::{CreateView, Edit, Kind, PartitionChange, Path, Statement, ViewChange};

use crate::Session;
use crate::reads::{Overlays, Reader, Running};

impl Session {
    pub(crate) fn define(
        &mut self,
        statement: Statement,
        sql: &str,
        running: &Running,
        folder: &FilePath,
    ) -> Result<()> {
        if self.define_temporary(&statement, sql, running, folder)? {
            return Ok(());
        }
        self.check_writable()?;
        let shared = self.engine.0.clone();
        if shared.log.is_some() && self.is_repeated(&statement, sql) {
            self.is_resumed = true;
            return Ok(());
        }
        self.transaction.take_turn(&shared, &|| running.check())?;
        let exists = |path: &Path| shared.state.lock().catalog.find(path, &self.schema).is_ok();
        let has_written = !self.transaction.overlays.is_empty();
        let lasting = match &statement {
            Statement::CreateView(view) if view.or_replace && exists(&view.path) => {
                Some("replacing a view")
            }
            Statement::CreateConnection(create) if create.or_replace && exists(&create.path) => {
                Some("replacing a connection")
            }
            Statement::CreateMetricView(view) if view.or_replace && exists(&view.path) => {
                Some("replacing a view")
            }
            // Its first refresh would miss what the transaction has written.
            Statement::CreateView(CreateView { storage, .. })
                if has_written && (storage.cadence.is_some() || !storage.properties.is_empty()) =>
            {
                Some("creating a view with a refresh policy after a write")
            }
            Statement::CreateMetricView(view)
                if has_written && view.yaml.to_lowercase().contains("relaxed") =>
            {
                Some("creating a view with a refresh policy after a write")
            }
            Statement::CreateExternalTable(create) if create.or_replace && exists(&create.path) => {
                Some("replacing an external table")
            }
            Statement::CreateSink(_) => Some("CREATE SINK"),
            Statement::AddColumn { .. }
            | Statement::SetOptions { .. }
            | Statement::AlterPartitions { .. }
            | Statement::AlterView { .. }
            | Statement::Resume { .. } => Some("ALTER"),
            _ => None,
        };
        if let Some(what) = lasting {
            self.transaction.leave(&shared, what)?;
            self.transaction.take_turn(&shared, &|| running.check())?;
        }
        if let Statement::AlterPartitions {
            table,
            change: PartitionChange::Drop { .. } | PartitionChange::Truncate(_),
        } = &statement
        {
            let id = shared.state.lock().catalog.find(table, &self.schema)?;
            self.reader(running).wait_for_tables_under([id])?;
        }
        self.writing(|session| {
            let closed = shared.state.lock().closed();
            session.apply(statement, sql, running, folder)?;
            let closures = shared.state.lock().closures_since(&closed);
            running.warnings.borrow_mut().extend(closures);
            Ok(())
        })
    }

    /// Whether the statement is part of what the data folder already holds, as when a script is run again.
    fn is_repeated(&self, statement: &Statement, sql: &str) -> bool {
        let state = self.engine.0.state.lock();
        let catalog = &state.catalog;
        let holds = |id: &RelationId| viewmill_sql::holds_statement(&catalog.entries[id].sql, sql);
        // A view that was there at the start may have another name than it was made with.
        let is_in_stored_view = |path: &Path| {
            let name = path.complete(&self.schema);
            let is_near = |id: &&RelationId| {
                **id <= state.last_stored_id
                    && catalog.is_named(**id)
                    && catalog.entries[id].name.schema == name.schema
            };
            catalog.order.iter().filter(is_near).any(holds)
        };
        let path = match statement {
            Statement::CreateView(create) if is_in_stored_view(&create.path) => return true,
            Statement::AlterView { view, change } => {
                let has_name = catalog.find(view, &self.schema).is_ok();
                return self.is_resumed
                    && (!has_name
                        || matches!(change, ViewChange::Swap(_) | ViewChange::Rename(_)))
                    && is_in_stored_view(view);
            }
            Statement::CreateSchema { path, .. } => {
                return self.schema_of(path).is_ok_and(|schema| catalog.schemas.contains(&schema));
            }
            Statement::CreateTable(create) => &create.path,
            Statement::CreateExternalTable(create) => &create.path,
            Statement::CreateView(create) => &create.path,
            Statement::CreateMetricView(create) if !create.must_exist => &create.path,
            Statement::CreateSink(create) => &create.path,
            Statement::CreateConnection(create) => &create.path,
            Statement::AddColumn { table, .. } => table,
            _ => return false,
        };
        catalog.find(path, &self.schema).is_ok_and(|id| holds(&id))
    }

    fn apply(
        &self,
        statement: Statement,
        sql: &str,
        running: &Running,
        folder: &FilePath,
    ) -> Result<()> {
        let (reader, state) = (self.reader(running), &self.engine.0.state);
        match statement {
            Statement::CreateExternalTable(create) => {
                reader.create_external_table(create, sql, folder)
            }
            Statement::CreateTable(create) => reader.create_table(create, sql, folder),
            Statement::CreateView(create) => {
                Reader { overlays: &Overlays::new(), ..reader }.create_view(create, sql)
            }
            Statement::CreateMetricView(create) => {
                Reader { overlays: &Overlays::new(), ..reader }.create_metric_view(create, sql)
            }
            Statement::CreateSink(create) => {
                state.lock().create_sink(create, sql, &self.schema, folder)
            }
            Statement::CreateConnection(create) => reader.create_connection(create, sql, folder),
            Statement::AddColumn { table, column, if_not_exists } => {
                reader.add_column(&table, column, if_not_exists, sql)
            }
            Statement::SetOptions { table, options } => {
                reader.set_options(&table, options, sql, folder)
            }
            Statement::AlterPartitions { table, change } => {
                reader.alter_partitions(&table, change, self.is_resumed)
            }
            Statement::AlterView { view, change } => state
                .lock()
                .alter_view(&view, change, sql, &self.schema)
                .map(|notices| running.warnings.borrow_mut().extend(notices)),
            Statement::Resume { table, skip } => reader.resume(&table, skip),
            Statement::CreateSchema { path, if_not_exists } => {
                let schema = self.schema_of(&path)?;
                match schema.1 != "information_schema"
                    && state.lock().catalog.schemas.insert(schema)
                    || if_not_exists
                {
                    true => Ok(()),
                    false => {
                        Err(Code::DuplicateSchema
                            .error(format!("schema \"{path}\" already exists")))
                    }
                }
            }
            Statement::Drop { kind: Kind::Schema, paths, if_exists, cascade, .. } => {
                let schemas =
                    paths.iter().map(|path| self.schema_of(path)).collect::<Result<Vec<_>>>()?;
                state.lock().drop_schemas(&schemas, if_exists, cascade)
            }
            Statement::Drop { kind, paths, if_exists, cascade, is_external } => {
                for path in paths.iter().filter(|_| is_external) {
                    let catalog = &mut state.lock().catalog;
                    catalog
                        .find(path, &self.schema)
                        .map_or(Ok(()), |id| catalog.lake_mut(id).map(drop))?;
                }
                state.lock().drop_named(kind, &paths, &self.schema, if_exists, cascade)
            }
            other => unreachable!("{other:?} is not a definition"),
        }
    }

    pub(crate) fn truncate(&mut self, paths: &[Path], running: &Running) -> Result<()> {
        self.check_writable()?;
        let shared = self.engine.0.clone();
        let (mut staged, mut rebuilt) = (Vec::new(), Vec::new());
        for path in paths {
            let mut state = shared.state.lock();
            state.check_write(self.user, path, &self.schema, &[viewmill_sql::Privilege::Delete])?;
            let id = state.catalog.find(path, &self.schema)?;
            let table = state.catalog.table_mut(id)?;
            match table.rows.envelope() == Envelope::Append
                || !table.rows.retains() && table.feed.is_none()
            {
                true => rebuilt.extend((!rebuilt.contains(&id)).then_some(id)),
                false => staged.push(state.writable(path, &self.schema)?),
            }
        }
        if !rebuilt.is_empty() {
            self.transaction
                .leave(&shared, "TRUNCATE of a table that only grows or keeps no rows")?;
            self.reader(running).wait_for_sources()?;
        }
        self.writing(|session| {
            let (mut state, transaction) = (shared.state.lock(), &mut session.transaction);
            for id in staged {
                let table = &state.catalog.table_mut(id)?.rows;
                let all = Vec::from_iter(0..table.width());
                let removed = transaction
                    .overlays
                    .get(&id)
                    .map_or_else(|| table.batches(), |own| own.scan(table, &all, None))?;
                transaction.stage(&mut state, id, Edit { removed, ..Edit::default() })?;
            }
            state.empty(&rebuilt)
        })
    }
}
