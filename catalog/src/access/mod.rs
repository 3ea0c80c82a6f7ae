//! Users, roles, grants, owners and policies, and the comments that are kept beside them.

mod changes;
mod password;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{Bindings, Name, Privilege};

pub use password::{Verifier, sha256, slow_digest};

use crate::schema::Schema;

/// A user or a role, under whatever name it has. It is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UserId(u64);

impl UserId {
    pub const ADMIN: Self = Self(0);
    /// The role that everyone has.
    pub const PUBLIC: Self = Self(1);

    /// The id that is given out after this one.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn number(self) -> u64 {
        self.0
    }

    pub fn is_admin(self) -> bool {
        self == Self::ADMIN
    }
}

/// This and the types below, up to [`Change`], are part of the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    /// A role has none.
    pub verifier: Option<Verifier>,
    pub roles: BTreeSet<UserId>,
    /// For admin, that of the password in the environment which its own has taken the place of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Verifier>,
}

impl Principal {
    pub fn new(name: &str, verifier: Option<Verifier>) -> Self {
        Self { name: name.into(), verifier, roles: BTreeSet::new(), replaces: None }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Target {
    Schema(Schema),
    Relation(RelationId),
}

/// Each with the one column that it is limited to, if it is.
pub type Grants = BTreeSet<(Privilege, Option<String>)>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Policy {
    pub sql: String,
    pub bindings: Bindings,
    /// Those that a row access policy is granted to, or that a mask excepts.
    pub principals: BTreeSet<UserId>,
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        self.sql == other.sql && self.principals == other.principals
    }
}

/// Its relation, whether it is a mask, and its name.
pub type PolicyKey = (RelationId, bool, String);

/// The relations that rows have been copied from, each with who did that.
pub type Origins = BTreeSet<(RelationId, UserId)>;

/// What a comment is on, and the column of that if it is on one.
pub type Subject = (Target, Option<String>);

/// What something now is. With None or nothing, it is gone.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Principal(UserId, Option<Principal>),
    Grants(Target, UserId, Grants),
    Policy(PolicyKey, Option<Policy>),
    /// A relation with this name is closed while its own policies come to less.
    Protected(Name, Option<Protection>),
    /// What has no owner is admin's.
    Owner(RelationId, Option<UserId>),
    Origins(RelationId, Origins),
    Comment(Subject, Option<String>),
}

impl Change {
    /// The relation that it is about, if it is about one.
    pub fn relation(&self) -> Option<RelationId> {
        match self {
            Self::Grants(Target::Relation(id), ..)
            | Self::Policy((id, ..), _)
            | Self::Owner(id, _)
            | Self::Origins(id, _)
            | Self::Comment((Target::Relation(id), _), _) => Some(*id),
            _ => None,
        }
    }
}

/// The most that a relation's policies hide, from less to more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protection {
    Masks,
    Rows,
}

#[derive(Clone)]
pub struct Access {
    pub principals: BTreeMap<UserId, Principal>,
    pub names: BTreeMap<String, UserId>,
    pub last_id: UserId,
    pub grants: BTreeMap<(Target, UserId), Grants>,
    pub policies: BTreeMap<PolicyKey, Policy>,
    /// These names have had policies, which admin has not dropped.
    pub protected: BTreeMap<Name, Protection>,
    pub owners: BTreeMap<RelationId, UserId>,
    /// Of the tables that have owners. One that is gone had policies when it was dropped.
    pub origins: BTreeMap<RelationId, Origins>,
    pub comments: BTreeMap<Subject, String>,
}

impl Default for Access {
    fn default() -> Self {
        let (principals, names, grants, policies) = Default::default();
        let mut access = Self {
            principals,
            names,
            last_id: UserId::ADMIN,
            grants,
            policies,
            protected: BTreeMap::new(),
            owners: BTreeMap::new(),
            origins: BTreeMap::new(),
            comments: BTreeMap::new(),
        };
        for (id, name) in [(UserId::ADMIN, "admin"), (UserId::PUBLIC, "public")] {
            access.apply(Change::Principal(id, Some(Principal::new(name, None))));
        }
        access
    }
}

impl Access {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Principal(id, new) => {
                self.last_id = self.last_id.max(id);
                self.principals.remove(&id).and_then(|old| self.names.remove(&old.name));
                match new {
                    Some(new) => {
                        self.names.insert(new.name.clone(), id);
                        self.principals.insert(id, new);
                    }
                    None => {
                        self.grants.retain(|(_, grantee), _| *grantee != id);
                        let sets = self.principals.values_mut().map(|other| &mut other.roles);
                        sets.chain(self.policies.values_mut().map(|policy| &mut policy.principals))
                            .for_each(|set| _ = set.remove(&id));
                    }
                }
            }
            Change::Grants(target, id, grants) if grants.is_empty() => {
                drop(self.grants.remove(&(target, id)))
            }
            Change::Grants(target, id, grants) => drop(self.grants.insert((target, id), grants)),
            Change::Policy(key, None) => drop(self.policies.remove(&key)),
            Change::Policy(key, Some(policy)) => drop(self.policies.insert(key, policy)),
            Change::Protected(name, Some(least)) => _ = self.protected.insert(name, least),
            Change::Protected(name, None) => _ = self.protected.remove(&name),
            Change::Owner(id, Some(user)) => _ = self.owners.insert(id, user),
            Change::Owner(id, None) => _ = self.owners.remove(&id),
            Change::Origins(id, origins) if origins.is_empty() => drop(self.origins.remove(&id)),
            Change::Origins(id, origins) => drop(self.origins.insert(id, origins)),
            Change::Comment(subject, Some(text)) => drop(self.comments.insert(subject, text)),
            Change::Comment(subject, None) => drop(self.comments.remove(&subject)),
        }
    }

    /// What the thing that `change` sets is now.
    pub fn present(&self, change: &Change) -> Change {
        match change {
            Change::Principal(id, _) => Change::Principal(*id, self.principals.get(id).cloned()),
            Change::Grants(target, id, _) => {
                let grants = self.grants.get(&(target.clone(), *id)).cloned();
                Change::Grants(target.clone(), *id, grants.unwrap_or_default())
            }
            Change::Policy(key, _) => Change::Policy(key.clone(), self.policies.get(key).cloned()),
            Change::Protected(name, _) => {
                Change::Protected(name.clone(), self.protected.get(name).copied())
            }
            Change::Owner(id, _) => Change::Owner(*id, self.owners.get(id).copied()),
            Change::Origins(id, _) => {
                Change::Origins(*id, self.origins.get(id).cloned().unwrap_or_default())
            }
            Change::Comment(subject, _) => {
                Change::Comment(subject.clone(), self.comments.get(subject).cloned())
            }
        }
    }

    /// Whether the users and roles that `change` names exist, and a name or an id that it gives is free.
    pub fn admits(&self, change: &Change) -> bool {
        let exists = |id: &UserId| self.principals.contains_key(id);
        match change {
            Change::Principal(id, Some(new)) => {
                (exists(id) || *id > self.last_id)
                    && self.names.get(&new.name).is_none_or(|owner| owner == id)
                    && new.roles.iter().all(exists)
            }
            Change::Principal(id, None) => self.owners.values().all(|owner| owner != id),
            Change::Grants(_, id, _) | Change::Owner(_, Some(id)) => exists(id),
            Change::Policy(_, Some(policy)) => policy.principals.iter().all(exists),
            _ => true,
        }
    }

    /// Whether [`Self::forget`] might change something.
    pub fn mentions(&self, id: RelationId) -> bool {
        self.policies_on(id).next().is_some()
            || self.owners.contains_key(&id)
            || !self.origins.is_empty()
            || self.comments_on(Target::Relation(id)).next().is_some()
            || self.grants.keys().any(|(target, _)| *target == Target::Relation(id))
    }

    /// The changes that give it again.
    pub fn save(&self) -> impl Iterator<Item = Change> {
        let principals = self
            .principals
            .iter()
            .map(|(id, principal)| Change::Principal(*id, Some(principal.clone())));
        let grants = self
            .grants
            .iter()
            .map(|((target, id), grants)| Change::Grants(target.clone(), *id, grants.clone()));
        let protected = self
            .protected
            .iter()
            .map(|(name, least)| Change::Protected(name.clone(), Some(*least)));
        let owners = self.owners.iter().map(|(id, user)| Change::Owner(*id, Some(*user)));
        let origins =
            self.origins.iter().map(|(id, origins)| Change::Origins(*id, origins.clone()));
        let comments =
            self.comments.iter().map(|(on, text)| Change::Comment(on.clone(), Some(text.clone())));
        principals
            .chain(grants)
            .chain(protected)
            .chain(owners)
            .chain(origins)
            .chain(comments)
            .chain(
                self.policies
                    .iter()
                    .map(|(key, policy)| Change::Policy(key.clone(), Some(policy.clone()))),
            )
    }

    /// Each with its column, if it is on one.
    pub fn comments_on(&self, target: Target) -> impl Iterator<Item = (&Option<String>, &String)> {
        let from = self.comments.range((target.clone(), None)..);
        from.map_while(move |((other, column), text)| (*other == target).then_some((column, text)))
    }

    /// Each grantee's.
    pub fn grants_on(&self, target: Target) -> impl Iterator<Item = (UserId, &Grants)> {
        let from = self.grants.range((target.clone(), UserId::ADMIN)..);
        from.map_while(move |((other, user), grants)| (*other == target).then_some((*user, grants)))
    }

    pub fn owner(&self, id: RelationId) -> UserId {
        self.owners.get(&id).copied().unwrap_or(UserId::ADMIN)
    }

    /// Forgets all about a relation that is gone. If it had policies, what was copied from it stays hidden.
    pub fn forget(&mut self, id: RelationId) {
        if self.policies_on(id).next().is_none() {
            self.origins.values_mut().for_each(|origins| origins.retain(|(from, _)| *from != id));
        }
        self.origins.retain(|table, origins| *table != id && !origins.is_empty());
        self.owners.remove(&id);
        self.comments.retain(|(target, _), _| *target != Target::Relation(id));
        self.grants.retain(|(target, _), _| *target != Target::Relation(id));
        self.policies.retain(|(relation, ..), _| *relation != id);
    }

    /// The changes that end the grants on all but `schemas`.
    pub fn outside(&self, schemas: &BTreeSet<Schema>) -> Vec<Change> {
        let on_schemas = self.grants.keys().map_while(|(target, id)| {
            if let Target::Schema(schema) = target { Some((schema, id)) } else { None }
        });
        let gone = on_schemas.filter(|(schema, _)| !schemas.contains(schema));
        gone.map(|(schema, id)| Change::Grants(Target::Schema(schema.clone()), *id, Grants::new()))
            .collect()
    }

    pub fn find(&self, name: &str) -> Result<UserId> {
        let unknown = || {
            Code::UndefinedObject
                .error(format!("user or role \"{name}\" does not exist"))
                .suggesting(name, self.names.keys())
        };
        self.names.get(name).copied().ok_or_else(unknown)
    }

    /// It fails once the user has been dropped.
    pub fn name(&self, user: UserId) -> Result<&str> {
        let principal = self.principals.get(&user).ok_or_else(|| {
            Code::Forbidden.error("permission denied: this user has been dropped")
        })?;
        Ok(&principal.name)
    }

    /// Itself and all its roles, directly or not. One that has been dropped has none.
    pub fn roles(&self, user: UserId) -> BTreeSet<UserId> {
        let (mut all, mut waiting) = (BTreeSet::new(), vec![UserId::PUBLIC, user]);
        while let Some(id) = waiting.pop().filter(|_| self.principals.contains_key(&user)) {
            waiting.extend(
                self.principals
                    .get(&id)
                    .filter(|_| all.insert(id))
                    .into_iter()
                    .flat_map(|principal| &principal.roles),
            );
        }
        all
    }

    /// Its name, and then those of its roles.
    pub fn caller(&self, user: UserId) -> Option<Vec<String>> {
        let roles = self.roles(user).into_iter().filter(|role| *role != user);
        [user].into_iter().chain(roles).map(|id| self.name(id).ok().map(String::from)).collect()
    }

    /// Whether any user has a password.
    pub fn has_passwords(&self) -> bool {
        self.principals.values().any(|principal| principal.verifier.is_some())
    }

    pub fn has_policies(&self) -> bool {
        !self.policies.is_empty()
    }

    pub fn policies_on(&self, id: RelationId) -> impl Iterator<Item = (&PolicyKey, &Policy)> {
        self.policies
            .range((id, false, String::new())..)
            .take_while(move |((relation, ..), _)| *relation == id)
    }

    pub fn protection_of(&self, id: RelationId) -> Option<Protection> {
        let kind = |is_mask: bool| if is_mask { Protection::Masks } else { Protection::Rows };
        self.policies_on(id).map(|((_, is_mask, _), _)| kind(*is_mask)).max()
    }

    /// The row access policies that are granted to a user, if the relation has any at all, and the masks that bind the user.
    pub fn binding(&self, user: UserId, id: RelationId) -> (Option<Vec<&Policy>>, Vec<&Policy>) {
        let (roles, mut rows, mut masks) = (self.roles(user), None::<Vec<_>>, Vec::new());
        for ((_, is_mask, _), policy) in self.policies_on(id).filter(|_| !user.is_admin()) {
            let is_named = !policy.principals.is_disjoint(&roles);
            match is_mask {
                true => masks.extend((!is_named).then_some(policy)),
                false => rows.get_or_insert_default().extend(is_named.then_some(policy)),
            }
        }
        let shows_all = |policy: &&Policy| policy.parsed().is_ok_and(|policy| policy.shows_all());
        (rows.filter(|rows| !rows.iter().any(shows_all)), masks)
    }

    /// The columns of the relation that have a mask, for anyone.
    pub fn masked_columns(&self, id: RelationId) -> impl Iterator<Item = String> {
        self.policies_on(id).flat_map(|(_, policy)| {
            match policy.parsed().map(|policy| policy.rule) {
                Ok(viewmill_sql::Rule::Mask(columns, _)) => columns,
                _ => Vec::new(),
            }
        })
    }

    /// Whether a policy on the relation itself hides something from the user.
    pub fn binds(&self, user: UserId, id: RelationId) -> bool {
        self.policies_on(id).next().is_some()
            && matches!(self.binding(user, id), (rows, masks) if rows.is_some() || !masks.is_empty())
    }
}

impl Policy {
    pub fn parsed(&self) -> Result<viewmill_sql::CreatePolicy> {
        match viewmill_sql::Script::new(&self.sql)
            .next()
            .transpose()?
            .map(|parsed| parsed.statement)
        {
            Some(viewmill_sql::Statement::Access(viewmill_sql::AccessStatement::CreatePolicy(
                policy,
            ))) => Ok(policy),
            _ => Err(Code::Damaged.error("a policy's statement defines no policy")),
        }
    }
}
