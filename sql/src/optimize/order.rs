//! Chooses the order of inner joins from their tables' sizes, so that what lies between two joins is small.
//!
//! Nothing is known of values. Columns that are equated are taken to have as many distinct ones as the
//! smallest of their tables has rows, or as a table has whose key is one of them. That is a guess, so the written order stands unless it is far worse.

use datafusion_expr::{Expr, LogicalPlan, Operator};

use crate::algebra::conjuncts;
use crate::lookup::as_column;
use crate::relation::Provider;

/// Below this many rows in the largest input, any order is quick.
const MIN_ROWS: f64 = 10_000.0;
const MAX_INPUTS: usize = 16;
/// The share of rows that an equality is taken to keep, and any other test.
const EQUALITY_SHARE: f64 = 0.1;
const TEST_SHARE: f64 = 0.4;

/// About how many rows a plan gives, and how many it would with no filter.
#[derive(Clone, Copy)]
struct Size {
    rows: f64,
    unfiltered: f64,
}

/// None if it reads files, whose rows have not been counted.
fn size(plan: &LogicalPlan) -> Option<Size> {
    let of = |rows: f64| Size { rows, unfiltered: rows };
    let inputs = plan.inputs().into_iter().map(size).collect::<Option<Vec<_>>>()?;
    let largest = inputs.iter().copied().max_by(|a, b| a.rows.total_cmp(&b.rows));
    let largest = largest.unwrap_or(of(1.0));
    Some(match plan {
        LogicalPlan::TableScan(scan) => {
            of(Provider::unread(scan).filter(|it| !it.is_external)?.facts.rows.max(1) as f64)
        }
        LogicalPlan::Filter(step) => {
            let share = |test: &Expr| match test {
                Expr::BinaryExpr(pair) if pair.op == Operator::Eq => EQUALITY_SHARE,
                _ => TEST_SHARE,
            };
            let share: f64 = conjuncts(&step.predicate).into_iter().map(share).product();
            Size { rows: largest.rows * share, ..largest }
        }
        LogicalPlan::Aggregate(step) if step.group_expr.is_empty() => of(1.0),
        LogicalPlan::Union(_) => of(inputs.iter().map(|input| input.rows).sum()),
        _ => largest,
    })
}

/// Whether `value` is the whole primary key of the table that `plan` filters.
fn is_key(value: &Expr, plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => is_key(value, plan.inputs()[0]),
        LogicalPlan::TableScan(scan) => Provider::unread(scan).is_some_and(|table| {
            table.is_unique && as_column(value).is_some_and(|it| table.key == [it.name.as_str()])
        }),
        _ => false,
    }
}

/// An equality of values of two inputs, each with the place of its input.
pub(super) type Link<'a> = [(usize, &'a Expr); 2];

pub(super) struct Graph {
    sizes: Vec<Size>,
    /// The two inputs of each equality, and its distinct values.
    links: Vec<([usize; 2], f64)>,
}

impl Graph {
    /// None if there is no reason to think of another order.
    pub fn new(inputs: &[LogicalPlan], links: &[Link]) -> Option<Self> {
        let sizes: Vec<Size> = inputs.iter().map(size).collect::<Option<_>>()?;
        if sizes.len() > MAX_INPUTS || sizes.iter().all(|size| size.unfiltered < MIN_ROWS) {
            return None;
        }
        let distinct = |link: &Link| {
            let mut equal = link.to_vec();
            while let Some(next) =
                links.iter().find(|other| equal.contains(&other[0]) != equal.contains(&other[1]))
            {
                equal.extend(next);
            }
            let rows = |(at, _): &(usize, &Expr)| sizes[*at].unfiltered;
            let keys = link.iter().filter(|(at, value)| is_key(value, &inputs[*at]));
            keys.map(rows).fold(equal.iter().map(rows).fold(f64::INFINITY, f64::min), f64::max)
        };
        let links = links.iter().map(|link| (link.map(|(at, _)| at), distinct(link))).collect();
        Some(Self { sizes, links })
    }

    /// The most distinct values of a key between `next` and the inputs that are `done`, if there is one.
    fn key_values(&self, done: &[usize], next: usize) -> Option<f64> {
        let joins =
            |[a, b]: [usize; 2]| a == next && done.contains(&b) || b == next && done.contains(&a);
        let keys = self.links.iter().filter(|(ends, _)| joins(*ends));
        keys.map(|(_, values)| *values).reduce(f64::max)
    }

    /// The rows that each row so far becomes by a join with `next`.
    fn growth(&self, done: &[usize], next: usize) -> f64 {
        self.sizes[next].rows / self.key_values(done, next).unwrap_or(1.0)
    }

    /// The rows after each input of `order` has been joined.
    pub fn rows_along(&self, order: &[usize]) -> Vec<f64> {
        let mut rows = 1.0;
        let after = |(at, &next): (usize, &usize)| {
            rows *= self.growth(&order[..at], next);
            rows
        };
        order.iter().enumerate().map(after).collect()
    }

    pub fn rows_of(&self, input: usize) -> f64 {
        self.sizes[input].rows
    }

    /// From `first` on, always the input that has a key and for which `weight` is least.
    fn grown(&self, first: usize, weight: impl Fn(&[usize], usize) -> f64) -> Vec<usize> {
        let mut order = vec![first];
        loop {
            let rank =
                |&next: &usize| (self.key_values(&order, next).is_none(), weight(&order, next));
            let rest = (0..self.sizes.len()).filter(|next| !order.contains(next));
            match rest.min_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("no weight is NaN")) {
                Some(next) => order.push(next),
                None => return order,
            }
        }
    }

    pub fn best_order(&self) -> Vec<usize> {
        let cost = |order: &[usize]| self.rows_along(order)[1..].iter().sum::<f64>();
        let written = self.grown(0, |_, next| next as f64);
        let orders = (0..self.sizes.len())
            .map(|first| self.grown(first, |done, next| self.growth(done, next)));
        let best = orders.min_by(|a, b| cost(a).total_cmp(&cost(b)));
        best.filter(|best| 2.0 * cost(best) < cost(&written)).unwrap_or(written)
    }
}
