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
    #: The most that Sakia aims for, if it aims for anything here.
    goal: float | None = None


class Rig(ExitStack):
    """A new bucket behind a proxy that slows each PUT. Leaving the `with` block stops all that was started."""

    def __init__(self, sakia: Sakia, minio: str, put_latency_s: float) -> None:
        super().__init__()
        self.sakia = sakia
        self.proxy = self.enter_context(closing(Proxy(minio, Faults(put_latency_s=put_latency_s))))
        self.bucket = Bucket.create(minio).through(self.proxy.address)

    def new_broker(self, **settings: Setting) -> Broker:
        return self.enter_context(closing(Broker(self.sakia, self.bucket, **settings)))
