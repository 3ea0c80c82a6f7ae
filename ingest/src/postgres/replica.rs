//! Reads a connection's stream into its tables, and starts and finishes their loads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_postgres::{Bell, Client, Lsn, Publication, Settings, Slot, Watch, describe};
use viewmill_spill::Memory;

use super::decoder::{Decoder, Outlet};
use super::definition::Definition;
use super::history::Position;
use super::inspection::{Finding, inspect};
use super::load::is_tables_fault;
use super::loading::{finish_load, start_load};
use super::receiver::{Limits, Receiver};
use super::table::{Standing, Table};
use super::{Tables, link};
use crate::Marks;

/// Inspections are this far apart, or this multiple of the time that one takes if that is more.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);
const INSPECTION_SPACING: u32 = 200;

pub struct Replica {
    settings: Settings,
    slot: Slot,
    publication: Publication,
    memory: Memory,
    bell: Bell,
    tables: BTreeMap<RelationId, Table>,
    client: Option<Client>,
    /// There is none before the first read, and none while the connection's tables are all stopped.
    receiver: Option<Receiver>,
    next_inspection: Instant,
    /// A lock in the database kept the last inspection from seeing the tables.
    was_locked_out: bool,
    /// The last inspection found that the database is not sending.
    was_inactive: bool,
    /// How much of its log the database kept for the slot at the last inspection.
    pub held_bytes: Option<u64>,
}

impl Replica {
    /// It connects when it is first read. After any error it must be made again from the tables' marks.
    pub fn new(settings: Settings, is_durable: bool, memory: Memory, bell: Bell) -> Self {
        Self {
            slot: Slot::of(&settings, is_durable),
            publication: Publication::of(&settings, is_durable),
            settings,
            memory,
            bell,
            tables: BTreeMap::new(),
            client: None,
            receiver: None,
            next_inspection: Instant::now(),
            was_locked_out: false,
            was_inactive: false,
            held_bytes: None,
        }
    }

    /// Adds a table, or gives one another definition. That must be between transactions.
    pub fn put(&mut self, id: RelationId, definition: Definition, marks: &Marks) -> Result<()> {
        self.remove(id);
        let table = Table::new(definition, marks)?;
        if let Some((receiver, plan)) = self.receiver.as_mut().zip(table.plan()) {
            receiver.follow(Decoder::new(id, plan));
        }
        self.tables.insert(id, table);
        Ok(())
    }

    pub fn remove(&mut self, id: RelationId) {
        self.tables.remove(&id);
        self.next_inspection = Instant::now();
        if let Some(receiver) = &mut self.receiver {
            receiver.leave(id);
        }
    }

    pub fn standing(&self, id: RelationId) -> Option<Standing> {
        self.tables.get(&id).map(Table::standing)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn slot_name(&self) -> &str {
        &self.slot.name
    }

    pub fn is_in_transaction(&self) -> bool {
        self.receiver.as_ref().is_some_and(Receiver::is_in_transaction)
    }

    /// Whether no read can give anything until a table is resumed.
    pub fn is_stopped(&self) -> bool {
        self.shared_halt().is_some()
    }

    fn shared_halt(&self) -> Option<Error> {
        let mut halts = self.tables.values().filter_map(|table| table.halt.as_ref());
        halts.find(|halt| halt.is_shared).map(|halt| halt.cause.clone().without_hint())
    }

    /// Has a table read again, with those that have stopped for the same cause. The marks that this
    /// changes must be durable before the next read.
    pub fn ask_for_snapshot(&mut self, id: RelationId) {
        for (other, table) in &mut self.tables {
            if *other == id || table.halt.as_ref().is_some_and(|halt| halt.is_shared) {
                table.ask_for_snapshot();
            }
        }
    }

    /// A place after every commit so far. The next read between transactions also inspects the catalog.
    pub fn present_end(&mut self, watch: Watch) -> Result<Lsn> {
        self.next_inspection = Instant::now();
        let client = connected(&mut self.client, &self.settings, watch)?;
        Slot::present_end(client, watch)
    }

    /// Whether each table that has not stopped has been given all before `place`, and inspected.
    pub fn has_reached(&self, place: Lsn) -> bool {
        let has_passed = |receiver: &Receiver| {
            receiver.history.has_reached(place) && !receiver.is_in_transaction()
        };
        self.is_stopped()
            || self.receiver.as_ref().is_some_and(has_passed)
                && self.tables.values().all(|table| !table.needs_snapshot)
                && Instant::now() < self.next_inspection
                && !self.was_locked_out
    }

    /// Gives `tables` what the database has sent, waiting a while if that is nothing. Says whether
    /// they now have whole transactions. If not, they must keep what they have for the next read.
    pub fn read(&mut self, tables: &mut dyn Tables, limits: Limits, watch: Watch) -> Result<bool> {
        match self.read_stream(tables, limits, watch) {
            Err(error) if error.is(Code::Damaged) => {
                let open = self.receiver.take().map(|receiver| receiver.history.position);
                if let Some((client, position)) = self.client.as_ref().zip(open.or(self.position()))
                {
                    link::let_go(&self.slot, &position, client, watch);
                }
                for (id, table) in &mut self.tables {
                    tables.forget(*id);
                    table.marks.clear();
                    table.stop(error.clone(), true);
                }
                Ok(true)
            }
            outcome => outcome,
        }
    }

    fn read_stream(
        &mut self,
        tables: &mut dyn Tables,
        limits: Limits,
        watch: Watch,
    ) -> Result<bool> {
        if let Some(cause) = self.shared_halt() {
            for table in self.tables.values_mut().filter(|table| table.halt.is_none()) {
                table.stop(cause.clone(), true);
            }
            return self.measure(watch).map(|()| true);
        }
        if self.receiver.is_none() {
            self.open(watch)?;
        }
        if !self.is_in_transaction() {
            self.inspect(tables, watch)?;
        }
        let (Some(receiver), Some(client)) = (&mut self.receiver, &self.client) else {
            unreachable!("it has been opened")
        };
        if !receiver.is_in_transaction() {
            let database = (client, &self.publication);
            start_load(receiver, &mut self.tables, database, (&self.memory, &self.bell), watch)?;
        }
        let mut outlet = Outlet { tables, client };
        let is_whole = receiver.read(&mut outlet, limits, &self.bell)?;
        if is_whole {
            finish_load(receiver, &mut self.tables, &mut outlet)?;
        }
        for (id, cause) in receiver.failures.drain(..) {
            if let Some(table) = self.tables.get_mut(&id) {
                if receiver.load.as_ref().is_some_and(|load| load.tables.contains(&id)) {
                    // The snapshot that is being read may well fit.
                    table.set_position(None);
                    continue;
                }
                table.stop(cause, false);
                self.next_inspection = Instant::now();
            }
        }
        if !receiver.partitions.is_empty() {
            for table in self.tables.values_mut() {
                if table.note_partitions(&receiver.partitions) {
                    self.next_inspection = Instant::now();
                }
            }
            // A snapshot that is being read may be older than they are.
            if receiver.load.is_none() {
                receiver.partitions.clear();
            }
        }
        Ok(is_whole)
    }

    /// A table's position is not written with each epoch, so the furthest holds for all.
    fn position(&self) -> Option<Position> {
        let positions = self.tables.values().filter_map(|table| table.position.as_ref());
        positions.max_by_key(|position| position.reach).cloned()
    }

    fn open(&mut self, watch: Watch) -> Result<()> {
        // A temporary slot has gone with its session.
        for table in self.tables.values_mut().filter(|_| self.slot.is_temporary) {
            table.set_position(None);
            table.needs_snapshot = table.halt.is_none();
        }
        let position = self.position();
        let client = connected(&mut self.client, &self.settings, watch)?;
        self.held_bytes = self.slot.facts(client, watch)?.map(|facts| facts.held_bytes);
        let names = (&self.slot, &self.publication);
        let (stream, history) = match position {
            Some(position) => link::resume(names, position, client, watch)?,
            None => link::begin(names, client, watch)?,
        };
        let receiver = self.receiver.insert(Receiver::new(stream, history));
        for (id, table) in &self.tables {
            if let Some(plan) = table.plan() {
                receiver.follow(Decoder::new(*id, plan));
            }
        }
        Ok(())
    }

    /// Brings `held_bytes` up to date, if an inspection is due. It is for a stream that is not being read.
    pub fn measure(&mut self, watch: Watch) -> Result<()> {
        if Instant::now() >= self.next_inspection {
            let client = connected(&mut self.client, &self.settings, watch)?;
            self.held_bytes = self.slot.facts(client, watch)?.map(|facts| facts.held_bytes);
            self.next_inspection = Instant::now() + INSPECTION_INTERVAL;
        }
        Ok(())
    }

    /// Inspects the catalog if that is due. The tables must have nothing gathered.
    fn inspect(&mut self, tables: &mut dyn Tables, watch: Watch) -> Result<()> {
        let started = Instant::now();
        if started < self.next_inspection {
            return Ok(());
        }
        match self.inspect_now(tables, watch) {
            // Some statement there holds a lock, and the next inspection sees what it does.
            Err(error) if error.is(Code::Conflict) => {
                self.was_locked_out = true;
                self.next_inspection = Instant::now() + INSPECTION_INTERVAL;
            }
            Err(error) => return Err(error),
            Ok(()) => {
                self.was_locked_out = false;
                let rest = started.elapsed() * INSPECTION_SPACING;
                self.next_inspection =
                    Instant::now() + rest.clamp(INSPECTION_INTERVAL, 15 * INSPECTION_INTERVAL);
            }
        }
        Ok(())
    }

    fn inspect_now(&mut self, tables: &mut dyn Tables, watch: Watch) -> Result<()> {
        let (Some(receiver), Some(client)) = (&mut self.receiver, &self.client) else {
            return Ok(());
        };
        let facts = self.slot.facts(client, watch)?;
        self.held_bytes = facts.as_ref().map(|facts| facts.held_bytes);
        let is_inactive = !facts.is_some_and(|facts| facts.is_active);
        // The first time, the stream may yet say why.
        if std::mem::replace(&mut self.was_inactive, is_inactive) && is_inactive {
            return Err(Code::Unreachable.error("PostgreSQL has ended the replication stream"));
        } else if !self.publication.exists(client, watch)? {
            return Err(Code::Unreachable.error("the publication has been dropped"));
        }
        Slot::check_not_standby(client, watch)?;
        let settled = self.tables.iter().filter(|(_, table)| !table.needs_snapshot);
        let plans = Vec::from_iter(settled.filter_map(|(id, table)| Some((*id, table.plan()?))));
        let names = Vec::from_iter(plans.iter().map(|(_, plan)| &plan.definition.name));
        let found = describe(client, &names, &self.publication.name, watch)?;
        for ((id, plan), found) in plans.iter().zip(found) {
            let table = self.tables.get_mut(id).expect("it has just been listed");
            match inspect(plan, found.as_ref(), &self.publication, client, watch) {
                Ok(Finding::Unharmed(origin)) => table.set_origin(origin),
                Ok(Finding::Outdated(reason)) => {
                    tables.warn(*id, format!("is being read again, as in PostgreSQL {reason}"));
                    table.ask_for_snapshot();
                }
                Err(error) if is_tables_fault(&error) => {
                    receiver.leave(*id);
                    table.stop(error, false);
                }
                Err(error) => return Err(error),
            }
        }
        if self.tables.values().any(|table| table.needs_snapshot) {
            return Ok(());
        }
        match self.publication.retain(client, &receiver.oids(), watch) {
            // A table that stays published only costs the reading of its changes.
            Err(error) if is_tables_fault(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// The marks that must be logged with what the tables have gathered. Those of the tables that
    /// have `changed` have the new position, or with None those of all.
    pub fn take_marks(
        &mut self,
        changed: Option<&BTreeSet<RelationId>>,
    ) -> BTreeMap<RelationId, Marks> {
        let mut marks = BTreeMap::new();
        for (id, table) in &mut self.tables {
            if let Some(receiver) = &self.receiver
                && table.position.is_some()
                && changed.is_none_or(|changed| changed.contains(id))
            {
                table.set_position(Some(&receiver.history.position));
            }
            if !table.marks.is_empty() {
                marks.insert(*id, std::mem::take(&mut table.marks));
            }
        }
        marks
    }

    /// Lets the database remove its log up to here. The marks of all tables must be durable.
    pub fn confirm(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            receiver.confirm();
        }
    }
}

fn connected<'a>(
    client: &'a mut Option<Client>,
    settings: &Settings,
    watch: Watch,
) -> Result<&'a Client> {
    match client {
        Some(client) => Ok(client),
        None => Ok(client.insert(link::inspector(settings, watch)?)),
    }
}
