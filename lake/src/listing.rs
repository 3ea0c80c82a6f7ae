//! The objects that make up a table at one time, and what is known of each without reading it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::{Array, ArrayRef, StringArray, new_null_array};
use arrow::compute::concat;
use bytes::Bytes;
use viewmill_change::partition::Zone;
use viewmill_change::{Code, Column, Error, Result};

use crate::FILE_NAME;
use crate::deletes::Deletes;
use crate::field_ids::{
    FieldId, has_lost_name, named, not_in_schema, with_former_names, with_new_names, with_old_names,
};
use crate::place::{Listed, Place};
use crate::projection::Wanted;

/// One file of a table.
#[derive(Clone)]
pub struct Object {
    pub uri: String,
    /// It changes when the file's rows do, as when some are deleted.
    pub version: String,
    pub size: u64,
    pub(crate) place: Place,
    /// The store's own version. A format that never changes a file needs none.
    pub(crate) tag: Option<String>,
    pub(crate) modified_micros: i64,
    /// The columns that have one value in all its rows, each with an array of that value.
    pub(crate) values: Vec<(String, ArrayRef)>,
    /// The same for some whose values count only if the file lacks them.
    pub(crate) fallbacks: Vec<(String, ArrayRef)>,
    /// The least and the greatest value of some others.
    pub(crate) bounds: Vec<(String, [ArrayRef; 2])>,
    pub(crate) deletes: Deletes,
}

impl Object {
    pub(crate) fn new(place: Place, size: u64) -> Self {
        Self {
            uri: place.uri(),
            version: String::new(),
            size,
            place,
            tag: None,
            modified_micros: 0,
            values: Vec::new(),
            fallbacks: Vec::new(),
            bounds: Vec::new(),
            deletes: Deletes::default(),
        }
    }

    pub(crate) fn listed(Listed { place, size, tag, modified_micros }: Listed) -> Self {
        Self { version: tag.clone(), tag: Some(tag), modified_micros, ..Self::new(place, size) }
    }

    pub(crate) fn value(&self, column: &str) -> Option<&ArrayRef> {
        self.values.iter().find(|(name, _)| name == column).map(|(_, value)| value)
    }

    pub(crate) fn changed(&self) -> Error {
        Code::Conflict.error("it has changed since it was listed").with_hint(
            "run the query again, after ALTER EXTERNAL TABLE ... REFRESH if the table has a cache",
        )
    }

    /// It fails rather than give bytes of another version than was listed.
    pub(crate) fn get(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let cut_short = || Code::BadData.error("the file is cut short or damaged");
        if ranges.iter().any(|range| range.start >= range.end || range.end > self.size) {
            return Err(cut_short());
        }
        let parts = self.place.get(ranges.iter().cloned().map(Some).collect())?;
        let checked = |((bytes, tag), range): ((Bytes, String), Range<u64>)| match &self.tag {
            Some(own) if *own != tag => Err(self.changed()),
            _ if bytes.len() as u64 != range.end - range.start => Err(cut_short()),
            _ => Ok(bytes),
        };
        parts.into_iter().zip(ranges).map(checked).collect()
    }

    /// Puts its name before a message that lacks it.
    pub(crate) fn blame(&self, error: Error) -> Error {
        if error.message().starts_with(&self.uri) { error } else { error.at(&self.uri) }
    }
}

/// What a Delta or Iceberg table says of itself.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// The versions that can still be read, up to this one.
    pub versions: Vec<i64>,
    /// For each of Iceberg's versions, its metadata file.
    pub metadata_files: Vec<Place>,
    /// What whoever creates the table should know of how this version was found.
    pub notice: Option<String>,
    pub columns: Vec<Column>,
    /// For each column, if the files know it by more than its name.
    pub ids: Vec<FieldId>,
    pub partition_columns: Vec<String>,
}

/// A table's objects, in the order of their URIs.
pub struct Listing {
    pub objects: Vec<Arc<Object>>,
    /// When the listing began.
    pub taken: Instant,
    /// The same for two listings of the same rows.
    pub digest: u64,
    pub(crate) snapshot: Option<Snapshot>,
    zones: OnceLock<Vec<Zone>>,
}

impl Listing {
    pub(crate) fn new(
        mut objects: Vec<Arc<Object>>,
        snapshot: Option<Snapshot>,
        taken: Instant,
    ) -> Self {
        objects.sort_by(|a, b| a.uri.cmp(&b.uri));
        objects.dedup_by(|a, b| a.uri == b.uri);
        let mut digest = DefaultHasher::new();
        objects.iter().for_each(|object| (&object.uri, &object.version).hash(&mut digest));
        snapshot.as_ref().map(|snapshot| &snapshot.ids).hash(&mut digest);
        let columns = snapshot.iter().flat_map(|snapshot| &snapshot.columns);
        columns.for_each(|column| column.data_type.hash(&mut digest));
        Self { objects, taken, digest: digest.finish(), snapshot, zones: OnceLock::new() }
    }

    /// That of a Delta or Iceberg table.
    pub fn version(&self) -> Option<i64> {
        self.snapshot.as_ref()?.versions.last().copied()
    }

    /// Those of a Delta or Iceberg table.
    pub fn columns(&self) -> &[Column] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.columns)
    }

    /// How its files know `columns`, of which any that has been renamed is among the `former` fields.
    /// Where this differs between two listings, the same files could give other values.
    pub fn fields(&self, columns: &[Column], former: &[FieldId]) -> Vec<FieldId> {
        columns.iter().filter_map(|column| self.wanted(column, former).ok()?.id).collect()
    }

    fn ids(&self) -> &[FieldId] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.ids)
    }

    /// The `known` fields, and those of its own whose names they lack.
    pub fn with_new_names(&self, known: &[FieldId]) -> Vec<FieldId> {
        with_new_names(known, self.ids())
    }

    /// Its own fields, and those of the `known` ones whose names it no longer has.
    pub fn with_old_names(&self, known: &[FieldId]) -> Vec<FieldId> {
        with_old_names(self.ids(), known)
    }

    /// Whether the writer has given `name`, or a name inside that column, to another field than
    /// the `known` one.
    pub fn has_moved(&self, name: &str, known: &[FieldId]) -> bool {
        named(known, name).is_some_and(|old| has_lost_name(old, self.ids()))
    }

    /// It fails if the writer's schema does not have the column.
    pub(crate) fn wanted(&self, column: &Column, former: &[FieldId]) -> Result<Wanted> {
        let mut wanted = Wanted::new(column.clone(), None);
        let Some(snapshot) = self.snapshot.as_ref().filter(|_| column.name != FILE_NAME) else {
            return Ok(wanted);
        };
        let current = &snapshot.ids;
        wanted.id = match named(former, &column.name) {
            Some(old) => {
                named(&with_former_names(current, std::slice::from_ref(old)), &column.name).cloned()
            }
            None => named(current, &column.name).cloned(),
        };
        if let Some(now) =
            wanted.id.as_ref().and_then(|id| current.iter().find(|now| now.is_same_field(id)))
        {
            wanted.listed_name = now.name.clone();
        }
        match snapshot.columns.iter().any(|other| other.name == wanted.listed_name) {
            true => Ok(wanted),
            false => Err(not_in_schema(&column.name)),
        }
    }

    /// What is known of each object's values.
    pub(crate) fn zones(&self) -> &[Zone] {
        self.zones.get_or_init(|| {
            let names =
                StringArray::from_iter_values(self.objects.iter().map(|object| &object.uri));
            let mut samples = std::collections::BTreeMap::new();
            for object in &self.objects {
                samples.extend(
                    object
                        .values
                        .iter()
                        .map(|(name, value)| (name, value))
                        .chain(object.bounds.iter().map(|(name, bounds)| (name, &bounds[0]))),
                );
            }
            let zones = samples.into_iter().filter_map(|(name, sample)| {
                self.zone(name, new_null_array(sample.data_type(), 1))
            });
            zones.chain([Zone::exact(FILE_NAME.into(), Arc::new(names))]).collect()
        })
    }

    fn zone(&self, column: &str, unknown: ArrayRef) -> Option<Zone> {
        let side = |side: usize| {
            let bounds = self.objects.iter().map(|object| {
                let bound = || {
                    object
                        .bounds
                        .iter()
                        .find(|(name, _)| name == column)
                        .map(|(_, bounds)| &bounds[side])
                };
                object.value(column).or_else(bound).unwrap_or(&unknown).as_ref()
            });
            concat(&bounds.collect::<Vec<&dyn Array>>()).ok()
        };
        let may_be = |is_null: bool| {
            self.objects.iter().map(move |object| {
                object.value(column).is_none_or(|value| value.is_null(0) == is_null)
            })
        };
        Some(Zone {
            column: column.into(),
            least: side(0)?,
            greatest: side(1)?,
            has_null: may_be(true).collect(),
            has_value: may_be(false).collect(),
            is_exact: self.objects.iter().all(|object| object.value(column).is_some()),
        })
    }
}
