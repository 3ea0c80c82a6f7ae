//! One error type, whose message names the object and the fault and whose hint gives the remedy.

use std::fmt;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::FailingRow;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of failure, each with PostgreSQL's SQLSTATE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Code {
    Unsupported,
    Cardinality,
    BadData,
    Overflow,
    NullValue,
    DivisionByZero,
    BadOption,
    BadText,
    MissingRow,
    NotNull,
    DuplicateKey,
    InTransaction,
    FailedTransaction,
    HasDependants,
    UndefinedSchema,
    Conflict,
    BadStatement,
    Syntax,
    UndefinedColumn,
    TypeMismatch,
    WrongKind,
    UndefinedFunction,
    UndefinedRelation,
    AlreadyExists,
    Limit,
    WrongState,
    Io,
    Internal,
    Protocol,
    ReadOnly,
    UndefinedStatement,
    BadPassword,
    UndefinedCursor,
    Forbidden,
    OutOfMemory,
    TooManyClients,
    Cancelled,
    Stopping,
    /// Another system did not answer, and may yet.
    Unreachable,
    Damaged,
    TooLong,
    DependsOnCaller,
    NoPartition,
    UndefinedObject,
    AmbiguousColumn,
    DuplicateColumn,
    DuplicateAlias,
    Grouping,
    CannotCast,
    BadColumnReference,
    UndefinedParameter,
    BadRecursion,
    Windowing,
    BadTimeText,
    TimeOverflow,
    BadZoneOffset,
    IntervalOverflow,
    BadSubstring,
    BadFrameSize,
    BadNtile,
    BadNthValue,
    BadRegex,
    BadLogarithm,
    BadPower,
    BadBucket,
    BadLimit,
    BadOffset,
    BadEncoding,
    BadEscape,
    BadSubscript,
    DuplicateSchema,
    DuplicateObject,
    BadTable,
    BadDefinition,
    BadGrant,
    BadEscapeUse,
    /// A statement was worked out against a snapshot that no longer holds, and can start over.
    Stale,
    IdleTimeout,
    DiskFull,
    Terminated,
    BadCopy,
    Untranslatable,
    CheckFailed,
    /// A path finds what one of its steps cannot take.
    BadJsonItem,
    GeneratedAlways,
    SequenceExhausted,
    DuplicateFunction,
    AmbiguousFunction,
    /// The changes after an epoch are not all kept.
    TooOld,
}

impl Code {
    /// The code for a failure of a disk. A full one has its own, since making room mends it.
    pub fn of_disk(cause: &std::io::Error) -> Self {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::DiskFull,
            _ => Self::Io,
        }
    }

    fn sqlstate(self) -> &'static str {
        match self {
            Code::Unsupported => "0A000",
            Code::Cardinality => "21000",
            Code::BadData => "22000",
            Code::Overflow => "22003",
            Code::NullValue => "22004",
            Code::DivisionByZero => "22012",
            Code::BadOption => "22023",
            Code::BadText => "22P02",
            Code::MissingRow => "23000",
            Code::NotNull => "23502",
            Code::DuplicateKey => "23505",
            Code::InTransaction => "25001",
            Code::FailedTransaction => "25P02",
            Code::HasDependants => "2BP01",
            Code::UndefinedSchema => "3F000",
            Code::Conflict | Code::Stale => "40001",
            Code::BadStatement => "42000",
            Code::Syntax => "42601",
            Code::UndefinedColumn => "42703",
            Code::TypeMismatch => "42804",
            Code::WrongKind => "42809",
            Code::UndefinedFunction => "42883",
            Code::UndefinedRelation => "42P01",
            Code::AlreadyExists => "42P07",
            Code::Limit => "54000",
            Code::WrongState => "55000",
            Code::Io => "58030",
            Code::Internal => "XX000",
            Code::Protocol => "08P01",
            Code::ReadOnly => "25006",
            Code::UndefinedStatement => "26000",
            Code::BadPassword => "28P01",
            Code::UndefinedCursor => "34000",
            Code::Forbidden => "42501",
            Code::OutOfMemory => "53200",
            Code::TooManyClients => "53300",
            Code::Cancelled => "57014",
            Code::Stopping => "57P01",
            Code::Unreachable => "08006",
            Code::DependsOnCaller => "42K0E",
            Code::TooLong => "22001",
            Code::NoPartition | Code::CheckFailed => "23514",
            Code::BadJsonItem => "22038",
            Code::GeneratedAlways => "428C9",
            Code::SequenceExhausted => "2200H",
            Code::DuplicateFunction => "42723",
            Code::AmbiguousFunction => "42725",
            Code::TooOld => "72000",
            Code::UndefinedObject => "42704",
            Code::Damaged => "XX001",
            Code::AmbiguousColumn => "42702",
            Code::DuplicateColumn => "42701",
            Code::DuplicateAlias => "42712",
            Code::Grouping => "42803",
            Code::CannotCast => "42846",
            Code::BadColumnReference => "42P10",
            Code::UndefinedParameter => "42P02",
            Code::BadRecursion => "42P19",
            Code::Windowing => "42P20",
            Code::BadTimeText => "22007",
            Code::TimeOverflow => "22008",
            Code::BadZoneOffset => "22009",
            Code::IntervalOverflow => "22015",
            Code::BadSubstring => "22011",
            Code::BadFrameSize => "22013",
            Code::BadNtile => "22014",
            Code::BadNthValue => "22016",
            Code::BadRegex => "2201B",
            Code::BadLogarithm => "2201E",
            Code::BadPower => "2201F",
            Code::BadBucket => "2201G",
            Code::BadLimit => "2201W",
            Code::BadOffset => "2201X",
            Code::BadEncoding => "22021",
            Code::BadEscape => "22025",
            Code::BadEscapeUse => "2200C",
            Code::BadSubscript => "2202E",
            Code::DuplicateSchema => "42P06",
            Code::DuplicateObject => "42710",
            Code::BadTable => "42P16",
            Code::BadDefinition => "42P17",
            Code::BadGrant => "0LP01",
            Code::IdleTimeout => "25P03",
            Code::DiskFull => "53100",
            Code::BadCopy => "22P04",
            Code::Untranslatable => "22P05",
            Code::Terminated => "57P01",
        }
    }

    /// An error of this kind.
    pub fn error(self, message: impl Into<String>) -> Error {
        let message = message.into();
        Error { code: self, message, hint: None, position: None, word: None, row: None }
    }
}

/// Why a statement, a record or a row failed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Error {
    code: Code,
    message: String,
    hint: Option<String>,
    position: Option<(u32, u32)>,
    /// The word of the statement that it is about, which is near its position.
    #[serde(skip)]
    word: Option<Box<str>>,
    #[serde(default)]
    row: Option<Box<FailingRow>>,
}

impl Error {
    /// PostgreSQL's five-character code for this kind of failure.
    pub fn sqlstate(&self) -> &'static str {
        self.code.sqlstate()
    }

    #[doc(hidden)]
    pub fn is(&self, code: Code) -> bool {
        self.code == code
    }

    /// The place, the object and the fault.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The remedy, if one is known.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// The line and column in the SQL text, counted from 1.
    pub fn position(&self) -> Option<(u32, u32)> {
        self.position
    }

    /// A row that makes a view fail. It is not in the message, as not every reader may see it.
    pub fn row(&self) -> Option<&FailingRow> {
        self.row.as_deref().filter(|row| !row.values.is_empty())
    }

    /// Says which row it belongs to. The only group of a total is a row with no values.
    #[doc(hidden)]
    pub fn with_row(self, row: FailingRow) -> Self {
        Self { row: Some(Box::new(row)), ..self }
    }

    /// The same error, naming no row.
    pub fn without_row(self) -> Self {
        Self { row: None, ..self }
    }

    /// What stays the same about it, however it is worded.
    pub(crate) fn identity(&self) -> (Code, Option<&FailingRow>) {
        (self.code, self.row.as_deref())
    }

    /// Sets the position, unless it is known already or this one is not.
    #[doc(hidden)]
    pub fn near(mut self, line: u64, column: u64) -> Self {
        self.position = self.position.or((line > 0).then_some((line as u32, column as u32)));
        self
    }

    /// Says which word it is about, for an error that knows only where the part with that word starts.
    #[doc(hidden)]
    pub fn naming(mut self, word: &str) -> Self {
        self.word = self.word.or(Some(word.into()));
        self
    }

    #[doc(hidden)]
    pub fn word(&self) -> Option<&str> {
        self.word.as_deref()
    }

    /// Forgets a position that is not one in the statement.
    #[doc(hidden)]
    pub fn unplaced(self) -> Self {
        Self { position: None, word: None, ..self }
    }

    /// The error for a retraction that found no row.
    #[doc(hidden)]
    pub fn missing_row() -> Self {
        Code::MissingRow.error("retraction of a row that is not there")
    }

    #[doc(hidden)]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    #[doc(hidden)]
    pub fn without_hint(self) -> Self {
        Self { hint: None, ..self }
    }

    /// Hints at the name that `wrong` is probably a slip for.
    #[doc(hidden)]
    pub fn suggesting<S: AsRef<str>>(
        self,
        wrong: &str,
        names: impl IntoIterator<Item = S>,
    ) -> Self {
        match nearest(wrong, names) {
            Some(name) => self.with_hint(format!("did you mean \"{}\"?", name.as_ref())),
            None => self,
        }
    }

    /// Puts a place, such as a file or a view, before the message.
    #[doc(hidden)]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Puts more words after the message.
    #[doc(hidden)]
    pub fn followed_by(mut self, words: impl fmt::Display) -> Self {
        self.message = format!("{}{words}", self.message);
        self
    }

    /// Rewrites the message and the hint.
    #[doc(hidden)]
    pub fn reworded(self, reword: impl Fn(String) -> String) -> Self {
        Self { message: reword(self.message), hint: self.hint.map(reword), ..self }
    }

    /// Runs `work`, and reports a panic in it, or in a library under it, as an error.
    #[doc(hidden)]
    pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            if let Some(error) = panic.downcast_ref::<Self>() {
                return Err(error.clone());
            }
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown cause");
            Err(Code::Internal.error(format!("internal error: {cause}")))
        })
    }

    /// Unwinds to the nearest [`Self::catch`], which gives it back. No panic is reported.
    pub fn throw(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        // A reader of ours passes its own error through the libraries above it.
        error.downcast().unwrap_or_else(|error| Code::Io.error(error.to_string()))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Error::from(&error)
    }
}

impl From<&ArrowError> for Error {
    fn from(error: &ArrowError) -> Self {
        match error {
            ArrowError::DivideByZero => Code::DivisionByZero.error("division by zero"),
            ArrowError::ArithmeticOverflow(what) => {
                let what = what.trim_start_matches("Overflow happened on: ");
                Code::Overflow.error(format!("overflow in {what}"))
            }
            ArrowError::CastError(why) | ArrowError::ParseError(why) => Code::BadText.error(why),
            ArrowError::NotYetImplemented(what) => Code::Unsupported.error(what),
            ArrowError::IoError(why, _) => Code::Io.error(why),
            ArrowError::OffsetOverflowError(_) => {
                Code::Limit.error("one batch of a column's values would take over 2 GiB")
            }
            ArrowError::ComputeError(why) | ArrowError::InvalidArgumentError(why) => {
                Code::BadData.error(why)
            }
            other => Code::BadData.error(other.to_string()),
        }
    }
}

/// The one of `names` that is within a few keystrokes of `wrong`.
pub fn nearest<S: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = S>) -> Option<S> {
    const MAX_NAME_BYTES: usize = 256;
    if wrong.len() > MAX_NAME_BYTES {
        return None;
    }
    let wrong = wrong.to_lowercase();
    names
        .into_iter()
        .filter(|name| name.as_ref().len() <= MAX_NAME_BYTES)
        .map(|name| (strsim::osa_distance(&wrong, &name.as_ref().to_lowercase()), name))
        .filter(|(distance, _)| *distance <= wrong.len().div_ceil(3))
        .min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref())))
        .map(|(_, name)| name)
}
