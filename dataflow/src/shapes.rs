//! Which index could stand for a side of a join, and which indexes are worth having.
//!
//! Sides of one relation and key share an index that has all their columns, and only the filters
//! that all of them have. Each applies its other filters to what it reads there. Sides that keep
//! different constants of a column, as those of tenants do, have no rows in common, and stay apart.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::DataType;
use viewmill_change::{Code, RelationId, Result};
use viewmill_plan::{Node, Plan, Scalar, Step};

use crate::router::is_equality;

/// Some columns of the rows of a relation that pass some filters, by some keys. Its expressions name
/// columns by their places in the relation's changes.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub relation: RelationId,
    pub keys: Vec<Scalar>,
    /// The filters that name constants, and the others.
    constants: Vec<Scalar>,
    filters: Vec<Scalar>,
    pub columns: BTreeMap<usize, DataType>,
}

/// A side of a join that only filters and computes the rows of one relation.
#[derive(Clone)]
pub struct JoinSide {
    /// The join's place among its view's operators with state, and which of its sides this is.
    pub place: (usize, usize),
    pub shape: Shape,
    /// It is the same for the sides that would share an index.
    pub family: Vec<u8>,
    scanned: Vec<usize>,
    steps: Vec<Step>,
}

impl Shape {
    /// All the rows of a relation with these `columns`, by those at the places of `key`.
    pub fn whole(relation: RelationId, columns: BTreeMap<usize, DataType>, key: &[usize]) -> Self {
        let keys = key.iter().map(|at| Scalar::Column(*at).into_key(&columns[at])).collect();
        Self { relation, keys, constants: Vec::new(), filters: Vec::new(), columns }
    }

    /// Whether an index of this shape can stand for one of the `other`.
    pub fn covers(&self, other: &Self) -> bool {
        (self.relation, &self.keys, &self.constants)
            == (other.relation, &other.keys, &other.constants)
            && self.filters.iter().all(|filter| other.filters.contains(filter))
            && other.columns.iter().all(|(at, data_type)| self.columns.get(at) == Some(data_type))
    }

    /// Makes it cover another of its family.
    pub fn widen(&mut self, other: &Self) {
        self.filters.retain(|filter| other.filters.contains(filter));
        self.columns.extend(other.columns.clone());
    }

    /// The relation's columns that its keys are computed from.
    pub fn key_columns(&self) -> Vec<usize> {
        let read = std::cell::RefCell::new(Vec::new());
        for key in &self.keys {
            key.moved(&|column| {
                read.borrow_mut().push(column);
                Some(column)
            });
        }
        read.into_inner()
    }

    /// An index's rows are its keys, and then these of the relation's columns.
    fn rest(&self) -> impl Iterator<Item = usize> {
        self.columns.keys().copied().filter(|at| !self.keys.contains(&Scalar::Column(*at)))
    }

    /// Where an index's rows have one of the relation's columns.
    pub fn place_of(&self, column: usize) -> Option<usize> {
        let as_key = self.keys.iter().position(|key| key.as_column() == Some(column));
        as_key.or_else(|| Some(self.keys.len() + self.rest().position(|at| at == column)?))
    }

    /// The plan that keeps an index of this shape.
    pub fn plan(&self) -> Result<Plan> {
        let columns = Vec::from_iter(self.columns.keys().copied());
        let scanned = |scalar: &Scalar| {
            let moved = scalar.moved(&|column| columns.binary_search(&column).ok());
            moved.ok_or_else(|| Code::Internal.error("an index lacks a column that it reads"))
        };
        let node =
            Node::Scan { relation: self.relation, name: String::new(), columns: columns.clone() };
        let types = self.columns.values().cloned().collect();
        let mut input = Plan::new(node, types, false);
        for filter in self.constants.iter().chain(&self.filters) {
            input = input.then(Step::Filter(scanned(filter)?))?;
        }
        let values = self.keys.iter().cloned().chain(self.rest().map(Scalar::Column));
        let input =
            input.then(Step::Project(values.map(|it| scanned(&it)).collect::<Result<_>>()?))?;
        let types = input.types.clone();
        let node = Node::Index { input: Box::new(input), keys: self.keys.len() };
        Ok(Plan::new(node, types, false))
    }
}

impl JoinSide {
    fn new(plan: &Plan, key_count: usize, place: (usize, usize)) -> Option<Self> {
        let (scan, steps) = match &plan.node {
            Node::Map { input, steps } => (&**input, &steps[..]),
            _ => (plan, &[][..]),
        };
        let Node::Scan { relation, columns, .. } = &scan.node else { return None };
        // What each present column is, as far as that is simple to say.
        let mut origins = Vec::from_iter(columns.iter().map(|&at| Some(Scalar::Column(at))));
        let mut types = scan.types.clone();
        let (mut constants, mut filters) = (Vec::new(), Vec::new());
        for step in steps {
            let origin = |scalar: &Scalar| match scalar.as_column() {
                Some(column) => origins[column].clone(),
                None => scalar.moved(&|column| origins[column].as_ref()?.as_column()),
            };
            match step {
                Step::Filter(test) if is_equality(test, &types) => constants.extend(origin(test)),
                Step::Filter(test) => filters.extend(origin(test)),
                Step::Project(scalars) => origins = scalars.iter().map(origin).collect(),
                Step::Unnest { .. } | Step::Repeat(_) => return None,
            }
            types = step.types(&types).ok()?;
        }
        let keys: Vec<Scalar> = origins.into_iter().take(key_count).collect::<Option<_>>()?;
        let family = bincode::serialize(&(relation, &keys, &constants)).ok()?;
        let typed = columns.iter().copied().zip(scan.types.iter().cloned()).collect();
        let shape = Shape { relation: *relation, keys, constants, filters, columns: typed };
        Some(Self { place, shape, family, scanned: columns.clone(), steps: steps.to_vec() })
    }

    /// Those of a view's `plan`.
    pub fn all(plan: &Plan) -> Vec<Self> {
        let mut search = SideSearch::default();
        if has_join(plan) {
            search.visit(plan);
        }
        search.sides
    }

    /// What makes its rows of those of an `index` that covers it. Both are followed by a number.
    pub(crate) fn adapter(&self, index: &Shape) -> Vec<Step> {
        let places = self.scanned.iter().map(|&at| index.place_of(at).expect("it is covered"));
        let mut width = index.keys.len() + index.rest().count();
        let mut steps = vec![Step::Project(places.map(Scalar::Column).collect())];
        steps.extend(self.steps.iter().cloned());
        for step in &mut steps {
            if let Step::Project(scalars) = step {
                let number = Scalar::Column(std::mem::replace(&mut width, scalars.len()));
                scalars.push(number);
            }
        }
        steps
    }
}

fn has_join(plan: &Plan) -> bool {
    matches!(plan.node, Node::Join { .. }) || plan.inputs().into_iter().any(has_join)
}

/// Walks a plan as it is rendered: inputs first, and a part that repeats only once.
#[derive(Default)]
struct SideSearch {
    seen: HashSet<Vec<u8>>,
    operators: usize,
    sides: Vec<JoinSide>,
}

impl SideSearch {
    fn visit(&mut self, plan: &Plan) {
        if !self.seen.insert(plan.fingerprint()) {
            return;
        }
        plan.inputs().into_iter().for_each(|input| self.visit(input));
        if let Node::Join { left, right, joining } = &plan.node
            && !joining.counts_by_row()
            && plan.expiries.is_empty()
            && joining.band.is_none()
            && !joining.null_safe.is_empty()
            && !joining.null_safe.contains(&true)
        {
            for (side, input) in [left, right].into_iter().enumerate() {
                let place = (self.operators, side);
                self.sides.extend(JoinSide::new(input, joining.null_safe.len(), place));
            }
        }
        self.operators += usize::from(plan.has_state());
    }
}
