//! A query that only filters, computes and limits the rows of one relation. Its expressions are
//! compiled once and its scan is made once, which is what makes a look-up or a write by key short.
//!
//! The parameters travel as further columns, so a query that has them must find its rows by key.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use crossbeam::atomic::AtomicCell;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, DFSchema};
use datafusion_expr::{Expr, FetchType, LogicalPlan, SkipType};
use viewmill_change::{ChangeBatch, Code, Result, types};
use viewmill_plan::catalog::spread;
use viewmill_plan::{Compiled, Scalar};

use super::{Fetch, Run, Scan};
use crate::relation::Provider;
use crate::{algebra, lookup, parameters};

const MAX_PARAMETERS: usize = 64;

pub(crate) struct Direct {
    /// None is one row with no columns.
    source: Option<Source>,
    steps: Vec<Step>,
}

struct Source {
    /// What is fetched, but for its keys.
    scan: Scan,
    /// A copy of that, which each run takes, gives its own keys, and leaves for the next.
    spare_scan: AtomicCell<Option<Box<Scan>>>,
    column_types: Vec<DataType>,
    key_types: Vec<DataType>,
    /// The values that each column of the key may have.
    keys: Option<Vec<Expressions>>,
}

enum Step {
    Filter(Expressions),
    Project(Expressions),
    Limit { skip: usize, count: usize },
}

/// Expressions over some columns and then the parameters.
struct Expressions {
    compiled: Vec<Compiled>,
    /// How many of the parameters they need, which is none if they read none.
    parameters: usize,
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
        let reads_parameter =
            |expr: &Expr| algebra::has(expr, |part| parameters::planned(part).is_some());
        Some(Self {
            compiled: exprs.iter().map(compile).collect::<Option<_>>()?,
            parameters: if exprs.iter().any(reads_parameter) { parameters.len() } else { 0 },
        })
    }

    /// Each one's values for `count` rows that have these `columns`.
    fn evaluate(
        &self,
        columns: &[ArrayRef],
        count: usize,
        parameters: &[ArrayRef],
    ) -> Result<Vec<ArrayRef>> {
        let over = |input: &[ArrayRef]| -> Result<Vec<ArrayRef>> {
            self.compiled.iter().map(|expr| expr.evaluate_columns(input, count)).collect()
        };
        if self.parameters == 0 {
            return over(columns);
        }
        let mut input = Vec::with_capacity(columns.len() + self.parameters);
        input.extend_from_slice(columns);
        for value in parameters.iter().take(self.parameters) {
            input.push(spread(value, count)?);
        }
        over(&input)
    }
}

impl Source {
    fn fetch(&self, parameters: &[ArrayRef], fetch: Fetch) -> Result<Vec<ChangeBatch>> {
        let mut scan = self.spare_scan.take().unwrap_or_else(|| Box::new(self.scan.clone()));
        scan.keys = self.wanted_keys(parameters);
        let fetched = fetch(std::slice::from_ref(&*scan));
        scan.keys = None;
        self.spare_scan.store(Some(scan));
        let batches = fetched?.remove(0);
        let is_as_planned = |batch: &ChangeBatch| {
            let given = batch.columns().iter().map(|column| column.data_type());
            batch.is_empty() || given.eq(&self.column_types)
        };
        if !batches.iter().all(is_as_planned) {
            let error =
                Code::Conflict.error("the columns have changed since the query was planned");
            return Err(error.with_hint("run it again"));
        }
        Ok(batches)
    }

    /// None if all rows are to be read.
    fn wanted_keys(&self, parameters: &[ArrayRef]) -> Option<Vec<ArrayRef>> {
        let mut choices = Vec::with_capacity(self.key_types.len());
        for allowed in self.keys.as_ref()? {
            let mut values = allowed.evaluate(&[], 1, parameters).ok()?;
            choices.push(match values.len() {
                1 => values.remove(0),
                _ => concat(&Vec::from_iter(values.iter().map(AsRef::as_ref))).ok()?,
            });
        }
        lookup::combined(&choices, &self.key_types)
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
                    let mut relation =
                        Provider::unread(scan).filter(|relation| !relation.is_external)?;
                    let is_indexed = lookup::choose_index_for(&mut relation, filter);
                    let choices = filter.and_then(|filter| lookup::key_choices(filter, &relation));
                    let compile = |values: &Vec<Expr>| {
                        Expressions::new(values, &DFSchema::empty(), parameters)
                    };
                    let keys: Option<Vec<_>> =
                        choices.and_then(|choices| choices.iter().map(compile).collect());
                    (keys.is_some() || parameters.is_empty()).then_some(())?;
                    break Some(Source {
                        scan: Scan { is_indexed, ..Scan::new(scan, &relation, filter) },
                        spare_scan: AtomicCell::new(None),
                        column_types: types::of(scan.projected_schema.as_arrow()),
                        key_types: lookup::key_types(&relation)?,
                        keys,
                    });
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
        let input = match &self.source {
            None => vec![ChangeBatch::new(Vec::new(), vec![1])],
            Some(source) => source.fetch(run.parameters, fetch)?,
        };
        run.compute(|| self.apply_steps(input, run))
    }

    fn apply_steps(&self, input: Vec<ChangeBatch>, run: &Run) -> Result<Vec<ChangeBatch>> {
        let (mut output, mut seen, mut is_full) =
            (Vec::new(), vec![0usize; self.steps.len()], false);
        let mut bytes = 0;
        for rows in input.into_iter().flat_map(ChangeBatch::repeated) {
            (run.watch)()?;
            let mut rows = rows?;
            for (step, seen) in self.steps.iter().zip(&mut seen) {
                rows = match step {
                    _ if rows.is_empty() => break,
                    Step::Filter(test) => {
                        let passes = test.evaluate(rows.columns(), rows.len(), run.parameters)?;
                        let passes = passes[0].as_boolean();
                        if passes.true_count() == rows.len() {
                            continue;
                        }
                        rows.filter(passes)
                    }
                    Step::Project(exprs) => rows.with_columns(exprs.evaluate(
                        rows.columns(),
                        rows.len(),
                        run.parameters,
                    )?),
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
            if !rows.is_empty() {
                run.gather(rows, &mut output, &mut bytes)?;
            }
            if is_full {
                break;
            }
        }
        Ok(output)
    }
}
