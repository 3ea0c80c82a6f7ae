//! A *run* is a batch that never changes. A checkpoint writes it once, and later ones only name it.
//! After a restart it may be only in the data folder, and is read when its rows are first wanted.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Error, Result, StateSize};
use viewmill_spill::{Memory, Region};

use crate::gather::Block;
use crate::run_files::Filed;

/// It is cheap to clone.
#[derive(Clone)]
pub struct Run(Arc<Contents>);

struct Contents {
    loaded: OnceLock<Loaded>,
    /// Where the data folder has it. Its copies in memory and in a spill file share this.
    filed: Arc<Mutex<Option<Filed>>>,
    len: usize,
}

struct Loaded {
    block: Block,
    /// Where the rows are, if they are in a spill file.
    region: Option<Arc<Region>>,
}

impl Run {
    pub fn new(rows: ChangeBatch) -> Self {
        let len = rows.len();
        let loaded = Loaded { block: Block::new(rows), region: None }.into();
        Self(Arc::new(Contents { loaded, filed: Arc::default(), len }))
    }

    /// One that is only in the data folder.
    pub(crate) fn at(filed: Filed) -> Self {
        let len = filed.extent.rows;
        let filed = Arc::new(Mutex::new(Some(filed)));
        Self(Arc::new(Contents { loaded: OnceLock::new(), filed, len }))
    }

    fn with(&self, loaded: OnceLock<Loaded>) -> Self {
        Self(Arc::new(Contents { loaded, filed: self.0.filed.clone(), len: self.0.len }))
    }

    /// The same run with its rows in a spill file. Its rows must be in memory.
    pub(crate) fn parked(&self, memory: &Memory) -> Result<Self> {
        let old = &self.0.loaded.get().expect("it is in memory").block;
        let (rows, region) = memory.park(&old.rows)?;
        Ok(self.with(Loaded { block: old.moved(rows), region: Some(region) }.into()))
    }

    /// The same run without its rows, if the data folder has them.
    pub(crate) fn unloaded(&self) -> Self {
        if self.filed().is_some() { self.with(OnceLock::new()) } else { self.clone() }
    }

    pub(crate) fn filed(&self) -> Option<Filed> {
        self.0.filed.lock().clone()
    }

    pub(crate) fn set_filed(&self, filed: Filed) {
        *self.0.filed.lock() = Some(filed);
    }

    /// A number that only its own copies share, for as long as one of them lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0.filed).addr()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    /// Whether its rows take memory.
    pub(crate) fn is_hot(&self) -> bool {
        self.0.loaded.get().is_some_and(|loaded| loaded.region.is_none())
    }

    /// Its rows, which it keeps from now on. As with a [`Region`], damage is [thrown](Error::throw).
    pub(crate) fn block(&self, memory: &Memory) -> &Block {
        let loaded = self.0.loaded.get_or_init(|| {
            let rows = self.read().unwrap_or_else(|error| error.throw());
            match memory.is_pressed().then(|| memory.park(&rows)) {
                Some(Ok((rows, region))) => {
                    Loaded { block: Block::new(rows), region: Some(region) }
                }
                _ => Loaded { block: Block::new(rows), region: None },
            }
        });
        loaded.region.iter().for_each(|region| region.check_once());
        &loaded.block
    }

    /// Its rows, which it does not keep if it did not have them.
    pub fn read(&self) -> Result<ChangeBatch> {
        self.read_some(None)
    }

    /// As [`Self::read`], with `columns` for only those.
    pub(crate) fn read_some(&self, columns: Option<&[usize]>) -> Result<ChangeBatch> {
        let Some(Loaded { block, region }) = self.0.loaded.get() else {
            return self.filed().expect("a run is loaded or filed").read(columns);
        };
        Error::catch(|| {
            region.iter().for_each(|region| region.check_once());
            Ok(columns.map_or_else(|| block.rows.clone(), |columns| block.rows.project(columns)))
        })
    }

    /// The sum of its diffs, and how many of them add no row.
    pub(crate) fn tally(&self) -> (i64, usize) {
        match (self.filed(), self.0.loaded.get()) {
            (Some(Filed { extent, .. }), _) => (extent.total, extent.retractions),
            (None, loaded) => {
                let diffs = loaded.expect("a run is loaded or filed").block.rows.diffs();
                let total = diffs.iter().fold(0i64, |sum, diff| sum.wrapping_add(*diff));
                (total, diffs.iter().filter(|diff| **diff <= 0).count())
            }
        }
    }

    pub fn size(&self) -> StateSize {
        let rows = self.len();
        let on_disk = |disk_bytes| StateSize { rows, bytes: 0, disk_bytes };
        match self.0.loaded.get() {
            Some(Loaded { region: Some(region), .. }) => on_disk(region.disk_bytes()),
            Some(Loaded { block, .. }) => StateSize::in_memory(rows, block.rows.bytes()),
            None => on_disk(self.filed().map_or(0, |filed| filed.extent.bytes as usize)),
        }
    }
}
