//! Reads a snapshot of some tables on a thread of its own, and holds their changes meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};

use arrow::array::{AsArray, BinaryBuilder};
use viewmill_change::{BATCH_BYTES, ChangeBatch, Code, Error, RelationId, Result};
use viewmill_postgres::pgoutput::{self, Message};
use viewmill_postgres::{
    Bell, Client, Lsn, Parameter, Publication, Settings, Slot, Watch, describe, quoted,
};
use viewmill_spill::Memory;

use super::decoder::{Decoder, Outlet};
use super::definition::{Definition, missing_table};
use super::plan::{Origin, Plan};
use super::texts::{Texts, records};

/// One table that is to be read.
pub(super) struct Order {
    pub table: RelationId,
    pub definition: Definition,
    pub earlier: Option<Origin>,
    /// The database's table whose changes are being held for it.
    pub oid: u32,
}

pub(super) struct Snapshot {
    /// It has the transactions that committed before this.
    pub place: Lsn,
    pub tables: Vec<(RelationId, Plan, Vec<ChangeBatch>)>,
}

pub(super) enum Outcome {
    Read(Snapshot),
    /// One table cannot be read. The others need another load.
    Refused(RelationId, Error),
    /// A table was replaced, truncated or rewritten after the snapshot, which cannot show it then.
    Overtaken,
}

pub(super) struct Load {
    pub tables: Vec<RelationId>,
    held: BTreeMap<u32, Held>,
    receiver: Receiver<Result<Outcome>>,
    pub outcome: Option<Outcome>,
    is_abandoned: Arc<AtomicBool>,
    memory: Memory,
}

/// One table's messages. They are kept as batches, which can move to disk, with each one's place
/// in the log for its diff.
#[derive(Default)]
struct Held {
    batches: Vec<ChangeBatch>,
    latest: BinaryBuilder,
    places: Vec<i64>,
}

impl Held {
    fn seal(&mut self, memory: &Memory) {
        let messages = vec![Arc::new(self.latest.finish()) as _];
        self.batches
            .push(memory.keep(ChangeBatch::new(messages, std::mem::take(&mut self.places))));
    }
}

impl Load {
    pub fn start(
        orders: Vec<Order>,
        settings: Settings,
        publication: Publication,
        memory: &Memory,
        bell: Bell,
    ) -> Result<Self> {
        let (sender, receiver) = channel();
        let load = Self {
            tables: orders.iter().map(|order| order.table).collect(),
            held: orders.iter().map(|order| (order.oid, Held::default())).collect(),
            receiver,
            outcome: None,
            is_abandoned: Arc::default(),
            memory: memory.clone(),
        };
        let is_abandoned = load.is_abandoned.clone();
        let memory = memory.clone();
        std::thread::Builder::new().name("snapshot".into()).spawn(move || {
            let watch = || match is_abandoned.load(Ordering::Relaxed) {
                true => Err(Code::Cancelled.error("the snapshot is no longer wanted")),
                false => Ok(()),
            };
            let outcome = Error::catch(|| read(&orders, &settings, &publication, &memory, &watch));
            let _ = sender.send(outcome);
            bell.ring();
        })?;
        Ok(load)
    }

    pub fn oids(&self) -> impl Iterator<Item = u32> {
        self.held.keys().copied()
    }

    /// Keeps a message about the table `oid`, of the transaction that commits at `place`.
    pub fn hold(&mut self, oid: u32, place: Lsn, message: &[u8]) {
        let Some(held) = self.held.get_mut(&oid) else { return };
        held.latest.append_value(message);
        held.places.push(place as i64);
        if held.latest.values_slice().len() >= BATCH_BYTES {
            held.seal(&self.memory);
        }
    }

    /// Takes the thread's outcome, if it has ended. An error is the connection's.
    pub fn poll(&mut self) -> Result<()> {
        if let Ok(outcome) = self.receiver.try_recv() {
            self.outcome = Some(outcome?);
        }
        Ok(())
    }

    /// Gives a table the held changes that a snapshot at `place` lacks.
    pub fn replay(&mut self, decoder: &mut Decoder, place: Lsn, outlet: &mut Outlet) -> Result<()> {
        let held = self.held.get_mut(&decoder.plan.origin.oid).expect("its oid was checked");
        held.seal(&self.memory);
        let mut relation = None;
        for batch in &held.batches {
            let messages = batch.columns()[0].as_binary::<i32>().iter().flatten();
            for (message, commit) in messages.zip(batch.diffs()) {
                match (pgoutput::parse(message)?, &relation) {
                    (Message::Relation(new), _) => {
                        decoder.forget_relation();
                        relation = Some(new);
                    }
                    _ if (*commit as Lsn) < place => {}
                    (Message::Change(_, change), Some(relation)) => {
                        decoder.match_relation(relation)?;
                        decoder.take(change, outlet)?;
                    }
                    (Message::Truncate(_), _) => decoder.truncate(outlet),
                    _ => unreachable!("a relation is held before its changes"),
                }
            }
        }
        decoder.flush(outlet)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }
}

/// Whether an error in reading a table would come again on a new connection.
pub(super) fn is_tables_fault(error: &Error) -> bool {
    let passing =
        [Code::Unreachable, Code::Conflict, Code::Cancelled, Code::Stopping, Code::OutOfMemory];
    !passing.into_iter().any(|code| error.is(code))
}

fn read(
    orders: &[Order],
    settings: &Settings,
    publication: &Publication,
    memory: &Memory,
    watch: Watch,
) -> Result<Outcome> {
    let refused = |order: &Order, error: Error| match is_tables_fault(&error) {
        true => Ok(Outcome::Refused(order.table, error)),
        false => Err(error),
    };
    let client = Client::for_source(settings, watch)?;
    // The snapshot waits for the transactions that wrote to a table before it was published.
    for order in orders {
        if let Err(error) = publication.add(&client, &order.definition.name, watch) {
            return refused(order, error);
        }
    }
    let place = Slot::begin_snapshot(&client, watch)?;
    let names = Vec::from_iter(orders.iter().map(|order| &order.definition.name));
    let mut plans = Vec::new();
    for (order, table) in orders.iter().zip(describe(&client, &names, &publication.name, watch)?) {
        let name = &order.definition.name;
        let plan = table.ok_or_else(|| missing_table(name)).and_then(|table| {
            table.check_followable(name)?;
            publication.check_table(name, &table, false, settings)?;
            let plan = Plan::new(&order.definition, &table, order.earlier.as_ref())?;
            Ok((is_as_in_snapshot(&plan, &client, watch)?, plan))
        });
        match plan {
            Ok((true, plan)) if plan.origin.oid == order.oid => plans.push(plan),
            Ok(_) => return Ok(Outcome::Overtaken),
            Err(error) => return refused(order, error),
        }
    }
    let mut tables = Vec::new();
    for (order, plan) in orders.iter().zip(plans) {
        match copy(&plan, &client, memory, watch) {
            Ok(rows) => tables.push((order.table, plan, rows)),
            Err(error) => return refused(order, error),
        }
    }
    Ok(Outcome::Read(Snapshot { place, tables }))
}

/// Takes a reader's lock on the table, and says whether it still has the files that the snapshot knows.
fn is_as_in_snapshot(plan: &Plan, client: &Client, watch: Watch) -> Result<bool> {
    let name = plan.definition.name.quoted();
    // LOCK TABLE would need a privilege on all the columns.
    client.run(&format!("SELECT FROM {name} LIMIT 0"), watch)?;
    let sql = "SELECT $1::regclass::oid, ARRAY(
                 SELECT pg_relation_filenode(relid) FROM (
                   SELECT relid FROM pg_partition_tree($1::regclass) UNION SELECT $1::regclass
                 ) AS tree WHERE pg_relation_filenode(relid) IS NOT NULL ORDER BY relid::oid
               )";
    let row = client.one(sql, &[Parameter::Text(&name)], watch)?;
    let files = plan.origin.leaves.iter().map(|leaf| leaf.file);
    Ok(row.get::<_, u32>(0) == plan.origin.oid && files.eq(row.get::<_, Vec<u32>>(1)))
}

fn copy(plan: &Plan, client: &Client, memory: &Memory, watch: Watch) -> Result<Vec<ChangeBatch>> {
    let Origin { columns, is_partitioned, computed, .. } = &plan.origin;
    let table = plan.definition.name.quoted();
    let items = columns.iter().map(|it| it.as_ref().map_or("NULL".into(), |it| quoted(&it.name)));
    let items = Vec::from_iter(items).join(", ");
    // The database is quicker without a query, but can do without one only for stored columns.
    let sql = if *is_partitioned || !computed.is_empty() || columns.contains(&None) {
        format!("COPY (SELECT {items} FROM {table}) TO STDOUT")
    } else {
        format!("COPY {table} ({items}) TO STDOUT")
    };
    let mut batches = Vec::new();
    let mut texts = Texts::new(columns.len());
    let mut seal = |texts: &mut Texts| -> Result<()> {
        watch()?;
        let (texts, diffs) = texts.take()?;
        batches.push(memory.keep(records(plan, &texts, diffs)?));
        Ok(())
    };
    let mut buffer = Vec::new();
    client.copy_out(&sql, watch, |line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let is_plain = memchr::memchr(b'\\', line).is_none();
        let mut start = 0;
        for (at, end) in memchr::memchr_iter(b'\t', line).chain([line.len()]).enumerate() {
            let field = &line[start..end];
            texts.push(at, if is_plain { Some(field) } else { unescaped(field, &mut buffer) });
            start = end + 1;
        }
        texts.end_row(1);
        if texts.is_full() { seal(&mut texts) } else { Ok(()) }
    })?;
    seal(&mut texts)?;
    Ok(batches)
}

/// A field as `COPY TO` writes it, which uses only some of the escapes that `COPY FROM` takes.
fn unescaped<'a>(mut field: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    if field == b"\\N" {
        return None;
    }
    buffer.clear();
    while let Some(at) = memchr::memchr(b'\\', field).filter(|at| at + 1 < field.len()) {
        let letter = field[at + 1];
        let control = b"bfnrtv".iter().position(|other| *other == letter);
        buffer.extend_from_slice(&field[..at]);
        buffer.push(control.map_or(letter, |control| b"\x08\x0c\n\r\t\x0b"[control]));
        field = &field[at + 2..];
    }
    if buffer.is_empty() {
        return Some(field);
    }
    buffer.extend_from_slice(field);
    Some(buffer)
}
