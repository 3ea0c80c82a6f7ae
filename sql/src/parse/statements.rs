//! Tells the statements apart, and reads the short ones. Queries and writes go to `sqlparser`.

use viewmill_change::{Error, Result};
use viewmill_plan::catalog::identifier;

use super::from_parser;
use crate::name::folded;
use crate::{Isolation, Kind, Modes, PartitionChange, Path, Select, Statement, Write, unsupported};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub(super) struct Reader<'a>(pub Parser<'a>);

impl Reader<'_> {
    /// Whether the next words are those of `phrase`, in any letter case.
    pub fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(at, wanted)| {
            match &self.0.peek_nth_token_ref(at).token {
                Token::Word(word) => {
                    word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted)
                }
                other => other.to_string() == wanted,
            }
        })
    }

    /// Moves past `phrase`, if it is next.
    pub fn takes(&mut self, phrase: &str) -> bool {
        let seen = self.sees(phrase);
        phrase.split(' ').filter(|_| seen).for_each(|_| self.0.advance_token());
        seen
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.takes(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    pub fn expected(&self, what: &str) -> Error {
        from_parser(
            self.0.expected_ref::<()>(what, self.0.peek_token_ref()).expect_err("it always fails"),
        )
    }

    /// Refuses the clause that starts here, naming it by its first words after `context`.
    pub fn refusal(&self, context: &str) -> Error {
        let word = |at| match &self.0.peek_nth_token_ref(at).token {
            Token::Word(word) => Some(word.value.to_uppercase()),
            _ => None,
        };
        let Some(first) = word(0) else {
            return self.expected("the end of the statement");
        };
        let second = word(1)
            .filter(|word| ["BY", "KEY", "TABLE", "VIEW", "COLUMN"].contains(&word.as_str()));
        let clause = [context.into(), first, second.unwrap_or_default()].join(" ");
        let start = self.0.peek_token_ref().span.start;
        unsupported(clause.trim()).near(start.line, start.column)
    }

    pub fn end(&self) -> Result<()> {
        match self.0.peek_token_ref().token {
            Token::EOF => Ok(()),
            _ => Err(self.expected("the end of the statement")),
        }
    }

    pub fn path(&mut self) -> Result<Path> {
        Path::new(&self.0.parse_object_name(false).map_err(from_parser)?)
    }

    pub fn name(&mut self) -> Result<String> {
        Ok(folded(&self.0.parse_identifier().map_err(from_parser)?))
    }

    pub fn query(&mut self) -> Result<Select> {
        self.0.parse_query().map(Select::new).map_err(from_parser)
    }

    /// One or more, with commas between.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.takes(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A word, number or string, as text.
    pub fn value(&mut self) -> Result<String> {
        if matches!(self.0.peek_nth_token_ref(1).token, Token::Number(..))
            && self.0.consume_token(&Token::Minus)
        {
            return Ok(format!("-{}", self.value()?));
        }
        let value = match &self.0.peek_token_ref().token {
            Token::Word(word) => word.value.clone(),
            Token::Number(text, _)
            | Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return Err(self.expected("a value")),
        };
        self.0.advance_token();
        Ok(value)
    }

    pub fn kind(&mut self, plural: &str) -> Option<Kind> {
        let kinds = [
            ("TABLE", Kind::Table),
            ("VIEW", Kind::View),
            ("MATERIALIZED VIEW", Kind::MaterializedView),
            ("SINK", Kind::Sink),
            ("CONNECTION", Kind::Connection),
            ("INDEX", Kind::Index),
            ("FUNCTION", Kind::Function),
            ("TYPE", Kind::Type),
            ("SCHEMA", Kind::Schema),
            ("DATABASE", Kind::Schema),
        ];
        kinds
            .into_iter()
            .find(|(word, _)| self.takes(&format!("{word}{plural}")))
            .map(|(_, kind)| kind)
    }

    pub fn statement(&mut self) -> Result<Statement> {
        if ["INSERT", "UPDATE", "DELETE", "MERGE"].iter().any(|verb| self.sees(verb)) {
            return Write::new(self.0.parse_statement().map_err(from_parser)?)
                .map(Statement::Write);
        }
        if ["SELECT", "WITH", "VALUES", "("].iter().any(|start| self.sees(start)) {
            let query = self.query()?;
            return Ok(Write::after_with(&query)?.map_or(Statement::Query(query), Statement::Write));
        }
        if let Some(statement) = self.access()? {
            return Ok(statement);
        }
        if let Some(request) = self.request()? {
            return Ok(Statement::Request(request));
        }
        Ok(match () {
            _ if self.takes("RESET TIME ZONE") => Statement::Reset(Some("timezone".into())),
            _ if self.takes("RESET") => Statement::Reset(self.setting_or_all()?),
            _ if self.takes("CREATE") => self.create()?,
            _ if self.takes("ALTER") => super::alterations::alter(self)?,
            _ if self.takes("DROP") => self.drop()?,
            _ if self.takes("IMPORT FOREIGN SCHEMA") => {
                Statement::ImportSchema(super::imports::schema(self)?)
            }
            _ if self.takes("TRUNCATE TABLE") || self.takes("TRUNCATE") => {
                let tables = self.list(Self::path)?;
                if let [table] = &tables[..]
                    && self.takes("PARTITION")
                {
                    let change = PartitionChange::Truncate(self.partition_names()?);
                    return Ok(Statement::AlterPartitions { table: table.clone(), change });
                }
                self.end().map_err(|_| self.refusal("TRUNCATE ..."))?;
                Statement::Truncate(tables)
            }
            _ if self.takes("EXPLAIN MATERIALIZED VIEW") => Statement::ExplainView(self.path()?),
            _ if self.takes("EXPLAIN") => {
                let runs = self.takes("ANALYZE") || self.takes("( ANALYZE )");
                let _ = self.takes("EXTENDED") || self.takes("VERBOSE");
                let select = self.query()?;
                crate::refuse(&[(Write::after_with(&select)?.is_some(), "EXPLAIN of a write")])?;
                Statement::Explain { select, runs }
            }
            _ if self.takes("BEGIN") || self.takes("START TRANSACTION") => {
                let _ = self.takes("TRANSACTION") || self.takes("WORK");
                Statement::Begin(self.modes()?)
            }
            _ if self.takes("COMMIT") || self.takes("END") => {
                self.transaction_end("COMMIT ...")?;
                Statement::Commit
            }
            _ if self.takes("SAVEPOINT") => Statement::Savepoint(self.name()?),
            _ if self.takes("RELEASE SAVEPOINT") || self.takes("RELEASE") => {
                Statement::Release(self.name()?)
            }
            _ if self.takes("ROLLBACK TO SAVEPOINT") || self.takes("ROLLBACK TO") => {
                Statement::RollbackTo(self.name()?)
            }
            _ if self.takes("ROLLBACK") || self.takes("ABORT") => {
                self.transaction_end("ROLLBACK ...")?;
                Statement::Rollback
            }
            _ if self.takes("REFRESH MATERIALIZED VIEW") => self.refresh()?,
            _ if self.takes("CALL") => self.call()?,
            _ if self.takes("CHECKPOINT") => Statement::Checkpoint,
            _ if self.takes("BACKUP TO") => Statement::Backup(self.value()?),
            _ if self.takes("COMMENT ON") => super::alterations::comment(self)?,
            _ if self.takes("DO") => super::routines::block(self)?,
            _ if self.takes("USE") => Statement::Use(self.path()?),
            _ if self.takes("SET") => self.set()?,
            _ if self.takes("SHOW") => self.show()?,
            _ if self.takes("DESCRIBE") || self.takes("DESC") => {
                self.kind("");
                let describe = if self.takes("EXTENDED") {
                    Statement::DescribeExtended
                } else {
                    Statement::Describe
                };
                describe(self.path()?)
            }
            _ => {
                let verbs = ["SELECT", "CREATE", "INSERT", "UPDATE", "DELETE"];
                let word = self.0.peek_token_ref().token.to_string();
                return Err(match viewmill_change::nearest(&word, verbs) {
                    Some(_) => self.expected("a statement").suggesting(&word, verbs),
                    None => self.refusal("the statement"),
                });
            }
        })
    }

    /// Reads the rest of the statement as a transaction's modes. Of two of one kind, the last holds.
    fn modes(&mut self) -> Result<Modes> {
        let mut modes = Modes::default();
        while self.end().is_err() {
            if self.takes("READ ONLY") {
                modes.read_only = Some(true);
            } else if self.takes("READ WRITE") {
                modes.read_only = Some(false);
            } else if self.takes("ISOLATION LEVEL") {
                modes.isolation = Some(self.isolation()?);
            } else if !self.takes("NOT DEFERRABLE") && !self.takes(",") {
                return Err(self.refusal("in a transaction,"));
            }
        }
        Ok(modes)
    }

    /// Likewise after `SET`, which must name one.
    fn set_modes(&mut self) -> Result<Modes> {
        if self.end().is_ok() {
            return Err(self.expected("ISOLATION LEVEL, READ ONLY or READ WRITE"));
        }
        self.modes()
    }

    fn isolation(&mut self) -> Result<Isolation> {
        if self.takes("READ COMMITTED") || self.takes("READ UNCOMMITTED") {
            Ok(Isolation::ReadCommitted)
        } else if self.takes("REPEATABLE READ") {
            Ok(Isolation::RepeatableRead)
        } else if self.sees("SERIALIZABLE") {
            Err(self.refusal("ISOLATION LEVEL").with_hint("use REPEATABLE READ or READ COMMITTED"))
        } else {
            Err(self.expected("READ COMMITTED or REPEATABLE READ"))
        }
    }

    /// Reads what follows `COMMIT` or `ROLLBACK`.
    fn transaction_end(&mut self, context: &str) -> Result<()> {
        let _ = self.takes("TRANSACTION") || self.takes("WORK");
        self.end().map_err(|_| self.refusal(context))
    }

    fn drop(&mut self) -> Result<Statement> {
        let is_external = self.sees("EXTERNAL TABLE") && self.takes("EXTERNAL");
        let kind = self.kind("").ok_or_else(|| self.refusal("DROP"))?;
        if kind == Kind::Function {
            return super::routines::drop_function(self);
        }
        let _ = kind == Kind::Index && self.takes("CONCURRENTLY");
        let if_exists = self.takes("IF EXISTS");
        let paths = self.list(Self::path)?;
        let cascade = !self.takes("RESTRICT") && self.takes("CASCADE");
        Ok(Statement::Drop { kind, paths, if_exists, cascade, is_external })
    }

    fn set(&mut self) -> Result<Statement> {
        self.takes("SESSION");
        if self.takes("CHARACTERISTICS AS TRANSACTION") {
            return self.set_modes().map(Statement::SetSessionModes);
        }
        if self.takes("TRANSACTION") {
            return self.set_modes().map(Statement::SetTransaction);
        }
        // No constraint can be deferred.
        if self.takes("CONSTRAINTS ALL IMMEDIATE") || self.takes("CONSTRAINTS ALL DEFERRED") {
            return Ok(Statement::SetTransaction(Modes::default()));
        }
        let is_local = self.takes("LOCAL");
        let set = |name: &str, value| Ok(Statement::Set { name: name.into(), value, is_local });
        if self.takes("TIME ZONE") {
            if self.takes("LOCAL") || self.takes("DEFAULT") {
                return set("timezone", None);
            }
            let _ = self.takes("INTERVAL") || self.takes("+");
            let value = self.value()?;
            let _ = self.takes("HOUR TO MINUTE") || self.takes("HOUR");
            return set("timezone", Some(value));
        }
        let name = self.setting_name()?;
        if !self.takes("TO") && !self.takes("=") && name != "role" {
            return Err(self.expected("="));
        }
        let value = match name.as_str() {
            _ if self.takes("DEFAULT") => return set(&name, None),
            "role" => self.name()?,
            "search_path" => self.list(Self::searched_schema)?.join(", "),
            _ => self.list(Self::value)?.join(", "),
        };
        set(&name, Some(value))
    }

    /// An application's own setting has a dot in its name.
    fn setting_name(&mut self) -> Result<String> {
        Ok(self.path()?.to_string().to_lowercase())
    }

    fn searched_schema(&mut self) -> Result<String> {
        let parts = match self.0.peek_token_ref().token {
            Token::SingleQuotedString(_) => vec![self.value()?],
            _ => self.path()?.0,
        };
        Ok(Vec::from_iter(parts.iter().map(|part| identifier(part))).join("."))
    }

    /// A setting's name, or None for `ALL`.
    fn setting_or_all(&mut self) -> Result<Option<String>> {
        (!self.takes("ALL")).then(|| self.setting_name()).transpose()
    }

    fn show(&mut self) -> Result<Statement> {
        if self.takes("CREATE") {
            let _ = self.takes("EXTERNAL TABLE") || self.kind("").is_some();
            return self.path().map(Statement::ShowCreate);
        }
        for (phrase, name) in
            [("TRANSACTION ISOLATION LEVEL", "transaction_isolation"), ("TIME ZONE", "timezone")]
        {
            if self.takes(phrase) {
                return Ok(Statement::ShowSetting(Some(name.into())));
            }
        }
        if self.takes("PARTITIONS FROM") || self.takes("PARTITIONS") {
            return self.path().map(Statement::ShowPartitions);
        }
        if self.takes("COLUMNS FROM") {
            return self.path().map(Statement::Describe);
        }
        let Some(kind) = self.takes("INDEXES").then_some(Kind::Index).or_else(|| self.kind("S"))
        else {
            return self.setting_or_all().map(Statement::ShowSetting);
        };
        let schema = (self.takes("FROM") || self.takes("IN")).then(|| self.path()).transpose()?;
        Ok(Statement::Show { kind, schema })
    }
}
