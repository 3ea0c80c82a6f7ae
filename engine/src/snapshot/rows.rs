//! The rows that a snapshot can give by itself. For any others, a reader asks the coordinator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::ArrayRef;
use viewmill_change::partition::Key;
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_plan::GroupPart;
use viewmill_sql::Sieve;
use viewmill_store::{Partitions, ReadCopy, Version};

use super::Snapshot;

/// Some of the rows of a table or a materialized view. Further ones do no harm.
#[derive(Clone)]
pub(crate) struct Request {
    pub relation: RelationId,
    pub wanted: Wanted,
    /// Values of a table's primary key, or of the keys of the operator that ends a view.
    pub keys: Option<Vec<ArrayRef>>,
    pub sieve: Option<Sieve>,
    /// Values of the columns at some places, which an index has. Only the coordinator can read that.
    pub look_up: Option<(Vec<usize>, Vec<ArrayRef>)>,
}

#[derive(Clone)]
pub(crate) enum Wanted {
    /// By their places in the relation's changes.
    Columns(Vec<usize>),
    /// Of the groups of the aggregate that ends a view.
    Parts(Vec<GroupPart>),
}

pub(crate) struct Copied {
    pub rows: ReadCopy,
    pub is_keyed: bool,
    /// Readers set it, and the coordinator clears it. All the copies of one relation share it.
    pub is_read: Arc<AtomicBool>,
}

impl Request {
    pub fn whole(relation: RelationId, columns: Vec<usize>) -> Self {
        Self { relation, wanted: Wanted::Columns(columns), keys: None, sieve: None, look_up: None }
    }
}

/// The partitions that `sieve` may let something of through. None stands for the whole table.
pub(crate) fn passing_partitions<'a>(
    partitions: Option<&'a Partitions>,
    sieve: Option<&Sieve>,
) -> Result<Option<Vec<&'a Key>>> {
    let Some((partitions, sieve)) = partitions.zip(sieve) else { return Ok(None) };
    partitions.select(&|zones, groups| sieve.may_pass(zones, groups), false).map(Some)
}

impl Snapshot {
    /// The keys of `request`, unless the view's operators hold other rows than its gate shows.
    pub fn usable_keys<'a>(&self, request: &'a Request) -> Option<&'a [ArrayRef]> {
        match self.gate(request.relation) {
            Some(gate) if !gate.is_level() || gate.has_expired_rows => None,
            _ => request.keys.as_deref(),
        }
    }

    /// The version of a table or of a gate that has the rows.
    fn version_for(&self, request: &Request) -> Option<&Version> {
        let version = match self.tables.get(&request.relation) {
            Some(table) => &table.rows,
            None if self.usable_keys(request).is_some() => return None,
            None => &self.gate(request.relation)?.shown,
        };
        version.has_rows().then_some(version)
    }

    pub fn has_rows(&self, request: &Request) -> bool {
        matches!(request.wanted, Wanted::Columns(_))
            && (self.version_for(request).is_some() || self.copies.contains_key(&request.relation))
    }

    /// It needs [`Self::has_rows`].
    pub fn rows(&self, request: &Request) -> Result<Vec<ChangeBatch>> {
        let Wanted::Columns(columns) = &request.wanted else {
            unreachable!("only the workers have a group's parts")
        };
        let keys = self.usable_keys(request);
        let Some(version) = self.version_for(request) else {
            let copy = &self.copies[&request.relation];
            if !copy.is_read.load(Ordering::Relaxed) {
                copy.is_read.store(true, Ordering::Relaxed);
            }
            return copy.rows.scan(columns, keys.filter(|_| copy.is_keyed));
        };
        match passing_partitions(version.partitions(), request.sieve.as_ref())? {
            Some(partitions) if keys.is_none() => Ok(version.scan_partitions(&partitions, columns)),
            _ => version.scan(columns, keys),
        }
    }
}
