//! The normal form of a query: leaves that are joined, tests on them, perhaps a grouping, and the
//! columns that come out. Aliases, subqueries and the order of joins have left no trace in it.
//!
//! A leaf is a table, or any part that has no place in this form. Its columns are named after what
//! it is, so the same expression is written the same way in a query and in a view.

use std::hash::{DefaultHasher, Hash, Hasher};

use arrow::datatypes::Field;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, TableReference};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{
    Expr, FetchType, Join, JoinType, LogicalPlan, Operator, SkipType, SortExpr, binary_expr,
};

use crate::algebra::{self, AT_MOST_ONE, Groups, HIDDEN, type_of};
use crate::relation::{Provider, Relation, scanned_columns};

/// `BETWEEN` is two tests of its value, unless that has more parts than this.
const MAX_COPIED_NODES: usize = 100;

/// An expression that grows past this, as its subqueries are written out, ends the shape.
const MAX_NODES: usize = 2000;

/// What a leaf is, whatever its aliases.
#[derive(Clone, PartialEq, Hash)]
pub(super) struct Print(String, Vec<Expr>, Vec<Print>);

#[derive(Clone)]
pub(super) struct Leaf {
    pub name: TableReference,
    /// None for one that is never taken to equal another.
    pub print: Option<Print>,
    pub relation: Option<Relation>,
    pub plan: LogicalPlan,
    /// The condition of the left join that brings it in, after all that have none.
    pub on: Option<Vec<Expr>>,
    /// It is promised to match at most once.
    pub is_single: bool,
    /// It settles ties by the columns that are used.
    pub has_ties: bool,
}

#[derive(Clone)]
pub(super) struct Grouping {
    pub keys: Vec<Expr>,
    /// Each grouping set, as places among the keys.
    pub sets: Option<Vec<Vec<usize>>>,
    pub calls: Vec<Expr>,
    pub having: Vec<Expr>,
}

#[derive(Clone)]
pub(super) struct Shape {
    pub leaves: Vec<Leaf>,
    pub tests: Vec<Expr>,
    /// With one, `having` and the outputs are over the [`group_column`]s.
    pub grouping: Option<Grouping>,
    pub outputs: Vec<Expr>,
    /// Only this many of the first rows in this order count.
    pub top: Option<(Vec<SortExpr>, usize)>,
    /// The columns of all leaves.
    pub schema: DFSchema,
    /// What it is the shape of.
    pub node: LogicalPlan,
}

/// A column of the grouping: the keys, the number of the set if there are sets, and then the calls.
pub(super) fn group_column(at: usize) -> Column {
    Column::from_name(format!("{HIDDEN}g{at}"))
}

pub(super) fn hash_of(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `expr` with no aliases, and with the columns for which `change` has something replaced.
pub(super) fn with_columns(expr: &Expr, change: impl Fn(&Column) -> Option<Expr>) -> Expr {
    let replace = |part: Expr| {
        Ok(Transformed::yes(match part {
            Expr::Column(ref column) => change(column).unwrap_or(part),
            other => other.unalias(),
        }))
    };
    expr.clone().transform_up(replace).expect("nothing here fails").data
}

/// `expr`, which is over `schema`, in terms of what those columns are.
fn written_out(expr: &Expr, schema: &DFSchema, given: &[Expr]) -> Option<Expr> {
    let (expr, mut nodes) = (
        with_columns(expr, |column| Some(given[schema.maybe_index_of_column(column)?].clone())),
        0,
    );
    let outcome = expr.apply(|part| {
        nodes += 1;
        Ok(if nodes > MAX_NODES || part.is_volatile_node() {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    (outcome.ok()? != TreeNodeRecursion::Stop).then_some(expr)
}

/// `expr` with its operands in a fixed order, where the order does not matter.
pub(super) fn normal(expr: Expr, schema: &DFSchema) -> Expr {
    let rank = |operand: &Expr| (operand.as_literal().is_some(), hash_of(operand));
    let compared = |left: Expr, op: Operator, right: Expr| match op
        .swap()
        .filter(|_| op != Operator::And && op != Operator::Or && rank(&left) > rank(&right))
    {
        Some(swapped) if super::implication::is_comparison(op) => binary_expr(right, swapped, left),
        _ => binary_expr(left, op, right),
    };
    let order = |part: Expr| {
        Ok(Transformed::yes(match part {
            Expr::Between(range)
                if !range.negated && algebra::size(&range.expr) <= MAX_COPIED_NODES =>
            {
                compared(*range.expr.clone(), Operator::GtEq, *range.low).and(compared(
                    *range.expr,
                    Operator::LtEq,
                    *range.high,
                ))
            }
            Expr::BinaryExpr(pair) => compared(*pair.left, pair.op, *pair.right),
            Expr::ScalarFunction(mut call)
                if ["__add", "__multiply"].contains(&call.name())
                    && call.args.iter().all(|arg| type_of(arg, schema).is_numeric()) =>
            {
                call.args.sort_by_cached_key(rank);
                Expr::ScalarFunction(call)
            }
            other => other,
        }))
    };
    expr.transform_up(order).expect("nothing here fails").data
}

fn print(plan: &LogicalPlan, has_ties: &mut bool) -> Option<Print> {
    let kind = match plan {
        LogicalPlan::TableScan(scan) => {
            return Some(Print(
                format!("{} {:?}", Provider::unread(scan)?.id, scanned_columns(scan)),
                Vec::new(),
                Vec::new(),
            ));
        }
        LogicalPlan::SubqueryAlias(node) if node.alias.table().ends_with(AT_MOST_ONE) => {
            return print(&node.input, &mut false);
        }
        LogicalPlan::SubqueryAlias(node) => return print(&node.input, has_ties),
        LogicalPlan::Join(join) => {
            format!("{:?} {}", join.join_type, join.on.len())
        }
        LogicalPlan::Aggregate(node) => format!("aggregate {}", node.group_expr.len()),
        LogicalPlan::Window(_) => {
            *has_ties = true;
            "window".into()
        }
        LogicalPlan::Projection(_) => "projection".into(),
        LogicalPlan::Filter(_) => "filter".into(),
        LogicalPlan::Union(_) => "union".into(),
        LogicalPlan::Values(node) => format!("values {}", node.values.len()),
        LogicalPlan::EmptyRelation(node) if node.schema.fields().is_empty() => {
            format!("empty {}", node.produce_one_row)
        }
        _ => return None,
    };
    let place = |column: &Column| {
        let found =
            plan.inputs().into_iter().enumerate().find_map(|(side, input)| {
                Some((side, input.schema().maybe_index_of_column(column)?))
            });
        found.map(|(side, at)| Expr::Column(Column::from_name(format!("{side}:{at}"))))
    };
    let exprs = plan.expressions().iter().map(|expr| with_columns(expr, place)).collect();
    Some(Print(
        kind,
        exprs,
        plan.inputs().into_iter().map(|input| print(input, has_ties)).collect::<Option<_>>()?,
    ))
}

impl Leaf {
    /// The names of its columns.
    pub fn columns(&self) -> Vec<Column> {
        let name = |(at, field): (usize, &arrow::datatypes::FieldRef)| {
            if self.relation.is_some() {
                field.name().clone()
            } else {
                format!("column {}", at + 1)
            }
        };
        self.plan
            .schema()
            .fields()
            .iter()
            .enumerate()
            .map(|field| Column::new(Some(self.name.clone()), name(field)))
            .collect()
    }

    pub fn is_in(&self, expr: &Expr) -> bool {
        expr.column_refs().iter().any(|column| column.relation.as_ref() == Some(&self.name))
    }
}

impl Shape {
    /// The order of a view's rows is left aside.
    pub fn of_view(plan: &LogicalPlan) -> Self {
        Self::of_query(plan)
            .filter(|shape| shape.top.is_some())
            .unwrap_or_else(|| Self::new(plan, plan, true))
    }

    pub fn of_query(plan: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::Limit(limit) = plan else {
            return (!matches!(plan, LogicalPlan::Sort(_))).then(|| Self::new(plan, plan, false));
        };
        let (LogicalPlan::Sort(sort), SkipType::Literal(skip), FetchType::Literal(Some(count))) =
            (limit.input.as_ref(), limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?)
        else {
            return None;
        };
        let shape = Self::new(plan, &sort.input, false);
        let key = |key: &SortExpr| {
            Some(key.with_expr(written_out(&key.expr, sort.input.schema(), &shape.outputs)?))
        };
        Some(Self {
            top: Some((
                sort.expr.iter().map(key).collect::<Option<_>>()?,
                skip.saturating_add(count),
            )),
            ..shape
        })
    }

    fn blank(node: &LogicalPlan) -> Self {
        Self {
            leaves: Vec::new(),
            tests: Vec::new(),
            grouping: None,
            outputs: Vec::new(),
            top: None,
            schema: DFSchema::empty(),
            node: node.clone(),
        }
    }

    fn new(node: &LogicalPlan, rows: &LogicalPlan, is_view: bool) -> Self {
        let mut shape = Self::blank(node);
        shape.outputs = shape.flatten(rows, is_view);
        let mut shape = shape.grouped().unwrap_or(shape);
        let fields = shape
            .leaves
            .iter()
            .flat_map(|leaf| leaf.columns().into_iter().zip(leaf.plan.schema().fields()));
        let fields = fields.map(|(column, field)| {
            (column.relation, Field::new(column.name, field.data_type().clone(), true).into())
        });
        shape.schema = DFSchema::new_with_metadata(fields.collect(), Default::default())
            .unwrap_or_else(|_| DFSchema::empty());
        let schema = shape.schema.clone();
        shape.change(|expr| normal(expr.clone(), &schema));
        shape
    }

    /// Changes every expression over the leaves.
    pub fn change(&mut self, change: impl Fn(&Expr) -> Expr) {
        let split = |tests: &[Expr]| {
            tests
                .iter()
                .map(&change)
                .flat_map(|test| Vec::from_iter(split_conjunction(&test).into_iter().cloned()))
                .collect()
        };
        self.tests = split(&self.tests);
        self.leaves.iter_mut().filter_map(|leaf| leaf.on.as_mut()).for_each(|on| *on = split(on));
        match &mut self.grouping {
            Some(grouping) => grouping
                .keys
                .iter_mut()
                .chain(&mut grouping.calls)
                .for_each(|expr| *expr = change(expr)),
            None => {
                let order =
                    self.top.iter_mut().flat_map(|(order, _)| order).map(|key| &mut key.expr);
                self.outputs.iter_mut().chain(order).for_each(|expr| *expr = change(expr));
            }
        }
    }

    /// If its one leaf is a grouping, the shape with that opened.
    fn grouped(&self) -> Option<Self> {
        let [leaf] = &self.leaves[..] else { return None };
        let LogicalPlan::Aggregate(node) = &leaf.plan else { return None };
        let (mut shape, Groups { keys, sets, calls }) = (Self::blank(&self.node), Groups::of(node));
        let (given, names) = (shape.flatten(&node.input, false), leaf.columns());
        let inner = |(expr, _): &algebra::Output| written_out(expr, node.input.schema(), &given);
        let outer = |expr: &Expr| {
            with_columns(expr, |column| {
                Some(Expr::Column(group_column(names.iter().position(|name| name == column)?)))
            })
        };
        let (keys, calls) = (
            keys.iter().map(inner).collect::<Option<_>>()?,
            calls.iter().map(inner).collect::<Option<_>>()?,
        );
        shape.grouping =
            Some(Grouping { keys, sets, calls, having: self.tests.iter().map(outer).collect() });
        shape.outputs = self.outputs.iter().map(outer).collect();
        Some(shape)
    }

    /// An expression over the grouping's columns as one over the leaves. It has no sets.
    pub fn inlined(&self, expr: &Expr) -> Expr {
        let Some(Grouping { keys, calls, .. }) = &self.grouping else { return expr.clone() };
        normal(
            with_columns(expr, |column| {
                keys.iter()
                    .chain(calls)
                    .nth(column.name.strip_prefix(HIDDEN)?.strip_prefix('g')?.parse().ok()?)
                    .cloned()
            }),
            &self.schema,
        )
    }

    /// Adds the leaves and tests of `plan`, and returns its columns.
    fn flatten(&mut self, plan: &LogicalPlan, passes_sorts: bool) -> Vec<Expr> {
        let before = (self.leaves.len(), self.tests.len());
        self.open(plan, passes_sorts).unwrap_or_else(|| self.leaf(plan, before))
    }

    /// Makes `plan` a leaf, in the place of all that was added after `before`.
    fn leaf(&mut self, plan: &LogicalPlan, before: (usize, usize)) -> Vec<Expr> {
        self.leaves.truncate(before.0);
        self.tests.truncate(before.1);
        let (mut has_ties, relation) = (
            false,
            if let LogicalPlan::TableScan(scan) = plan { Provider::unread(scan) } else { None },
        );
        let print = relation.as_ref().map_or_else(
            || print(plan, &mut has_ties),
            |relation| Some(Print(relation.id.to_string(), Vec::new(), Vec::new())),
        );
        let stem = relation.as_ref().map_or_else(
            || format!("part{:x}", hash_of(&print)),
            |relation| format!("t{}", relation.id),
        );
        let name = TableReference::bare(format!(
            "{stem}_{}",
            self.leaves.iter().filter(|other| other.print == print).count()
        ));
        self.leaves.push(Leaf {
            name,
            print,
            relation,
            plan: plan.clone(),
            on: None,
            is_single: false,
            has_ties,
        });
        self.leaves[before.0].columns().into_iter().map(Expr::Column).collect()
    }

    fn open(&mut self, plan: &LogicalPlan, passes_sorts: bool) -> Option<Vec<Expr>> {
        match plan {
            LogicalPlan::SubqueryAlias(node) => Some(self.flatten(&node.input, passes_sorts)),
            LogicalPlan::Sort(node) if passes_sorts && node.fetch.is_none() => {
                Some(self.flatten(&node.input, true))
            }
            LogicalPlan::Projection(node) => {
                let given = self.flatten(&node.input, passes_sorts);
                node.expr
                    .iter()
                    .map(|expr| written_out(expr, node.input.schema(), &given))
                    .collect()
            }
            LogicalPlan::Filter(node) => {
                let given = self.flatten(&node.input, passes_sorts);
                let test = written_out(&node.predicate, node.input.schema(), &given)?;
                self.tests.extend(split_conjunction(&test).into_iter().cloned());
                Some(given)
            }
            LogicalPlan::Join(join) => self.join(join),
            _ => None,
        }
    }

    fn join(&mut self, join: &Join) -> Option<Vec<Expr>> {
        let (kept, other) = match join.join_type {
            JoinType::Inner | JoinType::Left => (&join.left, &join.right),
            JoinType::Right => (&join.right, &join.left),
            _ => return None,
        };
        let mut sides = [self.flatten(kept, false), Vec::new()];
        let (before, is_outer) =
            ((self.leaves.len(), self.tests.len()), join.join_type != JoinType::Inner);
        sides[1] = self.flatten(other, false);
        let is_single = matches!(other.as_ref(), LogicalPlan::SubqueryAlias(node) if node.alias.table().ends_with(AT_MOST_ONE));
        // Anything but a column would not turn NULL with its row.
        if is_outer
            && (self.leaves.len() != before.0 + 1
                || sides[1].iter().any(|expr| expr.try_as_col().is_none()))
        {
            sides[1] = self.leaf(other, before);
        }
        if join.join_type == JoinType::Right {
            sides.reverse();
        }
        let (given, schema) = (sides.concat(), join.left.schema().join(join.right.schema()).ok()?);
        for test in algebra::join_tests(join) {
            self.tests.extend(
                split_conjunction(&written_out(&test, &schema, &given)?).into_iter().cloned(),
            );
        }
        if is_outer {
            let leaf = &mut self.leaves[before.0];
            (leaf.on, leaf.is_single, leaf.has_ties) =
                (Some(self.tests.split_off(before.1)), is_single, leaf.has_ties && !is_single);
        }
        Some(given)
    }
}
