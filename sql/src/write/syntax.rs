//! Takes the four writes wholly apart, into an insert or a merge.

use viewmill_change::{Code, Result};

use super::conflict::Conflict;
use super::insert::Insert;
use super::merge::{Action, Clause, Merge, Source, alias_of};
use super::{Form, Returning, Write};
use crate::ast::{
    self, AssignmentTarget, Expr, FromTable, MergeAction, MergeClauseKind, MergeInsertKind,
    SetExpr, TableFactor, TableWithJoins, UpdateTableFromKind,
};
use crate::name::folded;
use crate::template;
use crate::{Path, Select, refuse, unsupported};

impl Write {
    pub(crate) fn new(mut statement: ast::Statement) -> Result<Self> {
        let returning = match &mut statement {
            ast::Statement::Insert(ast::Insert { returning, .. })
            | ast::Statement::Update(ast::Update { returning, .. })
            | ast::Statement::Delete(ast::Delete { returning, .. }) => returning.take(),
            _ => None,
        };
        let (verb, (table, form)) = match statement {
            ast::Statement::Insert(given) => ("INSERT", insert(given)?),
            ast::Statement::Update(given) => ("UPDATE", update(given)?),
            ast::Statement::Delete(given) => ("DELETE", delete(given)?),
            ast::Statement::Merge(given) => ("MERGE", merge(given)?),
            _ => return Err(unsupported("this write")),
        };
        let TableFactor::Table { name, args: None, .. } = &table else {
            return Err(Code::WrongKind.error("only a table can be written"));
        };
        let alias = alias_of(&table)?;
        let has_others = matches!(&form, Form::Merge(Merge { source: Source::Where(others, _) | Source::Using(others, _), .. }) if !others.is_empty());
        let returning = returning
            .map(|items| Returning::new(items, (table.clone(), alias), has_others))
            .transpose()?;
        Ok(Self { table: Path::new(name)?, verb, returning, with: None, form: Box::new(form) })
    }

    /// The write that `query` is, if it is `WITH ...` and a write.
    pub(crate) fn after_with(query: &Select) -> Result<Option<Self>> {
        let (SetExpr::Insert(write)
        | SetExpr::Update(write)
        | SetExpr::Delete(write)
        | SetExpr::Merge(write)) = query.0.body.as_ref()
        else {
            return Ok(None);
        };
        refuse(&[(
            query.0.order_by.is_some() || query.0.limit_clause.is_some(),
            "ORDER BY or LIMIT on a write",
        )])?;
        Ok(Some(Self { with: query.0.with.clone(), ..Self::new(write.clone())? }))
    }
}

fn column_name(name: &ast::ObjectName) -> Result<String> {
    match &name.0[..] {
        [part] if let Some(ident) = part.as_ident() => Ok(folded(ident)),
        _ => {
            Err(unsupported(format!("the column name {name}"))
                .with_hint("leave out the table's name"))
        }
    }
}

fn column_names(names: &[ast::ObjectName]) -> Result<Vec<String>> {
    names.iter().map(column_name).collect()
}

fn assignments(given: Vec<ast::Assignment>) -> Result<Action> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for ast::Assignment { target, value } in given {
        match (target, value) {
            (AssignmentTarget::ColumnName(name), value) => {
                names.push(column_name(&name)?);
                values.push(value);
            }
            (AssignmentTarget::Tuple(tuple), Expr::Tuple(parts)) if tuple.len() == parts.len() => {
                names.extend(column_names(&tuple)?);
                values.extend(parts);
            }
            (AssignmentTarget::Tuple(_), Expr::Tuple(_)) => {
                return Err(Code::Syntax
                    .error("SET has not as many values as columns")
                    .naming("set"));
            }
            _ => return Err(unsupported("SET of several columns from one value")),
        }
    }
    if let Some(at) = (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
        return Err(Code::Syntax.error(format!("column \"{}\" is set twice", names[at])));
    }
    Ok(Action::Update(names, values))
}

fn insert(given: ast::Insert) -> Result<(TableFactor, Form)> {
    let ast::Insert {
        insert_token: _,
        optimizer_hints: _,
        or,
        ignore,
        into: _,
        table,
        table_alias,
        columns,
        overwrite,
        source,
        assignments: set,
        partitioned,
        after_columns,
        has_table_keyword: _,
        on,
        returning: _,
        output,
        replace_into,
        priority,
        insert_alias,
        settings,
        format_clause,
        multi_table_insert_type,
        multi_table_into_clauses,
        multi_table_when_clauses,
        multi_table_else_clause,
    } = given;
    let several = multi_table_insert_type.is_some() || multi_table_else_clause.is_some();
    refuse(&[
        (or.is_some() || ignore || replace_into, "INSERT OR"),
        (overwrite, "INSERT OVERWRITE"),
        (!set.is_empty(), "INSERT ... SET"),
        (partitioned.is_some() || !after_columns.is_empty(), "INSERT ... PARTITION"),
        (output.is_some(), "OUTPUT"),
        (
            priority.is_some()
                || insert_alias.is_some()
                || settings.is_some()
                || format_clause.is_some(),
            "this form of INSERT",
        ),
        (
            several || !multi_table_into_clauses.is_empty() || !multi_table_when_clauses.is_empty(),
            "INSERT into several tables",
        ),
    ])?;
    let ast::TableObject::TableName(name) = table else {
        return Err(Code::WrongKind.error("only a table can be written"));
    };
    let mut table = template::table(name);
    if let TableFactor::Table { alias, .. } = &mut table {
        *alias = table_alias.map(|given| template::alias(given.alias));
    }
    let conflict = match on {
        None => None,
        Some(ast::OnInsert::OnConflict(ast::OnConflict { conflict_target, action })) => {
            Some(Conflict {
                table: table.clone(),
                columns: match conflict_target {
                    None => Vec::new(),
                    Some(ast::ConflictTarget::Columns(columns)) => {
                        columns.iter().map(folded).collect()
                    }
                    Some(ast::ConflictTarget::OnConstraint(_)) => {
                        return Err(unsupported("ON CONFLICT ON CONSTRAINT"));
                    }
                },
                update: match action {
                    ast::OnConflictAction::DoNothing => None,
                    ast::OnConflictAction::DoUpdate(ast::DoUpdate {
                        assignments: set,
                        selection,
                    }) => Some(Clause {
                        when: MergeClauseKind::Matched,
                        test: selection,
                        action: assignments(set)?,
                        is_checked: false,
                    }),
                },
            })
        }
        Some(_) => return Err(unsupported("ON DUPLICATE KEY").with_hint("write ON CONFLICT")),
    };
    Ok((table, Form::Insert(Insert { columns: column_names(&columns)?, source, conflict })))
}

fn one_clause(table: TableFactor, source: Source, action: Action) -> (TableFactor, Form) {
    let clauses =
        vec![Clause { when: MergeClauseKind::Matched, test: None, action, is_checked: false }];
    (table.clone(), Form::Merge(Merge { table, source, clauses }))
}

fn update(given: ast::Update) -> Result<(TableFactor, Form)> {
    let ast::Update {
        update_token: _,
        optimizer_hints: _,
        table,
        assignments: set,
        from,
        selection,
        returning: _,
        output,
        or,
        order_by,
        limit,
    } = given;
    refuse(&[
        (!table.joins.is_empty(), "UPDATE ... JOIN"),
        (output.is_some(), "OUTPUT"),
        (or.is_some(), "UPDATE OR"),
        (!order_by.is_empty() || limit.is_some(), "ORDER BY or LIMIT on a write"),
    ])?;
    let others = match from {
        Some(UpdateTableFromKind::BeforeSet(tables) | UpdateTableFromKind::AfterSet(tables)) => {
            tables
        }
        None => Vec::new(),
    };
    Ok(one_clause(table.relation, Source::Where(others, selection), assignments(set)?))
}

fn delete(given: ast::Delete) -> Result<(TableFactor, Form)> {
    let ast::Delete {
        delete_token: _,
        optimizer_hints: _,
        tables,
        from,
        using,
        selection,
        returning: _,
        output,
        order_by,
        limit,
    } = given;
    let (FromTable::WithFromKeyword(mut from) | FromTable::WithoutKeyword(mut from)) = from;
    refuse(&[
        (
            !tables.is_empty() || from.len() != 1 || !from[0].joins.is_empty(),
            "DELETE from several tables",
        ),
        (output.is_some(), "OUTPUT"),
        (!order_by.is_empty() || limit.is_some(), "ORDER BY or LIMIT on a write"),
    ])?;
    let source = match using {
        Some(others) => Source::Using(others, selection),
        None => Source::Where(Vec::new(), selection),
    };
    let TableWithJoins { relation, .. } = from.remove(0);
    Ok(one_clause(relation, source, Action::Delete))
}

fn merge(given: ast::Merge) -> Result<(TableFactor, Form)> {
    let ast::Merge {
        merge_token: _,
        optimizer_hints: _,
        into: _,
        table,
        source,
        on,
        clauses,
        output,
    } = given;
    refuse(&[
        (output.is_some(), "RETURNING in MERGE"),
        (clauses.is_empty(), "MERGE with no WHEN"),
    ])?;
    let clause = |ast::MergeClause { when_token: _, clause_kind, predicate, action }| {
        let action = match action {
            MergeAction::Delete { .. } => Action::Delete,
            MergeAction::Update(ast::MergeUpdateExpr {
                update_token: _,
                assignments: set,
                update_predicate,
                delete_predicate,
            }) => {
                refuse(&[(
                    update_predicate.is_some() || delete_predicate.is_some(),
                    "WHERE after a MERGE action",
                )])?;
                assignments(set)?
            }
            MergeAction::Insert(ast::MergeInsertExpr {
                insert_token: _,
                columns,
                kind_token: _,
                kind,
                insert_predicate,
            }) => {
                refuse(&[(insert_predicate.is_some(), "WHERE after a MERGE action")])?;
                match &kind {
                    MergeInsertKind::Values(values) if let [row] = &values.rows[..] => {
                        Action::Insert(column_names(&columns)?, row.to_vec())
                    }
                    other => return Err(unsupported(format!("in MERGE, INSERT {other}"))),
                }
            }
        };
        let action = match action {
            Action::Update(names, _) | Action::Insert(names, _) if names == [template::NOTHING] => {
                Action::Nothing
            }
            other => other,
        };
        Ok(Clause { when: clause_kind, test: predicate, action, is_checked: false })
    };
    let clauses = clauses.into_iter().map(clause).collect::<Result<_>>()?;
    Ok((table.clone(), Form::Merge(Merge { table, source: Source::On(source, *on), clauses })))
}
