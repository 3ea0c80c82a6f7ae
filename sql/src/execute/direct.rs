//! A query that only filters, computes and limits the rows of one relation. Its expressions are
//! compiled once and run on the caller's thread, which is what makes a look-up or a write by key short.
//!
//! The parameters travel as further columns, so a query that has them must find its rows by key.

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType};
use viewmill_change::{ChangeBatch, Result, types};
use viewmill_plan::{Compiled, Scalar};

use super::{Fetch, Run, Scan};
use crate::relation::{Provider, Relation, scanned_columns};
use crate::sieve::Sieve;
use crate::{algebra, lookup, parameters};

const MAX_PARAMETERS: usize = 64;

pub(crate) struct Direct {
    /// None is one row with no columns.
    source: Option<Source>,
    steps: Vec<Step>,
}

struct Source {
    relation: Relation,
    columns: Vec<String>,
    /// The values that each column of the key may have.
    keys: Option<Vec<Expressions>>,
    sieve: Option<Sieve>,
}

enum Step {
    Filter(Expressions),
    Project(Expressions),
    Limit { skip: usize, count: usize },
}

/// Expressions over some columns and then the parameters.
struct Expressions {
    compiled: Vec<Compiled>,
    schema: SchemaRef,
}

impl Expressions {
    fn new(exprs: &[Expr], input: &DFSchema, parameters: &[DataType]) -> Option<Self> {
        let name = |index: usize| format!("\u{1}${index}");
        let named = types::schema(
            parameters
                .iter()
                .enumerate()
                .map(|(index, data_type)| (name(index), data_type.clone())),
        );
        let input = input.join(&named.try_into().ok()?).ok()?;
        let schema = Scalar::schema(&types::of(input.as_arrow()));
        let as_column = |part: Expr| {
            Ok(match parameters::planned(&part) {
                Some(index) => Transformed::yes(Expr::Column(Column::from_name(name(index)))),
                None => Transformed::no(part),
            })
        };
        let compile = |expr: &Expr| {
            Scalar::new(&expr.clone().transform_up(as_column).ok()?.data, &input)
                .ok()?
                .compile(&schema)
                .ok()
        };
        Some(Self { compiled: exprs.iter().map(compile).collect::<Option<_>>()?, schema })
    }

    fn evaluate(&self, rows: &ChangeBatch, parameters: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let spread = |value: &ArrayRef| match rows.len() {
            1 => Ok(value.clone()),
            count => Ok(take(value, &UInt32Array::from_value(0, count), None)?),
        };
        let columns = rows
            .columns()
            .iter()
            .cloned()
            .map(Ok)
            .chain(parameters.iter().map(spread))
            .take(self.schema.fields().len());
        let input: RecordBatch =
            rows.with_columns(columns.collect::<Result<_>>()?).rows(&self.schema)?;
        self.compiled.iter().map(|expr| expr.evaluate(&input)).collect()
    }
}

impl Direct {
    /// None if the plan does more.
    pub fn new(mut plan: &LogicalPlan, parameters: &[DataType]) -> Option<Self> {
        if parameters.len() > MAX_PARAMETERS {
            return None;
        }
        let (mut steps, mut filter) = (Vec::new(), None);
        let source = loop {
            let over_input =
                |exprs: &[Expr]| Expressions::new(exprs, plan.inputs()[0].schema(), parameters);
            match plan {
                LogicalPlan::EmptyRelation(none)
                    if none.produce_one_row && none.schema.fields().is_empty() =>
                {
                    break None;
                }
                LogicalPlan::TableScan(scan) => {
                    let relation =
                        Provider::unread(scan).filter(|relation| !relation.is_external)?;
                    let choices = filter.and_then(|filter| lookup::key_choices(filter, &relation));
                    let compile = |values: &Vec<Expr>| {
                        Expressions::new(values, &DFSchema::empty(), parameters)
                    };
                    let keys: Option<Vec<_>> =
                        choices.and_then(|choices| choices.iter().map(compile).collect());
                    (keys.is_some() || parameters.is_empty()).then_some(())?;
                    let sieve = filter.map(|filter| Sieve::new(filter, &scan.projected_schema));
                    break Some(Source { relation, columns: scanned_columns(scan), keys, sieve });
                }
                LogicalPlan::SubqueryAlias(_) => {}
                LogicalPlan::Filter(node) => {
                    for test in algebra::conjuncts(&node.predicate).into_iter().rev() {
                        steps.push(Step::Filter(over_input(std::slice::from_ref(test))?));
                    }
                }
                LogicalPlan::Projection(node) => steps.push(Step::Project(over_input(&node.expr)?)),
                LogicalPlan::Limit(node) => {
                    match (node.get_skip_type().ok()?, node.get_fetch_type().ok()?) {
                        (SkipType::Literal(skip), FetchType::Literal(count)) => {
                            steps.push(Step::Limit { skip, count: count.unwrap_or(usize::MAX) })
                        }
                        _ => return None,
                    }
                }
                _ => return None,
            }
            filter =
                if let LogicalPlan::Filter(node) = plan { Some(&node.predicate) } else { None };
            plan = plan.inputs()[0];
        };
        steps.reverse();
        Some(Self { source, steps })
    }

    pub fn run(&self, run: &Run, fetch: Fetch) -> Result<Vec<ChangeBatch>> {
        let one_row = ChangeBatch::new(Vec::new(), vec![1]);
        let input = match &self.source {
            None => vec![one_row],
            Some(Source { relation, columns, keys, sieve }) => {
                let choices = |values: &Expressions| {
                    let values = values.evaluate(&one_row, run.parameters).ok()?;
                    concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()
                };
                let keys = keys.as_ref().and_then(|keys| {
                    lookup::combined(
                        &keys.iter().map(choices).collect::<Option<Vec<_>>>()?,
                        relation,
                    )
                });
                fetch(&[Scan {
                    relation: relation.id,
                    columns: columns.clone(),
                    keys,
                    key_columns: relation.key.clone(),
                    sieve: sieve.clone(),
                }])?
                .remove(0)
            }
        };
        let (mut output, mut seen, mut is_full) =
            (Vec::new(), vec![0usize; self.steps.len()], false);
        for rows in input.into_iter().flat_map(ChangeBatch::repeated) {
            (run.watch)()?;
            let mut rows = rows?;
            for (step, seen) in self.steps.iter().zip(&mut seen) {
                rows = match step {
                    _ if rows.is_empty() => break,
                    Step::Filter(test) => {
                        rows.filter(test.evaluate(&rows, run.parameters)?[0].as_boolean())
                    }
                    Step::Project(exprs) => {
                        rows.with_columns(exprs.evaluate(&rows, run.parameters)?)
                    }
                    Step::Limit { skip, count } => {
                        let [start, end] = [*skip, skip.saturating_add(*count)]
                            .map(|bound| bound.saturating_sub(*seen));
                        (*seen, is_full) = (*seen + rows.len(), is_full || end <= rows.len());
                        rows.slice(
                            start.min(rows.len()),
                            end.min(rows.len()) - start.min(rows.len()),
                        )
                    }
                };
            }
            output.extend((!rows.is_empty()).then_some(rows));
            if is_full {
                break;
            }
        }
        Ok(output)
    }
}
