//! `GROUP BY`. Each grouping set is an aggregate of its own over the one shared input.

use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::NullTreatment;
use datafusion_expr::utils::grouping_set_to_exprlist;
use datafusion_expr::{Aggregate, Expr, GroupingSet};
use viewmill_change::{Result, types};
use viewmill_plan::function::Retractable;
use viewmill_plan::{Call, Grouping, Node, Plan, Scalar, Step, from_datafusion};

use super::{Columns, Lowering, refusal, union};
use crate::algebra::{bare, display, shown_name};

impl Lowering<'_> {
    pub(super) fn aggregate(&self, node: &Aggregate) -> Result<Plan> {
        let (input, schema) = (self.lower(&node.input)?, node.input.schema());
        let [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] = &node.group_expr[..] else {
            return grouped(
                input,
                &node.group_expr.iter().collect::<Vec<_>>(),
                &node.aggr_expr,
                schema,
            );
        };
        let all = grouping_set_to_exprlist(&node.group_expr).map_err(from_datafusion)?;
        let (declared, mut masks) = (types::of(node.schema.as_arrow()), Vec::new());
        let one_set = |set: &Vec<Expr>| {
            let keys: Vec<&Expr> = all.iter().copied().filter(|key| set.contains(key)).collect();
            // DataFusion's grouping id: a bit for each key that is left out, then a count of repeats.
            let mask =
                all.iter().fold(0u64, |mask, key| mask << 1 | u64::from(!keys.contains(key)));
            let repeats = masks.iter().filter(|&&other| other == mask).count() as u64;
            masks.push(mask);
            let key = |key| match keys.iter().position(|other| other == key) {
                Some(column) => Ok(Scalar::Column(column)),
                None => Scalar::literal(&ScalarValue::Null),
            };
            let mut scalars = all.iter().map(key).collect::<Result<Vec<_>>>()?;
            let id = repeats.checked_shl(all.len() as u32).unwrap_or(0) | mask;
            scalars.push(Scalar::literal(
                &ScalarValue::from(id).cast_to(&declared[all.len()]).map_err(from_datafusion)?,
            )?);
            scalars.extend((0..node.aggr_expr.len()).map(|call| Scalar::Column(keys.len() + call)));
            grouped(input.clone(), &keys, &node.aggr_expr, schema)?.then(Step::Project(scalars))
        };
        union(sets.iter().map(one_set).collect::<Result<_>>()?, &declared)
    }
}

fn grouped(input: Plan, keys: &[&Expr], calls: &[Expr], schema: &DFSchema) -> Result<Plan> {
    let mut columns = Columns::new(schema, keys.iter().copied())?;
    let calls = calls.iter().map(|expr| call(expr, &mut columns)).collect::<Result<_>>()?;
    let name = |key: &&Expr| match bare(key) {
        Expr::Column(column) => shown_name(&column.name).into(),
        other => display(other),
    };
    by_first_columns(
        columns.over(input)?,
        Grouping { keys: keys.iter().map(name).collect(), calls, hop: None },
    )
}

pub(super) fn by_first_columns(input: Plan, grouping: Grouping) -> Result<Plan> {
    let mut types = input.types[..grouping.keys.len()].to_vec();
    for call in &grouping.calls {
        types.push(call.aggregate.result_type(call.args.first().map(|&arg| &input.types[arg]))?);
    }
    let append_only = input.append_only && grouping.calls.is_empty();
    Ok(Plan::new(Node::Aggregate { input: Box::new(input), grouping }, types, append_only))
}

fn call(expr: &Expr, columns: &mut Columns) -> Result<Call> {
    let Expr::AggregateFunction(given) = bare(expr) else {
        unreachable!("a grouping has only calls");
    };
    let name = given.func.name();
    let Some(function) = Retractable::named(name) else {
        return Err(refusal(format!("the aggregate {}", name.to_uppercase())).naming(name));
    };
    let datafusion_expr::expr::AggregateFunctionParams {
        args,
        distinct,
        filter,
        order_by,
        null_treatment,
    } = &given.params;
    let constants: Vec<_> = args.iter().map(|arg| arg.as_literal().cloned()).collect();
    let mut call = function.call(
        &constants,
        *distinct,
        *null_treatment == Some(NullTreatment::IgnoreNulls),
    )?;
    call.args = call.args.iter().map(|&arg| columns.add_expr(&args[arg])).collect::<Result<_>>()?;
    call.filter = filter.as_deref().map(|filter| columns.add_expr(filter)).transpose()?;
    if function.is_ordered() {
        call.order = order_by.iter().map(|sort| columns.sort_key(sort)).collect::<Result<_>>()?;
    }
    Ok(call)
}
