"""The committed folders of format version 2 open, whole, and go on. They must never be made again.

The expected rows are worked out from their script.
"""

import shutil
from datetime import date
from pathlib import Path

import pytest

from contents import shows

FIXTURE = Path(__file__).parent.parent / "fixtures" / "version-2"
DAYS = [date(2001, 1, 1), date(2001, 1, 2)]


@pytest.mark.parametrize("folder, workers", [("data", "1"), ("data", "3"), ("cold", "3")])
def test_version_2_opens_and_goes_on(serve, tmp_path, folder, workers):
    shutil.copytree(FIXTURE / folder, tmp_path / "data")
    shutil.copytree(FIXTURE / "lake", tmp_path / "lake")
    server = serve(None, "--data-dir", "data", "--workers", workers)
    east, west = 4000 + sum(range(4, 3000, 2)), sum(range(3, 3000, 2))
    shows(
        server,
        {
            "orders": [(0, 2, 5), (2, 0, 4000), *((id, id % 2, id) for id in range(3, 3000))],
            "shops": [(0, "east"), (1, "west"), (2, "north")],
            "days": [(DAYS[0], 1), (DAYS[0], 4), (DAYS[1], 2)],
            "revenue": [("east", east), ("north", 5), ("west", west)],
            "large": [(2, "east"), (2998, "east"), (2999, "west")],
            "tiered": [("big", 2990), ("small", 9)],
            "idle": [],
            "modest": [("north",), ("west",)],
            "sold": [("cup", 5), ("rug", 2)],
            "top": [(0, [4000, 2998]), (1, [2999, 2997]), (2, [5])],
            "least": [(3,), (4,)],
            "held": [(DAYS[0], 1), (DAYS[1], 2)],
        },
    )
    assert server.sql("SHOW INDEXES") == [("by_amount",), ("by_region",)]
    server.sql("""
        DELETE FROM orders WHERE amount IN (3, 5, 4000);
        UPDATE shops SET region = 'far' WHERE region = 'west';
        DELETE FROM tiers WHERE tier = 'big'
    """)
    server.sql("REFRESH MATERIALIZED VIEW held WITH SYNC MODE")
    (tmp_path / "lake" / "a.csv").unlink()
    server.sql("ALTER EXTERNAL TABLE sales REFRESH")
    shows(
        server,
        {
            "revenue": [("east", east - 4000), ("far", west - 8)],
            "large": [(2998, "east"), (2999, "far")],
            "tiered": [("small", 6)],
            "idle": [("north",)],
            "modest": [("east",), ("far",), ("north",)],
            "sold": [("cup", 4)],
            "top": [(0, [2998, 2996]), (1, [2999, 2997])],
            "least": [(4,), (6,)],
            "held": [(DAYS[0], 5), (DAYS[1], 2)],
        },
    )
