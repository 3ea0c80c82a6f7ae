//! `EXPLAIN` of a query, and of a materialized view with the rows and bytes that each operator holds.

use std::collections::{BTreeSet, HashSet};

use viewmill_change::{ChangeBatch, Code, RelationId, Result, StateSize};
use viewmill_plan::{JoinKind, Node, Plan, Step};
use viewmill_sql::{Kind, Rows, Scan, Select, Tuning};

use super::results::{Preferences, cached};
use super::rewrite::obstacle;
use super::{Reader, is_from_outside};
use crate::commands::{Inspection, stale};
use crate::listing::Listing;

/// With `runs`, the query is run and its rows are dropped.
pub(crate) fn explain(
    reader: &Reader,
    select: &Select,
    runs: bool,
    preferences: Preferences,
) -> Result<Rows> {
    let running = reader.running;
    let rewrites = preferences.tuning(reader) == Tuning::On;
    running.tuning.set(if rewrites { Tuning::Explained } else { Tuning::Off });
    running.counts_bytes.set(true);
    let mut totals = Vec::new();
    let query = reader.plan(select)?;
    if runs {
        let (rows, is_hit) = cached(reader, select, &query, preferences)?;
        totals = vec![
            format!("bytes: {}", running.read_bytes.get()),
            format!("rows: {}", rows.len()),
            format!("cache: {}", if is_hit { "hit" } else { "miss" }),
        ];
    }
    let (mut lines, scans) = (query.explain(), query.scans());
    let lakes =
        scans.iter().filter(|_| !runs).map(|scan| Ok(reader.estimate_lake(scan)?.unwrap_or(0)));
    let lake_bytes = lakes.sum::<Result<u64>>()?;
    if !runs {
        let one = |scan: &Scan| match reader.fetch(std::slice::from_ref(scan), false, &|_| Ok(())) {
            Err(error) if is_from_outside(&error) => Err(error),
            fetched => Ok(fetched.unwrap_or_default().concat()),
        };
        let fetch = |scans: &[Scan]| scans.iter().map(one).collect();
        let bytes: usize =
            reader.fetch_screened(&scans, &fetch)?.iter().flatten().map(ChangeBatch::bytes).sum();
        totals.push(format!("bytes: {}", bytes as u64 + lake_bytes));
    }
    // The bytes of a look-up would tell whether a hidden row has its key.
    if reader.reads_hidden(&query) {
        totals[0] = "bytes: (hidden)".into();
    }
    let (catalog, scanned) =
        (reader.catalog(), BTreeSet::from_iter(scans.iter().map(|scan| scan.relation)));
    let is_visible = |id: &RelationId| catalog.rights(reader.user, *id).reads_any();
    // A plan holds the definition of each view that is written out in it.
    if !reader.user.is_admin()
        && catalog.names.values().any(|id| {
            !scanned.contains(id) && catalog.entries[id].kind() != Kind::Table && is_visible(id)
        })
        || !scanned.iter().all(is_visible)
    {
        lines.clear();
    }
    for id in &scanned {
        let entry = catalog.get(*id).ok().or(reader.temporary.get(id).map(|(entry, _)| entry));
        let name = entry.map(|entry| entry.name.to_string());
        lines.extend(
            name.map(|name| format!("scan: {}", if is_visible(id) { &name } else { "(hidden)" })),
        );
    }
    for scan in scans.iter().filter(|scan| scan.is_indexed && reader.user.is_admin()) {
        let name = &catalog.get(scan.relation)?.name;
        lines.push(format!("index: {name} ({})", scan.key_columns.join(", ")));
    }
    let tables = |ids: &mut dyn Iterator<Item = RelationId>| {
        BTreeSet::from_iter(
            catalog
                .upstream(ids)
                .into_iter()
                .filter(|id| catalog.entries[id].kind() == Kind::Table),
        )
    };
    let read = tables(&mut scanned.iter().copied());
    for &id in catalog.order.iter().filter(|id| {
        !scanned.contains(id)
            && catalog.is_named(**id)
            && is_visible(id)
            && !tables(&mut [**id].into_iter()).is_disjoint(&read)
    }) {
        let (entry, choices) = (&catalog.entries[&id], &query.choices);
        let view = entry.materialized().expect("only these are in the order");
        let under = view.inputs.iter().find(|input| {
            catalog.entries[input].materialized().is_some()
                && !scanned.contains(input)
                && !choices.used.contains(input)
        });
        let reason = match under {
            _ if !rewrites => "rewrite is off".into(),
            _ if !reader.user.is_admin() => "admin is shown why".into(),
            _ if catalog.upstream(scanned.iter().copied()).contains(&id) => {
                "a view over it is read".into()
            }
            Some(under) => {
                format!("it reads {}, which is not used", catalog.entries[under].name)
            }
            None => reader
                .snapshot
                .lag(id, reader.now_micros())
                .or(obstacle(reader, id))
                .or(choices.skipped.get(&id).cloned())
                .or(view.rewritable.as_ref().map(|view| view.usual_reason().into()))
                .unwrap_or_default(),
        };
        lines.push(format!("skipped: {}: {reason}", entry.name));
    }
    Ok(Listing::of([lines, totals].concat()).text("plan", String::clone).rows())
}

pub(crate) fn explain_view(reader: &Reader, id: RelationId) -> Result<Rows> {
    let entry = reader.catalog().get(id)?;
    let view = entry.materialized().ok_or_else(|| {
        Code::WrongKind.error(format!("{} is not a materialized view", entry.title()))
    })?;
    let sizes = reader
        .shared
        .coordinator
        .inspect(&|| reader.running.check(), |reply| Inspection::Operators(id, reply))?;
    if !reader.shared.published.latest().catalog.agrees_on(reader.catalog(), id) {
        reader.shared.published.save()?;
        return Err(stale());
    }
    let mut explainer =
        Explainer { sizes: sizes.operators.into_iter(), seen: HashSet::new(), lines: Vec::new() };
    explainer.explain(&view.kept.plan, 0);
    let mut lines = explainer.lines;
    let gate = sizes.gate.map(|size| ("gate", size));
    for (name, size) in
        explainer.sizes.next().map(|size| ("stored rows", size)).into_iter().chain(gate)
    {
        lines.iter_mut().for_each(|line| line.insert_str(0, "  "));
        lines.insert(0, format!("{name}{}", held(size)));
    }
    Ok(Listing::of(lines).text("plan", String::clone).rows())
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
        if plan.has_state() {
            self.lines[line].extend(self.sizes.next().map(held));
        }
        if plan.has_state() || matches!(plan.node, Node::Recursive { .. }) {
            self.lines[line] += &match plan.bound() {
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
