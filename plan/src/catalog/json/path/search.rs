//! Follows a path through one value. Items are handed on one at a time, so a search can end early.
//!
//! An error with `Code::BadJsonItem` is one that the standard lets a filter or a caller pass over.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::ops::{ControlFlow, RangeInclusive};

use viewmill_change::json::{Json, Kind, Writer};
use viewmill_change::{Code, Error, Result};

use super::arithmetic::Exact;
use super::syntax::{LAST_LEVEL, Method, Node, Path, Step, Test};
use crate::catalog::text::Patterns;
use crate::running::{MAX_UNWATCHED_ITEMS, check_watch};

/// The most items that one search may meet. Steps such as `.**.**` multiply them.
const MAX_VISITS: usize = 100_000_000;

/// A part of the value that is searched, or a value that the path has computed.
#[derive(Clone)]
pub(super) struct Item<'a>(Cow<'a, [u8]>);

impl<'a> Item<'a> {
    fn of(value: Json<'a>) -> Self {
        Self(value.bytes().into())
    }

    fn made(write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<Self> {
        Writer::single(write).map(|bytes| Self(bytes.into()))
    }

    fn number(number: &Exact) -> Result<Self> {
        number.json().map(|bytes| Self(bytes.into()))
    }

    pub fn json(&self) -> Json<'_> {
        Json::from_bytes(&self.0)
    }

    /// The item for a `part` of its own value.
    fn part(&self, part: Json) -> Self {
        let start = part.bytes().as_ptr().addr() - self.0.as_ptr().addr();
        match self.0 {
            Cow::Borrowed(bytes) => Self(bytes[start..start + part.bytes().len()].into()),
            Cow::Owned(_) => Self(part.bytes().to_vec().into()),
        }
    }
}

/// `Break` says that no more items are wanted.
type Flow = Result<ControlFlow<()>>;
type Give<'g, 'a> = &'g mut dyn FnMut(Item<'a>) -> Flow;

const GO_ON: Flow = Ok(ControlFlow::Continue(()));

fn each<T>(items: impl IntoIterator<Item = T>, mut give: impl FnMut(T) -> Flow) -> Flow {
    for item in items {
        if give(item)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    GO_ON
}

fn misfit(message: impl Into<String>) -> Error {
    Code::BadJsonItem.error(message)
}

/// None for an error that makes a test unknown.
fn unless_misfit<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is(Code::BadJsonItem) => Ok(None),
        other => other.map(Some),
    }
}

/// What a part of a path means by `@` and `last`, and whether it minds what is missing.
#[derive(Clone, Copy)]
struct Place<'p, 'a> {
    current: &'p Item<'a>,
    last: i64,
    forgives: bool,
}

pub(super) struct Search<'p, 'a> {
    path: &'p Path,
    root: Json<'a>,
    variables: Json<'a>,
    patterns: RefCell<&'p mut Patterns>,
    visits: Cell<usize>,
}

impl<'p, 'a> Search<'p, 'a> {
    pub fn new(
        path: &'p Path,
        root: Json<'a>,
        variables: Json<'a>,
        patterns: &'p mut Patterns,
    ) -> Self {
        Self { path, root, variables, patterns: patterns.into(), visits: Cell::new(0) }
    }

    /// Adds the path's items to `items`. With `needs_one`, a lax path ends at the first.
    pub fn run(&self, needs_one: bool, items: &mut Vec<Item<'a>>) -> Result<()> {
        let place =
            Place { current: &Item::of(self.root), last: 0, forgives: !self.path.is_strict };
        self.collect(&self.path.node, place, needs_one, items)
    }

    fn collect(
        &self,
        node: &Node,
        place: Place<'_, 'a>,
        needs_one: bool,
        items: &mut Vec<Item<'a>>,
    ) -> Result<()> {
        const MAX_ITEMS: usize = 10_000_000;
        let mut keep = |item| {
            items.push(item);
            if items.len() > MAX_ITEMS {
                return Err(Code::Limit.error(format!("a path may find at most {MAX_ITEMS} items")));
            }
            if needs_one && !self.path.is_strict { Ok(ControlFlow::Break(())) } else { GO_ON }
        };
        self.items(node, place, &mut keep).map(drop)
    }

    fn count_visit(&self) -> Result<()> {
        self.visits.update(|visits| visits + 1);
        match self.visits.get() {
            MAX_VISITS.. => {
                Err(Code::Limit.error(format!("a path may take at most {MAX_VISITS} steps")))
            }
            visits if visits.is_multiple_of(MAX_UNWATCHED_ITEMS) => check_watch(),
            _ => Ok(()),
        }
    }

    /// A node's items, with the elements of each array in its place if the path is lax.
    fn operands(&self, node: &Node, place: Place<'_, 'a>) -> Result<Vec<Item<'a>>> {
        let mut items = Vec::new();
        self.collect(node, place, false, &mut items)?;
        let mut operands = Vec::new();
        for item in items {
            match item.json().kind() {
                Kind::Array if !self.path.is_strict => {
                    operands.extend(item.json().elements().map(|element| item.part(element)))
                }
                _ => operands.push(item),
            }
        }
        Ok(operands)
    }

    fn items(&self, node: &Node, place: Place<'_, 'a>, give: Give<'_, 'a>) -> Flow {
        match node {
            Node::Root => give(Item::of(self.root)),
            Node::Current => give(place.current.clone()),
            Node::Last => give(Item::made(|out| out.parse(&place.last.to_string()))?),
            Node::Constant(bytes) => give(Item(bytes.clone().into())),
            Node::Variable(name) => {
                let unknown =
                    || Code::UndefinedObject.error(format!("the path has no variable \"{name}\""));
                give(Item::of(self.variables.get(name).ok_or_else(unknown)?))
            }
            Node::Steps(start, steps) => {
                self.items(start, place, &mut |item| self.follow(item, steps, place, true, give))
            }
            Node::Signed { is_negated, operand } => each(self.operands(operand, place)?, |item| {
                let number =
                    Exact::of(item.json()).ok_or_else(|| misfit("a sign needs a number"))?;
                give(if *is_negated { Item::number(&number.negated())? } else { item })
            }),
            Node::Arithmetic(left, symbol, right) => {
                let [left, right] = [self.operands(left, place)?, self.operands(right, place)?];
                let number = |items: &[Item]| {
                    only_number(items)
                        .ok_or_else(|| misfit(format!("{symbol} needs one number on each side")))
                };
                give(Item::number(&number(&left)?.apply(*symbol, &number(&right)?)?)?)
            }
            Node::Test(test) => {
                let truth = self.test(test, place)?;
                give(Item::made(|out| {
                    out.parse(&truth.map_or("null".into(), |it| it.to_string()))
                })?)
            }
        }
    }

    /// Gives what the `steps` lead to from `item`. If it `may_open`, an array stands for its elements.
    fn follow(
        &self,
        item: Item<'a>,
        steps: &[Step],
        place: Place<'_, 'a>,
        may_open: bool,
        give: Give<'_, 'a>,
    ) -> Flow {
        self.count_visit()?;
        let Some((step, rest)) = steps.split_first() else { return give(item) };
        let value = item.json();
        let is_lax = !self.path.is_strict;
        let takes_arrays = matches!(
            step,
            Step::AnyElement
                | Step::Elements(_)
                | Step::Descend(_)
                | Step::Method(Method::Type | Method::Size)
        );
        if value.kind() == Kind::Array && is_lax && may_open && !takes_arrays {
            return each(value.elements(), |element| {
                self.follow(item.part(element), steps, place, false, give)
            });
        }
        let missing = |what: String| if place.forgives { GO_ON } else { Err(misfit(what)) };
        let needs = |what: &str| {
            missing(format!("the path needs {what}, not a JSON {}", value.kind().name()))
        };
        let mut next = |item: Item<'a>| self.follow(item, rest, place, true, give);
        match (step, value.kind()) {
            (Step::Key(key), Kind::Object) => match value.get(key) {
                Some(found) => next(item.part(found)),
                None => missing(format!("the object has no key \"{key}\"")),
            },
            (Step::AnyKey, Kind::Object) | (Step::AnyElement, Kind::Array) => {
                each(value.children(), |child| next(item.part(child)))
            }
            (Step::Key(_) | Step::AnyKey, _) => needs("an object"),
            (Step::AnyElement, _) if is_lax => next(item),
            (Step::Elements(ranges), kind) if kind == Kind::Array || is_lax => {
                let last = if kind == Kind::Array { value.count() as i64 - 1 } else { 0 };
                each(ranges, |(from, to)| {
                    let from = self.index(from, Place { last, ..place })?;
                    let to = to
                        .as_ref()
                        .map_or(Ok(from), |to| self.index(to, Place { last, ..place }))?;
                    if !place.forgives && (from < 0 || from > to || to > last) {
                        return Err(misfit("the path's index is outside the array"));
                    }
                    each(from.max(0)..=to.min(last), |index| {
                        next(item.part(value.element(index).unwrap_or(value)))
                    })
                })
            }
            (Step::Method(Method::Size), kind) if kind == Kind::Array || is_lax => {
                let size = if kind == Kind::Array { value.count() } else { 1 };
                next(Item::made(|out| out.parse(&size.to_string()))?)
            }
            (Step::AnyElement | Step::Elements(_) | Step::Method(Method::Size), _) => {
                needs("an array")
            }
            (Step::Descend(levels), _) => {
                let place = Place { forgives: true, ..place };
                self.descend(&item, 0, levels, &mut |item| {
                    self.follow(item, rest, place, true, give)
                })
            }
            (Step::Filter(test), _) => match self.test(test, Place { current: &item, ..place })? {
                Some(true) => next(item),
                _ => GO_ON,
            },
            (Step::Method(Method::KeyValue), Kind::Object) => {
                each(value.pairs(), |(key, member)| {
                    next(Item::made(|out| self.write_pair(value, key, member, out))?)
                })
            }
            (Step::Method(method), _) => next(method_result(*method, &item)?),
        }
    }

    /// An object's `id` is where it lies in the searched value.
    fn write_pair(&self, object: Json, key: &str, value: Json, out: &mut Writer) -> Result<()> {
        let (whole, start) = (self.root.bytes().as_ptr_range(), object.bytes().as_ptr());
        let id = if whole.contains(&start) { start.addr() - whole.start.addr() } else { 0 };
        out.object(|out| {
            out.key("id").and_then(|()| out.parse(&id.to_string()))?;
            out.key("key").and_then(|()| out.text(key))?;
            out.key("value").and_then(|()| out.value(value))
        })
    }

    fn index(&self, node: &Node, place: Place<'_, 'a>) -> Result<i64> {
        let mut items = Vec::new();
        self.collect(node, place, false, &mut items)?;
        only_number(&items)
            .and_then(|it| it.index())
            .ok_or_else(|| misfit("an index must be one integer"))
    }

    fn descend(
        &self,
        item: &Item<'a>,
        level: u32,
        levels: &RangeInclusive<u32>,
        give: Give<'_, 'a>,
    ) -> Flow {
        self.count_visit()?;
        let is_wanted = match *levels.start() {
            LAST_LEVEL => level > 0 && item.json().is_scalar(),
            first => level >= first,
        };
        if is_wanted && give(item.clone())?.is_break() {
            return Ok(ControlFlow::Break(()));
        } else if level == *levels.end() {
            return GO_ON;
        }
        each(item.json().children(), |child| {
            self.descend(&item.part(child), level + 1, levels, give)
        })
    }

    /// None is unknown.
    fn test(&self, test: &Test, place: Place<'_, 'a>) -> Result<Option<bool>> {
        match test {
            Test::And(first, second) | Test::Or(first, second) => {
                let decides = Some(matches!(test, Test::Or(..)));
                let first = self.test(first, place)?;
                if first == decides {
                    return Ok(decides);
                }
                let second = self.test(second, place)?;
                Ok(if second == decides { decides } else { first.and(second) })
            }
            Test::Not(test) => Ok(self.test(test, place)?.map(|truth| !truth)),
            Test::IsUnknown(test) => Ok(Some(self.test(test, place)?.is_none())),
            Test::Exists(node) => {
                let mut items = Vec::new();
                Ok(unless_misfit(self.collect(node, place, true, &mut items))?
                    .map(|()| !items.is_empty()))
            }
            Test::Compare(left, orders, right) => {
                self.any_pair(left, right, place, |left, right| Ok(compare(left, orders, right)))
            }
            Test::StartsWith(whole, start) => self.any_pair(whole, start, place, |whole, start| {
                Ok(whole
                    .as_text()
                    .zip(start.as_text())
                    .map(|(whole, start)| whole.starts_with(start)))
            }),
            Test::Like(node, pattern, flags) => {
                let nothing = Node::Constant(Json::NULL.bytes().into());
                self.any_pair(node, &nothing, place, |value, _| {
                    let is_match = |text| self.patterns.borrow_mut().is_match(text, pattern, flags);
                    value.as_text().map(is_match).transpose()
                })
            }
        }
    }

    /// Whether some pair of the two nodes' items passes `test`. In a strict path, one pair that
    /// cannot be tested makes that unknown.
    fn any_pair(
        &self,
        left: &Node,
        right: &Node,
        place: Place<'_, 'a>,
        test: impl Fn(Json, Json) -> Result<Option<bool>>,
    ) -> Result<Option<bool>> {
        let Some(lefts) = unless_misfit(self.operands(left, place))? else { return Ok(None) };
        let Some(rights) = unless_misfit(self.operands(right, place))? else { return Ok(None) };
        let decides = if self.path.is_strict { None } else { Some(true) };
        let mut outcome = Some(false);
        for left in &lefts {
            for right in &rights {
                self.count_visit()?;
                match test(left.json(), right.json())? {
                    truth if truth == decides => return Ok(decides),
                    Some(false) => {}
                    other => outcome = other,
                }
            }
        }
        Ok(outcome)
    }
}

fn only_number(items: &[Item]) -> Option<Exact> {
    if let [item] = items { Exact::of(item.json()) } else { None }
}

/// `null` differs from every other value, and is neither above nor below one.
fn compare(left: Json, orders: &[Ordering], right: Json) -> Option<bool> {
    if left.is_null() != right.is_null() {
        return Some(orders == [Ordering::Less, Ordering::Greater]);
    }
    (left.kind() == right.kind() && left.is_scalar())
        .then(|| orders.contains(&left.scalar_key().cmp(right.scalar_key())))
}

fn method_result<'a>(method: Method, item: &Item<'a>) -> Result<Item<'a>> {
    let value = item.json();
    let unfit = || misfit(format!("the path's method cannot take a JSON {}", value.kind().name()));
    let number = || Exact::of(value).ok_or_else(unfit);
    match method {
        Method::Type => Item::made(|out| out.text(value.kind().name())),
        Method::Abs => Item::number(&number()?.abs()),
        Method::Floor => Item::number(&number()?.floor()),
        Method::Ceiling => Item::number(&number()?.negated().floor().negated()),
        Method::Double => {
            let text = value.as_number().map(|it| it.text()).or(value.as_text().map(String::from));
            let float =
                text.ok_or_else(unfit)?.trim().parse::<f64>().ok().filter(|it| it.is_finite());
            let float = float.ok_or_else(|| misfit(".double() needs a finite number"))?;
            if value.kind() == Kind::Number {
                return Ok(item.clone());
            }
            let rounded: f64 = format!("{float:.14e}").parse().expect("it was written as a float");
            Item::made(|out| out.parse(&rounded.to_string()))
        }
        Method::Size | Method::KeyValue => Err(unfit()),
    }
}
