"""SQLAlchemy's stock PostgreSQL dialect: reflection and the ORM."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from shop import SHOP


class Base(orm.DeclarativeBase):
    pass


class Sale(Base):
    __tablename__ = "sales"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True, autoincrement=False)
    item: orm.Mapped[str] = orm.mapped_column(sa.String(30))
    price: orm.Mapped[Decimal] = orm.mapped_column(sa.Numeric(8, 2))
    tags: orm.Mapped[list[str] | None] = orm.mapped_column(sa.ARRAY(sa.Text))
    sold: orm.Mapped[datetime | None] = orm.mapped_column(sa.DateTime(timezone=True))


@pytest.fixture
def engine(serve):
    server = serve(f"""{SHOP}
        CREATE SCHEMA stock;
        CREATE TABLE stock."Bins" (shelf INT, "Aisle" TEXT, seen TIMESTAMPTZ, PRIMARY KEY ("Aisle", shelf));
    """)
    engine = sa.create_engine(f"postgresql+psycopg://admin@{server.host}:{server.pg_port}/shop", pool_pre_ping=True)
    yield engine
    engine.dispose()


def test_names(engine):
    found = sa.inspect(engine)
    assert found.default_schema_name == "public"
    assert {"public", "stock"} <= set(found.get_schema_names())
    assert found.get_table_names() == ["orders"]
    assert found.get_table_names("stock") == ["Bins"]
    assert found.get_view_names() == ["dear"]
    assert found.get_materialized_view_names() == ["shops"]
    assert found.has_table("orders") and not found.has_table("nothing")
    assert found.get_view_definition("dear").strip().startswith("SELECT id, item")


def test_columns(engine):
    def columns(*name):
        found = sa.inspect(engine).get_columns(*name)
        return [(c["name"], c["type"].compile(engine.dialect), c["nullable"], c["default"]) for c in found]

    assert columns("orders") == [
        ("id", "BIGINT", False, None),
        ("shop", "TEXT", False, None),
        ("item", "VARCHAR(20)", True, None),
        ("amount", "NUMERIC(12, 2)", True, "1"),
    ]
    assert [column[1] for column in columns("shops")] == ["TEXT", "BIGINT", "NUMERIC(38, 2)", "TEXT[]"]
    assert columns("Bins", "stock")[2] == ("seen", "TIMESTAMP WITH TIME ZONE", True, None)
    with pytest.raises(sa.exc.NoSuchTableError):
        columns("nothing")


def test_keys(engine):
    found = sa.inspect(engine)
    assert found.get_pk_constraint("orders")["constrained_columns"] == ["id"]
    assert found.get_pk_constraint("Bins", "stock")["constrained_columns"] == ["Aisle", "shelf"]
    assert found.get_pk_constraint("dear")["constrained_columns"] == []
    assert found.get_foreign_keys("orders") == found.get_indexes("orders") == []
    assert found.get_unique_constraints("orders") == found.get_check_constraints("orders") == []


def test_a_reflected_view_is_queried(engine):
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    assert set(metadata.tables) == {"orders", "shops", "dear"}
    shops = metadata.tables["shops"]
    with engine.connect() as connection:
        query = sa.select(shops).where(shops.c.shop.in_(["north", "south"])).order_by(shops.c.revenue).limit(1)
        assert connection.execute(query).all() == [("north", 2, 38, ["kettle", "mug"])]


def test_the_orm(engine):
    Base.metadata.create_all(engine)
    noon = datetime(2025, 3, 1, 12, tzinfo=UTC)
    with orm.Session(engine) as session:
        session.execute(sa.text("CREATE MATERIALIZED VIEW takings AS SELECT SUM(price) FROM sales"))
        session.add_all(Sale(id=n, item=f"item {n}", price=Decimal("1.25") * n) for n in range(1, 4))
        session.add(Sale(id=4, item="lamp", price=10, tags=["red", "sale"], sold=noon))
        session.commit()
        session.get(Sale, 1).price += 100
        session.delete(session.get(Sale, 2))
        with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
            session.execute(sa.insert(Sale).values(id=3, item="again", price=1))
        session.commit()
        assert session.scalar(sa.text("SELECT * FROM takings")) == 115
        lamp = session.scalars(sa.select(Sale).where(Sale.item.startswith("la"))).one()
        assert (lamp.id, lamp.tags, lamp.sold) == (4, ["red", "sale"], noon)
        assert session.query(Sale).count() == 3
        session.execute(sa.text("DROP MATERIALIZED VIEW takings"))
        session.commit()
    Base.metadata.drop_all(engine)
    assert not sa.inspect(engine).has_table("sales")
