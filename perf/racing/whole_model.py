"""MLPerf's 26 tables in one call, against FBGEMM's table-batched operator."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

import embq
from racing import cases, mlperf, peers
from racing.cases import Subject
from racing.peers import FBGEMM
from racing.timing import Pair, Runner

MOST_ROWS, TINY_ROWS = 1_000_000, 500
ZIPF_EXPONENT = 1.05
# So many that a large table's rows have left the cache before they come again.
DISTINCT_IDS, MOST_BATCHES = 1 << 22, 1 << 16

Draw = Callable[[int, int], torch.Tensor]  # of so many ids, among so many rows


def uniform(count: int, rows: int) -> torch.Tensor:
    return torch.randint(rows, (count,))


def zipf(count: int, rows: int) -> torch.Tensor:
    """The popular rows are scattered over the table, as hashing leaves them."""
    shares = torch.arange(1, rows + 1, dtype=torch.float64).pow(-ZIPF_EXPONENT).cumsum(0)
    ranks = torch.searchsorted(shares, torch.rand(count, dtype=torch.float64) * shares[-1])
    return torch.randperm(rows)[ranks]


class Model:
    def __init__(self, subject: Subject, draw: Draw, has_one_id: bool = False) -> None:
        self.subject = subject
        self.rows = [min(rows, TINY_ROWS if subject.is_tiny else MOST_ROWS) for rows in mlperf.ROWS]
        lengths = [1 if has_one_id else length for length in mlperf.IDS_PER_BAG]
        ends = torch.tensor(lengths).repeat_interleave(subject.batch).cumsum(0)
        self.offsets = torch.cat([ends.new_zeros(1), ends]).int()
        count = 1 if subject.is_tiny else min(DISTINCT_IDS // int(ends[-1]) + 1, MOST_BATCHES)
        features = [
            draw(count * subject.batch * length, rows).view(count, -1)
            for length, rows in zip(lengths, self.rows, strict=True)
        ]
        self.batches = torch.cat(features, dim=1).int().unbind()

    def tables(self, format: str) -> list[embq.Table]:
        device = self.subject.device
        return [peers.made_up_table(format, rows, self.subject.dim, device) for rows in self.rows]

    def runner(self, look_up: peers.LookUp) -> Runner:
        batches, offsets, count = self.batches, self.offsets, len(self.batches)
        return Runner(lambda at: look_up(batches[at % count], offsets, None))

    def decoded_sums(self, tables: list[embq.Table]) -> torch.Tensor:
        """What the first batch should give, by PyTorch's arithmetic."""
        ids, batch, results = self.batches[0].long(), self.subject.batch, []
        borders = self.offsets[::batch].tolist()
        for table, first, end in zip(tables, borders, borders[1:], strict=False):
            results.append(table.dequantize()[ids[first:end].view(batch, -1)].sum(1))
        return torch.cat(results, dim=1)


def lookup(subject: Subject, draw: Draw = uniform, has_one_id: bool = False) -> Iterator[Pair]:
    """Each library allocates its result in every call. A trellis races FBGEMM's integers."""
    if not peers.has_fbgemm(subject.device):
        return
    model = Model(subject, draw, has_one_id)
    tables = model.tables(peers.fbgemm_format(subject.format))
    theirs = model.runner(peers.fbgemm_lookup(tables))
    expected = None
    if subject.format in peers.TRELLISES:
        tables = model.tables(subject.format)
        expected = model.decoded_sums(tables)
    yield Pair(FBGEMM, model.runner(embq.Lookup(tables)), theirs, expected=expected)


def two_threads(subject: Subject) -> Iterator[Pair]:
    model = Model(subject, uniform)
    look_up = embq.Lookup(model.tables(peers.fbgemm_format(subject.format)))
    yield cases.two_against_one(partial(model.runner, look_up))
