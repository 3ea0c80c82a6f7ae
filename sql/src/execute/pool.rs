//! Has DataFusion's operators ask for memory before they take it. An operator that gathers its input
//! copies all of it once more at the end, so the statement needs as much room as it has reserved.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_common::Result;
use datafusion_execution::memory_pool::{MemoryPool, MemoryReservation};
use viewmill_plan::{make_room, to_datafusion};

#[derive(Debug, Default)]
pub(super) struct Pool {
    reserved: AtomicUsize,
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "the memory limit"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_add(bytes, Ordering::Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        make_room(reservation.size() + bytes).map_err(to_datafusion)?;
        self.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Ordering::Relaxed)
    }
}
