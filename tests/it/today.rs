//! Views that filter on "today" and the like, on an injected clock that crosses changes of the clocks.
//! At each moment a view has what its query gives, which `test_time_zones.py` holds to PostgreSQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use viewmill::{Engine, Options};

use crate::results::lines;

const FILTERS: [&str; 14] = [
    "at >= date_trunc('day', now())",
    "at::date = current_date",
    "day BETWEEN current_date - 1 AND current_date",
    "day < current_date AND at > now() - INTERVAL '30 hours'",
    "at >= date_trunc('month', now()) - INTERVAL '1 month' AND at < date_trunc('week', now())",
    "at > date_trunc('hour', now() - INTERVAL '10 minutes')",
    "at >= current_date + INTERVAL '90 minutes'",
    "at > now() - INTERVAL '1 day'",
    "at <= now() + INTERVAL '1 day 5 minutes' AND at >= now() - INTERVAL '1 day' - INTERVAL '1 hour'",
    "at::timestamp >= date_trunc('day', now() AT TIME ZONE 'Asia/Tokyo')",
    "at >= date_trunc('day', now(), 'Europe/Oslo')",
    "day >= DATE_SUB(CURRENT_DATE('Asia/Kolkata'), INTERVAL 1 DAY)",
    "at >= TIMESTAMP_TRUNC(CURRENT_TIMESTAMP(), WEEK)",
    "day = (now() - INTERVAL '1 day')::date",
];

/// 2025-03-07 and 2025-10-31, two days before New York's clocks change.
const STARTS: [u64; 2] = [1_741_305_600, 1_761_868_800];

fn engine_at(start: u64) -> (Engine, Arc<AtomicU64>) {
    let seconds = Arc::new(AtomicU64::new(start));
    let clock = seconds.clone();
    let now = move || UNIX_EPOCH + Duration::from_secs(clock.load(Ordering::SeqCst));
    let engine = Engine::open(Options::default().workers(2).clock(now)).unwrap();
    let script = format!(
        "CREATE TABLE t AS SELECT at, at::date AS day
         FROM generate_series(to_timestamp({start} - 172800), to_timestamp({start} + 518400), INTERVAL '10 minutes') at;
         INSERT INTO t VALUES (NULL, NULL), ('infinity', 'infinity'), ('-infinity', '-infinity')"
    );
    engine.execute(&script).unwrap();
    (engine, seconds)
}

#[test]
fn a_view_has_what_its_query_gives_at_each_moment() {
    for (zone, start) in
        [("UTC", STARTS[1]), ("America/New_York", STARTS[0]), ("America/New_York", STARTS[1])]
    {
        let (engine, seconds) = engine_at(start);
        let in_zone = |sql: String| {
            lines(&engine, &format!("SET timezone = '{zone}'; SET rewrite = off; {sql}")).unwrap()
        };
        let query = |filter: &str| {
            format!("SELECT count(*) AS n, min(at) AS a, max(at) AS b FROM t WHERE {filter}")
        };
        let (mut views, mut queries) = (Vec::new(), Vec::new());
        for (number, filter) in FILTERS.iter().enumerate() {
            in_zone(format!("CREATE MATERIALIZED VIEW v{number} AS {}; SELECT 1", query(filter)));
            views.push(format!("SELECT {number}, * FROM v{number}"));
            queries.push(format!("SELECT {number}, * FROM ({}) q", query(filter)));
        }
        // Most moments lie in the hours after midnight in New York.
        let minutes = (1..4).flat_map(|day| {
            [0, 239, 240, 300, 330, 359, 360, 390, 420, 450, 900].map(|it| day * 1440 + it)
        });
        for minute in minutes {
            seconds.store(start + 60 * minute, Ordering::SeqCst);
            let [kept, asked] =
                [&views, &queries].map(|all| in_zone(all.join(" UNION ALL ") + " ORDER BY 1"));
            assert_eq!(kept, asked, "{zone}, {minute} minutes after {start}");
        }
    }
}

#[test]
fn today_starts_at_the_midnight_of_the_views_zone() {
    let (engine, seconds) = engine_at(STARTS[0]);
    let view =
        "CREATE MATERIALIZED VIEW today AS SELECT count(*) FROM t WHERE at::date = current_date";
    engine.execute(&format!("SET timezone = 'America/New_York'; {view}")).unwrap();
    // The 9th starts at 05:00 in UTC, and has 23 hours of six rows each.
    for (minute, count) in [
        (2 * 1440 + 299, "144"),
        (2 * 1440 + 300, "138"),
        (3 * 1440 + 239, "138"),
        (3 * 1440 + 240, "144"),
    ] {
        seconds.store(STARTS[0] + 60 * minute, Ordering::SeqCst);
        assert_eq!(lines(&engine, "SELECT * FROM today").unwrap(), [count]);
    }
}

#[test]
fn a_limit_that_goes_back_by_the_calendar_is_refused() {
    let (engine, _) = engine_at(STARTS[0]);
    for filter in [
        "at > now() - INTERVAL '1 month'",
        "at::timestamp > localtimestamp",
        "at::time > localtime",
    ] {
        let view = format!(
            "SET timezone = 'Europe/Oslo'; CREATE MATERIALIZED VIEW v AS SELECT * FROM t WHERE {filter}"
        );
        assert_eq!(engine.execute(&view).unwrap_err().sqlstate(), "0A000", "{filter}");
    }
}

#[test]
fn a_view_is_built_while_its_rows_leave() {
    // Each look at this clock moves it on by a second, in which a row leaves.
    let seconds = Arc::new(AtomicU64::new(0));
    let (clock, step) = (seconds.clone(), Arc::new(AtomicU64::new(1)));
    let pace = step.clone();
    let now = move || {
        let moment = clock.fetch_add(pace.load(Ordering::SeqCst), Ordering::SeqCst);
        UNIX_EPOCH + Duration::from_secs(moment)
    };
    let engine = Engine::open(Options::default().clock(now)).unwrap();
    let script = "
        CREATE TABLE t AS SELECT to_timestamp(n) AS at FROM generate_series(1, 20000) n;
        CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t WHERE at > now()";
    engine.execute(script).unwrap();
    step.store(0, Ordering::SeqCst);
    seconds.store(19_000, Ordering::SeqCst);
    assert_eq!(lines(&engine, "SELECT * FROM v").unwrap(), ["1000"]);
}
