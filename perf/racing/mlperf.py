"""The shape of MLPerf's DLRM-DCNv2, from the header that the C programs use."""

import re
from pathlib import Path

DIM = 128


def _listed(name: str) -> list[int]:
    header = (Path(__file__).parents[2] / "host/cli/mlperf.h").read_text()
    return [int(text) for text in re.findall(rf"mlperf_{name}.*{{([^}}]*)", header)[0].split(",")]


ROWS, IDS_PER_BAG = _listed("rows"), _listed("ids_per_bag")
