//! `information_schema.materialized_views` and `task_runs`.

use viewmill_change::text::json_string;
use viewmill_change::{Error, RelationId};
use viewmill_sql::{Cadence, Kind, Rows};

use super::runs::Run;
use crate::access::UserId;
use crate::catalog::Entry;
use crate::describe::Listing;
use crate::epochs::State;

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

impl State {
    fn last_run(&self, id: RelationId) -> Option<&Run> {
        self.refreshers.get(&id)?.agenda.runs.back()
    }

    /// Why a view shows an older result than its last refresh should have given it.
    pub fn failed_refresh(&self, id: RelationId) -> Option<&Error> {
        self.last_run(id)?.error.as_ref().filter(|_| self.is_held(id))
    }

    /// A word for how a materialized view is doing, and what is wrong if something is.
    pub fn view_status(&self, id: RelationId) -> (&'static str, Option<Error>) {
        match self.check(id).and_then(|()| self.check_query(id)) {
            _ if self.policy(id).is_some_and(|policy| policy.is_inactive) => ("inactive", None),
            Err(error) => ("failing", Some(error)),
            Ok(()) if self.gate(id).is_some_and(|gate| !gate.is_level()) => ("waiting", None),
            Ok(()) => ("fresh", None),
        }
    }

    pub fn list_views(&self, user: UserId) -> Rows {
        type Item<'a> = (RelationId, &'a Entry);
        let policy = |item: &Item| self.policy(item.0).expect("it is a view");
        let run = |item: &Item| self.last_run(item.0);
        let waiting = |item: &Item| self.gate(item.0).into_iter().flat_map(|gate| gate.waiting());
        self.all(user, |entry| entry.kind() == Kind::MaterializedView)
            .named(|item| item.1)
            .text("name", |item| item.1.name.clone())
            .text("status", |item| match self.view_status(item.0).0 {
                // The row that fails may be one that this user does not have.
                "failing" if !self.sees_whole(user, item.0) => "fresh",
                status => status,
            })
            .maybe("error", |item| {
                Some(self.view_status(item.0).1.filter(|_| user.is_admin())?.message().into())
            })
            .maybe("definition", |item| user.is_admin().then(|| item.1.sql.clone()))
            .text("refresh_type", |item| match policy(item).cadence {
                Cadence::Manual => "MANUAL",
                Cadence::Every { .. } => "SCHEDULE",
                Cadence::OnChange if self.is_held(item.0) => "ASYNC",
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
            .maybe("last_refresh_mv_refresh_partitions", |item| {
                Some(run(item)?.partitions.join(","))
            })
            .maybe("last_refresh_error_code", |item| {
                Some(run(item)?.error.as_ref()?.sqlstate().into())
            })
            .maybe("last_refresh_error_message", |item| {
                Some(run(item)?.error.as_ref()?.message().into())
            })
            .time("next_refresh_time", |item| {
                Some(self.refreshers.get(&item.0)?.automatic(policy(item))?.0.max(self.now_micros))
            })
            .number("waiting_partitions", |item| Some(waiting(item).count() as i64))
            .number("waiting_changes", |item| {
                Some(waiting(item).map(|(_, count)| count as i64).sum())
            })
            .number("table_rows", |item| {
                Some(
                    self.gate(item.0).map_or(self.dataflow.rows(item.0), |gate| gate.shown.total()),
                )
            })
            .text("query_rewrite_status", |item| self.lag(item.0).unwrap_or("VALID".into()))
            .only_for("last_refresh_mv_refresh_partitions", |_| user.is_admin())
            .rows()
    }

    pub fn list_runs(&self, user: UserId) -> Rows {
        let views =
            self.refreshers.iter().filter(|(id, _)| user.is_admin() && self.catalog.is_named(**id));
        let runs = views.flat_map(|(&id, refresher)| {
            let runs = refresher
                .agenda
                .runs
                .iter()
                .cloned()
                .chain(refresher.agenda.queue.iter().map(Run::pending));
            runs.map(move |run| (id, &self.catalog.entries[&id], run))
        });
        let details = |run: &Run| {
            let mut names = String::new();
            for name in &run.partitions {
                names.extend((!names.is_empty()).then_some(','));
                json_string(name, &mut names);
            }
            format!(
                r#"{{"forceRefresh":{},"mvPartitionsToRefresh":[{names}]}}"#,
                run.order.is_forced
            )
        };
        Listing::of(runs)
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
            .rows()
    }
}
