//! The words by which PostgreSQL says what a statement has done, such as `UPDATE 3`.

use viewmill_sql::{AccessStatement, Kind, PartitionChange, Statement, Write};

pub(crate) fn write_verb(write: &Write) -> &'static str {
    if write.verb == "INSERT" { "INSERT 0" } else { write.verb }
}

/// The tag of a statement that has no result, and has written `count` rows.
pub(crate) fn tag(statement: &Statement, count: usize) -> String {
    let on = |verb: &str, kind: Kind| format!("{verb} {}", kind.to_string().to_uppercase());
    match statement {
        Statement::Write(write) => format!("{} {count}", write_verb(write)),
        Statement::Rename { kind, .. } => on("ALTER", *kind),
        Statement::Comment { .. } => "COMMENT".into(),
        Statement::RefreshExternal { is_call: true, .. } => "CALL".into(),
        Statement::CreateTable(_) | Statement::CreateExternalTable(_) => on("CREATE", Kind::Table),
        Statement::CreateView(view) => {
            on("CREATE", if view.materialized { Kind::MaterializedView } else { Kind::View })
        }
        Statement::CreateMetricView(view) => {
            on(if view.must_exist { "ALTER" } else { "CREATE" }, Kind::View)
        }
        Statement::CreateIndex(_) => on("CREATE", Kind::Index),
        Statement::CreateFunction(_) => on("CREATE", Kind::Function),
        Statement::CreateType { .. } => on("CREATE", Kind::Type),
        Statement::DropFunction { .. } => on("DROP", Kind::Function),
        Statement::CreateSink(_) => on("CREATE", Kind::Sink),
        Statement::CreateConnection(_) => on("CREATE", Kind::Connection),
        Statement::Access(statement) => match statement {
            AccessStatement::Create { .. } => "CREATE ROLE",
            AccessStatement::SetPassword { .. } | AccessStatement::Rename { .. } => "ALTER ROLE",
            AccessStatement::Drop { .. } => "DROP ROLE",
            AccessStatement::Roles { is_given: true, .. }
            | AccessStatement::Privileges { is_given: true, .. } => "GRANT",
            AccessStatement::Roles { .. } | AccessStatement::Privileges { .. } => "REVOKE",
            AccessStatement::Owner { .. } => "ALTER TABLE",
            AccessStatement::CreatePolicy(_) => "CREATE POLICY",
            AccessStatement::DropPolicy { .. } => "DROP POLICY",
        }
        .into(),
        Statement::ImportSchema(_) => "IMPORT FOREIGN SCHEMA".into(),
        Statement::Checkpoint => "CHECKPOINT".into(),
        Statement::Backup(_) => "BACKUP".into(),
        Statement::CreateSchema { .. } => on("CREATE", Kind::Schema),
        Statement::Drop { kind, .. } => on("DROP", *kind),
        Statement::Refresh(_) => on("REFRESH", Kind::MaterializedView),
        Statement::AlterView { .. } => on("ALTER", Kind::MaterializedView),
        Statement::Truncate(_)
        | Statement::AlterPartitions { change: PartitionChange::Truncate(_), .. } => {
            on("TRUNCATE", Kind::Table)
        }
        Statement::AddColumn { .. }
        | Statement::AlterColumn { .. }
        | Statement::DropConstraint { .. }
        | Statement::SetOptions { .. }
        | Statement::Resume { .. }
        | Statement::ClearRejected(_)
        | Statement::RefreshExternal { .. }
        | Statement::AlterPartitions { .. } => on("ALTER", Kind::Table),
        Statement::ResumeSink(_) => on("ALTER", Kind::Sink),
        Statement::Begin(_) => "BEGIN".into(),
        Statement::SetTransaction(_) | Statement::SetSessionModes(_) => "SET".into(),
        Statement::Commit => "COMMIT".into(),
        Statement::Rollback | Statement::RollbackTo(_) => "ROLLBACK".into(),
        Statement::Savepoint(_) => "SAVEPOINT".into(),
        Statement::Release(_) => "RELEASE".into(),
        Statement::Reset(_) => "RESET".into(),
        _ => "SET".into(),
    }
}
