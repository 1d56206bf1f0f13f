"""GCC drops the calls of a function that only prefetches, which changes nothing but the speed."""

import platform
import subprocess

import pytest

from embq._library import library_path


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86 code")
def test_the_loops_over_random_memory_keep_their_prefetches():
    library = library_path()
    if b"<embq_avx2_pool>" not in (code := subprocess.check_output(["objdump", "-d", library])):
        pytest.skip("the library is stripped, or has no vector kernels")
    for name in (
        "add_piece",
        "sum_EMBQ_FORMAT_INT4_16",
        "embq_avx2_quantize",
        "gather_rows",
        "embq_cpu_scatter",
        "embq_map_add",
        "embq_map_find",
        "embq_change_keys",
    ):
        body = code.partition(f"<{name}>:\n".encode())[2].partition(b"\n\n")[0]
        assert b"prefetch" in body, name
