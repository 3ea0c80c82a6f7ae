"""Django's stock PostgreSQL backend: migrations, the ORM and `inspectdb`."""

import io
import re
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import django
import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, InternalError, connection, migrations, models, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.models import Count, Exists, F, OuterRef, Sum
from django.db.models.functions import TruncMonth

from control import SHOP, Database, controlled

ANA, BO = UUID(int=0xABC << 100), UUID(int=0xDEF)
NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def manage(*arguments, **options):
    output = io.StringIO()
    call_command(*arguments, stdout=output, no_color=True, **options)
    return output.getvalue()


def inspected(*tables, **options):
    """Viewmill sends a VARCHAR as text, so a CharField counts as a TextField."""
    return re.sub(r"CharField\((.*?)(?:, )?max_length=\d+(, )?", as_text, manage("inspectdb", *tables, **options))


def as_text(match):
    before, comma = match.groups("")
    return f"TextField({before}{comma if before else ''}"


@pytest.fixture(scope="module", autouse=True)
def project(tmp_path_factory):
    """Django's settings are the process's, so `using` turns its one connection to each database."""
    folder = tmp_path_factory.mktemp("django")
    (folder / "shop_migrations").mkdir()
    (folder / "shop_migrations" / "__init__.py").touch()
    sys.path.append(str(folder))
    settings.configure(
        INSTALLED_APPS=["django.contrib.postgres", "django_shop"],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "HOST": "127.0.0.1"}},
        MIGRATION_MODULES={"django_shop": "shop_migrations"},
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        TIME_ZONE="Asia/Tokyo",
    )
    django.setup()
    yield
    sys.path.remove(str(folder))


@contextmanager
def using(database):
    connection.settings_dict.update(PORT=database.port, USER=database.user, NAME=database.name)
    try:
        manage("makemigrations", "django_shop")
        yield
    finally:
        connection.close()


def stocked():
    """The managers of the two models, migrated and with rows."""
    manage("migrate")
    customers, orders = (apps.get_model("django_shop", name).objects for name in ("Customer", "Order"))
    ana = customers.create(id=ANA, email="ana@example.com", name="Ana", profile={"tier": "gold", "visits": 3})
    bo = customers.create(id=BO, email="bo@example.com", name="Bo")
    orders.create(customer=ana, item="kettle", price=30, tags=["steel", "sale"], placed=NOON)
    orders.bulk_create(orders.model(customer=bo, item=item, price=Decimal("8.25"), quantity=2) for item in "ab")
    return customers, orders


def rows(query):
    return list(query.order_by("pk").values())


@controlled
def test_migrating_twice_and_back(database):
    with using(database):
        for target in ((), (), ("django_shop", "zero"), ()):
            yield manage("migrate", *target)
            yield manage("showmigrations"), connection.introspection.table_names()


@controlled
def test_a_later_migration(database):
    with using(database):
        stocked()
        state = MigrationLoader(connection).project_state()
        for operation in (
            migrations.AddField("Order", "note", models.TextField(null=True)),
            migrations.AddField("Order", "paid", models.BooleanField(default=False)),
            migrations.RenameField("Order", "note", "remark"),
            migrations.AlterField("Order", "item", models.CharField(max_length=60)),
            migrations.AlterField("Order", "price", models.DecimalField(max_digits=12, decimal_places=3)),
            migrations.AlterField("Order", "remark", models.TextField(default="none")),
            migrations.AlterField("Order", "paid", models.BooleanField(null=True)),
            migrations.RemoveField("Order", "tags"),
            migrations.RemoveIndex("Order", "by_time"),
            migrations.RemoveConstraint("Order", "one_of_each"),
            migrations.AlterModelTable("Order", "purchases"),
        ):
            migration = migrations.Migration("later", "django_shop")
            migration.operations, migration.atomic = [operation], False
            with connection.schema_editor(atomic=False) as editor:
                state = migration.apply(state, editor)
            yield rows(state.apps.get_model("django_shop", "Order").objects)
        yield inspected("purchases")


def test_an_atomic_migration_cannot_change_a_column(server):
    with using(Database(server.pg_port, "admin", "shop")):
        _, orders = stocked()
        with pytest.raises(InternalError, match="inside a transaction"), connection.schema_editor() as editor:
            editor.remove_field(orders.model, orders.model._meta.get_field("tags"))
        assert orders.get(item="kettle").tags == ["steel", "sale"]


@controlled
def test_filters(database):
    with using(database):
        customers, orders = stocked()
        yield rows(customers.filter(id=ANA))
        yield rows(customers.filter(id__in=[str(BO), UUID(int=1)]))
        yield rows(customers.filter(name__icontains="AN", email__endswith=".com"))
        yield rows(customers.filter(profile__tier="gold", profile__visits__gt=2, profile__has_key="tier"))
        yield rows(customers.filter(Exists(orders.filter(customer=OuterRef("pk"), price__lt=10))))
        yield rows(orders.filter(customer=BO))
        yield rows(orders.filter(tags__contains=["sale"], tags__overlap=["steel", "tin"], tags__len=2))
        yield rows(orders.filter(placed__date=NOON.date(), placed__hour=21))
        yield [order.customer.email for order in orders.select_related("customer").order_by("id")[1:]]
        yield [len(customer.order_set.all()) for customer in customers.prefetch_related("order_set").order_by("id")]
        yield rows(customers.annotate(n=Count("order"), spent=Sum(F("order__price") * F("order__quantity"))))
        yield rows(orders.annotate(month=TruncMonth("placed")))
        yield [order.item for order in orders.order_by("id").iterator(chunk_size=2)]


@controlled
def test_writes(database):
    with using(database):
        customers, orders = stocked()
        yield orders.filter(customer__name="Bo").update(quantity=F("quantity") + 1)
        kettle = orders.get(item="kettle")
        kettle.tags.append("boxed")
        kettle.save()
        yield orders.get_or_create(customer_id=ANA, item="mug", defaults={"price": 8})[0].id
        again = [orders.model(customer_id=ANA, item="mug", price=9)]
        orders.bulk_create(again, update_conflicts=True, unique_fields=["customer", "item"], update_fields=["price"])
        yield again[0].id
        kettle.price = 25
        yield orders.bulk_update([kettle], ["price"])
        with transaction.atomic():
            for wrong in ({"item": "kettle"}, {"item": "pan", "quantity": -1}):
                with pytest.raises(IntegrityError), transaction.atomic():
                    orders.create(customer_id=ANA, price=1, **wrong)
            yield customers.get(id=BO).delete()
        yield rows(orders)


@controlled
def test_inspectdb(database):
    database.sql(SHOP)
    with using(database):
        manage("migrate")
        yield inspected("orders", "dear", "django_shop_customer", "django_shop_order", include_views=True)
        with connection.cursor() as cursor:
            yield sorted(connection.introspection.get_table_list(cursor))
            yield [column.name for column in connection.introspection.get_table_description(cursor, "shops")]
