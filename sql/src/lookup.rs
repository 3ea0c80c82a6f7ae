//! Finds the keys of the rows that a query can need of a table, so that it costs those rows and
//! not a scan. The filters stay in the plan, so extra rows do no harm.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion_common::{Column, ScalarValue};
use datafusion_expr::{Expr, Operator};
use viewmill_change::convert_or_null;

use crate::algebra::{conjuncts, uncast};
use crate::relation::Relation;

/// With more combinations of constants than this, a scan is no worse.
const MAX_KEYS: usize = 100_000;

pub(crate) fn key_type(relation: &Relation, column: &str) -> Option<DataType> {
    Some(relation.schema.field_with_name(column).ok()?.data_type().clone())
}

pub(crate) fn key_types(relation: &Relation) -> Option<Vec<DataType>> {
    relation.key.iter().map(|column| key_type(relation, column)).collect()
}

/// A column, seen through the conversions that keep different values apart.
pub(crate) fn as_column(expr: &Expr) -> Option<&Column> {
    match uncast(expr) {
        Expr::Alias(alias) => as_column(&alias.expr),
        Expr::ScalarFunction(call) if call.name() == "__key" => as_column(&call.args[0]),
        other => other.try_as_col(),
    }
}

/// Whether it is a literal or a parameter, perhaps converted.
fn is_given(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => {
            ["__key", "__cast"].contains(&call.name()) && is_given(&call.args[0])
        }
        other => matches!(other, Expr::Literal(..) | Expr::Placeholder(_)),
    }
}

/// The given values of which `column` must be one for `test` to hold.
pub(crate) fn allowed(test: &Expr, column: &str) -> Option<Vec<Expr>> {
    let is_it = |expr: &Expr| as_column(expr).is_some_and(|found| found.name == column);
    let given = |expr: &Expr| is_given(expr).then(|| expr.clone());
    conjuncts(test).into_iter().find_map(|test| match test {
        Expr::Literal(ScalarValue::Boolean(Some(false)), _) => Some(Vec::new()),
        Expr::InList(list) if !list.negated && is_it(&list.expr) => {
            list.list.iter().map(given).collect()
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Or => {
            Some([allowed(&pair.left, column)?, allowed(&pair.right, column)?].concat())
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Eq && is_it(&pair.left) => {
            Some(vec![given(&pair.right)?])
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Eq && is_it(&pair.right) => {
            Some(vec![given(&pair.left)?])
        }
        _ => None,
    })
}

/// The values that `test` allows for each column of the key, if it names them all.
pub(crate) fn key_choices(test: &Expr, relation: &Relation) -> Option<Vec<Vec<Expr>>> {
    relation.key.first()?;
    relation.key.iter().map(|column| allowed(test, column)).collect()
}

/// Takes the columns of an index for the relation's key, if its own is not `given` and those are.
/// Says whether it did.
pub(crate) fn choose_index(relation: &mut Relation, given: impl Fn(&String) -> bool) -> bool {
    let is_given = |key: &[String]| !key.is_empty() && key.iter().all(&given);
    let usable = relation.facts.indexes.iter().filter(|index| is_given(index));
    match usable.max_by_key(|index| index.len()) {
        Some(index) if !is_given(&relation.key) => {
            relation.key = index.clone();
            true
        }
        _ => false,
    }
}

/// As [`choose_index`], for the columns whose values a `filter` names.
pub(crate) fn choose_index_for(relation: &mut Relation, filter: Option<&Expr>) -> bool {
    filter.is_some_and(|filter| choose_index(relation, |column| allowed(filter, column).is_some()))
}

/// Every key that can be made of `choices`, as columns of the key's `types`.
pub(crate) fn combined(choices: &[ArrayRef], types: &[DataType]) -> Option<Vec<ArrayRef>> {
    let count = choices.iter().try_fold(1usize, |count, values| count.checked_mul(values.len()));
    let count = count.filter(|&count| count <= MAX_KEYS)?;
    let mut stride = 1;
    let mut columns = Vec::with_capacity(choices.len());
    for (values, data_type) in choices.iter().zip(types) {
        let column = if values.len() == count {
            values.clone()
        } else {
            let picks = (0..count).map(|key| (key / stride % values.len()) as u32);
            take(values, &UInt32Array::from_iter_values(picks), None).ok()?
        };
        columns.push(convert_or_null(&column, data_type).ok()?.0);
        stride *= values.len();
    }
    Some(columns)
}

/// The keys that `test` allows, if it names them all by literals.
pub(crate) fn constant_keys(test: &Expr, relation: &Relation) -> Option<Vec<ArrayRef>> {
    let array = |values: &Vec<Expr>| {
        let literals = values.iter().map(|value| value.as_literal().cloned());
        ScalarValue::iter_to_array(literals.collect::<Option<Vec<_>>>()?).ok()
    };
    let choices = key_choices(test, relation)?.iter().map(array).collect::<Option<Vec<_>>>()?;
    combined(&choices, &key_types(relation)?)
}
