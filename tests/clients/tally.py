"""A Quix Streams application for tests/e2e/test_frameworks.py. Argument: bootstrap servers.

It writes each record of `input` to `output`, with a count of its key's records that it keeps in its state.
"""

import faulthandler
import sys

from quixstreams import Application


def postpone_exit():
    """A liveness probe, since librdkafka can hang after a broker dies: see docs/compatibility.md."""
    faulthandler.dump_traceback_later(40, exit=True)


def tally(value, state):
    postpone_exit()
    count = state.get("count", 0) + 1
    state.set("count", count)
    return f"{value} {count}"


application = Application(
    broker_address=sys.argv[1],
    consumer_group="tally",
    processing_guarantee="exactly-once",
    auto_offset_reset="earliest",
    commit_interval=0.5,
    # So that a killed instance's partitions and open transaction are soon let go.
    consumer_extra_config={"session.timeout.ms": 10_000},
    producer_extra_config={"transaction.timeout.ms": 20_000},
)
source = application.topic("input", value_deserializer="str")
application.dataframe(source).apply(tally, stateful=True).to_topic(application.topic("output", value_serializer="str"))
postpone_exit()
application.run()
