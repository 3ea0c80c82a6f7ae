//! Computes an expression over a batch. Views and one-off queries both run this code.
//!
//! A part that can fail runs only on the rows that reach it, so `n <> 0 AND 6 / n > 1` never divides
//! by zero. Each part is computed once, and a constant stays one value for as long as it can.

mod compile;
mod library;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_empty_array,
    new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and_kleene, interleave, is_null, not, or_kleene, take};
use arrow::datatypes::DataType;
use datafusion_expr::{Operator, Volatility};
use viewmill_change::zone::Zone;
use viewmill_change::{Result, convert};

use crate::catalog::{Arguments, Function, spread};
use crate::compare::compare;
use crate::running::check_watch;
pub(crate) use compile::compile;
use library::Library;

/// An expression that is ready to run.
pub struct Compiled {
    part: Part,
    data_type: DataType,
    can_fail: bool,
}

enum Part {
    Column(usize),
    Constant(ArrayRef),
    Compare(Box<Compiled>, Operator, Box<Compiled>),
    Logic(Connective, Vec<Compiled>),
    Not(Box<Compiled>),
    IsNull(Box<Compiled>),
    /// Compares one value with several others, and joins the outcomes.
    Against(Box<Compiled>, Connective, Vec<(Operator, Compiled)>),
    Case {
        operand: Option<Box<Compiled>>,
        arms: Vec<(Compiled, Compiled)>,
        other: Box<Compiled>,
    },
    Coalesce(Vec<Compiled>),
    Kernel(&'static Function, Vec<Compiled>),
    Library(Library, Vec<Compiled>),
}

#[derive(Clone, Copy, PartialEq)]
enum Connective {
    And,
    Or,
    /// An `AND` for which NULL is as good as false.
    All,
}

/// The rows of a batch that reach a part of an expression.
#[derive(Clone)]
struct Rows<'a> {
    columns: &'a [ArrayRef],
    /// None is all of them.
    picked: Option<UInt32Array>,
    count: usize,
}

impl Rows<'_> {
    /// Those at `places` among these.
    fn at(&self, places: &[u32]) -> Self {
        if places.len() == self.count {
            return self.clone();
        }
        let picked = match &self.picked {
            Some(picked) => places.iter().map(|&at| picked.value(at as usize)).collect(),
            None => places.to_vec(),
        };
        Self { columns: self.columns, picked: Some(picked.into()), count: places.len() }
    }
}

impl Compiled {
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The value for each row. One failing row fails them all.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        self.evaluate_columns(rows.columns(), rows.num_rows())
    }

    /// Likewise, for `count` rows that are given as columns.
    pub fn evaluate_columns(&self, columns: &[ArrayRef], count: usize) -> Result<ArrayRef> {
        if count == 0 {
            return Ok(new_empty_array(&self.data_type));
        }
        let values = self.values(&Rows { columns, picked: None, count })?;
        spread(&convert(&values, &self.data_type)?, count)
    }

    /// One value for each of `rows`, of which there is at least one, or one value for them all.
    fn values(&self, rows: &Rows) -> Result<ArrayRef> {
        let all = |parts: &[Compiled]| -> Result<Vec<ArrayRef>> {
            parts.iter().map(|part| part.values(rows)).collect()
        };
        Ok(match &self.part {
            Part::Column(at) => match &rows.picked {
                Some(picked) => take(&rows.columns[*at], picked, None)?,
                None => rows.columns[*at].clone(),
            },
            Part::Constant(value) => value.clone(),
            Part::Compare(left, op, right) => {
                Arc::new(compare(&left.values(rows)?, *op, &right.values(rows)?)?)
            }
            Part::Logic(connective, tests) => {
                let can_fail = |at: usize| tests[at].can_fail;
                joined(*connective, tests.len(), rows, can_fail, |at, _, rows| {
                    tests[at].values(rows)
                })?
            }
            Part::Not(test) => Arc::new(not(&truths(&test.values(rows)?)?)?),
            Part::IsNull(value) => Arc::new(is_null(&value.values(rows)?)?),
            Part::Against(value, connective, others) => {
                let values = value.values(rows)?;
                let test = |at: usize, places: Option<&[u32]>, rows: &Rows| {
                    let (op, other) = &others[at];
                    let values =
                        places.map_or(Ok(values.clone()), |places| pick(&values, places))?;
                    Ok(Arc::new(compare(&values, *op, &other.values(rows)?)?) as ArrayRef)
                };
                joined(*connective, others.len(), rows, |at| others[at].1.can_fail, test)?
            }
            Part::Case { operand, arms, other } => {
                self.case(operand.as_deref(), arms, other, rows)?
            }
            Part::Coalesce(choices) => self.coalesce(choices, rows)?,
            Part::Kernel(function, args) => {
                let values = all(args)?;
                check_watch()?;
                let is_constant = function.volatility != Volatility::Volatile
                    && values.iter().all(|value| value.len() == 1);
                (function.kernel)(&Arguments {
                    values: &values,
                    rows: if is_constant { 1 } else { rows.count },
                    returns: &self.data_type,
                    name: function.name,
                    zone: Zone::UTC,
                })?
            }
            Part::Library(library, inputs) => library.evaluate(all(inputs)?, rows.count)?,
        })
    }

    fn case(
        &self,
        operand: Option<&Compiled>,
        arms: &[(Compiled, Compiled)],
        other: &Compiled,
        rows: &Rows,
    ) -> Result<ArrayRef> {
        let operand = operand.map(|operand| operand.values(rows)).transpose()?;
        let mut result = Assembly::new(&self.data_type, rows.count);
        let mut left = Vec::from_iter(0..rows.count as u32);
        for (when, then) in arms {
            if left.is_empty() {
                break;
            }
            let tested = when.values(&rows.at(&left))?;
            let passes = match &operand {
                Some(operand) => compare(&pick(operand, &left)?, Operator::Eq, &tested)?,
                None => truths(&tested)?,
            };
            let passes = true_rows(&passes, left.len());
            let chosen = Vec::from_iter(passes.set_indices().map(|at| left[at]));
            if !chosen.is_empty() {
                result.put(&then.values(&rows.at(&chosen))?, &chosen)?;
                left = (!&passes).set_indices().map(|at| left[at]).collect();
            }
        }
        if !left.is_empty() {
            result.put(&other.values(&rows.at(&left))?, &left)?;
        }
        result.finish()
    }

    fn coalesce(&self, choices: &[Compiled], rows: &Rows) -> Result<ArrayRef> {
        let mut result = Assembly::new(&self.data_type, rows.count);
        let mut left = Vec::from_iter(0..rows.count as u32);
        for choice in choices {
            let values = choice.values(&rows.at(&left))?;
            result.put(&values, &left)?;
            let is_unknown = true_rows(&is_null(&values)?, left.len());
            left = is_unknown.set_indices().map(|at| left[at]).collect();
            if left.is_empty() {
                break;
            }
        }
        result.finish()
    }
}

/// The values at `places`, unless there is one for all rows.
fn pick(values: &ArrayRef, places: &[u32]) -> Result<ArrayRef> {
    if values.len() == 1 || values.len() == places.len() {
        return Ok(values.clone());
    }
    Ok(take(values, &UInt32Array::from(places.to_vec()), None)?)
}

fn truths(values: &ArrayRef) -> Result<BooleanArray> {
    Ok(convert(values, &DataType::Boolean)?.as_boolean().clone())
}

/// For each of `count` rows, whether it is true and not NULL.
fn true_rows(truths: &BooleanArray, count: usize) -> BooleanBuffer {
    match truths.nulls() {
        _ if truths.len() != count && truths.true_count() > 0 => BooleanBuffer::new_set(count),
        _ if truths.len() != count => BooleanBuffer::new_unset(count),
        Some(known) => truths.values() & known.inner(),
        None => truths.values().clone(),
    }
}

/// Joins `count` tests. One that can fail is given only the rows that are still undecided, with
/// their places among `rows`.
fn joined(
    connective: Connective,
    count: usize,
    rows: &Rows,
    can_fail: impl Fn(usize) -> bool,
    test: impl Fn(usize, Option<&[u32]>, &Rows) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let whole = |at: usize| truths(&spread(&test(at, None, rows)?, rows.count)?);
    let mut known = whole(0)?;
    for at in 1..count {
        let next = if can_fail(at) {
            let is_open = match connective {
                Connective::All => true_rows(&known, rows.count),
                Connective::Or => !&true_rows(&known, rows.count),
                Connective::And => !&true_rows(&not(&known)?, rows.count),
            };
            let places = Vec::from_iter(is_open.set_indices_u32());
            if places.is_empty() {
                break;
            }
            let mut next = Assembly::new(&DataType::Boolean, rows.count);
            next.put(&test(at, Some(&places), &rows.at(&places))?, &places)?;
            truths(&spread(&next.finish()?, rows.count)?)?
        } else {
            whole(at)?
        };
        known = match connective {
            Connective::Or => or_kleene(&known, &next)?,
            Connective::And | Connective::All => and_kleene(&known, &next)?,
        };
    }
    Ok(Arc::new(known))
}

/// A column that is put together from the values of several parts. A row that gets none is NULL.
struct Assembly<'a> {
    data_type: &'a DataType,
    count: usize,
    parts: Vec<ArrayRef>,
    /// For each row, its part and its place there. It is empty while the one part has every row.
    sources: Vec<(usize, usize)>,
}

impl<'a> Assembly<'a> {
    fn new(data_type: &'a DataType, count: usize) -> Self {
        Self { data_type, count, parts: Vec::new(), sources: Vec::new() }
    }

    /// Gives the rows at `places` these values.
    fn put(&mut self, values: &ArrayRef, places: &[u32]) -> Result<()> {
        let values = convert(values, self.data_type)?;
        if places.len() == self.count {
            self.parts = vec![values];
            self.sources.clear();
            return Ok(());
        }
        if self.parts.is_empty() {
            self.parts.push(new_null_array(self.data_type, 1));
        }
        if self.sources.is_empty() {
            let step = usize::from(self.parts[0].len() > 1);
            self.sources = (0..self.count).map(|row| (0, row * step)).collect();
        }
        let step = usize::from(values.len() > 1);
        for (at, &row) in places.iter().enumerate() {
            self.sources[row as usize] = (self.parts.len(), at * step);
        }
        self.parts.push(values);
        Ok(())
    }

    fn finish(mut self) -> Result<ArrayRef> {
        if self.sources.is_empty() {
            return Ok(self.parts.remove(0));
        }
        let parts = Vec::from_iter(self.parts.iter().map(AsRef::as_ref));
        Ok(interleave(&parts, &self.sources)?)
    }
}
