"""Plans: which rank holds which part of each table."""

import ctypes
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from embq import _structs
from embq._devices import CPU_KIND, CUDA_KIND
from embq._errors import ArgumentError
from embq._library import byte_count, c, c_text, choice, owning, whole

WIRES = {"fp32": 1, "fp16": 2, "bf16": 3, "int8": 4}
_WEIGHTED, _TRAINING = 1, 4
_free_text = ctypes.CDLL(None)["free"]
_free_text.argtypes, _free_text.restype = [ctypes.c_void_p], None


def _size(given: int | str | None, what: str) -> int:
    return byte_count(given, what) if isinstance(given, str) else whole(given or 0, what)


class Plan:
    """Places tables on ranks.

    `spec` is a plan's or a spec's JSON text, a path to one, the same as a dict, or just its list
    of tables. What is given here overrides what it says. A size may be a text such as "80GB".

    Each run of `group_ranks` ranks holds a copy of the tables. By default the planner chooses, and
    with `gpus_per_host` its groups follow the hosts. With `host_memory_bytes` for each rank, it may
    keep a table in host memory, and only its hot rows on the GPU. With `training` it has one
    group and no hot rows, and counts an `Optimizer`'s state and steps.
    """

    def __init__(
        self,
        spec: str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]],
        ranks: int | None = None,
        *,
        batch: int | None = None,
        memory_bytes: int | str | Sequence[int | str] | None = None,
        wire: str | None = None,
        weighted: bool = False,
        device: str | None = None,
        host_memory_bytes: int | str | None = None,
        group_ranks: int | None = None,
        gpus_per_host: int | None = None,
        training: bool = False,
    ) -> None:
        if isinstance(spec, str) and spec.lstrip("\ufeff \t\r\n").startswith("{"):
            text = spec
        elif isinstance(spec, str | os.PathLike):
            with open(spec, encoding="utf-8", errors="surrogateescape") as file:
                text = file.read()
        else:
            text = json.dumps(spec if isinstance(spec, Mapping) else {"tables": list(spec)})
        kinds = {"cpu": CPU_KIND, "cuda": CUDA_KIND}
        options = _structs.PlanOptions(
            whole(ranks or 0, "ranks", 32),
            choice(wire, WIRES, "wire") if wire else 0,
            whole(batch or 0, "batch"),
            flags=_WEIGHTED * bool(weighted) | _TRAINING * bool(training),
            device_kind=choice(str(device).partition(":")[0], kinds, "device") if device else 0,
            host_memory_bytes=_size(host_memory_bytes, "host_memory_bytes"),
            group_ranks=whole(group_ranks or 0, "group_ranks", 32),
            gpus_per_host=whole(gpus_per_host or 0, "gpus_per_host", 32),
        )
        if isinstance(memory_bytes, str) or not isinstance(memory_bytes, Sequence):
            options.memory_bytes = _size(memory_bytes, "memory_bytes")
        elif len(memory_bytes) != ranks:
            raise ArgumentError(f"memory_bytes has {len(memory_bytes)} sizes, and ranks is {ranks}")
        else:
            sizes = [_size(size, "memory_bytes") for size in memory_bytes]
            options.rank_memory_bytes = (ctypes.c_int64 * len(sizes))(*sizes)
        self._handle = owning(c.plan_free).made_by(
            c.plan_from_json, c_text(text, "the plan"), options
        )

    def to_json(self) -> str:
        """The plan as JSON text, which `Plan` and the command's `--plan` read."""
        text = ctypes.c_void_p()
        c.plan_to_json(self._handle, text)
        try:
            return ctypes.string_at(text).decode()
        finally:
            _free_text(text)

    def to_dict(self) -> dict[str, Any]:
        """Its JSON, with each table's shards and each rank's costs."""
        return dict(json.loads(self.to_json()))

    def _hot_bytes(self, table: int, shard: int) -> int:
        size = ctypes.c_int64()
        c.plan_get_hot_bytes(self._handle, table, shard, size)
        return size.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.to_json(),)

    def __repr__(self) -> str:
        fields = self.to_dict()
        return f"embq.Plan({len(fields['tables'])} tables on {fields['ranks']} ranks)"
