"""Reaching the schema registry, and the Avro and JSON Schema of Confluent's serializers."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext

from product import eventually, run
from registry import Registry, certify, framed
from test_docs import sql_of
from topics import comes_to, fails, fresh, has_status, numbered

NUMBER = {"type": "record", "name": "row", "fields": [{"name": "n", "type": "int"}]}


class Topic:
    def __init__(self, broker, registry):
        self.broker, self.registry, self.name = broker, registry, broker.create_topic()

    def serialized(self, kind, schema, value, part="value"):
        client = SchemaRegistryClient({"url": self.registry.url})
        serializer = kind(schema_registry_client=client, schema_str=json.dumps(schema))
        return serializer(value, SerializationContext(self.name, part))

    def json(self, value, part="value"):
        schema = {"type": "object", "title": part, "properties": {name: {"type": "integer"} for name in value}}
        return self.serialized(JSONSerializer, schema, value, part)

    def avro(self, n):
        return self.registry.encode(f"{self.name}-value", NUMBER, {"n": n})

    def send(self, *messages):
        self.broker.produce(self.name, messages)

    def table(self, form, *options, columns="(n INT)", url=None):
        how = f"format = '{form}', schema_registry = '{url or self.registry.url}'"
        return f"CREATE TABLE t {columns} WITH ({', '.join([self.broker.options(self.name), how, *options])});"


@pytest.fixture
def topic(broker, registry):
    return Topic(broker, registry)


@pytest.fixture
def other_registry():
    started = Registry()
    yield started
    started.stop()


def test_avro_from_confluents_serializer(topic, serve):
    types = {
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
        "moment": {"type": "long", "logicalType": "timestamp-millis"},
        "note": ["null", "string"],
    }
    schema = {"type": "record", "name": "row", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    row = {"price": Decimal("-1.50"), "moment": datetime(2025, 3, 1, 1, 2, 3, 4000, UTC), "note": None}
    topic.send(topic.serialized(AvroSerializer, schema, row))
    assert fresh(serve(topic.table("avro", columns="")), "SELECT * FROM t") == [tuple(row.values())]


def test_json_schema_with_keys_and_tombstones(topic, registry):
    one, two = (topic.json({"id": n}, "key") for n in (1, 2))
    topic.send((one, topic.json({"n": 1})), (two, topic.json({"n": 2})), (one, None))
    registry.requests.clear()
    table = topic.table("json", columns="(id INT PRIMARY KEY, n INT)")
    assert run(table + "SELECT * FROM t") == [{"id": 2, "n": 2}]
    assert len(registry.requests) == len(set(registry.requests))
    fails(topic.table("json", columns=""), "JSON Schema", "declare")


@pytest.mark.parametrize("written, form", [("JSON", "avro"), ("JSON", "protobuf"), ("AVRO", "json")])
def test_a_schema_of_another_format_is_never_skipped(topic, written, form):
    # After a zero, Avro's message is also a whole frame of Protobuf's.
    message = topic.json({"n": 1}) if written == "JSON" else topic.avro(0)
    topic.send(message[:5] + b"\0" if form == "protobuf" else message)
    script = topic.table(form, "on_error = 'skip'") + "SELECT * FROM t"
    fails(script, "offset 0", f"of type {written}", f"format = '{written.lower()}'")


def test_the_wrong_registry_stops_a_source_until_it_is_changed(topic, registry, other_registry, serve):
    topic.send(*map(topic.avro, range(300)))
    server = serve(topic.table("avro", "on_error = 'skip'", url=other_registry.url))
    has_status(server, "sources", "stopped", "offset 0", other_registry.url, "id 1")
    assert other_registry.requests.count("GET /schemas/ids/1") < 5
    server.sql(f"ALTER TABLE t SET OPTIONS (schema_registry = '{registry.url}')")
    server.sql("ALTER TABLE t RESUME")
    comes_to(server, *range(300))


def test_an_id_that_was_absent_is_asked_for_again(topic, registry, serve):
    topic.send(framed(1, NUMBER, {"n": 7}))
    server = serve(topic.table("avro"))
    has_status(server, "sources", "stopped", "id 1")
    assert registry.register("late", NUMBER) == 1

    def resumed():
        if server.sql("SELECT status FROM information_schema.sources") == [("stopped",)]:
            server.sql("ALTER TABLE t RESUME")
        return server.sql("SELECT n FROM t")

    eventually(resumed, [(7,)])


def test_a_list_of_urls_is_tried_in_turn(topic, registry, other_registry):
    topic.send(topic.avro(1))
    other_registry.stop()
    urls = f"{other_registry.url}, {registry.url}/"
    assert run(topic.table("avro", url=urls) + "SELECT * FROM t") == numbered(1)
    registry.stop()
    fails(topic.table("avro", url=urls) + "SELECT * FROM t", other_registry.url, registry.url)
    fails(topic.table("avro", url=f"{registry.url},127.0.0.1"), "http://")


def test_every_authority_in_a_file_and_the_systems_are_trusted(topic, registry, tmp_path):
    registry.stop()
    registry.tls, authority = certify(tmp_path / "ours")
    registry.start()
    _, stranger = certify(tmp_path / "theirs")
    both = tmp_path / "both.pem"
    both.write_text(stranger.read_text() + authority.read_text())
    topic.send(topic.avro(1))
    query = "SELECT * FROM t"
    assert run(topic.table("avro", f"schema_registry_ca = '{both}'") + query) == numbered(1)
    assert run(topic.table("avro") + query, env={"SSL_CERT_FILE": str(both)}) == numbered(1)
    fails(topic.table("avro") + query, "certificate", "schema_registry_ca", env={"SSL_CERT_FILE": str(stranger)})
    fails(topic.table("avro", f"schema_registry_ca = '{tmp_path}/ours/key.pem'"), "schema_registry_ca", "PEM")


def test_the_manuals_example(topic, registry, broker):
    fields = [{"name": "id", "type": "long"}, {"name": "shop", "type": "string"}]
    schema = {"type": "record", "name": "order", "fields": fields}
    topic.send(topic.serialized(AvroSerializer, schema, {"id": 1, "shop": "north"}))
    swaps = {"localhost:9092": broker.address, "http://localhost:8081": registry.url, "'orders'": f"'{topic.name}'"}
    assert run(sql_of("schemas.md", swaps) + "SELECT * FROM orders") == [{"id": 1, "shop": "north"}]
