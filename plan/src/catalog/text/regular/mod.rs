//! PostgreSQL's regular expressions, run by the `regex-automata` crate.
//!
//! The two differ in syntax, so a pattern is parsed here and written out again. They also differ in
//! which match they choose: the crate takes the first alternative that works, and PostgreSQL the
//! longest match, or the shortest if the pattern's first quantifier is lazy. So the crate's search
//! only tells where a match starts, `scan` tells where it ends, and `groups` divides it.
//! That search cannot be stopped, so where it might take long, `scan` finds the start too.
//!
//! Back references and look-around need backtracking, and are refused.

mod classes;
mod groups;
mod options;
mod parse;
mod scan;
mod tree;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use regex_automata::meta::{self, Regex};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input};
use viewmill_change::{Code, Error, Result};

use self::groups::Division;
pub(super) use self::options::Options;
use self::scan::{Budget, Scanner};
use self::tree::Greed;
use super::gives_up_on;
use crate::running::check_watch;

/// The most memory that the automata of one pattern may take.
const MAX_COMPILED_BYTES: usize = 32 << 20;
/// The most patterns that a thread keeps compiled.
const MAX_CACHED_PATTERNS: usize = 128;
/// The most memory that the automata of those patterns may take.
const MAX_CACHED_BYTES: usize = 64 << 20;
/// The most that a pattern's width times a text's bytes may be, for the crate to search it.
const MAX_UNWATCHED_STEPS: usize = 1 << 25;

fn invalid(fault: &str) -> Error {
    Code::BadRegex.error(format!("invalid regular expression: {fault}"))
}

fn unsupported(what: &str) -> Error {
    Code::Unsupported.error(format!("{what} in a regular expression is not supported"))
}

fn too_complex() -> Error {
    Code::Limit.error("the regular expression is too complex")
}

/// What a caller asks of a pattern. Each needs more automata than the one before.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Need {
    /// Only `is_match` is called.
    Test,
    /// `matches` is called too.
    Spans,
    /// `divide` is called too.
    Groups,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    source: String,
    options: Options,
    need: Need,
    /// Only scanners are used, as they heed the statement's watch.
    is_watched: bool,
}

/// What finds the start of a match.
enum Search {
    Quick(Regex),
    /// A backward scanner for a match and whatever follows it.
    Watched(Scanner),
}

/// A compiled regular expression. Its positions are offsets in bytes.
pub(super) struct Pattern {
    key: Key,
    search: Search,
    /// Finds the end of a match, where `search` may choose another than PostgreSQL.
    ending: Option<(Scanner, Greed)>,
    /// Finds the groups of a match, likewise.
    division: Option<Division>,
    /// The number of capturing groups.
    pub groups: usize,
    width: usize,
    bytes: usize,
}

impl Pattern {
    fn compile(key: Key) -> Result<Self> {
        check_watch()?;
        let (tree, groups) = parse::parse(&key.source, key.options)?;
        let is_simple = tree.is_simple() && !key.is_watched;
        let mut source = String::new();
        tree.write(&mut source, is_simple && key.need == Need::Groups);
        let mut budget = Budget::default();
        let mut bytes = key.source.len();
        let search = if key.is_watched {
            Search::Watched(budget.backward(&format!("(?:{source})(?s:.)*"))?)
        } else {
            let config = meta::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES));
            let search = Regex::builder().configure(config).build(&source);
            let search = search.map_err(|_| too_complex())?;
            bytes += search.memory_usage();
            Search::Quick(search)
        };

        let mut ending = None;
        if !is_simple && key.need != Need::Test {
            ending = Some((budget.forward(&source)?, tree.greed().unwrap_or(Greed::Longest)));
        }
        let mut division = None;
        if !is_simple && key.need == Need::Groups {
            division = Some(Division::plan(&tree, &mut budget)?);
        }
        bytes += budget.bytes;
        Ok(Self { key, search, ending, division, groups, width: tree.width(), bytes })
    }

    pub fn is_match(&self, text: &str) -> bool {
        match &self.search {
            Search::Quick(search) => search.is_match(text),
            Search::Watched(scanner) => scanner.has_start(text),
        }
    }

    /// The matches that start at `from` or later, and do not overlap.
    pub fn matches(&self, text: &str, mut from: usize) -> impl Iterator<Item = Range<usize>> {
        let mut starts = Vec::new();
        std::iter::from_fn(move || {
            if from > text.len() || gives_up_on(text.len() - from) {
                return None;
            }
            let mut span = match &self.search {
                Search::Quick(search) => search.search(&Input::new(text).range(from..))?.range(),
                Search::Watched(scanner) => {
                    if starts.is_empty() {
                        scanner.mark_starts(text, from..text.len(), &mut starts);
                    }
                    (from..=text.len()).find(|at| starts[text.len() - at])?..text.len()
                }
            };
            if let Some((scanner, greed)) = &self.ending {
                span.end = scanner.end(text, span.start..text.len(), *greed, |_| true)?;
            }
            from = span.end;
            if span.is_empty() {
                from += text[from..].chars().next().map_or(1, char::len_utf8);
            }
            Some(span)
        })
    }

    /// Sets `groups` to those of the match at `span`.
    pub fn divide(&self, text: &str, span: Range<usize>, groups: &mut Groups) {
        groups.spans.clear();
        groups.spans.resize(self.groups + 1, None);
        groups.spans[0] = Some(span.clone());
        if let Some(division) = &self.division {
            division.apply(text, span, groups);
        } else if self.groups > 0
            && let Search::Quick(search) = &self.search
        {
            groups.slots.clear();
            groups.slots.resize(2 * (self.groups + 1), None);
            let input = Input::new(text).range(span).anchored(Anchored::Yes);
            search.search_slots(&input, &mut groups.slots);
            for number in 1..=self.groups {
                let ends = groups.slots[2 * number].zip(groups.slots[2 * number + 1]);
                groups.spans[number] = ends.map(|(start, end)| start.get()..end.get());
            }
        }
    }
}

/// The groups of one match, with the room for finding them, which is used again for each row.
#[derive(Default)]
pub(super) struct Groups {
    spans: Vec<Option<Range<usize>>>,
    slots: Vec<Option<NonMaxUsize>>,
    marks: Vec<bool>,
}

impl Groups {
    /// Where a group matched, if it exists and took part. Group 0 is the whole match.
    pub fn get(&self, number: usize) -> Option<Range<usize>> {
        self.spans.get(number)?.clone()
    }
}

thread_local! {
    static CACHE: RefCell<HashMap<Key, Rc<Pattern>>> = RefCell::default();
}

/// Compiles the patterns of one batch. That of the row before costs only a comparison.
#[derive(Default)]
pub(in crate::catalog) struct Patterns {
    last: Option<Rc<Pattern>>,
}

impl Patterns {
    /// Whether the pattern `source` matches somewhere in `text`.
    pub fn is_match(&mut self, text: &str, source: &str, flags: &str) -> Result<bool> {
        Ok(self.get(text, source, Options::from_flags(flags)?.0, Need::Test)?.is_match(text))
    }

    /// The pattern in the form that suits `text`.
    pub(super) fn get(
        &mut self,
        text: &str,
        source: &str,
        options: Options,
        need: Need,
    ) -> Result<&Pattern> {
        let key = |is_watched| Key { source: source.to_owned(), options, need, is_watched };
        let is_slow =
            |pattern: &Pattern| pattern.width.saturating_mul(text.len()) > MAX_UNWATCHED_STEPS;
        self.last.take_if(|last| {
            last.key.source != source || last.key.options != options || last.key.need != need
        });
        let pattern = match &mut self.last {
            Some(last) => last,
            none => none.insert(cached(key(false))?),
        };
        if is_slow(pattern) != pattern.key.is_watched {
            *pattern = cached(key(is_slow(pattern)))?;
        }
        Ok(&**pattern)
    }
}

fn cached(key: Key) -> Result<Rc<Pattern>> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(pattern) = cache.get(&key) {
            return Ok(pattern.clone());
        }
        let pattern = Rc::new(Pattern::compile(key.clone())?);
        let held: usize = cache.values().map(|pattern| pattern.bytes).sum();
        if cache.len() == MAX_CACHED_PATTERNS || held + pattern.bytes > MAX_CACHED_BYTES {
            cache.clear();
        }
        cache.insert(key, pattern.clone());
        Ok(pattern)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The crate's own search is compared with PostgreSQL by the end-to-end tests.
    #[test]
    fn scanners_alone_find_the_matches_that_the_crate_does() {
        let sources =
            r"a|ab (a|ab)(c|bcd)(d*) (a*?)(b*) (.*)(b+) ^a b$ \m(\w+)\M \y (é)? x* (?n)^(.)";
        for source in sources.split(' ') {
            for text in ["", "abcd", "aab abab", "éab é", "a\nb\n"] {
                let found = |is_watched| {
                    let options = Options::default();
                    let key =
                        Key { source: source.into(), options, need: Need::Groups, is_watched };
                    let pattern = Pattern::compile(key).unwrap();
                    let divided = pattern.matches(text, 0).map(|span| {
                        let mut groups = Groups::default();
                        pattern.divide(text, span, &mut groups);
                        groups.spans
                    });
                    (pattern.is_match(text), Vec::from_iter(divided))
                };
                assert_eq!(found(true), found(false), "{source} in {text:?}");
            }
        }
    }
}
