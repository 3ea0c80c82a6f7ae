//! An alteration whose views are being built. Other commands go on between its slices.

use viewmill_catalog::Entry;
use viewmill_change::RelationId;
use viewmill_dataflow::JoinSide;

use super::build::Build;
use crate::commands::{Alteration, Changed, Reply};

pub(super) struct Job {
    pub alteration: Alteration,
    pub reply: Reply<Changed>,
    /// Until its builds start, the sides of their joins. It waits for the indexes that those call for.
    pub planned: Option<Vec<JoinSide>>,
    pub builds: Vec<Build>,
    /// What it reads has been given other rows, with no changes to say so.
    pub is_stale: bool,
    /// The version of the last catalog under which it was found to hold.
    pub checked_version: u64,
}

impl Job {
    pub fn is_built(&self) -> bool {
        self.planned.is_none() && self.builds.iter().all(Build::is_done)
    }

    pub fn is_waiting(&self) -> bool {
        self.planned.is_some()
    }

    pub fn planned_sides(&self) -> &[JoinSide] {
        self.planned.as_deref().unwrap_or_default()
    }

    /// The views that it builds. Its followers are computed only as it is carried out.
    pub fn views(&self) -> impl Iterator<Item = (RelationId, &Entry)> {
        let Alteration { entries, swaps, followers, .. } = &self.alteration;
        let is_built = move |id: &RelationId| {
            swaps.iter().any(|(other, _)| other == id) && !followers.contains(id)
        };
        let built = entries.iter().filter(move |(id, _)| is_built(id));
        built.map(|(id, entry)| (*id, entry))
    }
}
