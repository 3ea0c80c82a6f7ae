//! One entry of the catalog: a name, one signature, the kernel that computes it, and its line in
//! the manual. A name with several signatures has several entries.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::Volatility;
use viewmill_change::{Result, types};

use super::arguments::Arguments;

/// Computes a function for a batch. A row's result or error must depend on that row alone, since a
/// view computes it again in order to retract it.
pub type Kernel = fn(&Arguments) -> Result<ArrayRef>;

/// What a parameter takes, or what a function returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// A decimal of any size. As a result, it has the type of the first such argument.
    Decimal,
    Text,
    TextArray,
    Bytes,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    Jsonb,
    Uuid,
    /// A value of any type, as it is. As a result, it has the type of the first such argument.
    Any,
    /// All the `Element`s of one call, and the elements of its `Array`s, get one common type.
    Element,
    Array,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Kind::Bool => "boolean",
            Kind::Int2 => "smallint",
            Kind::Int4 => "integer",
            Kind::Int8 => "bigint",
            Kind::Float4 => "real",
            Kind::Float8 => "double",
            Kind::Decimal => "decimal",
            Kind::Text => "text",
            Kind::TextArray => "text[]",
            Kind::Bytes => "bytea",
            Kind::Date => "date",
            Kind::Time => "time",
            Kind::Timestamp => "timestamp",
            Kind::Timestamptz => "timestamptz",
            Kind::Interval => "interval",
            Kind::Jsonb => "jsonb",
            Kind::Uuid => "uuid",
            Kind::Any => "any",
            Kind::Element => "T",
            Kind::Array => "T[]",
        }
    }
}

/// What is known of an argument while a statement is bound.
#[derive(Clone, Debug)]
pub struct Given {
    /// `DataType::Null` stands for a quoted literal, a NULL or a parameter, which have no type yet.
    pub data_type: DataType,
    /// The value, if it is a literal. That of a quoted literal with no type yet is its text.
    pub constant: Option<ScalarValue>,
}

impl Given {
    /// A value of `data_type` that is not a literal.
    pub fn of(data_type: &DataType) -> Self {
        Self { data_type: data_type.clone(), constant: None }
    }

    /// The value of a constant text.
    pub fn text(&self) -> Option<&str> {
        self.constant.as_ref()?.try_as_str()?
    }

    /// The value of a constant integer.
    pub fn integer(&self) -> Option<i64> {
        match *self.constant.as_ref()? {
            ScalarValue::Int16(number) => number.map(i64::from),
            ScalarValue::Int32(number) => number.map(i64::from),
            ScalarValue::Int64(number) => number,
            _ => None,
        }
    }
}

/// The types that a call's arguments are converted to, and the type of its result.
#[derive(Clone, Debug)]
pub struct Typing {
    pub takes: Vec<DataType>,
    pub returns: DataType,
}

/// Types a call, or gives None if the function cannot take such arguments.
pub type TypingRule = fn(&[Given]) -> Option<Typing>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Signature {
    Listed {
        takes: &'static [Kind],
        returns: Kind,
        /// The last parameter may be given more than once.
        repeats: bool,
        /// Settles the result's type from the converted arguments, in the place of `returns`.
        refine: Option<fn(&[Given]) -> DataType>,
    },
    /// `takes` and `returns` are only for the manual.
    Ruled { takes: &'static str, returns: &'static str, rule: TypingRule },
}

/// How a function depends on the session's time zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Zoning {
    Never,
    /// Its kernel reads the zone.
    Reads,
    /// It writes its arguments as text, so those that are instants are given to it in the zone.
    Shows,
}

#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// A name that starts with `__` is what an operator or a clause is bound to, and cannot be called.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub(crate) signature: Signature,
    pub(crate) kernel: Kernel,
    /// Some value of its arguments makes it fail, so it may only run on the rows that reach it.
    pub can_fail: bool,
    /// Its result is NULL whenever an argument is.
    pub is_strict: bool,
    /// The kernel gives an array, and a call in SQL gives one row for each element of that.
    pub gives_rows: bool,
    /// What the columns of those rows are called, if not after the function. Several are a struct's fields.
    pub columns: &'static [&'static str],
    pub(crate) zoning: Zoning,
    pub volatility: Volatility,
    /// It can only be called by a statement that a session runs, and not by a stored definition.
    pub needs_session: bool,
    /// One sentence for the manual. Of the entries with one name, only the first needs it.
    pub doc: &'static str,
}

impl Function {
    /// A function that is strict and immutable, and can fail.
    pub const fn new(
        name: &'static str,
        takes: &'static [Kind],
        returns: Kind,
        kernel: Kernel,
    ) -> Self {
        Self::with(name, Signature::Listed { takes, returns, repeats: false, refine: None }, kernel)
    }

    /// Likewise, where a list of kinds cannot say what it takes. Such an entry is tried only if no
    /// listed entry of the same name fits.
    pub const fn ruled(
        name: &'static str,
        (takes, returns): (&'static str, &'static str),
        rule: TypingRule,
        kernel: Kernel,
    ) -> Self {
        Self::with(name, Signature::Ruled { takes, returns, rule }, kernel)
    }

    const fn with(name: &'static str, signature: Signature, kernel: Kernel) -> Self {
        Self {
            name,
            aliases: &[],
            signature,
            kernel,
            can_fail: true,
            is_strict: true,
            gives_rows: false,
            columns: &[],
            zoning: Zoning::Never,
            volatility: Volatility::Immutable,
            needs_session: false,
            doc: "",
        }
    }

    /// Its name and what it takes, as in `left(text, bigint)`. Stored plans name it by this.
    pub fn signature(&self) -> String {
        let takes = match self.signature {
            Signature::Ruled { takes, .. } => takes.to_string(),
            Signature::Listed { takes, repeats, .. } => {
                let kinds = Vec::from_iter(takes.iter().map(|kind| kind.name()));
                kinds.join(", ") + if repeats { ", ..." } else { "" }
            }
        };
        format!("{}({takes})", self.name)
    }

    /// What it gives, as the manual has it.
    pub fn result(&self) -> &'static str {
        match self.signature {
            Signature::Listed { returns, .. } => returns.name(),
            Signature::Ruled { returns, .. } => returns,
        }
    }

    /// Whether some values make a call fail whose first argument and result have these types.
    pub fn fails_on(&self, first: Option<&DataType>, returns: &DataType) -> bool {
        match (self.name, first) {
            ("__cast", Some(from)) => {
                !super::is_lossless(from, returns) && !is_total(from, returns)
            }
            _ => self.can_fail,
        }
    }

    /// Whether a call with these types can give another result in another time zone.
    pub fn depends_on_zone(&self, takes: &[DataType], returns: &DataType) -> bool {
        let has_instants = |of: &DataType| types::contains(of, types::is_instant);
        let is_generic =
            matches!(self.signature, Signature::Listed { takes, .. } if takes.contains(&Kind::Any));
        match self.zoning {
            Zoning::Never => false,
            Zoning::Reads => !is_generic || takes.iter().chain([returns]).any(has_instants),
            Zoning::Shows => takes.iter().any(has_instants),
        }
    }

    /// Whether a call does something besides giving a value, so that it matters which rows reach it.
    pub fn has_effect(&self) -> bool {
        self.needs_session && self.volatility == Volatility::Volatile
    }

    pub const fn doc(self, doc: &'static str) -> Self {
        Self { doc, ..self }
    }

    /// Gives other names to all the entries that have this one's name.
    pub const fn also(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn never_fails(self) -> Self {
        Self { can_fail: false, ..self }
    }

    /// Its result can be a value although an argument is NULL.
    pub const fn takes_nulls(self) -> Self {
        Self { is_strict: false, ..self }
    }

    pub const fn rows(self) -> Self {
        Self { gives_rows: true, ..self }
    }

    /// It gives rows with these `columns`.
    pub const fn rows_of(self, columns: &'static [&'static str]) -> Self {
        Self { columns, ..self.rows() }
    }

    pub(crate) const fn in_zone(self) -> Self {
        Self { zoning: Zoning::Reads, ..self }
    }

    pub(crate) const fn showing_times(self) -> Self {
        Self { zoning: Zoning::Shows, ..self }
    }

    /// It gives another value at each call.
    pub const fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    /// It gives the same value only within one statement.
    pub const fn stable(self) -> Self {
        Self { volatility: Volatility::Stable, ..self }
    }

    pub const fn of_session(self) -> Self {
        Self { needs_session: true, ..self }
    }

    /// Its last parameter may be given any number of times, from once on.
    pub const fn repeating(mut self) -> Self {
        if let Signature::Listed { repeats, .. } = &mut self.signature {
            *repeats = true;
        }
        self
    }

    /// Its result's type depends on its arguments' sizes or constant values.
    pub const fn returning(mut self, rule: fn(&[Given]) -> DataType) -> Self {
        if let Signature::Listed { refine, .. } = &mut self.signature {
            *refine = Some(rule);
        }
        self
    }
}

/// Whether every value of `from` has a value of `to`, although perhaps not the same one.
fn is_total(from: &DataType, to: &DataType) -> bool {
    let is_instant = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
    from.is_numeric() && matches!(to, DataType::Float64 | DataType::Utf8)
        || *from == types::UUID && *to == DataType::Utf8
        || is_instant(from) && (is_instant(to) || *to == DataType::Date32)
}
