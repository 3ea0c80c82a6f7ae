//! Giving a plain view or a metric view a new definition. It is part of the plan of all that reads
//! it, so all of that is planned first, out of sight, and then changed at one epoch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use viewmill_change::{Code, Column, RelationId, Result};
use viewmill_sql::{Bindings, Definition, MetricView, Script, Statement};

use crate::catalog::{Body, Entry, Materialized};
use crate::epochs::{Input, State};
use crate::metric_views::metric_entry;
use crate::reads::Reader;

/// Plain views and metric views as they are about to be.
pub(crate) type Drafts = BTreeMap<RelationId, Entry>;

#[expect(clippy::large_enum_variant, reason = "a view has one")]
pub(crate) enum Defined {
    Query(Definition),
    Metrics(MetricView),
}

/// What the last of a view's statements defines.
pub(crate) fn defined(
    sql: &str,
    bindings: &Bindings,
    metric_view: &dyn Fn(RelationId) -> Option<Arc<MetricView>>,
) -> Result<Defined> {
    bindings.replay(metric_view, |catalog| {
        let statements =
            Script::new(sql).map(|parsed| Ok(parsed?.statement)).collect::<Result<Vec<_>>>()?;
        match statements
            .into_iter()
            .rfind(|statement| !matches!(statement, Statement::AlterView { .. }))
        {
            Some(Statement::CreateView(create)) => Definition::new(&create.query, catalog)?
                .renamed(&create.columns)
                .map(Defined::Query),
            Some(Statement::CreateMetricView(create)) => {
                MetricView::compile(&create.yaml, catalog).map(Defined::Metrics)
            }
            _ => Err(Code::Damaged.error("a view's statement defines no view")),
        }
        .map_err(viewmill_change::Error::unplaced)
    })
}

#[derive(Default)]
struct Change {
    drafts: Drafts,
    rebuilt: Vec<(RelationId, Materialized)>,
    /// The materializations that go, and those that come.
    removed: Vec<RelationId>,
    added: Vec<Entry>,
}

impl Reader<'_> {
    /// Makes `entry` the definition of `id`, which may be new.
    pub fn redefine(&self, id: RelationId, entry: Entry) -> Result<()> {
        let (mut change, mut changed) =
            (Change { drafts: [(id, entry)].into(), ..Change::default() }, BTreeSet::from([id]));
        let order = {
            let catalog = &self.shared.state.lock().catalog;
            Vec::from_iter(
                catalog
                    .upstream(catalog.entries.keys().copied())
                    .into_iter()
                    .filter(|other| catalog.is_named(*other)),
            )
        };
        let mut has_broken = false;
        for other in order {
            let state = self.shared.state.lock();
            let old = &state.catalog.entries[&other];
            if !old.reads.keys().any(|read| changed.contains(read)) {
                continue;
            } else if state
                .catalog
                .owner(other)
                .is_some_and(|owner| change.drafts.contains_key(&owner))
            {
                if let Some((_, user)) = state.catalog.dependants(other).next() {
                    return Err(Code::HasDependants
                        .error(format!(
                            "{} would be built again, and {} depends on it",
                            old.title(),
                            user.title()
                        ))
                        .with_hint("have that read the metric view"));
                }
                change.removed.push(other);
                continue;
            }
            changed.extend(old.materialized().is_none().then_some(other));
            // One that is broken already must not stand in the way. It is tried again afterwards.
            if old.check_definition().is_err() || state.fault(other).is_some() {
                has_broken = true;
                continue;
            }
            let (title, columns, stored) =
                (old.title(), old.plain_columns(), old.materialized().cloned());
            let (name, sql, bindings) = (old.name.clone(), old.sql.clone(), old.bindings.clone());
            let is_written_out = old.reads.keys().any(|read| {
                change.drafts.get(read).is_some_and(|draft| draft.metric_view().is_some())
            });
            drop(state);
            let reader = Reader { drafts: Some(&change.drafts), ..*self };
            let breaks = |error: viewmill_change::Error| {
                error.unplaced().at(format_args!("{title} would break"))
            };
            let definition = match is_written_out
                .then(|| defined(&sql, &bindings, &|id| reader.metrics_of(id)))
                .transpose()
                .map_err(breaks)?
            {
                Some(Defined::Metrics(view)) => {
                    change.drafts.insert(other, metric_entry(name, &sql, view, bindings)?);
                    continue;
                }
                Some(Defined::Query(definition))
                    if Column::of(&definition.once(&reader, 0).map_err(breaks)?.schema)
                        != columns =>
                {
                    return Err(Code::HasDependants
                        .error(format!("the columns of {title} would change their types"))
                        .with_hint("keep the types, or drop it first"));
                }
                Some(Defined::Query(definition)) => Some(definition),
                None => None,
            };
            if let Some(view) = stored {
                let definition = definition.map_or(view.definition, Ok).map_err(breaks)?;
                let planned = reader.materialize(definition, view.layout, |_| Ok(view.policy));
                change.rebuilt.push((other, planned.map_err(breaks)?));
            } else if let Some(definition) = definition {
                let (columns, reads) = (crate::tables::definitions(columns), definition.reads()?);
                change.drafts.insert(
                    other,
                    Entry { name, sql, columns, reads, bindings, body: Body::View(definition) },
                );
            }
        }
        let reader = Reader { drafts: Some(&change.drafts), ..*self };
        for owner in change.drafts.values() {
            change.added.extend(reader.materializations(owner, &change.removed)?);
        }
        self.load_lakes(
            change
                .rebuilt
                .iter()
                .map(|(_, view)| view)
                .chain(change.added.iter().filter_map(Entry::materialized)),
        )?;
        let held = change
            .added
            .iter()
            .filter(|entry| entry.materialized().is_some_and(|view| view.policy.holds()));
        self.wait_for_tables_under(held.flat_map(|entry| entry.reads.keys().copied()))?;
        let watch =
            |state: &mut State| self.running.interrupt.check().and_then(|()| state.check_memory());
        self.shared.state.lock().apply_change(change, &watch)?;
        if has_broken {
            let warnings = self.upgrade_views()?;
            self.running.warnings.borrow_mut().extend(warnings);
        }
        Ok(())
    }
}

impl State {
    fn apply_change(
        &mut self,
        Change { drafts, rebuilt, removed, added }: Change,
        watch: &dyn Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.refresh()?;
        let reads = rebuilt
            .iter()
            .map(|(id, view)| Ok((*id, view.definition.clone()?.reads()?)))
            .collect::<Result<Vec<_>>>()?;
        let (mut ids, is_new) =
            (Vec::new(), drafts.keys().all(|id| !self.catalog.entries.contains_key(id)));
        let built = added
            .iter()
            .filter_map(Entry::materialized)
            .try_for_each(|view| self.build(view, watch).map(|id| ids.push(id)));
        let changes = built.and_then(|()| self.rebuild(rebuilt)).or_else(|error| {
            ids.iter().try_for_each(|id| self.dataflow.remove(*id)).and(Err(error))
        })?;
        removed.into_iter().try_for_each(|id| self.remove(id))?;
        let noted = BTreeSet::from_iter(drafts.keys().chain(&ids).chain(changes.keys()).copied());
        for (id, reads) in reads {
            self.catalog.entries.get_mut(&id).expect("it was just planned").reads = reads;
        }
        drafts
            .into_iter()
            .chain(ids.iter().copied().zip(added))
            .for_each(|(id, entry)| drop(self.catalog.put(id, entry)));
        ids.into_iter().try_for_each(|id| self.open_gate(id, false))?;
        self.catalog
            .upstream(noted.iter().copied())
            .into_iter()
            .filter(|id| noted.contains(id))
            .try_for_each(|id| self.note_whole(id))?;
        if is_new {
            return Ok(());
        }
        self.journal.note_names(self.catalog.copy_names());
        self.seal(Input { changes, ..Input::default() }).and_then(|()| self.settle())
    }
}
