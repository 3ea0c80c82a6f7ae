//! An aggregate over `HOP` takes each row once, for its slice, where only its keys depend on the window
//! and its calls' states are small enough to be copied to each window.

use std::sync::Arc;

use arrow::array::IntervalMonthDayNanoArray;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use viewmill_plan::catalog::{Given, MAX_HOPS, resolve};
use viewmill_plan::{Aggregator, Call, Hop, Node, Plan, Scalar, Step};

use crate::progress::TimeCall;
use crate::rules::common_divisor;

pub(super) fn slice_hops(plan: &mut Plan) {
    plan.inputs_mut().into_iter().for_each(slice_hops);
    let Node::Aggregate { input, grouping } = &mut plan.node else { return };
    let Some((steps, hop)) = sliced(input) else { return };
    let is_small = |call: &Call| {
        let order = call.order.iter().map(|key| &key.column);
        let mut read = call.args.iter().chain(&call.filter).chain(order);
        read.all(|column| hop.keys.iter().all(|(key, _)| key != column))
            && Aggregator::new(call, &input.types, input.append_only).is_ok_and(|it| it.is_small())
    };
    let are_keys = hop.keys.iter().all(|(key, _)| *key < grouping.keys.len());
    if are_keys
        && grouping.calls.iter().all(is_small)
        && let Node::Map { steps: own, .. } = &mut input.node
    {
        (*own, grouping.hop) = (steps, Some(hop));
    }
}

/// The steps of `plan` with each row's slice in the place of its windows.
fn sliced(plan: &Plan) -> Option<(Vec<Step>, Hop)> {
    let Node::Map { steps, .. } = &plan.node else { return None };
    let at = steps.iter().rposition(|step| matches!(step, Step::Unnest { .. }))?;
    let (Step::Project(scalars), Step::Unnest { columns, .. }) = (steps[..at].last()?, &steps[at])
    else {
        return None;
    };
    let &[column] = &columns[..] else { return None };
    let call = TimeCall::of(&scalars[column]).filter(|call| call.name == "hop_starts")?;
    let (slide_micros, size_micros) = (call.micros(1)?, call.micros(2)?);
    if slide_micros <= 0 || size_micros <= slide_micros || size_micros / slide_micros > MAX_HOPS {
        return None;
    }
    let keys = steps[at + 1..].iter().try_fold(vec![(column, 0)], moving)?;
    let DataType::List(item) = call.returns else { return None };

    let (mut steps, mut scalars) = (steps.clone(), scalars.clone());
    scalars[column] =
        slice(&call.args[0], item.data_type(), common_divisor(slide_micros, size_micros))?;
    steps[at - 1] = Step::Project(scalars);
    steps[at] =
        Step::Filter(Scalar::Not(Box::new(Scalar::IsNull(Box::new(Scalar::Column(column))))));
    (!keys.is_empty()).then_some((steps, Hop { slide_micros, size_micros, keys }))
}

/// The columns that keep a distance from the window's start after `step`, given those `before` it. It
/// is None if the step makes any other use of them.
fn moving(before: Vec<(usize, i64)>, step: &Step) -> Option<Vec<(usize, i64)>> {
    let distance = |column: usize| before.iter().find(|(it, _)| *it == column).map(|(_, by)| *by);
    let is_still =
        |scalar: &Scalar| scalar.moved(&|at| distance(at).is_none().then_some(at)).is_some();
    match step {
        Step::Filter(test) => is_still(test).then_some(before),
        Step::Project(scalars) => {
            let one = |(at, mut scalar): (usize, &Scalar)| {
                let mut total = 0i64;
                while let Some((time, by)) = TimeCall::of(scalar).and_then(|call| call.shift()) {
                    (scalar, total) = (time, total.checked_add(by)?);
                }
                Some((at, distance(scalar.as_column()?)?.checked_add(total)?))
            };
            scalars.iter().enumerate().filter(|(_, scalar)| !is_still(scalar)).map(one).collect()
        }
        Step::Unnest { .. } | Step::Repeat(_) => None,
    }
}

/// The start of the slice of so many `micros` that `time` is in.
fn slice(time: &Scalar, data_type: &DataType, micros: i64) -> Option<Scalar> {
    let length = IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(
        0,
        0,
        micros.checked_mul(1000)?,
    )]);
    let given = [&viewmill_change::types::INTERVAL, data_type].map(Given::of);
    let signature = resolve("date_bin", &given)?.0.signature();
    let args = vec![Scalar::Literal(vec![Arc::new(length)]), time.clone()];
    Some(Scalar::Function { signature, args, returns: data_type.clone() })
}
