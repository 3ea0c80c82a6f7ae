//! The names of the aggregates that a view can keep, and how DataFusion is to plan a call of one.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::AggregateOrderSensitivity;
use datafusion_expr::{Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature};
use datafusion_physical_expr::expressions::Literal;
use viewmill_change::{Code, types};

use super::accumulating::Accumulating;
use crate::{Aggregate, Call, SortKey, Statistic, to_datafusion};

/// Each aggregate, with its constants at their defaults, and its names.
static AGGREGATES: [(Aggregate, &[&str]); 35] = {
    use Aggregate::*;
    use Statistic::*;
    [
        (Count, &["count", "regr_count", "approx_count_distinct", "approx_distinct"]),
        (CountIf, &["countif", "count_if"]),
        (Sum, &["sum"]),
        (Avg, &["avg", "mean"]),
        (Min, &["min", "any_value"]),
        (Max, &["max"]),
        (MinBy, &["min_by"]),
        (MaxBy, &["max_by"]),
        (BitAnd, &["bit_and"]),
        (BitOr, &["bit_or"]),
        (BitXor, &["bit_xor"]),
        (BoolAnd, &["bool_and", "logical_and", "every"]),
        (BoolOr, &["bool_or", "logical_or"]),
        (Variance { sample: true, root: false }, &["variance", "var_samp", "var", "var_sample"]),
        (Variance { sample: false, root: false }, &["var_pop", "var_population"]),
        (Variance { sample: true, root: true }, &["stddev", "stddev_samp"]),
        (Variance { sample: false, root: true }, &["stddev_pop"]),
        (Array { ignore_nulls: false, limit: None }, &["array_agg"]),
        (String { delimiter: std::string::String::new(), limit: None }, &["string_agg"]),
        (End { last: false, ignore_nulls: false }, &["first_value"]),
        (End { last: true, ignore_nulls: false }, &["last_value"]),
        (Percentile { fraction: 0.5, continuous: true }, &["median", "approx_median"]),
        (
            Percentile { fraction: 0.5, continuous: true },
            &["percentile_cont", "quantile_cont", "approx_percentile_cont"],
        ),
        (Percentile { fraction: 0.5, continuous: false }, &["percentile_disc"]),
        (Regression(CovariancePopulation), &["covar_pop"]),
        (Regression(CovarianceSample), &["covar_samp", "covar"]),
        (Regression(Correlation), &["corr"]),
        (Regression(Fit), &["regr_r2"]),
        (Regression(Slope), &["regr_slope"]),
        (Regression(Intercept), &["regr_intercept"]),
        (Regression(MeanX), &["regr_avgx"]),
        (Regression(MeanY), &["regr_avgy"]),
        (Regression(SquaresX), &["regr_sxx"]),
        (Regression(SquaresY), &["regr_syy"]),
        (Regression(Products), &["regr_sxy"]),
    ]
};

/// An aggregate that a view can keep, under one of its names.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Retractable(&'static str);

impl Retractable {
    pub fn names() -> impl Iterator<Item = &'static str> {
        AGGREGATES.iter().flat_map(|(_, names)| names.iter().copied())
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::names().find(|ours| *ours == name).map(Self)
    }

    fn takes_fraction(&self) -> bool {
        matches!(self.aggregate(), Aggregate::Percentile { .. }) && !self.0.ends_with("median")
    }

    fn is_distinct(&self) -> bool {
        self.0.ends_with("_distinct")
    }

    /// The call on input columns `0..`, given the value of each argument that is a constant.
    pub fn call(
        &self,
        constants: &[Option<ScalarValue>],
        distinct: bool,
        ignore_nulls: bool,
    ) -> viewmill_change::Result<Call> {
        use Aggregate::*;
        let name = self.0.to_uppercase();
        let refuse = |why: &str| Code::BadStatement.error(format!("{name}: {why}"));
        let limit = |index: usize| match constants.get(index) {
            None => Ok(None),
            Some(Some(ScalarValue::Int64(Some(limit @ 0..)))) => Ok(Some(*limit as usize)),
            Some(_) => Err(refuse("LIMIT must be a constant that is not negative")),
        };
        let aggregate = match (self.aggregate(), constants.get(1)) {
            (Array { .. }, _) => Array { ignore_nulls, limit: limit(1)? },
            (End { last, .. }, _) => End { last, ignore_nulls },
            (String { .. }, Some(Some(ScalarValue::Utf8(text)))) => {
                String { delimiter: text.clone().unwrap_or_default(), limit: limit(2)? }
            }
            (String { .. }, _) => return Err(refuse("the delimiter must be a constant")),
            (
                Percentile { continuous, .. },
                Some(&Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0)))),
            ) => Percentile { fraction, continuous },
            _ if self.takes_fraction() => {
                return Err(refuse("the fraction must be a constant from 0 to 1"));
            }
            (other, _) => other,
        };
        let args = match aggregate {
            Count => (0..constants.len())
                .filter(|&arg| distinct || constants[arg].as_ref().is_none_or(ScalarValue::is_null))
                .collect(),
            MinBy | MaxBy | Regression(_) => vec![0, 1],
            _ => vec![0],
        };
        let distinct = distinct || self.is_distinct();
        Ok(Call { distinct, ..Call::new(aggregate, &args) })
    }

    fn aggregate(&self) -> Aggregate {
        AGGREGATES
            .iter()
            .find(|(_, names)| names.contains(&self.0))
            .expect("the name is one of these")
            .0
            .clone()
    }

    /// Whether an `ORDER BY` inside the call can change its result.
    pub fn is_ordered(&self) -> bool {
        use Aggregate::*;
        matches!(self.aggregate(), Array { .. } | String { .. } | End { .. } | Percentile { .. })
    }

    fn accumulate(&self, args: &AccumulatorArgs, append_only: bool) -> Result<Accumulating> {
        let constant = |expr: &Arc<dyn datafusion_physical_expr::PhysicalExpr>| {
            expr.downcast_ref::<Literal>().map(|literal| literal.value().clone())
        };
        let constants: Vec<_> = args.exprs.iter().map(constant).collect();
        let mut call =
            self.call(&constants, args.is_distinct, args.ignore_nulls).map_err(to_datafusion)?;
        let mut types: Vec<DataType> =
            args.expr_fields.iter().map(|f| f.data_type().clone()).collect();
        for key in args.order_bys {
            let (descending, nulls_first) = (key.options.descending, key.options.nulls_first);
            call.order.push(SortKey { column: types.len(), descending, nulls_first });
            types.push(types::canonical(&key.expr.data_type(args.schema)?));
        }
        Accumulating::new(call, types, append_only)
    }
}

impl AggregateUDFImpl for Retractable {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        super::own_signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        use Aggregate::*;
        let coerce = |(position, given): (usize, &DataType)| match (self.aggregate(), position) {
            (Percentile { .. }, 1) | (Regression(_), _) => DataType::Float64,
            (CountIf | BoolAnd | BoolOr, _) if given.is_null() => DataType::Boolean,
            (String { .. }, _) => types::canonical(given),
            _ if given.is_null() => DataType::Int64,
            _ => types::canonical(given),
        };
        Ok(given.iter().enumerate().map(coerce).collect())
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        use Aggregate::*;
        let arity = match self.aggregate() {
            Count => 1..=usize::MAX,
            MinBy | MaxBy | Regression(_) => 2..=2,
            _ if self.takes_fraction() => 2..=2,
            Array { .. } => 1..=2,
            String { .. } => 1..=3,
            _ => 1..=1,
        };
        let result = match arity.contains(&given.len()) {
            true => self.aggregate().result_type(given.first()),
            false => {
                Err(Code::UndefinedFunction.error(format!("cannot take {} arguments", given.len())))
            }
        };
        result.map_err(|error| to_datafusion(error.at(self.0.to_uppercase())))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = if self.is_ordered() { 1 } else { args.input_fields.len() };
        let mut call = Call::new(self.aggregate(), &(0..values).collect::<Vec<_>>());
        call.distinct = args.is_distinct || self.is_distinct();
        let fields = args
            .input_fields
            .iter()
            .chain(args.ordering_fields.iter().filter(|_| self.is_ordered()));
        let types: Vec<DataType> =
            fields.map(|field| types::canonical(field.data_type())).collect();
        call.order = (args.input_fields.len()..types.len()).map(SortKey::ascending).collect();
        let state = Accumulating::new(call, types, true)?.saved(&[])?.data_type().clone();
        Ok(vec![Arc::new(Field::new(format!("{}[state]", args.name), state, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.accumulate(&args, true)?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.accumulate(&args, false)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.accumulate(&args, true)?))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.is_ordered() {
            true => AggregateOrderSensitivity::Beneficial,
            false => AggregateOrderSensitivity::Insensitive,
        }
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        match self.aggregate() {
            Aggregate::Count | Aggregate::CountIf => Ok(0i64.into()),
            _ => ScalarValue::try_from(data_type),
        }
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.aggregate(), Aggregate::Array { .. } | Aggregate::End { .. })
    }

    fn supports_within_group_clause(&self) -> bool {
        self.takes_fraction()
    }
}
