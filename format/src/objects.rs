//! Gathers records of JSON or Avro as columns, each taken out of its envelope and joined with its
//! message's key and metadata. CSV and Protobuf messages come through here as JSON, so that all
//! follow the same rules.

use arrow::datatypes::DataType;
use viewmill_change::{Code, Envelope, Error, Result, types};

use crate::cells::Cells;
use crate::checks::{Checks, KeyColumn};
use crate::debezium::{self, Event, FLATTENED_OP_FIELD, Op};
use crate::keys::KeyReader;
use crate::meaning::{Declaration, Meaning};
use crate::members::Members;
use crate::metadata::Received;
use crate::other_fields::OtherFields;
use crate::tape::{Item, Object, Payload};
use crate::unchanged::{Lookup, Role, is_placeholder, lacks_placeholder};
use crate::{BATCH_BYTES, Field, Habits, Metadata, Reading, Records};

struct Wanted {
    name: String,
    /// Its place among the table's columns. The envelope's own field has none.
    column: Option<usize>,
    data_type: DataType,
    metadata: Option<Metadata>,
    is_key: bool,
    /// Debezium sends NULL for an unchanged value of its type.
    lacks_placeholder: bool,
    has_default: bool,
    /// Where it last was in a record.
    guess: usize,
    /// What a value with no schema means, in a record from anywhere and in one from Debezium.
    declared: Meaning,
    declared_by_debezium: Meaning,
    cells: Cells,
}

/// A row to put or to delete, and where its values are.
#[derive(Clone, Copy)]
struct Change<'a> {
    /// A tombstone has none.
    row: Option<Object<'a>>,
    meaning: Option<&'a Meaning>,
    is_delete: bool,
    key: Option<Payload<'a>>,
    event: Option<Event<'a>>,
    received: Option<Received<'a>>,
    /// Debezium wrote the values, though it may have flattened the event.
    is_from_debezium: bool,
}

impl Change<'_> {
    /// Whether it may be an update from PostgreSQL, of a table without `REPLICA IDENTITY FULL`.
    fn may_omit_values(&self) -> bool {
        let Some(event) = self.event else {
            let is_new =
                |row: Object| matches!(row.field(FLATTENED_OP_FIELD).word(), Some("c" | "r"));
            let is_moved = self.received.is_some_and(|it| Role::arrival(it, None).is_some());
            let connector = self.received.and_then(|it| debezium::connector_of(it.message));
            return self.is_from_debezium
                && (is_moved || !self.row.is_some_and(is_new))
                && connector.is_none_or(|name| name == b"postgresql");
        };
        let is_update = event.members.field("op").word() == Some("u")
            || self.received.is_some_and(|received| Role::arrival(received, None).is_some());
        is_update && event.before.is_none() && event.connector() == Some("postgresql")
    }
}

pub(crate) struct Objects {
    /// None for a field that is not decoded.
    wanted: Vec<Option<Wanted>>,
    checks: Checks,
    others: Option<OtherFields>,
    pub habits: Habits,
    debezium: bool,
    upserts: bool,
    is_avro: bool,
    records: Records,
    count: usize,
    bytes: usize,
    spare: String,
}

impl Objects {
    pub fn new(fields: &[Field], reading: &Reading) -> Self {
        let is_counted = |data_type: &DataType| {
            matches!(data_type, DataType::Timestamp(_, None) | DataType::Time64(_))
        };
        let counted = reading.columns.iter().filter(|column| {
            reading.metadata_of(&column.name).is_none()
                && types::contains(&column.data_type, is_counted)
        });
        let has_one_count = counted.count() <= 1;
        let wanted = |field: &Field| {
            let column = reading.columns.iter().position(|column| column.name == field.name);
            let is_op = reading.op_column.as_ref() == Some(&field.name);
            let data_type = match column {
                Some(at) if !is_op => reading.columns[at].data_type.clone(),
                _ => DataType::Utf8,
            };
            let declared = |debezium| {
                let declaration =
                    Declaration::new(&field.name, &reading.text, debezium, has_one_count);
                Meaning::declared(&data_type, declaration)
            };
            Wanted {
                name: field.name.clone(),
                column,
                metadata: reading.metadata_of(&field.name).cloned(),
                is_key: column.is_some_and(|at| reading.key.contains(&at)),
                lacks_placeholder: reading.envelope == Envelope::Upsert
                    && !reading.text.has_full_identity
                    && lacks_placeholder(&data_type),
                has_default: column.is_some_and(|at| reading.defaulted.contains(&at)),
                guess: 0,
                declared: declared(false),
                declared_by_debezium: declared(true),
                cells: Cells::new(data_type.clone(), &reading.text),
                data_type,
            }
        };
        Self {
            wanted: fields.iter().map(|field| (!field.unused).then(|| wanted(field))).collect(),
            checks: Checks::new(reading),
            others: OtherFields::new(fields, reading),
            habits: Habits::default(),
            debezium: reading.debezium,
            is_avro: reading.format == crate::Format::Avro,
            upserts: reading.envelope == Envelope::Upsert,
            records: Records::default(),
            count: 0,
            bytes: 0,
            spare: String::new(),
        }
    }

    pub fn has_room(&self, limit: usize) -> bool {
        self.count < limit && self.bytes < BATCH_BYTES
    }

    /// Keeps the bytes of the record that was last added.
    pub fn keep(&mut self, bytes: &[u8]) {
        self.records.bytes.get_or_insert_default().append_value(bytes);
    }

    pub fn finish(&mut self) -> Result<Records> {
        (self.count, self.bytes) = (0, 0);
        let mut records = std::mem::take(&mut self.records);
        records.new_columns.extend(self.others.iter_mut().flat_map(OtherFields::take_columns));
        for wanted in &mut self.wanted {
            let Some(wanted) = wanted else {
                records.columns.push(None);
                continue;
            };
            let (texts, typed) = wanted.cells.finish(records.places.len())?;
            records.columns.push(texts);
            records.typed.extend(wanted.column.zip(typed));
        }
        Ok(records)
    }

    /// Adds a record of a file.
    pub fn add(&mut self, place: u64, record: Result<Payload>) {
        let first = self.records.signs.len();
        let outcome = record.and_then(|record| self.changes(Some(record), None, None));
        self.close(place, first, outcome);
    }

    /// Adds a message, which is a tombstone if it has no `value`. An error means that the registry
    /// could not be asked.
    pub fn add_message(
        &mut self,
        value: Result<(Option<Payload>, Received)>,
        key: KeyReader,
    ) -> Result<()> {
        let first = self.records.signs.len();
        match value.and_then(|(value, received)| self.changes(value, Some(received), Some(key))) {
            Err(error) if error.is(Code::Unreachable) => return Err(error),
            outcome => self.close(self.count as u64, first, outcome),
        }
        Ok(())
    }

    /// Ends a record whose rows start at `first`. Each record has a row, even if it changes nothing.
    fn close(&mut self, place: u64, first: usize, outcome: Result<()>) {
        if self.records.signs.len() == first {
            self.records.signs.push(0);
        }
        if let Err(error) = outcome {
            self.records.faults.push((first, error));
        }
        self.records.seconds.extend(first + 1..self.records.signs.len());
        self.records.places.resize(self.records.signs.len(), place);
        self.count += 1;
    }

    fn changes(
        &mut self,
        value: Option<Payload>,
        received: Option<Received>,
        key: Option<KeyReader>,
    ) -> Result<()> {
        let Some(mut change) = self.opened(value, received)? else { return Ok(()) };
        let columns = &self.checks.key;
        let lacks_key = columns.iter().any(|column| column.of(change.row).is_null());
        if let Some(key) = key.filter(|_| lacks_key || self.checks.checks_key) {
            let known = columns.first().and_then(|column| column.of(change.row).integer());
            change.key = key.read(known, &mut self.habits)?.filter(|key| !key.item.is_null());
        }
        if let Some(key) = change.key {
            if self.checks.checks_key {
                self.checks.message_key(key.item, change.row)?;
            } else if key.item.object().is_none() && columns.len() > 1 {
                change.key = None;
            }
        }
        // A sink's key may be a group's, which can be NULL.
        let is_named = |key: Payload| {
            columns.iter().all(|column| KeyColumn::in_key(&column.name, key.item).is_some())
        };
        let may_be_null = lacks_key
            && (change.key.is_some_and(is_named) || change.event.is_some_and(Event::is_ours));
        if self.debezium && change.event.is_none() && !may_be_null {
            // The delete before this tombstone has named the row.
            return Ok(());
        }
        let before = change.event.and_then(|event| event.before).filter(|_| !change.is_delete);
        let is_rekeyed = before.is_some_and(|before| self.has_other_key(before, change.row));
        if is_rekeyed {
            self.row(Change { row: before, is_delete: true, key: None, ..change }, false)?;
        }
        if may_be_null {
            self.records.null_keys.push(self.records.signs.len());
        }
        self.row(change, is_rekeyed)
    }

    /// Takes a record out of its envelope. None if it changes no row by its key.
    fn opened<'a>(
        &mut self,
        value: Option<Payload<'a>>,
        received: Option<Received<'a>>,
    ) -> Result<Option<Change<'a>>> {
        let row = match value.map(|value| value.item) {
            Some(Item::Object(row)) => Some(row),
            None | Some(Item::Null) if self.upserts => None,
            None => {
                return Err(Code::BadData
                    .error("the message is a tombstone")
                    .with_hint("to delete by key, declare a PRIMARY KEY"));
            }
            Some(other) => return Err(no_object(other)),
        };
        let mut change = Change {
            row,
            meaning: value.and_then(|value| value.meaning),
            is_delete: row.is_none(),
            key: None,
            event: None,
            received,
            is_from_debezium: self.debezium
                || received.is_some_and(|received| debezium::has_written(received.message)),
        };
        let Some(row) = row else { return Ok(Some(change)) };
        if !self.debezium {
            self.checks.op_column(row, &mut self.habits)?;
            if let Some(deletes) = self.checks.flattened(row)? {
                change.is_delete = deletes;
                change.is_from_debezium = received.is_some();
            }
            return Ok(Some(change));
        }
        let event = Event::new(row)?;
        if event.op != Op::Message
            && !self.habits.has_several_tables
            && let Some(table) = event.table()
        {
            self.habits.note_table(table);
        }
        match event.op {
            Op::Message => return Ok(None),
            Op::Truncate if received.is_some_and(|received| !received.is_ordered) => {
                return Err(debezium::unordered_truncation());
            }
            Op::Truncate if self.habits.has_several_tables => {
                return Err(debezium::partial_truncation());
            }
            Op::Truncate => {
                self.records.truncations.push(self.records.signs.len());
                return Ok(None);
            }
            Op::Put | Op::Read | Op::Delete => {}
        }
        if let Some(snapshot) = event.snapshot() {
            if received.is_none() && self.habits.is_superseded_by(snapshot.id)? {
                self.records.truncations.push(self.records.signs.len());
            }
            if self.records.snapshots.last().is_none_or(|(_, last)| *last != snapshot) {
                self.records.snapshots.push((self.count, snapshot));
            }
        }
        change.is_delete = event.op == Op::Delete;
        change.row = if change.is_delete { event.before } else { event.after };
        let image = if change.is_delete { "before" } else { "after" };
        change.meaning = change.meaning.map(|meaning| meaning.field(image));
        change.event = Some(event);
        Ok(Some(change))
    }

    /// Whether an update's `before` has a whole key, and it is not that of `after`.
    fn has_other_key(&self, before: Object, after: Option<Object>) -> bool {
        let differs = |column: &KeyColumn| match (column.of(Some(before)), column.of(after)) {
            (_, Item::Null) => false,
            (Item::Json(old), Item::Json(new)) => old != new,
            (Item::Integer(old), Item::Integer(new)) => old != new,
            (old, new) => old.text() != new.text(),
        };
        self.checks.key.iter().any(differs)
            && self.checks.key.iter().all(|column| !column.of(Some(before)).is_null())
    }

    /// Adds a row even if it fails. With `is_rekeyed`, the row before it deletes its old key.
    fn row(&mut self, change: Change, is_rekeyed: bool) -> Result<()> {
        let row = self.records.signs.len();
        self.records.signs.push(if change.is_delete { -1 } else { 1 });
        let has_placeholders = self.debezium || self.upserts && change.received.is_some();
        let mut unchanged = Vec::new();
        let mut nulled = Vec::new();
        let mut outcome = Ok(());
        let mut found_fields = 0;
        let mut has_any = false;
        let mut lacks_any = false;
        for wanted in self.wanted.iter_mut().flatten() {
            if change.is_delete && !wanted.is_key {
                continue;
            }
            let mut meaning = &Meaning::Plain;
            let item =
                if let Some((metadata, received)) = wanted.metadata.as_ref().zip(change.received) {
                    let event = change.event.map(|event| event.members);
                    metadata.item(&wanted.data_type, received, event, &mut self.spare)
                } else {
                    let found = match change.row {
                        Some(row) => row.find(&wanted.name, &mut wanted.guess)?,
                        None => None,
                    };
                    found_fields += usize::from(found.is_some());
                    if wanted.has_default && found.is_none() {
                        self.records.absent.extend(wanted.column.map(|column| (column, row)));
                    }
                    has_any |= found.is_some() && wanted.column.is_some();
                    lacks_any |= found.is_none() && wanted.column.is_some();
                    let (item, described) = located(found, &wanted.name, wanted.is_key, &change);
                    if has_placeholders && !wanted.is_key && is_placeholder(item) {
                        unchanged.extend(wanted.column);
                        continue;
                    } else if wanted.lacks_placeholder && found.is_some_and(Item::is_null) {
                        nulled.extend(wanted.column);
                    }
                    wanted.cells.has_json_texts =
                        self.is_avro || change.is_from_debezium || described.is_some();
                    meaning = match described {
                        Some(described) => described,
                        None if change.is_from_debezium => &wanted.declared_by_debezium,
                        None => &wanted.declared,
                    };
                    item
                };
            match wanted.cells.set(row, item, meaning) {
                Ok(bytes) => self.bytes += bytes,
                Err(error) if outcome.is_ok() => {
                    outcome = Err(error.at(format_args!("column \"{}\"", wanted.name)));
                }
                Err(_) => {}
            }
        }
        nulled.retain(|_| change.may_omit_values());
        let lacks_values = !unchanged.is_empty() || !nulled.is_empty();
        if has_placeholders && let Some(role) = self.role(&change, lacks_values, is_rekeyed) {
            self.records.lookups.push(Lookup { row, columns: unchanged, nulled, role });
        }
        if let Some(members) = change.row.filter(|_| !change.is_delete) {
            if lacks_any || !has_any {
                self.checks.not_an_event(members)?;
            }
            let others = self.others.as_mut().filter(|_| change.received.is_none());
            if let Some(others) = others.filter(|_| members.width() > found_fields) {
                others.look(members, change.meaning)?;
            }
            if !has_any {
                self.checks.fits_a_column(members)?;
            }
        }
        outcome
    }

    /// Why the row that has the change's key must be looked up, if it must.
    fn role(&self, change: &Change, lacks_values: bool, is_rekeyed: bool) -> Option<Role> {
        let lsn = || debezium::lsn(change.event, change.row);
        if lacks_values {
            let arrival = change.received.and_then(|received| Role::arrival(received, lsn()));
            return Some(if is_rekeyed { Role::Rekeyed } else { arrival.unwrap_or(Role::Update) });
        }
        if !change.is_delete {
            return None;
        }
        if let Some((event, before)) = change.event.zip(change.row)
            && event.op == Op::Delete
            && self.checks.may_be_by_other_index(before)
            && event.connector() == Some("postgresql")
        {
            return Some(Role::Doubtful);
        }
        Role::departure(change.received?, lsn)
    }
}

/// A column's value, from the row or else from the message's key, with the meaning that a schema gives it.
fn located<'a>(
    found: Option<Item<'a>>,
    name: &str,
    is_key: bool,
    change: &Change<'a>,
) -> (Item<'a>, Option<&'a Meaning>) {
    let item = found.unwrap_or(Item::Null);
    match change.key.filter(|_| is_key && item.is_null()) {
        Some(Payload { item: Item::Object(key), meaning }) => {
            (key.field(name), meaning.map(|meaning| meaning.field(name)))
        }
        Some(bare) => (bare.item, bare.meaning),
        None => (item, change.meaning.map(|meaning| meaning.field(name))),
    }
}

fn no_object(item: Item) -> Error {
    let json = match item {
        Item::Json(json) => json,
        Item::Null => return Code::BadData.error("the value is empty or null, and not a record"),
        _ => return Code::BadData.error("the value is not a record"),
    };
    Members::parse(json.as_bytes())
        .err()
        .unwrap_or_else(|| Code::BadData.error("the value is not a record"))
}
