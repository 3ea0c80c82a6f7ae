//! The objects that make up a table at one time, and what is known of each without reading it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::Path as FilePath;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::{Array, ArrayRef, StringArray, new_null_array};
use arrow::compute::concat;
use bytes::Bytes;
use object_store::ObjectMeta;
use viewmill_change::partition::Zone;
use viewmill_change::{Code, Column, Error, Result};

use crate::align::FieldId;
use crate::stores::{Place, version};
use crate::{FILE_NAME, Stores};

/// One file of a table.
pub struct Object {
    pub uri: String,
    /// It changes when the file does. It is empty where the format never changes a file.
    pub version: String,
    pub size: u64,
    pub(crate) place: Place,
    pub(crate) modified_micros: i64,
    /// The columns that have one value in all its rows, each with an array of that value.
    pub(crate) values: Vec<(String, ArrayRef)>,
    /// The least and the greatest value of some others.
    pub(crate) bounds: Vec<(String, [ArrayRef; 2])>,
}

impl Object {
    pub(crate) fn new(place: Place, size: u64) -> Self {
        Self {
            uri: place.uri(),
            version: String::new(),
            size,
            place,
            modified_micros: 0,
            values: Vec::new(),
            bounds: Vec::new(),
        }
    }

    fn listed(folder: &Place, meta: ObjectMeta) -> Self {
        Self {
            version: version(&meta),
            modified_micros: meta.last_modified.timestamp_micros(),
            ..Self::new(folder.at(meta.location), meta.size)
        }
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
        if ranges.iter().any(|range| range.start >= range.end || range.end > self.size) {
            return Err(Code::BadData.error("the file is cut short or damaged"));
        }
        let parts = self.place.get(ranges.into_iter().map(Some).collect())?.into_iter();
        parts
            .map(|(bytes, version)| {
                if self.version.is_empty() || self.version == version {
                    Ok(bytes)
                } else {
                    Err(self.changed())
                }
            })
            .collect()
    }

    /// Puts its name before a message that lacks it.
    pub(crate) fn blame(&self, error: Error) -> Error {
        if error.message().starts_with(&self.uri) { error } else { error.at(&self.uri) }
    }
}

/// A URI as a place, and what a key must end with to match it.
pub(crate) struct Pattern {
    pub place: Place,
    /// The start of the names under the place, and their end, if it has a `*`.
    around_star: Option<(String, String)>,
    is_folder: bool,
}

impl Pattern {
    pub fn new(uri: &str, base: &FilePath, stores: &Stores) -> Result<Self> {
        let Some((before, after)) = uri.split_once('*') else {
            return Ok(Self {
                place: stores.place(uri, base)?,
                around_star: None,
                is_folder: uri.ends_with('/'),
            });
        };
        let (folder, start) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
        Ok(Self {
            place: stores.place(folder, base)?,
            around_star: Some((start.into(), after.into())),
            is_folder: true,
        })
    }

    pub fn matches(&self, uri: &str) -> bool {
        let own = self.place.uri();
        let Some(name) =
            uri.strip_prefix(own.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'))
        else {
            return uri == own;
        };
        // Writers keep their markers and unfinished files under such names.
        let is_hidden = |part: &str| {
            part.starts_with('.')
                || part.starts_with('_') && !part.contains('=')
                || ["$folder$", ".tmp", ".part", ".crdownload", "~"].iter().any(|end| {
                    part.ends_with(end)
                        && !self.around_star.as_ref().is_some_and(|(_, own)| own.ends_with(end))
                })
        };
        let (start, end) = self.around_star.as_ref().map_or(("", ""), |(start, end)| (start, end));
        name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
            && !name.split('/').skip(usize::from(!start.is_empty())).any(is_hidden)
    }

    /// An object with no bytes is a folder's marker, or has no rows.
    pub fn list(&self) -> Result<Vec<Object>> {
        let (place, uri) = (&self.place, self.place.uri());
        let may_be_file = !self.is_folder && !place.path.as_ref().is_empty();
        let found = match may_be_file
            .then(|| place.head())
            .transpose()?
            .flatten()
            .filter(|meta| meta.size > 0)
        {
            Some(file) => vec![file],
            // A local file that has been removed or emptied.
            None if may_be_file
                && place.is_local()
                && place.path.extension().is_some()
                && !FilePath::new(&uri).is_dir()
                && FilePath::new(&uri).parent().is_some_and(FilePath::is_dir) =>
            {
                Vec::new()
            }
            None => place.list()?,
        };
        let objects =
            found.into_iter().filter(|meta| meta.size > 0).map(|meta| Object::listed(place, meta));
        Ok(objects.filter(|object| self.matches(&object.uri)).collect())
    }
}

/// What a Delta or Iceberg table says of itself.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// The versions that can still be read, up to this one.
    pub versions: Vec<i64>,
    pub columns: Vec<Column>,
    /// For each column, if the files know it by a number.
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

    /// Differs between two listings if the files could give other values for the same `columns`.
    pub fn signature(&self, columns: &[Column]) -> String {
        let ids = self
            .snapshot
            .iter()
            .flat_map(|snapshot| &snapshot.ids)
            .filter(|id| columns.iter().any(|column| column.name == id.name));
        serde_json::json!(Vec::from_iter(ids)).to_string()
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
