//! A session's definitions. Most stay private to its transaction. The others take effect at once.

use std::cell::RefCell;
use std::path::Path as FilePath;
use std::sync::Arc;

use viewmill_catalog::default_schema;
use viewmill_change::{ChangeBatch, Code, RelationId, Result};
use viewmill_sql::{
    AccessStatement, Edit, Kind, Lifetime, Path, Statement, TEMPORARY_SCHEMA, without_secrets,
};

use super::script::is_repeated;
use super::transaction::Event;
use super::{Prepared, Session};
use crate::commands::{Alteration, Command};
use crate::ddl::{self, Context};
use crate::query::{Running, SessionState};
use crate::snapshot::Snapshot;

/// The log has no more of a statement than this.
const MAX_LOGGED_CHARS: usize = 1000;

impl Session {
    pub(super) fn define(
        &mut self,
        prepared: &Prepared,
        running: &Running,
        folder: &FilePath,
    ) -> Result<()> {
        let statement = &prepared.statement;
        if self.is_about_temporary(statement) {
            return self.define_temporary(prepared, running, folder);
        }
        self.check_writable()?;
        if matches!(statement, Statement::CreateTable(create) if create.query.is_some()) {
            self.begin_reading(running)?;
        }
        if matches!(statement, Statement::CreateTable(create) if create.is_temporary()) {
            self.search.temporary.get_or_insert_with(|| {
                format!("{TEMPORARY_SCHEMA}_{}", self.shared.environment.new_id())
            });
        }
        let mut snapshot = self.latest()?;
        let reader = self.reader(&snapshot, running);
        if self.may_repeat()
            && is_repeated(&reader.committed(), statement, &prepared.text, self.is_resumed)
        {
            self.is_resumed = true;
            return Ok(());
        }
        let lasting = ddl::lasting(statement, &reader);
        if let Some(what) = lasting {
            self.leave_transaction(what, &running.deadline)?;
            snapshot = self.latest()?;
        }
        let closed = snapshot.catalog.closed();
        let warned = running.warnings.borrow().len();
        let earlier = self.transaction.pending.len();
        let first_rows =
            self.run_definition(prepared, &snapshot, lasting.is_some(), running, folder)?;
        self.note_events(prepared, &snapshot, &running.warnings.borrow()[warned..])?;
        let after = self.latest()?;
        if matches!(statement, Statement::CreateTable(create) if create.lifetime == Lifetime::Transaction)
        {
            self.transaction.fleeting.extend_from_slice(&self.transaction.pending[earlier..]);
        }
        if let Some((id, rows)) = first_rows {
            self.note_origins(&after.catalog, id, running);
            let staged =
                self.transaction.stage(id, after.table(id)?.rows.clone(), Edit::adding(rows));
            staged.map_err(|error| error.at(after.catalog.entries[&id].title()))?;
        }
        running.warnings.borrow_mut().extend(after.catalog.closures_since(&closed));
        if lasting.is_some() {
            // It has happened, so nothing may make the statement report an error now.
            self.digest = None;
        }
        self.finish_change(None, running)
    }

    /// Whether its statements are a script's, which may have been run on the data folder before.
    fn may_repeat(&self) -> bool {
        self.pid == 0 && self.shared.is_durable()
    }

    fn run_definition(
        &mut self,
        prepared: &Prepared,
        snapshot: &Snapshot,
        is_lasting: bool,
        running: &Running,
        folder: &FilePath,
    ) -> Result<Option<(RelationId, Vec<ChangeBatch>)>> {
        let private = RefCell::new((Vec::new(), Vec::new()));
        let submit = |mut alteration: Alteration| {
            let (edits, pending) = &mut *private.borrow_mut();
            if is_lasting {
                alteration.statements.extend(self.digest.clone());
                return self.shared.alter(alteration, &|| running.check()).map(drop);
            }
            let own = std::mem::take(&mut alteration.edits);
            let made = Vec::from_iter(alteration.entries.iter().map(|(id, _)| *id));
            if !made.is_empty() {
                self.shared.alter(alteration, &|| running.check())?;
            }
            edits.extend(own);
            pending.extend(made);
            Ok(())
        };
        let outcome = ddl::run(
            &self.context(prepared, snapshot, running, folder, &submit),
            prepared.statement.clone(),
        );
        let (edits, pending) = private.into_inner();
        self.transaction.edits.extend(edits);
        self.transaction.pending.extend(pending);
        outcome
    }

    fn context<'a>(
        &'a self,
        prepared: &'a Prepared,
        snapshot: &'a Snapshot,
        running: &'a Running<'a>,
        folder: &'a FilePath,
        submit: &'a dyn Fn(Alteration) -> Result<()>,
    ) -> Context<'a> {
        Context {
            reader: self.reader(snapshot, running),
            sql: &prepared.text,
            folder,
            may_repeat: self.may_repeat(),
            is_resumed: self.is_resumed,
            submit,
        }
    }

    /// Has the commit log the statement, and what its `notices` say that a `DROP` took with it.
    fn note_events(
        &mut self,
        prepared: &Prepared,
        snapshot: &Snapshot,
        notices: &[String],
    ) -> Result<()> {
        let user = snapshot.catalog.access.name(self.login_user())?;
        let text = || {
            let words = Vec::from_iter(
                without_secrets(&prepared.text).split_whitespace().map(String::from),
            );
            String::from_iter(words.join(" ").chars().take(MAX_LOGGED_CHARS))
        };
        self.transaction.events.push(match &prepared.statement {
            Statement::Access(AccessStatement::Create { name, password: Some(_), .. }) => {
                Event::Access(format!("changed by {user}: CREATE USER {name}"))
            }
            Statement::Access(AccessStatement::SetPassword { user: name, .. }) => {
                Event::Access(format!("changed by {user}: ALTER USER {name} PASSWORD"))
            }
            Statement::Access(_) => Event::Access(format!("changed by {user}: {}", text())),
            _ => Event::Definition(format!("{user} ran {}", text())),
        });
        if matches!(prepared.statement, Statement::Drop { .. } | Statement::DropFunction { .. }) {
            self.transaction.events.extend(notices.iter().cloned().map(Event::Definition));
        }
        Ok(())
    }

    /// Whether the statement is about a temporary table, and so runs at each start.
    pub(super) fn changes_only_temporary(&self, statement: &Statement) -> bool {
        let path = match statement {
            Statement::CreateTable(create) => return create.is_temporary(),
            Statement::Write(write) => &write.table,
            Statement::CreateIndex(create) => &create.relation,
            Statement::Drop { paths, .. } | Statement::Truncate(paths) => &paths[0],
            _ => return false,
        };
        self.latest().is_ok_and(|it| {
            self.search
                .named(&it.catalog, path)
                .is_some_and(|id| it.catalog.entries[&id].name.is_temporary())
        })
    }

    /// They are gone once the coordinator has come to it.
    pub(crate) fn drop_temporary_tables(&mut self) {
        self.temporary.clear();
        let Some(schema) = self.search.temporary_schema() else { return };
        let ids =
            self.shared.published.latest().catalog.inside(&schema).map(|(_, id)| id).collect();
        self.search.temporary = None;
        // It fails only if the engine has stopped, and a recovery removes them then.
        let _ = self.shared.coordinator.commands.send(Command::Discard(ids));
    }

    fn temporary_id(&self, path: &Path) -> Option<RelationId> {
        let found =
            self.temporary.iter().find(|(_, (entry, _))| path.0 == [entry.name.name.as_str()]);
        found.map(|(id, _)| *id)
    }

    /// Whether the statement makes or drops tables of this session's own.
    pub(super) fn is_about_temporary(&self, statement: &Statement) -> bool {
        match statement {
            Statement::CreateExternalTable(create) => create.is_temporary,
            Statement::Drop { kind: Kind::Table, paths, .. } => {
                paths.iter().any(|path| self.temporary_id(path).is_some())
            }
            _ => false,
        }
    }

    fn define_temporary(
        &mut self,
        prepared: &Prepared,
        running: &Running,
        folder: &FilePath,
    ) -> Result<()> {
        match &prepared.statement {
            Statement::CreateExternalTable(create) => {
                let path = &create.path;
                let old = self.temporary_id(path);
                if path.0.len() > 1 {
                    return Err(Code::BadStatement
                        .error("a temporary table is in no schema")
                        .with_hint("give it a name of one part"));
                } else if old.is_some() && !create.or_replace {
                    let error =
                        Code::AlreadyExists.error(format!("table \"{path}\" already exists"));
                    return if create.if_not_exists { Ok(()) } else { Err(error) };
                }
                let snapshot = self.snapshot()?;
                let context = self.context(prepared, &snapshot, running, folder, &|_| {
                    unreachable!("it alters nothing")
                });
                let (entry, lake) =
                    ddl::lake_entry(&context, path.complete(&default_schema()), create.clone())?;
                self.temporary.retain(|id, _| Some(*id) != old);
                self.temporary.insert(self.shared.environment.new_id(), (entry, Arc::new(lake)));
            }
            Statement::Drop { paths, .. } => {
                let ids =
                    paths.iter().map(|path| self.temporary_id(path)).collect::<Option<Vec<_>>>();
                let ids = ids.ok_or_else(|| {
                    Code::Unsupported
                        .error("temporary tables cannot be dropped together with others")
                })?;
                self.temporary.retain(|id, _| !ids.contains(id));
            }
            other => unreachable!("{other:?} is not about a temporary table"),
        }
        Ok(())
    }
}
