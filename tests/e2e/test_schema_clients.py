"""confluent-kafka's registry client and its serializers, unchanged, on topics that check every body."""

import json

import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, timestamp_pb2

from harness.clients import confluent_deliver, confluent_messages, confluent_producer
from harness.registry import avro, json_schema, validated

ORDER = {"item": "tea", "price": {"cents": 250}}


def schema(body, *references):
    return Schema(body["schema"], body.get("schemaType", "AVRO"), [SchemaReference(*each) for each in references])


# Each of these gives a maker of serializers, a deserializer, and ORDER. Its price's type is in another subject.


def in_avro(client):
    client.register_schema("money", schema(avro("acme.Money", cents="int")))
    order = schema(avro("acme.Order", item="string", price="acme.Money"), ("acme.Money", "money", 1))
    return lambda conf: AvroSerializer(client, order, conf=conf), AvroDeserializer(client), ORDER


def in_json(client):
    client.register_schema("money", schema(json_schema({"properties": {"cents": {"type": "integer"}}})))
    properties = {"item": {"type": "string"}, "price": {"$ref": "money.json"}}
    order = schema(json_schema({"title": "acme.Order", "properties": properties}), ("money.json", "money", 1))
    return lambda conf: JSONSerializer(order, client, conf=conf), JSONDeserializer(None, None, client), ORDER


def in_protobuf(client, name="acme.Order"):
    def message(name, *nested, **types):
        fields = [
            {"name": field, "number": number, "label": 1} | ({"type": kind} if kind in (5, 9) else {"type_name": kind})
            for number, (field, kind) in enumerate(types.items(), 1)
        ]
        return {"name": name, "field": fields, "nested_type": nested}

    int32, string = 5, 9
    order = message("Order", item=string, price=".acme.Money", at=".google.protobuf.Timestamp")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for file, imports, messages in [
        ("acme/money.proto", [], [message("Money", cents=int32)]),
        (
            "acme/order.proto",
            ["acme/money.proto", timestamp_pb2.DESCRIPTOR.name],
            [order, message("Cart", message("Coupon", code=int32), order)],
        ),
    ]:
        fields = {"name": file, "package": "acme", "syntax": "proto3", "dependency": imports, "message_type": messages}
        pool.Add(descriptor_pb2.FileDescriptorProto(**fields))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    value = json_format.ParseDict(ORDER, kind())
    return lambda conf: ProtobufSerializer(kind, client, conf), ProtobufDeserializer(kind, None, client), value


every_format = pytest.mark.parametrize("serde", [in_avro, in_json, in_protobuf])


@pytest.fixture
def schemas(registry):
    with SchemaRegistryClient({"url": registry.url, "max.retries": 0}) as client:
        yield client


@pytest.fixture
def round_trip(sakia, broker, client, schemas):
    """Writes ORDER as a key and a value to a new topic. The deserializer and `consume --decode` must give it back."""

    def run(topic, serde, conf=None, strategy="TopicNameStrategy"):
        strategies = {f"confluent.{side}.subject.name.strategy": strategy for side in ("key", "value")}
        client.create_topic(topic, 1, {**validated("full"), "confluent.key.schema.validation": "true", **strategies})
        new_serializer, deserializer, value = serde
        sides, headers = (MessageField.KEY, MessageField.VALUE), []
        sent = {side.value: new_serializer(conf)(value, SerializationContext(topic, side, headers)) for side in sides}
        confluent_deliver(confluent_producer(broker.address), topic, [{**sent, "headers": headers}])
        (message,) = confluent_messages(broker.address, topic, 1)
        schemas.clear_caches()
        for side, content in zip(sides, (message.key(), message.value()), strict=True):
            assert deserializer(content, SerializationContext(topic, side, message.headers())) == value
        printed = sakia.run("consume", topic, "--decode", "-k", "|", "-b", broker.address)
        assert [json.loads(part) for part in printed.stdout.split(b"|")] == [ORDER] * 2, printed.text
        return message

    return run


@every_format
@pytest.mark.parametrize(
    ("strategy", "setting", "subjects"),
    [
        (None, "TopicNameStrategy", {"orders-key", "orders-value"}),
        ("RECORD", "io.confluent.kafka.serializers.subject.RecordNameStrategy", {"acme.Order"}),
        ("TOPIC_RECORD", "TopicRecordNameStrategy", {"orders-acme.Order"}),
    ],
)
def test_a_record_with_a_reference_goes_round_under_each_strategy(
    schemas, round_trip, serde, strategy, setting, subjects
):
    round_trip("orders", serde(schemas), {"subject.name.strategy.type": strategy}, setting)
    assert {each for each in schemas.get_subjects() if "money" not in each} == subjects


@every_format
def test_a_serializer_may_use_a_header_look_its_schema_up_or_take_the_latest(schemas, round_trip, client, serde):
    made = serde(schemas)
    message = round_trip("orders", made, {"schema.id.serializer": confluent.header_schema_id_serializer})
    assert [name for name, _ in message.headers()] == ["__key_schema_id", "__value_schema_id"]
    for setting in ("use.latest.version", "normalize.schemas"):
        client.delete_topic("orders")
        schemas.clear_caches()
        round_trip("orders", made, {"auto.register.schemas": False, setting: True})
    assert schemas.get_versions("orders-value") == [1]


@pytest.mark.parametrize("framing", [confluent.prefix_schema_id_serializer, confluent.header_schema_id_serializer])
def test_a_nested_protobuf_message_is_told_by_its_indexes(schemas, round_trip, framing):
    conf = {"subject.name.strategy.type": "RECORD", "schema.id.serializer": framing}
    round_trip("orders", in_protobuf(schemas, "acme.Cart.Order"), conf, "RecordNameStrategy")
    assert schemas.get_subjects() == ["acme.Cart.Order", "acme/money.proto"]


def test_the_client_manages_subjects(schemas):
    first, breaking = schema(avro(id="long")), schema(avro(id="string"))
    made = schemas.register_schema_full_response("s", first)
    schemas.clear_caches()
    assert schemas.lookup_schema("s", first).guid == schemas.get_version("s", 1).guid == made.guid
    assert schemas.get_subjects_by_schema_id(made.schema_id) == ["s"]
    assert not schemas.test_compatibility("s", breaking) and schemas.test_compatibility_all_versions("s", first)
    with pytest.raises(SchemaRegistryError) as refused:
        schemas.register_schema("s", breaking)
    assert (refused.value.http_status_code, refused.value.error_code) == (409, 409)
    schemas.set_compatibility("s", "none")
    assert (schemas.get_compatibility("s"), schemas.get_compatibility()) == ("NONE", "BACKWARD")
    assert schemas.register_schema("s", breaking) == schemas.get_latest_version("s").schema_id
    assert (schemas.update_mode("s", "READWRITE"), schemas.get_global_mode()) == ("READWRITE", "READWRITE")
    assert (schemas.delete_version("s", 2), schemas.get_versions("s", deleted_only=True)) == (2, [2])
    assert (schemas.delete_subject("s"), schemas.get_subjects(deleted_only=True)) == ([1], ["s"])
    assert schemas.delete_subject("s", permanent=True) == [1, 2]
