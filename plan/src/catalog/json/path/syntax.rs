//! Reads the text of a path.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use viewmill_change::json::{Json, Writer};
use viewmill_change::text::shortened;
use viewmill_change::{Code, Error, Result};

/// The most operators, steps and brackets in one path. A search goes as deep as they do.
const MAX_PARTS: usize = 200;

/// In `.**{...}`, the level of the scalars.
pub(super) const LAST_LEVEL: u32 = u32::MAX;

pub(super) struct Path {
    /// A missing key is an error, and an array does not stand for its elements.
    pub is_strict: bool,
    pub node: Node,
}

pub(super) enum Node {
    Root,
    Current,
    Last,
    Variable(String),
    /// A value in its binary form.
    Constant(Vec<u8>),
    Steps(Box<Node>, Vec<Step>),
    Signed {
        is_negated: bool,
        operand: Box<Node>,
    },
    Arithmetic(Box<Node>, char, Box<Node>),
    Test(Box<Test>),
}

pub(super) enum Step {
    Key(String),
    AnyKey,
    AnyElement,
    /// Each is an index, or the first and last of a range.
    Elements(Vec<(Node, Option<Node>)>),
    /// `.**`, with the levels that it gives.
    Descend(RangeInclusive<u32>),
    Filter(Test),
    Method(Method),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Type,
    Size,
    Double,
    Ceiling,
    Floor,
    Abs,
    KeyValue,
}

pub(super) enum Test {
    And(Box<Test>, Box<Test>),
    Or(Box<Test>, Box<Test>),
    Not(Box<Test>),
    IsUnknown(Box<Test>),
    Exists(Node),
    /// It holds the orders of the two values for which it is true.
    Compare(Node, &'static [Ordering], Node),
    StartsWith(Node, Node),
    /// With a pattern, and flags as `regexp_like` takes them.
    Like(Node, String, String),
}

const COMPARISONS: [(&str, &[Ordering]); 7] = {
    use Ordering::{Equal, Greater, Less};
    [
        ("==", &[Equal]),
        ("!=", &[Less, Greater]),
        ("<>", &[Less, Greater]),
        ("<=", &[Less, Equal]),
        (">=", &[Greater, Equal]),
        ("<", &[Less]),
        (">", &[Greater]),
    ]
};

const METHODS: [(&str, Method); 7] = [
    ("type", Method::Type),
    ("size", Method::Size),
    ("double", Method::Double),
    ("ceiling", Method::Ceiling),
    ("floor", Method::Floor),
    ("abs", Method::Abs),
    ("keyvalue", Method::KeyValue),
];

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text, parts: 0, filters: 0, subscripts: 0 };
        let is_strict = !parser.takes_word("lax") && parser.takes_word("strict");
        let node = parser.either()?;
        if !parser.rest.trim_start().is_empty() {
            return Err(parser.expected("the end"));
        }
        Ok(Self { is_strict, node })
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    parts: usize,
    /// How many filters and subscripts the place is inside.
    filters: usize,
    subscripts: usize,
}

fn is_word_letter(letter: char) -> bool {
    !letter.is_whitespace() && !"?%$.[]{}()|&!=<>@#,*:-+/\\\"".contains(letter)
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        let place = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        let text = shortened(self.text.into());
        Code::Syntax.error(format!("in the path '{text}', expected {what} at character {place}"))
    }

    fn count_part(&mut self) -> Result<()> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(Code::Limit.error(format!("a path may have at most {MAX_PARTS} parts")));
        }
        Ok(())
    }

    fn takes(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.takes(symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|it| !test(it)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn takes_word(&mut self, word: &str) -> bool {
        self.rest = self.rest.trim_start();
        let before = self.rest;
        let is_next = self.take_while(is_word_letter).eq_ignore_ascii_case(word);
        if !is_next {
            self.rest = before;
        }
        is_next
    }

    /// A text in double quotes, if one is next.
    fn string(&mut self) -> Result<Option<String>> {
        if !self.takes("\"") {
            return Ok(None);
        }
        let mut json = String::from('"');
        let mut letters = self.rest.chars();
        loop {
            match letters.next().ok_or_else(|| self.expected("a closing quote"))? {
                '"' => break,
                '\\' => match letters.next().ok_or_else(|| self.expected("a closing quote"))? {
                    'x' => json.push_str("\\u00"),
                    'v' => json.push_str("\\u000b"),
                    letter if "bfnrtu\"\\".contains(letter) => json.extend(['\\', letter]),
                    letter => json.push(letter),
                },
                letter @ ..' ' => json.push_str(&format!("\\u{:04x}", u32::from(letter))),
                letter => json.push(letter),
            }
        }
        let bytes = Writer::single(|out| out.parse(&(json + "\"")));
        let bytes = bytes.map_err(|_| self.expected("a string with valid escapes"))?;
        self.rest = letters.as_str();
        Ok(Json::from_bytes(&bytes).as_text().map(String::from))
    }

    fn name(&mut self) -> Result<Option<String>> {
        if self.rest.starts_with('"') {
            return self.string();
        }
        Ok(Some(self.take_while(is_word_letter)).filter(|word| !word.is_empty()).map(String::from))
    }

    fn test_of(&self, node: Node) -> Result<Box<Test>> {
        match node {
            Node::Test(test) => Ok(test),
            _ => Err(self.expected("a test, such as @ > 1,")),
        }
    }

    fn either(&mut self) -> Result<Node> {
        let mut node = self.both()?;
        while self.takes("||") {
            let other = self.both()?;
            node = Node::Test(Test::Or(self.test_of(node)?, self.test_of(other)?).into());
        }
        Ok(node)
    }

    fn both(&mut self) -> Result<Node> {
        let mut node = self.comparison()?;
        while self.takes("&&") {
            let other = self.comparison()?;
            node = Node::Test(Test::And(self.test_of(node)?, self.test_of(other)?).into());
        }
        Ok(node)
    }

    fn comparison(&mut self) -> Result<Node> {
        let left = self.sum()?;
        let test =
            if let Some((_, orders)) = COMPARISONS.iter().find(|(symbol, _)| self.takes(symbol)) {
                Test::Compare(left, orders, self.sum()?)
            } else if self.takes_word("starts") && self.takes_word("with") {
                Test::StartsWith(left, self.primary()?)
            } else if self.takes_word("like_regex") {
                let pattern = self.string()?.ok_or_else(|| self.expected("a pattern"))?;
                Test::Like(left, pattern, self.flags()?)
            } else {
                return Ok(left);
            };
        Ok(Node::Test(test.into()))
    }

    /// The flags of `like_regex`, which are XQuery's, in the letters of `regexp_like`.
    fn flags(&mut self) -> Result<String> {
        let given = if self.takes_word("flag") { self.string()? } else { Some(String::new()) };
        let given = given.filter(|flags| flags.chars().all(|flag| "ismq".contains(flag)));
        let given = given.ok_or_else(|| self.expected("the flags i, s, m or q"))?;
        let lines = match (given.contains('s'), given.contains('m')) {
            (false, false) => 'p',
            (false, true) => 'n',
            (true, false) => 's',
            (true, true) => 'w',
        };
        Ok(given.replace(['s', 'm'], "") + &lines.to_string())
    }

    fn operators(&mut self, symbols: &str, operand: fn(&mut Self) -> Result<Node>) -> Result<Node> {
        let mut node = operand(self)?;
        while let Some(symbol) = symbols.chars().find(|symbol| self.takes(&symbol.to_string())) {
            node = Node::Arithmetic(node.into(), symbol, operand(self)?.into());
        }
        Ok(node)
    }

    fn sum(&mut self) -> Result<Node> {
        self.operators("+-", |parser| parser.operators("*/%", Self::signed))
    }

    fn signed(&mut self) -> Result<Node> {
        self.count_part()?;
        let is_negated = self.takes("-");
        if is_negated || self.takes("+") {
            return Ok(Node::Signed { is_negated, operand: self.signed()?.into() });
        } else if self.takes("!") {
            let test = self.signed()?;
            return Ok(Node::Test(Test::Not(self.test_of(test)?).into()));
        }
        let node = self.primary()?;
        let mut steps = Vec::new();
        while let Some(step) = self.step()? {
            self.count_part()?;
            steps.push(step);
        }
        Ok(if steps.is_empty() { node } else { Node::Steps(node.into(), steps) })
    }

    fn bracketed(&mut self) -> Result<Node> {
        self.expect("(")?;
        let node = self.either()?;
        self.expect(")").map(|()| node)
    }

    fn primary(&mut self) -> Result<Node> {
        if let Some(text) = self.string()? {
            return Writer::single(|out| out.text(&text)).map(Node::Constant);
        } else if let Some(word) =
            ["true", "false", "null"].into_iter().find(|it| self.takes_word(it))
        {
            return Writer::single(|out| out.parse(word)).map(Node::Constant);
        } else if self.rest.starts_with('(') {
            let node = self.bracketed()?;
            if self.takes_word("is") && self.takes_word("unknown") {
                return Ok(Node::Test(Test::IsUnknown(self.test_of(node)?).into()));
            }
            return Ok(node);
        }
        match () {
            _ if self.takes("$") => Ok(self.name()?.map_or(Node::Root, Node::Variable)),
            _ if self.filters > 0 && self.takes("@") => Ok(Node::Current),
            _ if self.subscripts > 0 && self.takes_word("last") => Ok(Node::Last),
            _ if self.takes_word("exists") => {
                Ok(Node::Test(Test::Exists(self.bracketed()?).into()))
            }
            _ => self.number(),
        }
    }

    fn number(&mut self) -> Result<Node> {
        let is_digit = |letter: char| letter.is_ascii_digit();
        let whole = self.take_while(is_digit);
        let mut fraction = "";
        if let Some(rest) =
            self.rest.strip_prefix('.').filter(|rest| !rest.starts_with(char::is_alphabetic))
        {
            self.rest = rest;
            fraction = self.take_while(is_digit);
        }
        if whole.is_empty() && fraction.is_empty() {
            return Err(self.expected("a value"));
        }
        let mut text =
            format!("{whole:0>1}{}{fraction}", if fraction.is_empty() { "" } else { "." });
        if self.rest.starts_with(['e', 'E']) {
            text += self.take_while(|letter| "eE+-".contains(letter));
            text += self.take_while(is_digit);
        }
        let bytes = Writer::single(|out| out.parse(&text));
        bytes.map(Node::Constant).map_err(|_| self.expected("a number"))
    }

    fn step(&mut self) -> Result<Option<Step>> {
        Ok(Some(match () {
            _ if self.takes(".") => self.dotted()?,
            _ if self.takes("[") => {
                let step = if self.takes("*") { Step::AnyElement } else { self.indexes()? };
                self.expect("]").map(|()| step)?
            }
            _ if self.takes("?") => {
                self.filters += 1;
                let test = self.bracketed()?;
                self.filters -= 1;
                Step::Filter(*self.test_of(test)?)
            }
            _ => return Ok(None),
        }))
    }

    fn indexes(&mut self) -> Result<Step> {
        self.subscripts += 1;
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.takes(",") {
            let first = self.sum()?;
            ranges.push((first, if self.takes_word("to") { Some(self.sum()?) } else { None }));
        }
        self.subscripts -= 1;
        Ok(Step::Elements(ranges))
    }

    fn level(&mut self) -> Result<u32> {
        if self.takes_word("last") {
            return Ok(LAST_LEVEL);
        }
        self.take_while(|letter| letter.is_ascii_digit())
            .parse()
            .map_err(|_| self.expected("a level"))
    }

    /// What follows a dot.
    fn dotted(&mut self) -> Result<Step> {
        if self.takes("**") {
            if !self.takes("{") {
                return Ok(Step::Descend(0..=LAST_LEVEL));
            }
            let first = self.level()?;
            let last = if self.takes_word("to") { self.level()? } else { first };
            return self.expect("}").map(|()| Step::Descend(first..=last));
        } else if self.takes("*") {
            return Ok(Step::AnyKey);
        }
        let name = self.name()?.ok_or_else(|| self.expected("a key"))?;
        if !self.takes("(") {
            return Ok(Step::Key(name));
        }
        match METHODS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
            Some((_, method)) => self.expect(")").map(|()| Step::Method(*method)),
            None => Err(Code::Unsupported
                .error(format!("the method .{name}() of a path is not supported"))
                .with_hint("take the value as text, and cast that")),
        }
    }
}
