//! `REFRESH MATERIALIZED VIEW` and `ALTER MATERIALIZED VIEW`.

use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{Cadence, Kind, Name, Path, Refresh, ViewChange};

use super::{Order, Policy, Trigger};
use crate::catalog::{Body, Schema};
use crate::epochs::{Input, State};

impl State {
    fn find_view(&self, path: &Path, current: &Schema) -> Result<RelationId> {
        let id = self.catalog.find(path, current)?;
        let entry = self.catalog.get(id)?;
        entry.materialized().map(|_| id).ok_or_else(|| {
            Code::WrongKind.error(format!("{} is not a materialized view", entry.title()))
        })
    }

    /// Of a materialized view, or of each materialization of a metric view.
    pub fn refresh_view(
        &mut self,
        Refresh { path, range, is_forced, waits }: &Refresh,
        current: &Schema,
    ) -> Result<()> {
        self.refresh()?;
        let entry = self.catalog.get(self.catalog.find(path, current)?)?;
        let mut ids = Vec::from_iter(
            entry.materializations().filter_map(|(name, _)| self.catalog.names.get(&name).copied()),
        );
        if ids.is_empty() {
            ids.push(self.find_view(path, current)?);
        }
        let order = |&id: &RelationId| {
            let (policy, title) =
                (self.policy(id).expect("it is a view"), self.catalog.entries[&id].title());
            if policy.is_inactive {
                return Err(Code::WrongState
                    .error(format!("{title} is inactive"))
                    .with_hint("ALTER MATERIALIZED VIEW ... ACTIVE starts a refresh"));
            }
            let read = |(start, end): &(String, String)| {
                let scheme = policy
                    .scheme
                    .as_ref()
                    .ok_or_else(|| Code::WrongKind.error(format!("{title} has no partitions")))?;
                let range = Some((scheme.point(start)?, scheme.point(end)?))
                    .filter(|(start, end)| start < end);
                range.ok_or_else(|| {
                    Code::BadStatement
                        .error(format!("START ('{start}') is not before END ('{end}')"))
                })
            };
            Ok((
                id,
                Order {
                    trigger: Trigger::Manual,
                    is_forced: *is_forced,
                    range: range.as_ref().map(read).transpose()?,
                },
            ))
        };
        self.seal(Input {
            refreshes: ids.iter().map(order).collect::<Result<_>>()?,
            ..Input::default()
        })?;
        let jobs = Vec::from_iter(ids.iter().map(|id| (id, self.refreshers[id].agenda.last_job)));
        self.settle()?;
        if !waits {
            return Ok(());
        }
        self.refresh()?;
        let runs = jobs.into_iter().flat_map(|(id, job)| {
            self.refreshers[id].agenda.runs.iter().filter(move |run| run.job == job)
        });
        runs.filter_map(|run| run.error.clone())
            .next()
            .map_or(Ok(()), |error| Err(error.at("the refresh failed")))
    }

    /// Returns notices.
    pub fn alter_view(
        &mut self,
        path: &Path,
        change: ViewChange,
        sql: &str,
        current: &Schema,
    ) -> Result<Vec<String>> {
        self.refresh()?;
        let id = self.find_own_view(path, current)?;
        let (entry, old) =
            (&self.catalog.entries[&id], self.policy(id).expect("it is a view").clone());
        let (mut policy, mut notices, name) = (old.clone(), Vec::new(), entry.name.clone());
        let is_activated = matches!(change, ViewChange::Active(true));
        match change {
            ViewChange::Active(is_active) => policy.is_inactive = !is_active,
            ViewChange::Cadence(cadence) => policy.cadence = cadence,
            ViewChange::Set(properties) => {
                notices = policy.set(
                    properties,
                    &Vec::from_iter(entry.reads.keys().copied()),
                    &self.catalog,
                )?
            }
            ViewChange::Rename(new) => {
                let new = new.complete(&(name.catalog, name.schema));
                self.catalog.taken(&new, Kind::MaterializedView, false)?;
                return self.rename(&[(id, new)], sql).map(|()| notices);
            }
            ViewChange::Swap(other) => {
                let other =
                    self.find_own_view(&other, &(name.catalog.clone(), name.schema.clone()))?;
                if self
                    .catalog
                    .dependants(id)
                    .chain(self.catalog.dependants(other))
                    .next()
                    .is_some()
                {
                    notices.push("what depends on either view follows it to its new name; CREATE OR REPLACE would give dependants the new rows".into());
                }
                return self
                    .rename(&[(id, self.catalog.entries[&other].name.clone()), (other, name)], sql)
                    .map(|()| notices);
            }
        }
        let is_freed = self.is_held(id) && !policy.holds();
        if policy.holds() && !self.is_held(id) {
            self.check_query(id).map_err(|error| {
                error.with_hint("it has no good result to hold; mend the row first")
            })?;
        }
        let order = (is_activated || is_freed && old.holds() || old.is_paused && !policy.is_paused)
            .then(|| (id, Order::new(Trigger::Alter, is_freed)));
        policy.has_gate |= policy.needs_gate();
        self.amend(id, sql);
        self.set_policy(id, policy.clone(), &old)?;
        self.seal(Input { refreshes: order.into_iter().collect(), ..Input::default() })?;
        self.refresh()?;
        if policy.has_gate && !policy.needs_gate() {
            self.set_policy(id, Policy { has_gate: false, ..policy.clone() }, &policy)?;
        }
        Ok(notices)
    }

    fn find_own_view(&self, path: &Path, current: &Schema) -> Result<RelationId> {
        let id = self.find_view(path, current)?;
        self.catalog.owner(id).map_or(Ok(id), |owner| {
            let message = format!(
                "{} belongs to {}",
                self.catalog.entries[&id].title(),
                self.catalog.entries[&owner].title()
            );
            Err(Code::WrongKind.error(message).with_hint("change that view's YAML with ALTER VIEW"))
        })
    }

    fn set_policy(&mut self, id: RelationId, policy: Policy, old: &Policy) -> Result<()> {
        let was_held = self.is_held(id);
        if let Some(Body::Materialized(view)) =
            self.catalog.entries.get_mut(&id).map(|entry| &mut entry.body)
        {
            view.policy = policy.clone();
        }
        self.catalog.version += 1;
        self.catalog.sort();
        if policy.has_gate != old.has_gate {
            self.open_gate(id, true)?;
        } else if let Some(refresher) =
            self.refreshers.get_mut(&id).filter(|refresher| refresher.gate.is_some())
        {
            let (agenda, now) = (&mut refresher.agenda, self.now_micros);
            if policy.cadence != old.cadence {
                agenda.scheduled_at = None;
                agenda.schedule(policy.cadence, now);
            }
            agenda.is_triggered &= policy.cadence == Cadence::OnChange;
            agenda.level_at = if was_held { agenda.level_at } else { Some(now) };
            if let Some(gate) = refresher.gate.as_mut().filter(|_| policy.expiry != old.expiry) {
                gate.set_expiry(policy.expiry, &self.dataflow.read(id)?, now)?;
            }
        }
        self.note_definition(id);
        self.note_refresher(id)
    }

    /// Adds a statement to those that define something. Only the last time that it was run is kept.
    pub fn amend(&mut self, id: RelationId, sql: &str) {
        let (entry, sql) =
            (self.catalog.entries.get_mut(&id).expect("it was just found"), format!(";\n{sql}"));
        let earlier = format!("{};\n", entry.sql).replace(&format!("{sql};\n"), ";\n");
        entry.sql = earlier[..earlier.len() - 2].to_string() + &sql;
    }

    fn rename(&mut self, names: &[(RelationId, Name)], sql: &str) -> Result<()> {
        self.catalog.names.retain(|_, id| names.iter().all(|(other, _)| other != id));
        for (id, name) in names {
            self.carry_protection(*id, name);
            self.amend(*id, sql);
            let entry = self.catalog.entries.remove(id).expect("it was just found");
            self.catalog.put(*id, crate::catalog::Entry { name: name.clone(), ..entry });
            self.note_definition(*id);
        }
        Ok(())
    }
}
