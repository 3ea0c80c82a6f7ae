//! Making and describing metric views. A materialization `m` of view `v` is the materialized view
//! `v$m`, which comes and goes with it.

use std::sync::Arc;

use viewmill_change::{Code, Column, RelationId, Result, types};
use viewmill_sql::{
    Bindings, ColumnDefinition, CreateMetricView, Item, Kind, MetricView, Name, Path, Rows, Script,
    Statement,
};

use crate::access::UserId;
use crate::catalog::{Body, Entry};
use crate::describe::Listing;
use crate::epochs::State;
use crate::reads::Reader;
use crate::tables::definitions;

pub(crate) fn metric_columns(view: &MetricView) -> Vec<ColumnDefinition> {
    let items = view.fields.iter().chain(&view.measures);
    definitions(items.map(|item| Column::new(&item.name, item.data_type.clone())))
}

pub(crate) fn metric_entry(
    name: Name,
    sql: &str,
    view: MetricView,
    bindings: Bindings,
) -> Result<Entry> {
    Ok(Entry {
        name,
        sql: sql.into(),
        columns: metric_columns(&view),
        reads: view.reads()?,
        bindings,
        body: Body::Metrics(Arc::new(view)),
    })
}

impl Entry {
    /// The name of each of its materializations, and the statement that defines that.
    pub fn materializations(&self) -> impl Iterator<Item = (Name, String)> {
        let quoted = |name: &Name| {
            Path(vec![name.catalog.clone(), name.schema.clone(), name.name.clone()]).quoted()
        };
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
}

impl Reader<'_> {
    pub fn create_metric_view(&self, create: CreateMetricView, sql: &str) -> Result<()> {
        let (name, mut sql, mut state) =
            (create.path.complete(self.schema), sql.to_string(), self.shared.state.lock());
        let old =
            state.catalog.taken(&name, Kind::View, create.or_replace || create.if_not_exists)?;
        match old.map(|id| &state.catalog.entries[&id]) {
            None if create.must_exist => {
                return state.catalog.find(&create.path, self.schema).map(drop);
            }
            None => {}
            Some(_) if create.if_not_exists => return Ok(()),
            Some(old) if old.check_definition().is_err() => {}
            Some(old) => match old.metric_view() {
                None => {
                    return Err(Code::WrongKind
                        .error(format!("{} is not a metric view", old.title()))
                        .with_hint("DROP it first"));
                }
                Some(view) if view.yaml == create.yaml && create.must_exist => return Ok(()),
                Some(_) if create.must_exist => {
                    sql = format!(
                        "{};\n{sql}",
                        Script::new(&old.sql).next().transpose()?.map_or("", |first| first.text)
                    )
                }
                Some(_) => {}
            },
        }
        let id = old.unwrap_or_else(|| state.catalog.new_id());
        drop(state);
        let (view, bindings) =
            Bindings::record(self, |catalog| MetricView::compile(&create.yaml, catalog))
                .map_err(|error| create.placed(error))?;
        self.running.warnings.borrow_mut().extend(view.notices.iter().cloned());
        let entry = metric_entry(name, &sql, view, bindings)?;
        self.check_lasting(&entry.reads)?;
        if self.shared.state.lock().catalog.upstream(entry.reads.keys().copied()).contains(&id) {
            return Err(Code::BadDefinition.error(format!("{} cannot read itself", entry.title())));
        }
        self.redefine(id, entry)
    }

    /// Plans those of a draft. They may have the names of the ones that are to be `removed`.
    pub fn materializations(&self, owner: &Entry, removed: &[RelationId]) -> Result<Vec<Entry>> {
        let plan = |(name, sql): (Name, String)| {
            let state = self.shared.state.lock();
            state.catalog.taken(
                &name,
                Kind::MaterializedView,
                state.catalog.names.get(&name).is_some_and(|id| removed.contains(id)),
            )?;
            drop(state);
            let Some(Statement::CreateView(create)) =
                Script::new(&sql).next().transpose()?.map(|parsed| parsed.statement)
            else {
                unreachable!("it was written as one")
            };
            self.view_entry(name.clone(), &sql, &create.query, &[], Some(create.storage), None)
                .map_err(|error| error.unplaced().at(format_args!("materialization \"{name}\"")))
        };
        owner.materializations().map(plan).collect()
    }
}

#[derive(Default)]
struct Line<'a> {
    name: String,
    kind: &'static str,
    data_type: Option<String>,
    expression: Option<String>,
    comment: Option<String>,
    item: Option<&'a Item>,
    status: Option<String>,
}

impl State {
    /// None unless it is a metric view. Only admin is shown how it is defined.
    pub fn describe_extended(&self, id: RelationId, user: UserId) -> Result<Option<Rows>> {
        let entry = self.catalog.get(id)?;
        let Some(view) = entry.metric_view() else { return Ok(None) };
        let mut lines = vec![Line {
            name: entry.name.to_string(),
            kind: "view",
            expression: Some(view.yaml.clone()),
            comment: view.comment.clone(),
            ..Line::default()
        }];
        for parameter in &view.parameters {
            let (data_type, expression) = (
                Some(types::name(&parameter.data_type)),
                parameter.default.as_ref().map(ToString::to_string),
            );
            lines.push(Line {
                name: parameter.name.clone(),
                kind: "parameter",
                data_type,
                expression,
                ..Line::default()
            });
        }
        for (item, kind) in view
            .fields
            .iter()
            .map(|item| (item, "field"))
            .chain(view.measures.iter().map(|item| (item, "measure")))
        {
            let (data_type, expression) =
                (Some(types::name(&item.data_type)), Some(item.text.clone()));
            lines.push(Line {
                name: item.name.clone(),
                kind,
                data_type,
                expression,
                comment: item.about.comment.clone(),
                item: Some(item),
                status: None,
            });
        }
        for (name, sql) in entry.materializations().filter(|_| user.is_admin()) {
            let status = self.catalog.names.get(&name).map(|id| match self.view_status(*id) {
                (status, Some(error)) => format!("{status}: {}", error.message()),
                (status, None) => status.into(),
            });
            lines.push(Line {
                name: name.to_string(),
                kind: "materialization",
                expression: Some(sql),
                status,
                ..Line::default()
            });
        }
        Ok(Some(
            Listing::of(lines)
                .text("name", |line| line.name.clone())
                .text("kind", |line| line.kind)
                .maybe("data_type", |line| line.data_type.clone())
                .maybe("expression", |line| {
                    line.expression.clone().filter(|_| user.is_admin() || line.kind == "parameter")
                })
                .maybe("comment", |line| line.comment.clone())
                .maybe("display_name", |line| line.item?.about.display_name.clone())
                .maybe("synonyms", |line| line.item?.about.synonyms.clone())
                .maybe("format", |line| line.item?.about.format.clone())
                .maybe("status", |line| line.status.clone())
                .rows(),
        ))
    }
}
