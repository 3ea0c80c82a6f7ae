//! Makes a plan cheaper without changing its rows. These are all the rules that run:
//!
//! | Rule | Does | Never does |
//! |---|---|---|
//! | [`filters`] | Moves each test as far down as it stays the same test | Pass a `LIMIT`, grouping sets or a total; copy a value that the test uses twice; pass a key whose equal values can be told apart |
//! | [`joins`] | Finds keys, orders inner joins so that each has one and by their [sizes](order), and makes an outer join inner where a test rejects its padding | Take `IS NOT DISTINCT FROM` for a key, since a join has one NULL rule for all its keys |
//! | [`semi_joins`] | Moves `IN` over a subquery with `HAVING` below inner joins | Move a key that is computed, or pass an outer join |
//! | [`pruning`] | Drops the columns that nothing reads, and merges projections | Drop a key of a grouping or of a sort, or a call that has an effect; copy a computed value |
//!
//! No rule knows that some columns decide others, so `UNNEST` and `HOP` cannot make one wrong.

mod filters;
mod joins;
mod order;
mod pruning;
mod semi_joins;

use datafusion_expr::LogicalPlan;

pub(crate) fn optimize(plan: LogicalPlan) -> LogicalPlan {
    pruning::prune(filters::push_down(plan))
}
