//! What a user has been granted, and the refusals. A name that is not granted gets the same answer
//! as one that does not exist.

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_sql::{Path, Privilege};

use crate::access::{Grants, Policy, Target, UserId};
use crate::catalog::Catalog;
use crate::schema::{Schema, default_schema};

/// All that a user has on one relation.
pub struct Rights(Grants);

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

impl Catalog {
    pub fn rights(&self, user: UserId, id: RelationId) -> Rights {
        let Some(name) =
            self.entries.get(&id).map(|entry| &entry.name).filter(|_| !user.is_admin())
        else {
            return Rights(Privilege::ALL.into_iter().map(|privilege| (privilege, None)).collect());
        };
        if self.reads_closed(id) {
            return Rights(Grants::new());
        }
        let targets =
            [Target::Relation(id), Target::Schema((name.catalog.clone(), name.schema.clone()))];
        let roles = self.access.roles(user).into_iter().filter(|_| self.entries[&id].is_relation());
        let grants = roles
            .flat_map(|role| targets.clone().map(|target| self.access.grants.get(&(target, role))));
        Rights(grants.flatten().flatten().cloned().collect())
    }

    /// Whether the user may read every row and column of it, as stored.
    pub fn sees_whole(&self, user: UserId, id: RelationId) -> bool {
        user.is_admin()
            || self.rights(user, id).has(Privilege::Select)
                && !self.upstream([id]).into_iter().any(|id| self.access.binds(user, id))
    }

    pub fn sees_schema(&self, user: UserId, schema: &Schema) -> bool {
        let mut inside = self
            .names
            .iter()
            .filter(|(name, _)| name.catalog == schema.0 && name.schema == schema.1);
        user.is_admin()
            || *schema == default_schema()
            || self.access.roles(user).into_iter().any(|role| {
                self.access.grants.contains_key(&(Target::Schema(schema.clone()), role))
            })
            || inside.any(|(_, id)| self.rights(user, *id).is_any())
    }

    pub fn check_schema_for(&self, user: UserId, schema: &Schema) -> Result<()> {
        match self.sees_schema(user, schema) {
            true => self.check_schema(schema),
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
                self.find_readable(path, current)
            } else {
                self.find(path, current)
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
        let named = self.names.get(&path.complete(current)).copied();
        let mut alike = self.names.iter().filter(|(name, id)| {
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
            let ((rows, masks), entry) = (self.access.binding(user, id), &self.entries[&id]);
            let key = Vec::from_iter(
                entry.key().into_iter().flatten().map(|at| &entry.columns[at].column.name),
            );
            let is_met = |policy: &&Policy| {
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

    /// All that decides what the user is shown of the relation.
    pub fn standing(&self, user: UserId, id: RelationId) -> Vec<String> {
        let (rights, under) = (self.rights(user, id), self.upstream([id]));
        let mut standing = Vec::from_iter(
            self.entries[&id].column_names().into_iter().filter(|column| !rights.reads(column)),
        );
        if under.iter().any(|id| self.access.binds(user, *id)) {
            standing.extend(self.access.caller(user).into_iter().flatten());
            for id in under {
                let (rows, masks) = self.access.binding(user, id);
                standing.extend([self.entries[&id].sql.clone(), rows.is_some().to_string()]);
                standing.extend(
                    rows.into_iter().flatten().chain(masks).map(|policy| policy.sql.clone()),
                );
            }
        }
        standing
    }
}
