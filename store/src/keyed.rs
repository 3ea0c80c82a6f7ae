//! Rows with a primary key: immutable Arrow segments, and an index from each key to its row.
//!
//! A change by key costs the rows that it touches. A segment is rewritten once half of it is dead,
//! or with others of its partition once there are many small ones, so memory follows the live rows.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, ArrayRef, BooleanArray, new_empty_array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use viewmill_change::{BATCH_ROWS, Bag, ChangeBatch, KeyTable, Result, RowSet, Slot, as_key};

use crate::partitions::Part;

const MAX_SMALL_SEGMENTS: usize = 32;
const SMALL_SEGMENT_ROWS: usize = BATCH_ROWS / MAX_SMALL_SEGMENTS;

/// A segment's number, and a row in it.
type Place = (u64, u32);
const NOWHERE: Place = (u64::MAX, 0);

pub(crate) struct Keyed {
    types: Vec<DataType>,
    key: Vec<usize>,
    keys: KeyTable,
    places: Vec<Place>,
    segments: BTreeMap<u64, Segment>,
    /// Each segment's partition and number, and the same for the small ones alone.
    members: BTreeSet<(Part, u64)>,
    small: BTreeSet<(Part, u64)>,
    next_segment: u64,
}

struct Segment {
    rows: ChangeBatch,
    /// Each row's key. The row is live if the index still points at it.
    slots: Vec<Slot>,
    live: usize,
    part: Part,
}

/// The segments in `set` that are of one partition.
fn within(set: &BTreeSet<(Part, u64)>, part: Part) -> impl Iterator<Item = u64> {
    set.range((part, 0)..=(part, u64::MAX)).map(|(_, number)| *number)
}

impl Keyed {
    pub fn new(types: &[DataType], key: &[usize]) -> Result<Self> {
        Ok(Self {
            types: types.to_vec(),
            key: key.to_vec(),
            keys: KeyTable::new(
                &key.iter().map(|&column| types[column].clone()).collect::<Vec<_>>(),
            )?,
            places: Vec::new(),
            segments: BTreeMap::new(),
            members: BTreeSet::new(),
            small: BTreeSet::new(),
            next_segment: 0,
        })
    }

    /// Its rows, and the bytes that it holds.
    pub fn size(&self) -> (usize, usize) {
        let segments = self
            .segments
            .values()
            .map(|segment| segment.rows.bytes() + size_of_val(&segment.slots[..]));
        (
            self.keys.len(),
            self.keys.bytes() + size_of_val(&self.places[..]) + segments.sum::<usize>(),
        )
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    pub fn key_of(&self, rows: &ChangeBatch) -> Vec<ArrayRef> {
        self.key.iter().map(|&column| rows.columns()[column].clone()).collect()
    }

    fn find(&self, keys: &[ArrayRef]) -> Vec<Option<Slot>> {
        self.keys.find(&keys.iter().map(as_key).collect::<Vec<_>>(), keys[0].len())
    }

    /// Whether the key of each of `rows` has a row here.
    pub fn has(&self, rows: &ChangeBatch) -> BooleanArray {
        self.find(&self.key_of(rows)).iter().map(|slot| Some(slot.is_some())).collect()
    }

    /// The rows that have one of `keys`, each once.
    pub fn look_up(&self, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>> {
        let mut places: Vec<Place> =
            self.find(keys).into_iter().flatten().map(|slot| self.places[slot as usize]).collect();
        places.sort_unstable();
        places.dedup();
        places.chunks(BATCH_ROWS).map(|places| self.gather(places)).collect()
    }

    /// Fails unless each of `retractions` is exactly a row that is here.
    pub fn check_removals(&self, retractions: &ChangeBatch) -> Result<()> {
        let mut present = Bag::new(&self.types)?;
        self.look_up(&self.key_of(retractions))?
            .iter()
            .for_each(|rows| present.update(rows, |_, _| {}));
        present.check_removals(std::slice::from_ref(retractions))
    }

    /// Adds `rows`, unless the key of one is here or repeats: then it returns that row.
    pub fn insert(&mut self, rows: &ChangeBatch) -> Result<Option<usize>> {
        let mut taken = self.has(rows).values().set_indices().next();
        let keys: Vec<ArrayRef> = self.key_of(rows).iter().map(as_key).collect();
        let mut counts =
            RowSet::new(&keys.iter().map(|key| key.data_type().clone()).collect::<Vec<_>>())?;
        counts.update(&rows.with_columns(keys), |row, _, after| {
            taken = taken.or((after > 1).then_some(row))
        });
        taken.map_or_else(|| self.upsert(rows).map(|_| None), |row| Ok(Some(row)))
    }

    /// Applies the records in order: one with a positive diff replaces the row with its key, and
    /// any other deletes it. Returns the changes that this makes.
    pub fn upsert(&mut self, records: &ChangeBatch) -> Result<Vec<ChangeBatch>> {
        self.upsert_into(records, None)
    }

    /// As [`Self::upsert`], given each record's partition.
    pub fn upsert_into(
        &mut self,
        records: &ChangeBatch,
        parts: Option<&[Part]>,
    ) -> Result<Vec<ChangeBatch>> {
        let slots = self
            .keys
            .insert(&self.key_of(records).iter().map(as_key).collect::<Vec<_>>(), records.len());
        self.places.resize(self.keys.slot_count(), NOWHERE);
        // Going backwards, the first record of each key is the one that counts.
        let (seen, mut old, mut deleted, mut keep) =
            ((self.next_segment, 0), Vec::new(), Vec::new(), vec![false; slots.len()]);
        for (row, &slot) in slots.iter().enumerate().rev() {
            let before = std::mem::replace(&mut self.places[slot as usize], seen);
            if before != seen {
                old.extend(Some(before).filter(|&before| before != NOWHERE));
                keep[row] = records.diffs()[row] > 0;
                deleted.extend((!keep[row]).then_some(slot));
            }
        }
        for slot in deleted {
            self.places[slot as usize] = NOWHERE;
            self.keys.remove(slot);
        }
        let retracted = self.gather(&old)?.negated();
        let kept: Vec<Slot> =
            slots.iter().zip(&keep).filter(|(_, keep)| **keep).map(|(&slot, _)| slot).collect();
        let mut groups = BTreeMap::<Part, Vec<u32>>::new();
        for ((part, _), row) in
            parts.into_iter().flatten().zip(&keep).filter(|(_, keep)| **keep).zip(0..)
        {
            groups.entry(*part).or_default().push(row);
        }
        let added =
            ChangeBatch::new(records.filter(&keep.into()).columns().to_vec(), vec![1; kept.len()]);
        let touched =
            if parts.is_some() { Vec::from_iter(groups.keys().copied()) } else { vec![0] };
        if groups.len() <= 1 {
            self.add_segment(added.clone(), kept, touched.first().copied().unwrap_or(0));
        } else {
            for (part, rows) in groups {
                let slots = rows.iter().map(|&row| kept[row as usize]).collect();
                self.add_segment(added.take(&rows.into())?, slots, part);
            }
        }
        self.compact(&old, &touched)?;
        Ok([retracted, added].into_iter().filter(|changes| !changes.is_empty()).collect())
    }

    fn add_segment(&mut self, rows: ChangeBatch, slots: Vec<Slot>, part: Part) {
        let number = self.next_segment;
        self.next_segment += 1;
        slots.iter().zip(0..).for_each(|(&slot, row)| self.places[slot as usize] = (number, row));
        if !slots.is_empty() {
            self.members.insert((part, number));
            self.small.extend((slots.len() < SMALL_SEGMENT_ROWS).then_some((part, number)));
            self.segments.insert(number, Segment { rows, live: slots.len(), slots, part });
        }
    }

    fn is_live(&self, number: u64) -> impl Iterator<Item = bool> {
        self.segments[&number]
            .slots
            .iter()
            .zip(0..)
            .map(move |(&slot, row)| self.places[slot as usize] == (number, row))
    }

    /// Notes that the rows at `dead` are so, and rewrites the segments that call for it, there or
    /// in the partitions that have `grown`.
    fn compact(&mut self, dead: &[Place], grown: &[Part]) -> Result<()> {
        let mut worn = BTreeSet::new();
        for (number, _) in dead {
            let segment = self.segments.get_mut(number).expect("a live row is in a segment");
            segment.live -= 1;
            worn.extend(
                (segment.live * 2 < segment.slots.len()).then_some((segment.part, *number)),
            );
        }
        for &part in
            grown.iter().filter(|&&part| within(&self.small, part).count() >= MAX_SMALL_SEGMENTS)
        {
            worn.extend(within(&self.small, part).map(|number| (part, number)));
        }
        for segments in Vec::from_iter(worn).chunk_by(|a, b| a.0 == b.0) {
            let live = |&(_, number): &(Part, u64)| {
                self.is_live(number)
                    .zip(0..)
                    .filter(|(live, _)| *live)
                    .map(move |(_, row)| (number, row))
            };
            for places in segments.iter().flat_map(live).collect::<Vec<Place>>().chunks(BATCH_ROWS)
            {
                let slots = places
                    .iter()
                    .map(|(number, row)| self.segments[number].slots[*row as usize])
                    .collect();
                self.add_segment(self.gather(places)?, slots, segments[0].0);
            }
            for member in segments {
                self.segments.remove(&member.1);
                self.members.remove(member);
                self.small.remove(member);
            }
        }
        Ok(())
    }

    fn gather(&self, places: &[Place]) -> Result<ChangeBatch> {
        let (mut sources, mut indices) = (Vec::new(), HashMap::new());
        let index = |&(number, row): &Place| {
            let source = indices.entry(number).or_insert_with(|| {
                sources.push(self.segments[&number].rows.columns());
                sources.len() - 1
            });
            (*source, row as usize)
        };
        let rows: Vec<(usize, usize)> = places.iter().map(index).collect();
        let column = |(column, data_type): (usize, &DataType)| match rows.is_empty() {
            true => Ok(new_empty_array(data_type)),
            false => interleave(
                &sources.iter().map(|source| source[column].as_ref()).collect::<Vec<&dyn Array>>(),
                &rows,
            ),
        };
        Ok(ChangeBatch::new(
            self.types.iter().enumerate().map(column).collect::<Result<_, _>>()?,
            vec![1; rows.len()],
        ))
    }

    fn live_rows(&self, number: u64, columns: &[usize]) -> ChangeBatch {
        let segment = &self.segments[&number];
        match segment.live == segment.slots.len() {
            true => segment.rows.project(columns),
            false => segment
                .rows
                .project(columns)
                .filter(&self.is_live(number).collect::<Vec<_>>().into()),
        }
    }

    /// Some `columns` of every row.
    pub fn scan(&self, columns: &[usize]) -> Vec<ChangeBatch> {
        self.segments.keys().map(|&number| self.live_rows(number, columns)).collect()
    }

    pub fn scan_part(&self, part: Part, columns: &[usize]) -> Vec<ChangeBatch> {
        within(&self.members, part).map(|number| self.live_rows(number, columns)).collect()
    }

    /// A partition's rows, and the bytes of its segments.
    pub fn part_size(&self, part: Part) -> (i64, usize) {
        let segments = within(&self.members, part).map(|number| &self.segments[&number]);
        segments.fold((0, 0), |(rows, bytes), segment| {
            (rows + segment.live as i64, bytes + segment.rows.bytes())
        })
    }

    pub fn batches(&self) -> Vec<ChangeBatch> {
        self.scan(&Vec::from_iter(0..self.types.len()))
    }
}
