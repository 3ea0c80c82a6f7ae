//! Lets a materialization with window or one_to_many measures answer a query at its own grain.
//!
//! Such measures are joined on as subqueries, which the rewriter can match only whole. So the query
//! is written as a selection from the materialization's own query.

use std::collections::BTreeSet;

use viewmill_change::Result;

use super::expand::Writer;
use super::scope::{measure_name, rewrite};
use super::{Hole, Item, Materialization, is_aggregate, named};
use crate::Path;
use crate::ast::{self, Expr, GroupByExpr};
use crate::syntax::template;

impl Writer<'_> {
    fn has_sides(&self, stored: &Materialization) -> bool {
        stored.measures.iter().filter_map(|name| named(&self.view.measures, name)).any(|measure| {
            !self.view.many(&measure.expr).is_empty()
                || Hole::all(&measure.expr).iter().any(|hole| matches!(hole, Hole::Windowed(_)))
        })
    }

    /// Returns whether it did so. The query names `fields`, and groups by `keys`.
    pub fn select_from_stored(
        &self,
        path: &Path,
        select: &mut ast::Select,
        order: &mut Option<ast::OrderBy>,
        fields: &[&Item],
        keys: &[Expr],
    ) -> Result<bool> {
        let (mut measures, mut is_plain) = (BTreeSet::new(), true);
        let mut note = |part: &mut Expr| {
            let name = measure_name(part)?;
            let measure = name.as_ref().and_then(|name| named(&self.view.measures, name));
            is_plain &= measure.is_some() || !is_aggregate(part);
            measures.extend(measure.map(|measure| measure.name.clone()));
            Ok(name.is_some())
        };
        rewrite(select, &mut note).and_then(|()| rewrite(order, &mut note))?;
        let key_name = |key: &Expr| match key {
            Expr::Identifier(name) => Some(name.value.clone()),
            _ => None,
        };
        let Some(grain) = keys.iter().map(key_name).collect::<Option<BTreeSet<_>>>() else {
            return Ok(false);
        };
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        let is_filtered = select.selection.is_some() || select.having.is_some();
        let fitting = Vec::from_iter(
            self.view
                .materializations
                .iter()
                .filter(|stored| stored.fields == grain && stored.measures.is_superset(&measures)),
        );
        let is_found_anyway = |stored: &&Materialization| {
            !self.has_sides(stored) || stored.measures == measures && !is_filtered
        };
        let Some(stored) = fitting.first().filter(|_| {
            is_plain
                && modifiers.is_empty()
                && !measures.is_empty()
                && !fitting.iter().any(is_found_anyway)
                && fields.iter().all(|field| grain.contains(&field.name))
                && (select.selection.is_none() || !grain.is_empty())
        }) else {
            return Ok(false);
        };
        let column = |name: &str| template::column(&self.name, name);
        let mut read = |part: &mut Expr| {
            let measure = measure_name(part)?.and_then(|name| named(&self.view.measures, &name));
            Ok(measure.map(|measure| *part = column(&measure.name)).is_some())
        };
        rewrite(select, &mut read).and_then(|()| rewrite(order, &mut read))?;
        let (items, grouping) = &stored.query;
        let query =
            crate::parse::query(&format!("SELECT {items} FROM {}{grouping}", path.quoted()))?;
        select.from = vec![template::alone(template::derived(query, self.name.clone()))];
        // Each group is one row. Grouping lets HAVING stay as it is.
        select.group_by = GroupByExpr::Expressions(
            grain.iter().chain(&measures).map(|name| column(name)).collect(),
            Vec::new(),
        );
        Ok(true)
    }
}
