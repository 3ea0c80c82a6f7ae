//! Bringing a lake table's views up to a listing. Only the files that differ are read, and if one of
//! them cannot be, nothing changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::datatypes::DataType;
use viewmill_change::{Code, Column, Error, RelationId, Result};
use viewmill_lake::{FILE_NAME, Lake, Listing, Scan};

use super::FileChanges;
use super::copy::{Cover, File};
use crate::catalog::Materialized;
use crate::engine::Shared;
use crate::epochs::Input;
use crate::journal::Record;
use crate::reads::Reader;
use crate::views::{spread, used_columns};

/// Files are read in groups of about this size, between which memory and cancellation are checked.
const GROUP_BYTES: u64 = 64 << 20;
const GROUP_FILES: usize = 512;
/// The longest that a follower sleeps before it looks whether its table is still there.
const MAX_REST: Duration = Duration::from_secs(3600);

type Watch<'a> = &'a dyn Fn() -> Result<()>;

impl Shared {
    fn lake(&self, id: RelationId) -> Result<(Arc<Lake>, Option<Cover>)> {
        let mut state = self.state.lock();
        state.catalog.lake_mut(id).map(|table| (table.lake.clone(), table.kept.cover.clone()))
    }

    /// Brings the table's views up to `listing`, unless they have seen a later one, or with none to a
    /// new listing. It also keeps the columns that are `wanted` from now on.
    pub fn sync_lake(
        &self,
        id: RelationId,
        listing: Option<Arc<Listing>>,
        wanted: Option<&[usize]>,
        watch: Watch,
    ) -> Result<()> {
        let turn = self.state.lock().catalog.lake_mut(id)?.turn.clone();
        let _turn = loop {
            match turn.try_lock_for(Duration::from_millis(20)) {
                Some(turn) => break turn,
                None => watch()?,
            }
        };
        let (lake, cover) = self.lake(id)?;
        let outcome = Error::catch(|| {
            let matched = self.state.lock().catalog.lake_mut(id)?.kept.matched;
            let listing = match listing {
                _ if cover.is_none() && wanted.is_none() => return Ok(()),
                Some(listing)
                    if matched.is_some_and(|(taken, digest)| {
                        listing.taken < taken || listing.digest == digest
                    }) =>
                {
                    return Ok(());
                }
                Some(listing) => listing,
                None => {
                    let lake = lake.clone();
                    super::watched(watch, move || lake.list(false))?
                }
            };
            if let Some(cover) = &cover {
                // An old version's files may be gone, and then the newest is read at once.
                let step = |version| {
                    self.step(
                        id,
                        &lake,
                        Arc::new(lake.snapshot(Some(version))?),
                        &cover.columns,
                        watch,
                    )
                };
                let _ = lake.steps(cover.version, &listing).into_iter().try_for_each(step);
                self.step(id, &lake, listing.clone(), &cover.columns, watch)?;
            }
            let held = cover.as_ref().map(|cover| &cover.columns[..]);
            let columns = Vec::from_iter(BTreeSet::from_iter(
                held.into_iter().chain(wanted).flatten().copied(),
            ));
            if held == Some(&columns) {
                Ok(())
            } else {
                self.step(id, &lake, listing, &columns, watch)
            }
        });
        let mut state = self.state.lock();
        let (title, is_serving) = (state.catalog.get(id)?.title(), state.is_serving);
        let trouble = outcome.clone().err().filter(|error| {
            cover.is_some()
                && wanted.is_none()
                && !error.is(Code::Cancelled)
                && !error.is(Code::Stopping)
        });
        if std::mem::replace(&mut state.catalog.lake_mut(id)?.trouble, trouble.clone()).is_none()
            && is_serving
        {
            trouble
                .into_iter()
                .for_each(|error| self.counters.warn(format!("{title} is retrying: {error}")));
        }
        outcome.map_err(|error| error.at(title))
    }

    /// Has the table keep `columns` of the files in `listing`. Its views hear of it unless those are
    /// other columns than before, which the caller asks for only of the same files.
    fn step(
        &self,
        id: RelationId,
        lake: &Arc<Lake>,
        listing: Arc<Listing>,
        columns: &[usize],
        watch: Watch,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let all = state.catalog.get(id)?.plain_columns();
        let column = |&at: &usize| {
            at.checked_sub(1)
                .map_or_else(|| Column::new(FILE_NAME, DataType::Utf8), |at| all[at].clone())
        };
        let (wanted, kept) =
            (Vec::from_iter(columns.iter().map(column)), &state.catalog.lake_mut(id)?.kept);
        let cover = Cover {
            columns: columns.to_vec(),
            signature: format!("{} {}", lake.signature(), listing.signature(&wanted)),
            version: listing.version(),
        };
        let before = kept.cover.clone();
        let is_alike = before
            .as_ref()
            .is_some_and(|old| old.columns == cover.columns && old.signature == cover.signature);
        let is_new = |object: &&Arc<viewmill_lake::Object>| {
            !is_alike
                || kept.files.get(&object.uri).is_none_or(|file| file.version != object.version)
        };
        let new = Vec::from_iter(listing.objects.iter().filter(is_new).cloned());
        let is_gone =
            |uri: &&String| listing.objects.binary_search_by(|object| object.uri.cmp(uri)).is_err();
        let mut files =
            BTreeMap::from_iter(kept.files.keys().filter(is_gone).map(|uri| (uri.clone(), None)));
        drop(state);

        files.extend(new.iter().map(|object| {
            (object.uri.clone(), Some(File { version: object.version.clone(), rows: Vec::new() }))
        }));
        let mut rest = &new[..];
        while !rest.is_empty() {
            watch().and_then(|()| self.check_memory())?;
            let mut bytes = 0;
            let count = rest
                .iter()
                .take(GROUP_FILES)
                .take_while(|object| (bytes < GROUP_BYTES, bytes += object.size).0)
                .count();
            let scan = Scan::new(lake.clone(), listing.clone(), &all, wanted.clone(), None)?
                .of(rest[..count].to_vec());
            for (object, rows) in Arc::new(scan).collect()? {
                let file =
                    files.get_mut(&object.uri).and_then(Option::as_mut).expect("it was asked for");
                file.rows.push(spread(&rows, columns, all.len() + 1));
            }
            rest = &rest[count..];
        }

        let mut state = self.state.lock();
        let table = state.catalog.lake_mut(id)?;
        // Its views may have been dropped meanwhile, or its options changed.
        if !Arc::ptr_eq(&table.lake, lake) || table.kept.cover != before {
            return Ok(());
        }
        let is_silent =
            before.as_ref().is_none_or(|old| old.columns != cover.columns) || files.is_empty();
        let (is_news, changes) = (
            !files.is_empty() || before.as_ref() != Some(&cover),
            FileChanges { cover: Some(cover), files: files.into_iter().collect() },
        );
        if !is_silent {
            state.seal(Input { files: vec![(id, changes)], ..Input::default() })?;
            state.journal.wake_keeper();
        } else if is_news {
            state.journal.note(Record::Files(id, changes.clone()));
            state.flush()?;
            let rows = state.catalog.lake_mut(id)?.kept.apply(changes);
            state.waste_retracted(&rows);
        }
        state.settle()?;
        let table = state.catalog.lake_mut(id)?;
        table.kept.matched = Some((listing.taken, listing.digest));
        table.has_caught_up.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Under `serve`, starts a thread for each lake table that has none, and has the others look again.
    pub fn follow_lakes(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        for id in Vec::from_iter(state.catalog.lakes.iter().copied().filter(|_| state.is_serving)) {
            match &mut state.catalog.lake_mut(id)?.follower {
                Some(thread) => thread.unpark(),
                none => {
                    let shared = Arc::downgrade(self);
                    *none = Some(
                        std::thread::Builder::new()
                            .name("lake".into())
                            .spawn(move || follow(&shared, id))?
                            .thread()
                            .clone(),
                    );
                }
            }
        }
        Ok(())
    }

    /// Lists the table if it is time to, and says how long to wait. It fails once the table is gone.
    fn poll(&self, id: RelationId, waited: Option<Duration>) -> Result<Option<Duration>> {
        let (lake, cover) = self.lake(id)?;
        let is_stopping = || {
            if self.is_stopping.load(Ordering::Relaxed) {
                Err(Code::Stopping.error("the server is stopping"))
            } else {
                Ok(())
            }
        };
        is_stopping()?;
        let interval = lake.interval(cover.is_some()).unwrap_or(MAX_REST);
        if let Some(rest) = waited.and_then(|waited| interval.checked_sub(waited)) {
            return Ok(Some(rest));
        }
        // A failure shows in the table's status, or to the next query that finds the cache too old.
        let _ = match cover {
            Some(_) => self.sync_lake(id, None, None, &is_stopping),
            None if lake.is_automatic() => lake.list(false).map(drop),
            None => Ok(()),
        };
        Ok(None)
    }
}

fn follow(shared: &Weak<Shared>, id: RelationId) {
    let is_current = |shared: Arc<Shared>| {
        shared
            .state
            .lock()
            .catalog
            .lake_mut(id)
            .is_ok_and(|table| table.kept.cover.is_none() || table.kept.matched.is_some())
    };
    // Only views that have come from the data folder need a listing at once.
    let mut polled_at = shared.upgrade().is_some_and(is_current).then(std::time::Instant::now);
    while let Some(Ok(rest)) =
        shared.upgrade().map(|shared| shared.poll(id, polled_at.map(|at| at.elapsed())))
    {
        match rest {
            Some(rest) => std::thread::park_timeout(rest),
            None => polled_at = Some(std::time::Instant::now()),
        }
    }
}

impl Reader<'_> {
    /// Has the lake tables that `views` read keep what those need, before they are built.
    pub fn load_lakes<'v>(&self, views: impl Iterator<Item = &'v Materialized>) -> Result<()> {
        let (lakes, mut wanted) =
            (self.shared.state.lock().catalog.lakes.clone(), BTreeMap::<_, Vec<usize>>::new());
        for view in views {
            for &id in lakes.iter().filter(|id| view.inputs.contains(id)) {
                wanted.entry(id).or_default().extend(used_columns(&view.kept.plan, id));
            }
        }
        wanted.into_iter().try_for_each(|(id, columns)| {
            self.shared.sync_lake(id, None, Some(&columns), &|| self.running.interrupt.check())
        })
    }
}
