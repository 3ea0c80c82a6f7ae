//! Results of earlier queries. Each is kept with the epoch that it read, and counts only while
//! nothing that it read has changed since, so it is never stale.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use viewmill_catalog::Search;
use viewmill_catalog::access::UserId;
use viewmill_change::text::Printer;
use viewmill_change::zone::Zone;
use viewmill_change::{Epoch, RelationId, Result};
use viewmill_sql::{Rows, Select};

const MAX_BYTES: usize = 64 << 20;
const MAX_RESULT_BYTES: usize = 8 << 20;
/// What an entry takes besides its rows and its text. This bounds their number.
const ENTRY_BYTES: usize = 16 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// The tree, as two different queries can print alike.
    select: Select,
    parameters: Vec<(arrow::datatypes::DataType, Option<String>)>,
    search: Search,
    zone: String,
    version: u64,
    is_rewritten: bool,
    user: UserId,
}

impl Key {
    pub fn new(
        select: &Select,
        parameters: &[ArrayRef],
        (search, zone): (&Search, Zone),
        version: u64,
        is_rewritten: bool,
        user: UserId,
    ) -> Result<Self> {
        let value = |value: &ArrayRef| {
            Ok((
                value.data_type().clone(),
                Printer::new(value)?.column()?.iter().next().flatten().map(String::from),
            ))
        };
        Ok(Self {
            select: select.clone(),
            parameters: parameters.iter().map(value).collect::<Result<_>>()?,
            search: search.clone(),
            zone: zone.arrow_name(),
            version,
            is_rewritten,
            user,
        })
    }

    /// A syntax tree takes far more than its text.
    fn bytes(&self) -> usize {
        100 * self.select.syntax().to_string().len()
            + self
                .parameters
                .iter()
                .filter_map(|(_, text)| text.as_ref())
                .map(String::len)
                .sum::<usize>()
    }
}

#[derive(Clone)]
pub(crate) struct Cached {
    pub rows: Rows,
    pub epoch: Epoch,
    pub relations: Vec<RelationId>,
    pub read_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Cache {
    /// Each with its size and when it was last used.
    entries: HashMap<Key, (Cached, usize, u64)>,
    bytes: usize,
    uses: u64,
}

impl Cache {
    pub fn get(&mut self, key: &Key) -> Option<Cached> {
        let (cached, _, used) = self.entries.get_mut(key)?;
        self.uses += 1;
        *used = self.uses;
        Some(cached.clone())
    }

    pub fn put(&mut self, key: Key, cached: Cached) {
        let bytes = ENTRY_BYTES
            + key.bytes()
            + cached.rows.batches().iter().map(RecordBatch::get_array_memory_size).sum::<usize>();
        if bytes > MAX_RESULT_BYTES {
            return;
        }
        self.uses += 1;
        self.bytes = self.bytes + bytes
            - self.entries.insert(key, (cached, bytes, self.uses)).map_or(0, |(_, bytes, _)| bytes);
        // The older half goes at once, so that finding it is paid for by many entries.
        while self.bytes > MAX_BYTES {
            let mut uses = Vec::from_iter(self.entries.values().map(|(.., used)| *used));
            let middle = *uses.select_nth_unstable(self.entries.len() / 2).1;
            self.entries.retain(|_, (.., used)| *used >= middle);
            self.bytes = self.entries.values().map(|(_, bytes, _)| bytes).sum();
        }
    }
}
