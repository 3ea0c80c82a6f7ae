//! A join hashes its left side in memory and streams its right. This turns a join round where the
//! left is large and the right is known to be much smaller, so that a table larger than memory can
//! be joined to a small one in either order.

use std::sync::Arc;

use datafusion_common::{JoinType, Result};
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion_physical_plan::projection::ProjectionExec;

use crate::supply::Supplied;

/// A side of up to this size is cheap to hash.
const SMALL_BYTES: usize = 8 << 20;
/// How many times the bytes of the right side the left must have.
const MIN_RATIO: usize = 4;

/// The bytes that `plan` reads, if it reads one relation and they are known.
fn read_bytes(plan: &dyn ExecutionPlan) -> Option<usize> {
    match plan.children()[..] {
        [] => plan.downcast_ref::<Supplied>()?.bytes(),
        [input] => read_bytes(input.as_ref()),
        _ => None,
    }
}

/// The bytes that are known of all that `plan` reads.
fn known_bytes(plan: &dyn ExecutionPlan) -> usize {
    let own = plan.downcast_ref::<Supplied>().and_then(Supplied::bytes).unwrap_or(0);
    own + plan.children().iter().map(|input| known_bytes(input.as_ref())).sum::<usize>()
}

fn keeps_every_row(plan: &dyn ExecutionPlan) -> bool {
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => keeps_every_row(projection.input().as_ref()),
        None => plan.children().is_empty(),
    }
}

fn is_better_turned(join: &HashJoinExec) -> bool {
    let Some(right) = read_bytes(join.right().as_ref()) else { return false };
    let left = join.left().as_ref();
    // A filter may leave little of the left. The order of inner joins has allowed for that already.
    let is_sure =
        keeps_every_row(left) || right <= SMALL_BYTES && *join.join_type() != JoinType::Inner;
    let can_turn = join.join_type().supports_swap() && !join.null_aware;
    can_turn && is_sure && known_bytes(left) > SMALL_BYTES.max(MIN_RATIO * right)
}

pub(super) fn with_smaller_side_hashed(join: HashJoinExec) -> Result<Arc<dyn ExecutionPlan>> {
    match is_better_turned(&join) {
        true => join.swap_inputs(PartitionMode::CollectLeft),
        false => Ok(Arc::new(join)),
    }
}
