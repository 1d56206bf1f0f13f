"""The C reference, as Markdown, from the comments and declarations of the public headers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

INTRODUCTION = """# C reference

This page is generated from [the headers](../../include/embq) by `scripts/update-manual`, so edit
those instead. [The C API](../c-api.md) is the introduction, and the [glossary](../glossary.md)
defines embq's words. The line in italics under each function gives its ownership, waiting and
thread safety, in the terms that [embq.h](#embqh) defines."""

COMMENT = r"/\*.*?\*/"
PLUMBING = (
    r"^#ifdef __cplusplus\n.*?^#endif\n",
    r"^#if defined\(__GNUC__\)\n.*?^#endif\n",
    r"^#ifndef (\w+)\n#define \1\n",
    r"^#(include|endif)[^\n]*\n",
)
TERMS = r"(?:^|(?<=\s))(?:Borrows|Lends|Gives|Frees);[^;]+;[^;]+\.\Z"


@dataclass
class Entry:
    """A declaration with the comment above it, or a comment that stands alone."""

    comment: str
    code: str = ""

    @property
    def is_function(self) -> bool:
        return self.code.startswith(("EMBQ_API", "static inline"))

    @property
    def names(self) -> list[str]:
        code = re.sub(COMMENT, "", self.code, flags=re.DOTALL).strip()
        if code.startswith("#"):
            return re.findall(r"^#define (\w+)", code, re.MULTILINE)
        if self.is_function:
            return re.findall(r"(\w+)\(", code)[:1]
        return (re.findall(r"(\w+);\Z", code) or re.findall(r"(\w+)\)?\(", code))[:1]


def _declaration_end(text: str) -> int:
    if macros := re.match(rf"(#define(?:{COMMENT}|\\\n|[^\n])*\n)+", text, re.DOTALL):
        return macros.end()
    depth, last = 0, "}" if text.startswith("static inline") else ";"
    for token in re.finditer(rf"{COMMENT}|[{{}};]", text, re.DOTALL):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0 and token[0] == last:
            return text.index("\n", token.end())
    raise ValueError(f"this declaration has no end: {text[:60]}")


def read_header(path: Path) -> Iterator[Entry]:
    """The first entry is the header's own comment."""
    text = path.read_text()
    for pattern in PLUMBING:
        text = re.sub(pattern, "\n", text, flags=re.DOTALL | re.MULTILINE)
    while text := text.lstrip():
        comment = ""
        if found := re.match(rf"({COMMENT})\n", text, re.DOTALL):
            comment = re.sub(r"^ \* ?", "", found[1][2:-2], flags=re.MULTILINE).strip()
            text = text[found.end() :]
        end = 0 if text.startswith(("\n", "/*")) or not text else _declaration_end(text)
        entry, text = Entry(comment, text[:end].strip()), text[end:]
        if entry.code and not entry.names:
            raise ValueError(f"{path.name}: this declares nothing that has a name: {entry.code}")
        yield entry


def _read_all(folder: Path) -> dict[str, list[Entry]]:
    paths = sorted(folder.glob("*.h"), key=lambda path: (path.name != "embq.h", path.name))
    return {path.name: list(read_header(path)) for path in paths}


def undocumented(folder: Path) -> Iterator[str]:
    for header, entries in _read_all(folder).items():
        if entries[0].code:
            yield header
        yield from (one.names[0] for one in entries if one.is_function and not one.comment)


def _prose(comment: str, links: Mapping[str, str]) -> str:
    def marked(found: re.Match[str]) -> str:
        word = found[0]
        if word.startswith("docs/"):
            return f"[{word}](../{word.removeprefix('docs/')})"
        if anchor := links.get(word.removesuffix("()")):
            return f"[`{word}`](#{anchor})"
        return word if word.startswith("`") or word.endswith(".h") else f"`{word}`"

    text = re.sub(r"^  (\w+(?:[ -]\w+)?)  +", r"- **\1**: ", comment, flags=re.MULTILINE)
    text = re.sub(r"^ +", "  ", text, flags=re.MULTILINE)
    return re.sub(r"`[^`]*`|docs/[\w-]+\.md|\b\w+\.h\b|\b(?:\w+->)?\w*_\w+(?:\(\))?", marked, text)


def _paragraphs(entry: Entry, links: Mapping[str, str]) -> Iterator[str]:
    if not entry.code:
        yield "---"
        yield _prose(entry.comment, links)
        return
    yield f"### {entry.names[0]}"
    code = re.sub(r"\A(static inline .*?) \{.*", r"\1;", entry.code, flags=re.DOTALL)
    if code.startswith("EMBQ_API "):
        code = code.removeprefix("EMBQ_API ").replace("\n" + " " * len("EMBQ_API "), "\n")
    yield f"```c\n{code}\n```"
    terms = re.search(TERMS, entry.comment)
    if description := entry.comment[: terms.start() if terms else None].strip():
        yield _prose(description, links)
    if terms:
        yield f"*{' '.join(terms[0].split())}*"


def page(folder: Path) -> str:
    headers = _read_all(folder)
    links = {header: header.replace(".", "") for header in headers}
    for entries in headers.values():
        links |= {name: one.names[0].lower() for one in entries for name in one.names}
    index = ["| Header | Declares |", "|---|---|"]
    body = []
    for header, entries in headers.items():
        functions = [one.names[0] for one in entries if one.is_function]
        listed = functions or [one.names[0] for one in entries if one.code]
        cell = ", ".join(f"[`{name}`](#{links[name]})" for name in listed)
        index.append(f"| [{header}](#{links[header]}) | {cell or 'The rules for every function'} |")
        parts = [part for entry in entries for part in _paragraphs(entry, links)]
        body += [f"## {header}", *(parts[1:] if parts[0] == "---" else parts)]
    return "\n\n".join([INTRODUCTION, "\n".join(index), *body]) + "\n"
