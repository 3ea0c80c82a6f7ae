//! `GROUP BY`: its keys and sets, and what an expression may read once the rows are grouped.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchemaRef};
use datafusion_expr::{Aggregate, Expr, LogicalPlan, lit};
use viewmill_change::{Code, Error, Result};
use viewmill_plan::{from_datafusion, to_datafusion};

use super::expression::expression;
use super::items::{self, Item};
use super::scope::{self, Scope};
use super::typed::settled;
use super::{Binder, Clause, at};
use crate::algebra::{self, Groups, Output};
use crate::ast::{self, GroupByExpr, GroupByWithModifier};
use crate::name::folded;
use crate::unsupported;

/// The most grouping sets that one `GROUP BY` may stand for, and the most keys that they may have.
const MAX_SETS: usize = 256;
const MAX_KEYS_IN_SETS: usize = 55;

/// Each set as places among the keys.
type Sets = Vec<Vec<usize>>;

/// The keys of a query that is grouped.
pub(super) struct Keys {
    keys: Vec<Output>,
    sets: Sets,
    /// The items of the select list that are keys by their position or name.
    named: Vec<usize>,
    /// The columns of the rows before they are grouped.
    input: DFSchemaRef,
}

fn too_many() -> Error {
    Code::Limit.error(format!(
        "a GROUP BY may have at most {MAX_SETS} sets, of {MAX_KEYS_IN_SETS} keys in all"
    ))
}

impl Keys {
    /// One group of all the rows.
    pub fn none(input: &DFSchemaRef) -> Self {
        Self { keys: Vec::new(), sets: vec![Vec::new()], named: Vec::new(), input: input.clone() }
    }

    /// Those of `clause`, unless the query has no `GROUP BY`.
    pub fn new(
        binder: &mut Binder,
        clause: &GroupByExpr,
        items: &[Item],
        input: &DFSchemaRef,
    ) -> Result<Option<Self>> {
        let mut keys = Self::none(input);
        let (written, modifiers) = match clause {
            GroupByExpr::Expressions(written, _) if written.is_empty() => return Ok(None),
            GroupByExpr::Expressions(written, modifiers) => (written, modifiers),
            GroupByExpr::All(modifiers) => {
                crate::refuse(&[(!modifiers.is_empty(), "GROUP BY ALL WITH")])?;
                for item in items {
                    if !is_computed_later(binder, &item.value.expr) {
                        let at = keys.add(binder, item.value.expr.clone());
                        keys.sets[0].push(at);
                    }
                }
                return Ok(Some(keys));
            }
        };
        let each = || written.iter().map(|key| vec![key.clone()]).collect();
        let whole = match &modifiers[..] {
            [] => None,
            [GroupByWithModifier::Rollup] => Some(ast::Expr::Rollup(each())),
            [GroupByWithModifier::Cube] => Some(ast::Expr::Cube(each())),
            [.., other] => return Err(unsupported(format!("GROUP BY ... {other}"))),
        };
        let written = whole.as_ref().map_or(&written[..], std::slice::from_ref);
        keys.sets = binder.in_clause(Clause::of_rows("GROUP BY"), |binder| {
            keys.product(binder, written, items)
        })?;
        let is_repeated = |at: &usize| {
            keys.named.iter().any(|other| other != at && items[*other].value == items[*at].value)
        };
        let is_unclear = keys.sets.len() > 1 && keys.named.iter().any(is_repeated);
        crate::refuse(&[(is_unclear, "one value under two names in the sets of a GROUP BY")])?;
        Ok(Some(keys))
    }

    fn add(&mut self, binder: &mut Binder, key: Expr) -> usize {
        self.keys.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
            let column = key
                .try_as_col()
                .cloned()
                .unwrap_or_else(|| binder.names.column(&algebra::display(&key)));
            self.keys.push((key, column));
            self.keys.len() - 1
        })
    }

    /// Each way to take one set from each of `elements`.
    fn product(
        &mut self,
        binder: &mut Binder,
        elements: &[ast::Expr],
        items: &[Item],
    ) -> Result<Sets> {
        let mut sets = vec![Vec::new()];
        for element in elements {
            let own = self.sets_of(binder, element, items).map_err(|error| at(error, element))?;
            if sets.len() * own.len() > MAX_SETS {
                return Err(too_many());
            }
            sets = sets
                .iter()
                .flat_map(|set| own.iter().map(move |more| [&set[..], more].concat()))
                .collect();
        }
        Ok(sets)
    }

    fn sets_of(
        &mut self,
        binder: &mut Binder,
        element: &ast::Expr,
        items: &[Item],
    ) -> Result<Sets> {
        let mut parts = |written: &[Vec<ast::Expr>]| -> Result<Vec<Sets>> {
            written.iter().map(|part| self.product(binder, part, items)).collect()
        };
        Ok(match element {
            ast::Expr::GroupingSets(written) => parts(written)?.concat(),
            ast::Expr::Rollup(written) => {
                let parts = parts(written)?.concat();
                (0..=parts.len()).rev().map(|count| parts[..count].concat()).collect()
            }
            ast::Expr::Cube(written) if written.len() > MAX_SETS.ilog2() as usize => {
                return Err(too_many());
            }
            ast::Expr::Cube(written) => {
                let parts = parts(written)?.concat();
                let set = |mask: usize| {
                    let chosen = parts.iter().enumerate().filter(|(at, _)| mask >> at & 1 == 0);
                    chosen.flat_map(|(_, part)| part.clone()).collect()
                };
                (0..1 << written.len()).map(set).collect()
            }
            ast::Expr::Tuple(keys) => self.product(binder, keys, items)?,
            // Inside GROUPING SETS, the parser takes these for calls.
            ast::Expr::Function(call)
                if let name @ ("rollup" | "cube") = super::calls::name_of(call).as_str() =>
            {
                let parts = super::calls::plain_arguments(call)?
                    .into_iter()
                    .map(|part| vec![part.clone()])
                    .collect();
                let element =
                    if name == "cube" { ast::Expr::Cube(parts) } else { ast::Expr::Rollup(parts) };
                self.sets_of(binder, &element, items)?
            }
            key => {
                let (key, item) = key_value(binder, key, items)?;
                self.named.extend(item);
                vec![vec![self.add(binder, key)]]
            }
        })
    }

    /// Whether a key reads `column`.
    pub fn reads(&self, column: &Column) -> bool {
        self.keys.iter().any(|(key, _)| algebra::reads(key).contains(&column))
    }

    /// `expr`, which was bound over the rows, as an expression over the groups.
    pub fn regrouped(&mut self, expr: Expr, scope: &Scope) -> Result<Expr> {
        let is_whole_literal = expr.as_literal().is_some();
        let each = |part: Expr| {
            let key = self.keys.iter().find(|(key, _)| *key == part);
            // A constant key is not the same constant inside another expression.
            if let Some((_, column)) =
                key.filter(|_| is_whole_literal || part.as_literal().is_none())
            {
                return Ok(Transformed::new(column.clone().into(), true, TreeNodeRecursion::Jump));
            }
            let mut read = Vec::from_iter(part.try_as_col().cloned());
            if let Some(plan) = algebra::subquery_of(&part) {
                algebra::visit_plan(plan, |inner| {
                    if let Expr::OuterReferenceColumn(_, column) = inner {
                        read.push(column.clone());
                    }
                });
            }
            for column in read {
                self.require(column, scope).map_err(to_datafusion)?;
            }
            Ok(Transformed::no(part))
        };
        Ok(expr.transform_down(each).map_err(from_datafusion)?.data)
    }

    /// Fails unless each group has one value of `column`. A primary key's other columns become keys.
    fn require(&mut self, column: Column, scope: &Scope) -> Result<()> {
        let place = |column: &Column| {
            self.keys.iter().position(|(key, _)| key.try_as_col() == Some(column))
        };
        if !self.input.has_column(&column) || place(&column).is_some() {
            return Ok(());
        }
        let is_in_every_set = |key: &Column| {
            place(key).is_some_and(|at| self.sets.iter().all(|set| set.contains(&at)))
        };
        if scope
            .keys
            .iter()
            .any(|table| table.1.contains(&column) && table.0.iter().all(is_in_every_set))
        {
            for set in &mut self.sets {
                set.push(self.keys.len());
            }
            self.keys.push(algebra::kept(column));
            return Ok(());
        }
        let named = scope.columns.iter().find(|named| named.column == column);
        let name = named.map_or(algebra::shown_name(&column.name), |named| &named.name);
        let error = Code::Grouping
            .error(format!("column \"{name}\" must be in GROUP BY, or inside an aggregate"));
        let start = column.spans().first().map(|span| span.start);
        Err(start.into_iter().fold(error, |error, start| error.near(start.line, start.column)))
    }

    /// The groups of `input`, with the aggregates and the calls of `GROUPING` that the query has noted.
    pub fn planned(self, binder: &mut Binder, input: LogicalPlan) -> Result<LogicalPlan> {
        let calls = std::mem::take(&mut binder.level().aggregates);
        let groupings = std::mem::take(&mut binder.level().groupings);
        let Self { keys, mut sets, .. } = self;
        // The keys are put in the order in which the sets first have them.
        let mut order = Vec::new();
        for at in sets.iter_mut().flatten() {
            *at = order.iter().position(|other| other == at).unwrap_or_else(|| {
                order.push(*at);
                order.len() - 1
            });
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        let keys = Vec::from_iter(order.into_iter().map(|at| keys[at].clone()));
        let count = sets.len();
        let has_sets = count > 1 && !keys.is_empty();
        if has_sets && keys.len() > MAX_KEYS_IN_SETS {
            return Err(too_many());
        }
        let mut numbers = Vec::new();
        let mut grouped =
            Groups { keys: keys.clone(), sets: has_sets.then_some(sets), calls }.over(input);
        let id = Column::from_name(Aggregate::INTERNAL_GROUPING_ID);
        for (given, column) in groupings {
            let bit = |value: &Expr| {
                keys.iter().rev().position(|(key, _)| key == value).map(|bit| lit(bit as i64))
            };
            let bits = given.iter().map(bit).collect::<Option<Vec<_>>>();
            let bits = bits.ok_or_else(|| {
                Code::Grouping.error("GROUPING takes only keys of the GROUP BY").naming("grouping")
            })?;
            let own = Expr::Column(id.clone());
            let own = if has_sets {
                algebra::cast(
                    own.clone(),
                    &algebra::type_of(&own, grouped.schema()),
                    &DataType::Int64,
                )
            } else {
                lit(0i64)
            };
            let number = algebra::call("__grouping", [vec![own], bits].concat(), DataType::Int64);
            numbers.push((algebra::cast(number, &DataType::Int64, &DataType::Int32), column));
        }
        if has_sets {
            let mut outputs = algebra::carried(grouped.schema());
            outputs.remove(keys.len());
            return Ok(algebra::project(grouped, [outputs, numbers].concat()));
        } else if count > 1 {
            grouped = super::set_operations::repeated(binder, grouped, lit(count as i64));
        }
        Ok(algebra::extend(grouped, numbers))
    }
}

/// Whether `value` reads an aggregate, a window function or a set, which come after the grouping.
fn is_computed_later(binder: &mut Binder, value: &Expr) -> bool {
    let level = binder.level();
    let calls =
        level.aggregates.iter().chain(&level.windows).chain(&level.sets).map(|(_, column)| column);
    let later = Vec::from_iter(calls.chain(level.groupings.iter().map(|(_, column)| column)));
    algebra::reads(value).iter().any(|column| later.contains(column))
}

/// A key: a position in the select list, an input's column, a result's name, or an expression.
fn key_value(
    binder: &mut Binder,
    written: &ast::Expr,
    items: &[Item],
) -> Result<(Expr, Option<usize>)> {
    let is_input = match items::unbracketed(written) {
        ast::Expr::Identifier(word) => {
            scope::find(&binder.level().scope.columns, &folded(word))?.is_some()
        }
        _ => false,
    };
    let item = if is_input { None } else { items::meant(written, items, "GROUP BY")? };
    let value = match item {
        Some(at) => binder.copy(&items[at].value)?,
        None => expression(binder, written)?,
    };
    if is_computed_later(binder, &value.expr) {
        let is_set = binder
            .level()
            .sets
            .iter()
            .any(|(_, column)| algebra::reads(&value.expr).contains(&column));
        return Err(match is_set {
            true => unsupported("a set-returning function in GROUP BY").with_hint("put it in FROM"),
            false => {
                Code::Grouping.error("an aggregate or a window function is not allowed in GROUP BY")
            }
        });
    }
    Ok((settled(binder, value)?.expr, item))
}
