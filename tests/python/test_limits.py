"""Files past a limit are refused in little memory, and edited JSON is read as it was meant."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from files import PROGRAM, embq, tables_of, write_raw

TENSOR = b'{"dtype":"F32","shape":[0,1],"data_offsets":[0,0]}'
TABLE = {"name": "w", "rows": 1000, "dim": 8, "format": "int4"}


def refusal_in_little_memory(*arguments):
    command = ["prlimit", f"--data={48 << 20}", PROGRAM, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def tensors(count):
    return b"{" + b",".join(b'"%d":%s' % (at, TENSOR) for at in range(count)) + b"}"


PAST_A_LIMIT = {
    "500000 tensors": lambda: tensors(500_001),
    "500000 tensors, tables": lambda: b'{"tables":[' + b"{}," * 9_000_000 + b"{}]}",
    "32 levels": lambda: b'{"w":' + b"[" * 30_000_000,
    "32768 bytes in a name": lambda: b'{"' + b"n" * 60_000_000 + b'":{}}',
    "10000000 JSON values": lambda: b'{"w":[' + b"1," * 30_000_000 + b"1]}",
    "2000000 JSON objects": lambda: b'{"w":[' + (b"[" + b"{}," * 9000 + b"0],") * 300 + b"0]}",
    "limit is 100000000": lambda: b"{}" + b" " * 99_999_999,
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_json_past_a_limit_is_refused_before_it_is_parsed(limit):
    text = PAST_A_LIMIT[limit]()
    write_raw("file", text)
    assert limit in refusal_in_little_memory("inspect", "file")
    Path("model").mkdir()
    Path("file").rename("model/manifest.json").write_bytes(text)
    assert limit in refusal_in_little_memory("inspect", "model")
    assert limit in refusal_in_little_memory("plan", "model/manifest.json", "--ranks", "2")
    Path("model/manifest.json").rename("model/model.safetensors.index.json")
    assert limit in refusal_in_little_memory("inspect", "model")
    Path("model/model.safetensors.index.json").unlink()


def test_the_tensors_of_a_folder_are_counted_before_any_is_parsed():
    Path("hub").mkdir()
    write_raw("hub/a.safetensors", tensors(250_000))
    write_raw("hub/b.safetensors", tensors(250_001).replace(b'":{', b'b":{'))
    assert "past the limit of 500000 tensors" in refusal_in_little_memory("inspect", "hub")


def test_an_archives_members_are_counted_before_they_are_listed(monkeypatch):
    monkeypatch.setenv("EMBQ_PYTHON", sys.executable)
    np.savez("w.npz", w=np.ones((2, 2)))
    whole = Path("w.npz").read_bytes()
    end = whole.rindex(b"PK\5\6")
    size, start = struct.unpack_from("<II", whole, end + 12)
    wide_end = struct.pack(
        "<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, 500_001, 500_001, size, start
    )
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, end, 1)
    Path("w.npz").write_bytes(whole[:end] + wide_end + locator + whole[end:])
    assert "past the limit of 500000 tensors" in embq("inspect", "w.npz", status=1).stderr


def test_a_header_that_claims_too_much_is_refused():
    Path("file").write_bytes(struct.pack("<Q", 1 << 60) + b"{}")
    assert "limit is 100000000" in refusal_in_little_memory("inspect", "file")
    Path("file").write_bytes(b"\x93NUMPY\2\0\xff\xff\xff\xff{}")
    assert "limit is 1048576" in refusal_in_little_memory("inspect", "file")
    write_raw("file", {"w": {"dtype": "F32", "shape": [0] * 65, "data_offsets": [0, 0]}})
    assert "64 axes" in refusal_in_little_memory("inspect", "file")
    write_raw("file", b'{"%s":%s}' % (b"n" * 4097, TENSOR))
    assert "limit is 4096" in refusal_in_little_memory("inspect", "file")
    write_raw("file", b'{"a\\u0000b":%s}' % TENSOR)
    assert "name may not hold" in refusal_in_little_memory("inspect", "file")


def test_the_longest_name_leaves_room_for_the_cause():
    entry = {"dtype": "F64", "shape": [1, 1], "data_offsets": [0, 8]}
    write_raw("file", {"n" * 4096: entry}, struct.pack("<d", 1e300))
    assert "too large for fp32" in embq("quantize", "file", "-o", "model", status=1).stderr


def test_what_is_at_a_limit_is_read():
    nested = b"[" * 30 + b'"]]\\\\\\"[["' + b"]" * 30
    write_raw("file", b'{"w":{"x":%s,%s}' % (nested, TENSOR[1:]))
    assert tables_of("file").keys() == {"w"}
    write_raw("file", tensors(100_001))
    quantize = ["quantize", "file", "-o", "model", "--device", "meta"]
    assert "limit is 100000" in embq(*quantize, status=1).stderr
    embq(*quantize, "--table", "[1-9]*")
    assert embq("inspect", "model").stdout.endswith("100000 tables, 0 B\n")


def plan_of(spec, status=0, encoding="utf-8"):
    Path("spec").write_text(json.dumps(spec, indent=1), encoding=encoding, newline="\r\n")
    result = embq("plan", "spec", "--json", status=status)
    return result.stderr if status else json.loads(result.stdout)


def test_a_spec_may_be_written_in_many_ways():
    clean = plan_of({"ranks": 2, "device": "cpu", "memory_bytes": 80 << 30, "tables": [TABLE]})
    table = dict(reversed((TABLE | {"format": "INT4"}).items()))
    for size in ("80G", "80GiB", "80 gib", ["80g", 80 << 30]):
        spec = {"tables": [table], "memory_bytes": size, "device": "CPU", "ranks": 2}
        assert plan_of(spec, encoding="utf-8-sig") == clean
    assert plan_of(spec | {"memory_bytes": "80GB"})["memory_bytes"] == 80 * 10**9
    assert "memory_bytes" in plan_of(spec | {"memory_bytes": "80 gigs"}, 1)
    assert "UTF-16" in plan_of(spec, 1, "utf-16")


def test_a_model_is_not_taken_for_a_spec():
    np.save("w.npy", np.frombuffer(b"[" * 400, dtype=np.float32).reshape(10, 10))
    assert "--device meta" in embq("plan", "w.npy", "--ranks", "2", status=1).stderr
    embq("quantize", "w.npy", "-o", "model")
    assert "not JSON" in embq("load", "model", "--like", "w.npy", status=1).stderr


def with_each_key_misspelt(value):
    if isinstance(value, list):
        for at, item in enumerate(value):
            for key, changed in with_each_key_misspelt(item):
                yield key, [*value[:at], changed, *value[at + 1 :]]
    for key in value if isinstance(value, dict) else ():
        yield f"{key}x", {k + "x" * (k == key): item for k, item in value.items()}
        if key != "costs":  # which is only printed
            for inner, changed in with_each_key_misspelt(value[key]):
                yield inner, value | {key: changed}


def test_any_misspelt_key_is_named():
    for key, spec in with_each_key_misspelt(plan_of({"ranks": 2, "tables": [TABLE]})):
        assert f'"{key}"' in plan_of(spec, 1)
    np.save("w.npy", np.ones((4, 8), dtype=np.float32))
    embq("quantize", "w.npy", "-o", "model")
    layout = embq("load", "model", "--devices", "cpu,cpu", "--json").stdout
    for key, changed in with_each_key_misspelt(json.loads(layout)):
        Path("layout").write_text(json.dumps(changed))
        assert f'"{key}"' in embq("load", "model", "--like", "layout", status=1).stderr
    Path("layout").write_text(layout.replace("cpu", "CPU").replace("int8", "Int8"), "utf-8-sig")
    embq("load", "model", "--like", "layout")
    manifest = Path("model/manifest.json")
    for key, changed in with_each_key_misspelt(json.loads(manifest.read_text())):
        manifest.write_text(json.dumps(changed))
        assert f'"{key}"' in embq("inspect", "model", status=1).stderr
