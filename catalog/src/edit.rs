//! What a transaction does to names and access. Its edits are private until it commits, and each of
//! its statements sees them applied to the newest catalog. If another transaction has since done
//! something that they cannot follow, that is a conflict.

use std::sync::Arc;

use arrow::datatypes::DataType;
use viewmill_change::{Code, Error, RelationId, Result};

use crate::access::Change;
use crate::catalog::Catalog;
use crate::entry::{Body, Entry};
use crate::schema::{Schema, schema_of};

#[derive(Clone)]
pub enum Edit {
    /// Gives an entry the name that its definition has.
    Name(RelationId),
    /// Takes an entry's name. It is removed at the commit, unless it has been given another.
    Unname(RelationId),
    /// The same for an entry that only `CASCADE` has reached, which another transaction may drop first.
    Cascade(RelationId),
    /// Gives an entry other names, for itself or for columns. Its rows and its operators stay.
    Relabel {
        id: RelationId,
        before: Arc<Entry>,
        after: Arc<Entry>,
    },
    AddSchema(Schema),
    DropSchema(Schema),
    /// Sets something that was as `before` says when the change was worked out.
    Access {
        before: Box<Change>,
        after: Box<Change>,
    },
}

fn conflict(what: impl std::fmt::Display) -> Error {
    Code::Conflict
        .error(format!("another transaction {what} first"))
        .with_hint("run the transaction again")
}

impl Catalog {
    /// The edits that make `changes` to access, in turn.
    pub fn access_edits(&self, changes: Vec<Change>) -> Vec<Edit> {
        let mut access = self.access.as_ref().clone();
        let mut edits = Vec::new();
        for after in changes {
            let before = Box::new(access.present(&after));
            access.apply(after.clone());
            edits.push(Edit::Access { before, after: Box::new(after) });
        }
        edits
    }

    /// The edit that makes `entry` that of `id`.
    pub fn relabelling(&self, id: RelationId, entry: Entry) -> Edit {
        Edit::Relabel { id, before: self.entries[&id].clone(), after: entry.into() }
    }

    /// Whether this draft has given a column of `id` another name.
    pub fn has_renamed_column(&self, id: RelationId) -> bool {
        self.originals
            .get(&id)
            .is_some_and(|old| old.column_names() != self.entries[&id].column_names())
    }

    pub fn edited(&self, edits: &[Edit]) -> Result<Self> {
        let mut catalog = self.clone();
        catalog.version = Self::new_version();
        for edit in edits {
            catalog.edit(edit)?;
        }
        for (name, id) in &catalog.names {
            let entry = &catalog.entries[id];
            if !catalog.schemas.contains(&schema_of(name)) && !name.is_temporary() {
                return Err(conflict(format_args!("changed the schema of {}", entry.title())));
            } else if entry
                .reads
                .keys()
                .any(|read| self.entries.contains_key(read) && !catalog.is_named(*read))
            {
                return Err(conflict(format_args!("changed what {} depends on", entry.title())));
            }
        }
        catalog.check_enums(self, edits)?;
        catalog.check_column_names(edits)?;
        for change in catalog.access.outside(&catalog.schemas) {
            catalog.change_access(change);
        }
        Ok(catalog)
    }

    /// Fails if something was bound to the old names of columns that have been renamed since.
    fn check_column_names(&self, edits: &[Edit]) -> Result<()> {
        let is_new =
            |id: RelationId| edits.iter().any(|edit| matches!(edit, Edit::Name(own) if *own == id));
        for id in self.originals.keys().copied().filter(|id| self.has_renamed_column(*id)) {
            let readers =
                self.dependants(id).map(|(id, _)| id).chain(self.indexes_on(id).map(|(id, _)| id));
            if Vec::from_iter(readers)
                .iter()
                .any(|it| !self.originals.contains_key(it) && !is_new(*it))
            {
                return Err(conflict(format_args!(
                    "made something that reads {}",
                    self.entries[&id].title()
                )));
            }
        }
        Ok(())
    }

    /// Fails if the `edits` of `before` leave an entry with an enum that has been dropped.
    fn check_enums(&self, before: &Self, edits: &[Edit]) -> Result<()> {
        let type_of = |id: &RelationId| match &before.entries.get(id)?.body {
            Body::Type(data_type) => Some(data_type),
            _ => None,
        };
        let (mut named, mut dropped) = (Vec::new(), Vec::new());
        for edit in edits {
            match edit {
                Edit::Name(id) => named.push(id),
                Edit::Unname(id) | Edit::Cascade(id) => dropped.extend(type_of(id)),
                _ => {}
            }
        }
        let kept = Vec::from_iter(self.names.values().filter_map(type_of));
        for id in self.names.values().filter(|id| named.contains(id) || !dropped.is_empty()) {
            let entry = &self.entries[id];
            let is_lost = |used: &&DataType| {
                !kept.contains(used) && (named.contains(&id) || dropped.contains(used))
            };
            if entry.enums().iter().any(is_lost) {
                return Err(conflict(format_args!(
                    "changed the use of a type of {}",
                    entry.title()
                )));
            }
        }
        Ok(())
    }

    fn edit(&mut self, edit: &Edit) -> Result<()> {
        match edit {
            Edit::Name(id) => {
                let gone = || conflict("dropped or replaced what this one's definitions read");
                let entry = self.entries.get(id).ok_or_else(gone)?;
                if self.names.insert(entry.name.clone(), *id).is_some_and(|other| other != *id) {
                    return Err(conflict(format_args!("took the name \"{}\"", entry.name)));
                }
            }
            Edit::Unname(id) => {
                if !self.names.values().any(|other| other == id) {
                    return Err(conflict("dropped what this one drops"));
                }
                self.names.retain(|_, other| other != id);
            }
            Edit::Cascade(id) => self.names.retain(|_, other| other != id),
            Edit::Relabel { id, before, after } => {
                if !self.entries.get(id).is_some_and(|present| Arc::ptr_eq(present, before)) {
                    return Err(conflict(format_args!("changed {}", before.title())));
                }
                if self.is_named(*id) {
                    self.names.remove(&before.name);
                }
                self.originals.entry(*id).or_insert_with(|| before.clone());
                self.entries.insert(*id, after.clone());
                self.edit(&Edit::Name(*id))?;
            }
            Edit::AddSchema(schema) => {
                if !self.schemas.insert(schema.clone()) {
                    return Err(conflict(format_args!("made schema \"{}\"", schema.1)));
                }
            }
            Edit::DropSchema(schema) => {
                self.schemas.remove(schema);
                for change in self.access.outside(&self.schemas) {
                    self.change_access(change);
                }
            }
            Edit::Access { before, after } => {
                let has_relation = after.relation().is_none_or(|id| self.entries.contains_key(&id));
                if !has_relation
                    || self.access.present(after) != **before
                    || !self.access.admits(after)
                {
                    return Err(conflict("changed the same users, grants or policies"));
                }
                self.change_access(after.as_ref().clone());
            }
        }
        Ok(())
    }
}
