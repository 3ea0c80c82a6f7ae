//! How long each operator of a view has run, since the view was built or loaded.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use viewmill_plan::Plan;

use crate::meter::Meter;

/// Stands for the operator that stores a view's rows, which is no part of its plan.
pub(crate) const STORED_ROWS: u64 = 0;

/// What an operator is known by. Every process of a cluster runs the same build, so they agree on it.
pub(crate) fn operator_key(fingerprint: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    fingerprint.hash(&mut hasher);
    hasher.finish()
}

/// The time of one operator on one worker.
#[derive(Clone, Default)]
pub(crate) struct Timer(Rc<Cell<Duration>>);

impl Timer {
    /// Does `work`, and adds what the view's meter has counted meanwhile.
    pub fn count<T>(&self, meter: &Meter, work: impl FnOnce() -> T) -> T {
        let before = meter.busy();
        let outcome = work();
        self.0.update(|time| time + meter.busy().saturating_sub(before));
        outcome
    }
}

/// The times of a view's operators, added up over the workers.
#[derive(Default, Serialize, Deserialize)]
pub struct OperatorTimes(HashMap<u64, Duration>);

impl OperatorTimes {
    pub(crate) fn read(timers: &[(u64, Timer)]) -> Self {
        Self(timers.iter().map(|(key, timer)| (*key, timer.0.get())).collect())
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        for (key, time) in other.0 {
            *self.0.entry(key).or_default() += time;
        }
    }

    /// The time of the plan's own operator, without its inputs'.
    pub fn of(&self, plan: &Plan) -> Option<Duration> {
        self.0.get(&operator_key(&plan.fingerprint())).copied()
    }

    pub fn of_stored_rows(&self) -> Option<Duration> {
        self.0.get(&STORED_ROWS).copied()
    }
}
