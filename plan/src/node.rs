//! The tree of operators that keeps a view. Every choice is made here; a dataflow only follows it.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use viewmill_change::{RelationId, Result};

use crate::{Call, Expiry, Recursion, Scalar, Windowing};

/// An operator, and what is known of its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub node: Node,
    pub types: Vec<DataType>,
    /// No row of the output is ever retracted.
    pub append_only: bool,
    /// What its operator lets go of as event time passes. A row goes once any of these says so.
    #[serde(default)]
    pub expiries: Vec<Expiry>,
}

/// The operators.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Node {
    /// Some columns of a table or another view.
    Scan { relation: RelationId, name: String, columns: Vec<usize> },
    /// Constant rows.
    Values { rows: Vec<Vec<Scalar>> },
    /// Filters and expressions.
    Map { input: Box<Plan>, steps: Vec<Step> },
    /// One row for each group: its key, then its aggregates.
    Aggregate { input: Box<Plan>, grouping: Grouping },
    /// Pairs of rows with equal keys. The keys are each input's first columns.
    Join { left: Box<Plan>, right: Box<Plan>, joining: Joining },
    /// The rows of all inputs.
    Union { inputs: Vec<Plan> },
    /// Window functions over each partition, or over only its first rows.
    Window { input: Box<Plan>, windowing: Windowing },
    /// Each row from the time in its first column until just before that in its second.
    Timed { input: Box<Plan> },
    /// Window functions whose results depend only on the rows nearby, or on those before.
    Sequence { input: Box<Plan>, windowing: Windowing },
    /// Each left row, with values of the next right row in its partition. The second sort key is true
    /// for the right rows, and the calls' first arguments are their columns.
    AsOf { input: Box<Plan>, windowing: Windowing },
    /// Each row once it has expired, and so can no longer change.
    Closed { input: Box<Plan> },
    /// Holds its input, or those rows of it that have not expired. It retracts none for expiring.
    Stored { input: Box<Plan>, retain_micros: Option<i64> },
    /// `WITH RECURSIVE`. The first input is its first rows, and all are [`Node::Stored`].
    Recursive { inputs: Vec<Plan>, recursion: Box<Recursion> },
    /// Holds its input by so many of its first columns, for joins and look-ups. It emits nothing,
    /// and no view's plan has one.
    Index { input: Box<Plan>, keys: usize },
}

/// One stage of a [`Node::Map`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Filter(Scalar),
    Project(Vec<Scalar>),
    /// A row for each element of the arrays in these columns, taken side by side. With `keep_null`,
    /// a NULL array gives one row.
    Unnest {
        columns: Vec<usize>,
        keep_null: bool,
    },
    /// Each row as many times as this column says.
    Repeat(usize),
}

/// A join's condition and result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joining {
    pub kind: JoinKind,
    /// For each key, whether NULL matches NULL.
    pub null_safe: Vec<bool>,
    /// A further test, on the left input's columns and then the right's.
    pub condition: Option<Scalar>,
    #[serde(default)]
    pub band: Option<Box<Band>>,
}

impl Joining {
    /// Whether it must know of each row if it has a match, and cannot tell that from the row's key.
    pub fn counts_by_row(&self) -> bool {
        self.condition.is_some() && self.kind != JoinKind::Pairs { outer: [false, false] }
    }
}

/// An inner join need not pair rows unless a value of one is between two bounds of the other. The
/// filter that follows still makes the exact test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Band {
    /// The side that `value` is over. The bounds are over the other.
    pub side: usize,
    pub value: Scalar,
    pub bounds: [Scalar; 2],
}

/// What a join emits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum JoinKind {
    /// Both rows of each match, and the unmatched rows of the sides that are flagged.
    Pairs { outer: [bool; 2] },
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Each left row, and whether it has a match.
    Mark,
}

/// A `GROUP BY`. The keys are the input's first columns, already in their form as keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grouping {
    /// The keys' names, for messages. With none, there is always exactly one group.
    pub keys: Vec<String>,
    pub calls: Vec<Call>,
    #[serde(default)]
    pub hop: Option<Hop>,
}

/// Says that the input has each row once for its *slice*, and not for each hopping window. A slice is
/// a length of time that no window's start or end lies within.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hop {
    pub slide_micros: i64,
    pub size_micros: i64,
    /// The keys that are to move with a window's start, each with its distance from that start.
    pub keys: Vec<(usize, i64)>,
}

/// Something that can be read of each group of the aggregate that ends a view.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupPart {
    Key(usize),
    Value(usize),
    /// A call's state, with enough for a result of this many values.
    State(usize, usize),
}

impl GroupPart {
    /// Its name as a column of a scan. Names are only compared, and none is ever read back as a part.
    pub fn name(self) -> String {
        match self {
            Self::Key(at) => format!("\u{1}key {at}"),
            Self::Value(at) => format!("\u{1}value {at}"),
            Self::State(at, limit) => format!("\u{1}state {at} {limit}"),
        }
    }
}

impl Step {
    /// The types of the output, given those of the input.
    pub fn types(&self, input: &[DataType]) -> Result<Vec<DataType>> {
        let (schema, mut types) = (Scalar::schema(input), input.to_vec());
        match self {
            Step::Filter(test) => drop(test.compile(&schema)?),
            Step::Project(scalars) => {
                let data_type = |scalar: &Scalar| match scalar.as_column() {
                    Some(column) => Ok(input[column].clone()),
                    None => Ok(scalar.compile(&schema)?.data_type().clone()),
                };
                return scalars.iter().map(data_type).collect();
            }
            Step::Unnest { columns, .. } => {
                for &column in columns {
                    if let DataType::List(item) = &input[column] {
                        types[column] = item.data_type().clone();
                    }
                }
            }
            Step::Repeat(_) => {}
        }
        Ok(types)
    }
}

impl Plan {
    pub fn new(node: Node, types: Vec<DataType>, append_only: bool) -> Self {
        Self { node, types, append_only, expiries: Vec::new() }
    }

    /// One that says the same of its rows, and has none. It is all that an operator needs of its input.
    pub fn outline(&self) -> Self {
        Self::new(Node::Values { rows: Vec::new() }, self.types.clone(), self.append_only)
    }

    /// This plan, then `step`.
    pub fn then(self, step: Step) -> Result<Plan> {
        if let Step::Project(scalars) = &step {
            let columns = scalars.iter().map(Scalar::as_column);
            if columns.eq((0..self.types.len()).map(Some)) {
                return Ok(self);
            }
        }
        let types = step.types(&self.types)?;
        let append_only = self.append_only;
        let (input, mut steps) = match self.node {
            Node::Map { input, steps } => (input, steps),
            _ => (Box::new(self), Vec::new()),
        };
        steps.push(step);
        Ok(Plan::new(Node::Map { input, steps }, types, append_only))
    }

    /// This plan with only `columns`, in that order.
    pub fn select(self, columns: impl IntoIterator<Item = usize>) -> Result<Plan> {
        self.then(Step::Project(columns.into_iter().map(Scalar::Column).collect()))
    }

    /// Whether its own operator has state that is saved. A recursion's follows from its inputs'.
    pub fn has_state(&self) -> bool {
        use Node::{Map, Recursive, Scan, Union, Values};
        !matches!(
            self.node,
            Scan { .. } | Values { .. } | Map { .. } | Union { .. } | Recursive { .. }
        )
    }

    /// Whether rows come and go with the time alone.
    pub fn is_timed(&self) -> bool {
        matches!(self.node, Node::Timed { .. }) || self.inputs().into_iter().any(Plan::is_timed)
    }

    /// Bytes that are the same for two plans just if they are the same plan.
    pub fn fingerprint(&self) -> Vec<u8> {
        bincode::serialize(self).expect("a plan is plain data")
    }

    /// Whether its operator can give all the rows that it has emitted.
    pub fn has_rows(&self) -> bool {
        match &self.node {
            Node::Stored { .. } | Node::Index { .. } => true,
            Node::Aggregate { .. } => self.expiries.is_empty(),
            Node::Window { windowing, .. } => windowing.bound.is_some() && self.expiries.is_empty(),
            _ => false,
        }
    }

    pub fn inputs(&self) -> Vec<&Plan> {
        match &self.node {
            Node::Scan { .. } | Node::Values { .. } => Vec::new(),
            Node::Map { input, .. }
            | Node::Aggregate { input, .. }
            | Node::Window { input, .. }
            | Node::Sequence { input, .. }
            | Node::AsOf { input, .. }
            | Node::Closed { input }
            | Node::Stored { input, .. }
            | Node::Index { input, .. }
            | Node::Timed { input } => vec![input],
            Node::Join { left, right, .. } => vec![left, right],
            Node::Union { inputs } | Node::Recursive { inputs, .. } => inputs.iter().collect(),
        }
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut Plan> {
        match &mut self.node {
            Node::Scan { .. } | Node::Values { .. } => Vec::new(),
            Node::Map { input, .. }
            | Node::Aggregate { input, .. }
            | Node::Window { input, .. }
            | Node::Sequence { input, .. }
            | Node::AsOf { input, .. }
            | Node::Closed { input }
            | Node::Stored { input, .. }
            | Node::Index { input, .. }
            | Node::Timed { input } => vec![input],
            Node::Join { left, right, .. } => vec![left, right],
            Node::Union { inputs } | Node::Recursive { inputs, .. } => inputs.iter_mut().collect(),
        }
    }

    /// The tables whose watermarks its operators follow.
    pub fn watermarked(&self) -> BTreeSet<RelationId> {
        let own = self.expiries.iter().flat_map(|expiry| expiry.horizon.tables());
        own.chain(self.inputs().into_iter().flat_map(Plan::watermarked)).collect()
    }

    /// Whether it has a recursive query.
    pub fn is_recursive(&self) -> bool {
        matches!(self.node, Node::Recursive { .. })
            || self.inputs().into_iter().any(Plan::is_recursive)
    }

    /// Whether an operator may go over much of its state again in each epoch: a partition, or a recursion.
    pub fn rereads(&self) -> bool {
        match &self.node {
            Node::Window { windowing, .. } if windowing.bound.is_none() => true,
            Node::Sequence { .. } | Node::AsOf { .. } | Node::Recursive { .. } => true,
            _ => self.inputs().into_iter().any(Plan::rereads),
        }
    }

    /// Each relation that is read, with the columns that are read of it.
    pub fn scans(&self) -> Vec<(RelationId, &[usize])> {
        match &self.node {
            Node::Scan { relation, columns, .. } => vec![(*relation, columns)],
            _ => self.inputs().into_iter().flat_map(Plan::scans).collect(),
        }
    }
}
