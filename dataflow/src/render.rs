//! Turns a plan into one worker's dataflow. Timely's and differential's generics stay in this file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use differential_dataflow::{AsCollection, Collection};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::{Capability, Concatenate, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, Scope, Stream};
use timely::worker::Worker;
use viewmill_change::{ChangeBatch, Epoch, Error, ErrorCounts, RelationId, Result};
use viewmill_plan::{GroupPart, JoinKind, Node, Plan, StateSize, Step};

use crate::command::Saved;
use crate::exchange::{self, Packet};
use crate::operators::{
    Aggregate, Combine, InnerJoin, Join, Map, Output, Stateful, StoredRows, Timed, Window,
};

type Changes<'scope> = Collection<'scope, Epoch, Vec<ChangeBatch>>;
type Packets<'scope> = Stream<'scope, Epoch, Vec<Packet>>;
type Input = InputHandle<Epoch, CapacityContainerBuilder<Vec<ChangeBatch>>>;
type Shared<T> = Rc<RefCell<T>>;

/// One worker's part of a view.
#[derive(Default)]
pub(crate) struct View {
    dataflow: usize,
    scans: Vec<(RelationId, Vec<usize>, Input)>,
    /// Each gets one row with no columns in the view's first epoch, on the first worker.
    seeds: Vec<Input>,
    needs_seed: bool,
    /// Each gets the time in every epoch, on every worker.
    ticks: Vec<Input>,
    probe: ProbeHandle<Epoch>,
    /// Each operator with state, and the number of key columns that place its rows.
    operators: Vec<(Shared<dyn Stateful>, usize)>,
    /// What turns the rows of the last of them into the view's.
    ending: Option<Rc<Map>>,
    epoch: Shared<EpochOutput>,
}

#[derive(Default)]
struct EpochOutput {
    changes: Vec<ChangeBatch>,
    errors: ErrorCounts,
    /// An operator could not go on.
    failure: Option<Error>,
}

impl View {
    pub fn build(worker: &mut Worker, plan: &Plan, state: Option<Vec<Saved>>) -> Result<Self> {
        let needs_seed = state.is_none() && worker.index() == 0;
        let mut view =
            View { dataflow: worker.next_dataflow_index(), needs_seed, ..View::default() };
        let built = worker.dataflow(|scope| {
            Renderer { view: &mut view, scope, rendered: HashMap::new() }.result(plan)
        });
        let load = |saved: Saved| {
            view.operators[saved.operator].0.borrow_mut().load(saved.part, &saved.rows)
        };
        match built.and_then(|()| state.into_iter().flatten().try_for_each(load)) {
            Ok(()) => Ok(view),
            Err(error) => {
                view.dismantle(worker);
                Err(error)
            }
        }
    }

    pub fn dismantle(self, worker: &mut Worker) {
        worker.drop_dataflow(self.dataflow);
    }

    pub fn reads(&self, relation: RelationId) -> bool {
        self.scans.iter().any(|(scanned, ..)| *scanned == relation)
    }

    /// Gives the view all of its input for `epoch`.
    pub fn feed(
        &mut self,
        epoch: Epoch,
        now_micros: i64,
        changes: &HashMap<RelationId, Vec<ChangeBatch>>,
    ) {
        let send = |input: &mut Input, mut batches: Vec<ChangeBatch>| {
            input.advance_to(epoch);
            input.send_batch(&mut batches);
            input.advance_to(epoch + 1);
        };
        for (relation, columns, input) in &mut self.scans {
            let batches = changes.get(relation).into_iter().flatten();
            send(input, batches.map(|batch| batch.project(columns)).collect());
        }
        let seed =
            std::mem::take(&mut self.needs_seed).then(|| ChangeBatch::new(Vec::new(), vec![1]));
        self.seeds.iter_mut().for_each(|input| send(input, seed.iter().cloned().collect()));
        self.ticks.iter_mut().for_each(|input| send(input, vec![Timed::tick(now_micros)]));
    }

    pub fn deadline(&self) -> Option<i64> {
        self.operators.iter().filter_map(|(state, _)| state.borrow_mut().deadline()).min()
    }

    pub fn is_running(&self, epoch: Epoch) -> bool {
        self.probe.less_equal(&epoch)
    }

    /// The changes to the view's rows and to its errors since the last call.
    pub fn take_output(&self) -> Result<(Vec<ChangeBatch>, ErrorCounts)> {
        let EpochOutput { changes, errors, failure } = self.epoch.take();
        failure.map_or(Ok((changes, errors)), Err)
    }

    pub fn rows(
        &self,
        keys: Option<&ChangeBatch>,
        parts: Option<&[GroupPart]>,
    ) -> Result<Vec<ChangeBatch>> {
        let (last, _) = self.operators.last().expect("every view stores its rows");
        if let Some(parts) = parts {
            return Ok(last.borrow_mut().groups(keys, parts));
        }
        let rows = last.borrow_mut().rows(keys)?;
        let Some(ending) = &self.ending else {
            return Ok(rows);
        };
        let mut out = Output::default();
        rows.iter().for_each(|batch| ending.apply(batch, &mut out));
        Ok(out.into_batches())
    }

    pub fn save(&self) -> Vec<Saved> {
        let save = |(operator, (state, keys)): (usize, &(Shared<dyn Stateful>, usize))| {
            let (parts, keys) = (state.borrow_mut().save(), *keys);
            parts.into_iter().map(move |(part, rows)| Saved { operator, part, keys, rows })
        };
        self.operators.iter().enumerate().flat_map(save).collect()
    }

    pub fn measure(&self) -> Vec<StateSize> {
        self.operators.iter().map(|(state, _)| state.borrow().measure()).collect()
    }
}

struct Renderer<'a, 'scope> {
    view: &'a mut View,
    scope: Scope<'scope, Epoch>,
    /// So that a part which the plan repeats is computed once.
    rendered: HashMap<Vec<u8>, Changes<'scope>>,
}

impl<'scope> Renderer<'_, 'scope> {
    /// Renders the whole plan. Its rows are stored apart unless its last operator has them anyway.
    fn result(&mut self, plan: &Plan) -> Result<()> {
        let has_rows = |plan: &Plan| match &plan.node {
            Node::Window { windowing, .. } => windowing.bound.is_some(),
            other => matches!(other, Node::Aggregate { .. }),
        };
        let mut changes = self.render(plan)?;
        match &plan.node {
            _ if has_rows(plan) => {}
            Node::Map { input, steps } if has_rows(input) => {
                self.view.ending = Some(Rc::new(Map::new(steps, &input.types)?));
            }
            _ => {
                let rows = StoredRows::new(&plan.types)?;
                let packets = self.packets(changes, 0);
                changes = match plan.append_only {
                    true => self.stateful(rows, vec![packets], None),
                    false => self.stateful(rows, vec![packets], Some(plan.types.len())),
                };
            }
        }
        let epoch = self.view.epoch.clone();
        let keep = self.each(changes.inner, move |batch, _: &mut Vec<()>| {
            epoch.borrow_mut().changes.push(batch)
        });
        keep.probe_with(&self.view.probe);
        Ok(())
    }

    fn render(&mut self, plan: &Plan) -> Result<Changes<'scope>> {
        let fingerprint = plan.fingerprint();
        if !self.rendered.contains_key(&fingerprint) {
            let changes = self.render_node(plan)?;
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
                let (map, input) = (Map::new(steps, &input.types)?, self.render(input)?);
                self.stateless(input, move |batch, out| map.apply(&batch, out))
            }
            Node::Aggregate { input, grouping } => {
                let aggregate = Aggregate::new(grouping, input)?;
                let changes = self.render(input)?;
                let mut packets = vec![self.packets(changes, Aggregate::CHANGES)];
                if self.scope.peers() > 1 && aggregate.is_small() {
                    let combine = Rc::new(RefCell::new(Combine::new(grouping, input)?));
                    packets = vec![self.operate(combine, self.scope.concatenate(packets))];
                }
                if grouping.keys.is_empty() {
                    let seed = self.seed();
                    packets.push(self.packets(seed, Aggregate::SEED));
                }
                self.stateful(aggregate, packets, Some(grouping.keys.len()))
            }
            Node::Join { left, right, joining } => {
                let (types, keys) =
                    ([&left.types[..], &right.types], Some(joining.null_safe.len()));
                let (left, right) = (self.render(left)?, self.render(right)?);
                let packets = vec![self.packets(left, 0), self.packets(right, 1)];
                match joining.kind {
                    JoinKind::Pairs { outer: [false, false] } => {
                        self.stateful(InnerJoin::new(joining, types)?, packets, keys)
                    }
                    _ => self.stateful(Join::new(joining, types)?, packets, keys),
                }
            }
            Node::Union { inputs } => {
                let inputs =
                    inputs.iter().map(|input| self.render(input)).collect::<Result<Vec<_>>>()?;
                differential_dataflow::collection::concatenate(self.scope, inputs)
            }
            Node::Window { input, windowing } => {
                let (window, changes) = (Window::new(windowing, input)?, self.render(input)?);
                let packets = vec![self.packets(changes, 0)];
                self.stateful(window, packets, Some(windowing.partition_keys))
            }
            Node::Timed { input } => {
                let (changes, mut ticks) = (self.render(input)?, Input::new());
                let time = ticks.to_stream(self.scope).as_collection();
                self.view.ticks.push(ticks);
                let packets = vec![self.packets(changes, 0), self.packets(time, Timed::TICK)];
                self.stateful(Timed::new(&plan.types)?, packets, Some(2))
            }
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
        let epoch = self.view.epoch.clone();
        let made = self.each(changes.inner, move |batch, made| {
            let mut out = Output::default();
            logic(batch, &mut out);
            epoch.borrow_mut().errors.absorb(std::mem::take(&mut out.errors));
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
    fn stateful(
        &mut self,
        operator: impl Stateful + 'static,
        inputs: Vec<Packets<'scope>>,
        keys: Option<usize>,
    ) -> Changes<'scope> {
        let operator: Shared<dyn Stateful> = Rc::new(RefCell::new(operator));
        self.view.operators.push((operator.clone(), keys.unwrap_or(Saved::ANYWHERE)));
        let mut packets = self.scope.concatenate(inputs);
        let (workers, epoch) = (self.scope.peers(), self.view.epoch.clone());
        if let Some(keys) = keys.filter(|_| workers > 1) {
            packets = self.each(packets, move |Packet { worker, port, batch, .. }, packets| {
                if port == Timed::TICK {
                    return packets.push(Packet::new(worker, port, batch));
                }
                match exchange::split(&batch, keys, workers) {
                    Ok(shares) => packets.extend(
                        shares.into_iter().map(|(worker, batch)| Packet::new(worker, port, batch)),
                    ),
                    Err(error) => epoch.borrow_mut().failure = Some(error),
                }
            });
        }
        self.each(self.operate(operator, packets), |packet, batches| batches.push(packet.batch))
            .as_collection()
    }

    /// Gives `operator` each packet as it comes, and tells it when the epoch has no more.
    fn operate(
        &self,
        operator: Shared<dyn crate::operators::Operator>,
        packets: Packets<'scope>,
    ) -> Packets<'scope> {
        let (worker, epoch) = (self.scope.index(), self.view.epoch.clone());
        let by_worker = Exchange::new(|packet: &Packet| packet.worker as u64);
        packets.unary_frontier(by_worker, "Operate", |_, _| {
            let mut open: Option<Capability<Epoch>> = None;
            move |(input, frontier), output| {
                let (mut operator, mut out) = (operator.borrow_mut(), Output::default());
                let mut outcome = Ok(());
                input.for_each(|time, packets| {
                    open = open.take().or_else(|| time.retain_least(0));
                    for Packet { port, batch, .. } in packets.drain(..) {
                        outcome =
                            outcome.clone().and_then(|()| operator.receive(port, batch, &mut out));
                    }
                });
                let Some(time) = open.take() else {
                    return;
                };
                let complete = !frontier.less_equal(time.time());
                if complete {
                    outcome = outcome.and_then(|()| operator.finish(&mut out));
                }
                let mut epoch = epoch.borrow_mut();
                epoch.errors.absorb(out.errors);
                epoch.failure = epoch.failure.take().or(outcome.err());
                let packet = |(port, batch)| Packet::new(worker, port, batch);
                let mut packets: Vec<Packet> = out.batches.into_iter().map(packet).collect();
                output.session(&time).give_container(&mut packets);
                open = (!complete).then_some(time);
            }
        })
    }
}
