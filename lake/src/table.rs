//! One external table: how it is listed, for how long a listing serves, and what its columns are.

use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Column, Error, OptionList, Result};
use viewmill_format::{Inference, columns_of};

use crate::align::check_names;
use crate::listing::Pattern;
use crate::parquet::{Footers, ParquetFile};
use crate::records::RecordFile;
use crate::settings::{Kind, Settings};
use crate::{FILE_NAME, Listing, Object, Stores, hive};

/// With more versions than this between two listings, those between are not read one by one.
const MAX_STEPS: usize = 100;
/// The most files whose records are looked at to infer types.
const MAX_SAMPLES: usize = 20;

/// What was settled when the table was made. This is part of the stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub are_inferred: bool,
    /// The columns that its folders' names give.
    pub partitions: Vec<Column>,
}

pub struct Lake {
    pub(crate) settings: Settings,
    pub(crate) layout: Layout,
    pub(crate) footers: Footers,
    pub(crate) stores: Stores,
    pub(crate) patterns: Vec<Pattern>,
    base: std::path::PathBuf,
    hive_prefix: String,
    cache: Mutex<Option<Arc<Listing>>>,
    /// A Delta or Iceberg table's last listing, with what its metadata's folder then held.
    last: Mutex<Option<(String, Arc<Listing>)>>,
    #[cfg(feature = "iceberg")]
    pub(crate) manifests: crate::iceberg::Manifests,
}

impl Lake {
    /// A table that was made before. This asks nothing of the store. Local paths start from `base`.
    pub fn open(
        options: OptionList,
        base: &FilePath,
        mut stores: Stores,
        layout: Layout,
    ) -> Result<Self> {
        let (options, secrets) = options.resolved()?;
        stores.secrets.extend(secrets);
        let secrets = stores.secrets.clone();
        let open = || {
            let settings = Settings::new(options, !layout.are_inferred)?;
            let patterns = settings
                .uris
                .iter()
                .map(|uri| Pattern::new(uri, base, &stores))
                .collect::<Result<Vec<_>>>()?;
            let hive_prefix = settings
                .hive_prefix
                .as_ref()
                .map_or(Ok(patterns[0].place.clone()), |prefix| stores.place(prefix, base))?
                .uri();
            Ok(Self {
                settings,
                layout,
                footers: Footers::default(),
                stores,
                patterns,
                base: base.into(),
                hive_prefix,
                cache: Mutex::default(),
                last: Mutex::default(),
                #[cfg(feature = "iceberg")]
                manifests: Default::default(),
            })
        };
        open().map_err(|error| secrets.hide(error))
    }

    /// A new table with its columns, and notices. With no `columns` or no `partitions`, those are inferred.
    pub fn create(
        options: OptionList,
        base: &FilePath,
        stores: Stores,
        mut columns: Vec<Column>,
        partitions: Option<Vec<Column>>,
    ) -> Result<(Self, Vec<Column>, Vec<String>)> {
        let mut lake = Self::open(
            options,
            base,
            stores,
            Layout { are_inferred: columns.is_empty(), partitions: Vec::new() },
        )?;
        let (taken, mut notices) = (Instant::now(), Vec::new());
        let listing = match partitions.or(lake.settings.hive_prefix.as_ref().map(|_| Vec::new())) {
            Some(_) if lake.settings.has_versions => {
                return Err(Code::BadOption.error(
                    "this format keeps its own partitions, and takes no WITH PARTITION COLUMNS",
                ));
            }
            Some(declared) => {
                let objects = lake.guarded(|| lake.objects(&lake.patterns))?;
                lake.layout.partitions = if declared.is_empty() {
                    hive::infer(&objects, &lake.hive_prefix)?
                } else {
                    declared
                };
                lake.keep(Listing::new(lake.labelled(objects)?, None, taken), true)
            }
            None => lake.list(true)?,
        };
        let found = lake.guarded(|| lake.infer(&listing, &mut notices));
        if columns.is_empty() {
            columns = found?;
        } else if let Ok(found) = found
            && lake.has_names()
        {
            let names = Vec::from_iter(
                found.iter().chain(&lake.layout.partitions).map(|column| &column.name),
            );
            let absent =
                columns.iter().filter(|column| Column::position(&names, &column.name).is_none());
            notices = absent.map(|column| format!("column \"{}\" is not in the files that were looked at, and is NULL where it is absent", column.name)).collect();
        } else {
            notices = Vec::from_iter(
                listing.objects.is_empty().then(|| "no file matches its uris yet".into()),
            );
        }
        columns
            .retain(|column| lake.layout.partitions.iter().all(|other| other.name != column.name));
        columns.extend(lake.layout.partitions.clone());
        if columns.iter().any(|column| column.name == FILE_NAME) {
            return Err(Code::BadStatement
                .error("_FILE_NAME is reserved for each row's file")
                .with_hint("declare the columns without it"));
        } else if lake.settings.needs_filter && lake.partition_columns(&listing).is_empty() {
            return Err(
                Code::BadOption.error("require_hive_partition_filter needs partition columns")
            );
        }
        Ok((lake, columns, notices))
    }

    /// Whether its files name their columns.
    fn has_names(&self) -> bool {
        self.settings.text.has_header()
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn signature(&self) -> &str {
        &self.settings.signature
    }

    /// Whether its own metadata gives its columns, so that they follow that.
    pub fn follows_schema(&self) -> bool {
        self.settings.has_versions && self.layout.are_inferred
    }

    /// The columns of which a query must filter on one, if it must.
    pub fn required_filter<'a>(&'a self, listing: &'a Listing) -> Option<Vec<&'a str>> {
        self.settings.needs_filter.then(|| self.partition_columns(listing))
    }

    fn partition_columns<'a>(&'a self, listing: &'a Listing) -> Vec<&'a str> {
        let own = listing.snapshot.iter().flat_map(|snapshot| &snapshot.partition_columns);
        self.layout
            .partitions
            .iter()
            .map(|column| &column.name)
            .chain(own)
            .map(String::as_str)
            .collect()
    }

    pub fn is_automatic(&self) -> bool {
        !self.settings.is_manual && !self.settings.max_staleness.is_zero()
    }

    /// How often it is listed in the background, if it is: for views, or to keep its cache young.
    pub fn interval(&self, has_views: bool) -> Option<Duration> {
        has_views
            .then_some(self.settings.poll_interval)
            .into_iter()
            .chain(self.is_automatic().then(|| self.settings.max_staleness / 2))
            .min()
    }

    pub(crate) fn hide(&self, error: Error) -> Error {
        self.stores.secrets.hide(error)
    }

    fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Error::catch(work).map_err(|error| self.hide(error))
    }

    /// The cached listing, while it is young enough to be used.
    pub fn cached(&self) -> Option<Arc<Listing>> {
        self.cache
            .lock()
            .clone()
            .filter(|listing| listing.taken.elapsed() < self.settings.max_staleness)
    }

    /// Lists it now. A manual cache takes the result only if that `is_asked` for, or if it is the first.
    pub fn list(&self, is_asked: bool) -> Result<Arc<Listing>> {
        let taken = Instant::now();
        let listing = self.guarded(|| match self.settings.has_versions {
            true => self.latest(taken),
            false => Ok(Listing::new(self.labelled(self.objects(&self.patterns)?)?, None, taken)),
        })?;
        Ok(self.keep(listing, is_asked))
    }

    fn keep(&self, listing: Listing, is_asked: bool) -> Arc<Listing> {
        let (listing, mut cache) = (Arc::new(listing), self.cache.lock());
        let replaces = |old: &Arc<Listing>| {
            old.taken <= listing.taken && (is_asked || !self.settings.is_manual)
        };
        if !self.settings.max_staleness.is_zero() && cache.as_ref().is_none_or(replaces) {
            *cache = Some(listing.clone());
        }
        listing
    }

    /// Lists only what is under `uris` again, and keeps the cache's other objects and its age.
    pub fn list_only(&self, uris: &[String]) -> Result<()> {
        let patterns = uris
            .iter()
            .map(|uri| Pattern::new(uri, &self.base, &self.stores))
            .collect::<Result<Vec<_>>>()?;
        let is_inside = |part: &Pattern| {
            self.patterns.iter().any(|own| {
                format!("{}/", part.place.uri())
                    .starts_with(&format!("{}/", own.place.uri().trim_end_matches('/')))
            })
        };
        if let Some((uri, _)) = uris.iter().zip(&patterns).find(|(_, part)| !is_inside(part)) {
            return Err(Code::BadOption.error(format!("{uri} is not under the table's uris")));
        } else if self.settings.has_versions || self.cached().is_none() {
            return self.list(true).map(drop);
        }
        let mut found = self.guarded(|| self.objects(&patterns))?;
        found.retain(|object| self.patterns.iter().any(|own| own.matches(&object.uri)));
        let (found, mut cache) = (self.labelled(found)?, self.cache.lock());
        if let Some(old) = cache.take() {
            let others = old
                .objects
                .iter()
                .filter(|object| !patterns.iter().any(|part| part.matches(&object.uri)));
            *cache = Some(Arc::new(Listing::new(
                others.cloned().chain(found).collect(),
                None,
                old.taken,
            )));
        }
        Ok(())
    }

    fn objects(&self, patterns: &[Pattern]) -> Result<Vec<Object>> {
        Ok(patterns
            .iter()
            .map(Pattern::list)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    }

    fn labelled(&self, mut objects: Vec<Object>) -> Result<Vec<Arc<Object>>> {
        for object in objects.iter_mut().filter(|_| !self.layout.partitions.is_empty()) {
            hive::label(object, &self.hive_prefix, &self.layout.partitions)?;
        }
        Ok(objects.into_iter().map(Arc::new).collect())
    }

    /// A Delta or Iceberg table's newest version. Its metadata is read only if its files have changed.
    fn latest(&self, taken: Instant) -> Result<Listing> {
        let (state, last) = (self.metadata_state()?, self.last.lock().clone());
        let listing = match last.filter(|(before, _)| *before == state) {
            Some((_, listing)) => listing,
            None => Arc::new(self.snapshot(None)?),
        };
        *self.last.lock() = Some((state, listing.clone()));
        Ok(Listing::new(listing.objects.clone(), listing.snapshot.clone(), taken))
    }

    fn metadata_state(&self) -> Result<String> {
        match self.settings.kind {
            #[cfg(feature = "delta")]
            Kind::Delta => self.delta_state(),
            #[cfg(feature = "iceberg")]
            Kind::Iceberg => {
                self.iceberg_metadata().map(|file| format!("{} {}", file.uri, file.version))
            }
            _ => unreachable!("only these have versions"),
        }
    }

    /// One of a Delta or Iceberg table's versions, or with none given the newest.
    pub fn snapshot(&self, version: Option<i64>) -> Result<Listing> {
        let listing = self.guarded(|| match (self.settings.kind, version) {
            #[cfg(feature = "delta")]
            (Kind::Delta, version) => self.delta(version),
            #[cfg(feature = "iceberg")]
            (Kind::Iceberg, version) => self.iceberg(version),
            _ => unreachable!("only these have versions"),
        });
        let uri = self.patterns[0].place.uri();
        listing.map_err(|error| {
            if error.message().starts_with(&uri) { error } else { self.hide(error.at(uri)) }
        })
    }

    /// The versions that came after `version` and before that of `listing`.
    pub fn steps(&self, version: Option<i64>, listing: &Listing) -> Vec<i64> {
        let versions =
            listing.snapshot.iter().flat_map(|snapshot| snapshot.versions.iter().rev().skip(1));
        let earlier = Vec::from_iter(versions.take(MAX_STEPS).copied());
        let count = earlier.iter().position(|other| Some(*other) == version).unwrap_or(0);
        earlier.into_iter().take(count).rev().collect()
    }

    /// The columns of its own schema, or else those of its oldest file and its newest.
    pub fn infer(&self, listing: &Listing, notices: &mut Vec<String>) -> Result<Vec<Column>> {
        if listing.snapshot.is_some() {
            return Ok(listing.columns().to_vec());
        }
        let mut objects = listing.objects.clone();
        objects.sort_by_key(|object| object.modified_micros);
        let Some(newest) = objects.last() else {
            let error = Code::BadData
                .error(format!("no file was found at {}", self.settings.uris.join(", ")));
            return Err(self.hide(error).with_hint("check the uris, or declare the columns"));
        };
        let mut columns = self.columns_in(&objects, notices)?;
        if objects.len() > 1 {
            let later = self.columns_in(std::slice::from_ref(newest), &mut Vec::new())?;
            let names = Vec::from_iter(later.iter().map(|column| &column.name));
            if self.settings.kind != Kind::Records(viewmill_format::Format::Json) {
                check_names(&names, &columns, true).map_err(|error| newest.blame(error))?;
            }
            columns.extend(Vec::from_iter(
                later
                    .iter()
                    .filter(|column| columns.iter().all(|other| other.name != column.name))
                    .cloned(),
            ));
        }
        Ok(columns)
    }

    /// The columns of the first of `objects`, whose types may take several to tell.
    fn columns_in(
        &self,
        objects: &[Arc<Object>],
        notices: &mut Vec<String>,
    ) -> Result<Vec<Column>> {
        let first = &objects[0];
        let columns = match self.settings.kind {
            Kind::Records(format) => {
                let mut inference = Inference::default();
                for object in objects.iter().take(MAX_SAMPLES) {
                    if inference.wants_more() {
                        RecordFile::open(object, format, &self.settings)
                            .and_then(|file| file.sample(&mut inference))
                            .map_err(|error| object.blame(error))?;
                    }
                }
                notices.append(&mut inference.warnings);
                Ok(inference.columns())
            }
            #[cfg(feature = "orc")]
            Kind::Orc => {
                Error::catch(|| columns_of(&crate::orc::OrcFile::open(first.clone())?.schema()))
            }
            _ => Error::catch(|| {
                columns_of(ParquetFile::open(first.clone(), &self.footers)?.schema())
            }),
        };
        let none = || Code::BadData.error("no columns were found").with_hint("declare them");
        columns
            .and_then(|columns| if columns.is_empty() { Err(none()) } else { Ok(columns) })
            .map_err(|error| first.blame(error))
    }
}
