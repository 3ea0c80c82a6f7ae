//! A rewritten logical plan as the operators that keep it. Each step's output has the columns of
//! its logical schema, in that order.

mod aggregate;
mod band;
mod join;
mod recursion;
mod slices;
mod window;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{Expr, LogicalPlan, Unnest, lit};
use viewmill_change::{Code, Error, RelationId, Result, types};
use viewmill_plan::{Node, Plan, Scalar, SortKey, Step};

use crate::algebra::{self, bare, conjuncts};
use crate::keeping::Keeping;
use crate::progress::{self, Progress};
use crate::relation::{Provider, Relations, scanned_columns};

/// How to keep a view.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct ViewPlan {
    pub plan: Plan,
    pub schema: SchemaRef,
    /// The columns of its `GROUP BY`, if it has one and shows them all.
    pub key: Option<Vec<usize>>,
    /// The columns by which its last operator finds rows, or none.
    pub index: Vec<usize>,
    /// The order in which it is read.
    pub order: Vec<SortKey>,
    #[serde(default)]
    pub keeping: Keeping,
    /// How far event time has got in its columns.
    #[serde(default)]
    pub progress: Progress,
    /// The relations that it takes to change as they have promised: only by growing, or only in open
    /// windows. It must be computed again if one of them is replaced.
    #[serde(default)]
    pub relies_on: Vec<RelationId>,
}

pub(crate) fn view(
    logical: &LogicalPlan,
    schema: SchemaRef,
    order: Vec<SortKey>,
    keeping: Keeping,
    catalog: &dyn Relations,
) -> Result<ViewPlan> {
    let lowering = Lowering { catalog, max_recursion: keeping.max_recursion };
    let plan = retyped(lowering.lower(logical)?, &types::of(&schema))?;
    let key = group_key(&plan);
    let (mut plan, progress) = progress::follow(plan, keeping, catalog)?;
    slices::slice_hops(&mut plan);
    let index = index(&plan).unwrap_or_default();
    let relies_on = progress::relied_on(&plan, catalog);
    Ok(ViewPlan { key, index, plan, schema, order, keeping, progress, relies_on })
}

fn group_key(plan: &Plan) -> Option<Vec<usize>> {
    shown_key(plan, |node| match node {
        Node::Aggregate { grouping, .. } => Some(grouping.keys.len()),
        _ => None,
    })
}

fn index(plan: &Plan) -> Option<Vec<usize>> {
    let last = if let Node::Map { input, .. } = &plan.node { input } else { plan };
    if !last.has_rows() {
        return None;
    }
    group_key(plan).or(shown_key(plan, |node| match node {
        Node::Window { windowing, .. } => windowing.bound.map(|_| windowing.partition_keys),
        _ => None,
    }))
}

/// Where the output shows the last operator's keys, of which `count` says how many it has.
fn shown_key(plan: &Plan, count: fn(&Node) -> Option<usize>) -> Option<Vec<usize>> {
    let Node::Map { input, steps } = &plan.node else {
        return Some((0..count(&plan.node)?).collect());
    };
    steps.iter().try_fold(Vec::from_iter(0..count(&input.node)?), |key, step| match step {
        Step::Filter(_) => Some(key),
        Step::Project(scalars) => {
            key.iter().map(|&k| scalars.iter().position(|s| s.as_column() == Some(k))).collect()
        }
        Step::Unnest { .. } | Step::Repeat(_) => None,
    })
}

fn refusal(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("a materialized view cannot hold {what}"))
}

fn retyped(plan: Plan, wanted: &[DataType]) -> Result<Plan> {
    let column = |(at, (from, to))| {
        if from == to { Scalar::Column(at) } else { Scalar::Column(at).cast(to) }
    };
    let scalars = plan.types.iter().zip(wanted).enumerate().map(column).collect();
    plan.then(Step::Project(scalars))
}

/// The columns that an operator needs, each computed once.
struct Columns<'a> {
    schema: &'a DFSchema,
    scalars: Vec<Scalar>,
}

impl<'a> Columns<'a> {
    /// Starts with `keys`, one column each.
    fn new<'e>(schema: &'a DFSchema, keys: impl IntoIterator<Item = &'e Expr>) -> Result<Self> {
        Ok(Self {
            schema,
            scalars: keys.into_iter().map(|key| Scalar::new(key, schema)).collect::<Result<_>>()?,
        })
    }

    fn add(&mut self, scalar: Scalar) -> usize {
        self.scalars.iter().position(|other| *other == scalar).unwrap_or_else(|| {
            self.scalars.push(scalar);
            self.scalars.len() - 1
        })
    }

    fn add_expr(&mut self, expr: &Expr) -> Result<usize> {
        Ok(self.add(Scalar::new(expr, self.schema)?))
    }

    /// Adds the first `count` columns of the input, and says where each is.
    fn add_inputs(&mut self, count: usize) -> Vec<usize> {
        (0..count).map(|column| self.add(Scalar::Column(column))).collect()
    }

    fn sort_key(&mut self, sort: &datafusion_expr::SortExpr) -> Result<SortKey> {
        Ok(SortKey {
            column: self.add_expr(&sort.expr)?,
            descending: !sort.asc,
            nulls_first: sort.nulls_first,
        })
    }

    /// Computes them over `input`.
    fn over(self, input: Plan) -> Result<Plan> {
        input.then(Step::Project(self.scalars))
    }
}

struct Lowering<'a> {
    catalog: &'a dyn Relations,
    max_recursion: u64,
}

impl Lowering<'_> {
    fn lower(&self, logical: &LogicalPlan) -> Result<Plan> {
        let declared = types::of(logical.schema().as_arrow());
        let scalars = |exprs: &[Expr], schema| {
            exprs.iter().map(|expr| Scalar::new(expr, schema)).collect::<Result<Vec<_>>>()
        };
        let plan = match logical {
            LogicalPlan::TableScan(scan) => {
                let Some(relation) = Provider::unread(scan) else {
                    return Ok(recursion::own_rows(scan.table_name.table(), declared));
                };
                let (columns, append_only) =
                    self.catalog.layout(relation.id, &scanned_columns(scan))?;
                let node = Node::Scan { relation: relation.id, name: relation.name, columns };
                Plan::new(node, declared.clone(), append_only)
            }
            LogicalPlan::EmptyRelation(empty) => {
                let rows = if empty.produce_one_row { vec![Vec::new()] } else { Vec::new() };
                Plan::new(Node::Values { rows }, declared.clone(), true)
            }
            LogicalPlan::Values(values) => {
                let none = DFSchema::empty();
                let rows = values
                    .values
                    .iter()
                    .map(|row| row.iter().map(|value| Scalar::new(value, &none)).collect());
                Plan::new(
                    Node::Values { rows: rows.collect::<Result<_>>()? },
                    declared.clone(),
                    true,
                )
            }
            LogicalPlan::Projection(node) => self
                .lower(&node.input)?
                .then(Step::Project(scalars(&node.expr, node.input.schema())?))?,
            LogicalPlan::Filter(node) => {
                let input = self.before_filter(&node.input, &node.predicate)?;
                filtered(input, &conjuncts(&node.predicate), node.input.schema())?
            }
            LogicalPlan::SubqueryAlias(node) => self.lower(&node.input)?,
            LogicalPlan::Sort(node) => self.lower(&node.input)?,
            LogicalPlan::Aggregate(node) => self.aggregate(node)?,
            LogicalPlan::Join(node) => self.join(node)?,
            LogicalPlan::Window(node) => self.window(node, None)?,
            LogicalPlan::Limit(node) => self.limit(node)?,
            LogicalPlan::Unnest(node) => self.unnest(node)?,
            LogicalPlan::Union(node) => union(
                node.inputs.iter().map(|input| self.lower(input)).collect::<Result<_>>()?,
                &declared,
            )?,
            LogicalPlan::RecursiveQuery(node) => {
                let terms = [self.lower(&node.static_term)?, self.lower(&node.recursive_term)?];
                recursion::recursive(node, terms, self.max_recursion)?
            }
            other => unreachable!("the binder makes no {}", other.display()),
        };
        retyped(plan, &declared)
    }

    /// Lowers the input of a filter, whose `test` may put a bound on a ranking.
    fn before_filter(&self, logical: &LogicalPlan, test: &Expr) -> Result<Plan> {
        match logical {
            LogicalPlan::Window(node) => self.window(node, Some(test)),
            LogicalPlan::Projection(node)
                if node.expr.iter().all(|expr| expr.try_as_col().is_some()) =>
            {
                Columns::new(node.input.schema(), &node.expr)?
                    .over(self.before_filter(&node.input, test)?)
            }
            other => self.lower(other),
        }
    }

    fn unnest(&self, node: &Unnest) -> Result<Plan> {
        let columns: Vec<usize> =
            node.list_type_columns.iter().map(|(column, _)| *column).collect();
        // Copies of a row are one change with a greater diff.
        if let LogicalPlan::Projection(select) = node.input.as_ref()
            && let [column] = columns[..]
            && let Expr::ScalarFunction(call) = bare(&select.expr[column])
            && call.name() == "__copies"
        {
            let mut exprs = select.expr.clone();
            exprs[column] = call.args[0].clone();
            let counted =
                Columns::new(select.input.schema(), &exprs)?.over(self.lower(&select.input)?)?;
            let mut blanked: Vec<Scalar> = (0..exprs.len()).map(Scalar::Column).collect();
            blanked[column] = Scalar::literal(&ScalarValue::Null)?;
            return counted.then(Step::Repeat(column))?.then(Step::Project(blanked));
        }
        self.lower(&node.input)?.then(Step::Unnest { columns, keep_null: false })
    }
}

fn union(inputs: Vec<Plan>, types: &[DataType]) -> Result<Plan> {
    let inputs =
        inputs.into_iter().map(|input| retyped(input, types)).collect::<Result<Vec<_>>>()?;
    let append_only = inputs.iter().all(|input| input.append_only);
    Ok(Plan::new(Node::Union { inputs }, types.to_vec(), append_only))
}

/// The rows that pass all `tests`, and while they do if some depend on the clock.
fn filtered(mut plan: Plan, tests: &[&Expr], schema: &DFSchema) -> Result<Plan> {
    let (mut leaves, mut enters) = (Vec::new(), Vec::new());
    for test in tests {
        match test {
            Expr::ScalarFunction(call) if call.name() == "__clock" => {
                plan = plan.then(Step::Filter(Scalar::new(
                    &call.args[0].clone().is_not_null(),
                    schema,
                )?))?;
                (if call.args[1] == lit(true) { &mut enters } else { &mut leaves })
                    .push(call.args[0].clone());
            }
            other => plan = plan.then(Step::Filter(Scalar::new(other, schema)?))?,
        }
    }
    if leaves.is_empty() && enters.is_empty() {
        return Ok(plan);
    }
    let extreme = |name, never: i64, mut times: Vec<Expr>| match times.len() {
        0 | 1 => times.pop().unwrap_or(lit(never)),
        _ => algebra::call(name, times, DataType::Int64),
    };
    let width = plan.types.len();
    let mut columns = Columns::new(
        schema,
        &[extreme("greatest", i64::MIN, enters), extreme("least", i64::MAX, leaves)],
    )?;
    columns.scalars.extend((0..width).map(Scalar::Column));
    let types = plan.types.clone();
    Ok(Plan::new(Node::Timed { input: Box::new(columns.over(plan)?) }, types, false))
}
