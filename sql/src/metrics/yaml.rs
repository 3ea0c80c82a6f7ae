//! YAML as a tree in which every value knows its line and key, and every scalar is text.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};
use viewmill_change::{Code, Error, Result};

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

#[derive(Clone)]
pub(super) struct Node {
    value: Value,
    line: usize,
    column: usize,
    /// The keys that lead to it.
    path: String,
}

struct Loader<'a> {
    events: Parser<'a, saphyr_parser::StrInput<'a>>,
    anchors: HashMap<usize, (Node, usize)>,
    /// The size of what has been made, with each alias written out.
    bytes: usize,
}

fn at_line(line: usize, cause: impl std::fmt::Display) -> Error {
    Code::Syntax.error(format!("line {line} of the YAML: {cause}")).near(line as u64, 1)
}

impl Loader<'_> {
    /// None ends a list, a map or the document.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let Some(next) = self.events.next() else { return Ok(None) };
        let hint = "put a value in quotes if it starts with a backtick or holds ': '";
        let (event, span) = next.map_err(|error| {
            let (line, column) = (error.marker().line(), error.marker().col() + 1);
            at_line(line, error.info()).unplaced().near(line as u64, column as u64).with_hint(hint)
        })?;
        let (line, before) = (span.start.line(), self.bytes);
        self.bytes += 1;
        if depth > MAX_DEPTH || self.bytes > MAX_BYTES {
            return Err(Code::Limit.error(format!(
                "line {line}: the YAML may have at most {} MiB and {MAX_DEPTH} levels",
                MAX_BYTES >> 20
            )));
        }
        let mut items =
            || std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<Vec<_>>>();
        let (value, anchor) = match event {
            Event::StreamStart | Event::DocumentStart(_) | Event::Nothing => {
                return self.node(depth);
            }
            Event::SequenceStart(anchor, _) => (Value::List(items()?), anchor),
            Event::MappingStart(anchor, _) => (
                Value::Map(
                    items()?
                        .chunks_exact(2)
                        .map(|pair| (pair[0].clone(), pair[1].clone()))
                        .collect(),
                ),
                anchor,
            ),
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if ["", "~"].contains(&&*text) => {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => {
                self.bytes += text.len();
                (Value::Text(text.into()), anchor)
            }
            Event::Alias(anchor) => {
                let (node, bytes) = self
                    .anchors
                    .get(&anchor)
                    .ok_or_else(|| at_line(line, "an alias stands inside its own anchor"))?;
                self.bytes += bytes;
                (node.value.clone(), 0)
            }
            Event::SequenceEnd | Event::MappingEnd | Event::DocumentEnd | Event::StreamEnd => {
                return Ok(None);
            }
        };
        let node = Node { value, line, column: span.start.col() + 1, path: String::new() };
        self.anchors.extend((anchor > 0).then(|| (anchor, (node.clone(), self.bytes - before))));
        Ok(Some(node))
    }
}

impl Node {
    pub fn parse(text: &str) -> Result<Self> {
        let mut loader =
            Loader { events: Parser::new_from_str(text), anchors: HashMap::new(), bytes: 0 };
        let root = loader.node(0)?.ok_or_else(|| at_line(1, "it is empty"))?;
        match (loader.node(0)?, loader.node(0)?) {
            (None, None) => Ok(root),
            (Some(second), _) | (_, Some(second)) => {
                Err(at_line(second.line, "a second document begins"))
            }
        }
    }

    /// Names this value's line and key in `error`, which then points at its place in the YAML.
    pub fn blame(&self, error: Error) -> Error {
        error.unplaced().near(self.line as u64, self.column as u64).at(format_args!(
            "line {}, {}",
            self.line,
            if self.path.is_empty() { "the YAML" } else { &self.path }
        ))
    }

    pub fn fault(&self, cause: impl Into<String>) -> Error {
        self.blame(Code::BadOption.error(cause))
    }

    pub fn text(&self) -> Result<&str> {
        if let Value::Text(text) = &self.value {
            Ok(text.trim())
        } else {
            Err(self.fault("it must be one value"))
        }
    }

    /// One of `words`, in any letter case.
    pub fn word<'a>(&self, words: &[&'a str]) -> Result<&'a str> {
        let text = self.text()?;
        words.iter().copied().find(|word| word.eq_ignore_ascii_case(text)).ok_or_else(|| {
            self.fault(format!("it cannot be {text}"))
                .with_hint(format!("it takes one of {}", words.join(", ")))
        })
    }

    pub fn flag(&self) -> Result<bool> {
        Ok(self.word(&["true", "false"])? == "true")
    }

    pub fn list(&self) -> Result<Vec<Node>> {
        let Value::List(items) = &self.value else { return Err(self.fault("it must be a list")) };
        Ok(items
            .iter()
            .enumerate()
            .map(|(at, item)| Node { path: format!("{}[{at}]", self.path), ..item.clone() })
            .collect())
    }

    /// A map that has no keys but `known`.
    pub fn map(&self, known: &[&str]) -> Result<Map> {
        let Value::Map(pairs) = &self.value else {
            return Err(self.fault("it must be a map of keys to values"));
        };
        let mut entries = Vec::<(String, Node)>::new();
        for (key, value) in pairs {
            let name = Node { path: self.path.clone(), ..key.clone() }.text()?.to_string();
            let node = Node {
                path: format!("{}{}{name}", self.path, if self.path.is_empty() { "" } else { "." }),
                line: key.line,
                column: key.column,
                value: value.value.clone(),
            };
            if !known.contains(&name.as_str()) {
                return Err(node
                    .fault("the key is not known")
                    .with_hint(format!("the keys here are {}", known.join(", ")))
                    .suggesting(&name, known));
            } else if entries.iter().any(|(other, _)| *other == name) {
                return Err(node.fault("the key is given twice"));
            }
            entries.push((name, node));
        }
        Ok(Map {
            entries,
            node: Node {
                value: Value::Null,
                line: self.line,
                column: self.column,
                path: self.path.clone(),
            },
        })
    }

    pub fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::json).collect(),
            Value::Map(pairs) => pairs
                .iter()
                .map(|(key, value)| (key.text().unwrap_or_default(), value.json()))
                .collect(),
        }
    }
}

pub(super) struct Map {
    entries: Vec<(String, Node)>,
    pub node: Node,
}

impl Map {
    /// A key with nothing after it counts as absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries
            .iter()
            .find(|(other, node)| other == key && !matches!(node.value, Value::Null))
            .map(|(_, node)| node)
    }

    pub fn required(&self, key: &str) -> Result<&Node> {
        self.get(key).ok_or_else(|| self.node.fault(format!("the key {key} is required")))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key).map(|node| node.text().map(String::from)).transpose()
    }

    pub fn list(&self, key: &str) -> Result<Vec<Node>> {
        self.get(key).map_or(Ok(Vec::new()), Node::list)
    }
}
