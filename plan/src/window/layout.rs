//! Where the partitions of some sorted rows begin and end, and where their groups of peers do.
//! Peers are the rows of a partition that tie on every sort key.

use std::cell::OnceCell;
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::partition;
use viewmill_change::Result;

pub(super) struct Layout {
    pub row_count: usize,
    pub partitions: Vec<Range<usize>>,
    /// The partition keys, then the sort keys.
    keys: Vec<ArrayRef>,
    peers: OnceCell<Vec<Range<usize>>>,
}

/// One partition's rows, and its groups of peers.
pub(super) type Peers<'a> = (Range<usize>, &'a [Range<usize>]);

impl Layout {
    /// For at least one row.
    pub fn new(partition_keys: &[ArrayRef], order: &[ArrayRef], row_count: usize) -> Result<Self> {
        Ok(Self {
            row_count,
            partitions: runs(partition_keys, row_count)?,
            keys: [partition_keys, order].concat(),
            peers: OnceCell::new(),
        })
    }

    /// Each partition with its groups of peers, which are only worked out if a call needs them.
    pub fn peers(&self) -> Result<impl Iterator<Item = Peers<'_>>> {
        let mut rest: &[Range<usize>] = match self.peers.get() {
            Some(groups) => groups,
            None => {
                let groups = runs(&self.keys, self.row_count)?;
                self.peers.get_or_init(|| groups)
            }
        };
        Ok(self.partitions.iter().map(move |rows| {
            let count = rest.iter().take_while(|group| group.start < rows.end).count();
            let (groups, later) = rest.split_at(count);
            rest = later;
            (rows.clone(), groups)
        }))
    }
}

/// The runs of rows whose `keys` are equal.
fn runs(keys: &[ArrayRef], row_count: usize) -> Result<Vec<Range<usize>>> {
    if keys.is_empty() {
        return Ok(std::iter::once(0..row_count).collect());
    }
    Ok(partition(keys)?.ranges())
}
