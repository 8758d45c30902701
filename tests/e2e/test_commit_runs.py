"""Offset commits that a client sends without waiting."""

from harness.groups import GroupError, committed, error_codes, offsets_of
from harness.proxy import Faults


def test_queued_commits_share_puts_and_keep_their_order_and_their_own_answers(new_broker, proxy, bucket, connect):
    client = connect(new_broker(bucket.through(proxy.address)).start())
    client.create_topic("t", 2)
    requests, expected = [], []

    def queue(group, offsets, codes, **fields):
        requests.append(client.encode("OffsetCommit", 8, group_id=group, topics=offsets_of("t", offsets), **fields))
        expected.append(codes)

    for offset in range(300, 0, -1):
        queue("g", {offset % 2: offset}, [GroupError.NONE])
    queue("g", {9: 1, 0: 7}, [GroupError.UNKNOWN_TOPIC_OR_PARTITION, GroupError.NONE])
    queue("g", {0: 8}, [GroupError.UNKNOWN_MEMBER_ID], member_id="stranger", generation_id_or_member_epoch=3)
    queue("other", {0: 9}, [GroupError.NONE])
    proxy.faults = Faults(put_latency_s=0.05)
    puts = proxy.count("PUT")
    client.socket.sendall(b"".join(requests))
    assert [error_codes(client.receive()) for _ in requests] == expected
    assert proxy.count("PUT") - puts < 30
    assert (committed(client, "g"), committed(client, "other")) == ({("t", 0): 7, ("t", 1): 1}, {("t", 0): 9})
