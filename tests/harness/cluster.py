"""Several brokers on one store."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.broker import Broker
from harness.wait import wait_for


@dataclass(frozen=True)
class Cluster:
    brokers: Sequence[Broker]

    def start(self) -> "Cluster":
        """Starts all brokers at once, as an orchestrator would."""
        for broker in self.brokers:
            broker.spawn()
        self.wait_settled()
        return self

    @property
    def bootstrap(self) -> str:
        return ",".join(broker.address for broker in self.brokers)

    def without(self, *absent: Broker) -> "Cluster":
        return Cluster([broker for broker in self.brokers if broker not in absent])

    def sequencer(self) -> Broker:
        """Waits until exactly one of these brokers says that it is the sequencer."""

        def only_claimant() -> Broker | None:
            claimants = [broker for broker in self.brokers if broker.is_sequencer()]
            return claimants[0] if len(claimants) == 1 else None

        return wait_for("one sequencer", only_claimant)

    def follower(self) -> Broker:
        return self.without(self.sequencer()).brokers[0]

    def wait_settled(self) -> None:
        """Waits until each broker is ready and lists exactly these brokers, and one is the sequencer."""
        for broker in self.brokers:
            broker.wait_ready()
        addresses = {broker.address for broker in self.brokers}
        wait_for(
            f"every broker to list {sorted(addresses)}",
            lambda: all(_listed_by(broker) == addresses for broker in self.brokers),
        )
        self.sequencer()


def _listed_by(broker: Broker) -> set[str]:
    try:
        with broker.connect() as client:
            return set(client.brokers().values())
    except ConnectionError:
        # A broker that is not ready closes its client connections.
        return set()
