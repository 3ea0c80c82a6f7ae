//! Comparisons of rows and with arrays, written out so that they are NULL where SQL says so.

use viewmill_change::{Code, Result};

use super::template::{self, expr};
use crate::ast::{self, BinaryOperator, Expr};

/// The replacement for `test`, if it needs one.
pub(super) fn written_out(test: &Expr) -> Result<Option<Expr>> {
    let not_if = |negated: bool, test| Some(if negated { expr("NOT ($1)", [test]) } else { test });
    Ok(match test {
        Expr::BinaryOp { left, op, right } => match (left.as_ref(), right.as_ref()) {
            (Expr::Tuple(left), Expr::Tuple(right)) => rows(left, op, right)?,
            _ => None,
        },
        Expr::InList { expr: row, list, negated } if let Expr::Tuple(row) = row.as_ref() => {
            let equal = |item: &Expr| {
                if let Expr::Tuple(item) = item {
                    rows(row, &BinaryOperator::Eq, item)
                } else {
                    Ok(None)
                }
            };
            let tests: Option<Vec<Expr>> = list.iter().map(equal).collect::<Result<_>>()?;
            tests.and_then(|tests| not_if(*negated, any_of(tests)))
        }
        Expr::InSubquery { expr: row, subquery, negated }
            if let Expr::Tuple(row) = row.as_ref() =>
        {
            let names: Vec<ast::Ident> =
                (0..row.len()).map(|at| template::quoted(&format!("__in{at}"))).collect();
            let equal = rows(
                row,
                &BinaryOperator::Eq,
                &names.iter().cloned().map(Expr::Identifier).collect::<Vec<_>>(),
            )?;
            let mut others = template::derived(subquery.clone(), template::quoted("__in"));
            if let ast::TableFactor::Derived { alias: Some(alias), .. } = &mut others {
                alias.columns = names
                    .into_iter()
                    .map(|name| ast::TableAliasColumnDef { name, data_type: None })
                    .collect();
            }
            let exists = |test| {
                let one = vec![template::item(expr("1", []), "one")];
                Expr::Exists {
                    subquery: template::select(one, vec![template::alone(others.clone())], test),
                    negated: false,
                }
            };
            let unknown = equal.clone().map(|equal| expr("($1) IS NULL", [equal]));
            not_if(
                *negated,
                expr(
                    "CASE WHEN $1 THEN true WHEN $2 THEN NULL ELSE false END",
                    [exists(equal), exists(unknown)],
                ),
            )
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
            if !matches!(**right, Expr::Subquery(_)) =>
        {
            Some(has(right, left))
        }
        Expr::InUnnest { expr: value, array_expr, negated } => {
            not_if(*negated, has(array_expr, value))
        }
        _ => None,
    })
}

/// A balanced tree, as the list may be long.
fn any_of(mut tests: Vec<Expr>) -> Expr {
    match tests.len() {
        1 => tests.remove(0),
        count => expr("($2) OR ($1)", [any_of(tests.split_off(count / 2)), any_of(tests)]),
    }
}

fn has(array: &Expr, value: &Expr) -> Expr {
    let text = "CASE WHEN array_has($1, $2) THEN true WHEN empty($3) THEN false \
                WHEN $4 IS NOT NULL AND array_length($5) = array_length(array_compact($6)) THEN false END";
    expr(text, [array, value, array, value, array, array].map(Expr::clone))
}

fn rows(left: &[Expr], op: &BinaryOperator, right: &[Expr]) -> Result<Option<Expr>> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    if left.len() != right.len() {
        return Err(Code::Syntax.error("rows of different lengths cannot be compared"));
    }
    let text = match op {
        Eq => "$1 = $2 AND $5",
        NotEq => "$1 <> $2 OR $5",
        Lt | LtEq => "$1 < $2 OR $3 = $4 AND $5",
        Gt | GtEq => "$1 > $2 OR $3 = $4 AND $5",
        _ => return Ok(None),
    };
    let mut pairs = left.iter().zip(right).rev();
    let last = pairs.next().map(|(a, b)| Expr::BinaryOp {
        left: Box::new(a.clone()),
        op: op.clone(),
        right: Box::new(b.clone()),
    });
    Ok(last.map(|last| {
        pairs.fold(last, |rest, (a, b)| {
            expr(text, [a.clone(), b.clone(), a.clone(), b.clone(), rest])
        })
    }))
}
