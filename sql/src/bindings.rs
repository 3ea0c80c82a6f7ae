//! What each name in a view's definition stood for when the view was made. With that, its stored
//! SQL means the same again, whatever has been created or altered since.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Column, RelationId, Result};

use crate::{Catalog, MetricView, Path, Relation, Relations, Views};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bindings {
    relations: Vec<(Path, Relation)>,
    /// These are read as they are now, so that a change to one reaches what is built on it.
    metric_views: Vec<(Path, RelationId)>,
}

enum Source<'a> {
    Catalog(&'a dyn Catalog),
    Replay(&'a dyn Fn(RelationId) -> Option<Arc<MetricView>>),
}

struct Recorder<'a>(Source<'a>, RefCell<Bindings>);

impl Relations for Recorder<'_> {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        let bound = &mut self.1.borrow_mut().relations;
        match (bound.iter().find(|(other, _)| other == path), &self.0) {
            (Some((_, relation)), _) => Ok(relation.clone()),
            (None, Source::Catalog(catalog)) => catalog
                .resolve(path)
                .inspect(|relation| bound.push((path.clone(), relation.clone()))),
            (None, Source::Replay(_)) => {
                Err(Code::UndefinedRelation.error(format!("relation \"{path}\" does not exist")))
            }
        }
    }

    fn watch(&self) -> Result<()> {
        if let Source::Catalog(catalog) = self.0 { catalog.watch() } else { Ok(()) }
    }

    fn make_room(&self, bytes: usize) -> Result<()> {
        if let Source::Catalog(catalog) = self.0 { catalog.make_room(bytes) } else { Ok(()) }
    }
}

impl Views for Recorder<'_> {}

impl Catalog for Recorder<'_> {
    fn metric_view(&self, path: &Path) -> Option<(RelationId, Arc<MetricView>)> {
        let bound = &mut self.1.borrow_mut().metric_views;
        match &self.0 {
            Source::Catalog(catalog) => {
                catalog.metric_view(path).inspect(|(id, _)| bound.push((path.clone(), *id)))
            }
            Source::Replay(find) => bound
                .iter()
                .find(|(other, _)| other == path)
                .and_then(|(_, id)| Some((*id, find(*id)?))),
        }
    }
}

impl Bindings {
    /// Has `define` resolve its names in `catalog`.
    pub fn record<T>(
        catalog: &dyn Catalog,
        define: impl FnOnce(&dyn Catalog) -> Result<T>,
    ) -> Result<(T, Self)> {
        let recorder = Recorder(Source::Catalog(catalog), RefCell::default());
        Ok((define(&recorder)?, recorder.1.into_inner()))
    }

    /// Gives the columns that were recorded for the relation `id` their types among `columns`.
    pub fn retype(&mut self, id: RelationId, columns: &[Column]) {
        for (_, relation) in self.relations.iter_mut().filter(|(_, relation)| relation.id == id) {
            let retyped = |field: &FieldRef| {
                let now = columns.iter().find(|column| column.name == *field.name());
                let data_type = now.map_or(field.data_type(), |column| &column.data_type);
                field.as_ref().clone().with_data_type(data_type.clone())
            };
            let fields = Vec::from_iter(relation.schema.fields().iter().map(retyped));
            relation.schema = Schema::new(fields).into();
        }
    }

    /// Has it resolve them as they were recorded.
    pub fn replay<T>(
        &self,
        metric_view: &dyn Fn(RelationId) -> Option<Arc<MetricView>>,
        define: impl FnOnce(&dyn Catalog) -> Result<T>,
    ) -> Result<T> {
        define(&Recorder(Source::Replay(metric_view), self.clone().into()))
    }
}
