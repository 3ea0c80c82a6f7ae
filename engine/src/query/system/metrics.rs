//! `DESCRIBE EXTENDED` of a metric view.

use viewmill_catalog::Entry;
use viewmill_change::types;
use viewmill_sql::{Item, Rows};

use crate::listing::Listing;
use crate::query::Reader;

#[derive(Default)]
struct Line<'a> {
    name: String,
    kind: &'static str,
    data_type: Option<String>,
    expression: Option<String>,
    comment: Option<String>,
    item: Option<&'a Item>,
    status: Option<String>,
}

/// None unless it is a metric view. Only admin is shown how it is defined.
pub(crate) fn describe_metric_view(reader: &Reader, entry: &Entry) -> Option<Rows> {
    let view = entry.metric_view()?;
    let user = reader.user;
    let mut lines = vec![Line {
        name: entry.name.to_string(),
        kind: "view",
        expression: Some(view.yaml.clone()),
        comment: view.comment.clone(),
        ..Line::default()
    }];
    for parameter in &view.parameters {
        let (data_type, expression) = (
            Some(types::name(&parameter.data_type)),
            parameter.default.as_ref().map(ToString::to_string),
        );
        lines.push(Line {
            name: parameter.name.clone(),
            kind: "parameter",
            data_type,
            expression,
            ..Line::default()
        });
    }
    for (item, kind) in view
        .fields
        .iter()
        .map(|item| (item, "field"))
        .chain(view.measures.iter().map(|item| (item, "measure")))
    {
        let (data_type, expression) = (Some(types::name(&item.data_type)), Some(item.text.clone()));
        lines.push(Line {
            name: item.name.clone(),
            kind,
            data_type,
            expression,
            comment: item.about.comment.clone(),
            item: Some(item),
            status: None,
        });
    }
    for (name, sql) in entry.materializations().filter(|_| user.is_admin()) {
        let status =
            reader.catalog().names.get(&name).map(|id| match reader.snapshot.view_status(*id) {
                (status, Some(error)) => format!("{status}: {}", error.message()),
                (status, None) => status.to_string(),
            });
        lines.push(Line {
            name: name.to_string(),
            kind: "materialization",
            expression: Some(sql),
            status,
            ..Line::default()
        });
    }
    Some(
        Listing::of(lines)
            .text("name", |line| line.name.clone())
            .text("kind", |line| line.kind)
            .maybe("data_type", |line| line.data_type.clone())
            .maybe("expression", |line| {
                line.expression.clone().filter(|_| user.is_admin() || line.kind == "parameter")
            })
            .maybe("comment", |line| line.comment.clone())
            .maybe("display_name", |line| line.item?.about.display_name.clone())
            .maybe("synonyms", |line| line.item?.about.synonyms.clone())
            .maybe("format", |line| line.item?.about.format.clone())
            .maybe("status", |line| line.status.clone())
            .rows(),
    )
}
