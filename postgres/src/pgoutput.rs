//! The messages of `pgoutput` that describe and change rows, in version 1 of its protocol. The
//! replication library has taken out those that begin and commit a transaction.

use bytes::Buf;
use viewmill_change::{Code, Result};

pub enum Message<'a> {
    /// It comes before a table's first change, and again after each change to its definition.
    Relation(Relation),
    Change(u32, Change<'a>),
    Truncate(Vec<u32>),
    /// It is about a type or about a transaction's origin.
    Other,
}

#[derive(Clone)]
pub struct Relation {
    pub oid: u32,
    /// Generated columns are not among them.
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone)]
pub struct RelationColumn {
    pub name: String,
    /// The old row of an update or a delete has its value.
    pub is_identity: bool,
    pub type_oid: u32,
    pub type_modifier: i32,
}

/// An insert has only a new row, and a delete only an old one. An update has an old row if its
/// replica identity has changed, or if that is the whole row.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub is_update: bool,
    pub old: Option<Tuple<'a>>,
    pub new: Option<Tuple<'a>>,
}

/// The values of one row, which have been found to be whole.
#[derive(Clone, Copy)]
pub struct Tuple<'a>(&'a [u8]);

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    /// It is a large (TOAST) value that an update has left alone, and that the log lacks.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Iterator for Tuple<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        match self.0.try_get_u8().ok()? {
            b'n' => Some(Value::Null),
            b'u' => Some(Value::Unchanged),
            b't' => {
                let length = self.0.try_get_u32().ok()? as usize;
                self.0.split_off(..length).map(Value::Text)
            }
            _ => None,
        }
    }
}

pub fn parse(bytes: &[u8]) -> Result<Message<'_>> {
    message(bytes).ok_or_else(|| {
        Code::Protocol
            .error("PostgreSQL has sent a message that is not pgoutput's, or is cut short")
    })
}

fn message(mut bytes: &[u8]) -> Option<Message<'_>> {
    match bytes.try_get_u8().ok()? {
        b'R' => relation(bytes).map(Message::Relation),
        kind @ (b'I' | b'U' | b'D') => {
            let oid = bytes.try_get_u32().ok()?;
            let mut change = Change { is_update: kind == b'U', old: None, new: None };
            while let Ok(tag) = bytes.try_get_u8() {
                let side = if tag == b'N' { &mut change.new } else { &mut change.old };
                *side = Some(tuple(&mut bytes)?);
            }
            Some(Message::Change(oid, change))
        }
        b'T' => {
            let count = bytes.try_get_u32().ok()?;
            let _options = bytes.try_get_u8().ok()?;
            let oids = (0..count).map(|_| bytes.try_get_u32().ok());
            oids.collect::<Option<_>>().map(Message::Truncate)
        }
        b'Y' | b'O' => Some(Message::Other),
        _ => None,
    }
}

fn tuple<'a>(bytes: &mut &'a [u8]) -> Option<Tuple<'a>> {
    let count = bytes.try_get_u16().ok()?;
    let mut rest = Tuple(bytes);
    for _ in 0..count {
        rest.next()?;
    }
    bytes.split_off(..bytes.len() - rest.0.len()).map(Tuple)
}

fn relation(mut bytes: &[u8]) -> Option<Relation> {
    let oid = bytes.try_get_u32().ok()?;
    let _schema = name(&mut bytes)?;
    let _table = name(&mut bytes)?;
    let _identity = bytes.try_get_u8().ok()?;
    let mut columns = Vec::new();
    for _ in 0..bytes.try_get_u16().ok()? {
        columns.push(RelationColumn {
            is_identity: bytes.try_get_u8().ok()? & 1 == 1,
            name: name(&mut bytes)?,
            type_oid: bytes.try_get_u32().ok()?,
            type_modifier: bytes.try_get_i32().ok()?,
        });
    }
    Some(Relation { oid, columns })
}

fn name(bytes: &mut &[u8]) -> Option<String> {
    let name = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?;
    *bytes = &bytes[name.len() + 1..];
    Some(name.into())
}
