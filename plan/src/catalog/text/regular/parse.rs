//! Reads PostgreSQL's syntax of regular expressions into a tree.

use viewmill_change::Result;

use super::classes::Classes;
use super::options::{Options, Syntax};
use super::tree::{Greed, Node, Quantifier};
use super::{invalid, too_complex, unsupported};

const MAX_PATTERN_BYTES: usize = 256 << 10;
/// The most parentheses around any part of a pattern.
const MAX_DEPTH: usize = 48;
/// The highest count in `{m,n}`, as in PostgreSQL.
const MAX_COUNT: u32 = 255;
/// The highest number that an escape may give a character, as in PostgreSQL.
const MAX_CODE: u32 = 0x7FFF_FFFE;

const WORD_START: &str = r"\b{start}";
const WORD_END: &str = r"\b{end}";

/// Gives the tree of a pattern, and the number of its capturing groups.
pub(super) fn parse(pattern: &str, mut options: Options) -> Result<(Node, usize)> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(too_complex());
    }
    let rest = read_prefixes(pattern, &mut options)?;
    let classes = Classes::new(options.ignores_case);
    match options.syntax {
        Syntax::Posix => Err(unsupported("the option \"b\" or \"e\"")),
        Syntax::Literal => {
            let nodes = rest.chars().map(|c| Node::Class(classes.single(c.into())));
            Ok((Node::Sequence(nodes.collect()), 0))
        }
        Syntax::Advanced => {
            let mut parser = Parser { rest, options, classes, closed: Vec::new() };
            let tree = parser.choice(0)?;
            if !parser.rest.is_empty() {
                return Err(invalid("a \")\" closes nothing"));
            }
            Ok((tree, parser.closed.len()))
        }
    }
}

/// Applies a leading `***=`, `***:` or `(?letters)`, and gives what follows.
fn read_prefixes<'a>(pattern: &'a str, options: &mut Options) -> Result<&'a str> {
    if options.syntax == Syntax::Literal {
        if options.is_spaced || options.stops_at_newline || options.anchors_at_newline {
            return Err(invalid(
                "the flag \"q\" cannot go with \"m\", \"n\", \"p\", \"w\" or \"x\"",
            ));
        }
        return Ok(pattern);
    }
    if let Some(rest) = pattern.strip_prefix("***=") {
        options.syntax = Syntax::Literal;
        return Ok(rest);
    }
    let pattern = pattern.strip_prefix("***:").unwrap_or(pattern);
    match pattern.strip_prefix("(?") {
        Some(rest) if rest.starts_with(char::is_alphabetic) => match rest.split_once(')') {
            Some((letters, rest)) if letters.chars().all(|letter| options.set(letter)) => Ok(rest),
            _ => Err(invalid("an option after \"(?\" is unknown")),
        },
        _ => Ok(pattern),
    }
}

/// What an escape, or a member of a bracket expression, stands for.
enum Item {
    Character(u32),
    /// Characters as they are written between brackets.
    Set(String),
    Constraint(&'static str),
    BackReference(usize),
}

struct Parser<'a> {
    rest: &'a str,
    options: Options,
    classes: Classes,
    /// For each capturing group that has been opened, whether it has been closed.
    closed: Vec<bool>,
}

impl<'a> Parser<'a> {
    fn take(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    /// `text` without the leading white space and `#` comments that the option `x` allows.
    fn unspaced(&self, mut text: &'a str) -> &'a str {
        if !self.options.is_spaced {
            return text;
        }
        loop {
            text = text.trim_start_matches(|c: char| {
                c.is_whitespace() && !matches!(c, '\u{85}' | '\u{A0}' | '\u{2007}' | '\u{202F}')
            });
            if !text.starts_with('#') {
                break;
            }
            text = text.split_once('\n').map_or("", |(_, rest)| rest);
        }
        text
    }

    fn skip_comments(&mut self) {
        self.rest = self.unspaced(self.rest);
        while self.eat("(?#") {
            self.rest = self.unspaced(self.rest.split_once(')').map_or("", |(_, rest)| rest));
        }
    }

    fn choice(&mut self, depth: usize) -> Result<Node> {
        if depth > MAX_DEPTH {
            return Err(too_complex());
        }
        let mut branches = vec![self.sequence(depth)?];
        while self.eat("|") {
            branches.push(self.sequence(depth)?);
        }
        Ok(if branches.len() == 1 { branches.remove(0) } else { Node::Choice(branches) })
    }

    fn sequence(&mut self, depth: usize) -> Result<Node> {
        let mut nodes = Vec::new();
        loop {
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                return Ok(Node::Sequence(nodes));
            }
            if self.quantifier()?.is_some() {
                return Err(invalid("a quantifier has nothing to repeat"));
            }
            let mut node = self.atom(depth)?;
            self.skip_comments();
            if !matches!(node, Node::Constraint(_))
                && let Some(quantifier) = self.quantifier()?
            {
                node = Node::Repeat(Box::new(node), quantifier);
            }
            nodes.push(node);
        }
    }

    fn quantifier(&mut self) -> Result<Option<Quantifier>> {
        let greed = Some(Greed::Longest);
        let mut quantifier = if self.eat("*") {
            Quantifier { min: 0, max: None, greed }
        } else if self.eat("+") {
            Quantifier { min: 1, max: None, greed }
        } else if self.eat("?") {
            Quantifier { min: 0, max: Some(1), greed }
        } else if let Some(rest) = self.rest.strip_prefix('{')
            && self.unspaced(rest).starts_with(|c: char| c.is_ascii_digit())
        {
            self.rest = rest;
            self.bounds()?
        } else {
            return Ok(None);
        };
        if self.eat("?") && quantifier.greed.is_some() {
            quantifier.greed = Some(Greed::Shortest);
        }
        Ok(Some(quantifier))
    }

    /// Reads what follows the brace in `{m}`, `{m,}` or `{m,n}`.
    fn bounds(&mut self) -> Result<Quantifier> {
        let min = self.count().unwrap_or(0);
        let mut quantifier = Quantifier { min, max: Some(min), greed: None };
        if self.eat(",") {
            quantifier.max = self.count();
            quantifier.greed = Some(Greed::Longest);
        }
        if !self.eat("}") {
            return Err(invalid("a \"{\" is not closed"));
        }
        if !(min..=MAX_COUNT).contains(&quantifier.max.unwrap_or(min)) {
            return Err(invalid("the counts in braces must be in order, and at most 255"));
        }
        Ok(quantifier)
    }

    fn count(&mut self) -> Option<u32> {
        let mut count: Option<u32> = None;
        loop {
            self.rest = self.unspaced(self.rest);
            let Some(digit) = self.digits(10, 1, 1) else { return count };
            count = Some(count.unwrap_or(0).saturating_mul(10).saturating_add(digit));
        }
    }

    /// Reads a number of `fewest` to `most` digits. One that is too large becomes the largest.
    fn digits(&mut self, radix: u32, fewest: usize, most: usize) -> Option<u32> {
        let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        if length < fewest {
            return None;
        }
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some(u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    fn atom(&mut self, depth: usize) -> Result<Node> {
        let by_line = self.options.anchors_at_newline;
        Ok(match self.take().unwrap_or_default() {
            '(' => self.group(depth)?,
            '^' => Node::Constraint(if by_line { "(?m:^)" } else { "^" }),
            '$' => Node::Constraint(if by_line { "(?m:$)" } else { "$" }),
            '.' if self.options.stops_at_newline => Node::Class(".".to_owned()),
            '.' => Node::Class("(?s:.)".to_owned()),
            '[' if self.eat("[:<:]]") => Node::Constraint(WORD_START),
            '[' if self.eat("[:>:]]") => Node::Constraint(WORD_END),
            '[' => Node::Class(self.brackets()?),
            '\\' => match self.escape()? {
                Item::Character(code) => Node::Class(self.classes.single(code)),
                Item::Set(set) => Node::Class(format!("[{set}]")),
                Item::Constraint(constraint) => Node::Constraint(constraint),
                Item::BackReference(number) if self.closed.get(number - 1) == Some(&true) => {
                    return Err(unsupported("a back reference"));
                }
                Item::BackReference(number) => {
                    return Err(invalid(&format!("no group {number} comes before \\{number}")));
                }
            },
            c => Node::Class(self.classes.single(c.into())),
        })
    }

    /// Reads what follows an opening parenthesis.
    fn group(&mut self, depth: usize) -> Result<Node> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|start| self.rest.starts_with(*start)) {
            return Err(unsupported("look-ahead or look-behind"));
        }
        let captures = !self.eat("?:");
        if captures {
            self.closed.push(false);
        }
        let number = self.closed.len();
        let node = self.choice(depth + 1)?;
        if !self.eat(")") {
            return Err(invalid("a \"(\" is not closed"));
        }
        if !captures {
            return Ok(node);
        }
        self.closed[number - 1] = true;
        Ok(Node::Group(number, Box::new(node)))
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Result<Item> {
        if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            return self.numbered_escape();
        }
        let Some(letter) = self.take() else { return Err(invalid("it ends with a backslash")) };
        let code = match letter {
            'A' => return Ok(Item::Constraint("^")),
            'Z' => return Ok(Item::Constraint("$")),
            'm' => return Ok(Item::Constraint(WORD_START)),
            'M' => return Ok(Item::Constraint(WORD_END)),
            'y' => return Ok(Item::Constraint(r"\b")),
            'Y' => return Ok(Item::Constraint(r"\B")),
            'd' | 'D' => return self.class_escape("digit", letter),
            's' | 'S' => return self.class_escape("space", letter),
            'w' | 'W' => return self.class_escape("word", letter),
            'a' => Some(0x07),
            'b' => Some(0x08),
            't' => Some(0x09),
            'n' => Some(0x0A),
            'v' => Some(0x0B),
            'f' => Some(0x0C),
            'r' => Some(0x0D),
            'e' => Some(0x1B),
            'B' => Some(u32::from('\\')),
            'c' => self.take().map(|c| u32::from(c) & 0x1F),
            'u' => self.digits(16, 4, 4),
            'U' => self.digits(16, 8, 8),
            'x' => self.digits(16, 1, 255),
            _ if letter.is_ascii_alphabetic() => None,
            _ => Some(u32::from(letter)),
        };
        match code {
            Some(code) if code <= MAX_CODE => Ok(Item::Character(code)),
            _ => Err(invalid(&format!("the escape \\{letter} is unknown or malformed"))),
        }
    }

    /// An escape such as `\d`, whose capital stands for all the other characters.
    fn class_escape(&mut self, name: &str, letter: char) -> Result<Item> {
        let set = self.classes.named(name)?;
        Ok(Item::Set(if letter.is_uppercase() { format!("[^{set}]") } else { set }))
    }

    /// Digits are a back reference if there is only one, or such a group. Otherwise they are octal.
    fn numbered_escape(&mut self) -> Result<Item> {
        let start = self.rest;
        if !start.starts_with('0') {
            let number = self.digits(10, 1, 255).unwrap_or(u32::MAX) as usize;
            if number <= self.closed.len().max(9) {
                return Ok(Item::BackReference(number));
            }
            self.rest = start;
        }
        let digits_in_a_byte = if start.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
        match self.digits(8, 1, digits_in_a_byte) {
            Some(code) => Ok(Item::Character(code)),
            None => Err(invalid("an escape is neither a group's number nor octal")),
        }
    }

    /// Reads what follows an opening bracket.
    fn brackets(&mut self) -> Result<String> {
        let mut class = String::from("[");
        if self.eat("^") {
            class.push_str(if self.options.stops_at_newline { r"^\n" } else { "^" });
        }
        let mut is_first = true;
        while is_first || !self.eat("]") {
            if !is_first && self.is_at_range() {
                return Err(invalid("a range of characters has no start"));
            }
            is_first = false;
            let set = match self.member()? {
                Item::Character(low) if self.is_at_range() => {
                    self.take();
                    let Item::Character(high) = self.member()? else {
                        return Err(invalid("a range of characters has no end"));
                    };
                    self.classes.range(low, high)?
                }
                Item::Character(code) => self.classes.single(code),
                Item::Set(set) => set,
                _ => return Err(invalid("an escape between brackets is not a character")),
            };
            class.push_str(&set);
        }
        class.push(']');
        Ok(class)
    }

    fn is_at_range(&self) -> bool {
        self.rest.starts_with('-') && !self.rest.starts_with("-]")
    }

    fn member(&mut self) -> Result<Item> {
        if self.eat("[:") {
            let name = self.until(":]")?;
            return Ok(Item::Set(self.classes.named(name)?));
        }
        if self.eat("[.") {
            return Ok(Item::Character(element(self.until(".]")?)?));
        }
        if self.eat("[=") {
            let code = element(self.until("=]")?)?;
            return Ok(Item::Set(self.classes.single(code)));
        }
        match self.take() {
            Some('\\') => self.escape(),
            Some(c) => Ok(Item::Character(c.into())),
            None => Err(invalid("a \"[\" is not closed")),
        }
    }

    fn until(&mut self, end: &str) -> Result<&'a str> {
        let Some((name, rest)) = self.rest.split_once(end) else {
            return Err(invalid("a \"[\" is not closed"));
        };
        self.rest = rest;
        Ok(name)
    }
}

/// The character in `[.c.]` or `[=c=]`.
fn element(name: &str) -> Result<u32> {
    match name.parse::<char>() {
        Ok(c) => Ok(c.into()),
        Err(_) if name.starts_with(|c: char| c.is_ascii_alphabetic()) => {
            Err(unsupported("a character given by its name"))
        }
        Err(_) => Err(invalid(&format!("\"{name}\" is not one character"))),
    }
}
