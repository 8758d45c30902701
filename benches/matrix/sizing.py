"""The measured costs that a sizing guide needs, and what they come to at 1 and 10 GiB/s if they scale linearly."""

from collections.abc import Callable

GIB_PER_S = (1, 10)
SECONDS_PER_MONTH = 730 * 3600
BATCHES_PER_GIB = {"16 KiB": 65_536, "256 KiB": 4096}

Costs = dict[str, float]


def _sequencer_percent(batch: str) -> Callable[[Costs], float]:
    return lambda costs: 100 * BATCHES_PER_GIB[batch] / costs["batch_commits_per_s_over_10000_partitions"]


#: What each GiB a second takes.
NEEDS: dict[str, Callable[[Costs], float]] = {
    "brokers, at least, to tier it (S3 model)": lambda costs: 1024 / costs["tiered_mib_per_s_of_a_broker"],
    "busy cores to produce and tier, without TLS": lambda costs: costs["produce_and_tier_cpu_s_per_gib"],
    "busy cores for each reader at the tail": lambda costs: costs["tail_fetch_cpu_s_per_gib"],
    "busy cores for each reader of the remote tier": lambda costs: costs["cold_fetch_cpu_s_per_gib"],
    "busy cores for all that with one reader, at 100 MiB/s a broker": lambda costs: costs[
        "cpu_s_per_gib_at_100_mib_per_s"
    ],
    "PUTs a second, at 100 MiB/s a broker (S3 model)": lambda costs: costs["puts_per_gib"],
    "GETs a second, likewise": lambda costs: costs["gets_per_gib"],
    "dollars of requests a month, likewise": lambda costs: costs["request_dollars_per_gib"] * SECONDS_PER_MONTH,
    **{f"percent of the sequencer, with batches of {batch}": _sequencer_percent(batch) for batch in BATCHES_PER_GIB},
}


def show(costs: Costs) -> None:
    if not costs:
        return
    print("\nmeasured costs")
    for name, value in costs.items():
        print(f"  {name:66} {value:12.6g}")
    print(f"\n{'extrapolated from them, not measured':68}" + "".join(f"{f'{rate} GiB/s':>13}" for rate in GIB_PER_S))
    for name, need in NEEDS.items():
        try:
            print(f"  {name:66}" + "".join(f"{need(costs) * rate:13,.1f}" for rate in GIB_PER_S))
        except (KeyError, ZeroDivisionError):
            # Its row was not run, or was too short to tier anything.
            continue
