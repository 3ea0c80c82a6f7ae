//! Messages from chosen partitions, many at a call and where librdkafka has put them.
//!
//! The `rdkafka` crate's consumer allocates and reads the clock for each message, needs a group,
//! and does not say in which topic or at which offset a partition ended.

use std::ffi::{CStr, c_void};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use viewmill_change::{Error, Result};

use crate::Topic;
use crate::causes::{cause, is_forbidden, is_passing};
use crate::native::{Connection, Queue, Tap};

/// The most that one call takes from librdkafka.
const MAX_MESSAGES: usize = 512;

/// The name and value of a message's header.
pub type Header = (String, Option<Vec<u8>>);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Message,
    /// The partition ended at the offset when it was asked.
    End,
    /// See [`Fetcher::fault`].
    Fault,
}

/// A message, or news of a partition. It keeps the whole reply that it came in from being freed.
pub struct Fetched {
    pointer: *mut c::rd_kafka_message_t,
    /// The number that its topic was started with.
    pub topic: usize,
    /// In milliseconds since 1970.
    pub timestamp: Option<i64>,
    _connection: Connection,
}

// SAFETY: A message belongs to whoever has taken it from its queue.
unsafe impl Send for Fetched {}

/// # Safety
///
/// `pointer` is null, or points to `length` bytes that outlive the result.
unsafe fn bytes<'a>(pointer: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: The caller vouches for a pointer that is not null.
    (!pointer.is_null()).then(|| unsafe { slice::from_raw_parts(pointer.cast(), length) })
}

impl Fetched {
    #[inline]
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: It owns the message, whose fields do not change.
        unsafe { &*self.pointer }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self.fields().err {
            c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => Kind::Message,
            c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTITION_EOF => Kind::End,
            _ => Kind::Fault,
        }
    }

    #[inline]
    pub fn partition(&self) -> usize {
        self.fields().partition as usize
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    /// The length of its key and value together.
    #[inline]
    pub fn size(&self) -> usize {
        self.fields().key_len + self.fields().len
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: The message owns these bytes.
        unsafe { bytes(self.fields().key, self.fields().key_len) }
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: The message owns these bytes.
        unsafe { bytes(self.fields().payload, self.fields().len) }
    }

    /// Adds the headers whose names are `wanted` to `headers`.
    pub fn copy_headers(&self, wanted: impl Fn(&[u8]) -> bool, headers: &mut Vec<Header>) {
        const FOUND: c::rd_kafka_resp_err_t = c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut all = ptr::null_mut();
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: The message owns its headers, and each name ends in a zero.
        unsafe {
            if c::rd_kafka_message_headers(self.pointer, &mut all) != FOUND {
                return;
            }
            let mut at = 0;
            while c::rd_kafka_header_get_all(all, at, &mut name, &mut value, &mut length) == FOUND {
                let name = CStr::from_ptr(name);
                if wanted(name.to_bytes()) {
                    let value = bytes(value, length).map(<[u8]>::to_vec);
                    headers.push((name.to_string_lossy().into_owned(), value));
                }
                at += 1;
            }
        }
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        // SAFETY: This is the only owner of the message, and its client is still alive.
        unsafe { c::rd_kafka_message_destroy(self.pointer) }
    }
}

struct Started {
    number: usize,
    name: String,
    tap: Tap,
}

pub struct Fetcher {
    topic: Topic,
    /// These are dropped before the queue that they feed.
    started: Vec<Started>,
    queue: Queue,
    /// librdkafka has a pointer to it, until the fetcher is dropped.
    _follower: Arc<OnceLock<Thread>>,
}

unsafe extern "C" fn wake(_: *mut c::rd_kafka_t, follower: *mut c_void) {
    // SAFETY: The fetcher keeps the follower alive until it has turned this callback off.
    if let Some(thread) = unsafe { &*follower.cast::<OnceLock<Thread>>() }.get() {
        thread.unpark();
    }
}

impl Fetcher {
    /// The `follower` is woken when messages arrive.
    pub fn new(topic: &Topic, follower: Arc<OnceLock<Thread>>) -> Result<Self> {
        // librdkafka spends several hundred bytes on each message that waits, and one reply can
        // overshoot both limits.
        let mut usual = vec![
            ("fetch.wait.max.ms", "250"),
            ("fetch.queue.backoff.ms", "2"),
            ("queued.min.messages", "20000"),
            ("queued.max.messages.kbytes", "8192"),
        ];
        // It refuses a limit on replies that is below the one on messages.
        if topic.setting("message.max.bytes").is_none() {
            usual.push(("fetch.max.bytes", "2097152"));
        }
        let queue = Queue::new(&topic.connect(&usual)?);
        let opaque = Arc::as_ptr(&follower).cast_mut().cast();
        // SAFETY: See `wake`.
        unsafe { c::rd_kafka_queue_cb_event_enable(queue.pointer, Some(wake), opaque) };
        Ok(Self { topic: topic.clone(), started: Vec::new(), queue, _follower: follower })
    }

    fn explained(&self, error: &KafkaError) -> Error {
        self.topic.explained(error, self.queue.connection.context())
    }

    /// Starts to fetch a partition of the topic `name`, whose messages are to carry `number`.
    pub fn start(&mut self, number: usize, name: &str, partition: usize, from: i64) -> Result<()> {
        let known = self.started.iter().position(|started| started.number == number);
        let at = known.unwrap_or(self.started.len());
        if known.is_none() {
            let tap = Tap::new(&self.queue.connection, name).map_err(|it| self.explained(&it))?;
            self.started.push(Started { number, name: name.into(), tap });
        }
        let outcome = self.started[at].tap.start(partition as i32, from, &self.queue);
        outcome.map_err(|error| self.explained(&error))
    }

    /// Adds up to `limit` of the things that have arrived to `fetched`. If there are none, it waits
    /// for the first.
    pub fn take(&mut self, limit: usize, wait: Duration, fetched: &mut Vec<Fetched>) {
        let mut pointers = [ptr::null_mut(); MAX_MESSAGES];
        let mut consume = |millis: i32, limit: usize| {
            // SAFETY: There is room for `limit` pointers, and no other thread reads the queue.
            let count = unsafe {
                let room = pointers.as_mut_ptr();
                c::rd_kafka_consume_batch_queue(self.queue.pointer, millis, room, limit)
            };
            count.max(0) as usize
        };
        let mut count = consume(0, limit.min(MAX_MESSAGES));
        if count == 0 && !wait.is_zero() {
            // A wait for several would last until all of them had come.
            count = consume(wait.as_millis() as i32, 1);
        }
        let mut at = 0;
        for &pointer in &pointers[..count] {
            // SAFETY: librdkafka has just handed this message over.
            let (topic, millis) = unsafe {
                ((*pointer).rkt, c::rd_kafka_message_timestamp(pointer, ptr::null_mut()))
            };
            if self.started[at].tap.pointer != topic {
                at = self.started.iter().position(|it| it.tap.pointer == topic).unwrap_or(at);
            }
            fetched.push(Fetched {
                pointer,
                topic: self.started[at].number,
                timestamp: (millis >= 0).then_some(millis),
                _connection: self.queue.connection.clone(),
            });
        }
    }

    /// Hears of lost connections and renews the OAuth token. It must be called now and then.
    pub fn serve(&self) {
        while self.queue.connection.poll(Duration::ZERO).is_some() {}
    }

    /// What a [`Kind::Fault`] means. None if librdkafka gets over it by itself.
    pub fn fault(&self, fetched: &Fetched) -> Option<Error> {
        let error = KafkaError::MessageConsumption(fetched.fields().err.into());
        if is_passing(&error) {
            return None;
        }
        let started = self.started.iter().find(|started| started.number == fetched.topic)?;
        let failure = self.topic.beside(started.name.clone()).failure(format_args!(
            "partition {} cannot be read: {}",
            fetched.fields().partition,
            cause(&error)
        ));
        if is_forbidden(&error) {
            return Some(failure.with_hint("a source needs the ACL Read on its topic"));
        }
        Some(failure)
    }

    /// The error for messages that are known to be there and do not arrive.
    pub fn silence(&self) -> Error {
        self.explained(&KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut))
    }

    /// The offset after all that has been taken of a partition, transactions' markers included.
    pub fn position(&self, name: &str, partition: usize) -> Option<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition(name, partition as i32);
        // SAFETY: The client and the list are alive.
        unsafe { c::rd_kafka_position(self.queue.connection.client().native_ptr(), list.ptr()) };
        let offset = list.elements().first().map(|element| element.offset());
        match offset {
            Some(Offset::Offset(offset)) => Some(offset),
            _ => None,
        }
    }

    /// Stops fetching a partition, or goes on after what has been taken of it.
    pub fn set_paused(&self, name: &str, partition: usize, is_paused: bool) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition(name, partition as i32);
        let connection = &self.queue.connection;
        let outcome = if is_paused { connection.pause(&list) } else { connection.resume(&list) };
        outcome.map_err(|error| self.explained(&error))
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        // SAFETY: The queue is alive. Its lock keeps a callback from running after this.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.queue.pointer, None, ptr::null_mut()) }
    }
}
