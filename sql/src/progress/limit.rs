//! What is known of a column of times, and how it is related to the others.

use serde::{Deserialize, Serialize};
use viewmill_plan::{Expiry, Horizon, TimeStep};

use super::Progress;

const MINUTE_MICROS: i64 = 60_000_000;
/// Newfoundland's clocks went back from 00:01, and those of Casey in Antarctica from 02:00 to 23:00.
const LOOK_AHEAD_MINUTES: [i64; 4] = [1, 60, 120, 180];

/// Says that no later change has a value in some column that is before a horizon.
///
/// Columns are of one *family* if they are always the same distance apart, as a window's start and
/// end are. The family's first column is its *base*.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Limit {
    pub horizon: Horizon,
    /// Each family that it is computed from, with the steps from that one's base to a time that it is
    /// not before. The last is its own.
    origins: Vec<(usize, Vec<TimeStep>)>,
    /// Its distance from the base of its own family.
    pub offset: i64,
    /// About how far apart its values are, if they are those of windows.
    pub grain_micros: Option<i64>,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Form {
    Plain,
    /// It holds of each element of an array.
    Listed,
    /// It is a local time, which goes back in autumn, so it holds only of the day.
    Local,
    /// It is NULL where the outer join just before it found no row on this side.
    Padded(usize),
}

/// Numbers the families of one plan.
#[derive(Default)]
pub(super) struct Families(usize);

impl Families {
    fn next(&mut self) -> usize {
        self.0 += 1;
        self.0 - 1
    }

    /// `progress`, which is another plan's, with families that are new to this one.
    pub fn imported(&mut self, mut progress: Progress) -> Progress {
        let first = self.0;
        for (family, _) in progress.0.iter_mut().flatten().flat_map(|limit| &mut limit.origins) {
            *family += first;
            self.0 = self.0.max(*family + 1);
        }
        progress
    }
}

impl Limit {
    pub fn new(horizon: Horizon, families: &mut Families) -> Self {
        let origins = vec![(families.next(), Vec::new())];
        Self { horizon, origins, offset: 0, grain_micros: None, form: Form::Plain }
    }

    /// That of a column whose values each come from a column with one of `limits`.
    pub fn least(limits: &[&Limit], families: &mut Families) -> Self {
        let horizon = limits.iter().map(|limit| limit.horizon.clone()).reduce(Horizon::least);
        let grain_micros = limits.iter().map(|limit| limit.grain_micros).min().flatten();
        Self { grain_micros, ..Self::new(horizon.expect("there are some limits"), families) }
    }

    pub fn family(&self) -> usize {
        self.origins[self.origins.len() - 1].0
    }

    pub fn with_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn then(mut self, step: TimeStep) -> Self {
        self.origins.iter_mut().for_each(|(_, steps)| steps.push(step.clone()));
        Self { horizon: self.horizon.then(step), ..self }
    }

    /// As [`Self::then`], for a step that reads a zone's clocks. Some have gone back across midnight, so
    /// that a day which had ended began again.
    pub fn then_by_clocks(self, step: TimeStep) -> Self {
        let later = |minutes: i64| {
            self.horizon.clone().then(TimeStep::Add(minutes * MINUTE_MICROS)).then(step.clone())
        };
        let soon = LOOK_AHEAD_MINUTES.map(later);
        let limit = self.then(step);
        Self { horizon: soon.into_iter().fold(limit.horizon, Horizon::least), ..limit }
    }

    /// That of the time so many `micros` later.
    pub fn shifted(self, micros: i64) -> Option<Self> {
        Some(Self { offset: self.offset.checked_add(micros)?, ..self.then(TimeStep::Add(micros)) })
    }

    /// The same as the base of a family of its own.
    pub fn apart(mut self, families: &mut Families) -> Self {
        self.origins.push((families.next(), Vec::new()));
        Self { offset: 0, ..self }
    }

    /// What is left of it if all that is known of the changes to come is that they are within `known`.
    pub fn under(&self, known: &[Limit]) -> Option<Self> {
        self.origins.iter().rev().find_map(|(family, steps)| {
            let origin = known.iter().find(|limit| limit.family() == *family)?;
            let base = origin.horizon.clone().then(TimeStep::Add(origin.offset.checked_neg()?));
            Some(Self { horizon: steps.iter().cloned().fold(base, Horizon::then), ..self.clone() })
        })
    }
}

/// Lets an operator's rows go once they are before the limit of one of these `columns`.
pub(super) fn expiries<'a>(
    side: u8,
    columns: impl IntoIterator<Item = (usize, &'a Limit)>,
) -> Vec<Expiry> {
    let (mut families, mut expiries) = (Vec::new(), Vec::new());
    for (column, limit) in columns {
        if !families.contains(&limit.family()) {
            families.push(limit.family());
            expiries.push(Expiry { side, column, horizon: limit.horizon.clone() });
        }
    }
    expiries
}
