//! The quick ways to read integers and instants, held against other readers.

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type, TimestampMicrosecondType};
use rand::prelude::*;
use viewmill_change::{parsed, types};

#[test]
fn integers_of_every_length_are_read_and_other_texts_are_not() {
    for seed in crate::seeds(2000) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut text = || {
            let mut text = String::from(if random.random_bool(0.3) { "-" } else { "" });
            for _ in 0..random.random_range(0..=20) {
                let choices = if random.random_bool(0.02) { "/:a-.é" } else { "0123456789" };
                text.extend(choices.chars().choose(&mut random));
            }
            random.random_bool(0.9).then_some(text)
        };
        let texts = StringArray::from_iter([text(), text(), text()]).slice(seed as usize % 2, 2);
        let wide = parsed(&texts, &DataType::Int64).unwrap();
        let narrow = parsed(&texts, &DataType::Int32).unwrap();
        let read = wide.as_primitive::<Int64Type>().iter().zip(narrow.as_primitive::<Int32Type>());
        for (text, read) in texts.iter().zip(read) {
            let text = text.unwrap_or_default();
            assert_eq!(read, (text.parse().ok(), text.parse().ok()), "{text:?}");
        }
    }
}

#[test]
fn an_instant_is_read_with_any_offset() {
    // 2025-03-04 05:06:07.25 in UTC, by `date +%s`.
    const MICROS: i64 = 1_741_064_767_250_000;
    for text in [
        "2025-03-04T05:06:07.25Z",
        "2025-03-04 05:06:07.250+00",
        "2025-03-04 05:06:07.250000+00:00",
        "2025-03-04 06:06:07.25+01:00",
    ] {
        let read = parsed(&StringArray::from(vec![text]), &types::timestamptz()).unwrap();
        assert_eq!(read.data_type(), &types::timestamptz());
        assert_eq!(read.as_primitive::<TimestampMicrosecondType>().value(0), MICROS, "{text}");
    }
}
