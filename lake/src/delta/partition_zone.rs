//! The zone of a partition value such as `2025-03-01 10:00:00`. Spark before version 4 wrote these by
//! its session's clock, and the log does not say which that was.

use arrow::datatypes::DataType;
use deltalake_core::DeltaTable;
use deltalake_core::kernel::CommitInfo;
use futures::TryStreamExt;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Column, Result};

use super::unreadable;
use crate::place::wait;

/// How many of the newest commits are asked who wrote them.
const MAX_COMMITS: usize = 100;

pub(super) struct PartitionZone<'a> {
    table: &'a DeltaTable,
    known: Option<Zone>,
}

impl<'a> PartitionZone<'a> {
    pub fn new(table: &'a DeltaTable, option: Option<Zone>) -> Self {
        Self { table, known: option }
    }

    /// The zone in which to read `text`, if it is an instant that names none.
    pub fn of(&mut self, text: &str, column: &Column) -> Result<Option<Zone>> {
        const DATE_LETTERS: usize = "2025-03-01".len();
        let has_zone = text.get(DATE_LETTERS..).is_some_and(|time| time.contains(['Z', '+', '-']));
        if has_zone || !matches!(column.data_type, DataType::Timestamp(_, Some(_))) {
            return Ok(None);
        }
        if self.known.is_none() && !self.is_by_delta_rs()? {
            let message = format!(
                "the partition value '{text}' of column \"{}\" has no zone, and the log does not say \
                 which its writer used",
                column.name
            );
            let hint = "give the writer's zone as an option, such as timezone = 'UTC'";
            return Err(Code::BadData.error(message).with_hint(hint));
        }
        Ok(Some(*self.known.get_or_insert(Zone::UTC)))
    }

    /// That library always writes these values in UTC. A commit that is out of sight may be another's.
    fn is_by_delta_rs(&self) -> Result<bool> {
        let table = self.table.clone();
        let commits: Vec<CommitInfo> = wait(async move {
            table.history(Some(MAX_COMMITS)).try_collect().await.map_err(unreadable)
        })?;
        let is_its = |commit: &CommitInfo| {
            let client = commit.info.get("clientVersion").and_then(|client| client.as_str());
            commit.engine_info.as_deref().or(client).is_some_and(|it| it.starts_with("delta-rs"))
        };
        let is_whole = self.table.version().is_some_and(|last| last as usize + 1 == commits.len());
        Ok(is_whole && commits.iter().all(is_its))
    }
}
