//! A metric view's `materialization` block, as the queries of ordinary materialized views.

use viewmill_change::partition::Span;
use viewmill_change::{Code, Result};

use super::scope::Scope;
use super::yaml::{Map, Node};
use super::{Item, Materialization, named};
use crate::Path;

/// Fails if something in the YAML would depend on who reads the view.
pub(super) fn check_callers(block: &Node, root: &Map) -> Result<()> {
    fn texts(value: &serde_json::Value, key: &str, found: &mut Vec<String>) {
        match value {
            serde_json::Value::Array(items) => {
                items.iter().for_each(|item| texts(item, key, found))
            }
            serde_json::Value::Object(members) => {
                members.iter().for_each(|(key, value)| texts(value, key, found))
            }
            other => found.extend(
                other
                    .as_str()
                    .filter(|_| ["expr", "on", "filter", "source"].contains(&key))
                    .map(String::from),
            ),
        }
    }
    let mut found = Vec::new();
    for key in ["source", "filter", "joins", "fields", "dimensions", "measures"] {
        root.get(key).into_iter().for_each(|node| texts(&node.json(), key, &mut found));
    }
    let words = Vec::from_iter(found.iter().flat_map(|text| crate::parse::words(text)));
    match ["current_user", "session_user", "is_member", "current_schema"]
        .into_iter()
        .find(|name| words.iter().any(|word| word == name))
    {
        Some(name) => Err(block.blame(
            Code::DependsOnCaller
                .error(format!("{name} depends on the caller, so the view cannot be materialized"))
                .with_hint("take it out of the view, or take out the materialization"),
        )),
        None => Ok(()),
    }
}

/// A `schedule` as a materialized view's `REFRESH` clause has it.
fn cadence(schedule: &Node) -> Result<String> {
    let text = schedule.text()?.trim().to_lowercase();
    let span = text
        .strip_prefix("every ")
        .and_then(|span| Span::parse(span).or_else(|_| Span::parse(&format!("1 {span}"))).ok());
    span.map(|span| format!("ASYNC EVERY (INTERVAL {span})")).ok_or_else(|| {
        schedule.blame(
            crate::unsupported(format!("the schedule '{text}'"))
                .with_hint("write it as in 'every 6 hours'"),
        )
    })
}

impl Scope {
    pub fn materialization(&mut self, node: &Node) -> Result<()> {
        let map = node.map(&["mode", "schedule", "materialized_views"])?;
        let is_relaxed =
            map.get("mode").map(|mode| mode.word(&["fresh", "relaxed"])).transpose()?
                == Some("relaxed");
        if !self.view.parameters.is_empty() {
            return Err(node
                .fault("a view with parameters cannot be materialized")
                .with_hint("make them fields, and filter on those"));
        }
        let schedule = map.get("schedule");
        if let Some(schedule) = &schedule
            && schedule.text()?.to_lowercase().starts_with("trigger")
        {
            return Err(schedule
                .blame(crate::unsupported("TRIGGER ON UPDATE").with_hint(
                    "use mode: fresh, under which every change is applied as it comes",
                )));
        } else if is_relaxed {
            let cadence = schedule.map_or(Ok("MANUAL".into()), cadence)?;
            self.view.refresh =
                format!(" REFRESH {cadence} PROPERTIES ('query_rewrite_consistency' = 'loose')");
        } else if schedule.is_some() {
            self.view.notices.push("schedule has no effect under mode: fresh".into());
        }
        map.required("materialized_views")?
            .list()?
            .iter()
            .try_for_each(|node| self.materialized_view(node))
    }

    fn materialized_view(&mut self, node: &Node) -> Result<()> {
        const UNAGGREGATED: &str = "UNAGGREGATED(*)";
        let map =
            node.map(&["name", "type", "dimensions", "measures", "cluster_by", "partition_by"])?;
        let names = |key: &str, items: &[Item]| {
            let name = |node: Node| match named(items, node.text()?.trim_matches('`')) {
                Some(item) => Ok(item.name.clone()),
                None => Err(node
                    .fault(format!("\"{}\" is not among the view's {key}", node.text()?))
                    .suggesting(node.text()?, items.iter().map(|item| &item.name))),
            };
            map.list(key)?.into_iter().map(name).collect::<Result<Vec<_>>>()
        };
        let (name, fields, measures) = (
            map.required("name")?,
            names("dimensions", &self.view.fields)?,
            names("measures", &self.view.measures)?,
        );
        let (all, is_aggregated) = (
            &self.view.materializations,
            map.required("type")?.word(&["aggregated", "unaggregated"])? == "aggregated",
        );
        let fault = match is_aggregated {
            _ if all.iter().any(|other| Ok(&*other.name) == name.text()) => {
                "its name is used twice"
            }
            true if fields.is_empty() && measures.is_empty() => {
                "an aggregated one needs dimensions or measures"
            }
            false if !fields.is_empty() || !measures.is_empty() => {
                "an unaggregated one takes no dimensions and no measures"
            }
            false if self.parent.is_some() => {
                "a view whose source is a metric view cannot have an unaggregated one"
            }
            false if all.iter().any(|other| other.query.0 == UNAGGREGATED) => {
                "there can be only one that is unaggregated"
            }
            _ => "",
        };
        if !fault.is_empty() {
            return Err(node.fault(fault));
        }
        map.get("cluster_by").map(|node| node.map(&["cols", "auto"])).transpose()?;
        self.view.notices.extend(
            ["cluster_by", "partition_by"]
                .into_iter()
                .filter(|key| map.get(key).is_some())
                .map(|key| format!("{key} has no effect")),
        );
        let quoted = |name: &String| Path(vec![name.clone()]).quoted();
        let keys = Vec::from_iter(fields.iter().map(quoted));
        let items = Vec::from_iter(
            keys.iter()
                .cloned()
                .chain(measures.iter().map(|name| format!("MEASURE({})", quoted(name)))),
        );
        let grouping = if fields.is_empty() {
            String::new()
        } else {
            format!(" GROUP BY {}", keys.join(", "))
        };
        self.view.materializations.push(Materialization {
            name: name.text()?.into(),
            query: (if is_aggregated { items.join(", ") } else { UNAGGREGATED.into() }, grouping),
            fields: fields.into_iter().collect(),
            measures: measures.into_iter().collect(),
        });
        Ok(())
    }
}
