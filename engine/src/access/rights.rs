//! What a user has been granted, and the refusals. A name that is not granted gets the same answer
//! as one that does not exist.

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_sql::{AccessListing, AccessStatement, Password, Path, Privilege, Statement};

use super::{Grants, Target, UserId};
use crate::Session;
use crate::catalog::Schema;
use crate::epochs::State;
use crate::reads::Reader;

/// All that a user has on one relation.
pub(crate) struct Rights(Grants);

impl Rights {
    pub fn has(&self, privilege: Privilege) -> bool {
        self.0.contains(&(privilege, None))
    }

    pub fn is_any(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether some column may be read.
    pub fn reads_any(&self) -> bool {
        self.0.iter().any(|(privilege, _)| *privilege == Privilege::Select)
    }

    pub fn reads(&self, column: &str) -> bool {
        self.has(Privilege::Select) || self.0.contains(&(Privilege::Select, Some(column.into())))
    }

    /// Whether catalogs list the column.
    pub fn lists(&self, column: &str) -> bool {
        self.reads(column) || self.has(Privilege::Insert) && !self.reads_any()
    }
}

/// An error without its cause, which might tell of rows or relations that the reader may not see.
pub(crate) fn concealed(error: Error) -> Error {
    use Code::{Cancelled, Conflict, Forbidden, Limit, OutOfMemory, Stopping};
    match [Cancelled, Conflict, Forbidden, Limit, OutOfMemory, Stopping]
        .into_iter()
        .any(|code| error.is(code))
    {
        true => error,
        false => error
            .unplaced()
            .reworded(|_| "the rows could not be read or computed".into())
            .with_hint("admin is shown the cause"),
    }
}

impl State {
    pub fn rights(&self, user: UserId, id: RelationId) -> Rights {
        let Some(name) =
            self.catalog.entries.get(&id).map(|entry| &entry.name).filter(|_| !user.is_admin())
        else {
            return Rights(Privilege::ALL.into_iter().map(|privilege| (privilege, None)).collect());
        };
        if self.reads_closed(id) {
            return Rights(Grants::new());
        }
        let targets =
            [Target::Relation(id), Target::Schema((name.catalog.clone(), name.schema.clone()))];
        let roles =
            self.access.roles(user).into_iter().filter(|_| self.catalog.entries[&id].is_relation());
        let grants = roles
            .flat_map(|role| targets.clone().map(|target| self.access.grants.get(&(target, role))));
        Rights(grants.flatten().flatten().cloned().collect())
    }

    /// Whether the user may read every row and column of it, as stored.
    pub fn sees_whole(&self, user: UserId, id: RelationId) -> bool {
        user.is_admin()
            || self.rights(user, id).has(Privilege::Select)
                && !self.catalog.upstream([id]).into_iter().any(|id| self.access.binds(user, id))
    }

    pub fn sees_schema(&self, user: UserId, schema: &Schema) -> bool {
        let mut inside = self
            .catalog
            .names
            .iter()
            .filter(|(name, _)| name.catalog == schema.0 && name.schema == schema.1);
        user.is_admin()
            || *schema == crate::catalog::default_schema()
            || self.access.roles(user).into_iter().any(|role| {
                self.access.grants.contains_key(&(Target::Schema(schema.clone()), role))
            })
            || inside.any(|(_, id)| self.rights(user, *id).is_any())
    }

    pub fn check_schema_for(&self, user: UserId, schema: &Schema) -> Result<()> {
        match self.sees_schema(user, schema) {
            true => self.catalog.check_schema(schema),
            false => Err(self.refusal(user, format_args!("anything in schema \"{}\"", schema.1))),
        }
    }

    pub fn refusal(&self, user: UserId, lacking: std::fmt::Arguments) -> Error {
        self.access.name(user).map_or_else(
            |error| error,
            |name| {
                Code::Forbidden
                    .error(format!("permission denied: {name} has not been granted {lacking}"))
            },
        )
    }

    /// What `path` names, if the user has `privilege` on it or on some of its columns, or with None anything.
    pub fn find_for(
        &self,
        user: UserId,
        path: &Path,
        current: &Schema,
        privilege: Option<Privilege>,
    ) -> Result<RelationId> {
        let is_read = privilege == Some(Privilege::Select);
        if user.is_admin() {
            return if is_read {
                self.catalog.find_readable(path, current)
            } else {
                self.catalog.find(path, current)
            };
        }
        let is_granted = |id: &RelationId| {
            let rights = self.rights(user, *id);
            if is_read {
                rights.reads_any()
            } else {
                privilege.map_or(rights.is_any(), |privilege| rights.has(privilege))
            }
        };
        let named = self.catalog.names.get(&path.complete(current)).copied();
        let mut alike = self.catalog.names.iter().filter(|(name, id)| {
            is_read && named.is_none() && path.0 == [name.name.as_str()] && is_granted(id)
        });
        let found = named
            .filter(is_granted)
            .or_else(|| alike.next().filter(|_| alike.next().is_none()).map(|(_, id)| *id));
        found.ok_or_else(|| {
            self.refusal(
                user,
                format_args!("{} on \"{path}\"", privilege.unwrap_or(Privilege::Select)),
            )
        })
    }

    /// Fails unless the user may change the table in each of these ways. A write meets the table's
    /// rows as they are, so it must be one who is shown all that it could meet.
    pub fn check_write(
        &self,
        user: UserId,
        path: &Path,
        current: &Schema,
        privileges: &[Privilege],
    ) -> Result<()> {
        for &privilege in privileges.iter().filter(|_| !user.is_admin()) {
            let id = self.find_for(user, path, current, Some(privilege))?;
            let ((rows, masks), entry) =
                (self.access.binding(user, id), &self.catalog.entries[&id]);
            let key = Vec::from_iter(
                entry.key().into_iter().flatten().map(|at| &entry.columns[at].column.name),
            );
            let is_met = |policy: &&super::Policy| {
                privilege != Privilege::Insert || !policy.parsed().is_ok_and(|policy| matches!(policy.rule, viewmill_sql::Rule::Mask(columns, _) if !key.iter().any(|name| columns.contains(name))))
            };
            if rows.is_some() {
                return Err(self.refusal(user, format_args!("a row access policy on \"{path}\" whose filter is TRUE, which {privilege} needs")));
            } else if masks.iter().any(is_met) {
                return Err(self.refusal(
                    user,
                    format_args!(
                        "an exception from the masks on \"{path}\", which {privilege} needs"
                    ),
                ));
            }
        }
        Ok(())
    }
}

impl<'a> Reader<'a> {
    /// The reader for a write's own queries, once the write is found to be allowed.
    pub fn for_write(self, write: &viewmill_sql::Write) -> Result<Reader<'a>> {
        if self.user.is_admin() {
            return Ok(self);
        }
        let state = self.shared.state.lock();
        state.check_write(self.user, &write.table, self.schema, &write.privileges())?;
        let id = state.catalog.find(&write.table, self.schema)?;
        Ok(Reader { written_alone: write.reads_no_other().then_some(id), ..self })
    }
}

impl Session {
    /// Fails if the statement is one that only admin may run.
    pub(crate) fn authorize(&self, statement: &Statement) -> Result<()> {
        use Statement::*;
        if self.user.is_admin() {
            return Ok(());
        }
        self.interrupt.login.check()?;
        let state = self.engine.0.state.lock();
        let name = state.access.name(self.user)?;
        match statement {
            Query(_) | Explain { .. } | Describe(_) | DescribeExtended(_) | Show { .. } | ShowPartitions(_) | ShowSetting(_) => Ok(()),
            Write(_) | Truncate(_) | Request(_) | Set { .. } | Reset(_) | Use(_) => Ok(()),
            Begin { .. } | Commit | Rollback | Savepoint(_) | Release(_) | RollbackTo(_) => Ok(()),
            ShowAccess(AccessListing::Grants { grantee, .. }) if grantee.as_ref().is_none_or(|grantee| grantee == name) => Ok(()),
            Access(AccessStatement::SetPassword { user, password: Password::Written(_) }) if user == name => Ok(()),
            _ => Err(Code::Forbidden.error(format!("permission denied: this statement needs the rights of admin, and the user is {name}"))),
        }
    }

    /// Takes the names and values of hidden columns out of the error of a write to `path`.
    pub(crate) fn write_error(&self, path: &Path, mut error: Error) -> Error {
        let state = self.engine.0.state.lock();
        let Ok(id) = state.find_for(self.user, path, &self.schema, None) else { return error };
        let (rights, entry) = (state.rights(self.user, id), &state.catalog.entries[&id]);
        let names = entry.column_names();
        let reads = |at: &usize| rights.reads(&names[*at]);
        let reads_all = names.iter().all(|name| rights.reads(name));
        // These quote a row, whose other values may have come from the table.
        if error.is(Code::DuplicateKey) && !entry.key().unwrap_or_default().iter().all(reads) {
            return Code::DuplicateKey.error("duplicate key").at(entry.title());
        } else if error.is(Code::NoPartition) && !reads_all {
            return Code::NoPartition.error("no partition takes the row").at(entry.title());
        } else if error.is(Code::MissingRow) && !reads_all {
            return Error::missing_row().at(entry.title());
        }
        for name in names.iter().filter(|name| !rights.lists(name)) {
            let quoted = format!("\"{name}\"");
            if error.hint().is_some_and(|hint| hint.contains(&quoted)) {
                error = error.without_hint();
            }
            let mention = format!("column {quoted}");
            error = error.reworded(|text| text.replace(&mention, "a hidden column"));
        }
        error
    }

    /// Logs a refusal, and takes other users' names and sizes out of an error.
    pub(crate) fn reported(&self, error: Error) -> Error {
        if self.user.is_admin() {
            return error;
        } else if error.is(Code::Forbidden) {
            self.engine.0.log_access(format_args!("refused: {}", error.message()));
        }
        match error.is(Code::OutOfMemory) {
            true => Code::OutOfMemory.error("memory is near its limit"),
            false => error,
        }
    }
}
