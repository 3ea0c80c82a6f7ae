//! The functions that choose among their arguments, and the comparisons of rows and with arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, nullif, or_kleene, take};
use datafusion_expr::Operator;
use viewmill_change::Result;

use super::function::Kind::{Any, Array as List, Bool, Element, Int8, Text};
use super::{Arguments, Function, spread};
use crate::compare::{comparator, compare};
use crate::running::check_watch;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[(
    "Conditions",
    &[
        Function::new("coalesce", &[Element], Element, coalesce)
            .repeating()
            .takes_nulls()
            .never_fails()
            .also(&["nvl", "ifnull"])
            .doc("The first argument that is not NULL. Those after it are not computed."),
        Function::new("nullif", &[Element, Element], Element, null_if_equal)
            .takes_nulls()
            .never_fails()
            .doc("The first argument, or NULL if it equals the second."),
        Function::new("greatest", &[Element], Element, |call| extreme(call, Operator::Gt))
            .repeating()
            .takes_nulls()
            .never_fails()
            .doc("The greatest argument that is not NULL."),
        Function::new("least", &[Element], Element, |call| extreme(call, Operator::Lt))
            .repeating()
            .takes_nulls()
            .never_fails()
            .doc("The least argument that is not NULL."),
        // `value op ANY (array)`, with the operator's symbol last.
        Function::new("__any", &[Element, List, Text], Bool, any).takes_nulls().never_fails(),
        // The order of two rows, whose fields are given in pairs: -1, 0, 1, or NULL if it is unknown.
        Function::new("__row_order", &[Any], Int8, row_order)
            .repeating()
            .takes_nulls()
            .never_fails(),
    ],
)];

fn coalesce(call: &Arguments) -> Result<ArrayRef> {
    let mut known = call.array(0)?;
    for at in 1..call.values.len() {
        if known.null_count() > 0 {
            known = zip(&is_null(&known)?, &call.array(at)?, &known)?;
        }
    }
    Ok(known)
}

fn null_if_equal(call: &Arguments) -> Result<ArrayRef> {
    let values = call.array(0)?;
    Ok(nullif(&values, &compare(&values, Operator::Eq, &call.values[1])?)?)
}

fn extreme(call: &Arguments, beats: Operator) -> Result<ArrayRef> {
    let mut best = call.array(0)?;
    for at in 1..call.values.len() {
        let next = call.array(at)?;
        let is_better = or_kleene(&is_null(&best)?, &compare(&next, beats, &best)?)?;
        best = zip(&is_better, &next, &best)?;
    }
    Ok(best)
}

/// True for a match, and otherwise NULL if a NULL could have hidden one.
fn any(call: &Arguments) -> Result<ArrayRef> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let symbol = call.values[2].as_string::<i32>().value(0);
    let op = [NotEq, Lt, LtEq, Gt, GtEq].into_iter().find(|op| op.to_string() == symbol);
    let op = op.unwrap_or(Eq);
    let lists = call.values[1].as_list::<i32>();
    if lists.len() == 1 && lists.is_valid(0) {
        let values = call.array(0)?;
        let elements = lists.value(0);
        let mut found = BooleanArray::from(vec![false; call.rows]);
        for at in 0..elements.len() {
            check_watch()?;
            found = or_kleene(&found, &compare(&values, op, &elements.slice(at, 1))?)?;
        }
        return Ok(Arc::new(found));
    }
    let lists = spread(&call.values[1], call.rows)?;
    let lists = lists.as_list::<i32>();
    let start = |row: usize| (lists.offsets()[row] - lists.offsets()[0]) as usize;
    let owners = (0..call.rows)
        .flat_map(|row| std::iter::repeat_n(row as u32, lists.value_length(row) as usize));
    let values = take(&call.array(0)?, &UInt32Array::from_iter_values(owners), None)?;
    let elements = lists.values().slice(lists.offsets()[0] as usize, values.len());
    let truths = compare(&values, op, &elements)?;
    call.each(|row| {
        let own = truths.slice(start(row), start(row + 1) - start(row));
        Ok(match own.true_count() {
            _ if lists.is_null(row) => None,
            0 if own.null_count() > 0 => None,
            matches => Some(matches > 0),
        })
    })
}

fn row_order(call: &Arguments) -> Result<ArrayRef> {
    let pairs = call.values.chunks(2).map(|pair| comparator(&pair[0], &pair[1]));
    let orders = pairs.collect::<Result<Vec<_>>>()?;
    call.each(|row| {
        for order in &orders {
            match order(row) {
                Some(std::cmp::Ordering::Equal) => {}
                decided => return Ok(decided.map(|order| order as i64)),
            }
        }
        Ok(Some(0))
    })
}
