//! Tells from a query's filter which groups of rows it can need, given only the bounds of their
//! values. The filter stays in the plan, so a group too many does no harm.
//!
//! Each test gives the set of truths that it may have in a group: true, false and NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{DFSchema, DFSchemaRef};
use datafusion_expr::{BinaryExpr, Case, Expr, Operator, binary_expr};
use viewmill_change::partition::Zone;
use viewmill_change::{ChangeBatch, types};
use viewmill_plan::Scalar;

use crate::algebra::{conjuncts, type_of};

/// A longer `IN` is judged only where a group has one value.
const MAX_LIST: usize = 500;

type Truths = u8;
const TRUE: Truths = 1;
const FALSE: Truths = 2;
const NULL: Truths = 4;
const ANY: Truths = TRUE | FALSE | NULL;

/// The filter on one scan.
#[derive(Clone, Debug)]
pub struct Sieve(Arc<(Expr, DFSchemaRef)>);

impl Sieve {
    pub(crate) fn new(test: &Expr, schema: &DFSchemaRef) -> Self {
        Self(Arc::new((test.clone(), schema.clone())))
    }

    pub fn reads(&self, column: &str) -> bool {
        self.0.0.column_refs().iter().any(|other| other.name == column)
    }

    /// The constants of which `column` must be one, each as an array of one value, if it names them all.
    pub fn choices(&self, column: &str) -> Option<Vec<ArrayRef>> {
        crate::lookup::allowed(&self.0.0, column)?
            .iter()
            .map(|value| value.as_literal()?.to_array().ok())
            .collect()
    }

    /// Whether every row that passes it has to pass some test of `columns` alone.
    pub fn restricts(&self, columns: &[&str]) -> bool {
        fn restricts(test: &Expr, columns: &[&str]) -> bool {
            conjuncts(test).into_iter().any(|test| match test {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                    restricts(left, columns) && restricts(right, columns)
                }
                _ => {
                    test.any_column_refs()
                        && test
                            .column_refs()
                            .iter()
                            .all(|column| columns.contains(&column.name.as_str()))
                }
            })
        }
        restricts(&self.0.0, columns)
    }

    /// For each of `groups`, whether a row of it may pass.
    pub fn may_pass(&self, zones: &[Zone], groups: usize) -> Vec<bool> {
        self.judge(zones, groups)
            .truths(&self.0.0)
            .into_iter()
            .map(|truths| truths & TRUE != 0)
            .collect()
    }

    /// For each of `groups`, whether every row of it is sure to pass.
    pub fn must_pass(&self, zones: &[Zone], groups: usize) -> Vec<bool> {
        self.judge(zones, groups)
            .truths(&self.0.0)
            .into_iter()
            .map(|truths| truths == TRUE)
            .collect()
    }

    /// Whether the zones say something of each of its parts.
    pub fn is_judged_by(&self, zones: &[Zone], groups: usize) -> bool {
        let judge = self.judge(zones, groups);
        judge.truths(&self.0.0);
        !judge.has_guessed.get()
    }

    fn judge<'a>(&'a self, zones: &'a [Zone], groups: usize) -> Judge<'a> {
        Judge { zones, groups, schema: &self.0.1, has_guessed: false.into() }
    }
}

struct Judge<'a> {
    zones: &'a [Zone],
    groups: usize,
    schema: &'a DFSchema,
    has_guessed: std::cell::Cell<bool>,
}

fn only_if(holds: bool, truths: Truths) -> Truths {
    if holds { truths } else { 0 }
}

fn not(truths: Truths) -> Truths {
    truths & NULL | only_if(truths & TRUE != 0, FALSE) | only_if(truths & FALSE != 0, TRUE)
}

fn and(a: Truths, b: Truths) -> Truths {
    a & b & TRUE | (a | b) & FALSE | only_if(a & !FALSE != 0 && b & !FALSE != 0, (a | b) & NULL)
}

fn or(a: Truths, b: Truths) -> Truths {
    not(and(not(a), not(b)))
}

fn paired(a: Vec<Truths>, b: Vec<Truths>, join: fn(Truths, Truths) -> Truths) -> Vec<Truths> {
    a.into_iter().zip(b).map(|(a, b)| join(a, b)).collect()
}

fn negated_if(is_negated: bool, truths: Vec<Truths>) -> Vec<Truths> {
    if is_negated { truths.into_iter().map(not).collect() } else { truths }
}

impl Judge<'_> {
    fn truths(&self, test: &Expr) -> Vec<Truths> {
        self.exactly(test).or_else(|| self.by_parts(test)).unwrap_or_else(|| {
            self.has_guessed.set(true);
            vec![ANY; self.groups]
        })
    }

    fn zone(&self, column: &str) -> Option<&Zone> {
        self.zones.iter().find(|zone| zone.column == column)
    }

    /// `test` on one row for each group, whose values `pick` takes from the zones.
    fn evaluate(
        &self,
        test: &Expr,
        pick: impl Fn(&Zone) -> Option<&ArrayRef>,
    ) -> Option<BooleanArray> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for column in test.column_refs() {
            let (table, field) = self.schema.qualified_field_from_column(column).ok()?;
            columns.push(
                pick(self.zone(&column.name)?)
                    .filter(|values| values.data_type() == field.data_type())?
                    .clone(),
            );
            fields.push((table.cloned(), field.clone()));
        }
        let input = DFSchema::new_with_metadata(fields, Default::default())
            .ok()
            .filter(|_| !test.is_volatile())?;
        let schema = Scalar::schema(&types::of(input.as_arrow()));
        let rows = ChangeBatch::new(columns, vec![1; self.groups]).rows(&schema).ok()?;
        let truths = Scalar::new(test, &input).ok()?.compile(&schema).ok()?.evaluate(&rows).ok()?;
        truths.as_boolean_opt().cloned()
    }

    fn exactly(&self, test: &Expr) -> Option<Vec<Truths>> {
        let truths = self.evaluate(test, |zone| zone.is_exact.then_some(&zone.least))?;
        Some(
            truths
                .iter()
                .map(|truth| truth.map_or(NULL, |truth| if truth { TRUE } else { FALSE }))
                .collect(),
        )
    }

    fn by_parts(&self, test: &Expr) -> Option<Vec<Truths>> {
        let compared = |value: &Expr, op, other: &Expr| self.compared(value, op, other);
        Some(match test {
            Expr::Alias(alias) => self.truths(&alias.expr),
            Expr::Not(test) => negated_if(true, self.truths(test)),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => paired(self.truths(left), self.truths(right), and),
                Operator::Or => paired(self.truths(left), self.truths(right), or),
                _ => compared(left, *op, right).or_else(|| compared(right, op.swap()?, left))?,
            },
            Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
                let last =
                    else_expr.as_ref().map_or(vec![NULL; self.groups], |last| self.truths(last));
                when_then_expr.iter().rfold(last, |rest, (when, then)| {
                    let arms = self.truths(when).into_iter().zip(self.truths(then)).zip(rest);
                    arms.map(|((when, then), rest)| {
                        only_if(when & TRUE != 0, then) | only_if(when != TRUE, rest)
                    })
                    .collect()
                })
            }
            Expr::Between(test) => {
                let (low, high) = (
                    compared(&test.expr, Operator::GtEq, &test.low)?,
                    compared(&test.expr, Operator::LtEq, &test.high)?,
                );
                negated_if(test.negated, paired(low, high, and))
            }
            Expr::InList(test) if test.list.len() <= MAX_LIST => {
                let either =
                    |any, item| Some(paired(any, compared(&test.expr, Operator::Eq, item)?, or));
                negated_if(
                    test.negated,
                    test.list.iter().try_fold(vec![FALSE; self.groups], either)?,
                )
            }
            Expr::IsNull(value) | Expr::IsNotNull(value) => {
                let zone = self.rising(value)?;
                let truths = |at: usize| {
                    only_if(zone.has_null[at], TRUE) | only_if(zone.has_value[at], FALSE)
                };
                negated_if(
                    matches!(test, Expr::IsNotNull(_)),
                    (0..self.groups).map(truths).collect(),
                )
            }
            _ => return None,
        })
    }

    /// `value op other`, where the one rises with a column and the other is a constant.
    fn compared(&self, value: &Expr, op: Operator, other: &Expr) -> Option<Vec<Truths>> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let is_parameter = |part: &Expr| Ok(crate::parameters::planned(part).is_some());
        let zone = self
            .rising(value)
            .filter(|_| !other.any_column_refs() && !other.exists(is_parameter).unwrap_or(true))?;
        let (at_least, at_most) =
            (|| self.compared(value, GtEq, other), || self.compared(value, LtEq, other));
        match op {
            Eq | NotEq => {
                return Some(negated_if(op == NotEq, paired(at_least()?, at_most()?, and)));
            }
            Lt | LtEq => return Some(negated_if(true, self.compared(value, op.negate()?, other)?)),
            Gt | GtEq => {}
            _ => return None,
        }
        let test = binary_expr(value.clone(), op, other.clone());
        let (least, greatest) = (
            self.evaluate(&test, |zone| Some(&zone.least))?,
            self.evaluate(&test, |zone| Some(&zone.greatest))?,
        );
        let truths = |(at, (least, greatest)): (usize, (Option<bool>, Option<bool>))| {
            let of_values =
                only_if(greatest != Some(false), TRUE) | only_if(least != Some(true), FALSE);
            only_if(zone.has_value[at], of_values) | only_if(zone.has_null[at], NULL)
        };
        Some(least.iter().zip(&greatest).enumerate().map(truths).collect())
    }

    /// The zone of the column that `value` never falls with, and is NULL just where that is.
    fn rising(&self, value: &Expr) -> Option<&Zone> {
        let keeps_order = |from: &Expr| {
            let is_time = |data_type: &DataType| {
                matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
            };
            let (from, to) = (type_of(from, self.schema), type_of(value, self.schema));
            (is_time(&from) && is_time(&to)
                || from.is_numeric() && !from.is_floating() && to.is_numeric())
            .then_some(())
        };
        match value {
            Expr::Column(column) => self.zone(&column.name),
            Expr::Alias(alias) => self.rising(&alias.expr),
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("__key", [value]) => self.rising(value),
                ("__cast", [from, ..]) => keeps_order(from).and_then(|()| self.rising(from)),
                ("date_trunc" | "date_bin", [Expr::Literal(grain, _), time, origin @ ..])
                    if !grain.is_null()
                        && origin.iter().all(|origin| {
                            origin.as_literal().is_some_and(|origin| !origin.is_null())
                        }) =>
                {
                    keeps_order(time).and_then(|()| self.rising(time))
                }
                _ => None,
            },
            _ => None,
        }
    }
}
