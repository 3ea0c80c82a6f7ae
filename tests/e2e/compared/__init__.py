"""Expressions that test_functions.py runs on both Viewmill and PostgreSQL: one module of data for each area.

    SAMPLES = {"text": ("TEXT", ["NULL", "''", "'héllo'"]), "count": ("INTEGER", ["NULL", "0", "-2", "3"])}
    EXPRESSIONS = ["left({text}, {count})", ("{count} / {count}", "{count}::float8 / {count}")]

A sample is a type and the literals that are cast to it. An expression is run for every combination of its holes'
values. Each `{count}` is a hole of its own, `{count:1}` is the first of them again, and `{{` is a brace.

Where the dialects differ, an expression, a type or a literal is a pair: Viewmill's, then PostgreSQL's. The two
expressions of a pair share their holes, in order for each name.
"""

import importlib
import pkgutil
from types import ModuleType


def areas() -> dict[str, ModuleType]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}") for name in names}
