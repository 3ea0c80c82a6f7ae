//! Tells a consumer group how far a source has read, for the sake of lag monitors. Nothing depends
//! on it, so it has a thread and a client of its own, and its failures are only warnings.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use viewmill_change::{Error, Result};

use crate::{Listener, PATIENCE, Topic};

/// Topics' names, each with a partition and the offset to read next.
type Offsets = Vec<(String, usize, i64)>;

pub struct Committer {
    /// The thread ends once it has committed what was sent before this was dropped.
    sender: Option<Sender<Offsets>>,
    thread: Option<JoinHandle<()>>,
    sent: Offsets,
    warning: Arc<Mutex<Option<String>>>,
}

impl Committer {
    /// There is none unless `"kafka.group.id"` was given.
    pub fn new(topic: &Topic) -> Result<Option<Self>> {
        let Some(group) = topic.group.clone() else { return Ok(None) };
        let (sender, receiver) = channel();
        let warning = Arc::new(Mutex::new(None));
        let member = Member { topic: topic.clone(), group, warning: warning.clone() };
        let thread = std::thread::Builder::new().name("commits".into());
        let thread = thread.spawn(move || member.run(&receiver))?;
        Ok(Some(Self { sender: Some(sender), thread: Some(thread), sent: Vec::new(), warning }))
    }

    pub fn commit(&mut self, offsets: Offsets) {
        if offsets != self.sent
            && let Some(sender) = &self.sender
            && sender.send(offsets.clone()).is_ok()
        {
            self.sent = offsets;
        }
    }

    /// Why commits have begun to fail, if they have since the last call.
    pub fn take_warning(&self) -> Option<String> {
        self.warning.lock().take()
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.sender = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Member {
    topic: Topic,
    group: String,
    warning: Arc<Mutex<Option<String>>>,
}

impl Member {
    fn run(&self, receiver: &Receiver<Offsets>) {
        let mut consumer = None;
        let mut failed: Option<Offsets> = None;
        loop {
            let was_failing = failed.is_some();
            let next = match receiver.recv_timeout(PATIENCE) {
                Ok(offsets) => receiver.try_iter().last().or(Some(offsets)),
                Err(RecvTimeoutError::Timeout) => failed.take(),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let Some(offsets) = next else { continue };
            failed = None;
            if let Err(error) = self.commit(&mut consumer, &offsets) {
                if !was_failing {
                    let (group, cause) = (&self.group, error.message());
                    *self.warning.lock() =
                        Some(format!("offsets are not committed to group \"{group}\": {cause}"));
                }
                failed = Some(offsets);
            }
        }
    }

    /// After a failure there is no consumer, as it would go on asking for the group's coordinator.
    fn commit(&self, kept: &mut Option<BaseConsumer<Listener>>, offsets: &Offsets) -> Result<()> {
        // A commit waits this long for the coordinator.
        let usual = [("session.timeout.ms", "3000"), ("heartbeat.interval.ms", "1000")];
        let fixed = [("group.id", self.group.as_str()), ("enable.auto.commit", "false")];
        let consumer: BaseConsumer<Listener> = match kept.take() {
            Some(consumer) => consumer,
            None => self.topic.client(&usual, &fixed)?,
        };
        let explained = |error: KafkaError| -> Error {
            while consumer.poll(Duration::from_millis(5)).is_some() {}
            self.topic.explained(&error, consumer.context())
        };
        let mut list = TopicPartitionList::new();
        for (topic, partition, offset) in offsets {
            let mut element = list.add_partition(topic, *partition as i32);
            element.set_offset(Offset::Offset(*offset)).map_err(explained)?;
        }
        while consumer.poll(Duration::ZERO).is_some() {}
        consumer.commit(&list, CommitMode::Sync).map_err(explained)?;
        *kept = Some(consumer);
        Ok(())
    }
}
