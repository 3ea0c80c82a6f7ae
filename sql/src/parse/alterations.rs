//! `ALTER` and `COMMENT ON`.

use viewmill_change::Result;

use super::columns::{self, Roles};
use super::from_parser;
use super::statements::Reader;
use crate::{
    AccessStatement, ColumnChange, Constraints, CreateIndex, CreateMetricView, Expression, Kind,
    Path, Resumption, Statement, Unique, unsupported,
};

pub(super) fn alter(reader: &mut Reader) -> Result<Statement> {
    let _ = reader.sees("EXTERNAL TABLE") && reader.takes("EXTERNAL");
    let is_known = ["TABLE", "VIEW", "MATERIALIZED VIEW", "INDEX", "SCHEMA", "SINK"]
        .iter()
        .any(|word| reader.sees(word));
    let Some(kind) = is_known.then(|| reader.kind("")).flatten() else {
        return Err(reader
            .refusal("ALTER")
            .with_hint("CREATE OR REPLACE gives a sink or a connection new options"));
    };
    let if_exists = reader.takes("IF EXISTS");
    let path = reader.path()?;
    let is_bare_rename = kind == Kind::MaterializedView && !reader.sees("RENAME COLUMN");
    if kind != Kind::Sink && (reader.takes("RENAME TO") || is_bare_rename && reader.takes("RENAME"))
    {
        return Ok(Statement::Rename { kind, path, new: reader.path()?, if_exists });
    }
    crate::refuse(&[(if_exists, "IF EXISTS in an ALTER other than RENAME TO")])?;
    if !matches!(kind, Kind::Sink | Kind::Schema | Kind::Index) && reader.takes("OWNER TO") {
        return Ok(Statement::Access(AccessStatement::Owner { path, user: reader.name()? }));
    }
    match kind {
        Kind::Table => alter_table(reader, path),
        Kind::View => alter_metric_view(reader, path),
        Kind::MaterializedView => reader.alter_view(path),
        Kind::Sink if reader.takes("RESUME") => Ok(Statement::ResumeSink(path)),
        Kind::Sink => Err(reader
            .refusal("ALTER SINK ...")
            .with_hint("CREATE OR REPLACE gives a sink or a connection new options")),
        _ => Err(reader.refusal(&format!("ALTER {} ...", kind.to_string().to_uppercase()))),
    }
}

fn alter_metric_view(reader: &mut Reader, path: Path) -> Result<Statement> {
    reader.expect("AS").map_err(|_| reader.refusal("ALTER VIEW ..."))?;
    crate::refuse(&[(
        ["SELECT", "WITH", "("].iter().any(|start| reader.sees(start)),
        "ALTER VIEW ... AS query",
    )])
    .map_err(|error| error.with_hint("use CREATE OR REPLACE VIEW"))?;
    Ok(Statement::CreateMetricView(CreateMetricView {
        path,
        or_replace: true,
        if_not_exists: false,
        must_exist: true,
        yaml_start: reader.start_of_text(),
        yaml: reader.value()?,
    }))
}

fn alter_table(reader: &mut Reader, table: Path) -> Result<Statement> {
    let statement = table_change(reader, table)?;
    match reader.sees(",") {
        true => Err(unsupported("several changes in one ALTER TABLE")
            .with_hint("write a statement for each")),
        false => Ok(statement),
    }
}

/// The column that is changed and how, if the next words change one.
fn column_change(reader: &mut Reader) -> Result<Option<(String, ColumnChange)>> {
    let Some(verb) = ["RENAME", "DROP", "ALTER"].into_iter().find(|verb| reader.takes(verb)) else {
        return Ok(None);
    };
    crate::refuse(&[(reader.sees("CONSTRAINT"), &format!("{verb} CONSTRAINT"))])?;
    reader.takes("COLUMN");
    let if_exists = verb == "DROP" && reader.takes("IF EXISTS");
    let name = reader.name()?;
    let change = match verb {
        "RENAME" => ColumnChange::Rename(reader.expect("TO").and_then(|()| reader.name())?),
        "DROP" => ColumnChange::Drop {
            if_exists,
            cascade: !reader.takes("RESTRICT") && reader.takes("CASCADE"),
        },
        _ if reader.takes("TYPE") || reader.takes("SET DATA TYPE") => {
            let (column, is_serial) = columns::typed(reader, &name)?;
            crate::refuse(&[(is_serial, "a change of type to SERIAL")])?;
            let using = reader.takes("USING").then(|| reader.0.parse_expr().map_err(from_parser));
            ColumnChange::Type { column, using: using.transpose()?.map(|it| Expression(it.into())) }
        }
        _ if reader.takes("SET DEFAULT") => {
            ColumnChange::Default(Some(columns::default_value(reader)?))
        }
        _ if reader.takes("DROP DEFAULT") => ColumnChange::Default(None),
        _ if reader.takes("SET NOT NULL") => ColumnChange::NotNull(true),
        _ if reader.takes("DROP NOT NULL") => ColumnChange::NotNull(false),
        _ => return Err(reader.refusal("ALTER COLUMN ...")),
    };
    Ok(Some((name, change)))
}

fn table_change(reader: &mut Reader, table: Path) -> Result<Statement> {
    if reader.takes("REFRESH") {
        let uris = if reader.sees("[") { reader.values()? } else { Vec::new() };
        return Ok(Statement::RefreshExternal { table, uris, is_call: false });
    }
    if let Some(change) = reader.partition_change(&table)? {
        return Ok(Statement::AlterPartitions { table, change });
    }
    if reader.takes("SET OPTIONS") || reader.sees("SET (") && reader.takes("SET") {
        return Ok(Statement::SetOptions { table, options: reader.options()? });
    }
    if reader.takes("RESUME") {
        let how = match () {
            _ if reader.takes("SKIP") => Resumption::Skip,
            _ if reader.takes("SNAPSHOT") => Resumption::Snapshot,
            _ => Resumption::Retry,
        };
        return Ok(Statement::Resume { table, how });
    }
    if reader.takes("CLEAR") {
        reader.expect("REJECTED")?;
        return Ok(Statement::ClearRejected(table));
    }
    if reader.takes("DROP CONSTRAINT") {
        let (if_exists, name) = (reader.takes("IF EXISTS"), reader.name()?);
        let _ = reader.takes("RESTRICT") || reader.takes("CASCADE");
        return Ok(Statement::DropConstraint { table, name, if_exists });
    }
    if let Some((column, change)) = column_change(reader)? {
        return Ok(Statement::AlterColumn { table, column, change });
    }
    reader.expect("ADD").map_err(|_| reader.refusal("ALTER TABLE ..."))?;
    reader.takes("COLUMN");
    let (if_not_exists, mut roles) = (reader.takes("IF NOT EXISTS"), Roles::default());
    let column = columns::element(reader, &mut roles)?;
    let Constraints { checks, mut uniques, stated_key, .. } = roles.constraints;
    crate::refuse(&[
        (!roles.primary_key.is_empty() || !stated_key.is_empty(), "adding a PRIMARY KEY"),
        (!checks.is_empty(), "adding a CHECK"),
        (roles.watermark.is_some(), "adding a WATERMARK"),
        (column.is_some() && !uniques.is_empty(), "adding a column that is UNIQUE"),
        (
            column.as_ref().is_some_and(|it| it.identity.is_some()),
            "adding a SERIAL or identity column",
        ),
    ])?;
    match (column, uniques.pop()) {
        (Some(column), _) => {
            let metadata = roles.metadata.pop().map(|(_, key)| key);
            Ok(Statement::AddColumn { table, column, metadata, if_not_exists })
        }
        (None, Some(Unique { name, columns })) => Ok(Statement::CreateIndex(CreateIndex {
            name,
            if_not_exists,
            relation: table,
            columns,
            is_unique: true,
            is_constraint: true,
        })),
        (None, None) => Err(unsupported("adding a constraint that is not enforced")),
    }
}

/// What follows `COMMENT ON`.
pub(super) fn comment(reader: &mut Reader) -> Result<Statement> {
    let (kind, path, column) = if reader.takes("COLUMN") {
        let mut parts = vec![reader.name()?];
        while parts.len() < 4 && reader.takes(".") {
            parts.push(reader.name()?);
        }
        let column = parts
            .pop()
            .filter(|_| !parts.is_empty())
            .ok_or_else(|| reader.expected("table.column"))?;
        (Kind::Table, Path(parts), Some(column))
    } else {
        let is_known =
            !["FUNCTION", "DATABASE", "SINK", "CONNECTION"].iter().any(|word| reader.sees(word));
        let kind = is_known
            .then(|| reader.kind(""))
            .flatten()
            .ok_or_else(|| reader.refusal("COMMENT ON"))?;
        (kind, reader.path()?, None)
    };
    reader.expect("IS")?;
    let text = (!reader.takes("NULL")).then(|| reader.value()).transpose()?;
    Ok(Statement::Comment { kind, path, column, text: text.filter(|text| !text.is_empty()) })
}
