"""What every benchmark is given, and what it gives back."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

from harness.broker import Broker, Sakia, Setting
from harness.proxy import Faults, Proxy
from harness.stores import Bucket


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    #: What Sakia aims for, if it aims for anything here: the most, or with `at_least` the least.
    goal: float | None = None
    at_least: bool = False

    @property
    def is_missed(self) -> bool:
        return self.goal is not None and not (self.value >= self.goal if self.at_least else self.value <= self.goal)

    @property
    def verdict(self) -> str:
        if self.goal is None:
            return ""
        return f"goal {'>=' if self.at_least else '<='} {self.goal:g}: {'MISSED' if self.is_missed else 'met'}"

    def __str__(self) -> str:
        decimals = 5 if 0 < self.value < 0.1 else 2
        return f"  {self.name:66} {self.value:9.{decimals}f} {self.unit:10} {self.verdict}".rstrip()


class Rig(ExitStack):
    """A new bucket behind a proxy that slows each PUT. Leaving the `with` block stops all that was started."""

    def __init__(self, sakia: Sakia, minio: str, put_latency_s: float) -> None:
        super().__init__()
        self.sakia = sakia
        self.proxy = self.enter_context(closing(Proxy(minio, Faults(put_latency_s=put_latency_s))))
        self.bucket = Bucket.create(minio).through(self.proxy.address)

    def new_broker(self, **settings: Setting) -> Broker:
        return self.enter_context(closing(Broker(self.sakia, self.bucket, **settings)))
