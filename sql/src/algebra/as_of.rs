//! An as-of join, as a window over the rows of both its sides. They are sorted so that a left row's
//! match is the next right row among those with its keys.

use arrow::datatypes::DataType;
use datafusion_common::{Column, DFSchema};
use datafusion_expr::{Expr, LogicalPlan, Operator, SortExpr, lit};
use viewmill_change::types;
use viewmill_plan::AS_OF;

use super::{
    Names, Output, all_of, conjuncts, filter, is_over, null, over, project, same, type_of,
    typed_columns, union, window, window_call,
};

/// What an as-of join's tests come to.
pub(crate) struct AsOf {
    /// Each pair of a left and a right value that must be equal.
    keys: Vec<[Expr; 2]>,
    times: [Expr; 2],
    /// How the left time compares with the right.
    op: Operator,
    /// What a right row must pass to be a match.
    right_tests: Vec<Expr>,
    /// Which comes first of the right rows that have the same time.
    pub ties: Vec<SortExpr>,
}

impl AsOf {
    /// It is None unless just one of `tests` orders a value of each side, and each of the others is an
    /// equality of the sides or reads only one.
    pub fn of(tests: &[Expr], sides: [&DFSchema; 2]) -> Option<Self> {
        use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq};
        let (mut keys, mut orders, mut right_tests) = (Vec::new(), Vec::new(), Vec::new());
        for test in tests.iter().flat_map(conjuncts) {
            if test.is_volatile() || super::has(test, |part| super::subquery_of(part).is_some()) {
                return None;
            } else if is_over(test, sides[1]) {
                right_tests.push(test.clone());
                continue;
            } else if is_over(test, sides[0]) {
                keys.push([same(test.clone(), lit(true)), lit(true)]);
                continue;
            }
            let Expr::BinaryExpr(pair) = test else { return None };
            let (values, op) = match is_over(&pair.left, sides[0]) {
                true => ([&pair.left, &pair.right], pair.op),
                false => ([&pair.right, &pair.left], pair.op.swap()?),
            };
            let values = values.map(|value| value.as_ref().clone());
            if !is_over(&values[0], sides[0]) || !is_over(&values[1], sides[1]) {
                return None;
            }
            right_tests.extend((op != IsNotDistinctFrom).then(|| values[1].clone().is_not_null()));
            match op {
                Eq | IsNotDistinctFrom => keys.push(values),
                Gt | GtEq | Lt | LtEq => orders.push((values, op)),
                _ => return None,
            }
        }
        let [(times, op)] = orders.try_into().ok()?;
        Some(Self { keys, times, op, right_tests, ties: Vec::new() })
    }

    /// Whether the match is the first right row in the order of `key`.
    pub fn is_first_by(&self, key: &SortExpr) -> bool {
        key.expr == self.times[1] && key.asc != self.looks_back()
    }

    fn looks_back(&self) -> bool {
        matches!(self.op, Operator::Gt | Operator::GtEq)
    }

    /// Whether something that it computes for every right row can fail.
    pub fn can_fail(&self) -> bool {
        self.right_tests.iter().chain(self.ties.iter().map(|key| &key.expr)).any(super::can_fail)
    }

    /// The columns of `left` and then those of `right`.
    pub fn join(
        self,
        left: LogicalPlan,
        right: LogicalPlan,
        is_outer: bool,
        names: &mut Names,
    ) -> LogicalPlan {
        let schemas = [left.schema().clone(), right.schema().clone()];
        let mut both = Sides { schemas: [&schemas[0], &schemas[1]], columns: Vec::new(), names };
        let (is_strict, looks_back) =
            (matches!(self.op, Operator::Gt | Operator::Lt), self.looks_back());
        let keys = Vec::from_iter(self.keys.into_iter().map(|key| both.add("key", key)));
        let time = both.add("time", self.times);
        let is_right = both.add("is_right", [lit(false), lit(true)]);
        let mut order =
            vec![time.sort(!looks_back, false), is_right.clone().sort(!is_strict, false)];
        let shared = both.columns.len();
        for key in self.ties {
            order.push(SortExpr { expr: both.add_own("tie", 1, key.expr), ..key });
        }
        let [mut shown, wanted] = [0, 1].map(|side| both.outputs(side, shared));

        let call = |value: Expr, data_type: DataType| {
            let mut params = over(keys.clone(), order.clone());
            params.args = vec![value, is_right.clone()];
            window_call(AS_OF, data_type, params)
        };
        let mut calls = Vec::new();
        for ((value, column), (_, data_type)) in wanted.into_iter().zip(typed_columns(&schemas[1]))
        {
            calls.push((call(value, data_type), column.clone()));
            shown.push(super::kept(column));
        }
        let mut tests = vec![!is_right.clone()];
        if !is_outer {
            let found = both.names.column("found");
            calls.push((call(is_right.clone(), DataType::Boolean), found.clone()));
            tests.push(Expr::Column(found).is_not_null());
        }
        let rows = both.rows([left, filter(right, vec![all_of(self.right_tests)])]);
        project(filter(window(rows, calls), tests), shown)
    }
}

/// The columns of the rows of both sides together.
struct Sides<'a> {
    schemas: [&'a DFSchema; 2],
    /// Each with its value for a left row and for a right row.
    columns: Vec<([Expr; 2], Column)>,
    names: &'a mut Names,
}

impl Sides<'_> {
    fn add(&mut self, name: &str, values: [Expr; 2]) -> Expr {
        let column = self.names.column(name);
        self.columns.push((values, column.clone()));
        Expr::Column(column)
    }

    /// Adds one that is NULL in the other side's rows.
    fn add_own(&mut self, name: &str, side: usize, value: Expr) -> Expr {
        let mut values = [null(&type_of(&value, self.schemas[side])), value];
        values.swap(1, side);
        self.add(name, values)
    }

    /// Where each column of a side is. One that is among the first `shared` is not stored again,
    /// unless sorting gives it another form.
    fn outputs(&mut self, side: usize, shared: usize) -> Vec<Output> {
        let mut outputs = Vec::new();
        for (column, data_type) in typed_columns(self.schemas[side]) {
            let own = Expr::Column(column.clone());
            let place = match self.columns[..shared].iter().find(|(values, _)| values[side] == own)
            {
                Some((_, place)) if !types::has_equal_forms(&data_type) => place.clone().into(),
                _ => self.add_own(&column.name, side, own),
            };
            outputs.push((place, column));
        }
        outputs
    }

    fn rows(self, inputs: [LogicalPlan; 2]) -> LogicalPlan {
        let names = Vec::from_iter(self.columns.iter().map(|(_, column)| column.clone()));
        let widened = |(side, input): (usize, LogicalPlan)| {
            let outputs =
                self.columns.iter().map(|(values, name)| (values[side].clone(), name.clone()));
            project(input, outputs.collect())
        };
        union(inputs.into_iter().enumerate().map(widened).collect(), &names)
    }
}
