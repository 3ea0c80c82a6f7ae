//! Views that have partitions, or are published only by a refresh. Their dataflows run as any
//! other's, and a [`Gate`] at the end decides which changes readers and dependants get, and when.

mod gate;
mod runs;

pub(crate) use gate::{Gate, SavedGate};
pub(crate) use runs::{Agenda, Order, Refresher, Run, Trigger};
