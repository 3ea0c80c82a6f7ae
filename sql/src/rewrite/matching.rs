//! Whether a view has every row that a query needs, and what is left to do to its rows.
//!
//! The view's leaves are paired with the query's. The query's other leaves are joined to the view
//! afterwards, which is how a summary of a fact table serves a star join.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use datafusion_common::{Column, DFSchema, TableReference};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, LogicalPlan, Operator};
use viewmill_change::types;

use super::implication::implies;
use super::rollup::Match;
use super::shape::{Leaf, Shape, normal, with_columns};
use super::{Reason, Rewritable};
use crate::algebra::{display, type_of, uncast};
use crate::lookup;
use crate::relation::Relation;

/// The most ways of pairing the tables of a self-join that are tried.
const MAX_PAIRINGS: usize = 24;

/// For each leaf of a view, the query's. None is a left join that can be ignored.
type Pairing = Vec<Option<usize>>;

/// The columns that a shape's tests make equal, each with the first of its class.
struct Classes(HashMap<Column, Column>);

impl Classes {
    fn new(shape: &Shape) -> Self {
        let mut first = HashMap::<Column, Column>::new();
        for (a, b) in shape.tests.iter().filter_map(|test| equality(test, shape)) {
            let mut ends =
                [a, b].map(|column| first.entry(column.clone()).or_insert(column.clone()).clone());
            ends.sort();
            first
                .values_mut()
                .filter(|other| **other == ends[1])
                .for_each(|other| *other = ends[0].clone());
        }
        Self(first)
    }

    fn first<'a>(&'a self, column: &'a Column) -> &'a Column {
        self.0.get(column).unwrap_or(column)
    }

    /// `shape` with each column written as the first of its class.
    fn applied<'a>(&self, shape: &'a Shape, schema: &DFSchema) -> Cow<'a, Shape> {
        let mut shape = Cow::Borrowed(shape);
        if !self.0.is_empty() {
            let tests = shape
                .tests
                .iter()
                .filter(|test| equality(test, &shape).is_none())
                .cloned()
                .collect();
            shape.to_mut().tests = tests;
            shape.to_mut().change(|expr| {
                normal(
                    with_columns(expr, |column| self.0.get(column).cloned().map(Expr::Column)),
                    schema,
                )
            });
        }
        shape
    }
}

/// Two columns that `test` makes the same in every way.
fn equality<'a>(test: &'a Expr, shape: &Shape) -> Option<(&'a Column, &'a Column)> {
    let Expr::BinaryExpr(pair) = test else { return None };
    let (a, b, data_type) =
        (pair.left.try_as_col()?, pair.right.try_as_col()?, type_of(&pair.left, &shape.schema));
    let is_inner = shape.leaves.iter().all(|leaf| leaf.on.is_none() || !leaf.is_in(test));
    (pair.op == Operator::Eq
        && a != b
        && is_inner
        && !types::has_equal_forms(&data_type)
        && type_of(&pair.right, &shape.schema) == data_type)
        .then_some((a, b))
}

/// Whether a left join to it never changes the number of rows.
fn matches_once(leaf: &Leaf) -> bool {
    let fixes = |name: &String| {
        let key = Expr::Column(Column::new(Some(leaf.name.clone()), name));
        leaf.on.iter().flatten().any(|test| matches!(test, Expr::BinaryExpr(pair) if pair.op == Operator::Eq && [(&pair.left, &pair.right), (&pair.right, &pair.left)].iter().any(|(own, other)| *uncast(own) == key && !leaf.is_in(other))))
    };
    leaf.on.is_some()
        && (leaf.is_single
            || leaf
                .relation
                .as_ref()
                .is_some_and(|relation| relation.is_unique && relation.key.iter().all(fixes)))
}

fn pairings(query: &Shape, view: &Shape) -> Vec<Pairing> {
    view.leaves.iter().fold(vec![Vec::new()], |pairings, leaf| {
        let fits = |at: &usize| {
            leaf.print.is_some()
                && query.leaves[*at].print == leaf.print
                && query.leaves[*at].on.is_some() == leaf.on.is_some()
        };
        let choices = Vec::from_iter(
            (0..query.leaves.len())
                .filter(fits)
                .map(Some)
                .chain(matches_once(leaf).then_some(None)),
        );
        let longer = |pairing: &Pairing| {
            Vec::from_iter(
                choices
                    .iter()
                    .filter(|choice| choice.is_none() || !pairing.contains(choice))
                    .map(|choice| [&pairing[..], &[*choice]].concat()),
            )
        };
        pairings.iter().flat_map(longer).take(MAX_PAIRINGS).collect()
    })
}

/// An expression as a user would write it.
pub(super) fn shown(expr: &Expr) -> String {
    let bare = with_columns(expr, |column| Some(Expr::Column(Column::from_name(&column.name))));
    viewmill_change::text::shortened(display(&bare))
}

/// The plan that answers `query` from a view. With no reason, the query does not have the view's leaves.
pub(super) fn answer(
    query: &Shape,
    view: &Shape,
    stored: &Rewritable,
    relation: &dyn Fn() -> Option<Relation>,
    is_shown: bool,
) -> Result<LogicalPlan, Option<Reason>> {
    let mut reason = None;
    for pairing in pairings(query, view) {
        match paired(query, view, &pairing, is_shown).and_then(|found| found.plan(stored, relation))
        {
            Ok(plan) => return Ok(plan),
            Err(why) => reason = reason.or(Some(why)),
        }
    }
    Err(reason)
}

/// The view's shape in the names of the query's leaves.
fn renamed<'a>(query: &Shape, view: &'a Shape, pairing: &Pairing) -> Cow<'a, Shape> {
    let name = |(leaf, paired): (&Leaf, &Option<usize>)| {
        paired.map_or_else(
            || TableReference::bare(format!("{}_unused", leaf.name)),
            |at| query.leaves[at].name.clone(),
        )
    };
    let (names, mut shape) =
        (Vec::from_iter(view.leaves.iter().zip(pairing).map(name)), Cow::Borrowed(view));
    if view.leaves.iter().zip(&names).any(|(leaf, name)| leaf.name != *name) {
        let moved = |column: &Column| {
            let at =
                view.leaves.iter().position(|leaf| column.relation.as_ref() == Some(&leaf.name))?;
            Some(Expr::Column(Column::new(Some(names[at].clone()), &column.name)))
        };
        let shape = shape.to_mut();
        shape.change(|expr| normal(with_columns(expr, moved), &query.schema));
        shape.leaves.iter_mut().zip(&names).for_each(|(leaf, name)| leaf.name = name.clone());
        shape.schema = query.schema.clone();
    }
    shape
}

fn paired<'a>(
    query: &'a Shape,
    view: &'a Shape,
    pairing: &Pairing,
    is_shown: bool,
) -> Result<Match<'a>, Reason> {
    if let ([leaf], Some(test)) = (&query.leaves[..], conjunction(query.tests.iter().cloned()))
        && leaf
            .relation
            .as_ref()
            .is_some_and(|relation| lookup::key_choices(&test, relation).is_some())
    {
        return Err("the query finds its rows by key, which is cheaper".into());
    }
    let (schema, named) = (&query.schema, renamed(query, view, pairing));
    let (classes, own_classes) = (Classes::new(query), Classes::new(&named));
    if let Some(test) = named.tests.iter().find(|test| {
        equality(test, &named).is_some_and(|(a, b)| classes.first(a) != classes.first(b))
    }) {
        return Err(format!("it joins on {}, which the query does not", shown(test)));
    }
    let view = match classes.applied(&named, schema) {
        Cow::Owned(view) => Cow::Owned(view),
        Cow::Borrowed(_) => named.clone(),
    };
    let canonical = classes.applied(query, schema);
    let members = BTreeSet::from_iter(classes.0.keys());
    let not_null =
        Vec::from_iter(members.iter().map(|column| Expr::Column((*column).clone()).is_not_null()));
    let (known, kept) =
        (Vec::from_iter(canonical.tests.iter().chain(&not_null)), Vec::from_iter(&view.tests));
    if let Some(test) = view.tests.iter().find(|test| !implies(&known, test)) {
        return Err(format!(
            "it keeps only the rows where {}, and the query needs others",
            shown(test)
        ));
    }
    let all_follow =
        |a: &[Expr], b: &[Expr]| b.iter().all(|test| implies(&Vec::from_iter(a), test));
    for (leaf, paired) in view
        .leaves
        .iter()
        .zip(pairing)
        .filter_map(|(leaf, paired)| Some((leaf, &canonical.leaves[(*paired)?])))
    {
        if leaf
            .on
            .as_ref()
            .zip(paired.on.as_ref())
            .is_some_and(|(a, b)| !all_follow(a, b) || !all_follow(b, a))
        {
            return Err("its outer join has another condition".into());
        }
        if leaf.has_ties
            && !(is_shown && used_columns(&view, leaf) == used_columns(&canonical, leaf))
        {
            return Err("it settles a window's ties by other columns than the query would".into());
        }
    }
    // Each of the query's equalities is between classes of the view's, and must be tested again.
    let mut equal = Vec::<Vec<Vec<Column>>>::new();
    for first in BTreeSet::from_iter(classes.0.values()) {
        let members = || members.iter().filter(|column| classes.first(column) == first);
        let parts = BTreeSet::from_iter(members().map(|column| own_classes.first(column)));
        equal.push(
            parts
                .into_iter()
                .map(|part| {
                    members()
                        .filter(|column| own_classes.first(column) == part)
                        .map(|column| (*column).clone())
                        .collect()
                })
                .collect(),
        );
    }
    Ok(Match {
        tests: canonical.tests.iter().filter(|test| !implies(&kept, test)).cloned().collect(),
        others: (0..query.leaves.len()).filter(|at| !pairing.contains(&Some(*at))).collect(),
        firsts: classes.0,
        equal,
        query: canonical,
        view,
        named,
        is_shown,
    })
}

fn used_columns(shape: &Shape, leaf: &Leaf) -> BTreeSet<Column> {
    let grouping =
        shape.grouping.iter().flat_map(|grouping| grouping.keys.iter().chain(&grouping.calls));
    let exprs = shape
        .outputs
        .iter()
        .chain(&shape.tests)
        .chain(grouping)
        .chain(shape.leaves.iter().flat_map(|leaf| leaf.on.iter().flatten()));
    exprs
        .flat_map(Expr::column_refs)
        .filter(|column| column.relation.as_ref() == Some(&leaf.name))
        .cloned()
        .collect()
}
