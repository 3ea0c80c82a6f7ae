//! The calls of one window, each resolved to its function and its frame, and run over sorted rows.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion_common::ScalarValue;
use viewmill_change::{ChangeBatch, Code, Result, convert};

use super::collecting::Collected;
use super::frames::Frame;
use super::layout::Layout;
use super::picking::Candidates;
use super::{AS_OF, Ranks, SESSION_END, SESSION_START, WindowCall, Windowing, numbering, sessions};
use crate::accumulator::passing;
use crate::function::Retractable;
use crate::{Aggregator, Scalar, SortKey, check_watch, from_datafusion};

/// The most rows that are evaluated at once. Rows, and their defaults after them, count in 32 bits.
const MAX_WINDOW_ROWS: usize = i32::MAX as usize;

/// The calls of a [`Windowing`], ready to run.
pub struct CompiledWindow {
    partition_keys: usize,
    order: Vec<SortKey>,
    calls: Vec<CompiledCall>,
}

impl CompiledWindow {
    /// For rows under a [`Scalar::schema`].
    pub fn new(windowing: &Windowing, schema: &SchemaRef) -> Result<Self> {
        let calls = windowing.calls.iter().map(|call| CompiledCall::new(call, windowing, schema));
        let calls = calls.collect::<Result<_>>()?;
        Ok(Self { partition_keys: windowing.partition_keys, order: windowing.order.clone(), calls })
    }

    /// A column for each call, over one whole partition in order.
    pub fn evaluate(&self, partition: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.evaluate_by(&[], partition)
    }

    /// A column for each call, over whole partitions. Each one's rows are together and in order.
    pub fn evaluate_sorted(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.evaluate_by(&rows.columns()[..self.partition_keys], rows)
    }

    fn evaluate_by(
        &self,
        partition_keys: &[ArrayRef],
        rows: &RecordBatch,
    ) -> Result<Vec<ArrayRef>> {
        if rows.num_rows() == 0 {
            return Ok(self.calls.iter().map(|each| new_empty_array(&each.call.result)).collect());
        }
        if rows.num_rows() > MAX_WINDOW_ROWS {
            return Err(Code::Limit.error(format!("a window has over {MAX_WINDOW_ROWS} rows")));
        }
        let order: Vec<ArrayRef> =
            self.order.iter().map(|key| rows.column(key.column).clone()).collect();
        let layout = Layout::new(partition_keys, &order, rows.num_rows())?;
        let mut results = Vec::new();
        for each in &self.calls {
            check_watch()?;
            let values = each.evaluate(rows, &layout)?;
            check_watch()?;
            results.push(convert(&values, &each.call.result)?);
        }
        Ok(results)
    }
}

pub(super) enum Function {
    Ranks(Ranks),
    PercentRank,
    CumeDist,
    Ntile,
    /// LAG, or with `forward` LEAD.
    Shift {
        forward: bool,
    },
    /// FIRST_VALUE, or with `last` LAST_VALUE.
    End {
        last: bool,
    },
    Nth,
    ArrayAgg,
    StringAgg,
    /// The start or the end of a session by the times in a column.
    Session {
        column: usize,
        gap: i64,
        is_end: bool,
    },
    AsOf,
    /// Its input is the call's arguments, and then its filter.
    Aggregate(Aggregator),
}

impl Function {
    fn new(call: &WindowCall, windowing: &Windowing, schema: &SchemaRef) -> Result<Self> {
        if let Some(ranks) = Ranks::named(&call.name) {
            return Ok(Self::Ranks(ranks));
        }
        let (function, arity) = match call.name.as_str() {
            name @ (SESSION_START | SESSION_END) => {
                let (column, is_end) = (windowing.order[0].column, name == SESSION_END);
                let gap = call.constant(0).expect("the gap was bound as a constant");
                (Self::Session { column, gap, is_end }, 1..=1)
            }
            AS_OF => (Self::AsOf, 2..=2),
            "percent_rank" => (Self::PercentRank, 0..=0),
            "cume_dist" => (Self::CumeDist, 0..=0),
            "ntile" => (Self::Ntile, 1..=1),
            "lag" => (Self::Shift { forward: false }, 1..=3),
            "lead" => (Self::Shift { forward: true }, 1..=3),
            "first_value" => (Self::End { last: false }, 1..=1),
            "last_value" => (Self::End { last: true }, 1..=1),
            "nth_value" => (Self::Nth, 2..=2),
            "array_agg" => (Self::ArrayAgg, 1..=1),
            "string_agg" => (Self::StringAgg, 2..=2),
            _ => return Ok(Self::Aggregate(aggregator(call, schema)?)),
        };
        if !arity.contains(&call.args.len()) {
            let name = call.name.to_uppercase();
            let message = format!("{name} cannot take {} arguments with OVER", call.args.len());
            return Err(Code::UndefinedFunction.error(message));
        }
        Ok(function)
    }
}

fn aggregator(call: &WindowCall, schema: &SchemaRef) -> Result<Aggregator> {
    let Some(aggregate) = Retractable::named(&call.name) else {
        let message = format!("{} cannot be used with OVER", call.name.to_uppercase());
        return Err(Code::Unsupported.error(message));
    };
    let mut constants = Vec::new();
    let mut types = Vec::new();
    for arg in &call.args {
        if let Scalar::Literal(value) = arg {
            constants
                .push(Some(ScalarValue::try_from_array(&value[0], 0).map_err(from_datafusion)?));
            types.push(value[0].data_type().clone());
        } else {
            constants.push(None);
            types.push(schema.field(column_of(arg)?).data_type().clone());
        }
    }
    let mut planned = aggregate.call(&constants, call.distinct, call.ignore_nulls)?;
    if call.filter.is_some() {
        planned.filter = Some(types.len());
        types.push(DataType::Boolean);
    }
    Aggregator::new(&planned, &types, false)
}

fn column_of(arg: &Scalar) -> Result<usize> {
    let message = "a window function's argument must be a column or a constant";
    arg.as_column().ok_or_else(|| Code::Unsupported.error(message))
}

/// An argument's value in each row.
fn values(arg: &Scalar, rows: &RecordBatch) -> Result<ArrayRef> {
    match arg {
        Scalar::Literal(value) => {
            Ok(take(&value[0], &UInt32Array::from(vec![0; rows.num_rows()]), None)?)
        }
        _ => Ok(rows.column(column_of(arg)?).clone()),
    }
}

pub(super) fn integers(values: &ArrayRef) -> Result<Int64Array> {
    Ok(convert(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

pub(super) struct CompiledCall {
    pub call: WindowCall,
    pub function: Function,
    pub frame: Frame,
}

impl CompiledCall {
    pub fn new(call: &WindowCall, windowing: &Windowing, schema: &SchemaRef) -> Result<Self> {
        Ok(Self {
            function: Function::new(call, windowing, schema)?,
            frame: Frame::new(call, &windowing.order)?,
            call: call.clone(),
        })
    }

    /// The values of its arguments in each row, and then those of its filter if it has one.
    pub fn inputs(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut inputs = Vec::new();
        for arg in &self.call.args {
            inputs.push(values(arg, rows)?);
        }
        if let Some(filter) = &self.call.filter {
            inputs.push(convert(&values(filter, rows)?, &DataType::Boolean)?);
        }
        Ok(inputs)
    }

    pub fn evaluate(&self, rows: &RecordBatch, layout: &Layout) -> Result<ArrayRef> {
        let WindowCall { ignore_nulls, distinct, ref result, .. } = self.call;
        let mut args = self.inputs(rows)?;
        let filter = args.split_off(self.call.args.len()).pop();
        let passes = filter.as_ref().map(|filter| filter.as_boolean());
        let frames = || -> Result<Vec<Range<u32>>> {
            let frames = self.frame.ranges(rows.columns(), layout)?;
            check_watch().map(|()| frames)
        };
        match &self.function {
            Function::Ranks(kind) => numbering::ranks(*kind, layout),
            Function::PercentRank => numbering::percent_rank(layout),
            Function::CumeDist => numbering::cume_dist(layout),
            Function::Ntile => numbering::ntile(&integers(&args[0])?, layout),
            Function::Shift { forward } => {
                let offsets = args.get(1).map(integers).transpose()?;
                let defaults = args.get(2).map(|default| convert(default, result)).transpose()?;
                let candidates = Candidates::new(convert(&args[0], result)?, ignore_nulls);
                candidates.shifted(*forward, offsets.as_ref(), defaults.as_ref(), layout)
            }
            Function::End { last } => {
                Candidates::new(args[0].clone(), ignore_nulls).ends(*last, &frames()?)
            }
            Function::Nth => {
                Candidates::new(args[0].clone(), ignore_nulls).nth(&integers(&args[1])?, &frames()?)
            }
            Function::ArrayAgg => {
                Collected::new(&args[0], passes, ignore_nulls, distinct, &frames()?)?.arrays()
            }
            Function::StringAgg => {
                let part = if *result == DataType::Binary { result } else { &DataType::Utf8 };
                let parts = convert(&args[0], part)?;
                let delimiters = convert(&args[1], part)?;
                Collected::new(&parts, passes, true, distinct, &frames()?)?.joined(&delimiters)
            }
            &Function::Session { column, gap, is_end } => {
                Ok(sessions::bounds(rows.column(column), gap, is_end, layout))
            }
            Function::AsOf => {
                let places =
                    Candidates::places(Some(passing(args[1].as_boolean())), rows.num_rows());
                Ok(take(&args[0], &places.shifted(true, None, None, layout)?, None)?)
            }
            Function::Aggregate(aggregator) => {
                args.extend(filter.clone());
                let input = ChangeBatch::new(args, vec![1; rows.num_rows()]);
                aggregator.over_frames(&input, &frames()?)
            }
        }
    }
}
