//! Gives each distinct key a small number, its slot, by which state is kept in plain vectors.
//!
//! Keys are equal when their bits are, and NULL equals NULL; see [`crate::as_key`]. A removed key's
//! slot is used again. One narrow column is hashed as a machine word, and anything else as
//! `arrow-row` bytes in one arena, so no key costs an allocation.

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, Rows, SortField};

use crate::index::{Index, VACANT, as_slot};
use crate::key_arena::Arena;
use crate::word_index::WordIndex;
use crate::{Code, Result, cut_to_fit, types};

/// A key's number in a [`KeyTable`].
pub type Slot = u32;

/// A set of keys, each with its slot.
pub struct KeyTable {
    keys: Keys,
    free: Vec<Slot>,
    types: Vec<DataType>,
}

enum Keys {
    /// `null` is the slot of NULL, or of the only key where there are no columns.
    Words {
        data_type: Option<DataType>,
        words: Vec<u64>,
        null: Option<Slot>,
        index: Box<WordIndex>,
    },
    Bytes {
        converter: RowConverter,
        arena: Arena,
        index: Index<u32>,
    },
}

/// The tag of each of `keys`, with what finding them will read brought into the cache.
fn warmed_tags(keys: &Rows, arena: &Arena, index: &Index<u32>) -> Vec<u32> {
    let tags: Vec<u32> = keys.iter().map(|key| index.tag(key.data())).collect();
    index.warm(&tags);
    arena.warm(tags.iter().filter_map(|&tag| index.find(tag, |_| true)));
    tags
}

/// Stores `value` in a free slot or a new one.
fn claim(free: &mut Vec<Slot>, values: &mut Vec<u64>, value: u64) -> Slot {
    if let Some(slot) = free.pop() {
        values[slot as usize] = value;
        return slot;
    }
    values.push(value);
    as_slot(values.len() - 1)
}

pub(crate) fn is_word(data_type: &DataType) -> bool {
    matches!(data_type.primitive_width(), Some(4 | 8))
}

/// The values of a column of a fixed width, as numbers of that width.
pub fn natives<T: ArrowNativeType>(column: &ArrayRef) -> ScalarBuffer<T> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

pub(crate) fn words(column: &ArrayRef) -> ScalarBuffer<u64> {
    match column.data_type().primitive_width() {
        Some(8) => natives(column),
        _ => natives::<u32>(column).iter().map(|&word| u64::from(word)).collect(),
    }
}

pub(crate) fn converter(types: &[DataType]) -> Result<RowConverter> {
    RowConverter::new(types.iter().cloned().map(SortField::new).collect()).map_err(|_| {
        let names: Vec<String> = types.iter().map(types::name).collect();
        Code::Unsupported.error(format!("rows of type ({}) cannot be compared", names.join(", ")))
    })
}

pub(crate) fn encode(converter: &RowConverter, columns: &[ArrayRef]) -> Rows {
    converter.convert_columns(columns).expect("the columns have the table's types")
}

impl KeyTable {
    pub fn new(types: &[DataType]) -> Result<Self> {
        let keys = match types {
            [] | [_] if types.iter().all(is_word) => Keys::Words {
                data_type: types.first().cloned(),
                words: Vec::new(),
                null: None,
                index: Box::new(WordIndex::new()),
            },
            _ => Keys::Bytes {
                converter: converter(types)?,
                arena: Arena::default(),
                index: Index::new(),
            },
        };
        Ok(Self { keys, free: Vec::new(), types: types.to_vec() })
    }

    /// One for the same types, with no keys.
    pub fn emptied(&self) -> Self {
        Self::new(&self.types).expect("these types made one before")
    }

    pub fn types(&self) -> &[DataType] {
        &self.types
    }

    /// The slot of each of `rows` keys. Unknown keys are added.
    pub fn insert(&mut self, columns: &[ArrayRef], rows: usize) -> Vec<Slot> {
        let Self { keys, free, .. } = self;
        match keys {
            Keys::Words { words: stored, null, index, .. } => {
                let Some(column) = columns.first() else {
                    let mut only = || *null.get_or_insert_with(|| claim(free, stored, 0));
                    return if rows == 0 { Vec::new() } else { vec![only(); rows] };
                };
                let words = words(column);
                let mut slots = index.find_all(&words);
                if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
                    let slot = *null.get_or_insert_with(|| claim(free, stored, 0));
                    (!nulls.inner()).set_indices().for_each(|row| slots[row] = slot);
                }
                if slots.contains(&VACANT) {
                    for (slot, &word) in
                        slots.iter_mut().zip(&words).filter(|(slot, _)| **slot == VACANT)
                    {
                        *slot = index.find(word).unwrap_or_else(|| {
                            let slot = claim(free, stored, word);
                            index.insert(word, slot);
                            slot
                        });
                    }
                }
                slots
            }
            Keys::Bytes { converter, arena, index } => {
                let encoded = encode(converter, columns);
                let tags = warmed_tags(&encoded, arena, index);
                let slot_of = |(key, tag): (arrow::row::Row, u32)| {
                    index.find(tag, |slot| arena.holds(slot, key.data())).unwrap_or_else(|| {
                        let slot = arena.claim(free, key.data());
                        index.insert(tag, slot);
                        slot
                    })
                };
                encoded.iter().zip(tags).map(slot_of).collect()
            }
        }
    }

    /// The slot of each of `rows` keys, if it has one.
    pub fn find(&self, columns: &[ArrayRef], rows: usize) -> Vec<Option<Slot>> {
        match &self.keys {
            Keys::Words { null, index, .. } => {
                let Some(column) = columns.first() else {
                    return vec![*null; rows];
                };
                let known = |(row, slot): (usize, Slot)| {
                    if column.is_null(row) { *null } else { (slot != VACANT).then_some(slot) }
                };
                index.find_all(&words(column)).into_iter().enumerate().map(known).collect()
            }
            Keys::Bytes { converter, arena, index } => {
                let encoded = encode(converter, columns);
                let tags = warmed_tags(&encoded, arena, index);
                encoded
                    .iter()
                    .zip(tags)
                    .map(|(key, tag)| index.find(tag, |slot| arena.holds(slot, key.data())))
                    .collect()
            }
        }
    }

    /// Forgets the key in `slot`, which must hold one.
    pub fn remove(&mut self, slot: Slot) {
        self.free.push(slot);
        match &mut self.keys {
            Keys::Words { null, .. } if *null == Some(slot) => *null = None,
            Keys::Words { words, index, .. } => index.remove(words[slot as usize], slot),
            Keys::Bytes { arena, index, .. } => {
                assert!(index.remove(index.tag(arena.get(slot)), slot), "slot {slot} holds a key");
                arena.remove_last(&self.free);
            }
        }
    }

    /// The keys in `slots`, as columns.
    pub fn keys(&self, slots: &[Slot]) -> Vec<ArrayRef> {
        match &self.keys {
            Keys::Words { data_type: None, .. } => Vec::new(),
            Keys::Words { data_type: Some(data_type), words, null, .. } => {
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
            Keys::Bytes { converter, arena, .. } => {
                arena.warm(slots.iter().copied());
                let parser = converter.parser();
                let rows = slots.iter().map(|&slot| parser.parse(arena.get(slot)));
                crate::decode_rows(converter, rows)
            }
        }
    }

    /// About the bytes of the key in `slot`.
    #[inline]
    pub fn key_bytes(&self, slot: Slot) -> usize {
        match &self.keys {
            Keys::Words { .. } => size_of::<u64>(),
            Keys::Bytes { arena, .. } => arena.get(slot).len(),
        }
    }

    /// At least the [`Self::key_bytes`] of any key.
    pub fn widest(&self) -> usize {
        match &self.keys {
            Keys::Words { .. } => size_of::<u64>(),
            Keys::Bytes { arena, .. } => arena.widest,
        }
    }

    /// Cuts `slots` into runs whose keys each go in one batch.
    pub fn cut<'a>(&self, slots: &'a [Slot]) -> Vec<&'a [Slot]> {
        cut_to_fit(slots, self.widest(), |slots| {
            slots.iter().map(|&slot| self.key_bytes(slot)).collect()
        })
    }

    /// What `make` gives for each run of [`Self::cut`], made when it is taken.
    pub fn batches<T, F: FnMut(&[Slot]) -> T>(
        &self,
        slots: Vec<Slot>,
        mut make: F,
    ) -> impl Iterator<Item = T> + use<T, F> {
        let lengths = Vec::from_iter(self.cut(&slots).iter().map(|run| run.len()));
        let mut end = 0;
        lengths.into_iter().map(move |length| {
            end += length;
            make(&slots[end - length..end])
        })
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
            Keys::Bytes { arena, .. } => arena.slot_count,
        }
    }

    /// Whether it has much room that no key uses. Only a new table gives that back.
    pub fn is_sparse(&self) -> bool {
        const MIN_FREE_SLOTS: usize = 1 << 15;
        self.free.len() > MIN_FREE_SLOTS.max(3 * self.len())
    }

    pub fn len(&self) -> usize {
        self.slot_count() - self.free.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> usize {
        let keys = match &self.keys {
            Keys::Words { words, index, .. } => size_of_val(&words[..]) + index.bytes(),
            Keys::Bytes { arena, index, .. } => arena.bytes() + index.bytes(),
        };
        keys + size_of_val(&self.free[..])
    }
}
