//! `EXPLAIN MATERIALIZED VIEW`: a view's operators, and the rows and bytes that each holds.

use std::collections::HashSet;

use viewmill_change::{Code, RelationId, Result};
use viewmill_plan::{JoinKind, Node, Plan, StateSize, Step};
use viewmill_sql::Rows;

use crate::describe::Listing;
use crate::epochs::State;

impl State {
    pub fn explain_view(&mut self, id: RelationId) -> Result<Rows> {
        self.refresh()?;
        let entry = self.catalog.get(id)?;
        let view = entry.materialized().ok_or_else(|| {
            Code::WrongKind.error(format!("{} is not a materialized view", entry.title()))
        })?;
        let mut explainer = Explainer {
            sizes: self.dataflow.measure(id)?.into_iter(),
            seen: HashSet::new(),
            lines: Vec::new(),
        };
        explainer.explain(&view.kept.plan, 0);
        let mut lines = explainer.lines;
        let gate = self
            .gate(id)
            .map(|gate| gate.size())
            .map(|(rows, bytes)| ("gate", StateSize { rows, bytes }));
        for (name, size) in
            explainer.sizes.next().map(|size| ("stored rows", size)).into_iter().chain(gate)
        {
            lines.iter_mut().for_each(|line| line.insert_str(0, "  "));
            lines.insert(0, format!("{name}{}", held(size)));
        }
        Ok(Listing::of(lines).text("plan", String::clone).rows())
    }
}

fn held(size: StateSize) -> String {
    format!(" [rows: {}, bytes: {}]", size.rows, size.bytes)
}

struct Explainer {
    /// Inputs first, as the plan is walked.
    sizes: std::vec::IntoIter<StateSize>,
    seen: HashSet<Vec<u8>>,
    lines: Vec<String>,
}

impl Explainer {
    fn explain(&mut self, plan: &Plan, depth: usize) {
        let line = self.lines.len();
        self.lines.push(format!("{}{}", "  ".repeat(depth), label(plan)));
        if !self.seen.insert(plan.fingerprint()) && !plan.inputs().is_empty() {
            return self.lines[line].push_str(" [shared with the one above]");
        }
        plan.inputs().into_iter().for_each(|input| self.explain(input, depth + 1));
        if matches!(
            plan.node,
            Node::Aggregate { .. } | Node::Join { .. } | Node::Window { .. } | Node::Timed { .. }
        ) {
            self.lines[line].extend(self.sizes.next().map(held));
        }
    }
}

fn label(plan: &Plan) -> String {
    let growth = |input: &Plan| if input.append_only { ", append-only" } else { "" };
    match &plan.node {
        Node::Scan { name, columns, .. } => format!("scan: {name} (columns: {})", columns.len()),
        Node::Values { rows } => format!("values ({} rows)", rows.len()),
        Node::Union { .. } => "union".into(),
        Node::Timed { .. } => "now() filter".into(),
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
                "aggregate by ({}) (aggregates: {}{})",
                grouping.keys.join(", "),
                grouping.calls.len(),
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
