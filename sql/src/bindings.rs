//! What each name in a view's definition stood for when the view was made. With that, its stored
//! SQL means the same again, whatever has been created or altered since.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use serde::{Deserialize, Serialize};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Column, RelationId, Result};

use crate::{Catalog, MetricView, Path, Relation, Relations, Routine, Views};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bindings {
    relations: Vec<(Path, Relation)>,
    /// These are read as they are now, so that a change to one reaches what is built on it.
    metric_views: Vec<(Path, RelationId)>,
    /// Likewise.
    #[serde(default)]
    functions: Vec<(Path, Vec<RelationId>)>,
    #[serde(default)]
    types: Vec<(Path, DataType)>,
    #[serde(default)]
    zone: Zone,
    #[serde(default)]
    has_json: bool,
}

/// What is written out in the plan of each query that names it.
#[derive(Clone)]
pub enum WrittenOut {
    Metrics(Arc<MetricView>),
    Function(Arc<Routine>),
}

/// Gives the present definition that has an id.
pub type Finder<'a> = &'a dyn Fn(RelationId) -> Option<WrittenOut>;

enum Source<'a> {
    Catalog(&'a dyn Catalog),
    Replay(Finder<'a>),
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

    fn functions(&self, path: &Path) -> Vec<RelationId> {
        let bound = &mut self.1.borrow_mut().functions;
        match (bound.iter().find(|(other, _)| other == path), &self.0) {
            (Some((_, ids)), _) => ids.clone(),
            (None, Source::Catalog(catalog)) => {
                bound.push((path.clone(), catalog.functions(path)));
                bound[bound.len() - 1].1.clone()
            }
            (None, Source::Replay(_)) => Vec::new(),
        }
    }

    fn written_out(&self, id: RelationId) -> Option<WrittenOut> {
        match self.0 {
            Source::Catalog(catalog) => catalog.written_out(id),
            Source::Replay(find) => find(id),
        }
    }

    fn user_type(&self, path: &Path) -> Option<DataType> {
        let bound = &mut self.1.borrow_mut().types;
        match (bound.iter().find(|(other, _)| other == path), &self.0) {
            (Some((_, data_type)), _) => Some(data_type.clone()),
            (None, Source::Catalog(catalog)) => {
                catalog.user_type(path).inspect(|found| bound.push((path.clone(), found.clone())))
            }
            (None, Source::Replay(_)) => None,
        }
    }

    fn zone(&self) -> Zone {
        self.1.borrow().zone
    }

    fn has_json(&self) -> bool {
        self.1.borrow().has_json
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
            Source::Replay(find) => {
                let (_, id) = bound.iter().find(|(other, _)| other == path)?;
                let WrittenOut::Metrics(view) = find(*id)? else { return None };
                Some((*id, view))
            }
        }
    }
}

impl Bindings {
    /// Has `define` resolve its names in `catalog`.
    pub fn record<T>(
        catalog: &dyn Catalog,
        define: impl FnOnce(&dyn Catalog) -> Result<T>,
    ) -> Result<(T, Self)> {
        let empty = Self { zone: catalog.zone(), has_json: true, ..Self::default() };
        let recorder = Recorder(Source::Catalog(catalog), empty.into());
        Ok((define(&recorder)?, recorder.1.into_inner()))
    }

    /// Whether no relation has been recorded.
    pub fn is_empty(&self) -> bool {
        self.relations.is_empty()
    }

    pub fn names(&self, id: RelationId) -> bool {
        self.relations.iter().any(|(_, relation)| relation.id == id)
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    /// The users' types that the definition names.
    pub fn types(&self) -> impl Iterator<Item = &DataType> {
        self.types.iter().map(|(_, data_type)| data_type)
    }

    /// Gives the columns that were recorded for the relation `id` their types among `columns`.
    pub fn retype(&mut self, id: RelationId, columns: &[Column]) {
        for (_, relation) in self.relations.iter_mut().filter(|(_, relation)| relation.id == id) {
            let retyped = |field: &FieldRef| {
                let name = relation.present_name(field.name());
                let now = columns.iter().find(|column| Some(&column.name[..]) == name);
                let data_type = now.map_or(field.data_type(), |column| &column.data_type);
                field.as_ref().clone().with_data_type(data_type.clone())
            };
            let fields = Vec::from_iter(relation.schema.fields().iter().map(retyped));
            relation.schema = Schema::new(fields).into();
        }
    }

    /// Notes that the column `old` of the relation `id` is now called `new`, or with none has been dropped.
    pub fn move_column(&mut self, id: RelationId, old: &str, new: Option<&str>) {
        for (_, relation) in self.relations.iter_mut().filter(|(_, relation)| relation.id == id) {
            let written = relation.written_name(old).to_string();
            if relation.present_name(&written) == Some(old)
                && relation.schema.index_of(&written).is_ok()
            {
                relation.moved.insert(written, new.map(String::from));
            }
        }
    }

    /// Forgets the key that was recorded for the relation `id`, which has another now.
    pub fn forget_key(&mut self, id: RelationId) {
        for (_, relation) in self.relations.iter_mut().filter(|(_, relation)| relation.id == id) {
            (relation.key, relation.is_unique) = (Vec::new(), false);
        }
    }

    /// What the definition calls the column `present` of the relation `id`, if it names that relation.
    pub fn written_name<'a>(&'a self, id: RelationId, present: &'a str) -> Option<&'a str> {
        let (_, relation) = self.relations.iter().find(|(_, relation)| relation.id == id)?;
        Some(relation.written_name(present)).filter(|it| relation.present_name(it) == Some(present))
    }

    /// Has it resolve them as they were recorded.
    pub fn replay<T>(
        &self,
        find: Finder,
        define: impl FnOnce(&dyn Catalog) -> Result<T>,
    ) -> Result<T> {
        define(&Recorder(Source::Replay(find), self.clone().into()))
    }
}
