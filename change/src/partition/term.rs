//! One expression of a `PARTITION BY`: a column, and the steps that coarsen its values.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, NaiveTime};
use serde::{Deserialize, Serialize};

use super::span::DAY;
use super::{Point, Span};
use crate::zone::Zone;
use crate::{Code, Column, Result, Showing, cast_in, convert, is_infinite, text, types};

/// The key of the values that are outside every bucket, or beyond the calendar.
pub(super) const OUTSIDE: Point = Point::Number(i64::MIN);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub column: String,
    /// How its text spells a date, as for `str2date`.
    pub format: Option<String>,
    pub steps: Vec<Step>,
    /// Where the days of a column of instants are counted. None is UTC.
    #[serde(default)]
    pub zone: Option<Zone>,
}

impl Term {
    /// Whether its partitions are whole days, which start at a zone's midnights.
    pub fn is_by_days(&self) -> bool {
        matches!(self.steps.last(), Some(Step::Time(span)) if span.is_whole_days())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Time(Span),
    Bucket { start: i64, end: i64, width: i64 },
}

impl Step {
    fn floor(self, value: i64) -> i64 {
        match self {
            Self::Time(span) => span.floor(value),
            Self::Bucket { start, end, width } if (start..end).contains(&value) => {
                value - (value.abs_diff(start) % width as u64) as i64
            }
            Self::Bucket { .. } => i64::MIN,
        }
    }

    fn next(self, floor: i64) -> i64 {
        match self {
            Self::Time(span) => span.shift(floor, 1),
            Self::Bucket { end, width, .. } => floor.saturating_add(width).min(end),
        }
    }
}

/// A term, and where its column is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bound {
    pub term: Term,
    pub at: usize,
    pub data_type: DataType,
}

impl Bound {
    pub fn new(mut term: Term, columns: &[Column]) -> Result<Self> {
        let names = Vec::from_iter(columns.iter().map(|column| &column.name));
        let at = Column::position(&names, &term.column).ok_or_else(|| {
            let error =
                format!("PARTITION BY names column \"{}\", which does not exist", term.column);
            Code::UndefinedColumn.error(error).suggesting(&term.column, &names)
        })?;
        term.column = columns[at].name.clone();
        term.zone.take_if(|zone| *zone == Zone::UTC || !types::is_instant(&columns[at].data_type));
        let bound = Self { term, at, data_type: columns[at].data_type.clone() };
        let is_text = bound.data_type == DataType::Utf8;
        let wanted = match bound.term.steps.first() {
            _ if bound.term.format.is_some() => (!is_text).then_some("TEXT"),
            Some(Step::Time(_)) => (!bound.is_time()).then_some("a DATE or TIMESTAMP"),
            Some(Step::Bucket { .. }) => (!bound.data_type.is_integer()).then_some("an integer"),
            None if bound.data_type == types::UUID => None,
            None if is_text || bound.is_time() || bound.data_type.is_integer() => None,
            None => (bound.data_type != DataType::Boolean)
                .then_some("an integer, TEXT, UUID, BOOLEAN, DATE or TIMESTAMP"),
        };
        wanted.map_or(Ok(()), |wanted| {
            let message =
                format!("this PARTITION BY needs {wanted}, not {}", types::name(&bound.data_type));
            Err(columns[at].blame(Code::TypeMismatch.error(message)))
        })?;
        Ok(bound)
    }

    pub fn is_time(&self) -> bool {
        self.term.format.is_some()
            || matches!(self.data_type, DataType::Date32 | DataType::Timestamp(..))
    }

    /// Whether all the rows of a partition have one value in its column.
    pub fn is_exact(&self) -> bool {
        self.term.format.is_none()
            && (self.term.steps.is_empty()
                || self.data_type == DataType::Date32 && self.term.steps == [Step::Time(Span::DAY)])
    }

    /// The type that its points are written in.
    fn point_type(&self) -> &DataType {
        if self.term.format.is_some() { &DataType::Date32 } else { &self.data_type }
    }

    pub fn floor(&self, value: i64) -> i64 {
        let floor = |value| self.term.steps.iter().fold(value, |value, step| step.floor(value));
        if !self.is_local() {
            return floor(value);
        }
        // Where the clocks go back over midnight, the later day keeps the hour that comes again.
        let start = self.by_clocks(value, floor);
        self.end(&Point::Number(start)).number().filter(|end| *end <= value).unwrap_or(start)
    }

    fn is_local(&self) -> bool {
        self.term.zone.is_some() && self.term.is_by_days()
    }

    /// The instant at which its zone's clocks show what `change` makes of their time at `instant`.
    pub fn by_clocks(&self, instant: i64, change: impl Fn(i64) -> i64) -> i64 {
        let Some(zone) = self.term.zone else { return change(instant) };
        let local = zone.to_local(instant).filter(|local| !is_infinite(*local));
        local.and_then(|local| zone.to_first_utc(change(local))).unwrap_or(i64::MIN)
    }

    /// Each row's point, in the form that [`Point::at`] reads.
    pub fn points(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let plain = match &self.term.format {
            None => Point::plain(&columns[self.at])?,
            Some(format) => {
                let items = Vec::from_iter(StrftimeItems::new(format));
                let day = |text: Option<&str>| {
                    let mut parsed = Parsed::new();
                    chrono::format::parse(&mut parsed, text?, items.iter()).ok()?;
                    // A format may stop at the month, or the year.
                    let _ = (parsed.set_month(1), parsed.set_day(1));
                    Some(
                        parsed
                            .to_naive_date()
                            .ok()?
                            .and_time(NaiveTime::MIN)
                            .and_utc()
                            .timestamp_micros(),
                    )
                };
                Arc::new(
                    columns[self.at].as_string::<i32>().iter().map(day).collect::<Int64Array>(),
                )
            }
        };
        if self.term.steps.is_empty() {
            return Ok(plain);
        }
        let values = plain.as_primitive::<Int64Type>();
        if !self.is_local() {
            return Ok(Arc::new(values.unary::<_, Int64Type>(|value| self.floor(value))));
        }
        // Most rows are of the same day as the one before.
        let last = Cell::new((0, 0));
        Ok(Arc::new(values.unary::<_, Int64Type>(|value| {
            if !(last.get().0..last.get().1).contains(&value) {
                let start = self.floor(value);
                last.set((start, self.end(&Point::Number(start)).number().unwrap_or(start)));
            }
            last.get().0
        })))
    }

    /// The least value above all those that have `point`.
    pub fn end(&self, point: &Point) -> Point {
        match (point, self.term.steps.split_last()) {
            _ if *point == OUTSIDE && (self.is_time() || !self.term.steps.is_empty()) => Point::Top,
            (Point::Number(start), Some((last, inner))) => {
                let widen = |end: i64, step: &Step| step.next(step.floor(end - 1));
                let end = |start: i64| inner.iter().rev().fold(last.next(start), widen);
                // A day that has no midnight starts later.
                let local_end = |local: i64| end(last.floor(local));
                Point::Number(if self.is_local() {
                    self.by_clocks(*start, local_end)
                } else {
                    end(*start)
                })
            }
            (Point::Number(day), None) if *self.point_type() == DataType::Date32 => {
                Point::Number(day.saturating_add(DAY))
            }
            _ => point.successor(),
        }
    }

    /// A bound as a statement wrote it.
    pub fn read(&self, written: &str) -> Result<Point> {
        let text: ArrayRef = Arc::new(StringArray::from(vec![written]));
        let value = match self.term.zone {
            Some(zone) => cast_in(&text, self.point_type(), zone),
            None => convert(&text, self.point_type()),
        };
        let value = value.map_err(|error| error.at("a partition's bound"))?;
        Ok(Point::at(&Point::plain(&value)?, 0))
    }

    pub fn show(&self, point: &Point) -> String {
        let shown = || {
            let (value, mut shown) =
                (Point::values([point].into_iter(), self.point_type()).ok()?, String::new());
            let value = Showing::InZone(self.term.zone.unwrap_or_default()).column(&value).ok()?;
            text::Printer::new(&value)
                .ok()?
                .text(0, &mut shown)
                .ok()
                .filter(|()| value.is_valid(0))?;
            Some(shown)
        };
        shown().unwrap_or_else(|| if *point == Point::Null { "NULL" } else { "MAXVALUE" }.into())
    }

    /// Its part of a partition's name, which no other point has. `grain` is how far apart points are.
    pub fn label(&self, point: &Point, grain: Option<Span>) -> String {
        let grain = grain.or_else(|| match self.term.steps.last()? {
            Step::Time(span) => Some(*span),
            Step::Bucket { .. } => None,
        });
        let zone =
            self.term.zone.filter(|_| grain.is_some_and(Span::is_whole_days)).unwrap_or_default();
        match point {
            Point::Null => "$null".into(),
            _ if *point == OUTSIDE && self.end(point) == Point::Top => "$outside".into(),
            Point::Number(micros)
                if self.is_time()
                    && let Some(time) =
                        zone.to_local(*micros).and_then(DateTime::from_timestamp_micros) =>
            {
                let own = if micros % DAY == 0 { Span::DAY } else { Span::Micros(1) };
                time.format(grain.unwrap_or(own).pattern())
                    .to_string()
                    .replace(['.', '-', '+'], "$")
            }
            Point::Number(number) if self.is_time() => format!("${}", number.cast_unsigned()),
            _ => self.show(point).chars().fold(String::new(), |mut label, letter| {
                match letter.is_alphanumeric() {
                    true => label.push(letter),
                    false => letter.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| {
                        let _ = write!(label, "${byte:02x}");
                    }),
                }
                label
            }),
        }
    }
}
