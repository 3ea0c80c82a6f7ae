//! The letters that change how a pattern is read, given as flags or as `(?letters)` at its start.

use viewmill_change::{Code, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) enum Syntax {
    #[default]
    Advanced,
    /// Every character stands for itself.
    Literal,
    /// POSIX's basic or extended syntax.
    Posix,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub(super) syntax: Syntax,
    pub(super) ignores_case: bool,
    /// White space and `#` comments in the pattern mean nothing.
    pub(super) is_spaced: bool,
    /// `.` and `[^...]` do not match a newline.
    pub(super) stops_at_newline: bool,
    /// `^` and `$` also match beside a newline.
    pub(super) anchors_at_newline: bool,
}

impl Options {
    /// Reads a function's flags. The second result says whether they hold `g`, for every match.
    pub fn from_flags(flags: &str) -> Result<(Self, bool)> {
        let mut options = Self::default();
        let mut is_global = false;
        for letter in flags.chars() {
            if letter == 'g' {
                is_global = true;
            } else if !options.set(letter) {
                let message = format!("\"{letter}\" is not a flag of a regular expression");
                return Err(Code::BadOption.error(message));
            }
        }
        Ok((options, is_global))
    }

    /// Applies one letter, and says whether it is known.
    pub(super) fn set(&mut self, letter: char) -> bool {
        match letter {
            'b' | 'e' => self.syntax = Syntax::Posix,
            'q' => self.syntax = Syntax::Literal,
            'c' | 'i' => self.ignores_case = letter == 'i',
            't' | 'x' => self.is_spaced = letter == 'x',
            'm' | 'n' | 'p' | 's' | 'w' => {
                self.stops_at_newline = matches!(letter, 'm' | 'n' | 'p');
                self.anchors_at_newline = matches!(letter, 'm' | 'n' | 'w');
            }
            _ => return false,
        }
        true
    }
}
