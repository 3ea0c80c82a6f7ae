//! One operator with state, as its view holds it.
//!
//! State is made smaller by *renewing* the operator: a new one loads what the old one saves, less what
//! has expired. That costs as much as the state is large, so expiry is spaced out.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use viewmill_change::Result;
use viewmill_change::event_time::Watermarks;
use viewmill_plan::{Expiry, NO_TIME};
use viewmill_spill::{Memory, Relief};

use crate::operators::{Cutoff, Shared, Stateful};
use crate::trails::Trails;

/// The wait between two renewals of an operator, as a multiple of the time that one takes.
const RENEWAL_SPACING: u32 = 10;
/// A state with this few rows is renewed whenever some of it may have expired.
const FEW_ROWS: usize = 256;

/// Puts a new operator in the place of the old, with what is left of its state after some cutoffs.
type Renew = Box<dyn Fn(&[Cutoff], &Memory) -> Result<()>>;

pub(crate) struct Held {
    pub state: Shared<dyn Stateful>,
    pub trails: Shared<Trails>,
    /// The number of key columns that place its rows.
    pub keys: usize,
    pub expiries: Vec<Expiry>,
    /// How far a horizon must have moved before that is worth a renewal.
    pub slack_micros: i64,
    /// The time of each expiry at the last renewal, and the rows that were left.
    expired_to: Vec<i64>,
    kept_rows: usize,
    renew: Renew,
    renewable_at: Instant,
}

fn renewed<T: Stateful>(old: &mut T, mut new: T, cutoffs: &[Cutoff], memory: &Memory) -> Result<T> {
    let mut relief = Relief::new(memory);
    let mut outcome = Ok(());
    old.save_open(cutoffs, &mut |part, rows| {
        if outcome.is_ok() && !rows.is_empty() {
            outcome = new.load(part, &rows);
        }
        if let Some(least) = relief.begin() {
            relief.end(new.spill(memory, least));
        }
    });
    outcome.map(|()| new)
}

impl Held {
    pub fn new<T: Stateful + 'static>(
        make: impl Fn() -> Result<T> + 'static,
        keys: usize,
        has_trails: bool,
    ) -> Result<Self> {
        let state = Rc::new(RefCell::new(make()?));
        let own = state.clone();
        let renew = move |cutoffs: &[Cutoff], memory: &Memory| {
            let new = renewed(&mut *own.borrow_mut(), make()?, cutoffs, memory)?;
            *own.borrow_mut() = new;
            Ok(())
        };
        Ok(Self {
            state,
            trails: Rc::new(RefCell::new(Trails::new(has_trails))),
            keys,
            expiries: Vec::new(),
            slack_micros: 0,
            expired_to: Vec::new(),
            kept_rows: 0,
            renew: Box::new(renew),
            renewable_at: Instant::now(),
        })
    }

    fn renew(&mut self, cutoffs: &[Cutoff], memory: &Memory) -> Result<()> {
        let started = Instant::now();
        (self.renew)(cutoffs, memory)?;
        let rest = (started.elapsed() * RENEWAL_SPACING).max(Duration::from_millis(10));
        self.renewable_at = Instant::now() + rest;
        Ok(())
    }

    /// Gives back the room of the keys that are gone, if most are, and says whether it did. State
    /// that is partly on disk does that whenever it goes there. Removing those keys has cost more than
    /// this does, so it need not wait.
    pub fn shrink(&mut self, memory: &Memory) -> Result<bool> {
        if !self.state.borrow().is_sparse() || self.state.borrow().measure().disk_bytes > 0 {
            return Ok(false);
        }
        self.renew(&[], memory).map(|()| true)
    }

    pub fn cutoffs(&self, watermarks: &Watermarks) -> Vec<Cutoff> {
        let cutoff = |Expiry { side, column, horizon }: &Expiry| Cutoff {
            part: *side,
            column: *column,
            time: horizon.at(watermarks),
        };
        self.expiries.iter().map(cutoff).collect()
    }

    /// Whether some state may have expired under `cutoffs` since it was last let go.
    pub fn is_behind(&self, cutoffs: &[Cutoff]) -> bool {
        cutoffs.iter().enumerate().any(|(at, cutoff)| {
            cutoff.time.saturating_sub(self.slack_micros)
                > *self.expired_to.get(at).unwrap_or(&NO_TIME)
        })
    }

    /// Whether a renewal would now cost little beside the work that has been done since the last.
    pub fn may_renew(&self) -> bool {
        Instant::now() >= self.renewable_at
            || self.state.borrow().measure().rows + FEW_ROWS >= 2 * self.kept_rows
    }

    /// Lets go of what has expired. Its trail would bring that back, so it is next saved whole.
    pub fn expire(&mut self, cutoffs: &[Cutoff], memory: &Memory) -> Result<()> {
        self.renew(cutoffs, memory)?;
        *self.trails.borrow_mut() = Trails::new(false);
        self.expired_to = cutoffs.iter().map(|cutoff| cutoff.time).collect();
        self.kept_rows = self.state.borrow().measure().rows;
        Ok(())
    }
}
