//! The threads that look after the data folder, and checkpoints and backups. The coordinator only
//! gathers their state, and they are written while the epochs go on.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam::channel::Receiver;
use viewmill_change::{Error, Result, cbor};
use viewmill_spill::Memory;
use viewmill_store::{Checkpoint, DataFolder, LocalDisk, Log, Shelf};

use crate::commands::{Command, Turn};
use crate::environment::guarded;
use crate::interrupt::{PATIENCE, Watch};
use crate::journal::{Item, Record};
use crate::shared::Shared;

/// The least time between two checkpoints that nobody asked for.
const SPACING: Duration = Duration::from_secs(1);
/// How often a full disk is tried again.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

type Keeper = fn(&Weak<Shared>, &Receiver<()>);

pub(crate) fn start(shared: &Arc<Shared>) -> Result<()> {
    let folder = &shared.published.folder;
    let keepers: [(&str, Keeper, _); 2] = [
        ("sync", keep_synced, &folder.sync_calls),
        ("checkpoint", keep_checkpointed, &folder.checkpoint_calls),
    ];
    for (name, keep, (_, calls)) in keepers {
        let weak = Arc::downgrade(shared);
        let calls = calls.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || keep(&weak, &calls))?;
    }
    Ok(())
}

/// Publishes the epochs that no session waits for, and finds out when a full disk has room again.
fn keep_synced(shared: &Weak<Shared>, calls: &Receiver<()>) {
    let mut was_refused = false;
    loop {
        let call = calls.recv_timeout(PROBE_INTERVAL);
        let Some(shared) = shared.upgrade() else { return };
        let folder = &shared.published.folder;
        // Whoever needs it saved hears of a failure.
        let _ = shared.published.save();
        let refusal = folder.refusal();
        match &refusal {
            Some(cause) if !was_refused => shared
                .environment
                .counters
                .alert(format_args!("writes are refused: {}", cause.message())),
            None if was_refused => {
                shared.environment.counters.inform(format_args!("writes are taken again"))
            }
            _ => {}
        }
        was_refused = refusal.is_some();
        if call.is_err()
            && let Some(log) = folder.log.get()
        {
            let _ = log.probe();
        }
    }
}

fn keep_checkpointed(shared: &Weak<Shared>, calls: &Receiver<()>) {
    while calls.recv().is_ok() {
        while shared
            .upgrade()
            .is_some_and(|shared| checkpoint_if_due(&shared, 3, &|| shared.check_running()))
        {
            std::thread::sleep(SPACING);
        }
    }
}

fn shelves(items: &mut [Item]) -> Vec<&mut Shelf> {
    let mut shelves = Vec::new();
    for item in items {
        if let Item::Shelf(_, shelf) = item {
            shelves.push(shelf);
        }
    }
    shelves
}

fn gather(shared: &Shared, turn: Option<Turn>, watch: Watch) -> Result<Vec<Item>> {
    shared.coordinator.call(watch, |reply| Command::Save { turn, reply })
}

/// Returns the shelves.
fn write(
    mut items: Vec<Item>,
    checkpoint: &mut Checkpoint,
    memory: &Memory,
    watch: Watch,
) -> Result<Vec<Shelf>> {
    let watch_memory = || {
        memory.release_if_tight();
        watch()
    };
    checkpoint.place(shelves(&mut items), &watch_memory)?;
    let mut written = Vec::new();
    for item in items {
        watch()?;
        let record = match item {
            Item::Record(record) => *record,
            Item::Shelf(owner, shelf) => {
                let extents = checkpoint.extents(&shelf);
                written.push(shelf);
                Record::Kept(owner, extents)
            }
        };
        checkpoint.write(&cbor::encode(&record)?)?;
    }
    Ok(written)
}

pub(crate) fn checkpoint(shared: &Shared, watch: Watch) -> Result<()> {
    let folder = &shared.published.folder;
    let log = folder.needed_log("CHECKPOINT")?;
    shared.environment.check_full_mode()?;
    let _only_one = loop {
        match shared.checkpointing.try_lock_for(PATIENCE) {
            Some(guard) => break guard,
            None => watch()?,
        }
    };
    let outcome = replace_log(shared, log, watch);
    if outcome.is_err() && watch().is_err() {
        // It may have begun a new log, and the old one would then not count at a clean stop.
        folder.waste_all();
    }
    outcome
}

fn replace_log(shared: &Shared, log: &Arc<Log>, watch: Watch) -> Result<()> {
    let (mut checkpoint, turn) = log.checkpoint()?;
    let mut items = gather(shared, Some(turn), watch)?;
    let memory = &shared.environment.memory;
    shelves(&mut items).into_iter().try_for_each(|shelf| shelf.shorten(memory, watch))?;
    let written = write(items, &mut checkpoint, memory, watch)?;
    shared.published.folder.checkpoint_bytes.store(checkpoint.finish()?, Ordering::Relaxed);
    written.into_iter().for_each(Shelf::unload);
    Ok(())
}

/// Takes one if it would free more than `quarters` of the last one's size, and says whether it
/// tried. A failure only warns, as the log still has everything.
pub(crate) fn checkpoint_if_due(shared: &Shared, quarters: u64, watch: Watch) -> bool {
    // One that is under way may leave nothing to do.
    drop(shared.checkpointing.lock());
    let is_due = shared.published.folder.is_checkpoint_due(quarters)
        && !shared.environment.options.is_safe_mode;
    if !is_due || watch().is_err() {
        return false;
    }
    if let Err(error) = guarded(|| checkpoint(shared, watch))
        && watch().is_ok()
    {
        shared.warn(format!("a checkpoint failed: {error}"));
    }
    true
}

/// Writes a data folder that holds everything as it is now.
pub(crate) fn back_up(shared: &Shared, path: &Path, watch: Watch) -> Result<()> {
    shared.published.folder.needed_log("BACKUP")?;
    shared.environment.check_full_mode()?;
    let disk = LocalDisk::open(path).map_err(|error| Error::from(error).at(path.display()))?;
    let mut checkpoint = DataFolder::new(Arc::new(disk)).backup()?;
    let items = gather(shared, None, watch)?;
    shared.published.save()?;
    write(items, &mut checkpoint, &shared.environment.memory, watch)?;
    checkpoint.found()
}
