//! The tree of operators that keeps a view. Every choice is made here; a dataflow only follows it.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use viewmill_change::RelationId;

use crate::{Call, Scalar};

/// An operator, and what is known of its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub node: Node,
    pub types: Vec<DataType>,
    /// No row of the output is ever retracted.
    pub append_only: bool,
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
}

/// One stage of a [`Node::Map`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Filter(Scalar),
    Project(Vec<Scalar>),
}

/// A `GROUP BY`. The keys are the input's first columns, already in their form as keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grouping {
    /// The keys' names, for messages. With none, there is always exactly one group.
    pub keys: Vec<String>,
    pub calls: Vec<Call>,
}

impl Plan {
    /// This plan, then `step`, whose output has `types`.
    pub fn then(self, step: Step, types: Vec<DataType>) -> Plan {
        if let Step::Project(scalars) = &step {
            let same = |(index, scalar): (usize, &Scalar)| scalar.as_column() == Some(index);
            if types == self.types && scalars.iter().enumerate().all(same) {
                return self;
            }
        }
        let append_only = self.append_only;
        let (input, mut steps) = match self.node {
            Node::Map { input, steps } => (input, steps),
            _ => (Box::new(self), Vec::new()),
        };
        steps.push(step);
        Plan { node: Node::Map { input, steps }, types, append_only }
    }

    pub fn inputs(&self) -> Vec<&Plan> {
        match &self.node {
            Node::Scan { .. } | Node::Values { .. } => Vec::new(),
            Node::Map { input, .. } | Node::Aggregate { input, .. } => vec![input],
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
