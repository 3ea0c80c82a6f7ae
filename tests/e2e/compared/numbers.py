"""Arithmetic, rounding, and the other functions of numbers."""


def quoted(words):
    return ["NULL", *(f"'{word}'" for word in words.split())]


SAMPLES = {
    "small": ("SMALLINT", quoted("0 1 -1 7 -12 32767 -32768")),
    "int": ("INTEGER", quoted("0 1 -1 18 -45 46341 2147483647 -2147483648")),
    "big": ("BIGINT", quoted("0 1 -1 12 -250 3037000500 9223372036854775807 -9223372036854775808")),
    "real": ("REAL", quoted("0 -0 1.5 -2.5 0.1 1e-30 3e38 NaN Infinity")),
    "double": ("DOUBLE PRECISION", quoted("0 -0 1 -1 0.5 2.5 -3.5 3 1e-300 1000 -1000 1.5e308 NaN Infinity -Infinity")),
    "modest": ("DOUBLE PRECISION", quoted("0 1 2 -3 0.5 10 1000 12.375 -0.125")),
    "ratio": ("DOUBLE PRECISION", quoted("0 -0 0.5 -0.5 1 -1 0.3 -0.999999 1.0000001 1e-20 7 1e200 NaN -Infinity")),
    "angle": (
        "DOUBLE PRECISION",
        quoted("0 -0 1 30 45 60 90 100 135 150 180 210 270 315 360 -30 -90 -180 750 NaN Infinity"),
    ),
    "tiny": ("DOUBLE PRECISION", quoted("5e-324 1e-310")),
    "money": ("DECIMAL(12,2)", quoted("0 0.01 0.50 -0.50 2.50 -7.25 15.00 9999999999.99")),
    "fine": ("DECIMAL(20,6)", quoted("0 0.000001 1.005 -1.994999 3 -55555.555555")),
    "wide": ("DECIMAL(38,9)", quoted("0 0.5 -1.000000005 1234567890.123456789")),
    "bound": ("DECIMAL(4,1)", quoted("0 0.3 1 -2.5")),
    "edge": ("DOUBLE PRECISION", quoted("0 2.5 10 NaN Infinity")),
    "count": ("INTEGER", quoted("0 1 10")),
    "places": ("INTEGER", quoted("0 1 2 5 -1 -2 -10 -50 50")),
    "distance": ("INTEGER", quoted("0 1 15 16 31 32 63 65 -1")),
    "step": ("INTEGER", quoted("0 1 -1 3 -4")),
    "last": ("BIGINT", quoted("9223372036854775805 9223372036854775807")),
    "factors": ("INTEGER", quoted("-1 0 1 5 20 21 33")),
}

INTEGERS = ["{small}", "{int}", "{big}"]
PAIRS_OF_INTEGERS = [*((one, one) for one in INTEGERS), ("{small}", "{int}"), ("{big}", "{int}")]
PAIRS_OF_FLOATS = [
    ("{real}", "{real}"),
    ("{double}", "{double}"),
    ("{real}", "{double}"),
    ("{int}", "{real}"),
    ("{double}", "{money}"),
]
PAIRS_OF_DECIMALS = [("{money}", "{fine}"), ("{wide}", "{wide}"), ("{int}", "{money}"), ("{fine}", "{small}")]

EXPRESSIONS = [
    *(f"{a} {sign} {b}" for sign in "+-*" for a, b in PAIRS_OF_INTEGERS + PAIRS_OF_FLOATS + PAIRS_OF_DECIMALS),
    *(f"{a} / {b}" for a, b in PAIRS_OF_FLOATS + PAIRS_OF_DECIMALS),
    *(f"{a} % {b}" for a, b in PAIRS_OF_INTEGERS + PAIRS_OF_DECIMALS),
    *(f"div({a}, {b})" for a, b in PAIRS_OF_DECIMALS),
    *((f"{a} / {b}", f"{a}::float8 / {b}") for a, b in PAIRS_OF_INTEGERS),
    *((f"div({a}, {b})", f"{a} / {b}") for a, b in PAIRS_OF_INTEGERS),
    "mod({int}, {int})",
    ("mod({modest}, {modest})", "mod({modest}::numeric, {modest}::numeric)"),
    ("div({modest}, {modest})", "div({modest}::numeric, {modest}::numeric)"),
    ("safe_divide({double}, {double})", "{double} / nullif({double}, 0)"),
    ("safe_divide({money}, {fine})", "{money} / nullif({fine}, 0)"),
    ("safe_divide({int}, {int})", "{int}::float8 / nullif({int}, 0)"),
    "{money} + '0.125'",
    "'1e-3' * {money}",
    "{int} + '1'",
    "{double} * '2'",
    "{int} + NULL",
    *(f"{name}({x})" for name in ("-", "abs", "sign") for x in [*INTEGERS, "{real}", "{double}", "{money}", "{wide}"]),
    *(f"{a} {sign} {b}" for sign in "&|#" for a, b in PAIRS_OF_INTEGERS),
    *(f"~ {x}" for x in INTEGERS),
    *(f"{x} {sign} {{distance}}" for sign in ("<<", ">>") for x in INTEGERS),
    *(
        f"{name}({x})"
        for name in ("ceil", "ceiling", "floor", "round", "trunc")
        for x in ("{int}", "{real}", "{double}", "{money}", "{fine}", "{wide}")
    ),
    *(f"{name}({x}, {{places}})" for name in ("round", "trunc") for x in ("{money}", "{fine}", "{wide}")),
    *(f"{name}({{fine}}, {places})::text" for name in ("round", "trunc") for places in (0, 2, 8, -1, -5)),
    *(f"{name}({{money}})::text" for name in ("ceil", "floor", "round", "trunc", "sign")),
    *((f"{name}({{modest}}, {{places}})", f"{name}({{modest}}::numeric, {{places}})") for name in ("round", "trunc")),
    ("round({big})", "round({big}::numeric)"),
    "round({int}::bigint, {places})",
    "trunc({big}, {places})",
    *(f"{name}({x})" for name in ("sqrt", "cbrt", "exp", "ln", "log", "log10") for x in ("{double}", "{int}")),
    *(f"{name}({{fine}})" for name in ("sqrt", "ln", "log")),
    ("log({modest}, {modest})", "log({modest}::numeric, {modest}::numeric)"),
    "power({double}, {double})",
    "pow({int}, {step})",
    "{modest} ^ {modest}",
    "pi()",
    *(f"{name}({x})" for name in ("degrees", "radians") for x in ("{double}", "{tiny}")),
    *(f"{name}({{double}})" for name in ("sin", "cos", "tan", "cot", "atan", "sinh", "cosh", "tanh", "asinh", "acosh")),
    *(f"{name}({{ratio}})" for name in ("asin", "acos", "asind", "acosd", "atand", "asinh", "acosh", "atanh")),
    *(f"{name}({{angle}})" for name in ("sind", "cosd", "tand", "cotd")),
    "(sind(30) = 0.5 AND cosd(60) = 0.5 AND tand(45) = 1 AND cotd(135) = -1 AND asind(0.5) = 30 AND acosd(0) = 90)",
    "(atand(1) = 45 AND atan2d(1, -1) = 135 AND acosd(-1) = 180 AND log(10, 1000) = 3)",
    "atan2({double}, {double})",
    "atan2d({double}, {double})",
    "sin({double}) > 2",
    *(
        f"{name}({a}, {b})"
        for name in ("gcd", "lcm")
        for a, b in [("{int}", "{int}"), ("{big}", "{big}"), ("{money}", "{fine}")]
    ),
    "factorial({factors})",
    "width_bucket({edge}, {edge}, {edge}, 4)",
    "width_bucket({modest}, 0, 10, {count})",
    "width_bucket({bound}, {bound}, {bound}, 10)",
    "width_bucket({fine}, 5, -2.5, {count})",
    "width_bucket({modest}, 0, 1, 2147483647)",
    "num_nulls({int}, 'a', NULL, {money})",
    "num_nonnulls({int}, 'a', NULL, {money})",
    "generate_series({step}, {step})",
    "generate_series({step}, {step}, {step})",
    "generate_series({last}, {last}, {step})",
    "generate_series({bound}, {bound})",
    "generate_series({bound}, {bound}, {bound})",
    "generate_series({step}, {bound}, {step})",
    ("generate_series({step})", "generate_series(0, {step})"),
]
