//! Owners of librdkafka's own objects, for the calls that the `rdkafka` crate does not offer. Each
//! keeps its client alive, since a client cannot be destroyed before its objects.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::Arc;

use rdkafka::admin::AdminClient;
use rdkafka::bindings as c;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, Producer};

use crate::Listener;

/// A consumer that belongs to no group.
pub(crate) type Connection = Arc<BaseConsumer<Listener>>;

/// Any of the kinds of client.
pub trait NativeClient {
    fn native(&self) -> &Client<Listener>;
}

impl NativeClient for BaseConsumer<Listener> {
    fn native(&self) -> &Client<Listener> {
        self.client()
    }
}

impl NativeClient for BaseProducer<Listener> {
    fn native(&self) -> &Client<Listener> {
        self.client()
    }
}

impl NativeClient for AdminClient<Listener> {
    fn native(&self) -> &Client<Listener> {
        self.inner()
    }
}

/// # Safety
///
/// `pointer` is null, or points to a text that ends in a zero.
pub(crate) unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: The caller vouches for a pointer that is not null.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// Gives a client its first token. It would ask for one only when it is polled, which a request
/// that blocks and an administrator's client never do.
pub(crate) fn set_token(client: &Client<Listener>, token: OAuthToken) -> Result<(), String> {
    let unfit = || "the OAuth token has expired, or is not a valid token".to_string();
    let value = CString::new(token.token).map_err(|_| unfit())?;
    let principal = CString::new(token.principal_name).map_err(|_| unfit())?;
    // What librdkafka writes here can quote the token, so it is not shown.
    let mut cause: [c_char; 256] = [0; 256];
    // SAFETY: The texts outlive the call, which copies them, and the buffer has the given size.
    let code = unsafe {
        c::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            ptr::null_mut(),
            0,
            cause.as_mut_ptr(),
            cause.len(),
        )
    };
    if RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError { Ok(()) } else { Err(unfit()) }
}

fn last_error() -> KafkaError {
    // SAFETY: It only reads a variable of this thread's.
    KafkaError::MessageConsumption(unsafe { c::rd_kafka_last_error() }.into())
}

/// A queue of messages or of answers.
pub(crate) struct Queue {
    pub pointer: *mut c::rd_kafka_queue_t,
    pub connection: Connection,
}

// SAFETY: librdkafka's queues have locks of their own.
unsafe impl Send for Queue {}

impl Queue {
    pub fn new(connection: &Connection) -> Self {
        // SAFETY: The client is alive.
        let pointer = unsafe { c::rd_kafka_queue_new(connection.client().native_ptr()) };
        Self { pointer, connection: connection.clone() }
    }

    /// The one that the connection's own `poll` reads.
    pub fn main(connection: &Connection) -> Self {
        // SAFETY: The client is alive.
        let pointer = unsafe { c::rd_kafka_queue_get_main(connection.client().native_ptr()) };
        Self { pointer, connection: connection.clone() }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: This is the only owner of the handle.
        unsafe { c::rd_kafka_queue_destroy(self.pointer) }
    }
}

/// Partitions of one topic, whose messages go to a queue until this is dropped. It uses
/// librdkafka's simple consumer, because the usual one needs a group and an ACL on it.
pub(crate) struct Tap {
    pub pointer: *mut c::rd_kafka_topic_t,
    partitions: Vec<i32>,
    _connection: Connection,
}

// SAFETY: librdkafka's topics have locks of their own.
unsafe impl Send for Tap {}

impl Tap {
    pub fn new(connection: &Connection, topic: &str) -> KafkaResult<Self> {
        let name = CString::new(topic).map_err(KafkaError::Nul)?;
        let client = connection.client().native_ptr();
        // SAFETY: The client is alive and copies the name. No settings mean the client's own.
        let pointer = unsafe { c::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut()) };
        if pointer.is_null() {
            return Err(last_error());
        }
        Ok(Self { pointer, partitions: Vec::new(), _connection: connection.clone() })
    }

    /// The partition must not have been started already.
    pub fn start(&mut self, partition: i32, offset: i64, queue: &Queue) -> KafkaResult<()> {
        // SAFETY: Both are alive, and the partition takes a reference of its own to the queue.
        match unsafe {
            c::rd_kafka_consume_start_queue(self.pointer, partition, offset, queue.pointer)
        } {
            0 => self.partitions.push(partition),
            _ => return Err(last_error()),
        }
        Ok(())
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        // SAFETY: This is the only owner of the handle, and each partition was started once.
        unsafe {
            for &partition in &self.partitions {
                c::rd_kafka_consume_stop(self.pointer, partition);
            }
            c::rd_kafka_topic_destroy(self.pointer);
        }
    }
}
