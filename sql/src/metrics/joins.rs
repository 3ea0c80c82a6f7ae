//! A metric view's joins. Each is a left join that never multiplies a fact: where several rows
//! could match, the least is taken, comparing their columns in order.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use viewmill_change::{Code, Result};

use super::expand::Writer;
use super::scope::Scope;
use super::yaml::Node;
use super::{Catalog, Hole, Matching, Table};
use crate::algebra::AT_MOST_ONE;
use crate::ast::{self, BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, TableWithJoins};
use crate::template;
use crate::{Definition, Path, Script, Statement};

const MAX_TABLES: usize = 48;

/// The rows of a table, a view or a query, with the columns that tell them apart if that is known.
pub(super) fn rows(node: &Node, catalog: &dyn Catalog) -> Result<(Definition, Vec<String>)> {
    let text = node.text()?;
    let plan = || match Path::parse(text) {
        Ok(path) if catalog.metric_view(&path).is_some() => Err(Code::WrongKind
            .error("a metric view cannot be joined")
            .with_hint("join a query on it")),
        Ok(path) => {
            let (relation, all) = (
                catalog.resolve(&path)?,
                template::select(
                    vec![template::star()],
                    vec![template::alone(template::table(path.to_ast()))],
                    None,
                ),
            );
            Ok((
                super::bind(&all, catalog, &[])?,
                if relation.is_unique { relation.key } else { Vec::new() },
            ))
        }
        Err(_) => match &Script::new(text).collect::<Result<Vec<_>>>()?[..] {
            [crate::Parsed { statement: Statement::Query(select), .. }] => {
                Ok((super::bind(&select.0, catalog, &[])?, Vec::new()))
            }
            _ => Err(Code::Syntax.error("it must be the name of a table or view, or one query")),
        },
    };
    plan().map_err(|error| node.blame(error))
}

pub(super) fn conjuncts(test: &Expr) -> Vec<&Expr> {
    match test {
        Expr::Nested(inner) => conjuncts(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [conjuncts(left), conjuncts(right)].concat()
        }
        other => vec![other],
    }
}

pub(super) fn all_of(tests: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    tests.into_iter().reduce(|a, b| template::expr("$1 AND $2", [a, b]))
}

pub(super) fn join(
    relation: ast::TableFactor,
    operator: fn(JoinConstraint) -> JoinOperator,
    on: Option<Expr>,
) -> ast::Join {
    ast::Join {
        relation,
        global: false,
        join_operator: operator(JoinConstraint::On(
            on.unwrap_or_else(|| template::expr("true", [])),
        )),
    }
}

impl Scope {
    pub fn join(&mut self, node: &Node, parent: usize, catalog: &dyn Catalog) -> Result<()> {
        let map = node.map(&["name", "source", "on", "using", "joins", "cardinality", "rely"])?;
        let (name, (definition, key)) =
            (map.required("name")?, rows(map.required("source")?, catalog)?);
        let (path, own) = (
            [&self.view.tables[parent].path[..], &[name.text()?.trim_matches('`').to_lowercase()]]
                .concat(),
            self.view.tables.len(),
        );
        if self.table(&path).is_some_and(|at| at == 0 || self.view.tables[at].path == path)
            || own == MAX_TABLES
        {
            return Err(name.fault(format!(
                "a join needs a name of its own, and there may be at most {}",
                MAX_TABLES - 1
            )));
        }
        self.view.tables.push(Table {
            path,
            definition,
            join: Some((template::expr("true", []), Matching::One)),
        });
        let (written, on) = match (map.get("on"), map.get("using")) {
            (Some(on), None) => (
                on,
                self.expression(on.text()?, &[own, parent, 0]).map_err(|error| on.blame(error))?,
            ),
            (None, Some(using)) => {
                let equal = |node: Node| {
                    [parent, own]
                        .map(|at| {
                            self.required_column(at, node.text()?)
                                .map_err(|error| node.blame(error))
                        })
                        .into_iter()
                        .collect::<Result<Vec<_>>>()
                };
                let pairs = using.list()?.into_iter().map(equal).collect::<Result<Vec<_>>>()?;
                (
                    using,
                    all_of(pairs.into_iter().map(|pair| template::expr("$1 = $2", pair)))
                        .ok_or_else(|| using.fault("it names no column"))?,
                )
            }
            _ => return Err(node.fault("a join needs either on or using")),
        };
        self.check_test(&on).map_err(|error| written.blame(error))?;
        let is_many = map
            .get("cardinality")
            .map_or(Ok(""), |node| node.word(&["many_to_one", "one_to_many"]))?
            == "one_to_many";
        let rely = map.get("rely").map(|node| node.map(&["at_most_one_match"])).transpose()?;
        let is_promised = rely
            .as_ref()
            .and_then(|rely| rely.get("at_most_one_match"))
            .map_or(Ok(false), Node::flag)?;
        if !is_many
            && (matches!(self.view.tables[parent].join, Some((_, Matching::Many)))
                || !self.view.many(&on).is_empty())
        {
            return Err(node.fault("a join under a one_to_many join must be one_to_many too"));
        } else if is_many
            && !matches!(self.view.tables[parent].join, None | Some((_, Matching::Many)))
        {
            return Err(node.fault("under a many_to_one join, a one_to_many join's rows would count once for each fact").with_hint("aggregate them in the query of a many_to_one join"));
        }
        let matching = if is_many {
            Matching::Many
        } else if is_promised {
            Matching::One
        } else {
            self.matching(&on, own, &key)?
        };
        self.view.tables[own].join = Some((on, matching));
        map.list("joins")?.iter().try_for_each(|node| self.join(node, own, catalog))
    }

    /// How one row of table `own`, whose rows differ in `key`, is to be found.
    fn matching(&self, on: &Expr, own: usize, key: &[String]) -> Result<Matching> {
        let (mut equal, mut tests, mut is_plain, alone) =
            (Vec::new(), Vec::new(), true, BTreeSet::from([own]));
        // Two values can turn into one on their way to the other side's type.
        let stays_apart =
            |a: DataType, b: DataType| a == b || a != DataType::Utf8 && !b.is_floating();
        for test in conjuncts(on).into_iter().filter(|test| Hole::tables(*test).contains(&own)) {
            let sides = if let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = test {
                vec![(left, right), (right, left)]
            } else {
                Vec::new()
            };
            match sides
                .into_iter()
                .find(|(a, b)| Hole::tables(*a) == alone && !Hole::tables(*b).contains(&own))
            {
                Some((a, b))
                    if stays_apart(self.view.type_of(a, false)?, self.view.type_of(b, false)?) =>
                {
                    equal.push(a.as_ref().clone())
                }
                _ if Hole::tables(test) == alone => tests.push(test.clone()),
                _ => is_plain = false,
            }
        }
        Ok(
            match !key.is_empty()
                && key.iter().all(|name| equal.contains(&Hole::Column(own, name.clone()).expr()))
            {
                true => Matching::One,
                false if is_plain => Matching::FirstByKey(equal, tests),
                false => Matching::First,
            },
        )
    }
}

impl Writer<'_> {
    fn alias(&self, table: usize) -> Ident {
        let is_single = !matches!(self.view.tables[table].join, None | Some((_, Matching::Many)));
        template::quoted(&format!("table {table}{}", if is_single { AT_MOST_ONE } else { "" }))
    }

    /// `expr` over the tables' aliases, with the arguments in place.
    pub fn over_tables(&self, expr: &Expr) -> Expr {
        self.view.zoned(self.filled(expr, |table, name| template::column(&self.alias(table), name)))
    }

    /// The source with the joins that the tables `wanted` take.
    pub fn tables(&self, mut wanted: BTreeSet<usize>) -> TableWithJoins {
        let tables = &self.view.tables;
        for (at, table) in tables.iter().enumerate().rev() {
            if let Some((on, _)) = table.join.as_ref().filter(|_| wanted.contains(&at)) {
                wanted.extend(Hole::tables(on));
            }
        }
        let named = |at: usize| template::aliased(self.first_local + at, self.alias(at));
        let joined = |at: usize| {
            let (on, matching) = tables[at].join.as_ref()?;
            let order = Vec::from_iter(
                tables[at]
                    .definition
                    .names
                    .iter()
                    .map(|name| template::column(&self.alias(at), name)),
            );
            let first = |keys: &[Expr], tests: &[Expr]| {
                let keys = Vec::from_iter(keys.iter().map(|key| self.over_tables(key)));
                let rows = template::select(
                    vec![template::star()],
                    vec![template::alone(named(at))],
                    all_of(tests.iter().map(|test| self.over_tables(test))),
                );
                template::first_rows(rows, keys, order.clone())
            };
            Some(match matching {
                Matching::One | Matching::Many => {
                    join(named(at), JoinOperator::Left, Some(self.over_tables(on)))
                }
                Matching::FirstByKey(keys, tests) => join(
                    template::derived(first(keys, tests), self.alias(at)),
                    JoinOperator::Left,
                    Some(self.over_tables(on)),
                ),
                Matching::First => {
                    let alias = Some(template::alias(self.alias(at)));
                    join(
                        ast::TableFactor::Derived {
                            lateral: true,
                            subquery: first(&[], std::slice::from_ref(on)),
                            alias,
                            sample: None,
                        },
                        JoinOperator::Left,
                        None,
                    )
                }
            })
        };
        TableWithJoins {
            relation: named(0),
            joins: wanted.into_iter().filter_map(joined).collect(),
        }
    }
}
