//! A Confluent schema registry. A message that is *framed* starts with a zero and the id of its
//! writer's schema, which is fetched once.
//!
//! Errors tell a caller what to do. `Unreachable` may pass by itself. `WrongState` means that the
//! source is set up for another registry or format than the messages were written with.

mod client;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use viewmill_change::{Code, Column, Error, OptionList, Result, text};

use self::client::Client;
use crate::protobuf::ProtoFile;
use crate::{Format, avro};

const MAX_CACHED_SCHEMAS: usize = 4096;
const MAX_REFERENCES: usize = 256;
/// How long an id is taken to be unusable: long enough that a batch of messages asks for it once,
/// and short enough that a source which is resumed asks again.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(1);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Registry {
    client: Client,
    format: Format,
    /// The Protobuf message that gives a table its columns, if the options name one.
    message: Option<String>,
    avro: Cache<Arc<avro::Schema>>,
    json: Cache<()>,
    protobuf: Cache<ProtoFile>,
}

/// What each id stands for, or else why it cannot be used and since when.
struct Cache<T>(HashMap<u32, Result<T, (Error, Instant)>>);

impl<T: Clone> Cache<T> {
    fn get(&mut self, id: u32, fetch: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.0.get(&id) {
            Some(Ok(schema)) => return Ok(schema.clone()),
            Some(Err((error, since))) if since.elapsed() < REFUSAL_LIFETIME => {
                return Err(error.clone());
            }
            _ => {}
        }
        let fetched = fetch();
        if !fetched.as_ref().is_err_and(|error| error.is(Code::Unreachable)) {
            if self.0.len() == MAX_CACHED_SCHEMAS {
                self.0.clear();
            }
            self.0.insert(id, fetched.clone().map_err(|error| (error, Instant::now())));
        }
        fetched
    }
}

impl Registry {
    /// Avro needs one, and JSON and Protobuf may have one.
    pub fn for_format(format: Format, options: &mut OptionList) -> Result<Option<Self>> {
        match format {
            Format::Avro => {}
            _ if options.get("schema_registry").is_none() => return Ok(None),
            Format::Json | Format::Protobuf => {}
            _ => {
                return Err(Code::BadOption.error(
                    "option \"schema_registry\" needs format = 'avro', 'protobuf' or 'json'",
                ));
            }
        }
        Ok(Some(Self {
            client: Client::new(options)?,
            format,
            message: options.get("message").map(String::from),
            avro: Cache(HashMap::new()),
            json: Cache(HashMap::new()),
            protobuf: Cache(HashMap::new()),
        }))
    }

    pub(crate) fn avro(&mut self, id: u32) -> Result<Arc<avro::Schema>> {
        let client = &self.client;
        self.avro.get(id, || Registered::with_id(client, id)?.avro().map(Arc::new))
    }

    /// Checks that the id is that of a JSON Schema.
    pub(crate) fn check_json(&mut self, id: u32) -> Result<()> {
        let client = &self.client;
        self.json.get(id, || Registered::with_id(client, id)?.check_format(Format::Json))
    }

    pub(crate) fn protobuf(&mut self, id: u32) -> Result<ProtoFile> {
        let client = &self.client;
        self.protobuf.get(id, || Registered::with_id(client, id)?.protobuf())
    }

    /// The subject's latest schema, if it has one and that is Avro's.
    pub(crate) fn latest_avro(&self, subject: &str) -> Result<Option<avro::Schema>> {
        match Registered::latest(&self.client, subject)? {
            Some(latest) if latest.has_format(Format::Avro) => latest.avro().map(Some),
            _ => Ok(None),
        }
    }

    /// The subject's Protobuf schemas that can be read, from the latest back.
    pub(crate) fn protobuf_versions(&self, subject: &str) -> Result<Vec<ProtoFile>> {
        let numbers = self.client.call(&versions(subject), None)?.unwrap_or_default();
        let mut files = Vec::new();
        for number in numbers.as_array().into_iter().flatten().rev().filter_map(Value::as_u64) {
            let path = format!("{}/{number}", versions(subject));
            let Some(answer) = self.client.call(&path, None)? else { continue };
            match (Registered { client: &self.client, title: path, answer }).protobuf() {
                Err(error) if error.is(Code::Unreachable) => return Err(error),
                outcome => files.extend(outcome.ok()),
            }
        }
        Ok(files)
    }

    /// The columns of a subject's latest schema.
    pub fn columns(&self, subject: &str) -> Result<Vec<Column>> {
        let Some(latest) = Registered::latest(&self.client, subject)? else {
            let cause = format!("it has no subject \"{subject}\" to take the columns from");
            return Err(self.client.failure(Code::BadData, cause).with_hint("declare them"));
        };
        match self.format {
            Format::Avro => latest.avro()?.columns(),
            Format::Protobuf => latest.protobuf()?.columns(self.message.as_deref()),
            other => {
                latest.check_format(other)?;
                let error = Code::Unsupported.error(
                    "columns are not inferred from a JSON Schema, which does not say how exact a \
                     number is",
                );
                Err(error.with_hint("declare them"))
            }
        }
    }

    /// Gives a subject an Avro schema, and returns its id.
    pub(crate) fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let answer = self.client.call(&versions(subject), Some(&json!({"schema": schema})))?;
        let id = answer.and_then(|answer| u32::try_from(answer["id"].as_u64()?).ok());
        id.ok_or_else(|| {
            self.client.failure(Code::Unreachable, format!("it gave subject \"{subject}\" no id"))
        })
    }
}

fn versions(subject: &str) -> String {
    format!("subjects/{}/versions", utf8_percent_encode(subject, ESCAPED))
}

/// One schema as the registry gave it.
struct Registered<'a> {
    client: &'a Client,
    /// What a message calls it.
    title: String,
    answer: Value,
}

impl<'a> Registered<'a> {
    fn with_id(client: &'a Client, id: u32) -> Result<Self> {
        let Some(answer) = client.call(&format!("schemas/ids/{id}"), None)? else {
            let error = client.failure(Code::WrongState, format!("it has no schema with id {id}"));
            return Err(error.with_hint(
                "name the registry that the producer uses, with ALTER TABLE ... SET OPTIONS \
                 (schema_registry = 'URL'), and then run ALTER TABLE ... RESUME",
            ));
        };
        Ok(Self { client, title: format!("schema {id}"), answer })
    }

    fn latest(client: &'a Client, subject: &str) -> Result<Option<Self>> {
        let answer = client.call(&format!("{}/latest", versions(subject)), None)?;
        let title = format!("the latest schema of subject \"{subject}\"");
        Ok(answer.map(|answer| Self { client, title, answer }))
    }

    /// `AVRO`, `PROTOBUF` or `JSON`.
    fn schema_type(&self) -> &str {
        self.answer["schemaType"].as_str().unwrap_or("AVRO")
    }

    fn has_format(&self, format: Format) -> bool {
        self.schema_type().eq_ignore_ascii_case(format.name())
    }

    fn check_format(&self, format: Format) -> Result<()> {
        if self.has_format(format) {
            return Ok(());
        }
        let found = text::shortened(self.schema_type().into());
        let wanted = format.name().to_uppercase();
        let cause = format!("{} is of type {found}, not {wanted}", self.title);
        Err(self.client.failure(Code::WrongState, cause).with_hint(format!(
            "create the table with format = '{}', or name the registry that the producer uses",
            found.to_lowercase()
        )))
    }

    fn unreadable(&self, cause: &str) -> Error {
        self.client.failure(Code::WrongState, format!("{} cannot be read: {cause}", self.title))
    }

    fn text(&self) -> &str {
        self.answer["schema"].as_str().unwrap_or_default()
    }

    /// The name and text of each schema that it depends on, each after those that it refers to.
    fn references(&self) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        self.gather(&self.answer, &mut Vec::new(), &mut found)?;
        Ok(found)
    }

    fn gather(
        &self,
        answer: &Value,
        seen: &mut Vec<Value>,
        found: &mut Vec<(String, String)>,
    ) -> Result<()> {
        for reference in answer["references"].as_array().into_iter().flatten() {
            if seen.contains(reference) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                return Err(self.unreadable(&format!("it has over {MAX_REFERENCES} references")));
            }
            seen.push(reference.clone());
            let subject = reference["subject"].as_str().unwrap_or_default();
            let version = reference["version"].as_i64().unwrap_or(-1);
            let path = format!("{}/{version}", versions(subject));
            let Some(referred) = self.client.call(&path, None)? else {
                return Err(self.unreadable(&format!(
                    "it refers to version {version} of subject \"{subject}\", which is not there"
                )));
            };
            self.gather(&referred, seen, found)?;
            let name = reference["name"].as_str().unwrap_or_default();
            found.push((name.into(), referred["schema"].as_str().unwrap_or_default().into()));
        }
        Ok(())
    }

    fn avro(&self) -> Result<avro::Schema> {
        self.check_format(Format::Avro)?;
        let references = self.references()?;
        let mut schema = avro::Schema::default();
        for text in references.iter().map(|(_, text)| text.as_str()).chain([self.text()]) {
            schema.add(text.as_bytes()).map_err(|error| self.unreadable(error.message()))?;
        }
        Ok(schema)
    }

    fn protobuf(&self) -> Result<ProtoFile> {
        self.check_format(Format::Protobuf)?;
        ProtoFile::registered(self.text(), self.references()?)
            .map_err(|error| self.unreadable(error.message()))
    }
}
