//! A join lets go of a row once no change to come can match it. That takes a test which keeps the
//! row's time from lying before a time of the other side.

use viewmill_plan::{JoinKind, Node, Plan, Scalar, Step, TimeStep};

use super::Progress;
use super::expressions::limit_of;
use super::limit::{self, Families, Form, Limit};

/// Says that the first value is at most the second, less so many microseconds.
type Ordering = (Scalar, Scalar, i64);

fn orderings(test: &Scalar) -> Vec<Ordering> {
    let pair = |less: &Scalar, more: &Scalar, by| (less.clone(), more.clone(), by);
    match test {
        Scalar::All(tests) => tests.iter().flat_map(orderings).collect(),
        Scalar::Between(parts) => {
            vec![pair(&parts[1], &parts[0], 0), pair(&parts[0], &parts[2], 0)]
        }
        Scalar::Binary(left, op, right) => match op.as_str() {
            "AND" => [orderings(left), orderings(right)].concat(),
            "=" => vec![pair(left, right, 0), pair(right, left, 0)],
            "<" | "<=" => vec![pair(left, right, (op == "<").into())],
            ">" | ">=" => vec![pair(right, left, (op == ">").into())],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// What the filters among the `next` steps say of the join's `width` columns, each with the number of
/// steps up to it.
fn filtered(next: &[Step], width: usize) -> Vec<(Ordering, usize)> {
    let mut places = Vec::from_iter((0..width).map(Some));
    let mut found = Vec::new();
    for (at, step) in next.iter().enumerate() {
        match step {
            Step::Project(scalars) => {
                places = scalars.iter().map(|scalar| places[scalar.as_column()?]).collect()
            }
            Step::Filter(test) => {
                let tests = test.moved(&|column| places[column]);
                found.extend(tests.iter().flat_map(orderings).map(|ordering| (ordering, at + 1)));
            }
            _ => break,
        }
    }
    found
}

/// Gives a join its expiries. It returns the progress of its output, and how many of the `next` steps
/// must have passed a row for that to hold.
pub(super) fn follow(
    plan: &mut Plan,
    inputs: [&Progress; 2],
    next: &[Step],
    families: &mut Families,
) -> (Progress, usize) {
    let Node::Join { left, right, joining } = &plan.node else {
        unreachable!("it is given a join")
    };
    let types = [&left.types[..], &right.types].concat();
    let both = Progress([&inputs[0].0[..], &inputs[1].0].concat());
    let is_inner = joining.kind == JoinKind::Pairs { outer: [false, false] };
    let equal = |key: usize| {
        let [one, other] = [key, left.types.len() + key].map(Scalar::Column);
        [(one.clone(), other.clone(), 0), (other, one, 0)]
    };
    let own = (0..joining.null_safe.len())
        .flat_map(equal)
        .chain(joining.condition.iter().flat_map(orderings));
    let later = filtered(if is_inner { next } else { &[] }, types.len());

    // For each side, its columns that no change to come on either side can pair a row before.
    let mut known: [Vec<(usize, Limit)>; 2] = Default::default();
    let mut holds_from = 0;
    for ((less, more, by), steps) in own.map(|ordering| (ordering, 0)).chain(later) {
        let is_over = |scalar: &Scalar, side: usize| {
            scalar
                .moved(&|at| (usize::from(at >= left.types.len()) == side).then_some(at))
                .is_some()
        };
        let Some(side) = (0..2).find(|&side| is_over(&more, side) && is_over(&less, 1 - side))
        else {
            continue;
        };
        let [less, more] = [less, more].map(|scalar| {
            limit_of(&scalar, &both, &types, families).filter(|it| it.form == Form::Plain)
        });
        let Some((less, more)) = less.zip(more) else { continue };
        let stored = inputs[side].all_plain().find(|(_, limit)| limit.family() == more.family());
        let Some((column, stored)) = stored else { continue };
        let distance = stored.offset.saturating_sub(more.offset).saturating_add(by);
        let mut limit = stored.clone();
        limit.horizon = limit.horizon.least(less.horizon.then(TimeStep::Add(distance)));
        known[side].push((column, limit));
        holds_from = holds_from.max(steps);
    }

    let (shown, outer) = match joining.kind {
        JoinKind::Pairs { outer } => (2, outer),
        _ => (1, [false; 2]),
    };
    let mut progress = Progress::default();
    for (side, known) in known.iter().enumerate() {
        plan.expiries.extend(limit::expiries(
            side as u8,
            known.iter().map(|(column, limit)| (*column, limit)),
        ));
        let limits = Vec::from_iter(known.iter().map(|(_, limit)| limit.clone()));
        let form = if outer[1 - side] { Form::Padded(side) } else { Form::Plain };
        let columns = inputs[side].under(&limits).0.into_iter().filter(|_| side < shown);
        progress.0.extend(columns.map(|limit| Some(limit?.with_form(form))));
    }
    (progress, holds_from)
}
