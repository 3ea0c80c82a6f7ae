"""pandas' `to_sql` and its readers, through SQLAlchemy and through ADBC."""

from contextlib import contextmanager

import pandas as pd
import pytest
import sqlalchemy as sa
from adbc_driver_postgresql import dbapi

from control import controlled

SALES = pd.DataFrame(
    {
        "shop": ["north", "south", None],
        "Units Sold": [3, 4, 5],
        "price": [1.5, None, 0.1],
        "paid": [True, False, True],
        "day": pd.to_datetime(["2025-03-01", None, "2025-03-03"]),
        "seen": pd.to_datetime(["2025-03-01 12:00:00.25", "2025-03-02 00:00:00.00", None], utc=True),
    }
)


@contextmanager
def engine_of(database):
    engine = sa.create_engine(database.url.replace("postgresql:", "postgresql+psycopg:"))
    yield engine
    engine.dispose()


def shown(frame):
    frame = frame.sort_values("Units Sold", ignore_index=True)
    return frame.dtypes.to_dict(), frame.to_csv()


@controlled
def test_through_sqlalchemy(database):
    with engine_of(database) as engine:
        yield SALES.to_sql("sales", engine)
        with pytest.raises(ValueError, match="already exists"):
            SALES.to_sql("sales", engine)
        for if_exists in ("append", "replace", "delete_rows"):
            yield SALES.to_sql("sales", engine, if_exists=if_exists, method="multi", chunksize=2)
            yield shown(pd.read_sql_table("sales", engine))
        yield [(index["name"], index["column_names"]) for index in sa.inspect(engine).get_indexes("sales")]
        query = sa.text('SELECT * FROM sales WHERE "Units Sold" > :least')
        yield shown(pd.read_sql(query, engine, params={"least": 3}))


@controlled
def test_in_a_schema_with_an_index_of_two_levels(database):
    database.sql("CREATE SCHEMA stock")
    with engine_of(database) as engine:
        for _ in range(2):
            frame = SALES.set_index(["shop", "day"])
            yield frame.to_sql("sales", engine, schema="stock", if_exists="replace", dtype={"price": sa.Numeric(6, 2)})
        yield shown(pd.read_sql_table("sales", engine, schema="stock"))


@controlled
def test_through_adbc(database):
    with dbapi.connect(database.url) as connection:
        for if_exists in ("fail", "append", "replace"):
            yield SALES.to_sql("sales", connection, if_exists=if_exists, index=False)
            yield shown(pd.read_sql_table("sales", connection))
