//! A list of batches that only grows. Each link points to the one before it, so a clone is one
//! pointer, and adding to the list copies nothing and leaves its clones as they were.

use std::sync::Arc;

use viewmill_change::{ChangeBatch, Result, StateSize};
use viewmill_spill::{Memory, Region};

use crate::gather::{MAX_SMALL_BATCHES, is_small};

#[derive(Clone, Default)]
pub(crate) struct BatchList {
    last: Option<Arc<Link>>,
    count: usize,
    total: i64,
}

struct Link {
    rows: ChangeBatch,
    /// Where the rows are, if they are on disk. Then so are those of all earlier links.
    region: Option<Arc<Region>>,
    earlier: Option<Arc<Link>>,
    /// How many small batches in a row end with this one.
    small_run: usize,
}

impl Drop for Link {
    /// Dropping each link from inside the next would overflow the stack on a long list.
    fn drop(&mut self) {
        let mut earlier = self.earlier.take();
        while let Some(mut link) = earlier.and_then(Arc::into_inner) {
            earlier = link.earlier.take();
        }
    }
}

impl Link {
    fn rows(&self) -> &ChangeBatch {
        self.region.iter().for_each(|region| region.check_once());
        &self.rows
    }
}

impl BatchList {
    /// The rows that it stores.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The sum of its diffs.
    pub fn total(&self) -> i64 {
        self.total
    }

    pub fn size(&self) -> StateSize {
        let regions = self.newest_first().filter_map(|link| link.region.as_ref());
        let disk_bytes = regions.map(|region| region.disk_bytes()).sum();
        StateSize { rows: self.count, bytes: self.hot_bytes(), disk_bytes }
    }

    fn hot(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.newest_first().take_while(|link| link.region.is_none())
    }

    pub fn hot_bytes(&self) -> usize {
        self.hot().map(|link| link.rows.bytes()).sum()
    }

    /// Moves its rows to disk. After a failure it is as it was.
    pub fn park(&mut self, memory: &Memory) -> Result<()> {
        let mut hot = Vec::from_iter(self.hot().map(|link| link.rows.clone()));
        hot.reverse();
        let mut earlier = self.newest_first().nth(hot.len()).cloned();
        for rows in hot {
            let (rows, region) = memory.park(&rows)?;
            earlier = Some(Arc::new(Link { rows, region: Some(region), earlier, small_run: 0 }));
        }
        self.last = earlier;
        Ok(())
    }

    /// Adds `rows` at the end. A long run of small batches there is joined into one.
    pub fn push(&mut self, rows: ChangeBatch) {
        if rows.is_empty() {
            return;
        }
        self.count += rows.len();
        self.total = rows.diffs().iter().fold(self.total, |sum, diff| sum.wrapping_add(*diff));
        self.link(rows.with_shared_diffs());
        let run = self.small_run();
        if run < MAX_SMALL_BATCHES {
            return;
        }
        let mut small = Vec::from_iter(self.newest_first().take(run).map(|link| link.rows.clone()));
        small.reverse();
        // Joining only saves time later, so the list is as good without it.
        if let Ok(joined) = ChangeBatch::concat(&small) {
            let before_run = self.newest_first().nth(run).cloned();
            self.last = before_run;
            self.link(joined);
        }
    }

    fn link(&mut self, rows: ChangeBatch) {
        let small_run = if is_small(&rows) { self.small_run() + 1 } else { 0 };
        let earlier = self.last.take();
        self.last = Some(Arc::new(Link { rows, region: None, earlier, small_run }));
    }

    fn small_run(&self) -> usize {
        self.last.as_ref().map_or(0, |link| link.small_run)
    }

    fn newest_first(&self) -> impl Iterator<Item = &Arc<Link>> {
        std::iter::successors(self.last.as_ref(), |&link| link.earlier.as_ref())
    }

    /// Some `columns` of the rows, in the order in which they came.
    pub fn scan(&self, columns: &[usize]) -> Vec<ChangeBatch> {
        let mut batches =
            Vec::from_iter(self.newest_first().map(|link| link.rows().project(columns)));
        batches.reverse();
        batches
    }

    /// The whole rows, in the order in which they came.
    pub fn batches(&self) -> Vec<ChangeBatch> {
        let mut batches = Vec::from_iter(self.newest_first().map(|link| link.rows().clone()));
        batches.reverse();
        batches
    }
}
