//! The callbacks of a client, through which librdkafka says why things fail and asks for tokens.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientContext, Message};

use crate::oauth::Issuer;

/// Hears of the failures that librdkafka only reports on the side.
#[derive(Default)]
pub struct Listener {
    issuer: Option<Arc<Issuer>>,
    cause: Mutex<Option<String>>,
    /// Waiting longer will not help.
    pub(crate) is_hopeless: Mutex<bool>,
    undelivered: Mutex<Option<KafkaError>>,
    last_offset: AtomicI64,
}

impl Listener {
    pub(crate) fn new(issuer: Option<Arc<Issuer>>) -> Self {
        Self { issuer, ..Self::default() }
    }

    /// The latest cause of a failure that it has heard since the last call.
    pub(crate) fn take_cause(&self) -> Option<String> {
        self.cause.lock().take()
    }

    /// The offset of the message that was last delivered.
    pub fn last_offset(&self) -> i64 {
        self.last_offset.load(Ordering::Relaxed)
    }

    /// Fails if a message could not be delivered.
    pub fn check_deliveries(&self) -> KafkaResult<()> {
        self.undelivered.lock().clone().map_or(Ok(()), Err)
    }
}

impl ClientContext for Listener {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF, SSL};
        let code = error.rdkafka_error_code();
        *self.is_hopeless.lock() |= matches!(code, Some(AllBrokersDown | Authentication | SSL));
        if !matches!(code, Some(AllBrokersDown | PartitionEOF)) {
            *self.cause.lock() = Some(reason.split(" (after ").next().unwrap_or(reason).into());
        }
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let issuer = self.issuer.as_ref().ok_or("an unsecured token is not renewed")?;
        Ok(issuer.token()?)
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(message) => self.last_offset.store(message.offset(), Ordering::Relaxed),
            Err((error, _)) => {
                self.undelivered.lock().get_or_insert(error.clone());
            }
        }
    }
}
