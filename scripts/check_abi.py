#!/usr/bin/env python3
"""Fails if a program that was built against the stored ABI could not run with this build."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
LIBRARIES = ("libembq", "libembq_mpi")


def describe(library: Path) -> str:
    """Its exported functions and the public types that they reach, with no paths."""
    options = ["--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--short-locs"]
    options += ["--no-elf-needed", "--no-architecture", "--type-id-style", "hash"]
    options += ["--exported-interfaces-only", "--drop-private-types"]
    command = ["abidw", *options, "--headers-dir", str(ROOT / "include"), str(library)]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    if "<function-decl" not in text:
        sys.exit(f"{library} has no debug information; use the abi preset")
    return text


def sized_structs(corpus: ElementTree.Element) -> list[ElementTree.Element]:
    return [
        struct
        for struct in corpus.iter("class-decl")
        if struct.find("data-member/var-decl[@name='struct_size']") is not None
    ]


def drop_later_fields(current: ElementTree.Element, stored: ElementTree.Element) -> None:
    """These may grow, but not into their old padding, where a released program leaves garbage.

    abidiff's own suppression for that would also hide other changes to the struct.
    """
    old_bits = {one.get("name"): int(one.attrib["size-in-bits"]) for one in sized_structs(stored)}
    for struct in sized_structs(current):
        bits = old_bits.get(struct.get("name"))
        if bits is None or int(struct.attrib["size-in-bits"]) < bits:
            continue
        struct.set("size-in-bits", str(bits))
        for field in struct.findall("data-member"):
            if int(field.attrib["layout-offset-in-bits"]) >= bits:
                struct.remove(field)


def is_compatible(current_text: str, baseline: Path) -> bool:
    current = ElementTree.fromstring(current_text)
    drop_later_fields(current, ElementTree.parse(baseline).getroot())
    with tempfile.NamedTemporaryFile(suffix=".abi") as file:
        file.write(ElementTree.tostring(current))
        file.flush()
        command = ["abidiff", "--no-default-suppression", "--no-added-syms", baseline, file.name]
        return subprocess.run([str(word) for word in command], check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build of the abi preset")
    parser.add_argument("--baselines", type=Path, default=ROOT / "tests" / "compatibility")
    parser.add_argument(
        "--store", action="store_true", help="if it passes, make this build the baseline"
    )
    arguments = parser.parse_args()
    for name in LIBRARIES:
        baseline = arguments.baselines / f"{name}.abi"
        current = describe(arguments.build / "lib" / f"{name}.so")
        if (baseline.exists() or not arguments.store) and not is_compatible(current, baseline):
            print(f"{name} breaks the ABI of {baseline}", file=sys.stderr)
            return 1
        if arguments.store:
            baseline.write_text(current)
    return 0


if __name__ == "__main__":
    sys.exit(main())
