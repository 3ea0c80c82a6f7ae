//! Two of Kafka's administrative requests, made on a consumer's connections. The `rdkafka` crate
//! cannot ask for a topic's id, and its request for settings does not report a refusal.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use crate::native::{Connection, Queue, text};

/// The answer to a request, which owns all that is read from it.
struct Answer(*mut c::rd_kafka_event_t);

impl Drop for Answer {
    fn drop(&mut self) {
        // SAFETY: This is the only owner of the event.
        unsafe { c::rd_kafka_event_destroy(self.0) }
    }
}

fn check(code: c::rd_kafka_resp_err_t) -> KafkaResult<()> {
    match RDKafkaErrorCode::from(code) {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(KafkaError::AdminOp(code)),
    }
}

/// Has `send` make a request of the `broker`, or of any if that is negative, and awaits its answer.
fn request(
    connection: &Connection,
    broker: i32,
    timeout: Duration,
    send: impl FnOnce(*mut c::rd_kafka_t, *const c::rd_kafka_AdminOptions_t, &Queue),
) -> KafkaResult<Answer> {
    let client = connection.client().native_ptr();
    let queue = Queue::new(connection);
    let millis = timeout.as_millis() as i32;
    let mut cause: [c_char; 256] = [0; 256];
    // SAFETY: A request copies its options, and the buffer has the given size. librdkafka answers
    // every request by its timeout, so the wait ends with an event.
    unsafe {
        let options =
            c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        c::rd_kafka_AdminOptions_set_request_timeout(
            options,
            millis,
            cause.as_mut_ptr(),
            cause.len(),
        );
        if broker >= 0 {
            c::rd_kafka_AdminOptions_set_broker(options, broker, cause.as_mut_ptr(), cause.len());
        }
        send(client, options, &queue);
        c::rd_kafka_AdminOptions_destroy(options);
        let event = c::rd_kafka_queue_poll(queue.pointer, 2 * millis + 1000);
        if event.is_null() {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        }
        let answer = Answer(event);
        check(c::rd_kafka_event_error(event))?;
        Ok(answer)
    }
}

/// The id of each of the `topics` that exists. It is all zeros from a broker before Kafka 2.8.
pub(crate) fn topic_ids(
    connection: &Connection,
    topics: &[&str],
    broker: i32,
    timeout: Duration,
) -> KafkaResult<BTreeMap<String, [u8; 16]>> {
    let mut ids = BTreeMap::new();
    if topics.is_empty() {
        return Ok(ids);
    }
    let names: Result<Vec<_>, _> = topics.iter().map(|name| CString::new(*name)).collect();
    let names = names.map_err(KafkaError::Nul)?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    // SAFETY: The collection copies the names, and the request copies the collection.
    let answer = request(connection, broker, timeout, |client, options, queue| unsafe {
        let all = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        c::rd_kafka_DescribeTopics(client, all, options, queue.pointer);
        c::rd_kafka_TopicCollection_destroy(all);
    })?;
    // SAFETY: The answer is this request's, and owns `count` descriptions until it is dropped.
    unsafe {
        let mut count = 0;
        let result = c::rd_kafka_event_DescribeTopics_result(answer.0);
        let descriptions = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        for at in 0..count {
            let description = *descriptions.add(at);
            if description.is_null() {
                continue;
            }
            let error = c::rd_kafka_TopicDescription_error(description);
            if !error.is_null() {
                match check(c::rd_kafka_error_code(error)) {
                    Err(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition)) => continue,
                    outcome => outcome?,
                }
            }
            let id = c::rd_kafka_TopicDescription_topic_id(description);
            let mut bytes = [0; 16];
            bytes[..8].copy_from_slice(&c::rd_kafka_Uuid_most_significant_bits(id).to_be_bytes());
            bytes[8..].copy_from_slice(&c::rd_kafka_Uuid_least_significant_bits(id).to_be_bytes());
            let name = text(c::rd_kafka_TopicDescription_name(description));
            ids.insert(name.unwrap_or_default(), bytes);
        }
    }
    Ok(ids)
}

/// A topic's configuration, with the broker's defaults filled in.
pub(crate) fn topic_settings(
    connection: &Connection,
    topic: &str,
    broker: i32,
    timeout: Duration,
) -> KafkaResult<BTreeMap<String, String>> {
    let name = CString::new(topic).map_err(KafkaError::Nul)?;
    // SAFETY: The resource copies the name, which is not empty, and the request copies the resource.
    let answer = request(connection, broker, timeout, |client, options, queue| unsafe {
        let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        let mut resource = c::rd_kafka_ConfigResource_new(kind, name.as_ptr());
        c::rd_kafka_DescribeConfigs(client, &mut resource, 1, options, queue.pointer);
        c::rd_kafka_ConfigResource_destroy(resource);
    })?;
    let mut settings = BTreeMap::new();
    // SAFETY: The answer is this request's, and owns the resources and entries that it counts.
    unsafe {
        let mut count = 0;
        let result = c::rd_kafka_event_DescribeConfigs_result(answer.0);
        let resources = c::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        if count == 0 || (*resources).is_null() {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition));
        }
        check(c::rd_kafka_ConfigResource_error(*resources))?;
        let entries = c::rd_kafka_ConfigResource_configs(*resources, &mut count);
        for at in 0..count {
            let entry = *entries.add(at);
            let name = text(c::rd_kafka_ConfigEntry_name(entry));
            if let Some((name, value)) = name.zip(text(c::rd_kafka_ConfigEntry_value(entry))) {
                settings.insert(name, value);
            }
        }
    }
    Ok(settings)
}
