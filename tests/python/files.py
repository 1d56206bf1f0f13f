"""Writing sources by hand, and running the command on them. EMBQ_PROGRAM names another build's."""

import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

PROGRAM = Path(
    os.environ.get("EMBQ_PROGRAM") or Path(os.environ["EMBQ_LIBRARY"]).parents[1] / "bin" / "embq"
).absolute()


def embq(*arguments, status=0):
    result = subprocess.run(
        [PROGRAM, *arguments],
        capture_output=True,
        errors="surrogateescape",
        env=os.environ | {"CUDASIM_DEVICES": "0", "CUDA_VISIBLE_DEVICES": ""},
        check=False,
    )
    assert result.returncode == status, result.stderr
    assert "Sanitizer" not in result.stderr
    assert "runtime error" not in result.stderr
    return result


def tables_of(path):
    return {
        table["name"]: table
        for table in json.loads(embq("inspect", path, "--json").stdout)["tables"]
    }


def expect_tables(source, expected):
    """Every command sees these tables in it. Gives what `quantize` says."""
    said = embq("quantize", source, "-o", "model.embq", "--format", "fp32").stderr
    embq("export", "model.embq", "-o", "exported", "--as", "float")
    found = load_file("exported")
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert np.array_equal(found[name], np.asarray(values, dtype=np.float32)), name
    shapes = {name: (table["rows"], table["dim"]) for name, table in tables_of(source).items()}
    assert shapes == {name: tuple(values.shape) for name, values in expected.items()}
    measured = [
        {
            t["name"]: t
            for t in json.loads(embq("eval", path, "--json", "--sample", "9").stdout)["tables"]
        }
        for path in (source, "model.embq")
    ]
    assert measured[0] == measured[1]
    return said


def expect_refusal(source, *causes):
    for command in (["quantize", "-o", "refused"], ["eval"], ["inspect"]):
        said = embq(*command, source, status=1).stderr
        for cause in causes:
            assert cause in said
    assert not Path("refused").exists()


def write_raw(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
