//! The statements, holding only the clauses that are implemented.

use std::fmt;

use arrow::datatypes::DataType;
use viewmill_change::{Column, Error, OptionList};

use crate::subscribe::{Followed, Subscribe};
use crate::unbound::{ColumnDefinition, Expression, Select};
use crate::{
    AccessListing, AccessStatement, Constraints, PartitionChange, Path, Refresh, Storage,
    ViewChange, Write,
};

/// The kinds of thing that have names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Table,
    View,
    MaterializedView,
    Sink,
    Connection,
    Index,
    Function,
    Type,
    Schema,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Table => "table",
            Kind::View => "view",
            Kind::MaterializedView => "materialized view",
            Kind::Sink => "sink",
            Kind::Connection => "connection",
            Kind::Index => "index",
            Kind::Function => "function",
            Kind::Type => "type",
            Kind::Schema => "schema",
        })
    }
}

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Select),
    Explain {
        select: Select,
        runs: bool,
    },
    CreateMetricView(CreateMetricView),
    DescribeExtended(Path),
    ExplainView(Path),
    CreateTable(Box<CreateTable>),
    CreateExternalTable(CreateExternalTable),
    /// `ALTER EXTERNAL TABLE ... REFRESH`, or with `is_call` BigQuery's procedure. With no `uris`, all of it.
    RefreshExternal {
        table: Path,
        uris: Vec<String>,
        is_call: bool,
    },
    CreateView(CreateView),
    CreateSink(CreateSink),
    CreateConnection(CreateConnection),
    ImportSchema(ImportSchema),
    CreateIndex(CreateIndex),
    CreateFunction(CreateFunction),
    /// An enum, or a name for a struct.
    CreateType {
        path: Path,
        data_type: DataType,
        if_not_exists: bool,
    },
    /// Each function comes with its parameters' types, if those are given.
    DropFunction {
        functions: Vec<(Path, Option<Vec<DataType>>)>,
        if_exists: bool,
        cascade: bool,
    },
    Checkpoint,
    /// `BACKUP TO 'folder'`.
    Backup(String),
    CreateSchema {
        path: Path,
        if_not_exists: bool,
    },
    Drop {
        kind: Kind,
        paths: Vec<Path>,
        if_exists: bool,
        cascade: bool,
        is_external: bool,
    },
    AddColumn {
        table: Path,
        column: ColumnDefinition,
        /// The key of its `METADATA`, if it has one.
        metadata: Option<String>,
        if_not_exists: bool,
    },
    /// Of a table, a view, an index or a schema. `TABLE` stands for any but the last.
    Rename {
        kind: Kind,
        path: Path,
        new: Path,
        if_exists: bool,
    },
    AlterColumn {
        table: Path,
        column: String,
        change: ColumnChange,
    },
    DropConstraint {
        table: Path,
        name: String,
        if_exists: bool,
    },
    /// `COMMENT ON` something, or on its `column`. With no text, it removes one.
    Comment {
        kind: Kind,
        path: Path,
        column: Option<String>,
        text: Option<String>,
    },
    SetOptions {
        table: Path,
        options: OptionList,
    },
    AlterPartitions {
        table: Path,
        change: PartitionChange,
    },
    AlterView {
        view: Path,
        change: ViewChange,
    },
    Refresh(Refresh),
    Access(AccessStatement),
    ShowAccess(AccessListing),
    ShowPartitions(Path),
    Write(Write),
    Truncate(Vec<Path>),
    /// `ALTER TABLE ... RESUME [SKIP | SNAPSHOT]`.
    Resume {
        table: Path,
        how: Resumption,
    },
    /// `ALTER TABLE ... CLEAR REJECTED`.
    ClearRejected(Path),
    /// `ALTER SINK ... RESUME`.
    ResumeSink(Path),
    Begin(Modes),
    SetTransaction(Modes),
    /// `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    SetSessionModes(Modes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// With no value, it is `DEFAULT`.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    Use(Path),
    /// Of one setting, or of all.
    ShowSetting(Option<String>),
    /// The things of a kind, in one schema or in all.
    Show {
        kind: Kind,
        schema: Option<Path>,
    },
    ShowCreate(Path),
    Describe(Path),
    /// Of one setting, or of all.
    Reset(Option<String>),
    Request(Request),
}

#[derive(Clone, Debug)]
pub enum ColumnChange {
    Rename(String),
    Drop {
        if_exists: bool,
        cascade: bool,
    },
    /// The column has the new type, and no other rule.
    Type {
        column: Column,
        using: Option<Expression>,
    },
    Default(Option<Expression>),
    NotNull(bool),
}

/// What a table is dropped with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    Lasting,
    Session,
    Transaction,
}

/// How a source goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumption {
    /// It tries again where it stopped.
    Retry,
    /// It passes over the record that stopped it.
    Skip,
    /// It is read afresh, and what it gives replaces the table's rows.
    Snapshot,
}

/// What a transaction sees of those that commit while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Each of its statements sees those that committed before that statement.
    ReadCommitted,
    /// All its statements read one snapshot.
    RepeatableRead,
}

/// The modes of a transaction. Each is None if the statement does not name it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modes {
    pub read_only: Option<bool>,
    pub isolation: Option<Isolation>,
}

/// A statement that only a client's connection can serve.
#[derive(Clone, Debug)]
pub enum Request {
    Subscribe(Subscribe),
    CopyIn {
        table: Path,
        columns: Vec<String>,
        options: OptionList,
    },
    CopyOut {
        output: Output,
        options: OptionList,
    },
    Declare {
        cursor: String,
        output: Output,
        outlives_transaction: bool,
    },
    /// With no count, all the rows that there are. `MOVE` returns none of them.
    Fetch {
        cursor: String,
        count: Option<usize>,
        returns_rows: bool,
        options: OptionList,
    },
    /// Of one cursor, or of all.
    Close(Option<String>),
    /// Of one prepared statement, or of all.
    Deallocate(Option<String>),
    DiscardAll,
    DiscardTemporary,
    /// Nothing can be listened to, but pools send it.
    Unlisten,
    /// The first `types` of its parameters are given.
    Prepare {
        name: String,
        types: Vec<DataType>,
        statement: Box<Statement>,
        parameters: usize,
    },
    /// The query gives the values of the parameters, if there are any.
    Execute {
        name: String,
        arguments: Option<Select>,
    },
}

/// What a `COPY` or a cursor reads.
#[derive(Clone, Debug)]
pub enum Output {
    Query(Select),
    Subscription(Subscribe),
}

impl Request {
    /// The query that it runs or follows, if it has one.
    pub fn query(&self) -> Option<&Select> {
        let subscribe = match self {
            Self::Subscribe(subscribe) => subscribe,
            Self::CopyOut { output, .. } | Self::Declare { output, .. } => match output {
                Output::Query(select) => return Some(select),
                Output::Subscription(subscribe) => subscribe,
            },
            _ => return None,
        };
        if let Followed::Query(select) = &subscribe.followed { Some(select) } else { None }
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Subscribe(_) => "SUBSCRIBE",
            Self::CopyIn { .. } | Self::CopyOut { .. } => "COPY",
            Self::Declare { .. } => "DECLARE CURSOR",
            Self::Fetch { returns_rows: true, .. } => "FETCH",
            Self::Fetch { .. } => "MOVE",
            Self::Close(_) => "CLOSE CURSOR",
            Self::Deallocate(Some(_)) => "DEALLOCATE",
            Self::Deallocate(None) => "DEALLOCATE ALL",
            Self::DiscardAll => "DISCARD ALL",
            Self::DiscardTemporary => "DISCARD TEMP",
            Self::Unlisten => "UNLISTEN",
            Self::Prepare { .. } => "PREPARE",
            Self::Execute { .. } => "EXECUTE",
        }
    }
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub path: Path,
    pub or_replace: bool,
    pub lifetime: Lifetime,
    pub if_not_exists: bool,
    /// None where they are to be inferred.
    pub columns: Vec<ColumnDefinition>,
    pub primary_key: Vec<String>,
    pub constraints: Constraints,
    /// The name and the key of each `METADATA` column.
    pub metadata: Vec<(String, String)>,
    pub watermark: Option<Watermark>,
    pub options: OptionList,
    pub storage: Storage,
    pub query: Option<Select>,
}

impl CreateTable {
    pub fn is_temporary(&self) -> bool {
        self.lifetime != Lifetime::Lasting
            || matches!(&self.path.0[..], [schema, _] if schema == crate::TEMPORARY_SCHEMA)
    }
}

/// `WATERMARK FOR column AS column - delay`.
#[derive(Clone, Debug)]
pub struct Watermark {
    pub column: String,
    pub delay_micros: i64,
}

#[derive(Clone, Debug)]
pub struct CreateExternalTable {
    pub path: Path,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub is_temporary: bool,
    /// None where they are to be inferred.
    pub columns: Vec<Column>,
    /// Likewise, if it has `WITH PARTITION COLUMNS`.
    pub partition_columns: Option<Vec<Column>>,
    /// The connection is among them.
    pub options: OptionList,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub path: Path,
    pub materialized: bool,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// New names for the first columns.
    pub columns: Vec<String>,
    pub storage: Storage,
    pub query: Select,
}

#[derive(Clone, Debug)]
pub struct CreateSink {
    pub path: Path,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub input: SinkInput,
    pub options: OptionList,
}

/// What a sink writes the changes of.
#[derive(Clone, Debug)]
pub enum SinkInput {
    /// `FROM relation`.
    Relation(Path),
    /// `AS query`.
    Query { query: Select, emits_on_close: bool },
}

#[derive(Clone, Debug)]
pub struct CreateConnection {
    pub path: Path,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub options: OptionList,
}

/// Makes a table for each of those in a schema of a connection's database.
#[derive(Clone, Debug)]
pub struct ImportSchema {
    pub remote: String,
    /// The tables of `LIMIT TO`, and those of `EXCEPT`.
    pub only: Option<Vec<String>>,
    pub except: Vec<String>,
    pub connection: Path,
    pub into: Path,
}

#[derive(Clone, Debug)]
pub struct CreateMetricView {
    pub path: Path,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// It is `ALTER VIEW`.
    pub must_exist: bool,
    pub yaml: String,
    /// The line and column at which the YAML starts.
    pub(crate) yaml_start: (u64, u64),
}

impl CreateMetricView {
    /// `error`, whose position is one in the YAML, with that as a position in the script.
    pub fn placed(&self, error: Error) -> Error {
        let Some((line, column)) = error.position() else { return error };
        let indent = if line == 1 { self.yaml_start.1 - 1 } else { 0 };
        error.unplaced().near(self.yaml_start.0 + u64::from(line) - 1, indent + u64::from(column))
    }
}

#[derive(Clone, Debug)]
pub struct CreateIndex {
    /// It is in the schema of its relation. With none, it is named after that and its columns.
    pub name: Option<String>,
    pub if_not_exists: bool,
    pub relation: Path,
    pub columns: Vec<String>,
    pub is_unique: bool,
    /// It was written as a `UNIQUE` constraint.
    pub is_constraint: bool,
}

#[derive(Clone, Debug)]
pub struct CreateFunction {
    pub path: Path,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub(crate) parameters: Vec<(String, DataType)>,
    pub(crate) returns: Option<DataType>,
    pub(crate) body: Expression,
    /// Its value is NULL whenever an argument is.
    pub(crate) is_strict: bool,
}
