"""The groups of cases, and the ratios that they should reach."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch

from racing import cases, hot_rows, mlperf, modules, whole_model
from racing.cases import CACHED_BYTES, ONE_THREAD, Case, Subject, lookup
from racing.peers import BITS, FBGEMM, PYTORCH, PYTORCH_FP16
from racing.timing import SAMPLE_SECONDS, Times

FORMATS = ("int8", "int4", "int2")
USUAL_DIMS = (32, 64, 128, 256)
ODD_DIMS = (37, 75, 99, 201)
LARGE_BYTES = 512 << 20
CPU_FLOOR = 0.95

Row = Mapping[int, Times]  # by dim, or by batch


def by_format(*ratios: float) -> dict[str, float]:
    return dict(zip(FORMATS, ratios, strict=True))


@dataclass(frozen=True)
class Group:
    """`means` are for the geometric mean over `rival`, and `floor` for each dim and every peer."""

    case: Case
    means: Mapping[str, float] = field(default_factory=dict)
    rival: str = PYTORCH
    floor: float = CPU_FLOOR
    dims: tuple[int, ...] = USUAL_DIMS
    needs_large_pages: bool = False  # its means assume that only embq has them
    batches: tuple[int, ...] = ()  # if it has any, they take the place of the dims
    formats: tuple[str, ...] = FORMATS
    sample_seconds: float = SAMPLE_SECONDS

    @property
    def axis(self) -> str:
        return "batch" if self.batches else "dim"

    def subjects(self, format: str, device: torch.device, is_tiny: bool) -> dict[int, Subject]:
        if self.batches:
            return {at: Subject(format, mlperf.DIM, device, is_tiny, at) for at in self.batches}
        step = 8 // BITS[format]  # the peers take only whole bytes of codes
        dims = [-(-dim // step) * step for dim in self.dims]
        return {dim: Subject(format, dim, device, is_tiny) for dim in dims}

    def misses(self, format: str, peer: str, row: Row, has_equal_pages: bool) -> Iterator[str]:
        for place, times in row.items():
            if times.ratio < self.floor:
                yield f"{self.axis} {place} is under {self.floor}"
        applies = peer == self.rival and not (self.needs_large_pages and has_equal_pages)
        if applies and mean_ratio(row) < self.means.get(format, 0):
            yield f"the mean is under {self.means[format]}"


def mean_ratio(row: Row) -> float:
    return statistics.geometric_mean(times.ratio for times in row.values())


def _whole_model(case: Case) -> Group:
    """Its turns are long, since each first wins back the caches that a server would never lose."""
    means = {**by_format(1.8, 1.8, 1.8), "tq4": 2.3}
    return Group(
        case,
        means,
        FBGEMM,
        floor=1.4,
        batches=(1, 64, 2048),
        formats=tuple(means),
        sample_seconds=0.05,
    )


CPU_GROUPS = {
    "model": _whole_model(whole_model.lookup),
    "model-zipf": _whole_model(partial(whole_model.lookup, draw=whole_model.zipf)),
    "model-one-id": _whole_model(partial(whole_model.lookup, has_one_id=True)),
    "model-threads": Group(
        whole_model.two_threads, by_format(1.7, 1.7, 1.7), ONE_THREAD, batches=(2048,)
    ),
    "cached": Group(partial(lookup, size=CACHED_BYTES), by_format(1.05, 1.7, 2.0)),
    "large": Group(
        partial(lookup, size=LARGE_BYTES), by_format(1.5, 1.7, 1.8), needs_large_pages=True
    ),
    "weighted": Group(partial(lookup, size=CACHED_BYTES, is_weighted=True)),
    "ragged": Group(partial(lookup, size=CACHED_BYTES, is_ragged=True)),
    "odd-dims": Group(partial(lookup, size=CACHED_BYTES), dims=ODD_DIMS),
    "batch-1": Group(cases.one_bag),
    "26-tables": Group(cases.many_tables, by_format(4, 4, 4)),
    "embedding": Group(partial(modules.few_ids, is_pooled=False), floor=1 / 1.3),
    "embedding-bag": Group(partial(modules.few_ids, is_pooled=True), floor=1 / 1.3),
    **{
        f"torchrec-{batch}": Group(
            partial(modules.collection, batch=batch), floor=2 if batch == 1 else 1, dims=(32, 128)
        )
        for batch in (1, 8, 64, 512, 2048, 8192)
    },
    "quantize": Group(cases.quantize, by_format(2, 2, 2)),
    "mse": Group(cases.search, floor=40, dims=(16, 32, 64, 256)),
    "threads-cached": Group(
        partial(cases.two_threads, size=CACHED_BYTES), by_format(1.8, 1.8, 1.8), ONE_THREAD
    ),
    "threads-large": Group(
        partial(cases.two_threads, size=LARGE_BYTES), by_format(1.8, 1.8, 1.8), ONE_THREAD
    ),
}

_gpu_lookup = partial(lookup, size=2 << 30, bags=65536, with_fp16=True)
GPU_GROUPS = {
    "dim-128": Group(_gpu_lookup, {"int4": 2}, PYTORCH_FP16, floor=0, dims=(128,)),
    "other-dims": Group(_gpu_lookup, floor=0, dims=(32, 64, 256)),
    "hot-rows": Group(hot_rows.lookup, rival=FBGEMM, floor=1, dims=(128,), formats=("int4",)),
}
