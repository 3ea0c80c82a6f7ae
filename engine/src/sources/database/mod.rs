//! Reads the stream of a connection to PostgreSQL into epochs, each of whole transactions.

mod epoch;
mod follower;
mod reading;
mod status;

pub(super) use follower::follower;
pub(crate) use reading::Reading;
pub(crate) use status::loading;
