//! The names of the aggregates that a view can keep, and how DataFusion is to plan a call of one.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::AggregateOrderSensitivity;
use datafusion_expr::{Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature};
use datafusion_physical_expr::expressions::Literal;
use viewmill_change::{Code, types};

use super::accumulating::Accumulating;
use crate::accumulator::sketches::distinct::{PRECISIONS, USUAL_PRECISION};
use crate::catalog::{Given, Typing, converts_implicitly};
use crate::{Aggregate, Call, SortKey, Statistic, to_datafusion};

/// Each aggregate with its constants at their defaults, its names, its parameters, and its line in
/// the manual.
#[rustfmt::skip]
pub(crate) static AGGREGATES: &[(Aggregate, &[&str], &str, &str)] = {
    use Aggregate::*;
    use Statistic::*;
    &[
        (Count, &["count", "regr_count"], "* or any, ...", "The rows, or those in which no argument is NULL."),
        (Count, &["approx_count_distinct", "approx_distinct"], "any", "The distinct values, counted exactly."),
        (CountIf, &["countif", "count_if"], "boolean", "The rows in which it is true."),
        (Sum, &["sum"], "number or interval", "The total."),
        (Avg, &["avg", "mean"], "number or interval", "The mean."),
        (Min, &["min", "any_value"], "any", "The least value."),
        (Max, &["max"], "any", "The greatest value."),
        (MinBy, &["min_by"], "any, any", "The first argument, in the row where the second is least."),
        (MaxBy, &["max_by"], "any, any", "The first argument, in the row where the second is greatest."),
        (BitAnd, &["bit_and"], "integer", "The bits that every value has."),
        (BitOr, &["bit_or"], "integer", "The bits that some value has."),
        (BitXor, &["bit_xor"], "integer", "The bits that an odd number of values have."),
        (BoolAnd, &["bool_and", "logical_and", "every"], "boolean", "Whether all are true."),
        (BoolOr, &["bool_or", "logical_or"], "boolean", "Whether one is true."),
        (Variance { sample: true, root: false }, &["variance", "var_samp", "var", "var_sample"], "number", "The variance of a sample."),
        (Variance { sample: false, root: false }, &["var_pop", "var_population"], "number", "The variance of a population."),
        (Variance { sample: true, root: true }, &["stddev", "stddev_samp"], "number", "The standard deviation of a sample."),
        (Variance { sample: false, root: true }, &["stddev_pop"], "number", "The standard deviation of a population."),
        (Array { ignore_nulls: false, limit: None }, &["array_agg"], "T", "The values as an array. It takes `ORDER BY`, `LIMIT` and `IGNORE NULLS`."),
        (String { delimiter: std::string::String::new(), limit: None }, &["string_agg"], "text [, text]", "The texts, with a delimiter between them. It takes `ORDER BY` and `LIMIT`."),
        (End { last: false, ignore_nulls: false }, &["first_value"], "any", "The first value in the call's `ORDER BY`."),
        (End { last: true, ignore_nulls: false }, &["last_value"], "any", "The last value in the call's `ORDER BY`."),
        (Percentile { fraction: 0.5, continuous: true }, &["median", "approx_median"], "number", "The middle value, or the mean of the middle two."),
        (Percentile { fraction: 0.5, continuous: true }, &["percentile_cont", "quantile_cont", "approx_percentile_cont"], "double", "With `WITHIN GROUP (ORDER BY number)`, the value at that fraction, interpolated."),
        (Percentile { fraction: 0.5, continuous: false }, &["percentile_disc"], "double", "With `WITHIN GROUP (ORDER BY any)`, the first value at or past that fraction."),
        (Mode, &["mode"], "", "With `WITHIN GROUP (ORDER BY any)`, the most frequent value, and of several the first."),
        (TopCount { limit: 0 }, &["approx_top_count"], "any, bigint", "So many of the most frequent values, as structs of `value` and `count`. It is exact, and NULL counts as a value."),
        (Hll { precision: Some(USUAL_PRECISION), gives_sketch: true }, &["hll_count.init"], "any [, bigint]", "A [sketch](sql.md#sketches) of the distinct values, with a precision from 10 to 21."),
        (Hll { precision: None, gives_sketch: false }, &["hll_count.merge"], "bytea", "About how many distinct values the sketches have together."),
        (Hll { precision: None, gives_sketch: true }, &["hll_count.merge_partial"], "bytea", "The sketches as one."),
        (Quantiles { parts: 1 }, &["approx_quantiles"], "number, bigint", "An array of the least value, and about the one at the end of each of so many equal parts."),
        (Regression(CovariancePopulation), &["covar_pop"], "y, x", "The covariance of a population."),
        (Regression(CovarianceSample), &["covar_samp", "covar"], "y, x", "The covariance of a sample."),
        (Regression(Correlation), &["corr"], "y, x", "The coefficient of correlation."),
        (Regression(Fit), &["regr_r2"], "y, x", "The square of the correlation."),
        (Regression(Slope), &["regr_slope"], "y, x", "The slope of the line of least squares."),
        (Regression(Intercept), &["regr_intercept"], "y, x", "That line's y where x is zero."),
        (Regression(MeanX), &["regr_avgx"], "y, x", "The mean of x, over the pairs with no NULL."),
        (Regression(MeanY), &["regr_avgy"], "y, x", "The mean of y, over those pairs."),
        (Regression(SquaresX), &["regr_sxx"], "y, x", "The sum of the squares of x's distance from its mean."),
        (Regression(SquaresY), &["regr_syy"], "y, x", "The same for y."),
        (Regression(Products), &["regr_sxy"], "y, x", "The sum of the products of the two distances."),
    ]
};

/// The most parts that `APPROX_QUANTILES` gives.
const MAX_QUANTILES: i64 = 50_000;

/// The value of an argument that must be a constant within a `range`.
fn whole_constant(
    function: &str,
    argument: &str,
    given: &Option<ScalarValue>,
    range: RangeInclusive<i64>,
) -> viewmill_change::Result<i64> {
    match given {
        Some(ScalarValue::Int64(Some(value))) if range.contains(value) => Ok(*value),
        _ => {
            let (least, most) = range.into_inner();
            let message =
                format!("{function}: {argument} must be a constant from {least} to {most}");
            Err(Code::BadOption.error(message))
        }
    }
}

/// An aggregate that a view can keep, under one of its names.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Retractable(&'static str);

impl Retractable {
    pub fn names() -> impl Iterator<Item = &'static str> {
        AGGREGATES.iter().flat_map(|(_, names, ..)| names.iter().copied())
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::names().find(|ours| *ours == name).map(Self)
    }

    pub fn takes_fraction(&self) -> bool {
        matches!(self.aggregate(), Aggregate::Percentile { .. }) && !self.0.ends_with("median")
    }

    fn is_distinct(&self) -> bool {
        self.0.ends_with("_distinct")
    }

    /// Whether a group's state stays small over rows that are never retracted, unless the call says
    /// `DISTINCT`.
    pub fn stays_small(&self) -> bool {
        use Aggregate::*;
        let aggregate = self.aggregate();
        let adds_up =
            matches!(aggregate, Count | CountIf | Sum | Avg | Variance { .. } | Regression(_));
        let has_bits = matches!(aggregate, BitAnd | BitOr | BitXor | BoolAnd | BoolOr);
        !self.is_distinct()
            && (adds_up || has_bits || matches!(aggregate, Min | Max | MinBy | MaxBy))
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
        let refuse = |why: &str| Code::Unsupported.error(format!("{name}: {why}"));
        let limit = |index: usize| match constants.get(index) {
            None => Ok(None),
            Some(Some(ScalarValue::Int64(Some(limit @ 0..)))) => Ok(Some(*limit as usize)),
            Some(Some(ScalarValue::Int64(Some(_)))) => {
                Err(Code::BadLimit.error(format!("{name}: LIMIT must not be negative")))
            }
            Some(_) => Err(refuse("LIMIT must be a constant")),
        };
        let aggregate = match (self.aggregate(), constants.get(1)) {
            (Array { .. }, _) => Array { ignore_nulls, limit: limit(1)? },
            (TopCount { .. }, _) => TopCount { limit: limit(1)?.unwrap_or(0) },
            (Hll { precision: Some(_), gives_sketch }, Some(_)) => {
                let precision = whole_constant(&name, "the precision", &constants[1], PRECISIONS)?;
                Hll { precision: Some(precision as u8), gives_sketch }
            }
            (Quantiles { .. }, Some(parts)) => {
                let parts = whole_constant(&name, "the number of parts", parts, 1..=MAX_QUANTILES)?;
                Quantiles { parts: parts as usize }
            }
            (End { last, .. }, _) => End { last, ignore_nulls },
            (String { .. }, Some(Some(ScalarValue::Utf8(text)))) => {
                String { delimiter: text.clone().unwrap_or_default(), limit: limit(2)? }
            }
            (String { .. }, Some(Some(ScalarValue::Binary(bytes)))) => {
                let delimiter = bytes.iter().flatten().map(|&byte| char::from(byte)).collect();
                String { delimiter, limit: limit(2)? }
            }
            (String { .. }, _) => return Err(refuse("the delimiter must be a constant")),
            (
                Percentile { continuous, .. },
                Some(&Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0)))),
            ) => Percentile { fraction, continuous },
            (Percentile { .. }, Some(Some(ScalarValue::Float64(Some(_))))) => {
                return Err(
                    Code::Overflow.error(format!("{name}: the fraction must be from 0 to 1"))
                );
            }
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

    pub fn aggregate(&self) -> Aggregate {
        AGGREGATES
            .iter()
            .find(|(_, names, ..)| names.contains(&self.0))
            .expect("the name is one of these")
            .0
            .clone()
    }

    /// The types of a call with the `given` arguments, unless it cannot take them.
    pub fn typing(&self, given: &[Given]) -> Option<Typing> {
        use Aggregate::*;
        let aggregate = self.aggregate();
        let arity = match aggregate {
            Count if self.0 == "regr_count" => 2..=2,
            Count => 1..=usize::MAX,
            MinBy | MaxBy | Regression(_) | String { .. } | TopCount { .. } | Quantiles { .. } => {
                2..=2
            }
            Hll { precision: Some(_), .. } => 1..=2,
            _ if self.takes_fraction() => 2..=2,
            _ => 1..=1,
        };
        if !arity.contains(&given.len()) {
            return None;
        }
        let mut takes = Vec::new();
        for (position, Given { data_type, .. }) in given.iter().enumerate() {
            let wanted = match (&aggregate, position) {
                (Percentile { .. }, 1) | (Regression(_), _) => DataType::Float64,
                (TopCount { .. } | Hll { .. } | Quantiles { .. }, 1) => DataType::Int64,
                (Hll { precision: None, .. }, _) => DataType::Binary,
                (CountIf | BoolAnd | BoolOr, _) => DataType::Boolean,
                (String { .. }, _) if given[0].data_type == DataType::Binary => DataType::Binary,
                (String { .. }, _) => DataType::Utf8,
                (Sum | Avg | BitAnd | BitOr | BitXor, _) if data_type.is_null() => DataType::Int64,
                (Variance { .. } | Percentile { .. } | Quantiles { .. }, _)
                    if data_type.is_null() =>
                {
                    DataType::Float64
                }
                _ => types::canonical(data_type),
            };
            if !converts_implicitly(data_type, &wanted) {
                return None;
            }
            takes.push(wanted);
        }
        Some(Typing { returns: aggregate.result_type(takes.first()).ok()?, takes })
    }

    /// Whether an `ORDER BY` inside the call can change its result.
    pub fn is_ordered(&self) -> bool {
        use Aggregate::*;
        matches!(
            self.aggregate(),
            Array { .. } | String { .. } | End { .. } | Percentile { .. } | Mode
        )
    }

    fn accumulate(&self, args: &AccumulatorArgs) -> Result<Accumulating> {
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
        Accumulating::new(call, types)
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
        Ok(given.to_vec())
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.aggregate().result_type(given.first()).map_err(to_datafusion)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let has_one_value = self.is_ordered()
            || self.aggregate().is_sketch()
            || matches!(self.aggregate(), Aggregate::TopCount { .. });
        let values = if has_one_value { 1 } else { args.input_fields.len() };
        let mut call = Call::new(self.aggregate(), &(0..values).collect::<Vec<_>>());
        call.distinct = args.is_distinct || self.is_distinct();
        let fields = args
            .input_fields
            .iter()
            .chain(args.ordering_fields.iter().filter(|_| self.is_ordered()));
        let types: Vec<DataType> =
            fields.map(|field| types::canonical(field.data_type())).collect();
        call.order = (args.input_fields.len()..types.len()).map(SortKey::ascending).collect();
        let state = Accumulating::new(call, types)?.saved(&[])?.data_type().clone();
        Ok(vec![Arc::new(Field::new(format!("{}[state]", args.name), state, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.accumulate(&args)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.accumulate(&args)?))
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
            Aggregate::Count | Aggregate::CountIf | Aggregate::Hll { gives_sketch: false, .. } => {
                Ok(0i64.into())
            }
            _ => ScalarValue::try_from(data_type),
        }
    }
}
