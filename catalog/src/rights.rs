//! What a user has been granted, and the refusals. A name that is not granted gets the same answer
//! as one that does not exist.

use std::collections::BTreeSet;

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_sql::{Path, Privilege};

use crate::access::{Change, Grants, Policy, Target, UserId};
use crate::catalog::Catalog;
use crate::schema::{Schema, default_schema, schema_of};
use crate::search::Search;

/// All that a user has on one relation.
pub struct Rights(Grants);

impl Rights {
    fn all() -> Self {
        Self(Privilege::ALL.into_iter().map(|privilege| (privilege, None)).collect())
    }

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
        if user.is_admin() || !self.entries.contains_key(&id) {
            return Rights::all();
        } else if self.reads_closed(id) {
            return Rights(Grants::new());
        }
        let mut rights = self.granted(user, id);
        if rights.reads_any() && !self.is_passed_on(user, id) {
            rights.0.retain(|(privilege, _)| *privilege != Privilege::Select);
        }
        rights
    }

    /// What has been granted on the relation itself, or comes with owning it.
    fn granted(&self, user: UserId, id: RelationId) -> Rights {
        let entry = &self.entries[&id];
        if !entry.is_relation() {
            return Rights(Grants::new());
        } else if self.owns(user, id) {
            return Rights::all();
        }
        let targets = [Target::Relation(id), Target::Schema(schema_of(&entry.name))];
        let roles = self.access.roles(user).into_iter();
        let grants = roles
            .flat_map(|role| targets.clone().map(|target| self.access.grants.get(&(target, role))));
        Rights(
            grants
                .flatten()
                .flatten()
                .filter(|(it, _)| Privilege::ALL.contains(it))
                .cloned()
                .collect(),
        )
    }

    /// Whether what owners have made at or under the relation shows the user only what they may pass on.
    fn is_passed_on(&self, user: UserId, id: RelationId) -> bool {
        if self.access.owners.is_empty() && self.access.origins.is_empty() {
            return true;
        }
        let may_see_copy = |(from, writer): &(RelationId, UserId)| {
            self.entries.contains_key(from)
                && !self.access.binds(user, *from)
                && !self.is_closed(*from)
                || self.access.roles(user).contains(writer)
        };
        self.upstream([id]).into_iter().all(|id| {
            self.access.origins.get(&id).into_iter().flatten().all(may_see_copy)
                && self.access.owners.get(&id).is_none_or(|owner| self.is_backed(*owner, user, id))
        })
    }

    /// Whether the `owner` of a view may read all that it does. Where a policy binds the owner, the
    /// `user` must have been granted that too.
    fn is_backed(&self, owner: UserId, user: UserId, view: RelationId) -> bool {
        let reads = &self.entries[&view].reads;
        let metric_views = reads
            .keys()
            .copied()
            .filter(|id| self.entries.get(id).is_some_and(|it| it.metric_view().is_some()));
        let under_metrics =
            self.upstream(metric_views.flat_map(|id| self.entries[&id].reads.keys().copied()));
        let mut named = reads.iter().filter(|(id, _)| {
            self.entries.get(id).is_some_and(|it| it.is_relation()) && !under_metrics.contains(id)
        });
        named.all(|(id, columns)| {
            let may_read = |user| {
                let rights = self.granted(user, *id);
                rights.reads_any() && columns.iter().all(|column| rights.reads(column))
            };
            let is_bound =
                || self.upstream([*id]).into_iter().any(|id| self.access.binds(owner, id));
            may_read(owner) && (may_read(user) || !is_bound())
        })
    }

    /// Whether the user may alter it. An index is its relation's owner's.
    pub fn owns(&self, user: UserId, id: RelationId) -> bool {
        let id = self
            .entries
            .get(&id)
            .and_then(|entry| entry.index())
            .map_or(id, |index| index.relation);
        user.is_admin()
            || self.access.owners.get(&id).is_some_and(|it| self.access.roles(user).contains(it))
    }

    /// Whether the user may be told that it exists.
    pub fn knows(&self, user: UserId, id: RelationId) -> bool {
        self.owns(user, id) || self.rights(user, id).is_any()
    }

    pub fn may_create(&self, user: UserId, schema: &Schema) -> bool {
        let roles = self.access.roles(user);
        let mut grants = self.access.grants_on(Target::Schema(schema.clone()));
        user.is_admin()
            || grants.any(|(role, own)| {
                roles.contains(&role) && own.contains(&(Privilege::Create, None))
            })
    }

    /// What notes that `writer` has put rows into `table` that come from `read`, if the table has an owner
    /// and that is news.
    pub fn copying(
        &self,
        writer: UserId,
        table: RelationId,
        read: &BTreeSet<RelationId>,
    ) -> Option<Change> {
        self.access.owners.get(&table).filter(|_| !writer.is_admin())?;
        let before = self.access.origins.get(&table).cloned().unwrap_or_default();
        let mut origins = before.clone();
        for id in self.upstream(read.iter().copied()).into_iter().filter(|id| *id != table) {
            origins.extend(self.entries[&id].is_relation().then_some((id, writer)));
            origins.extend(self.access.origins.get(&id).into_iter().flatten());
        }
        (origins != before).then_some(Change::Origins(table, origins))
    }

    /// Whether the user may read every row and column of it, as stored.
    pub fn sees_whole(&self, user: UserId, id: RelationId) -> bool {
        user.is_admin()
            || self.rights(user, id).has(Privilege::Select)
                && !self.upstream([id]).into_iter().any(|id| self.access.binds(user, id))
    }

    pub fn sees_schema(&self, user: UserId, schema: &Schema) -> bool {
        user.is_admin()
            || *schema == default_schema()
            || self.access.roles(user).into_iter().any(|role| {
                self.access.grants.contains_key(&(Target::Schema(schema.clone()), role))
            })
            || self.inside(schema).any(|(_, id)| self.knows(user, id))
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
        search: &Search,
        privilege: Option<Privilege>,
    ) -> Result<RelationId> {
        let is_read = privilege == Some(Privilege::Select);
        if user.is_admin() {
            return if is_read {
                self.find_readable(path, search)
            } else {
                self.find(path, search)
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
        let named = search.named(self, path);
        let found =
            named.or_else(|| self.only_one(path, search).filter(|_| is_read)).filter(is_granted);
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
        search: &Search,
        privileges: &[Privilege],
    ) -> Result<()> {
        for &privilege in privileges.iter().filter(|_| !user.is_admin()) {
            let id = self.find_for(user, path, search, Some(privilege))?;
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
