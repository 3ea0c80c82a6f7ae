//! Gives the state in a checkpoint back to its tables and views.

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_dataflow::{Saved, ViewState};
use viewmill_store::{Extent, Run, RunFiles, Shelved};

use super::view_runs::ViewRuns;
use super::{Coordinator, watermarks};
use crate::journal::Owner;
use crate::lake_state::{File, FileChanges};

#[derive(Default)]
pub(super) struct Restoring {
    /// Only a recovery has these.
    pub run_files: Option<RunFiles>,
    /// The state of the view that is being read: by value, or as runs unless one is missing.
    pub operators: Vec<Saved>,
    pub runs: ViewRuns,
    missing: Option<Error>,
}

impl Restoring {
    pub fn take_view(&mut self) -> (Vec<Saved>, Result<ViewRuns>) {
        let runs = std::mem::take(&mut self.runs);
        (std::mem::take(&mut self.operators), self.missing.take().map_or(Ok(runs), Err))
    }
}

pub(super) fn out_of_place() -> Error {
    Code::Damaged.error("a record does not fit those before it")
}

/// Gives a checkpoint's runs back to their owner.
pub(super) fn restore(
    coordinator: &mut Coordinator,
    owner: Owner,
    runs: Vec<Shelved<Extent>>,
    restoring: &mut Restoring,
) -> Result<()> {
    let files = restoring.run_files.as_mut().ok_or_else(out_of_place)?;
    let runs = runs.into_iter().map(|run| run.find(files)).collect::<Result<Vec<_>>>();
    let bare = |runs: Vec<Shelved<Run>>| Vec::from_iter(runs.into_iter().map(|it| it.run));
    match owner {
        Owner::Table(id) => {
            let title = coordinator.now.catalog.get(id)?.title();
            let table = &mut coordinator.tables.get(id)?.rows;
            runs.and_then(|runs| table.restore(&runs)).map_err(|error| error.at(title))?;
            watermarks::settle(coordinator, id)?;
            coordinator.tables.show(id, &mut coordinator.now);
        }
        Owner::Gate(id) if coordinator.views.skips(id) => {}
        Owner::Gate(id) => {
            let gate = coordinator.views.refreshers.get_mut(&id).and_then(|it| it.gate.as_mut());
            gate.ok_or_else(out_of_place)?.shown.restore(&runs?)?;
            coordinator.views.show(id, &mut coordinator.now);
        }
        Owner::File { table, uri, version } => {
            let file = File::restored(version, bare(runs?), &coordinator.environment.memory)?;
            let cover = coordinator.now.lake(table)?.kept.cover.clone();
            coordinator.keep_files(table, FileChanges { cover, files: vec![(uri, Some(file))] })?;
        }
        Owner::Operator { part, is_cold } => {
            restoring.runs.is_cold = is_cold;
            match runs {
                Ok(runs) => restoring.runs.add_runs(part, bare(runs)),
                Err(cause) => restoring.missing = Some(cause),
            }
        }
    }
    Ok(())
}

/// State that cannot be loaded costs only its own view.
pub(super) fn load_view(
    coordinator: &mut Coordinator,
    id: RelationId,
    state: ViewState,
    runs: Result<ViewRuns>,
) -> Result<()> {
    let catalog = coordinator.now.catalog.clone();
    let view = catalog.get(id)?.materialized().ok_or_else(out_of_place)?;
    coordinator.views.disconnect(id)?;
    let dataflow = &mut coordinator.views.dataflow;
    let loaded = runs.and_then(|runs| {
        dataflow.create(id, &view.kept.plan, Some(state))?;
        dataflow.note_indexed(id, &runs.indexed)?;
        dataflow.load_later(id, runs.loader());
        if runs.is_cold { Ok(runs) } else { dataflow.wake(id).map(|()| runs) }
    });
    let runs = match loaded {
        Ok(runs) => runs,
        Err(cause) => return coordinator.fail(id, cause, None, None),
    };
    coordinator.views.connect(id, &catalog);
    coordinator.views.runs.insert(id, runs);
    coordinator.views.show(id, &mut coordinator.now);
    Ok(())
}
