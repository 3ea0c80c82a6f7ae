//! How one of a replica's tables stands, and the marks that say so after a restart.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use viewmill_change::{Error, Result, cbor};

use super::definition::Definition;
use super::history::Position;
use super::plan::{LeafFile, Origin, Plan};
use super::receiver::Partition;
use crate::Marks;

const ORIGIN_MARK: &str = "origin";
const POSITION_MARK: &str = "position";
const HALT_MARK: &str = "halt";
/// A snapshot has been asked for, although the table may be live.
const ASKED_MARK: &str = "asked";

const NEW_SNAPSHOT: &str = "ALTER TABLE ... RESUME SNAPSHOT";

#[derive(Clone, PartialEq)]
pub enum Standing {
    /// It waits for a snapshot, and shows its old rows or none.
    Loading,
    Live,
    Stopped(Error),
}

/// Why a table has stopped. It is part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Halt {
    pub cause: Error,
    /// The fault is the connection's, so its tables stop and start again together.
    pub is_shared: bool,
}

pub(super) struct Table {
    pub definition: Definition,
    /// It has none before its first snapshot.
    pub origin: Option<Origin>,
    /// The position that its marks have. With one it is *live*: it takes the stream's changes.
    pub position: Option<Position>,
    pub halt: Option<Halt>,
    pub needs_snapshot: bool,
    /// The marks that have changed since they were last taken.
    pub marks: Marks,
}

fn read<T: DeserializeOwned>(marks: &Marks, name: &str) -> Result<Option<T>> {
    marks.get(name).map(|mark| cbor::decode(mark)).transpose()
}

/// A table's `marks`, once its column at the place `gone` has been dropped.
pub fn without_column(mut marks: Marks, gone: usize) -> Result<Marks> {
    let Some(mut origin) = read::<Origin>(&marks, ORIGIN_MARK)? else { return Ok(marks) };
    if gone < origin.columns.len() {
        origin.columns.remove(gone);
    }
    origin.computed.retain(|computed| computed.column != gone);
    for computed in &mut origin.computed {
        for place in computed.inputs.iter_mut().chain([&mut computed.column]) {
            *place -= usize::from(*place > gone);
        }
    }
    marks.insert(ORIGIN_MARK.into(), cbor::encode(&origin)?.into());
    Ok(marks)
}

impl Table {
    pub fn new(definition: Definition, marks: &Marks) -> Result<Self> {
        let origin: Option<Origin> = read(marks, ORIGIN_MARK)?;
        let position: Option<Position> = read(marks, POSITION_MARK)?;
        let halt = read(marks, HALT_MARK)?;
        let has_new_columns =
            origin.as_ref().is_some_and(|it| it.columns.len() < definition.columns.len());
        let needs_snapshot = halt.is_none()
            && (position.is_none() || has_new_columns || marks.contains_key(ASKED_MARK));
        Ok(Self { definition, origin, position, halt, needs_snapshot, marks: Marks::new() })
    }

    /// How it reads the stream, if it is live. A column that has been added here is NULL for now.
    pub fn plan(&self) -> Option<Plan> {
        self.position.as_ref()?;
        let mut origin = self.origin.clone()?;
        origin.columns.resize(self.definition.columns.len(), None);
        Some(Plan { definition: self.definition.clone(), origin })
    }

    pub fn standing(&self) -> Standing {
        match &self.halt {
            Some(halt) => Standing::Stopped(halt.cause.clone()),
            None if self.needs_snapshot => Standing::Loading,
            None => Standing::Live,
        }
    }

    fn mark(&mut self, name: &str, value: Option<&impl Serialize>) {
        let bytes = value.map(|value| cbor::encode(value).expect("it is plain data"));
        self.marks.insert(name.into(), bytes.unwrap_or_default().into());
    }

    pub fn set_origin(&mut self, origin: Origin) {
        if self.origin.as_ref() != Some(&origin) {
            self.mark(ORIGIN_MARK, Some(&origin));
            self.origin = Some(origin);
        }
    }

    /// Keeps those of the stream's `partitions` that are its own and new, and says whether there were any.
    pub fn note_partitions(&mut self, partitions: &[Partition]) -> bool {
        let Some(origin) = &self.origin else { return false };
        let mut strays = origin.strays.clone();
        for &Partition { oid, transaction, .. } in
            partitions.iter().filter(|it| it.root == origin.oid)
        {
            let is_older = |leaf: &LeafFile| leaf.oid == oid && leaf.attached != transaction.xid;
            if !origin.leaves.iter().any(is_older) && !strays.contains(&(oid, transaction.xid)) {
                strays.push((oid, transaction.xid));
            }
        }
        let has_news = strays != origin.strays;
        if has_news {
            self.set_origin(Origin { strays, ..origin.clone() });
        }
        has_news
    }

    pub fn set_position(&mut self, position: Option<&Position>) {
        if self.position.as_ref() != position {
            self.mark(POSITION_MARK, position);
            self.position = position.cloned();
        }
    }

    /// The stream goes on without it, so only a new snapshot can start it again.
    pub fn stop(&mut self, cause: Error, is_shared: bool) {
        let hint = match cause.hint() {
            Some(hint) => format!("{hint}; then run {NEW_SNAPSHOT}"),
            None if is_shared => {
                format!("{NEW_SNAPSHOT} reads all of the connection's tables again")
            }
            None => format!("{NEW_SNAPSHOT} reads the table again as it is now"),
        };
        let halt = Halt { cause: cause.with_hint(hint), is_shared };
        self.set_position(None);
        self.mark(HALT_MARK, Some(&halt));
        self.halt = Some(halt);
        self.needs_snapshot = false;
    }

    pub fn ask_for_snapshot(&mut self) {
        if self.halt.take().is_some() {
            self.mark(HALT_MARK, None::<&Halt>);
        }
        self.mark(ASKED_MARK, Some(&true));
        self.needs_snapshot = true;
    }

    /// It has been given a snapshot of `origin`, and the stream's changes up to `position`.
    pub fn finish_snapshot(&mut self, origin: Origin, position: &Position) {
        self.set_origin(origin);
        self.set_position(Some(position));
        self.mark(ASKED_MARK, None::<&bool>);
        self.needs_snapshot = false;
    }
}
