"""The Python names and command-line flags that a release promises.

Run it to print them, for a release's file in tests/compatibility.
"""

import inspect
import json
import re
import subprocess

import embq
import embq.torch
from embq._library import library_path

PRIVATE = ("_communicator", "_is_loaded_later", "_mapping")
MADE_BY_EMBQ = ("embq.Table", "embq.Communicator", "embq.Follower", "embq.torch.StartedLookup")


def parameters(function):
    """Each is its name, with "*" before it if it has no position, and then any default."""
    return [
        "*" * (one.kind is one.KEYWORD_ONLY)
        + one.name
        + ("" if one.default is one.empty else f"={one.default!r}")
        for one in inspect.signature(function).parameters.values()
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD) and one.name not in PRIVATE
    ]


def members(name, value):
    yield name, parameters(value) if inspect.isfunction(value) else []
    for member in dir(value) if inspect.isclass(value) else ():
        owner = next(base for base in value.__mro__ if member in vars(base))
        takes_a_handle = member == "__init__" and name in MADE_BY_EMBQ
        is_public = member in ("__init__", "__call__") or not member.startswith("_")
        if owner.__module__.startswith("embq") and is_public and not takes_a_handle:
            found = getattr(value, member)
            yield f"{name}.{member}", parameters(found) if inspect.isroutine(found) else []


def python_names():
    return {
        name: listed
        for module in (embq, embq.torch)
        for public in module.__all__
        for name, listed in members(f"{module.__name__}.{public}", getattr(module, public))
    }


def flags():
    def listed(pattern, program, *words):
        command = [library_path().parents[1] / "bin" / program, *words, "--help"]
        return re.findall(pattern, subprocess.check_output(command, text=True), re.MULTILINE)

    return {
        f"{program} {command}": listed(r"(?:^  |^  -\w, )(--[\w-]+)", program, command)
        for program in ("embq", "embq-perf")
        for command in listed(r"^  ([a-z]+)  ", program)
    }


def losses(promised, current):
    """What a program that relies on `promised` would miss."""
    for name, old in promised.items():
        new = current.get(name)
        if new is None:
            yield name
        elif " " in name:
            yield from (f"{name} {flag}" for flag in old if flag not in new)
        else:
            by_position = [one for one in old if not one.startswith("*")]
            by_name = {one.lstrip("*") for one in new}
            is_kept = new[: len(by_position)] == by_position
            is_kept &= all(one.lstrip("*") in by_name for one in old)
            if not is_kept or any("=" not in one for one in new if one not in old):
                yield f"{name}({', '.join(old)})"


if __name__ == "__main__":
    entries = (python_names() | flags()).items()
    print("{\n" + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in entries) + "\n}")
