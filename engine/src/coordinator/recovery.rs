//! Opening a data folder and closing it. Its records are applied in order, and only then does
//! anything reach a source or a sink.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_bytes::ByteBuf;
use viewmill_change::{Code, Error, Result, cbor};
use viewmill_store::{DataFolder, Disk, RunFiles};

use super::apply::Ready;
use super::{Coordinator, indexing};
use crate::commands::Effect;
use crate::databases::database_settings;
use crate::feed::{Feed, Recipe, Tally};
use crate::journal::{Input, Record};
use crate::lake_state::open_lake;
use crate::outlet::{Outlet, prepare_sink};

impl Coordinator {
    pub fn recover(&mut self, disk: Arc<dyn Disk>) -> Result<()> {
        let home = std::fs::canonicalize(disk.path()).unwrap_or_else(|_| disk.path().into());
        let folder = DataFolder::new(disk);
        let progress = self.environment.options.on_recovery.clone();
        self.views.skipped.extend(folder.skipped_views()?);
        let mut ready = Ready::default();
        ready.restoring.run_files = Some(RunFiles::new(&folder));
        let mut held = Vec::new();
        let upgrade = folder.upgrade();
        let (log, checkpoint_bytes) = folder.open(
            &mut |record| self.replay(cbor::decode(record)?, &mut held, &mut ready),
            &*progress,
        )?;
        if let Some(version) = upgrade {
            tracing::info!(target: "viewmill", "the data folder now has format version {version}");
        }
        for record in held {
            self.apply(record, &mut ready)?;
        }
        self.unforeseen.check(&self.now.catalog)?;
        self.suspend_skipped()?;
        self.journal.folder.checkpoint_bytes.store(checkpoint_bytes, Ordering::Relaxed);
        self.journal.folder.log.get_or_init(|| Arc::new(log));
        self.settle_catalog();
        self.settle_home(ByteBuf::from(home.into_os_string().into_encoded_bytes()));
        let runs = Vec::from_iter(
            self.journal.runs.iter().copied().chain([(rand::random(), self.now.epoch + 1)]),
        );
        let record =
            if self.environment.options.is_safe_mode { Record::SafeRuns } else { Record::Runs };
        self.impose(|| record(runs.clone()));
        self.open_connectors()?;
        indexing::fill_hot(self)?;
        // A view that reads the clock finds its next deadline by running, and held changes leave with an epoch.
        let needs_epoch =
            !self.now.catalog.timed.is_empty() || self.outlets.all.iter().any(Outlet::is_holding);
        let logged =
            if needs_epoch { self.seal(Input::default()) } else { self.journal.write_overdue() };
        if let Err(error) = logged {
            // With the disk still full, what it holds can at least be read.
            self.environment.counters.warn(error.to_string());
            self.views.needs_epoch = needs_epoch;
        }
        self.publish();
        self.published.save()?;
        self.start_sinks()?;
        self.environment.counters.restart();
        self.journal.folder.ask_for_checkpoint_if_due();
        Ok(())
    }

    /// Applies a record, but an epoch only once it is known which views were suspended in it.
    fn replay(&mut self, record: Record, held: &mut Vec<Record>, ready: &mut Ready) -> Result<()> {
        if let Record::Suspended { id, epoch: Some(epoch), suspension } = record {
            self.foreseen.entry(epoch).or_default().push((id, *suspension));
            return Ok(());
        }
        let is_epoch =
            matches!(record, Record::Epoch { .. } | Record::Swap { .. } | Record::Finish { .. });
        if is_epoch || matches!(record, Record::Clock { .. }) {
            for earlier in held.drain(..) {
                self.apply(earlier, ready)?;
            }
        }
        if is_epoch || !held.is_empty() {
            held.push(record);
            return Ok(());
        }
        self.apply(record, ready)
    }

    /// A view was skipped for a removal that the log turns out not to have.
    fn suspend_skipped(&mut self) -> Result<()> {
        if self.environment.options.is_safe_mode {
            return Ok(());
        }
        for id in std::mem::take(&mut self.views.skipped) {
            self.journal.folder.waste_all();
            if self.now.views.contains_key(&id) {
                self.fail(
                    id,
                    Code::WrongState.error("its DROP in safe mode did not commit"),
                    None,
                    None,
                )?;
            }
        }
        Ok(())
    }

    /// Drops what was pending when the log ended, and adds what an older build did not log.
    fn settle_catalog(&mut self) {
        let catalog = self.now.catalog.clone();
        self.catalog_mut().names.retain(|_, id| catalog.entries.contains_key(id));
        self.discard(&Vec::from_iter(catalog.entries.keys().copied()));
        let catalog = self.now.catalog.clone();
        for change in catalog
            .missing_protections()
            .into_iter()
            .chain(catalog.access.outside(&catalog.schemas))
        {
            self.impose(|| Record::Access(Box::new(change.clone())));
        }
    }

    /// A folder that was last opened elsewhere may be a copy, whose original still has the sinks'
    /// destinations. So its sinks are held.
    fn settle_home(&mut self, path: ByteBuf) {
        if self.journal.home.as_ref() == Some(&path) {
            return;
        }
        let catalog = self.now.catalog.clone();
        let mut held_sinks = Vec::new();
        for (id, entry) in &catalog.entries {
            if self.journal.home.is_some()
                && let Some(sink) = entry.sink()
                && catalog.connector_kind(&sink.connector).as_deref() != Some("null")
            {
                held_sinks.push(*id);
            }
        }
        self.impose(|| Record::Home { path: path.clone(), held_sinks: held_sinks.clone() });
    }

    fn open_connectors(&mut self) -> Result<()> {
        let catalog = self.now.catalog.clone();
        let is_safe_mode = self.environment.options.is_safe_mode;
        for (&id, entry) in &catalog.entries {
            let blame = |error: Error| error.at(entry.title());
            if let Ok(connector) = entry.lake() {
                match open_lake(&catalog, connector) {
                    Ok(lake) => self.set_going(Effect::Lake(id, Box::new(lake)))?,
                    Err(error) if is_safe_mode => {
                        *self.now.lakes[&id].follower.trouble.lock() = Some(error)
                    }
                    Err(error) => return Err(blame(error)),
                }
            } else if !is_safe_mode
                && let Some(connector) = entry.table().and_then(|it| it.connector.as_ref())
            {
                let table = self.tables.get(id)?;
                let tally = Tally::new(&self.environment.counters, entry.name.clone());
                let feed = match catalog.database_of(connector) {
                    Some(connection) => database_settings(&catalog, connection)
                        .map(|_| Feed::of_database(connection, tally)),
                    None => Recipe::of(entry, &catalog, table.intake.marks.clone()).feed(tally),
                };
                table.feed = Some(Arc::new(feed.map_err(blame)?));
                self.tables.show(id, &mut self.now);
            }
        }
        Ok(())
    }

    fn start_sinks(&mut self) -> Result<()> {
        let setting = self.sink_setting();
        let catalog = self.now.catalog.clone();
        let mut prepared = Vec::new();
        for &id in self.now.sinks.keys() {
            let entry = &catalog.entries[&id];
            let sink = prepare_sink(&catalog, entry.sink().expect("it is a sink"), &setting);
            prepared.push((id, sink.map_err(|error| error.at(entry.title()))?));
        }
        for (id, prepared) in prepared {
            let sink = self.outlets.sink(id).expect("it was just found");
            if self.now.held_sinks.contains(&id) {
                sink.hold();
            }
            sink.start(prepared, setting.clone(), false)?;
        }
        Ok(())
    }

    /// Fails if a change could not be delivered, or a table's records do not add up.
    pub(super) fn close(&mut self) -> Result<()> {
        self.large_writes.abandon();
        let mut outcome = self.catch_up();
        let now = self.publish();
        let counters = self.environment.counters.clone();
        for id in now.tables.keys() {
            outcome = outcome.and(now.check(*id));
        }
        for (id, view) in now.views.iter().filter(|(id, _)| !self.views.skips(**id)) {
            match view.error.clone().map(|error| error.at(now.catalog.entries[id].title())) {
                Some(error) if error.sqlstate() == Error::missing_row().sqlstate() => {
                    outcome = outcome.and(Err(error))
                }
                Some(error) => counters.warn(error.to_string()),
                None => {}
            }
        }
        let is_durable = self.journal.folder.is_durable();
        for &id in now.sinks.keys() {
            let sink = self.outlets.sink(id).expect("it has an outlet");
            if now.is_serving && is_durable {
                sink.hurry();
            }
            let closed = sink.close().map_err(|error| now.naming(id, error));
            let closed = closed.and_then(|()| now.check_sink(id));
            let delivered = sink.save().0;
            match closed.map_err(|error| error.at(now.catalog.entries[&id].title())) {
                // It goes on after the next start.
                Err(error) if now.is_serving && is_durable => counters.warn(error.to_string()),
                closed => outcome = outcome.and(closed),
            }
            if is_durable {
                self.journal.write_later(Record::Delivered(id, delivered));
            } else {
                self.outlets.take_sink(id);
                self.impose(|| Record::Removal(id));
            }
        }
        self.subscriptions.end_all();
        outcome.and(self.journal.write_overdue())
    }
}
