//! Gives each distinct key a small number, its slot, by which state is kept in plain vectors.
//!
//! Keys are equal when their bits are, and NULL equals NULL; see [`crate::as_key`]. A removed key's
//! slot is used again. One narrow column is hashed as a machine word, and anything else as
//! `arrow-row` bytes in one arena, so no key costs an allocation.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::{Code, Result, types};

/// A key's number in a [`KeyTable`].
pub type Slot = u32;

/// A set of keys, each with its slot.
pub struct KeyTable {
    /// For words, the key and its slot. For bytes, the key's hash and its slot.
    index: HashTable<Bucket>,
    hasher: RandomState,
    keys: Keys,
    free: Vec<Slot>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Bucket {
    tag: u64,
    slot: Slot,
}

enum Keys {
    /// `null` is the slot of NULL, or of the only key where there are no columns.
    Words {
        data_type: Option<DataType>,
        words: Vec<u64>,
        null: Option<Slot>,
    },
    Bytes {
        converter: RowConverter,
        arena: Arena,
    },
}

#[derive(Default)]
struct Arena {
    bytes: Vec<u8>,
    spans: Vec<(usize, usize)>,
    dead_bytes: usize,
}

impl Arena {
    fn get(&self, slot: Slot) -> &[u8] {
        let (start, end) = self.spans[slot as usize];
        &self.bytes[start..end]
    }

    fn remove(&mut self, slot: Slot) {
        self.dead_bytes += self.get(slot).len();
        self.spans[slot as usize] = (0, 0);
        if self.dead_bytes > self.bytes.len() / 2 + self.spans.len() {
            let mut bytes = Vec::with_capacity(self.bytes.len() - self.dead_bytes);
            for span in &mut self.spans {
                let start = bytes.len();
                bytes.extend_from_slice(&self.bytes[span.0..span.1]);
                *span = (start, bytes.len());
            }
            (self.bytes, self.dead_bytes) = (bytes, 0);
        }
    }
}

/// Stores `value` in a free slot or a new one.
fn claim<T>(free: &mut Vec<Slot>, values: &mut Vec<T>, value: T) -> Slot {
    if let Some(slot) = free.pop() {
        values[slot as usize] = value;
        return slot;
    }
    values.push(value);
    Slot::try_from(values.len() - 1).expect("a worker holds under 2^32 keys in one table")
}

fn is_word(data_type: &DataType) -> bool {
    matches!(data_type.primitive_width(), Some(4 | 8))
}

fn words(column: &ArrayRef) -> ScalarBuffer<u64> {
    let data = column.to_data();
    let buffer = data.buffers()[0].clone();
    match column.data_type().primitive_width() {
        Some(8) => ScalarBuffer::new(buffer, data.offset(), data.len()),
        _ => {
            let narrow = ScalarBuffer::<u32>::new(buffer, data.offset(), data.len());
            narrow.iter().map(|&word| u64::from(word)).collect()
        }
    }
}

fn converter(types: &[DataType]) -> Result<RowConverter> {
    RowConverter::new(types.iter().cloned().map(SortField::new).collect()).map_err(|_| {
        let names: Vec<String> = types.iter().map(types::name).collect();
        Code::Unsupported.error(format!("rows of type ({}) cannot be compared", names.join(", ")))
    })
}

fn encode(converter: &RowConverter, columns: &[ArrayRef]) -> Rows {
    converter.convert_columns(columns).expect("the columns have the table's types")
}

impl KeyTable {
    pub fn new(types: &[DataType]) -> Result<Self> {
        let keys = match types {
            [] | [_] if types.iter().all(is_word) => {
                Keys::Words { data_type: types.first().cloned(), words: Vec::new(), null: None }
            }
            _ => Keys::Bytes { converter: converter(types)?, arena: Arena::default() },
        };
        Ok(Self { index: HashTable::new(), hasher: RandomState::default(), keys, free: Vec::new() })
    }

    /// The slot of each of `rows` keys. Unknown keys are added.
    pub fn insert(&mut self, columns: &[ArrayRef], rows: usize) -> Vec<Slot> {
        let Self { index, hasher, keys, free } = self;
        match keys {
            Keys::Words { words: stored, null, .. } => {
                let Some(column) = columns.first() else {
                    let mut only = || *null.get_or_insert_with(|| claim(free, stored, 0));
                    return if rows == 0 { Vec::new() } else { vec![only(); rows] };
                };
                let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
                let slot_of = |(row, &tag): (usize, &u64)| {
                    if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                        return *null.get_or_insert_with(|| claim(free, stored, 0));
                    }
                    let hash = hasher.hash_one(tag);
                    if let Some(found) = index.find(hash, |bucket| bucket.tag == tag) {
                        return found.slot;
                    }
                    let slot = claim(free, stored, tag);
                    index.insert_unique(hash, Bucket { tag, slot }, |b| hasher.hash_one(b.tag));
                    slot
                };
                words(column).iter().enumerate().map(slot_of).collect()
            }
            Keys::Bytes { converter, arena } => {
                let slot_of = |row: arrow::row::Row| {
                    let (key, tag) = (row.data(), hasher.hash_one(row.data()));
                    let same = |bucket: &Bucket| bucket.tag == tag && arena.get(bucket.slot) == key;
                    match index.entry(tag, same, |bucket| bucket.tag) {
                        Entry::Occupied(found) => found.get().slot,
                        Entry::Vacant(vacant) => {
                            let start = arena.bytes.len();
                            arena.bytes.extend_from_slice(key);
                            let slot = claim(free, &mut arena.spans, (start, start + key.len()));
                            vacant.insert(Bucket { tag, slot });
                            slot
                        }
                    }
                };
                encode(converter, columns).iter().map(slot_of).collect()
            }
        }
    }

    /// The slot of each of `rows` keys, if it has one.
    pub fn find(&self, columns: &[ArrayRef], rows: usize) -> Vec<Option<Slot>> {
        match &self.keys {
            Keys::Words { null, .. } => {
                let Some(column) = columns.first() else {
                    return vec![*null; rows];
                };
                let slot_of = |(row, &tag): (usize, &u64)| match column.is_null(row) {
                    true => *null,
                    false => {
                        Some(self.index.find(self.hasher.hash_one(tag), |b| b.tag == tag)?.slot)
                    }
                };
                words(column).iter().enumerate().map(slot_of).collect()
            }
            Keys::Bytes { converter, arena } => {
                let slot_of = |row: arrow::row::Row| {
                    let tag = self.hasher.hash_one(row.data());
                    let same = |b: &Bucket| b.tag == tag && arena.get(b.slot) == row.data();
                    Some(self.index.find(tag, same)?.slot)
                };
                encode(converter, columns).iter().map(slot_of).collect()
            }
        }
    }

    /// Forgets the key in `slot`, which must hold one.
    pub fn remove(&mut self, slot: Slot) {
        self.free.push(slot);
        let hash = match &mut self.keys {
            Keys::Words { null, .. } if *null == Some(slot) => return *null = None,
            Keys::Words { words, .. } => self.hasher.hash_one(words[slot as usize]),
            Keys::Bytes { arena, .. } => {
                let hash = self.hasher.hash_one(arena.get(slot));
                arena.remove(slot);
                hash
            }
        };
        let found = self.index.find_entry(hash, |bucket| bucket.slot == slot);
        found.unwrap_or_else(|_| panic!("slot {slot} holds a key")).remove();
    }

    /// The keys in `slots`, as columns.
    pub fn keys(&self, slots: &[Slot]) -> Vec<ArrayRef> {
        match &self.keys {
            Keys::Words { data_type: None, .. } => Vec::new(),
            Keys::Words { data_type: Some(data_type), words, null } => {
                let values = slots.iter().map(|&slot| words[slot as usize]);
                let values = match data_type.primitive_width() {
                    Some(8) => Buffer::from_vec(values.collect::<Vec<u64>>()),
                    _ => Buffer::from_vec(values.map(|word| word as u32).collect::<Vec<u32>>()),
                };
                let nulls =
                    null.map(|null| slots.iter().map(|&s| s != null).collect::<NullBuffer>());
                let data = ArrayData::builder(data_type.clone()).len(slots.len());
                let data = data.add_buffer(values).nulls(nulls).build();
                vec![make_array(data.expect("a word for each key"))]
            }
            Keys::Bytes { converter, arena } => {
                let parser = converter.parser();
                let rows = slots.iter().map(|&slot| parser.parse(arena.get(slot)));
                converter.convert_rows(rows).expect("this converter made the bytes")
            }
        }
    }

    /// The slots that hold a key, in order.
    pub fn slots(&self) -> Vec<Slot> {
        let mut used = vec![true; self.slot_count()];
        self.free.iter().for_each(|&slot| used[slot as usize] = false);
        (0..used.len() as Slot).filter(|&slot| used[slot as usize]).collect()
    }

    /// One more than the greatest slot ever given out.
    pub fn slot_count(&self) -> usize {
        match &self.keys {
            Keys::Words { words, .. } => words.len(),
            Keys::Bytes { arena, .. } => arena.spans.len(),
        }
    }

    pub fn len(&self) -> usize {
        self.slot_count() - self.free.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> usize {
        let keys = match &self.keys {
            Keys::Words { words, .. } => size_of_val(&words[..]),
            Keys::Bytes { arena, .. } => arena.bytes.len() + size_of_val(&arena.spans[..]),
        };
        keys + self.index.allocation_size() + size_of_val(&self.free[..])
    }
}

/// A hash of each of `rows` keys that is the same in every process of one build.
pub fn hash_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let hasher = foldhash::quality::FixedState::default();
    Ok(match columns {
        [] => vec![0; rows],
        [column] if is_word(column.data_type()) => {
            let nulls = column.nulls();
            let hash = |(row, word)| match nulls.is_some_and(|nulls| nulls.is_null(row)) {
                true => 0,
                false => hasher.hash_one::<&u64>(word),
            };
            words(column).iter().enumerate().map(hash).collect()
        }
        _ => {
            let types: Vec<DataType> = columns.iter().map(|c| c.data_type().clone()).collect();
            let keys = encode(&converter(&types)?, columns);
            keys.iter().map(|key| hasher.hash_one(key.data())).collect()
        }
    })
}
