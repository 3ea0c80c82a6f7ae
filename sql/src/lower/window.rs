//! Window functions and `LIMIT`. A limit, or a bound on a ranking function, makes a top-N.

use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{Expr, FetchType, Limit, LogicalPlan, Operator, SkipType, SortExpr, Window};
use viewmill_change::Result;
use viewmill_plan::{
    AS_OF, Bound, LocalWindow, Node, Plan, Ranks, Scalar, SortKey, WindowCall, Windowing,
    from_datafusion,
};

use super::{Columns, Lowering, refusal};
use crate::algebra::{conjuncts, uncast, window_calls};

impl Lowering<'_> {
    pub(super) fn limit(&self, node: &Limit) -> Result<Plan> {
        let limits = (
            node.get_skip_type().map_err(from_datafusion)?,
            node.get_fetch_type().map_err(from_datafusion)?,
        );
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = limits else {
            return Err(refusal("a LIMIT or OFFSET that is not a constant"));
        };
        let order =
            if let LogicalPlan::Sort(sort) = node.input.as_ref() { &sort.expr[..] } else { &[] };
        let last = fetch.map_or(usize::MAX, |fetch| fetch.saturating_add(skip));
        let bound = Some(Bound { ranks: Ranks::RowNumber, skip, last });
        windowed(self.lower(&node.input)?, node.input.schema(), (&[], order), &[], bound)
    }

    /// `test` is the filter that the output passes next.
    pub(super) fn window(&self, node: &Window, test: Option<&Expr>) -> Result<Plan> {
        let schema = node.input.schema();
        let planned = |((call, _), column): ((Expr, _), usize)| match call {
            Expr::WindowFunction(call) => {
                (column, *call, node.schema.field(column).data_type().clone())
            }
            _ => unreachable!("a window has only calls"),
        };
        let calls = Vec::from_iter(
            window_calls(node).into_iter().zip(schema.fields().len()..).map(planned),
        );
        let first = &calls[0].1.params;
        let bound = test.and_then(|test| bound(&calls, test, &node.schema));
        windowed(
            self.lower(&node.input)?,
            schema,
            (&first.partition_by, &first.order_by),
            &calls,
            bound,
        )
    }
}

/// A call, with its column in the logical output and its type.
type Planned = (usize, WindowFunction, arrow::datatypes::DataType);

/// The bound that `test` puts on one of `calls`, if all of them are ranks, which later rows cannot change.
fn bound(calls: &[Planned], test: &Expr, schema: &DFSchema) -> Option<Bound> {
    let ranks = |(column, call, _): &Planned| Some((*column, Ranks::named(call.fun.name())?));
    let ranked = calls.iter().map(ranks).collect::<Option<Vec<_>>>()?;
    let one = |test: &Expr| {
        let (column, last) = upper_bound(test)?;
        let column = schema.index_of_column(column.try_as_col()?).ok()?;
        let (_, ranks) = ranked.iter().find(|(other, _)| *other == column)?;
        Some(Bound { ranks: *ranks, skip: 0, last })
    };
    conjuncts(test).into_iter().filter_map(one).min_by_key(|bound| bound.last)
}

/// A value, and the greatest whole number that `test` lets it be.
fn upper_bound(test: &Expr) -> Option<(&Expr, usize)> {
    let number = |expr: &Expr| match expr.as_literal()? {
        ScalarValue::Int64(number) => Some((*number)?.max(0) as usize),
        _ => None,
    };
    let (value, last) = match test {
        Expr::Between(range) if !range.negated => (&range.expr, number(&range.high)?),
        Expr::InList(list) if !list.negated => {
            (&list.expr, list.list.iter().map(number).try_fold(0, |a, b| Some(a.max(b?)))?)
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Or => {
            let (left, right) = (upper_bound(&pair.left)?, upper_bound(&pair.right)?);
            return (left.0 == right.0).then_some((left.0, left.1.max(right.1)));
        }
        Expr::BinaryExpr(pair) => match (pair.op, number(&pair.left), number(&pair.right)) {
            (Operator::Eq | Operator::LtEq, _, Some(last)) => (&pair.left, last),
            (Operator::Lt, _, Some(above)) => (&pair.left, above.saturating_sub(1)),
            (Operator::Eq | Operator::GtEq, Some(last), _) => (&pair.right, last),
            (Operator::Gt, Some(above), _) => (&pair.right, above.saturating_sub(1)),
            _ => return None,
        },
        _ => return None,
    };
    Some((uncast(value), last))
}

/// The columns of `input`, then one for each of `calls`.
fn windowed(
    input: Plan,
    schema: &DFSchema,
    (partition, order): (&[Expr], &[SortExpr]),
    calls: &[Planned],
    bound: Option<Bound>,
) -> Result<Plan> {
    let mut columns = Columns::new(schema, partition)?;
    let mut keys: Vec<SortKey> = Vec::new();
    for sort in order {
        // A sort key gets its own column even if it is a partition key, since a RANGE frame reads it.
        let scalar = Scalar::new(&sort.expr, schema)?;
        if !columns.scalars[partition.len()..].contains(&scalar) {
            keys.push(SortKey {
                column: columns.scalars.len(),
                descending: !sort.asc,
                nulls_first: sort.nulls_first,
            });
            columns.scalars.push(scalar);
        }
    }
    let mut shown = columns.add_inputs(input.types.len());
    let mut lower = |(_, call, result): &Planned| {
        WindowCall::bound(call, result.clone(), |value| columns.add_expr(value))
    };
    let calls = calls.iter().map(&mut lower).collect::<Result<Vec<_>>>()?;
    if columns.scalars.len() == partition.len() {
        // A row needs at least one column of its own to be stored.
        columns.scalars.push(Scalar::literal(&true.into())?);
    }
    let input = columns.over(input)?;
    shown.extend((0..calls.len()).map(|call| input.types.len() + call));
    let types = input.types.iter().chain(calls.iter().map(|call| &call.result)).cloned().collect();
    let windowing = Windowing { partition_keys: partition.len(), order: keys, calls, bound };
    let is_as_of = windowing.calls.first().is_some_and(|call| call.name == AS_OF);
    let is_local = !is_as_of && LocalWindow::new(&windowing, &input.types)?.is_some();
    let input = Box::new(input);
    let node = match () {
        _ if is_as_of => Node::AsOf { input, windowing },
        _ if is_local => Node::Sequence { input, windowing },
        _ => Node::Window { input, windowing },
    };
    Plan::new(node, types, false).select(shown)
}
