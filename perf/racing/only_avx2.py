"""Holding the peers to AVX2.

FBGEMM's 4- and 2-bit lookups, which PyTorch uses too, ignore FBGEMM_ENABLE_INSTRUCTIONS. They ask
the cpuinfo library, so this process's copy of its findings is changed.
"""

import ctypes
import re
from pathlib import Path

import torch


def hide_avx512() -> bool:
    """Gives whether FBGEMM now believes it."""
    folder = Path(torch.__file__).parent
    header = (folder / "include" / "cpuinfo.h").read_text()
    members = header.split("struct cpuinfo_x86_isa {")[1].split("};")[0]
    in_64_bits = re.sub(r"#if CPUINFO_ARCH_X86\n.*?#endif", "", members, flags=re.DOTALL)
    names = re.findall(r"bool (\w+);", in_64_bits)
    library = ctypes.CDLL(str(folder / "lib" / "libtorch_cpu.so"))
    library.cpuinfo_initialize()
    (ctypes.c_bool * len(names)).in_dll(library, "cpuinfo_isa")[names.index("avx512f")] = False
    has_avx512 = library["_ZN6fbgemm22fbgemmHasAvx512SupportEv"]
    has_avx512.restype = ctypes.c_bool
    return not has_avx512()
