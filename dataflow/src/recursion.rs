//! `WITH RECURSIVE`, on differential's `iterate`, with its arrangements, `join` and `reduce`.
//!
//! Our own operators keep no history, so repeating them until they are quiet would let the rows of a
//! cycle hold each other up after their cause is deleted. Differential keeps each change with the round
//! that made it, and so takes back exactly what a deletion had led to.
//!
//! Inside the loop a row is `arrow-row` bytes, in two parts so that the first can be a join's key. Filters
//! and expressions decode a batch of them, and are our usual map.
//!
//! State: the rows of each join's sides and of the result, by round. It is in memory, and is not saved
//! but worked out again from the inputs. Work for one change: the rows whose rounds it changes.

use std::cell::Cell;
use std::num::Wrapping;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::datatypes::DataType;
use arrow::row::RowConverter;
use differential_dataflow::operators::Iterate;
use differential_dataflow::{AsCollection, VecCollection};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::dataflow::{Scope, Stream};
use timely::order::Product;
use timely::progress::Timestamp;
use viewmill_change::{ChangeBatch, Code, Epoch, Result, decode_rows};
use viewmill_plan::ranking::converter;
use viewmill_plan::{JoinKind, Joining, LoopNode, Looped, Recursion, Scalar, SortKey, Step};

use crate::meter::Meter;
use crate::operators::{Map, Shared};
use crate::render::{Changes, metered};
use crate::view::{Emitted, View};

/// The most copies of one row. Below it, a join's products cannot wrap around.
const MAX_COPIES: u64 = 1 << 32;

type Row = (Box<[u8]>, Box<[u8]>);
/// An overflow must not panic inside timely.
type Diff = Wrapping<i64>;
type Round = Product<Epoch, u64>;
type Rows<'scope, T = Round> = VecCollection<'scope, T, Row, Diff>;

/// Turns batches into rows whose first part has so many of their columns, and back.
struct Codec {
    whole: RowConverter,
    parts: [RowConverter; 2],
    keys: usize,
    width: usize,
}

impl Codec {
    fn new(types: &[DataType], keys: usize) -> Result<Self> {
        let fields =
            Vec::from_iter(types.iter().map(|of| (of.clone(), SortKey::ascending(0).options())));
        let parts = [converter(&fields[..keys])?, converter(&fields[keys..])?];
        Ok(Self { whole: converter(&fields)?, parts, keys, width: types.len() })
    }

    fn encode<T: Clone>(&self, batch: &ChangeBatch, time: &T, rows: &mut Vec<(Row, T, Diff)>) {
        let part = |converter: &RowConverter, columns: &[ArrayRef]| -> Vec<Box<[u8]>> {
            if columns.is_empty() {
                return vec![Box::default(); batch.len()];
            }
            let encoded = converter.convert_columns(columns).expect("the columns have their types");
            encoded.iter().map(|row| row.data().into()).collect()
        };
        let (keys, rest) = batch.columns().split_at(self.keys);
        let encoded = part(&self.parts[0], keys).into_iter().zip(part(&self.parts[1], rest));
        rows.extend(
            encoded.zip(batch.diffs()).map(|(row, diff)| (row, time.clone(), Wrapping(*diff))),
        );
    }

    /// The rows may be cut in two at any column.
    fn decode<T>(&self, rows: &[(Row, T, Diff)]) -> ChangeBatch {
        let diffs = Vec::from_iter(rows.iter().map(|(.., diff)| diff.0));
        if self.width == 0 {
            return ChangeBatch::new(Vec::new(), diffs);
        }
        let joined =
            Vec::from_iter(rows.iter().map(|((first, rest), ..)| [&first[..], rest].concat()));
        let parser = self.whole.parser();
        ChangeBatch::new(
            decode_rows(&self.whole, joined.iter().map(|row| parser.parse(row))),
            diffs,
        )
    }
}

/// Turns each vector of items into another, on the same worker. `logic` is told the times that it came at.
fn each_vector<'scope, T: Timestamp, I: Clone + 'static, O: Clone + 'static>(
    items: Stream<'scope, T, Vec<I>>,
    logic: impl Fn(&[T], Vec<I>) -> Vec<O> + 'static,
) -> Stream<'scope, T, Vec<O>> {
    items.unary(Pipeline, "EachVector", |_, _| {
        move |input, output| {
            input.for_each(|time, items| {
                let mut made = logic(time.stamp().elements(), std::mem::take(items));
                output.session(&time).give_container(&mut made);
            });
        }
    })
}

/// The rows of `recursion`, given the changes of its `inputs`.
pub(crate) fn render<'scope>(
    recursion: &Recursion,
    inputs: Vec<Changes<'scope>>,
    view: &View,
) -> Result<Changes<'scope>> {
    let types = &recursion.step.types;
    let mut outcome = Ok(());
    let result = inputs[0].inner.scope().iterate(|scope, own: Rows| {
        let (meter, emitted) = (view.meter.clone(), view.emitted.clone());
        let is_refilling = view.is_refilling.clone();
        let renderer =
            Renderer { scope, inputs: &inputs, own: own.clone(), meter, emitted, is_refilling };
        renderer.round(recursion).unwrap_or_else(|error| {
            outcome = Err(error);
            own.filter(|_| false)
        })
    });
    outcome?;

    let codec = Codec::new(types, 0)?;
    let (meter, is_refilling) = (view.meter.clone(), view.is_refilling.clone());
    let changes = each_vector(result.consolidate().inner, move |_, rows| {
        if is_refilling.get() {
            return Vec::new();
        }
        metered(&meter, |out| out.emit(codec.decode(&rows))).into_batches()
    });
    Ok(changes.as_collection())
}

struct Renderer<'a, 'outer, 'scope> {
    scope: Scope<'scope, Round>,
    inputs: &'a [Changes<'outer>],
    own: Rows<'scope>,
    meter: Rc<Meter>,
    emitted: Shared<Emitted>,
    is_refilling: Rc<Cell<bool>>,
}

/// One copy of each row, which must all be in their first part.
fn distinct(rows: Rows) -> Rows {
    rows.reduce(|_, counts, output: &mut Vec<(Box<[u8]>, Diff)>| {
        if counts[0].1.0 > 0 {
            output.push((Box::default(), Wrapping(1)));
        }
    })
}

/// Each two rows with the same first part, side by side.
fn pairs<'scope>(left: Rows<'scope>, right: Rows<'scope>) -> Rows<'scope> {
    left.join_map(right, |key, left, right| {
        ([&key[..], left].concat().into(), [&key[..], right].concat().into())
    })
}

impl<'scope> Renderer<'_, '_, 'scope> {
    /// The rows that follow from those of the last round. They stop once the view has failed.
    fn round(&self, recursion: &Recursion) -> Result<Rows<'scope>> {
        let Recursion { step, is_distinct, max_rounds } = recursion;
        let width = step.types.len();
        let rows = self.input(0, &step.types, width)?.concat(self.keyed(step, width)?);
        let rows = if *is_distinct { distinct(rows) } else { rows.consolidate() };
        let (meter, max_rounds) = (self.meter.clone(), *max_rounds);
        let checked = each_vector(rows.inner, move |_, rows| {
            meter.guard(|| {
                rows.iter().try_for_each(|(_, round, diff)| check(round.inner, max_rounds, diff.0))
            });
            if meter.failure().is_some() { Vec::new() } else { rows }
        });
        Ok(checked.as_collection())
    }

    fn input(&self, at: usize, types: &[DataType], keys: usize) -> Result<Rows<'scope>> {
        let (codec, meter) = (Codec::new(types, keys)?, self.meter.clone());
        let rows = each_vector(self.inputs[at].inner.clone(), move |epochs, batches| {
            let mut rows = Vec::new();
            metered(&meter, |_| {
                batches.iter().for_each(|batch| codec.encode(batch, &epochs[0], &mut rows))
            });
            rows
        });
        Ok(rows.as_collection().enter(self.scope))
    }

    /// The rows of `looped`, with so many `keys` in their first part.
    fn keyed(&self, looped: &Looped, keys: usize) -> Result<Rows<'scope>> {
        match &looped.node {
            LoopNode::Input(at) => self.input(*at, &looped.types, keys),
            LoopNode::Map { input, steps } => {
                self.mapped(self.rows(input)?, &input.types, steps, keys)
            }
            _ => self.mapped(self.rows(looped)?, &looped.types, &[], keys),
        }
    }

    /// The rows of `looped`, cut in two at any column.
    fn rows(&self, looped: &Looped) -> Result<Rows<'scope>> {
        match &looped.node {
            LoopNode::Own => Ok(self.own.clone()),
            LoopNode::Input(_) | LoopNode::Map { .. } => self.keyed(looped, 0),
            LoopNode::Join { left, right, joining } => self.join(left, right, joining),
            LoopNode::Union(parts) => {
                let parts = parts.iter().map(|part| self.rows(part)).collect::<Result<Vec<_>>>()?;
                Ok(differential_dataflow::collection::concatenate(self.scope, parts))
            }
        }
    }

    /// Takes `rows` of some `types` through `steps`, and leaves so many `keys` in their first part.
    fn mapped(
        &self,
        rows: Rows<'scope>,
        types: &[DataType],
        steps: &[Step],
        keys: usize,
    ) -> Result<Rows<'scope>> {
        let made = steps.iter().try_fold(types.to_vec(), |types, step| step.types(&types))?;
        let (decoder, map, encoder) =
            (Codec::new(types, 0)?, Map::new(steps, types)?, Codec::new(&made, keys)?);
        let (meter, emitted) = (self.meter.clone(), self.emitted.clone());
        let is_refilling = self.is_refilling.clone();
        let mapped = each_vector(rows.inner, move |_, mut rows| {
            rows.sort_by_key(|(_, round, _)| (round.outer, round.inner));
            let mut made = Vec::new();
            for rows in rows.chunk_by(|one, other| one.1 == other.1) {
                let out = metered(&meter, |out| {
                    map.apply(&decoder.decode(rows), out);
                    out.batches
                        .iter()
                        .for_each(|(_, batch)| encoder.encode(batch, &rows[0].1, &mut made));
                });
                if !is_refilling.get() {
                    emitted.borrow_mut().errors.absorb(out.errors);
                }
            }
            made
        });
        Ok(mapped.as_collection())
    }

    fn join(&self, left: &Looped, right: &Looped, joining: &Joining) -> Result<Rows<'scope>> {
        let keys = joining.null_safe.len();
        let left_rows = self.keyed(left, keys)?;
        let both = [&left.types[..], &right.types].concat();
        let mut matches = pairs(left_rows.clone(), self.keyed(right, keys)?);
        if let Some(condition) = &joining.condition {
            matches = self.mapped(matches, &both, &[Step::Filter(condition.clone())], 0)?;
        }
        if joining.kind == (JoinKind::Pairs { outer: [false, false] }) {
            return Ok(matches);
        }

        let width = left.types.len();
        let own_columns = || (0..width).map(Scalar::Column);
        let matched =
            self.mapped(matches.clone(), &both, &[Step::Project(own_columns().collect())], width)?;
        let all = self.mapped(left_rows, &left.types, &[], width)?;
        let with_match =
            pairs(all.clone(), distinct(matched)).map(|(row, _)| (row, Box::default()));
        let without_match = all.concat(with_match.clone().negate());
        let extended = |rows, more: Vec<ArrayRef>| {
            let columns =
                own_columns().chain(more.into_iter().map(|value| Scalar::Literal(vec![value])));
            self.mapped(rows, &left.types, &[Step::Project(columns.collect())], 0)
        };
        let mark = |is_matched: bool| vec![Arc::new(BooleanArray::from(vec![is_matched])) as _];
        Ok(match joining.kind {
            JoinKind::Semi => with_match,
            JoinKind::Anti => without_match,
            JoinKind::Mark => {
                extended(with_match, mark(true))?.concat(extended(without_match, mark(false))?)
            }
            JoinKind::Pairs { .. } => {
                let nulls = right.types.iter().map(|of| new_null_array(of, 1)).collect();
                matches.concat(extended(without_match, nulls)?)
            }
        })
    }
}

/// Fails if a row that changes in some `round` shows that the recursion will not settle.
fn check(round: u64, max_rounds: u64, diff: i64) -> Result<()> {
    if round > max_rounds {
        let message =
            format!("its recursion has not settled after {max_rounds} rounds (max_recursion)");
        Err(Code::Limit.error(message).with_hint(
            "use UNION or bound the depth if the rows have a cycle, or raise OPTIONS (max_recursion = ...)",
        ))
    } else if diff.unsigned_abs() > MAX_COPIES {
        let error = Code::Limit.error("its recursion makes over 2^32 copies of one row");
        Err(error.with_hint("use UNION in the place of UNION ALL"))
    } else {
        Ok(())
    }
}
