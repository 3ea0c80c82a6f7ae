//! Names result columns as PostgreSQL does: after the column or function, or else `?column?`.
//!
//! DataFusion needs a query's names to differ, so one that might clash gets a hidden suffix while
//! it is planned. In the result, a repeated name is numbered instead: `sum`, `sum_1`.

use std::collections::HashSet;

use super::template;
use crate::ast::{Expr, SelectItem};
use crate::name::folded;

const HIDDEN: char = '\u{1}';

/// A name that shows as `name` but clashes with no other.
pub(super) fn hidden_name(name: &str, number: usize) -> String {
    format!("{name}{HIDDEN}{number}")
}

fn natural_name(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(name) => folded(name),
        Expr::CompoundIdentifier(parts) => parts.last().map(folded).unwrap_or_default(),
        Expr::Function(call) => {
            call.name.0.last().and_then(|p| p.as_ident()).map(folded).unwrap_or_default()
        }
        Expr::Cast { expr, .. } | Expr::Nested(expr) => natural_name(expr),
        Expr::Case { .. } => "case".into(),
        Expr::Extract { .. } => "extract".into(),
        Expr::Substring { .. } => "substring".into(),
        Expr::Exists { .. } => "exists".into(),
        Expr::Array(_) => "array".into(),
        _ => "?column?".into(),
    }
}

/// What a star stands for is not known here. With `stars_clash`, every name beside one is hidden.
pub(super) fn name_columns(items: &mut [SelectItem], stars_clash: bool) {
    let is_column = |expr: &Expr| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    let given = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
        SelectItem::UnnamedExpr(expr) if is_column(expr) => Some(natural_name(expr)),
        _ => None,
    };
    let mut taken: HashSet<String> = items.iter().filter_map(given).collect();
    let has_star = stars_clash
        && items.iter().any(|item| {
            matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
        });
    let (mut seen, mut aliases) = (HashSet::new(), HashSet::new());
    for (position, item) in items.iter_mut().enumerate() {
        if let SelectItem::ExprWithAlias { alias, .. } = item
            && !aliases.insert(folded(alias))
        {
            *alias = template::quoted(&hidden_name(&folded(alias), position));
        }
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        let name = natural_name(expr);
        let name = match expr {
            _ if is_column(expr) && seen.insert(expr.to_string()) && !has_star => continue,
            // A struct's fields become several columns, which cannot share an alias.
            Expr::Function(_) if name == "unnest" => continue,
            Expr::Function(_) if !has_star && taken.insert(name.clone()) => name,
            _ => hidden_name(&name, position),
        };
        *item = template::item(template::take(expr), &name);
    }
}

/// The names as a result shows them.
pub(crate) fn output_names<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut taken = HashSet::<String>::new();
    let unique = |name: &'a String| {
        let shown = match name.rsplit_once(").") {
            Some((_, field)) => field,
            None if let Some((_, field)) = name
                .strip_suffix(']')
                .and_then(|path| path.rsplit_once('['))
                .filter(|(path, _)| path.contains('.')) =>
            {
                field
            }
            None if name.starts_with("UNNEST(") => "unnest",
            // DataFusion's own number for a name that a subquery repeats.
            None if let Some((first, number)) = name.rsplit_once(':')
                && taken.contains(first)
                && number.parse::<usize>().is_ok() =>
            {
                first
            }
            None => name.split(HIDDEN).next().unwrap_or(name),
        };
        let mut candidates =
            std::iter::once(shown.into()).chain((1..).map(|n| format!("{shown}_{n}")));
        candidates
            .find(|candidate: &String| taken.insert(candidate.clone()))
            .expect("numbers do not run out")
    };
    names.map(unique).collect()
}
