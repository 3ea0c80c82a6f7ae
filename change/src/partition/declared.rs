//! The partitions of `RANGE` and `LIST`, which exist only once they are declared, and never overlap.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::term::Bound;
use super::{Key, Point, Span};
use crate::{Code, Error, Result};

/// The most that one table can declare.
const MAX_PARTITIONS: usize = 100_000;

/// Values as a statement wrote them. None is `MAXVALUE` in a range and NULL in a list.
type Written = Vec<Option<String>>;

#[derive(Clone, Debug)]
pub enum Declaration {
    /// With no lower bound, it starts where the one below it ends.
    Range {
        name: String,
        lower: Option<Written>,
        upper: Written,
    },
    Series {
        start: String,
        end: String,
        stride: Stride,
    },
    List {
        name: String,
        values: Vec<Written>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Stride {
    Time(Span),
    Number(i64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Partition {
    pub name: String,
    /// A range's upper bound, or each value of a list.
    pub keys: Vec<Key>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Declared {
    pub is_list: bool,
    pub partitions: BTreeMap<Key, Partition>,
    names: BTreeMap<String, Key>,
    /// The partition that each listed value is in.
    members: BTreeMap<Key, Key>,
}

fn fault(message: String) -> Error {
    Code::BadStatement.error(message)
}

impl Declared {
    pub fn new(is_list: bool) -> Self {
        Self { is_list, ..Self::default() }
    }

    /// The partition of the rows that have `values`.
    pub fn find(&self, values: &Key) -> Option<&Key> {
        if self.is_list {
            return self.members.get(values);
        }
        let (key, partition) = self.partitions.range::<Key, _>(..=values).next_back()?;
        (*values < partition.keys[0]).then_some(key)
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(partition) = self.partitions.remove(key) {
            self.names.remove(&partition.name);
            partition.keys.iter().for_each(|value| drop(self.members.remove(value)));
        }
    }

    /// With `tolerated`, a name that is taken is passed over. After an error it must be dropped.
    pub fn add(
        &mut self,
        terms: &[Bound],
        declaration: &Declaration,
        tolerated: bool,
    ) -> Result<()> {
        for (key, partition) in self.expand(terms, declaration)? {
            let name = &partition.name;
            let overlapped = match self.is_list {
                true => partition.keys.iter().find_map(|value| self.members.get(value)),
                false => self.find(&key).or_else(|| {
                    let (next, _) = self.partitions.range::<Key, _>(&key..).next()?;
                    (*next < partition.keys[0]).then_some(next)
                }),
            };
            match (self.names.contains_key(name), overlapped) {
                (true, _) if tolerated => continue,
                (true, _) => {
                    return Err(
                        Code::AlreadyExists.error(format!("partition \"{name}\" already exists"))
                    );
                }
                (_, Some(other)) => {
                    let other = &self.partitions[other].name;
                    return Err(fault(format!(
                        "partition \"{name}\" overlaps partition \"{other}\""
                    )));
                }
                _ if !self.is_list && key >= partition.keys[0] => {
                    return Err(fault(format!("the range of partition \"{name}\" is empty")));
                }
                _ if self.partitions.len() == MAX_PARTITIONS => return Err(too_many()),
                _ => {}
            }
            let listed = partition.keys.iter().filter(|_| self.is_list);
            self.members.extend(listed.map(|value| (value.clone(), key.clone())));
            self.names.insert(name.clone(), key.clone());
            self.partitions.insert(key, partition);
        }
        Ok(())
    }

    pub fn expand(
        &self,
        terms: &[Bound],
        declaration: &Declaration,
    ) -> Result<Vec<(Key, Partition)>> {
        let key = |name: &str, written: &Written| {
            if written.len() > terms.len() || self.is_list && written.len() < terms.len() {
                let count = terms.len();
                return Err(fault(format!(
                    "partition \"{name}\" must give a value for each of {count} columns"
                )));
            }
            let absent = if self.is_list { Point::Null } else { Point::Top };
            let point = |(term, text): (&Bound, &Option<String>)| {
                text.as_ref().map_or(Ok(absent.clone()), |text| term.read(text))
            };
            terms.iter().zip(written).map(point).collect::<Result<Key>>()
        };
        match declaration {
            Declaration::List { name, values } if self.is_list => {
                let keys =
                    values.iter().map(|value| key(name, value)).collect::<Result<Vec<_>>>()?;
                Ok(vec![(keys[0].clone(), Partition { name: name.clone(), keys })])
            }
            Declaration::Range { name, lower, upper } if !self.is_list => {
                let upper = key(name, upper)?;
                // A partition that reaches the new bound is overlapped, which its own start will show.
                let below = self.partitions.range::<Key, _>(..&upper).next_back();
                let below = below.map(
                    |(start, other)| if other.keys[0] < upper { &other.keys[0] } else { start },
                );
                let lower = lower.as_ref().map(|lower| key(name, lower)).transpose()?;
                let lower = lower.or(below.cloned()).unwrap_or_default();
                Ok(vec![(lower, Partition { name: name.clone(), keys: vec![upper] })])
            }
            Declaration::Series { start, end, stride } if !self.is_list => {
                series(terms, start, end, *stride)
            }
            _ if self.is_list => Err(fault("a partition of a LIST takes VALUES IN".into())),
            _ => Err(fault("a partition of a RANGE takes VALUES LESS THAN, or two bounds".into())),
        }
    }
}

fn too_many() -> Error {
    Code::Limit.error(format!("a table can declare at most {MAX_PARTITIONS} partitions"))
}

fn series(
    terms: &[Bound],
    start: &str,
    end: &str,
    stride: Stride,
) -> Result<Vec<(Key, Partition)>> {
    let (term, span) =
        match (terms, stride) {
            ([term], Stride::Time(span)) if term.is_time() => (term, span),
            ([term], Stride::Number(width)) if term.data_type.is_integer() => {
                (term, Span::Micros(width))
            }
            _ => return Err(fault(
                "EVERY takes an INTERVAL for one column of times, or a number for one of integers"
                    .into(),
            )),
        };
    let Some((first, last)) =
        term.read(start)?.number().zip(term.read(end)?.number()).filter(|(a, b)| a < b)
    else {
        return Err(fault(format!("START ('{start}') is not before END ('{end}')")));
    };
    if span.shift(first, MAX_PARTITIONS as i64) < last {
        return Err(too_many());
    }
    let shift = |count: i64| match span.is_whole_days() {
        true => term.by_clocks(first, |start| span.shift(start, count)),
        false => span.shift(first, count),
    };
    let starts = (0..=MAX_PARTITIONS as i64)
        .map(|count| (count, shift(count)))
        .take_while(|(_, start)| *start < last);
    let partition = |(count, start): (i64, i64)| {
        let (lower, upper) = (Point::Number(start), Point::Number(shift(count + 1).min(last)));
        let name = format!("p{}", term.label(&lower, Some(span)));
        (vec![lower], Partition { name, keys: vec![vec![upper]] })
    };
    Ok(starts.map(partition).collect())
}
