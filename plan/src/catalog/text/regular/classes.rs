//! Sets of characters, with the members that they have in PostgreSQL under the locale C.UTF-8,
//! written in the syntax of the `regex` crates.

use std::sync::LazyLock;

use viewmill_change::Result;

use super::super::case::{to_lower, to_upper};
use super::{invalid, too_complex};

/// The most sets in one pattern that range over Unicode, as each takes kilobytes to compile.
const MAX_WIDE_SETS: usize = 2000;

/// White space, which leaves out the spaces that do not break a line.
const SPACE: &str = r"[\s--[\x85\xA0\x{2007}\x{202F}]]";
/// Letters and digits. The digits of other scripts count as letters.
const ALNUM: &str = r"[\p{Alphabetic}\p{Nd}]";
const PRINT: &str = r"[^\p{Cc}\p{Cn}\x{2028}\x{2029}]";

/// Every character that has another case.
static CASED: LazyLock<Vec<char>> = LazyLock::new(|| {
    ('A'..='\u{1FFFF}').filter(|&c| to_lower(c) != c || to_upper(c) != c).collect()
});

/// Writes the sets of one pattern. What `range` and `named` give belongs between brackets.
pub(super) struct Classes {
    ignores_case: bool,
    wide_sets: usize,
}

impl Classes {
    pub fn new(ignores_case: bool) -> Self {
        Self { ignores_case, wide_sets: 0 }
    }

    /// One character, which an escape may give as a number that no text can hold.
    pub fn single(&self, code: u32) -> String {
        match char::from_u32(code) {
            Some(c) if self.ignores_case && to_lower(c) != to_upper(c) => {
                format!("[{}{}]", escaped(to_lower(c)), escaped(to_upper(c)))
            }
            Some(c) => escaped(c),
            None => "[a&&b]".to_owned(),
        }
    }

    pub fn range(&mut self, low: u32, high: u32) -> Result<String> {
        if low > high {
            return Err(invalid("a range of characters runs backwards"));
        }
        let first = char::from_u32(low).unwrap_or('\u{E000}');
        let last = char::from_u32(high.min(char::MAX.into())).unwrap_or('\u{D7FF}');
        if low > char::MAX.into() || first > last {
            return Ok(self.single(low));
        }
        let mut set = format!("{}-{}", escaped(first), escaped(last));
        if !self.ignores_case {
            return Ok(set);
        }
        if !last.is_ascii() {
            self.count_wide_set()?;
        }
        let from = CASED.partition_point(|&c| c < first);
        let to = CASED.partition_point(|&c| c <= last);
        for &c in &CASED[from..to] {
            for other in [to_lower(c), to_upper(c)] {
                if !(first..=last).contains(&other) {
                    set.push_str(&escaped(other));
                }
            }
        }
        Ok(set)
    }

    /// The set `[:name:]`.
    pub fn named(&mut self, name: &str) -> Result<String> {
        let set = match name {
            "lower" | "upper" if self.ignores_case => return self.named("alpha"),
            "ascii" => r"\x00-\x7F".to_owned(),
            "blank" => r"\x20\t".to_owned(),
            "cntrl" => r"\x00-\x1F\x7F-\x9F".to_owned(),
            "digit" => "0-9".to_owned(),
            "xdigit" => "0-9A-Fa-f".to_owned(),
            "space" => SPACE.to_owned(),
            "alnum" => ALNUM.to_owned(),
            "alpha" => format!("[{ALNUM}--[0-9]]"),
            "word" => format!("{ALNUM}_"),
            "lower" => r"\p{Lowercase}\x{1C5}\x{1C8}\x{1CB}\x{1F2}".to_owned(),
            "upper" => r"\p{Uppercase}\p{Lt}".to_owned(),
            "print" => PRINT.to_owned(),
            "graph" => format!("[{PRINT}--{SPACE}]"),
            "punct" => format!("[{PRINT}--[{SPACE}{ALNUM}]]"),
            _ => return Err(invalid(&format!("there is no character class \"{name}\""))),
        };
        if set.contains(r"\p") {
            self.count_wide_set()?;
        }
        Ok(set)
    }

    fn count_wide_set(&mut self) -> Result<()> {
        self.wide_sets += 1;
        if self.wide_sets > MAX_WIDE_SETS {
            return Err(too_complex());
        }
        Ok(())
    }
}

fn escaped(c: char) -> String {
    if c.is_ascii_alphanumeric() { c.to_string() } else { format!(r"\x{{{:X}}}", u32::from(c)) }
}
