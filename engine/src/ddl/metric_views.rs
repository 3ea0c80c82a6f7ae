//! Making metric views. A materialization `m` of view `v` is the materialized view `v$m`, which comes
//! and goes with it.

use viewmill_catalog::Entry;
use viewmill_change::{Code, Result};
use viewmill_sql::{Bindings, CreateMetricView, Kind, MetricView, Script};

use super::Context;
use super::redefine::redefine;
use super::views::check_lasting;

pub(super) fn create(context: &Context, create: CreateMetricView) -> Result<()> {
    let reader = &context.reader;
    let catalog = context.catalog();
    let name = reader.name_of(&create.path);
    let mut sql = context.sql.to_string();
    let old = catalog.taken(&name, Kind::View, create.or_replace || create.if_not_exists)?;
    match old.map(|id| &catalog.entries[&id]) {
        None if create.must_exist => {
            return context.find(&create.path).map(drop);
        }
        None => {}
        Some(_) if create.if_not_exists => return Ok(()),
        Some(old) if old.check_definition().is_err() => {}
        Some(old) => match old.metric_view() {
            None => {
                return Err(Code::WrongKind
                    .error(format!("{} is not a metric view", old.title()))
                    .with_hint("DROP it first"));
            }
            Some(view) if view.yaml == create.yaml && create.must_exist => return Ok(()),
            Some(_) if create.must_exist => {
                sql = format!(
                    "{};\n{sql}",
                    Script::new(&old.sql).next().transpose()?.map_or("", |first| first.text)
                )
            }
            Some(_) => {}
        },
    }
    let id = old.unwrap_or_else(|| context.new_id());
    let (view, bindings) =
        Bindings::record(reader, |catalog| MetricView::compile(&create.yaml, catalog))
            .map_err(|error| create.placed(error))?;
    context.warn(view.notices.iter().cloned());
    let entry = Entry::of_metric_view(name, &sql, view, bindings)?;
    check_lasting(reader, &entry.reads)?;
    if catalog.upstream(entry.reads.keys().copied()).contains(&id) {
        return Err(Code::BadDefinition.error(format!("{} cannot read itself", entry.title())));
    }
    redefine(context, id, entry)
}
