//! A query whose names and types are settled, which is how a view is stored.

use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, LogicalPlan, lit};
use viewmill_change::zone::Zone;
use viewmill_change::{ChangeBatch, Code, RelationId, Result, types};
use viewmill_plan::{SortKey, from_datafusion};

use crate::algebra::{self, rewritten, rewritten_plan, with_expressions};
use crate::relation::Relations;
use crate::rows::Rows;
use crate::{Guise, parameters};

/// The views that a statement can see, and who it is that reads them.
pub trait Views: Relations {
    /// The reader's name, and then those of its roles.
    fn caller(&self) -> Option<Vec<String>> {
        None
    }

    fn plain_view(&self, _id: RelationId) -> Option<Definition> {
        None
    }

    /// The query that this reader computes in place of reading the relation, if there is one.
    fn inlined(&self, id: RelationId) -> Option<Definition> {
        self.plain_view(id)
    }

    /// Whether a view may hide rows of what it reads from this reader.
    fn is_opaque(&self, _id: RelationId) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub(crate) plan: LogicalPlan,
    pub(crate) names: Vec<String>,
    /// Its `ORDER BY`, as far as the keys are among its columns.
    pub(crate) order: Vec<SortKey>,
    pub(crate) guises: Vec<Option<Guise>>,
    /// The type of each parameter, where it was given or its place has one.
    pub(crate) parameters: Vec<Option<DataType>>,
    /// The metric views and functions that have been written out in the plan.
    pub(crate) written_out: Vec<RelationId>,
    /// The zone in which a parameter's value is cast to the type of its place.
    pub(crate) zone: Zone,
}

/// `names` with a number after each that an earlier one has, as in `sum, sum_1`.
pub(crate) fn numbered_names(names: &[String]) -> Vec<String> {
    let mut taken = HashSet::<String>::from_iter(names.iter().cloned());
    let mut repeats = HashMap::<&String, usize>::new();
    let mut numbered = Vec::new();
    for name in names {
        let Some(number) = repeats.get_mut(name) else {
            repeats.insert(name, 0);
            numbered.push(name.clone());
            continue;
        };
        loop {
            *number += 1;
            let candidate = format!("{name}_{number}");
            if taken.insert(candidate.clone()) {
                numbered.push(candidate);
                break;
            }
        }
    }
    numbered
}

impl Definition {
    pub fn column_names(&self) -> &[String] {
        &self.names
    }

    pub fn order(&self) -> &[SortKey] {
        &self.order
    }

    /// Its columns' names and types.
    pub fn schema(&self) -> SchemaRef {
        let types =
            self.plan.schema().fields().iter().map(|field| types::canonical(field.data_type()));
        let schema = types::schema(self.names.iter().zip(types));
        if self.guises.iter().all(Option::is_none) {
            return schema;
        }
        let marked = |(field, guise): (&FieldRef, &Option<Guise>)| {
            guise.iter().fold(field.as_ref().clone(), |field, guise| guise.marked(field))
        };
        Schema::new(Vec::from_iter(schema.fields().iter().zip(&self.guises).map(marked))).into()
    }

    pub fn parameter_types(&self) -> &[Option<DataType>] {
        &self.parameters
    }

    /// Gives the first columns new names.
    pub fn renamed(mut self, names: &[String]) -> Result<Self> {
        if names.len() > self.names.len() {
            return Err(Code::Syntax.error("there are more column names than columns"));
        }
        self.names.splice(..names.len(), names.iter().cloned());
        self.names = numbered_names(&self.names);
        Ok(self)
    }

    /// The same query with each parameter's value, an array of one, in its place.
    pub fn bound(mut self, values: &[ArrayRef]) -> Result<Self> {
        if values.is_empty() {
            return Ok(self);
        }
        let values = values.iter().map(|value| ScalarValue::try_from_array(value, 0));
        let values = values.collect::<Result<Vec<_>, _>>().map_err(from_datafusion)?;
        let zone = self.zone;
        let fill = |part: Expr| match parameters::planned(&part).and_then(|index| values.get(index))
        {
            Some(value) => {
                let wanted = algebra::type_of(&part, &algebra::schema([]));
                algebra::cast_in(zone, lit(value.clone()), &value.data_type(), &wanted)
            }
            None => algebra::folded(part),
        };
        self.plan = rewritten_plan(self.plan, |step| {
            Ok(with_expressions(step, |expr| rewritten(expr, fill)))
        })?;
        Ok(self)
    }

    /// A row of NULLs that can stand for the result, while a write's parameters are looked for.
    pub fn blank_row(&self) -> Rows {
        let schema = self.schema();
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
        let row = ChangeBatch::new(nulls.collect(), vec![1]).rows(&schema);
        Rows::new(schema, row.into_iter().collect())
    }
}
