//! A materialized view's operators, with the state and the time of each: for `EXPLAIN` and the dashboard.

use std::collections::HashSet;
use std::time::Duration;

use viewmill_change::{Code, RelationId, Result, StateSize};
use viewmill_dataflow::OperatorTimes;
use viewmill_plan::{JoinKind, Node, Plan, Step};
use viewmill_sql::Rows;

use super::Reader;
use crate::commands::{Inspection, stale};
use crate::listing::Listing;

#[derive(Default)]
struct Operator {
    depth: usize,
    label: String,
    size: Option<StateSize>,
    time: Option<Duration>,
    /// Whether its state is bounded, or that it is listed further up.
    remark: String,
}

pub(crate) fn explain_view(reader: &Reader, id: RelationId) -> Result<Rows> {
    let line = |Operator { depth, label, size, remark, .. }: &Operator| {
        let held = size.map(|size| format!(" [rows: {}, bytes: {}]", size.rows, size.bytes));
        format!("{}{label}{}{remark}", "  ".repeat(*depth), held.unwrap_or_default())
    };
    Ok(Listing::of(operators(reader, id)?).text("plan", line).rows())
}

pub(crate) fn list_operators(reader: &Reader, id: RelationId) -> Result<Rows> {
    Ok(Listing::of(operators(reader, id)?)
        .number("depth", |it| Some(it.depth as i64))
        .text("operator", |it| it.label.clone())
        .number("state_rows", |it| Some(it.size?.rows as i64))
        .number("state_bytes", |it| Some(it.size?.bytes as i64))
        .fraction("cpu_seconds", |it| Some(it.time?.as_secs_f64()))
        .rows())
}

/// Each comes before its inputs.
fn operators(reader: &Reader, id: RelationId) -> Result<Vec<Operator>> {
    let entry = reader.catalog().get(id)?;
    let view = entry.materialized().ok_or_else(|| {
        Code::WrongKind.error(format!("{} is not a materialized view", entry.title()))
    })?;
    let measured = reader
        .shared
        .coordinator
        .inspect(&|| reader.running.check(), |reply| Inspection::Operators(id, reply))?;
    if !reader.shared.published.latest().catalog.agrees_on(reader.catalog(), id) {
        reader.shared.published.save()?;
        return Err(stale());
    }
    let sizes = measured.operators.into_iter();
    let mut walk = Walk { sizes, times: measured.times, seen: HashSet::new(), all: Vec::new() };
    walk.add(&view.kept.plan, 0);
    let mut all = walk.all;
    let last = [
        ("stored rows", walk.sizes.next(), walk.times.of_stored_rows()),
        ("gate", measured.gate, None),
    ];
    for (label, size, time) in last {
        if size.is_some() {
            all.iter_mut().for_each(|operator| operator.depth += 1);
            all.insert(0, Operator { label: label.into(), size, time, ..Operator::default() });
        }
    }
    Ok(all)
}

struct Walk {
    /// Inputs first, as the plan is walked.
    sizes: std::vec::IntoIter<StateSize>,
    times: OperatorTimes,
    seen: HashSet<Vec<u8>>,
    all: Vec<Operator>,
}

impl Walk {
    fn add(&mut self, plan: &Plan, depth: usize) {
        let at = self.all.len();
        self.all.push(Operator { depth, label: label(plan), ..Operator::default() });
        if !self.seen.insert(plan.fingerprint()) && !plan.inputs().is_empty() {
            self.all[at].remark = " [shared with the one above]".into();
            return;
        }
        plan.inputs().into_iter().for_each(|input| self.add(input, depth + 1));
        let operator = &mut self.all[at];
        let is_recursion = matches!(plan.node, Node::Recursive { .. });
        // A recursion runs on differential's own operators, which have no timers.
        if !is_recursion {
            operator.time = self.times.of(plan);
        }
        if plan.has_state() {
            operator.size = self.sizes.next();
        }
        if plan.has_state() || is_recursion {
            operator.remark = match plan.bound() {
                Some(reason) => format!(" bounded: {reason}"),
                None => format!(" unbounded: {}", plan.why_unbounded()),
            };
        }
    }
}

fn label(plan: &Plan) -> String {
    let growth = |input: &Plan| if input.append_only { ", append-only" } else { "" };
    match &plan.node {
        Node::Scan { name, columns, .. } => format!("scan: {name} (columns: {})", columns.len()),
        Node::Values { rows } => format!("values ({} rows)", rows.len()),
        Node::Union { .. } => "union".into(),
        Node::Index { .. } => "index".into(),
        Node::Timed { .. } => "now() filter".into(),
        Node::Closed { .. } => "emit on window close".into(),
        Node::Stored { retain_micros: Some(_), .. } => "retained rows".into(),
        Node::Stored { .. } => "input of the recursion".into(),
        Node::Recursive { .. } => "recursion".into(),
        Node::AsOf { windowing, .. } => format!("as-of join (keys: {})", windowing.partition_keys),
        Node::Sequence { windowing, .. } if windowing.session_gap().is_some() => {
            format!("sessions (keys: {})", windowing.partition_keys)
        }
        Node::Sequence { windowing, .. } => format!(
            "window by neighbours (functions: {}, partition keys: {})",
            windowing.calls.len(),
            windowing.partition_keys
        ),
        Node::Map { steps, .. } => {
            let name = |step: &Step| match step {
                Step::Filter(_) => "filter",
                Step::Project(_) => "project",
                Step::Unnest { .. } => "unnest",
                Step::Repeat(_) => "repeat",
            };
            let mut names: Vec<&str> = steps.iter().map(name).collect();
            names.dedup();
            names.join(", ")
        }
        Node::Aggregate { input, grouping } => {
            format!(
                "aggregate by ({}) (aggregates: {}{}{})",
                grouping.keys.join(", "),
                grouping.calls.len(),
                if grouping.hop.is_some() { ", by slices" } else { "" },
                growth(input)
            )
        }
        Node::Window { input, windowing } => match windowing.bound {
            Some(bound) if bound.last < usize::MAX => format!(
                "top-N (first: {}, partition keys: {}{})",
                bound.last,
                windowing.partition_keys,
                growth(input)
            ),
            _ => format!(
                "window (functions: {}, partition keys: {})",
                windowing.calls.len(),
                windowing.partition_keys
            ),
        },
        Node::Join { joining, .. } => {
            let kind = match joining.kind {
                JoinKind::Pairs { .. } if joining.band.is_some() => "band",
                JoinKind::Pairs { outer: [false, false] } if joining.null_safe.is_empty() => {
                    "cross"
                }
                JoinKind::Pairs { outer: [false, false] } => "inner",
                JoinKind::Pairs { outer: [true, false] } => "left",
                JoinKind::Pairs { outer: [false, true] } => "right",
                JoinKind::Pairs { outer: [true, true] } => "full",
                JoinKind::Semi => "semi",
                JoinKind::Anti => "anti",
                JoinKind::Mark => "mark",
            };
            format!("{kind} join (keys: {})", joining.null_safe.len())
        }
    }
}
