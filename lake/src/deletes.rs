//! The rows of a data file that Delta Lake or Iceberg has deleted without writing the file again.
//! A listing only says where those deletes are. A scan reads each file of them once, when it needs it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use viewmill_change::{Code, Column, Result};

use crate::Object;
use crate::field_ids::FieldId;
use crate::parquet::{Footers, ParquetFile};
use crate::place::Place;
use crate::projection::{Projection, Wanted};

/// The numbers of the two fields of Iceberg's position deletes.
pub(crate) const PATH_FIELD: i32 = 2_147_483_546;
const POSITION_FIELD: i32 = 2_147_483_545;
/// What a deletion vector starts with, in both formats.
const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// Where the numbers of some deleted rows are.
#[derive(Clone)]
#[cfg_attr(not(all(feature = "delta", feature = "iceberg")), allow(dead_code))]
pub(crate) enum Positions {
    /// A deletion vector, between its length and its checksum.
    Vector(Place, Range<u64>),
    /// One that Delta Lake's log holds itself.
    Inline(Vec<u8>),
    /// A file of Iceberg's position deletes, and the name by which it knows the data file.
    File(Arc<Object>, String),
}

/// The files of Iceberg's equality deletes that compare the same columns in the same partition.
pub(crate) struct Equalities {
    pub columns: Vec<Wanted>,
    /// Each with its sequence number. It deletes only from data files with a lower one.
    pub files: Vec<(i64, Arc<Object>)>,
}

#[derive(Clone, Default)]
pub(crate) struct Deletes {
    pub positions: Vec<Positions>,
    pub equalities: Vec<Arc<Equalities>>,
    /// The data file's own sequence number.
    pub sequence: i64,
}

impl Deletes {
    /// It differs where other rows may be deleted, and is empty where none are.
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    pub fn version(&self) -> String {
        if self.positions.is_empty() && self.equalities.is_empty() {
            return String::new();
        }
        let mut digest = DefaultHasher::new();
        for positions in &self.positions {
            match positions {
                Positions::Vector(place, range) => (place.uri(), range).hash(&mut digest),
                Positions::Inline(bytes) => bytes.hash(&mut digest),
                Positions::File(file, _) => file.uri.hash(&mut digest),
            }
        }
        let files = self.equalities.iter().flat_map(|equalities| &equalities.files);
        for (_, file) in files.filter(|(sequence, _)| *sequence > self.sequence) {
            file.uri.hash(&mut digest);
        }
        digest.finish().to_string()
    }
}

/// The deleted keys of some [`Equalities`], each with the last sequence number that deletes it.
struct Keys {
    converter: RowConverter,
    sequences: HashMap<Box<[u8]>, i64>,
}

/// What several threads want, of which the first reads it for all.
struct Once<T>(Mutex<HashMap<String, Shared<T>>>);
type Shared<T> = Arc<OnceLock<Result<Arc<T>>>>;

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Once<T> {
    fn get(&self, uri: &str, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let slot = self.0.lock().entry(uri.into()).or_default().clone();
        slot.get_or_init(|| read().map(Arc::new)).clone()
    }
}

/// The files of deletes that a scan has read.
#[derive(Default)]
pub(crate) struct DeleteFiles {
    positions: Once<HashMap<String, RoaringTreemap>>,
    keys: Once<Keys>,
}

/// What is deleted from one data file.
pub(crate) struct Deleted {
    positions: RoaringTreemap,
    keys: Vec<(usize, Arc<Keys>)>,
    sequence: i64,
}

impl DeleteFiles {
    pub fn of(&self, deletes: &Deletes, footers: &Footers) -> Result<Deleted> {
        let mut positions = RoaringTreemap::new();
        for source in &deletes.positions {
            match source {
                Positions::Vector(place, range) => positions |= stored_vector(place, range)?,
                Positions::Inline(bytes) => positions |= vector(bytes).ok_or_else(damaged)?,
                Positions::File(file, name) => {
                    let all = self.positions.get(&file.uri, || positions_in(file, footers))?;
                    all.get(name).into_iter().for_each(|own| positions |= own);
                }
            }
        }
        let mut keys = Vec::new();
        for equalities in &deletes.equalities {
            let read = || keys_in(equalities, footers);
            keys.push((equalities.columns.len(), self.keys.get(&equalities.files[0].1.uri, read)?));
        }
        Ok(Deleted { positions, keys, sequence: deletes.sequence })
    }
}

impl Deleted {
    /// For each of some `rows` of the file, whether it is still there. `compared` are their values
    /// in the columns of each of the equalities in turn. None means that all are.
    pub fn kept(&self, rows: Range<u64>, mut compared: &[ArrayRef]) -> Result<Option<Vec<bool>>> {
        if self.positions.is_empty() && self.keys.is_empty() {
            return Ok(None);
        }
        let mut kept = vec![true; (rows.end - rows.start) as usize];
        let mut positions = self.positions.iter();
        positions.advance_to(rows.start);
        for position in positions.take_while(|position| *position < rows.end) {
            kept[(position - rows.start) as usize] = false;
        }
        for (width, keys) in &self.keys {
            let own = compared.split_off(..*width).expect("each has its columns read");
            for (is_kept, key) in kept.iter_mut().zip(&keys.converter.convert_columns(own)?) {
                *is_kept &=
                    keys.sequences.get(key.data()).is_none_or(|last| *last <= self.sequence);
            }
        }
        Ok(Some(kept))
    }
}

fn damaged() -> viewmill_change::Error {
    Code::BadData.error("its deletion vector is cut short or damaged")
}

fn vector(bytes: &[u8]) -> Option<RoaringTreemap> {
    RoaringTreemap::deserialize_from(bytes.strip_prefix(&VECTOR_MAGIC)?).ok()
}

fn stored_vector(place: &Place, range: &Range<u64>) -> Result<RoaringTreemap> {
    let (bytes, _) = place.get(vec![Some(range.clone())])?.remove(0);
    let checked = || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (body, sum) = rest.split_last_chunk()?;
        let is_whole = u32::from_be_bytes(*length) as usize == body.len()
            && u32::from_be_bytes(*sum) == crc32fast::hash(body);
        if is_whole { vector(body) } else { None }
    };
    checked().ok_or_else(|| damaged().at(place.uri()))
}

/// Gives `take` each batch of the `columns` of a file of deletes, which must have them all.
fn read(
    file: &Arc<Object>,
    columns: &[Wanted],
    footers: &Footers,
    mut take: impl FnMut(&[ArrayRef]) -> Result<()>,
) -> Result<()> {
    let mut read = || {
        let parquet = ParquetFile::open(file.clone(), footers)?;
        let mut projection = Projection::default();
        for column in columns {
            projection.add(column, file, parquet.schema().fields())?;
        }
        if projection.stored().count() < columns.len() {
            return Err(Code::BadData.error("it lacks a column by which it deletes"));
        }
        for group in 0..parquet.groups() {
            for batch in parquet.read(group, &projection.fields)? {
                take(&projection.columns(&batch?)?)?;
            }
        }
        Ok(())
    };
    read().map_err(|error| file.blame(error))
}

/// By the name of the data file.
fn positions_in(file: &Arc<Object>, footers: &Footers) -> Result<HashMap<String, RoaringTreemap>> {
    let field = |name: &str, data_type, number| {
        let id =
            FieldId { name: name.into(), number: Some(number), aliases: None, fields: Vec::new() };
        Wanted::new(Column { not_null: true, ..Column::new(name, data_type) }, Some(id))
    };
    let columns = [
        field("file_path", DataType::Utf8, PATH_FIELD),
        field("pos", DataType::Int64, POSITION_FIELD),
    ];
    let mut all = HashMap::<String, RoaringTreemap>::new();
    read(file, &columns, footers, |batch| {
        let names = batch[0].as_string::<i32>().iter().flatten();
        for (name, position) in names.zip(batch[1].as_primitive::<Int64Type>().values()) {
            match all.get_mut(name) {
                Some(known) => known.insert(*position as u64),
                None => all.entry(name.into()).or_default().insert(*position as u64),
            };
        }
        Ok(())
    })?;
    Ok(all)
}

fn keys_in(equalities: &Equalities, footers: &Footers) -> Result<Keys> {
    let types =
        equalities.columns.iter().map(|wanted| SortField::new(wanted.column.data_type.clone()));
    let converter = RowConverter::new(types.collect())?;
    let mut sequences = HashMap::<Box<[u8]>, i64>::new();
    for (sequence, file) in &equalities.files {
        read(file, &equalities.columns, footers, |batch| {
            for key in &converter.convert_columns(batch)? {
                let last = sequences.entry(key.data().into()).or_insert(*sequence);
                *last = (*sequence).max(*last);
            }
            Ok(())
        })?;
    }
    Ok(Keys { converter, sequences })
}
