"""The rows on the model of S3, with the PUT budget and, where they matter, the node ids that a broker has on S3."""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

from benches.matrix import rdkafka
from benches.matrix.testbed import GIB, MIB, TIMEOUT_S, TOPIC, Context, Testbed, cpu_s
from benches.rig import Figure
from harness.broker import Broker, Setting
from harness.cluster import Cluster
from harness.storage import wait_tiered

BUDGET = 10
NODE_IDS = 32
#: Far enough apart that each record finds a token, and no PUT under way.
QUIET_PER_S = 4
#: Each load's MiB/s, and the small PUTs that its median ack may take.
LOADS = [(0, 1.15), (5, 3), (50, 5.5)]
PUT_DOLLARS = 0.005 / 1000
GET_DOLLARS = 0.0004 / 1000


def _achieved_rate(trial: Any) -> Figure:
    """A latency or a cost says nothing of a rate that was not reached."""
    return Figure("  of the offered rate", trial["mib_per_second"] / trial["offered_mib_per_second"], "x", 0.95, True)


def ack(context: Context) -> Iterator[Figure]:
    """S3 MODEL at budget 10; two brokers in two zones, 64 partitions, and a waiting consumer"""
    with Testbed(context, modelled=True) as testbed:
        bare = testbed.store(limit=1, object_size="1KiB", small_objects=max(5, context.scaled(50)))
        put_ms = bare["small_put"]["latency_ms"]["p50"]
        yield Figure("a small PUT, p50", put_ms, "ms")
        brokers = [testbed.broker(zone=zone, put_budget=BUDGET) for zone in ("near", "far")]
        Cluster(brokers).wait_settled()
        for zone, where in (("near", "on the sequencer"), ("far", "in another zone")):
            for mebibytes, goal in LOADS:
                load = f"{mebibytes} MiB/s" if mebibytes else "quiet"
                name = f"{where}, {load}"
                is_target = zone == "near"
                trial = testbed.load(
                    *brokers,
                    client_id=f"zone={zone}",
                    rate=f"{context.scaled(mebibytes * MIB) if mebibytes else QUIET_PER_S * 1024}B",
                    # So that no record waits for a producer's window of five batches in each partition.
                    partitions=64,
                    batch_size="1MB",
                    in_flight=320,
                    warmup=context.duration(2 if mebibytes else 0.5),
                    duration=context.duration(20 if mebibytes and is_target else 8),
                    plot=context.out / f"ack-{zone}-{mebibytes}.svg",
                )
                assert brokers[0].is_sequencer() and not brokers[1].metric("sakia_takeovers_total"), "the roles changed"
                acks = trial["ack_ms"]
                yield Figure(f"{name}: ack p50", acks["p50"], "ms")
                yield Figure(f"{name}: ack p50", acks["p50"] / put_ms, "small PUTs", goal if is_target else None)
                if mebibytes:
                    yield Figure(f"{name}: p99 over p50", acks["p99"] / acks["p50"], "x", 2.5 if is_target else None)
                    yield _achieved_rate(trial)
                    yield Figure("  queued in the generator, p99", trial["queued_ms"]["p99"], "ms")
                yield Figure(f"{name}: end to end less ack, p50", trial["end_to_end_ms"]["p50"] - acks["p50"], "ms", 10)
        for load, per_s in (("quiet", QUIET_PER_S), ("5 MiB/s", context.scaled(5 * 1024))):
            latencies = rdkafka.ack_latencies_ms(brokers[0], f"rdkafka-{per_s}", "near", per_s, context.seconds(6))
            yield Figure(f"librdkafka on the sequencer, {load}: ack p50", median(latencies) / put_ms, "small PUTs")
        yield testbed.late_requests()


def _requests(broker: Broker) -> tuple[float, float]:
    """Those that are priced as PUTs, and the GETs."""
    puts, lists, gets = (broker.metric("sakia_store_requests_total", operation=it) for it in ("create", "list", "get"))
    return puts + lists, gets


def cost(context: Context) -> Iterator[Figure]:
    """S3 MODEL at budget 10; 100 MiB/s to 16 partitions with one reader, counted until the last byte is tiered"""
    for name, is_sized in (("default memory", False), ("2 GiB and a cache directory", True)):
        with Testbed(context, modelled=True) as testbed:
            sized: dict[str, Setting] = {
                "memory": "2GiB",
                "cache_dir": testbed.directory / "cache",
                "cache_size": "4GiB",
            }
            # At this rate the backlog starts a round every 10 s. The interval only shortens the last wait.
            broker = testbed.broker(
                put_budget=BUDGET, tier_interval=context.duration(20), **(sized if is_sized else {})
            )
            before = _requests(broker)
            cpu = cpu_s(broker)
            trial = testbed.load(
                broker,
                topic=TOPIC,
                keep=True,
                rate=f"{context.scaled(100 * MIB)}B",
                producers=16,
                batch_size="1MB",
                warmup="0s",
                duration=context.duration(30),
            )
            tiered = _tiering_mib_per_s(broker, context.seconds(4))
            wait_tiered(broker, TOPIC, 16, TIMEOUT_S)
            gibibytes = trial["records"] * 1024 / GIB
            puts, gets = ((now - then) / gibibytes for now, then in zip(_requests(broker), before, strict=True))
            dollars = puts * PUT_DOLLARS + gets * GET_DOLLARS
            yield Figure(f"{name}: requests, as PUTs of the same price", dollars / PUT_DOLLARS, "a GiB", 240)
            yield _achieved_rate(trial)
            yield Figure("  requests", dollars * 1024, "$/TiB")
            yield Figure("  PUTs and LISTs", puts, "a GiB")
            yield Figure("  GETs", gets, "a GiB")
            yield Figure("  ack p50", trial["ack_ms"]["p50"], "ms")
            yield Figure("  ack p99", trial["ack_ms"]["p99"], "ms")
            yield Figure("  tiered just after the load", tiered, "MiB/s")
            yield testbed.late_requests()
            if not is_sized:
                context.costs |= {"puts_per_gib": puts, "gets_per_gib": gets, "request_dollars_per_gib": dollars}
                context.costs["cpu_s_per_gib_at_100_mib_per_s"] = (cpu_s(broker) - cpu) / gibibytes
                context.costs["peak_mib_at_100_mib_per_s"] = trial["sakia"]["resident_peak_mib"]


def _tiering_mib_per_s(broker: Broker, seconds: float) -> float:
    """Only a broker that has fallen behind is busy throughout, and so shows the most that it can tier."""
    before = broker.metric("sakia_segment_bytes_written_total")
    time.sleep(seconds)
    return (broker.metric("sakia_segment_bytes_written_total") - before) / MIB / seconds


def many_partitions(context: Context) -> Iterator[Figure]:
    """S3 MODEL at budget 10; one default librdkafka producer over 256 partitions"""
    best_off = 0.0
    for node_ids, label in ((1, "1 node id"), (NODE_IDS, f"{NODE_IDS} node ids, the default on S3")):
        rates = {}
        kinds: dict[str, dict[str, Any]] = {"off": {}, "on": rdkafka.IDEMPOTENT}
        if node_ids == NODE_IDS:
            kinds["off, linger.ms=100"] = {"linger.ms": 100}
        for name, settings in kinds.items():
            with Testbed(context, modelled=True) as testbed:
                broker = testbed.broker(put_budget=BUDGET, node_ids=node_ids)
                seconds = context.seconds(10)
                size = context.scaled(2 * GIB)
                rates[name], connections = rdkafka.saturate(broker, TOPIC, 256, seconds, size, settings)
                yield Figure(f"{label}: idempotence {name}", rates[name], "MiB/s")
                yield Figure("  connections", connections, "")
                yield testbed.late_requests()
        # Aliases must not meet the goal by slowing the producer that it is measured against.
        best_off = max(best_off, *(rate for name, rate in rates.items() if name != "on"))
        goal = 0.5 if node_ids == NODE_IDS else None
        yield Figure(f"{label}: on, over the best off", rates["on"] / best_off, "x", goal, at_least=True)
