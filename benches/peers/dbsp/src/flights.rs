//! The README's view of each carrier's count, average delay and three worst flights, over a keyed table.
//!
//! A record is as `flights.py` writes it: the primary key, the carrier, and then the delay, the
//! flight's number, its day and whether it is deleted, as little-endian 32-bit integers.

use std::fs::File;

use dbsp::algebra::{F64, UnimplementedSemigroup};
use dbsp::operator::{Fold, Update};
use dbsp::utils::{Tup2, Tup3};
use dbsp::{DBData, Runtime, ZWeight};

use crate::circuits::{Keyed, Take, output};
use crate::epochs::{self, Start};
use crate::{Outcome, flag, number};

const TEXT_KEY_BYTES: usize = 20;
const CARRIER_BYTES: usize = 12;
const NUMBERS_BYTES: usize = 16;
const WORST: usize = 3;

/// The negated delay, the number and the day. In their own order the worst flight is first, and
/// ties fall as they do in Viewmill.
type Flight = Tup3<i32, i32, i32>;

/// A carrier's number of flights, its average delay and its worst flights.
type Summary = Tup3<i64, F64, Vec<Flight>>;

fn collect_worst(worst: &mut Vec<Flight>, flight: &Flight, copies: ZWeight) {
    let room = WORST - worst.len();
    worst.extend(std::iter::repeat_n(flight.clone(), room.min(copies as usize)));
}

fn spell(Tup3(count, average, worst): Summary) -> String {
    let structs = Vec::from_iter(worst.iter().map(|Tup3(negated_delay, flight, day)| {
        format!("{{delay: {}, flight: {flight}, day: {day}}}", -negated_delay)
    }));
    format!("{count},{},\"[{}]\"", average.into_inner(), structs.join(", "))
}

fn view(by_carrier: &Keyed<String, Flight>) -> Take {
    let totals = by_carrier.aggregate_linear(|flight: &Flight| Tup2(1_i64, -i64::from(flight.0)));
    let into_array = <Fold<Flight, _, UnimplementedSemigroup<Vec<Flight>>, _, _>>::new(
        Vec::<Flight>::new(),
        collect_worst,
    );
    // A fold reads its whole group, so it gets only the leaders.
    let worst: Keyed<String, Vec<Flight>> = by_carrier.topk_asc(WORST).aggregate(into_array);
    let summaries = totals.join_index(&worst, |carrier, &Tup2(count, delays), worst| {
        let average = F64::new(delays as f64 / count as f64);
        Some((carrier.clone(), Tup3(count, average, worst.clone())))
    });
    output(summaries, spell)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).expect("the file's text is ASCII")
}

fn array<const BYTES: usize>(bytes: &[u8]) -> [u8; BYTES] {
    bytes.try_into().expect("the field has its type's width")
}

/// Reads what follows the primary key in a record.
fn update(bytes: &[u8]) -> Update<Tup2<String, Flight>, ()> {
    let (carrier, numbers) = bytes.split_at(CARRIER_BYTES);
    let [delay, flight, day, is_deleted] =
        [0, 4, 8, 12].map(|at: usize| i32::from_le_bytes(array(&numbers[at..at + 4])));
    if is_deleted == 1 {
        Update::Delete
    } else {
        Update::Insert(Tup2(text(carrier), Tup3(-delay, flight, day)))
    }
}

fn run_keyed<K: DBData>(file: File, key_bytes: usize, key: impl Fn(&[u8]) -> K) -> Outcome<()> {
    let (circuit, (mut updates, take)) = Runtime::init_circuit(number("--workers")?, |circuit| {
        // No record is a partial update, so there is nothing to patch.
        let (table, updates) = circuit.add_input_map::<K, Tup2<String, Flight>, (), _>(|_, _| {});
        let by_carrier =
            table.map_index(|(_, Tup2(carrier, flight))| (carrier.clone(), flight.clone()));
        Ok((updates, view(&by_carrier)))
    })?;
    let record_bytes = key_bytes + CARRIER_BYTES + NUMBERS_BYTES;
    let feed = |bytes: &[u8]| {
        let records = bytes.chunks_exact(record_bytes).map(|record| record.split_at(key_bytes));
        updates.append(&mut records.map(|(id, rest)| Tup2(key(id), update(rest))).collect());
    };
    epochs::run(Start::now(), circuit, file, record_bytes, feed, take)
}

pub fn run(file: File) -> Outcome<()> {
    match flag("--keys").as_deref() {
        Some("sparse") => run_keyed(file, 8, |bytes| i64::from_le_bytes(array(bytes))),
        Some("uuid") => run_keyed(file, 16, |bytes| u128::from_be_bytes(array(bytes))),
        Some("text") => run_keyed(file, TEXT_KEY_BYTES, text),
        _ => Err("--keys must be sparse, uuid or text".into()),
    }
}
