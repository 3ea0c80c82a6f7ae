"""Generated queries get the same answers with and without rewrite. SEEDS=FIRST..END runs other seeds than the usual."""

import os
from collections import Counter

import psycopg
import pytest

from rewrite_generator import TABLES, Generator
from rewriting import Pair

FIRST, END = map(int, os.environ.get("SEEDS", "0..8").split(".."))
SEEDS_IN_A_TEST = 8
VIEWS, QUERIES_OF_A_VIEW = 3, 4
MIN_REWRITTEN_SHARE, MAX_REWRITTEN_SHARE = 0.25, 0.9


def run_seed(pair: Pair, seed: int, counts: Counter[str]) -> None:
    generator, script = Generator(seed), []

    def run(*statements: str) -> None:
        for statement in statements:
            script.append(statement)
            pair.on.execute(statement.encode(), prepare=False)

    def compare(queries: list[tuple[str, bool]]) -> None:
        for query, is_ordered in queries:
            script.append(query)
            scans = pair.compare(query, is_ordered).scans
            counts["queries"] += 1
            counts["rewritten"] += any(name.startswith("view") for name in scans)
            script.pop()

    try:
        run("DROP TABLE IF EXISTS sales, items, tags CASCADE", TABLES)
        # A view is either built from rows or sees them arrive.
        is_filled = generator.chance(0.5)
        run(*(generator.fill() if is_filled else []))
        queries = []
        for name in (f"view{at}" for at in range(VIEWS)):
            view = generator.view()
            definition, width = generator.definition(view)
            run(f"CREATE MATERIALIZED VIEW {name} AS {definition}")
            queries += [generator.query(view) for _ in range(QUERIES_OF_A_VIEW)]
            if generator.chance(0.3) and (stacked := generator.stacked(name, view, width)):
                run(f"CREATE MATERIALIZED VIEW {name}_over AS {stacked[0]}")
                queries.append(generator.query(stacked[1]))
        run(*([] if is_filled else generator.fill()))
        compare(queries[::2])
        run(*generator.changes())
        compare(queries)
        run(*generator.changes(), f"DELETE FROM {generator.pick(['sales', 'sales', 'items', 'tags'])}")
        compare(queries[1::3])
    except (AssertionError, psycopg.Error) as error:
        raise AssertionError(f"SEEDS={seed}..{seed + 1} fails at the last of:\n" + ";\n".join(script)) from error


@pytest.mark.parametrize("first", range(FIRST, END, SEEDS_IN_A_TEST))
def test_rewrite_changes_no_answer(server, first):
    pair, counts, seeds = Pair(server), Counter(), range(first, min(first + SEEDS_IN_A_TEST, END))
    for seed in seeds:
        run_seed(pair, seed, counts)
    print(dict(counts))
    if len(seeds) == SEEDS_IN_A_TEST:
        assert MIN_REWRITTEN_SHARE < counts["rewritten"] / counts["queries"] < MAX_REWRITTEN_SHARE
