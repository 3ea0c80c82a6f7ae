"""UUIDs, infinite times, times with a precision, numbers under a pattern, and the forms that have words of their own."""


def quoted(*texts):
    return ["NULL", *(f"'{text}'" for text in texts)]


ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
SAMPLES = {
    "id": ("UUID", quoted(ID, "0" * 32, "F" * 32)),
    "written": ("TEXT", quoted(ID.upper(), f"{{{ID}}}", ID.replace("-", ""), ID[:-1], ID + "0", "g" + ID[1:], "")),
    "ts": ("TIMESTAMP", quoted("infinity", "-infinity", "2025-03-04 05:06:07.5", "1969-12-31 23:59:59.9951")),
    "day": ("DATE", quoted("infinity", "-infinity", "2025-03-04")),
    "near": ("DATE", quoted("2025-03-01", "2025-03-02", "2025-03-03")),
    "number": ("NUMERIC(12,3)", ["NULL", "0", "-0.1", "12.345", "-485.8", "1234567.895"]),
    "whole": ("BIGINT", ["NULL", "0", "3", "-12", "485", "10240", "10485760", "2000000000"]),
    "small": ("INTEGER", ["NULL", "0", "1", "9"]),
    "pattern": (
        "TEXT",
        quoted(
            *("999", "0000", "FM999.99", "9,999,999.00", "FM9G999D90", "S999", "999S", "999MI", "999PR", "SG999"),
            *("L999", "999.9EEEE", "999th", "RN", "FMRN", "99V99", '"x"999', ".99", "FM0.0"),
        ),
    ),
    "figure": ("TEXT", quoted("12", "-12.5", "1,234.50", "12-", "<12>")),
    "reading": ("TEXT", quoted("99", "S99.9", "9,999.99", "99MI", "99PR")),
    "bytes": ("BYTEA", quoted("", "\\x01ff")),
}
EXPRESSIONS = [
    "{written}::uuid",
    "{id} < {id}",
    "{id}::text",
    f"{{id}} = '{ID.replace('-', '')}'",
    "{ts}::text",
    "{ts}::date",
    "{ts}::timestamptz",
    "{ts}::timestamp(0)",
    "{ts}::timestamptz(2)",
    "{ts}::time(1)",
    "{ts} < {day}",
    "{ts} + INTERVAL '1 month'",
    "{ts} - {ts}",
    "{day} + {small}",
    "{day} - {day}",
    "{day}::timestamp",
    "isfinite({ts})",
    "isfinite({day})",
    "date_trunc('month', {ts})",
    "date_part('epoch', {ts})",
    "date_part('month', {day})",
    "to_char({ts}, 'YYYY')",
    "to_jsonb({ts})",
    "({near}, {near}) OVERLAPS ({near}, {near})",
    "({near}, INTERVAL '1 day') OVERLAPS ({near}, {near})",
    "{small} BETWEEN SYMMETRIC {small} AND {small}",
    "{figure} LIKE ANY (ARRAY['1%', {reading}])",
    "trim(LEADING FROM {figure}, '1-')",
    "trim(TRAILING FROM {figure}, '2-')",
    "to_char({number}, {pattern})",
    "to_char({whole}, {pattern})",
    "to_number({figure}, {reading})",
    "min_scale({number})",
    "pg_size_pretty({whole})",
    "get_bit({bytes}, {small})",
    "set_bit({bytes}, {small}, {small})",
    "bit_count({bytes})",
    "pg_typeof({ts})::text",
    "(SELECT percentile_disc(ARRAY[0, 0.5]) WITHIN GROUP (ORDER BY x) FROM generate_series(1, {small}) x)",
]
