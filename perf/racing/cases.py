"""What is raced. Each case gives the pairs for one format and dim."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

import embq
from racing import loops, peers
from racing.peers import FBGEMM, PYTORCH, PYTORCH_FP16
from racing.timing import Pair, Runner

CACHED_BYTES = 256 << 10
IDS_PER_BAG = 20
BATCHES = 64  # enough that a large table's rows have left the cache before they come again
ONE_THREAD = "one thread"
GPU_TOLERANCE = 0.02  # the peers' GPU kernels add in another order, and some in fp16


@dataclass(frozen=True)
class Subject:
    format: str
    dim: int
    device: torch.device
    is_tiny: bool  # only for checking the results
    batch: int = 0  # for a case that is run at several

    def table(self, size: int, format: str | None = None, dim: int | None = None) -> embq.Table:
        format, dim = format or self.format, dim or self.dim
        rows = (CACHED_BYTES if self.is_tiny else size) // embq.row_bytes(format, dim)
        return peers.made_up_table(format, rows, dim, self.device)

    def fbgemm_table(self, size: int) -> embq.Table:
        dim = peers.fbgemm_dim(self.format, self.dim, self.device)
        return self.table(size, peers.fbgemm_format(self.format), dim)


Case = Callable[[Subject], Iterator[Pair]]


class Bags:
    def __init__(
        self, subject: Subject, rows: int, bags: int, is_ragged: bool, is_weighted: bool
    ) -> None:
        bags = 50 if subject.is_tiny else bags
        lengths = torch.full((bags,), IDS_PER_BAG)
        if is_ragged:
            lengths = torch.randint(2 * IDS_PER_BAG + 1, (bags,))
        ends = torch.cat([torch.zeros(1, dtype=torch.long), lengths.cumsum(0)])
        self.offsets = ends.to(subject.device, torch.int32)
        shape = (BATCHES, int(ends[-1]))
        self.ids = torch.randint(rows, shape, dtype=torch.int32, device=subject.device).unbind()
        self.weights = torch.randn(shape[1], device=subject.device) if is_weighted else None

    def runner(self, look_up: peers.LookUp) -> Runner:
        return Runner(lambda at: look_up(self.ids[at % BATCHES], self.offsets, self.weights))


def lookup(
    subject: Subject,
    size: int,
    bags: int = 2048,
    is_ragged: bool = False,
    is_weighted: bool = False,
    with_fp16: bool = False,
) -> Iterator[Pair]:
    """Every library allocates its table and its results as it does by default."""
    tolerance = 0 if subject.device.type == "cpu" else GPU_TOLERANCE
    table = subject.table(size)
    batches = Bags(subject, table.rows, bags, is_ragged, is_weighted)
    ours = embq.Lookup([table])
    if peers.pytorch_takes(subject.format, subject.device):
        theirs = peers.pytorch_lookup(table)
        yield Pair(PYTORCH, batches.runner(ours), batches.runner(theirs), tolerance)
    if with_fp16:
        halves, theirs = partial(ours, dtype=torch.float16), peers.pytorch_fp16_lookup(table)
        yield Pair(PYTORCH_FP16, batches.runner(halves), batches.runner(theirs), GPU_TOLERANCE)
    if peers.has_fbgemm(subject.device):
        table = subject.fbgemm_table(size)
        batches = Bags(subject, table.rows, bags, is_ragged, is_weighted)
        ours, theirs = embq.Lookup([table]), peers.fbgemm_lookup([table])
        yield Pair(FBGEMM, batches.runner(ours), batches.runner(theirs), tolerance)


def one_bag(subject: Subject) -> Iterator[Pair]:
    offsets = torch.tensor([0, IDS_PER_BAG], dtype=torch.int32)
    rivals = [(PYTORCH, subject.table(CACHED_BYTES), loops.of_pytorch)]
    if peers.has_fbgemm(subject.device):
        rivals.append((FBGEMM, subject.fbgemm_table(CACHED_BYTES), loops.of_fbgemm))
    for peer, table, their_loop in rivals:
        ids = list(torch.randint(table.rows, (1000, IDS_PER_BAG), dtype=torch.int32))
        yield Pair(peer, loops.of_embq(table, ids, offsets), their_loop(table, ids, offsets))


def many_tables(subject: Subject) -> Iterator[Pair]:
    """One id for each of 26 tables, from Python. PyTorch needs a call for each."""
    count, rows = 26, 1000
    ids, offsets = torch.randint(rows, (count,)).int(), torch.arange(count + 1).int()

    def tables_of(format: str) -> list[embq.Table]:
        return [
            peers.made_up_table(format, rows, subject.dim, subject.device) for _ in range(count)
        ]

    def runner(look_up: peers.LookUp) -> Runner:
        return Runner(lambda _: look_up(ids, offsets, None))

    tables = tables_of(subject.format)
    operator = peers.pytorch_operator(subject.format, "rowwise_offsets")
    calls = [(t.packed(), one, offsets[:1]) for t, one in zip(tables, ids.split(1), strict=True)]
    theirs = Runner(lambda _: torch.cat([operator(*call) for call in calls], dim=1))
    yield Pair(PYTORCH, runner(embq.Lookup(tables)), theirs)
    if peers.has_fbgemm(subject.device):
        tables = tables_of(peers.fbgemm_format(subject.format))
        yield Pair(FBGEMM, runner(embq.Lookup(tables)), runner(peers.fbgemm_lookup(tables)))


def quantize(subject: Subject) -> Iterator[Pair]:
    """embq fills the caller's buffer. The peers have no way to, and allocate theirs."""
    size = CACHED_BYTES if subject.is_tiny else 256 << 20
    values = peers.repeated(torch.randn(peers.SEED_ROWS, subject.dim), size // (4 * subject.dim))
    output = embq.pack(values, subject.format)
    ours = Runner(lambda _: embq.pack(values, subject.format, out=output))
    prepack = peers.pytorch_operator(subject.format, "prepack")
    yield Pair(PYTORCH, ours, Runner(lambda _: prepack(values)))
    if peers.has_fbgemm(subject.device):
        yield Pair(FBGEMM, ours, Runner(lambda _: peers.fbgemm_quantize(values, subject.format)))


def search(subject: Subject) -> Iterator[Pair]:
    """The mse method against `optimized_qparams`, which PyTorch lacks at 8 bits."""
    if subject.format == "int8":
        return
    values = torch.randn((1 << 17) // subject.dim, subject.dim)
    prepack = peers.pytorch_operator(subject.format, "prepack")
    unpack = peers.pytorch_operator(subject.format, "unpack")
    yield Pair(
        PYTORCH,
        Runner(lambda _: embq.pack(values, subject.format, "mse")),
        Runner(lambda _: prepack(values, True)),
        error_of=lambda rows: float((unpack(rows) - values).norm(dim=1).mean()),
    )


def two_against_one(make_runner: Callable[[], Runner]) -> Pair:
    """embq against itself. Each lookup follows an operator that leaves PyTorch's threads busy."""
    activations = torch.ones(1 << 18)

    def runner(threads: int) -> Runner:
        def prepare() -> None:
            embq.set_num_threads(threads)
            torch.set_num_threads(2)
            activations.relu_()

        return replace(make_runner(), prepare=prepare)

    return Pair(ONE_THREAD, runner(2), runner(1))


def two_threads(subject: Subject, size: int) -> Iterator[Pair]:
    table = subject.table(size)
    batches = Bags(subject, table.rows, 65536, False, False)
    look_up = partial(embq.Lookup([table]), out=torch.empty(len(batches.offsets) - 1, table.dim))
    yield two_against_one(partial(batches.runner, look_up))
