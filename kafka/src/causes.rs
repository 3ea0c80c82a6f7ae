//! librdkafka's errors in words.

use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// Whether a consumer's error is one lost connection, which librdkafka makes again by itself.
pub fn is_passing(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(RDKafkaErrorCode::BrokerTransportFailure | RDKafkaErrorCode::Resolve)
    )
}

/// Whether the broker's ACLs forbid the request, so that asking again will not help.
pub(crate) fn is_forbidden(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{ClusterAuthorizationFailed, TopicAuthorizationFailed};
    matches!(code(error), Some(TopicAuthorizationFailed | ClusterAuthorizationFailed))
}

pub(crate) fn code(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    match error {
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

/// Why a request failed. It is not the error's own text, which for a setting has its value.
pub(crate) fn cause(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.clone(),
        KafkaError::Transaction(cause) => cause.to_string(),
        other => code(other).map_or_else(|| other.to_string(), meaning),
    }
}

fn meaning(code: RDKafkaErrorCode) -> String {
    use RDKafkaErrorCode as Known;
    let words = match code {
        Known::BrokerTransportFailure | Known::AllBrokersDown | Known::NetworkException => {
            "no connection to a broker could be made"
        }
        Known::Resolve => "a broker's host name is not known",
        Known::OperationTimedOut | Known::RequestTimedOut | Known::TimedOutQueue => {
            "the brokers did not answer in time"
        }
        Known::MessageTimedOut => "the brokers did not take a message in time",
        Known::SSL => "no TLS connection to a broker could be made",
        Known::Authentication | Known::SaslAuthenticationFailed => "logging in to a broker failed",
        Known::TopicAuthorizationFailed => "the broker's ACLs deny this user access to the topic",
        Known::GroupAuthorizationFailed => "the broker's ACLs deny this user Read on the group",
        Known::ClusterAuthorizationFailed => "the broker's ACLs deny this user the request",
        Known::TransactionalIdAuthorizationFailed => {
            "the broker's ACLs deny this user Write on the transactional id"
        }
        Known::UnknownTopic | Known::UnknownTopicOrPartition | Known::UnknownTopicId => {
            "the topic does not exist"
        }
        Known::UnknownPartition => "the partition does not exist",
        Known::LeaderNotAvailable | Known::NotLeaderForPartition | Known::OffsetNotAvailable => {
            "a partition has no leader"
        }
        Known::WaitingForCoordinator | Known::CoordinatorNotAvailable | Known::NotCoordinator => {
            "no broker answers as the coordinator"
        }
        Known::AutoOffsetReset | Known::OffsetOutOfRange | Known::LogTruncation => {
            "the offset to read is no longer in the partition"
        }
        Known::BadMessage | Known::BadCompression => "a batch of messages is damaged",
        other => {
            // The text is "Name (Local: words)" or "Name (Broker: words)".
            let text = other.to_string();
            let words = text.split_once(": ").map_or(&text[..], |(_, words)| words);
            let words = words.strip_suffix(')').unwrap_or(words);
            let speaker = if text.contains("(Broker") { "the broker" } else { "Kafka's client" };
            return format!("{speaker} reports \"{words}\"");
        }
    };
    words.into()
}
