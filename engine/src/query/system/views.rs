//! `information_schema.views`, `materialized_views` and `task_runs`.

use std::sync::Arc;

use viewmill_catalog::{Entry, RefreshPolicy};
use viewmill_change::text::json_string;
use viewmill_change::{RelationId, Result};
use viewmill_sql::{Cadence, Kind, Rows};

use super::Lister;
use crate::commands::Inspection;
use crate::condition::Condition;
use crate::listing::Listing;
use crate::memory::Sizes;
use crate::query::Reader;
use crate::refresh::Run;

type Item<'a> = (RelationId, &'a Entry);

fn state(run: &Run) -> &'static str {
    match run.error {
        _ if run.number == 0 => "PENDING",
        Some(_) => "FAILED",
        None => "SUCCESS",
    }
}

fn task_name(id: RelationId) -> String {
    format!("mv-{id}")
}

fn policy<'a>(item: &Item<'a>) -> &'a RefreshPolicy {
    &item.1.materialized().expect("it is a materialized view").policy
}

pub(super) fn plain(lister: &Lister) -> Rows {
    Listing::of(lister.entries(|entry| entry.kind() == Kind::View))
        .named(lister.reader.search, |item| item.1)
        .maybe("view_definition", |item| {
            lister.reader.catalog().owns(lister.reader.user, item.0).then(|| item.1.sql.clone())
        })
        .rows()
}

pub(super) fn materialized(lister: &Lister) -> Rows {
    let Reader { snapshot, user, shared, .. } = *lister.reader;
    let catalog = &snapshot.catalog;
    let mut items = lister.entries(|entry| entry.kind() == Kind::MaterializedView);
    let mut sizes = Arc::<Sizes>::default();
    if lister.wants_rows && user.is_admin() {
        // These have no names yet, so nobody else may know of them.
        let new = snapshot.builds.iter().filter(|build| !catalog.entries.contains_key(&build.id));
        items.extend(new.map(|build| (build.id, &*build.entry)));
        sizes = shared.sizes();
    }
    let status = |item: &Item| match catalog.entries.contains_key(&item.0) {
        true => snapshot.view_status(item.0),
        false => (Condition::Building, None),
    };
    let view = |item: &Item| snapshot.views.get(&item.0);
    let run = |item: &Item| view(item)?.last_run.as_deref();
    let cpu = |item: &Item| {
        let building = snapshot.build(item.0).map(|build| build.cpu);
        view(item).map(|view| view.cpu).unwrap_or_default() + building.unwrap_or_default()
    };
    Listing::of(items)
        .named(lister.reader.search, |item| item.1)
        .text("name", |item| item.1.name.clone())
        .text("status", |item| match status(item).0 {
            // The row that fails may be one that this user does not have.
            Condition::Failing if !catalog.sees_whole(user, item.0) => Condition::Fresh,
            status => status,
        })
        .maybe("error", |item| Some(status(item).1.filter(|_| user.is_admin())?.message().into()))
        .maybe("definition", |item| catalog.owns(user, item.0).then(|| item.1.sql.clone()))
        .text("refresh_type", |item| match policy(item).cadence {
            Cadence::Manual => "MANUAL",
            Cadence::Every { .. } => "SCHEDULE",
            Cadence::OnChange if snapshot.is_held(item.0) => "ASYNC",
            Cadence::OnChange => "ALWAYS",
        })
        .flag("is_active", |item| Some(!policy(item).is_inactive))
        .maybe("inactive_reason", |item| {
            policy(item).is_inactive.then(|| "it was set INACTIVE".into())
        })
        .text("partition_type", |item| match &policy(item).scheme {
            None => "UNPARTITIONED",
            Some(scheme) if scheme.is_by_time() => "RANGE",
            Some(_) => "LIST",
        })
        .text("task_name", |item| task_name(item.0))
        .time("last_refresh_start_time", |item| Some(run(item)?.time))
        .time("last_refresh_finished_time", |item| Some(run(item)?.time))
        .maybe("last_refresh_state", |item| Some(state(run(item)?).into()))
        .flag("last_refresh_force_refresh", |item| Some(run(item)?.order.is_forced))
        .maybe("last_refresh_mv_refresh_partitions", |item| Some(run(item)?.partitions.join(",")))
        .maybe("last_refresh_error_code", |item| Some(run(item)?.error.as_ref()?.sqlstate().into()))
        .maybe("last_refresh_error_message", |item| {
            Some(run(item)?.error.as_ref()?.message().into())
        })
        .time("next_refresh_time", |item| {
            Some(view(item)?.next_refresh_micros?.max(lister.reader.now_micros()))
        })
        .number("waiting_partitions", |item| {
            Some(snapshot.gate(item.0).map_or(0, |gate| gate.waiting_partitions as i64))
        })
        .number("waiting_changes", |item| {
            Some(snapshot.gate(item.0).map_or(0, |gate| gate.waiting_changes as i64))
        })
        .number("table_rows", |item| {
            Some(snapshot.gate(item.0).map_or(view(item)?.rows, |gate| gate.shown.total()))
        })
        .text("query_rewrite_status", |item| match view(item) {
            Some(_) => snapshot.lag(item.0, lister.reader.now_micros()).unwrap_or("VALID".into()),
            None => "it is being built".into(),
        })
        .fraction("progress", |item| Some(snapshot.build(item.0)?.progress))
        .fraction("cpu_seconds", |item| Some(cpu(item).as_secs_f64()))
        .number("memory_bytes", |item| Some(sizes.get(&item.0).map_or(0, |size| size.bytes as i64)))
        .number("disk_bytes", |item| {
            Some(sizes.get(&item.0).map_or(0, |size| size.disk_bytes as i64))
        })
        .only_for("last_refresh_mv_refresh_partitions", |_| user.is_admin())
        .rows()
}

pub(super) fn runs(lister: &Lister) -> Result<Rows> {
    let catalog = lister.reader.catalog();
    let mut runs = Vec::new();
    for (id, agenda) in lister.inspect(Inspection::Agendas)? {
        if lister.reader.user.is_admin() && catalog.is_named(id) {
            let done = agenda.runs.iter().map(|run| Run::clone(run));
            runs.extend(
                done.chain(agenda.queue.iter().map(Run::pending))
                    .map(|run| (id, &catalog.entries[&id], run)),
            );
        }
    }
    let details = |run: &Run| {
        let mut names = String::new();
        for name in &run.partitions {
            names.extend((!names.is_empty()).then_some(','));
            json_string(name, &mut names);
        }
        format!(r#"{{"forceRefresh":{},"mvPartitionsToRefresh":[{names}]}}"#, run.order.is_forced)
    };
    Ok(Listing::of(runs)
        .text("query_id", |(id, _, run)| format!("{id}-{}-{}", run.job, run.number))
        .text("task_name", |item| task_name(item.0))
        .text("job_id", |(id, _, run)| format!("{id}-{}", run.job))
        .time("create_time", |item| Some(item.2.time))
        .time("finish_time", |item| (item.2.number > 0).then_some(item.2.time))
        .text("state", |item| state(&item.2))
        .text("catalog", |item| item.1.name.catalog.clone())
        .text("database", |item| item.1.name.schema.clone())
        .text("table_name", |item| item.1.name.name.clone())
        .text("definition", |item| format!("REFRESH MATERIALIZED VIEW {}", item.1.name))
        .text("trigger", |item| format!("{:?}", item.2.order.trigger).to_uppercase())
        .flag("is_forced", |item| Some(item.2.order.is_forced))
        .text("partitions", |item| item.2.partitions.join(","))
        .number("partition_count", |item| Some(item.2.partition_count as i64))
        .number("changes", |item| Some(item.2.changes as i64))
        .maybe("error_code", |item| Some(item.2.error.as_ref()?.sqlstate().into()))
        .maybe("error_message", |item| Some(item.2.error.as_ref()?.message().into()))
        .text("progress", |item| if state(&item.2) == "SUCCESS" { "100%" } else { "0%" })
        .text("extra_message", |item| details(&item.2))
        .rows())
}
