//! Joins. Every equality between the two sides is a key, and each side stores a column once.

use datafusion_common::DFSchema;
use datafusion_expr::{Expr, Join, JoinType};
use viewmill_change::Result;
use viewmill_plan::{Grouping, JoinKind, Joining, Node, Plan, Scalar, Step, from_datafusion};

use super::aggregate::by_first_columns;
use super::{Columns, Lowering, band, filtered, refusal};
use crate::algebra::{self, conjuncts, null_safe_key};

impl Lowering<'_> {
    pub(super) fn join(&self, node: &Join) -> Result<Plan> {
        let kind = match node.join_type {
            JoinType::Inner => JoinKind::Pairs { outer: [false, false] },
            JoinType::Left => JoinKind::Pairs { outer: [true, false] },
            JoinType::Right => JoinKind::Pairs { outer: [false, true] },
            JoinType::Full => JoinKind::Pairs { outer: [true, true] },
            JoinType::LeftSemi => JoinKind::Semi,
            JoinType::LeftAnti => JoinKind::Anti,
            JoinType::LeftMark => JoinKind::Mark,
            other => unreachable!("no rule makes a {other} join"),
        };
        let (left, right) = (&node.left, &node.right);
        let schemas = [left.schema().as_ref(), right.schema().as_ref()];
        // Each key, and whether its NULL matches a NULL.
        let mut keys = Vec::from_iter(node.on.iter().map(|(a, b)| ([a.clone(), b.clone()], false)));
        let mut tests = node.filter.as_ref().map(conjuncts).unwrap_or_default();
        tests.retain(|test| {
            null_safe_key(test, schemas).map(|key| keys.push((key, true))).is_none()
        });

        let side = |at: usize, logical| -> Result<(Plan, Vec<usize>)> {
            let mut columns = Columns::new(schemas[at], keys.iter().map(|(pair, _)| &pair[at]))?;
            let places = columns.add_inputs(schemas[at].fields().len());
            Ok((columns.over(self.lower(logical)?)?, places))
        };
        let ((left, left_places), (mut right, right_places)) = (side(0, left)?, side(1, right)?);
        let is_inner = node.join_type == JoinType::Inner;
        let band = match band::find(&tests, schemas).filter(|_| is_inner) {
            Some(found) => Some(Box::new(found.over(schemas, [&left_places, &right_places])?)),
            None => None,
        };
        let right_places = right_places.iter().map(|place| left.types.len() + place);
        let places: Vec<usize> = left_places.iter().copied().chain(right_places).collect();

        // An inner join's other tests are an ordinary filter on its output.
        let both = schemas[0].join(schemas[1]).map_err(from_datafusion)?;
        let condition = match is_inner || tests.is_empty() {
            true => None,
            false => Some(moved(
                algebra::all_of(tests.iter().copied().cloned().collect()),
                &both,
                &places,
            )?),
        };
        let (types, shown) = match kind {
            JoinKind::Pairs { .. } => ([&left.types[..], &right.types].concat(), places),
            JoinKind::Semi | JoinKind::Anti => (left.types.clone(), left_places),
            JoinKind::Mark => (
                [&left.types[..], &[arrow::datatypes::DataType::Boolean]].concat(),
                [left_places, vec![left.types.len()]].concat(),
            ),
        };
        if condition.is_none() && !matches!(kind, JoinKind::Pairs { .. }) {
            right = distinct_keys(right, keys.len())?;
        }
        let append_only =
            left.append_only && right.append_only && (is_inner || kind == JoinKind::Semi);
        let null_safe = keys.iter().map(|(_, safe)| *safe).collect();
        let joining = Joining { kind, null_safe, condition, band };
        let node = Node::Join { left: Box::new(left), right: Box::new(right), joining };
        let plan = Plan::new(node, types, append_only).select(shown)?;
        if is_inner { filtered(plan, &tests, &both) } else { Ok(plan) }
    }
}

/// Where no other test follows, only a key's first row and its last can change anything.
fn distinct_keys(input: Plan, count: usize) -> Result<Plan> {
    // With no key at all, an aggregate would have a row even for no input.
    let constant = (count == 0).then(|| Scalar::literal(&true.into())).transpose()?;
    let keys =
        input.then(Step::Project((0..count).map(Scalar::Column).chain(constant).collect()))?;
    let names = (1..=keys.types.len()).map(|number| format!("key {number}")).collect();
    by_first_columns(keys, Grouping { keys: names, calls: Vec::new(), hop: None })
}

/// `test` over `schema`, whose columns are now at `places`.
fn moved(test: Expr, schema: &DFSchema, places: &[usize]) -> Result<Scalar> {
    if algebra::has(&test, |part| algebra::is_call(part, "__clock")) {
        return Err(refusal("now() in a test on both a subquery and the query around it"));
    }
    let width = places.iter().max().map_or(0, |last| last + 1);
    let placed = DFSchema::try_from(Scalar::schema(&vec![arrow::datatypes::DataType::Null; width]));
    let placed = placed.map_err(from_datafusion)?;
    let test = algebra::substituted(test, |column| {
        Some(Expr::Column(
            placed.qualified_field(places[schema.maybe_index_of_column(column)?]).into(),
        ))
    });
    Scalar::test(&test, &placed)
}
