//! A sink's records as the keys and values of messages.

use arrow::datatypes::SchemaRef;
use viewmill_change::{Code, OptionList, Result, lasting_hashes};
use viewmill_format::{Format, MessageEncoder, Registry, Spelling};

use crate::envelope::{Envelope, Wrapped, Wrapper};

pub(super) struct Messages {
    registry: Option<Registry>,
    keys: Option<(SchemaRef, MessageEncoder)>,
    values: MessageEncoder,
}

/// The messages of some records, by row.
pub(super) struct Encoded {
    pub keys: Option<Vec<Vec<u8>>>,
    pub values: Vec<Vec<u8>>,
    /// The hashes that choose the partitions, where no key does and the choice matters.
    pub hashes: Option<Vec<u64>>,
}

impl Messages {
    /// Takes `format`, `json_schema`, `key_format`, `timestamp_unit` and the registry's options.
    pub fn new(options: &mut OptionList, topic: &str, wrapper: &Wrapper) -> Result<Self> {
        let formats = [("json", Spelling::Json), ("avro", Spelling::Avro)];
        let format = options.choice("format", &formats)?.unwrap_or(Spelling::Json);
        let is_avro = matches!(format, Spelling::Avro);
        let spelling = match options.flag("json_schema")? {
            Some(true) if is_avro => {
                return Err(Code::BadOption.error("option \"json_schema\" needs format = 'json'"));
            }
            Some(true) => Spelling::ConnectJson,
            _ => format,
        };
        let registry = if is_avro {
            Registry::for_format(Format::Avro, options)?
        } else if options.get("schema_registry").is_some() {
            return Err(Code::BadOption
                .error("option \"schema_registry\" needs format = 'avro' in a sink")
                .with_hint("json_schema = true puts Kafka Connect's schema in each JSON message"));
        } else {
            None
        };
        let key_format = options.choice("key_format", &[("raw", Spelling::Raw)])?;
        if key_format.is_some() && wrapper.key.as_ref().is_none_or(|key| key.len() != 1) {
            return Err(Code::BadOption
                .error("key_format = 'raw' needs a key of one column")
                .with_hint("name that column in the option key"));
        }
        let unit = options.text("timestamp_unit");
        let mut keys = None;
        if let Some(key) = &wrapper.key {
            let schema: SchemaRef = wrapper.rows.project(key)?.into();
            let encoder =
                MessageEncoder::new(key_format.unwrap_or(spelling), topic, "key", &schema)?;
            keys = Some((schema, encoder.with_timestamp_unit(unit.as_deref())?));
        }
        let values = MessageEncoder::new(spelling, topic, "value", &wrapper.schema)?
            .with_timestamp_unit(unit.as_deref())?;
        Ok(Self { registry, keys, values })
    }

    pub fn encode(&mut self, wrapper: &Wrapper, wrapped: &Wrapped) -> Result<Encoded> {
        let Wrapped { records, changes } = wrapped;
        let registry = self.registry.as_ref();
        let mut keys = None;
        let mut hashes = None;
        if let Some((schema, encoder)) = &mut self.keys {
            let rows = changes.with_columns(wrapper.keys(changes)).rows(schema)?;
            keys = Some(encoder.encode(&rows, registry)?);
        } else if wrapper.envelope == Envelope::Diff {
            // A row's retraction must follow it in one partition.
            hashes = Some(lasting_hashes(changes.columns(), changes.len())?);
        }
        Ok(Encoded { keys, values: self.values.encode(records, registry)?, hashes })
    }
}
