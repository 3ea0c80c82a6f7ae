//! A Kafka topic, written in transactions that each record how far they go. The transactional id is
//! the sink's own, so a producer that starts fences the one before it.
//!
//! This file decides whether the sink may write: the topic must be the one that it has been writing
//! to, its progress must be known, and no newer process may have taken it over.

mod messages;
mod pace;
mod progress;
mod setup;
mod transaction;
mod writer;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use viewmill_change::{Code, Error, OptionList, Result};
use viewmill_kafka::{PROGRESS_SUFFIX, Scout, Topic, TopicFacts};

use self::messages::Messages;
use self::pace::Pace;
use self::progress::{Claim, Reader, Record};
use self::setup::Contents;
use self::transaction::{Client, Target};
use self::writer::Writer;
use crate::backlog::Delivery;
use crate::destination::{Committed, Delivered, Destination, lost_record};
use crate::envelope::Wrapper;

/// A producer goes on writing to a topic that has been made again, so its id is checked this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Producer {
    target: Target,
    writer: Writer,
    /// The most that the options allow in a batch of messages.
    max_batch_bytes: usize,
    /// A lower limit, found by trial where the topic's own is hidden.
    tried_batch_bytes: Option<usize>,
    session: Option<Session>,
    /// One of this process's claims has been read back, so any later one is a newer process's.
    has_claimed: bool,
    deletion: Deletion,
}

/// A producer that has been fenced by no other, as far as is known.
struct Session {
    client: Client,
    scout: Scout,
    partitions: usize,
    topic_id: Option<String>,
    checked_at: Instant,
    last: Option<Committed>,
    /// The sinks that had made a commit when it was opened.
    writers: Vec<u64>,
}

/// Whether the topic that has the sink's earlier messages is gone.
#[derive(Clone, Copy, PartialEq)]
enum Deletion {
    NotSeen,
    Reported,
    /// The user has heard of it, and has told the sink to go on.
    Accepted,
}

/// Brokers that give topics no ids answer with zeros.
fn topic_id(facts: &TopicFacts) -> Option<String> {
    let id = u128::from_be_bytes(facts.id);
    (id != 0).then(|| format!("{id:032x}"))
}

/// Whether the topic that had this `id` is still there.
fn is_same_topic(id: Option<&str>, now: Option<&TopicFacts>) -> bool {
    match (id, now.map(topic_id)) {
        (_, None) => false,
        (Some(id), Some(Some(now))) => id == now,
        _ => true,
    }
}

/// The sinks that have made a commit.
fn writers(records: &BTreeMap<u64, Option<Record>>) -> Vec<u64> {
    records.iter().filter(|(_, record)| record.is_some()).map(|(sink, _)| *sink).collect()
}

/// The value of one of librdkafka's settings that the sink needs to know too.
fn whole_number(options: &OptionList, name: &str) -> Result<Option<u64>> {
    let parse = |text: &str| {
        text.trim().parse::<u64>().map_err(|_| OptionList::invalid(name, text, "a whole number"))
    };
    options.get(name).map(parse).transpose()
}

impl Producer {
    pub fn new(options: &mut OptionList, wrapper: Wrapper) -> Result<Self> {
        let timeout_millis = whole_number(options, "kafka.transaction.timeout.ms")?;
        let timeout = Duration::from_millis(timeout_millis.unwrap_or(60_000));
        let max_batch_bytes = whole_number(options, "kafka.batch.size")?.unwrap_or(1_000_000);
        let linger = ["kafka.linger.ms", "kafka.queue.buffering.max.ms"]
            .into_iter()
            .find_map(|name| options.get(name).and_then(viewmill_change::duration));
        let topic = Topic::new(options)?;
        setup::check_options(&topic)?;
        let transactional_id = options.text("transactional_id");
        if transactional_id.as_deref() == Some("") {
            return Err(OptionList::invalid("transactional_id", "", "a name that is not empty"));
        }
        let messages = Messages::new(options, &topic.name, &wrapper)?;
        let pace = Pace::new(linger.unwrap_or_default());
        let writer = Writer::new(wrapper, pace, messages, topic.name.clone(), timeout);
        let progress = topic.beside(format!("{}{PROGRESS_SUFFIX}", topic.name));
        Ok(Self {
            target: Target { topic, progress, transactional_id, timeout },
            writer,
            max_batch_bytes: max_batch_bytes as usize,
            tried_batch_bytes: None,
            session: None,
            has_claimed: false,
            deletion: Deletion::NotSeen,
        })
    }

    /// Checks the topic's settings, and returns the size of batch that it takes.
    fn inspect(&self, scout: &Scout) -> Result<usize> {
        let settings = scout.settings()?.unwrap_or_default();
        setup::check_output(&self.target.topic, &settings, &self.writer.wrapper)?;
        let limit = settings.get("max.message.bytes").and_then(|text| text.parse::<usize>().ok());
        let limits = [limit, self.tried_batch_bytes];
        Ok(limits.into_iter().flatten().fold(self.max_batch_bytes, usize::min).max(1))
    }

    /// Starts a producer, unless a newer process has, and returns it with the sinks' last records.
    fn take_over(
        &mut self,
        sink: u64,
        run: u64,
        batch_bytes: usize,
    ) -> Result<(Client, BTreeMap<u64, Option<Record>>)> {
        let scout = Scout::new(&self.target.progress)?;
        setup::provide_progress(&self.target.progress, &scout)?;
        let reader = Reader::new(&self.target.progress, &scout, sink)?;
        if self.has_claimed && reader.last_claim()?.is_some_and(|claim| claim.run != run) {
            let name = &self.target.topic.name;
            return Err(Code::WrongState
                .error(format!("topic \"{name}\": a newer process has taken this sink over"))
                .with_hint("stop one of the two; if the other has delivered nothing, ALTER SINK ... RESUME \
                     takes the sink back"));
        }
        let mut client = Client::start(&self.target, sink, batch_bytes)?;
        let claim = Claim::next(run);
        client.commit(&progress::claim_key(sink), &claim)?;
        let records = reader.records_at(claim)?;
        self.has_claimed = true;
        Ok((client, records))
    }

    /// Fails unless a sink that has no commit can start from its first change. The `others` are the
    /// records of the sinks that have used the topic.
    fn check_start(
        &self,
        sink: u64,
        scout: &Scout,
        facts: Option<&TopicFacts>,
        delivered: Delivered,
        others: &BTreeMap<u64, Option<Record>>,
    ) -> Result<()> {
        let contents = setup::contents(scout, facts)?;
        let is_here = |other: &Record| is_same_topic(other.topic_id.as_deref(), facts);
        if delivered != Delivered::Something
            && contents == Contents::Messages
            && !self.writer.wrapper.envelope.replaces_by_key()
            && others.values().flatten().any(is_here)
        {
            let message = format!(
                "topic \"{}\" holds another sink's changes, which this one's would be added to",
                self.target.topic.name
            );
            return Err(Code::WrongState.error(message).with_hint(
                "delete the topic or choose another; with --data-dir, a script that runs again \
                 goes on where it was",
            ));
        }
        let may_repeat = match delivered {
            Delivered::Nothing => false,
            Delivered::Unknown => contents != Contents::NeverWritten,
            Delivered::Something => true,
        };
        if may_repeat && !others.contains_key(&sink) {
            return Err(lost_record().at(format_args!("topic \"{}\"", self.target.progress.name)));
        }
        Ok(())
    }

    fn report_deletion(&mut self) -> Error {
        self.deletion = Deletion::Reported;
        let name = &self.target.topic.name;
        Code::WrongState
            .error(format!("topic \"{name}\" has been deleted since the sink wrote to it"))
            .with_hint(
                "drop the sink and create it again to write all of its rows, or write only the \
                 later changes with ALTER SINK ... RESUME",
            )
    }

    fn transact(
        &mut self,
        session: &mut Session,
        epochs: &[Delivery],
        goal: Committed,
    ) -> Result<Option<Committed>> {
        let client = &mut session.client;
        let filled =
            self.writer.fill(client, session.partitions, epochs, session.last, goal.epoch)?;
        let Some((epoch, part)) = filled else {
            return Ok(None);
        };
        let committed = Committed { epoch, part, ..goal };
        let record = Record { committed, topic_id: session.topic_id.clone() };
        // Two sinks may both have found the topic empty. The first with a record keeps it.
        let may_race = session.last.is_none() && !self.writer.wrapper.envelope.replaces_by_key();
        if may_race {
            // The record is then the last to be acknowledged.
            client.drain()?;
        }
        client.record(&progress::record_key(goal.sink), &record)?;
        if may_race {
            let scout = Scout::new(&self.target.progress)?;
            let reader = Reader::new(&self.target.progress, &scout, goal.sink)?;
            if writers(&reader.records_before(client.last_offset())?) != session.writers {
                return Ok(None);
            }
        }
        client.end()?;
        session.last = Some(committed);
        Ok(session.last)
    }
}

impl Destination for Producer {
    fn open(&mut self, sink: u64, run: u64, delivered: Delivered) -> Result<Option<Committed>> {
        self.session = None;
        let scout = Scout::new(&self.target.topic)?;
        let facts = scout.facts()?;
        let mut batch_bytes = self.max_batch_bytes;
        if facts.is_some() {
            batch_bytes = self.inspect(&scout)?;
        }
        let (mut client, records) = self.take_over(sink, run, batch_bytes)?;
        let key = progress::record_key(sink);
        let record = records.get(&sink).and_then(Option::as_ref);
        if record.is_none() {
            self.check_start(sink, &scout, facts.as_ref(), delivered, &records)?;
        }
        if !records.contains_key(&sink) {
            client.commit(&key, &None::<Record>)?;
        }
        let last = record.map(|record| record.committed);
        let is_deleted =
            record.is_some_and(|record| !is_same_topic(record.topic_id.as_deref(), facts.as_ref()));
        if is_deleted && self.deletion != Deletion::Accepted {
            return Err(self.report_deletion());
        }
        let facts = match facts {
            Some(facts) => facts,
            None => setup::create_output(&self.target.topic, &scout, self.writer.wrapper.envelope)?,
        };
        let topic_id = topic_id(&facts);
        if is_deleted && let Some(committed) = last {
            client.commit(&key, &Record { committed, topic_id: topic_id.clone() })?;
        }
        self.deletion = Deletion::NotSeen;
        let partitions = facts.partitions.max(1);
        let checked_at = Instant::now();
        let writers = writers(&records);
        self.session =
            Some(Session { client, scout, partitions, topic_id, checked_at, last, writers });
        Ok(last)
    }

    fn write(&mut self, epochs: &[Delivery], goal: Committed) -> Result<Option<Committed>> {
        let mut session = self.session.take().expect("it was opened");
        if session.checked_at.elapsed() > CHECK_INTERVAL {
            if !is_same_topic(session.topic_id.as_deref(), session.scout.facts()?.as_ref()) {
                // Opening it again finds out whether anything was lost with the topic.
                return Ok(None);
            }
            session.checked_at = Instant::now();
        }
        let outcome = self.transact(&mut session, epochs, goal);
        if matches!(outcome, Ok(Some(_))) {
            self.session = Some(session);
            return outcome;
        }
        self.writer.pace.restart();
        if session.client.age() >= self.target.timeout {
            self.writer.pace.note_shortage();
        }
        if let Some(smaller) = session.client.smaller_batch_bytes() {
            self.tried_batch_bytes = Some(smaller);
            return Ok(None);
        }
        if outcome.is_err() {
            self.tried_batch_bytes = None;
        }
        outcome
    }

    fn resume(&mut self) {
        self.has_claimed = false;
        if self.deletion == Deletion::Reported {
            self.deletion = Deletion::Accepted;
        }
    }

    fn spacing(&self) -> Duration {
        Duration::from_millis(10)
    }
}
