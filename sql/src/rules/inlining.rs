//! Writes out the views that a query reads but that are not stored for its reader.

use datafusion_expr::LogicalPlan;
use viewmill_change::{RelationId, Result};

use super::{caller, check_size};
use crate::algebra::{self, BARRIER, rewritten_plan};
use crate::definition::{Definition, Views};
use crate::relation::Provider;

/// Writes out what a reader's query reads but is not stored for that reader, and what names the reader.
pub(crate) fn inline(plan: LogicalPlan, views: &dyn Views) -> Result<LogicalPlan> {
    let plan = write_out(plan, &|id| Some((views.inlined(id)?, views.is_opaque(id))))?;
    caller::bind(plan, &|| views.caller())
}

/// Writes out the plain views in a materialized view's query, which has no reader.
pub(crate) fn inline_plain(plan: LogicalPlan, views: &dyn Views) -> Result<LogicalPlan> {
    caller::bind(write_out(plan, &|id| Some((views.plain_view(id)?, false)))?, &|| None)
}

/// Puts a query where each relation is read that `view` has one for, with a barrier if it says so.
fn write_out(
    plan: LogicalPlan,
    view: &dyn Fn(RelationId) -> Option<(Definition, bool)>,
) -> Result<LogicalPlan> {
    let replace = |step: LogicalPlan| {
        let LogicalPlan::TableScan(scan) = &step else { return Ok(step) };
        let Some((definition, is_opaque)) =
            Provider::unread(scan).and_then(|relation| view(relation.id))
        else {
            return Ok(step);
        };
        let mut input = write_out(definition.plan, view)?;
        if is_opaque {
            input = algebra::marked(input, BARRIER);
        }
        let given = algebra::typed_columns(input.schema());
        // A column that the view has lost since this query was planned is one that it does not use.
        let column = |field: &arrow::datatypes::FieldRef| match definition
            .names
            .iter()
            .position(|name| name == field.name())
        {
            Some(at) => algebra::cast(given[at].0.clone().into(), &given[at].1, field.data_type()),
            None => algebra::null(field.data_type()),
        };
        let exprs = step.schema().fields().iter().map(column).collect();
        Ok(algebra::project_as(input, exprs, step.schema()))
    };
    let plan = rewritten_plan(plan, replace)?;
    check_size(&plan).map(|()| plan)
}
