//! Finds a join's keys, the order of inner joins, and the tests that follow from others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion_common::{Column, DFSchema};
use datafusion_expr::utils::split_binary;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, Operator};
use viewmill_change::types;
use viewmill_plan::function::Applied;

use super::order::Graph;
use crate::algebra::{
    self, all_of, any_of, can_fail, conjuncts, is_over, reads, size, substituted, type_of,
};

/// A larger test is not copied to the columns that equal its own.
const MAX_IMPLIED_PARTS: usize = 1000;

/// The tests with no repeats, and with those that cannot fail first.
pub(super) fn in_order(mut tests: Vec<Expr>) -> Vec<Expr> {
    let mut seen = HashSet::new();
    tests.retain(|test| test.is_volatile() || seen.insert(test.clone()));
    tests.sort_by_cached_key(can_fail);
    tests
}

/// `test` as several. What every branch of an `OR` requires becomes a test of its own.
pub(super) fn factored(test: Expr) -> Vec<Expr> {
    let branches = Vec::from_iter(split_binary(&test, Operator::Or).into_iter().map(conjuncts));
    if branches.len() == 1 {
        return vec![test];
    }
    let is_shared = |part: &&Expr| {
        !can_fail(part) && !part.is_volatile() && branches.iter().all(|parts| parts.contains(part))
    };
    let shared = Vec::from_iter(branches[0].iter().copied().filter(is_shared));
    if shared.is_empty() {
        return vec![test];
    }
    let rest = |parts: &Vec<&Expr>| {
        all_of(
            parts
                .iter()
                .filter(|part| !shared.contains(part))
                .map(|part| (*part).clone())
                .collect(),
        )
    };
    let rest = any_of(branches.iter().map(rest).collect());
    shared.into_iter().cloned().chain([rest]).collect()
}

/// The kind of join that gives the same rows under `tests`, which may reject all that it pads.
pub(super) fn narrowed(kind: JoinType, step: &Join, tests: &[Expr]) -> JoinType {
    let needs = |side: &LogicalPlan| tests.iter().any(|test| rejects_nulls(test, side.schema()));
    match kind {
        JoinType::Left if needs(&step.right) => JoinType::Inner,
        JoinType::Right if needs(&step.left) => JoinType::Inner,
        JoinType::Full => match (needs(&step.left), needs(&step.right)) {
            (true, true) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (false, false) => JoinType::Full,
        },
        other => other,
    }
}

/// Whether `test` cannot be true when all the columns of `side` are NULL.
fn rejects_nulls(test: &Expr, side: &DFSchema) -> bool {
    match test {
        Expr::BinaryExpr(pair) if pair.op == Operator::And => {
            rejects_nulls(&pair.left, side) || rejects_nulls(&pair.right, side)
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Or => {
            rejects_nulls(&pair.left, side) && rejects_nulls(&pair.right, side)
        }
        Expr::IsNotNull(value) => turns_null(value, side),
        other => turns_null(other, side),
    }
}

/// Whether `value` is NULL when all the columns of `side` are.
fn turns_null(value: &Expr, side: &DFSchema) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match value {
        Expr::Column(column) => side.has_column(column),
        Expr::BinaryExpr(pair) if matches!(pair.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) => {
            turns_null(&pair.left, side) || turns_null(&pair.right, side)
        }
        Expr::Not(test) => turns_null(test, side),
        Expr::Between(test) => turns_null(&test.expr, side),
        Expr::InList(test) => turns_null(&test.expr, side),
        other => Applied::of(other).is_some_and(|(call, args)| {
            call.function.is_strict && args.iter().any(|arg| turns_null(arg, side))
        }),
    }
}

fn equality(test: &Expr) -> Option<(&Expr, &Expr)> {
    match test {
        Expr::BinaryExpr(pair) if pair.op == Operator::Eq && !test.is_volatile() => {
            Some((&pair.left, &pair.right))
        }
        _ => None,
    }
}

/// Each test of one column, for the columns that `tests` make the same as that one.
pub(super) fn implied(tests: &[Expr], schema: &DFSchema) -> Vec<Expr> {
    let mut partners = HashMap::<&Column, Vec<&Column>>::new();
    for (left, right) in tests.iter().filter_map(equality) {
        if let (Expr::Column(a), Expr::Column(b)) = (left, right)
            && !types::has_equal_forms(&type_of(left, schema))
        {
            partners.entry(a).or_default().push(b);
            partners.entry(b).or_default().push(a);
        }
    }
    let mut implied = Vec::new();
    for test in tests.iter().filter(|_| !partners.is_empty()) {
        let mut class = reads(test);
        class.dedup();
        if class.len() != 1
            || can_fail(test)
            || test.is_volatile()
            || size(test) > MAX_IMPLIED_PARTS
        {
            continue;
        }
        let mut next = 0;
        while let Some(&column) = class.get(next) {
            for &other in partners.get(column).into_iter().flatten() {
                if !class.contains(&other) {
                    class.push(other);
                    implied.push(substituted(test.clone(), |_| Some(Expr::Column(other.clone()))));
                }
            }
            next += 1;
        }
    }
    implied
}

/// A join whose keys are the equalities among `tests` that have one side in each input.
pub(super) fn keyed(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: (JoinType, Option<Column>),
    tests: Vec<Expr>,
) -> LogicalPlan {
    let tests = in_order(tests);
    // A key is computed for every row of its side, so none may have a test that protects it.
    let is_key = |value: &Expr, side: &LogicalPlan| {
        let is_guarded = || tests.iter().any(|test| is_over(test, side.schema()));
        value.any_column_refs()
            && is_over(value, side.schema())
            && !(can_fail(value) && is_guarded())
    };
    let mut keys = Vec::new();
    let mut rest = Vec::new();
    for test in &tests {
        match equality(test) {
            Some((a, b)) if is_key(a, &left) && is_key(b, &right) => {
                keys.push((a.clone(), b.clone()))
            }
            Some((b, a)) if is_key(a, &left) && is_key(b, &right) => {
                keys.push((a.clone(), b.clone()))
            }
            _ => rest.push(test.clone()),
        }
    }
    algebra::join_with(left, right, kind, keys, rest)
}

/// The inputs of a tree of inner joins, and all its tests.
#[derive(Default)]
pub(super) struct Inputs {
    plans: Vec<LogicalPlan>,
    tests: Vec<Expr>,
}

impl Inputs {
    pub fn add(&mut self, plan: LogicalPlan) {
        match plan {
            LogicalPlan::Join(step) if step.join_type == JoinType::Inner => {
                let tests = algebra::join_tests(&step);
                self.add(Arc::unwrap_or_clone(step.left));
                self.add(Arc::unwrap_or_clone(step.right));
                self.tests.extend(tests.into_iter().flat_map(factored));
            }
            // Its one row adds nothing to the others.
            LogicalPlan::EmptyRelation(step) if step.produce_one_row => {}
            other => self.plans.push(other),
        }
    }

    /// Joins them in their order or one that their sizes call for. One with a key goes before one
    /// with none. `filtered` puts an input under its own tests.
    pub fn joined(
        mut self,
        tests: Vec<Expr>,
        filtered: fn(LogicalPlan, Vec<Expr>) -> LogicalPlan,
    ) -> LogicalPlan {
        if self.plans.is_empty() {
            self.plans.push(algebra::one_row());
        }
        let all = algebra::schema(
            self.plans.iter().flat_map(|plan| algebra::typed_columns(plan.schema())),
        );
        let mut owners = HashMap::new();
        for (at, plan) in self.plans.iter().enumerate() {
            owners.extend(plan.schema().columns().into_iter().map(|column| (column, at)));
        }
        let inputs_of =
            |test: &Expr| BTreeSet::from_iter(reads(test).into_iter().map(|column| owners[column]));
        self.tests.extend(tests);
        let implied = implied(&self.tests, &all);
        let mut own = vec![Vec::new(); self.plans.len()];
        let mut shared = Vec::new();
        let mut volatile = Vec::new();
        for test in in_order([self.tests, implied].concat()) {
            let inputs = inputs_of(&test);
            if test.is_volatile() {
                volatile.push(test);
            } else if inputs.len() <= 1 {
                own[inputs.first().copied().unwrap_or(0)].push(test);
            } else {
                for &at in &inputs {
                    own[at].extend(required_of(&test, self.plans[at].schema()));
                }
                shared.push((test, inputs));
            }
        }
        let plans = self.plans.into_iter().zip(own).map(|(plan, tests)| filtered(plan, tests));
        let plans = Vec::from_iter(plans);
        let only_input = |value| match Vec::from_iter(inputs_of(value))[..] {
            [only] => Some(only),
            _ => None,
        };
        let link = |(a, b)| Some([(only_input(a)?, a), (only_input(b)?, b)]);
        let links = Vec::from_iter(shared.iter().filter_map(|(test, _)| link(sides(test)?)));
        let graph = Graph::new(&plans, &links);
        let mut waiting = Vec::from_iter(plans.into_iter().enumerate());
        if let Some(order) = graph.as_ref().map(Graph::best_order) {
            waiting.sort_by_key(|(at, _)| order.iter().position(|other| other == at));
        }
        let (first, mut joined) = waiting.remove(0);
        let mut done = BTreeSet::from([first]);
        let mut order = vec![first];
        while !waiting.is_empty() {
            let has_key = |at: usize| {
                let is_pair = |a: &Expr, b: &Expr| {
                    inputs_of(a).is_subset(&done) && inputs_of(b) == [at].into()
                };
                let tests = shared.iter().filter(|(_, inputs)| inputs.contains(&at));
                tests
                    .filter_map(|(test, _)| sides(test))
                    .any(|(a, b)| is_pair(a, b) || is_pair(b, a))
            };
            let (at, next) =
                waiting.remove(waiting.iter().position(|(at, _)| has_key(*at)).unwrap_or(0));
            done.insert(at);
            let ready = shared.extract_if(.., |(_, inputs)| inputs.is_subset(&done));
            // A one-off query holds the left side in memory.
            let is_larger = graph.as_ref().is_some_and(|graph| {
                graph.rows_along(&order)[order.len() - 1] > 2.0 * graph.rows_of(at)
            });
            order.push(at);
            let (left, right) = if is_larger { (next, joined) } else { (joined, next) };
            let tests = ready.map(|(test, _)| test).collect();
            joined = keyed(left, right, (JoinType::Inner, None), tests);
        }
        algebra::filter(joined, volatile)
    }
}

/// The two sides of an equality of either kind.
fn sides(test: &Expr) -> Option<(&Expr, &Expr)> {
    match test {
        Expr::BinaryExpr(pair) if matches!(pair.op, Operator::Eq | Operator::IsNotDistinctFrom) => {
            Some((&pair.left, &pair.right))
        }
        _ => None,
    }
}

/// What an `OR` over several inputs requires of one of them, if each branch requires something.
fn required_of(test: &Expr, input: &DFSchema) -> Option<Expr> {
    let of_branch = |branch: &Expr| {
        let mut parts = conjuncts(branch);
        parts.retain(|part| part.any_column_refs() && is_over(part, input) && !can_fail(part));
        (!parts.is_empty()).then(|| all_of(parts.into_iter().cloned().collect()))
    };
    let branches = split_binary(test, Operator::Or);
    branches.into_iter().map(of_branch).collect::<Option<_>>().map(any_of)
}
