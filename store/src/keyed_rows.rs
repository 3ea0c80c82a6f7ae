//! Reads the rows of a table with a key, as they are now or as they were in a version.
//!
//! All versions share the table's one index, which knows only the present. Where it points into a
//! segment that a version has, at a row with the key, that row has not changed since and is the
//! answer. The other keys are looked for among the version's rows that have died since. A version
//! indexes those when it first needs them, so each costs it once, and the writer nothing.
//!
//! After a restart, a table with cold rows has no index until the first look-up or write makes it.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray};
use parking_lot::{Mutex, RwLock};
use viewmill_change::{BATCH_ROWS, ChangeBatch, KeyTable, Result, as_key, equality};
use viewmill_spill::{Bag, Relief};

use crate::deaths::Tick;
use crate::key_codes::Coder;
use crate::key_index::KeyIndex;
use crate::partitions::Part;
use crate::segments::{Place, Segments};
use crate::shape::Shape;

/// The rows of a version that have died since it was taken, by key.
struct Displaced {
    keys: KeyTable,
    places: Vec<Place>,
    /// It has the rows that died at earlier ticks than this.
    before: Tick,
}

pub(crate) struct KeyedRows {
    pub shape: Arc<Shape>,
    pub segments: Segments,
    pub coder: Arc<Coder>,
    pub index: Arc<RwLock<KeyIndex>>,
    /// It is set once the index has every key.
    is_indexed: Arc<OnceLock<Result<()>>>,
    pub count: usize,
    displaced: Mutex<Option<Box<Displaced>>>,
}

impl KeyedRows {
    pub fn new(shape: &Arc<Shape>) -> Result<Self> {
        Ok(Self {
            shape: shape.clone(),
            segments: Segments::new(&shape.memory),
            is_indexed: Arc::new(Ok(()).into()),
            coder: Arc::new(Coder::new(&shape.key_types())?),
            index: Arc::default(),
            count: 0,
            displaced: Mutex::new(None),
        })
    }

    /// The rows as they are now, whatever is written later. It takes constant time.
    pub fn version(&self) -> Self {
        Self {
            shape: self.shape.clone(),
            segments: self.segments.clone(),
            coder: self.coder.clone(),
            index: self.index.clone(),
            is_indexed: self.is_indexed.clone(),
            count: self.count,
            displaced: Mutex::new(None),
        }
    }

    /// Notes that it has been given so many rows that the index lacks.
    pub fn forget_index(&mut self, count: usize) {
        self.is_indexed = Arc::default();
        self.count = count;
    }

    pub fn is_indexed(&self) -> bool {
        self.is_indexed.get().is_some()
    }

    /// Makes the index if it has not been made. Until then nothing is written, so any version can.
    pub fn complete_index(&self) -> Result<()> {
        self.is_indexed.get_or_init(|| self.fill_index()).clone()
    }

    fn fill_index(&self) -> Result<()> {
        let mut relief = Relief::new(&self.shape.memory);
        for segment in self.segments.peek(&self.shape.key) {
            let (number, rows, keys) = segment?;
            let codes = self.coder.codes(&Vec::from_iter(keys.columns().iter().map(as_key)))?;
            let mut index = self.index.write();
            index.hot.reserve(codes.values.iter().copied(), codes.end);
            let mut hot = index.hot.whole();
            hot.warm(codes.values.iter().copied());
            for (&code, row) in codes.values.iter().zip(rows) {
                hot.point(code, |_| false, (number, row));
            }
            let hot_bytes = index.hot.bytes();
            drop(index);
            match relief.begin() {
                Some(least) if hot_bytes >= least => {
                    relief.end(KeyIndex::spill(&self.index, &self.shape.memory).map(|()| true))
                }
                Some(_) => relief.end(Ok(false)),
                None => {}
            }
        }
        Ok(())
    }

    /// The place of each key's row, if it has one. The keys have been through `as_key`.
    fn find(&self, keys: &[ArrayRef]) -> Result<Vec<Option<Place>>> {
        self.complete_index()?;
        let rows = keys[0].len();
        if rows <= BATCH_ROWS {
            return self.find_batch(keys);
        }
        // The writer waits for the index, so it is let go after each batch.
        let mut found = Vec::with_capacity(rows);
        for start in (0..rows).step_by(BATCH_ROWS) {
            let length = BATCH_ROWS.min(rows - start);
            let batch: Vec<ArrayRef> = keys.iter().map(|key| key.slice(start, length)).collect();
            found.extend(self.find_batch(&batch)?);
        }
        Ok(found)
    }

    fn find_batch(&self, keys: &[ArrayRef]) -> Result<Vec<Option<Place>>> {
        let (now, codes) = (self.segments.now(), self.coder.codes(keys)?);
        let index = self.index.read();
        let (mut candidates, is_exact) = (index.candidates(&codes), index.hot.is_exact(&codes));
        let (died_before, deleted_before) = (index.died_before, index.deleted_before);
        drop(index);
        let count = candidates.len();
        candidates.retain(|(_, (segment, _))| *segment < now);
        let mut found = self.confirm(keys, &candidates, is_exact)?;
        let may_be_displaced =
            candidates.len() < count || deleted_before > now && found.contains(&None);
        if may_be_displaced && died_before > now {
            self.find_displaced(keys, died_before, &mut found)?;
        }
        Ok(found)
    }

    /// For each of `keys`, the one of its `candidates` whose row has that key. With `is_exact`, all have.
    pub fn confirm(
        &self,
        keys: &[ArrayRef],
        candidates: &[(usize, Place)],
        is_exact: bool,
    ) -> Result<Vec<Option<Place>>> {
        let mut found = vec![None; keys[0].len()];
        if is_exact {
            candidates.iter().for_each(|&(row, place)| found[row] = Some(place));
            return Ok(found);
        }
        let places = Vec::from_iter(candidates.iter().map(|(_, place)| *place));
        let mut candidates = candidates.iter();
        for stored in self.segments.gather(&places, &self.shape.key)? {
            let is_same = equality(keys, &Vec::from_iter(stored.columns().iter().map(as_key)))?;
            for (at, &(row, place)) in (0..stored.len()).zip(&mut candidates) {
                if is_same(row, at) {
                    found[row] = Some(place);
                }
            }
        }
        Ok(found)
    }

    /// Fills in `found` for the keys whose rows died between this version and `died_before`.
    fn find_displaced(
        &self,
        keys: &[ArrayRef],
        died_before: Tick,
        found: &mut [Option<Place>],
    ) -> Result<()> {
        let mut kept = self.displaced.lock();
        let mut displaced = match kept.take() {
            Some(displaced) => displaced,
            None => Box::new(Displaced {
                keys: KeyTable::new(&self.shape.key_types())?,
                places: Vec::new(),
                before: self.segments.now(),
            }),
        };
        if displaced.before < died_before {
            self.catch_up(&mut displaced, died_before)?;
        }
        let slots = displaced.keys.find(keys, found.len());
        for (place, slot) in found.iter_mut().zip(slots) {
            if let Some(slot) = slot {
                *place = Some(displaced.places[slot as usize]);
            }
        }
        *kept = Some(displaced);
        Ok(())
    }

    fn catch_up(&self, displaced: &mut Displaced, died_before: Tick) -> Result<()> {
        let places = self.segments.died(displaced.before..died_before);
        let mut slots = Vec::with_capacity(places.len());
        for batch in self.segments.gather(&places, &self.shape.key)? {
            let keys: Vec<ArrayRef> = batch.columns().iter().map(as_key).collect();
            slots.extend(displaced.keys.insert(&keys, batch.len()));
        }
        displaced.places.resize(displaced.keys.slot_count(), Place::default());
        for (slot, place) in slots.into_iter().zip(places) {
            displaced.places[slot as usize] = place;
        }
        displaced.before = died_before;
        Ok(())
    }

    /// Whether the key of each of `rows` has a row here.
    pub fn has(&self, rows: &ChangeBatch) -> Result<BooleanArray> {
        let found = self.find(&self.shape.key_of(rows))?;
        let flags: Vec<bool> = found.iter().map(Option::is_some).collect();
        Ok(BooleanArray::from(flags))
    }

    /// Some `columns` of the rows that have one of `keys`, each once, or with None of all rows.
    pub fn scan(&self, columns: &[usize], keys: Option<&[ArrayRef]>) -> Result<Vec<ChangeBatch>> {
        let Some(keys) = keys else {
            return Ok(self.shape.memory.keep_all(self.segments.scan_lazily(columns)));
        };
        let keys: Vec<ArrayRef> = keys.iter().map(as_key).collect();
        let mut places: Vec<Place> = self.find(&keys)?.into_iter().flatten().collect();
        places.sort_unstable();
        places.dedup();
        self.segments.gather(&places, columns)
    }

    pub fn batches(&self) -> Vec<ChangeBatch> {
        self.shape.memory.keep_all(self.segments.scan_lazily(&self.shape.all))
    }

    pub fn scan_part(&self, part: Part, columns: &[usize]) -> Vec<ChangeBatch> {
        self.shape.memory.keep_all(self.segments.scan_part(part, columns))
    }

    /// Fails unless each of `retractions` is exactly a row that is here.
    pub fn check_removals(&self, retractions: &ChangeBatch) -> Result<()> {
        let keys = self.shape.key_of(retractions);
        let mut present = Bag::new(&self.shape.types, &self.shape.memory)?;
        for rows in self.scan(&self.shape.all, Some(&keys[..]))? {
            present.update(&rows);
        }
        present.check_removals(std::slice::from_ref(retractions))
    }
}
