"""Times to and from text: to_char, to_date and to_timestamp."""

from .time import quoted

MOMENTS = quoted(
    "2025-03-04 05:06:07.012345",
    "2021-01-03 12:00:00",
    "2024-12-31 23:59:59.999999",
    "2000-09-22 00:11:13",
    "1969-08-21 13:00:00.5",
    "0001-01-01 00:00:00",
    "0011-01-01 00:06:07 BC",
    "9999-12-31 12:00:00",
)
OF_ANY_VALUE = [
    "HH HH12 HH24 MI SS MS US FF1 FF2 FF3 FF4 FF5 FF6 SSSS SSSSS AM pm A.M. p.m.",
    "Y,YYY YYYY YYY YY Y CC Q MM RM rm WW W DDD DD",
    "FMHH FMHH24 FMMI FMSS FMMS FMYYYY FMYYY FMYY FMCC FMMM FMRM FMWW FMDDD fmdd",
    "DDth DDTH FMDDth YYYYth HH24th MIth AMth DDSP",
    'yyyy-mm-dd"T"hh24:mi:ss',
    'é "at \\"HH\\"" \\"HH\\" \\HH Hh24 FMFMDD FX "open',
    "",
]
OF_A_DAY = [
    "MONTH Month month MON Mon mon DAY Day day DY Dy dy D BC ad B.C. a.d.",
    "FMMonth FMDAY TMMonth TMDay|TZ tz TZH:TZM OF FMOF",
]
ISO = "IYYY IYY IY I IW IDDD ID J FMIYYY FMIW FMIDDD"

SAMPLES = {
    "ts": ("TIMESTAMP", MOMENTS),
    "tz": ("TIMESTAMPTZ", MOMENTS),
    "date": ("DATE", quoted("2025-03-04", "2021-01-03", "0001-01-01", "0044-03-15 BC")),
    "time": ("TIME", quoted("00:00:00", "15:06:07.1")),
    "span": (
        "INTERVAL",
        quoted(
            "0 seconds",
            "14 months 3 days 100 hours",
            "2 years",
            "-1 year -12 hours -1 second",
            "-1 month -2 days -0.001 seconds",
            "-1234 years -7 months -20 days -30:06:07.123456",
        ),
    ),
    "pattern": ("TEXT", quoted(*OF_ANY_VALUE, *OF_A_DAY, ISO)),
    "span_pattern": ("TEXT", quoted(*OF_ANY_VALUE, *OF_A_DAY)),
    "whole_pattern": (
        "TEXT",
        quoted(
            "YYYY-MM-DD HH24:MI:SS.US BC",
            "YYYYMMDDHH24MISSMS",
            "FMDay, FMDDth FMMonth Y,YYY B.C. HH12 a.m.",
            "Dy Mon DD YY SSSS",
            "IYYY-IW-ID",
            "IYYY IDDD",
            "YYYY DDD",
            "YYYY WW",
            "YYYY RM W",
            "CC YY AD",
            "J SS.FF2",
        ),
    ),
    "digits": (
        "TEXT",
        quoted(
            "2025-03-04",
            "25-3-4",
            " 2025  / 03 . 04 more",
            "20250304",
            "2025-02-30",
            "2025-00-00",
            "-44-03-15",
            "2025-03",
            "2025é03é04",
            "99999999999",
            "",
        ),
    ),
    "digits_pattern": ("TEXT", quoted("YYYY-MM-DD", "YY MM DD", "YYYYMMDD", "YYYYxMMxDD", "FXYYYY-MM-DD", "YYY", "")),
    "clock": ("TEXT", quoted("05", "13:14:15.5", "12:00:60", "1:2:3.0456 -03:30", "24:00", "0:1:2.3 +16", "x")),
    "clock_pattern": ("TEXT", quoted("HH24", "HH:MI:SS", "HH24:MI:SS.MS", "HH24:MI:SS.US TZH:TZM", "HH24 MI SS FF1")),
}

EXPRESSIONS = [
    "to_char({ts}, {pattern})",
    "to_char({tz}, {pattern})",
    "to_char({date}, {pattern})",
    "to_char({time}, {span_pattern})",
    "to_char({span}, {span_pattern})",
    "to_char({ts}, 'YYYY-MM')",
    "to_timestamp(to_char({ts}, {whole_pattern}), {whole_pattern:1})",
    "to_date(to_char({ts}, {whole_pattern}), {whole_pattern:1})",
    "to_date({digits}, {digits_pattern})",
    "to_timestamp({digits}, {digits_pattern})",
    "to_timestamp('2025-03-04 ' || {clock}, 'YYYY-MM-DD ' || {clock_pattern})",
    "to_date('2025 10', 'YYYY IW')",
    "to_date('2025 03 04', 'YYYY MM MM')",
    "to_date('2025 366', 'YYYY DDD')",
    "to_date('2025 Mar', 'YYYY Month')",
    "to_timestamp('2025 UTC', 'YYYY TZ')",
    ("to_char({ts}, '%m/%d %H:%M:%S')", "to_char({ts}, 'MM/DD HH24:MI:SS')"),
    ("date_format({date}, '%b %d, %H')", "to_char({date}, 'Mon DD, HH24')"),
    ("to_char({time}, '%I:%M %p')", "to_char({time}, 'HH:MI AM')"),
    ("to_timestamp('04/03/2025 05', '%Y-%m-%d', '%d/%m/%Y %H')", "TIMESTAMPTZ '2025-03-04 05:00'"),
    ("to_timestamp('2025-06-01 12:00 Europe/Oslo', '%Y-%m-%d %H:%M %Z')", "TIMESTAMPTZ '2025-06-01 10:00'"),
    ("to_timestamp('2025-06-01 12:00 +0300', '%Y-%m-%d %H:%M %z')", "TIMESTAMPTZ '2025-06-01 09:00'"),
    ("to_timestamp('2025-06-01T12:00:00Z')", "TIMESTAMPTZ '2025-06-01 12:00'"),
    ("to_timestamp({ts})", "{ts}::timestamptz"),
    ("to_date('04/03/2025', '%d/%m/%Y')", "DATE '2025-03-04'"),
    ("to_date('2025-03-04')", "DATE '2025-03-04'"),
    ("to_date({ts})", "{ts}::date"),
    ("to_date(20000)", "DATE '1970-01-01' + 20000"),
]
