//! Names that have had policies. A table or view with such a name and no policy of its own is
//! *closed*: no grant holds on it or on what reads it. Otherwise a schema's grant would show all of
//! a table that was dropped and made again. A mask alone does not open a name that has hidden rows.
//!
//! A name is marked as soon as it has a policy, so a drop, a rollback or a crash has nothing to do.

use viewmill_change::RelationId;
use viewmill_sql::Name;

use super::{Change, Protection};
use crate::epochs::State;
use crate::journal::Record;

impl State {
    pub fn is_closed(&self, id: RelationId) -> bool {
        let entry = &self.catalog.entries[&id];
        let Some(needed) = self.access.protected.get(&entry.name) else { return false };
        entry.is_relation() && self.access.protection_of(id) < Some(*needed)
    }

    /// Whether the relation is closed, or reads one that is.
    pub(super) fn reads_closed(&self, id: RelationId) -> bool {
        !self.access.protected.is_empty()
            && self.catalog.upstream([id]).into_iter().any(|id| self.is_closed(id))
    }

    /// The relations that are closed.
    pub fn closed(&self) -> Vec<RelationId> {
        let named = self.access.protected.keys().filter_map(|name| self.catalog.names.get(name));
        named.copied().filter(|id| self.is_closed(*id)).collect()
    }

    /// A warning for each relation that is closed, and was not `before`.
    pub fn closures_since(&self, before: &[RelationId]) -> Vec<String> {
        let mut warnings = Vec::new();
        for id in self.closed().into_iter().filter(|id| !before.contains(id)) {
            let entry = &self.catalog.entries[&id];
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

    /// Marks the `new` name that a relation is about to take, if its present one is marked.
    pub fn carry_protection(&mut self, id: RelationId, new: &Name) {
        if let Some(protection) = self.access.protected.get(&self.catalog.entries[&id].name) {
            self.protect(new.clone(), *protection);
        }
    }

    /// Marks the names that have policies in a folder that was written without marks.
    pub fn protect_stored_names(&mut self) {
        let ids = Vec::from_iter(self.access.policies.keys().map(|(id, ..)| *id));
        for id in ids {
            if let Some(entry) = self.catalog.entries.get(&id)
                && let Some(protection) = self.access.protection_of(id)
            {
                self.protect(entry.name.clone(), protection);
            }
        }
    }

    fn protect(&mut self, name: Name, protection: Protection) {
        if self.access.protected.get(&name) < Some(&protection) {
            let change = Change::Protected(name, Some(protection));
            self.journal.note(Record::Access(Box::new(change.clone())));
            self.access.apply(change);
        }
    }
}
