#!/usr/bin/env python3
"""Fails unless the tests ran every line of the kernels and launched every kernel."""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

KERNELS = Path(__file__).resolve().parent.parent / "cuda" / "kernels"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a coverage build whose tests have run")
    build: Path = parser.parse_args().build
    lines: Counter[tuple[str, int]] = Counter()
    launches: Counter[str] = Counter()
    for source in sorted(KERNELS.rglob("*.cu")):
        (notes,) = (build / "cuda").rglob(f"{source.name}.gcno")
        command = ["gcov", "--json-format", "--stdout", str(notes)]
        report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        for file in report["files"]:
            path = Path(file["file"]).resolve()
            if KERNELS not in path.parents:
                continue
            for line in file["lines"]:
                lines[path.name, line["line_number"]] += line["count"]
            for function in file["functions"]:
                name = function["demangled_name"]
                if "_kernel" in name and "choose_kernel" not in name and "lambda" not in name:
                    launches[name] += function["execution_count"]

    missed = [f"{name}:{number} never ran" for (name, number), count in lines.items() if not count]
    missed += [f"{name} was never launched" for name, count in launches.items() if not count]
    print(f"{len(lines)} lines and {len(launches)} kernels; {len(missed)} missed")
    for problem in missed:
        print(problem, file=sys.stderr)
    return 1 if missed or not launches else 0


if __name__ == "__main__":
    sys.exit(main())
