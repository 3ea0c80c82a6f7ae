//! Bringing a lake table's views up to a listing. Only the files that differ are read, and if one of
//! them cannot be, nothing changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::datatypes::DataType;
use viewmill_change::{Code, Column, Error, RelationId, Result};
use viewmill_lake::{FILE_NAME, Lake, Listing, Scan};

use crate::commands::{Command, LakeStep};
use crate::ddl::follow_widening;
use crate::interrupt::{PATIENCE, Watch};
use crate::lake_state::{Cover, File, FileChanges, Kept, LakeState, check_names, spread};
use crate::shared::Shared;
use crate::snapshot::Snapshot;

/// Files are read in groups of about this size, between which memory and cancellation are checked.
const GROUP_BYTES: u64 = 64 << 20;
const GROUP_FILES: usize = 512;
/// The longest that a follower sleeps before it looks whether its table is still there.
const MAX_REST: Duration = Duration::from_secs(3600);

/// Does `work`, which waits on a store, on a thread of its own, so that `watch` can end the wait.
pub(crate) fn watched<T: Send + 'static>(
    watch: Watch,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = crossbeam::channel::bounded(1);
    std::thread::Builder::new()
        .name("listing".into())
        .spawn(move || sender.send(Error::catch(work)).is_ok())?;
    loop {
        match outcome.recv_timeout(PATIENCE) {
            Ok(outcome) => return outcome,
            Err(_) => watch()?,
        }
    }
}

/// Brings the table's views up to `listing`, unless they have seen a later one, or with none to a
/// new listing. It also keeps the columns that are `wanted` from now on.
pub(crate) fn sync_lake(
    shared: &Shared,
    id: RelationId,
    listing: Option<Arc<Listing>>,
    wanted: Option<&[usize]>,
    watch: Watch,
) -> Result<()> {
    let follower = shared.published.latest().lake(id)?.follower.clone();
    let _turn = follower.take_turn(watch)?;
    let LakeState { lake, kept: Kept { cover, matched, .. }, .. } =
        shared.published.latest().lake(id)?.clone();
    let outcome = Error::catch(|| {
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
                watched(watch, move || lake.list(false))?
            }
        };
        if let Some(cover) = &cover {
            // Views that cannot take the new types go on for as long as the values fit the old ones.
            let refusal = follow_widening(shared, id, &listing, watch).err();
            let explained = |error: Error| match &refusal {
                Some(refusal) => error.with_hint(format!(
                    "the writer has widened a column, and the views cannot follow: {}; drop that, \
                     and make it again afterwards",
                    refusal.message()
                )),
                None => error,
            };
            // An old version's files may be gone, and then the newest is read at once.
            let to_version = |version| {
                step(
                    shared,
                    id,
                    &lake,
                    Arc::new(lake.earlier(&listing, version)?),
                    &cover.columns,
                    watch,
                )
            };
            let _ = lake.steps(cover.version, &listing).into_iter().try_for_each(to_version);
            step(shared, id, &lake, listing.clone(), &cover.columns, watch).map_err(explained)?;
        }
        let held = cover.as_ref().map(|cover| &cover.columns[..]);
        let columns =
            Vec::from_iter(BTreeSet::from_iter(held.into_iter().chain(wanted).flatten().copied()));
        if held == Some(&columns) {
            Ok(())
        } else {
            step(shared, id, &lake, listing, &columns, watch)
        }
    });
    let title = shared.published.latest().catalog.get(id)?.title();
    match &outcome {
        Ok(()) => *follower.trouble.lock() = None,
        // These tell nothing of how the views that are there already stand.
        Err(error) if wanted.is_some() || error.is(Code::Cancelled) || error.is(Code::Stopping) => {
        }
        Err(error) => {
            if follower.trouble.lock().replace(error.clone()).is_none() {
                shared.environment.counters.alert(format_args!("{title} is retrying: {error}"));
            }
        }
    }
    outcome.map_err(|error| error.at(title))
}

/// Has the table keep `columns` of the files in `listing`. Its views hear of it unless those are
/// other columns than before, which the caller asks for only of the same files.
fn step(
    shared: &Shared,
    id: RelationId,
    lake: &Arc<Lake>,
    listing: Arc<Listing>,
    columns: &[usize],
    watch: Watch,
) -> Result<()> {
    let snapshot = shared.published.latest();
    let all = snapshot.catalog.get(id)?.plain_columns();
    let column = |&at: &usize| {
        at.checked_sub(1)
            .map_or_else(|| Column::new(FILE_NAME, DataType::Utf8), |at| all[at].clone())
    };
    let (wanted, kept) = (Vec::from_iter(columns.iter().map(column)), &snapshot.lake(id)?.kept);
    check_names(&snapshot.catalog, id, &listing, wanted.iter().map(|column| &column.name))?;
    let before = kept.cover.clone();
    let former = before.as_ref().map(|cover| cover.fields.clone()).unwrap_or_default();
    let cover = Cover {
        columns: columns.to_vec(),
        signature: lake.signature().into(),
        version: listing.version(),
        fields: listing.fields(&wanted, &former),
    };
    let scan = || Scan::new(lake.clone(), &listing, &all, &wanted, &former, None);
    // A column that has been dropped is an error even if no file is new.
    scan()?;
    let is_alike =
        before.as_ref().is_some_and(|old| Cover { version: cover.version, ..old.clone() } == cover);
    let is_new = |object: &&Arc<viewmill_lake::Object>| {
        !is_alike || kept.files.get(&object.uri).is_none_or(|file| file.version != object.version)
    };
    let new = Vec::from_iter(listing.objects.iter().filter(is_new).cloned());
    let is_gone =
        |uri: &&String| listing.objects.binary_search_by(|object| object.uri.cmp(uri)).is_err();
    let mut files =
        BTreeMap::from_iter(kept.files.keys().filter(is_gone).map(|uri| (uri.clone(), None)));
    drop(snapshot);

    files.extend(
        new.iter().map(|object| {
            (object.uri.clone(), Some(File::new(object.version.clone(), Vec::new())))
        }),
    );
    let mut rest = &new[..];
    while !rest.is_empty() {
        watch().and_then(|()| shared.check_memory())?;
        let mut bytes = 0;
        let count = rest
            .iter()
            .take(GROUP_FILES)
            .take_while(|object| (bytes < GROUP_BYTES, bytes += object.size).0)
            .count();
        let scan = Arc::new(scan()?.of(rest[..count].to_vec()));
        let read = scan.clone().collect()?;
        scan.warnings().into_iter().for_each(|warning| shared.warn(warning));
        for (object, rows) in read {
            let file =
                files.get_mut(&object.uri).and_then(Option::as_mut).expect("it was asked for");
            file.rows.push(spread(&shared.environment.memory.keep(rows), columns, all.len() + 1));
        }
        rest = &rest[count..];
    }

    let step = Box::new(LakeStep {
        table: id,
        lake: lake.clone(),
        before,
        changes: FileChanges { cover: Some(cover), files: files.into_iter().collect() },
        matched: (listing.taken, listing.digest),
    });
    shared.coordinator.call(watch, |reply| Command::ChangeFiles(step, reply))
}

/// Starts a thread for each lake table that has none, and has the others look again.
pub(super) fn follow_lakes(shared: &Arc<Shared>, snapshot: &Snapshot) -> Result<()> {
    for (&id, table) in snapshot.lakes.iter().filter(|(id, _)| snapshot.catalog.is_named(**id)) {
        if table.follower.thread.get().is_some() {
            table.follower.wake();
            continue;
        }
        let shared = Arc::downgrade(shared);
        let follower = table.follower.clone();
        // Only views that have come from the data folder need a listing at once.
        let is_current = table.kept.cover.is_none() || table.kept.matched.is_some();
        std::thread::Builder::new().name("lake".into()).spawn(move || {
            // Two sessions may have started one each.
            if follower.thread.set(std::thread::current()).is_ok() {
                follow(&shared, id, is_current.then(Instant::now));
            }
        })?;
    }
    Ok(())
}

/// Lists the table if it is time to, and says how long to wait. It fails once the table is gone.
fn poll(shared: &Shared, id: RelationId, waited: Option<Duration>) -> Result<Option<Duration>> {
    shared.check_running()?;
    let LakeState { lake, kept: Kept { cover, .. }, .. } =
        shared.published.latest().lake(id)?.clone();
    let interval = lake.interval(cover.is_some()).unwrap_or(MAX_REST);
    if let Some(rest) = waited.and_then(|waited| interval.checked_sub(waited)) {
        return Ok(Some(rest));
    }
    // A failure shows in the table's status, or to the next query that finds the cache too old.
    let _ = match cover {
        Some(_) => sync_lake(shared, id, None, None, &|| shared.check_running()),
        None if lake.is_automatic() => lake.list(false).map(drop),
        None => Ok(()),
    };
    Ok(None)
}

fn follow(shared: &Weak<Shared>, id: RelationId, mut polled_at: Option<Instant>) {
    while let Some(Ok(rest)) =
        shared.upgrade().map(|shared| poll(&shared, id, polled_at.map(|at| at.elapsed())))
    {
        match rest {
            Some(rest) => std::thread::park_timeout(rest),
            None => polled_at = Some(Instant::now()),
        }
    }
}
