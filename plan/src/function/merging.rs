//! An aggregate over the states that a view's groups hold, which gives what its call would give
//! over all their rows.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::Result;
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::{Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};

use super::accumulating::Accumulating;
use crate::{Call, to_datafusion};

#[derive(Debug)]
pub struct Merging {
    name: String,
    call: Call,
    /// Those of the call's input.
    types: Vec<DataType>,
    state: DataType,
    signature: Signature,
}

impl Merging {
    pub fn new(call: Call, types: Vec<DataType>) -> Result<Self> {
        let state = Accumulating::new(call.clone(), types.clone())?.saved(&[])?.data_type().clone();
        Ok(Self {
            name: format!("merge {:?}", call.aggregate),
            call,
            types,
            state,
            signature: Signature::any(1, Volatility::Immutable),
        })
    }

    pub fn state_type(&self) -> &DataType {
        &self.state
    }

    fn accumulate(&self) -> Result<Box<Accumulating>> {
        Ok(Box::new(Accumulating::new(self.call.clone(), self.types.clone())?.of_states()))
    }
}

impl PartialEq for Merging {
    fn eq(&self, other: &Self) -> bool {
        self.call == other.call && self.types == other.types
    }
}

impl Eq for Merging {}

impl Hash for Merging {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl AggregateUDFImpl for Merging {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        self.call
            .aggregate
            .result_type(self.call.args.first().map(|&arg| &self.types[arg]))
            .map_err(to_datafusion)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[state]", args.name), self.state.clone(), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.accumulate()?)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.accumulate()?)
    }
}
