//! One operator with state, as its view holds it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use viewmill_change::Result;

use crate::operators::{Shared, Stateful};
use crate::trails::Trails;

/// The wait between two renewals of an operator, as a multiple of the time that one takes.
const RENEWAL_SPACING: u32 = 10;

pub(crate) struct Held {
    pub state: Shared<dyn Stateful>,
    pub trails: Shared<Trails>,
    /// The number of key columns that place its rows.
    pub keys: usize,
    /// Puts a new operator with the same state in its place.
    renew: Box<dyn Fn() -> Result<()>>,
    renewable_at: Instant,
}

impl Held {
    pub fn new<T: Stateful + 'static>(
        make: impl Fn() -> Result<T> + 'static,
        keys: usize,
        has_trails: bool,
    ) -> Result<Self> {
        let state = Rc::new(RefCell::new(make()?));
        let own = state.clone();
        let renew = move || {
            let mut new = make()?;
            let mut outcome = Ok(());
            own.borrow_mut().save(&mut |part, rows| {
                outcome =
                    std::mem::replace(&mut outcome, Ok(())).and_then(|()| new.load(part, &rows));
            });
            outcome.map(|()| *own.borrow_mut() = new)
        };
        let trails = Rc::new(RefCell::new(Trails::new(has_trails)));
        Ok(Self { state, trails, keys, renew: Box::new(renew), renewable_at: Instant::now() })
    }

    /// Gives back the room of the keys that are gone, if most are, and says whether it did. State
    /// that is partly on disk does that whenever it goes there.
    pub fn shrink(&mut self) -> Result<bool> {
        if !self.state.borrow().is_sparse() || Instant::now() < self.renewable_at {
            return Ok(false);
        }
        let started = Instant::now();
        let is_in_memory = self.state.borrow().measure().disk_bytes == 0;
        if is_in_memory {
            (self.renew)()?;
        }
        let rest = (started.elapsed() * RENEWAL_SPACING).max(Duration::from_millis(10));
        self.renewable_at = Instant::now() + rest;
        Ok(is_in_memory)
    }
}
