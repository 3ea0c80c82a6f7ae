//! Lets a materialization with window or one_to_many measures answer a query at its own grain.
//!
//! Such measures are joined on as subqueries, which the rewriter can match only whole. So the query
//! is written as a selection from the materialization's own query.

use std::collections::BTreeSet;

use viewmill_change::Result;

use super::expand::Writer;
use super::joins::all_of;
use super::scope::{measure_name, rewrite};
use super::{Hole, Item, Materialization, has, is_aggregate, is_window, named};
use crate::Path;
use crate::ast::{self, Expr, GroupByExpr};
use crate::template;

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
            // A window function sees only the groups that the query's filter leaves.
            is_plain &=
                measure.map_or(!is_aggregate(part), |measure| !has(&measure.expr, is_window));
            measures.extend(measure.map(|measure| measure.name.clone()));
            Ok(name.is_some())
        };
        rewrite(select, &mut note).and_then(|()| rewrite(order, &mut note))?;
        // HAVING becomes WHERE, in which an alias means nothing.
        rewrite(&mut select.having, |part| {
            is_plain &= !matches!(part, Expr::Identifier(name) if named(&self.view.fields, &name.value).is_none());
            Ok(measure_name(part)?.is_some())
        })?;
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
        // Under its own name, a measure would hide an alias of that name.
        let hidden = |name: &str| {
            named(&self.view.measures, name).map(|measure| format!("\u{1}m{}", measure.name))
        };
        let mut read = |part: &mut Expr| {
            let name = measure_name(part)?.and_then(|name| hidden(&name));
            Ok(name.map(|name| *part = template::column(&self.name, &name)).is_some())
        };
        rewrite(select, &mut read).and_then(|()| rewrite(order, &mut read))?;
        let (items, grouping) = &stored.query;
        let mut query =
            crate::parse::query(&format!("SELECT {items} FROM {}{grouping}", path.quoted()))?;
        if let ast::SetExpr::Select(inner) = query.body.as_mut() {
            for item in &mut inner.projection {
                if let ast::SelectItem::UnnamedExpr(expr) = item
                    && let Some(name) = measure_name(expr)?.and_then(|name| hidden(&name))
                {
                    *item = template::item(template::take(expr), &name);
                }
            }
        }
        select.from = vec![template::alone(template::derived(query, self.name.clone()))];
        // Each group is one row already.
        select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        select.selection = all_of(select.selection.take().into_iter().chain(select.having.take()));
        Ok(true)
    }
}
