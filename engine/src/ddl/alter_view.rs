//! `REFRESH MATERIALIZED VIEW` and `ALTER MATERIALIZED VIEW`.

use viewmill_catalog::{Body, Entry, RefreshPolicy};
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{Path, Refresh, ViewChange};

use super::renames::{self, beside};
use super::views::relations_under;
use super::{Context, event_time, followers, owners};
use crate::commands::{Alteration, Command, Effect};
use crate::interrupt::to_the_end;
use crate::journal::Swap;
use crate::query::Reader;
use crate::refresh::{Order, Trigger};

fn find_view(reader: &Reader, path: &Path) -> Result<RelationId> {
    let id = reader.catalog().find(path, reader.search)?;
    let entry = reader.catalog().get(id)?;
    match entry.materialized() {
        Some(_) => Ok(id),
        None => Err(Code::WrongKind.error(format!("{} is not a materialized view", entry.title()))),
    }
}

/// One that is no part of a metric view.
fn find_own_view(reader: &Reader, path: &Path) -> Result<RelationId> {
    let catalog = reader.catalog();
    let id = find_view(reader, path)?;
    catalog.check_not_of_sink(id)?;
    let Some(owner) = catalog.owner(id) else { return Ok(id) };
    let message =
        format!("{} belongs to {}", catalog.entries[&id].title(), catalog.entries[&owner].title());
    Err(Code::WrongKind.error(message).with_hint("change that view's YAML with ALTER VIEW"))
}

/// Whether the view is always fresh, so that a `REFRESH` has nothing to do. It fails unless the user owns it.
pub(crate) fn needs_no_refresh(reader: &Reader, refresh: &Refresh) -> Result<bool> {
    let id = owners::owned(reader, &refresh.path)?;
    Ok(refresh.range.is_none()
        && reader.catalog().get(id)?.materialized().is_some_and(|it| !it.policy.has_gate))
}

/// Of a materialized view, or of each materialization of a metric view.
pub(crate) fn refresh(reader: &Reader, refresh: &Refresh) -> Result<()> {
    let id = owners::owned(reader, &refresh.path)?;
    order_refresh(reader, refresh).map_err(|error| owners::told(reader, &[id], error))
}

fn order_refresh(
    reader: &Reader,
    Refresh { path, range, is_forced, waits }: &Refresh,
) -> Result<()> {
    let catalog = reader.catalog();
    let entry = catalog.get(catalog.find(path, reader.search)?)?;
    let mut ids = Vec::from_iter(
        entry.materializations().filter_map(|(name, _)| catalog.names.get(&name).copied()),
    );
    if ids.is_empty() {
        ids.push(find_view(reader, path)?);
    }
    let order = |&id: &RelationId| {
        let (policy, title) =
            (reader.snapshot.policy(id).expect("it is a view"), catalog.entries[&id].title());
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
            let range =
                Some((scheme.point(start)?, scheme.point(end)?)).filter(|(start, end)| start < end);
            range.ok_or_else(|| {
                Code::BadStatement.error(format!("START ('{start}') is not before END ('{end}')"))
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
    let orders = ids.iter().map(order).collect::<Result<_>>()?;
    reader.shared.coordinator.call(&|| reader.running.check(), |reply| Command::Refresh {
        orders,
        waits: *waits,
        reply,
    })
}

pub(super) fn alter(context: &Context, path: &Path, change: ViewChange) -> Result<()> {
    let reader = &context.reader;
    let catalog = context.catalog();
    let id = if matches!(change, ViewChange::Rebuild) {
        find_view(reader, path)
    } else {
        find_own_view(reader, path)
    }?;
    let mut entry = catalog.get(id)?.clone();
    let old = reader.snapshot.policy(id).expect("it is a view");
    let mut policy = old.clone();
    let is_activated = matches!(change, ViewChange::Active(true));
    match change {
        ViewChange::Active(is_active) => policy.is_inactive = !is_active,
        ViewChange::Cadence(cadence) => policy.cadence = cadence,
        ViewChange::Set(properties) => {
            event_time::check_not_set(&properties)?;
            context.warn(policy.set(properties, &relations_under(catalog, &entry.reads))?)
        }
        ViewChange::Rebuild => {
            let alteration =
                Alteration { swaps: vec![(id, Swap::Rebuilt)], ..context.alteration() };
            return (context.submit)(followers::with_followers(reader, alteration.put(id, entry))?);
        }
        ViewChange::Swap(other) => {
            let other = find_own_view(reader, &beside(&entry.name, &other))?;
            if catalog.dependants(id).chain(catalog.dependants(other)).next().is_some() {
                context.warn(["what depends on either view follows it to its new name; CREATE OR REPLACE would give dependants the new rows".into()]);
            }
            let names = [(id, catalog.entries[&other].name.clone()), (other, entry.name)];
            return renames::give(context, &names[..if other == id { 1 } else { 2 }]);
        }
    }
    let is_held = reader.snapshot.is_held(id);
    let is_freed = is_held && !policy.holds();
    if policy.holds() && !is_held {
        let checked = reader.snapshot.check_query(id);
        checked.map_err(|error| {
            error.with_hint("it has no good result to hold; mend the row first")
        })?;
    }
    let needs_refresh =
        is_activated || is_freed && old.holds() || old.is_paused && !policy.is_paused;
    let order = needs_refresh.then(|| Order::new(Trigger::Alter, is_freed));
    policy.has_gate |= policy.needs_gate();
    event_time::check_policy(entry.materialized().expect("it is a view").kept.keeping, &policy)?;
    if policy.has_gate && !old.has_gate {
        followers::release(reader, id, with_policy(&entry, &policy))?;
    }
    entry.amend(context.sql);
    (context.submit)(
        context.alteration().put(id, with_policy(&entry, &policy)).with(Effect::Policy(id, order)),
    )?;
    if !policy.has_gate || policy.needs_gate() {
        return Ok(());
    }
    // The gate has let all its changes through by now. If it cannot be taken away, it does no harm.
    let snapshot = reader.shared.published.latest();
    if let Ok(entry) = snapshot.catalog.get(id)
        && snapshot.policy(id).is_some_and(|policy| !policy.needs_gate())
        && snapshot.gate(id).is_some_and(|gate| gate.is_level())
    {
        let entry = with_policy(entry, &RefreshPolicy { has_gate: false, ..policy });
        let _ = reader.shared.alter(
            Alteration::on(&snapshot.catalog).put(id, entry).with(Effect::Policy(id, None)),
            &to_the_end,
        );
    }
    Ok(())
}

fn with_policy(entry: &Entry, policy: &RefreshPolicy) -> Entry {
    let mut entry = entry.clone();
    if let Body::Materialized(view) = &mut entry.body {
        view.policy = policy.clone();
    }
    entry
}
