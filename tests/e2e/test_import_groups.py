"""An import brings the offsets of groups."""

from contextlib import closing

from harness.groups import ConfluentReader, HandMember, commit, committed, subscription
from harness.imports import every_source, wait_equal
from harness.wait import wait_for
from harness.wire import Error

pytestmark = every_source


def offsets(client, topic, groups):
    return [committed(client, group).get((topic, 0)) for group in groups]


def test_offsets_arrive_as_they_are_and_follow_but_never_pass_the_end(source, importer, here):
    topic, other = source.new_topic(), source.new_topic("other")
    numbers = [b"%d" % number for number in range(10_000)]
    source.append(topic, *numbers)
    groups = [source.name(word) for word in ("slow", "middle", "fast")]
    for group, offset in zip(groups, (1000, 5000, 9000), strict=True):
        source.commit(group, topic, offset)
    source.commit(groups[0], other, 0)
    source.commit(beyond := source.name("beyond"), topic, 20_000)
    importer.copy(topic)
    wait_equal(lambda: offsets(here, topic, groups), lambda: [1000, 5000, 9000])
    assert list(committed(here, groups[0])) == [(topic, 0)]

    source.commit(groups[0], topic, 2000)
    source.commit(groups[1], topic, 10)
    with closing(ConfluentReader(importer.broker.address, groups[2], [topic], {})) as reader:
        wait_for("the rest of the records", lambda: numbers[-1] in reader.values)
    assert reader.values == numbers[9000:]
    wait_equal(lambda: offsets(here, topic, groups), lambda: [2000, 10, 10_000])
    assert offsets(here, topic, [beyond]) in ([None], [10_000])


def test_a_group_that_reads_or_has_committed_here_is_not_overwritten(source, importer, here, connect):
    topic = source.new_topic()
    source.append(topic, *[b"v"] * 100)
    groups = reading, moved, _ = [source.name(word) for word in ("reading", "moved", "idle")]
    for group in groups:
        source.commit(group, topic, 10)
    importer.copy(topic)
    wait_equal(lambda: offsets(here, topic, groups), lambda: [10, 10, 10])

    HandMember(connect(importer.broker), reading, subscription(topic)).settle_alone()
    assert commit(here, moved, topic, 20) == Error.NONE
    for group in groups:
        source.commit(group, topic, 50)
    wait_equal(lambda: offsets(here, topic, groups), lambda: [10, 20, 50])
    for group in groups:
        source.commit(group, topic, 60)
    importer.run("promote", "--topic", topic)
    assert offsets(here, topic, groups) == [10, 20, 60]
