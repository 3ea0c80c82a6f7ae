//! The plans of one prepared statement, kept for as long as nothing that they depend on changes.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::Result;

use crate::relation::catalog_watched;
use crate::{Catalog, Definition, Query, Select, Summaries};

/// A write is several queries, and a parameter's type can follow its value.
const MAX_PLANS: usize = 8;

/// `V` stands for all that the catalog would answer.
pub struct Plans<V>(Vec<Kept<V>>);

struct Kept<V> {
    select: Select,
    parameters: Vec<DataType>,
    version: V,
    definition: Definition,
    reusable: Option<Arc<Query>>,
}

impl<V> Default for Plans<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: PartialEq> Plans<V> {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn query(
        &mut self,
        select: &Select,
        values: &[ArrayRef],
        version: V,
        catalog: &(impl Catalog + Summaries),
        now_micros: i64,
    ) -> Result<Arc<Query>> {
        let types = || values.iter().map(|value| value.data_type());
        let fits = |kept: &Kept<V>| {
            kept.version == version && types().eq(&kept.parameters) && kept.select == *select
        };
        let kept = match self.0.iter().position(fits) {
            Some(at) => &self.0[at],
            None => {
                let parameters: Vec<DataType> = types().cloned().collect();
                let known: Vec<_> = parameters.iter().cloned().map(Some).collect();
                let definition = Definition::with_parameters(select, catalog, &known)?;
                let reusable = definition.reusable(catalog, &parameters).map(Arc::new);
                self.0.truncate(MAX_PLANS - 1);
                self.0.insert(
                    0,
                    Kept { select: select.clone(), parameters, version, definition, reusable },
                );
                &self.0[0]
            }
        };
        match &kept.reusable {
            Some(query) => Ok(query.clone()),
            None => {
                let bound = catalog_watched(catalog, || kept.definition.clone().bound(values))?;
                bound.once(catalog, now_micros).map(Arc::new)
            }
        }
    }
}
