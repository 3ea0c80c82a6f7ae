"""Casts between every two types, each type's input syntax, and the text of each value."""


def texts(*lines, type="TEXT"):
    """A sample of NULL and the quoted values, which each line lists with a bar between them."""
    values = [value for line in lines for value in line.split("|")]
    return (type, ["NULL", *("'" + value.replace("'", "''") + "'" for value in values)])


SAMPLES = {
    "boolean": ("BOOLEAN", ["NULL", "true", "false"]),
    "smallint": texts("0|1|-1|32767|-32768", type="SMALLINT"),
    "integer": texts("0|-7|32768|16777217|2147483647|-2147483648", type="INTEGER"),
    "bigint": texts("0|-7|2147483648|9007199254740993|9223372036854775807|-9223372036854775808", type="BIGINT"),
    "decimal": texts("0|0.5|-0.5|2.5|1.005|-0.001|32767.5|999.995|9223372036854775807.5", type="DECIMAL(30,3)"),
    # The first is just above the middle of two REALs, and as a DOUBLE exactly on it.
    "long_decimal": texts("1.000000059604644775390625000001|0.1|-12345678.9", type="DECIMAL(38,30)"),
    "real": texts(
        "0|-0|0.5|1.5|2.5|-2.5|1.1|1.005|999999|1e6|1234565|1234567.89|0.0001|0.00001|16777216|33554448",
        "2097152.25|2147483648|3.4028235e38|1e-45|Infinity|-Infinity",
        type="REAL",
    ),
    "double": texts(
        "0|-0|0.5|2.5|-3.5|1.005|0.1234567890123456789|32767.5|1e14|1e15|123456789012345.6|123456789012345678",
        "0.0001|0.00001|0.000099999|1e22|1e23|2e23|8.41e21|9.5e21|1125899906842624.25|9223372036854775807",
        "-9223372036854775808|1e-40|1e-50|1e50|5e-324|1.7976931348623157e308|Infinity|-Infinity",
        type="DOUBLE PRECISION",
    ),
    "nan": texts("NaN", type="DOUBLE PRECISION"),
    "bytes": texts(r"|a|\x00ff|\xc3a9", type="BYTEA"),
    "date": texts(
        "2024-02-29|1969-12-31|0001-01-01|0999-12-31|0001-12-31 BC|4714-11-24 BC|10000-01-01|5874897-12-31",
        type="DATE",
    ),
    "time": texts("00:00|03:04:05.120|23:59:59.999999|24:00", type="TIME"),
    "timestamp": texts(
        "2024-02-29 03:04:05.120|1969-12-31 23:59:59.999999|0099-01-01|0044-03-15 12:00 BC|290000-01-01 00:00:10",
        type="TIMESTAMP",
    ),
    "timestamptz": texts("2024-03-01 01:00+05:30|1969-12-31 23:59:59.5Z|0044-03-15 12:00Z BC", type="TIMESTAMPTZ"),
    "interval": texts(
        "0|1 day|-1 day|25 hours|-1 hour|-0.5 s|13 mons|-13 mons|-1 mon 2 days 3 hours|1 mon -2 days 3 hours",
        "-1 mon 3 hours|-1 year 2 days -3 hours|1 year 1 mon 1 day 00:00:00.000001",
        type="INTERVAL",
    ),
    "integers": texts("{}|{1,NULL,-3}|{40000}", type="INTEGER[]"),
    "doubles": texts("{1.5,1e20,-0,NULL}|{2.5}", type="DOUBLE PRECISION[]"),
    "booleans": texts("{t,f,NULL}", type="BOOLEAN[]"),
    "words": texts(r'{1," 2"}|{"",NULL,"null","a b","a,b","{","\"","\\",é,[a]}', "{a\u00a0b}", type="TEXT[]"),
    "byte_strings": texts(r'{"\\x00",""}', type="BYTEA[]"),
    "timestamps": texts('{"2024-01-02 03:04:05+01"}', type="TIMESTAMPTZ[]"),
    "grid": texts("{{1,2},{3,NULL}}|{}", type="INTEGER[][]"),
    "boolean_text": texts("t|tr|TRUE|y|ye|on|of|off|n|No|1|0| f |o|01|truee||é"),
    "integer_text": texts("0|+1| 1 |-0|007|-32768|32768|2147483648|9223372036854775808|- 1|1.0|1e2|0x1|1_0||+"),
    "decimal_text": texts(
        "0|1e2|1E+2|15e-1|.5|5.|+.5| 1.005 |-1.005|0.004|5e-3|1e-400|0e400|99999999.994|99999999.995|1e400",
        "0.00000000000000000000000000000000000000000001e44|1e99999999999|Infinity|1e|.|1 2|--1||1,5",
    ),
    "float_text": texts(
        "0|-0|1.5| .5 |5.|1E3|0e-999|1e-320|1e-46|1e39|1e400|1e-400|inf|+inf|-Infinity|nan|-NaN|infinit|1e||1_0"
    ),
    "bytes_text": texts(r"|é|a b|\x|\x4A4b|\x 41 42|a\\b|a\101\000|\x4|\x4g|\x4 1|\X41|a\b|\401|\10"),
    "array_text": texts(
        r'{}|{ }| {1} |{1, 2 }|{1 2}|{"1" }|{\1}|{null,"null",N\ULL}|{a\ }|{ \ a}|{""}|{"a,\"}"}|{[1,2]}',
        '[1:2]={1,2}|{99999999999}|{"1"2}|{1"2"}|{1,}|{,}|{1,{2}}|[1:3]={1,2}|{1}x|{a{b}|1|{"a|',
    ),
    "moment_text": texts(
        "2024-01-02|2024-1-2| 2024/1/2 |2024.1.2|1/2/2024|1-2-24|1/2/70|1/2/69|001-02-03|20240102|240102|2024-366",
        "2024.002|2024 1 2|Jan 2 2024|2 Jan 2024|January 2, 2024|2024-Jan-02|02-JAN-24|Jan-02-2024|2Jan2024",
        "Sept 2 2024|Tue Jan 2 03:04:05 PST 2024|Tuesday, 2 January 2024 03:04:05 GMT|03:04 Jan 2 2024|epoch",
        "0001-01-01 BC|0005-02-29 10:00 BC|2024-01-01 AD|4714-11-24 BC|10000-01-01|20240102T030405|20240102 0304",
        "2024-01-02 3:4|2024-01-02T03:04:05|2024-01-02t03:04z|2024-01-02 3:4.5|2024-01-02 24:00:00",
        "2024-01-02 23:59:60|2024-01-02 3:4:5.1234565|2024-01-02 3:4:5.1234575|2024-12-31 23:59:59.9999999",
        "2024-01-02 12:00 am|2024-01-02 12:00PM|2024-01-02 at 1:30 pm|2024-01-02T030405.5Z|2024-01-02 030405-08",
        "2024-01-02+03|2024-01-02 03:04+5|2024-01-02 03:04-0530|2024-01-02 03:04 + 05:30:15|2024-01-02 03:04 UTC+3",
        "2024-07-02 03:04 EST|2024-07-02 03:04 america/new_york|2024-01-02 03:04 America/Port-au-Prince",
        "2025-10-26 02:30 Europe/Oslo|2025-03-30 02:30 Europe/Oslo|2024-01-02 03:04 Etc/GMT+3",
    ),
    "bad_moment_text": texts(
        "|abc|é|3:04|2024|2024-01|Jan 2024|2024-01-02T03|2024-01-02T|2024-01/02|2024-01-02 3 pm|2024-01-02 03:04 Foo",
        "2024-01-02 03:04+00 UTC|2024-01-02 2024-01-02|0000-01-01|0000-01-01 00:00:00|2023-02-29|2024-13-01",
        "24-01-02|0004-02-29 BC|4714-11-23 BC|5874898-01-01|99999999999-01-01|2024-01-02 24:00:01|2024-01-02 10:60",
        "2024-01-02 13:00 pm|2024-01-02 03:04+16|2024-01-02 03:04+05:60|2024-01-02 03:04 Foo/Bar",
    ),
    "time_text": texts(
        "3:04|03:04:05.678|3:04 pm|12:00 AM|030405|0304|030405.5|T03:04|03:04.5|24:00|23:59:60|23:59:59.9999999",
        "03:04+03|030405-08|03:04 EST|2024-01-02 03:04:05|2024-01-02 03:04 Europe/Oslo|allballs",
        "|3|304|epoch|2024-01-02|24:00:00.1|25:00|2561|03:04:05:06|03:04+16",
    ),
    "interval_text": texts(
        "1|-1.5|- 1|.5|1 day 2|1 2 hours|1 2:03|-1 2:03:04|-1 -2:03|1.5 day 2:03|2:03 1 day|2:03.5|100:00|2:03:60",
        "2:03:04.1234567|1-2|-1-2|1-2 3 4:05:06|1-2 1 year|1 day 1 week|1 s 1 ms 1 us|1d2h3m4s|1h30m|1 DAY, 2 Hours",
        "1 y 1 mon 1 w|1 mil 1 c 1 dec|2 millennia 2 centuries 2 decades|1 yr 1 hr 1 min 1 sec 1 msec 1 usec",
        "3 milliseconds 4 microseconds|1 day ago|@ 1 day -2 hours ago|1.5 years|1.05 years|0.375 years|1.55 decades",
        "1.55 mons|-1.55 mons|1.5 weeks|1.1 days|0.5 us|0.6 us|-1.5 us|0:0:0.0000015|-2147483648 days|2562047 hours",
        "P1Y2M3DT4H5M6S|P1W|P1.5Y|P1.5M|PT1.5H|P-1DT-1.5S|PT|P0001-02-03T04:05:06|P00010203T040506|P1DT04:05",
    ),
    "bad_interval_text": texts(
        "|day|ago|@|1 2|1e3|1/2|1-2-3|1 day 1 day|1 hour 2:03|1.5 s 1 ms|1 nanosecond|1 quarter|P|p1d|P1H|PT1D",
        "1h-30m|2:60|1-12|2147483648 days|-2147483648 days ago|99999999999999999999 s|178956971 years",
    ),
}

NUMBERS = ["smallint", "integer", "bigint", "decimal", "long_decimal", "real", "double"]
NUMBER_TYPES = ["SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE PRECISION", "DECIMAL(5,2)", "DECIMAL(38,18)"]
MOMENT_TYPES = ["DATE", "TIMESTAMP", "TIMESTAMPTZ"]
OTHERS = ["boolean", "nan", "bytes", "date", "time", "timestamp", "timestamptz", "interval"]
ARRAYS = ["integers", "doubles", "booleans", "words", "byte_strings", "timestamps"]


def casts(names, types):
    """Each sample as each type. The result is a text that is no number, so that its spelling is compared too."""
    return [f"'=' || CAST(CAST({{{name}}} AS {type}) AS TEXT)" for name in names for type in types]


def all_null(name, types):
    """`TRY_CAST` of texts that PostgreSQL refuses."""
    return [(f"TRY_CAST({{{name}}} AS {type})", f"CAST(NULLIF({{{name}}}, {{{name}}}) AS {type})") for type in types]


EXPRESSIONS = [
    *(f"{{{name}}}" for name in NUMBERS + OTHERS + ARRAYS),
    *casts(NUMBERS + OTHERS + ARRAYS + ["grid"], ["TEXT"]),
    *casts(NUMBERS, NUMBER_TYPES),
    *casts(["nan"], ["INTEGER", "REAL"]),
    *casts(["integer"], ["BOOLEAN"]),
    *casts(["boolean"], ["INTEGER", "DOUBLE PRECISION", "DECIMAL(5,2)", "DATE"]),
    *casts(["decimal", "double"], ["BOOLEAN", "TIMESTAMP", "INTERVAL", "BYTEA"]),
    *casts(["date", "time", "timestamp", "timestamptz", "interval"], [*MOMENT_TYPES, "TIME", "INTERVAL"]),
    *casts(["integers", "doubles", "words"], ["SMALLINT[]", "DECIMAL(5,2)[]", "TEXT[]", "INTEGER"]),
    *casts(["booleans"], ["TEXT[]", "INTEGER[]", "DATE[]"]),
    *casts(["grid"], ["TEXT[][]"]),
    *casts(["boolean_text"], ["BOOLEAN"]),
    *casts(["integer_text"], ["SMALLINT", "INTEGER", "BIGINT"]),
    *casts(["decimal_text"], ["DECIMAL(10,2)", "DECIMAL(38,0)", "DECIMAL(38,38)"]),
    *casts(["float_text"], ["REAL", "DOUBLE PRECISION"]),
    *casts(["bytes_text"], ["BYTEA"]),
    *casts(["array_text"], ["TEXT[]", "INTEGER[]"]),
    *casts(["moment_text", "bad_moment_text"], MOMENT_TYPES),
    *casts(["time_text"], ["TIME"]),
    *casts(["interval_text", "bad_interval_text"], ["INTERVAL"]),
    *all_null("bad_moment_text", MOMENT_TYPES),
    *all_null("bad_interval_text", ["INTERVAL"]),
    ("CAST({bigint} AS BOOLEAN)", "{bigint} <> 0"),
    ("CAST({boolean} AS BIGINT)", "CAST({boolean} AS INTEGER)"),
    ("TRY_CAST({integers} AS SMALLINT[])", "CAST(NULLIF({integers}, '{{40000}}') AS SMALLINT[])"),
    "INTERVAL '1.5' YEAR",
    "INTERVAL '-1.5' DAY",
    "INTERVAL '1.51' MINUTE",
    "INTERVAL '1.5' SECOND",
    "INTERVAL '1 mon 2 days 3 hours' MONTH",
    "INTERVAL '1-2' YEAR TO MONTH",
    "INTERVAL '-1 2' DAY TO HOUR",
    "INTERVAL '1 2:03:04.5' DAY TO MINUTE",
    "INTERVAL '1:02' HOUR TO SECOND",
    "INTERVAL '1:02' MINUTE TO SECOND",
    "INTERVAL '1 2' DAY",
]
