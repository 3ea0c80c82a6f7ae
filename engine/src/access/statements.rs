//! The statements that change who may do what. Each is checked whole, logged, and then applied.

use std::collections::BTreeSet;

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use viewmill_change::{Code, Column, Error, RelationId, Result, convert, types};
use viewmill_sql::{
    AccessStatement, Bindings, CreatePolicy, Definition, Kind, Mask, Password, Path, Privilege,
    ROW_NUMBER, Rows, Rule,
};

use super::masks::masked;
use super::{Access, Change, Grants, Policy, Principal, Protection, Target, UserId, Verifier};
use crate::Session;
use crate::epochs::State;
use crate::journal::Record;
use crate::reads::{Reader, Running};

const MAX_NAME_CHARS: usize = 256;

fn secret(password: &Password) -> Result<String> {
    let text = match password {
        Password::Written(text) => text.clone(),
        Password::Variable(name) => std::env::var(name).map_err(|_| {
            Code::BadOption.error(format!("the environment variable {name} is not set"))
        })?,
    };
    Some(text)
        .filter(|text| !text.is_empty())
        .ok_or_else(|| Code::BadOption.error("a password cannot be empty"))
}

impl Access {
    /// One that can be altered or dropped.
    fn own(&self, name: &str) -> Result<(UserId, Principal)> {
        match self.find(name)? {
            UserId::ADMIN | UserId::PUBLIC => Err(Code::WrongKind
                .error(format!("\"{name}\" is built in, and cannot be changed or granted"))
                .with_hint("admin's password is VIEWMILL_ADMIN_PASSWORD")),
            id => Ok((id, self.principals[&id].clone())),
        }
    }

    fn check_free(&self, name: &str) -> Result<()> {
        // HTTP's Basic authentication ends a name at its first colon.
        if name.is_empty()
            || name.chars().count() > MAX_NAME_CHARS
            || name.contains(|letter: char| letter == ':' || letter.is_control())
        {
            return Err(Code::Syntax.error(format!(
                "a name must have 1 to {MAX_NAME_CHARS} characters, and no colon"
            )));
        }
        self.names.get(name).map_or(Ok(()), |_| {
            Err(Code::DuplicateObject.error(format!("user or role \"{name}\" already exists")))
        })
    }

    fn membership(
        &self,
        roles: &[String],
        members: &[String],
        is_given: bool,
    ) -> Result<Vec<Change>> {
        let role = |name: &String| match self.own(name)? {
            (id, Principal { verifier: None, .. }) => Ok(id),
            _ => Err(Code::WrongKind
                .error(format!("\"{name}\" is a user, and only a role can be granted"))),
        };
        let roles = roles.iter().map(role).collect::<Result<BTreeSet<_>>>()?;
        let member = |name: &String| {
            let id = self.find(name)?;
            if is_given && roles.iter().any(|role| self.roles(*role).contains(&id)) {
                return Err(
                    Code::BadGrant.error(format!("\"{name}\" would become a member of itself"))
                );
            }
            let old = &self.principals[&id];
            Ok(Change::Principal(
                id,
                Some(Principal {
                    roles: if is_given { &old.roles | &roles } else { &old.roles - &roles },
                    ..old.clone()
                }),
            ))
        };
        members.iter().map(member).collect()
    }

    fn drop_policies(
        &self,
        id: RelationId,
        name: Option<&String>,
        is_mask: bool,
        if_exists: bool,
    ) -> Result<Vec<Change>> {
        let all =
            Vec::from_iter(self.policies_on(id).map(|(key, _)| key).filter(|key| key.1 == is_mask));
        let dropped = Vec::from_iter(
            all.iter()
                .filter(|key| name.is_none_or(|name| key.2 == *name))
                .map(|key| Change::Policy((*key).clone(), None)),
        );
        match name {
            Some(name) if dropped.is_empty() && !if_exists => {
                Err(Code::UndefinedObject.error(format!("policy \"{name}\" does not exist")).suggesting(name, all.iter().map(|key| &key.2)))
            }
            Some(name) if !is_mask && all.len() == 1 && !dropped.is_empty() => Err(Code::HasDependants
                .error(format!("\"{name}\" is the last row access policy, and without it every reader would see every row"))
                .with_hint("if that is meant, use DROP ALL ROW ACCESS POLICIES ON the table")),
            _ => Ok(dropped),
        }
    }
}

impl State {
    /// Logs and applies `changes`. They bind open sessions and subscriptions at once.
    pub fn change_access(&mut self, changes: Vec<Change>) -> Result<()> {
        self.settle()?;
        changes
            .iter()
            .for_each(|change| self.journal.note(Record::Access(Box::new(change.clone()))));
        self.flush()?;
        changes.into_iter().for_each(|change| self.access.apply(change));
        self.catalog.version += 1;
        self.review_subscribers();
        Ok(())
    }

    fn grantable(&self, id: RelationId, grants: &[(Privilege, Option<String>)]) -> Result<Target> {
        let entry = self.catalog.get(id)?;
        if !entry.is_relation() {
            return Err(Code::WrongKind.error(format!("{} is only admin's", entry.title())));
        }
        for column in grants.iter().filter_map(|(_, column)| column.as_ref()) {
            if entry.metric_view().is_some() {
                return Err(Code::Unsupported
                    .error("a grant on some fields of a metric view is not supported")
                    .with_hint("grant a metric view whose source is this one"));
            }
            entry
                .layout(std::slice::from_ref(column))
                .map_err(|error| error.suggesting(column, entry.column_names()))?;
        }
        Ok(Target::Relation(id))
    }
}

impl Reader<'_> {
    fn create_policy(&self, create: &CreatePolicy, sql: &str) -> Result<Vec<Change>> {
        let state = self.shared.state.lock();
        let id = state.catalog.find(&create.table, self.schema)?;
        let (entry, key) = (
            state.catalog.get(id)?,
            (id, matches!(create.rule, Rule::Mask(..)), create.name.clone()),
        );
        if !matches!(entry.kind(), Kind::Table | Kind::MaterializedView) {
            return Err(Code::WrongKind
                .error(format!("{} stores no rows, and takes no policy", entry.title()))
                .with_hint("put it on the table under it"));
        }
        match state.access.policies.get(&key).filter(|_| !create.or_replace) {
            Some(old)
                if create.if_not_exists
                    || state.journal.is_durable()
                        && viewmill_sql::holds_statement(&old.sql, sql) =>
            {
                return Ok(Vec::new());
            }
            Some(_) => {
                return Err(Code::DuplicateObject
                    .error(format!(
                        "policy \"{}\" already exists on {}",
                        create.name,
                        entry.title()
                    ))
                    .with_hint("use CREATE OR REPLACE"));
            }
            None => {}
        }
        let principals =
            create.principals.iter().map(|name| state.access.find(name)).collect::<Result<_>>()?;
        let (columns, title) = (entry.plain_columns(), entry.title());
        let own = if key.1 { Protection::Masks } else { Protection::Rows };
        let before = state.access.protected.get(&entry.name).copied();
        let protection = Change::Protected(entry.name.clone(), before.max(Some(own)));
        drop(state);
        let rows = Rows::new(
            Column::schema(&[&columns[..], &[Column::new(ROW_NUMBER, DataType::Int64)]].concat()),
            Vec::new(),
        );
        let (reader, mut bindings, mut value) =
            (Reader { excluded: Some(&rows), ..*self }, Bindings::default(), None);
        if let Some(select) = create.query() {
            let definition;
            (definition, bindings) =
                Bindings::record(&reader, |catalog| Definition::new(&select, catalog))?;
            self.check_lasting(&definition.reads()?)?;
            let query = definition.once(&reader, 0)?;
            if key.1 && !query.is_direct() {
                return Err(Code::Unsupported.error(
                    "a subquery, an aggregate or a window function in a mask is not supported",
                ));
            }
            value = Some(new_empty_array(query.schema.field(0).data_type()));
        }
        if let Rule::Mask(names, mask) = &create.rule {
            for name in names {
                let unknown = || {
                    Code::UndefinedColumn
                        .error(format!("{title} has no column \"{name}\""))
                        .suggesting(name, columns.iter().map(|column| &column.name))
                };
                let column =
                    columns.iter().find(|column| column.name == *name).ok_or_else(unknown)?;
                let fits = match (mask, &value) {
                    (Mask::Named(mask), _) => masked(*mask, &new_empty_array(&column.data_type)),
                    (_, value) => {
                        convert(value.as_ref().expect("it has an expression"), &column.data_type)
                            .map_err(|error: Error| {
                                error.at(format_args!(
                                    "the mask must give {}",
                                    types::name(&column.data_type)
                                ))
                            })
                    }
                };
                fits.map_err(|error| column.blame(error))?;
            }
        }
        let policy = Policy { sql: sql.into(), bindings, principals };
        Ok(vec![Change::Policy(key, Some(policy)), protection])
    }
}

impl Session {
    fn privileges(
        &self,
        grants: &[(Privilege, Option<String>)],
        objects: &[Path],
        are_schemas: bool,
        grantees: &[String],
        is_given: bool,
    ) -> Result<Vec<Change>> {
        let (state, mut changes) = (self.engine.0.state.lock(), Vec::new());
        for path in objects {
            let target = match are_schemas {
                true if grants.iter().any(|(_, column)| column.is_some()) => {
                    return Err(Code::BadStatement.error("a schema has no columns"));
                }
                true => self.schema_of(path).and_then(|schema| {
                    state.catalog.check_schema(&schema).map(|()| Target::Schema(schema))
                })?,
                false => state.grantable(state.catalog.find(path, &self.schema)?, grants)?,
            };
            for name in grantees {
                let id = state.access.find(name)?;
                let mut own: Grants =
                    state.access.grants.get(&(target.clone(), id)).cloned().unwrap_or_default();
                match is_given {
                    true => own.extend(grants.iter().cloned()),
                    false
                        if own.contains(&(Privilege::Select, None))
                            && grants.iter().any(|(_, column)| column.is_some()) =>
                    {
                        let error = Code::WrongState.error(format!("\"{name}\" has SELECT on the whole of \"{path}\", so a column cannot be taken out of it"));
                        return Err(error.with_hint("revoke that, and grant the other columns"));
                    }
                    false => own.retain(|grant| {
                        !grants.contains(grant) && !grants.contains(&(grant.0, None))
                    }),
                }
                changes.push(Change::Grants(target.clone(), id, own));
            }
        }
        Ok(changes)
    }

    fn access_changes(
        &self,
        statement: &AccessStatement,
        sql: &str,
        running: &Running,
    ) -> Result<Vec<Change>> {
        let lock = || self.engine.0.state.lock();
        let one = |id, principal| Ok(vec![Change::Principal(id, Some(principal))]);
        match statement {
            AccessStatement::Create { name, password, if_not_exists } => {
                let password = password.as_ref().map(secret).transpose()?;
                let (verifier, state) = (password.as_deref().map(Verifier::new), lock());
                // A script that is run again must not undo a password that the user has changed since.
                let is_repeated = |old: &(UserId, Principal)| {
                    old.1.verifier.is_some() == verifier.is_some()
                        && old.0 <= state.last_stored_user
                };
                if let Ok(old) = state.access.own(name)
                    && (*if_not_exists || is_repeated(&old))
                {
                    if old.1.verifier.zip(password).is_some_and(|(own, given)| !own.accepts(&given))
                    {
                        running.warn(format!("user \"{name}\" exists, and keeps its password; ALTER USER sets another"));
                    }
                    return Ok(Vec::new());
                } else if verifier.is_some()
                    && state.is_serving
                    && state.access.admin_verifier.is_none()
                {
                    running.warn("admin has no password, so anyone on this machine can still read everything; set VIEWMILL_ADMIN_PASSWORD".into());
                }
                state.access.check_free(name)?;
                one(
                    UserId(state.access.last_id.0 + 1),
                    Principal { name: name.clone(), verifier, roles: BTreeSet::new() },
                )
            }
            AccessStatement::SetPassword { user, password } => {
                match (Verifier::new(&secret(password)?), lock().access.own(user)?) {
                    (_, (_, Principal { verifier: None, .. })) => Err(Code::WrongKind
                        .error(format!("\"{user}\" is a role, which has no password"))),
                    (verifier, (id, old)) => one(id, Principal { verifier: Some(verifier), ..old }),
                }
            }
            AccessStatement::Rename { name, new } => {
                let access = &lock().access;
                access
                    .check_free(new)
                    .and_then(|()| access.own(name))
                    .and_then(|(id, old)| one(id, Principal { name: new.clone(), ..old }))
            }
            AccessStatement::Drop { names, if_exists } => {
                let access = &lock().access;
                let names =
                    names.iter().filter(|name| !if_exists || access.names.contains_key(*name));
                names.map(|name| Ok(Change::Principal(access.own(name)?.0, None))).collect()
            }
            AccessStatement::Roles { roles, members, is_given } => {
                lock().access.membership(roles, members, *is_given)
            }
            AccessStatement::Privileges { grants, objects, are_schemas, grantees, is_given } => {
                self.privileges(grants, objects, *are_schemas, grantees, *is_given)
            }
            AccessStatement::CreatePolicy(create) => {
                self.reader(running).create_policy(create, sql)
            }
            AccessStatement::DropPolicy { name, table, is_mask, if_exists } => {
                let state = lock();
                let id = state.catalog.find(table, &self.schema)?;
                let mut changes =
                    state.access.drop_policies(id, name.as_ref(), *is_mask, *if_exists)?;
                // To drop a policy that is not there, with IF EXISTS, opens nothing.
                if name.is_some() && changes.is_empty() {
                    return Ok(changes);
                }
                let own = state.catalog.entries[&id].name.clone();
                let leaves_none = changes.len() == state.access.policies_on(id).count();
                let hid_rows = state.access.protected.get(&own) == Some(&Protection::Rows);
                if !is_mask && name.is_none() {
                    let left = (!leaves_none).then_some(Protection::Masks);
                    changes.push(Change::Protected(own, left));
                } else if leaves_none && !hid_rows {
                    changes.push(Change::Protected(own, None));
                }
                Ok(changes)
            }
        }
    }

    pub(crate) fn change_access(
        &mut self,
        statement: &AccessStatement,
        sql: &str,
        running: &Running,
    ) -> Result<()> {
        let shared = self.engine.0.clone();
        self.check_writable()
            .and_then(|()| self.transaction.leave(&shared, "a change of access"))?;
        // No other session's table may be waiting for its commit, or it could be rolled back from under a grant.
        self.transaction.take_turn(&shared, &|| running.check())?;
        self.writing(|session| {
            session.interrupt.login.check()?;
            let changes = session.access_changes(statement, sql, running)?;
            let mut state = shared.state.lock();
            state.change_access(changes)?;
            // The session that sets its own user's password knows the new one.
            if let Some(login) = state.access.logins.get(&session.user) {
                session.interrupt.login = login.clone();
            }
            Ok(())
        })?;
        let what = match statement {
            AccessStatement::Create { name, password: Some(_), .. } => {
                format!("CREATE USER {name}")
            }
            AccessStatement::SetPassword { user, .. } => format!("ALTER USER {user} PASSWORD"),
            _ => sql.split_whitespace().collect::<Vec<_>>().join(" "),
        };
        let user = shared.state.lock().access.name(self.user)?.to_string();
        shared.log_access(format_args!("changed by {user}: {what}"));
        Ok(())
    }
}
