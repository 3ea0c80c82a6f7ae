//! Making and replacing views. A materialized view is built out of sight, from snapshots of its
//! inputs in bounded chunks. One that replaces another is then swapped in at one epoch, and its
//! dependants get only the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, new_null_array};
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Column, RelationId, Result, consolidate};
use viewmill_dataflow::{Outputs, Round};
use viewmill_plan::{Plan, Scalar, Step};
use viewmill_sql::{Bindings, CreateView, Definition, Kind, Name, Rewritable, Select, Storage};

use crate::catalog::{Body, Entry, Materialized};
use crate::epochs::{Input, State};
use crate::reads::Reader;
use crate::refresh::Policy;
use crate::tables::definitions;

/// The most rows that a view takes in at once while it catches up.
const CATCH_UP_ROWS: usize = 16 * BATCH_ROWS;

impl Reader<'_> {
    pub fn create_view(&self, create: CreateView, sql: &str) -> Result<()> {
        let CreateView { path, materialized, or_replace, if_not_exists, columns, storage, query } =
            create;
        let (name, kind) = (
            path.complete(self.schema),
            if materialized { Kind::MaterializedView } else { Kind::View },
        );
        let old =
            self.shared.state.lock().catalog.taken(&name, kind, or_replace || if_not_exists)?;
        if old.is_some() && if_not_exists {
            return Ok(());
        }
        if old.is_some_and(|old| {
            let catalog = &self.shared.state.lock().catalog;
            catalog.entries[&old].metric_view().is_some() || catalog.owner(old).is_some()
        }) {
            return Err(Code::WrongKind
                .error(format!("\"{name}\" is a metric view or a part of one"))
                .with_hint("use ALTER VIEW, or DROP it first"));
        }
        let entry =
            self.view_entry(name, sql, &query, &columns, materialized.then_some(storage), old)?;
        if let Some(id) = old.filter(|_| !materialized) {
            return self.redefine(id, entry);
        }
        self.load_lakes(entry.materialized().into_iter())?;
        if entry.materialized().is_some_and(|view| view.policy.holds() && !view.policy.is_deferred)
        {
            self.wait_for_tables_under(entry.reads.keys().copied())?;
        }
        let watch =
            |state: &mut State| self.running.interrupt.check().and_then(|()| state.check_memory());
        let mut state = self.shared.state.lock();
        state.refresh()?;
        let Some(id) = old else {
            let id = match entry.materialized() {
                Some(view) => state.build(view, &watch)?,
                None => state.catalog.new_id(),
            };
            state.catalog.put(id, entry);
            return state.open_gate(id, false).and_then(|()| state.note_whole(id));
        };
        let view = entry.materialized().expect("a plain view has been redefined");
        state.check_keys(id, view)?;
        let built = state.build(view, &watch)?;
        let (used, width) = (state.used_by_others(id), view.layout.len());
        let before = used.as_ref().map_or(Ok(Vec::new()), |used| state.snapshot(id, used))?;
        state.dataflow.replace(built, id)?;
        state.catalog.put(id, entry);
        state.open_gate(id, false)?;
        let changes = used.map_or(Ok(Vec::new()), |used| {
            difference(&before, state.snapshot(id, &used)?, &used, width)
        })?;
        state.note_whole(id)?;
        state
            .seal(Input { shown: [(id, changes)].into(), ..Input::default() })
            .and_then(|()| state.settle())
    }

    /// Plans a view, which may be to take the place of `old`. A materialized one has `storage`.
    pub fn view_entry(
        &self,
        name: Name,
        sql: &str,
        query: &Select,
        names: &[String],
        storage: Option<Storage>,
        old: Option<RelationId>,
    ) -> Result<Entry> {
        let (definition, bindings) =
            Bindings::record(self, |catalog| Definition::new(query, catalog)?.renamed(names))?;
        let (reads, columns) = (definition.reads()?, Column::of(&definition.once(self, 0)?.schema));
        self.check_lasting(&reads)?;
        let layout = old.map_or(Ok(Vec::new()), |old| {
            self.shared.state.lock().check_replaceable(old, &columns, reads.keys().copied())
        })?;
        let body = match storage {
            Some(storage) => {
                let policy = |layout: &[Column]| {
                    // A column that only holds a place for dependants may share its name with a real one.
                    let shown = |column: &Column| {
                        if columns.contains(column) {
                            column.clone()
                        } else {
                            Column::new("", column.data_type.clone())
                        }
                    };
                    let (layout, reads) = (
                        Vec::from_iter(layout.iter().map(shown)),
                        Vec::from_iter(reads.keys().copied()),
                    );
                    let (policy, notices) =
                        Policy::new(storage, &layout, &reads, &self.shared.state.lock().catalog)?;
                    self.running.warnings.borrow_mut().extend(notices);
                    Ok(policy)
                };
                Body::Materialized(Box::new(self.materialize(definition, layout, policy)?))
            }
            None => Body::View(definition),
        };
        Ok(Entry { name, sql: sql.into(), columns: definitions(columns), reads, bindings, body })
    }

    /// Fails if a view `reads` a table that ends with the session.
    pub fn check_lasting(&self, reads: &BTreeMap<RelationId, Vec<String>>) -> Result<()> {
        reads.keys().find_map(|id| self.temporary.get(id)).map_or(Ok(()), |table| {
            Err(Code::WrongKind.error(format!("a view cannot read temporary {}", table.title())))
        })
    }

    /// Plans a materialized view whose changes start with the columns of `layout`.
    pub fn materialize(
        &self,
        definition: Definition,
        mut layout: Vec<Column>,
        policy: impl FnOnce(&[Column]) -> Result<Policy>,
    ) -> Result<Materialized> {
        let mut kept = definition.kept(self)?;
        let shown = Column::of(&kept.schema);
        layout.extend(
            shown.iter().filter(|column| !layout.contains(column)).cloned().collect::<Vec<_>>(),
        );
        let scalar = |column: &Column| match shown.iter().position(|other| other == column) {
            Some(at) => Scalar::Column(at),
            None => Scalar::Literal(vec![new_null_array(&column.data_type, 1)]),
        };
        kept.plan = kept.plan.then(Step::Project(layout.iter().map(scalar).collect()))?;
        let policy = policy(&layout)?;
        // A group that moves to another partition shows in both until both are refreshed.
        let is_in_key = |name: &&str| kept.key.iter().flatten().any(|&at| shown[at].name == *name);
        if policy.scheme.as_ref().is_some_and(|scheme| !scheme.columns().iter().all(is_in_key)) {
            kept.key = None;
        }
        Ok(Materialized::new(Ok(definition), kept, layout, policy))
    }
}

impl Materialized {
    /// One that this build has planned.
    pub fn new(
        definition: Result<Definition>,
        kept: viewmill_sql::ViewPlan,
        layout: Vec<Column>,
        policy: Policy,
    ) -> Self {
        let inputs = kept.plan.scans().into_iter().map(|(relation, _)| relation).collect();
        let rewritable = definition.clone().ok().map(|query| Rewritable::new(query, &kept));
        Self {
            rewritable: rewritable.map(Arc::new),
            semantics: viewmill_sql::SEMANTICS,
            fault: None,
            timed: kept.plan.is_timed(),
            definition,
            kept,
            layout,
            inputs,
            policy,
        }
    }
}

impl State {
    /// Builds `views` again and swaps them in. Returns new minus old, which is to be noted and sealed at once.
    /// On failure nothing has changed.
    pub fn rebuild(&mut self, views: Vec<(RelationId, Materialized)>) -> Result<Outputs> {
        views.iter().try_for_each(|(id, view)| self.check_keys(*id, view))?;
        views
            .iter()
            .flat_map(|(_, view)| &view.inputs)
            .try_for_each(|&input| self.check_whole(input))?;
        let built = views
            .iter()
            .map(|(_, view)| self.build(view, &|_| Ok(())))
            .collect::<Result<Vec<_>>>()?;
        let mut differences = Outputs::new();
        for ((id, view), built) in views.into_iter().zip(built) {
            differences.insert(id, self.swap(id, built, view.layout.len())?);
            self.catalog.entries.get_mut(&id).expect("it was just planned").body =
                Body::Materialized(Box::new(view));
        }
        Ok(differences)
    }

    /// Fails if a view could not take the place of `old`. Returns the columns of the old one's changes.
    pub fn check_replaceable(
        &self,
        old: RelationId,
        columns: &[Column],
        reads: impl Iterator<Item = RelationId>,
    ) -> Result<Vec<Column>> {
        let entry = self.catalog.get(old)?;
        if self.catalog.upstream(reads).contains(&old) {
            return Err(Code::BadDefinition.error(format!("{} cannot read itself", entry.title())));
        }
        let is_lost = |name: &String| columns.iter().all(|column| column.name != *name);
        if let Some(name) = self.access.masked_columns(old).find(is_lost) {
            let message = format!(
                "{} cannot be replaced, as a masking policy would lose column \"{name}\"",
                entry.title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("keep its name, or drop the policy first"));
        }
        let subscribers = self
            .outlets
            .iter()
            .filter(|outlet| outlet.relation == old)
            .map(|outlet| ("a subscriber".into(), &outlet.column_names));
        for (user, used) in self
            .catalog
            .dependants(old)
            .map(|(_, user)| (user.title(), &user.reads[&old]))
            .chain(subscribers)
        {
            if let Some(lost) = entry
                .plain_columns()
                .iter()
                .find(|column| used.contains(&column.name) && !columns.contains(column))
            {
                let (name, data_type) = (&lost.name, viewmill_change::types::name(&lost.data_type));
                let message = format!(
                    "{} cannot be replaced, as {user} would lose column \"{name}\" of type {data_type}",
                    entry.title()
                );
                return Err(Code::HasDependants
                    .error(message)
                    .with_hint("keep the column, or drop what uses it first"));
            }
        }
        let has_users = self.catalog.dependants(old).next().is_some()
            || self.outlets.iter().any(|outlet| outlet.relation == old);
        Ok(entry
            .materialized()
            .filter(|_| has_users)
            .map(|view| view.layout.clone())
            .unwrap_or_default())
    }

    /// Starts a dataflow for `view` under a new id, and brings it up to the last epoch.
    pub fn build(
        &mut self,
        view: &Materialized,
        watch: &dyn Fn(&mut Self) -> Result<()>,
    ) -> Result<RelationId> {
        watch(self)?;
        view.inputs.iter().try_for_each(|&input| self.check_whole(input))?;
        let id = self.catalog.new_id();
        self.dataflow.create(id, &view.kept.plan, None)?;
        let (mut inputs, mut rows) = (Outputs::new(), 0);
        for &input in &view.inputs {
            let used = used_columns(&view.kept.plan, input);
            let width = used.last().map_or(0, |last| last + 1);
            for batch in self.snapshot(input, &used)? {
                rows += batch.len();
                inputs.entry(input).or_default().push(spread(&batch, &used, width));
                if rows >= CATCH_UP_ROWS {
                    self.run_alone(id, std::mem::take(&mut inputs))?;
                    watch(self).or_else(|error| self.dataflow.remove(id).and(Err(error)))?;
                    rows = 0;
                }
            }
        }
        self.run_alone(id, inputs)?;
        let _ = self.alarm.try_send(());
        Ok(id)
    }

    fn run_alone(&mut self, view: RelationId, inputs: Outputs) -> Result<()> {
        self.epoch += 1;
        self.dataflow.begin(Round {
            epoch: self.epoch,
            now_micros: self.now_micros,
            inputs,
            views: vec![view],
            watched: Vec::new(),
        })?;
        self.dataflow.finish().map(drop)
    }

    /// The columns of a view that other views and outlets read, unless there are no such readers.
    fn used_by_others(&self, id: RelationId) -> Option<Vec<usize>> {
        let views = self
            .catalog
            .entries
            .values()
            .filter_map(Entry::materialized)
            .filter(|view| view.inputs.contains(&id));
        let outlets = self
            .outlets
            .iter()
            .filter(|outlet| outlet.relation == id)
            .map(|outlet| outlet.columns.clone());
        let users =
            Vec::from_iter(views.map(|view| used_columns(&view.kept.plan, id)).chain(outlets));
        (!users.is_empty()).then(|| BTreeSet::from_iter(users.concat()).into_iter().collect())
    }

    /// Gives `old`'s id to the dataflow `built`. Returns new minus old, in the columns that are used.
    fn swap(
        &mut self,
        old: RelationId,
        built: RelationId,
        width: usize,
    ) -> Result<Vec<ChangeBatch>> {
        let mut changes = Vec::new();
        if let Some(used) =
            self.gate(old).map(|_| Vec::from_iter(0..width)).or_else(|| self.used_by_others(old))
        {
            let mut read = |id| {
                self.dataflow
                    .read(id)
                    .map(|rows| Vec::from_iter(rows.iter().map(|rows| rows.project(&used))))
            };
            changes = difference(&read(old)?, read(built)?, &used, width)?;
        }
        self.dataflow.replace(built, old).map(|()| changes)
    }
}

/// `after` minus `before`, whose columns are at the `used` places among `width`.
fn difference(
    before: &[ChangeBatch],
    after: Vec<ChangeBatch>,
    used: &[usize],
    width: usize,
) -> Result<Vec<ChangeBatch>> {
    let changes = Vec::from_iter(before.iter().map(ChangeBatch::negated).chain(after));
    Ok(consolidate(&changes)?.iter().map(|batch| spread(batch, used, width)).collect())
}

/// The columns of `relation` that `plan` reads, in order.
pub(crate) fn used_columns(plan: &Plan, relation: RelationId) -> Vec<usize> {
    let scans = plan.scans().into_iter().filter(|(scanned, _)| *scanned == relation);
    scans.flat_map(|(_, columns)| columns).copied().collect::<BTreeSet<_>>().into_iter().collect()
}

/// `batch`'s columns at `places` among `width`, of which the others are never looked at.
pub(crate) fn spread(batch: &ChangeBatch, places: &[usize], width: usize) -> ChangeBatch {
    let mut columns = vec![Arc::new(NullArray::new(batch.len())) as ArrayRef; width];
    places.iter().zip(batch.columns()).for_each(|(&place, column)| columns[place] = column.clone());
    batch.with_columns(columns)
}
