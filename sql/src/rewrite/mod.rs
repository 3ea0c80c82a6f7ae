//! Answers parts of a query from materialized views. A part and a view are each put in one normal
//! form, a [`Shape`], and the view is used only where that proves the rows and types to be the same.
//!
//! What has been rewritten is tried again, which is how a view over a view is reached.

mod grain;
mod implication;
mod matching;
mod reading;
mod rollup;
mod shape;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::{JoinType, LogicalPlan};
use viewmill_change::{RelationId, Result};
use viewmill_plan::{Call, Node, Plan, from_datafusion};

use crate::definition::{Definition, Views};
use crate::execute::scans;
use crate::keeping::Keeping;
use crate::lower::ViewPlan;
use crate::relation::{Provider, Relation};
use crate::rules::{self, Clock};
use shape::Shape;

/// How high a pile of views over views is climbed.
const MAX_ROUNDS: usize = 8;
/// Reading a view's group and adding it up again costs about as much as so many rows of a table.
const GROUP_COST: i64 = 2;
/// With fewer groups, either way takes under a millisecond.
const FEW_GROUPS: i64 = 20_000;

/// Why a view is not used.
type Reason = String;

/// The materialized views that could answer a query which does not name them.
pub trait Summaries: Views {
    fn tuning(&self) -> Tuning;

    /// Those that read some of `relations` and could be read in their place.
    fn candidates(&self, relations: &BTreeSet<RelationId>) -> Vec<Candidate>;

    fn relation(&self, id: RelationId) -> Option<Relation>;
}

/// Whether a query is answered from views that it does not name.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tuning {
    #[default]
    Off,
    On,
    /// And a reason is found for each view that is passed over.
    Explained,
}

/// What the rewriter knows of a materialized view.
pub struct Rewritable {
    definition: Definition,
    /// Why its rows may not be those of its query.
    departure: Option<&'static str>,
    /// The aggregate that ends it: its number of keys, its calls, and an outline of its input.
    groups: Option<(usize, Vec<Call>, Plan)>,
    /// Worked out when a query first needs it.
    shape: OnceLock<Result<Shape, Reason>>,
}

impl Rewritable {
    pub fn new(definition: Definition, kept: &ViewPlan) -> Self {
        let last = if let Node::Map { input, .. } = &kept.plan.node { input } else { &kept.plan };
        let groups = match &last.node {
            Node::Aggregate { input, grouping } if last.has_rows() => {
                Some((grouping.keys.len(), grouping.calls.clone(), input.outline()))
            }
            _ => None,
        };
        let departure = match kept.keeping {
            _ if kept.plan.is_timed() => Some("its rows depend on now()"),
            Keeping { emits_on_close: true, .. } => {
                Some("it shows only the windows that have closed")
            }
            Keeping { retain_micros: Some(_), .. } => Some("it forgets old rows"),
            _ => None,
        };
        Self { definition, departure, groups, shape: OnceLock::new() }
    }

    fn shape(&self, catalog: &dyn Summaries) -> Result<&Shape, Reason> {
        let shape = self.shape.get_or_init(|| {
            if let Some(reason) = self.departure {
                return Err(reason.into());
            }
            let plan = rules::inline_plain(self.definition.plan.clone(), catalog)
                .and_then(|plan| rules::prepare(plan, Clock::Moving, &|| Ok(())));
            Ok(Shape::of_view(&plan.map_err(|error| error.message().to_string())?))
        });
        shape.as_ref().map_err(Reason::clone)
    }
}

/// A view that reads some of the relations that a query does.
pub struct Candidate {
    pub id: RelationId,
    pub view: Arc<Rewritable>,
    /// About how many rows it has, and how many those relations have.
    pub rows: i64,
    pub input_rows: i64,
}

impl Candidate {
    /// Fails if `plan`, which reads it, would take longer than the query on its table.
    fn check_cost(&self, view: &Shape, plan: &LogicalPlan) -> Result<(), Reason> {
        // A view that joins or filters saves work that its number of rows does not show.
        let only_groups =
            view.grouping.is_some() && view.leaves.len() == 1 && view.tests.is_empty();
        if !only_groups || self.rows < FEW_GROUPS || self.rows * GROUP_COST <= self.input_rows {
            return Ok(());
        }
        let groups_again = plan.exists(|step| Ok(matches!(step, LogicalPlan::Aggregate(_))));
        let looks_up = scans(plan).iter().any(|it| it.relation == self.id && it.keys.is_some());
        if looks_up || !groups_again.unwrap_or(true) {
            return Ok(());
        }
        Err("it has nearly as many groups as its table has rows, and those are cheaper to add up"
            .into())
    }
}

/// What became of the views that were considered.
#[derive(Default)]
pub struct Choices {
    pub used: BTreeSet<RelationId>,
    pub skipped: BTreeMap<RelationId, String>,
}

struct Rewriter<'a> {
    catalog: &'a dyn Summaries,
    /// The best first.
    candidates: Vec<(&'a Candidate, &'a Shape)>,
    choices: &'a mut Choices,
    /// Every view is tried, so that each has a reason.
    explains: bool,
}

fn relations(plan: &LogicalPlan) -> BTreeSet<RelationId> {
    let mut relations = BTreeSet::new();
    let _ = plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            relations.extend(Provider::unread(scan).map(|relation| relation.id));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    relations
}

/// `plan` has been through [`rules::prepare`], and so has the result.
pub(crate) fn apply(
    mut plan: LogicalPlan,
    catalog: &dyn Summaries,
    explains: bool,
) -> Result<(LogicalPlan, Choices)> {
    let mut choices = Choices::default();
    for _ in 0..MAX_ROUNDS {
        catalog.watch()?;
        let (all, mut candidates) = (catalog.candidates(&relations(&plan)), Vec::new());
        for candidate in &all {
            match candidate.view.shape(catalog) {
                Ok(shape) => candidates.push((candidate, shape)),
                Err(reason) => drop(choices.skipped.insert(candidate.id, reason)),
            }
        }
        if candidates.is_empty() {
            break;
        }
        candidates.sort_by_key(|(candidate, shape)| {
            (
                candidate.rows - candidate.input_rows,
                shape.grouping.as_ref().map_or(usize::MAX, |grouping| grouping.keys.len()),
            )
        });
        let mut rewriter = Rewriter { catalog, candidates, choices: &mut choices, explains };
        let rewritten = rewriter.visit(plan, true, true).map_err(from_datafusion)?;
        if !rewritten.transformed {
            return Ok((rewritten.data, choices));
        }
        plan = rewritten.data;
    }
    Ok((plan, choices))
}

impl Rewriter<'_> {
    /// A node that `starts` a part is not inside the shape of one above it. All the columns of one
    /// that `is_shown` are in the result.
    fn visit(
        &mut self,
        node: LogicalPlan,
        starts: bool,
        is_shown: bool,
    ) -> datafusion_common::Result<Transformed<LogicalPlan>> {
        use LogicalPlan::{Aggregate, Filter, Join, Limit, Projection, Sort, SubqueryAlias};
        if (starts || matches!(node, Aggregate(_) | Limit(_)))
            && let Some(plan) = self.answer(&node, is_shown)
        {
            return Ok(Transformed::yes(plan));
        }
        let (is_shown, mut input) = (is_shown && matches!(node, Limit(_) | Sort(_)), 0);
        let starts = match &node {
            Projection(_) | Filter(_) | SubqueryAlias(_) | Aggregate(_) => [false; 2],
            Join(join) => [
                ![JoinType::Inner, JoinType::Left].contains(&join.join_type),
                ![JoinType::Inner, JoinType::Right].contains(&join.join_type),
            ],
            _ => [true; 2],
        };
        node.map_children(|child| {
            input += 1;
            self.visit(child, starts[usize::from(input > 1)], is_shown)
        })
    }

    fn answer(&mut self, node: &LogicalPlan, is_shown: bool) -> Option<LogicalPlan> {
        let (query, mut best) = (Shape::of_query(node)?, None::<(Relation, LogicalPlan)>);
        for &(candidate, view) in &self.candidates {
            if view.top.is_some() != query.top.is_some() {
                continue;
            }
            let relation = || self.catalog.relation(candidate.id);
            let answer = matching::answer(&query, view, &candidate.view, &relation, is_shown)
                .and_then(|plan| candidate.check_cost(view, &plan).map(|()| plan).map_err(Some));
            match (answer, &best) {
                (Ok(plan), None) => {
                    best = relation().map(|relation| (relation, plan));
                    self.choices.used.insert(candidate.id);
                    if !self.explains {
                        break;
                    }
                }
                (Ok(_), Some((chosen, _))) => drop(
                    self.choices
                        .skipped
                        .insert(candidate.id, format!("{} is cheaper", chosen.name)),
                ),
                (Err(Some(reason)), _) if self.explains => {
                    self.choices.skipped.entry(candidate.id).or_insert(reason);
                }
                (Err(_), _) => {}
            }
        }
        best.map(|(_, plan)| plan)
    }
}

impl Rewritable {
    /// Why it is not used, where no part of the query even had its tables.
    pub fn usual_reason(&self) -> &'static str {
        match self.shape.get() {
            Some(Ok(shape)) if shape.top.is_some() => {
                "its LIMIT keeps only some rows; the query needs the same ORDER BY and a LIMIT within it"
            }
            Some(Ok(shape)) if shape.leaves.iter().any(|leaf| leaf.relation.is_none()) => {
                "it holds a window, a set operation, a subquery or grouping sets that the query does not have in the same form"
            }
            _ => "it reads or joins its tables in a way that the query does not",
        }
    }
}
