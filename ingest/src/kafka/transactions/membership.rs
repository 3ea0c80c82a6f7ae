//! What a table with a `transaction_topic` keeps, to be read in step with the others that name it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, OptionList, Result, cbor};
use viewmill_format::MessageDecoder;
use viewmill_kafka::{Scout, Topic};

use super::held::Held;
use super::ledger::{End, Ledger, id_of};
use crate::kafka::reader::Reader;
use crate::kafka::records::message;
use crate::{Marks, Shape};

const CURSOR_MARK: &str = "transactions";

/// A table's place in the transaction topic. It is part of the stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The transaction topic's id.
    pub id: Option<[u8; 16]>,
    /// The table has had the transactions whose ENDs are before this offset.
    pub next: i64,
    /// The database's tables that its events have come from.
    collections: BTreeSet<String>,
}

pub(in crate::kafka) struct Membership {
    pub(super) topic: Topic,
    pub(super) cursor: Cursor,
    marked: Cursor,
    pub held: Held,
    /// The first table of the group keeps it for them all.
    pub(super) ledger: Option<Ledger>,
    /// The table's ends have been noted, and the transaction topic's end is yet to be.
    pub has_looked: bool,
    /// It has logged that some events were given up on, and that its topic does not exist.
    pub(super) has_warned: bool,
    pub(super) has_missed_topic: bool,
    pub(super) table: String,
}

/// A table's name without its schema or quotes.
fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name).trim_matches('"')
}

impl Membership {
    /// Takes `transaction_topic`, which is on the brokers of the table's own `topic`.
    pub fn take(options: &mut OptionList, topic: &Topic, shape: &Shape) -> Result<Option<Self>> {
        let Some(name) = options.text("transaction_topic") else { return Ok(None) };
        Topic::check_name("transaction_topic", &name)?;
        if !shape.debezium {
            return Err(
                Code::BadOption.error("option \"transaction_topic\" needs envelope = 'debezium'")
            );
        }
        let cursor: Cursor = match shape.marks.get(CURSOR_MARK) {
            Some(mark) => cbor::decode(mark)?,
            None => Cursor::default(),
        };
        Ok(Some(Self {
            topic: topic.beside(name),
            marked: cursor.clone(),
            cursor,
            held: Held::default(),
            ledger: None,
            has_looked: false,
            has_warned: false,
            has_missed_topic: false,
            table: shape.table.into(),
        }))
    }

    pub fn group(&self) -> String {
        let brokers = BTreeSet::from_iter(self.topic.brokers().split(',').map(str::trim));
        format!("{} at {}", self.topic.name, Vec::from_iter(brokers).join(","))
    }

    /// Adds the cursor to `marks`, if it has changed.
    pub fn mark(&mut self, marks: &mut Marks) -> Result<()> {
        if self.marked != self.cursor {
            self.marked = self.cursor.clone();
            marks.insert(CURSOR_MARK.into(), cbor::encode(&self.cursor)?.into());
        }
        Ok(())
    }

    /// Waits for none of the transactions that have ended so far, as their events are behind it.
    pub fn skip_to_end(&mut self) -> Result<()> {
        for survey in Scout::new(&self.topic)?.survey(None)? {
            if let [Some(extent)] = &survey.partitions[..] {
                self.cursor.id = Some(survey.id).filter(|id| *id != [0; 16]);
                self.cursor.next = extent.end;
            }
        }
        Ok(())
    }

    /// Holds the messages that the reader has received. If the registry cannot be asked, they stay there.
    pub(super) fn hold(&mut self, reader: &mut Reader, decoder: &mut MessageDecoder) -> Result<()> {
        let mut transactions = Vec::with_capacity(reader.received.len());
        for fetched in &reader.received {
            let topic = &reader.streams[fetched.topic].name;
            transactions.push(match decoder.transaction_of(&message(fetched, topic)) {
                Ok(Some((id, collection))) => {
                    self.cursor.collections.insert(collection);
                    Some(id_of(&id))
                }
                Err(error) if error.is(Code::Unreachable) => return Err(error),
                // A bad record is reported when it is decoded.
                Ok(None) | Err(_) => None,
            });
        }
        self.held.add(reader, transactions);
        Ok(())
    }

    /// Whether the events of one of the database's tables come to this one. Until the first has,
    /// names must tell: Debezium ends a topic's with the table's, and failing that, this table may
    /// be called the same.
    fn reads(&self, reader: &Reader, collection: &str) -> bool {
        let has_topic = |name: &str| {
            let topics = reader.streams.iter().map(|it| &it.name).chain([&reader.topic.name]);
            topics.filter_map(|topic| topic.strip_suffix(name)).any(|rest| rest.ends_with('.'))
        };
        let is_namesake = || {
            let name = last_part(collection);
            name.eq_ignore_ascii_case(last_part(&self.table)) && !has_topic(name)
        };
        self.cursor.collections.contains(collection)
            || has_topic(collection)
            || self.cursor.collections.is_empty() && is_namesake()
    }

    /// How many events a transaction has for this table.
    pub(super) fn expected(&self, reader: &Reader, end: &End) -> u64 {
        let counts = end.counts.iter().filter(|(collection, _)| self.reads(reader, collection));
        counts.fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}
