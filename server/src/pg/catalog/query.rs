//! `SELECT`, grouping, order and `UNION`, in a query on `pg_catalog`.

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use viewmill_change::{Code, Result};
use viewmill_sql::ast::{self, Expr, OrderByExpr, SelectItem, SetExpr, Visit};

use super::from::{Relation, Row, reference};
use super::value::Value;
use super::{Interpreter, folded, functions, last_name, unsupported};

type Numbering = OnceCell<(Expr, Vec<i64>)>;

/// What an expression can see.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    outer: Option<&'a Scope<'a>>,
    pub row: Option<(&'a Relation, &'a [Value])>,
    /// The rows that an aggregate runs over.
    pub group: Option<&'a [Row]>,
    /// Which element a function that returns a set gives, and the most that any has had.
    pub element: Option<(usize, &'a Cell<Option<usize>>)>,
    /// The row's place in its relation, and each row's number in the one window that a query may have.
    pub window: Option<(usize, &'a Numbering)>,
    cte: Option<(&'a str, &'a Relation)>,
}

impl<'a> Scope<'a> {
    pub fn over(&'a self, relation: &'a Relation, row: &'a [Value]) -> Self {
        Self { outer: Some(self), row: Some((relation, row)), ..Self::default() }
    }

    fn chain(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    pub fn named(&self, name: &str) -> Option<Relation> {
        self.chain()
            .filter_map(|scope| scope.cte)
            .find(|(own, _)| *own == name)
            .map(|(_, relation)| relation.clone())
    }

    pub fn column(&self, column: &(Option<String>, String)) -> Result<Value> {
        let mut rows = self.chain().filter_map(|scope| scope.row);
        let found = rows.find_map(|(relation, row)| match relation.find(column) {
            Some(at) => Some(row.get(at).cloned().unwrap_or(Value::Null)),
            None => relation
                .open
                .iter()
                .any(|open| column.0.as_ref().is_none_or(|table| table == open))
                .then_some(Value::Null),
        });
        found.ok_or_else(|| {
            Code::UndefinedColumn.error(format!(
                "column \"{}\" is not among those that Viewmill's pg_catalog has",
                column.1
            ))
        })
    }
}

/// Finds an aggregate that is not in a subquery.
struct Aggregates(usize);

impl ast::Visitor for Aggregates {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.0 += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call)
                if self.0 == 0
                    && functions::AGGREGATES.contains(&last_name(&call.name).as_str()) =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

fn title(expr: &Expr) -> String {
    match expr {
        Expr::Function(call) => last_name(&call.name),
        Expr::Cast { expr, .. } | Expr::Nested(expr) => title(expr),
        other => reference(other).map_or("?column?".into(), |(_, name)| name),
    }
}

/// Sorts `items` by their values of the `keys`.
pub(super) fn sorted<T>(mut items: Vec<(Vec<Value>, T)>, keys: &[OrderByExpr]) -> Vec<T> {
    items.sort_by(|(a, _), (b, _)| {
        let order = |((a, b), key): ((&Value, &Value), &OrderByExpr)| {
            let descends = key.options.asc == Some(false);
            let has_null = *a == Value::Null || *b == Value::Null;
            if if has_null { key.options.nulls_first.unwrap_or(descends) } else { descends } {
                b.cmp(a)
            } else {
                a.cmp(b)
            }
        };
        a.iter()
            .zip(b)
            .zip(keys)
            .map(order)
            .find(|order| order.is_ne())
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    items.into_iter().map(|(_, item)| item).collect()
}

fn distinct(rows: &mut Vec<Row>) {
    let mut seen = HashSet::new();
    rows.retain(|row| seen.insert(row.clone()));
}

impl Interpreter<'_> {
    pub fn query(&self, query: &ast::Query, outer: &Scope) -> Result<Relation> {
        self.after_ctes(query, query.with.as_ref().map_or(&[], |with| &with.cte_tables), outer)
    }

    fn after_ctes(&self, query: &ast::Query, ctes: &[ast::Cte], outer: &Scope) -> Result<Relation> {
        if let [cte, rest @ ..] = ctes {
            let (name, rows) = (
                folded(&cte.alias.name),
                self.query(&cte.query, outer)?.aliased(String::new(), Some(&cte.alias)),
            );
            return self.after_ctes(
                query,
                rest,
                &Scope { outer: Some(outer), cte: Some((&name, &rows)), ..Scope::default() },
            );
        }
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(ast::OrderByKind::Expressions(keys)) => &keys[..],
            None if query.fetch.is_none() => &[],
            _ => return Err(unsupported("this ORDER BY or FETCH")),
        };
        let mut result = self.body(&query.body, order, outer)?;
        match &query.limit_clause {
            Some(ast::LimitClause::LimitOffset { limit, offset, .. }) => {
                let count = |expr: Option<&Expr>| {
                    Ok::<_, viewmill_change::Error>(
                        expr.map_or(Ok(None), |expr| self.value(expr, outer)?.int())?
                            .map(|count| count.max(0) as usize),
                    )
                };
                let (skip, take) =
                    (count(offset.as_ref().map(|offset| &offset.value))?, count(limit.as_ref())?);
                result.rows = result
                    .rows
                    .into_iter()
                    .skip(skip.unwrap_or(0))
                    .take(take.unwrap_or(usize::MAX))
                    .collect();
            }
            Some(other) => return Err(unsupported(other)),
            None => {}
        }
        Ok(result)
    }

    /// A row's sort keys. A number or a bare name is one of the result's own columns.
    fn sort_keys(
        &self,
        order: &[OrderByExpr],
        result: &Relation,
        row: &[Value],
        scope: &Scope,
    ) -> Result<Vec<Value>> {
        let key = |key: &OrderByExpr| match (
            &key.expr,
            reference(&key.expr).and_then(|column| result.find(&column)),
        ) {
            (_, Some(at)) => Ok(row[at].clone()),
            (Expr::Value(number), _) => row
                .get(number.to_string().parse().unwrap_or(0usize).wrapping_sub(1))
                .cloned()
                .ok_or_else(|| unsupported(key)),
            (expr, _) => self.value(expr, scope),
        };
        order.iter().map(key).collect()
    }

    fn body(&self, body: &SetExpr, order: &[OrderByExpr], outer: &Scope) -> Result<Relation> {
        let mut result = match body {
            SetExpr::Select(select) => return self.select(select, order, outer),
            SetExpr::Query(query) => self.query(query, outer)?,
            SetExpr::SetOperation { op: ast::SetOperator::Union, set_quantifier, left, right } => {
                let (mut left, right) =
                    (self.body(left, &[], outer)?, self.body(right, &[], outer)?);
                if left.columns.len() != right.columns.len() {
                    return Err(Code::Syntax.error("the sides of a UNION differ in width"));
                }
                left.rows.extend(right.rows);
                if *set_quantifier != ast::SetQuantifier::All {
                    distinct(&mut left.rows);
                }
                left
            }
            other => return Err(unsupported(other)),
        };
        let keyed = |row: &Row| {
            Ok((self.sort_keys(order, &result, row, &outer.over(&result, row))?, row.clone()))
        };
        result.rows = sorted(result.rows.iter().map(keyed).collect::<Result<_>>()?, order);
        Ok(result)
    }

    /// The rows of each group, or None if the query has no groups.
    fn groups(
        &self,
        select: &ast::Select,
        input: &Relation,
        outer: &Scope,
    ) -> Result<Option<Vec<Vec<Row>>>> {
        let keys = match &select.group_by {
            ast::GroupByExpr::Expressions(keys, modifiers)
                if modifiers.is_empty()
                    && !keys.iter().any(|key| matches!(key, Expr::Value(_))) =>
            {
                keys
            }
            other => return Err(unsupported(other)),
        };
        if keys.is_empty() {
            return Ok(select
                .projection
                .visit(&mut Aggregates(0))
                .is_break()
                .then(|| vec![input.rows.clone()]));
        }
        let mut groups = BTreeMap::<Vec<Value>, Vec<Row>>::new();
        for row in &input.rows {
            let key = keys
                .iter()
                .map(|key| self.value(key, &outer.over(input, row)))
                .collect::<Result<_>>()?;
            groups.entry(key).or_default().push(row.clone());
        }
        Ok(Some(groups.into_values().collect()))
    }

    fn select(
        &self,
        select: &ast::Select,
        order: &[OrderByExpr],
        outer: &Scope,
    ) -> Result<Relation> {
        if matches!(select.distinct, Some(ast::Distinct::On(_)))
            || select.qualify.is_some()
            || select.into.is_some()
        {
            return Err(unsupported("DISTINCT ON, QUALIFY or INTO"));
        }
        let (input, mut result, mut items) =
            (self.rows(select, outer)?, Relation::default(), Vec::new());
        for item in &select.projection {
            let all = |table: Option<String>| {
                input
                    .columns
                    .iter()
                    .enumerate()
                    .filter(move |(_, column)| {
                        table.as_ref().is_none_or(|table| column.0 == *table)
                    })
                    .map(|(at, column)| (column.1.clone(), Err(at)))
                    .collect()
            };
            let named: Vec<(String, Result<&Expr, usize>)> = match item {
                SelectItem::UnnamedExpr(expr) => vec![(title(expr), Ok(expr))],
                SelectItem::ExprWithAlias { expr, alias } => vec![(folded(alias), Ok(expr))],
                SelectItem::Wildcard(options) if options.to_string().is_empty() => all(None),
                SelectItem::QualifiedWildcard(
                    ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                    _,
                ) => all(Some(last_name(table))),
                other => return Err(unsupported(other)),
            };
            for (name, item) in named {
                result.columns.push((String::new(), name));
                items.push(item);
            }
        }
        let (groups, numbers, mut rows) =
            (self.groups(select, &input, outer)?, OnceCell::new(), Vec::new());
        for index in 0..groups.as_ref().map_or(input.rows.len(), Vec::len) {
            let group = groups.as_ref().map(|groups| &groups[index][..]);
            let row =
                group.map_or(input.rows.get(index), <[Row]>::first).map_or(&[][..], |row| row);
            let (scope, elements) = (
                Scope {
                    group,
                    window: group.is_none().then_some((index, &numbers)),
                    ..outer.over(&input, row)
                },
                Cell::new(None),
            );
            if !select.having.as_ref().map_or(Ok(true), |test| self.holds(test, &scope))? {
                continue;
            }
            for element in 0.. {
                let scope = Scope { element: Some((element, &elements)), ..scope };
                let value = |item: &Result<&Expr, usize>| {
                    item.map_or_else(
                        |at| Ok(row.get(at).cloned().unwrap_or(Value::Null)),
                        |expr| self.value(expr, &scope),
                    )
                };
                let values: Row = items.iter().map(value).collect::<Result<_>>()?;
                if element < elements.get().unwrap_or(1) {
                    rows.push((self.sort_keys(order, &result, &values, &scope)?, values));
                }
                if element + 1 >= elements.get().unwrap_or(1) {
                    break;
                }
            }
        }
        result.rows = sorted(rows, order);
        if select.distinct == Some(ast::Distinct::Distinct) {
            distinct(&mut result.rows);
        }
        Ok(result)
    }
}
