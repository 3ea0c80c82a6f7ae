"""Generated queries give PostgreSQL's answers: run once, as views under writes, and as conditions of a DELETE.

QUERIES says how many to run, and SEED where to start. Each round of 25 takes the next seed, so a failure's own SEED
with QUERIES=25 replays it. WORKERS=1 is quicker, but exchanges no rows between threads. Run pytest with `-s` to see
failures as they are found.
"""

import os
from collections import Counter

import pytest

from generated.checks import Checker
from generated.rounds import Round

QUERIES = int(os.environ.get("QUERIES", "250"))
SEED = int(os.environ.get("SEED", "0"))
WORKERS = int(os.environ.get("WORKERS", "2"))
QUERIES_A_ROUND = 25
# Shrinking takes up to some seconds, and one fault can fail thousands of queries.
SHRUNK_OF_A_KIND = 20


@pytest.mark.timeout(600 + QUERIES)
def test_generated_queries(tmp_path, postgres):
    checker = Checker(tmp_path, postgres, WORKERS)
    reports = []
    kinds = Counter()
    try:
        for at, done in enumerate(range(0, QUERIES, QUERIES_A_ROUND)):
            round_ = Round(SEED + at, min(QUERIES_A_ROUND, QUERIES - done))
            for failure in checker.check(round_):
                kind = f"{failure.form}: {failure.kind}"
                kinds[kind] += 1
                shown = checker.shrunk(round_, failure) if kinds[kind] <= SHRUNK_OF_A_KIND else failure
                reports.append(shown.report(round_))
                print(f"\n{reports[-1]}", flush=True)
    finally:
        checker.server.kill()

    counts = checker.counts
    print(f"\nPostgreSQL answered {counts['answered']} of {counts['made']} queries, {counts['with_rows']} with rows.")
    if reports:
        summary = [f"{count} {kind}" for kind, count in kinds.most_common()]
        pytest.fail("\n\n".join([*reports, "\n".join(summary)]), pytrace=False)
    # A generator whose queries were invalid or empty would find nothing.
    if QUERIES >= 10 * QUERIES_A_ROUND:
        assert counts["answered"] > 0.95 * QUERIES
        assert counts["with_rows"] > 0.5 * QUERIES
