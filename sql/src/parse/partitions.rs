//! `PARTITION BY` as StarRocks and BigQuery write it, and the statements on partitions.

use viewmill_change::partition::{Declaration, Division, Method, Span, Step, Stride, Term};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result};

use super::from_parser;
use super::statements::Reader;
use crate::ast::{Expr, SelectItem, SetExpr};
use crate::name::folded;
use crate::template;
use crate::{PartitionChange, Partitions, Path, Select, unsupported};
use sqlparser::tokenizer::Token;

impl Reader<'_> {
    pub fn bracketed<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inside = inside(self)?;
        self.expect(")").map(|()| inside)
    }

    /// A list that may have brackets around it.
    fn loose_list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.sees("(") { self.bracketed(|reader| reader.list(item)) } else { self.list(item) }
    }

    fn integer(&mut self) -> Result<i64> {
        let value = self.value()?;
        value.parse().map_err(|_| Code::Syntax.error(format!("'{value}' is not a whole number")))
    }

    /// What follows `PARTITION BY`.
    pub fn division(&mut self) -> Result<Division> {
        let method = match () {
            _ if self.sees("RANGE (") && self.takes("RANGE") => Method::Range,
            _ if self.sees("LIST (") && self.takes("LIST") => Method::List,
            _ => Method::Automatic,
        };
        let terms = self.loose_list(Self::term)?;
        if method == Method::List && !self.sees("(") {
            return Ok(Division { terms, method: Method::Automatic, declarations: Vec::new() });
        }
        let has_any = method != Method::Automatic && !self.takes("( )") && self.sees("(");
        let declarations =
            has_any.then(|| self.bracketed(|reader| reader.list(Self::declaration))).transpose()?;
        Ok(Division { terms, method, declarations: declarations.unwrap_or_default() })
    }

    fn term(&mut self) -> Result<Term> {
        let name = self.name()?;
        if name.starts_with("_partition") {
            return Err(unsupported("a partition by the time of ingestion")
                .with_hint("add a column with DEFAULT now()"));
        } else if !self.takes("(") {
            return Ok(Term { column: name, format: None, steps: Vec::new(), zone: None });
        }
        let unit =
            |reader: &mut Self| Span::parse(&format!("1 {}", reader.value()?)).map(Step::Time);
        let starts_with_unit = matches!(
            self.0.peek_token_ref().token,
            Token::SingleQuotedString(_)
        ) || matches!(&self.0.peek_token_ref().token, Token::Word(word) if word.quote_style == Some('"') && Span::parse(&format!("1 {}", word.value)).is_ok());
        let first = (name == "date_trunc" && starts_with_unit)
            .then(|| unit(self).and_then(|unit| self.expect(",").map(|()| unit)));
        let (first, mut term) = (first.transpose()?, self.term()?);
        match name.as_str() {
            _ if first.is_some() => term.steps.extend(first),
            "date" => term.steps.push(Step::Time(Span::DAY)),
            "date_trunc" | "timestamp_trunc" | "datetime_trunc" => {
                term.steps.push(self.expect(",").and_then(|()| unit(self))?)
            }
            "time_slice" => {
                term.steps.push(Step::Time(self.expect(",").and_then(|()| self.interval())?));
                self.takes(", FLOOR");
            }
            "str2date" if term.steps.is_empty() => {
                term.format = Some(self.expect(",").and_then(|()| self.value())?)
            }
            "range_bucket" if term.steps.is_empty() => {
                self.expect(", GENERATE_ARRAY")?;
                term.steps.push(match self.bracketed(|reader| reader.list(Self::integer))?[..] {
                    [start, end, width] if start < end && width > 0 => {
                        Step::Bucket { start, end, width }
                    }
                    [start, end] if start < end => Step::Bucket { start, end, width: 1 },
                    _ => {
                        return Err(Code::BadStatement.error(
                            "GENERATE_ARRAY takes a start, a later end and a step above zero",
                        ));
                    }
                });
            }
            _ => {
                return Err(unsupported(format!("PARTITION BY {name}(...)"))
                    .with_hint("use a column, date_trunc, time_slice, str2date, DATE, TIMESTAMP_TRUNC or RANGE_BUCKET"));
            }
        }
        if term.steps.len() > 1 && term.steps.iter().any(|step| matches!(step, Step::Bucket { .. }))
        {
            return Err(unsupported("a function of RANGE_BUCKET"));
        }
        if (name == "date" || name.ends_with("_trunc")) && self.takes(",") {
            term.zone = Some(Zone::of_java_name(&self.value()?)?);
            crate::refuse(&[(
                !term.is_by_days(),
                "a zone for partitions that are shorter than a day",
            )])?;
        }
        self.expect(")").map(|()| term)
    }

    /// `INTERVAL 2 DAY`, `INTERVAL '2 days'` or `INTERVAL '4:0:0' HOUR TO SECOND`. It is None for zero.
    pub fn length(&mut self) -> Result<Option<Span>> {
        let count = self.0.peek_nth_token_ref(1).to_string();
        let words = Vec::from_iter(count.trim_matches('\'').split_whitespace());
        if !matches!(words[..], ["0"] | ["0", _]) {
            return self.interval().map(Some);
        }
        // The word `INTERVAL`, the count, and the unit if that stands apart.
        (words.len()..4).try_for_each(|_| self.value().map(drop)).map(|()| None)
    }

    /// An interval that is above zero.
    pub fn interval(&mut self) -> Result<Span> {
        self.expect("INTERVAL")?;
        let count = self.value()?;
        if count.contains(char::is_alphabetic) {
            return Span::parse(&count);
        }
        let unit = self.value()?.to_uppercase();
        if !self.takes("TO") {
            return Span::parse(&format!("{count} {unit}"));
        }
        let (last, units) =
            (self.value()?.to_uppercase(), ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"]);
        let seconds = || {
            let place = |unit: &str| units.iter().position(|other| *other == unit);
            let (parts, each) = (
                Vec::from_iter(count.split([' ', '-', ':'])),
                [0.0, 0.0, 86400.0, 3600.0, 60.0, 1.0],
            );
            let each =
                each.get(place(&unit)?..=place(&last)?).filter(|each| each.len() == parts.len())?;
            let part = |(part, each): (&str, &f64)| {
                part.parse::<f64>()
                    .ok()
                    .filter(|part| *part == 0.0 || *each > 0.0)
                    .map(|part| part * each)
            };
            parts.into_iter().zip(each).map(part).sum::<Option<f64>>()
        };
        let seconds = seconds().ok_or_else(|| {
            Code::BadOption
                .error(format!("'{count}' is not a time in {unit} TO {last} with no months"))
        })?;
        Span::parse(&format!("{seconds} SECOND"))
    }

    fn bound(&mut self) -> Result<Vec<Option<String>>> {
        let value =
            |reader: &mut Self| (!reader.takes("MAXVALUE")).then(|| reader.value()).transpose();
        if self.takes("MAXVALUE") {
            Ok(vec![None])
        } else {
            self.bracketed(|reader| reader.list(value))
        }
    }

    /// `START (...) END (...)`.
    pub fn ends(&mut self) -> Result<(String, String)> {
        let mut end = |word| self.expect(word).and_then(|()| self.bracketed(Self::value));
        Ok((end("START")?, end("END")?))
    }

    fn declaration(&mut self) -> Result<Declaration> {
        if !self.sees("START") {
            return self.expect("PARTITION").and_then(|()| self.named_declaration());
        }
        let (start, end) = self.ends()?;
        self.expect("EVERY")?;
        let stride = self.bracketed(|reader| match reader.sees("INTERVAL") {
            true => reader.interval().map(Stride::Time),
            false => Some(reader.integer()?)
                .filter(|width| *width > 0)
                .map(Stride::Number)
                .ok_or_else(|| Code::BadStatement.error("EVERY takes a number above zero")),
        })?;
        Ok(Declaration::Series { start, end, stride })
    }

    fn named_declaration(&mut self) -> Result<Declaration> {
        let name = self.name()?;
        self.expect("VALUES")?;
        if self.takes("LESS THAN") {
            return Ok(Declaration::Range { name, lower: None, upper: self.bound()? });
        } else if self.takes("IN") {
            let value =
                |reader: &mut Self| (!reader.takes("NULL")).then(|| reader.value()).transpose();
            let row = |reader: &mut Self| match reader.sees("(") {
                true => reader.bracketed(|reader| reader.list(value)),
                false => value(reader).map(|value| vec![value]),
            };
            return Ok(Declaration::List {
                name,
                values: self.bracketed(|reader| reader.list(row))?,
            });
        }
        self.expect("[").map_err(|_| self.expected("LESS THAN, IN or ["))?;
        let (lower, upper) = (self.bound()?, self.expect(",").and_then(|()| self.bound())?);
        self.expect(")").map(|()| Declaration::Range { name, lower: Some(lower), upper })
    }

    pub fn partition_names(&mut self) -> Result<Vec<String>> {
        self.loose_list(Self::value)
    }

    /// What follows `ALTER TABLE table`, if it is about partitions.
    pub fn partition_change(&mut self, table: &Path) -> Result<Option<PartitionChange>> {
        let declares =
            self.0.peek_nth_token_ref(3).token.to_string().eq_ignore_ascii_case("VALUES");
        if self.takes("ADD PARTITIONS")
            || (declares || self.sees("ADD PARTITION IF")) && self.takes("ADD PARTITION")
        {
            let if_not_exists = self.takes("IF NOT EXISTS");
            let declarations = if self.sees("START (") || self.sees("(") {
                self.loose_list(Self::declaration)?
            } else {
                vec![self.named_declaration()?]
            };
            return Ok(Some(PartitionChange::Add { declarations, if_not_exists }));
        } else if self.takes("TRUNCATE PARTITION") {
            return self.partition_names().map(PartitionChange::Truncate).map(Some);
        } else if !self.takes("DROP PARTITION") && !self.takes("DROP PARTITIONS") {
            return Ok(None);
        }
        let if_exists = self.takes("IF EXISTS");
        let which = match () {
            _ if self.sees("START (") => Partitions::Series(self.declaration()?),
            _ if self.takes("WHERE") => {
                let (test, from) = (
                    self.0.parse_expr().map_err(from_parser)?,
                    template::alone(template::table(table.to_ast())),
                );
                Partitions::Within(Select::new(template::select(
                    vec![template::star()],
                    vec![from],
                    Some(test),
                )))
            }
            _ => Partitions::Named(self.partition_names()?),
        };
        // Nothing is kept to be recovered, with it or without.
        self.takes("FORCE");
        Ok(Some(PartitionChange::Drop { which, if_exists }))
    }
}

/// Gives a view's plain partition columns the grain to which its query truncates them.
pub(super) fn infer_grains(division: &mut Division, renamed: &[String], query: &Select) {
    let SetExpr::Select(select) = &*query.0.body else { return };
    let grain = |column: &str| {
        let is_it = |(at, item): &(usize, &SelectItem)| match (renamed.get(*at), item) {
            (Some(name), _) => name == column,
            (None, SelectItem::ExprWithAlias { alias, .. }) => folded(alias) == column,
            _ => false,
        };
        let (
            _,
            SelectItem::ExprWithAlias { expr: call @ Expr::Function(_), .. }
            | SelectItem::UnnamedExpr(call @ Expr::Function(_)),
        ) = select.projection.iter().enumerate().find(is_it)?
        else {
            return None;
        };
        let call = call.to_string().to_lowercase();
        Span::parse(&format!("1 {}", call.strip_prefix("date_trunc('")?.split('\'').next()?)).ok()
    };
    for term in
        division.terms.iter_mut().filter(|term| term.steps.is_empty() && term.format.is_none())
    {
        term.steps.extend(grain(&term.column).map(Step::Time));
    }
}
