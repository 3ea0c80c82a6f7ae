//! A recursive query as plain data. These types are part of the stored format.
//!
//! Its rows are the least that equal its first input together with its step over themselves. The step
//! treats each row by itself, so those are the rows that SQL's rounds add up to.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::{Joining, Step};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recursion {
    pub step: Looped,
    /// It is a `UNION`, and not a `UNION ALL`.
    pub is_distinct: bool,
    /// The view is suspended if the rows have not settled after this many rounds.
    pub max_rounds: u64,
}

/// A part of the step, and the types of its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Looped {
    pub node: LoopNode,
    pub types: Vec<DataType>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LoopNode {
    /// The recursive query's own rows.
    Own,
    /// One of the inputs, which do not depend on those.
    Input(usize),
    Map {
        input: Box<Looped>,
        steps: Vec<Step>,
    },
    /// Only the left side's rows are ever shown without a match.
    Join {
        left: Box<Looped>,
        right: Box<Looped>,
        joining: Joining,
    },
    Union(Vec<Looped>),
}
