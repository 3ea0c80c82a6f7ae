//! Splits one of PostgreSQL's date patterns into its fields and the characters between them.

/// What a keyword of a pattern stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Hour12,
    Hour24,
    Minute,
    Second,
    SecondOfDay,
    Millisecond,
    Microsecond,
    /// The first digits of a second's fraction.
    Fraction,
    /// `AM` or `PM`, as they are spelled.
    Meridiem(&'static [&'static str; 2]),
    /// `AD` or `BC`, as they are spelled.
    Era(&'static [&'static str; 2]),
    Century,
    Year,
    YearWithComma,
    Quarter,
    Month,
    MonthName,
    RomanMonth,
    Week,
    WeekOfMonth,
    Day,
    DayOfYear,
    Weekday,
    DayName,
    IsoYear,
    IsoWeek,
    IsoDayOfYear,
    IsoWeekday,
    Julian,
    ZoneName,
    ZoneHour,
    ZoneMinute,
    ZoneOffset,
    /// `FX`, after which a text's spaces must be as the pattern's.
    Exact,
}

use Part::*;

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const ROMAN_MONTHS: [&str; 12] =
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];
pub(super) const DAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// Each keyword, with its part and its width. One that starts another comes after it.
const KEYWORDS: &[(&str, Part, usize)] = &[
    ("HH24", Hour24, 2),
    ("HH12", Hour12, 2),
    ("HH", Hour12, 2),
    ("MI", Minute, 2),
    ("SSSSS", SecondOfDay, 5),
    ("SSSS", SecondOfDay, 4),
    ("SS", Second, 2),
    ("MS", Millisecond, 3),
    ("US", Microsecond, 6),
    ("FF1", Fraction, 1),
    ("FF2", Fraction, 2),
    ("FF3", Fraction, 3),
    ("FF4", Fraction, 4),
    ("FF5", Fraction, 5),
    ("FF6", Fraction, 6),
    ("AM", Meridiem(&["AM", "PM"]), 2),
    ("PM", Meridiem(&["AM", "PM"]), 2),
    ("A.M.", Meridiem(&["A.M.", "P.M."]), 4),
    ("P.M.", Meridiem(&["A.M.", "P.M."]), 4),
    ("AD", Era(&["AD", "BC"]), 2),
    ("BC", Era(&["AD", "BC"]), 2),
    ("A.D.", Era(&["A.D.", "B.C."]), 4),
    ("B.C.", Era(&["A.D.", "B.C."]), 4),
    ("CC", Century, 2),
    ("Y,YYY", YearWithComma, 3),
    ("YYYY", Year, 4),
    ("YYY", Year, 3),
    ("YY", Year, 2),
    ("Y", Year, 1),
    ("Q", Quarter, 1),
    ("MM", Month, 2),
    ("MONTH", MonthName, 9),
    ("MON", MonthName, 3),
    ("RM", RomanMonth, 4),
    ("WW", Week, 2),
    ("W", WeekOfMonth, 1),
    ("DAY", DayName, 9),
    ("DY", DayName, 3),
    ("DDD", DayOfYear, 3),
    ("DD", Day, 2),
    ("D", Weekday, 1),
    ("IYYY", IsoYear, 4),
    ("IYY", IsoYear, 3),
    ("IY", IsoYear, 2),
    ("IW", IsoWeek, 2),
    ("IDDD", IsoDayOfYear, 3),
    ("ID", IsoWeekday, 1),
    ("I", IsoYear, 1),
    ("J", Julian, 1),
    ("TZH", ZoneHour, 2),
    ("TZM", ZoneMinute, 2),
    ("TZ", ZoneName, 0),
    ("OF", ZoneOffset, 2),
    ("FX", Exact, 0),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalized,
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub keyword: &'static str,
    pub part: Part,
    /// The digits or letters that it usually has. A name is cut to this many.
    pub width: usize,
    pub case: Case,
    /// It is padded to its width, which `FM` turns off.
    pub is_padded: bool,
    /// The case of the `th` that follows the number, if one does.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy)]
pub(super) enum Token {
    Field(Field),
    /// A space or a punctuation mark outside quotes.
    Separator(char),
    Literal(char),
}

pub(super) fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

pub(super) fn is_separator(character: char) -> bool {
    is_space(character) || character.is_ascii_punctuation()
}

pub(super) fn of(pattern: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut rest = pattern;
    while !rest.is_empty() {
        let is_trimmed = take(&mut rest, "FM").is_some();
        // `TM` asks for the locale's names, which are the English ones without padding.
        let is_translated = !is_trimmed && take(&mut rest, "TM").is_some();
        let Some(mut field) = take_keyword(&mut rest) else {
            take_text(&mut rest, &mut tokens);
            continue;
        };
        if is_trimmed || is_translated && matches!(field.part, MonthName | DayName) {
            field.is_padded = false;
        }
        field.ordinal = take(&mut rest, "TH");
        // PostgreSQL accepts `SP`, for a number that is spelled out, and ignores it.
        if field.ordinal.is_none() {
            rest = rest.strip_prefix("SP").unwrap_or(rest);
        }
        tokens.push(Token::Field(field));
    }
    tokens
}

/// Takes `word` from the start of `rest`, if it is there in upper or in lower case.
fn take(rest: &mut &str, word: &str) -> Option<Case> {
    let case = case_of(rest, word)?;
    if case == Case::Capitalized {
        return None;
    }
    *rest = &rest[word.len()..];
    Some(case)
}

/// The case in which `text` starts with `word`.
fn case_of(text: &str, word: &str) -> Option<Case> {
    let start = text.get(..word.len())?;
    if start == word {
        return Some(Case::Upper);
    }
    if !start.eq_ignore_ascii_case(word) || start.bytes().skip(1).any(|b| b.is_ascii_uppercase()) {
        return None;
    }
    let is_capitalized = start.starts_with(|letter: char| letter.is_ascii_uppercase());
    Some(if is_capitalized { Case::Capitalized } else { Case::Lower })
}

fn take_keyword(rest: &mut &str) -> Option<Field> {
    for &(keyword, part, width) in KEYWORDS {
        let Some(case) = case_of(rest, keyword) else { continue };
        if case != Case::Capitalized || matches!(part, MonthName | DayName) {
            *rest = &rest[keyword.len()..];
            return Some(Field { keyword, part, width, case, is_padded: true, ordinal: None });
        }
    }
    None
}

/// Takes one character, or all of a text in double quotes.
fn take_text(rest: &mut &str, tokens: &mut Vec<Token>) {
    let mut characters = rest.chars();
    match characters.next() {
        Some('"') => loop {
            match characters.next() {
                Some('"') | None => break,
                Some('\\') => tokens.push(Token::Literal(characters.next().unwrap_or('\\'))),
                Some(character) => tokens.push(Token::Literal(character)),
            }
        },
        Some('\\') if characters.as_str().starts_with('"') => {
            characters.next();
            tokens.push(Token::Separator('"'));
        }
        Some(character) if is_separator(character) => tokens.push(Token::Separator(character)),
        Some(character) => tokens.push(Token::Literal(character)),
        None => {}
    }
    *rest = characters.as_str();
}
