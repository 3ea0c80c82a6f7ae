//! The statements on users, grants and policies.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ast::{Expr, Value};
use crate::template;
use crate::{Expression, Path, Select};

/// The column that numbers the rows which a policy is given.
pub const ROW_NUMBER: &str = "\u{1}row";

#[derive(Clone, Debug)]
pub enum AccessStatement {
    /// A user has a password, and a role has none.
    Create {
        name: String,
        password: Option<Password>,
        if_not_exists: bool,
    },
    SetPassword {
        user: String,
        password: Password,
    },
    Rename {
        name: String,
        new: String,
    },
    Drop {
        names: Vec<String>,
        if_exists: bool,
    },
    /// With no `is_given`, this and the next are a `REVOKE`.
    Roles {
        roles: Vec<String>,
        members: Vec<String>,
        is_given: bool,
    },
    Privileges {
        grants: Vec<(Privilege, Option<String>)>,
        objects: Vec<Path>,
        are_schemas: bool,
        grantees: Vec<String>,
        is_given: bool,
    },
    /// `ALTER ... OWNER TO`.
    Owner {
        path: Path,
        user: String,
    },
    CreatePolicy(CreatePolicy),
    /// With no name, all the table's row access policies.
    DropPolicy {
        name: Option<String>,
        table: Path,
        is_mask: bool,
        if_exists: bool,
    },
}

#[derive(Clone, Debug)]
pub enum AccessListing {
    Grants { grantee: Option<String>, object: Option<Path> },
    Users,
    Roles,
    Policies,
}

#[derive(Clone)]
pub enum Password {
    Written(String),
    /// The name of the environment variable that holds it.
    Variable(String),
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// This is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    /// This and the next are only of schemas.
    Create,
    Usage,
}

impl Privilege {
    /// Those of relations.
    pub const ALL: [Self; 4] = [Self::Select, Self::Insert, Self::Update, Self::Delete];
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Debug)]
pub struct CreatePolicy {
    pub name: String,
    pub table: Path,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// Those that a row access policy is granted to, or that a mask excepts.
    pub principals: Vec<String>,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub enum Rule {
    Rows(Expression),
    Mask(Vec<String>, Mask),
}

#[derive(Clone, Debug)]
pub enum Mask {
    Custom(Expression),
    Named(NamedMask),
}

/// Where several bind a user, the earliest wins, after a custom one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NamedMask {
    Sha256,
    Email,
    LastFour,
    FirstFour,
    Year,
    Default,
    Null,
}

impl CreatePolicy {
    /// What it computes, if anything, over rows called `excluded` that stand for its table's: the
    /// numbers of those that pass, or each one's masked value.
    pub fn query(&self) -> Option<Select> {
        let table = template::excluded(template::quoted(self.table.0.last()?));
        let (value, test) = match &self.rule {
            Rule::Rows(test) => {
                (Expr::Identifier(template::quoted(ROW_NUMBER)), Some(*test.0.clone()))
            }
            Rule::Mask(_, Mask::Custom(value)) => (*value.0.clone(), None),
            Rule::Mask(..) => return None,
        };
        Some(Select::new(template::select(
            vec![template::item(value, "value")],
            vec![template::alone(table)],
            test,
        )))
    }

    /// Whether its filter is just `TRUE`.
    pub fn shows_all(&self) -> bool {
        fn is_true(test: &Expr) -> bool {
            matches!(test, Expr::Value(value) if value.value == Value::Boolean(true))
                || matches!(test, Expr::Nested(inner) if is_true(inner))
        }
        matches!(&self.rule, Rule::Rows(test) if is_true(&test.0))
    }
}
