//! Names that have had policies. A table or view with such a name and no policy of its own is
//! *closed*: no grant holds on it or on what reads it. Otherwise a schema's grant would show all of
//! a table that was dropped and made again. A mask alone does not open a name that has hidden rows.
//!
//! A name is marked as soon as it has a policy, so a drop, a rollback or a crash has nothing to do.

use viewmill_change::RelationId;
use viewmill_sql::Name;

use crate::access::{Change, Protection};
use crate::catalog::Catalog;

impl Catalog {
    pub fn is_closed(&self, id: RelationId) -> bool {
        let entry = &self.entries[&id];
        let Some(needed) = self.access.protected.get(&entry.name) else { return false };
        entry.is_relation() && self.access.protection_of(id) < Some(*needed)
    }

    /// Whether the relation is closed, or reads one that is.
    pub(crate) fn reads_closed(&self, id: RelationId) -> bool {
        !self.access.protected.is_empty()
            && self.upstream([id]).into_iter().any(|id| self.is_closed(id))
    }

    /// The relations that are closed.
    pub fn closed(&self) -> Vec<RelationId> {
        let named = self.access.protected.keys().filter_map(|name| self.names.get(name));
        named.copied().filter(|id| self.is_closed(*id)).collect()
    }

    /// A warning for each relation that is closed, and was not `before`.
    pub fn closures_since(&self, before: &[RelationId]) -> Vec<String> {
        let mut warnings = Vec::new();
        for id in self.closed().into_iter().filter(|id| !before.contains(id)) {
            let entry = &self.entries[&id];
            let needed = match self.access.protected[&entry.name] {
                Protection::Masks => "one",
                Protection::Rows => "a row access policy",
            };
            warnings.push(format!(
                "{} is closed to other users, as its name has had policies; give it {needed}, or run DROP ALL ROW ACCESS POLICIES ON {}",
                entry.title(),
                entry.name
            ));
        }
        warnings
    }

    /// What marks the `new` name that a relation is about to take, if its present one is marked.
    pub fn carried_protection(&self, id: RelationId, new: &Name) -> Option<Change> {
        self.protecting(new, *self.access.protected.get(&self.entries[&id].name)?)
    }

    /// What marks the names that have policies, in a folder that was written without marks.
    pub fn missing_protections(&self) -> Vec<Change> {
        let missing = |(name, id): (&Name, &RelationId)| {
            self.protecting(name, self.access.protection_of(*id)?)
        };
        self.names.iter().filter_map(missing).collect()
    }

    fn protecting(&self, name: &Name, protection: Protection) -> Option<Change> {
        let is_more = self.access.protected.get(name) < Some(&protection);
        is_more.then(|| Change::Protected(name.clone(), Some(protection)))
    }
}
