//! What exists, under which names, and what depends on what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use viewmill_change::partition::{Key, Place};
use viewmill_change::{ChangeBatch, Code, Column, Envelope, Error, OptionList, RelationId, Result};
use viewmill_ingest::{Marks, Origin};
use viewmill_sql::{
    Bindings, ColumnDefinition, DEFAULT_CATALOG, DEFAULT_SCHEMA, Definition, FILE_NAME, Kind,
    MetricView, Name, Path, Rewritable, ViewPlan,
};
use viewmill_store::Table;

use crate::connectors::Connector;
use crate::lakes::LakeTable;
use crate::refresh::Policy;
use crate::sources::Feed;
use crate::stats::Rejections;

/// A catalog's name and a schema's.
pub(crate) type Schema = (String, String);

pub(crate) type Names = (BTreeMap<Name, RelationId>, BTreeSet<Schema>);

/// Each item is a file, and how many rows in a row came from it.
type Runs = Vec<(Origin, usize)>;

pub(crate) fn default_schema() -> Schema {
    (DEFAULT_CATALOG.into(), DEFAULT_SCHEMA.into())
}

pub(crate) struct Entry {
    pub name: Name,
    /// The statements that define it.
    pub sql: String,
    pub columns: Vec<ColumnDefinition>,
    /// The relations that its definition names, and the columns of them that it uses.
    pub reads: BTreeMap<RelationId, Vec<String>>,
    pub bindings: Bindings,
    pub body: Body,
}

pub(crate) enum Body {
    Table(Box<StoredTable>),
    Lake(Box<LakeTable>),
    View(Definition),
    Metrics(Arc<MetricView>),
    /// A plain or metric view whose stored definition this build refuses, with the cause.
    Broken(Error),
    Materialized(Box<Materialized>),
    Sink(SinkDefinition),
    Connection(OptionList),
}

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct SinkDefinition {
    pub relation: RelationId,
    pub connector: Connector,
    /// The relation's columns and key when the sink was made.
    pub columns: Vec<Column>,
    pub key: Option<Vec<usize>>,
}

pub(crate) struct StoredTable {
    pub rows: Table,
    pub connector: Option<Connector>,
    pub feed: Option<Arc<Feed>>,
    pub intake: Intake,
    /// Why its source has stopped.
    pub stopped: Option<Error>,
    /// What was wrong with its rows as of the last epoch that was sealed.
    pub fault: Option<Error>,
}

impl StoredTable {
    pub fn new(rows: Table, connector: Option<Connector>) -> Self {
        Self { rows, connector, feed: None, intake: Intake::default(), stopped: None, fault: None }
    }

    /// What is to be noted of where `records` came from.
    pub fn origins_of(&self, records: &[(Origin, ChangeBatch)]) -> Result<Intake> {
        let mut intake = Intake::default();
        for (origin, batch) in records
            .iter()
            .filter(|_| self.rows.envelope() == Envelope::Append && self.rows.retains())
        {
            let Some(partitions) = self.rows.partitions() else {
                intake.origins.push((*origin, batch.len()));
                continue;
            };
            let (routes, mut counts) =
                (partitions.scheme.route(batch.columns())?, BTreeMap::<_, usize>::new());
            routes.rows.iter().for_each(|route| *counts.entry(*route as usize).or_default() += 1);
            for (route, count) in counts {
                if let Place::In(key) = &routes.places[route] {
                    intake.partition_origins.entry(key.clone()).or_default().push((*origin, count));
                }
            }
        }
        Ok(intake)
    }

    /// The rows of each partition, or of the whole table, beside the runs that say where they came from.
    pub fn rows_with_origins(&self) -> Result<Vec<(Vec<ChangeBatch>, &Runs)>> {
        if self.rows.partitions().is_none() {
            return Ok(vec![(self.rows.batches()?, &self.intake.origins)]);
        }
        let all = Vec::from_iter(0..self.rows.width());
        let mut parts = Vec::new();
        for (key, runs) in &self.intake.partition_origins {
            parts.push((self.rows.scan_partitions(&[key], &all), runs));
        }
        Ok(parts)
    }

    /// Forgets the origins of the rows of partitions that are gone.
    pub fn forget_removed(&mut self) {
        if let Some(partitions) = self.rows.partitions() {
            self.intake.partition_origins.retain(|key, _| partitions.has(key));
        }
    }
}

/// What a table has taken in, or a further part of that.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Intake {
    pub records: u64,
    /// Where the rows came from, as runs in their order, if a file's rows can be replaced.
    pub origins: Runs,
    /// The same for each partition, in a table that has them.
    #[serde(default)]
    pub partition_origins: BTreeMap<Key, Runs>,
    pub marks: Marks,
    pub rejected: Rejections,
}

impl Intake {
    pub fn absorb(&mut self, later: Self) {
        self.records += later.records;
        let extend = |runs: &mut Runs, later: Runs| {
            for (origin, count) in later {
                match runs.last_mut() {
                    Some((last, rows)) if *last == origin => *rows += count,
                    _ => runs.push((origin, count)),
                }
            }
        };
        extend(&mut self.origins, later.origins);
        for (key, runs) in later.partition_origins {
            extend(self.partition_origins.entry(key).or_default(), runs);
        }
        for (name, mark) in later.marks {
            if mark.is_empty() {
                self.marks.remove(&name)
            } else {
                self.marks.insert(name, mark)
            };
        }
        self.rejected.absorb(later.rejected);
    }
}

#[derive(Clone)]
pub(crate) struct Materialized {
    /// It is an error if this build refuses the stored text.
    pub definition: Result<Definition>,
    pub kept: ViewPlan,
    /// The columns of its changes. A replaced view keeps them in their places for its dependants.
    pub layout: Vec<Column>,
    /// The relations that its dataflow reads, which plain views are not among.
    pub inputs: BTreeSet<RelationId>,
    pub timed: bool,
    pub rewritable: Option<Arc<Rewritable>>,
    pub policy: Policy,
    /// The version of the semantics under which `kept` was planned.
    pub semantics: u32,
    /// Why it fails until it is replaced. Its dataflow goes on meanwhile.
    pub fault: Option<Error>,
}

impl Entry {
    /// One that has no columns and reads nothing.
    pub fn new(name: Name, sql: &str, body: Body) -> Self {
        Self {
            name,
            sql: sql.into(),
            columns: Vec::new(),
            reads: BTreeMap::new(),
            bindings: Bindings::default(),
            body,
        }
    }

    /// Whether it has rows.
    pub fn is_relation(&self) -> bool {
        !matches!(self.body, Body::Sink(_) | Body::Connection(_))
    }

    pub fn connector(&self) -> Option<&Connector> {
        match &self.body {
            Body::Sink(sink) => Some(&sink.connector),
            Body::Lake(table) => Some(&table.connector),
            _ => self.table()?.connector.as_ref(),
        }
    }

    pub fn kind(&self) -> Kind {
        match self.body {
            Body::Table(_) | Body::Lake(_) => Kind::Table,
            Body::View(_) | Body::Metrics(_) | Body::Broken(_) => Kind::View,
            Body::Materialized(_) => Kind::MaterializedView,
            Body::Sink(_) => Kind::Sink,
            Body::Connection(_) => Kind::Connection,
        }
    }

    /// Its kind and name, for a message.
    pub fn title(&self) -> String {
        format!("{} \"{}\"", self.kind(), self.name)
    }

    pub fn plain_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|definition| definition.column.clone()).collect()
    }

    pub fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|definition| definition.column.name.clone()).collect()
    }

    pub fn schema(&self) -> SchemaRef {
        Column::schema(&self.plain_columns())
    }

    pub fn table(&self) -> Option<&StoredTable> {
        if let Body::Table(table) = &self.body { Some(table) } else { None }
    }

    pub fn lake(&self) -> Option<&LakeTable> {
        if let Body::Lake(table) = &self.body { Some(table) } else { None }
    }

    /// Why its source is not being read, with a word for that.
    pub fn trouble(&self) -> Option<(&'static str, Error)> {
        self.lake().map_or_else(
            || self.table()?.trouble(),
            |table| Some(("retrying", table.trouble.clone()?)),
        )
    }

    pub fn materialized(&self) -> Option<&Materialized> {
        if let Body::Materialized(view) = &self.body { Some(view) } else { None }
    }

    pub fn metric_view(&self) -> Option<&Arc<MetricView>> {
        if let Body::Metrics(view) = &self.body { Some(view) } else { None }
    }

    /// Fails if it is a plain or metric view whose stored definition this build refuses.
    pub fn check_definition(&self) -> Result<()> {
        match &self.body {
            Body::Broken(cause) => Err(cause.clone().at(self.title())),
            _ => Ok(()),
        }
    }

    /// Whether it is a metric view with a materialization called `name`.
    fn owns(&self, name: &Name) -> bool {
        if matches!(self.body, Body::Broken(_)) {
            let is_beside =
                (&name.catalog, &name.schema) == (&self.name.catalog, &self.name.schema);
            return is_beside && name.name.starts_with(&format!("{}$", self.name.name));
        }
        self.materializations().any(|(own, _)| own == *name)
    }

    /// The columns that tell its rows apart.
    pub fn key(&self) -> Option<Vec<usize>> {
        match &self.body {
            Body::Table(table) => Some(table.rows.key().to_vec()).filter(|key| !key.is_empty()),
            _ => self.materialized()?.kept.key.clone(),
        }
    }

    /// Where `columns` are in its changes.
    pub fn layout(&self, columns: &[String]) -> Result<Vec<usize>> {
        let place = |name: &String| {
            if self.lake().is_some() && name == FILE_NAME {
                return Ok(0);
            }
            let shown = self.columns.iter().position(|definition| definition.column.name == *name);
            let shown = shown.ok_or_else(|| {
                Code::UndefinedColumn.error(format!("{} has no column \"{name}\"", self.title()))
            })?;
            let stored = |view: &Materialized| {
                view.layout.iter().position(|column| *column == self.columns[shown].column)
            };
            Ok(self.materialized().and_then(stored).unwrap_or(shown)
                + usize::from(self.lake().is_some()))
        };
        columns.iter().map(place).collect()
    }
}

pub(crate) struct Catalog {
    pub schemas: BTreeSet<Schema>,
    pub names: BTreeMap<Name, RelationId>,
    pub entries: BTreeMap<RelationId, Entry>,
    /// The materialized views, each after those that it reads.
    pub order: Vec<RelationId>,
    /// The same in groups, each of which reads gates only in earlier ones.
    pub stages: Vec<Vec<RelationId>>,
    /// The tables that have partitions.
    pub partitioned: Vec<RelationId>,
    pub lakes: Vec<RelationId>,
    /// Grows with each change that could alter a plan.
    pub version: u64,
    pub last_id: RelationId,
    /// False only if there are none.
    pub has_metric_views: bool,
}

impl Catalog {
    pub fn new() -> Self {
        Self {
            schemas: [default_schema()].into(),
            names: BTreeMap::new(),
            entries: BTreeMap::new(),
            order: Vec::new(),
            stages: Vec::new(),
            partitioned: Vec::new(),
            lakes: Vec::new(),
            version: 0,
            last_id: 0,
            has_metric_views: false,
        }
    }

    pub fn copy_names(&self) -> Names {
        (self.names.clone(), self.schemas.clone())
    }

    pub fn new_id(&mut self) -> RelationId {
        self.last_id += 1;
        self.last_id
    }

    pub fn get(&self, id: RelationId) -> Result<&Entry> {
        self.entries
            .get(&id)
            .ok_or_else(|| Code::UndefinedRelation.error("a table or view has just been dropped"))
    }

    pub fn table_mut(&mut self, id: RelationId) -> Result<&mut StoredTable> {
        let entry = self.get(id)?;
        if entry.lake().is_some() {
            return Err(
                Code::WrongKind.error(format!("{} is external, and so read-only", entry.title()))
            );
        } else if entry.table().is_none() {
            return Err(Code::WrongKind
                .error(format!("{} cannot be written", entry.title()))
                .with_hint("write to the tables that it reads"));
        }
        match self.entries.get_mut(&id).map(|entry| &mut entry.body) {
            Some(Body::Table(table)) => Ok(table),
            _ => unreachable!("it is a table"),
        }
    }

    pub fn check_schema(&self, schema: &Schema) -> Result<()> {
        if self.schemas.contains(schema) {
            return Ok(());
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

    /// What `path` names, in the `current` schema if it names none.
    pub fn find(&self, path: &Path, current: &Schema) -> Result<RelationId> {
        let name = path.complete(current);
        self.names.get(&name).copied().ok_or_else(|| {
            let error =
                Code::UndefinedRelation.error(format!("relation \"{path}\" does not exist"));
            let elsewhere: Vec<String> = self
                .names
                .keys()
                .filter(|other| other.name == name.name)
                .map(Name::to_string)
                .collect();
            match elsewhere.is_empty() {
                true => error.suggesting(&name.name, self.names.keys().map(|other| &other.name)),
                false => error.with_hint(format!("write {}", elsewhere.join(" or "))),
            }
        })
    }

    /// As [`Self::find`]. For reading, a bare name also finds the only relation anywhere that has it.
    pub fn find_readable(&self, path: &Path, current: &Schema) -> Result<RelationId> {
        let id = self.find(path, current).or_else(|error| {
            let mut alike = self.names.iter().filter(|(name, _)| path.0 == [name.name.as_str()]);
            alike.next().filter(|_| alike.next().is_none()).map(|(_, id)| *id).ok_or(error)
        })?;
        match &self.entries[&id] {
            other if !other.is_relation() => {
                Err(Code::WrongKind.error(format!("{} cannot be read", other.title())))
            }
            _ => Ok(id),
        }
    }

    /// What has the `name` that a new thing of `kind` is to have. It is an error unless `tolerated`.
    pub fn taken(&self, name: &Name, kind: Kind, tolerated: bool) -> Result<Option<RelationId>> {
        self.check_schema(&(name.catalog.clone(), name.schema.clone()))?;
        match self.names.get(name).map(|id| (*id, &self.entries[id])) {
            Some((_, other)) if !tolerated || other.kind() != kind => {
                let hint = if other.kind() == kind && kind != Kind::Table {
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

    /// Adds or replaces an entry, and returns the one that it replaces.
    pub fn put(&mut self, id: RelationId, entry: Entry) -> Option<Entry> {
        self.version += 1;
        self.names.insert(entry.name.clone(), id);
        let old = self.entries.insert(id, entry);
        self.sort();
        old
    }

    pub fn remove(&mut self, id: RelationId) -> Option<Entry> {
        self.version += 1;
        let lists =
            self.stages.iter_mut().chain([&mut self.order, &mut self.partitioned, &mut self.lakes]);
        lists.for_each(|list| list.retain(|&other| other != id));
        self.names.retain(|_, other| *other != id);
        self.entries.remove(&id)
    }

    pub fn sort(&mut self) {
        self.has_metric_views = self.entries.values().any(|entry| entry.metric_view().is_some());
        self.order = self.upstream(self.entries.keys().copied());
        self.order.retain(|id| self.entries[id].materialized().is_some());
        let is_partitioned =
            |entry: &Entry| entry.table().is_some_and(|table| table.rows.partitions().is_some());
        self.partitioned = self
            .entries
            .iter()
            .filter(|(_, entry)| is_partitioned(entry))
            .map(|(id, _)| *id)
            .collect();
        self.lakes = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.lake().is_some())
            .map(|(id, _)| *id)
            .collect();
        // The first stage that can read each view.
        let mut readable = BTreeMap::<RelationId, usize>::new();
        self.stages.clear();
        for (&id, view) in
            self.order.iter().filter_map(|id| Some((id, self.entries[id].materialized()?)))
        {
            let stage = view
                .inputs
                .iter()
                .filter_map(|input| readable.get(input).copied())
                .max()
                .unwrap_or(0);
            self.stages.resize(self.stages.len().max(stage + 1), Vec::new());
            self.stages[stage].push(id);
            readable.insert(id, stage + usize::from(view.policy.has_gate));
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

    /// The metric view whose materialization it is.
    pub fn owner(&self, id: RelationId) -> Option<RelationId> {
        let entry = &self.entries[&id];
        entry
            .reads
            .keys()
            .copied()
            .find(|owner| self.entries.get(owner).is_some_and(|owner| owner.owns(&entry.name)))
    }

    /// Whether it has not been dropped by a transaction that is still open.
    pub fn is_named(&self, id: RelationId) -> bool {
        self.entries.get(&id).is_some_and(|entry| self.names.get(&entry.name) == Some(&id))
    }

    /// The entries whose definitions name `id`.
    pub fn dependants(&self, id: RelationId) -> impl Iterator<Item = (RelationId, &Entry)> {
        self.entries
            .iter()
            .filter(move |(other, entry)| entry.reads.contains_key(&id) && self.is_named(**other))
            .map(|(id, entry)| (*id, entry))
    }
}
