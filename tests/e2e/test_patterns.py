"""Patterns are in RE2/J's dialect, as on Kafka."""

from contextlib import closing

from harness.clients import confluent_consumer
from harness.wait import wait_for
from harness.wire import Error


def test_librdkafka_subscribes_by_patterns_of_that_dialect(broker, client):
    wanted = {"a.b-1", "dotted.name", "logs_7"}
    for topic in wanted | {"aXb-1", "dotted-name", "logs_x"}:
        client.create_topic(topic)
    settings = {"group.id": "g", "group.protocol": "consumer", "auto.offset.reset": "earliest"}
    with closing(confluent_consumer(broker.address, settings)) as consumer:
        consumer.subscribe([r"^\Qa.b\E-.*", r"^dotted\056name", r"^\w{4}\_[[:digit:]&&]", "^never{,1}"])

        def assigned():
            assert consumer.poll(0.1) is None
            return {each.topic for each in consumer.assignment()}

        assert wait_for("an assignment", assigned) == wanted


def test_transactions_are_listed_by_patterns_of_that_dialect(client):
    for name in ("job{1}", "job", "jöb"):
        answer = client.call("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=60_000)
        assert answer.error_code == Error.NONE

    def listed(pattern):
        response = client.call("ListTransactions", 2, transactional_id_pattern=pattern)
        return response.error_code or {each.transactional_id for each in response.transaction_states}

    assert listed(r"\Qjob{1}") == listed(r"job{\d}") == {"job{1}"}
    assert [listed(r"j\wb"), listed("j.b")] == [{"job"}, {"job", "jöb"}]
    assert listed("job)|(x") == listed("(?x)job") == Error.INVALID_REGULAR_EXPRESSION
