//! One epoch's changes to one query, as all its subscribers share them. Whoever first needs the
//! changes or their bytes works those out, on its own thread.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Epoch, Error, Result};
use viewmill_spill::{Memory, consolidate_within, is_large};

/// An event keeps at most this many encoded bytes for its other subscribers.
const MAX_ENCODED_BYTES: usize = 8 << 20;

/// Large epochs are added up one at a time, however many queries have them.
static ADDING_UP: Mutex<()> = Mutex::new(());

type Work = Box<dyn FnOnce() -> Result<Vec<ChangeBatch>> + Send>;

pub struct Event {
    pub epoch: Epoch,
    /// It is false while something that the query reads has an error, and so may lack rows.
    pub(crate) is_whole: bool,
    changes: LazyLock<Result<Vec<ChangeBatch>>, Work>,
    /// Each is a form, the place of a batch, and its bytes in that form.
    encodings: Mutex<Vec<(String, usize, Bytes)>>,
}

impl Event {
    pub(crate) fn new(
        epoch: Epoch,
        is_whole: bool,
        memory: &Memory,
        changes: impl FnOnce() -> Result<Vec<ChangeBatch>> + Send + 'static,
    ) -> Arc<Self> {
        let memory = memory.clone();
        let summed = move || {
            let changes = changes()?;
            let _turn = is_large(&changes, &memory).then(|| ADDING_UP.lock());
            consolidate_within(&changes, &memory)
        };
        let changes = LazyLock::new(Box::new(|| Error::catch(summed)) as Work);
        Arc::new(Self { epoch, is_whole, changes, encodings: Mutex::default() })
    }

    /// No row is in them twice, and the retractions come first.
    pub fn batches(&self) -> Result<&[ChangeBatch]> {
        self.changes.as_deref().map_err(Error::clone)
    }

    /// What `encode` makes of the batch at `place`. All who name the same `form` get the same bytes.
    pub fn encoded(
        &self,
        form: &str,
        place: usize,
        encode: impl FnOnce(&ChangeBatch) -> Result<Bytes>,
    ) -> Result<Bytes> {
        let batch = &self.batches()?[place];
        let mut encodings = self.encodings.lock();
        if let Some((.., bytes)) = encodings.iter().find(|it| it.0 == form && it.1 == place) {
            return Ok(bytes.clone());
        }
        let bytes = encode(batch)?;
        let kept: usize = encodings.iter().map(|(.., bytes)| bytes.len()).sum();
        if kept + bytes.len() <= MAX_ENCODED_BYTES {
            encodings.push((form.into(), place, bytes.clone()));
        }
        Ok(bytes)
    }
}
