//! How the server is doing: for the dashboard and for Prometheus.

use axum::extract::{Extension, State};
use serde_json::{Value, json};
use viewmill_change::{Result, types};
use viewmill_engine::{Activity, Object, Problem, UserId};
use viewmill_sql::{Kind, Path};

use super::{Answer, Caller, Shared, blocking, json_response, probes, typed};
use crate::Context;

/// The upper bounds of the epoch latency's buckets, in seconds.
const BUCKETS: [f64; 10] = [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0];

pub(super) async fn status(State(context): Shared, Extension(login): Caller) -> Answer {
    Ok(json_response(&blocking(move || status_json(&context, login.user)).await?))
}

/// The worst of some problems, which come first, and all of them.
pub(super) fn health_json(problems: &[Problem]) -> Value {
    let problem = |problem: &Problem| {
        json!({
            "relation": problem.relation,
            "state": problem.state.to_string(),
            "cause": problem.cause,
            "remedy": problem.remedy,
            "statement": problem.statement,
            "inspect": problem.inspect,
        })
    };
    let state = problems.first().map(|worst| worst.state).unwrap_or_default();
    json!({"state": state.to_string(), "problems": Value::from_iter(problems.iter().map(problem))})
}

pub(super) fn status_json(context: &Context, user: UserId) -> Result<Value> {
    let is_admin = user.is_admin();
    let overview = context.service.overview(user)?;
    let object = |(object, activity): &(Object, Activity)| {
        let columns = object.columns.iter().map(|definition| json!({"name": definition.column.name, "type": types::name(&definition.column.data_type)}));
        json!({
            "id": object.id,
            "name": object.name.to_string(),
            "path": Path(vec![object.name.catalog.clone(), object.name.schema.clone(), object.name.name.clone()]).quoted(),
            "kind": object.kind.to_string(),
            "is_metric": object.is_metric,
            "keeps_rows": object.keeps_rows,
            "connector": object.connector,
            "sql": object.sql,
            "columns": Value::from_iter(columns),
            "key": object.key,
            "order": Value::from_iter(object.order.iter().map(|key| json!({"column": key.column, "descending": key.descending, "nulls_first": key.nulls_first}))),
            "reads": object.reads,
            "changes": activity.changes,
            "state_rows": activity.state_rows,
            "state_bytes": activity.state_bytes,
            "lag_records": activity.lag_records,
            "cpu_seconds": activity.cpu_seconds,
            "progress": activity.progress,
            "status": activity.status.to_string(),
            "error": activity.error,
            "health": health_json(&object.problems),
        })
    };
    Ok(json!({
        "user": overview.user,
        "users": overview.users,
        "epoch": overview.epoch,
        "error": overview.health.as_ref().map(|error| probes::cause(error, is_admin)),
        "epoch_p99_seconds": overview.stats.epoch_latency(0.99).as_secs_f64(),
        "memory_bytes": overview.memory_bytes,
        "memory_limit_bytes": overview.memory_limit,
        "objects": Value::from_iter(overview.objects.iter().map(object)),
    }))
}

pub(super) async fn metrics(State(context): Shared, Extension(login): Caller) -> Answer {
    let clients = context.clients.count();
    let overview = blocking(move || context.service.overview(login.user)).await?;
    let (stats, mut out) = (&overview.stats, String::new());
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
        out += &format!("# HELP viewmill_{name} {help}\n# TYPE viewmill_{name} {kind}\n");
        out.extend(samples.iter().map(|(rest, value)| format!("viewmill_{name}{rest} {value}\n")));
    };
    let each = |value: &dyn Fn(Kind, &Activity) -> Option<f64>| {
        let label = |object: &Object| {
            object.name.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
        };
        Vec::from_iter(overview.objects.iter().filter_map(|(object, activity)| {
            Some((format!("{{name=\"{}\"}}", label(object)), value(object.kind, activity)?))
        }))
    };
    let is_healthy = overview.health.is_none();
    let one = |value: u64| vec![(String::new(), value as f64)];
    family(
        "records_total",
        "counter",
        "Records that a table has taken.",
        each(&|kind, activity| (kind == Kind::Table).then_some(activity.changes as f64)),
    );
    family(
        "changes_total",
        "counter",
        "Changes that a view has made or a sink has been sent.",
        each(&|kind, activity| {
            matches!(kind, Kind::MaterializedView | Kind::Sink).then_some(activity.changes as f64)
        }),
    );
    family(
        "skipped_records_total",
        "counter",
        "Bad records that sources have passed over.",
        one(stats.skipped_records),
    );
    family(
        "lag_records",
        "gauge",
        "Records that a source has yet to read.",
        each(&|_, activity| activity.lag_records.map(|records| records as f64)),
    );
    family(
        "slot_bytes",
        "gauge",
        "Bytes of its log that a table's database keeps for the replication slot.",
        each(&|_, activity| activity.slot_bytes.map(|bytes| bytes as f64)),
    );
    family(
        "state_rows",
        "gauge",
        "Rows in a table or in a view's operators.",
        each(&|kind, activity| {
            matches!(kind, Kind::Table | Kind::MaterializedView)
                .then_some(activity.state_rows as f64)
        }),
    );
    family(
        "state_bytes",
        "gauge",
        "Bytes in a table or in a view's operators.",
        each(&|kind, activity| {
            matches!(kind, Kind::Table | Kind::MaterializedView)
                .then_some(activity.state_bytes as f64)
        }),
    );
    family(
        "errors",
        "gauge",
        "1 while a table, view or sink has an error, and for every table while the server is not healthy.",
        each(&|kind, activity| {
            let has_error = activity.error.is_some() || (kind == Kind::Table && !is_healthy);
            Some(f64::from(u8::from(has_error)))
        }),
    );
    family(
        "healthy",
        "gauge",
        "1 while the server can take a write and run an epoch.",
        one(u64::from(is_healthy)),
    );
    family(
        "cpu_seconds_total",
        "counter",
        "Processor time that a view's operators have taken.",
        each(&|kind, activity| (kind == Kind::MaterializedView).then_some(activity.cpu_seconds)),
    );
    family("epoch", "gauge", "The latest epoch.", one(overview.epoch));
    family("memory_bytes", "gauge", "The process's resident memory.", one(overview.memory_bytes));
    family(
        "clients",
        "gauge",
        "PostgreSQL connections and HTTP requests being served.",
        one(clients as u64),
    );
    let subscriptions = overview.subscriptions;
    family(
        "subscriptions",
        "gauge",
        "Subscribers on both ports.",
        one(subscriptions.subscribers as u64),
    );
    family(
        "subscription_dataflows",
        "gauge",
        "Subscribed queries that have a dataflow of their own.",
        one(subscriptions.dataflows as u64),
    );
    let within = |bound: f64| {
        stats
            .latencies()
            .filter(|(latency, _)| latency.as_secs_f64() <= bound)
            .map(|(_, count)| count as f64)
            .fold(0.0, |a, b| a + b)
    };
    let mut samples =
        Vec::from_iter(BUCKETS.map(|bound| (format!("_bucket{{le=\"{bound}\"}}"), within(bound))));
    let sum = stats
        .latencies()
        .fold(0.0, |sum, (latency, count)| sum + latency.as_secs_f64() * count as f64);
    samples.extend([
        ("_bucket{le=\"+Inf\"}".into(), stats.epochs as f64),
        ("_sum".into(), sum),
        ("_count".into(), stats.epochs as f64),
    ]);
    family(
        "epoch_latency_seconds",
        "histogram",
        "From sealing an epoch to its last view's result.",
        samples,
    );
    Ok(typed("text/plain; version=0.0.4; charset=utf-8", out))
}
