"""The functions and operators of arrays."""

LONG = ",".join(str(number * 7 % 50) for number in range(50))

SAMPLES = {
    "ints": ("INTEGER[]", ["NULL", "'{}'", "'{NULL}'", "'{1}'", "'{3,1,2}'", "'{1,NULL,1,2}'"]),
    "int": ("INTEGER", ["NULL", "1", "2", "9"]),
    "texts": ("TEXT[]", ["NULL", "'{}'", "'{é,NULL,\"\",é}'", '\'{"a b","NULL"}\'']),
    "text": ("TEXT", ["NULL", "''", "'é'", "', '"]),
    "doubles": ("DOUBLE PRECISION[]", ["'{0,NaN}'", "'{-0,1e300}'"]),
    "double": ("DOUBLE PRECISION", ["'-0'", "'NaN'", "1"]),
    "spans": ("INTERVAL[]", ['\'{"1 day","1 mon"}\'', "'{24:00:00}'"]),
    "span": ("INTERVAL", ["'24 hours'", "'30 days'", "'1 hour'"]),
    "flags": ("BOOLEAN[]", ["'{t,NULL,f}'"]),
    "flag": ("BOOLEAN", ["NULL", "true", "false"]),
    "prices": ("DECIMAL(6,2)[]", ["'{1.50,-2.00}'"]),
    "times": ("TIMESTAMPTZ[]", ["'{\"2025-03-01 10:00:00.5+01\"}'"]),
    "grid": ("INTEGER[][]", ["NULL", "'{}'", "'{{1,2}}'", "'{{1,NULL},{3,4},{5,6}}'"]),
    "pair": ("INTEGER[]", ["NULL", "'{}'", "'{7,8}'"]),
    "long": ("INTEGER[]", [f"'{{{LONG}}}'", f"'{{{LONG},NULL}}'", f"'{{77,{LONG}}}'", "'{49}'"]),
    "bounds": ("INTEGER[]", ["NULL", "'{}'", "'{2}'", "'{1,2,2,8}'", "'{1,NULL}'"]),
    "lengths": ("INTEGER[]", ["NULL", "'{}'", "'{0}'", "'{3}'", "'{-1}'", "'{NULL}'", "'{2000000000}'"]),
    "at": ("INTEGER", ["NULL", "-2147483648", "-1", "0", "1", "2", "3", "2147483647"]),
}

# A client is sent an array of arrays as JSON, so those are compared as text.
EXPRESSIONS = [
    "ARRAY[{int}]",
    "ARRAY[{int}, 5, {int}]",
    "ARRAY[{text}, 'b', NULL]",
    "CAST(ARRAY[ARRAY[{int}, 1], ARRAY[2, {int}]] AS TEXT)",
    ("make_array({int}, {double})", "ARRAY[{int}, {double}]"),
    "({ints})[{at}]",
    "({texts})[{at}]",
    "({grid})[{at}][{int}]",
    "({ints})[{at}:{at}]",
    "({texts})[:{at}]",
    "({texts})[{at}:]",
    "CAST(({grid})[{int}:{int}] AS TEXT)",
    "{ints} || {ints}",
    "{ints} || {int}",
    "{int} || {ints}",
    "{texts} || {text}",
    "{text} || {texts}",
    "{ints} || '{{4,5}}'",
    "{ints} || NULL",
    "CAST({grid} || {grid} AS TEXT)",
    "CAST(ARRAY[ARRAY[1, 2]] || {pair} AS TEXT)",
    "CAST({pair} || ARRAY[ARRAY[1, 2]] AS TEXT)",
    "array_cat({ints}, {ints})",
    "array_cat({ints}, {prices})::float8[]",
    "CAST(array_cat(ARRAY[ARRAY[1, 2]], {pair}) AS TEXT)",
    "CAST(array_cat({pair}, ARRAY[ARRAY[1, 2]]) AS TEXT)",
    "array_append({ints}, {int})",
    "array_append({texts}, 'z')",
    "array_prepend({text}, {texts})",
    *(
        f"{{{name}}} {sign} {{{name}}}"
        for sign in ("@>", "<@", "&&")
        for name in ("ints", "texts", "doubles", "spans", "grid", "long")
    ),
    *(
        f"{name}({{{one}s}}, {{{one}}})"
        for name in ("array_position", "array_positions", "array_remove")
        for one in ("int", "text", "double", "span", "flag")
    ),
    "array_position({ints}, {int}, {at})",
    "array_replace({ints}, {int}, {int})",
    "array_replace({texts}, {text}, {text})",
    "array_replace({spans}, {span}, {span})",
    *(f"{name}({x}, {{at}})" for name in ("array_length", "array_lower", "array_upper") for x in ("{ints}", "{grid}")),
    ("array_length({ints})", "cardinality({ints})"),
    *(f"{name}({x})" for name in ("array_ndims", "array_dims", "cardinality") for x in ("{ints}", "{grid}")),
    *(
        f"array_to_string({{{name}}}, {{text}})"
        for name in ("ints", "texts", "doubles", "spans", "flags", "prices", "times", "grid")
    ),
    "array_to_string({texts}, {text}, {text})",
    "array_to_string({grid}, '-', {text})",
    "trim_array({ints}, {at})",
    "CAST(trim_array({grid}, {int}) AS TEXT)",
    "array_fill({int}, {lengths})",
    "array_fill({text}, ARRAY[2])",
    "width_bucket({int}, {bounds})",
    "generate_subscripts({ints}, {at})",
    "generate_subscripts({grid}, {int}, {flag})",
    "unnest({grid})",
]
