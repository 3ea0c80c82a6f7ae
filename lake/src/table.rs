//! One external table: how it is listed, for how long a listing serves, and what its columns are.

use std::collections::HashSet;
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Column, Error, OptionList, Result};
use viewmill_format::{DateOrders, Packing, check_width};

#[cfg(feature = "delta")]
use crate::delta;
#[cfg(feature = "iceberg")]
use crate::iceberg::{Current, Version};
use crate::parquet::Footers;
use crate::pattern::Pattern;
use crate::settings::{Kind, Settings};
use crate::{FILE_NAME, FieldId, Listing, Object, Stores, columns, hive};

/// With more versions than this between two listings, those between are not read one by one.
const MAX_STEPS: usize = 100;

/// What was settled when the table was made. This is part of the stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub are_inferred: bool,
    /// The columns that its folders' names give.
    pub partitions: Vec<Column>,
    #[serde(default)]
    pub are_partitions_inferred: bool,
    /// The orders of day and month that its first records showed.
    #[serde(default)]
    pub date_orders: DateOrders,
    /// For each name that a Delta or Iceberg table has had, the field that it first stood for.
    #[serde(default)]
    pub fields: Vec<FieldId>,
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
    /// The fields that scans have met, and that its inferred columns then lacked.
    late_columns: Mutex<Vec<Column>>,
    #[cfg(feature = "iceberg")]
    manifests: crate::iceberg::Manifests,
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
            let hive_prefix = match &settings.hive_prefix {
                Some(prefix) => stores.place(prefix, base)?.uri(),
                None => patterns.first().map(|first| first.place.uri()).unwrap_or_default(),
            };
            #[cfg(feature = "iceberg")]
            if settings.catalog_name.is_some() && stores.catalog.is_none() {
                return Err(Code::BadOption
                    .error("option \"table\" needs a connection of type 'iceberg_rest'"));
            }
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
                late_columns: Mutex::default(),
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
            Layout { are_inferred: columns.is_empty(), ..Layout::default() },
        )?;
        let taken = Instant::now();
        let listing = match partitions.or(lake.settings.hive_prefix.as_ref().map(|_| Vec::new())) {
            Some(_) if lake.settings.has_versions => {
                return Err(Code::BadOption.error(
                    "this format keeps its own partitions, and takes no WITH PARTITION COLUMNS",
                ));
            }
            Some(declared) => {
                let objects = lake.guarded(|| lake.objects())?;
                lake.layout.are_partitions_inferred = declared.is_empty();
                lake.layout.partitions = if declared.is_empty() {
                    hive::infer(&objects, &lake.hive_prefix)?
                } else {
                    declared
                };
                lake.keep(Listing::new(lake.labelled(objects)?, None, taken), true)
            }
            None => lake.list(true)?,
        };
        lake.layout.fields = listing.with_new_names(&[]);
        let mut notices =
            Vec::from_iter(listing.snapshot.as_ref().and_then(|it| it.notice.clone()));
        if listing.snapshot.is_none() {
            for (uri, pattern) in lake.settings.uris.iter().zip(&lake.patterns) {
                if !listing.objects.iter().any(|object| pattern.matches(&object.uri)) {
                    notices.push(lake.stores.secrets.hide_in(format!("no file matches {uri} yet")));
                }
            }
        }
        if columns.is_empty() {
            (columns, lake.layout.date_orders) = lake.infer(&listing, &mut notices)?;
        } else {
            lake.compare(&columns, &listing, &mut notices);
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

    /// Looks at the oldest file and the newest, for the order of their dates and for the declared
    /// `columns` that they lack. What is wrong with a file is left for a query to report.
    fn compare(&mut self, columns: &[Column], listing: &Listing, notices: &mut Vec<String>) {
        let mut found = listing.columns().to_vec();
        if listing.snapshot.is_none() {
            let by_age = |object: &&Arc<Object>| object.modified_micros;
            let objects = listing.objects.iter();
            let mut ends = Vec::from_iter(
                objects
                    .clone()
                    .min_by_key(by_age)
                    .into_iter()
                    .chain(objects.max_by_key(by_age))
                    .cloned(),
            );
            ends.dedup_by(|one, other| one.uri == other.uri);
            let Ok(inference) = self.guarded(|| columns::infer(self, &ends)) else { return };
            if !self.settings.text.has_header() {
                return;
            }
            self.layout.date_orders = inference.date_orders();
            found = inference.likely_columns();
        }
        let names = Vec::from_iter(found.iter().chain(&self.layout.partitions).map(|it| &it.name));
        for Column { name, .. } in
            columns.iter().filter(|it| Column::position(&names, &it.name).is_none())
        {
            notices.push(format!(
                "column \"{name}\" is not in the files that were looked at, and is NULL where it is absent"
            ));
        }
    }

    pub(crate) fn note_column(&self, column: Column) {
        let mut late = self.late_columns.lock();
        if late.iter().all(|other| other.name != column.name) && check_width(late.len() + 1).is_ok()
        {
            late.push(column);
        }
    }

    /// The columns that scans have found in its files, and that it is to gain if it lacks them.
    pub fn late_columns(&self) -> Vec<Column> {
        self.late_columns.lock().clone()
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn signature(&self) -> &str {
        &self.settings.signature
    }

    /// Whether it is a Delta or Iceberg table.
    pub fn has_versions(&self) -> bool {
        self.settings.has_versions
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
            false => Ok(Listing::new(self.labelled(self.objects()?)?, None, taken)),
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
        let mut found = Vec::new();
        for pattern in &patterns {
            // A folder that has been removed just loses its objects.
            found.extend(self.guarded(|| pattern.list(false))?.into_iter().flatten());
        }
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

    fn objects(&self) -> Result<Vec<Object>> {
        let may_be_of_table =
            !matches!(self.settings.kind, Kind::Records(format) if format.is_text());
        let mut objects = Vec::new();
        for pattern in &self.patterns {
            objects.extend(pattern.list(may_be_of_table)?.ok_or_else(|| pattern.missing())?);
        }
        let uris = HashSet::<&str>::from_iter(objects.iter().map(|object| object.uri.as_str()));
        for uri in objects.iter().map(|object| &object.uri) {
            if Packing::of(uri.as_ref()).is_some()
                && let Some((plain, _)) =
                    uri.rsplit_once('.').filter(|(plain, _)| uris.contains(plain))
            {
                let error = Code::BadData.error(format!("it may be a compressed copy of {plain}"));
                return Err(error
                    .at(uri)
                    .with_hint("remove or rename one of them, or leave it out of uris"));
            }
        }
        Ok(objects)
    }

    fn labelled(&self, mut objects: Vec<Object>) -> Result<Vec<Arc<Object>>> {
        for object in objects.iter_mut().filter(|_| !self.layout.partitions.is_empty()) {
            hive::label(
                object,
                &self.hive_prefix,
                &self.layout.partitions,
                self.layout.are_partitions_inferred,
            )?;
        }
        Ok(objects.into_iter().map(Arc::new).collect())
    }

    /// A Delta or Iceberg table's newest version.
    fn latest(&self, taken: Instant) -> Result<Listing> {
        let listing: Arc<Listing> = match self.settings.kind {
            #[cfg(feature = "delta")]
            Kind::Delta => {
                let place = &self.patterns[0].place;
                self.unless_known(delta::state(place)?, || {
                    delta::listing(place, &self.stores, None, self.settings.zone)
                })?
            }
            #[cfg(feature = "iceberg")]
            Kind::Iceberg => {
                let current = match &self.settings.catalog_name {
                    Some(name) => Current::in_catalog(&self.stores, name)?,
                    None => Current::at(&self.patterns[0].place)?,
                };
                self.unless_known(current.state.clone(), || {
                    current.listing(&self.stores, &self.manifests)
                })?
            }
            _ => unreachable!("only these have versions"),
        };
        Ok(Listing::new(listing.objects.clone(), listing.snapshot.clone(), taken))
    }

    /// Has the metadata `read` only if its `state` has changed.
    fn unless_known(
        &self,
        state: String,
        read: impl FnOnce() -> Result<Listing>,
    ) -> Result<Arc<Listing>> {
        if let Some((_, listing)) = self.last.lock().clone().filter(|(known, _)| *known == state) {
            return Ok(listing);
        }
        let table =
            self.settings.catalog_name.clone().unwrap_or_else(|| self.patterns[0].place.uri());
        let blame = |error: Error| {
            if error.message().starts_with(&table) { error } else { error.at(&table) }
        };
        let listing = Arc::new(Error::catch(read).map_err(blame)?);
        *self.last.lock() = Some((state, listing.clone()));
        Ok(listing)
    }

    /// One of the [steps](Self::steps) before `latest`.
    pub fn earlier(&self, latest: &Listing, version: i64) -> Result<Listing> {
        let snapshot = latest.snapshot.as_ref().expect("only a table with versions has steps");
        self.guarded(|| match self.settings.kind {
            #[cfg(feature = "delta")]
            Kind::Delta => delta::listing(
                &self.patterns[0].place,
                &self.stores,
                Some(version),
                self.settings.zone,
            ),
            #[cfg(feature = "iceberg")]
            Kind::Iceberg => {
                let at = snapshot.versions.iter().position(|other| *other == version);
                let file = snapshot.metadata_files[at.expect("it is one of them")].clone();
                Version::read(file, self.settings.catalog_name.is_none())?
                    .listing(&self.stores, &self.manifests)
            }
            _ => unreachable!("only these have versions"),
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

    /// The columns of its own schema, or else those of its files with the order of their dates.
    pub fn infer(
        &self,
        listing: &Listing,
        notices: &mut Vec<String>,
    ) -> Result<(Vec<Column>, DateOrders)> {
        if listing.snapshot.is_some() {
            return Ok((listing.columns().to_vec(), DateOrders::new()));
        }
        self.guarded(|| {
            if listing.objects.is_empty() {
                let message = format!("no file was found at {}", self.settings.uris.join(", "));
                return Err(Code::BadData
                    .error(message)
                    .with_hint("check the uris, or declare the columns"));
            }
            let mut inference = columns::infer(self, &listing.objects)?;
            inference.disagreement.take().map_or(Ok(()), Err)?;
            notices.append(&mut inference.warnings);
            Ok((inference.columns()?, inference.date_orders()))
        })
    }
}
