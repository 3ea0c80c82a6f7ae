//! The errors that stand in one view.
//!
//! A row's retraction makes its error again, and the two cancel. An error that was loaded may have
//! been worded by another build, though, so a retraction that meets no equal cancels a loaded one.

use viewmill_change::{ErrorCounts, Result};

#[derive(Default)]
pub(crate) struct ViewErrors {
    /// These came with the view's state. Every count is positive.
    loaded: ErrorCounts,
    own: ErrorCounts,
}

impl ViewErrors {
    pub fn load(mut saved: ErrorCounts) -> Self {
        let own = saved.take_retractions();
        Self { loaded: saved, own }
    }

    pub fn save(&self) -> ErrorCounts {
        let mut all = self.loaded.clone();
        all.absorb(self.own.clone());
        all
    }

    /// Adds one epoch's errors, from all the workers together.
    pub fn absorb(&mut self, errors: ErrorCounts) {
        let has_news = errors.check().is_err();
        self.own.absorb(errors);
        if has_news && self.loaded.check().is_err() {
            let left = self.loaded.cancel(self.own.take_retractions());
            self.own.absorb(left);
        }
    }

    /// Fails with an error that stands.
    pub fn check(&self) -> Result<()> {
        self.loaded.check().and_then(|()| self.own.check())
    }
}
