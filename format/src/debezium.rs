//! Debezium's events. Each is an upsert or a delete by key, so one that is delivered twice does no
//! harm, and `before` is only ever looked at for its key.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use viewmill_change::text::shortened;
use viewmill_change::{Code, Error, Result};

use crate::Message;
use crate::members::invalid;
use crate::tape::{Item, Object};

/// What Viewmill's own events have as `source.connector`.
pub const CONNECTOR: &str = "viewmill";

/// The remedy when the events no longer tell what the database's table holds.
pub const TAKE_SNAPSHOT: &str =
    "have Debezium take a new snapshot, then ALTER TABLE ... RESUME SNAPSHOT";

/// The fields that Debezium's `ExtractNewRecordState` may add as it flattens an event into a row.
pub(crate) const DELETED_FIELD: &str = "__deleted";
pub(crate) const FLATTENED_OP_FIELD: &str = "__op";

/// It is equal within one snapshot, and greater in a later one. It is part of the stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SnapshotId {
    /// Where the database's log was. After a restore, a later snapshot can have an earlier place.
    place: (i64, i64),
    /// When one of its rows was read. Each of the connector's threads has its own time.
    millis: i64,
}

impl Ord for SnapshotId {
    fn cmp(&self, other: &Self) -> Ordering {
        match self.place.cmp(&other.place) {
            Ordering::Equal => Ordering::Equal,
            by_place => self.millis.cmp(&other.millis).then(by_place),
        }
    }
}

impl PartialOrd for SnapshotId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SnapshotId {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl Eq for SnapshotId {}

/// The snapshot that a row is a part of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SnapshotRow {
    pub id: SnapshotId,
    pub is_first: bool,
    pub is_last: bool,
}

/// A transaction's id, and how many events it has for each table.
pub(crate) type TransactionEnd = (String, Vec<(String, u64)>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Op {
    Put,
    /// A row of a snapshot.
    Read,
    Delete,
    Truncate,
    /// A logical message, which is no row.
    Message,
}

#[derive(Clone, Copy)]
pub(crate) struct Event<'a> {
    pub op: Op,
    pub before: Option<Object<'a>>,
    pub after: Option<Object<'a>>,
    pub members: Object<'a>,
}

impl<'a> Event<'a> {
    pub fn new(members: Object<'a>) -> Result<Self> {
        let op = match members.field("op").word() {
            Some("c" | "u") => Op::Put,
            Some("r") => Op::Read,
            Some("d") => Op::Delete,
            Some("t") => Op::Truncate,
            Some("m") => Op::Message,
            Some(op) => {
                let message = format!("\"{}\" is no op of Debezium's", shortened(op.into()));
                return Err(Code::BadData.error(message));
            }
            None => {
                let message = "the record has no \"op\", so it is no Debezium event";
                return Err(Code::WrongState.error(message).with_hint(
                    "for plain rows and flattened events, create the table with envelope = 'upsert'",
                ));
            }
        };
        let before = members.field("before").object();
        let event = Self { op, before, after: members.field("after").object(), members };
        if event.before.is_none() && event.after.is_none() && event.connector() == Some("mongodb") {
            let message = "Debezium's events from MongoDB are not supported";
            return Err(Code::WrongState.error(message).with_hint(
                "flatten them with Debezium's ExtractNewDocumentState, and create the table with \
                 envelope = 'upsert'",
            ));
        }
        if matches!(op, Op::Put | Op::Read) && event.after.is_none() {
            return Err(Code::BadData.error("the event has no object as its \"after\""));
        }
        Ok(event)
    }

    fn source(self, name: &str) -> Item<'a> {
        self.members.field("source").object().map_or(Item::Null, |source| source.field(name))
    }

    pub fn connector(self) -> Option<&'a str> {
        self.source("connector").word()
    }

    pub fn is_ours(self) -> bool {
        self.connector() == Some(CONNECTOR)
    }

    /// None unless it is a row of a whole snapshot. An incremental one may leave out any rows.
    pub fn snapshot(self) -> Option<SnapshotRow> {
        if self.op != Op::Read {
            return None;
        }
        let (is_first, is_last) = match self.source("snapshot").word()? {
            "first" | "first_in_data_collection" => (true, false),
            "true" => (false, false),
            "last" | "last_in_data_collection" => (false, true),
            _ => return None,
        };
        let millis = self.source("ts_ms").integer()?;
        let place = self.place_in_log().unwrap_or((millis, 0));
        Some(SnapshotRow { id: SnapshotId { place, millis }, is_first, is_last })
    }

    /// PostgreSQL's position and transaction, or MySQL's file and position.
    fn place_in_log(self) -> Option<(i64, i64)> {
        if let Some(lsn) = self.source("lsn").integer() {
            return Some((lsn, self.source("txId").integer().unwrap_or(0)));
        }
        let (_, file) = self.source("file").word()?.rsplit_once('.')?;
        Some((file.parse().ok()?, self.source("pos").integer()?))
    }

    /// A checksum of the name of the database's table, if the event has that.
    pub fn table(self) -> Option<u32> {
        let source = self.members.field("source").object()?;
        let mut checksum = crc32fast::Hasher::new();
        // These are their usual places.
        checksum.update(source.get("table", &mut 10)?.word()?.as_bytes());
        let schema = source.get("schema", &mut 9).or_else(|| source.get("db", &mut 5));
        checksum.update(schema.and_then(Item::word).unwrap_or_default().as_bytes());
        Some(checksum.finalize())
    }

    /// The id of its transaction, and its table as the transaction's END spells it.
    pub fn transaction(self) -> Option<(String, String)> {
        if matches!(self.op, Op::Read | Op::Message) {
            return None;
        }
        let id = self.members.field("transaction").object()?.field("id").text().ok()??;
        let parts: &[&str] = match self.connector() {
            Some("postgresql") => &["schema", "table"],
            _ => &["db", "schema", "table"],
        };
        let parts = parts.iter().filter_map(|name| self.source(name).text().ok()?);
        Some((transaction_id(&id), Vec::from_iter(parts).join(".")))
    }
}

/// PostgreSQL's ids are `txid:lsn`, where the LSN is that of the event and so differs within one
/// transaction.
fn transaction_id(id: &str) -> String {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    match id.split_once(':') {
        Some((txid, lsn)) if is_number(txid) && (is_number(lsn) || lsn == "null") => txid.into(),
        _ => id.into(),
    }
}

/// Reads a message of the transaction topic. None unless it is an END.
pub(crate) fn transaction_end(message: Item) -> Result<Option<TransactionEnd>> {
    #[derive(serde::Deserialize)]
    struct Collection {
        data_collection: String,
        event_count: u64,
    }
    let other = || {
        Code::WrongState
            .error("the message is not the BEGIN or END of a transaction of Debezium's")
            .with_hint("set transaction_topic to the connector's PREFIX.transaction")
    };
    if message.is_null() {
        return Ok(None);
    }
    let members = message.object().ok_or_else(other)?;
    match members.field("status").word() {
        Some("BEGIN") => return Ok(None),
        Some("END") => {}
        _ => return Err(other()),
    }
    let id = members.field("id").text()?.ok_or_else(other)?;
    let collections: Vec<Collection> = match members.field("data_collections") {
        Item::Json(json) => serde_json::from_str(json).map_err(invalid)?,
        _ => Vec::new(),
    };
    let counts = collections.into_iter().map(|table| (table.data_collection, table.event_count));
    Ok(Some((transaction_id(&id), counts.collect())))
}

/// Whether a message has one of the headers that Debezium adds.
pub(crate) fn has_written(message: &Message) -> bool {
    message.headers.iter().any(|(name, _)| name.starts_with("__debezium"))
}

/// The name of the connector that wrote a message, if a header gives it.
pub(crate) fn connector_of<'a>(message: &Message<'a>) -> Option<&'a [u8]> {
    let is_name = |name: &str| name == "__debezium.context.connectorName";
    let (_, value) = message.headers.iter().find(|(name, _)| is_name(name))?;
    let value = value.as_deref()?;
    Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
}

/// Where in PostgreSQL's log a change is, from its event or from the row that was flattened out of it.
pub(crate) fn lsn(event: Option<Event>, row: Option<Object>) -> Option<i64> {
    match event {
        Some(event) => event.source("lsn").integer(),
        None => ["__lsn", "__source_lsn"].iter().find_map(|name| row?.field(name).integer()),
    }
}

pub(crate) fn unordered_truncation() -> Error {
    Code::WrongState
        .error("a truncation has no order against the other partitions and topics of the table")
        .with_hint(format!("{TAKE_SNAPSHOT}. One topic of one partition prevents this"))
}

pub(crate) fn partial_truncation() -> Error {
    Code::WrongState
        .error("a truncation is of only one of the database's tables that these events come from")
        .with_hint(TAKE_SNAPSHOT)
}
