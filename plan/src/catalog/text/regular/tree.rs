//! A parsed regular expression: whether each part prefers a long or a short match, and how it is
//! written in the syntax of the `regex` crates.

/// Which of its possible matches a part of a pattern prefers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Greed {
    Longest,
    Shortest,
}

/// Says whether both have a preference, and not the same one.
pub(super) fn clash(a: Option<Greed>, b: Option<Greed>) -> bool {
    a.is_some() && b.is_some() && a != b
}

pub(super) enum Node {
    /// One character out of a set, which is already in the crates' syntax.
    Class(String),
    /// A condition on a position, such as `^`, likewise.
    Constraint(&'static str),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    /// A capturing group, with its number.
    Group(usize, Box<Node>),
    Repeat(Box<Node>, Quantifier),
}

#[derive(Clone, Copy)]
pub(super) struct Quantifier {
    pub min: u32,
    pub max: Option<u32>,
    /// `{n}` has no preference of its own.
    pub greed: Option<Greed>,
}

impl Node {
    /// The preference of the first part that has one. A node with none has only one length.
    pub fn greed(&self) -> Option<Greed> {
        match self {
            Node::Class(_) | Node::Constraint(_) => None,
            Node::Sequence(nodes) => nodes.iter().find_map(Node::greed),
            Node::Choice(_) => Some(Greed::Longest),
            Node::Group(_, node) => node.greed(),
            Node::Repeat(_, Quantifier { max: Some(0), .. }) => None,
            Node::Repeat(node, quantifier) => quantifier.greed.or_else(|| node.greed()),
        }
    }

    /// The nodes directly inside that can take part in a match.
    fn children(&self) -> &[Node] {
        match self {
            Node::Class(_) | Node::Constraint(_) => &[],
            Node::Repeat(_, Quantifier { max: Some(0), .. }) => &[],
            Node::Sequence(nodes) | Node::Choice(nodes) => nodes,
            Node::Group(_, node) | Node::Repeat(node, _) => std::slice::from_ref(&**node),
        }
    }

    /// Says whether some parts prefer a long match and others a short one.
    pub fn is_mixed(&self) -> bool {
        let greed = self.greed();
        self.children().iter().any(|child| clash(greed, child.greed()) || child.is_mixed())
    }

    /// How many characters it has once its repetitions are written out. A search does at most about
    /// so many steps for each byte.
    pub fn width(&self) -> usize {
        let rounds = match self {
            Node::Repeat(_, Quantifier { min, max, .. }) => max.unwrap_or(min + 1) as usize,
            _ => 1,
        };
        let inside = self.children().iter().map(Node::width).fold(0, usize::saturating_add);
        inside.saturating_mul(rounds).max(1)
    }

    pub fn has_groups(&self) -> bool {
        matches!(self, Node::Group(..)) || self.children().iter().any(Node::has_groups)
    }

    /// Says whether the crates are sure to choose the match and the groups that PostgreSQL does.
    ///
    /// That holds for a run of repeated single characters with one preference. Of any two ways to
    /// match it, the later (or earlier) of each pair of boundaries gives a third, so one way is the
    /// best for all parts at once, in whatever order they are asked.
    pub fn is_simple(&self) -> bool {
        self.is_run() && !self.is_mixed()
    }

    fn is_run(&self) -> bool {
        match self {
            Node::Choice(_) => false,
            Node::Repeat(node, _) => matches!(**node, Node::Class(_)),
            _ => self.children().iter().all(Node::is_run),
        }
    }

    /// Writes it in the crates' syntax, with groups that capture or that do not.
    pub fn write(&self, out: &mut String, captures: bool) {
        match self {
            Node::Class(class) => out.push_str(class),
            Node::Constraint(constraint) => out.push_str(constraint),
            Node::Sequence(nodes) => {
                for node in nodes {
                    node.write(out, captures);
                }
            }
            Node::Choice(nodes) => {
                for (at, node) in nodes.iter().enumerate() {
                    out.push_str(if at == 0 { "(?:" } else { "|" });
                    node.write(out, captures);
                }
                out.push(')');
            }
            Node::Group(_, node) if captures => {
                out.push('(');
                node.write(out, captures);
                out.push(')');
            }
            Node::Group(_, node) => node.write(out, captures),
            Node::Repeat(node, quantifier) => {
                let mut once = String::new();
                node.write(&mut once, captures);
                out.push_str(&repeated(&once, quantifier.min, quantifier.max));
                if quantifier.greed == Some(Greed::Shortest) {
                    out.push('?');
                }
            }
        }
    }
}

/// The nodes one after another in the crates' syntax, with no captures.
pub(super) fn source(nodes: &[Node]) -> String {
    let mut out = String::new();
    for node in nodes {
        node.write(&mut out, false);
    }
    out
}

/// The pattern for `min` to `max` matches of `once`.
pub(super) fn repeated(once: &str, min: u32, max: Option<u32>) -> String {
    match max {
        Some(max) => format!("(?:{once}){{{min},{max}}}"),
        None => format!("(?:{once}){{{min},}}"),
    }
}
