//! Writes a query on a metric view out as one on its tables. The view becomes a subquery with a row
//! for each fact, which has the fields in use and the columns that the measures take.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use viewmill_change::{Code, Column, Error, RelationId, Result};

use super::scope::{measure_name, rewrite};
use super::{Catalog, Hole, Item, MetricView, call_name, has, named};
use crate::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, SelectItem, TableFactor, VisitMut, VisitorMut,
};
use crate::name::folded;
use crate::template::{self, Marked};
use crate::{Definition, Path, Relation, Relations, walk};

/// What a query reads through metric views.
#[derive(Default)]
struct Locals {
    /// The metric view that is being written out may hide rows from the reader.
    is_opaque: bool,
    /// These are named by [`template::aliased`].
    tables: Vec<Definition>,
    views: Vec<RelationId>,
}

struct Expander<'a> {
    catalog: &'a dyn Catalog,
    locals: Locals,
    /// The CTEs in scope, and how many there were outside each query that is being visited.
    ctes: Vec<String>,
    outer_ctes: Vec<usize>,
    /// These come into scope once their own queries have been visited.
    coming_ctes: HashMap<*const ast::Query, String>,
}

/// Binds `query`, with the metric views that it reads written out.
pub(crate) fn bind(
    query: &ast::Query,
    catalog: &dyn Catalog,
    parameters: &[Option<DataType>],
) -> Result<Definition> {
    let mut query = query.clone();
    let Locals { tables, views, .. } = expand(&mut query, catalog)?;
    let definition = crate::bind::query(&query, catalog, &tables, parameters)?;
    let inner = tables.iter().flat_map(|table| &table.written_out);
    let written_out = inner.chain(&views).chain(&definition.written_out).copied().collect();
    Ok(Definition { written_out, ..definition })
}

fn expand(query: &mut ast::Query, catalog: &dyn Catalog) -> Result<Locals> {
    let mut expander = Expander {
        catalog,
        locals: Locals::default(),
        ctes: Vec::new(),
        outer_ctes: Vec::new(),
        coming_ctes: HashMap::new(),
    };
    query.visit(&mut expander).break_value().map_or(Ok(expander.locals), Err)
}

impl VisitorMut for Expander<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let (outer, own) = (self.ctes.len(), query.with.iter().flat_map(|with| &with.cte_tables));
        self.outer_ctes.push(outer);
        self.ctes.extend(own.clone().map(|cte| folded(&cte.alias.name)));
        if let ast::SetExpr::Select(select) = query.body.as_mut()
            && let Err(error) = self.select(select, &mut query.order_by)
        {
            return ControlFlow::Break(error);
        }
        if !query.with.as_ref().is_some_and(|with| with.recursive) {
            let queries = own.map(|cte| std::ptr::from_ref(cte.query.as_ref()));
            self.coming_ctes.extend(queries.zip(self.ctes.drain(outer..)));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.ctes.truncate(self.outer_ctes.pop().unwrap_or_default());
        self.ctes.extend(self.coming_ctes.remove(&std::ptr::from_ref(query)));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        let outcome = self.select(select, &mut None).and_then(|()| self.refuse_measures(select));
        outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

impl Expander<'_> {
    /// Fails if `select`, which is not on a metric view alone, calls `MEASURE`.
    fn refuse_measures(&self, select: &mut ast::Select) -> Result<()> {
        let mut is_called = false;
        rewrite(select, |part| {
            is_called |= call_name(part).as_deref() == Some("measure");
            Ok(is_called)
        })?;
        if !is_called {
            return Ok(());
        }
        for from in &select.from {
            for relation in from.joins.iter().map(|join| &join.relation).chain([&from.relation]) {
                if let TableFactor::Table { name, .. } = relation
                    && let Marked::No = template::marked(name)
                    && let path = Path::new(name)?
                    && !self.ctes.contains(&path.0[0])
                {
                    self.catalog.resolve(&path)?;
                }
            }
        }
        Err(Code::BadStatement
            .error("MEASURE() needs a metric view, alone, in FROM")
            .with_hint("name a subquery's or CTE's column without it"))
    }

    /// A metric view anywhere else is refused when its name is resolved.
    fn select(&mut self, select: &mut ast::Select, order: &mut Option<ast::OrderBy>) -> Result<()> {
        let [
            ast::TableWithJoins {
                relation: TableFactor::Table { name, alias, args, sample: None, .. },
                joins,
            },
        ] = &select.from[..]
        else {
            return Ok(());
        };
        let Marked::No = template::marked(name) else { return Ok(()) };
        let path = Path::new(name)?;
        let is_candidate =
            joins.is_empty() && !(path.0.len() == 1 && self.ctes.contains(&path.0[0]));
        let Some((id, view)) = is_candidate.then(|| self.catalog.metric_view(&path)).flatten()
        else {
            return Ok(());
        };
        crate::refuse(&[(
            alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()),
            "renaming a metric view's columns",
        )])?;
        let alias = alias.as_ref().map_or_else(
            || template::quoted(&path.0[path.0.len() - 1]),
            |alias| alias.name.clone(),
        );
        let arguments = view
            .arguments(args.as_ref().map_or(&[], |args| &args.args))
            .map_err(|error| error.at(format_args!("metric view \"{path}\"")))?;
        self.locals.views.push(id);
        let is_elsewhere = view.zone != self.catalog.zone();
        let view = if is_elsewhere { view.in_own_zone().into() } else { view };
        self.locals.is_opaque = self.catalog.is_opaque(id);
        Writer::new(&view, &mut self.locals, arguments, alias).select(&path, select, order)
    }
}

/// Resolves no name, and has a value for each function of the session.
pub(super) struct Nowhere;

impl Relations for Nowhere {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        Err(Code::UndefinedRelation.error(format!("relation \"{path}\" does not exist")))
    }

    fn session_value(&self, function: &str) -> Option<String> {
        (function == "current_schema").then(String::new)
    }
}

impl MetricView {
    /// Each parameter's value, as its type.
    fn arguments(&self, given: &[FunctionArg]) -> Result<Vec<Expr>> {
        let (names, mut values) = (
            Vec::from_iter(self.parameters.iter().map(|parameter| &parameter.name)),
            Vec::from_iter(self.parameters.iter().map(|parameter| parameter.default.clone())),
        );
        let mut taken = BTreeSet::new();
        for (position, arg) in given.iter().enumerate() {
            let (name, value) = match arg {
                FunctionArg::Unnamed(value) => (None, value),
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. } => {
                    (Some(folded(name)), arg)
                }
                FunctionArg::ExprNamed { arg, .. } => (Some(String::new()), arg),
            };
            let at = name.as_ref().map_or(Some(position), |name| Column::position(&names, name));
            if let Some(at) = at.filter(|at| !taken.insert(*at) && *at < names.len()) {
                return Err(
                    Code::BadStatement.error(format!("parameter {} is given twice", names[at]))
                );
            }
            match (at.and_then(|at| values.get_mut(at)), value) {
                (Some(slot), FunctionArgExpr::Expr(value))
                    if !has(value, |part| {
                        matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                    }) =>
                {
                    *slot = Some(value.clone())
                }
                (Some(_), _) => {
                    return Err(Code::BadStatement.error("a parameter takes a constant"));
                }
                (None, _) => {
                    return Err(Code::BadStatement.error(format!(
                        "it has no parameter {}",
                        name.unwrap_or((position + 1).to_string())
                    )));
                }
            }
        }
        let typed = |(value, parameter): (Option<Expr>, &super::Parameter)| {
            let missing = || {
                Code::BadStatement
                    .error(format!("parameter {} needs a value", parameter.name))
                    .with_hint(format!("write FROM name({} => value)", parameter.name))
            };
            Ok(template::cast(value.ok_or_else(missing)?, parameter.sql_type.clone()))
        };
        values.into_iter().zip(&self.parameters).map(typed).collect()
    }

    /// Plans a compiled expression by itself.
    pub(super) fn type_of(&self, expr: &Expr, is_measure: bool) -> Result<DataType> {
        let (mut locals, nulls) = (
            Locals::default(),
            self.parameters.iter().map(|parameter| {
                template::cast(template::expr("NULL", []), parameter.sql_type.clone())
            }),
        );
        let writer = Writer::new(self, &mut locals, nulls.collect(), template::quoted("view"));
        let mut query = template::select(
            vec![template::item(writer.over_tables(expr), "value")],
            vec![writer.tables(Hole::tables(expr))],
            None,
        );
        if let (true, ast::SetExpr::Select(select)) = (is_measure, query.body.as_mut()) {
            select.projection = vec![template::item(expr.clone(), "value")];
            writer.aggregate(select, &mut None, &[], &[])?;
        }
        let definition = crate::bind::query(&query, &Nowhere, &locals.tables, &[])?;
        Ok(definition.schema().field(0).data_type().clone())
    }
}

/// Writes out one use of a metric view.
pub(super) struct Writer<'a> {
    pub view: &'a MetricView,
    /// Where its tables start among the query's locals.
    pub first_local: usize,
    arguments: Vec<Expr>,
    /// What the query calls it.
    pub name: Ident,
    is_opaque: bool,
}

impl<'a> Writer<'a> {
    fn new(view: &'a MetricView, locals: &mut Locals, arguments: Vec<Expr>, name: Ident) -> Self {
        let first_local = locals.tables.len();
        locals.tables.extend(view.tables.iter().map(|table| table.definition.clone()));
        Self { view, first_local, arguments, name, is_opaque: locals.is_opaque }
    }

    /// `expr` with the arguments in place, and with what `column` gives for each table's column.
    pub fn filled(&self, expr: &Expr, column: impl Fn(usize, &str) -> Expr) -> Expr {
        let mut expr = expr.clone();
        let _ = walk::visit_expressions_mut(&mut expr, |part| {
            match Hole::of(part) {
                Some(Hole::Column(table, name)) => *part = column(table, &name),
                Some(Hole::Parameter(at)) => *part = self.arguments[at].clone(),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        expr
    }

    /// `expr` with the arguments in place, over the columns that [`Self::facts`] gives.
    pub fn over_facts(&self, expr: &Expr) -> Expr {
        self.filled(expr, |table, name| Hole::Column(table, name.into()).expr())
    }

    /// The fields that `node` may name.
    pub fn fields_in(&self, node: &impl ast::Visit) -> Vec<&'a Item> {
        let mut names = BTreeSet::new();
        let _ = walk::visit_expressions(node, |part| {
            match part {
                Expr::Identifier(name) => names.extend([folded(name)]),
                Expr::CompoundIdentifier(parts) => names.extend(parts.iter().map(folded)),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        self.view.fields.iter().filter(|field| names.contains(&field.name)).collect()
    }

    /// A row for each fact, with the `values` under their names and the columns among `holes`.
    pub fn facts(&self, values: &[(&Expr, &str)], holes: &BTreeSet<Hole>) -> ast::TableWithJoins {
        let columns = Vec::from_iter(
            holes.iter().filter(|hole| matches!(hole, Hole::Column(..))).map(Hole::expr),
        );
        let hidden = columns.iter().filter_map(|expr| {
            if let Expr::Identifier(name) = expr { Some((expr, name.value.as_str())) } else { None }
        });
        let values = Vec::from_iter(values.iter().copied().chain(hidden));
        let tables = values
            .iter()
            .map(|(expr, _)| *expr)
            .chain(&self.view.filter)
            .flat_map(Hole::tables)
            .collect();
        let mut items = Vec::from_iter(
            values.iter().map(|(expr, name)| template::item(self.over_tables(expr), name)),
        );
        items.extend(items.is_empty().then(|| template::item(template::expr("1", []), "\u{1}")));
        let filter = self.view.filter.as_ref().map(|filter| self.over_tables(filter));
        let mut facts = template::select(items, vec![self.tables(tables)], filter);
        if self.is_opaque {
            let inside = template::derived(facts, template::quoted(crate::algebra::BARRIER));
            facts = template::select(vec![template::star()], vec![template::alone(inside)], None);
        }
        template::alone(template::derived(facts, self.name.clone()))
    }

    /// Spells each field as the view does. A name among `aliases` is left, or with `prefers_aliases` taken first.
    fn respell(
        &self,
        node: &mut impl VisitMut,
        aliases: &[String],
        prefers_aliases: bool,
    ) -> Result<()> {
        rewrite(node, |part| {
            let (ident, is_bare) = match part {
                _ if measure_name(part)?.is_some() => return Ok(true),
                Expr::Identifier(name) => (name, true),
                Expr::CompoundIdentifier(parts) if folded(&parts[0]) == folded(&self.name) => {
                    (&mut parts[1], false)
                }
                Expr::CompoundIdentifier(parts) => (&mut parts[0], false),
                _ => return Ok(false),
            };
            let name = folded(ident);
            let (alias, field) = (
                Column::position(aliases, &name).filter(|_| is_bare).map(|at| &aliases[at]),
                named(&self.view.fields, &name).map(|field| &field.name),
            );
            match if prefers_aliases { alias.or(field) } else { field.or(alias) } {
                Some(found) => *ident = Ident { span: ident.span, ..template::quoted(found) },
                None if let Some(measure) = named(&self.view.measures, &name) => {
                    return Err(Code::BadStatement
                        .error(format!(
                            "\"{name}\" is a measure, which has a value only for a group"
                        ))
                        .with_hint(format!("write MEASURE(`{}`)", measure.name)));
                }
                None if is_bare && name != "current_schema" => {
                    return Err(Code::UndefinedColumn
                        .error(format!("the metric view has no field \"{name}\""))
                        .suggesting(&name, self.view.fields.iter().map(|field| &field.name)));
                }
                None => {}
            }
            Ok(true)
        })
    }

    /// Every field, and every column that a measure takes of a fact.
    fn unaggregated(&self, select: &mut ast::Select) {
        let view = self.view;
        let exprs = view
            .measures
            .iter()
            .map(|measure| &measure.expr)
            .chain(view.windowed.iter().map(|windowed| &windowed.expr));
        let ons = view.tables.iter().filter_map(|table| {
            if let Some((on, super::Matching::Many)) = &table.join { Some(on) } else { None }
        });
        let holes = BTreeSet::from_iter(exprs.chain(ons).flat_map(Hole::all).filter(|hole| {
            view.many(&hole.expr()).is_empty()
                && view.fields.iter().all(|field| field.expr != hole.expr())
        }));
        let column = |hole: &Hole| {
            if let Hole::Column(at, name) = hole {
                Some(template::item(
                    hole.expr(),
                    &format!(
                        "{}.{name}",
                        view.tables[*at].path.last().map_or("source", String::as_str)
                    ),
                ))
            } else {
                None
            }
        };
        select.projection = view
            .fields
            .iter()
            .map(|field| SelectItem::UnnamedExpr(Expr::Identifier(template::quoted(&field.name))))
            .chain(holes.iter().filter_map(column))
            .collect();
        select.from = vec![self.facts(
            &Vec::from_iter(view.fields.iter().map(|field| (&field.expr, field.name.as_str()))),
            &holes,
        )];
    }

    fn select(
        &self,
        path: &Path,
        select: &mut ast::Select,
        order: &mut Option<ast::OrderBy>,
    ) -> Result<()> {
        select.from.clear();
        if matches!(&select.projection[..], [SelectItem::UnnamedExpr(call)] if call_name(call).as_deref() == Some("unaggregated"))
        {
            self.unaggregated(select);
            return Ok(());
        }
        let mut aliases = Vec::new();
        for item in &mut select.projection {
            let name = match &*item {
                SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
                SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(folded(name)),
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                    parts.last().map(folded)
                }
                SelectItem::UnnamedExpr(expr) => measure_name(expr)?,
                _ => {
                    return Err(crate::unsupported("SELECT * from a metric view")
                        .with_hint("name the fields, and write each measure as MEASURE(name)"));
                }
            };
            if let (SelectItem::UnnamedExpr(expr), Some(name)) = (&mut *item, &name) {
                *item = template::item(template::take(expr), name);
            }
            aliases.extend(name);
        }
        self.respell(&mut select.projection, &[], false)
            .and_then(|()| self.respell(&mut select.selection, &[], false))?;
        self.respell(select, &aliases, false).and_then(|()| self.respell(order, &aliases, true))?;
        if has(&select.selection, |part| matches!(measure_name(part), Ok(Some(_))))
            && rewrite(&mut select.selection, |part| {
                measure_name(part)?.map_or(Ok(false), |_| Err(Error::missing_row()))
            })
            .is_err()
        {
            return Err(Code::BadStatement
                .error("MEASURE() cannot be in WHERE")
                .with_hint("test it in HAVING"));
        }
        let fields = [self.fields_in(select), self.fields_in(order)].concat();
        let fields = Vec::from_iter(
            self.view
                .fields
                .iter()
                .filter(|field| fields.iter().any(|other| other.name == field.name)),
        );
        let keys = super::sides::group_keys(select, self.view);
        if self.select_from_stored(path, select, order, &fields, &keys)? {
            return Ok(());
        }
        let mut written_out = |part: &mut Expr| {
            let Some(name) = measure_name(part)? else { return Ok(false) };
            if let Some(field) = named(&self.view.fields, &name) {
                return Err(Code::UndefinedColumn
                    .error(format!("\"{}\" is a field, not a measure", field.name))
                    .with_hint("write it without MEASURE()"));
            }
            let missing = || {
                Code::UndefinedColumn
                    .error(format!("the metric view has no measure \"{name}\""))
                    .suggesting(&name, self.view.measures.iter().map(|measure| &measure.name))
            };
            *part = Expr::Nested(Box::new(
                named(&self.view.measures, &name).ok_or_else(missing)?.expr.clone(),
            ));
            Ok(true)
        };
        rewrite(select, &mut written_out).and_then(|()| rewrite(order, &mut written_out))?;
        self.aggregate(select, order, &fields, &keys)
    }
}
