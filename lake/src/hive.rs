//! Hive's partitions: folders named `column=value` under a prefix.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use percent_encoding::percent_decode_str;
use viewmill_change::{Code, Column, Error, Result, types};
use viewmill_format::TextOptions;

use crate::Object;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The name and value of each partition folder on the way from `prefix` to the object.
fn folders(object: &Object, prefix: &str) -> Result<Vec<(String, Option<String>)>> {
    let rest =
        object.uri.strip_prefix(prefix.trim_end_matches('/')).filter(|rest| rest.starts_with('/'));
    let rest = rest.ok_or_else(|| {
        object.blame(
            Code::BadData.error(format!("it is not under hive_partition_uri_prefix {prefix}")),
        )
    })?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = rest
        .rsplit_once('/')
        .into_iter()
        .flat_map(|(folders, _)| folders.split('/'))
        .filter_map(|folder| folder.split_once('='));
    Ok(pairs
        .map(|(name, value)| {
            (decoded(name).to_lowercase(), (value != NULL).then(|| decoded(value)))
        })
        .collect())
}

/// A partition's value, which a folder or a log has as text, as an array of one.
pub(crate) fn typed(
    text: Option<&str>,
    column: &Column,
    options: &TextOptions,
) -> Result<ArrayRef> {
    let (value, misfits) = viewmill_format::fit(
        &(Arc::new(StringArray::from(vec![text])) as ArrayRef),
        column,
        options,
    )?;
    misfits.into_iter().next().map_or(Ok(value), |(_, error)| Err(error))
}

/// Gives an object the values that its folders have for `columns`, whose types may have been inferred.
pub(crate) fn label(
    object: &mut Object,
    prefix: &str,
    columns: &[Column],
    are_inferred: bool,
) -> Result<()> {
    let options = if are_inferred { TextOptions::for_inferred() } else { TextOptions::default() };
    let advised = |error: Error| match are_inferred {
        true => error.with_hint("this type was inferred, so declare the partition columns"),
        false => error,
    };
    let found = folders(object, prefix)?;
    if !found
        .iter()
        .map(|(name, _)| name.clone())
        .eq(columns.iter().map(|column| column.name.to_lowercase()))
    {
        let layout =
            Vec::from_iter(columns.iter().map(|column| format!("{}=...", column.name))).join("/");
        return Err(object.blame(
            Code::BadData.error(format!("its folders are not the table's partitions, {layout}")),
        ));
    }
    let value = |(column, (_, text)): (&Column, (String, Option<String>))| {
        Ok((column.name.clone(), typed(text.as_deref(), column, &options).map_err(advised)?))
    };
    object.values = columns
        .iter()
        .zip(found)
        .map(value)
        .collect::<Result<_>>()
        .map_err(|error| object.blame(error))?;
    Ok(())
}

/// The columns that the first object's folders name, each of the narrowest type that all objects' values have.
pub(crate) fn infer(objects: &[Object], prefix: &str) -> Result<Vec<Column>> {
    let all = objects.iter().map(|object| folders(object, prefix)).collect::<Result<Vec<_>>>()?;
    let column = |(at, (name, _)): (usize, &(String, _))| {
        let texts = std::collections::BTreeSet::from_iter(
            all.iter().filter_map(|folders| folders.get(at)?.1.as_deref()),
        );
        let fits = |data_type: &DataType| {
            let has_shape = |text: &str| match data_type {
                // `007` and `7` are two partitions.
                DataType::Int64 => {
                    text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
                }
                DataType::Date32 => text.len() == 10 && text.as_bytes()[4] == b'-',
                _ => text.len() > 10 && text.as_bytes()[4] == b'-',
            };
            !texts.is_empty()
                && texts.iter().all(|text| {
                    has_shape(text)
                        && typed(
                            Some(text),
                            &Column::new(name, data_type.clone()),
                            &TextOptions::default(),
                        )
                        .is_ok()
                })
        };
        Column::new(
            name,
            [DataType::Int64, DataType::Date32, types::TIMESTAMP]
                .into_iter()
                .find(fits)
                .unwrap_or(DataType::Utf8),
        )
    };
    match all.first().filter(|folders| !folders.is_empty()) {
        Some(folders) => Ok(folders.iter().enumerate().map(column).collect()),
        None => Err(Code::BadData
            .error(format!("no file in a folder named column=value was found under {prefix}"))
            .with_hint("declare the partition columns")),
    }
}
