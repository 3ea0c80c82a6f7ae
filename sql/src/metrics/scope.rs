//! What the names in a metric view's expressions stand for.

use std::ops::ControlFlow;
use std::sync::Arc;

use viewmill_change::{Code, Column, Error, Result};

use super::{Hole, MetricView, call_name, has, named};
use crate::ast::{
    self, AccessExpr, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, VisitMut,
    VisitorMut,
};
use crate::name::folded;
use crate::template;
use crate::unsupported;

/// The most parts of an expression, once the fields and measures in it are written out.
const MAX_NODES: usize = 10_000;

/// A metric view while it is compiled.
#[derive(Default)]
pub(super) struct Scope {
    pub view: MetricView,
    /// The metric view that is the source. Its tables are the first, and only its fields show them.
    pub parent: Option<Arc<MetricView>>,
    /// The names of all its measures, defined yet or not.
    pub measure_names: Vec<String>,
}

/// The name in `MEASURE(name)`, if `expr` is such a call.
pub(super) fn measure_name(expr: &Expr) -> Result<Option<String>> {
    let Expr::Function(call) = expr else { return Ok(None) };
    if call_name(expr).as_deref() != Some("measure") {
        return Ok(None);
    } else if call.over.is_some() || call.filter.is_some() {
        return Err(unsupported("MEASURE() with OVER or FILTER").with_hint(
            "give a measure its own window or FILTER, or apply OVER in an outer query",
        ));
    }
    match &call.args {
        FunctionArguments::List(list)
            if list.clauses.is_empty() && list.duplicate_treatment.is_none() =>
        {
            match &list.args[..] {
                [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name)))] => {
                    return Ok(Some(folded(name)));
                }
                [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::CompoundIdentifier(parts)))]
                    if parts.len() == 2 =>
                {
                    return Ok(Some(folded(&parts[1])));
                }
                _ => {}
            }
        }
        _ => {}
    }
    Err(Code::BadStatement
        .error("MEASURE takes the name of one measure")
        .with_hint("put a name with spaces in backticks"))
}

/// Calls `change` on each expression outside subqueries, from the top. One for which it returns
/// true is not looked into.
pub(super) fn rewrite(
    node: &mut impl VisitMut,
    mut change: impl FnMut(&mut Expr) -> Result<bool>,
) -> Result<()> {
    struct Own<'a> {
        change: &'a mut dyn FnMut(&mut Expr) -> Result<bool>,
        /// How far inside a subquery, or an expression that is done, the walk is.
        depth: usize,
    }
    impl VisitorMut for Own<'_> {
        type Break = Error;

        fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
            self.depth += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
            self.depth -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
            self.depth += usize::from(
                self.depth > 0
                    || (self.change)(expr)
                        .map_or_else(ControlFlow::Break, ControlFlow::Continue)?,
            );
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
            self.depth = self.depth.saturating_sub(1);
            ControlFlow::Continue(())
        }
    }
    node.visit(&mut Own { change: &mut change, depth: 0 }).break_value().map_or(Ok(()), Err)
}

impl Scope {
    /// The first table that this view's own YAML can name.
    fn first_own(&self) -> usize {
        self.parent.as_ref().map_or(0, |parent| parent.tables.len())
    }

    fn column(&self, table: usize, name: &str) -> Option<Expr> {
        if let Some(parent) = self.parent.as_ref().filter(|_| table == 0) {
            return Some(named(&parent.fields, name)?.expr.clone());
        }
        let names = &self.view.tables[table].definition.names;
        Some(Hole::Column(table, names[Column::position(names, name)?].clone()).expr())
    }

    pub fn column_names(&self, table: usize) -> Vec<String> {
        match self.parent.as_ref().filter(|_| table == 0) {
            Some(parent) => parent.fields.iter().map(|field| field.name.clone()).collect(),
            None => self.view.tables[table].definition.names.clone(),
        }
    }

    pub fn required_column(&self, table: usize, name: &str) -> Result<Expr> {
        self.column(table, name).ok_or_else(|| {
            Code::UndefinedColumn
                .error(format!("column \"{name}\" does not exist"))
                .suggesting(name, self.column_names(table))
        })
    }

    /// The table that `names` lead to: from the source, or else the only join whose path ends so.
    pub fn table(&self, names: &[String]) -> Option<usize> {
        let names = Vec::from_iter(names.iter().map(|name| name.to_lowercase()));
        let (own, path) = (self.first_own().max(1)..self.view.tables.len(), |at: &usize| {
            &self.view.tables[*at].path
        });
        let mut ending = own.clone().filter(|at| path(at).ends_with(&names));
        let whole =
            own.clone().find(|at| *path(at) == names).or((names == ["source"]).then_some(0));
        whole.or_else(|| ending.next().filter(|_| ending.next().is_none()))
    }

    /// `near` is the tables in which a bare name is first looked for.
    fn name(&self, parts: &[Ident], near: &[usize]) -> Result<Expr> {
        let names = Vec::from_iter(parts.iter().map(folded));
        let nearby = |length: usize| {
            near.iter().copied().find(|&at| {
                length == 1 && self.view.tables[at].path.last() == Some(&names[0].to_lowercase())
            })
        };
        let qualified = (1..names.len())
            .rev()
            .find_map(|length| Some((nearby(length).or(self.table(&names[..length]))?, length)));
        let (found, used) = match qualified {
            Some((table, length)) => (self.required_column(table, &names[length])?, length + 1),
            None => {
                let parameter = Column::position(
                    &Vec::from_iter(self.view.parameters.iter().map(|parameter| &parameter.name)),
                    &names[0],
                );
                let mut joined = (self.first_own().max(1)..self.view.tables.len())
                    .filter_map(|at| self.column(at, &names[0]));
                let found = near
                    .iter()
                    .find_map(|&at| self.column(at, &names[0]))
                    .or(parameter.map(|at| Hole::Parameter(at).expr()));
                let found = found
                    .or_else(|| Some(named(&self.view.fields, &names[0])?.expr.clone()))
                    .or_else(|| joined.next().filter(|_| joined.next().is_none()));
                let missing = || match Column::position(&self.measure_names, &names[0]) {
                    Some(_) => Code::UndefinedColumn
                        .error(format!("\"{}\" is a measure", names[0]))
                        .with_hint("write it as MEASURE(name), in a measure"),
                    None => Code::UndefinedColumn
                        .error(format!(
                            "\"{}\" is no column of the source and no earlier field",
                            names[0]
                        ))
                        .with_hint("write a joined table's column as join.column")
                        .suggesting(&names[0], near.iter().flat_map(|&at| self.column_names(at))),
                };
                (found.ok_or_else(missing)?, 1)
            }
        };
        let access_chain = Vec::from_iter(
            names[used..]
                .iter()
                .map(|name| AccessExpr::Dot(Expr::Identifier(template::quoted(name)))),
        );
        Ok(if access_chain.is_empty() {
            found
        } else {
            Expr::CompoundFieldAccess {
                root: Box::new(Expr::Nested(Box::new(found))),
                access_chain,
            }
        })
    }

    fn measure(&self, name: &str) -> Result<Expr> {
        let found = named(&self.view.measures, name)
            .or_else(|| named(&self.parent.as_ref()?.measures, name));
        found.map(|measure| measure.expr.clone()).ok_or_else(|| {
            match Column::position(&self.measure_names, name) {
                Some(_) => Code::BadStatement
                    .error(format!(
                        "measure \"{name}\" is not defined above this, which would allow a cycle"
                    ))
                    .with_hint(
                        "put each measure after those that it uses, and have none use itself",
                    ),
                None => Code::UndefinedColumn
                    .error(format!("measure \"{name}\" does not exist"))
                    .suggesting(name, &self.measure_names),
            }
        })
    }

    /// Parses an expression, and writes out what its names stand for.
    pub fn expression(&self, text: &str, near: &[usize]) -> Result<Expr> {
        let mut expr = crate::parse::expression(text)?;
        if has(&expr, |part| {
            matches!(part, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
        }) {
            return Err(unsupported("a subquery in a metric view's expression")
                .with_hint("put it in the query of the source or of a join"));
        }
        self.resolve(&mut expr, near)?;
        let nodes = std::cell::Cell::new(0);
        match has(&expr, |_| nodes.replace(nodes.get() + 1) > MAX_NODES) {
            true => Err(Code::Limit.error(format!(
                "it has over {MAX_NODES} parts once its fields and measures are written out"
            ))),
            false => Ok(expr),
        }
    }

    fn resolve(&self, expr: &mut Expr, near: &[usize]) -> Result<()> {
        rewrite(expr, |part| {
            *part = match part {
                _ if let Some(name) = measure_name(part)? => self.measure(&name)?,
                Expr::Identifier(name)
                    if name.quote_style.is_none() && folded(name) == "current_schema" =>
                {
                    return Ok(true);
                }
                Expr::Identifier(name) => self.name(std::slice::from_ref(name), near)?,
                Expr::CompoundIdentifier(parts) => self.name(parts, near)?,
                // The names after its dots are not expressions of their own.
                Expr::CompoundFieldAccess { root, access_chain } => {
                    let dot = |access: &AccessExpr| {
                        if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                            Some(name.clone())
                        } else {
                            None
                        }
                    };
                    if let Expr::Identifier(first) = root.as_ref() {
                        let parts = Vec::from_iter(
                            [first.clone()].into_iter().chain(access_chain.iter().map_while(dot)),
                        );
                        access_chain.drain(..parts.len() - 1);
                        **root = Expr::CompoundIdentifier(parts);
                    }
                    self.resolve(root, near)?;
                    **root = Expr::Nested(root.clone());
                    for access in access_chain {
                        if let AccessExpr::Subscript(ast::Subscript::Index { index }) = access {
                            self.resolve(index, near)?;
                        }
                    }
                    return Ok(true);
                }
                _ => return Ok(false),
            };
            Ok(true)
        })
    }
}
