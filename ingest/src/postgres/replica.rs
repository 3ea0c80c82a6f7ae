//! Reads a connection's stream into its tables, and starts and finishes their loads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_postgres::{Bell, Client, Lsn, Publication, Settings, Slot, Watch, describe};
use viewmill_spill::Memory;

use super::decoder::{Decoder, Outlet};
use super::definition::{Definition, missing_table};
use super::inspection::{Finding, inspect};
use super::load::{Load, Order, Outcome, Snapshot, is_tables_fault};
use super::plan::Plan;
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
            held_bytes: None,
        }
    }

    /// Adds a table, or gives one another definition. That must be between transactions.
    pub fn put(&mut self, id: RelationId, definition: Definition, marks: &Marks) -> Result<()> {
        self.remove(id);
        let mut table = Table::new(definition, marks)?;
        if let Some(receiver) = &mut self.receiver {
            if let Some(plan) = table.plan() {
                receiver.follow(Decoder::new(id, plan));
            }
        } else if self.slot.is_temporary && table.halt.is_none() {
            // The slot that its position was in has gone with its session.
            table.set_position(None);
            table.needs_snapshot = true;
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
    }

    /// Gives `tables` what the database has sent, waiting a while if that is nothing. Says whether
    /// they now have whole transactions. If not, they must keep what they have for the next read.
    pub fn read(&mut self, tables: &mut dyn Tables, limits: Limits, watch: Watch) -> Result<bool> {
        match self.read_stream(tables, limits, watch) {
            Err(error) if error.is(Code::Damaged) => {
                self.receiver = None;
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
        self.open(watch)?;
        if !self.is_in_transaction() {
            self.inspect(tables, watch)?;
            self.start_load(watch)?;
        }
        let (Some(receiver), Some(client)) = (&mut self.receiver, &self.client) else {
            unreachable!("it has been opened")
        };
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
        Ok(is_whole)
    }

    fn open(&mut self, watch: Watch) -> Result<()> {
        let client = connected(&mut self.client, &self.settings, watch)?;
        if self.receiver.is_some() {
            return Ok(());
        }
        let names = (&self.slot, &self.publication);
        // A table's position is only written when it changes, so the furthest holds for all.
        let positions = self.tables.values().filter_map(|table| table.position.as_ref());
        let (stream, history) = match positions.max_by_key(|position| position.reach) {
            Some(position) => link::resume(names, position.clone(), client, watch)?,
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
                self.next_inspection = Instant::now() + INSPECTION_INTERVAL
            }
            Err(error) => return Err(error),
            Ok(()) => {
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
        if !facts.is_some_and(|facts| facts.is_active) {
            return Err(Code::Unreachable.error("PostgreSQL has ended the replication stream"));
        } else if !self.publication.exists(client, watch)? {
            return Err(Code::Unreachable.error("the publication has been dropped"));
        }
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
                    table.needs_snapshot = true;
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

    /// Starts to read the tables that need a snapshot, unless some are being read.
    fn start_load(&mut self, watch: Watch) -> Result<()> {
        let (Some(receiver), Some(client)) = (&mut self.receiver, &self.client) else {
            return Ok(());
        };
        let waiting = self.tables.iter_mut().filter(|(_, table)| table.needs_snapshot);
        let waiting = Vec::from_iter(waiting);
        if receiver.load.is_some() || waiting.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(waiting.iter().map(|(_, table)| &table.definition.name));
        let found = match describe(client, &names, &self.publication.name, watch) {
            Err(error) if error.is(Code::Conflict) => return Ok(()),
            found => found?,
        };
        let mut orders = Vec::new();
        for ((id, table), found) in waiting.into_iter().zip(found) {
            let Table { definition, origin, .. } = &*table;
            let plan = found.ok_or_else(|| missing_table(&definition.name)).and_then(|found| {
                Plan::checked(
                    definition,
                    &found,
                    origin.as_ref(),
                    &self.publication,
                    &self.settings,
                )
            });
            match plan {
                Ok(Plan { definition, origin: now }) => orders.push(Order {
                    table: *id,
                    definition,
                    earlier: origin.clone(),
                    oid: now.oid,
                }),
                Err(error) => {
                    receiver.leave(*id);
                    table.stop(error, false);
                }
            }
        }
        if !orders.is_empty() {
            let settings = self.settings.clone();
            let publication = self.publication.clone();
            receiver.hold_for(Load::start(
                orders,
                settings,
                publication,
                &self.memory,
                self.bell.clone(),
            )?);
        }
        Ok(())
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

/// Gives a load's tables their rows, if it has ended and the stream has passed its snapshot.
fn finish_load(
    receiver: &mut Receiver,
    tables: &mut BTreeMap<RelationId, Table>,
    outlet: &mut Outlet,
) -> Result<()> {
    let Some(mut load) = receiver.take_ended_load()? else { return Ok(()) };
    let Snapshot { place, tables: read } = match load.outcome.take() {
        Some(Outcome::Read(snapshot)) => snapshot,
        Some(Outcome::Refused(id, cause)) if load.tables.contains(&id) => {
            receiver.leave(id);
            receiver.failures.push((id, cause));
            return Ok(());
        }
        _ => return Ok(()),
    };
    for (id, plan, rows) in read {
        let Some(table) = tables.get_mut(&id).filter(|_| load.tables.contains(&id)) else {
            continue;
        };
        receiver.leave(id);
        receiver.failures.retain(|(other, _)| *other != id);
        outlet.tables.empty(id);
        rows.into_iter().for_each(|rows| outlet.tables.add(id, rows));
        let mut decoder = Decoder::new(id, plan);
        if let Err(error) = load.replay(&mut decoder, place, outlet) {
            if !is_tables_fault(&error) {
                return Err(error);
            }
            outlet.tables.forget(id);
            receiver.failures.push((id, error));
            continue;
        }
        let Plan { definition, origin } = &decoder.plan;
        for (column, _) in
            definition.columns.iter().zip(&origin.columns).filter(|it| it.1.is_none())
        {
            let warning =
                format!("has NULL in column \"{}\", which {} lacks", column.name, definition.name);
            outlet.tables.warn(id, warning);
        }
        table.set_origin(origin.clone());
        table.set_position(Some(&receiver.history.position));
        table.needs_snapshot = false;
        decoder.forget_relation();
        receiver.follow(decoder);
    }
    Ok(())
}
