//! The ranking and the key table against sorted maps, with groups large enough to have long tails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::prelude::*;
use viewmill::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use viewmill::arrow::compute::SortOptions;
use viewmill::arrow::datatypes::{DataType, Float64Type, Int64Type};
use viewmill_change::{ChangeBatch, KeyTable, Slot};
use viewmill_plan::ranking::{Cut, Leaders, Ranking};

const GROUPS: [Slot; 3] = [0, 1, 2];

/// Sorted by the first ascending with NULL first, then by the second, a float, descending.
type Row = (Option<i64>, std::cmp::Reverse<i8>);

fn lists(leaders: &Leaders) -> Vec<Vec<(Row, i64)>> {
    let columns = leaders.entries.columns();
    let (firsts, seconds) =
        (columns[0].as_primitive::<Int64Type>(), columns[1].as_primitive::<Float64Type>());
    let rows =
        firsts.iter().zip(seconds.values()).map(|(a, b)| (a, std::cmp::Reverse((b * 4.0) as i8)));
    let entries = Vec::from_iter(rows.zip(leaders.entries.diffs().iter().copied()));
    leaders.groups().map(|group| entries[group].to_vec()).collect()
}

fn follow_the_model(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let order = |descending| SortOptions { descending, nulls_first: true };
    let fields = vec![(DataType::Int64, order(false)), (DataType::Float64, order(true))];
    let (limit, spread) =
        ([1, 10, 100][seed as usize % 3], [5, 300, i64::MAX, 40][seed as usize % 4]);
    let mut ranking = Ranking::new(fields, limit, false).unwrap();
    ranking.grow(GROUPS.len());
    let mut model = GROUPS.map(|_| BTreeMap::<Row, i64>::new());
    for round in 0..60 {
        let mut changes: Vec<(Slot, Row, i64)> = Vec::new();
        for (slot, group) in GROUPS.into_iter().zip(&model) {
            let mut rows = Vec::from_iter(group.iter().map(|(row, count)| (slot, *row, -count)));
            match random.random_range(0..4) {
                0 => rows.reverse(),
                1 => {}
                _ => rows.shuffle(&mut random),
            }
            let most = *[0, 3, 30, 30, 2 * rows.len()].choose(&mut random).unwrap();
            changes.extend(rows.into_iter().take(random.random_range(0..=most)));
            for _ in 0..random.random_range(0..[3, 40, 400][slot as usize]) {
                // The first NULL comes late, and a few retractions come before their rows.
                let first = (round < 45 || random.random_bool(0.95))
                    .then(|| random.random_range(-spread..spread));
                let diff = *[1, 1, 1, 1, 1, 1, 1, 3, -1].choose(&mut random).unwrap();
                changes.push((slot, (first, std::cmp::Reverse(random.random_range(-2..2))), diff));
            }
        }
        changes.shuffle(&mut random);
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter(changes.iter().map(|(_, row, _)| row.0))),
            Arc::new(Float64Array::from_iter_values(
                changes.iter().map(|(_, row, _)| f64::from(row.1.0) / 4.0),
            )),
        ];
        let (slots, diffs): (Vec<Slot>, Vec<i64>) =
            changes.iter().map(|change| (change.0, change.2)).unzip();
        ranking.update(&slots, &ChangeBatch::new(columns, diffs));
        changes
            .into_iter()
            .for_each(|(slot, row, diff)| *model[slot as usize].entry(row).or_default() += diff);
        model.iter_mut().for_each(|group| group.retain(|_, count| *count != 0));

        let wanted = |skip: &dyn Fn(usize) -> usize, take| {
            let entries = |group: &BTreeMap<Row, i64>| {
                Vec::from_iter(group.clone().into_iter().skip(skip(group.len())).take(take))
            };
            Vec::from_iter(model.iter().map(entries))
        };
        let limit = if random.random_bool(0.1) { usize::MAX } else { limit };
        let first = ranking.first(&GROUPS, Cut { limit, distinct: true });
        assert_eq!(lists(&first), wanted(&|_| 0, limit), "seed {seed}, round {round}");
        if !seed.is_multiple_of(5) {
            let last = wanted(&|len| len.saturating_sub(1), 1);
            assert_eq!(lists(&ranking.last(&GROUPS)), last, "seed {seed}, round {round}");
        }
        assert_eq!(
            GROUPS.map(|slot| ranking.is_empty(slot)),
            model.each_ref().map(BTreeMap::is_empty)
        );
    }
}

#[test]
fn a_ranking_gives_both_ends_of_each_group() {
    (0..24).for_each(follow_the_model);
}

#[test]
fn keys_keep_their_slots_as_they_become_dense() {
    let (mut random, mut model) = (StdRng::seed_from_u64(1), BTreeMap::<Option<i64>, Slot>::new());
    let mut table = KeyTable::new(&[DataType::Int64]).unwrap();
    for round in 1..60 {
        let key = |_| match random.random_range(0..20) {
            0 => None,
            1 if round > 20 => Some(random.random()),
            _ => Some(random.random_range(0..round * round * 10)),
        };
        let keys = Vec::from_iter((0..300).map(key));
        let column: [ArrayRef; 1] = [Arc::new(Int64Array::from(keys.clone()))];
        assert_eq!(
            table.find(&column, 300),
            Vec::from_iter(keys.iter().map(|key| model.get(key).copied()))
        );
        for (key, slot) in keys.into_iter().zip(table.insert(&column, 300)) {
            assert_eq!(*model.entry(key).or_insert(slot), slot);
        }
        assert_eq!(BTreeSet::from_iter(model.values()).len(), model.len());
        model
            .extract_if(.., |_, _| random.random_bool(0.05))
            .for_each(|(_, slot)| table.remove(slot));
        assert_eq!(table.len(), model.len());
    }
}
