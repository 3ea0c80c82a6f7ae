//! The operators that act on closed windows: one shows rows only then, and one forgets them later.

use viewmill_change::{Code, Error, Result};
use viewmill_plan::catalog::named;
use viewmill_plan::{Expiry, Node, Plan, Scalar, Step};

use super::limit::{self, Families, Form, Limit};
use super::{Progress, expressions};

pub(super) const NOT_SHOWN: &str =
    "its result has no column that the watermark moves, such as window_end";

/// Why no window closes after an operator whose input had some.
pub(super) fn loss_at(plan: &Plan) -> &'static str {
    match &plan.node {
        Node::Union { .. } => "a column of its UNION must follow a watermark in every part",
        Node::Timed { .. } => "a test of now() can take back rows that the watermark has passed",
        _ => plan.why_unbounded(),
    }
}

/// The error for a `clause` that needs windows to close.
pub(super) fn refusal(clause: &str, loss: Option<&str>) -> Error {
    let reason = loss.unwrap_or("no time that it reads follows a watermark");
    let error = Code::Unsupported
        .error(format!("{clause} needs a query whose windows close, but {reason}"));
    error.with_hint("give the table a WATERMARK, and group by a window of that time: window_end, date_trunc or date_bin")
}

/// Windows are preferred to bare times, and short ones to long ones, which close later.
fn rank(limit: &Limit) -> i64 {
    limit.grain_micros.unwrap_or(i64::MAX)
}

fn finest(progress: &Progress) -> Option<(usize, &Limit)> {
    progress.all_plain().min_by_key(|(_, limit)| rank(limit))
}

/// The value that says when a row with some `progress` is final. After a full join it is the time of
/// whichever side the row has.
fn closing_time(progress: &Progress, plan: &Plan) -> Option<Scalar> {
    if let Some((column, _)) = finest(progress) {
        return Some(Scalar::Column(column));
    }
    let padded = |side: usize| {
        let own = |(column, limit): (usize, &Option<Limit>)| {
            Some((rank(limit.as_ref().filter(|it| it.form == Form::Padded(side))?), column))
        };
        progress.0.iter().enumerate().filter_map(own).min().map(|(_, column)| column)
    };
    let (left, right) = (padded(0)?, padded(1)?);
    let returns = plan.types[left].clone();
    let args = vec![Scalar::Column(left), Scalar::Column(right).cast(&returns)];
    Some(Scalar::Function { signature: named("coalesce")[0].signature(), args, returns })
}

/// `plan`, whose last steps have the progress in `stages`, with its rows held back until they are final.
pub(super) fn closed(
    plan: Plan,
    stages: &[Progress],
    families: &mut Families,
) -> Result<Option<(Plan, Progress)>> {
    let (mut plan, mut steps) = match plan.node {
        Node::Map { input, steps } => (*input, steps),
        _ => (plan, Vec::new()),
    };
    let best = |at: &usize| {
        (
            finest(&stages[*at]).is_none(),
            finest(&stages[*at]).map(|(_, limit)| rank(limit)),
            stages[*at].is_empty(),
        )
    };
    let at = (0..stages.len()).min_by_key(best).expect("the last stage is the result");
    let mut later = steps.split_off(at);
    plan = steps.into_iter().try_fold(plan, Plan::then)?;
    let mut progress = stages[at].clone();
    let Some(time) = closing_time(&progress, &plan) else { return Ok(None) };
    let mut apply = |plan: Plan, progress: &mut Progress, step: Step| {
        *progress = expressions::after(&step, progress, &plan.types, families);
        plan.then(step)
    };
    if time.as_column().is_none() {
        let own = Vec::from_iter((0..plan.types.len()).map(Scalar::Column));
        plan = apply(plan, &mut progress, Step::Project([&own[..], &[time]].concat()))?;
        later.insert(0, Step::Project(own));
    }

    let Some((column, limit)) = finest(&progress) else { return Ok(None) };
    let (types, expiries) = (plan.types.clone(), limit::expiries(0, [(column, limit)]));
    plan = Plan { expiries, ..Plan::new(Node::Closed { input: Box::new(plan) }, types, true) };
    progress = progress.under(std::slice::from_ref(limit));
    for step in later {
        plan = apply(plan, &mut progress, step)?;
    }
    Ok(Some((plan, progress)))
}

/// `plan`, whose rows are forgotten so many `micros` after they are final.
pub(super) fn retained(plan: Plan, progress: &Progress, micros: i64) -> Option<Plan> {
    let (column, limit) = finest(progress)?;
    let expiries = vec![Expiry { side: 0, column, horizon: limit.horizon.clone().earlier(micros) }];
    let (types, append_only) = (plan.types.clone(), plan.append_only);
    let node = Node::Stored { input: Box::new(plan), retain_micros: Some(micros) };
    Some(Plan { expiries, ..Plan::new(node, types, append_only) })
}
