//! One immutable layer of a read copy: some rows, and a hash index from each key to all of its rows.
//!
//! Keys are `arrow-row` bytes, and not a `KeyTable`'s, so that a look-up encodes its key once and
//! then tries each layer with no allocation.

use std::hash::BuildHasher;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::{DefaultHashBuilder, HashTable};
use viewmill_change::{ChangeBatch, Result, as_key};

use crate::gather::Block;

/// Turns the keys of rows into bytes that are equal where the keys are.
pub(crate) struct KeyCoder {
    key: Vec<usize>,
    converter: RowConverter,
}

impl KeyCoder {
    /// A coder for the `key` columns of rows like `sample`.
    pub fn new(sample: &ChangeBatch, key: &[usize]) -> Result<Self> {
        let field = |&column: &usize| SortField::new(sample.columns()[column].data_type().clone());
        let converter = RowConverter::new(key.iter().map(field).collect())?;
        Ok(Self { key: key.to_vec(), converter })
    }

    pub fn encode(&self, keys: &[ArrayRef]) -> Result<Rows> {
        let keys: Vec<ArrayRef> = keys.iter().map(as_key).collect();
        Ok(self.converter.convert_columns(&keys)?)
    }
}

/// Distinct keys, numbered in the order in which they came.
struct KeySet {
    /// Key `n` is the bytes from `starts[n]` to `starts[n + 1]`.
    bytes: Vec<u8>,
    starts: Vec<usize>,
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

fn key_at<'a>(bytes: &'a [u8], starts: &[usize], number: u32) -> &'a [u8] {
    &bytes[starts[number as usize]..starts[number as usize + 1]]
}

impl KeySet {
    fn with_capacity(keys: usize) -> Self {
        Self {
            bytes: Vec::new(),
            starts: vec![0],
            numbers: HashTable::with_capacity(keys),
            hasher: DefaultHashBuilder::default(),
        }
    }

    fn get(&self, number: u32) -> &[u8] {
        key_at(&self.bytes, &self.starts, number)
    }

    fn find(&self, key: &[u8]) -> Option<u32> {
        self.numbers.find(self.hasher.hash_one(key), |&number| self.get(number) == key).copied()
    }

    /// The number of `key`, which is added if it is new.
    fn insert(&mut self, key: &[u8]) -> u32 {
        if let Some(number) = self.find(key) {
            return number;
        }
        let number = u32::try_from(self.numbers.len()).expect("a layer has under 2^32 keys");
        self.bytes.extend_from_slice(key);
        self.starts.push(self.bytes.len());
        let rehash = |other: &u32| self.hasher.hash_one(key_at(&self.bytes, &self.starts, *other));
        self.numbers.insert_unique(self.hasher.hash_one(key), number, rehash);
        number
    }
}

pub(crate) struct Layer {
    pub blocks: Vec<Block>,
    keys: KeySet,
    /// Each row's block and its row in that. Those of key `n` are from `starts[n]` to `starts[n + 1]`.
    places: Vec<(u32, u32)>,
    starts: Vec<usize>,
}

impl Layer {
    /// A layer that covers the keys of `batches`, and also `other_keys`, even if they have no rows.
    pub fn new(coder: &KeyCoder, batches: Vec<ChangeBatch>, other_keys: &[&[u8]]) -> Result<Self> {
        let rows: usize = batches.iter().map(ChangeBatch::len).sum();
        let mut keys = KeySet::with_capacity(rows.max(other_keys.len()));
        let mut numbers: Vec<u32> = Vec::with_capacity(rows);
        for batch in &batches {
            let encoded = coder.encode(batch.project(&coder.key).columns())?;
            for key in encoded.iter() {
                numbers.push(keys.insert(key.data()));
            }
        }
        for key in other_keys {
            keys.insert(key);
        }

        // A counting sort. Each key's entry begins at the end of its rows, and moves back to their start.
        let mut starts = vec![0_usize; keys.numbers.len() + 1];
        for &number in &numbers {
            starts[number as usize] += 1;
        }
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut places = vec![(0_u32, 0_u32); rows];
        for (block, batch) in batches.iter().enumerate().rev() {
            for row in (0..batch.len()).rev() {
                let number = numbers.pop().expect("each row has a key") as usize;
                starts[number] -= 1;
                places[starts[number]] = (block as u32, row as u32);
            }
        }
        Ok(Self { blocks: batches.into_iter().map(Block::new).collect(), keys, places, starts })
    }

    pub fn rows(&self) -> usize {
        self.places.len()
    }

    /// A measure of the work that it took to build.
    pub fn weight(&self) -> usize {
        self.places.len() + self.keys.numbers.len()
    }

    /// Each key that it covers, with whether that has any rows.
    pub fn keys(&self) -> impl Iterator<Item = (&[u8], bool)> {
        let has_rows = self.starts.windows(2).map(|range| range[0] < range[1]);
        (0_u32..).zip(has_rows).map(|(number, has_rows)| (self.keys.get(number), has_rows))
    }

    /// The block and the row of each row with `key`, or None if the layer does not cover the key.
    pub fn find(&self, key: &[u8]) -> Option<&[(u32, u32)]> {
        let number = self.keys.find(key)? as usize;
        Some(&self.places[self.starts[number]..self.starts[number + 1]])
    }
}
