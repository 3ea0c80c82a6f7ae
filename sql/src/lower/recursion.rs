//! `WITH RECURSIVE`. Its step is lowered as any query is, and then parted into what depends on the
//! query's own rows, which runs in the loop, and that loop's inputs.

use arrow::datatypes::DataType;
use datafusion_expr::RecursiveQuery;
use viewmill_change::{Error, RelationId, Result};
use viewmill_plan::{JoinKind, Joining, LoopNode, Looped, Node, Plan, Recursion, Scalar, Step};

use super::refusal;

/// Stands for a recursive query's own rows while its step is lowered.
const OWN: RelationId = RelationId::MAX;

pub(super) fn own_rows(name: &str, types: Vec<DataType>) -> Plan {
    Plan::new(Node::Scan { relation: OWN, name: name.into(), columns: Vec::new() }, types, false)
}

pub(super) fn recursive(
    query: &RecursiveQuery,
    [first, step]: [Plan; 2],
    max_rounds: u64,
) -> Result<Plan> {
    let types = first.types.clone();
    let mut parts = Parts { query, inputs: Vec::new() };
    parts.input(first);
    let recursion =
        Recursion { step: parts.looped(step)?, is_distinct: query.is_distinct, max_rounds };
    Ok(Plan::new(
        Node::Recursive { inputs: parts.inputs, recursion: Box::new(recursion) },
        types,
        false,
    ))
}

fn in_step(what: &str) -> Error {
    refusal(format!("{what} over the rows of a WITH RECURSIVE in its own step")).naming("recursive")
}

struct Parts<'a> {
    query: &'a RecursiveQuery,
    inputs: Vec<Plan>,
}

impl Parts<'_> {
    fn reads_own(&self, plan: &Plan) -> bool {
        match &plan.node {
            Node::Scan { relation, name, .. } => *relation == OWN && *name == self.query.name,
            _ => plan.inputs().into_iter().any(|input| self.reads_own(input)),
        }
    }

    fn input(&mut self, plan: Plan) -> Looped {
        let (types, append_only) = (plan.types.clone(), plan.append_only);
        let node = Node::Stored { input: Box::new(plan), retain_micros: None };
        self.inputs.push(Plan::new(node, types.clone(), append_only));
        Looped { node: LoopNode::Input(self.inputs.len() - 1), types }
    }

    fn looped(&mut self, plan: Plan) -> Result<Looped> {
        if !self.reads_own(&plan) {
            return Ok(self.input(plan));
        }
        let node = match plan.node {
            Node::Scan { .. } => LoopNode::Own,
            Node::Map { input, steps } => {
                LoopNode::Map { input: Box::new(self.looped(*input)?), steps }
            }
            Node::Join { left, right, joining } => self.join(*left, *right, joining)?,
            // The `UNION` drops the same copies.
            Node::Aggregate { input, grouping }
                if self.query.is_distinct && grouping.calls.is_empty() =>
            {
                return self.looped(input.select(0..grouping.keys.len())?);
            }
            Node::Union { inputs } => {
                let mut parts = Vec::new();
                for part in inputs.into_iter().filter(|part| !has_no_rows(part)) {
                    if !self.reads_own(&part) {
                        return Err(in_step("a UNION with other rows"));
                    }
                    parts.push(self.looped(part)?);
                }
                LoopNode::Union(parts)
            }
            Node::Aggregate { .. } => return Err(in_step("DISTINCT, GROUP BY or such a subquery")),
            Node::Timed { .. } => return Err(in_step("a test of now()")),
            Node::Recursive { .. } => return Err(in_step("another WITH RECURSIVE")),
            _ => return Err(in_step("a window function or a LIMIT")),
        };
        Ok(Looped { node, types: plan.types })
    }

    /// Each round's rows meet only rows from outside, so that it does not matter which round they are of.
    fn join(&mut self, left: Plan, mut right: Plan, joining: Joining) -> Result<LoopNode> {
        let is_inner = joining.kind == JoinKind::Pairs { outer: [false, false] };
        let is_full = joining.kind == JoinKind::Pairs { outer: [true, true] };
        if is_full || self.reads_own(&right) && (self.reads_own(&left) || !is_inner) {
            return Err(in_step("this join or subquery"));
        }
        for (key, _) in joining.null_safe.iter().enumerate().filter(|(_, is_safe)| !**is_safe) {
            let is_null = Scalar::IsNull(Box::new(Scalar::Column(key)));
            right = right.then(Step::Filter(Scalar::Not(Box::new(is_null))))?;
        }
        let (left, right) = (Box::new(self.looped(left)?), Box::new(self.looped(right)?));
        Ok(LoopNode::Join { left, right, joining })
    }
}

fn has_no_rows(plan: &Plan) -> bool {
    match &plan.node {
        Node::Values { rows } => rows.is_empty(),
        Node::Map { input, .. } => has_no_rows(input),
        _ => false,
    }
}
