//! What Kafka sources and sinks share: a client's settings, fetching messages, and asking the
//! brokers about a topic in a way that fails soon and with the cause. It knows nothing of records.

mod admin;
mod authorities;
mod causes;
mod committer;
mod fetcher;
mod listener;
mod native;
mod oauth;
mod scout;
mod topic;

use std::time::Duration;

pub use causes::is_passing;
pub use committer::Committer;
pub use fetcher::{Fetched, Fetcher, Header, Kind};
pub use listener::Listener;
pub use native::NativeClient;
pub use scout::{Scout, Survey, TopicFacts};
pub use topic::Topic;

/// How long the brokers may take to answer, or to send what they have.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A sink keeps its progress in a topic that has this after the name of its own.
pub const PROGRESS_SUFFIX: &str = ".viewmill-progress";

/// The time of day as Kafka gives it, in milliseconds since 1970.
pub fn now_millis() -> i64 {
    rdkafka::util::current_time_millis()
}
