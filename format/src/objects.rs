//! Gathers JSON objects as columns of text, each taken out of Kafka Connect's wrapper and Debezium's
//! envelope. Avro and CSV messages come through here as JSON too, so that all follow the same rules.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use serde_json::value::RawValue;
use viewmill_change::{Code, Envelope, Error, Result};

use crate::debezium::{self, Event};
use crate::meaning::Meaning;
use crate::members::{Members, cell, invalid};
use crate::{BATCH_BYTES, Field, Reading, Records};

const MAX_CACHED_SCHEMAS: usize = 64;

/// JSON, and whether its values have their plain spellings whatever the envelope.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a> {
    pub bytes: &'a [u8],
    pub is_plain: bool,
}

/// An object, with what its values stand for. With None, the columns' types say.
struct Object<'a> {
    members: Members<'a>,
    meaning: Option<Arc<Meaning>>,
}

struct Wanted {
    name: String,
    /// Where it last was in an object.
    guess: usize,
    declared: Meaning,
    is_key: bool,
    cells: StringBuilder,
}

pub(crate) struct Objects {
    /// None for a field that is not decoded.
    wanted: Vec<Option<Wanted>>,
    key: Vec<String>,
    debezium: bool,
    upserts: bool,
    unwraps: bool,
    null_text: Option<String>,
    schemas: HashMap<String, Arc<Meaning>>,
    plain: Arc<Meaning>,
    /// Why a truncation cannot be applied.
    pub no_truncation: Option<Error>,
    records: Records,
    count: usize,
    bytes: usize,
}

impl Objects {
    pub fn new(fields: &[Field], reading: &Reading) -> Self {
        let key = Vec::from_iter(reading.key.iter().map(|&at| reading.columns[at].name.clone()));
        let wanted = |field: &Field| {
            let column = reading.columns.iter().find(|column| column.name == field.name);
            let declared = column.map_or(Meaning::Plain, |column| {
                Meaning::declared(&column.data_type, reading.text.decimal_mode, reading.debezium)
            });
            (!field.unused).then(|| Wanted {
                name: field.name.clone(),
                guess: 0,
                declared,
                is_key: key.contains(&field.name),
                cells: StringBuilder::new(),
            })
        };
        Self {
            wanted: fields.iter().map(wanted).collect(),
            key,
            debezium: reading.debezium,
            upserts: reading.envelope == Envelope::Upsert,
            unwraps: reading.debezium
                || fields.iter().all(|field| !["schema", "payload"].contains(&&*field.name)),
            null_text: reading.text.null_text.clone(),
            schemas: HashMap::new(),
            plain: Arc::new(Meaning::Plain),
            no_truncation: None,
            records: Records::default(),
            count: 0,
            bytes: 0,
        }
    }

    pub fn has_room(&self, limit: usize) -> bool {
        self.count < limit && self.bytes < BATCH_BYTES
    }

    /// Keeps the bytes of the record that was last added.
    pub fn keep(&mut self, bytes: &[u8]) {
        self.records.bytes.get_or_insert_default().append_value(bytes);
    }

    pub fn finish(&mut self) -> Records {
        (self.count, self.bytes) = (0, 0);
        let columns = self
            .wanted
            .iter_mut()
            .map(|wanted| Some(Arc::new(wanted.as_mut()?.cells.finish()) as ArrayRef));
        Records { columns: columns.collect(), ..std::mem::take(&mut self.records) }
    }

    /// Adds a record. A message with no `value` is a tombstone.
    pub fn add(&mut self, place: u64, value: Result<Option<Json>>, key: Option<Result<Json>>) {
        let first = self.records.places.len();
        let outcome = value.and_then(|value| self.rows(value, key));
        if self.records.signs.len() == first {
            self.wanted.iter_mut().flatten().for_each(|wanted| wanted.cells.append_null());
            self.records.signs.push(0);
        }
        self.records.faults.extend(outcome.err().map(|error| (first, error)));
        self.records.seconds.extend(first + 1..self.records.signs.len());
        self.records.places.resize(self.records.signs.len(), place);
        self.count += 1;
    }

    fn meaning(&mut self, schema: &RawValue) -> Result<Option<Arc<Meaning>>> {
        if schema.get() == "null" {
            return Ok(None);
        } else if !self.schemas.contains_key(schema.get()) {
            if self.schemas.len() == MAX_CACHED_SCHEMAS {
                self.schemas.clear();
            }
            let (meaning, _) =
                Meaning::described(&serde_json::from_str(schema.get()).map_err(invalid)?);
            self.schemas.insert(schema.get().into(), Arc::new(meaning));
        }
        Ok(Some(self.schemas[schema.get()].clone()))
    }

    /// None if it is null.
    fn object<'a>(&mut self, json: Json<'a>) -> Result<Option<Object<'a>>> {
        if self.upserts && matches!(json.bytes.trim_ascii(), b"null" | b"") {
            return Ok(None);
        }
        let members = Members::parse(json.bytes)?;
        Ok(match members.wrapped().filter(|_| self.unwraps) {
            Some((_, payload)) if payload.get() == "null" => None,
            Some((schema, payload)) => Some(Object {
                members: serde_json::from_str(payload.get()).map_err(invalid)?,
                meaning: self.meaning(schema)?,
            }),
            None => Some(Object { members, meaning: json.is_plain.then(|| self.plain.clone()) }),
        })
    }

    /// A message's key as an object. With one key column it may be just the value, as JSON or as bare text.
    fn key<'a>(
        &mut self,
        json: Json<'a>,
        spare: &'a mut Option<Box<RawValue>>,
    ) -> Result<Object<'a>> {
        let (mut members, mut meaning) =
            (Members::parse(json.bytes), json.is_plain.then(|| self.plain.clone()));
        let mut value = None;
        if let Some((schema, payload)) = members.as_ref().ok().and_then(Members::wrapped) {
            (members, meaning, value) =
                (Members::parse(payload.get().as_bytes()), self.meaning(schema)?, Some(payload));
        }
        match (members, &self.key[..]) {
            (Ok(members), _) => Ok(Object { members, meaning }),
            (Err(_), [name]) => {
                let text = str::from_utf8(json.bytes).map_err(|_| {
                    Code::BadText.error("the message's key is neither JSON nor text")
                })?;
                let bare = serde_json::value::to_raw_value(text).map_err(invalid)?;
                let value = value.or(serde_json::from_str(text).ok()).unwrap_or(spare.insert(bare));
                let meaning = meaning.map(|meaning| {
                    Arc::new(Meaning::Struct(vec![(name.clone(), (*meaning).clone())]))
                });
                Ok(Object { members: Members(vec![(name.clone().into(), value)]), meaning })
            }
            (Err(error), _) => Err(error.at("the message's key")),
        }
    }

    fn rows(&mut self, value: Option<Json>, key: Option<Result<Json>>) -> Result<()> {
        let object = value.map(|value| self.object(value)).transpose()?.flatten();
        let (none, mut spare) = (Members(Vec::new()), None);
        let meaning = object.as_ref().and_then(|object| object.meaning.as_deref());
        let event = object
            .as_ref()
            .filter(|_| self.debezium)
            .map(|object| Event::new(&object.members))
            .transpose()?;
        let (row, meaning, sign) = match (&event, &object) {
            (Some(Event::Nothing), _) => return Ok(()),
            (Some(Event::Truncate), _) => {
                self.no_truncation.clone().map_or(Ok(()), Err)?;
                self.records.truncations.push(self.records.signs.len());
                return Ok(());
            }
            (Some(Event::Delete { before }), _) => {
                (before, meaning.map(|meaning| meaning.field("before")), -1)
            }
            (Some(Event::Put { after, .. }), _) => {
                (after, meaning.map(|meaning| meaning.field("after")), 1)
            }
            (None, Some(object)) => (&object.members, meaning, 1),
            (None, None) if self.upserts => (&none, None, -1),
            (None, None) => {
                return Err(Code::BadData
                    .error("the message is a tombstone")
                    .with_hint("to delete by key, declare a PRIMARY KEY"));
            }
        };
        let lacks_key = self.key.iter().any(|name| row.given(name).is_none());
        let key = key.filter(|_| lacks_key).map(|key| self.key(key?, &mut spare)).transpose()?;
        let in_key = |name: &String| key.as_ref().and_then(|key| key.members.get(name, &mut 0));
        // A sink's key may be a group's, which can be NULL.
        let may_be_null = lacks_key
            && (self.key.iter().all(|name| in_key(name).is_some())
                || self.debezium
                    && object.as_ref().is_some_and(|object| debezium::is_ours(&object.members)));
        if self.debezium && object.is_none() && !may_be_null {
            // The delete before this tombstone has named the row.
            return Ok(());
        }
        if let Some(Event::Put { before, .. }) = &event
            && self.key.iter().all(|name| before.given(name).is_some())
            && self
                .key
                .iter()
                .any(|name| row.given(name).is_some_and(|new| Some(new) != before.given(name)))
        {
            self.row(before, meaning, None, -1, false)?;
        }
        self.records.null_keys.extend(may_be_null.then_some(self.records.signs.len()));
        self.row(
            row,
            meaning,
            key.as_ref(),
            sign,
            matches!(event, Some(Event::Put { is_update: true, .. })),
        )
    }

    /// Adds a row even if it fails.
    fn row(
        &mut self,
        members: &Members,
        meaning: Option<&Meaning>,
        key: Option<&Object>,
        sign: i64,
        is_update: bool,
    ) -> Result<()> {
        let (row, mut outcome) = (self.records.signs.len(), Ok(()));
        self.records.signs.push(sign);
        for (column, wanted) in self.wanted.iter_mut().enumerate() {
            let Some(Wanted { name, guess, declared, is_key, cells }) = wanted else { continue };
            let (mut value, mut meaning) =
                (members.get(name, guess).filter(|_| sign > 0 || *is_key), meaning);
            if let Some(key) =
                key.filter(|_| *is_key && value.is_none_or(|value| value.get() == "null"))
            {
                (value, meaning) = (key.members.get(name, &mut 0), key.meaning.as_deref());
            }
            if self.debezium && value.is_some_and(|value| debezium::is_unchanged(value.get())) {
                self.records.unchanged.push((row, column, is_update));
                value = None;
            }
            let text = value.map_or(Ok(None), |value| {
                text(value, meaning.map_or(&*declared, |meaning| meaning.field(name)))
            });
            let text = text.unwrap_or_else(|error| {
                outcome = outcome.clone().and(Err(error.at(format_args!("column \"{name}\""))));
                None
            });
            self.bytes += text.as_ref().map_or(0, |text| text.len());
            cells.append_option(text.filter(|text| self.null_text.as_deref() != Some(text)));
        }
        outcome
    }
}

fn text<'a>(value: &'a RawValue, meaning: &Meaning) -> Result<Option<Cow<'a, str>>> {
    match meaning.respelt(value)? {
        None => cell(value).map_err(invalid),
        Some(json) if json.starts_with('"') => serde_json::from_str(&json).map_err(invalid),
        Some(json) => Ok(Some(json.into())),
    }
}
