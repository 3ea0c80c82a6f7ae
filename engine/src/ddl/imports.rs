//! `IMPORT FOREIGN SCHEMA`, which stands for a `CREATE TABLE` for each table of a database's schema.

use viewmill_change::{Code, Result};
use viewmill_postgres::TableName;
use viewmill_sql::{ImportSchema, Path, Script, Statement};

use super::{Context, databases, tables};

pub(super) fn import(context: &Context, import: ImportSchema) -> Result<()> {
    let ImportSchema { remote, only, except, connection, into } = import;
    let catalog = context.catalog();
    context.reader.shared.environment.check_full_mode()?;
    let (database, schema) = context.reader.schema_at(&into)?;
    catalog.check_schema(&(database.clone(), schema.clone()))?;
    let id = context.find(&connection).map_err(|_| {
        Code::UndefinedRelation.error(format!("connection \"{connection}\" does not exist"))
    })?;
    let mut names = databases::survey(context, id, |survey| survey.tables_in(&remote))?;
    if let Some(missing) = only.iter().flatten().find(|name| !names.contains(name)) {
        let message = format!("PostgreSQL's schema \"{remote}\" has no table \"{missing}\"");
        return Err(Code::UndefinedRelation.error(message).suggesting(missing, &names));
    }
    names.retain(|name| {
        only.as_ref().is_none_or(|only| only.contains(name)) && !except.contains(name)
    });
    let literal = |text: String| format!("'{}'", text.replace('\'', "''"));
    for name in names {
        let path = Path(vec![database.clone(), schema.clone(), name.clone()]);
        // A script that runs again on its data folder finds the tables that it has made.
        let is_made = |table| {
            catalog.entries[&table].table().is_some()
                && catalog.entries[&table].reads.contains_key(&id)
        };
        if context.may_repeat && context.find(&path).is_ok_and(is_made) {
            continue;
        }
        let sql = format!(
            "CREATE TABLE {} WITH (connector = 'postgres', connection = {}, table = {})",
            path.quoted(),
            literal(connection.quoted()),
            literal(TableName { schema: remote.clone(), name: name.clone() }.to_string())
        );
        let parsed = Script::new(&sql).next().expect("it has a statement")?;
        let Statement::CreateTable(create) = parsed.statement else {
            unreachable!("it was written as CREATE TABLE")
        };
        tables::create(&Context { sql: &sql, ..*context }, *create).map_err(|error| {
            let other_way = format!("leave it out with EXCEPT ({})", Path(vec![name]).quoted());
            let hint =
                error.hint().map_or(other_way.clone(), |hint| format!("{hint}; or {other_way}"));
            error.with_hint(hint)
        })?;
    }
    Ok(())
}
