//! Joins. Every equality between the two sides is a key, and each side stores a column once.

use datafusion::common::{DFSchema, NullEquality};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, JoinType, Operator};
use viewmill_change::Result;
use viewmill_plan::{
    Grouping, JoinKind, Joining, Node, Plan, Scalar, Step, from_datafusion, function,
};

use super::aggregate::by_first_columns;
use super::{Columns, Lowering, filtered, refusal, retyped};
use crate::rules::conjuncts;

impl Lowering<'_> {
    pub(super) fn join(&self, node: &Join) -> Result<Plan> {
        let (flipped, kind) = match node.join_type {
            JoinType::Inner => (false, JoinKind::Pairs { outer: [false, false] }),
            JoinType::Left => (false, JoinKind::Pairs { outer: [true, false] }),
            JoinType::Right => (false, JoinKind::Pairs { outer: [false, true] }),
            JoinType::Full => (false, JoinKind::Pairs { outer: [true, true] }),
            JoinType::LeftSemi | JoinType::RightSemi => {
                (node.join_type == JoinType::RightSemi, JoinKind::Semi)
            }
            JoinType::LeftAnti | JoinType::RightAnti => {
                (node.join_type == JoinType::RightAnti, JoinKind::Anti)
            }
            JoinType::LeftMark | JoinType::RightMark => {
                (node.join_type == JoinType::RightMark, JoinKind::Mark)
            }
        };
        let (left, right) =
            if flipped { (&node.right, &node.left) } else { (&node.left, &node.right) };
        let schemas = [left.schema().as_ref(), right.schema().as_ref()];
        let all_safe = node.null_equality == NullEquality::NullEqualsNull;
        let pair = |(a, b): &(Expr, Expr)| {
            if flipped { [b.clone(), a.clone()] } else { [a.clone(), b.clone()] }
        };
        let mut keys: Vec<([Expr; 2], bool)> =
            node.on.iter().map(|on| (pair(on), all_safe)).collect();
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
        let key_types = [&left.types[..keys.len()], &right.types[keys.len()..]].concat();
        right = retyped(right, &key_types)?;
        let right_places = right_places.iter().map(|place| left.types.len() + place);
        let places: Vec<usize> = left_places.iter().copied().chain(right_places).collect();

        // An inner join's other tests are an ordinary filter on its output.
        let both = schemas[0].join(schemas[1]).map_err(from_datafusion)?;
        let is_inner = node.join_type == JoinType::Inner;
        let condition = match &node.filter {
            Some(test) if !is_inner && !tests.is_empty() => Some(moved(test, &both, &places)?),
            _ => None,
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
        let joining =
            Joining { kind, null_safe: keys.iter().map(|(_, safe)| *safe).collect(), condition };
        let node = Node::Join { left: Box::new(left), right: Box::new(right), joining };
        let plan = Plan { node, types, append_only }.select(shown)?;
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
    by_first_columns(keys, Grouping { keys: names, calls: Vec::new() })
}

/// The two sides of `left IS NOT DISTINCT FROM right`, if each uses one input.
fn null_safe_key(test: &Expr, schemas: [&DFSchema; 2]) -> Option<[Expr; 2]> {
    let Expr::BinaryExpr(test) = test else { return None };
    let key = |expr: &Expr, at: usize| {
        let data_type = expr.get_type(schemas[at]).ok().filter(|_| expr.any_column_refs())?;
        let own = expr.column_refs().iter().all(|column| schemas[at].has_column(column));
        own.then(|| function::key(expr.clone(), &data_type))
    };
    let sides = |a: &Expr, b: &Expr| Some([key(a, 0)?, key(b, 1)?]);
    sides(&test.left, &test.right)
        .or_else(|| sides(&test.right, &test.left))
        .filter(|_| test.op == Operator::IsNotDistinctFrom)
}

/// `test` over `schema`, whose columns are now at `places`.
fn moved(test: &Expr, schema: &DFSchema, places: &[usize]) -> Result<Scalar> {
    use datafusion::common::tree_node::{Transformed, TreeNode};
    if test
        .exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == "__clock")))
        .unwrap_or(true)
    {
        return Err(refusal("now() in a test on both a subquery and the query around it"));
    }
    let width = places.iter().max().map_or(0, |last| last + 1);
    let placed = DFSchema::try_from(Scalar::schema(&vec![arrow::datatypes::DataType::Null; width]));
    let placed = placed.map_err(from_datafusion)?;
    let place = |part: Expr| match &part {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(
            placed.qualified_field(places[schema.index_of_column(column)?]).into(),
        ))),
        _ => Ok(Transformed::no(part)),
    };
    Scalar::new(&test.clone().transform_up(place).map_err(from_datafusion)?.data, &placed)
}
