//! The committed messages of some topics, from all partitions and in each one's order. The offsets
//! are ours: they move only as messages are taken, and are stored with the table.

use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use viewmill_change::{Error, Result};
use viewmill_kafka::{Fetched, Fetcher, Kind, PATIENCE, Scout, Survey, Topic, now_millis};

use super::options::{Selection, Start};
use super::position::{Position, UNPLACED};
use super::stream::{Loss, Partition, Stream};
use crate::Marks;

/// The name of a topic's mark. Under a pattern, a colon and the topic's name follow.
const POSITION_MARK: &str = "position";
/// How often followed topics are asked for their partitions and ends.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
const SETTINGS_INTERVAL: Duration = Duration::from_secs(60);
/// How long an election may take before a partition counts as having no leader.
const ELECTION: Duration = Duration::from_secs(3);
/// The longest that one call waits for messages that are known to be there.
const MAX_WAIT: Duration = Duration::from_millis(20);
/// How often fetching may fail with no message in between, before that is reported.
const MAX_FAULTS: u32 = 2;
/// In a silence this long, a topic could have been made again.
const SUSPECT_SILENCE: Duration = Duration::from_millis(200);
const MAX_BATCH_BYTES: usize = 4 << 20;

/// A partition, as its stream's place and its own number.
pub(super) type Lane = (usize, usize);

pub(super) fn lane(message: &Fetched) -> Lane {
    (message.topic, message.partition())
}

pub(super) struct Reader {
    pub topic: Topic,
    pub selection: Selection,
    /// Where to begin, until the topics have first been found.
    start: Option<Start>,
    needs_tombstones: bool,
    pub follower: Arc<OnceLock<Thread>>,
    /// A message's `topic` is its stream's place here.
    pub streams: Vec<Stream>,
    /// The messages that have been received and not taken.
    pub received: Vec<Fetched>,
    /// The ends stay as they were noted.
    pub is_bounded: bool,
    /// It grows whenever what was received is void, and will be received again.
    pub generation: u64,
    /// The time at which the topics ended where they are noted to.
    pub surveyed_millis: i64,
    surveyed: Option<Instant>,
    scout: Option<Scout>,
    fetcher: Option<Fetcher>,
    /// A stream's loss, until it is accepted or dismissed.
    loss: Option<(usize, Loss)>,
    faults: u32,
    /// How long it has waited in vain for messages that are due.
    waited: Duration,
}

impl Reader {
    /// The `follower` is woken when messages arrive.
    pub fn new(
        topic: Topic,
        selection: Selection,
        start: Start,
        needs_tombstones: bool,
        follower: Arc<OnceLock<Thread>>,
    ) -> Self {
        Self {
            topic,
            selection,
            start: Some(start),
            needs_tombstones,
            follower,
            streams: Vec::new(),
            received: Vec::new(),
            is_bounded: true,
            generation: 0,
            surveyed_millis: 0,
            surveyed: None,
            scout: None,
            fetcher: None,
            loss: None,
            faults: 0,
            waited: Duration::ZERO,
        }
    }

    /// Goes on from the positions among `marks`, if there are any.
    pub fn restore(&mut self, marks: &Marks) -> Result<()> {
        for (name, mark) in marks {
            let Some(rest) = name.strip_prefix(POSITION_MARK) else { continue };
            let name = rest.strip_prefix(':').unwrap_or(&self.topic.name).to_string();
            let position = Position::decode(mark)?;
            self.streams.push(Stream::new(name, Some(position), self.needs_tombstones));
            self.start = None;
        }
        Ok(())
    }

    /// Adds the positions that have changed to `marks`.
    pub fn mark(&mut self, marks: &mut Marks) -> Result<()> {
        for stream in &mut self.streams {
            let Some(mark) = stream.mark()? else { continue };
            let name = match self.selection {
                Selection::Pattern(_) => format!("{POSITION_MARK}:{}", stream.name),
                _ => POSITION_MARK.into(),
            };
            marks.insert(name, mark.into());
        }
        Ok(())
    }

    pub fn scout(&mut self) -> Result<&Scout> {
        let scout = self.scout.take().map_or_else(|| Scout::new(&self.topic), Ok)?;
        Ok(self.scout.insert(scout))
    }

    /// Forgets what was received. The next survey starts again from the positions.
    pub fn disconnect(&mut self) {
        self.received.clear();
        self.fetcher = None;
        self.surveyed = None;
        self.generation += 1;
        self.waited = Duration::ZERO;
        self.streams.iter_mut().for_each(Stream::disconnect);
    }

    /// Forgets the positions too, and starts again from the first messages.
    pub fn rewind(&mut self) {
        self.disconnect();
        self.loss = None;
        self.start = Some(Start::Earliest);
        for stream in &mut self.streams {
            stream.place(Position::default());
        }
    }

    /// What has been lost, if that is why the last call failed.
    pub fn loss(&self) -> Option<&Error> {
        self.loss.as_ref().map(|(_, loss)| &loss.cause)
    }

    /// Goes on without what has been lost.
    pub fn accept_loss(&mut self) {
        if let Some((number, loss)) = self.loss.take() {
            self.streams[number].accept(loss);
        }
    }

    /// Has it look again whether anything has been lost.
    pub fn dismiss_loss(&mut self) {
        self.loss = None;
    }

    fn lose(&mut self, number: usize, loss: Loss) -> Error {
        self.loss.insert((number, loss)).1.cause.clone()
    }

    /// What the topics hold. Unless other partitions are flowing meanwhile, it waits for elections.
    fn ask(&mut self) -> Result<Vec<Survey>> {
        let started = Instant::now();
        let is_patient = self.is_bounded || self.fetcher.is_none();
        let scout = self.scout.take().map_or_else(|| Scout::new(&self.topic), Ok)?;
        let matches = |name: &str| self.selection.matches(name);
        let pattern = self.selection.is_pattern().then_some(&matches as &dyn Fn(&str) -> bool);
        let surveys = loop {
            let surveys = scout.survey(pattern)?;
            let is_whole = surveys.iter().flat_map(|it| &it.partitions).all(Option::is_some);
            if is_whole || !is_patient || started.elapsed() > ELECTION {
                break surveys;
            }
            std::thread::sleep(ELECTION / 20);
        };
        self.scout = Some(scout);
        match self.selection {
            _ if !surveys.is_empty() => Ok(surveys),
            Selection::Awaited if self.streams.is_empty() => Ok(surveys),
            Selection::Pattern(_) if self.start.is_none() => Ok(surveys),
            Selection::Pattern(_) => Err(self.topic.failure("no topic's name matches the pattern")),
            _ => Err(self.topic.failure("it does not exist")),
        }
    }

    /// The place of a topic's stream, which is made if the topic is new.
    fn stream_of(&mut self, name: &str) -> usize {
        self.streams.iter().position(|stream| stream.name == name).unwrap_or_else(|| {
            self.streams.push(Stream::new(name.into(), None, self.needs_tombstones));
            self.streams.len() - 1
        })
    }

    /// The offsets at which to begin a topic.
    fn first_offsets(&mut self, start: Start, survey: &Survey) -> Result<Vec<i64>> {
        let count = survey.partitions.len();
        let by_time = match start {
            Start::Millis(millis) => {
                self.scout()?.offsets_of(&survey.name, count, Offset::Offset(millis))?
            }
            _ => Vec::new(),
        };
        let mut offsets = Vec::new();
        for (number, extent) in survey.partitions.iter().enumerate() {
            offsets.push(match (start, extent) {
                (Start::Earliest, _) => UNPLACED,
                (Start::Zero, _) => 0,
                (_, None) => return Err(self.no_leader(&survey.name, number)),
                (Start::Near(offset), Some(extent)) => offset.max(extent.start).min(extent.end),
                (Start::Millis(_), Some(extent)) if by_time[number] >= 0 => {
                    by_time[number].min(extent.end)
                }
                (_, Some(extent)) => extent.end,
            });
        }
        Ok(offsets)
    }

    /// Finds the topics, and if that is for the first time, settles where they begin.
    pub fn find(&mut self) -> Result<Vec<Survey>> {
        let surveys = self.ask()?;
        if let Some(start) = self.start
            && !surveys.is_empty()
        {
            let offsets: Result<Vec<_>> =
                surveys.iter().map(|survey| self.first_offsets(start, survey)).collect();
            for (survey, next) in surveys.iter().zip(offsets?) {
                let number = self.stream_of(&survey.name);
                let mut position = Position::at(next);
                position.id = Some(survey.id).filter(|id| *id != [0; 16]);
                self.streams[number].place(position);
            }
            self.start = None;
        }
        Ok(surveys)
    }

    /// Notes the partitions and their ends, checks the positions against them, and fetches them.
    pub fn survey(&mut self) -> Result<()> {
        let outcome = self.try_survey();
        if outcome.is_err() {
            self.disconnect();
        }
        outcome
    }

    fn try_survey(&mut self) -> Result<()> {
        let millis = now_millis();
        let surveys = self.find()?;
        for number in 0..self.streams.len() {
            let Stream { name, position, .. } = &self.streams[number];
            let is_known = !position.is_deleted && !position.next.is_empty();
            if is_known && surveys.iter().all(|survey| survey.name != *name) {
                self.disconnect();
                self.streams[number].vanish().map_err(|loss| self.lose(number, loss))?;
            }
        }
        for survey in &surveys {
            let number = self.stream_of(&survey.name);
            self.streams[number].observe(survey, millis).map_err(|loss| self.lose(number, loss))?;
        }
        for number in 0..self.streams.len() {
            let stream = &mut self.streams[number];
            if stream.partitions.is_empty() {
                continue;
            }
            let fetcher = match &mut self.fetcher {
                Some(fetcher) => fetcher,
                none => none.insert(Fetcher::new(&self.topic, self.follower.clone())?),
            };
            stream.fetch(number, fetcher, millis)?;
            stream.settle();
            if stream.needs_settings()
                && stream.configured.is_none_or(|at| at.elapsed() > SETTINGS_INTERVAL)
            {
                let name = stream.name.clone();
                let settings = self.scout()?.settings_of(&name)?;
                self.streams[number].configure(settings);
            }
        }
        self.surveyed = Some(Instant::now());
        self.surveyed_millis = millis;
        Ok(())
    }

    /// Makes a survey if one is due.
    pub fn refresh(&mut self) -> Result<()> {
        match self.surveyed {
            Some(at) if self.is_bounded || at.elapsed() < SURVEY_INTERVAL => Ok(()),
            _ => self.survey(),
        }
    }

    /// Has up to `limit` messages in `received`, and waits a little if some are due.
    pub fn receive(&mut self, limit: usize) -> Result<()> {
        loop {
            self.refresh()?;
            if let Err(error) = self.fetch(limit) {
                let is_silent = self.waited > PATIENCE;
                self.disconnect();
                if self.loss.is_some() {
                    return Err(error);
                }
                // A survey finds the cause if the topic has changed, and may get past it.
                self.faults = self.faults.saturating_add(1);
                self.survey()?;
                if is_silent || self.faults > MAX_FAULTS {
                    return Err(error);
                }
            }
            // After a fault it must not seem to be well again until something arrives.
            if self.faults == 0 || !self.is_behind() {
                return self.confirm_topics();
            }
        }
    }

    fn fetch(&mut self, limit: usize) -> Result<()> {
        let is_behind = self.is_behind();
        let Some(fetcher) = &mut self.fetcher else { return Ok(()) };
        fetcher.serve();
        let mut wait = if is_behind { MAX_WAIT } else { Duration::ZERO };
        let mut fetched = Vec::new();
        let mut bytes = 0;
        while self.received.len() < limit && bytes < MAX_BATCH_BYTES {
            fetcher.take(limit - self.received.len(), std::mem::take(&mut wait), &mut fetched);
            if fetched.is_empty() {
                break;
            }
            for item in fetched.drain(..) {
                if item.kind() == Kind::Fault {
                    fetcher.fault(&item).map_or(Ok(()), Err)?;
                    continue;
                }
                match self.streams[item.topic].admit(&item) {
                    Ok(false) => {}
                    Ok(true) => {
                        bytes += item.size();
                        self.received.push(item);
                    }
                    Err(loss) => return Err(self.lose(item.topic, loss)),
                }
            }
        }
        if !self.received.is_empty() {
            self.faults = 0;
            self.waited = Duration::ZERO;
            return Ok(());
        }
        self.pass_markers()?;
        self.waited = if self.is_behind() { self.waited + MAX_WAIT } else { Duration::ZERO };
        match &self.fetcher {
            Some(fetcher) if self.waited > PATIENCE => Err(fetcher.silence()),
            _ => Ok(()),
        }
    }

    /// librdkafka passes over transactions' markers, and reports an end after them only much later.
    fn pass_markers(&mut self) -> Result<()> {
        let Some(fetcher) = &self.fetcher else { return Ok(()) };
        for number in 0..self.streams.len() {
            let stream = &mut self.streams[number];
            for partition in 0..stream.partitions.len() {
                if stream.partitions[partition].is_behind()
                    && let Some(offset) = fetcher.position(&stream.name, partition)
                    && let Err(loss) = stream.reach(partition, offset)
                {
                    return Err(self.lose(number, loss));
                }
            }
            stream.settle();
        }
        Ok(())
    }

    /// librdkafka goes on at the same offsets in a topic that has been made again. So messages that
    /// follow a silence are not given out before their topic's id has been asked for.
    fn confirm_topics(&mut self) -> Result<()> {
        let mut suspects = Vec::new();
        for stream in &mut self.streams {
            if !std::mem::take(&mut stream.has_news) {
                continue;
            }
            let silence = std::mem::replace(&mut stream.heard, Instant::now()).elapsed();
            if let Some(id) = stream.position.id
                && silence > SUSPECT_SILENCE
            {
                suspects.push((stream.name.as_str(), id));
            }
        }
        if suspects.is_empty() || self.scout.as_ref().is_some_and(|it| it.confirms(&suspects)) {
            return Ok(());
        }
        self.survey()
    }

    /// Takes the first `count` of the messages that were received.
    pub fn take(&mut self, count: usize) {
        for message in self.received.drain(..count) {
            self.streams[message.topic].pass(&message);
        }
        self.streams.iter_mut().for_each(Stream::settle);
    }

    /// Whether something before the ends that were noted is due to arrive.
    pub fn is_behind(&self) -> bool {
        self.streams.iter().flat_map(|stream| &stream.partitions).any(|it| it.is_behind())
    }

    /// Whether all that has a leader has been taken, up to the ends that were noted.
    pub fn is_read(&self) -> bool {
        !self.is_behind() && self.streams.iter().all(Stream::is_read)
    }

    /// Each topic, with whether each of its partitions may have something that has not been taken.
    pub fn busy_partitions(&self) -> Vec<(&str, Vec<bool>)> {
        let is_busy = |partition: &Partition| !partition.has_leader || !partition.is_drained();
        let topics = self
            .streams
            .iter()
            .map(|it| (it.name.as_str(), it.partitions.iter().map(is_busy).collect()));
        let mut topics: Vec<(&str, Vec<bool>)> = topics.collect();
        for message in &self.received {
            topics[message.topic].1[message.partition()] = true;
        }
        topics
    }

    pub fn lag(&self) -> u64 {
        self.streams.iter().map(Stream::lag).sum()
    }

    /// How many partitions all the topics have.
    pub fn partition_count(&self) -> usize {
        self.streams.iter().map(|stream| stream.partitions.len()).sum()
    }

    fn no_leader(&self, topic: &str, partition: usize) -> Error {
        self.topic.beside(topic.into()).failure(format_args!("partition {partition} has no leader"))
    }

    /// Fails if a partition has no leader, so that its end is not known. The others are still read.
    pub fn check_leaders(&self) -> Result<()> {
        for stream in &self.streams {
            if let Some(partition) = stream.partitions.iter().position(|it| !it.has_leader) {
                return Err(self.no_leader(&stream.name, partition));
            }
        }
        Ok(())
    }

    /// Stops fetching a partition, or goes on. Some of its messages must have been received.
    pub fn set_paused(&mut self, (number, partition): Lane, is_paused: bool) -> Result<()> {
        let stream = &mut self.streams[number];
        if let Some(fetcher) = &self.fetcher
            && stream.partitions[partition].is_paused != is_paused
        {
            fetcher.set_paused(&stream.name, partition, is_paused)?;
            stream.partitions[partition].is_paused = is_paused;
        }
        Ok(())
    }

    /// Each topic and partition that has a position, with the offset to read next.
    pub fn offsets(&self) -> Vec<(String, usize, i64)> {
        let mut offsets = Vec::new();
        for stream in self.streams.iter().filter(|stream| !stream.position.is_deleted) {
            let placed = stream.position.next.iter().enumerate().filter(|(_, at)| **at != UNPLACED);
            offsets.extend(placed.map(|(partition, at)| (stream.name.clone(), partition, *at)));
        }
        offsets
    }
}
