"""Takes the measurements that the manual plots, and records the machine and the method with them.

EMBQ_LIBRARY names the build. scripts/update-manual runs it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
GROUPS = ("model", "model-zipf", "model-one-id", "model-threads", "cached", "large", "quantize")
RUNS = 3
# The name that a virtual machine reports often leaves the generation out.
AMD_CORES = {(23, 49): "Zen 2", (25, 1): "Zen 3", (25, 17): "Zen 4", (26, 2): "Zen 5"}


def machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (one.partition(":") for one in lines)}
    family, model = int(cpu["cpu family"]), int(cpu["model"])
    core = AMD_CORES.get((family, model)) if cpu["vendor_id"] == "AuthenticAMD" else None
    return {
        "cpu": f"{cpu['model name']} ({core or f'family {family}, model {model}'})",
        "cores": os.cpu_count(),
        "is_virtual": "hypervisor" in cpu["flags"].split(),
    }


def error(scratch: Path) -> dict[str, Any]:
    table = scratch / "words.safetensors"
    subprocess.run([sys.executable, ROOT / "scripts/gpu/real_table.py", table], check=True)
    program = Path(os.environ["EMBQ_LIBRARY"]).parents[1] / "bin/embq"
    printed = subprocess.check_output([program, "eval", table, "--sample", "all", "--json"])
    (found,) = json.loads(printed)["tables"]
    return {
        "method": "embq eval --sample all --json",
        "table": "all-MiniLM-L6-v2's word embeddings",
        **{key: found[key] for key in ("rows", "dim", "results")},
    }


def quality(scratch: Path) -> dict[str, Any]:
    from quality import sentence_results
    from training_quality import SEEDS, recommender_results

    method = (
        "all-MiniLM-L6-v2 with its word embeddings quantized, on the plain sentences of Python's "
        f"language reference; and train_recommender.py on one rank, with {len(SEEDS)} seeds"
    )
    return {"method": method, "results": [*sentence_results(), *recommender_results()]}


def axis_of(group: str) -> str:
    return "batch" if group.startswith("model") else "dim"


def speed(scratch: Path) -> dict[str, Any]:
    command = ["perf/peers.py", *(word for group in GROUPS for word in ("--group", group))]
    ratios: dict[tuple[str, str, str, int], list[float]] = {}
    for run in range(RUNS):
        path = scratch / f"{run}.json"
        # It exits with 1 if a target is missed, and then has still written its times.
        subprocess.run([sys.executable, *command, "--json", path], cwd=ROOT, check=False)
        times = json.loads(path.read_text())
        for row in times["rows"]:
            for dim, seconds in row["seconds"].items():
                key = (row["group"], row["format"], row["peer"], int(dim))
                ratios.setdefault(key, []).append(round(seconds["theirs"] / seconds["ours"], 3))
    results = [
        {"group": group, "format": format, "peer": peer, axis_of(group): at, "ratios": runs}
        for (group, format, peer, at), runs in ratios.items()
    ]
    return {
        "method": f"{RUNS} runs of {' '.join(command)}; a ratio is the peer's time over embq's",
        "setting": times["setting"],
        "results": results,
    }


def main() -> None:
    measurements = {"error": error, "quality": quality, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measurements)
    what = parser.parse_args().what
    with tempfile.TemporaryDirectory() as scratch:
        record = {"machine": machine(), **measurements[what](Path(scratch))}
    results = ",\n".join(f"  {json.dumps(result)}" for result in record.pop("results"))
    fields = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in record.items())
    text = f'{{\n{fields} "results": [\n{results}\n ]\n}}\n'
    (ROOT / f"docs/measurements/{what}.json").write_text(text)


if __name__ == "__main__":
    main()
