//! The peer: stock differential operators on native tuples, with one worker.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use differential_dataflow::VecCollection;
use differential_dataflow::input::Input;
use differential_dataflow::operators::CountTotal;
use timely::dataflow::ProbeHandle;
use timely::dataflow::operators::Probe;

use crate::workload::Change;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Sums,
    TopTen,
    /// With a table that puts each key in one of 1,000 regions.
    Join,
    Rows,
}

pub const REGIONS: i64 = 1000;

type Collected = Rc<RefCell<Vec<(Vec<i64>, i64)>>>;

/// Ends a dataflow. Only a run that is not timed pays for keeping its output.
fn finish<D: Clone + 'static, R: Clone + Into<i64> + 'static>(
    output: VecCollection<'_, u64, D, R>,
    row: fn(&D) -> Vec<i64>,
    collected: Option<Collected>,
    probe: &ProbeHandle<u64>,
) {
    match collected {
        Some(rows) => output
            .inspect(move |(data, _, diff)| {
                rows.borrow_mut().push((row(data), diff.clone().into()))
            })
            .probe_with(probe),
        None => output.probe_with(probe),
    };
}

/// The time that the changes take and, with `collect`, the sorted result.
pub fn run(
    job: Job,
    changes: Arc<Vec<Change>>,
    keys: i64,
    epoch_rows: usize,
    collect: bool,
) -> (Duration, Vec<Vec<i64>>) {
    timely::execute_directly(move |worker| {
        let (collected, probe) = (Collected::default(), ProbeHandle::new());
        let keep = collect.then(|| collected.clone());
        let (mut input, mut regions, mut stored) = worker.dataflow::<u64, _, _>(|scope| {
            let (input, rows) = scope.new_collection::<(i64, i64), i64>();
            let (regions, region_of) = scope.new_collection::<(i64, i64), i64>();
            let sums = |rows: VecCollection<'_, u64, (i64, i64), i64>, keep| {
                let totals = rows
                    .explode(|(key, value)| Some((key, (1i64, value))))
                    .count_total_core::<i64>();
                finish(totals, |(key, (count, sum))| vec![*key, *count, *sum], keep, &probe);
            };
            let mut stored = None;
            match job {
                Job::Sums => sums(rows, keep),
                Job::Join => {
                    sums(rows.join_map(region_of, |_, value, region| (*region, *value)), keep)
                }
                Job::TopTen => {
                    let tops = rows.reduce(
                        |_, values: &[(&i64, i64)], output: &mut Vec<(Vec<i64>, i64)>| {
                            let copies = values.iter().rev().flat_map(|(value, count)| {
                                std::iter::repeat_n(**value, *count as usize)
                            });
                            output.push((copies.take(10).collect(), 1));
                        },
                    );
                    finish(tops, |(key, top)| [&[*key], &top[..]].concat(), keep, &probe);
                }
                Job::Rows => {
                    let rows = rows.filter(|(_, value)| *value > 0);
                    let arranged = rows.clone().arrange_by_self();
                    arranged.stream.probe_with(&probe);
                    stored = Some(arranged.trace);
                    finish(rows, |(key, value)| vec![*key, *value], keep, &probe);
                }
            }
            (input, regions, stored)
        });
        (0..keys)
            .filter(|_| job == Job::Join)
            .for_each(|key| regions.update((key, key % REGIONS), 1));
        let mut started = Instant::now();
        for (epoch, changes) in (1..).zip([&[][..]].into_iter().chain(changes.chunks(epoch_rows))) {
            changes.iter().for_each(|&(key, value, diff)| input.update((key, value), diff));
            for session in [&mut input, &mut regions] {
                session.advance_to(epoch);
                session.flush();
            }
            worker.step_while(|| probe.less_than(&epoch));
            if let Some(trace) = &mut stored {
                use differential_dataflow::trace::TraceReader;
                trace.set_logical_compaction(timely::progress::frontier::AntichainRef::new(&[
                    epoch,
                ]));
                trace.set_physical_compaction(timely::progress::frontier::AntichainRef::new(&[
                    epoch,
                ]));
            }
            // The first epoch only loads the regions.
            started = if epoch == 1 { Instant::now() } else { started };
        }
        let (elapsed, mut rows) = (started.elapsed(), collected.take());
        differential_dataflow::consolidation::consolidate(&mut rows);
        (
            elapsed,
            rows.into_iter()
                .flat_map(|(row, count)| std::iter::repeat_n(row, count as usize))
                .collect(),
        )
    })
}
