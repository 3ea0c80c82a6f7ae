//! Finds every position at which a match can end, given where it starts, or the other way round.
//!
//! A scan is one pass of a lazy DFA. That cannot tell a word boundary beside a character outside
//! ASCII, and then the scan is done again by following the NFA.

use std::cell::RefCell;
use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use viewmill_change::Result;

use super::tree::Greed;
use super::{MAX_COMPILED_BYTES, too_complex};
use crate::catalog::text::gives_up_on;
use crate::running::is_stopped;

/// The most scanners of one pattern.
const MAX_SCANNERS: usize = 512;
/// The memory in which a scanner keeps the states of its DFA.
const STATE_CACHE_BYTES: usize = 256 << 10;
/// A scan may visit each of its NFA's states for each byte. It asks the watch after so many at most.
const MAX_UNWATCHED_STATES: usize = 1 << 20;

/// Builds the scanners of one pattern, and refuses when they grow too many or too large.
#[derive(Default)]
pub(super) struct Budget {
    pub bytes: usize,
    scanners: usize,
}

impl Budget {
    pub fn forward(&mut self, source: &str) -> Result<Scanner> {
        self.build(source, false)
    }

    pub fn backward(&mut self, source: &str) -> Result<Scanner> {
        self.build(source, true)
    }

    fn build(&mut self, source: &str, is_backward: bool) -> Result<Scanner> {
        if self.scanners == MAX_SCANNERS {
            return Err(too_complex());
        }
        let config = thompson::Config::new()
            .reverse(is_backward)
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES.saturating_sub(self.bytes)));
        let nfa = NFA::compiler().configure(config).build(source).map_err(|_| too_complex())?;
        self.scanners += 1;
        self.bytes += nfa.memory_usage();
        let unwatched_bytes = (MAX_UNWATCHED_STATES / nfa.states().len()).next_power_of_two();

        let config = DFA::config()
            .match_kind(MatchKind::All)
            .unicode_word_boundary(true)
            .cache_capacity(STATE_CACHE_BYTES)
            .skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa);
        let dfa = dfa.map_err(|_| too_complex())?;
        let cache = RefCell::new(dfa.create_cache());
        Ok(Scanner { automaton: Box::new((dfa, cache)), is_backward, unwatched_bytes })
    }
}

pub(super) struct Scanner {
    automaton: Box<(DFA, RefCell<Cache>)>,
    is_backward: bool,
    /// How far it goes between two looks at the statement's watch. It is a power of two.
    unwatched_bytes: usize,
}

impl Scanner {
    /// Of the matches that start where `span` does and lie within it, the end of the longest or
    /// the shortest whose end is allowed. The scanner must be a forward one.
    pub fn end(
        &self,
        text: &str,
        span: Range<usize>,
        greed: Greed,
        is_allowed: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let mut end = None;
        self.scan(text.as_bytes(), span.start, span.end, |at| {
            if is_allowed(at) {
                end = Some(at);
            }
            end.is_none() || greed == Greed::Longest
        });
        end
    }

    /// Says whether the whole of `span` is a match. The scanner must be a forward one.
    pub fn covers(&self, text: &str, span: Range<usize>) -> bool {
        self.end(text, span.clone(), Greed::Longest, |_| true) == Some(span.end)
    }

    /// Says whether some last bytes of `text` match. The scanner must be a backward one.
    pub fn has_start(&self, text: &str) -> bool {
        let mut is_found = false;
        self.scan(text.as_bytes(), text.len(), 0, |_| {
            is_found = true;
            false
        });
        is_found
    }

    /// Sets `marks[n]` if the last `n` bytes of `span` match. The scanner must be a backward one.
    pub fn mark_starts(&self, text: &str, span: Range<usize>, marks: &mut Vec<bool>) {
        marks.clear();
        marks.resize(span.len() + 1, false);
        self.scan(text.as_bytes(), span.end, span.start, |at| {
            marks[span.end - at] = true;
            true
        });
    }

    /// Shows `visit` the far end of each match, from the nearest on, until it returns false.
    /// The positions may start over once.
    fn scan(&self, text: &[u8], from: usize, to: usize, mut visit: impl FnMut(usize) -> bool) {
        if gives_up_on(from.abs_diff(to)) {
            return;
        }
        if self.run_dfa(text, from, to, &mut visit).is_none() {
            self.run_nfa(text, from, to, &mut visit);
        }
    }

    #[inline]
    fn gives_up_at(&self, at: usize) -> bool {
        at & (self.unwatched_bytes - 1) == 0 && is_stopped()
    }

    /// Gives None if the DFA cannot decide.
    fn run_dfa(
        &self,
        text: &[u8],
        from: usize,
        to: usize,
        visit: &mut impl FnMut(usize) -> bool,
    ) -> Option<()> {
        let (dfa, cache) = &*self.automaton;
        let cache = &mut *cache.borrow_mut();
        let behind = byte_beside(text, from, !self.is_backward);
        let config = start::Config::new().anchored(Anchored::Yes).look_behind(behind);
        let mut state = dfa.start_state(cache, &config).ok()?;
        let mut at = from;
        loop {
            // The DFA reports a match only when it has seen what follows it.
            state = match byte_beside(text, at, self.is_backward) {
                Some(byte) => dfa.next_state(cache, state, byte).ok()?,
                None => dfa.next_eoi_state(cache, state).ok()?,
            };
            if state.is_quit() {
                return None;
            }
            if (state.is_match() && !visit(at))
                || state.is_dead()
                || at == to
                || self.gives_up_at(at)
            {
                return Some(());
            }
            at = if self.is_backward { at - 1 } else { at + 1 };
        }
    }

    fn run_nfa(&self, text: &[u8], from: usize, to: usize, visit: &mut impl FnMut(usize) -> bool) {
        let nfa = self.automaton.0.get_nfa();
        let mut seen_at = vec![usize::MAX; nfa.states().len()];
        let mut current = vec![nfa.start_anchored()];
        let mut following = Vec::new();
        let mut at = from;
        loop {
            let byte = byte_beside(text, at, self.is_backward).unwrap_or(0);
            while let Some(id) = current.pop() {
                if std::mem::replace(&mut seen_at[id.as_usize()], at) == at {
                    continue;
                }
                match nfa.state(id) {
                    State::ByteRange { trans } if trans.matches_byte(byte) => {
                        following.push(trans.next);
                    }
                    State::Sparse(ranges) => following.extend(ranges.matches_byte(byte)),
                    State::Dense(table) => following.extend(table.matches_byte(byte)),
                    State::Union { alternates } => current.extend_from_slice(alternates),
                    State::BinaryUnion { alt1, alt2 } => current.extend([*alt1, *alt2]),
                    State::Look { look, next } => {
                        // A backward NFA holds each condition as it reads in the reversed text.
                        let look = if self.is_backward { look.reversed() } else { *look };
                        if nfa.look_matcher().matches(look, text, at) {
                            current.push(*next);
                        }
                    }
                    State::Match { .. } if !visit(at) => return,
                    _ => {}
                }
            }
            if following.is_empty() || at == to || self.gives_up_at(at) {
                return;
            }
            std::mem::swap(&mut current, &mut following);
            at = if self.is_backward { at - 1 } else { at + 1 };
        }
    }
}

#[inline]
fn byte_beside(text: &[u8], at: usize, is_before: bool) -> Option<u8> {
    text.get(at.checked_sub(usize::from(is_before))?).copied()
}
