//! A topic, and the settings of the clients that reach it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use viewmill_change::{Code, Error, OptionList, Result};

use crate::Listener;
use crate::authorities::SYSTEM_AUTHORITIES;
use crate::causes::cause;
use crate::native::{Connection, NativeClient, set_token};
use crate::oauth::Issuer;

/// The settings on which each record's counting once depends.
const OURS: [&str; 7] = [
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "isolation.level",
    "transactional.id",
];

/// A topic, and how to reach it.
#[derive(Clone)]
pub struct Topic {
    pub name: String,
    brokers: String,
    /// The user's settings of librdkafka.
    given: BTreeMap<String, String>,
    /// It is kept from every client but the one that commits offsets, which alone needs its ACL.
    pub(crate) group: Option<String>,
    issuer: Option<Arc<Issuer>>,
}

fn check_setting(setting: &str, value: &str) -> Result<()> {
    let refused = |why: &str| Code::BadOption.error(format!("option \"kafka.{setting}\" {why}"));
    // librdkafka takes a topic's settings under this prefix too.
    let bare = setting.strip_prefix("topic.").unwrap_or(setting);
    if OURS.contains(&bare) && value != "read_committed" {
        let hint = match setting {
            "transactional.id" => "a sink takes the option transactional_id",
            _ => "use the option start to say where reading begins",
        };
        Err(refused("is Viewmill's to set").with_hint(hint))
    } else if setting == "plugin.library.paths"
        || setting.contains("kinit")
        || setting.starts_with("ssl.engine")
        || setting == "ssl.providers"
    {
        Err(refused("is not supported, as it would run other code"))
    } else if let Err(error) = ClientConfig::new().set(setting, value).create_native_config() {
        Err(refused(&format!("is refused by librdkafka: {}", cause(&error))))
    } else {
        Ok(())
    }
}

impl Topic {
    /// Takes `brokers`, `topic` and every `"kafka.*"`.
    pub fn new(options: &mut OptionList) -> Result<Self> {
        let (brokers, name) = (options.required("brokers")?, options.required("topic")?);
        Self::check_name("topic", &name)?;
        Self::at(brokers, name, options)
    }

    /// Takes every `"kafka.*"`. The name is not checked, so it may be a pattern to show in messages.
    pub fn at(brokers: String, name: String, options: &mut OptionList) -> Result<Self> {
        let mut given = BTreeMap::from_iter(options.prefixed("kafka."));
        let issuer = Issuer::take(&mut given)?.map(Arc::new);
        for (setting, value) in &given {
            check_setting(setting, value)?;
        }
        let group = given.remove("group.id").filter(|group| !group.is_empty());
        Ok(Self { name, brokers, given, group, issuer })
    }

    /// Fails unless the value of the `option` can be a topic's name.
    pub fn check_name(option: &str, name: &str) -> Result<()> {
        if (1..=230).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        {
            return Ok(());
        }
        let wanted = "one name of up to 230 letters, digits, dots, underscores and hyphens";
        Err(OptionList::invalid(option, name, wanted))
    }

    /// Another topic on the same brokers.
    pub fn beside(&self, name: String) -> Self {
        Self { name, ..self.clone() }
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// The value that the user gave to one of librdkafka's settings.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }

    /// Whether it uses TLS, and has not been told which authorities to trust.
    fn trusts_system(&self) -> bool {
        let protocol = self.setting("security.protocol").unwrap_or_default();
        protocol.to_lowercase().ends_with("ssl")
            && self.setting("ssl.ca.location").or(self.setting("ssl.ca.pem")).is_none()
    }

    /// A client whose settings are the `usual` ones, then the user's, then the `fixed` ones.
    pub fn client<T: FromClientConfigAndContext<Listener> + NativeClient>(
        &self,
        usual: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        // A poll that meets a line of the log returns as if nothing more were waiting.
        config.set_log_level(RDKafkaLogLevel::Emerg).set("log_level", "0");
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "viewmill")
            .set("reconnect.backoff.max.ms", "1000");
        if self.trusts_system() && !SYSTEM_AUTHORITIES.is_empty() {
            config.set("ssl.ca.pem", SYSTEM_AUTHORITIES.as_str());
        }
        let given = self.given.iter().map(|(setting, value)| (setting.as_str(), value.as_str()));
        for (setting, value) in usual.iter().copied().chain(given).chain(fixed.iter().copied()) {
            config.set(setting, value);
        }
        let client: T =
            config.create_with_context(Listener::new(self.issuer.clone())).map_err(|error| {
                Code::BadOption.error(format!("Kafka's client cannot start: {}", cause(&error)))
            })?;
        if let Some(issuer) = &self.issuer {
            let outcome = issuer.token().and_then(|token| set_token(client.native(), token));
            outcome.map_err(|why| self.failure(why))?;
        }
        Ok(client)
    }

    /// A consumer of committed messages, which is in no group and moves no offset by itself.
    pub(crate) fn connect(&self, usual: &[(&str, &str)]) -> Result<Connection> {
        let mut usual = usual.to_vec();
        usual.push(("receive.message.max.bytes", "2000000000"));
        let fixed = [
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
            ("allow.auto.create.topics", "false"),
        ];
        self.client(&usual, &fixed).map(Arc::new)
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Code::Unreachable.error(format!("topic \"{}\" at {}: {cause}", self.name, self.brokers))
    }

    /// `error`, with what the `listener` has heard of its cause.
    pub fn explained(&self, error: &KafkaError, listener: &Listener) -> Error {
        match listener.take_cause() {
            Some(heard) => self.failure(format_args!("{}: {heard}", cause(error))),
            None => self.failure(cause(error)),
        }
    }
}
