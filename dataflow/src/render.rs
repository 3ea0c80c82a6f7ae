//! Turns a plan into one worker's dataflow. Timely's and differential's streams stay in this file,
//! and in [`recursion`].
//!
//! No failure of ours may unwind through timely, which would end the worker and all its views. So
//! each operator is called under the view's meter.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use differential_dataflow::{AsCollection, Collection};
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::{Capability, Concatenate, Operator, Probe};
use timely::dataflow::{Scope, Stream};
use timely::worker::Worker;
use viewmill_change::{ChangeBatch, Epoch, Error, Result};
use viewmill_plan::{Expiry, Hop, Horizon, Node, Plan, Step};

use crate::command::Saved;
use crate::exchange::{self, Packet};
use crate::held::Held;
use crate::meter::Meter;
use crate::operators::{
    Aggregate, AsOf, Closed, Combine, Index, Join, Map, Output, Sequence, Shared, Stateful,
    StoredRows, TICK, TestedJoin, Timed, Window, spread,
};
use crate::recursion;
use crate::timers::{STORED_ROWS, Timer, operator_key};
use crate::view::{Input, View};

/// A view lets go of its old rows in this many steps within the time for which it retains them.
const RETENTION_STEPS: i64 = 16;

pub(crate) type Changes<'scope> = Collection<'scope, Epoch, Vec<ChangeBatch>>;
type Packets<'scope> = Stream<'scope, Epoch, Vec<Packet>>;

/// Adds the dataflow of a new `view` to the worker.
pub(crate) fn build(worker: &mut Worker, plan: &Plan, mut view: View) -> Result<View> {
    let built = worker.dataflow(|scope| {
        let mut renderer = Renderer {
            view: &mut view,
            scope,
            rendered: HashMap::new(),
            states: HashMap::new(),
            timer: Timer::default(),
        };
        Error::catch(|| renderer.result(plan))
    });
    match built {
        Ok(()) => Ok(view),
        Err(error) => {
            view.dismantle(worker);
            Err(error)
        }
    }
}

/// Has `logic` take one batch, if the view may go on.
pub(crate) fn metered(meter: &Rc<Meter>, logic: impl FnOnce(&mut Output)) -> Output {
    let mut out = Output::metered(meter);
    meter.guard(|| {
        if out.may_go_on() {
            logic(&mut out);
        }
        Ok(())
    });
    out
}

struct Renderer<'a, 'scope> {
    view: &'a mut View,
    scope: Scope<'scope, Epoch>,
    /// So that a part which the plan repeats is computed once.
    rendered: HashMap<Vec<u8>, Changes<'scope>>,
    /// The operator of each such part that has state.
    states: HashMap<Vec<u8>, Shared<dyn Stateful>>,
    /// It counts the time of the part that is being rendered.
    timer: Timer,
}

impl<'scope> Renderer<'_, 'scope> {
    /// Renders the whole plan. Its rows are stored apart unless its last operator has them anyway.
    fn result(&mut self, plan: &Plan) -> Result<()> {
        let held = match &plan.node {
            _ if plan.has_rows() => self.render(plan)?,
            Node::Map { input, steps } if input.has_rows() => {
                self.view.ending = Some(Rc::new(Map::over(input, steps)?));
                self.view.timers.push((operator_key(&plan.fingerprint()), self.timer.clone()));
                self.render(input)?
            }
            _ => {
                self.view.timers.push((STORED_ROWS, self.timer.clone()));
                self.stored(plan)?
            }
        };
        let timer = self.timer.clone();
        let meter = self.view.meter.clone();
        let emitted = self.view.emitted.clone();
        let ending = self.view.ending.clone();
        let keep = self.each(held.inner, move |batch: ChangeBatch, _: &mut Vec<()>| {
            let (batch, mut emitted) = (meter.keep(batch), emitted.borrow_mut());
            match &ending {
                Some(ending) => {
                    let mut out =
                        timer.count(&meter, || metered(&meter, |out| ending.apply(&batch, out)));
                    emitted.errors.absorb(std::mem::take(&mut out.errors));
                    emitted.changes.extend(out.into_batches().into_iter().map(|it| meter.keep(it)));
                }
                None => emitted.changes.push(batch.clone()),
            }
            emitted.held.push(batch);
        });
        keep.probe_with(&self.view.probe);
        Ok(())
    }

    /// Adds an operator that holds the rows of `plan`.
    fn stored(&mut self, plan: &Plan) -> Result<Changes<'scope>> {
        let (types, memory) = (plan.types.clone(), self.view.memory.clone());
        let changes = self.render(plan)?;
        let packets = self.packets(changes, 0);
        let keys = if plan.append_only { None } else { Some(plan.types.len()) };
        self.stateful(move || StoredRows::new(&types, &memory), vec![packets], keys)
    }

    fn render(&mut self, plan: &Plan) -> Result<Changes<'scope>> {
        let fingerprint = plan.fingerprint();
        if !self.rendered.contains_key(&fingerprint) {
            let outer = std::mem::take(&mut self.timer);
            let changes = self.render_node(plan)?;
            let timer = std::mem::replace(&mut self.timer, outer);
            self.view.timers.push((operator_key(&fingerprint), timer));
            if let Some(held) = self.view.operators.last_mut().filter(|_| plan.has_state()) {
                self.states.insert(fingerprint.clone(), held.state.clone());
                match plan.node {
                    // It emits the rows that expire.
                    Node::Closed { .. } => {}
                    Node::Stored { retain_micros: Some(retain), .. } => {
                        held.expiries = plan.expiries.clone();
                        held.slack_micros = retain / RETENTION_STEPS;
                    }
                    _ => held.expiries = plan.expiries.clone(),
                }
            }
            self.rendered.insert(fingerprint.clone(), changes);
        }
        Ok(self.rendered[&fingerprint].clone())
    }

    fn render_node(&mut self, plan: &Plan) -> Result<Changes<'scope>> {
        Ok(match &plan.node {
            Node::Scan { relation, columns, .. } => {
                let mut input = Input::new();
                let changes = input.to_stream(self.scope).as_collection();
                self.view.scans.push((*relation, columns.clone(), input));
                changes
            }
            Node::Values { rows } => {
                let row = |row: &Vec<_>| Map::new(&[Step::Project(row.clone())], &[]);
                let (rows, seed) = (rows.iter().map(row).collect::<Result<Vec<_>>>()?, self.seed());
                self.stateless(seed, move |seed, out| {
                    rows.iter().for_each(|row| row.apply(&seed, out))
                })
            }
            Node::Map { input, steps } => {
                let (map, input) = (Map::over(input, steps)?, self.render(input)?);
                self.stateless(input, move |batch, out| map.apply(&batch, out))
            }
            Node::Aggregate { input, grouping } => {
                let (own, outline) = (grouping.clone(), input.outline());
                let aggregate = move || Aggregate::new(&own, &outline);
                let changes = self.render(input)?;
                let mut packets = vec![self.packets(changes, Aggregate::CHANGES)];
                if grouping.hop.is_some() || self.scope.peers() > 1 && aggregate()?.is_small() {
                    let combine = Rc::new(RefCell::new(Combine::new(grouping, input)?));
                    let changes = self.scope.concatenate(packets);
                    packets = vec![self.operate(combine, changes, |_| {})];
                }
                if let Some(hop) = &grouping.hop {
                    packets = vec![self.spread(self.scope.concatenate(packets), hop.clone())];
                }
                if grouping.keys.is_empty() {
                    let seed = self.seed();
                    packets.push(self.packets(seed, Aggregate::SEED));
                }
                self.stateful(aggregate, packets, Some(grouping.keys.len()))?
            }
            Node::Join { left, right, joining } => {
                let types = [left.types.clone(), right.types.clone()];
                let keys = Some(joining.null_safe.len());
                let (left, right) = (self.render(left)?, self.render(right)?);
                let packets = vec![self.packets(left, 0), self.packets(right, 1)];
                let joining = joining.clone();
                if joining.counts_by_row() {
                    let join = move || TestedJoin::new(&joining, [&types[0], &types[1]]);
                    self.stateful(join, packets, keys)?
                } else {
                    let join = move || Join::new(&joining, [&types[0], &types[1]]);
                    self.stateful(join, packets, keys)?
                }
            }
            Node::Union { inputs } => {
                let inputs =
                    inputs.iter().map(|input| self.render(input)).collect::<Result<Vec<_>>>()?;
                differential_dataflow::collection::concatenate(self.scope, inputs)
            }
            Node::Window { input, windowing } => {
                let (own, outline) = (windowing.clone(), input.outline());
                let window = move || Window::new(&own, &outline);
                let changes = self.render(input)?;
                let packets = vec![self.packets(changes, 0)];
                self.stateful(window, packets, Some(windowing.partition_keys))?
            }
            Node::Index { input, keys } => {
                let (types, keys, changes) = (plan.types.clone(), *keys, self.render(input)?);
                let packets = vec![self.packets(changes, 0)];
                self.stateful(move || Index::new(&types, keys), packets, Some(keys))?
            }
            Node::Sequence { input, windowing } => {
                let (own, types, changes) =
                    (windowing.clone(), input.types.clone(), self.render(input)?);
                let packets = vec![self.packets(changes, 0)];
                self.stateful(
                    move || Sequence::new(&own, &types),
                    packets,
                    Some(windowing.partition_keys),
                )?
            }
            Node::AsOf { input, windowing } => {
                let (own, types, changes) =
                    (windowing.clone(), input.types.clone(), self.render(input)?);
                let packets = vec![self.packets(changes, 0)];
                self.stateful(
                    move || AsOf::new(&own, &types),
                    packets,
                    Some(windowing.partition_keys),
                )?
            }
            Node::Timed { input } => {
                let (types, changes) = (plan.types.clone(), self.render(input)?);
                let packets = vec![self.packets(changes, 0), self.ticks(None)];
                self.stateful(move || Timed::new(&types), packets, Some(2))?
            }
            Node::Closed { input } => {
                let Expiry { column, horizon, .. } = plan.expiries[0].clone();
                let (types, changes) = (plan.types.clone(), self.render(input)?);
                let packets = vec![self.packets(changes, 0), self.ticks(Some(horizon))];
                self.stateful(move || Closed::new(&types, column), packets, Some(plan.types.len()))?
            }
            Node::Stored { input, .. } => self.stored(input)?,
            Node::Recursive { inputs, recursion } => {
                let mut fed = Vec::new();
                for input in inputs {
                    let (changes, mut refill) = (self.render(input)?, Input::new());
                    fed.push(changes.concat(refill.to_stream(self.scope).as_collection()));
                    self.view.refills.push((self.states[&input.fingerprint()].clone(), refill));
                }
                recursion::render(recursion, fed, self.view)?
            }
        })
    }

    /// The times of a horizon, or with none those of the clock.
    fn ticks(&mut self, horizon: Option<Horizon>) -> Packets<'scope> {
        let mut input = Input::new();
        let times = input.to_stream(self.scope).as_collection();
        self.view.ticks.push((horizon, input));
        self.packets(times, TICK)
    }

    /// Gives each packet's rows once for each window that holds their slice.
    fn spread(&self, packets: Packets<'scope>, hop: Hop) -> Packets<'scope> {
        let (meter, worker) = (self.view.meter.clone(), self.scope.index());
        self.each(packets, move |packet: Packet, made| {
            let mut out = Output::metered(&meter);
            meter.guard(|| spread(&hop, packet.port, &packet.batch, &mut out));
            made.extend(
                out.batches.into_iter().map(|(port, batch)| Packet::new(worker, port, batch)),
            );
        })
    }

    fn seed(&mut self) -> Changes<'scope> {
        let mut input = Input::new();
        let seed = input.to_stream(self.scope).as_collection();
        self.view.seeds.push(input);
        seed
    }

    /// Turns each item into any number of others, on the same worker.
    fn each<I: Clone + 'static, O: Clone + 'static>(
        &self,
        items: Stream<'scope, Epoch, Vec<I>>,
        mut logic: impl FnMut(I, &mut Vec<O>) + 'static,
    ) -> Stream<'scope, Epoch, Vec<O>> {
        items.unary(Pipeline, "Each", |_, _| {
            move |input, output| {
                input.for_each(|time, items| {
                    let mut made = Vec::new();
                    items.drain(..).for_each(|item| logic(item, &mut made));
                    output.session(&time).give_container(&mut made);
                });
            }
        })
    }

    fn stateless(
        &self,
        changes: Changes<'scope>,
        logic: impl Fn(ChangeBatch, &mut Output) + 'static,
    ) -> Changes<'scope> {
        let meter = self.view.meter.clone();
        let emitted = self.view.emitted.clone();
        let timer = self.timer.clone();
        let made = self.each(changes.inner, move |batch, made| {
            let mut out = timer.count(&meter, || metered(&meter, |out| logic(batch, out)));
            emitted.borrow_mut().errors.absorb(std::mem::take(&mut out.errors));
            made.extend(out.into_batches());
        });
        made.as_collection()
    }

    fn packets(&self, changes: Changes<'scope>, port: u8) -> Packets<'scope> {
        let worker = self.scope.index();
        self.each(changes.inner, move |batch, packets| {
            packets.push(Packet::new(worker, port, batch))
        })
    }

    /// Adds an operator whose state is saved. With `keys`, each row first moves to the worker that
    /// holds that many of its first columns.
    fn stateful<T: Stateful + 'static>(
        &mut self,
        make: impl Fn() -> Result<T> + 'static,
        inputs: Vec<Packets<'scope>>,
        keys: Option<usize>,
    ) -> Result<Changes<'scope>> {
        let held = Held::new(make, keys.unwrap_or(Saved::ANYWHERE), self.view.has_trails)?;
        let operator = held.state.clone();
        let note = {
            let (state, trails) = (held.state.clone(), held.trails.clone());
            let memory = self.view.memory.clone();
            move |packet: &Packet| {
                trails.borrow_mut().push(&*state.borrow(), packet.port, &packet.batch, &memory)
            }
        };
        self.view.operators.push(held);
        let mut packets = self.scope.concatenate(inputs);
        let (own, workers) = (self.scope.index(), self.scope.peers());
        let meter = self.view.meter.clone();
        if let Some(keys) = keys.filter(|_| workers > 1) {
            packets = self.each(packets, move |packet: Packet, shares: &mut Vec<Packet>| {
                if packet.port == TICK {
                    return shares.push(packet);
                }
                meter.guard(|| {
                    for (worker, batch) in exchange::split(&packet.batch, keys, workers)? {
                        // Another worker may be slower than this one.
                        let batch = if worker == own { batch } else { meter.keep(batch) };
                        shares.push(Packet::new(worker, packet.port, batch));
                    }
                    Ok(())
                });
            });
        }
        let emitted = self.operate(operator, packets, note);
        Ok(self.each(emitted, |packet, batches| batches.push(packet.batch)).as_collection())
    }

    /// Gives `operator` each packet as it comes, and tells it when the round has no more. While it
    /// then has more to emit, it is called again, each time after the operators that follow it.
    /// Each packet is first shown to `note`.
    fn operate(
        &mut self,
        operator: Shared<dyn crate::operators::Operator>,
        packets: Packets<'scope>,
        note: impl Fn(&Packet) + 'static,
    ) -> Packets<'scope> {
        let scope = self.scope;
        let worker = scope.index();
        let meter = self.view.meter.clone();
        let emitted = self.view.emitted.clone();
        let timer = self.timer.clone();
        // The view keeps the flag of its last operator, which is the one that holds its rows.
        let is_torn = Rc::new(Cell::new(false));
        self.view.is_torn = is_torn.clone();
        let by_worker = Exchange::new(|packet: &Packet| packet.worker as u64);
        packets.unary_frontier(by_worker, "Operate", |_, info| {
            let activator = scope.activator_for(info.address);
            let mut open: Option<Capability<Epoch>> = None;
            move |(input, frontier), output| {
                let mut arrived: Vec<Packet> = Vec::new();
                input.for_each(|time, packets| {
                    open = open.take().or_else(|| time.retain_least(0));
                    arrived.append(packets);
                });
                let Some(time) = open.take() else {
                    return;
                };
                let is_complete = !frontier.less_equal(time.time());
                let mut has_more = false;
                let mut out = Output::metered(&meter);
                let work = || {
                    arrived.iter().for_each(&note);
                    let mut operator = operator.borrow_mut();
                    is_torn.set(true);
                    for Packet { port, batch, .. } in arrived {
                        if out.may_go_on() {
                            operator.receive(port, batch, &mut out)?;
                        }
                    }
                    if is_complete && !out.is_stopped() {
                        operator.finish(&mut out)?;
                        has_more = operator.has_more();
                    }
                    is_torn.set(false);
                    Ok(())
                };
                timer.count(&meter, || meter.guard(work));
                emitted.borrow_mut().errors.absorb(out.errors);
                let packet = |(port, batch)| Packet::new(worker, port, batch);
                let mut packets: Vec<Packet> = out.batches.into_iter().map(packet).collect();
                output.session(&time).give_container(&mut packets);
                if has_more {
                    activator.activate();
                }
                if has_more || !is_complete {
                    open = Some(time);
                }
            }
        })
    }
}
