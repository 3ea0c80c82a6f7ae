//! From the YAML to a [`MetricView`]. Each expression is planned once, so a fault in it is found
//! now and has its line.

use arrow::datatypes::DataType;
use viewmill_change::{Code, Column, Result};

use super::scope::Scope;
use super::yaml::{Map, Node};
use super::{
    About, Catalog, Hole, Item, MetricView, Parameter, Table, Window, Windowed, has, is_aggregate,
    named,
};
use crate::ast::{Expr, SelectItem, SelectItemQualifiedWildcardKind};
use crate::name::folded;
use crate::template;
use crate::types;

const MAX_ITEMS: usize = 1000;

/// A number of days, months or years, as the text of an interval.
fn span(words: &[&str]) -> Option<String> {
    let [count, unit] = words else { return None };
    let (count, unit) = (count.parse::<i16>().ok()?, unit.trim_end_matches('s'));
    ["day", "month", "year"].contains(&unit).then(|| format!("INTERVAL '{count} {unit}'"))
}

impl MetricView {
    pub fn compile(yaml: &str, catalog: &dyn Catalog) -> Result<Self> {
        let keys = [
            "version",
            "comment",
            "parameters",
            "source",
            "joins",
            "filter",
            "fields",
            "dimensions",
            "measures",
            "materialization",
        ];
        let (map, mut scope) = (Node::parse(yaml)?.map(&keys)?, Scope::default());
        map.get("version").map_or(Ok(""), |node| node.word(&["0.1", "1.0", "1.1", "1"]))?;
        if let Some(node) = map.get("materialization") {
            super::materialization::check_callers(node, &map)?;
        }
        scope.view.zone = catalog.zone();
        scope.source(map.required("source")?, catalog)?;
        (scope.view.yaml, scope.view.comment) = (yaml.into(), map.text("comment")?);
        map.list("parameters")?.iter().try_for_each(|node| scope.parameter(node))?;
        map.list("joins")?.iter().try_for_each(|node| scope.join(node, 0, catalog))?;
        if let (Some(_), Some(second)) = (map.get("fields"), map.get("dimensions")) {
            return Err(second.fault("it is another name for fields, so give only one"));
        }
        let (fields, measures) =
            ([map.list("fields")?, map.list("dimensions")?].concat(), map.list("measures")?);
        if !(1..=MAX_ITEMS).contains(&(fields.len() + measures.len())) {
            return Err(map
                .node
                .fault(format!("it must have from 1 to {MAX_ITEMS} fields and measures")));
        }
        scope.measure_names =
            measures.iter().filter_map(|node| Some(node.json()["name"].as_str()?.into())).collect();
        fields.iter().try_for_each(|node| scope.item(node, false))?;
        if let Some(node) = map.get("filter") {
            let test = scope.scalar(node)?;
            scope.check_test(&test).map_err(|error| node.blame(error))?;
            scope.view.filter = scope
                .view
                .filter
                .take()
                .into_iter()
                .chain([test])
                .reduce(|a, b| template::expr("$1 AND $2", [a, b]));
        }
        measures.iter().try_for_each(|node| scope.item(node, true))?;
        map.get("materialization").map_or(Ok(()), |node| scope.materialization(node))?;
        Ok(scope.view)
    }
}

impl Scope {
    fn source(&mut self, node: &Node, catalog: &dyn Catalog) -> Result<()> {
        let Some((id, parent)) =
            crate::Path::parse(node.text()?).ok().and_then(|path| catalog.metric_view(&path))
        else {
            self.view.tables.push(Table {
                path: Vec::new(),
                definition: super::joins::rows(node, catalog)?.0,
                join: None,
            });
            return Ok(());
        };
        if !parent.parameters.is_empty() {
            return Err(node.fault("a metric view with parameters cannot be a source"));
        }
        let MetricView { tables, filter, windowed, .. } = MetricView::clone(&parent);
        (self.view, self.parent) = (
            MetricView { tables, filter, windowed, parent: Some(id), ..MetricView::default() },
            Some(parent),
        );
        Ok(())
    }

    fn parameter(&mut self, node: &Node) -> Result<()> {
        let map = node.map(&["name", "data_type", "default"])?;
        let (name, written) =
            (map.required("name")?.text()?.to_string(), map.required("data_type")?);
        let sql_type =
            crate::parse::data_type(written.text()?).map_err(|error| written.blame(error))?;
        let data_type = types::from_sql(&sql_type)
            .and_then(|it| types::resolved(&it, &super::expand::Nowhere))
            .map_err(|error| written.blame(error))?;
        // YAML has taken the quotes off a bare string.
        let value = |text: &str| {
            let is_sql = data_type != DataType::Utf8
                || text.starts_with('\'')
                || text.eq_ignore_ascii_case("null");
            crate::parse::expression(text).ok().filter(|expr| {
                is_sql
                    && !has(expr, |part| {
                        matches!(part, Expr::Identifier(_) | Expr::BinaryOp { .. })
                    })
            })
        };
        let default = map.text("default")?.map(|text| {
            value(&text).unwrap_or(Expr::value(crate::ast::Value::SingleQuotedString(text)))
        });
        if self.view.parameters.iter().any(|other| other.name.eq_ignore_ascii_case(&name))
            || self.required_column(0, &name).is_ok()
        {
            return Err(
                node.fault(format!("the name {name} is that of a column or of another parameter"))
            );
        } else if default.is_none()
            && self.view.parameters.iter().any(|other| other.default.is_some())
        {
            return Err(node.fault("it follows a parameter with a default, so it needs one too"));
        }
        self.view.parameters.push(Parameter { name, data_type, sql_type, default });
        Ok(())
    }

    pub fn check_test(&self, test: &Expr) -> Result<()> {
        match self.view.type_of(test, false)? {
            DataType::Boolean => Ok(()),
            other => Err(Code::TypeMismatch
                .error(format!("it is {}, not BOOLEAN", viewmill_change::types::name(&other)))),
        }
    }

    /// An expression with one value for each fact.
    fn scalar(&self, node: &Node) -> Result<Expr> {
        let expr = self.expression(node.text()?, &[0]).map_err(|error| node.blame(error))?;
        if has(&expr, |part| {
            is_aggregate(part) || matches!(Hole::of(part), Some(Hole::Windowed(_)))
        }) {
            return Err(node.fault("it cannot hold an aggregate").with_hint("make it a measure"));
        } else if !self.view.many(&expr).is_empty() {
            return Err(node
                .fault("it cannot use a column of a one_to_many join")
                .with_hint("aggregate that in a measure"));
        }
        Ok(expr)
    }

    fn item(&mut self, node: &Node, is_measure: bool) -> Result<()> {
        let map = node.map(
            &[&["name", "expr"][..], &About::KEYS, if is_measure { &["window"] } else { &[] }]
                .concat(),
        )?;
        let written = map.required("expr")?;
        if let Ok(SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(table),
            options,
        )) = crate::parse::item(written.text()?)
        {
            node.map(&["expr"])
                .map_err(|error| error.with_hint("a wildcard takes no name and nothing else"))?;
            let left_out = Vec::from_iter(
                options
                    .opt_except
                    .iter()
                    .flat_map(|except| {
                        [&except.first_element].into_iter().chain(&except.additional_elements)
                    })
                    .map(folded),
            );
            let path =
                Vec::from_iter(table.0.iter().filter_map(|part| part.as_ident()).map(folded));
            return self.wildcard(
                written,
                &path,
                &left_out,
                is_measure,
                options.opt_replace.is_some(),
            );
        }
        let expr = if is_measure { self.measure_expr(&map)? } else { self.scalar(written)? };
        let data_type =
            self.view.type_of(&expr, is_measure).map_err(|error| written.blame(error))?;
        let name = map.required("name")?;
        self.add(
            name,
            Item {
                name: name.text()?.trim_matches('`').into(),
                data_type,
                text: written.text()?.into(),
                about: About::new(&map)?,
                expr,
            },
            is_measure,
        )
    }

    fn add(&mut self, node: &Node, item: Item, is_measure: bool) -> Result<()> {
        if item.name.is_empty()
            || named(&self.view.fields, &item.name)
                .or(named(&self.view.measures, &item.name))
                .is_some()
        {
            return Err(node
                .fault(format!("the name \"{}\" is empty or used twice", item.name))
                .with_hint("rename one, or leave it out of a wildcard with EXCEPT"));
        }
        if is_measure { &mut self.view.measures } else { &mut self.view.fields }.push(item);
        Ok(())
    }

    fn wildcard(
        &mut self,
        node: &Node,
        path: &[String],
        left_out: &[String],
        is_measure: bool,
        replaces: bool,
    ) -> Result<()> {
        let table = self.table(path).filter(|_| !replaces).ok_or_else(|| {
            node.fault(format!("{} is no wildcard of this view", node.text().unwrap_or_default()))
                .with_hint("write source.* or join.*, perhaps with EXCEPT (names)")
        })?;
        let column = |name: String| {
            let expr = self.required_column(table, &name)?;
            if !self.view.many(&expr).is_empty() {
                return Err(node.fault("the columns of a one_to_many join cannot be fields"));
            }
            Ok(Item {
                data_type: self.view.type_of(&expr, false)?,
                text: format!("{}.{name}", path.join(".")),
                name,
                about: About::default(),
                expr,
            })
        };
        let items = match (self.parent.as_ref().filter(|_| table == 0), is_measure) {
            (Some(parent), true) => parent.measures.clone(),
            (Some(parent), false) => parent.fields.clone(),
            (None, true) => {
                return Err(
                    node.fault("only a source that is a metric view has measures for a wildcard")
                );
            }
            (None, false) => {
                self.column_names(table).into_iter().map(column).collect::<Result<_>>()?
            }
        };
        if let Some(unknown) = left_out.iter().find(|name| named(&items, name).is_none()) {
            return Err(node.fault(format!("there is no \"{unknown}\" to leave out")));
        }
        items
            .into_iter()
            .filter(|item| Column::position(left_out, &item.name).is_none())
            .try_for_each(|item| self.add(node, item, is_measure))
    }

    fn measure_expr(&mut self, map: &Map) -> Result<Expr> {
        let written = map.required("expr")?;
        let expr = self.expression(written.text()?, &[0]).map_err(|error| written.blame(error))?;
        let has_window = has(&expr, |part| matches!(Hole::of(part), Some(Hole::Windowed(_))));
        let windows =
            map.list("window")?.iter().map(|node| self.window(node)).collect::<Result<Vec<_>>>()?;
        // The rows of a deeper join stand for those above it too.
        let spans_joins = |part: &Expr| {
            let paths = Vec::from_iter(
                self.view.many(part).into_iter().map(|at| &self.view.tables[at].path),
            );
            paths.last().is_some_and(|deepest| paths.iter().any(|path| !deepest.starts_with(path)))
        };
        let sources = std::cell::RefCell::new(std::collections::BTreeSet::new());
        // A value from above a one_to_many join would be taken once for each row below.
        let repeats = |part: &Expr| match (part, self.view.many(part).pop_last()) {
            (Expr::Function(call), Some(deepest)) => {
                Hole::tables(&call.args).iter().any(|&at| at != deepest)
            }
            _ => false,
        };
        if has(&expr, super::is_window) && !has_window && !has(&expr, is_aggregate) {
            return Err(written
                .fault("a measure must hold an aggregate without OVER")
                .with_hint("give the measure a window: list"));
        } else if !has_window && !has(&expr, is_aggregate) {
            return Err(written
                .fault("a measure must hold an aggregate")
                .with_hint("use one such as SUM(...), or make it a field"));
        } else if has(&expr, |part| is_aggregate(part) && spans_joins(part)) {
            return Err(written.fault("an aggregate can read only one one_to_many join"));
        } else if has(&expr, |part| is_aggregate(part) && repeats(part)) {
            return Err(written
                .fault(
                    "an aggregate that reads a one_to_many join can take only that join's values",
                )
                .with_hint("aggregate each side by itself, or join them in the source's query"));
        } else if windows.is_empty() {
            return Ok(expr);
        } else if has_window
            || has(&expr, |part| {
                is_aggregate(part)
                    && sources.borrow_mut().insert(self.view.many(part).pop_last())
                    && sources.borrow().len() > 1
            })
        {
            return Err(written.fault("a measure with a window cannot hold another, nor aggregates of different joins").with_hint("give each its own window, and combine them in a third measure"));
        }
        self.view.windowed.push(Windowed { expr, windows });
        Ok(Hole::Windowed(self.view.windowed.len() - 1).expr())
    }

    fn window(&self, node: &Node) -> Result<Window> {
        let map = node.map(&["order", "range", "semiadditive", "offset"])?;
        let (order, range) = (map.required("order")?, map.required("range")?);
        let name = order.text()?.trim_matches('`');
        let field =
            named(&self.view.fields, name).or_else(|| named(&self.parent.as_ref()?.fields, name));
        let field = field.ok_or_else(|| {
            order
                .fault(format!("field \"{name}\" does not exist"))
                .suggesting(name, self.view.fields.iter().map(|field| &field.name))
        })?;
        let text = range.text()?.to_lowercase();
        let (words, is_inclusive) = (
            Vec::from_iter(text.split_whitespace().filter(|word| !word.ends_with("clusive"))),
            text.ends_with(" inclusive"),
        );
        let near = if is_inclusive { "=" } else { "" };
        let tests = match words.split_first() {
Some((&"current", [])) if text == "current" => vec!["$1 IS NOT DISTINCT FROM $2".into()],
Some((&"cumulative", [])) if text == "cumulative" => vec!["$1 <= $2".into()],
Some((&"all", [])) if text == "all" => Vec::new(),
Some((&"trailing", rest)) if let Some(span) = span(rest).filter(|span| !span.contains('-')) => vec![format!("$1 >= $2 - {span}"), format!("$1 <{near} $2")],
Some((&"leading", rest)) if let Some(span) = span(rest).filter(|span| !span.contains('-')) => vec![format!("$1 <= $2 + {span}"), format!("$1 >{near} $2")],
_ => return Err(range.fault(format!("it cannot be {text}")).with_hint("it takes current, cumulative, all, or trailing or leading N days, months or years, perhaps inclusive")),
};
        let shift = |node: &Node| {
            span(&Vec::from_iter(node.text()?.to_lowercase().split_whitespace()))
                .ok_or_else(|| node.fault("it must be like -12 month, in days, months or years"))
        };
        let offset = map.get("offset").map(shift).transpose()?;
        if (offset.is_some() || tests.len() == 2)
            && !matches!(field.data_type, DataType::Date32 | DataType::Timestamp(..))
        {
            return Err(order.fault("this window needs a field that is a date or a timestamp"));
        } else if has(&field.expr, |part| {
            super::call_name(part)
                .and_then(|name| viewmill_plan::catalog::named(&name).first())
                .is_some_and(|function| {
                    function.volatility == datafusion_expr::Volatility::Volatile
                })
        }) {
            return Err(order.fault("the field must not be volatile"));
        }
        Ok(Window {
            order: field.clone(),
            tests,
            offset,
            takes_last: map.required("semiadditive")?.word(&["first", "last"])? == "last",
        })
    }
}
