//! The order that rows have by their places: in an array, among `VALUES`, or in a `UNION ALL`.

use arrow::datatypes::DataType;
use datafusion_common::Column;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, SortExpr, Union, Unnest, Values, lit};
use viewmill_plan::function::Applied;

use super::ordering::{Ordered, with_order};
use crate::algebra::{self, HIDDEN};

/// Whose places count as an order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Places {
    /// Those in a JSON value.
    OfJson,
    /// Those in a JSON value too that each row of a table has, which order only that row's own.
    OfJsonInRows,
    All,
}

/// A name for a place that `column` is beside.
fn place_of(column: &Column) -> Column {
    Column::from_name(format!("place{HIDDEN}p{}", column.name.replace(HIDDEN, "p")))
}

fn is_place(key: &SortExpr) -> bool {
    key.expr.try_as_col().is_some_and(|column| column.name.starts_with(&format!("place{HIDDEN}p")))
}

fn ascending(place: &Column) -> SortExpr {
    Expr::Column(place.clone()).sort(true, false)
}

/// The rows of `plan` in their order, or in none if that is enough.
fn perhaps_ordered(plan: &LogicalPlan, places: Places) -> Option<Ordered> {
    fn is_one_row(plan: &LogicalPlan) -> bool {
        match plan {
            LogicalPlan::Projection(step) => is_one_row(&step.input),
            other => matches!(other, LogicalPlan::EmptyRelation(_)),
        }
    }
    let may_have_none = places != Places::OfJson || is_one_row(plan);
    with_order(plan, places).or_else(|| may_have_none.then(|| (plan.clone(), Vec::new())))
}

/// Whether `column` of `plan` is an array that a function has taken out of a JSON value.
fn is_of_json(plan: &LogicalPlan, column: &Column) -> bool {
    let LogicalPlan::Projection(step) = plan else { return false };
    let made = algebra::outputs(step).into_iter().find(|(_, other)| other == column);
    made.is_some_and(|(array, _)| match array.try_as_col() {
        Some(column) => is_of_json(&step.input, column),
        None => Applied::of(&array).is_some_and(|(call, _)| {
            call.function.gives_rows && call.function.name.contains("json")
        }),
    })
}

pub(super) fn of_elements(step: &Unnest, places: Places) -> Option<Ordered> {
    let mut arrays = step.exec_columns.clone();
    if places != Places::All && !arrays.iter().any(|array| is_of_json(&step.input, array)) {
        return None;
    }
    let (rows, mut order) = perhaps_ordered(&step.input, places)?;
    let mut numbers = Vec::new();
    for array in &arrays {
        let call = |name, args| algebra::resolved(name, args, rows.schema());
        let length = call("array_length", vec![array.clone().into(), lit(1i64)])?;
        numbers.push((call("range", vec![lit(0i64), length])?, place_of(array)));
    }
    order.extend(numbers.iter().map(|(_, place)| ascending(place)));
    arrays.extend(numbers.iter().map(|(_, place)| place.clone()));
    Some((algebra::unnest(algebra::extend(rows, numbers), arrays), order))
}

/// A join whose right side takes a value apart, which is most often one of each row on its left.
pub(super) fn of_lateral(step: &Join, places: Places) -> Option<Ordered> {
    if !matches!(step.join_type, JoinType::Inner | JoinType::Left) {
        return None;
    }
    let (right, within) = with_order(&step.right, places)?;
    if places != Places::All && !within.iter().all(is_place) {
        return None;
    }
    let (left, order) = perhaps_ordered(&step.left, places)?;
    let joined = algebra::join(left, right, step.join_type, algebra::join_tests(step));
    Some((joined, [order, within].concat()))
}

pub(super) fn of_values(step: &Values) -> Ordered {
    let mut columns = algebra::typed_columns(&step.schema);
    let place = place_of(&columns[0].0);
    columns.push((place.clone(), DataType::Int64));
    let numbered = |(row, number): (&Vec<Expr>, i64)| [row.clone(), vec![lit(number)]].concat();
    let values = step.values.iter().zip(0..).map(numbered).collect();
    let rows = LogicalPlan::Values(Values { schema: algebra::schema(columns), values });
    (rows, vec![ascending(&place)])
}

/// Each input's rows come after those of the one before, and keep their own order.
pub(super) fn of_union(step: &Union) -> Option<Ordered> {
    let mut names = step.schema.columns();
    let input_place = place_of(names.first()?);
    let row_place = place_of(&input_place);
    let mut inputs = Vec::new();
    for (input, number) in step.inputs.iter().zip(0i64..) {
        let (rows, place) = match with_order(input, Places::All) {
            Some((rows, order)) => {
                let rows = algebra::with_row_number(rows, (Vec::new(), order), row_place.clone());
                (rows, row_place.clone().into())
            }
            None => (input.as_ref().clone(), lit(0i64)),
        };
        let mut outputs = algebra::carried(input.schema());
        outputs.extend([(lit(number), input_place.clone()), (place, row_place.clone())]);
        inputs.push(algebra::project(rows, outputs));
    }
    let order = vec![ascending(&input_place), ascending(&row_place)];
    names.extend([input_place, row_place]);
    Some((algebra::union(inputs, &names), order))
}
