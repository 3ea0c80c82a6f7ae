//! One `SELECT`, whose steps are in SQL's order: `FROM`, `WHERE`, `GROUP BY`, `HAVING`, window
//! functions, `QUALIFY`, set-returning functions, the select list, `DISTINCT`, `ORDER BY` and `LIMIT`.

use datafusion_common::Column;
use datafusion_expr::{Expr, LogicalPlan, SortExpr};
use viewmill_change::{Code, Result};
use viewmill_plan::SortKey;

use super::expression::{expression, test};
use super::grouping::Keys;
use super::items::{self, Item};
use super::scope::{self, Scope};
use super::typed::{settled, whole_number};
use super::{Binder, Bound, Clause, aggregates, at, from, windows};
use crate::algebra::{self, Output};
use crate::ast::{self, OrderByKind};
use crate::refuse;

const RESULT: Clause = Clause {
    name: "the select list",
    takes_aggregates: true,
    takes_windows: true,
    takes_sets: true,
};
const HAVING: Clause = Clause { name: "HAVING", takes_windows: false, takes_sets: false, ..RESULT };
const QUALIFY: Clause = Clause { name: "QUALIFY", takes_sets: false, ..RESULT };

/// What follows a query's body.
#[derive(Clone, Copy, Default)]
pub(super) struct Ending<'a> {
    pub order: Option<&'a OrderByKind>,
    pub limit: Option<&'a ast::Expr>,
    pub offset: Option<&'a ast::Expr>,
}

/// The result's values, followed by those that are only sorted by, and how its rows are chosen.
struct Selection {
    values: Vec<Expr>,
    /// Each key's place among the values, with its direction.
    order: Vec<(usize, SortExpr)>,
    distinct: Distinct,
}

enum Distinct {
    No,
    All,
    /// The first row of those with the same values in these places.
    On(Vec<usize>),
}

pub(super) fn select(binder: &mut Binder, select: &ast::Select, ending: Ending) -> Result<Bound> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        distinct,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection,
        exclude,
        into,
        from,
        lateral_views,
        prewhere,
        selection,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        having,
        named_window,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        flavor: _,
    } = select;
    refuse(&[
        (select_modifiers.is_some(), "a SELECT modifier"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (value_table_mode.is_some(), "SELECT AS"),
    ])?;
    let source = from::from(binder, from)?;
    let (plan, items, selected) = binder.within(source.scope, RESULT, |binder| {
        let tests = clause_test(binder, selection.as_ref(), Clause::of_rows("WHERE"))?;
        let mut plan = algebra::filter(source.plan, tests);
        binder.level().named_windows = windows::named(named_window)?;
        let items = items::select_list(binder, projection)?;
        binder.level().aliases =
            items.iter().map(|item| (item.name.clone(), item.value.clone())).collect();
        let mut keys = Keys::new(binder, group_by, &items, plan.schema())?;
        let mut selected = Selection::new(binder, &items, distinct.as_ref(), ending.order)?;
        if keys.is_some() || !binder.level().aggregates.is_empty() {
            binder.level().shadowing = shadowing(binder, &items, keys.as_ref());
        }
        let mut having_tests = clause_test(binder, having.as_ref(), HAVING)?;
        let mut qualify_tests = clause_test(binder, qualify.as_ref(), QUALIFY)?;
        let level = binder.level();
        if having.is_some() || !level.aggregates.is_empty() || !level.groupings.is_empty() {
            keys.get_or_insert_with(|| Keys::none(plan.schema()));
        }
        if let Some(mut keys) = keys {
            let calls = level.windows.iter_mut().chain(&mut level.sets).map(|(call, _)| call);
            for expr in selected
                .values
                .iter_mut()
                .chain(&mut having_tests)
                .chain(&mut qualify_tests)
                .chain(calls)
            {
                *expr = keys.regrouped(std::mem::take(expr), &level.scope)?;
            }
            plan = keys.planned(binder, plan)?;
        }
        let level = binder.level();
        let is_later = |test: &Expr| {
            level
                .windows
                .iter()
                .chain(&level.sets)
                .any(|(_, column)| algebra::reads(test).contains(&column))
        };
        if having_tests.iter().any(is_later) {
            return Err(Code::Windowing
                .error("a window function or a set is not allowed in HAVING")
                .naming("having"));
        }
        plan = windows::planned(
            algebra::filter(plan, having_tests),
            std::mem::take(&mut level.windows),
        );
        let plan = with_sets(plan, std::mem::take(&mut level.sets));
        Ok((algebra::filter(plan, qualify_tests), items, selected))
    })?;
    finish(binder, plan, items, selected, ending)
}

/// `ORDER BY` and `LIMIT` after a body that is not one `SELECT`.
pub(super) fn ended(binder: &mut Binder, body: Bound, ending: Ending) -> Result<Bound> {
    if ending.order.is_none() && ending.limit.is_none() && ending.offset.is_none() {
        return Ok(body);
    }
    let named = body.names.iter().zip(body.values());
    let items = Vec::from_iter(named.map(|(name, value)| Item {
        name: name.clone(),
        value,
        untyped: None,
    }));
    let scope = Scope::of(&body.names, body.plan.schema()).with_guises(&body.guises);
    let selected = binder.within(scope, Clause::of_rows("this ORDER BY"), |binder| {
        Selection::new(binder, &items, None, ending.order)
    })?;
    let mut bound = finish(binder, body.plan, items, selected, ending)?;
    if ending.order.is_none() {
        bound.order = body.order;
    }
    Ok(bound)
}

fn clause_test(
    binder: &mut Binder,
    written: Option<&ast::Expr>,
    clause: Clause,
) -> Result<Vec<Expr>> {
    binder.in_clause(clause, |binder| {
        written.into_iter().map(|written| test(binder, written, clause.name)).collect()
    })
}

/// The result's names that an input has too, for a column that the groups do not have.
fn shadowing(binder: &mut Binder, items: &[Item], keys: Option<&Keys>) -> Vec<String> {
    let scope = &binder.level().scope;
    let is_lost = |item: &&Item| {
        scope::find(&scope.columns, &item.name).ok().flatten().is_some_and(|named| {
            let is_decided = scope.keys.iter().any(|table| {
                table.1.contains(&named.column)
                    && table.0.iter().all(|key| keys.is_some_and(|keys| keys.reads(key)))
            });
            !is_decided && !keys.is_some_and(|keys| keys.reads(&named.column))
        })
    };
    items.iter().filter(is_lost).map(|item| item.name.clone()).collect()
}

/// A row for each element of the arrays. Those that do not read each other run side by side.
fn with_sets(mut plan: LogicalPlan, mut sets: Vec<Output>) -> LogicalPlan {
    while !sets.is_empty() {
        let waiting = Vec::from_iter(sets.iter().map(|(_, column)| column.clone()));
        let is_ready = |(array, _): &mut Output| {
            algebra::reads(array).iter().all(|column| !waiting.contains(column))
        };
        let ready = Vec::from_iter(sets.extract_if(.., is_ready));
        let arrays = ready.iter().map(|(_, column)| column.clone()).collect();
        plan = algebra::unnest(algebra::extend(plan, ready), arrays);
    }
    plan
}

impl Selection {
    fn new(
        binder: &mut Binder,
        items: &[Item],
        distinct: Option<&ast::Distinct>,
        order: Option<&OrderByKind>,
    ) -> Result<Self> {
        let values = items.iter().map(|item| item.value.expr.clone()).collect();
        let mut selected = Self { values, order: Vec::new(), distinct: Distinct::No };
        match order {
            Some(OrderByKind::All(options)) => {
                selected.order.extend(
                    (0..items.len()).map(|at| (at, aggregates::directed(options, Expr::default()))),
                );
            }
            Some(OrderByKind::Expressions(keys)) => {
                for key in keys {
                    let place = selected.place(binder, &key.expr, items, "ORDER BY")?;
                    if place >= items.len() && distinct == Some(&ast::Distinct::Distinct) {
                        let message =
                            "with DISTINCT, each key of ORDER BY must be in the select list";
                        return Err(at(Code::BadColumnReference.error(message), key));
                    }
                    if selected.order.iter().all(|(other, _)| *other != place) {
                        selected.order.push((place, aggregates::direction(key, Expr::default())?));
                    }
                }
            }
            None => {}
        }
        selected.distinct = match distinct {
            None | Some(ast::Distinct::All) => Distinct::No,
            Some(ast::Distinct::Distinct) => Distinct::All,
            Some(ast::Distinct::On(keys)) => {
                let places =
                    keys.iter().map(|key| selected.place(binder, key, items, "DISTINCT ON"));
                let mut places = places.collect::<Result<Vec<_>>>()?;
                places.sort_unstable();
                places.dedup();
                if selected
                    .order
                    .iter()
                    .take(places.len())
                    .any(|(place, _)| !places.contains(place))
                {
                    let message = "ORDER BY must begin with the keys of DISTINCT ON";
                    return Err(at(Code::BadColumnReference.error(message), &keys[0]));
                }
                Distinct::On(places)
            }
        };
        Ok(selected)
    }

    /// Where the value of a key is, once it has been added if need be.
    fn place(
        &mut self,
        binder: &mut Binder,
        key: &ast::Expr,
        items: &[Item],
        clause: &str,
    ) -> Result<usize> {
        let value = match items::meant(key, items, clause)? {
            Some(at) => items[at].value.expr.clone(),
            None => expression(binder, key).and_then(|value| settled(binder, value))?.expr,
        };
        // Two calls of random() are two values, so a position means its own.
        if value.is_volatile()
            && let Some(at) = items::meant(key, items, clause)?
        {
            return Ok(at);
        }
        Ok(self.values.iter().position(|other| *other == value).unwrap_or_else(|| {
            self.values.push(value);
            self.values.len() - 1
        }))
    }
}

/// The steps from the select list on.
fn finish(
    binder: &mut Binder,
    input: LogicalPlan,
    items: Vec<Item>,
    selected: Selection,
    ending: Ending,
) -> Result<Bound> {
    let Selection { values, order, distinct } = selected;
    let mut outputs = Vec::<Output>::new();
    let mut taken = std::collections::HashSet::<Column>::new();
    for (at, value) in values.into_iter().enumerate() {
        let column = match value.try_as_col() {
            Some(column) if taken.insert(column.clone()) => column.clone(),
            _ => binder.names.column(items.get(at).map_or("key", |item| &item.name)),
        };
        outputs.push((value, column));
    }
    let columns = Vec::from_iter(outputs.iter().map(|(_, column)| column.clone()));
    let mut keys =
        Vec::from_iter(order.iter().map(|(at, key)| key.with_expr(columns[*at].clone().into())));
    // A call that has an effect is made only for the rows that pass the LIMIT, as in PostgreSQL.
    let has_late_values = matches!(distinct, Distinct::No)
        && (ending.limit.is_some() || ending.offset.is_some())
        && outputs.iter().any(|(value, _)| algebra::has_effect(value));
    let (mut plan, late_values) = if has_late_values {
        (with_sort_keys(input, &mut outputs, &order), Some(outputs))
    } else {
        (algebra::project(input, outputs), None)
    };
    match distinct {
        Distinct::No => {}
        Distinct::All => plan = algebra::distinct(plan),
        Distinct::On(places) => {
            let within = keys.split_off(places.len().min(keys.len()));
            let partition = places.iter().map(|&at| columns[at].clone().into()).collect();
            plan =
                algebra::numbered(plan, (partition, within), (0, 1), binder.names.column("number"));
        }
    }
    let skip = count(binder, ending.offset, "OFFSET")?;
    let fetch = count(binder, ending.limit, "LIMIT")?;
    plan = algebra::limit(algebra::sort(plan, keys), skip, fetch);
    if let Some(outputs) = late_values {
        plan = algebra::project(plan, outputs);
    }
    let shown = |(column, key): &(usize, SortExpr)| {
        (*column < items.len()).then_some(SortKey {
            column: *column,
            descending: !key.asc,
            nulls_first: key.nulls_first,
        })
    };
    Ok(Bound {
        plan: algebra::select(plan, columns[..items.len()].to_vec()),
        order: order.iter().map_while(shown).collect(),
        names: items.iter().map(|item| item.name.clone()).collect(),
        guises: items.iter().map(|item| item.value.guise).collect(),
        untyped: items.into_iter().map(|item| item.untyped).collect(),
    })
}

/// `input` with those of `outputs` that are sorted by. Each of those becomes a read of its column.
fn with_sort_keys(
    input: LogicalPlan,
    outputs: &mut [Output],
    order: &[(usize, SortExpr)],
) -> LogicalPlan {
    let mut computed = Vec::new();
    for (place, _) in order {
        let (value, column) = &mut outputs[*place];
        if value.try_as_col() != Some(&*column) {
            let key = std::mem::replace(value, Expr::Column(column.clone()));
            computed.push((key, column.clone()));
        }
    }
    algebra::extend(input, computed)
}

fn count(
    binder: &mut Binder,
    written: Option<&ast::Expr>,
    clause: &'static str,
) -> Result<Option<Expr>> {
    let Some(written) = written else { return Ok(None) };
    let count = binder.within(Scope::default(), Clause::of_rows(clause), |binder| {
        let count = expression(binder, written)?;
        let count = whole_number(binder, count, clause)?;
        let varies = algebra::has(&count, |part| algebra::subquery_of(part).is_some())
            || count.contains_outer();
        refuse(&[(varies, &format!("a subquery or a column in {clause}"))]).map(|()| count)
    });
    count.map(Some).map_err(|error| at(error, written))
}
