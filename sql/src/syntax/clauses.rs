//! The clauses of queries and tables. Each node is taken wholly apart, so that a clause which a new
//! parser adds is a compile error here and not a wrong answer.

use viewmill_change::{Code, Result};

use super::template;
use crate::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, GroupByExpr, GroupByWithModifier, LimitClause,
    TableFactor,
};
use crate::{Path, refuse, unsupported};

/// The most tables in one `FROM`.
const MAX_TABLES: usize = 64;
/// The most grouping sets that one `GROUP BY` may stand for.
const MAX_GROUPING_SETS: usize = 256;

pub(super) fn query(query: &mut ast::Query) -> Result<()> {
    let ast::Query {
        with: _,
        body,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    refuse(&[
        (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (for_clause.is_some(), "FOR"),
        (settings.is_some(), "SETTINGS"),
        (format_clause.is_some(), "FORMAT"),
        (!pipe_operators.is_empty(), "|>"),
        (order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "INTERPOLATE"),
        (fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "FETCH ... WITH TIES"),
        (fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH ... PERCENT"),
    ])?;
    use ast::SetExpr::{Delete, Insert, Merge, Update};
    refuse(&[(
        matches!(**body, Insert(_) | Update(_) | Delete(_) | Merge(_)),
        "a write inside a query",
    )])?;
    if let Some(fetch) = fetch.take() {
        let none = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
        match limit_clause.get_or_insert(none) {
            LimitClause::LimitOffset { limit: limit @ None, .. } => {
                *limit = Some(fetch.quantity.unwrap_or_else(|| template::expr("1", [])));
            }
            _ => return Err(Code::Syntax.error("LIMIT and FETCH cannot be combined")),
        }
    }
    Ok(())
}

pub(super) fn select(select: &mut ast::Select) -> Result<()> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        distinct,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection,
        exclude,
        into,
        from,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor: _,
    } = select;
    refuse(&[
        (select_modifiers.is_some(), "a SELECT modifier"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (value_table_mode.is_some(), "SELECT AS"),
    ])?;
    if from.iter().map(|table| 1 + table.joins.len()).sum::<usize>() > MAX_TABLES {
        return Err(Code::Limit.error(format!("one FROM may have at most {MAX_TABLES} tables")));
    }
    if let Some(ast::Distinct::On(keys)) = distinct {
        keys.iter_mut().for_each(|key| resolve_ordinal(key, projection));
    }
    grouping(group_by, projection)
}

fn resolve_ordinal(key: &mut Expr, items: &[ast::SelectItem]) {
    let item = key.to_string().parse::<usize>().ok().and_then(|n| items.get(n.checked_sub(1)?));
    if let Some(ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. }) =
        item
    {
        *key = expr.clone();
    }
}

fn grouping(group_by: &mut GroupByExpr, items: &[ast::SelectItem]) -> Result<()> {
    let (keys, modifiers) = match group_by {
        GroupByExpr::All(modifiers) => {
            return refuse(&[(!modifiers.is_empty(), "GROUP BY ALL WITH")]);
        }
        GroupByExpr::Expressions(keys, modifiers) => (keys, modifiers),
    };
    keys.retain(|key| !matches!(key, Expr::Tuple(parts) if parts.is_empty()));
    for modifier in modifiers.drain(..) {
        let sets = keys.drain(..).map(|key| vec![key]).collect();
        keys.push(match modifier {
            GroupByWithModifier::Rollup => Expr::Rollup(sets),
            GroupByWithModifier::Cube => Expr::Cube(sets),
            other => return Err(unsupported(format!("GROUP BY ... {other}"))),
        });
    }
    // Every form becomes GROUPING SETS, in which DataFusion also takes `(a, b)` as one element.
    let mut count = 1usize;
    for key in keys {
        let too_many =
            || Code::Limit.error(format!("a GROUP BY may have at most {MAX_GROUPING_SETS} sets"));
        let mut sets = match key {
            Expr::Rollup(parts) => (0..=parts.len()).rev().map(|n| parts[..n].concat()).collect(),
            Expr::Cube(parts) if parts.len() > MAX_GROUPING_SETS.ilog2() as usize => {
                return Err(too_many());
            }
            Expr::Cube(parts) => {
                let chosen = |mask: usize| {
                    parts.iter().enumerate().filter(move |(at, _)| mask >> at & 1 == 0)
                };
                let set = |mask| chosen(mask).flat_map(|(_, part)| part.clone()).collect();
                (0..1 << parts.len()).map(set).collect()
            }
            Expr::GroupingSets(sets) => std::mem::take(sets),
            _ => continue,
        };
        count = count.saturating_mul(sets.len());
        if count > MAX_GROUPING_SETS {
            return Err(too_many());
        }
        sets.iter_mut().flatten().for_each(|key| resolve_ordinal(key, items));
        *key = Expr::GroupingSets(sets);
    }
    Ok(())
}

pub(super) fn table(table: &mut TableFactor) -> Result<()> {
    match table {
        TableFactor::Table {
            name,
            alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
        } => {
            refuse(&[
                (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                (version.is_some(), "AS OF"),
                (*with_ordinality, "WITH ORDINALITY"),
                (!partitions.is_empty(), "PARTITION"),
                (json_path.is_some(), "a JSON path on a table"),
                (sample.is_some(), "TABLESAMPLE"),
            ])?;
            let path = Path::new(name)?;
            match (args, path.to_string().as_str()) {
                (Some(args), kind @ ("hop" | "tumble")) => {
                    *table = time_windows(kind, &args.args, alias.take())?
                }
                // `generate_series(1, 3) AS n` names the column too.
                (Some(_), _) => {
                    alias.iter_mut().filter(|alias| alias.columns.is_empty()).for_each(|alias| {
                        alias.columns.push(ast::TableAliasColumnDef {
                            name: alias.name.clone(),
                            data_type: None,
                        });
                    })
                }
                (None, _) if path.0.len() > name.0.len() => *name = path.to_ast(),
                _ => {}
            }
            Ok(())
        }
        TableFactor::Derived { lateral: _, subquery: _, alias: _, sample } => {
            refuse(&[(sample.is_some(), "TABLESAMPLE")])
        }
        TableFactor::UNNEST {
            alias,
            array_exprs,
            with_offset,
            with_offset_alias,
            with_ordinality,
        } => {
            if let ([array], true) = (array_exprs.as_slice(), *with_offset || *with_ordinality) {
                let positions = match with_offset {
                    true => "range(0, CAST(array_length($1) AS BIGINT))",
                    false => "generate_series(1, CAST(array_length($1) AS BIGINT))",
                };
                array_exprs.push(template::expr(positions, [array.clone()]));
            } else {
                refuse(&[(
                    *with_offset || *with_ordinality,
                    "UNNEST of several arrays with positions",
                )])?;
            }
            // `UNNEST(tags) AS tag` names the column too.
            let alias = alias.get_or_insert_with(|| template::alias("unnest".into()));
            if alias.columns.is_empty() {
                alias
                    .columns
                    .push(ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
            }
            if alias.columns.len() < array_exprs.len() {
                let name = with_offset_alias
                    .take()
                    .unwrap_or(if *with_offset { "offset" } else { "ordinality" }.into());
                alias.columns.push(ast::TableAliasColumnDef { name, data_type: None });
            }
            (*with_offset, *with_ordinality) = (false, false);
            Ok(())
        }
        TableFactor::NestedJoin { .. } | TableFactor::Function { with_ordinality: false, .. } => {
            Ok(())
        }
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
            Err(unsupported("PIVOT or UNPIVOT"))
        }
        other => Err(unsupported(viewmill_change::text::shortened(format!("FROM {other}")))),
    }
}

/// `TUMBLE(table, time, size)` or `HOP(table, time, slide, size)`: each row once for each window
/// that holds it, with `window_start` and `window_end`.
fn time_windows(
    kind: &str,
    args: &[FunctionArg],
    alias: Option<ast::TableAlias>,
) -> Result<TableFactor> {
    let plain = |arg: &FunctionArg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    let usage = || {
        let error = Code::BadStatement
            .error(format!("{} cannot take these arguments", kind.to_uppercase()));
        error.with_hint("write TUMBLE(table, time, size) or HOP(table, time, slide, size)")
    };
    let args = args.iter().map(plain).collect::<Option<Vec<_>>>().ok_or_else(usage)?;
    let (("tumble", [table, time, size @ slide]) | ("hop", [table, time, slide, size])) =
        (kind, &args[..])
    else {
        return Err(usage());
    };
    let parts = match table {
        Expr::Identifier(name) => vec![name.clone()],
        Expr::CompoundIdentifier(parts) => parts.clone(),
        _ => return Err(usage()),
    };
    let alias = alias.unwrap_or_else(|| template::alias(parts[parts.len() - 1].clone()));
    let extend = |from, column: Expr, name| {
        template::select(
            vec![template::star(), template::item(column, name)],
            vec![template::alone(from)],
            None,
        )
    };
    let starts = template::expr(
        "unnest(hop_starts($1, $2, $3))",
        [time.clone(), slide.clone(), size.clone()],
    );
    let started = extend(template::table(parts.into()), starts, "window_start");
    let end = template::expr("window_start + $1", [size.clone()]);
    let subquery = extend(template::derived(started, alias.name.clone()), end, "window_end");
    Ok(TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None })
}
