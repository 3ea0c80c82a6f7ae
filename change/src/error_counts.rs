//! Errors that can be retracted like rows. A row's retraction makes its error again, and the two
//! cancel.
//!
//! An error that names its row is counted by its code and that row, so a later build may word it
//! differently and still retract it. An error that names none is counted by all that it says.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A collection of errors, each with a count that is not zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorCounts(BTreeMap<Counted, i64>);

/// An error in the order of its code and then its row. Those with no row come first in their code.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
struct Counted(Error);

impl Ord for Counted {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.0.identity(), other.0.identity()) {
            ((_, None), (_, None)) => self.0.cmp(&other.0),
            (own, others) => own.cmp(&others),
        }
    }
}

impl PartialOrd for Counted {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Counted {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Counted {}

impl ErrorCounts {
    /// Adds `error`, or with a negative `diff` retracts it.
    pub fn add(&mut self, error: Error, diff: i64) {
        match self.0.entry(Counted(error)) {
            Entry::Occupied(entry) if *entry.get() == -diff => drop(entry.remove()),
            Entry::Occupied(mut entry) => *entry.get_mut() += diff,
            Entry::Vacant(entry) if diff != 0 => drop(entry.insert(diff)),
            Entry::Vacant(_) => {}
        }
    }

    /// Adds all of `other`.
    pub fn absorb(&mut self, other: ErrorCounts) {
        if self.0.is_empty() {
            *self = other;
            return;
        }
        other.0.into_iter().for_each(|(error, diff)| self.add(error.0, diff));
    }

    /// Adds one epoch's errors, which all name their rows, to counts that may have been stored by a
    /// build that named none. A change that meets no equal cancels an error with no row: one in the
    /// same words, or if it is a retraction one with its code, or else any.
    pub fn settle(&mut self, epoch: ErrorCounts) {
        let mut unmatched = Vec::new();
        for (error, diff) in epoch.0 {
            let mut rest = self.cancel(&error, diff);
            if rest != 0 {
                rest = self.cancel(&Counted(error.0.clone().without_row()), rest);
            }
            if rest < 0 {
                unmatched.push((error.0, rest));
            } else {
                self.add(error.0, rest);
            }
        }
        let mut has_rowless = true;
        for (error, mut rest) in unmatched {
            while rest < 0 && has_rowless {
                match self.rowless_like(&error) {
                    Some(other) => rest = self.cancel(&other, rest),
                    None => has_rowless = false,
                }
            }
            self.add(error, rest);
        }
    }

    /// Adds as much of `diff` as brings the count of `error` nearer to zero, and returns the rest.
    fn cancel(&mut self, error: &Counted, diff: i64) -> i64 {
        let Some(count) = self.0.get_mut(error) else {
            return diff;
        };
        let used = diff.clamp((-*count).min(0), (-*count).max(0));
        *count += used;
        if *count == 0 {
            self.0.remove(error);
        }
        diff - used
    }

    /// An error that stands and names no row. It has the code of `error`, or the next that has one.
    fn rowless_like(&self, error: &Error) -> Option<Counted> {
        let (code, _) = error.identity();
        let least = Counted(code.error(""));
        let mut others = self.0.range(&least..).chain(self.0.range(..&least));
        let found = others.find(|(other, count)| other.0.identity().1.is_none() && **count > 0);
        found.map(|(other, _)| other.clone())
    }

    /// Fails with an error that stands: if possible that of a row which is there, and otherwise that
    /// of a retraction whose row has yet to come.
    pub fn check(&self) -> Result<()> {
        let added = self.0.iter().find(|(_, count)| **count > 0);
        match added.or(self.0.first_key_value()) {
            Some((error, _)) => Err(error.0.clone()),
            None => Ok(()),
        }
    }
}
