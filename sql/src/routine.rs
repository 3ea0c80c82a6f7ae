//! A function that a user has made. Its body is bound again wherever it is called.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use viewmill_change::{Code, RelationId, Result};

use crate::{Bindings, Catalog, CreateFunction, Expression, bind, types};

#[derive(Clone)]
pub struct Routine {
    pub(crate) name: String,
    pub(crate) parameters: Vec<(String, DataType)>,
    /// With none, it is the type of its body.
    pub returns: Option<DataType>,
    pub(crate) body: Expression,
    pub(crate) is_strict: bool,
    /// What the names in its statement stood for when it was made.
    pub bindings: Bindings,
    /// The relations and functions that its body names, with the columns that matter.
    pub reads: BTreeMap<RelationId, Vec<String>>,
}

impl Routine {
    pub fn new(create: &CreateFunction, catalog: &dyn Catalog) -> Result<Arc<Self>> {
        let name = &create.path.0[create.path.0.len() - 1];
        if create.path.0.len() == 1 && bind::is_built_in(name) {
            let error = Code::DuplicateFunction.error(format!("function \"{name}\" is built in"));
            return Err(error.with_hint("give yours another name, or write its schema before it"));
        }
        let (routine, bindings) = Bindings::record(catalog, |catalog| {
            let parameter = |(name, written): &(String, DataType)| {
                Ok((name.clone(), types::resolved(written, catalog)?))
            };
            let returns = create.returns.as_ref().map(|written| types::resolved(written, catalog));
            let routine = Self {
                name: name.clone(),
                parameters: create.parameters.iter().map(parameter).collect::<Result<_>>()?,
                returns: returns.transpose()?,
                body: create.body.clone(),
                is_strict: create.is_strict,
                bindings: Bindings::default(),
                reads: BTreeMap::new(),
            };
            let trial = bind::function_alone(&routine, catalog)?;
            let given = trial.schema().field(0).data_type().clone();
            let returns = routine.returns.clone().or(Some(given));
            Ok(Self { reads: trial.reads()?, returns, ..routine })
        })?;
        Ok(Arc::new(Self { bindings, ..routine }))
    }

    /// What tells it from other functions of the same name.
    pub fn parameter_types(&self) -> Vec<DataType> {
        self.parameters.iter().map(|(_, data_type)| data_type.clone()).collect()
    }
}

/// The name that a function has among the other things in its schema, such as `area(integer)`.
pub fn function_title(name: &str, parameters: &[DataType]) -> String {
    format!("{name}({})", Vec::from_iter(parameters.iter().map(types::long_name)).join(", "))
}
