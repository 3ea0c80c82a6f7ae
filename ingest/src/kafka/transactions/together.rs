//! One read of all the tables that name a transaction topic: receive, plan, decode, release.

use std::cell::RefCell;

use arrow::array::ArrayRef;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Error, Result};
use viewmill_format::Rejected;
use viewmill_kafka::now_millis;

use super::held::Presence;
use super::ledger::{End, Ledger};
use super::membership::Membership;
use crate::bad_records::BadRecords;
use crate::kafka::reader::{Lane, Reader, lane};
use crate::kafka::records::{Records, guarded, with_remedy};
use crate::kafka::snapshots::{foreign_snapshot, is_superseded};
use crate::kafka::source::KafkaSource;
use crate::{Progress, Source, Taken};

/// How long a topic may take to be made, after its transaction has begun to arrive in another.
const MAKING_MILLIS: i64 = 5000;

/// A table of a transaction group, with what [`Source::read`] would be given for it.
pub struct Member<'a> {
    pub source: &'a mut dyn Source,
    pub used: &'a [bool],
    pub progress: &'a dyn Progress,
}

/// Stands for [`Source::read`], for all the tables of one group. It gives each member the records of
/// some whole transactions, in the order of their commits: about `limit` in all, or more if one is
/// larger. None is the end that was noted, and empty lists are nothing for the moment. After an
/// error, each member stays before the transaction that caused it.
pub fn read_together(members: &mut [Member], limit: usize) -> Result<Option<Vec<Vec<Taken>>>> {
    let mut tables = Vec::new();
    for member in members.iter_mut() {
        let Some(KafkaSource { reader, records, bad, membership: Some(membership), .. }) =
            member.source.as_kafka()
        else {
            return Err(Code::Internal.error("a source of the group has no transaction topic"));
        };
        let (used, progress) = (member.used, member.progress);
        tables.push(Table { reader, records, bad, membership, used, progress });
    }
    if tables.is_empty() {
        return Ok(None);
    }
    let mut group = Group::new(tables, limit.max(1));
    let outcome = group.read();
    group.put_ledger_away();
    for member in members {
        if let Some(source) = member.source.as_kafka() {
            source.report(member.progress);
        }
    }
    outcome
}

/// The parts of one member.
struct Table<'a> {
    reader: &'a mut Reader,
    records: &'a mut Records,
    bad: &'a mut BadRecords,
    membership: &'a mut Membership,
    used: &'a [bool],
    progress: &'a dyn Progress,
}

/// A table's records while it is not yet sure that they will be taken.
struct Draft<'a> {
    progress: &'a dyn Progress,
    taken: Vec<Taken>,
    skipped: RefCell<Vec<Rejected>>,
}

impl Progress for Draft<'_> {
    fn bytes(&self, read: u64, found: u64) {
        self.progress.bytes(read, found);
    }

    fn lag(&self, records: u64) {
        self.progress.lag(records);
    }

    fn unfinished(&self, file: Option<String>) {
        self.progress.unfinished(file);
    }

    fn skipped(&self, record: Rejected) {
        self.skipped.borrow_mut().push(record);
    }

    fn warn(&self, warning: String) {
        self.progress.warn(warning);
    }

    fn stored(&self, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>> {
        let mut batches = self.progress.stored(keys)?;
        for taken in &self.taken {
            match taken {
                Taken::Records(_, batch) => batches.push(batch.clone()),
                Taken::Afresh(batch) => batches = vec![batch.clone()],
                Taken::Replacement(..) | Taken::Superseded | Taken::Wider(_) => {}
            }
        }
        Ok(batches)
    }
}

/// What comes of decoding a table's planned messages.
enum Trial<'a> {
    Good(Draft<'a>),
    /// The message at this offset stops the table.
    Bad(Lane, i64, Error),
    Superseded,
}

impl<'a> Table<'a> {
    /// Receives more messages if they are `wanted`, and says whether any came.
    fn receive(&mut self, is_wanted: bool, limit: usize) -> Result<bool> {
        let outcome = guarded(self.reader, self.bad, self.progress, |reader| {
            reader.refresh()?;
            if is_wanted && reader.received.is_empty() {
                reader.receive(limit.min(BATCH_ROWS))?;
            }
            Ok(!reader.received.is_empty())
        });
        self.membership.held.follow(self.reader);
        let has_any = outcome?;
        if self.reader.streams.is_empty()
            && !std::mem::replace(&mut self.membership.has_missed_topic, true)
        {
            self.progress.warn(format!(
                "table {} is empty until Debezium makes the topic \"{}\", which does not exist",
                self.membership.table, self.reader.topic.name
            ));
        }
        self.membership.hold(self.reader, &mut self.records.decoder)?;
        Ok(has_any)
    }

    /// Adds a transaction to the table's plan, and says whether that has all that it will get.
    fn plan(&mut self, ledger: &Ledger, end: &End, step: usize) -> bool {
        let membership = &mut *self.membership;
        if end.offset < membership.cursor.next {
            return true;
        }
        let expected = membership.expected(self.reader, end);
        if self.reader.streams.is_empty() {
            return expected == 0;
        }
        let presence = membership.held.plan_transaction(self.reader, ledger, end, expected, step);
        if presence == Presence::Overdue && !std::mem::replace(&mut membership.has_warned, true) {
            self.progress.warn(format!(
                "table {}: topic \"{}\" lacks events of the transaction that ends at offset {} of \
                 topic \"{}\", so that takes effect without them",
                membership.table, self.reader.topic.name, end.offset, membership.topic.name
            ));
        }
        presence != Presence::Awaited
    }

    fn decode(&mut self) -> Result<Trial<'a>> {
        let mut messages = self.membership.held.planned();
        let mut draft =
            Draft { progress: self.progress, taken: Vec::new(), skipped: RefCell::default() };
        let mut bad = *self.bad;
        let mut done = 0;
        // How many partitions have been put last since a record was taken.
        let mut turns = 0;
        while let Some(&first) = messages.get(done) {
            let rest = &messages[done..];
            let decoded = self.records.decode(self.reader, rest, self.used)?;
            let stream = &mut self.reader.streams[first.topic];
            if let Some(id) = foreign_snapshot(&mut stream.position, rest, &decoded)
                && is_superseded(stream, id, &self.reader.selection, &mut bad, self.progress)?
            {
                return Ok(Trial::Superseded);
            }
            let mut sifted = bad.sift(decoded, &self.records.decoder.reading().key, &draft)?;
            done += sifted.records;
            if sifted.records > 0 {
                turns = 0;
            }
            if let Some(error) = sifted.stop.take() {
                let own = lane(messages[done]);
                if !sifted.is_early || turns >= self.reader.partition_count() {
                    return Ok(Trial::Bad(own, messages[done].offset(), with_remedy(error)));
                }
                // What it needs from another partition is in the same transaction.
                messages[done..].sort_by_key(|message| lane(message) == own);
                turns += 1;
            }
            draft.taken.push(sifted.taken(0));
        }
        Ok(Trial::Good(draft))
    }
}

struct Group<'a> {
    tables: Vec<Table<'a>>,
    ledger: Ledger,
    limit: usize,
}

impl<'a> Group<'a> {
    fn new(mut tables: Vec<Table<'a>>, limit: usize) -> Self {
        let floor = tables.iter().map(|table| table.membership.cursor.next).min().unwrap_or(0);
        let mut kept = None;
        for table in &mut tables {
            kept = kept.or(table.membership.ledger.take());
        }
        // A table that has joined needs transactions that the others are done with.
        let kept = kept.filter(|ledger| ledger.floor <= floor);
        let first = &tables[0];
        let mut ledger = kept.unwrap_or_else(|| {
            Ledger::new(first.membership.topic.clone(), floor, first.reader.follower.clone())
        });
        ledger.advance(floor);
        ledger.reader.is_bounded = first.reader.is_bounded;
        Self { tables, ledger, limit }
    }

    /// Keeps the ledger for the next read, unless its topic no longer holds what it has read.
    fn put_ledger_away(mut self) {
        if self.ledger.reader.loss().is_none() {
            self.tables[0].membership.ledger = Some(self.ledger);
        }
    }

    fn nothing(&self) -> Vec<Vec<Taken>> {
        self.tables.iter().map(|_| Vec::new()).collect()
    }

    /// Moves every cursor that is before `offset` there.
    fn move_cursors(&mut self, offset: i64) {
        for table in &mut self.tables {
            table.membership.cursor.next = table.membership.cursor.next.max(offset);
        }
    }

    /// Brings the cursors back into a transaction topic that has been made again or has lost its
    /// tail, and says whether the ledger can go on as it is.
    fn check_cursors(&mut self) -> bool {
        let Some((_, end)) = self.ledger.extent() else { return true };
        if std::mem::replace(&mut self.ledger.is_checked, true) {
            return true;
        }
        let id = self.ledger.reader.streams[0].position.id;
        for table in &mut self.tables {
            let cursor = &mut table.membership.cursor;
            let is_remade = cursor.id.zip(id).is_some_and(|(old, new)| old != new);
            cursor.next = if is_remade { 0 } else { cursor.next.min(end) };
            cursor.id = id;
        }
        self.tables.iter().all(|table| table.membership.cursor.next >= self.ledger.floor)
    }

    /// Reads more ENDs, and says whether the ledger is ready to be planned from.
    fn read_ledger(&mut self) -> Result<bool> {
        let mut has_looked = false;
        for table in &mut self.tables {
            has_looked |= std::mem::take(&mut table.membership.has_looked);
        }
        if has_looked {
            self.ledger.reader.survey()?;
        }
        self.ledger.reader.refresh()?;
        if !self.check_cursors() {
            return Ok(false);
        }
        let seen = self.tables.iter().map(|table| table.membership.cursor.next).max().unwrap_or(0);
        if let Some(fault) = self.ledger.read(&mut self.tables[0].records.decoder, seen)? {
            let skipper = self.tables.iter().position(|table| table.bad.skips > 0).unwrap_or(0);
            let table = &mut self.tables[skipper];
            table.bad.lose(with_remedy(fault), table.progress)?;
            self.move_cursors(self.ledger.reader.received[0].offset() + 1);
            self.ledger.reader.take(1);
            return Ok(false);
        }
        if self.ledger.is_recalling() {
            return self.ledger.reader.check_leaders().map(|()| false);
        }
        Ok(true)
    }

    /// With no END to wait for, all that is left may be one large transaction, which must be held whole.
    fn wants_all(&self) -> bool {
        self.ledger.due().next().is_none() && !self.ledger.is_behind()
    }

    fn wants_more(&self, table: &Table) -> bool {
        let held = &table.membership.held;
        held.count() < self.limit || held.is_awaited() || self.wants_all()
    }

    /// Plans what each table releases, and says for how many transactions.
    fn plan(&mut self) -> usize {
        let mut messages = 0;
        for Table { reader, membership, .. } in &mut self.tables {
            membership.held.plan_loose(reader, &self.ledger, membership.cursor.next);
            messages += membership.held.planned_at(0);
        }
        let mut steps = 0;
        for end in self.ledger.due() {
            let step = steps + 1;
            let mut is_whole = true;
            for table in &mut self.tables {
                is_whole &= table.plan(&self.ledger, end, step);
                messages += table.membership.held.planned_at(step);
            }
            if !is_whole {
                break;
            }
            steps = step;
            if messages >= self.limit {
                break;
            }
        }
        steps
    }

    fn read(&mut self) -> Result<Option<Vec<Vec<Taken>>>> {
        match self.read_ledger() {
            Ok(true) => {}
            Err(error) if self.ledger.reader.loss().is_none() => return Err(error),
            _ => return Ok(Some(self.nothing())),
        }
        let mut has_received = false;
        for at in 0..self.tables.len() {
            let is_wanted = self.wants_more(&self.tables[at]);
            has_received |= self.tables[at].receive(is_wanted, self.limit)?;
        }
        self.throttle()?;
        let mut steps = self.plan();
        let mut stop = None;
        let mut drafts = Vec::new();
        // A bad record takes its transaction out of every table's plan, and all are decoded again.
        while drafts.len() < self.tables.len() {
            let at = drafts.len();
            let table = &mut self.tables[at];
            table.membership.held.cut_after(steps);
            match table.decode()? {
                Trial::Good(draft) => drafts.push(draft),
                Trial::Bad(own, offset, error) => {
                    steps = table.membership.held.cut_at(own, offset).saturating_sub(1);
                    stop = Some(error);
                    drafts.clear();
                }
                Trial::Superseded => {
                    let mut lists = self.nothing();
                    lists[at].push(Taken::Superseded);
                    return Ok(Some(lists));
                }
            }
        }
        if let Some(lists) = self.release(drafts, steps) {
            return Ok(Some(lists));
        }
        stop.map_or(Ok(()), Err)?;
        self.wait(has_received)
    }

    /// Takes what was planned, which has `steps` transactions. None if that is nothing.
    fn release(&mut self, drafts: Vec<Draft>, steps: usize) -> Option<Vec<Vec<Taken>>> {
        let mut has_moved = steps > 0;
        let mut lists = Vec::new();
        for (table, draft) in self.tables.iter_mut().zip(drafts) {
            let has_any = table.membership.held.release(table.reader);
            let skipped = draft.skipped.into_inner();
            if steps > 0 || !skipped.is_empty() {
                table.bad.skips = 0;
            }
            for record in skipped {
                table.progress.skipped(record);
            }
            has_moved |= has_any;
            lists.push(draft.taken);
        }
        if let Some(last) = steps.checked_sub(1) {
            self.move_cursors(self.ledger.pending[last].offset + 1);
        }
        has_moved.then_some(lists)
    }

    /// With nothing to release, says whether more is on its way.
    fn wait(&mut self, has_received: bool) -> Result<Option<Vec<Vec<Taken>>>> {
        self.throttle()?;
        let is_bounded = self.ledger.reader.is_bounded;
        let is_coming = |table: &Table| self.wants_more(table) && table.reader.is_behind();
        if has_received && !is_bounded
            || self.tables.iter().any(is_coming)
            || self.ledger.pending.is_empty() && self.ledger.reader.is_behind()
        {
            return Ok(Some(self.nothing()));
        }
        self.ledger.reader.check_leaders()?;
        for table in &self.tables {
            table.reader.check_leaders()?;
            if table.reader.streams.is_empty()
                && let Some(end) = self.ledger.due().next()
                && end.millis < table.reader.surveyed_millis - MAKING_MILLIS
                && table.membership.expected(table.reader, end) > 0
            {
                let cause = "it does not exist, though a transaction has events for the table";
                return Err(table.reader.topic.failure(cause));
            }
            let oldest = table.membership.held.oldest_millis();
            if self.ledger.extent().is_none()
                && oldest.is_some_and(|millis| is_bounded || millis < now_millis() - MAKING_MILLIS)
            {
                let error = table.membership.topic.failure("it does not exist");
                return Err(error.with_hint("set provide.transaction.metadata=true in Debezium"));
            }
        }
        Ok(None)
    }

    fn throttle(&mut self) -> Result<()> {
        let wants_all = self.wants_all();
        for table in &mut self.tables {
            table.membership.held.throttle(table.reader, wants_all)?;
        }
        Ok(())
    }
}
