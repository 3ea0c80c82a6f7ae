//! `SUBSCRIBE`: what it follows, from when, and the plan that gives its changes.

use viewmill_change::{Epoch, RelationId, Result};
use viewmill_plan::Plan;

use crate::definition::{Definition, Views};
use crate::keeping::Keeping;
use crate::name::Path;
use crate::relation::{Relation, Relations};
use crate::unbound::Select;
use crate::{lower, rules, template};

#[derive(Clone, Debug)]
pub struct Subscribe {
    pub followed: Followed,
    pub start: Start,
}

#[derive(Clone, Debug)]
pub enum Followed {
    Relation(Path),
    Query(Select),
}

/// What a subscription sends first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// The current rows.
    Rows,
    /// The next changes.
    Now,
    /// The changes after this epoch.
    After(Epoch),
    /// The changes after the epoch that the parameter at this place gives.
    AfterParameter(usize),
}

impl Followed {
    /// A query for its rows.
    pub fn select(&self) -> Select {
        match self {
            Self::Query(select) => select.clone(),
            Self::Relation(path) => {
                let from = template::alone(template::table(path.to_ast()));
                Select::new(template::select(vec![template::star()], vec![from], None))
            }
        }
    }
}

impl Definition {
    /// Plans it to be kept for one reader's subscription.
    pub fn followed(&self, views: &dyn Views) -> Result<Plan> {
        let plan = rules::for_subscription(self, views)?;
        let keeping = Keeping::default();
        Ok(lower::view(&plan, self.schema(), Vec::new(), keeping, &Unpromising(views))?.plan)
    }
}

/// The same relations, of which any may retract any row. A view that relies on more is built again
/// after a `TRUNCATE` or a replacement, and a subscription is only given the difference.
struct Unpromising<'a>(&'a dyn Relations);

impl Relations for Unpromising<'_> {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        self.0.resolve(path)
    }

    fn layout(&self, id: RelationId, columns: &[String]) -> Result<(Vec<usize>, bool)> {
        let (places, _) = self.0.layout(id, columns)?;
        Ok((places, false))
    }
}
