//! `SUBSCRIBE`, `COPY`, cursors, and the statements with which drivers tidy a connection.

use viewmill_change::{Code, OptionList, Result};

use super::statements::Reader;
use crate::ast::Expr;
use crate::template;
use crate::{Followed, Output, Request, Select, Start, Subscribe, parameters, unsupported};
use sqlparser::tokenizer::Token;

impl Reader<'_> {
    pub fn request(&mut self) -> Result<Option<Request>> {
        Ok(Some(match () {
            _ if self.takes("SUBSCRIBE TO") || self.takes("SUBSCRIBE") => {
                Request::Subscribe(self.subscribe()?)
            }
            _ if self.takes("COPY") => self.copy()?,
            _ if self.takes("DECLARE") => self.declare()?,
            _ if self.takes("FETCH") => self.fetch(true)?,
            _ if self.takes("MOVE") => self.fetch(false)?,
            _ if self.takes("CLOSE") => Request::Close(self.name_or_all()?),
            _ if self.takes("DEALLOCATE PREPARE") || self.takes("DEALLOCATE") => {
                Request::Deallocate(self.name_or_all()?)
            }
            _ if self.takes("DISCARD ALL") => Request::DiscardAll,
            _ if self.takes("DISCARD TEMP") || self.takes("DISCARD TEMPORARY") => {
                Request::DiscardTemporary
            }
            _ if self.takes("UNLISTEN") => {
                (!self.takes("*")).then(|| self.name()).transpose()?;
                Request::Unlisten
            }
            _ if self.sees("PREPARE") && !self.sees("PREPARE TRANSACTION") => self.prepare()?,
            _ if self.takes("EXECUTE") => self.execute()?,
            _ => return Ok(None),
        }))
    }

    fn prepare(&mut self) -> Result<Request> {
        let name = self.expect("PREPARE").and_then(|()| self.name())?;
        let mut types = Vec::new();
        if self.takes("(") {
            types = self.list(|reader| Ok(super::columns::typed(reader, "")?.0.data_type))?;
            self.expect(")")?;
        }
        self.expect("AS")?;
        let expected = self.expected("a query or a write");
        if !["SELECT", "WITH", "VALUES", "(", "INSERT", "UPDATE", "DELETE", "MERGE"]
            .iter()
            .any(|it| self.sees(it))
        {
            return Err(expected);
        }
        Ok(Request::Prepare { name, types, statement: self.statement()?.into(), parameters: 0 })
    }

    fn execute(&mut self) -> Result<Request> {
        let name = self.name()?;
        if !self.takes("(") {
            return Ok(Request::Execute { name, arguments: None });
        }
        let values = self.list(|reader| reader.0.parse_expr().map_err(super::from_parser))?;
        self.expect(")")?;
        let items = values.into_iter().zip(0..).map(|(value, at)| template::assigned(value, at));
        let arguments = Select::new(template::select(items.collect(), Vec::new(), None));
        Ok(Request::Execute { name, arguments: Some(arguments) })
    }

    fn name_or_all(&mut self) -> Result<Option<String>> {
        (!self.takes("ALL")).then(|| self.name()).transpose()
    }

    fn subscribe(&mut self) -> Result<Subscribe> {
        let followed = if self.takes("(") {
            let query = self.query()?;
            self.expect(")")?;
            Followed::Query(query)
        } else if self.sees("SELECT") || self.sees("WITH") {
            let hint = "put the query in parentheses, as in SUBSCRIBE (SELECT ...)";
            return Err(self.expected("a name or (").with_hint(hint));
        } else {
            Followed::Relation(self.path()?)
        };
        let mut as_of = self.as_of()?;
        let mut wants_rows = None;
        if self.takes("WITH") {
            let mut options = self.options()?;
            wants_rows = options.flag("snapshot")?;
            options.finish()?;
        }
        if as_of.is_none() {
            as_of = self.as_of()?;
        }
        let start = match (as_of, wants_rows) {
            (Some(_), Some(true)) => {
                return Err(Code::Unsupported
                    .error("SUBSCRIBE has no snapshot AS OF an epoch, only the changes after it")
                    .with_hint("leave out SNAPSHOT = true, or AS OF"));
            }
            (Some(start), _) => start,
            (None, Some(false)) => Start::Now,
            (None, _) => Start::Rows,
        };
        Ok(Subscribe { followed, start })
    }

    fn as_of(&mut self) -> Result<Option<Start>> {
        if !self.takes("AS OF") {
            return Ok(None);
        }
        let start = match &self.0.peek_token_ref().token {
            Token::Number(text, _) | Token::SingleQuotedString(text) => {
                text.parse().ok().map(Start::After)
            }
            Token::Placeholder(name) => parameters::index(name).map(Start::AfterParameter),
            _ => None,
        };
        let start = start.ok_or_else(|| self.expected("an epoch"))?;
        self.0.advance_token();
        Ok(Some(start))
    }

    fn output(&mut self) -> Result<Output> {
        match self.takes("SUBSCRIBE TO") || self.takes("SUBSCRIBE") {
            true => self.subscribe().map(Output::Subscription),
            false => self.query().map(Output::Query),
        }
    }

    fn copy(&mut self) -> Result<Request> {
        let no_file = |_| {
            unsupported("COPY with a file of the server's")
                .with_hint("use STDIN, STDOUT or psql's \\copy")
        };
        let output = if self.takes("(") {
            let output = self.output()?;
            self.expect(")").map(|()| output)?
        } else {
            let table = self.path()?;
            let columns = if self.sees("(") { self.names()? } else { Vec::new() };
            if self.takes("FROM") {
                self.expect("STDIN").map_err(no_file)?;
                return Ok(Request::CopyIn { table, columns, options: self.loose_options()? });
            }
            let column =
                |name: &String| template::item(Expr::Identifier(template::quoted(name)), name);
            let items = if columns.is_empty() {
                vec![template::star()]
            } else {
                columns.iter().map(column).collect()
            };
            let from = template::alone(template::table(table.to_ast()));
            Output::Query(Select::new(template::select(items, vec![from], None)))
        };
        self.expect("TO")?;
        self.expect("STDOUT").map_err(no_file)?;
        Ok(Request::CopyOut { output, options: self.loose_options()? })
    }

    /// Options in either of `COPY`'s forms: `(FORMAT csv, HEADER)` or `CSV HEADER`.
    fn loose_options(&mut self) -> Result<OptionList> {
        self.takes("WITH");
        let (mut options, bracketed) = (OptionList::default(), self.takes("("));
        while self.end().is_err() && !self.sees(")") {
            let forced = [
                ("FORCE QUOTE", "force_quote"),
                ("FORCE NOT NULL", "force_not_null"),
                ("FORCE NULL", "force_null"),
            ];
            let name = match forced.into_iter().find(|(phrase, _)| self.takes(phrase)) {
                Some((_, name)) => name.into(),
                None => self.value()?.to_lowercase(),
            };
            let _ = self.takes("AS") || self.takes("=");
            match name.as_str() {
                "csv" | "binary" if !bracketed => options.set("format".into(), name),
                "header" if !bracketed || self.sees(",") || self.sees(")") => {
                    options.set(name, "true".into())
                }
                _ if name.starts_with("force_") => {
                    options.set_list(name, &self.forced_columns(bracketed)?)
                }
                _ => options.set(name, self.value()?),
            };
            self.takes(",");
        }
        if bracketed {
            self.expect(")")?;
        }
        Ok(options)
    }

    /// The columns that `FORCE_NULL` or its like names. Only the old form has no brackets.
    fn forced_columns(&mut self, bracketed: bool) -> Result<Vec<String>> {
        if self.takes("*") {
            return Ok(vec!["*".into()]);
        } else if bracketed {
            return self.names();
        }
        let mut names = vec![self.name()?];
        while self.takes(",") {
            names.push(self.name()?);
        }
        Ok(names)
    }

    fn declare(&mut self) -> Result<Request> {
        let cursor = self.name()?;
        while ["INSENSITIVE", "ASENSITIVE", "NO SCROLL"].iter().any(|phrase| self.takes(phrase)) {}
        self.expect("CURSOR").map_err(|_| self.refusal("DECLARE ..."))?;
        let outlives_transaction = !self.takes("WITHOUT HOLD") && self.takes("WITH HOLD");
        self.expect("FOR")?;
        Ok(Request::Declare { cursor, output: self.output()?, outlives_transaction })
    }

    fn fetch(&mut self, returns_rows: bool) -> Result<Request> {
        if ["PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD"]
            .iter()
            .any(|way| self.sees(way))
        {
            return Err(self.refusal("FETCH").with_hint("a cursor only moves forward"));
        }
        let _ = self.takes("NEXT") || self.takes("FORWARD");
        let count = match self.0.peek_token_ref().token {
            Token::Number(..) => Some(
                self.value()?
                    .parse()
                    .ok()
                    .filter(|&count| count > 0)
                    .ok_or_else(|| unsupported("FETCH of that many rows"))?,
            ),
            _ => (!self.takes("ALL")).then_some(1),
        };
        let _ = self.takes("FROM") || self.takes("IN");
        Ok(Request::Fetch {
            cursor: self.name()?,
            count,
            returns_rows,
            options: self.loose_options()?,
        })
    }
}
