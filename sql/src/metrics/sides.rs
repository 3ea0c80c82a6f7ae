//! The aggregates that do not run over a group's own facts: those with a window, and those of a
//! one_to_many join. Each is worked out for every group in a subquery, which is joined on the keys.

use std::collections::BTreeSet;

use viewmill_change::Result;

use super::expand::Writer;
use super::joins::{all_of, conjuncts, join};
use super::scope::rewrite;
use super::{Hole, Item, MetricView, Window, call_name, is_aggregate, named};
use crate::ast::{self, Expr, GroupByExpr, JoinOperator, SelectItem};
use crate::name::folded;
use crate::template;

const VALUE: &str = "\u{1}value";

/// What the query groups by, in a fixed order.
pub(super) fn group_keys(select: &ast::Select, view: &MetricView) -> Vec<Expr> {
    let items = Vec::from_iter(select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((expr, Some(folded(alias)))),
        SelectItem::UnnamedExpr(expr) => Some((expr, None)),
        _ => None,
    }));
    let meant = |key: &Expr| {
        let item = match key {
            Expr::Identifier(name) if named(&view.fields, &name.value).is_none() => {
                items.iter().find(|(_, alias)| *alias == Some(folded(name)))
            }
            Expr::Value(number) => number
                .to_string()
                .parse::<usize>()
                .ok()
                .and_then(|number| items.get(number.checked_sub(1)?)),
            _ => None,
        };
        item.map_or(key, |(expr, _)| expr).clone()
    };
    let mut keys = match &select.group_by {
        GroupByExpr::All(_) => Vec::from_iter(
            items
                .iter()
                .filter(|(expr, _)| !super::has(*expr, is_aggregate))
                .map(|(expr, _)| (*expr).clone()),
        ),
        GroupByExpr::Expressions(keys, _) => keys.iter().flat_map(bare).map(meant).collect(),
    };
    keys.sort_by_cached_key(Expr::to_string);
    keys.dedup();
    keys
}

/// A key without its parentheses, or each key of a list in them.
fn bare(key: &Expr) -> Vec<&Expr> {
    match key {
        Expr::Nested(inner) => bare(inner),
        Expr::Tuple(parts) => parts.iter().flat_map(bare).collect(),
        other => vec![other],
    }
}

fn name(letter: char, at: usize) -> String {
    format!("\u{1}{letter}#{at}")
}

fn column(table: &str, column: &str) -> Expr {
    template::column(&template::quoted(table), column)
}

fn same(a: Expr, b: Expr) -> Expr {
    template::expr("$1 IS NOT DISTINCT FROM $2", [a, b])
}

/// `SELECT keys, values FROM from WHERE filter GROUP BY keys`.
fn grouped(
    keys: impl IntoIterator<Item = Expr>,
    letter: char,
    values: Vec<SelectItem>,
    from: ast::TableWithJoins,
    filter: Option<Expr>,
) -> Box<ast::Query> {
    let mut items = Vec::from_iter(
        keys.into_iter().enumerate().map(|(at, key)| template::item(key, &name(letter, at))),
    );
    let places = (1..=items.len()).map(|place| template::expr(&place.to_string(), [])).collect();
    items.extend(values);
    let mut query = template::select(items, vec![from], filter);
    if let ast::SetExpr::Select(select) = query.body.as_mut() {
        select.group_by = GroupByExpr::Expressions(places, Vec::new());
    }
    query
}

impl Writer<'_> {
    /// Gives `select`, whose measures are written out, its `FROM`.
    pub fn aggregate(
        &self,
        select: &mut ast::Select,
        order: &mut Option<ast::OrderBy>,
        fields: &[&Item],
        keys: &[Expr],
    ) -> Result<()> {
        let (mut sides, filter) = (Vec::<Expr>::new(), select.selection.clone());
        let mut set_aside = |part: &mut Expr| {
            if matches!(Hole::of(part), Some(Hole::Windowed(_)))
                || is_aggregate(part) && !self.view.many(part).is_empty()
            {
                let at = sides.iter().position(|other| other == part).unwrap_or(sides.len());
                sides.extend((at == sides.len()).then(|| part.clone()));
                let counts = call_name(part).is_some_and(|name| name.starts_with("count"));
                *part = template::expr(
                    if counts { "coalesce(min($1), 0)" } else { "min($1)" },
                    [column(&name('s', at), VALUE)],
                );
                return Ok(true);
            } else if let Some(Hole::Parameter(_)) = Hole::of(part) {
                *part = self.over_facts(part);
            }
            Ok(false)
        };
        select.from.clear();
        rewrite(select, &mut set_aside).and_then(|()| rewrite(order, &mut set_aside))?;
        let has_sets = matches!(&select.group_by, GroupByExpr::Expressions(_, modifiers) if !modifiers.is_empty())
            || keys
                .iter()
                .any(|key| matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_)));
        crate::refuse(&[(
            has_sets && !sides.is_empty(),
            "a window or one_to_many measure with grouping sets",
        )])?;
        let mut from = self.facts(
            &Vec::from_iter(fields.iter().map(|field| (&field.expr, field.name.as_str()))),
            &(&Hole::all(select) | &Hole::all(order)),
        );
        for (at, side) in sides.iter().enumerate() {
            let values = match Hole::of(side) {
                Some(Hole::Windowed(windowed)) => self.framed(
                    &self.view.windowed[windowed].expr,
                    &self.view.windowed[windowed].windows,
                    keys,
                    &filter,
                )?,
                _ => grouped(
                    keys.to_vec(),
                    'k',
                    vec![template::item(self.over_facts(side), VALUE)],
                    self.rows_for(keys, &filter, &[], Hole::all(side)),
                    filter.clone(),
                ),
            };
            let on =
                all_of(keys.iter().enumerate().map(|(key, expr)| {
                    same(expr.clone(), column(&name('s', at), &name('k', key)))
                }));
            from.joins.push(join(
                template::derived(values, template::quoted(&name('s', at))),
                JoinOperator::Left,
                on,
            ));
        }
        select.from = vec![from];
        Ok(())
    }

    /// The facts, with what `keys` and `filter` name, each window's order, and the columns among `holes`.
    fn rows_for(
        &self,
        keys: &[Expr],
        filter: &Option<Expr>,
        windows: &[Window],
        holes: BTreeSet<Hole>,
    ) -> ast::TableWithJoins {
        let (fields, orders) = (
            self.fields_in(&Vec::from_iter(keys.iter().chain(filter).cloned())),
            Vec::from_iter((0..windows.len()).map(|at| name('o', at))),
        );
        let orders =
            windows.iter().zip(&orders).map(|(window, name)| (&window.order.expr, name.as_str()));
        self.facts(
            &Vec::from_iter(
                fields.iter().map(|field| (&field.expr, field.name.as_str())).chain(orders),
            ),
            &holes,
        )
    }

    /// For each group, `expr` over the facts in the frames around its anchors. An anchor is first
    /// joined to the distinct order values, so that no range is tested against every fact.
    fn framed(
        &self,
        expr: &Expr,
        windows: &[Window],
        keys: &[Expr],
        filter: &Option<Expr>,
    ) -> Result<Box<ast::Query>> {
        let time =
            BTreeSet::from_iter(windows.iter().flat_map(|window| Hole::all(&window.order.expr)));
        let is_timeless = |node: &Expr| {
            self.fields_in(node).iter().all(|field| Hole::all(&field.expr).is_disjoint(&time))
        };
        // Time is left open for the frames and all else is cut, which one test cannot do by halves.
        for part in keys.iter().chain(filter.iter().flat_map(conjuncts)) {
            let (others, timed): (Vec<_>, Vec<_>) = self
                .fields_in(part)
                .into_iter()
                .partition(|field| Hole::all(&field.expr).is_disjoint(&time));
            if let ([other, ..], [timed, ..]) = (&others[..], &timed[..]) {
                let what = format!(
                    "with a window measure, one key or test that names both {} and {}",
                    timed.name, other.name
                );
                return Err(crate::unsupported(what)
                    .with_hint("give each its own key, or its own test joined by AND"));
            }
        }
        let (orders, table) = (
            || (0..windows.len()).map(|at| Expr::Identifier(template::quoted(&name('o', at)))),
            |query, alias| template::derived(query, template::quoted(alias)),
        );
        let anchor = |(at, (window, order)): (usize, (&Window, Expr))| {
            template::item(
                template::expr(if window.takes_last { "max($1)" } else { "min($1)" }, [order]),
                &name('a', at),
            )
        };
        let anchors = grouped(
            keys.to_vec(),
            'k',
            windows.iter().zip(orders()).enumerate().map(anchor).collect(),
            self.rows_for(keys, filter, windows, BTreeSet::new()),
            filter.clone(),
        );
        let times = grouped(
            orders(),
            't',
            Vec::new(),
            self.rows_for(&[], &None, windows, BTreeSet::new()),
            None,
        );
        let in_frame = windows.iter().enumerate().flat_map(|(at, window)| {
            let anchor = column("anchors", &name('a', at));
            let anchor = window.offset.as_ref().map_or(anchor.clone(), |offset| {
                template::expr(&format!("$1 + {offset}"), [anchor])
            });
            window.tests.iter().map(move |test| {
                template::expr(test, [column("times", &name('t', at)), anchor.clone()])
            })
        });
        let (parts, cut) = (
            Vec::from_iter(keys.iter().enumerate().filter(|(_, key)| is_timeless(key))),
            all_of(filter.iter().flat_map(conjuncts).filter(|test| is_timeless(test)).cloned()),
        );
        let rows = self.rows_for(
            &Vec::from_iter(parts.iter().map(|(_, key)| (*key).clone())),
            &cut,
            windows,
            Hole::all(expr),
        );
        let items = [template::star()]
            .into_iter()
            .chain(parts.iter().map(|(at, key)| template::item((*key).clone(), &name('q', *at))))
            .collect();
        let pairs = (0..windows.len())
            .map(|at| same(column("times", &name('t', at)), column("facts", &name('o', at))));
        let pairs = pairs.chain(parts.iter().map(|(at, _)| {
            same(column("anchors", &name('k', *at)), column("facts", &name('q', *at)))
        }));
        let joins = vec![
            join(table(times, "times"), JoinOperator::Inner, all_of(in_frame)),
            join(
                table(template::select(items, vec![rows], cut), "facts"),
                JoinOperator::Inner,
                all_of(pairs),
            ),
        ];
        let from = ast::TableWithJoins { relation: table(anchors, "anchors"), joins };
        let mut query = grouped(
            (0..keys.len()).map(|at| column("anchors", &name('k', at))),
            'k',
            vec![template::item(self.over_facts(expr), VALUE)],
            from,
            None,
        );
        if let ast::SetExpr::Select(select) = query.body.as_mut() {
            // An empty frame has no value, even where there are no keys.
            select.having = Some(template::expr("count(*) > 0", []));
        }
        Ok(query)
    }
}
