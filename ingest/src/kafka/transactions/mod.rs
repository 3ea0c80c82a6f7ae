//! Reading several tables in step, so that a transaction of their database takes effect whole.
//!
//! Debezium writes an END to its transaction topic for each commit, with the number of events for
//! each table. The `ledger` reads those. Each table's `membership` has a cursor among them, and keeps
//! its events `held` until their END has come and all that it counts is there. `together` then
//! releases them from all the tables at once.
//!
//! Messages are only ever delayed: none is dropped, and each partition's stay in order. So whatever
//! is wrong with the ENDs, the tables end as they would without them.

mod held;
mod ledger;
pub(super) mod membership;
pub(super) mod together;
