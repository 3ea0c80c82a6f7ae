//! `FROM` and its joins, in a query on `pg_catalog`.

use std::collections::HashMap;
use std::rc::Rc;

use viewmill_change::{Code, Result};
use viewmill_sql::ast::{self, BinaryOperator, Expr, JoinConstraint, JoinOperator, TableFactor};

use super::query::Scope;
use super::value::Value;
use super::{Interpreter, MAX_ROWS, folded, functions, last_name, too_big, unsupported};

pub(super) type Row = Rc<[Value]>;

#[derive(Clone, Default)]
pub(super) struct Relation {
    /// Each with its table's name.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<Row>,
    /// The names of its tables that have no rows, and NULL in any column that is asked for.
    pub open: Vec<String>,
}

/// A column's table, if that is given, and its name.
pub(super) fn reference(expr: &Expr) -> Option<(Option<String>, String)> {
    match expr {
        Expr::Identifier(name) => Some((None, folded(name))),
        Expr::CompoundIdentifier(parts) if let [.., table, name] = &parts[..] => {
            Some((Some(folded(table)), folded(name)))
        }
        _ => None,
    }
}

fn conjuncts(test: Option<&Expr>) -> Vec<&Expr> {
    match test {
        Some(Expr::BinaryOp { left, op: BinaryOperator::And, right }) => {
            [conjuncts(Some(left)), conjuncts(Some(right))].concat()
        }
        Some(Expr::Nested(inner)) => conjuncts(Some(inner)),
        other => other.into_iter().collect(),
    }
}

impl Relation {
    pub fn find(&self, (table, name): &(Option<String>, String)) -> Option<usize> {
        self.columns.iter().position(|column| {
            column.1 == *name && table.as_ref().is_none_or(|table| column.0 == *table)
        })
    }

    pub fn aliased(mut self, name: String, alias: Option<&ast::TableAlias>) -> Self {
        let table = alias.map_or(name, |alias| folded(&alias.name));
        self.columns
            .iter_mut()
            .map(|column| &mut column.0)
            .chain(&mut self.open)
            .for_each(|own| own.clone_from(&table));
        self.columns
            .iter_mut()
            .zip(alias.iter().flat_map(|alias| &alias.columns))
            .for_each(|(column, given)| column.1 = folded(&given.name));
        self
    }

    /// With no rows, and the columns of both.
    fn beside(&self, other: &Self) -> Self {
        Self {
            columns: [&self.columns[..], &other.columns].concat(),
            rows: Vec::new(),
            open: [&self.open[..], &other.open].concat(),
        }
    }
}

impl Interpreter<'_> {
    /// The rows of `FROM` that pass `WHERE`.
    pub fn rows(&self, select: &ast::Select, outer: &Scope) -> Result<Relation> {
        let (tests, mut items) = (conjuncts(select.selection.as_ref()), Vec::new());
        for item in &select.from {
            // A test of one table against a constant is tried first, which keeps a long list of tables small.
            let mut item = self.joined(item, outer)?;
            let is_local = |test: &Expr| matches!(test, Expr::BinaryOp { left, right, .. } if matches!(**right, Expr::Value(_)) && reference(left).is_some_and(|column| item.find(&column).is_some()));
            let local = Vec::from_iter(tests.iter().copied().filter(|test| is_local(test)));
            self.keep(&mut item, &local, outer)?;
            items.push(item);
        }
        let is_empty = items.iter().any(|item| item.rows.is_empty());
        let mut all = Relation {
            rows: if is_empty { Vec::new() } else { vec![Row::default()] },
            ..Relation::default()
        };
        for item in items {
            all = self.join(&all, &item, matching(&all, &item, &tests), None, false, outer)?;
        }
        self.keep(&mut all, &tests, outer).map(|()| all)
    }

    fn keep(&self, relation: &mut Relation, tests: &[&Expr], outer: &Scope) -> Result<()> {
        for test in tests {
            for row in std::mem::take(&mut relation.rows) {
                if self.holds(test, &outer.over(relation, &row))? {
                    relation.rows.push(row);
                }
            }
        }
        Ok(())
    }

    fn joined(&self, item: &ast::TableWithJoins, outer: &Scope) -> Result<Relation> {
        let mut left = self.factor(&item.relation, outer)?;
        for join in &item.joins {
            let (constraint, keeps_left) = match &join.join_operator {
                JoinOperator::Join(constraint)
                | JoinOperator::Inner(constraint)
                | JoinOperator::CrossJoin(constraint) => (constraint, false),
                JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => {
                    (constraint, true)
                }
                _ => return Err(unsupported(join)),
            };
            let right = self.factor(&join.relation, outer)?;
            let (pair, test) = match constraint {
                JoinConstraint::On(test) => {
                    (matching(&left, &right, &conjuncts(Some(test))), Some(test))
                }
                JoinConstraint::None => (None, None),
                JoinConstraint::Using(names) if let [name] = &names[..] => {
                    let column = (None, last_name(name));
                    (
                        Some(
                            left.find(&column)
                                .zip(right.find(&column))
                                .ok_or_else(|| unsupported(join))?,
                        ),
                        None,
                    )
                }
                _ => return Err(unsupported(join)),
            };
            left = self.join(&left, &right, pair, test, keeps_left, outer)?;
        }
        Ok(left)
    }

    /// `pair` is a column of each side that must be equal.
    fn join(
        &self,
        left: &Relation,
        right: &Relation,
        pair: Option<(usize, usize)>,
        test: Option<&Expr>,
        keeps_left: bool,
        outer: &Scope,
    ) -> Result<Relation> {
        let key = |value: &Value| {
            if let Value::Named(oid, _) = value { Value::Int(*oid) } else { value.clone() }
        };
        let (mut both, mut by_key) = (left.beside(right), HashMap::<_, Vec<&Row>>::new());
        right
            .rows
            .iter()
            .for_each(|row| by_key.entry(pair.map(|(_, at)| key(&row[at]))).or_default().push(row));
        by_key.remove(&Some(Value::Null));
        for row in &left.rows {
            let before = both.rows.len();
            for other in by_key.get(&pair.map(|(at, _)| key(&row[at]))).into_iter().flatten() {
                let joined: Row = row.iter().chain(other.iter()).cloned().collect();
                if test.map_or(Ok(true), |test| self.holds(test, &outer.over(&both, &joined)))? {
                    both.rows.push(joined);
                }
            }
            if keeps_left && both.rows.len() == before {
                both.rows.push(
                    row.iter().cloned().chain(right.columns.iter().map(|_| Value::Null)).collect(),
                );
            }
            if both.rows.len() > MAX_ROWS {
                return Err(too_big());
            }
        }
        Ok(both)
    }

    fn factor(&self, factor: &TableFactor, outer: &Scope) -> Result<Relation> {
        let set = |name: String, args: Vec<&Expr>, alias: &Option<ast::TableAlias>| {
            let args =
                args.into_iter().map(|arg| self.value(arg, outer)).collect::<Result<Vec<_>>>()?;
            let values = functions::set(&name, &args)?.ok_or_else(|| unsupported(factor))?;
            let column =
                (String::new(), alias.as_ref().map_or(name.clone(), |alias| folded(&alias.name)));
            Ok(Relation {
                columns: vec![column],
                rows: values.into_iter().map(|value| [value].into()).collect(),
                open: Vec::new(),
            }
            .aliased(name, alias.as_ref()))
        };
        match factor {
            TableFactor::Table {
                name, alias, args, with_ordinality: false, sample: None, ..
            } => match (
                outer.named(&last_name(name)).or_else(|| self.snapshot.get(&last_name(name))),
                args,
            ) {
                (Some(table), _) => Ok(table.aliased(last_name(name), alias.as_ref())),
                (None, Some(args)) => set(last_name(name), functions::arguments(&args.args), alias),
                (None, None) => Err(Code::UndefinedRelation.error(format!(
                    "relation \"{name}\" is not among the pg_catalog tables that Viewmill has"
                ))),
            },
            TableFactor::UNNEST {
                alias,
                array_exprs,
                with_offset: false,
                with_ordinality: false,
                ..
            } => set("unnest".into(), array_exprs.iter().collect(), alias),
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                Ok(self.query(subquery, outer)?.aliased(String::new(), alias.as_ref()))
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.joined(table_with_joins, outer)
            }
            _ => Err(unsupported(factor)),
        }
    }
}

/// A column of each side that one of `tests` says are equal.
fn matching(left: &Relation, right: &Relation, tests: &[&Expr]) -> Option<(usize, usize)> {
    tests.iter().find_map(|test| {
        let Expr::BinaryOp { left: a, op: BinaryOperator::Eq, right: b } = test else {
            return None;
        };
        let (a, b) = (reference(a)?, reference(b)?);
        left.find(&a).zip(right.find(&b)).or(left.find(&b).zip(right.find(&a)))
    })
}
