//! Our aggregates as DataFusion knows them, so that a one-off query runs the same accumulators as
//! a view.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::AggregateOrderSensitivity;
use datafusion_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};
use datafusion_physical_expr::expressions::Literal;
use viewmill_change::{ChangeBatch, Code, Slot, convert, types};

use crate::{Aggregate, Aggregator, Call, SortKey, to_datafusion};

/// The aggregates that a view can keep.
pub const RETRACTABLE: [&str; 32] = [
    "count",
    "countif",
    "count_if",
    "approx_count_distinct",
    "approx_distinct",
    "sum",
    "avg",
    "mean",
    "min",
    "max",
    "any_value",
    "min_by",
    "max_by",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "logical_and",
    "bool_or",
    "logical_or",
    "variance",
    "var_samp",
    "var_pop",
    "stddev",
    "stddev_samp",
    "stddev_pop",
    "array_agg",
    "string_agg",
    "median",
    "percentile_cont",
    "percentile_disc",
    "every",
];

/// One of [`RETRACTABLE`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Retractable(pub &'static str);

impl Retractable {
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
        let aggregate = match (self.0, constants) {
            ("array_agg", _) => Array { ignore_nulls, limit: limit(1)? },
            ("string_agg", [_]) => String { delimiter: ",".into(), limit: None },
            ("string_agg", [_, Some(ScalarValue::Utf8(text)), ..]) => {
                String { delimiter: text.clone().unwrap_or_default(), limit: limit(2)? }
            }
            ("string_agg", _) => return Err(refuse("the delimiter must be a constant")),
            ("percentile_cont" | "percentile_disc", _) => match constants.get(1) {
                Some(&Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0)))) => {
                    Percentile { fraction, continuous: self.0 == "percentile_cont" }
                }
                _ => return Err(refuse("the fraction must be a constant from 0 to 1")),
            },
            _ => self.aggregate(),
        };
        let args = match aggregate {
            Count => (0..constants.len())
                .filter(|&arg| distinct || constants[arg].as_ref().is_none_or(ScalarValue::is_null))
                .collect(),
            MinBy | MaxBy => vec![0, 1],
            _ => vec![0],
        };
        let distinct = distinct || self.0.starts_with("approx");
        Ok(Call { distinct, ..Call::new(aggregate, &args) })
    }

    /// The aggregate, with its constants at their defaults.
    fn aggregate(&self) -> Aggregate {
        use Aggregate::*;
        match self.0 {
            "countif" | "count_if" => CountIf,
            "sum" => Sum,
            "avg" | "mean" => Avg,
            "min" | "any_value" => Min,
            "max" => Max,
            "min_by" => MinBy,
            "max_by" => MaxBy,
            "bit_and" => BitAnd,
            "bit_or" => BitOr,
            "bit_xor" => BitXor,
            "bool_and" | "logical_and" | "every" => BoolAnd,
            "bool_or" | "logical_or" => BoolOr,
            "variance" | "var_samp" | "var_pop" | "stddev" | "stddev_samp" | "stddev_pop" => {
                Variance { sample: !self.0.ends_with("pop"), root: self.0.starts_with("std") }
            }
            "array_agg" => Array { ignore_nulls: false, limit: None },
            "string_agg" => String { delimiter: ",".into(), limit: None },
            "median" | "percentile_cont" | "percentile_disc" => {
                Percentile { fraction: 0.5, continuous: self.0 != "percentile_disc" }
            }
            _ => Count,
        }
    }

    /// Whether an `ORDER BY` inside the call can change its result.
    pub fn is_ordered(&self) -> bool {
        use Aggregate::*;
        matches!(self.aggregate(), Array { .. } | String { .. } | Percentile { .. })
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
            (Percentile { .. }, 1) => DataType::Float64,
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
            MinBy | MaxBy => 2..=2,
            Percentile { .. } if self.0 != "median" => 2..=2,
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
        call.distinct = args.is_distinct || self.0.starts_with("approx");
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
        self.0 == "array_agg"
    }

    fn supports_within_group_clause(&self) -> bool {
        self.0.starts_with("percentile")
    }
}

/// An [`Aggregator`] behind DataFusion's two accumulator traits.
struct Accumulating {
    call: Call,
    types: Vec<DataType>,
    aggregator: Aggregator,
    groups: usize,
}

impl std::fmt::Debug for Accumulating {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.call.fmt(f)
    }
}

impl Accumulating {
    fn new(call: Call, types: Vec<DataType>, append_only: bool) -> Result<Self> {
        let mut aggregator = Aggregator::new(&call, &types, append_only).map_err(to_datafusion)?;
        aggregator.grow(1);
        Ok(Self { call, types, aggregator, groups: 1 })
    }

    fn grow(&mut self, groups: usize) {
        self.groups = groups;
        self.aggregator.grow(groups);
    }

    fn update(&mut self, slots: &[Slot], values: &[ArrayRef], diff: i64) -> Result<()> {
        let columns = values.iter().zip(&self.types).map(|(column, to)| convert(column, to));
        let columns = columns.collect::<Result<_, _>>().map_err(to_datafusion)?;
        self.aggregator.update(slots, &ChangeBatch::new(columns, vec![diff; slots.len()]));
        Ok(())
    }

    fn results(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        let mut faults = Vec::new();
        let results = self.aggregator.results(slots, &mut faults);
        faults.pop().map_or(Ok(results), |(_, error)| Err(to_datafusion(error)))
    }

    fn saved(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        Ok(self.aggregator.save(slots))
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        self.aggregator.merge(slots, saved).map_err(to_datafusion)
    }

    /// Reads the first groups with `read`, and renumbers the rest from zero.
    fn emit(
        &mut self,
        to: EmitTo,
        read: fn(&mut Self, &[Slot]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let slots: Vec<Slot> = (0..self.groups as Slot).collect();
        let (first, rest) = slots.split_at(if let EmitTo::First(n) = to { n } else { slots.len() });
        let emitted = read(self, first)?;
        let saved = self.aggregator.save(rest);
        *self = Self::new(self.call.clone(), self.types.clone(), true)?;
        self.grow(rest.len());
        self.merge(&slots[..rest.len()], &saved)?;
        Ok(emitted)
    }
}

impl Accumulator for Accumulating {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.update(&vec![0; values[0].len()], values, 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.update(&vec![0; values[0].len()], values, -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&[0])?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.saved(&[0])?, 0)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.merge(&vec![0; states[0].len()], &states[0])
    }

    /// DataFusion asks after every batch, and an exact answer would cost a pass over the state.
    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn slots(groups: &[usize]) -> Vec<Slot> {
    groups.iter().map(|&group| group as Slot).collect()
}

impl GroupsAccumulator for Accumulating {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.grow(group_count);
        let Some(filter) = filter else {
            return self.update(&slots(groups), values, 1);
        };
        let kept = groups.iter().zip(filter).filter(|(_, keep)| *keep == Some(true));
        let slots: Vec<Slot> = kept.map(|(&group, _)| group as Slot).collect();
        let values = values.iter().map(|column| arrow::compute::filter(column, filter));
        self.update(&slots, &values.collect::<Result<Vec<_>, _>>()?, 1)
    }

    fn evaluate(&mut self, to: EmitTo) -> Result<ArrayRef> {
        self.emit(to, Self::results)
    }

    fn state(&mut self, to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(to, Self::saved)?])
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.grow(group_count);
        self.merge(&slots(groups), &states[0])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut each = Self::new(self.call.clone(), self.types.clone(), true)?;
        let groups: Vec<usize> = (0..values[0].len()).collect();
        GroupsAccumulator::update_batch(&mut each, values, &groups, filter, groups.len())?;
        GroupsAccumulator::state(&mut each, EmitTo::All)
    }

    fn size(&self) -> usize {
        self.groups * size_of::<u64>()
    }
}
