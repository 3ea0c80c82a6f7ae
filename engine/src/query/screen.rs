//! Applies a guard: to what a query fetches, and to what a subscriber is sent.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::Int64Type;
use viewmill_change::{ChangeBatch, Result, convert};
use viewmill_sql::{Query, ROW_NUMBER, Restriction, Rows, Scan};

use super::masks::masked;
use super::{Reader, Running, is_from_outside};
use crate::guard::{Action, Guard, Work, inexact};

pub(super) const FAILED: &str = "a policy could not be evaluated, so it shows no rows";

/// Gives the rows of each of some scans.
type Fetch<'a> = &'a dyn Fn(&[Scan]) -> Result<Vec<Vec<ChangeBatch>>>;

impl Reader<'_> {
    /// Runs a policy's query on `batches`, whose columns at `places` are the restriction's. None is its failure.
    fn evaluate(
        &self,
        query: Option<&Query>,
        work: &Work,
        places: &[usize],
        batches: &[ChangeBatch],
    ) -> Result<Option<Rows>> {
        let mut first = 0;
        let numbered = |batch: &ChangeBatch| {
            let numbers: ArrayRef =
                Arc::new(Int64Array::from_iter_values(first..first + batch.len() as i64));
            first += batch.len() as i64;
            let columns = work
                .columns
                .iter()
                .map(String::as_str)
                .zip(places.iter().map(|&at| batch.columns()[at].clone()));
            RecordBatch::try_from_iter_with_nullable(
                columns.chain([(ROW_NUMBER, numbers)]).map(|(name, values)| (name, values, true)),
            )
        };
        let batches = batches.iter().map(numbered).collect::<Result<Vec<_>, _>>()?;
        let rows = Rows::new(batches[0].schema(), batches);
        let running = Running::under(&self.running.deadline);
        match query.map(|query| {
            Reader { excluded: Some(&rows), ..self.as_definer(&running) }.run(query, None)
        }) {
            Some(Err(error)) if is_from_outside(&error) => Err(error),
            Some(Ok(rows)) => Ok(Some(rows)),
            _ => Ok(self.fail_policy()),
        }
    }

    fn fail_policy<T>(&self) -> Option<T> {
        self.running.is_uncacheable.set(true);
        self.running.warn(FAILED.into());
        None
    }

    fn filtered(
        &self,
        tests: &[Option<Query>],
        work: &Work,
        places: &[usize],
        batches: Vec<ChangeBatch>,
    ) -> Result<Vec<ChangeBatch>> {
        let (mut passes, mut first) = (vec![false; batches.iter().map(ChangeBatch::len).sum()], 0);
        for test in tests {
            for numbers in
                self.evaluate(test.as_ref(), work, places, &batches)?.iter().flat_map(Rows::batches)
            {
                numbers
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .for_each(|&row| passes[row as usize] = true);
            }
        }
        let keep = |batch: &ChangeBatch| {
            first += batch.len();
            batch.filter(&BooleanArray::from(passes[first - batch.len()..first].to_vec()))
        };
        Ok(batches.iter().map(keep).filter(|batch| !batch.is_empty()).collect())
    }

    /// The masked values of a batch's column, or None if they cannot be had.
    fn masked(
        &self,
        work: &Work,
        places: &[usize],
        batch: &ChangeBatch,
    ) -> Result<Option<ArrayRef>> {
        let raw = &batch.columns()[places[0]];
        let values = match &work.action {
            Action::Named(mask) => masked(*mask, raw).ok(),
            Action::Custom(query) => self
                .evaluate(query.as_deref(), work, places, std::slice::from_ref(batch))?
                .and_then(|rows| {
                    let values = concat(&Vec::from_iter(
                        rows.batches().iter().map(|batch| batch.column(0).as_ref()),
                    ))
                    .ok()?;
                    convert(&values, raw.data_type())
                        .ok()
                        .filter(|values| values.len() == raw.len())
                }),
            Action::Rows(_) => unreachable!("it is a mask"),
        };
        Ok(values.or_else(|| self.fail_policy()))
    }

    /// What the user is shown of `batches`, which `wide` has fetched for `scan`.
    pub(super) fn screen(
        &self,
        guard: &Guard,
        scan: &Scan,
        wide: &Scan,
        mut batches: Vec<ChangeBatch>,
    ) -> Result<Vec<ChangeBatch>> {
        self.running.is_uncacheable.set(
            self.running.is_uncacheable.get() || !guard.is_steady() || !guard.look_ups().is_empty(),
        );
        let places = |restriction: &Restriction<Arc<Work>>| {
            let place = |name: &String| {
                guard.name_in(scan, name).and_then(|name| {
                    wide.columns.iter().position(|other| *other == name).ok_or_else(inexact)
                })
            };
            restriction.columns.iter().map(place).collect::<Result<Vec<_>>>()
        };
        let restrictions = guard.restrictions.as_ref().ok_or_else(inexact)?;
        batches.retain(|batch| !batch.is_empty());
        for restriction in restrictions {
            if let Action::Rows(tests) = &restriction.rule.action
                && !batches.is_empty()
            {
                batches =
                    self.filtered(tests, &restriction.rule, &places(restriction)?, batches)?;
            }
        }
        let mut shown = Vec::new();
        for batch in batches {
            let mut columns = batch.columns()[..scan.columns.len()].to_vec();
            for restriction in restrictions.iter().filter(|restriction| {
                restriction.is_mask && scan.columns.contains(&restriction.columns[0])
            }) {
                let places = places(restriction)?;
                let Some(values) = self.masked(&restriction.rule, &places, &batch)? else {
                    return Ok(Vec::new());
                };
                columns[places[0]] = values;
            }
            shown.push(batch.with_columns(columns));
        }
        Ok(shown)
    }

    /// Gives `fetch` each scan as its guard widens it, and returns what the user is shown of that.
    pub(super) fn fetch_screened(
        &self,
        scans: &[Scan],
        fetch: Fetch,
    ) -> Result<Vec<Vec<ChangeBatch>>> {
        if self.user.is_admin() {
            return fetch(scans);
        }
        let guards =
            scans.iter().map(|scan| self.guard(scan.relation)).collect::<Result<Vec<_>>>()?;
        let widen = |(scan, guard): (&Scan, &Option<Arc<Guard>>)| {
            guard.as_ref().map_or_else(|| Ok(scan.clone()), |guard| guard.widen(scan))
        };
        let wide = scans.iter().zip(&guards).map(widen).collect::<Result<Vec<_>>>()?;
        let screen = |(at, batches): (usize, Vec<ChangeBatch>)| match &guards[at] {
            Some(guard) => self.screen(guard, &scans[at], &wide[at], batches),
            None => Ok(batches),
        };
        fetch(&wide)?.into_iter().enumerate().map(screen).collect()
    }
}
