//! What the engine holds of a lake table. A query reads its files where they are. For the views over
//! one, its listings are compared, and each difference becomes one epoch.
//!
//! In a lake table's changes the first column is each row's file, and the table's own follow.

mod kept;
mod names;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use arrow::array::{ArrayRef, NullArray};
use parking_lot::{Mutex, MutexGuard};
use viewmill_catalog::{Catalog, Connector};
use viewmill_change::{ChangeBatch, Error, OptionList, Result};
use viewmill_lake::{Lake, Stores};

use crate::interrupt::{PATIENCE, Watch};
pub(crate) use kept::{Cover, File, FileChanges, Kept, widened};
pub(crate) use names::{check_names, known_fields, with_names_of};

#[derive(Clone)]
pub(crate) struct LakeState {
    pub lake: Arc<Lake>,
    pub kept: Kept,
    pub follower: Arc<Follower>,
}

/// What those who list a lake table for its views share.
#[derive(Default)]
pub(crate) struct Follower {
    /// Is held from a listing until the views have it.
    turn: Mutex<()>,
    pub thread: OnceLock<Thread>,
    /// Why its views are not being brought up to date.
    pub trouble: Mutex<Option<Error>>,
    /// Its views have matched a listing since the start.
    pub has_caught_up: AtomicBool,
}

impl Follower {
    pub fn take_turn(&self, watch: Watch) -> Result<MutexGuard<'_, ()>> {
        loop {
            match self.turn.try_lock_for(PATIENCE) {
                Some(turn) => return Ok(turn),
                None => watch()?,
            }
        }
    }

    /// Has its thread look at the table again.
    pub fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}

impl LakeState {
    /// One whose options have not been read yet. It is given its own `lake` before it is listed.
    pub fn unopened() -> Result<Self> {
        let mut options = OptionList::default();
        options.set("format".into(), "PARQUET".into());
        options.set("uris".into(), "/".into());
        let lake = Lake::open(options, "".as_ref(), Default::default(), Default::default())?;
        Ok(Self { lake: Arc::new(lake), kept: Kept::default(), follower: Arc::default() })
    }
}

pub(crate) fn stores(catalog: &Catalog, connector: &Connector) -> Result<Stores> {
    match catalog.shared_options(connector) {
        Some(shared) => Stores::new(shared.clone()),
        None => Ok(Stores::default()),
    }
}

/// This asks nothing of the store.
pub(crate) fn open_lake(catalog: &Catalog, connector: &Connector) -> Result<Lake> {
    let layout = connector.lake.clone().unwrap_or_default();
    Lake::open(
        connector.own_options(),
        connector.base_of_uris(),
        stores(catalog, connector)?,
        layout,
    )
}

/// `batch`'s columns at `places` among `width`, of which the others are never looked at.
pub(crate) fn spread(batch: &ChangeBatch, places: &[usize], width: usize) -> ChangeBatch {
    let mut columns = vec![Arc::new(NullArray::new(batch.len())) as ArrayRef; width];
    places.iter().zip(batch.columns()).for_each(|(&place, column)| columns[place] = column.clone());
    batch.with_columns(columns)
}
