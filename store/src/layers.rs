//! A read copy with a key: a stack of immutable layers, each several times larger than the next.
//!
//! A layer holds all the present rows of the keys that it covers, and hides the rows that older
//! layers have for those keys. So a look-up reads one layer for each key, and adds nothing up.
//!
//! An epoch's changes make one new layer, from the present rows of the keys that they touch. Layers
//! are merged as they grow, so over time a change costs the logarithm of the rows. The epoch that
//! merges the oldest layer pays for all the rows at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use viewmill_change::{ChangeBatch, Result, consolidate};

use crate::gather::{gather, packed};
use crate::layer::{KeyCoder, Layer};

/// A layer is more than this many times as large as the one that is put on it.
const GROWTH: usize = 4;

/// A layer and one of its blocks, and a row in that.
type Place = ((usize, u32), u32);

#[derive(Clone)]
pub(crate) struct Layers {
    key: Vec<usize>,
    /// It is None until the first rows tell the types of the key.
    coder: Option<Arc<KeyCoder>>,
    /// The oldest is first.
    layers: Vec<Arc<Layer>>,
    /// The rows that are not hidden.
    rows: usize,
}

impl Layers {
    pub fn new(key: &[usize]) -> Self {
        Self { key: key.to_vec(), coder: None, layers: Vec::new(), rows: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The layers after `changes`, of which there are some. It is None if the keys that they touch
    /// have more than `max_rewritten` rows.
    pub fn with_changes(
        &self,
        changes: Vec<ChangeBatch>,
        max_rewritten: usize,
    ) -> Result<Option<Self>> {
        let coder = match &self.coder {
            Some(coder) => coder.clone(),
            None => Arc::new(KeyCoder::new(&changes[0], &self.key)?),
        };
        let mut layer = Layer::new(&coder, changes.clone(), &[])?;
        let mut replaced = Vec::new();
        for (key, _) in layer.keys() {
            find(&self.layers, key, &mut replaced);
            if replaced.len() > max_rewritten {
                return Ok(None);
            }
        }
        if !replaced.is_empty() || !only_adds(&changes) {
            let all = Vec::from_iter(0..changes[0].columns().len());
            let mut rows = self.gather(&replaced, &all)?;
            rows.extend(changes);
            let touched = Vec::from_iter(layer.keys().map(|(key, _)| key));
            let present = Layer::new(&coder, consolidate(&rows)?, &touched)?;
            layer = present;
        }
        let mut next = self.clone();
        next.rows = self.rows - replaced.len() + layer.rows();
        next.layers.push(Arc::new(layer));
        next.merge(&coder)?;
        next.coder = Some(coder);
        Ok(Some(next))
    }

    /// Merges the newest layers if they have grown too large, or all if most rows are hidden.
    fn merge(&mut self, coder: &KeyCoder) -> Result<()> {
        let newest = self.layers.len() - 1;
        let mut first = newest;
        let mut weight = self.layers[newest].weight();
        while first > 0 && self.layers[first - 1].weight() <= weight * GROWTH {
            first -= 1;
            weight += self.layers[first].weight();
        }
        let stored: usize = self.layers.iter().map(|layer| layer.rows()).sum();
        if stored > 2 * self.rows {
            first = 0;
        }
        if first == newest {
            return Ok(());
        }
        let (older, merging) = self.layers.split_at(first);
        // A key with no rows is kept only while it has rows to hide.
        let mut emptied = Vec::new();
        for layer in merging {
            for (key, has_rows) in layer.keys() {
                if !has_rows && has_key(older, key) {
                    emptied.push(key);
                }
            }
        }
        let rows = visible(merging, ChangeBatch::clone);
        let merged = Layer::new(coder, packed(&rows)?, &emptied)?;
        self.layers.truncate(first);
        self.layers.push(Arc::new(merged));
        Ok(())
    }

    fn gather(&self, places: &[Place], columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        let block = |(layer, block): (usize, u32)| &self.layers[layer].blocks[block as usize];
        gather(places, block, columns, |rows| rows)
    }

    /// Some `columns` of every row.
    pub fn scan(&self, columns: &[usize]) -> Vec<ChangeBatch> {
        visible(&self.layers, |rows| rows.project(columns))
    }

    /// Some `columns` of the rows that have one of `keys`, each once.
    pub fn look_up(&self, columns: &[usize], keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>> {
        let Some(coder) = &self.coder else { return Ok(Vec::new()) };
        let encoded = coder.encode(keys)?;
        let mut places = Vec::new();
        for key in encoded.iter() {
            find(&self.layers, key.data(), &mut places);
        }
        places.sort_unstable();
        places.dedup();
        self.gather(&places, columns)
    }
}

/// Whether every diff is positive.
pub(crate) fn only_adds(changes: &[ChangeBatch]) -> bool {
    changes.iter().all(|batch| batch.diffs().iter().all(|&diff| diff > 0))
}

/// Adds to `places` those of the present rows of `key`.
fn find(layers: &[Arc<Layer>], key: &[u8], places: &mut Vec<Place>) {
    for (at, layer) in layers.iter().enumerate().rev() {
        if let Some(rows) = layer.find(key) {
            places.extend(rows.iter().map(|&(block, row)| ((at, block), row)));
            return;
        }
    }
}

/// Whether `key` has any rows that are not hidden.
fn has_key(layers: &[Arc<Layer>], key: &[u8]) -> bool {
    layers.iter().rev().find_map(|layer| layer.find(key)).is_some_and(|rows| !rows.is_empty())
}

/// The rows of `layers` that none of them hides, with the columns that `project` takes.
fn visible(
    layers: &[Arc<Layer>],
    project: impl Fn(&ChangeBatch) -> ChangeBatch,
) -> Vec<ChangeBatch> {
    let mut batches = Vec::new();
    for (at, layer) in layers.iter().enumerate() {
        let mut masks: Vec<BooleanBufferBuilder> = Vec::with_capacity(layer.blocks.len());
        for block in &layer.blocks {
            let mut mask = BooleanBufferBuilder::new(block.rows.len());
            mask.append_n(block.rows.len(), true);
            masks.push(mask);
        }
        // The newer layers are the smaller ones, so their keys are looked for in this one.
        for newer in &layers[at + 1..] {
            for (key, _) in newer.keys() {
                for &(block, row) in layer.find(key).unwrap_or_default() {
                    masks[block as usize].set_bit(row as usize, false);
                }
            }
        }
        for (block, mut mask) in layer.blocks.iter().zip(masks) {
            let rows = project(&block.rows).filter(&BooleanArray::from(mask.finish()));
            if !rows.is_empty() {
                batches.push(rows);
            }
        }
    }
    batches
}
