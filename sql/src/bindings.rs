//! What each name in a view's query stood for when the view was made. With that, its stored SQL
//! means the same again, whatever has been created or altered since.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, RelationId, Result};

use crate::{Catalog, Definition, Path, Relation, Select};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bindings(Vec<(Path, Relation)>);

struct Binder<'a> {
    /// With none, only the names that are bound can be resolved.
    catalog: Option<&'a dyn Catalog>,
    bindings: RefCell<Bindings>,
}

impl Catalog for Binder<'_> {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        let Bindings(bound) = &mut *self.bindings.borrow_mut();
        if let Some((_, relation)) = bound.iter().find(|(other, _)| other == path) {
            return Ok(relation.clone());
        }
        let catalog = self.catalog.ok_or_else(|| {
            Code::UndefinedRelation.error(format!("relation \"{path}\" does not exist"))
        })?;
        catalog.resolve(path).inspect(|relation| bound.push((path.clone(), relation.clone())))
    }

    fn inlined(&self, _: RelationId) -> Option<Definition> {
        None
    }

    fn layout(&self, _: RelationId, _: &[String]) -> Result<(Vec<usize>, bool)> {
        unreachable!("names are resolved before a plan is lowered")
    }
}

impl Bindings {
    /// Resolves a view's names in `catalog`.
    pub fn record(select: &Select, catalog: &dyn Catalog) -> Result<(Definition, Self)> {
        let binder = Binder { catalog: Some(catalog), bindings: RefCell::default() };
        Ok((Definition::new(select, &binder)?, binder.bindings.into_inner()))
    }

    /// Resolves them as they were recorded.
    pub fn replay(&self, select: &Select) -> Result<Definition> {
        Definition::new(select, &Binder { catalog: None, bindings: self.clone().into() })
    }
}
