//! Which sides of the views' joins read an index in the place of rows of their own.

use viewmill_change::{Code, RelationId, Result};

use super::Dataflow;
use crate::command::Command;
use crate::shapes::{JoinSide, Shape};
use crate::view::unknown_view;

/// What has the rows of a side of a join.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Join,
    Index(RelationId),
    /// The view has been loaded without them, and must be given an index before it runs.
    Nothing,
}

impl Holder {
    pub fn index(self) -> Option<RelationId> {
        if let Self::Index(id) = self { Some(id) } else { None }
    }
}

impl Dataflow {
    /// The sides of a view's joins that an index could stand for.
    pub fn sides(&self, view: RelationId) -> &[(JoinSide, Holder)] {
        self.views.get(&view).map_or(&[], |summary| &summary.sides)
    }

    /// Those of all views, in the order of the views' ids.
    pub fn all_sides(&self) -> Vec<(RelationId, &JoinSide, Holder)> {
        let mut all = Vec::new();
        for (view, summary) in &self.views {
            all.extend(summary.sides.iter().map(|(side, holder)| (*view, side, *holder)));
        }
        all.sort_by_key(|(view, ..)| *view);
        all
    }

    /// Notes that the view's saved state lacks the sides at `places`, which were in indexes.
    pub fn note_indexed(&mut self, view: RelationId, places: &[(usize, usize)]) -> Result<()> {
        let sides = &mut self.views.get_mut(&view).ok_or_else(|| unknown_view(view))?.sides;
        for place in places {
            let found = sides.iter_mut().find(|(side, _)| side.place == *place);
            found.ok_or_else(|| Code::Damaged.error("no index fits a join's side"))?.1 =
                Holder::Nothing;
        }
        Ok(())
    }

    /// Has the side at `place` read an `index` of a `shape` that covers it. Unless the view
    /// `is_new`, the two must have been given the same changes.
    pub fn attach(
        &mut self,
        view: RelationId,
        place: (usize, usize),
        (index, shape): (RelationId, &Shape),
        is_new: bool,
    ) -> Result<()> {
        let sides = &mut self.views.get_mut(&view).ok_or_else(|| unknown_view(view))?.sides;
        let found = sides.iter_mut().find(|(side, _)| side.place == place);
        let (side, holder) = found.expect("it is one of the view's sides");
        let had_rows = !is_new && *holder == Holder::Join;
        *holder = Holder::Index(index);
        let steps = side.adapter(shape);
        let attach = |_| Command::Attach { view, place, index, steps: steps.clone(), had_rows };
        self.pool.ask_all(attach).map(drop)
    }

    /// Says whether a new view's input is the rows that its indexes have already.
    pub fn set_filling(&mut self, view: RelationId, is_filling: bool) -> Result<()> {
        self.pool.ask_all(|_| Command::Fill(view, is_filling)).map(drop)
    }
}
