//! What exists, under which names, and what depends on what.
//!
//! An entry that has no name is *pending*: a transaction has made it, and has not committed. Only
//! that transaction's own copy of the catalog names it, so nobody else can find it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{DEFAULT_CATALOG, Kind, Name, Path};

use crate::access::{Access, Change};
use crate::entry::{Entry, IndexDefinition, QUERY_SUFFIX};
use crate::schema::{Names, Schema, default_schema, name_in, schema_of};
use crate::search::Search;

static LAST_VERSION: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Catalog {
    pub schemas: BTreeSet<Schema>,
    pub names: BTreeMap<Name, RelationId>,
    /// An entry that has not changed is shared with earlier catalogs.
    pub entries: BTreeMap<RelationId, Arc<Entry>>,
    /// In a transaction's draft, the entries that it has relabelled, as they were before.
    pub originals: BTreeMap<RelationId, Arc<Entry>>,
    pub access: Arc<Access>,
    /// The materialized views, each after those that it reads.
    pub order: Vec<RelationId>,
    /// Each one's stage, and its place in that order. A view reads gates only of earlier stages.
    pub places: BTreeMap<RelationId, (usize, usize)>,
    pub stages: usize,
    /// The materialized views that read the clock.
    pub timed: Vec<RelationId>,
    pub lakes: Vec<RelationId>,
    pub indexes: Vec<RelationId>,
    pub has_metric_views: bool,
    /// No two catalogs that differ have the same, so it can be the key of a plan.
    pub version: u64,
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            schemas: [default_schema()].into(),
            names: BTreeMap::new(),
            entries: BTreeMap::new(),
            originals: BTreeMap::new(),
            access: Arc::default(),
            order: Vec::new(),
            places: BTreeMap::new(),
            stages: 0,
            timed: Vec::new(),
            lakes: Vec::new(),
            indexes: Vec::new(),
            has_metric_views: false,
            version: 0,
        }
    }
}

impl Catalog {
    /// A version that no catalog has had.
    pub fn new_version() -> u64 {
        LAST_VERSION.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn copy_names(&self) -> Names {
        (self.names.clone(), self.schemas.clone())
    }

    pub fn set_names(&mut self, names: Names) {
        (self.names, self.schemas) = names;
        self.version = Self::new_version();
    }

    pub fn change_access(&mut self, change: Change) {
        Arc::make_mut(&mut self.access).apply(change);
        self.version = Self::new_version();
    }

    pub fn get(&self, id: RelationId) -> Result<&Entry> {
        match self.entries.get(&id) {
            Some(entry) => Ok(entry),
            None => Err(Code::UndefinedRelation.error("a table or view has just been dropped")),
        }
    }

    /// Whether `other` has the very same definition under this id, or lacks one as this does.
    pub fn agrees_on(&self, other: &Self, id: RelationId) -> bool {
        let address = |it: &Self| it.originals.get(&id).or(it.entries.get(&id)).map(Arc::as_ptr);
        address(self) == address(other)
    }

    pub fn check_schema(&self, schema: &Schema) -> Result<()> {
        if self.schemas.contains(schema) {
            return Ok(());
        } else if schema.1.is_empty() {
            return Err(Code::UndefinedSchema
                .error("the search_path has no schema")
                .with_hint("write schema.name"));
        }
        let name = if schema.0 == DEFAULT_CATALOG {
            schema.1.clone()
        } else {
            format!("{}.{}", schema.0, schema.1)
        };
        Err(Code::UndefinedSchema
            .error(format!("schema \"{name}\" does not exist"))
            .with_hint("make it with CREATE SCHEMA"))
    }

    /// What `path` names.
    pub fn find(&self, path: &Path, search: &Search) -> Result<RelationId> {
        search.named(self, path).ok_or_else(|| {
            let error =
                Code::UndefinedRelation.error(format!("relation \"{path}\" does not exist"));
            let name = &path.0[path.0.len() - 1];
            let known = || self.names.keys().filter(|other| search.knows(other));
            let elsewhere =
                Vec::from_iter(known().filter(|other| other.name == *name).map(Name::to_string));
            match elsewhere.is_empty() {
                true => error.suggesting(name, known().map(|other| &other.name)),
                false => error.with_hint(format!("write {}", elsewhere.join(" or "))),
            }
        })
    }

    /// As [`Self::find`]. For reading, a bare name also finds the only relation anywhere that has it.
    pub fn find_readable(&self, path: &Path, search: &Search) -> Result<RelationId> {
        let id =
            self.find(path, search).or_else(|error| self.only_one(path, search).ok_or(error))?;
        match &self.entries[&id] {
            other if !other.is_relation() => {
                Err(Code::WrongKind.error(format!("{} cannot be read", other.title())))
            }
            _ => Ok(id),
        }
    }

    /// The one thing in any schema that has the bare name `path`, of those that the searching user may read.
    pub(crate) fn only_one(&self, path: &Path, search: &Search) -> Option<RelationId> {
        let mut alike = self.names.iter().filter(|(name, id)| {
            path.0 == [name.name.as_str()]
                && search.knows(name)
                && self.rights(search.user, **id).reads_any()
        });
        alike.next().filter(|_| alike.next().is_none()).map(|(_, id)| *id)
    }

    /// The names in a schema.
    pub fn inside(&self, schema: &Schema) -> impl Iterator<Item = (&Name, RelationId)> {
        let names = self.names.range(name_in(schema.clone(), "")..).map(|(name, id)| (name, *id));
        names.take_while(|(name, _)| name.catalog == schema.0 && name.schema == schema.1)
    }

    /// The functions that `path` names, from the first schema that has any. Each has its parameters' types
    /// after that name.
    pub fn functions(&self, path: &Path, search: &Search) -> Vec<RelationId> {
        let called = |mut first: Name| {
            first.name.push('(');
            let is_alike = |name: &Name| {
                schema_of(name) == schema_of(&first) && name.name.starts_with(&first.name)
            };
            let alike = self.names.range(&first..).take_while(|(name, _)| is_alike(name));
            let mut ids = Vec::from_iter(alike.map(|(_, id)| *id));
            ids.retain(|id| self.entries[id].kind() == Kind::Function);
            (!ids.is_empty() && self.sees_schema(search.user, &schema_of(&first))).then_some(ids)
        };
        search.meanings(self, path).into_iter().find_map(called).unwrap_or_default()
    }

    /// What has the `name` that a new thing of `kind` is to have. It is an error unless `tolerated`.
    pub fn taken(&self, name: &Name, kind: Kind, tolerated: bool) -> Result<Option<RelationId>> {
        if !name.is_temporary() {
            self.check_schema(&schema_of(name))?;
        } else if !matches!(kind, Kind::Table | Kind::Index) {
            return Err(Code::Unsupported.error(format!("a temporary {kind} is not supported")));
        }
        match self.names.get(name).map(|id| (*id, &self.entries[id])) {
            Some((_, other)) if !tolerated || other.kind() != kind => {
                let hint = if other.kind() == kind
                    && !matches!(kind, Kind::Table | Kind::Index | Kind::Type)
                {
                    "use CREATE OR REPLACE, or DROP it first"
                } else {
                    "DROP it first"
                };
                Err(Code::AlreadyExists
                    .error(format!("{} already exists", other.title()))
                    .with_hint(hint))
            }
            found => Ok(found.map(|(id, _)| id)),
        }
    }

    /// The table that `path` names, if users may write it.
    pub fn find_writable(&self, path: &Path, search: &Search) -> Result<RelationId> {
        let id = self.find(path, search)?;
        let entry = &self.entries[&id];
        if entry.stored_table()?.connector.is_some() {
            let message = format!("{} has a connector, so it cannot be written", entry.title());
            return Err(Code::WrongKind.error(message));
        }
        Ok(id)
    }

    /// Adds or replaces an entry. This gives it no name.
    pub fn put(&mut self, id: RelationId, entry: Entry) {
        self.entries.insert(id, Arc::new(entry));
        self.originals.remove(&id);
        self.sort();
    }

    /// Removes an entry, with its name, grants and policies.
    pub fn remove(&mut self, id: RelationId) {
        self.names.retain(|_, other| *other != id);
        self.entries.remove(&id);
        if self.access.mentions(id) {
            Arc::make_mut(&mut self.access).forget(id);
        }
        self.sort();
    }

    /// Works out again all that follows from the entries.
    fn sort(&mut self) {
        self.version = Self::new_version();
        self.has_metric_views = self.entries.values().any(|entry| entry.metric_view().is_some());
        self.lakes = self.entries.keys().copied().filter(|id| self.entries[id].is_lake()).collect();
        let indexes = self.entries.iter().filter(|(_, entry)| entry.index().is_some());
        self.indexes = indexes.map(|(id, _)| *id).collect();
        self.order = self.upstream(self.entries.keys().copied());
        self.order.retain(|id| self.entries[id].materialized().is_some());
        (self.places, self.timed, self.stages) = Default::default();
        // The first stage that can read each view.
        let mut readable = BTreeMap::<RelationId, usize>::new();
        for (place, &id) in self.order.iter().enumerate() {
            let view = self.entries[&id].materialized().expect("only these are in the order");
            let stages = view.inputs.iter().filter_map(|input| readable.get(input).copied());
            let stage = stages.max().unwrap_or(0);
            readable.insert(id, stage + usize::from(view.policy.has_gate));
            self.places.insert(id, (stage, place));
            self.stages = self.stages.max(stage + 1);
            if view.timed {
                self.timed.push(id);
            }
        }
    }

    /// `ids` and all that they read, each after what it reads.
    pub fn upstream(&self, ids: impl IntoIterator<Item = RelationId>) -> Vec<RelationId> {
        self.upstream_until(ids, |_| false)
    }

    /// As [`Self::upstream`], without looking under those at which it `ends`.
    pub fn upstream_until(
        &self,
        ids: impl IntoIterator<Item = RelationId>,
        ends: impl Fn(RelationId) -> bool,
    ) -> Vec<RelationId> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut stack: Vec<(RelationId, bool)> = ids.into_iter().map(|id| (id, false)).collect();
        stack.reverse();
        while let Some((id, expanded)) = stack.pop() {
            if expanded {
                order.push(id);
            } else if let Some(entry) = self.entries.get(&id).filter(|_| seen.insert(id)) {
                stack.push((id, true));
                stack.extend(entry.reads.keys().filter(|_| !ends(id)).map(|&read| (read, false)));
            }
        }
        order
    }

    /// The metric view whose materialization it is, or the sink whose query it keeps.
    pub fn owner(&self, id: RelationId) -> Option<RelationId> {
        let entry = &self.entries[&id];
        if let Some(name) = entry.name.name.strip_suffix(QUERY_SUFFIX)
            && let Some(sink) = self.names.get(&Name { name: name.into(), ..entry.name.clone() })
            && self.entries.get(sink).is_some_and(|sink| sink.query_view() == Some(id))
        {
            return Some(*sink);
        }
        entry
            .reads
            .keys()
            .copied()
            .find(|owner| self.entries.get(owner).is_some_and(|owner| owner.owns(&entry.name)))
    }

    /// Fails if the view keeps a sink's query, and so changes only with that sink.
    pub fn check_not_of_sink(&self, id: RelationId) -> Result<()> {
        match self.owner(id).map(|owner| &self.entries[&owner]) {
            Some(owner) if owner.sink().is_some() => Err(Code::HasDependants
                .error(format!("{} belongs to {}", self.entries[&id].title(), owner.title()))
                .with_hint("replace or drop the sink")),
            _ => Ok(()),
        }
    }

    /// Fails if a sink with the `append` envelope follows the relation, which is to lose rows.
    pub fn check_may_shrink(&self, id: RelationId) -> Result<()> {
        let mut readers = self.downstream(&[id]).into_iter().map(|reader| &self.entries[&reader]);
        match readers.find(|entry| entry.sink().is_some_and(|sink| sink.is_append)) {
            Some(sink) => Err(Code::HasDependants
                .error(format!(
                    "{} could lose rows, which {} cannot take back under envelope = 'append'",
                    self.entries[&id].title(),
                    sink.title()
                ))
                .with_hint("drop the sink first")),
            None => Ok(()),
        }
    }

    /// Whether it is neither pending nor dropped.
    pub fn is_named(&self, id: RelationId) -> bool {
        self.entries.get(&id).is_some_and(|entry| self.names.get(&entry.name) == Some(&id))
    }

    /// The indexes of a relation that have names.
    pub fn indexes_on(
        &self,
        id: RelationId,
    ) -> impl Iterator<Item = (RelationId, &IndexDefinition)> {
        let all =
            self.indexes.iter().filter_map(|index| Some((*index, self.entries[index].index()?)));
        all.filter(move |(index, definition)| definition.relation == id && self.is_named(*index))
    }

    /// The entries whose definitions name `id`, but for its indexes, which stand in the way of nothing.
    pub fn dependants(&self, id: RelationId) -> impl Iterator<Item = (RelationId, &Entry)> {
        self.entries
            .iter()
            .filter(move |(other, entry)| entry.reads.contains_key(&id) && self.is_named(**other))
            .filter(|(_, entry)| entry.index().is_none())
            .map(|(id, entry)| (*id, &**entry))
    }

    /// All that reads one of `ids`, directly or not and with a name or not, each after what it reads.
    pub fn downstream(&self, ids: &[RelationId]) -> Vec<RelationId> {
        let mut reached = BTreeSet::from_iter(ids.iter().copied());
        let mut found = Vec::new();
        if ids.is_empty() {
            return found;
        }
        for id in self.upstream(self.entries.keys().copied()) {
            if self.entries[&id].reads.keys().any(|read| reached.contains(read))
                && reached.insert(id)
            {
                found.push(id);
            }
        }
        found
    }

    /// The lake tables among `ids` and under them.
    pub fn lakes_under(&self, ids: impl IntoIterator<Item = RelationId>) -> Vec<RelationId> {
        let mut under = if self.lakes.is_empty() { Vec::new() } else { self.upstream(ids) };
        under.retain(|id| self.lakes.contains(id));
        under
    }
}
