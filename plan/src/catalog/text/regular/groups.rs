//! Divides a match among the groups of its pattern, as PostgreSQL does.
//!
//! The whole match is settled first. Then each part, from left to right and from the outside in,
//! takes as much or as little as it prefers, as long as the parts after it still match the rest.

use std::ops::Range;
use std::slice;

use viewmill_change::Result;

use super::Groups;
use super::scan::{Budget, Scanner};
use super::tree::{Greed, Node, Quantifier, clash, repeated, source};

/// How the text that a node has matched is divided among the groups inside it.
pub(super) enum Division {
    /// There are no groups inside.
    Nothing,
    Group(usize, Box<Division>),
    /// Parts that are cut off the front in turn, and then what is left.
    Sequence(Vec<Part>, Box<Division>),
    /// The first branch that matches the whole text gets it.
    Choice(Vec<(Scanner, Division)>),
    Rounds(Box<Rounds>),
}

pub(super) struct Part {
    own: Scanner,
    /// A backward scanner for all that follows the part.
    rest: Scanner,
    greed: Greed,
    inside: Division,
}

/// A repetition that may have no rounds. Only its last round sets groups.
pub(super) struct Rounds {
    once: Scanner,
    /// Backward scanners for what may follow the first round, the second, and so on. If the
    /// rounds have no limit, one serves for all.
    rests: Vec<Scanner>,
    greed: Greed,
    inside: Division,
}

impl Division {
    pub fn plan(node: &Node, budget: &mut Budget) -> Result<Self> {
        if !node.has_groups() {
            return Ok(Self::Nothing);
        }
        match node {
            Node::Class(_) | Node::Constraint(_) => Ok(Self::Nothing),
            Node::Group(number, node) => {
                Ok(Self::Group(*number, Box::new(Self::plan(node, budget)?)))
            }
            Node::Sequence(nodes) => Self::plan_sequence(nodes, budget),
            Node::Repeat(node, quantifier) => Self::plan_repeat(node, *quantifier, budget),
            Node::Choice(nodes) => {
                let mut branches = Vec::new();
                for node in nodes {
                    let scanner = budget.forward(&source(slice::from_ref(node)))?;
                    branches.push((scanner, Self::plan(node, budget)?));
                }
                Ok(Self::Choice(branches))
            }
        }
    }

    fn plan_sequence(mut nodes: &[Node], budget: &mut Budget) -> Result<Self> {
        let mut parts = Vec::new();
        let mut follows_run = false;
        while nodes.len() > 1 && nodes.iter().any(Node::has_groups) {
            // The node that ends a run is a part by itself, and does not start the next run.
            let run = if follows_run { 0 } else { run_length(nodes) };
            follows_run = run > 0;
            let (own, rest) = nodes.split_at(run.max(1));
            parts.push(Part {
                own: budget.forward(&source(own))?,
                rest: budget.backward(&source(rest))?,
                greed: own.iter().find_map(Node::greed).unwrap_or(Greed::Longest),
                inside: Self::plan(&own[0], budget)?,
            });
            nodes = rest;
        }
        let last = match nodes {
            [node] => Self::plan(node, budget)?,
            _ => Self::Nothing,
        };
        Ok(Self::Sequence(parts, Box::new(last)))
    }

    fn plan_repeat(node: &Node, quantifier: Quantifier, budget: &mut Budget) -> Result<Self> {
        let once = source(slice::from_ref(node));
        let inside = Self::plan(node, budget)?;
        let greed = node.greed().unwrap_or(Greed::Longest);
        if quantifier.min > 0 {
            // All the rounds but the last count as one part.
            let earlier = repeated(&once, quantifier.min - 1, quantifier.max.map(|max| max - 1));
            let part = Part {
                own: budget.forward(&earlier)?,
                rest: budget.backward(&once)?,
                greed: quantifier.greed.unwrap_or(greed),
                inside: Self::Nothing,
            };
            return Ok(Self::Sequence(vec![part], Box::new(inside)));
        }
        let mut rests = Vec::new();
        match quantifier.max {
            None => rests.push(budget.backward(&repeated(&once, 0, None))?),
            Some(max) => {
                for left in (0..max).rev() {
                    rests.push(budget.backward(&repeated(&once, 0, Some(left)))?);
                }
            }
        }
        Ok(Self::Rounds(Box::new(Rounds { once: budget.forward(&once)?, rests, greed, inside })))
    }

    /// Sets the groups inside a node that matches exactly `span`.
    pub fn apply(&self, text: &str, mut span: Range<usize>, groups: &mut Groups) {
        match self {
            Self::Nothing => {}
            Self::Group(number, inside) => {
                groups.spans[*number] = Some(span.clone());
                inside.apply(text, span, groups);
            }
            Self::Sequence(parts, last) => {
                for part in parts {
                    part.rest.mark_starts(text, span.clone(), &mut groups.marks);
                    let fits = |at: usize| groups.marks[span.end - at];
                    let Some(cut) = part.own.end(text, span.clone(), part.greed, fits) else {
                        return;
                    };
                    part.inside.apply(text, span.start..cut, groups);
                    span.start = cut;
                }
                last.apply(text, span, groups);
            }
            Self::Choice(branches) => {
                let branch = branches.iter().find(|branch| branch.0.covers(text, span.clone()));
                if let Some((_, inside)) = branch {
                    inside.apply(text, span, groups);
                }
            }
            Self::Rounds(rounds) => {
                if let Some(last) = rounds.last(text, span, &mut groups.marks) {
                    rounds.inside.apply(text, last, groups);
                }
            }
        }
    }
}

impl Rounds {
    /// Where the last round lies, if there is one. A round is empty only if `span` is.
    fn last(
        &self,
        text: &str,
        mut span: Range<usize>,
        marks: &mut Vec<bool>,
    ) -> Option<Range<usize>> {
        if span.is_empty() {
            let has_round = self.greed == Greed::Longest && self.once.covers(text, span.clone());
            return has_round.then_some(span);
        }
        let mut rests = self.rests.iter();
        loop {
            if let Some(rest) = rests.next() {
                rest.mark_starts(text, span.clone(), marks);
            }
            let fits = |at: usize| at > span.start && marks[span.end - at];
            let cut = self.once.end(text, span.clone(), self.greed, fits)?;
            if cut == span.end {
                return Some(span);
            }
            span.start = cut;
        }
    }
}

/// How many nodes at the front act as one part, since they have no groups and one preference.
fn run_length(nodes: &[Node]) -> usize {
    let mut greed = None;
    for (at, node) in nodes.iter().enumerate() {
        if node.has_groups() || node.is_mixed() || clash(greed, node.greed()) {
            return at;
        }
        greed = greed.or(node.greed());
    }
    nodes.len()
}
