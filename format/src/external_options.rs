//! The text options of an external table, which may also have BigQuery's names.

use viewmill_change::{Code, OptionList, Result};

use crate::{Format, TextOptions};

/// With `has_columns`, those are found by position once `skip_leading_rows` is given.
pub fn take_external_options(
    options: &mut OptionList,
    format: Format,
    has_columns: bool,
) -> Result<TextOptions> {
    if format == Format::Csv {
        rename(options, has_columns)?;
    }
    let mut text = TextOptions::take(options)?;
    let ignores_unknown = options.flag("ignore_unknown_values")?;
    if format == Format::Csv {
        text.allows_short = options.flag("allow_jagged_rows")? == Some(true);
        text.allows_long = ignores_unknown == Some(true);
        text.refuses_breaks = options.flag("allow_quoted_newlines")? == Some(false);
    } else if ignores_unknown == Some(false) {
        let wanted = "only true in this format, whose unknown fields are never an error";
        return Err(OptionList::invalid("ignore_unknown_values", "false", wanted));
    }
    text.check(format)?;
    Ok(text)
}

fn rename(options: &mut OptionList, has_columns: bool) -> Result<()> {
    let mut renamed = Vec::new();
    renamed.extend(options.text("field_delimiter").map(|text| ("delimiter", text)));
    renamed.extend(options.text("null_marker").map(|text| ("null_text", text)));
    if let Some(rows) = options.count("skip_leading_rows")? {
        let has_header = rows > 0 && !has_columns;
        renamed.push(("header", has_header.to_string()));
        renamed.push(("skip_rows", (rows - usize::from(has_header)).to_string()));
    }
    for (name, value) in renamed {
        if options.set(name.into(), value) {
            let message = format!("option \"{name}\" is also set by one of BigQuery's names");
            return Err(Code::BadOption.error(message));
        }
    }
    Ok(())
}
