//! Making a sink's topics, and checking that they will keep what it writes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use viewmill_change::{Code, Result};
use viewmill_kafka::{Listener, PATIENCE, PROGRESS_SUFFIX, Scout, Topic, TopicFacts};

use crate::envelope::{Envelope, Wrapper};

/// A topic's configuration. It is empty if the ACLs hide it.
pub(super) type Settings = BTreeMap<String, String>;

const POLICY: &str = "cleanup.policy";
/// Stands for the broker's own default.
const USUAL: i32 = -1;

/// Refuses what would lose a sink's messages, or part the changes of one key.
pub(super) fn check_options(topic: &Topic) -> Result<()> {
    let setting = |name: &str| topic.setting(name).or(topic.setting(&format!("topic.{name}")));
    let acks = setting("acks").or(setting("request.required.acks"));
    let fault = if topic.name.ends_with(PROGRESS_SUFFIX) {
        format!(
            "option \"topic\" may not end in {PROGRESS_SUFFIX}, as sinks keep their progress there"
        )
    } else if acks.is_some_and(|acks| !matches!(acks, "all" | "-1")) {
        "option \"kafka.acks\" must be 'all', as a sink writes in transactions".into()
    } else if setting("partitioner") == Some("random") {
        "option \"kafka.partitioner\" may not be 'random', as a key's changes need an order".into()
    } else {
        return Ok(());
    };
    Err(Code::BadOption.error(fault))
}

/// Makes the progress topic if it is missing, and fails if its records could expire.
pub(super) fn provide_progress(topic: &Topic, scout: &Scout) -> Result<()> {
    if scout.facts()?.is_none() {
        // The segment that is being written is never compacted, and a new sink reads all of it.
        let new = NewTopic::new(&topic.name, 1, TopicReplication::Fixed(USUAL))
            .set(POLICY, "compact")
            .set("segment.bytes", "104857600");
        create(topic, scout, &new)?;
    }
    match scout.settings()?.unwrap_or_default().get(POLICY) {
        Some(policy) if !policy.contains("compact") || policy.contains("delete") => {
            let message = format!(
                "topic \"{}\" has {POLICY}={policy}, so the sink's progress could expire",
                topic.name
            );
            Err(Code::WrongState.error(message).with_hint(format!("set its {POLICY} to compact")))
        }
        _ => Ok(()),
    }
}

/// Makes the topic for the records of an `envelope`.
pub(super) fn create_output(
    topic: &Topic,
    scout: &Scout,
    envelope: Envelope,
) -> Result<TopicFacts> {
    let policy = if envelope.replaces_by_key() { "compact" } else { "delete" };
    let new = NewTopic::new(&topic.name, USUAL, TopicReplication::Fixed(USUAL)).set(POLICY, policy);
    create(topic, scout, &new)
}

/// Fails if the topic is compacted and the records cannot bear that.
pub(super) fn check_output(topic: &Topic, settings: &Settings, wrapper: &Wrapper) -> Result<()> {
    if !settings.get(POLICY).is_some_and(|policy| policy.contains("compact")) {
        return Ok(());
    }
    let (fault, remedy) = match (wrapper.envelope, &wrapper.key) {
        (Envelope::Diff, Some(_)) => {
            ("it would drop changes that a diff sink's readers must add up", "envelope = 'upsert'")
        }
        (Envelope::Diff, None) => ("it takes no message without a key", "envelope = 'upsert'"),
        (_, None) => ("it takes no message without a key", "the option key"),
        _ => return Ok(()),
    };
    Err(Code::WrongState
        .error(format!("topic \"{}\" is compacted, so {fault}", topic.name))
        .with_hint(format!("set its {POLICY} to delete, or give the sink {remedy}")))
}

/// How much has been written to a topic, aborted transactions included.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contents {
    NeverWritten,
    AllExpired,
    Messages,
}

pub(super) fn contents(scout: &Scout, facts: Option<&TopicFacts>) -> Result<Contents> {
    let Some(facts) = facts else {
        return Ok(Contents::NeverWritten);
    };
    let ends = scout.offsets(facts.partitions, Offset::End)?;
    if ends.iter().all(|&end| end == 0) {
        Ok(Contents::NeverWritten)
    } else if scout.offsets(facts.partitions, Offset::Beginning)? == ends {
        Ok(Contents::AllExpired)
    } else {
        Ok(Contents::Messages)
    }
}

fn create(topic: &Topic, scout: &Scout, new: &NewTopic) -> Result<TopicFacts> {
    let admin: AdminClient<Listener> = topic.client(&[], &[])?;
    let options = AdminOptions::new().request_timeout(Some(PATIENCE));
    let outcomes = futures::executor::block_on(admin.create_topics([new], &options))
        .map_err(|error| topic.explained(&error, admin.inner().context()))?;
    let refusal = outcomes.into_iter().find_map(|outcome| outcome.err()).map(|(_, code)| code);
    match refusal {
        None | Some(RDKafkaErrorCode::TopicAlreadyExists) => {}
        Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
            return Err(topic
                .failure("it does not exist, and the ACLs do not let this user create it")
                .with_hint("create the topic, or allow Create on it"));
        }
        Some(code) => {
            return Err(topic
                .failure(format_args!("it does not exist, and the brokers refuse it: {code}"))
                .with_hint("create the topic"));
        }
    }
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(facts) = scout.facts()? {
            return Ok(facts);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(topic.failure("it was created, but has not appeared"))
}
