"""The manual's examples run as they are printed, and its links lead somewhere."""

import ctypes
import functools
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import ROOT, W, build_c_program

import embq
from embq._library import c, library_path

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
LINKING = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
HAVE_OWN_TESTS = ("end-to-end.md", "serving.md", "tutorial.md")
WORDS = "embeddings.word_embeddings.weight"

# Blocks that build or test the project, by their first word, and what runs each.
RUN_ELSEWHERE = {
    "scripts/run": "tests/packages/test_scripts.py",
    "find_package(embq": "tests/packages/test_packages.py",
    "g++": "tests/python/test_compile.py",
    "cc": "tests/packages/test_packages.py",
    "build/sanitize/bin/test-conformance": "tests/packages/test_build.py",
    "scripts/gpu-check": "scripts/test",
    "pip": "tests/python/test_perf_scripts.py",
}

# Stand-ins that fit a cluster's commands onto loopback, and keep benchmarks short. Noise may pass
# for a regression, or for drift, so any verdict will do.
STAND_INS = {
    "mpirun": """while [[ $1 == -* ]]; do shift 2; done
        PATH=${PATH#*:} exec mpirun --allow-run-as-root --oversubscribe --mca plm isolated \\
          --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo \\
          --mca oob_tcp_if_include lo -n 2 "$(command -v "$1")" "${@:2}" """,
    "sbatch": 'SLURM_JOB_ID=1 exec "$ROOT/$1" "${@:2}"',
    "srun": 'SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 exec "${@:2}"',
    "embq-perf": """[[ -n $IS_NESTED ]] || case $1 in
        run | alternate)
          set -- "$@" --device cpu --samples 8 --memory 8MB --filter '*/table' --filter 'user/*' ;;
        esac
        printed=$(IS_NESTED=1 "$BIN/embq-perf" "$@") ||
          [[ $? == 1 && $1 != run && $1 != report || $printed == *"The machine drifted"* ]] || exit
        echo "$printed"
        """,
}


def blocks(page):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if text.split()[0] not in RUN_ELSEWHERE]


@pytest.fixture
def _a_model_and_the_commands(monkeypatch):
    random = np.random.default_rng(0)
    shapes = {WORDS: (100, 384), "users": (100, 16)}
    weights = {name: random.standard_normal(shape, "f4") for name, shape in shapes.items()}
    save_file(weights, "model.safetensors")
    embq.save("model.embq", {WORDS: embq.quantize(weights[WORDS], "int4")})
    batch = {f"{WORDS}.indices": np.arange(6), f"{WORDS}.offsets": np.arange(7)}
    save_file(batch, "batch.safetensors")
    save_file({"ids": np.arange(6), "offsets": np.arange(7)}, "request.safetensors")
    features = {"format": "embq-features", "version": 1, "features": [{"table": WORDS}]}
    Path("features.json").write_text(json.dumps(features))

    programs, stand_ins = library_path().parents[1] / "bin", Path("stand_ins/bin").absolute()
    stand_ins.mkdir(parents=True)
    for name, script in STAND_INS.items():
        (stand_ins / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (stand_ins / name).chmod(0o755)
    for build in ("old", "new"):
        Path(build).symlink_to("stand_ins")
    monkeypatch.setenv("PATH", f"{stand_ins}:{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("ROOT", str(ROOT))
    monkeypatch.setenv("BIN", str(programs))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def run_c(text):
    Path("main.c").write_text(text)
    arguments = ["model.embq", "spread.embq"] if "argv" in text else []
    printed = subprocess.check_output([build_c_program("main.c"), *arguments], text=True)
    if arguments:
        assert np.array_equal(*(embq.load(path)[WORDS].packed() for path in arguments))
    elif "embq_set_watcher" in text:
        assert printed == "stopped\n"
    else:
        assert printed in ("20\n", "20 10\n")


def read_json(text):
    document = json.loads(text)
    if document["format"] == "embq-plan":
        assert embq.Plan(text).to_dict()["tables"][0]["ranks"] == [3, 1, 0]
    elif document["format"] == "embq-descriptors":
        library = ctypes.CDLL(library_path())
        made, count = ctypes.c_void_p(), ctypes.c_int64()
        outputs = ctypes.byref(made), ctypes.byref(count)
        assert library.embq_descriptors_from_json(*outputs, text.encode()) == 0, c.last_error()
        library.embq_descriptors_free(made)
        assert count.value == len(document["tables"])
    else:
        rows = embq.pack(np.array(W, "f4"), "int8")
        Path("printed").mkdir()
        Path("printed/manifest.json").write_text(text)
        save_file({"users": rows}, "printed/" + document["tables"][0]["shards"][0]["file"])
        assert np.array_equal(embq.load("printed")["users"].packed(), rows)


RUNNERS = {
    "c": run_c,
    "json": read_json,
    "python": lambda text: subprocess.run([sys.executable, "-c", text], check=True),
    "sh": lambda text: subprocess.run(["bash", "-euxo", "pipefail", "-c", text], check=True),
}


def names_gpus(page):
    return any(language == "sh" and "cuda:" in text for language, text in blocks(page))


def marks_of(page):
    if page in ("hugging-face.md", "torchrec.md"):
        return [pytest.mark.slow]
    return [pytest.mark.cuda] if names_gpus(page) else []


@pytest.mark.usefixtures("_a_model_and_the_commands")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=marks_of(page))
        for page in sorted(PAGES)
        if blocks(page) and page not in HAVE_OWN_TESTS
    ],
)
def test_a_pages_examples_run_in_order(page, request):
    if names_gpus(page):
        request.getfixturevalue("simulated_gpu")
    for language, neighbours in itertools.groupby(blocks(page), lambda block: block[0]):
        RUNNERS[language]("\n".join(text for _, text in neighbours))


def prose_of(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    """The file and the anchor of each relative link and picture."""
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose_of(page)):
        yield (page.parent / name).resolve() if name else page, anchor


@functools.cache
def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_and_pictures_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors_of(target), f"{target}#{anchor}"


def test_the_contents_list_every_page_and_every_picture_is_used():
    listed = {target for target, _ in links_of(ROOT / "docs/contents.md")}
    assert {page.resolve() for page in LINKING if page.name != "contents.md"} <= listed
    linked = {target for page in LINKING for target, _ in links_of(page)}
    assert {picture.resolve() for picture in ROOT.glob("docs/pictures/*")} <= linked


def test_the_table_of_what_goes_with_what_has_the_conflicts_that_are_tested():
    names = {"KEYS": "keys", "DELTAS": "deltas", "UNEVEN": "uneven batches", "VIEW": "views"}
    names |= {"SHARDS": "shards", "COLUMNS": "column shards", "GROUPS": "groups"}
    names |= {"TRELLIS": "trellis rows", "HOT_ROWS": "hot rows", "MAPPED": "mapped files"}
    names |= {"META": "meta tables", "OPTIMIZER": "optimizers", "CPU": "a CPU", "GPU": "a GPU"}
    source = "".join(map(Path.read_text, ROOT.glob("tests/conformance/together/trial.*")))
    tested = {names[trait]: set() for trait in re.findall(r"WITH_(\w+) = ", source)}
    for pair in re.findall(r'{WITH_(\w+) \| [A-Z]+_(\w+), "', source):
        for one, other in (pair, pair[::-1]):
            tested.get(names[one], set()).add(names[other])
    rows = re.findall(r"^\| \[(.*?)\]\S* \|(.*?)\|", PAGES["combining.md"], re.MULTILINE)
    assert {name: set(filter(None, apart.strip().split(", "))) for name, apart in rows} == tested
