"""For the tests of forks: what a parent holds, and the commands that look at it."""

from harness.broker import Broker, Sakia
from harness.fleet import ask_until, at, findings
from harness.stores import Store

#: In a segment, in an upload and in a journal entry.
WRITTEN = [b"the tiered record", b"the large record" + bytes(1100 << 10), b"the small record"]
MARKS = [value[:17] for value in WRITTEN]


def on_store(sakia: Sakia, store: Store, *words: str) -> str:
    outcome = sakia.run(*words, "--store", store.url, environment=store.environment)
    assert outcome.code == 0, outcome.text
    return outcome.text


def wait_note(sakia: Sakia, broker: Broker, note: str) -> None:
    """A note fails no check."""
    report = ask_until(sakia, lambda it: any(c["id"] == note and c["evidence"] for c in it["checks"]), *doctor(broker))
    assert note not in findings(report)


def doctor(broker: Broker) -> tuple[str, ...]:
    return "doctor", *at(broker)
