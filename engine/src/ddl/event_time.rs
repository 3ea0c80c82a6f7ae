//! What a table's `WATERMARK` and a view's `EMIT`, `retain` and `max_recursion` come to.

use arrow::datatypes::DataType;
use viewmill_catalog::RefreshPolicy;
use viewmill_change::event_time::{EventTime, take_length};
use viewmill_change::{Code, OptionList, Result, types};
use viewmill_sql::{ColumnDefinition, Keeping, Storage, Watermark};

/// The event time of a table with these `columns`, of which the one that it names can then hold no NULL.
pub(super) fn of_table(
    Watermark { column: name, delay_micros }: Watermark,
    columns: &mut [ColumnDefinition],
) -> Result<EventTime> {
    let Some(at) = columns.iter().position(|definition| definition.column.name == name) else {
        let error = Code::UndefinedColumn
            .error(format!("column \"{name}\" of the WATERMARK is not declared"));
        return Err(
            error.suggesting(&name, columns.iter().map(|definition| &definition.column.name))
        );
    };
    let column = &mut columns[at].column;
    if !matches!(column.data_type, DataType::Timestamp(..)) {
        let message = format!(
            "a WATERMARK needs a TIMESTAMP or a TIMESTAMPTZ, not {}",
            types::name(&column.data_type)
        );
        return Err(column.blame(Code::TypeMismatch.error(message)));
    }
    column.not_null = true;
    Ok(EventTime::new(at, delay_micros))
}

/// Takes out of a view's `storage` what changes its plan.
pub(super) fn take_keeping(storage: &mut Storage) -> Result<Keeping> {
    let mut keeping = Keeping { emits_on_close: storage.emits_on_close, ..Keeping::default() };
    keeping.retain_micros = take_length(&mut storage.properties, "retain")?;
    if let Some(text) = storage.properties.text("max_recursion") {
        let rounds = text.parse().ok().filter(|rounds| *rounds > 0);
        keeping.max_recursion = rounds.ok_or_else(|| {
            OptionList::invalid("max_recursion", &text, "a whole number above zero")
        })?;
    }
    Ok(keeping)
}

/// Fails if `ALTER MATERIALIZED VIEW ... SET` gives an option that changes the view's plan.
pub(super) fn check_not_set(options: &OptionList) -> Result<()> {
    ["retain", "max_recursion"].into_iter().find(|name| options.get(name).is_some()).map_or(
        Ok(()),
        |name| {
            Err(Code::Unsupported
                .error(format!("option \"{name}\" cannot be changed"))
                .with_hint("give it in CREATE OR REPLACE MATERIALIZED VIEW"))
        },
    )
}

/// Fails if a view would forget rows that its gate goes on showing.
pub(super) fn check_policy(keeping: Keeping, policy: &RefreshPolicy) -> Result<()> {
    if keeping.retain_micros.is_some() && policy.needs_gate() {
        return Err(Code::Unsupported
            .error("retain needs a view that is always fresh, and has no partitions"));
    }
    Ok(())
}
