//! The workloads on rows of one key and one integer, each as a circuit.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Display;

use dbsp::algebra::UnimplementedSemigroup;
use dbsp::dynamic::{DataTrait, DynUnit, Erase, WeightTrait};
use dbsp::operator::{Aggregator, Max, Min};
use dbsp::trace::Cursor;
use dbsp::utils::Tup2;
use dbsp::{
    DBData, IndexedZSetHandle, IndexedZSetReader, OrdIndexedZSet, RootCircuit, Stream, ZWeight,
};

/// The result's lines, each with its number of copies.
pub type Lines = BTreeMap<String, ZWeight>;

/// Takes an epoch's output, and adds it to the lines if there are any.
pub type Take = Box<dyn Fn(Option<&mut Lines>) + Send>;

pub type Keyed<K, V> = Stream<RootCircuit, OrdIndexedZSet<K, V>>;

/// Both ends of a group from one cursor, which spares a second aggregate and a join.
#[derive(Clone)]
struct Ends;

impl Aggregator<i64, (), ZWeight> for Ends {
    type Accumulator = Tup2<i64, i64>;
    type Output = Tup2<i64, i64>;
    type Semigroup = UnimplementedSemigroup<Tup2<i64, i64>>;

    fn aggregate<V, R>(&self, cursor: &mut dyn Cursor<V, DynUnit, (), R>) -> Option<Self::Output>
    where
        V: DataTrait + ?Sized,
        R: WeightTrait + ?Sized,
        i64: Erase<V> + Erase<R>,
    {
        let least = Aggregator::<i64, (), ZWeight>::aggregate(&Min, cursor)?;
        Some(Tup2(least, Aggregator::<i64, (), ZWeight>::aggregate(&Max, cursor)?))
    }

    fn finalize(&self, ends: Self::Accumulator) -> Self::Output {
        ends
    }
}

/// Each of the result's lines is a key, a comma and what `spell` makes of the value.
pub fn output<K: DBData + Display, V: DBData>(stream: Keyed<K, V>, spell: fn(V) -> String) -> Take {
    let handle = stream.accumulate_output();
    Box::new(move |lines| {
        let changes = handle.concat();
        let Some(lines) = lines else { return };
        for (key, value, diff) in changes.consolidate().iter() {
            match lines.entry(format!("{key},{}", spell(value))) {
                Entry::Occupied(line) if *line.get() == -diff => _ = line.remove(),
                line => *line.or_default() += diff,
            }
        }
    })
}

fn pair(Tup2(first, second): Tup2<i64, i64>) -> String {
    format!("{first},{second}")
}

fn count_and_sum<K: DBData + Display>(rows: &Keyed<K, i64>) -> Take {
    output(rows.aggregate_linear(|value: &i64| Tup2(1_i64, *value)), pair)
}

/// The handles of the changes and of the keys' regions, and the output.
pub fn build<K: DBData + Display>(
    circuit: &RootCircuit,
    workload: &str,
) -> (IndexedZSetHandle<K, i64>, IndexedZSetHandle<K, i64>, Take) {
    let (rows, changes) = circuit.add_input_indexed_zset::<K, i64>();
    let (dim, regions) = circuit.add_input_indexed_zset::<K, i64>();
    let take = match workload {
        "sum" => count_and_sum(&rows),
        "minmax" => output(rows.aggregate(Ends), pair),
        "top10" => output(rows.topk_desc(10), |value| format!("{value},1")),
        "distinct" => output(rows.distinct_count(), |count| count.to_string()),
        "join" => count_and_sum(&rows.join_index(&dim, |_, value, region| Some((*region, *value)))),
        other => panic!("there is no workload called {other}"),
    };
    (changes, regions, take)
}
