"""Recorded messages as Confluent's AvroConverter would have written them, which is itself not on Maven Central.

The schemas are translated from those that Connect sent with its JSON. Confluent's Python serializer writes the bytes.
"""

import base64
import json
from dataclasses import replace
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

from recorded import Recorded

PRIMITIVES = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
DECIMAL = "org.apache.kafka.connect.data.Decimal"
# What the converter gives a decimal whose schema has no precision.
DEFAULT_PRECISION = 64


def avro_schema(schema: dict[str, Any], defined: set[str]) -> Any:
    """`defined` has the names of the records so far. Avro spells each out only once."""
    kind, name, parameters = schema["type"], schema.get("name"), schema.get("parameters", {})
    described: dict[str, Any] = {"type": PRIMITIVES.get(kind, kind)}
    if kind in ("int8", "int16"):
        described["connect.type"] = kind
    if name:
        described["connect.name"] = name
    if parameters:
        described["connect.parameters"] = parameters
    if name == DECIMAL:
        precision = int(parameters.get("connect.decimal.precision", DEFAULT_PRECISION))
        described |= {"logicalType": "decimal", "precision": precision, "scale": int(parameters["scale"])}
    if kind == "array":
        described["items"] = avro_schema(schema["items"], defined)
    if kind == "struct" and name not in defined:
        defined.add(name)
        described |= {"type": "record", "name": name, "fields": [avro_field(f, defined) for f in schema["fields"]]}
    # A primitive with nothing more to say, and a record that is defined already, are given by their names alone.
    if described["type"] == "struct":
        bare = name
    else:
        bare = described if len(described) > 1 else described["type"]
    if not schema["optional"]:
        return bare
    return [bare, "null"] if "default" in schema else ["null", bare]


def avro_field(field: dict[str, Any], defined: set[str]) -> dict[str, Any]:
    described = {"name": field["field"], "type": avro_schema(field, defined)}
    if field["optional"] or "default" in field:
        described["default"] = field.get("default")
    return described


def avro_value(schema: dict[str, Any], value: Any) -> Any:
    if value is None:
        return None
    match schema["type"]:
        case "struct":
            return {field["field"]: avro_value(field, value[field["field"]]) for field in schema["fields"]}
        case "array":
            return [avro_value(schema["items"], item) for item in value]
        case "bytes":
            return base64.b64decode(value)
        case "float" | "double":
            return float(value)
    return value


def as_avro(messages: list[Recorded], topic: str, registry_url: str) -> list[Recorded]:
    """The messages must have schemas, which this registers under the topic's subjects."""
    client = SchemaRegistryClient({"url": registry_url})
    serializers: dict[tuple[str, str], AvroSerializer] = {}

    def converted(data: bytes | None, part: str) -> bytes | None:
        if data is None:
            return None
        wrapper = json.loads(data)
        schema = json.dumps(avro_schema(wrapper["schema"], set()))
        if (schema, part) not in serializers:
            serializers[schema, part] = AvroSerializer(client, schema, conf={"subject.name.strategy": subject})
        value = avro_value(wrapper["schema"], wrapper["payload"])
        return serializers[schema, part](value, SerializationContext(topic, part))

    return [replace(m, key=converted(m.key, "key"), value=converted(m.value, "value")) for m in messages]


def subject(context: SerializationContext, _record: str) -> str:
    return f"{context.topic}-{context.field}"
