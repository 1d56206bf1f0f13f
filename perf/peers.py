#!/usr/bin/env python3
"""Times embq beside PyTorch's embedding operators and FBGEMM's, in turns in this one process.

Results are compared first, on the CPU bit for bit. Each ratio is the peer's median time over
embq's, so above 1 embq is faster. The exit status is 1 if a target is missed, and 2 for an error.
"""

import argparse
import json
import os
import sys
from pathlib import Path

ONLY_AVX2 = {
    "EMBQ_CPU": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda:N")
    parser.add_argument("--group", action="append", help="only this group; may be repeated")
    parser.add_argument("--format", action="append", choices=("int8", "int4", "int2", "tq4"))
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--equal-pages", action="store_true", help="give the peers huge pages too")
    parser.add_argument("--check", action="store_true", help="only compare results, on tiny tables")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times there")
    return parser


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder '{arguments.json.parent}'")
    # The libraries read these as they load.
    os.environ.update(ONLY_AVX2 if arguments.avx2 else {})
    os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(arguments.equal_pages))
    import torch
    from racing import only_avx2, peers, runner, targets, timing

    if arguments.avx2 and not only_avx2.hide_avx512():
        parser.error("--avx2: this build of PyTorch cannot be kept from AVX-512")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if arguments.device not in ("cpu", *gpus):
        parser.error(f"--device: PyTorch has {', '.join(['cpu', *gpus])}, not '{arguments.device}'")
    device = torch.device(arguments.device)
    groups = targets.CPU_GROUPS if device.type == "cpu" else targets.GPU_GROUPS
    if unknown := set(arguments.group or ()) - set(groups):
        parser.error(f"--group: '{min(unknown)}' is none of {', '.join(groups)}")
    races = [
        (name, format)
        for name in arguments.group or groups
        for format in arguments.format or groups[name].formats
        if format in groups[name].formats
    ]
    if not races:
        parser.error(f"--format: none of those groups races {arguments.format[0]}")
    hardware = f"one thread of {torch.backends.cpu.get_cpu_capability()}"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        hardware = torch.cuda.get_device_name()
    fbgemm = sys.modules["fbgemm_gpu"].__version__ if peers.has_fbgemm(device) else "absent"
    setting = f"PyTorch {torch.__version__}, FBGEMM {fbgemm}, on {hardware}"
    print(setting, "" if arguments.check else runner.HEADING, sep="\n")
    rows: list[dict[str, object]] = []
    try:
        for name, format in races:
            rows += runner.run_group(
                name, groups[name], format, device, arguments.check, arguments.equal_pages
            )
    except timing.DisagreementError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    if arguments.json:
        arguments.json.write_text(json.dumps({"setting": setting, "rows": rows}, indent=1) + "\n")
    return int(any(row["misses"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
