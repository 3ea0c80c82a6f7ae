//! Users, roles, `GRANT`, `REVOKE` and policies.

use viewmill_change::{Code, Result};

use super::from_parser;
use super::statements::Reader;
use crate::{
    AccessListing, AccessStatement, CreatePolicy, Expression, Mask, NamedMask, Password, Privilege,
    Rule, Statement, unsupported,
};
use sqlparser::tokenizer::Token;

const MASKS: [(&str, NamedMask); 7] = [
    ("SHA256", NamedMask::Sha256),
    ("EMAIL", NamedMask::Email),
    ("LAST_FOUR", NamedMask::LastFour),
    ("FIRST_FOUR", NamedMask::FirstFour),
    ("YEAR", NamedMask::Year),
    ("DEFAULT", NamedMask::Default),
    ("NULL", NamedMask::Null),
];

impl Reader<'_> {
    pub fn access(&mut self) -> Result<Option<Statement>> {
        if let Some(listing) = self.access_listing()? {
            return Ok(Some(Statement::ShowAccess(listing)));
        }
        let policies = [
            "CREATE ROW ACCESS",
            "CREATE MASKING",
            "CREATE OR REPLACE ROW ACCESS",
            "CREATE OR REPLACE MASKING",
        ];
        Ok(Some(Statement::Access(match () {
            _ if self.takes("CREATE USER") => {
                self.secretly("CREATE USER name PASSWORD '...'", |reader| {
                    let (if_not_exists, name) = (reader.takes("IF NOT EXISTS"), reader.name()?);
                    Ok(AccessStatement::Create {
                        name,
                        password: Some(reader.password()?),
                        if_not_exists,
                    })
                })?
            }
            _ if self.takes("CREATE ROLE") => {
                self.secretly("CREATE ROLE name, or CREATE USER name PASSWORD '...'", |reader| {
                    Ok(AccessStatement::Create {
                        if_not_exists: reader.takes("IF NOT EXISTS"),
                        name: reader.name()?,
                        password: None,
                    })
                })?
            }
            _ if self.takes("ALTER USER") || self.takes("ALTER ROLE") => self.secretly(
                "ALTER USER name PASSWORD '...', or ALTER USER name RENAME TO other",
                |reader| {
                    let name = reader.name()?;
                    match reader.takes("RENAME TO") {
                        true => Ok(AccessStatement::Rename { name, new: reader.name()? }),
                        false => Ok(AccessStatement::SetPassword {
                            user: name,
                            password: reader.password()?,
                        }),
                    }
                },
            )?,
            _ if self.takes("DROP USER") || self.takes("DROP ROLE") => AccessStatement::Drop {
                if_exists: self.takes("IF EXISTS"),
                names: self.list(Self::name)?,
            },
            _ if self.takes("GRANT") => self.grant(true)?,
            _ if self.takes("REVOKE") => self.grant(false)?,
            _ if policies.iter().any(|start| self.sees(start)) => {
                AccessStatement::CreatePolicy(self.policy()?)
            }
            _ if self.takes("DROP ALL ROW ACCESS POLICIES ON") => AccessStatement::DropPolicy {
                name: None,
                table: self.path()?,
                is_mask: false,
                if_exists: true,
            },
            _ if self.sees("DROP ROW ACCESS POLICY") || self.sees("DROP MASKING POLICY") => {
                let is_mask =
                    !self.takes("DROP ROW ACCESS POLICY") && self.takes("DROP MASKING POLICY");
                let (if_exists, name) = (self.takes("IF EXISTS"), Some(self.name()?));
                AccessStatement::DropPolicy {
                    name,
                    table: self.expect("ON").and_then(|()| self.path())?,
                    is_mask,
                    if_exists,
                }
            }
            _ => return Ok(None),
        })))
    }

    fn access_listing(&mut self) -> Result<Option<AccessListing>> {
        Ok(Some(match () {
            _ if self.takes("SHOW USERS") => AccessListing::Users,
            _ if self.takes("SHOW ROLES") => AccessListing::Roles,
            _ if self.takes("SHOW POLICIES") => AccessListing::Policies,
            _ if self.takes("SHOW GRANTS") => {
                let object =
                    self.takes("ON").then(|| (self.kind(""), self.path()).1).transpose()?;
                let grantee =
                    (self.takes("FOR") || self.takes("TO")).then(|| self.name()).transpose()?;
                AccessListing::Grants { grantee, object }
            }
            _ => return Ok(None),
        }))
    }

    /// Reads the rest of a statement that may hold a password, of which an error shows nothing.
    fn secretly(
        &mut self,
        form: &str,
        read: impl FnOnce(&mut Self) -> Result<AccessStatement>,
    ) -> Result<AccessStatement> {
        let statement = read(self).and_then(|statement| self.end().map(|()| statement));
        statement.map_err(|_| Code::Syntax.error(format!("syntax error: expected {form}")))
    }

    fn password(&mut self) -> Result<Password> {
        self.takes("WITH");
        self.expect("PASSWORD")?;
        if self.takes("env (") {
            let variable = self.value()?;
            return self.expect(")").map(|()| Password::Variable(variable));
        }
        match self.0.peek_token_ref().token {
            Token::Word(_) | Token::Number(..) => Err(self.expected("a string")),
            _ => self.value().map(Password::Written),
        }
    }

    /// A user or a role, which may be written as BigQuery's `"user:ana"` or `"group:eu"`.
    fn principal(&mut self) -> Result<String> {
        let name = if matches!(self.0.peek_token_ref().token, Token::Word(_)) {
            self.name()?
        } else {
            self.value()?
        };
        Ok(match name.split_once(':') {
            Some(("user" | "group", name)) => name.into(),
            _ if name == "allAuthenticatedUsers" => "public".into(),
            _ => name,
        })
    }

    fn grant(&mut self, is_given: bool) -> Result<AccessStatement> {
        let grantees = |reader: &mut Self| {
            reader.expect(if is_given { "TO" } else { "FROM" })?;
            let grantees = reader.list(Self::principal)?;
            reader
                .end()
                .map_err(|_| reader.refusal(if is_given { "GRANT ..." } else { "REVOKE ..." }))
                .map(|()| grantees)
        };
        let names_object = (0..)
            .map(|at| &self.0.peek_nth_token_ref(at).token)
            .take_while(|token| **token != Token::EOF)
            .any(|token| token.to_string().eq_ignore_ascii_case("ON"));
        if !names_object {
            return Ok(AccessStatement::Roles {
                roles: self.list(Self::name)?,
                members: grantees(self)?,
                is_given,
            });
        }
        let grants = self.list(|reader| {
            if reader.takes("ALL PRIVILEGES") || reader.takes("ALL") {
                return Ok(Privilege::ALL.map(|privilege| (privilege, None)).to_vec());
            }
            let mut known = Privilege::ALL.into_iter().chain([Privilege::Create, Privilege::Usage]);
            let privilege = known.find(|privilege| reader.takes(&privilege.to_string()));
            match privilege.ok_or_else(|| {
                reader
                    .refusal("the privilege")
                    .with_hint("there are SELECT, INSERT, UPDATE and DELETE, and of a schema also CREATE and USAGE")
            })? {
                Privilege::Select if reader.sees("(") => Ok(reader
                    .names()?
                    .into_iter()
                    .map(|column| (Privilege::Select, Some(column)))
                    .collect()),
                privilege if reader.sees("(") => {
                    Err(unsupported(format!("{privilege} on some columns")))
                }
                privilege => Ok(vec![(privilege, None)]),
            }
        })?;
        self.expect("ON")?;
        let is_name = ["TO", "FROM", ".", ","]
            .contains(&self.0.peek_nth_token_ref(1).token.to_string().to_uppercase().as_str());
        let are_schemas = self.takes("ALL TABLES IN SCHEMA")
            || !is_name && self.kind("") == Some(crate::Kind::Schema);
        Ok(AccessStatement::Privileges {
            grants: grants.concat(),
            objects: self.list(Self::path)?,
            are_schemas,
            grantees: grantees(self)?,
            is_given,
        })
    }

    fn policy(&mut self) -> Result<CreatePolicy> {
        let or_replace = self.takes("CREATE") && self.takes("OR REPLACE");
        let is_mask = !self.takes("ROW ACCESS") && self.takes("MASKING");
        self.expect("POLICY")?;
        let (if_not_exists, name) = (self.takes("IF NOT EXISTS"), self.name()?);
        if or_replace && if_not_exists {
            return Err(Code::Syntax.error("OR REPLACE and IF NOT EXISTS cannot be combined"));
        } else if !name.starts_with(char::is_alphabetic) || name.chars().count() > 256 {
            return Err(Code::Syntax.error(
                "a policy's name must start with a letter, and have at most 256 characters",
            ));
        }
        let table = self.expect("ON").and_then(|()| self.path())?;
        let expression = |reader: &mut Self| {
            reader.bracketed(|reader| {
                Ok(Expression(Box::new(reader.0.parse_expr().map_err(from_parser)?)))
            })
        };
        let principals = |reader: &mut Self, start| match reader.takes(start) {
            true => reader.bracketed(|reader| reader.list(Self::principal)),
            false => Ok(Vec::new()),
        };
        let (rule, principals) = if is_mask {
            let columns = self.names()?;
            self.expect("USING")?;
            let mask = match MASKS.into_iter().find(|(word, _)| self.takes(word)) {
                Some((_, mask)) => Mask::Named(mask),
                None if self.sees("(") => Mask::Custom(expression(self)?),
                None => {
                    return Err(self.expected(&format!(
                        "{} or (expression)",
                        MASKS.map(|(word, _)| word).join(", ")
                    )));
                }
            };
            (Rule::Mask(columns, mask), principals(self, "EXCEPT")?)
        } else {
            let principals = principals(self, "GRANT TO")?;
            (Rule::Rows(self.expect("FILTER USING").and_then(|()| expression(self))?), principals)
        };
        Ok(CreatePolicy { name, table, or_replace, if_not_exists, principals, rule })
    }
}
