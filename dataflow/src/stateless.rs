//! A plan that needs no dataflow, as it only filters and computes the rows of one relation.

use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_plan::{Node, Plan, Step};

use crate::coordinator::Outputs;
use crate::operators::{Map, Output};

pub struct Stateless {
    relation: RelationId,
    columns: Vec<usize>,
    map: Map,
}

impl Stateless {
    /// None if the plan has state, or may make more rows than it reads.
    pub fn new(plan: &Plan) -> Result<Option<Self>> {
        let (input, steps) = match &plan.node {
            Node::Map { input, steps } => (&**input, &steps[..]),
            _ => (plan, &[][..]),
        };
        let is_plain = steps.iter().all(|step| matches!(step, Step::Filter(_) | Step::Project(_)));
        match &input.node {
            Node::Scan { relation, columns, .. } if is_plain => {
                let map = Map::over(input, steps)?;
                Ok(Some(Self { relation: *relation, columns: columns.clone(), map }))
            }
            _ => Ok(None),
        }
    }

    /// The changes that `inputs` make to its result. It fails if one of their rows does.
    pub fn apply(&self, inputs: &Outputs) -> Result<Vec<ChangeBatch>> {
        let mut out = Output::default();
        for batch in inputs.get(&self.relation).into_iter().flatten() {
            self.map.apply(&batch.project(&self.columns), &mut out);
        }
        out.errors.check()?;
        Ok(out.into_batches())
    }
}
