"""Each kind of failure raises its own class, which is also a built-in one."""

from pathlib import Path

import numpy as np
import pytest
from support import W

import embq

WEIGHT = np.array(W, np.float32)
HUGE = [{"name": "w", "rows": 1 << 20, "dim": 64, "format": "int8"}]


def load_a_file_of_text():
    Path("text").write_text("not a checkpoint")
    embq.load("text")


def look_up_row_3():
    embq.quantize(WEIGHT).lookup(np.array([3]), np.array([0, 1]))


@pytest.mark.parametrize(
    ("call", "ours", "built_in"),
    [
        (lambda: embq.quantize(WEIGHT, "int3"), embq.ArgumentError, ValueError),
        (lambda: embq.quantize(WEIGHT.astype(int)), embq.DtypeError, TypeError),
        (lambda: embq.quantize(WEIGHT * np.nan), embq.RowError, ValueError),
        (look_up_row_3, embq.BatchError, IndexError),
        (lambda: embq.Plan(HUGE, 2, memory_bytes=1 << 20), embq.OutOfMemoryError, MemoryError),
        (lambda: embq.quantize(WEIGHT, device="cuda:63"), embq.DeviceError, RuntimeError),
        (lambda: embq.load("absent"), embq.StorageError, OSError),
        (load_a_file_of_text, embq.FileError, ValueError),
    ],
)
def test_a_failure_has_its_class(call, ours, built_in):
    with pytest.raises(built_in) as raised:
        call()
    assert raised.type is ours and isinstance(raised.value, embq.Error)
