"""A table with a tenth of its bytes on the GPU, against FBGEMM's cached one."""

from collections.abc import Iterator

import torch

import embq
from racing import peers
from racing.cases import GPU_TOLERANCE, IDS_PER_BAG, Subject
from racing.timing import Pair, Runner
from racing.whole_model import zipf

TABLE_BYTES = 2 << 30


def lookup(subject: Subject) -> Iterator[Pair]:
    """Both first see other batches. embq refreshes only then, as another thread would later."""
    if not peers.has_fbgemm(subject.device):
        return
    table = subject.fbgemm_table(TABLE_BYTES)
    bags, batches = (5, 2) if subject.is_tiny else (65536, 32)
    offsets = (torch.arange(bags + 1) * IDS_PER_BAG).to(subject.device, torch.int32)
    drawn = zipf(2 * batches * bags * IDS_PER_BAG, table.rows).to(subject.device, torch.int32)
    warming, timed = drawn.view(2, batches, -1)
    hot = table.to(subject.device, hot_bytes=table.nbytes // 10)
    ours, theirs = embq.Lookup([hot]), peers.fbgemm_lookup([table], table.nbytes // 10)
    for ids in warming:
        ours(ids, offsets)
        hot.refresh()
        theirs(ids, offsets)
    yield Pair(
        peers.FBGEMM,
        Runner(lambda at: ours(timed[at % batches], offsets)),
        Runner(lambda at: theirs(timed[at % batches], offsets)),
        GPU_TOLERANCE,
    )
