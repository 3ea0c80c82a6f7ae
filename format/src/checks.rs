//! Notices a record that can be read but shows that its table is declared wrongly, which would
//! otherwise give rows of NULLs or stale rows. Each error is `Code::WrongState`, so that it stops
//! the source whatever `on_error` says.

use std::cell::Cell;

use arrow::datatypes::DataType;
use viewmill_change::{Code, Column, Envelope, Result, nearest, text};

use crate::debezium::{DELETED_FIELD, FLATTENED_OP_FIELD};
use crate::header::{other_envelope, unread_diffs};
use crate::tape::{Item, Object};
use crate::{DIFF_FIELD, Habits, Matching, Metadata, Reading, ops};

pub(crate) struct KeyColumn {
    pub name: String,
    /// Where it last was in a row.
    guess: Cell<usize>,
    /// Its values are spelt alike in a message's key and in its value.
    is_comparable: bool,
}

impl KeyColumn {
    pub fn of<'a>(&self, row: Option<Object<'a>>) -> Item<'a> {
        let mut guess = self.guess.get();
        let item = row.and_then(|row| row.get(&self.name, &mut guess));
        self.guess.set(guess);
        item.unwrap_or(Item::Null)
    }

    /// Its value in a message's key, which may be that value alone.
    pub fn in_key<'a>(name: &str, key: Item<'a>) -> Option<Item<'a>> {
        match key {
            Item::Object(key) => key.get(name, &mut 0),
            _ => Some(key),
        }
    }
}

pub(crate) struct Checks {
    /// The columns of the primary key that are not metadata.
    pub key: Vec<KeyColumn>,
    /// Every message's key must be the primary key.
    pub checks_key: bool,
    /// The columns that are looked for in a record, used or not.
    names: Vec<String>,
    op_column: Option<String>,
    envelope: Envelope,
    debezium: bool,
    /// The columns come from a schema, so the user has not asked for any as data.
    inferred: bool,
    /// A column holds the whole record, so no other needs to find anything in it.
    takes_whole: bool,
}

impl Checks {
    pub fn new(reading: &Reading) -> Self {
        let is_in_record = |at: &usize| reading.metadata.iter().all(|(other, _)| other != at);
        let key_column = |at: usize| {
            let column = &reading.columns[at];
            KeyColumn {
                name: column.name.clone(),
                guess: Cell::new(0),
                is_comparable: column.data_type.is_integer() || column.data_type == DataType::Utf8,
            }
        };
        let key = Vec::from_iter(reading.key.iter().copied().filter(is_in_record).map(key_column));
        let in_record = (0..reading.columns.len()).filter(is_in_record);
        Self {
            checks_key: reading.envelope == Envelope::Upsert && key.len() == reading.key.len(),
            key,
            names: in_record.map(|at| reading.columns[at].name.clone()).collect(),
            op_column: reading.op_column.clone(),
            envelope: reading.envelope,
            debezium: reading.debezium,
            inferred: reading.matching == Matching::Inferred,
            takes_whole: reading.metadata.iter().any(|(_, kind)| *kind == Metadata::Value),
        }
    }

    fn declares(&self, name: &str) -> bool {
        self.names.iter().any(|other| other == name)
    }

    /// Checks that a message's `key` is the primary key, and is that of its `row`.
    pub fn message_key(&self, key: Item, row: Option<Object>) -> Result<()> {
        let width = key.object().map_or(1, Object::width);
        let agrees = |column: &KeyColumn| match KeyColumn::in_key(&column.name, key) {
            None => false,
            // Debezium makes the key from the row.
            Some(_) if self.debezium && key.object().is_some() => true,
            Some(value) => !column.is_comparable || may_be_equal(value, column.of(row)),
        };
        if width == self.key.len() && self.key.iter().all(agrees) {
            return Ok(());
        }
        let spelt = |item: Item| item.text().ok().flatten().unwrap_or("NULL".into()).into_owned();
        let given = match key {
            Item::Object(key) => {
                listed(key.members().map(|(name, value)| format!("{name} = {}", spelt(value))))
            }
            _ => text::shortened(spelt(key)),
        };
        let declared = listed(self.key.iter().map(|column| match column.of(row) {
            Item::Null => column.name.clone(),
            value => format!("{} = {}", column.name, spelt(value)),
        }));
        let message =
            format!("the message's key ({given}) is not the table's primary key ({declared})");
        Err(Code::WrongState.error(message).with_hint(
            "declare the message's key as the PRIMARY KEY; or, if each row keeps its primary key \
             and its partition, set key_format = 'none', then ALTER TABLE ... RESUME",
        ))
    }

    /// Until a row has had the `op_column`, checks that none is a delete by another field.
    pub fn op_column(&self, row: Object, habits: &mut Habits) -> Result<()> {
        let Some(name) = self.op_column.as_ref().filter(|_| !habits.has_had_op) else {
            return Ok(());
        };
        habits.has_had_op = row.has(name);
        let is_op = |(other, value): &(&str, Item)| {
            value.word().and_then(ops::known_sign) == Some(-1)
                && (Column::position(&self.names, other).is_none()
                    || nearest(name, [other]).is_some())
        };
        let Some((other, _)) = row.members().find(is_op).filter(|_| !habits.has_had_op) else {
            return Ok(());
        };
        let other = text::shortened(other.into());
        let message = format!(
            "no record has had the op_column \"{name}\", and this one seems to have an op in \"{other}\""
        );
        Err(Code::WrongState.error(message).with_hint(format!(
            "set op_column = '{other}' and ALTER TABLE ... RESUME; or, if that field is data, add it as a column"
        )))
    }

    /// Checks a row that lacks some of the table's columns.
    pub fn not_an_event(&self, row: Object) -> Result<()> {
        let is_event =
            row.has("op") && row.has("source") && (row.has("after") || row.has("before"));
        let takes_event = self.takes_whole || self.declares("after") || self.declares("before");
        if is_event && !takes_event && !self.debezium {
            return Err(other_envelope("is a Debezium event", "envelope = 'debezium'"));
        }
        Ok(())
    }

    /// Checks a row in which no column that is in use was found.
    pub fn fits_a_column(&self, row: Object) -> Result<()> {
        if self.takes_whole
            || row.width() == 0
            || self.names.len() == self.key.len()
            || self.names.iter().any(|name| row.has(name))
        {
            return Ok(());
        }
        let message = format!(
            "the record's fields ({}) fit none of the table's columns ({})",
            listed(row.names().map(String::from)),
            listed(self.names.iter().cloned()),
        );
        Err(Code::WrongState.error(message).with_hint(
            "declare the columns by the fields' names, or have a source pass over this record with \
             ALTER TABLE ... RESUME SKIP",
        ))
    }

    /// Looks at the fields with which other envelopes mark a row. If Debezium has flattened an event
    /// into this row, it says whether that was a delete. A field that is a column is only data.
    pub fn flattened(&self, row: Object) -> Result<Option<bool>> {
        if !row.names().any(|name| name.starts_with('_')) {
            return Ok(None);
        }
        let is_mark = |name: &str| {
            !self.declares(name)
                || self.inferred && self.envelope == Envelope::Upsert && name != DIFF_FIELD
                || self.op_column.as_deref() == Some(name)
        };
        let is_log = self.envelope == Envelope::Append && self.takes_whole;
        if self.envelope != Envelope::Diff && !is_log && is_mark(DIFF_FIELD) && row.has(DIFF_FIELD)
        {
            return Err(unread_diffs());
        }
        if !row.has(DELETED_FIELD) && !row.has(FLATTENED_OP_FIELD) {
            return Ok(None);
        }
        let deletes = match row.has(DELETED_FIELD) {
            true => is_mark(DELETED_FIELD) && row.field(DELETED_FIELD).word() == Some("true"),
            false => {
                is_mark(FLATTENED_OP_FIELD) && row.field(FLATTENED_OP_FIELD).word() == Some("d")
            }
        };
        if deletes && self.envelope != Envelope::Upsert && !is_log {
            let remedy = "a PRIMARY KEY and envelope = 'upsert', or declare the column __deleted";
            return Err(other_envelope("is a delete that Debezium has flattened", remedy));
        }
        Ok(Some(deletes && self.envelope == Envelope::Upsert))
    }

    /// Whether the `before` of a delete from PostgreSQL may name its row by another index than the
    /// primary key. Debezium fills the columns that it was not sent with NULL, zero or empty text.
    pub fn may_be_by_other_index(&self, before: Object) -> bool {
        let is_blank = |item: Item| {
            item.is_null()
                || item.integer() == Some(0)
                || matches!(item.word(), Some("" | "AA==" | "0.0" | "false"))
                || matches!(item, Item::Decimal([0], _) | Item::Bytes([]))
        };
        let blank_keys = self.key.iter().filter(|column| is_blank(column.of(Some(before)))).count();
        if blank_keys == 0 {
            return false;
        }
        let is_key = |name: &str| self.key.iter().any(|key| key.name.eq_ignore_ascii_case(name));
        let others = || before.members().filter(|(name, _)| !is_key(name)).map(|(_, item)| item);
        !others().all(is_blank) && (blank_keys == self.key.len() || others().any(is_blank))
    }
}

fn may_be_equal(one: Item, other: Item) -> bool {
    match (one, other) {
        (Item::Null, _) | (_, Item::Null) => true,
        (Item::Json(one), Item::Json(other)) if one == other => true,
        _ if one.integer().is_some() && one.integer() == other.integer() => true,
        _ => one.text() == other.text(),
    }
}

fn listed(parts: impl Iterator<Item = String>) -> String {
    text::shortened(Vec::from_iter(parts).join(", "))
}
