//! A whole `PARTITION BY`. It is cheap to clone.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use serde::{Deserialize, Serialize};

use super::declared::Declared;
use super::term::Bound;
use super::{Declaration, Key, Point, Span, Term, Zone};
use crate::{ChangeBatch, Code, Column, Error, KeyTable, Result, Slot, text};

/// A `PARTITION BY` as it was written.
#[derive(Clone, Debug)]
pub struct Division {
    pub terms: Vec<Term>,
    pub method: Method,
    pub declarations: Vec<Declaration>,
}

impl Division {
    /// Has each term that names no zone count its days in `zone`.
    pub fn in_zone(mut self, zone: crate::zone::Zone) -> Self {
        self.terms.iter_mut().for_each(|term| term.zone = term.zone.or(Some(zone)));
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// A partition appears with its first row.
    Automatic,
    Range,
    List,
}

/// Which partitions are kept: those within an age of their end, and a number of the newest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    pub age: Option<Span>,
    pub count: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scheme {
    terms: Vec<Bound>,
    declared: Option<Arc<Declared>>,
    /// What ends at or below this has expired, for good.
    pub floor: Option<Point>,
}

#[derive(Clone, PartialEq)]
pub enum Place {
    In(Key),
    Expired,
    Nowhere,
}

/// Where the rows of a batch belong. Several of the places may be the same.
pub struct Routes {
    pub places: Vec<Place>,
    /// For each row, which of them.
    pub rows: Vec<Slot>,
}

impl Routes {
    /// The rows of `batch` for each place, in their order.
    pub fn split(self, batch: &ChangeBatch) -> Result<Vec<(Place, ChangeBatch)>> {
        let mut groups = std::collections::BTreeMap::<Option<&Key>, Vec<u32>>::new();
        let key = |slot: Slot| {
            if let Place::In(key) = &self.places[slot as usize] { Some(key) } else { None }
        };
        let mut by_slot = vec![Vec::new(); self.places.len()];
        self.rows.iter().zip(0..).for_each(|(&slot, row)| by_slot[slot as usize].push(row));
        by_slot
            .into_iter()
            .zip(0..)
            .for_each(|(rows, slot)| groups.entry(key(slot)).or_default().extend(rows));
        let is_whole = groups.len() == 1;
        let group = |mut rows: Vec<u32>| {
            let place = self.places[self.rows[rows[0] as usize] as usize].clone();
            rows.sort_unstable();
            Ok((
                place,
                if is_whole { batch.clone() } else { batch.take(&UInt32Array::from(rows))? },
            ))
        };
        groups.into_values().map(group).collect()
    }
}

impl Scheme {
    pub fn new(
        Division { terms, method, declarations }: Division,
        columns: &[Column],
    ) -> Result<Self> {
        let terms =
            terms.into_iter().map(|term| Bound::new(term, columns)).collect::<Result<_>>()?;
        let declared =
            (method != Method::Automatic).then(|| Arc::new(Declared::new(method == Method::List)));
        let scheme = Self { terms, declared, floor: None };
        if declarations.is_empty() { Ok(scheme) } else { scheme.with(&declarations, false) }
    }

    pub fn method(&self) -> Method {
        match &self.declared {
            None => Method::Automatic,
            Some(declared) if declared.is_list => Method::List,
            Some(_) => Method::Range,
        }
    }

    /// The names of the columns that it reads.
    pub fn columns(&self) -> Vec<&str> {
        self.terms.iter().map(|bound| bound.term.column.as_str()).collect()
    }

    fn declared(&self) -> Result<&Declared> {
        self.declared.as_deref().ok_or_else(|| {
            Code::WrongKind
                .error("its partitions appear with their rows, and are not declared")
                .with_hint("only PARTITION BY RANGE and LIST declare them")
        })
    }

    /// The scheme with further partitions. With `tolerated`, a name that is taken is passed over.
    pub fn with(&self, declarations: &[Declaration], tolerated: bool) -> Result<Self> {
        let mut declared = self.declared()?.clone();
        declarations
            .iter()
            .try_for_each(|declaration| declared.add(&self.terms, declaration, tolerated))?;
        let scheme = Self { declared: Some(Arc::new(declared)), ..self.clone() };
        let expired =
            scheme.declared_keys().find(|key| scheme.is_expired(key)).map(|key| scheme.name(key));
        expired.map_or(Ok(scheme), |name| {
            Err(Code::BadStatement.error(format!("partition \"{name}\" has expired already")))
        })
    }

    pub fn remove(&mut self, key: &Key) {
        self.declared.iter_mut().for_each(|declared| Arc::make_mut(declared).remove(key));
    }

    pub fn declared_keys(&self) -> impl Iterator<Item = &Key> {
        self.declared.iter().flat_map(|declared| declared.partitions.keys())
    }

    /// The name of each partition that a `START ... END ... EVERY` stands for.
    pub fn series(&self, series: &Declaration) -> Result<Vec<(Key, String)>> {
        let partitions = Declared::new(false).expand(&self.terms, series)?;
        Ok(partitions.into_iter().map(|(key, partition)| (key, partition.name)).collect())
    }

    pub fn route(&self, columns: &[ArrayRef]) -> Result<Routes> {
        let points =
            self.terms.iter().map(|term| term.points(columns)).collect::<Result<Vec<_>>>()?;
        let mut distinct =
            KeyTable::new(&Vec::from_iter(points.iter().map(|points| points.data_type().clone())))?;
        let rows = distinct.insert(&points, points[0].len());
        let values = distinct.keys(&Vec::from_iter(0..distinct.slot_count() as Slot));
        let place =
            |slot| self.place(values.iter().map(|points| Point::at(points, slot)).collect());
        Ok(Routes { places: (0..distinct.slot_count()).map(place).collect(), rows })
    }

    fn place(&self, values: Key) -> Place {
        match self.declared.as_ref().map(|declared| declared.find(&values)) {
            None if self.is_expired(&values) => Place::Expired,
            None => Place::In(values),
            Some(Some(key)) => Place::In(key.clone()),
            Some(None)
                if self.floor.as_ref().is_some_and(|floor| values[self.leading()] < *floor) =>
            {
                Place::Expired
            }
            Some(None) => Place::Nowhere,
        }
    }

    /// The rows that fit no partition, each with the error for it.
    pub fn misfits(&self, columns: &[ArrayRef]) -> Result<Vec<(usize, Error)>> {
        if self.declared.is_none() {
            return Ok(Vec::new());
        }
        let Routes { places, rows } = self.route(columns)?;
        let values = Vec::from_iter(self.terms.iter().map(|term| columns[term.at].clone()));
        let misfit = |row: usize| {
            let message =
                format!("no partition takes {}", text::describe(&self.columns(), &values, row));
            (
                row,
                Code::NoPartition
                    .error(message)
                    .with_hint("add one with ALTER TABLE ... ADD PARTITION"),
            )
        };
        Ok((0..rows.len())
            .filter(|&row| places[rows[row] as usize] == Place::Nowhere)
            .map(misfit)
            .collect())
    }

    pub fn name(&self, key: &Key) -> String {
        match self.declared.as_ref().and_then(|declared| declared.partitions.get(key)) {
            Some(partition) => partition.name.clone(),
            None => {
                let labels =
                    self.terms.iter().zip(key).map(|(term, point)| term.label(point, None));
                format!("p{}", Vec::from_iter(labels).join("_"))
            }
        }
    }

    /// The term that says how old a partition is: the first time, unless ranges set the order.
    fn leading(&self) -> usize {
        self.terms.iter().position(Bound::is_time).filter(|_| self.declared.is_none()).unwrap_or(0)
    }

    pub fn is_by_time(&self) -> bool {
        self.terms[self.leading()].is_time()
    }

    /// Reads a value of the leading term.
    pub fn point(&self, written: &str) -> Result<Point> {
        self.terms[self.leading()].read(written)
    }

    /// A partition's leading values are from the first of these until just before the second.
    pub fn extent(&self, key: &Key) -> (Point, Point) {
        let (term, start) =
            (&self.terms[self.leading()], key.get(self.leading()).cloned().unwrap_or(Point::Null));
        let end = match self.declared.as_ref().filter(|declared| !declared.is_list) {
            None => term.end(&start),
            Some(declared) => match &declared.partitions[key].keys[0][..] {
                [Point::Number(end)] if !term.is_exact() => {
                    term.end(&Point::Number(term.floor(end.saturating_sub(1))))
                }
                [end] => end.clone(),
                ends => term.end(&ends[0]),
            },
        };
        (start, end)
    }

    pub fn is_expired(&self, key: &Key) -> bool {
        self.floor.as_ref().is_some_and(|floor| self.extent(key).1 <= *floor)
    }

    pub fn check_expiry(&self, expiry: Expiry) -> Result<()> {
        match expiry {
            Expiry { age: None, count: None } => Ok(()),
            _ if self.method() == Method::List => {
                Err(Code::BadOption.error("the partitions of a LIST cannot expire"))
            }
            Expiry { age: Some(_), .. } if !self.is_by_time() => Err(Code::BadOption
                .error("only partitions by time can expire by age, as partition_expiration_days and partition_ttl ask")
                .with_hint("partition by a DATE or TIMESTAMP, or set partition_ttl_number")),
            _ => Ok(()),
        }
    }

    /// A partition's lower and upper bounds as text, or else its values.
    pub fn bounds(&self, key: &Key) -> (Option<String>, Option<String>) {
        let show = |key: &Key| {
            let shown = self.terms.iter().zip(key).map(|(term, point)| term.show(point));
            Some(Vec::from_iter(shown).join(", ")).filter(|_| !key.is_empty())
        };
        match (
            self.declared
                .as_ref()
                .map(|declared| (declared.is_list, &declared.partitions[key].keys)),
            &self.terms[..],
        ) {
            (Some((true, values)), _) => {
                (Some(Vec::from_iter(values.iter().filter_map(show)).join("; ")), None)
            }
            (Some((false, upper)), _) => (show(key), show(&upper[0])),
            (None, [term]) if term.is_time() || !term.is_exact() => match term.end(&key[0]) {
                Point::Top => (None, None),
                end => (show(key), show(&vec![end])),
            },
            (None, _) => (show(key), None),
        }
    }

    /// What `keys` say of their rows' values, and for each group in that, which of them it is part of.
    pub fn zones(&self, keys: &[&Key]) -> Result<(Vec<Zone>, Vec<usize>)> {
        let values = |(at, key): (usize, &&Key)| match self
            .declared
            .as_ref()
            .filter(|declared| declared.is_list)
        {
            Some(declared) => {
                declared.partitions[*key].keys.iter().map(|value| (at, value.clone())).collect()
            }
            None => vec![(at, (*key).clone())],
        };
        let (owners, groups): (Vec<usize>, Vec<Key>) =
            keys.iter().enumerate().flat_map(values).unzip();
        let is_range = self.method() == Method::Range;
        let zone = |(at, term): (usize, &Bound)| {
            let (column, starts) = (
                term.term.column.clone(),
                groups.iter().map(|key| key.get(at).unwrap_or(&Point::Null)),
            );
            let is_outside = |start: &Point| *start != Point::Null && term.end(start) == Point::Top;
            if !is_range && term.is_exact() && !starts.clone().any(is_outside) {
                return Ok(Zone::exact(column, Point::values(starts, &term.data_type)?));
            }
            let limits = groups.iter().zip(starts.clone()).map(|(key, start)| {
                let end = if is_range { self.extent(key).1 } else { term.end(start) };
                // What is outside every bucket sorts first, and may have any value.
                let has_outside =
                    is_range && !term.term.steps.is_empty() && start.number().is_none();
                let last = end.number().map_or(end, |end| Point::Number(end.saturating_sub(1)));
                if has_outside || is_outside(start) {
                    (Point::Null, Point::Null)
                } else {
                    (start.clone(), last)
                }
            });
            let (least, greatest): (Vec<_>, Vec<_>) = limits.unzip();
            Ok(Zone {
                column,
                least: Point::values(least.iter(), &term.data_type)?,
                greatest: Point::values(greatest.iter(), &term.data_type)?,
                has_null: starts.clone().map(|start| *start == Point::Null).collect(),
                has_value: starts.map(|start| is_range || *start != Point::Null).collect(),
                is_exact: false,
            })
        };
        let known = self
            .terms
            .iter()
            .enumerate()
            .filter(|(at, term)| term.term.format.is_none() && (*at == 0 || !is_range));
        Ok((known.map(zone).collect::<Result<_>>()?, owners))
    }
}
