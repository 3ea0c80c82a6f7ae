//! Taking the views' state off the workers, and giving it back.

use serde::{Deserialize, Serialize};
use viewmill_change::{Error, ErrorCounts, RelationId, Result};

use super::Dataflow;
use crate::command::{Command, PART_BYTES, Saved, Survey};
use crate::exchange;
use crate::view::unknown_view;

/// All that a view needs to go on from where it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewState {
    pub operators: Vec<Saved>,
    pub errors: ErrorCounts,
    pub rows: i64,
}

/// What has become of a view's state since it was last saved.
pub struct ViewChanges {
    /// It has these operators' whole states, which take the place of all that was saved of them.
    pub renewed: Vec<usize>,
    pub state: ViewState,
    /// Some of the state is on disk, or has not been loaded.
    pub is_cold: bool,
}

/// The parts of a view's saved state, each of which is read when it is taken.
pub type Loader = Box<dyn Iterator<Item = Result<Saved>> + Send>;

impl Dataflow {
    pub(super) fn load(
        &mut self,
        view: RelationId,
        mut saved: impl Iterator<Item = Result<Saved>>,
    ) -> Result<()> {
        loop {
            let mut part = Vec::new();
            let mut bytes = 0;
            while bytes < PART_BYTES
                && let Some(next) = saved.next().transpose()?
            {
                bytes += next.rows.bytes();
                part.push(next);
            }
            if part.is_empty() {
                return Ok(());
            }
            let mut shares = Error::catch(|| place(part, self.pool.workers))?;
            self.pool.ask_all(|worker| Command::Load(view, std::mem::take(&mut shares[worker])))?;
        }
    }

    /// Gives a view that has just been created more state, which is loaded when it is first needed.
    pub fn load_later(&mut self, view: RelationId, saved: Loader) {
        self.unloaded.insert(view, Ok(saved));
    }

    pub fn is_loaded(&self, view: RelationId) -> bool {
        !self.unloaded.contains_key(&view)
    }

    /// Loads what [`Self::load_later`] was given. After a failure, the view fails whatever needs it.
    pub fn wake(&mut self, view: RelationId) -> Result<()> {
        if let Some(saved) = self.unloaded.remove(&view) {
            let outcome = saved.and_then(|saved| self.load(view, saved));
            outcome.inspect_err(|error| drop(self.unloaded.insert(view, Err(error.clone()))))?;
        }
        if self.views.get_mut(&view).is_some_and(|it| std::mem::take(&mut it.needs_refill)) {
            self.epoch += 1;
            self.pool.ask_all(|_| Command::Refill(view, self.epoch))?;
        }
        Ok(())
    }

    /// The view's whole state.
    pub fn save(&mut self, view: RelationId) -> Result<ViewState> {
        self.wake(view)?;
        self.gather_state(view, &[])
    }

    /// What must be added to the last save of the view, or put in its place. `stored_rows` gives
    /// the rows of input that are stored for an operator since its last whole state.
    pub fn save_changes(
        &mut self,
        view: RelationId,
        stored_rows: &dyn Fn(usize) -> usize,
    ) -> Result<ViewChanges> {
        if let Some(Err(cause)) = self.unloaded.get(&view) {
            return Err(cause.clone());
        }
        let replies = self.pool.ask_all(|_| Command::Survey(view))?;
        let mut is_cold = !self.is_loaded(view);
        let mut is_whole = Vec::new();
        for operator in 0..replies[0].surveys.len() {
            let surveys = Vec::from_iter(replies.iter().map(|reply| reply.surveys[operator]));
            let sum = |part: fn(&Survey) -> usize| surveys.iter().map(part).sum::<usize>();
            let rows = sum(|it| it.rows);
            let is_long = rows > 0 && stored_rows(operator) + rows > sum(|it| it.allowed_rows);
            is_whole.push(is_long || surveys.iter().any(|survey| survey.is_lost));
            is_cold |= surveys.iter().any(|survey| survey.is_on_disk);
        }
        if is_whole.contains(&true) {
            self.wake(view)?;
        }
        let renewed = (0..is_whole.len()).filter(|&operator| is_whole[operator]).collect();
        Ok(ViewChanges { renewed, state: self.gather_state(view, &is_whole)?, is_cold })
    }

    fn gather_state(&mut self, view: RelationId, is_whole: &[bool]) -> Result<ViewState> {
        let save = |worker| (worker, Command::Save(view, is_whole.to_vec()));
        let commands = (0..self.pool.workers).map(save);
        let replies = self.pool.ask_for_rows(commands)?;
        let summary = self.views.get(&view).ok_or_else(|| unknown_view(view))?;
        let operators = replies.into_iter().flat_map(|reply| reply.state).collect();
        Ok(ViewState { operators, rows: summary.rows, errors: summary.errors.clone() })
    }
}

/// Each worker's share of a view's saved state.
fn place(operators: Vec<Saved>, workers: usize) -> Result<Vec<Vec<Saved>>> {
    let mut shares = vec![Vec::new(); workers];
    for (turn, saved) in operators.into_iter().enumerate() {
        if saved.keys == Saved::ANYWHERE {
            shares[turn % workers].push(saved);
            continue;
        }
        for (worker, rows) in exchange::split(&saved.rows, saved.keys, workers)? {
            shares[worker].push(Saved { rows, ..saved });
        }
    }
    Ok(shares)
}
