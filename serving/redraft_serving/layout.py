"""The engine that serves a model, and how the model is spread over the GPUs."""

from dataclasses import dataclass

from redraft_serving.gpus import Gpu
from redraft_serving.memory import Memory
from redraft_serving.settings import Dtype, EngineName


@dataclass(frozen=True)
class Layout:
    engine: EngineName
    gpus: list[Gpu]
    context_length: int | None
    precision: str
    memory: Memory | None
    tensor_parallel: int = 1
    data_parallel: int = 1
    cache_gib: float | None = None
    """What each GPU has left for requests. None where that cannot be estimated."""
    full_requests: float | None = None
    """How many of the longest requests one copy of the model holds."""
    host_gib: float | None = None
    """The machine's memory within any cgroup limit, where transformers runs on its CPU."""
    cpu_dtype: Dtype | None = None

    @property
    def gpus_in_use(self) -> list[Gpu]:
        return self.gpus[: self.tensor_parallel * self.data_parallel]

    @property
    def fits(self) -> bool | None:
        """None where that cannot be estimated."""
        if self.host_gib and self.memory:
            widening = 2 if self.cpu_dtype == "float32" else 1
            return widening * self.memory.weights_gib[self.precision] <= self.host_gib
        return None if self.full_requests is None else self.full_requests >= 1
