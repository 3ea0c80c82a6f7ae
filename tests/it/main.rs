//! The integration tests, as one binary because each would take long to link.

mod cases;
mod results;
