#!/usr/bin/env python3
"""Fails if a program that was built against a release's ABI could not run with this build."""

import argparse
import copy
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
LIBRARIES = ("libembq", "libembq_mpi")


def hide_private_structs(corpus: ElementTree.Element) -> None:
    """abidw tells headers apart by base name, so it takes host/table/table.h for a public one."""
    headers = "".join(path.read_text() for path in (ROOT / "include" / "embq").glob("*.h"))
    public = set(re.findall(r"struct (\w+) \{", headers))
    for struct in corpus.findall(".//class-decl"):
        if struct.get("name") not in public:
            kept = {key: struct.attrib[key] for key in ("name", "is-struct", "visibility", "id")}
            struct.clear()
            struct.attrib = kept | {"is-declaration-only": "yes"}


def keep_what_functions_reach(corpus: ElementTree.Element) -> None:
    """As one unit in a fixed order, so that moving code between files changes nothing."""
    units = corpus.findall("abi-instr")
    types = {one.get("id"): one for unit in units for one in unit}
    functions = corpus.findall("abi-instr/function-decl[@elf-symbol-id]")
    kept = sorted(functions, key=lambda function: function.attrib["name"])
    for declaration in kept:
        for part in declaration.iter():
            for key in ("type-id", "naming-typedef-id"):
                if key in part.attrib and part.get(key) in types:
                    kept.append(types.pop(part.get(key)))
    for unit in units:
        corpus.remove(unit)
    ElementTree.SubElement(corpus, "abi-instr", units[0].attrib, path="embq.h").extend(kept)


def describe(library: Path) -> ElementTree.Element:
    """Its exported functions and the public types that they reach, with no paths."""
    options = ["--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed"]
    options += ["--no-architecture", "--type-id-style", "hash", "--exported-interfaces-only"]
    corpus = ElementTree.fromstring(subprocess.check_output(["abidw", *options, str(library)]))
    if corpus.find(".//function-decl") is None:
        sys.exit(f"{library} has no debug information; use the abi preset")
    hide_private_structs(corpus)
    keep_what_functions_reach(corpus)
    ElementTree.indent(corpus)
    return corpus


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


def drop_later_enumerators(current: ElementTree.Element, stored: ElementTree.Element) -> None:
    """An enum may grow. Left to abidiff, that would hide other changes to functions that use it."""
    old_names = {one.get("name") for one in stored.iter("enumerator")}
    for enum in current.iter("enum-decl"):
        for enumerator in enum.findall("enumerator"):
            if enumerator.get("name") not in old_names:
                enum.remove(enumerator)


def is_compatible(current: ElementTree.Element, baseline: Path) -> bool:
    current, stored = copy.deepcopy(current), ElementTree.parse(baseline).getroot()
    drop_later_fields(current, stored)
    drop_later_enumerators(current, stored)
    with tempfile.NamedTemporaryFile(suffix=".abi") as file:
        file.write(ElementTree.tostring(current))
        file.flush()
        # A change that abidiff filters out as harmless takes its harmful neighbours with it.
        options = ["--no-default-suppression", "--no-added-syms", "--harmless"]
        command = ["abidiff", *options, str(baseline), file.name]
        return subprocess.run(command, check=False).returncode == 0


def release() -> str:
    header = (ROOT / "include" / "embq" / "status.h").read_text()
    return "_".join(re.findall(r"#define EMBQ_VERSION_M\w+ (\d+)", header))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build of the abi preset")
    parser.add_argument("--baselines", type=Path, default=ROOT / "tests" / "compatibility")
    parser.add_argument(
        "--store", action="store_true", help="if it passes, store it as this release's baseline"
    )
    arguments = parser.parse_args()
    for name in LIBRARIES:
        later = sorted(arguments.baselines.glob(f"{name}_[0-9]*.abi"))
        current = describe(arguments.build / "lib" / f"{name}.so")
        for baseline in [arguments.baselines / f"{name}.abi", *later]:
            if not is_compatible(current, baseline):
                print(f"{name} breaks the ABI of {baseline}", file=sys.stderr)
                return 1
        if arguments.store:
            stored = arguments.baselines / f"{name}_{release()}.abi"
            stored.write_bytes(ElementTree.tostring(current) + b"\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
