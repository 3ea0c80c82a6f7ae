//! Finds the values that Debezium leaves out. PostgreSQL does not log a large (TOAST) value that an
//! update leaves alone, so the event has a placeholder, and the value is in the row that it replaces.
//!
//! A change of key is sent as a delete of the old key, a tombstone and a create, with headers that
//! mark them. The create takes its values from the row that the delete removed. The two can be in
//! different batches and partitions, so such rows are remembered for a while. A create never takes
//! values from an old row that is still stored, as updates to that may be yet to be read.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Code, Column, Error, KeyTable, Result, as_key, types};

use crate::metadata::Received;
use crate::tape::Item;
use crate::{Decoded, Rejected, TAKE_SNAPSHOT, meaning};

pub(crate) const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// The most that is remembered of the rows whose keys have changed.
const MAX_MOVED_BYTES: usize = 32 << 20;

/// PostgreSQL keeps an array of fewer items in its row, where an update logs it.
const LARGE_ARRAY_ITEMS: i32 = 32;

/// Whether `item` stands for a value that was left out.
#[inline]
pub(crate) fn is_placeholder(item: Item) -> bool {
    match item {
        Item::Json(json) => json.len() > PLACEHOLDER.len() && is_json_placeholder(json),
        Item::Text(text) => text == PLACEHOLDER || text == MAP_PLACEHOLDER,
        Item::Bytes(bytes) | Item::Decimal(bytes, _) => bytes == PLACEHOLDER.as_bytes(),
        _ => false,
    }
}

/// Whether this is one of the types of array that Debezium has no placeholder for.
pub(crate) fn lacks_placeholder(data_type: &DataType) -> bool {
    use DataType::{Binary, Date32, Int32, Int64, List, Utf8};
    matches!(data_type, List(item) if !matches!(item.data_type(), Utf8 | Binary | Int32 | Int64 | Date32) && !types::is_shown_as_text(item.data_type()))
}

const MAP_PLACEHOLDER: &str = r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#;

fn is_json_placeholder(json: &str) -> bool {
    static FORMS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let mut forms = vec![
            quoted(PLACEHOLDER),
            quoted(&BASE64_STANDARD.encode(PLACEHOLDER)),
            meaning::hex(PLACEHOLDER.as_bytes()),
        ];
        let arrays = Vec::from_iter(forms.iter().map(|form| format!("[{form}]")));
        forms.extend(arrays);
        // This is the name-based UUID of the placeholder.
        forms.push(r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.into());
        forms.push(serde_json::Value::from(PLACEHOLDER.as_bytes()).to_string());
        forms.extend([quoted(MAP_PLACEHOLDER), MAP_PLACEHOLDER.into()]);
        forms
    });
    let squeezed = || json.bytes().filter(|byte| !byte.is_ascii_whitespace());
    FORMS.iter().any(|form| json == form || !json.starts_with('"') && squeezed().eq(form.bytes()))
}

/// Names a change of key, so that its create can find its delete.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Move {
    /// Both events come from this one place in PostgreSQL's log.
    Lsn(i64),
    /// The delete is at this offset of the topic's only partition.
    Offset(i64),
}

/// What a change needs of the row that had its key.
pub(crate) enum Role {
    /// It takes values from that row.
    Update,
    /// It takes values from the row that the change before it deletes.
    Rekeyed,
    /// It takes values from the row that the first of these moves to be found has deleted.
    Arrival { moves: Vec<Move>, is_ordered: bool },
    /// It deletes a row that an arrival may need.
    Departure(Move),
    /// It is a delete whose key may be a filler, and is one if there is no such row.
    Doubtful,
}

fn has_header(received: Received, name: &str) -> bool {
    received.message.headers.iter().any(|(other, _)| other == name)
}

impl Role {
    /// The role of a message that lacks values, if it is the create of a change of key.
    pub fn arrival(received: Received, lsn: Option<i64>) -> Option<Self> {
        if !has_header(received, "__debezium.oldkey") {
            return None;
        }
        let mut moves = Vec::from_iter(lsn.map(Move::Lsn));
        if received.is_ordered {
            // The delete and the tombstone come just before it, unless either was dropped.
            moves.extend([1, 2].map(|back| Move::Offset(received.message.offset - back)));
        }
        Some(Self::Arrival { moves, is_ordered: received.is_ordered })
    }

    /// The role of a message that deletes, if it is the first half of a change of key.
    pub fn departure(received: Received, lsn: impl FnOnce() -> Option<i64>) -> Option<Self> {
        if !has_header(received, "__debezium.newkey") {
            return None;
        }
        match lsn() {
            Some(lsn) => Some(Self::Departure(Move::Lsn(lsn))),
            None if received.is_ordered => {
                Some(Self::Departure(Move::Offset(received.message.offset)))
            }
            None => None,
        }
    }
}

/// A change for which the row that had its key must be looked up.
pub(crate) struct Lookup {
    pub row: usize,
    /// The columns whose values it lacks.
    pub columns: Vec<usize>,
    /// The columns whose NULL may stand for a value that it lacks.
    pub nulled: Vec<usize>,
    pub role: Role,
}

impl Lookup {
    /// Why the change cannot be applied if that row has a large array in one of the `nulled` columns.
    fn doubt(column: &Column) -> Error {
        let message = "the event has NULL for a large array, which Debezium also sends for one that \
                       has not changed";
        column.blame(Code::WrongState.error(message).with_hint(format!(
            "set REPLICA IDENTITY FULL on the database's table, {TAKE_SNAPSHOT}. Flattened \
             events do not show that setting, so for them set replica_identity = 'full' here and \
             use a plain RESUME, after which the snapshot's rows mend the arrays"
        )))
    }

    /// Why the change cannot be applied if that row is not found.
    fn failure(&self, columns: &[Column]) -> Error {
        let Some(&column) = self.columns.first().or(self.nulled.first()) else {
            let message = "the delete names its row by other columns than the primary key, as \
                           under REPLICA IDENTITY USING INDEX";
            return Code::WrongState.error(message).with_hint(format!(
                "set REPLICA IDENTITY DEFAULT or FULL on the database's table, {TAKE_SNAPSHOT}"
            ));
        };
        let (code, cause) = match self.role {
            // Its old row is deleted already, so to pass over it would lose a row that is sound.
            Role::Arrival { .. } => {
                (Code::WrongState, "the delete of the row under its old key has not been seen")
            }
            _ => (Code::BadData, "no row with its key is stored"),
        };
        let message = format!("the event leaves out an unchanged value, and {cause}");
        columns[column].blame(code.error(message).with_hint(format!(
            "if the event is a repeat, ALTER TABLE ... RESUME SKIP; otherwise {TAKE_SNAPSHOT}. \
             REPLICA IDENTITY FULL on the database's table prevents this"
        )))
    }
}

/// The latest rows that were deleted as their keys changed.
#[derive(Default)]
pub(crate) struct MovedRows {
    rows: HashMap<Move, ChangeBatch>,
    /// The moves from the oldest on, each with the bytes that it takes.
    order: VecDeque<(Move, usize)>,
    bytes: usize,
}

impl MovedRows {
    fn remember(&mut self, id: Move, row: ChangeBatch) {
        const ARRAY_BYTES: usize = 256;
        let bytes = row.bytes() + row.columns().len() * ARRAY_BYTES;
        if self.rows.insert(id, row).is_some() {
            return;
        }
        while self.bytes + bytes > MAX_MOVED_BYTES
            && let Some((oldest, its_bytes)) = self.order.pop_front()
        {
            self.rows.remove(&oldest);
            self.bytes -= its_bytes;
        }
        self.order.push_back((id, bytes));
        self.bytes += bytes;
    }
}

/// A record that is rejected if its lookup fails.
pub(crate) struct Candidate {
    pub records_before: usize,
    pub place: String,
    pub bytes: Vec<u8>,
}

impl Candidate {
    fn rejected(self, changes_before: usize, cause: Error) -> Rejected {
        Rejected {
            is_late: false,
            records_before: self.records_before,
            changes_before,
            always_stops: cause.is(Code::WrongState),
            cause: cause.at(self.place),
            bytes: self.bytes,
        }
    }
}

/// What [`Decoded::fill`] has yet to do.
#[derive(Default)]
pub(crate) struct Unfilled {
    /// Each lookup, whose row is its place among the changes, and its record.
    pub lookups: Vec<(Lookup, Candidate)>,
    /// The table's, if there are lookups.
    pub columns: Vec<Column>,
    pub moved: Arc<Mutex<MovedRows>>,
}

/// A batch and a row of it.
type Place = (usize, usize);

/// The changes of a batch, among the earlier rows with the same keys.
struct History {
    /// The earlier rows, then the batch, and then any remembered rows that it needs.
    batches: Vec<ChangeBatch>,
    own: usize,
    /// For each change, the row that had its key just before it.
    previous: Vec<Option<Place>>,
    /// For each change, whether a later one deletes its key.
    is_deleted_later: Vec<bool>,
}

impl History {
    /// Only the keys of the changes at `rows` are followed.
    fn new(
        changes: &ChangeBatch,
        rows: &UInt32Array,
        key: &[usize],
        earlier: impl FnOnce(&[ArrayRef]) -> Result<Vec<ChangeBatch>>,
    ) -> Result<Self> {
        let keys =
            |batch: &ChangeBatch| Vec::from_iter(batch.project(key).columns().iter().map(as_key));
        let followed = keys(&changes.take(rows)?);
        let mut table =
            KeyTable::new(&Vec::from_iter(followed.iter().map(|key| key.data_type().clone())))?;
        table.insert(&followed, rows.len());
        let mut batches = earlier(&followed)?;
        let own = batches.len();
        batches.push(changes.clone());
        let mut latest = vec![None; table.slot_count()];
        let mut previous = vec![None; changes.len()];
        let mut slots = Vec::new();
        for (number, batch) in batches.iter().enumerate() {
            slots = table.find(&keys(batch), batch.len());
            for (row, slot) in slots.iter().enumerate() {
                let Some(slot) = *slot else { continue };
                if number == own {
                    previous[row] = latest[slot as usize];
                }
                latest[slot as usize] = (batch.diffs()[row] > 0).then_some((number, row));
            }
        }
        let mut is_deleted = vec![false; table.slot_count()];
        let mut is_deleted_later = vec![false; changes.len()];
        for (row, slot) in slots.iter().enumerate().rev() {
            let Some(slot) = *slot else { continue };
            is_deleted_later[row] = is_deleted[slot as usize];
            is_deleted[slot as usize] |= changes.diffs()[row] < 0;
        }
        Ok(Self { batches, own, previous, is_deleted_later })
    }

    /// For each lookup, the row from which it takes its values.
    fn donors(
        &mut self,
        lookups: &[(Lookup, Candidate)],
        rejected: &[Rejected],
        moved: &MovedRows,
    ) -> Vec<Option<Place>> {
        let mut departures = HashMap::new();
        for (lookup, _) in lookups {
            if let (Role::Departure(id), Some(old)) = (&lookup.role, self.previous[lookup.row]) {
                departures.insert(*id, (lookup.row, old));
            }
        }
        let mut donors = Vec::new();
        for (Lookup { row, role, .. }, _) in lookups {
            let mut donor = self.previous[row - usize::from(matches!(role, Role::Rekeyed))];
            let moves: &[Move] = if let Role::Arrival { moves, .. } = role { moves } else { &[] };
            // An arrival that finds no move is a repeat if its own key has a row.
            for id in moves {
                if let Some(&(delete, old)) = departures.get(id) {
                    // A bad record on the way to the delete may be an update of the old row.
                    let is_between =
                        |bad: &Rejected| (row + 1..=delete).contains(&bad.changes_before);
                    donor = (!rejected.iter().any(is_between)).then_some(old);
                    break;
                } else if let Some(old) = moved.rows.get(id) {
                    donor = Some((self.batches.len(), 0));
                    self.batches.push(old.clone());
                    break;
                }
            }
            donors.push(donor);
        }
        donors
    }

    fn has_large_array(&self, (batch, row): Place, column: usize) -> bool {
        let arrays = self.batches[batch].columns()[column].as_list::<i32>();
        arrays.is_valid(row) && arrays.value_length(row) >= LARGE_ARRAY_ITEMS
    }

    /// A column with its gaps filled. The changes whose values are not found lose their `is_whole`.
    fn column(
        &self,
        column: usize,
        gaps: &[(usize, Option<Place>)],
        is_whole: &mut [bool],
    ) -> Result<ArrayRef> {
        let own = self.own;
        let mut places = Vec::from_iter((0..is_whole.len()).map(|row| Some((own, row))));
        for &(row, donor) in gaps {
            places[row] = donor;
        }
        for &(row, _) in gaps {
            // A donor may lack the value too. Made-up events could even lead in a circle.
            let mut steps = 0;
            while let Some((batch, donor)) = places[row]
                && batch == own
                && (donor == row || places[donor] != Some((own, donor)))
            {
                steps += 1;
                places[row] = if donor == row || steps > gaps.len() { None } else { places[donor] };
            }
            is_whole[row] &= places[row].is_some();
        }
        let picks = places.iter().enumerate().map(|(row, place)| place.unwrap_or((own, row)));
        let arrays: Vec<&dyn Array> =
            self.batches.iter().map(|batch| batch.columns()[column].as_ref()).collect();
        Ok(interleave(&arrays, &Vec::from_iter(picks))?)
    }
}

impl Decoded {
    /// Fills in the values that events left out. `earlier` is given their keys, and returns the
    /// stored rows with them, followed by any records that are not stored yet.
    pub fn fill(
        &mut self,
        key: &[usize],
        earlier: impl FnOnce(&[ArrayRef]) -> Result<Vec<ChangeBatch>>,
    ) -> Result<()> {
        let lookups = std::mem::take(&mut self.unfilled.lookups);
        if lookups.is_empty() {
            return Ok(());
        }
        let rows = lookups.iter().flat_map(|(Lookup { row, role, .. }, _)| {
            *row as u32 - u32::from(matches!(role, Role::Rekeyed))..=*row as u32
        });
        let rows = UInt32Array::from_iter_values(rows);
        let mut history = History::new(&self.changes, &rows, key, earlier)?;
        let moved = self.unfilled.moved.clone();
        let mut moved = moved.lock();
        let donors = history.donors(&lookups, &self.rejected, &moved);

        let mut is_whole = vec![true; self.changes.len()];
        let mut filled = self.changes.columns().to_vec();
        let lacking = lookups.iter().flat_map(|(lookup, _)| lookup.columns.iter().copied());
        for column in BTreeSet::from_iter(lacking) {
            let mut gaps = Vec::new();
            for ((lookup, _), donor) in lookups.iter().zip(&donors) {
                if lookup.columns.contains(&column) {
                    gaps.push((lookup.row, *donor));
                }
            }
            filled[column] = history.column(column, &gaps, &mut is_whole)?;
        }
        self.changes = self.changes.with_columns(filled);
        history.batches[history.own] = self.changes.clone();

        let mut doubts = HashMap::new();
        for ((Lookup { row, role, nulled, .. }, _), donor) in lookups.iter().zip(&donors) {
            for &column in nulled {
                match donor {
                    Some(donor) if history.has_large_array(*donor, column) => {
                        doubts.insert(*row, column);
                    }
                    None if matches!(role, Role::Arrival { .. }) => is_whole[*row] = false,
                    _ => {}
                }
            }
        }

        let columns = std::mem::take(&mut self.unfilled.columns);
        for (lookup, record) in lookups {
            let row = lookup.row;
            let failure = || lookup.failure(&columns);
            match (&lookup.role, history.previous[row]) {
                _ if let Some(column) = doubts.remove(&row) => {
                    is_whole[row] = false;
                    self.rejected.push(record.rejected(row, Lookup::doubt(&columns[column])));
                }
                (Role::Departure(id), Some((batch, old)))
                    if batch != history.own || is_whole[old] =>
                {
                    let old = UInt32Array::from(vec![old as u32]);
                    moved.remember(*id, history.batches[batch].take(&old)?);
                }
                (Role::Doubtful, None) => {
                    is_whole[row] = false;
                    self.rejected.push(record.rejected(row, failure()));
                }
                _ if is_whole[row] => {}
                (Role::Arrival { is_ordered: false, .. }, _) => {
                    self.early.push(record.records_before);
                    self.rejected.push(record.rejected(row, failure()));
                }
                // The batch ends with no such row either way. Connect's repeats after a crash do this.
                (Role::Update | Role::Arrival { .. }, _) if history.is_deleted_later[row] => {}
                (Role::Rekeyed, _) => {
                    is_whole[row - 1] = false;
                    self.rejected.push(record.rejected(row - 1, failure()));
                }
                _ => self.rejected.push(record.rejected(row, failure())),
            }
        }
        self.keep_only(is_whole);
        Ok(())
    }

    fn keep_only(&mut self, keep: Vec<bool>) {
        self.rejected.sort_by_key(|record| record.records_before);
        let dropped = Vec::from_iter((0..keep.len()).filter(|&row| !keep[row]));
        let rejections = self.rejected.iter_mut().map(|record| &mut record.changes_before);
        for before in rejections.chain(self.truncations.iter_mut().map(|(_, changes)| changes)) {
            *before -= dropped.partition_point(|row| row < before);
        }
        self.changes = self.changes.filter(&keep.into());
    }
}
