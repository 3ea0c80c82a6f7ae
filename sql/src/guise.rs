//! The types of PostgreSQL's catalog that Viewmill has no layouts for. A value of one is a BIGINT, a
//! TEXT or an array, which the binder remembers to show in another way.

use std::collections::HashMap;

use arrow::datatypes::Field;

/// Where a field's metadata has the name.
const KEY: &str = "postgres_type";

/// For an array other than a [`Self::Vector`], it is that of the elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guise {
    Oid,
    Char,
    Name,
    /// An array whose subscripts start at 0, and whose text has spaces between the elements.
    Vector,
    // Each of the others is a number that is shown as the name of what has it.
    Class,
    Type,
    Namespace,
    Role,
    Procedure,
}

const NAMES: [(Guise, &str); 9] = [
    (Guise::Oid, "oid"),
    (Guise::Char, "char"),
    (Guise::Name, "name"),
    (Guise::Vector, "int2vector"),
    (Guise::Class, "regclass"),
    (Guise::Type, "regtype"),
    (Guise::Namespace, "regnamespace"),
    (Guise::Role, "regrole"),
    (Guise::Procedure, "regproc"),
];

impl Guise {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, own)| *own == name).map(|(guise, _)| *guise)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn of(field: &Field) -> Option<Self> {
        Self::named(field.metadata().get(KEY)?)
    }

    pub fn marked(self, field: Field) -> Field {
        field.with_metadata(HashMap::from([(KEY.into(), self.name().into())]))
    }

    /// Whether a result has its text, and not its value.
    pub(crate) fn is_shown_as_text(self) -> bool {
        !matches!(self, Self::Oid | Self::Char | Self::Name)
    }
}
