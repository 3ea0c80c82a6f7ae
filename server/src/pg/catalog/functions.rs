//! The functions of `pg_catalog`.

use std::collections::HashMap;

use viewmill_change::Result;
use viewmill_sql::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};
use viewmill_sql::{Path, Script, Statement};

use super::query::{Scope, sorted};
use super::tables::{self, Class};
use super::value::Value;
use super::{Interpreter, MAX_ROWS, last_name, too_big, unsupported};
use crate::ADMIN;
use crate::pg::types::{BASES, Type};

pub(super) const AGGREGATES: [&str; 7] =
    ["array_agg", "bool_and", "bool_or", "count", "max", "min", "string_agg"];

pub(super) fn arguments(args: &[FunctionArg]) -> Vec<&Expr> {
    args.iter()
        .filter_map(|arg| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = arg {
                Some(expr)
            } else {
                None
            }
        })
        .collect()
}

/// The values of a function that returns a set, if `name` is one.
pub(super) fn set(name: &str, args: &[Value]) -> Result<Option<Vec<Value>>> {
    let elements =
        |array: &Value| array.elements().map(|values| values.into_iter().flatten().zip(1..));
    Ok(Some(match (name, args) {
        ("unnest", [array]) => elements(array)?.map(|(value, _)| value).collect(),
        ("generate_subscripts", [array, _]) => {
            elements(array)?.map(|(_, place)| Value::Int(place)).collect()
        }
        ("_pg_expandarray", [array]) => {
            elements(array)?.map(|(value, place)| Value::Placed(value.into(), place)).collect()
        }
        ("pg_partition_ancestors", [_]) => Vec::new(),
        ("generate_series", [first, last]) => match first.int()?.zip(last.int()?) {
            Some((first, last)) if last.saturating_sub(first) > MAX_ROWS as i64 => {
                return Err(too_big());
            }
            ends => {
                ends.into_iter().flat_map(|(first, last)| first..=last).map(Value::Int).collect()
            }
        },
        _ => return Ok(None),
    }))
}

fn quoted(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if is_plain { name.into() } else { Path(vec![name.into()]).quoted() }
}

fn key_names(index: &Class) -> Vec<String> {
    index.object.key.iter().map(|&at| quoted(&index.object.columns[at].column.name)).collect()
}

impl Interpreter<'_> {
    pub fn call(&self, whole: &Expr, call: &ast::Function, scope: &Scope) -> Result<Value> {
        let name = last_name(&call.name);
        let list = match &call.args {
            FunctionArguments::Subquery(query) if name == "array" => {
                return self.first_column(query, scope).map(Value::Array);
            }
            FunctionArguments::List(list) => Some(list),
            _ => None,
        };
        let args = list.map_or(Vec::new(), |list| arguments(&list.args));
        match (&call.over, scope.row.zip(scope.group), scope.row.zip(scope.window)) {
            _ if call.filter.is_some()
                || list.is_some_and(|list| list.duplicate_treatment.is_some()) =>
            {
                Err(unsupported(whole))
            }
            (
                Some(ast::WindowType::WindowSpec(window)),
                _,
                Some(((input, _), (index, numbers))),
            ) if name == "row_number" => {
                if numbers.get().is_none() {
                    let values = |exprs: &mut dyn Iterator<Item = &Expr>, row| {
                        exprs
                            .map(|expr| self.value(expr, &scope.over(input, row)))
                            .collect::<Result<Vec<_>>>()
                    };
                    let keyed = input.rows.iter().enumerate().map(|(at, row)| {
                        Ok((
                            values(&mut window.order_by.iter().map(|key| &key.expr), row)?,
                            (at, values(&mut window.partition_by.iter(), row)?),
                        ))
                    });
                    let (mut found, mut counts) = (vec![0; input.rows.len()], HashMap::new());
                    for (at, partition) in sorted(keyed.collect::<Result<_>>()?, &window.order_by) {
                        found[at] =
                            *counts.entry(partition).and_modify(|count| *count += 1).or_insert(1);
                    }
                    numbers.get_or_init(|| (whole.clone(), found));
                }
                numbers
                    .get()
                    .filter(|(own, _)| own == whole)
                    .map(|(_, numbers)| numbers[index].into())
                    .ok_or_else(|| unsupported("a second window"))
            }
            (Some(_), ..) => Err(unsupported(whole)),
            (None, Some(((input, _), group)), _) if AGGREGATES.contains(&name.as_str()) => {
                let order = list
                    .iter()
                    .flat_map(|list| &list.clauses)
                    .find_map(|clause| {
                        if let FunctionArgumentClause::OrderBy(keys) = clause {
                            Some(&keys[..])
                        } else {
                            None
                        }
                    })
                    .unwrap_or_default();
                let keyed = group.iter().map(|row| {
                    let scope = scope.over(input, row);
                    let keys = order
                        .iter()
                        .map(|key| self.value(&key.expr, &scope))
                        .collect::<Result<_>>()?;
                    Ok((keys, args.first().map_or(Ok(true.into()), |arg| self.value(arg, &scope))?))
                });
                let values: Vec<Value> = sorted(keyed.collect::<Result<_>>()?, order);
                let present = values.iter().filter(|value| **value != Value::Null).cloned();
                Ok(match name.as_str() {
                    "count" => Value::Int(present.count() as i64),
                    "min" | "bool_and" => present.min().into(),
                    "max" | "bool_or" => present.max().into(),
                    "array_agg" => {
                        (!values.is_empty()).then(|| Value::Array(values.clone())).into()
                    }
                    _ => {
                        let separator = args
                            .get(1)
                            .map_or(Ok(Value::Null), |arg| self.value(arg, scope))?
                            .text()
                            .unwrap_or_default();
                        present
                            .filter_map(|value| value.text())
                            .reduce(|a, b| a + &separator + &b)
                            .into()
                    }
                })
            }
            _ => {
                let args = args
                    .into_iter()
                    .map(|arg| self.value(arg, scope))
                    .collect::<Result<Vec<_>>>()?;
                let Some((values, (element, most))) = set(&name, &args)?.zip(scope.element) else {
                    return self.scalar(&name, &args);
                };
                most.set(most.get().max(Some(values.len())));
                Ok(values.get(element).cloned().into())
            }
        }
    }

    /// A `regclass`, `regtype` or `regnamespace`, from its number or its name. NULL if there is none.
    pub fn named(&self, value: &Value, kind: &str) -> Result<Value> {
        let (oid, text) = (value.int().ok().flatten(), value.text().unwrap_or_default());
        let found = match kind {
            "regclass" if tables::exists(text.trim_start_matches("pg_catalog.")) => Some((0, text)),
            "regclass" => {
                let path = Path::parse(&text).map_or(Vec::new(), |path| path.0);
                let is_it = |class: &&Class| {
                    Some(class.oid) == oid
                        || path == [class.schema.as_str(), &class.name]
                        || path == [class.name.as_str()] && class.schema == self.snapshot.schema
                };
                let name = |class: &Class| {
                    if class.schema == self.snapshot.schema {
                        quoted(&class.name)
                    } else {
                        format!("{}.{}", quoted(&class.schema), quoted(&class.name))
                    }
                };
                self.snapshot.classes.iter().find(is_it).map(|class| (class.oid, name(class)))
            }
            "regtype" => {
                let by_name = BASES
                    .iter()
                    .find(|base| [base.4, base.5].contains(&text.as_str()))
                    .map(|base| base.1.into());
                oid.or(by_name).and_then(|oid| Some((oid, Type::numbered(oid as u32)?.name(-1))))
            }
            "regnamespace" => self
                .snapshot
                .namespaces()
                .find(|(own, name)| Some(*own) == oid || *name == text)
                .map(|(oid, name)| (oid, quoted(name))),
            _ => return Err(unsupported(format_args!("the type {kind}"))),
        };
        Ok(found
            .or(oid.map(|oid| (oid, oid.to_string())))
            .map(|(oid, name)| Value::Named(oid, name.into()))
            .into())
    }

    fn scalar(&self, name: &str, args: &[Value]) -> Result<Value> {
        let (connection, snapshot) = (self.connection, &self.snapshot);
        let class = |oid: &Value| oid.int().map(|oid| snapshot.class(oid?));
        Ok(match (name, args) {
            ("version", []) => format!(
                "PostgreSQL {} (Viewmill {})",
                connection.client.setting("server_version")?,
                env!("CARGO_PKG_VERSION")
            )
            .into(),
            ("current_user" | "session_user" | "user", []) => connection.client.user_name()?.into(),
            ("pg_get_userbyid", [_]) => ADMIN.into(),
            ("current_database" | "current_catalog", []) => connection.database.clone().into(),
            ("current_schema", []) => snapshot.schema.clone().into(),
            ("current_schemas", [implicit]) => Value::Array(
                ["pg_catalog", &snapshot.schema][usize::from(implicit.truth()? != Some(true))..]
                    .iter()
                    .map(|&name| name.into())
                    .collect(),
            ),
            ("current_setting", [name]) => {
                name.text().map(|name| connection.client.setting(&name)).transpose()?.into()
            }
            ("pg_backend_pid", []) => Value::Int(connection.client.pid().into()),
            ("pg_is_in_recovery", []) | ("pg_relation_is_publishable", [_]) => false.into(),
            ("pg_type_is_visible" | "pg_collation_is_visible" | "pg_function_is_visible", [_]) => {
                true.into()
            }
            (name, _) if name.starts_with("has_") && name.ends_with("_privilege") => true.into(),
            (
                "obj_description"
                | "col_description"
                | "shobj_description"
                | "pg_get_serial_sequence"
                | "pg_table_size"
                | "pg_size_pretty",
                _,
            ) => Value::Null,
            ("pg_encoding_to_char", [_]) => "UTF8".into(),
            ("pg_table_is_visible", [oid]) => {
                class(oid)?.map(|class| class.schema == snapshot.schema).into()
            }
            ("pg_get_expr", [text, ..]) => text.clone(),
            ("pg_get_viewdef", [oid, ..]) => match class(oid)?
                .and_then(|class| Script::new(&class.object.sql).next()?.ok())
                .map(|parsed| parsed.statement)
            {
                Some(Statement::CreateView(view)) => view.query.syntax().to_string().into(),
                _ => Value::Null,
            },
            ("pg_get_constraintdef", [oid, ..]) => class(oid)?
                .map(|index| format!("PRIMARY KEY ({})", key_names(index).join(", ")))
                .into(),
            ("pg_get_indexdef", [oid, rest @ ..]) => {
                match (class(oid)?, rest.first().map_or(Ok(None), Value::int)?) {
                    (Some(index), Some(column @ 1..)) => {
                        key_names(index).get(column as usize - 1).cloned().into()
                    }
                    (index, _) => index
                        .map(|index| {
                            format!(
                                "CREATE UNIQUE INDEX {} ON {} USING btree ({})",
                                quoted(&index.name),
                                quoted(&index.object.name.name),
                                key_names(index).join(", ")
                            )
                        })
                        .into(),
                }
            }
            ("format_type", [oid, modifier]) => {
                let modifier = modifier.int()?.unwrap_or(-1) as i32;
                oid.int()?
                    .map(|oid| {
                        Type::numbered(oid as u32)
                            .map_or("-".into(), |pg| pg.name(modifier.max(-1)))
                    })
                    .into()
            }
            ("to_regclass" | "to_regtype" | "to_regnamespace", [value]) => {
                self.named(value, &name[3..])?
            }
            ("coalesce", values) => {
                values.iter().find(|value| **value != Value::Null).cloned().into()
            }
            ("nullif", [a, b]) => {
                a.compare(b)?.is_none_or(|order| order.is_ne()).then(|| a.clone()).into()
            }
            ("lower", [text]) => text.text().map(|text| text.to_lowercase()).into(),
            ("upper", [text]) => text.text().map(|text| text.to_uppercase()).into(),
            ("quote_ident", [text]) => text.text().map(|text| quoted(&text)).into(),
            ("replace", [text, old, new]) => text
                .text()
                .zip(old.text().zip(new.text()))
                .map(|(text, (old, new))| text.replace(&old, &new))
                .into(),
            ("array_upper" | "array_length", [array, _]) => array
                .elements()?
                .map(|values| values.len() as i64)
                .filter(|&count| count > 0)
                .into(),
            ("array_to_string", [array, separator]) => array
                .elements()?
                .zip(separator.text())
                .map(|(values, separator)| {
                    Vec::from_iter(values.iter().filter_map(Value::text)).join(&separator)
                })
                .into(),
            _ => return Err(unsupported(format_args!("the function {name}"))),
        })
    }
}
