//! The definition of one table, view, index, function, type, sink or connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::event_time::EventTime;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Column, Envelope, Error, OptionList, RelationId, Result, types};
use viewmill_sql::{
    Bindings, Check, ColumnDefinition, Definition, FILE_NAME, Kind, MetricView, Name, Relation,
    Rewritable, Routine, SEMANTICS, ViewPlan, WrittenOut,
};

use crate::connector::Connector;
use crate::refresh_policy::RefreshPolicy;

/// After a sink's name, this gives the name of the view that keeps its query.
pub const QUERY_SUFFIX: &str = "$query";

#[derive(Clone)]
pub struct Entry {
    pub name: Name,
    /// The statements that define it.
    pub sql: String,
    pub columns: Vec<ColumnDefinition>,
    /// The relations that its definition names, and the columns of them that it uses.
    pub reads: BTreeMap<RelationId, Vec<String>>,
    pub bindings: Bindings,
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    Table(TableDefinition),
    Lake(Connector),
    View(Definition),
    Metrics(Arc<MetricView>),
    /// A plain or metric view whose stored definition this build refuses, with the cause.
    Broken(Error),
    Materialized(Box<Materialized>),
    Sink(SinkDefinition),
    Connection(OptionList),
    Index(IndexDefinition),
    /// It is an error if this build refuses the stored text.
    Function(Result<Arc<Routine>>),
    Type(DataType),
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct IndexDefinition {
    pub relation: RelationId,
    pub columns: Vec<String>,
    /// No two rows may have the same values in them, unless one of those is NULL.
    #[serde(default)]
    pub is_unique: bool,
    /// It was written as a `UNIQUE` constraint.
    #[serde(default)]
    pub is_constraint: bool,
}

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SinkDefinition {
    pub relation: RelationId,
    pub connector: Connector,
    /// The relation's columns and key when the sink was made.
    pub columns: Vec<Column>,
    pub key: Option<Vec<usize>>,
    /// It was made `AS` a query, so the relation is a view that comes and goes with it.
    #[serde(default)]
    pub has_query: bool,
    /// It writes bare rows, so the relation must never lose one.
    #[serde(default)]
    pub is_append: bool,
}

#[derive(Clone)]
pub struct TableDefinition {
    /// The places of the primary key's columns, if it has one.
    pub key: Vec<usize>,
    /// The name that was given to the primary key.
    pub key_name: Option<String>,
    pub envelope: Envelope,
    pub retains: bool,
    pub event_time: Option<EventTime>,
    pub connector: Option<Connector>,
    pub checks: Vec<Check>,
    /// By its column's name, the zone in which each default was written, unless that is UTC.
    pub default_zones: BTreeMap<String, Zone>,
}

#[derive(Clone)]
pub struct Materialized {
    /// It is an error if this build refuses the stored text.
    pub definition: Result<Definition>,
    pub kept: ViewPlan,
    /// The columns of its changes. A replaced view keeps them in their places for its dependants.
    pub layout: Vec<Column>,
    /// The relations that its dataflow reads, which plain views are not among.
    pub inputs: BTreeSet<RelationId>,
    pub timed: bool,
    /// The tables whose watermarks its operators follow.
    pub watermarked: BTreeSet<RelationId>,
    pub rewritable: Option<Arc<Rewritable>>,
    pub policy: RefreshPolicy,
    /// The version of the semantics under which `kept` was planned.
    pub semantics: u32,
    /// Why it fails until it is replaced. Its dataflow goes on meanwhile.
    pub fault: Option<Error>,
}

impl Materialized {
    /// One that this build has planned.
    pub fn new(
        definition: Result<Definition>,
        kept: ViewPlan,
        layout: Vec<Column>,
        policy: RefreshPolicy,
    ) -> Self {
        let inputs = kept.plan.scans().into_iter().map(|(relation, _)| relation).collect();
        let rewritable = definition.clone().ok().map(|query| Rewritable::new(query, &kept));
        Self {
            rewritable: rewritable.map(Arc::new),
            semantics: SEMANTICS,
            fault: None,
            timed: kept.plan.is_timed(),
            watermarked: kept.plan.watermarked(),
            definition,
            kept,
            layout,
            inputs,
            policy,
        }
    }

    /// Whether its plan is known to compute what its definition means in this build.
    pub fn is_current(&self) -> bool {
        self.semantics == SEMANTICS && self.fault.is_none() && self.definition.is_ok()
    }

    /// The columns of `relation` that its plan reads, in order.
    pub fn used_columns(&self, relation: RelationId) -> Vec<usize> {
        let mut used = BTreeSet::new();
        for (scanned, columns) in self.kept.plan.scans() {
            if scanned == relation {
                used.extend(columns.iter().copied());
            }
        }
        Vec::from_iter(used)
    }
}

/// Columns that have no defaults.
pub fn definitions(columns: impl IntoIterator<Item = Column>) -> Vec<ColumnDefinition> {
    columns.into_iter().map(ColumnDefinition::plain).collect()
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
        matches!(self.kind(), Kind::Table | Kind::View | Kind::MaterializedView)
    }

    pub fn connector(&self) -> Option<&Connector> {
        match &self.body {
            Body::Sink(sink) => Some(&sink.connector),
            Body::Lake(connector) => Some(connector),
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
            Body::Index(_) => Kind::Index,
            Body::Function(_) => Kind::Function,
            Body::Type(_) => Kind::Type,
        }
    }

    /// Its kind and name, for a message.
    pub fn title(&self) -> String {
        format!("{} \"{}\"", self.kind(), self.name)
    }

    /// The enums in the types of its columns, in those that its definition names, and in itself.
    pub fn enums(&self) -> Vec<&DataType> {
        let own = if let Body::Type(own) = &self.body { Some(own) } else { None };
        let columns = self.columns.iter().map(|it| &it.column.data_type);
        let mut waiting = Vec::from_iter(columns.chain(self.bindings.types()).chain(own));
        let mut found = Vec::new();
        while let Some(data_type) = waiting.pop() {
            match data_type {
                _ if types::is_enum(data_type) => found.push(data_type),
                DataType::List(item) => waiting.push(item.data_type()),
                DataType::Struct(fields) => waiting.extend(fields.iter().map(|it| it.data_type())),
                _ => {}
            }
        }
        found
    }

    pub fn plain_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|definition| definition.column.clone()).collect()
    }

    pub fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|definition| definition.column.name.clone()).collect()
    }

    /// The columns of its changes, in their places.
    pub fn changed_columns(&self) -> Vec<Column> {
        self.materialized().map_or_else(|| self.plain_columns(), |view| view.layout.clone())
    }

    pub fn schema(&self) -> SchemaRef {
        Column::schema(&self.plain_columns())
    }

    pub fn table(&self) -> Option<&TableDefinition> {
        if let Body::Table(table) = &self.body { Some(table) } else { None }
    }

    pub fn event_time(&self) -> Option<EventTime> {
        self.table()?.event_time
    }

    /// Whether it has `retain = INTERVAL`, and so loses old rows with no changes to say so.
    pub fn forgets(&self) -> bool {
        let of_view = self.materialized().and_then(|view| view.kept.keeping.retain_micros);
        of_view.or(self.event_time().and_then(|time| time.retain_micros)).is_some()
    }

    /// The name of its primary key.
    pub fn key_name(&self) -> String {
        let given = self.table().and_then(|table| table.key_name.clone());
        given.unwrap_or_else(|| format!("{}_pkey", self.name.name))
    }

    /// The name of each of its `CHECK`s. One that was given none is called after its column, as in PostgreSQL.
    pub fn check_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for check in self.table().iter().flat_map(|table| &table.checks) {
            let columns = self.column_names().into_iter().filter(|name| check.mentions(name));
            let usual = match &Vec::from_iter(columns)[..] {
                [only] => format!("{}_{only}_check", self.name.name),
                _ => format!("{}_check", self.name.name),
            };
            let mut free =
                [usual.clone()].into_iter().chain((1..).map(|number| format!("{usual}{number}")));
            names.extend(check.name.clone().or_else(|| free.find(|name| !names.contains(name))));
        }
        names
    }

    pub fn is_lake(&self) -> bool {
        matches!(self.body, Body::Lake(_))
    }

    pub fn sink(&self) -> Option<&SinkDefinition> {
        if let Body::Sink(sink) = &self.body { Some(sink) } else { None }
    }

    pub fn index(&self) -> Option<&IndexDefinition> {
        if let Body::Index(index) = &self.body { Some(index) } else { None }
    }

    /// The view that keeps its query, if it is a sink that was made `AS` one.
    pub fn query_view(&self) -> Option<RelationId> {
        self.sink().filter(|sink| sink.has_query).map(|sink| sink.relation)
    }

    /// Its definition as a table that keeps its own rows. It fails for anything else.
    pub fn stored_table(&self) -> Result<&TableDefinition> {
        let title = self.title();
        match &self.body {
            Body::Table(table) => Ok(table),
            Body::Lake(_) => {
                Err(Code::WrongKind.error(format!("{title} is external, and so read-only")))
            }
            _ => Err(Code::WrongKind
                .error(format!("{title} cannot be written"))
                .with_hint("write to the tables that it reads")),
        }
    }

    /// Its connector as an external table. It fails for anything else.
    pub fn lake(&self) -> Result<&Connector> {
        match &self.body {
            Body::Lake(connector) => Ok(connector),
            _ => Err(Code::WrongKind.error(format!("{} is not an external table", self.title()))),
        }
    }

    /// Adds a statement to those that define it.
    pub fn append(&mut self, sql: &str) {
        self.sql = format!("{};\n{sql}", self.sql);
    }

    /// Likewise, but only the last time that it was run is kept.
    pub fn amend(&mut self, sql: &str) {
        let sql = format!(";\n{sql}");
        let earlier = format!("{};\n", self.sql).replace(&format!("{sql};\n"), ";\n");
        self.sql = earlier[..earlier.len() - 2].to_string() + &sql;
    }

    pub fn materialized(&self) -> Option<&Materialized> {
        if let Body::Materialized(view) = &self.body { Some(view) } else { None }
    }

    pub fn metric_view(&self) -> Option<&Arc<MetricView>> {
        if let Body::Metrics(view) = &self.body { Some(view) } else { None }
    }

    /// What a query that names it has in its plan, if it is a metric view or a function.
    pub fn written_out(&self) -> Option<WrittenOut> {
        match &self.body {
            Body::Metrics(view) => Some(WrittenOut::Metrics(view.clone())),
            Body::Function(routine) => routine.clone().ok().map(WrittenOut::Function),
            _ => None,
        }
    }

    pub fn of_function(name: Name, sql: &str, routine: Arc<Routine>) -> Self {
        let (reads, bindings) = (routine.reads.clone(), routine.bindings.clone());
        Self { reads, bindings, ..Self::new(name, sql, Body::Function(Ok(routine))) }
    }

    /// Fails if it is a function, or a plain or metric view, whose stored definition this build refuses.
    pub fn check_definition(&self) -> Result<()> {
        match &self.body {
            Body::Broken(cause) | Body::Function(Err(cause)) => Err(cause.clone().at(self.title())),
            _ => Ok(()),
        }
    }

    /// Whether it is a metric view with a materialization called `name`.
    pub(crate) fn owns(&self, name: &Name) -> bool {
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
            Body::Table(table) => Some(table.key.clone()).filter(|key| !key.is_empty()),
            _ => self.materialized()?.kept.key.clone(),
        }
    }

    /// Where `columns` are in its changes.
    pub fn layout(&self, columns: &[String]) -> Result<Vec<usize>> {
        let place = |name: &String| {
            if self.is_lake() && name == FILE_NAME {
                return Ok(0);
            }
            let shown = self.columns.iter().position(|definition| definition.column.name == *name);
            let shown = shown.ok_or_else(|| {
                Code::UndefinedColumn.error(format!("{} has no column \"{name}\"", self.title()))
            })?;
            let stored = |view: &Materialized| {
                view.layout.iter().position(|column| *column == self.columns[shown].column)
            };
            Ok(self.materialized().and_then(stored).unwrap_or(shown) + usize::from(self.is_lake()))
        };
        columns.iter().map(place).collect()
    }

    /// What the planner is told of it.
    pub fn relation(&self, id: RelationId) -> Relation {
        let (key, is_unique) = match &self.body {
            Body::Table(table) if table.envelope == Envelope::Upsert => (&table.key[..], true),
            Body::Materialized(view) => (&view.kept.index[..], false),
            _ => (&[][..], false),
        };
        let key = key.iter().map(|&at| self.columns[at].column.name.clone()).collect();
        Relation {
            id,
            name: self.name.to_string(),
            schema: self.schema(),
            key,
            is_unique,
            is_view: self.kind() != Kind::Table,
            is_external: self.is_lake(),
            moved: BTreeMap::new(),
            facts: Default::default(),
        }
    }

    /// The name of each of its materializations, and the statement that defines that.
    pub fn materializations(&self) -> impl Iterator<Item = (Name, String)> {
        let quoted = |name: &Name| name.path().quoted();
        self.metric_view().into_iter().flat_map(|view| &view.materializations).map(move |part| {
            let (name, (items, grouping)) = (
                Name { name: format!("{}${}", self.name.name, part.name), ..self.name.clone() },
                &part.query,
            );
            let sql = format!(
                "CREATE MATERIALIZED VIEW {}{} AS SELECT {items} FROM {}{grouping}",
                quoted(&name),
                self.metric_view().map_or("", |view| &view.refresh),
                quoted(&self.name)
            );
            (name, sql)
        })
    }

    pub fn of_metric_view(
        name: Name,
        sql: &str,
        view: MetricView,
        bindings: Bindings,
    ) -> Result<Self> {
        Ok(Self {
            name,
            sql: sql.into(),
            columns: metric_columns(&view),
            reads: view.reads()?,
            bindings,
            body: Body::Metrics(Arc::new(view)),
        })
    }
}

pub(crate) fn metric_columns(view: &MetricView) -> Vec<ColumnDefinition> {
    let items = view.fields.iter().chain(&view.measures);
    definitions(items.map(|item| Column::new(&item.name, item.data_type.clone())))
}
